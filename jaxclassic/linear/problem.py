"""The objective as the solvers see it."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclassic._core.costs import squared_costs
from jaxclassic._core.pytree import pytree
from jaxclassic.optimize.linear_problem import LinearProblem


@pytree
class SquaredLoss(LinearProblem):
    """In a whitened chart."""

    spread: Float[Array, ""]  # of y, which is the size of a gradient in a whitened chart
    ordinary_spread: Float[Array, ""]  # the same, whatever a few far targets do
    resolved: Bool[Array, ""]  # false if rounding hides a direction from the chart

    def row_costs(self, scores: Array, y: Array) -> Array:
        return squared_costs(scores, y)

    def steepness(self, objective: Array) -> Array:
        unexplained = jnp.maximum(jnp.sqrt(2 * objective), self.ordinary_spread)
        return jnp.minimum(self.spread, unexplained)

    def unit(self) -> Array:
        return self.spread


@pytree
class RawSquaredLoss(LinearProblem):
    """The same in the user's own units."""

    well_scaled: ClassVar[bool] = False

    def row_costs(self, scores: Array, y: Array) -> Array:
        return squared_costs(scores, y)
