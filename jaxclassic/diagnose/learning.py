"""Learning curves: bias or variance?"""

import functools
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from jaxclassic._core import settings
from jaxclassic._core.errors import InputError
from jaxclassic._core.pytree import pytree, static, stored_as
from jaxclassic._core.subsets import take_rows
from jaxclassic.diagnose.scoring import Bench, Choices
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
    fit: Callable[..., Any],
    X: Any,
    y: Any,
    sizes: Any = None,
    *,
    desired: float | None = None,
    shuffle: bool = True,
    **choices: Unpack[Choices],
) -> LearningCurve:
    """Fit to more and more rows, and read the errors at the largest size.

    `sizes` are counts of rows, or shares of them. `desired` is a value of the metric that would
    be good enough. With `shuffle=False` the first rows are used, as in the course. The other
    keywords are those of `cross_validate`.

    >>> import numpy as np, jaxclassic as jc
    >>> x = np.linspace(-1, 1, 100)
    >>> jc.diagnose.learning_curve(jc.linear.fit, x[:, None], x**2).reading
    'high bias'
    """
    bench, orders = Bench(fit, X, y, choices), []
    for fold in range(bench.n_folds):
        rows = np.flatnonzero(bench.training(fold))
        dealt = dealing_order(len(rows), take_rows(y, rows), choices.get("stratify"), bench.rng)
        orders.append(rows[dealt] if shuffle else rows)
    counts = _counts(sizes, min(map(len, orders)))

    def first_rows(rows: Any) -> Any:
        weight = np.zeros_like(bench.weight)
        weight[rows] = bench.weight[rows]
        return weight

    trials = [Trial(functools.partial(first_rows, rows[:n]), {}) for n in counts for rows in orders]
    train, validation, chance = bench.run(trials)
    ideal = bench.ideal()
    fitted, unseen, blind = (
        abs(scores[-1].mean() - ideal) for scores in (train, validation, chance)
    )
    if unseen <= (_GOOD_ENOUGH * blind if desired is None else abs(desired - ideal)):
        reading = "neither"
    else:
        reading = "high variance" if unseen > 1.5 * fitted else "high bias"
    return LearningCurve(train, validation, bench.metric_name, counts, reading)


def _counts(sizes: Any, most: int) -> tuple[int, ...]:
    given = np.linspace(0.1, 1, 10) if sizes is None else settings.numbers("sizes", sizes)
    if given.max() <= 1 and np.asarray(given if sizes is None else sizes).dtype.kind == "f":
        given = np.maximum(given * most, min(2, most))
    counts = np.unique(np.round(given).astype(int))
    if counts[0] < 1 or counts[-1] > most:
        raise InputError(f"sizes must be from 1 to {most}, the rows that a fold trains on.")
    return tuple(counts.tolist())
