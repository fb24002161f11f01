"""The problem of any linear model: a cost of each row's scores, plus `l2 / 2m * sum(w²)`."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclassic._core import implicit
from jaxclassic._core.chart import Affine, Chart
from jaxclassic._core.costs import ridge_penalty
from jaxclassic._core.pytree import pytree
from jaxclassic._core.rows import Block, Rows
from jaxclassic.optimize.problem import Problem, Vector


@pytree
class LinearProblem(Problem):
    """θ moves in a chart. A model gives `row_costs`."""

    chart: Chart
    l2: Float[Array, ""]

    well_scaled: ClassVar[bool] = True

    def row_costs(self, scores: Float[Array, "k n"], y: Array) -> Float[Array, " n"]:
        raise NotImplementedError

    def step(self, theta: Vector) -> Affine:
        """The change in the model that θ stands for."""
        return self.chart.step(theta)

    def params(self, theta: Vector) -> Affine:
        return jax.tree.map(jnp.add, self.chart.anchor, self.step(theta))

    def costs(self, params: Affine, block: Block) -> Array:
        return self.row_costs(params.scores(block.X), block.y)

    def penalty(self, params: Affine) -> Array:
        return ridge_penalty(params.weights, self.l2, self.weight)

    def width(self) -> int:
        return len(self.chart.anchor.level)

    def gradient_and_hessian(self, rows: Rows, theta: Vector) -> tuple[Vector, Array]:
        """A row's cost depends on its own k scores alone, so k tangents give the whole Hessian."""
        k = self.width()

        def of_block(block: Block, params: Affine) -> tuple[Array, Array]:
            def cost(shift: Float[Array, "k n"]) -> Array:
                return (block.weight / self.weight * self.row_costs(scores + shift, block.y)).sum()

            scores, Z = params.scores(block.X), self.chart.inputs(block.X)
            slopes, bend = jax.linearize(jax.grad(cost), 0 * scores)
            bends = jax.vmap(lambda unit: bend(0 * scores + unit[:, None]))(jnp.eye(k))
            return slopes @ Z.T, jnp.einsum("abin,jn->aibj", bends[:, :, None] * Z[None, None], Z)

        gradient, hessian = rows.sum(of_block, self.params(theta), width=k * len(theta))
        slope, bend = self.penalty_derivatives(theta)
        return gradient.ravel() + slope, hessian.reshape(bend.shape) + bend

    def differentiable(self, rows: Rows, l2: Array, found: Any) -> tuple[Affine, Array]:
        """The parameters and objective that were `found`, as functions of the rows and `l2`."""
        if not rows.traced:
            return self.params(found.theta), found.objective
        live = dataclasses.replace(self, l2=l2, weight=rows.total_weight())
        theta = implicit.optimum(rows, lambda t: live.value_and_gradient(rows, t)[1], found.theta)
        return live.params(theta), live.value(rows, theta)
