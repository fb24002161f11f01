"""Least squares with weights that cannot be negative, by an active set (Lawson and Hanson 1974)."""

import dataclasses
from collections.abc import Callable

import numpy as np
import scipy.sparse

from jaxclassic.linear import Linear
from jaxclassic.sklearn.arrays import (
    Floats,
    Matrix,
    coefficients,
    means_and_variances,
    total_weight,
)

_ROUNDING = 1e-6  # a smaller correlation of a column with the residuals frees no weight


def fit_nonnegative(
    fit: Callable[[Matrix], Linear], X: Matrix, y: Floats, weight: Floats | None, l1: float
) -> Linear:
    """The best model of one target whose weights are at least 0.

    `fit` is the unconstrained fit, with the penalty `l1`. It holds a weight at 0 if that column is
    all zeros, so every set of free weights runs the same compiled program.
    """
    X, y = X.astype(float), y.astype(float).ravel()
    spread = np.sqrt(means_and_variances(X)[1] * y.var()) * total_weight(X, weight)
    weights, is_free, seen = np.zeros(X.shape[1]), np.ones(X.shape[1], bool), set()
    while True:
        model = fit(X @ scipy.sparse.diags_array(is_free * 1.0))
        (target,), (bias,) = coefficients(model)
        target = np.where(is_free, target, 0)
        if (negative := target < 0).any():
            # Go as far towards the target as is allowed, and hold the weights that reach 0.
            reach = np.where(negative, weights / np.where(negative, weights - target, 1), np.inf)
            is_free &= reach > reach.min()
            weights = np.maximum(weights + reach.min() * (target - weights), 0) * is_free
            continue
        weights, residuals = target, y - X @ target - bias
        correlations = X.T @ (residuals if weight is None else weight * residuals)
        entering = ~is_free & (correlations > l1 + _ROUNDING * spread)
        # The objective falls from one set to the next, so only rounding can bring one back.
        if not entering.any() or is_free.tobytes() in seen:
            held = np.where(is_free, model.weights.T, 0).T
            return dataclasses.replace(model, weights=held)  # type: ignore[arg-type]
        seen.add(is_free.tobytes())
        is_free |= entering
