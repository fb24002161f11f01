"""The standard errors of a linear model, and their intervals."""

from typing import Any

import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data import settings


@stored_as("StandardErrors")
@pytree
class StandardErrors:
    """The errors of a model's `weights` and `bias`. One that the data leave open is infinite."""

    weights: Float[Array, " d *k"]
    bias: Float[Array, " *k"]
    estimates: tuple[Array, Array]
    degrees_of_freedom: Float[Array, ""]  # infinite where the noise is not estimated

    def intervals(self, level: float = 0.95) -> tuple[Any, Any]:
        """Confidence intervals for the weights and the bias, with a last axis of (low, high)."""
        level = settings.number("level", level, high=1, strict=True, dtype=np.float64)
        reach = scipy.special.stdtrit(np.asarray(self.degrees_of_freedom, float), (1 + level) / 2)
        weights, bias = (
            np.stack(
                [np.asarray(estimate) + sign * reach * np.asarray(error) for sign in (-1, 1)], -1
            )
            for estimate, error in zip(self.estimates, (self.weights, self.bias), strict=True)
        )
        return weights, bias

    def __repr__(self) -> str:
        return f"StandardErrors(weights={self.weights}, bias={self.bias})"
