"""The objective as the solvers see it."""

from typing import ClassVar

from jaxtyping import Array, Float

from jaxclassic._core.costs import squared_costs
from jaxclassic._core.pytree import pytree
from jaxclassic.optimize.linear_problem import LinearProblem


@pytree
class SquaredLoss(LinearProblem):
    """In a whitened chart."""

    spread: Float[Array, ""]  # of y, which is the size of a gradient in a whitened chart

    def row_costs(self, scores: Array, y: Array) -> Array:
        return squared_costs(scores, y)

    def steepness(self, objective: Array) -> Array:
        return self.spread

    def unit(self) -> Array:
        return self.spread


@pytree
class RawSquaredLoss(LinearProblem):
    """The same in the user's own units."""

    well_scaled: ClassVar[bool] = False

    def row_costs(self, scores: Array, y: Array) -> Array:
        return squared_costs(scores, y)
