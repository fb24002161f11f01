"""The objective as the solvers see it."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree
from jaxclassic._data.rows import Block
from jaxclassic._linalg.costs import squared_costs
from jaxclassic.glm.problem import GlmProblem, Scores


@pytree
class RawSquaredLoss(GlmProblem):
    """In the user's own units."""

    well_scaled: ClassVar[bool] = False
    quadratic: ClassVar[bool] = True

    def row_costs(self, scores: Array, y: Array) -> Array:
        return squared_costs(scores, y)

    def curvatures(self, block: Block, scores: Scores) -> Float[Array, "n 1"]:
        return (block.weight / self.weight)[:, None]

    def cost_scale(self, objective: Array, first: Array) -> Array:
        # An exact fit leaves the rounding of its targets.
        return jnp.maximum(objective, 10 * epsilon() * first + jnp.finfo(first.dtype).tiny)


@pytree
class SquaredLoss(RawSquaredLoss):
    """In whitened coordinates."""

    spread: Float[Array, ""]  # of y, which is the size of a gradient there
    ordinary_spread: Float[Array, ""]  # the same, whatever a few far targets do

    well_scaled: ClassVar[bool] = True

    def steepness(self, objective: Array) -> Array:
        unexplained = jnp.maximum(jnp.sqrt(2 * objective), self.ordinary_spread)
        return jnp.minimum(self.spread, unexplained)

    def unit(self) -> Array:
        return self.spread
