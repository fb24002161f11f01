"""The objective as the solvers see it."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree
from jaxclassic._data.rows import Block, Rows
from jaxclassic._linalg.costs import squared_costs
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm.problem import GlmProblem, Scores
from jaxclassic.optimize.problem import Problem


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
class _InTwoParts(RawSquaredLoss):
    large: Affine

    def costs(self, params: Affine, block: Block) -> Array:
        rest = jax.tree.map(jnp.subtract, params, self.large)
        left = lax.optimization_barrier(block.y - self.large.scores(block.X).T)
        return self.row_costs(rest.scores(block.X), left)

    def cost_and_gradient(self, rows: Rows, params: Affine) -> tuple[Array, Affine]:
        return Problem.cost_and_gradient(self, rows, params)


def is_nearly_exact(objective: Array, terms: Array, n_rows: Array) -> Array:
    """Whether a term that is lost beside the largest of these could rival its standard error."""
    return jnp.sqrt(2 * objective / n_rows) < 10 * epsilon() * terms.max()


def with_small_terms_apart(problem: RawSquaredLoss, params: Affine, terms: Array) -> RawSquaredLoss:
    """The same problem about `params`, in which the large terms do not round the small away."""
    is_large = terms > epsilon() ** 0.5 * terms.max(1, keepdims=True)
    large = params._replace(weights=jnp.where(is_large, params.weights, 0))
    coordinates = problem.preconditioner._replace(anchor=params)
    return _InTwoParts(problem.weight, coordinates, problem.l2, large)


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
