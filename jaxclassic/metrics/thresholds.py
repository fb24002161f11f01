"""Measures of scores, over every threshold at once, by one sort.

Pass `decision_function` sooner than probabilities, which round to 1 and then tie.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import is_traced, stored_as
from jaxclassic._data.labels import read_labels
from jaxclassic.metrics.pairs import is_positive, ratio, read_pairs, require_two_classes


@stored_as("PrecisionRecall")
class PrecisionRecall(NamedTuple):
    """The result of flagging the scores at or above each threshold, from the highest down."""

    precision: Any
    recall: Any
    thresholds: Any


@stored_as("BestThreshold")
class BestThreshold(NamedTuple):
    """Flagging the scores above `threshold` gives `f1`."""

    threshold: Any
    f1: Any


def precision_recall_curve(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    positive: Any = None,
    sample_weight: ArrayLike | None = None,
) -> PrecisionRecall:
    """A point for each distinct score. Under a trace there is one for each row, and ties repeat."""
    ranks = _rank(y_true, y_pred, positive, sample_weight, needs_negatives=False)
    return PrecisionRecall(ranks.precision(), ranks.hits / ranks.hits[-1], ranks.scores)


def average_precision(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    positive: Any = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """The area under the precision-recall curve, in steps."""
    ranks = _rank(y_true, y_pred, positive, sample_weight, needs_negatives=False)
    return (ranks.xp.diff(ranks.hits, prepend=0) * ranks.precision()).sum() / ranks.hits[-1]


def roc_auc(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    positive: Any = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """The chance that a positive row outscores a negative one. A tie counts a half.

    >>> import jaxclassic as jc
    >>> float(jc.metrics.roc_auc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]))
    0.75
    """
    return _rank(y_true, y_pred, positive, sample_weight, needs_negatives=True).area()


def best_f1_threshold(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    positive: Any = None,
    sample_weight: ArrayLike | None = None,
) -> BestThreshold:
    """The exact best F1, cut midway between the last score flagged and the next.

    Args:
        y_true: each row's label.
        y_pred: each row's score, which is higher for the positive class.
        positive: the label to find; 1 or True unless it is named. If the rare rows are labelled -1
            and score high, as anomalies do in scikit-learn's labels, it must be named.
        sample_weight: how much each row counts.

    Returns:
        The `threshold` above which to flag, and its `f1`.
    """
    ranks = _rank(y_true, y_pred, positive, sample_weight, needs_negatives=False)
    scores, hits, misses, xp = ranks
    if positive is None and not is_traced(y_true, hits) and ranks.is_backwards():
        labels = read_labels(y_true, None, "y_true", live=np.False_)
        if (labels == -1).any():
            raise InputError(
                "The rows labelled -1 are the fewer and score higher, as anomalies do. Pass "
                "positive=-1 to find them, or positive=1 to find the others."
            )
    f1 = 2 * hits / (hits + misses + hits[-1])
    last = scores[f1.argmax()]
    following = xp.where(scores < last, scores, -np.inf).max()
    # Rounding must not lift the cut onto the last score, in float32 either.
    just_below = xp.nextafter(last.astype(np.float32), np.float32(-np.inf))
    highest = xp.where(just_below >= following, just_below, following)
    midway = xp.where(xp.isfinite(following), following, last) / 2 + last / 2
    return BestThreshold(xp.minimum(midway, highest) + 0 * f1.max(), f1.max())


class _Ranks(NamedTuple):
    """The weight of the positive and the negative rows that score at least each of `scores`."""

    scores: Any
    hits: Any
    misses: Any
    xp: Any

    def precision(self) -> Any:
        return ratio(self.xp, self.hits, self.hits + self.misses)

    def area(self) -> Any:
        """Under the ROC curve."""
        hits, misses, diff = self.hits / self.hits[-1], self.misses / self.misses[-1], self.xp.diff
        return (diff(misses, prepend=0) * (hits - diff(hits, prepend=0) / 2)).sum()

    def is_backwards(self) -> bool:
        """Whether the negative rows are the fewer, and clearly score higher."""
        return bool(0 < self.misses[-1] < self.hits[-1] and self.area() < 0.25)


def _rank(y_true: Any, y_pred: Any, positive: Any, weights: Any, needs_negatives: bool) -> _Ranks:
    pairs = read_pairs(y_true, y_pred, weights, ("labels", "scores"))
    pairs = require_two_classes(pairs, [pairs.true], positive)
    xp, true, live = pairs.xp, is_positive(pairs.true, positive), pairs.weight > 0
    pairs = pairs.nan_unless((true & live).any(), "y_true has no positive row.")
    if needs_negatives:
        pairs = pairs.nan_unless((~true & live).any(), "y_true has no negative row.")
    scores = xp.where(live, xp.asarray(pairs.pred, float), -np.inf)
    order = xp.argsort(-scores)
    scores, true, weight = scores[order], xp.asarray(true)[order], pairs.weight[order]
    hits, misses = xp.cumsum(weight * true), xp.cumsum(weight * ~true)
    ends_tie = xp.append(scores[1:] != scores[:-1], True)
    ends: Any
    if xp is np:
        ends = np.flatnonzero(ends_tie)
    else:
        ends = lax.cummin(jnp.where(ends_tie, jnp.arange(len(scores)), len(scores)), reverse=True)
    return _Ranks(scores[ends], hits[ends], misses[ends], xp)
