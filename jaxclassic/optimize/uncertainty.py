"""The standard errors of a linear model, and their intervals."""

import numpy as np
import scipy
from jaxtyping import Array, Float
from numpy.typing import NDArray

from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data import settings


@stored_as("StandardErrors")
@pytree
class StandardErrors:
    """The standard errors of a linear model. One that the data do not determine is infinite.

    Attributes:
        weights: the error of each weight, in the shape of the model's `weights`.
        bias: the error of the bias, in the shape of the model's `bias`.
        estimates: the model's `(weights, bias)`.
        degrees_of_freedom: those of the t distribution, or infinity if no noise was estimated.
    """

    weights: Float[Array, " d *k"]
    bias: Float[Array, " *k"]
    estimates: tuple[Array, Array]
    degrees_of_freedom: Float[Array, ""]  # infinite where the noise is not estimated

    def intervals(self, level: float = 0.95) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Compute a confidence interval for each weight and for the bias.

        Args:
            level: the probability that an interval covers the true value.

        Returns:
            The weights' intervals and the bias's, each with a last axis of (low, high).

        Raises:
            InputError: if `level` is not between 0 and 1.
        """
        level = settings.number("level", level, high=1, strict=True, dtype=np.float64)
        quantile = scipy.special.stdtrit(
            np.asarray(self.degrees_of_freedom, float), (1 + level) / 2
        )
        weights, bias = (
            np.stack(
                [np.asarray(estimate) + sign * quantile * np.asarray(error) for sign in (-1, 1)], -1
            )
            for estimate, error in zip(self.estimates, (self.weights, self.bias), strict=True)
        )
        return weights, bias

    def __repr__(self) -> str:
        return f"StandardErrors(weights={self.weights}, bias={self.bias})"
