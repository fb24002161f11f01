"""Least squares, ridge and the lasso."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model

from jaxclassic import linear
from jaxclassic._base.errors import InputError
from jaxclassic.sklearn.adapter import Adapter, free
from jaxclassic.sklearn.arrays import (
    Examples,
    Floats,
    Input,
    Matrix,
    Weights,
    coefficients,
    far_offset,
    n_iter_of,
    total_weight,
    weights_of,
)
from jaxclassic.sklearn.nonnegative import fit_nonnegative

LASSO_OPTIONS = "fit_intercept precompute copy_X max_iter tol random_state selection"


class LeastSquares(Adapter[linear.Linear]):
    _assignable = ("coef_", "intercept_")
    _keeps_column = False  # whether a column vector y gives `coef_` a row

    def fit(self, X: Input, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit the coefficients.

        Args:
            X: rows by features, dense or sparse.
            y: a number for each row, or for each row and target.
            sample_weight: how much each row counts.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, or a parameter's value is not supported.
        """
        rows, targets = self._rows_and_targets(X, y, multi_output=True, y_numeric=True)
        self._fit(Examples(rows, targets, weights_of(rows, sample_weight)))
        return self

    def predict(self, X: Input) -> Floats:
        """Predict the targets.

        Args:
            X: rows by features.

        Returns:
            A number for each row, or for each row and target.
        """
        values = self._call("predict", X)
        return values.reshape(len(values), *np.shape(self.coef_)[:-1])

    def _fit(self, examples: Examples) -> None:
        raise NotImplementedError

    def _from_attributes(self, *arrays: Floats) -> linear.Linear:
        weights, bias = arrays
        return linear.from_params(weights.T, bias.squeeze())

    def _solve(self, examples: Examples, **settings: float) -> None:
        X, y, weight = examples

        def fit(X: Matrix) -> linear.Linear:
            return self._run(
                linear.fit, X, y, fit_bias=self.fit_intercept, sample_weight=weight, **settings
            )

        if not getattr(self, "positive", False):
            model = fit(X)
        elif y.size == len(y):
            model = fit_nonnegative(fit, X, y.astype(float), weight, settings.get("l1", 0.0))
        else:
            raise InputError("jaxclassic does not support positive=True with several targets.")
        weights, bias = coefficients(model)
        has_rows = y.ndim == 2 and (self._keeps_column or y.shape[1] > 1)
        self.coef_ = weights if has_rows else weights[0]
        self.intercept_ = (bias if y.ndim == 2 else bias[0]) if self.fit_intercept else 0.0
        self._always_float64 = bool(far_offset(y).any())
        self._keep(model)

    def _solve_elastic_net(self, examples: Examples, alpha: float, ratio: float) -> None:
        total = alpha * total_weight(examples.X, examples.weight)
        self._solve(examples, l1=total * ratio, l2=total * (1 - ratio), **self._limits())
        self.n_iter_: int | None = max(n_iter_of(self._model), 1)


class LinearRegression(LeastSquares, linear_model.LinearRegression):
    """Ordinary least squares, fitted by `jc.linear.fit`.

    It has scikit-learn's fitted attributes except `rank_` and `singular_`. Its `model_` is a
    `jc.linear.Linear`.

    Args:
        fit_intercept: whether to fit an intercept.
        positive: whether to keep the coefficients from being negative. It takes one target only.
        copy_X, tol, n_jobs: they have no effect.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import LinearRegression
        >>> X, _ = jc.datasets.load_iris()
        >>> LinearRegression().fit(X[:, :3], X[:, 3]).coef_.round(1).tolist()
        [-0.2, 0.2, 0.5]
    """

    _supported: ClassVar = free("fit_intercept positive copy_X tol n_jobs")
    _keeps_column = True

    def _fit(self, examples: Examples) -> None:
        self._solve(examples)


class Ridge(LeastSquares, linear_model.Ridge):
    """Least squares with an L2 penalty, fitted by `jc.linear.fit`.

    Its `model_` is a `jc.linear.Linear`.

    Args:
        alpha: the strength of the penalty, as in scikit-learn. One for each target is refused.
        fit_intercept: whether to fit an intercept, which the penalty spares.
        positive: whether to keep the coefficients from being negative. It takes one target only.
        solver, max_iter, tol, random_state, copy_X: they have no effect on the exact solution.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import Ridge
        >>> X, _ = jc.datasets.load_iris()
        >>> Ridge(alpha=100).fit(X[:, :3], X[:, 3]).coef_.round(1).tolist()
        [0.1, -0.0, 0.3]
    """

    _supported: ClassVar = free(
        "alpha fit_intercept positive copy_X max_iter tol solver random_state"
    )

    def _fit(self, examples: Examples) -> None:
        if np.size(self.alpha) != 1:
            raise InputError("jaxclassic's Ridge takes one alpha for all targets.")
        self._solve(examples, l2=np.asarray(self.alpha).item())
        self.n_iter_, self.solver_ = None, "cholesky"


class _ElasticNet(LeastSquares):
    _supported: ClassVar = free(f"alpha l1_ratio positive warm_start {LASSO_OPTIONS}")

    def fit(
        self, X: Input, y: ArrayLike, sample_weight: Weights = None, check_input: bool = True
    ) -> Self:
        """Fit the coefficients.

        Args:
            X: rows by features, dense or sparse.
            y: a number for each row, or for each row and target.
            sample_weight: how much each row counts.
            check_input: it has no effect, since the input is always checked.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, or a parameter's value is not supported.
        """
        return super().fit(X, y, sample_weight)

    def _fit(self, examples: Examples) -> None:
        self._solve_elastic_net(examples, self.alpha, self.l1_ratio)


class ElasticNet(_ElasticNet, linear_model.ElasticNet):
    """Least squares with both an L1 and an L2 penalty, fitted by `jc.linear.fit`.

    It has scikit-learn's fitted attributes except `dual_gap_`. Its `model_` is a
    `jc.linear.Linear`.

    Args:
        alpha, l1_ratio: the strength of the penalty and the share of it that is L1, as in
            scikit-learn.
        fit_intercept: whether to fit an intercept, which the penalty spares.
        positive: whether to keep the coefficients from being negative. It takes one target only.
        max_iter: the most Newton steps. scikit-learn counts passes of coordinate descent.
        tol: it tightens the fit if it is below the library's own tolerance, and never loosens it.
        warm_start: whether to start from the last fit's coefficients.
        precompute, selection, random_state, copy_X: they have no effect.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import ElasticNet
        >>> X, _ = jc.datasets.load_iris()
        >>> ElasticNet(alpha=0.1).fit(X[:, :3], X[:, 3]).coef_.round(1).tolist()
        [0.0, 0.0, 0.4]
    """


class Lasso(_ElasticNet, linear_model.Lasso):
    """Least squares with an L1 penalty, which sets some coefficients to exactly 0.

    It is fitted by `jc.linear.fit`, and has scikit-learn's fitted attributes except `dual_gap_`.
    Its `model_` is a `jc.linear.Linear`.

    Args:
        alpha: the strength of the penalty, as in scikit-learn.
        fit_intercept: whether to fit an intercept, which the penalty spares.
        positive: whether to keep the coefficients from being negative. It takes one target only.
        max_iter: the most Newton steps. scikit-learn counts passes of coordinate descent.
        tol: it tightens the fit if it is below the library's own tolerance, and never loosens it.
        warm_start: whether to start from the last fit's coefficients.
        precompute, selection, random_state, copy_X: they have no effect.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import Lasso
        >>> X, _ = jc.datasets.load_iris()
        >>> Lasso(alpha=0.1).fit(X[:, :3], X[:, 3]).coef_.round(1).tolist()
        [0.0, 0.0, 0.4]
    """
