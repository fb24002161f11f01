"""Learning curves: bias or variance?"""

import functools
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, static, stored_as
from jaxclassic._data import settings
from jaxclassic.diagnose.dataset import Dataset, Indices
from jaxclassic.diagnose.evaluator import Choices, Evaluator
from jaxclassic.diagnose.fitting import Fit
from jaxclassic.diagnose.splits import dealing_order
from jaxclassic.diagnose.trials import Trial
from jaxclassic.diagnose.validation import Scores

# Unless the user names an error that would do, it is this share of that of shuffled predictions.
_GOOD_ENOUGH = 0.05

_REMEDIES = {
    "high bias": "Both errors are high and close. Add features, or lower the penalty; more rows "
    "will not help. If nothing does, what is left may be noise.",
    "high variance": "There is a wide gap between the errors. Get more rows, use fewer features, "
    "or raise the penalty.",
    "neither": "The validation error is already low.",
}


@stored_as("LearningCurve")
@pytree
class LearningCurve(Scores):
    """Scores for each number of training rows."""

    sizes: tuple[int, ...] = static()
    reading: str = static()  # "high bias", "high variance" or "neither"

    @property
    def remedy(self) -> str:
        """What the course advises."""
        return _REMEDIES[self.reading]

    def __repr__(self) -> str:
        return f"LearningCurve({self.reading}: {self.remedy})"


def learning_curve(
    fit: Fit,
    X: Features,
    y: ArrayLike,
    sizes: Any = None,
    *,
    desired: float | None = None,
    shuffle: bool = True,
    **choices: Unpack[Choices],
) -> LearningCurve:
    """Fit to more and more rows, and read the errors at the largest size.

    The other arguments are those of `cross_validate`. With `groups` the rows are added a group at
    a time, and with `times` from the most recent back.

    Args:
        sizes: counts of rows, or shares of those that the smallest fold trains on.
        desired: a value of the metric that would be good enough.
        shuffle: if false, the first or the earliest rows are used, as in the course.

    Returns:
        The scores at each of the `sizes`, with a `reading` of them and its `remedy`.

    >>> import numpy as np, jaxclassic as jc
    >>> x = np.linspace(-1, 1, 100)
    >>> jc.diagnose.learning_curve(jc.linear.fit, x[:, None], x**2).reading
    'high bias'
    """
    if desired is not None:
        desired = float(settings.number("desired", desired, low=-np.inf, dtype=float))
    evaluator = Evaluator(fit, X, y, choices)
    data, rng = evaluator.data, settings.host_generator(choices.get("key", 0))
    orders = [_order(data, fold.training_rows(data), shuffle, rng) for fold in evaluator.folds]
    counts = _counts(sizes, min(map(len, orders)))
    results = evaluator.run(
        [Trial(functools.partial(data.weight_of, rows[:n]), {}) for n in counts for rows in orders]
    )
    ideal, last = evaluator.ideal(finite=True), results.last
    if desired is None:
        chance = evaluator.scorer.measure(last._replace(predicted=rng.permutation(last.predicted)))
        enough = _GOOD_ENOUGH * abs(chance - ideal)
    else:
        enough = abs(desired - ideal)
    train = results.train[-1][~np.isnan(results.train[-1])]
    fitted = abs(train.mean() - ideal) if len(train) else 0
    if (unseen := abs(results.overall[-1] - ideal)) <= enough:
        reading = "neither"
    else:
        reading = "high variance" if unseen > 1.5 * fitted else "high bias"
    return LearningCurve(*results[:2], evaluator.title, counts, reading, pooled=results.pooled)


def _order(data: Dataset, rows: Indices, shuffle: bool, rng: np.random.Generator) -> Indices:
    """The order in which a fold's training rows are added."""
    if data.times is not None:
        rows = rows[np.argsort(data.times[rows], kind="stable")]
    if not shuffle:
        return rows
    if data.times is not None:
        return rows[::-1]
    dealt = dealing_order(rows, data.strata, rng)
    if data.groups is None:
        return dealt
    _, first, group = np.unique(data.groups[dealt], return_index=True, return_inverse=True)
    # One row stands for each group, so that large groups do not come first.
    group_order = data.groups[dealing_order(dealt[first], data.strata, rng)]
    return dealt[np.argsort(np.argsort(group_order)[group], kind="stable")]


def _counts(sizes: Any, most: int) -> tuple[int, ...]:
    given = np.linspace(0.1, 1, 10) if sizes is None else settings.numbers("sizes", sizes)
    if given.max() <= 1 and np.asarray(given if sizes is None else sizes).dtype.kind == "f":
        given = np.maximum(given * most, min(2, most))
    counts = np.unique(np.round(given).astype(int))
    if counts[0] < 1 or counts[-1] > most:
        raise InputError(f"sizes must be from 1 to {most}, the rows that a fold trains on.")
    return tuple(counts.tolist())
