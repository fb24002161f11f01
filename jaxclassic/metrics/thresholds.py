"""Measures of scores, over every threshold at once, by one sort.

Prefer the result of `decision_function` to probabilities, which round to 1 and then tie.
"""

from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.pytree import is_traced, stored_as
from jaxclassic._data.labels import read_labels
from jaxclassic._data.settings import Scalar
from jaxclassic.metrics.pairs import (
    Label,
    is_positive,
    propagate_nan,
    ratio,
    read_pairs,
    require_two_classes,
)


@stored_as("PrecisionRecall")
class PrecisionRecall(NamedTuple):
    """The result of flagging the scores at or above each threshold.

    Attributes:
        precision: the precision at each threshold, of shape (points,).
        recall: the recall at each threshold, of shape (points,).
        thresholds: the scores from the highest down, of shape (points,).
    """

    precision: AnyArray
    recall: AnyArray
    thresholds: AnyArray


@stored_as("BestThreshold")
class BestThreshold(NamedTuple):
    """The threshold with the highest F1.

    Attributes:
        threshold: the score above which to flag a row.
        f1: the F1 that this gives.
    """

    threshold: Scalar
    f1: Scalar


def precision_recall_curve(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    positive: Label | None = None,
    sample_weight: ArrayLike | None = None,
) -> PrecisionRecall:
    """Compute the precision and the recall at every threshold.

    Args:
        y_true: each row's true label.
        y_pred: each row's score, which is higher for the positive class.
        positive: the label of the positive class. By default it is 1 or True.
        sample_weight: how much each row counts. By default they count alike.

    Returns:
        A `PrecisionRecall` with a point for each distinct score. Under a trace there is a point for
        each row, and tied rows repeat theirs.

    Raises:
        InputError: if a score is NaN, the positive class is unclear, or no row is positive.

    Example:
        >>> import jaxclassic as jc
        >>> curve = jc.metrics.precision_recall_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
        >>> curve.precision.round(2).tolist(), curve.recall.tolist()
        ([1.0, 0.5, 0.67, 0.5], [0.5, 0.5, 1.0, 1.0])
    """
    counts = _count(y_true, y_pred, positive, sample_weight, needs_negatives=False)
    return PrecisionRecall(counts.precision(), counts.tp / counts.tp[-1], counts.scores)


def average_precision(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    positive: Label | None = None,
    sample_weight: ArrayLike | None = None,
) -> Scalar:
    """Measure the area under the precision-recall curve, without interpolation.

    Args:
        y_true: each row's true label.
        y_pred: each row's score, which is higher for the positive class.
        positive: the label of the positive class. By default it is 1 or True.
        sample_weight: how much each row counts. By default they count alike.

    Returns:
        The mean of the precision at each positive row's score. Random scores give about the share
        of the rows that are positive, and perfect ones give 1.

    Raises:
        InputError: if a score is NaN, the positive class is unclear, or no row is positive.

    Example:
        >>> import jaxclassic as jc
        >>> print(f"{jc.metrics.average_precision([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]):.3f}")
        0.833
    """
    counts = _count(y_true, y_pred, positive, sample_weight, needs_negatives=False)
    return (counts.xp.diff(counts.tp, prepend=0) * counts.precision()).sum() / counts.tp[-1]


def roc_auc(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    positive: Label | None = None,
    sample_weight: ArrayLike | None = None,
) -> Scalar:
    """Measure the area under the ROC curve.

    Args:
        y_true: each row's true label.
        y_pred: each row's score, which is higher for the positive class.
        positive: the label of the positive class. By default it is 1 or True.
        sample_weight: how much each row counts. By default they count alike.

    Returns:
        The chance that a positive row outscores a negative one, where a tie counts a half. Random
        scores give about 0.5, and perfect ones give 1.

    Raises:
        InputError: if a score is NaN, the positive class is unclear, or either class has no row.

    Example:
        >>> import jaxclassic as jc
        >>> float(jc.metrics.roc_auc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]))
        0.75
    """
    return _count(y_true, y_pred, positive, sample_weight, needs_negatives=True).area()


def best_f1_threshold(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    positive: Label | None = None,
    sample_weight: ArrayLike | None = None,
) -> BestThreshold:
    """Find the threshold that gives the highest F1.

    Every threshold is tried. The result lies midway between the last score flagged and the next.

    Args:
        y_true: each row's label.
        y_pred: each row's score, which is higher for the positive class.
        positive: the label to find; 1 or True unless it is named. If the rare rows are labelled -1
            and score high, as anomalies do in scikit-learn's labels, it must be named.
        sample_weight: how much each row counts.

    Returns:
        A `BestThreshold`, with the `threshold` above which to flag and its `f1`.

    Raises:
        InputError: if a score is NaN, the positive class is unclear, or no row is positive.

    Example:
        >>> import jaxclassic as jc
        >>> best = jc.metrics.best_f1_threshold([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
        >>> print(f"{best.threshold:.3f} {best.f1:.1f}")
        0.225 0.8
    """
    counts = _count(y_true, y_pred, positive, sample_weight, needs_negatives=False)
    scores, tp, fp, xp = counts
    if positive is None and not is_traced(y_true, tp) and counts.is_inverted():
        labels = read_labels(y_true, None, "y_true", live=np.False_)
        if (labels == -1).any():
            raise InputError(
                "The rows labelled -1 are the fewer and score higher, as anomalies do. Pass "
                "positive=-1 to find them, or positive=1 to find the others."
            )
    f1 = 2 * tp / (tp + fp + tp[-1])
    last = scores[f1.argmax()]
    following = xp.where(scores < last, scores, -np.inf).max()
    # Rounding must not lift the cut onto the last score, in float32 either.
    just_below = xp.nextafter(last.astype(np.float32), np.float32(-np.inf))
    highest = xp.where(just_below >= following, just_below, following)
    midway = xp.where(xp.isfinite(following), following, last) / 2 + last / 2
    return BestThreshold(propagate_nan(xp.minimum(midway, highest), f1.max()), f1.max())


class _Counts(NamedTuple):
    """The weight of the true and the false positives, with each of `scores` as the threshold."""

    scores: AnyArray
    tp: AnyArray
    fp: AnyArray
    xp: ModuleType

    def precision(self) -> AnyArray:
        return ratio(self.xp, self.tp, self.tp + self.fp)

    def area(self) -> Scalar:
        """The area under the ROC curve."""
        tp, fp, diff = self.tp / self.tp[-1], self.fp / self.fp[-1], self.xp.diff
        return (diff(fp, prepend=0) * (tp - diff(tp, prepend=0) / 2)).sum()

    def is_inverted(self) -> bool:
        """Whether the negative rows are the fewer, and clearly score higher."""
        return bool(0 < self.fp[-1] < self.tp[-1] and self.area() < 0.25)


def _count(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    positive: Label | None,
    sample_weight: ArrayLike | None,
    needs_negatives: bool,
) -> _Counts:
    pairs = read_pairs(y_true, y_pred, sample_weight, ("labels", "scores"))
    pairs = require_two_classes(pairs, [pairs.true], positive)
    xp, true, live = pairs.xp, is_positive(pairs.true, positive), pairs.weight > 0
    pairs = pairs.nan_unless((true & live).any(), "y_true has no positive row.")
    if needs_negatives:
        pairs = pairs.nan_unless((~true & live).any(), "y_true has no negative row.")
    scores = xp.where(live, xp.asarray(pairs.pred, float), -np.inf)
    order = xp.argsort(-scores)
    scores, true, weight = scores[order], xp.asarray(true)[order], pairs.weight[order]
    tp, fp = xp.cumsum(weight * true), xp.cumsum(weight * ~true)
    ends_tie = xp.append(scores[1:] != scores[:-1], True)
    ends: AnyArray
    if xp is np:
        ends = np.flatnonzero(ends_tie)
    else:
        ends = lax.cummin(jnp.where(ends_tie, jnp.arange(len(scores)), len(scores)), reverse=True)
    return _Counts(scores[ends], tp[ends], fp[ends], xp)
