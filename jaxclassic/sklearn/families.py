"""Generalised linear models, and robust regression."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from sklearn import linear_model

from jaxclassic import glm, linear
from jaxclassic._base.errors import InputError
from jaxclassic.sklearn.adapter import Adapter, coefficients, far_offset, free, total_weight


class _Regression(Adapter):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._training(X, y, y_numeric=True)
        options = self._options(total_weight(X, sample_weight))
        model = self._run(
            glm.fit if "family" in options else linear.fit, X, y, fit_bias=self.fit_intercept,
            sample_weight=sample_weight, **options,
        )  # fmt: skip
        (self.coef_,), (self.intercept_,) = coefficients(model)
        self.n_iter_, self._always_float64 = max(model.info.n_iter, 1), far_offset(y).any()
        self._describe(X, y)
        return self

    def predict(self, X: Any) -> Any:
        return self._call("predict", X)

    def _options(self, m: float) -> dict[str, Any]:
        raise NotImplementedError

    def _describe(self, X: Any, y: Any) -> None:
        """Set the attributes that only this estimator has."""


def _half_square(y: Array, mean: Array) -> Array:
    return jnp.square(y - mean) / 2


class _Tweedie(_Regression):
    _supported: ClassVar = free(
        "power link alpha fit_intercept solver max_iter tol warm_start verbose"
    )
    power: float

    def _options(self, m: float) -> dict[str, Any]:
        link, penalty = getattr(self, "link", "auto"), {"l2": self.alpha * m}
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

    def _describe(self, X: Any, y: Any) -> None:
        self._base_loss = self._get_loss()  # for the inherited `score`


class PoissonRegressor(_Tweedie, linear_model.PoissonRegressor):
    """By `jc.glm.fit`, whatever the `solver`."""

    power = 1


class GammaRegressor(_Tweedie, linear_model.GammaRegressor):
    """By `jc.glm.fit`, whatever the `solver`."""

    power = 2


class TweedieRegressor(_Tweedie, linear_model.TweedieRegressor):
    """By `jc.glm.fit`, whatever the `solver`."""


class HuberRegressor(_Regression, linear_model.HuberRegressor):
    """By `jc.glm.fit`."""

    _supported: ClassVar = free("epsilon max_iter alpha warm_start fit_intercept tol")

    def _options(self, m: float) -> dict[str, Any]:
        # At 1 the scale is not unique.
        return {
            "family": "huber",
            "epsilon": max(self.epsilon, 1.001),
            "l2": self.alpha,
            **self._limits(),
        }

    def _describe(self, X: Any, y: Any) -> None:
        self.scale_ = float(self.model_.family.scale)
        self.outliers_ = np.abs(y - self._call("predict", X, False)) > self.epsilon * self.scale_


class QuantileRegressor(_Regression, linear_model.QuantileRegressor):
    """By `jc.glm.fit`, whatever the `solver`."""

    _supported: ClassVar = free("quantile alpha fit_intercept solver solver_options")

    def _options(self, m: float) -> dict[str, Any]:
        return {"family": "quantile", "quantile": self.quantile, "l1": self.alpha * m}
