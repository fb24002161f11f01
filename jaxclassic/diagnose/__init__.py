"""Choosing between models, and deciding what to try next.

These take any `fit(X, y, sample_weight=...)`, your own too. A fold is a set of weights, so folds,
sizes and settings share compiled programs, in turn or under `vmap`. Errors leave the penalty out.
Choose on validation rows, and report on test rows. If rows are related, pass `groups` or `times`.
"""

from jaxclassic._data.subsets import Split
from jaxclassic.diagnose.ceiling import Ceiling, ceiling_analysis
from jaxclassic.diagnose.learning import LearningCurve, learning_curve
from jaxclassic.diagnose.resampling import Bootstrap, bootstrap
from jaxclassic.diagnose.splits import split
from jaxclassic.diagnose.validation import (
    GridSearch,
    Scores,
    ValidationCurve,
    cross_validate,
    grid_search,
    validation_curve,
)

__all__ = [
    "Bootstrap",
    "Ceiling",
    "GridSearch",
    "LearningCurve",
    "Scores",
    "Split",
    "ValidationCurve",
    "bootstrap",
    "ceiling_analysis",
    "cross_validate",
    "grid_search",
    "learning_curve",
    "split",
    "validation_curve",
]
