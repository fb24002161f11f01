"""Least squares, ridge and the lasso."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn import linear_model

from jaxclassic import linear
from jaxclassic._base.errors import InputError
from jaxclassic.sklearn.adapter import Adapter, coefficients, far_offset, free, total_weight


class LeastSquares(Adapter):
    _keeps_column = False  # whether a column vector y gives `coef_` a row

    def _numbers(self, X: Any, y: Any) -> tuple[Any, Any]:
        return self._training(X, y, multi_output=True, y_numeric=True)

    def _solve(self, X: Any, y: Any, sample_weight: Any, **penalties: Any) -> Self:
        self._always_float64 = far_offset(y).any()
        weights, bias = coefficients(
            self._run(
                linear.fit, X, y, fit_bias=self.fit_intercept, sample_weight=sample_weight,
                **penalties,
            )
        )  # fmt: skip
        self.coef_ = (
            weights if y.ndim == 2 and (self._keeps_column or y.shape[1] > 1) else weights[0]
        )
        self.intercept_ = (bias if y.ndim == 2 else bias[0]) if self.fit_intercept else 0.0
        return self

    def predict(self, X: Any) -> Any:
        values = self._call("predict", X)
        return values.reshape(len(values), *self.coef_.shape[:-1])


class LinearRegression(LeastSquares, linear_model.LinearRegression):
    """By `jc.linear.fit`. It has no `rank_` or `singular_`."""

    _supported: ClassVar = free("fit_intercept copy_X tol n_jobs")
    _keeps_column = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._solve(*self._numbers(X, y), sample_weight)


class Ridge(LeastSquares, linear_model.Ridge):
    """By `jc.linear.fit`, which is exact whatever the `solver`."""

    _supported: ClassVar = free("alpha fit_intercept copy_X max_iter tol solver random_state")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._numbers(X, y)
        if np.size(self.alpha) != 1:
            raise InputError("jaxclassic's Ridge takes one alpha for all targets.")
        self._solve(X, y, sample_weight, l2=np.asarray(self.alpha).item())
        self.n_iter_, self.solver_ = None, "cholesky"
        return self


class Penalised(LeastSquares):
    def _solve_net(self, X: Any, y: Any, sample_weight: Any, alpha: float, ratio: float) -> Self:
        total = alpha * total_weight(X, sample_weight)
        self._solve(X, y, sample_weight, l1=total * ratio, l2=total * (1 - ratio), **self._limits())
        self.n_iter_ = max(self.model_.info.n_iter, 1)
        return self


LASSO_OPTIONS = "fit_intercept precompute copy_X max_iter tol random_state selection"


class _Net(Penalised):
    _supported: ClassVar = free(f"alpha l1_ratio warm_start {LASSO_OPTIONS}")

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        return self._solve_net(*self._numbers(X, y), sample_weight, self.alpha, self.l1_ratio)


class ElasticNet(_Net, linear_model.ElasticNet):
    """By `jc.linear.fit`. `max_iter` counts Newton steps, and there is no `dual_gap_`."""


class Lasso(_Net, linear_model.Lasso):
    """By `jc.linear.fit`. `max_iter` counts Newton steps, and there is no `dual_gap_`."""
