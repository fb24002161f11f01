"""Errors of predicted numbers. With several targets, each metric is the mean of theirs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import is_traced
from jaxclassic.metrics.pairs import Pairs, ratio, read_pairs


def mean_squared_error(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Any:
    """The mean of r²."""
    pairs, residual = _residuals(y_true, y_pred, sample_weight)
    return pairs.mean(residual**2).mean()


def squared_error(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Any:
    """The course's cost, sum(r²) / 2m: half of `mean_squared_error`."""
    return mean_squared_error(y_true, y_pred, sample_weight=sample_weight) / 2


def rmse(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Any:
    """The root of the mean of r², in the units of y.

    >>> import jaxclassic as jc
    >>> float(jc.metrics.rmse([0, 0], [1, 7]))
    5.0
    """
    pairs, residual = _residuals(y_true, y_pred, sample_weight)
    return pairs.xp.sqrt(pairs.mean(residual**2)).mean()


def mean_absolute_error(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Any:
    """The mean of |r|."""
    pairs, residual = _residuals(y_true, y_pred, sample_weight)
    return pairs.mean(abs(residual)).mean()


def r2(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Any:
    """The share of the variance that is explained. A constant y gives 1 if it is met, else 0."""
    pairs, residual = _residuals(y_true, y_pred, sample_weight)
    xp, true = pairs.xp, pairs.true if is_traced(pairs.true) else pairs.true - pairs.true[:1]
    true = xp.asarray(true, float)
    true = true - true[pairs.weight.argmax()][None]  # a constant column becomes exactly 0
    spread, error = pairs.mean((true - pairs.mean(true)[None]) ** 2), pairs.mean(residual**2)
    return xp.where(spread == 0, 1 - xp.sign(error), 1 - ratio(xp, error, spread)).mean()


def _residuals(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Pairs, Any]:
    pairs = read_pairs(y_true, y_pred, sample_weight, ("numbers", "numbers"))
    true, pred = pairs.true, pairs.pred
    if true.shape != pred.shape:
        raise InputError(f"y_true has shape {np.shape(y_true)}, and y_pred {np.shape(y_pred)}.")
    return pairs, pairs.xp.asarray(pred - true)
