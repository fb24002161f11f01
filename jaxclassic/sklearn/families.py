"""Generalised linear models, and robust regression."""

import dataclasses
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike
from sklearn import linear_model

from jaxclassic import glm, linear
from jaxclassic._base.errors import InputError
from jaxclassic._data.origin import Origin
from jaxclassic.glm.families import Huber
from jaxclassic.sklearn.adapter import Adapter, free
from jaxclassic.sklearn.arrays import (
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


class _Regression(Adapter[glm.GLM | linear.Linear]):
    _assignable = ("coef_", "intercept_")

    def fit(self, X: Input, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit the coefficients.

        Args:
            X: rows by features, dense or sparse.
            y: a number for each row.
            sample_weight: how much each row counts.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, a target is outside the family's range, or a
                parameter's value is not supported.
        """
        rows, targets = self._rows_and_targets(X, y, y_numeric=True)
        weight = weights_of(rows, sample_weight)
        options = self._options(total_weight(rows, weight))
        options |= {"fit_bias": self.fit_intercept, "sample_weight": weight}
        model = (
            self._run(glm.fit, rows, targets, **options)
            if "family" in options
            else self._run(linear.fit, rows, targets, **options)
        )
        (self.coef_,), (self.intercept_,) = coefficients(model)
        self.n_iter_ = max(n_iter_of(model), 1)
        self._always_float64 = bool(far_offset(targets).any())
        self._keep(model)
        self._describe(rows, targets)
        return self

    def predict(self, X: Input) -> Floats:
        """Predict each row's mean, or its quantile.

        Args:
            X: rows by features.

        Returns:
            A number for each row.
        """
        return self._call("predict", X)

    def _options(self, m: float) -> dict[str, object]:
        """The keywords of the fit, for rows whose total weight is m."""
        raise NotImplementedError

    def _describe(self, X: Matrix, y: Floats) -> None:
        """Set the attributes that only this estimator has."""

    def _from_attributes(self, *arrays: Floats) -> glm.GLM | linear.Linear:
        weights, bias = map(jnp.asarray, arrays)
        origin = Origin.near(np.zeros(len(weights)))
        return dataclasses.replace(
            self._model,
            weights=weights,
            intercept=bias,
            origin=origin,
            target_origin=None,
            info=None,
        )


def _half_square(y: Array, mean: Array) -> Array:
    return jnp.square(y - mean) / 2


class _Tweedie(_Regression):
    _supported: ClassVar = free(
        "power link alpha l1_ratio fit_intercept solver max_iter tol warm_start verbose"
    )
    power: float

    def _options(self, m: float) -> dict[str, object]:
        link, ratio = getattr(self, "link", "auto"), getattr(self, "l1_ratio", 0.0)
        penalty: dict[str, object] = {"l2": self.alpha * m * (1 - ratio)}
        if ratio:
            penalty["l1"] = self.alpha * m * ratio
        if self.power == 0 and link != "log":
            return penalty
        if self.power == 0:
            return {"family": glm.Family(_half_square, "log"), **penalty, **self._limits()}
        if self.power < 1 or link == "identity":
            raise InputError(
                f"jaxclassic's TweedieRegressor does not support power={self.power} with "
                f"link={link!r}. It takes a power of 0, or of 1 or more with the log link."
            )
        return {"family": "tweedie", "power": self.power, **penalty, **self._limits()}

    def _describe(self, X: Matrix, y: Floats) -> None:
        self._base_loss = self._get_loss()  # for the inherited `score`


class PoissonRegressor(_Tweedie, linear_model.PoissonRegressor):
    """A regression of counts with the log link, fitted by `jc.glm.fit`.

    Its `model_` is a `jc.glm.GLM`.

    Args:
        alpha: the strength of the penalty, as in scikit-learn.
        l1_ratio: the share of the penalty that is L1. scikit-learn has it from 1.10.
        fit_intercept: whether to fit an intercept, which the penalty spares.
        max_iter: the most Newton steps.
        tol: it tightens the fit if it is below the library's own tolerance, and never loosens it.
        warm_start: whether to start from the last fit's coefficients.
        solver, verbose: they have no effect.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import PoissonRegressor
        >>> X, _ = jc.datasets.load_iris()
        >>> rows, millimetres = X[:, :3], (10 * X[:, 3]).round()
        >>> print(f"{PoissonRegressor().fit(rows, millimetres).score(rows, millimetres):.1f}")
        0.9
    """

    power = 1


class GammaRegressor(_Tweedie, linear_model.GammaRegressor):
    """A regression of positive amounts with the log link, fitted by `jc.glm.fit`.

    Its `model_` is a `jc.glm.GLM`.

    Args:
        alpha: the strength of the penalty, as in scikit-learn.
        l1_ratio: the share of the penalty that is L1. scikit-learn has it from 1.10.
        fit_intercept: whether to fit an intercept, which the penalty spares.
        max_iter: the most Newton steps.
        tol: it tightens the fit if it is below the library's own tolerance, and never loosens it.
        warm_start: whether to start from the last fit's coefficients.
        solver, verbose: they have no effect.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import GammaRegressor
        >>> X, _ = jc.datasets.load_iris()
        >>> print(f"{GammaRegressor(alpha=0).fit(X[:, :3], X[:, 3]).score(X[:, :3], X[:, 3]):.1f}")
        0.9
    """

    power = 2


class TweedieRegressor(_Tweedie, linear_model.TweedieRegressor):
    """A regression whose variance is a power of its mean, fitted by `jc.glm.fit`.

    Its `model_` is a `jc.glm.GLM`, or a `jc.linear.Linear` for power 0 with the identity link.

    Args:
        power: 0 for the normal distribution, 1 for Poisson, 2 for gamma, and between those two for
            amounts that are often 0. Any other power under 1 is refused.
        link: "auto", "log" or "identity". The identity link is refused unless `power` is 0.
        alpha: the strength of the penalty, as in scikit-learn.
        l1_ratio: the share of the penalty that is L1. scikit-learn has it from 1.10.
        fit_intercept: whether to fit an intercept, which the penalty spares.
        max_iter: the most Newton steps.
        tol: it tightens the fit if it is below the library's own tolerance, and never loosens it.
        warm_start: whether to start from the last fit's coefficients.
        solver, verbose: they have no effect.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import TweedieRegressor
        >>> X, _ = jc.datasets.load_iris()
        >>> model = TweedieRegressor(power=1.5, alpha=0).fit(X[:, :3], X[:, 3])
        >>> print(f"{model.score(X[:, :3], X[:, 3]):.1f}")
        0.9
    """


class HuberRegressor(_Regression, linear_model.HuberRegressor):
    """A linear regression that outlying targets hardly move, fitted by `jc.glm.fit`.

    As in scikit-learn, `scale_` is fitted too, and `outliers_` marks the training rows beyond
    `epsilon` times it. Its `model_` is a `jc.glm.GLM`.

    Args:
        epsilon: the scaled residual at which the loss turns from a square to a straight line.
            A value under 1.001 is taken as 1.001, since at 1 the scale is not unique.
        alpha: the strength of the L2 penalty, as in scikit-learn.
        fit_intercept: whether to fit an intercept, which the penalty spares.
        max_iter: the most Newton steps.
        tol: it tightens the fit if it is below the library's own tolerance, and never loosens it.
        warm_start: whether to start from the last fit's coefficients.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import HuberRegressor
        >>> X, _ = jc.datasets.load_iris()
        >>> width = X[:, 3].copy()
        >>> width[0] = 1000  # a mistake
        >>> HuberRegressor().fit(X[:, :3], width).coef_.round(1).tolist()
        [-0.2, 0.2, 0.5]
    """

    _supported: ClassVar = free("epsilon max_iter alpha warm_start fit_intercept tol")

    def _options(self, m: float) -> dict[str, object]:
        epsilon = max(self.epsilon, 1.001)
        return {"family": "huber", "epsilon": epsilon, "l2": self.alpha, **self._limits()}

    def _describe(self, X: Matrix, y: Floats) -> None:
        assert isinstance(self._model, glm.GLM) and isinstance(self._model.family, Huber)
        self.scale_ = float(self._model.family.scale)
        self.outliers_ = np.abs(y - self._apply("predict", X)) > self.epsilon * self.scale_


class QuantileRegressor(_Regression, linear_model.QuantileRegressor):
    """A linear model of a quantile of the target, fitted by `jc.glm.fit`.

    Its `model_` is a `jc.glm.GLM`.

    Args:
        quantile: the share of the targets that should lie below the prediction.
        alpha: the strength of the L1 penalty, as in scikit-learn.
        fit_intercept: whether to fit an intercept, which the penalty spares.
        solver, solver_options: they have no effect.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import QuantileRegressor
        >>> X, _ = jc.datasets.load_iris()
        >>> model = QuantileRegressor(quantile=0.9, alpha=0).fit(X[:, :3], X[:, 3])
        >>> print(f"{(X[:, 3] <= model.predict(X[:, :3])).mean():.1f}")
        0.9
    """

    _supported: ClassVar = free("quantile alpha fit_intercept solver solver_options")

    def _options(self, m: float) -> dict[str, object]:
        return {"family": "quantile", "quantile": self.quantile, "l1": self.alpha * m}
