"""A family's objective as the solvers see it. Each row's y is its target and then its offset."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree
from jaxclassic._data.rows import Block, Rows
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm.families import BaseFamily, Tweedie
from jaxclassic.glm.problem import GlmProblem, Scores
from jaxclassic.optimize.problem import Vector


@pytree
class FamilyLoss(GlmProblem):
    family: BaseFamily
    curvature: Float[Array, ""]  # the mean one at the start
    padding_target: Float[
        Array, ""
    ]  # a real target, since the loss may not be finite at padding's 0

    patience: ClassVar[int] = 25

    def costs_at(self, block: Block, scores: Scores) -> Float[Array, " n"]:
        live, (y, offset) = block.weight > 0, block.y.T
        scores = jnp.where(live, scores[0] + offset, self.preconditioner.anchor.intercept)
        return self.family.costs(scores, jnp.where(live, y, self.padding_target))

    def curvatures(self, block: Block, scores: Scores) -> Float[Array, "n 1"]:
        return jnp.maximum(super().curvatures(block, scores), 0)

    def negligible(self) -> Array:
        # An exact fit leaves the rounding of its scores, which a tolerance of this must exceed.
        return 10 * epsilon() * self.curvature

    def steepness(self, objective: Array) -> Array:
        return jnp.sqrt(self.curvature) * jnp.sqrt(
            jnp.maximum(jnp.abs(objective), self.negligible())
        )

    def separable(self, rows: Rows, theta: Vector, last_step: Vector | None) -> Bool[Array, ""]:
        """Whether some direction lowers the means of rows whose target is 0, and moves no other."""
        if not (isinstance(self.family, Tweedie) and self.family.allows(0)):
            return super().separable(rows, theta, last_step)

        def extremes(block: Block, step: Affine) -> Array:
            change = jnp.where(block.weight > 0, step.scores(block.X)[0], 0)
            against = jnp.where(block.y[:, 0] > 0, jnp.abs(change), change)
            return jnp.stack([-change.min(), against.max()])

        steps = jax.vmap(self.step)(self.recession_directions(rows, theta, last_step))
        fall, against = rows.fold(jax.vmap(extremes, (None, 0)), jnp.maximum, steps, width=2).T
        return ((fall > 0.1) & (against < 0.01 * fall)).any()

    def trusts_newton(self, rows: Rows, theta: Vector, step: Vector) -> Bool[Array, ""]:
        """Whether no row that has any curvature loses half of it along the step."""

        def least_share(block: Block, params: Affine, step: Affine) -> Array:
            scores = params.scores(block.X)
            before = self.curvatures(block, scores)
            after = self.curvatures(block, scores + step.scores(block.X))
            return jnp.where(after > 1e-30, after / before, 1).min()

        return rows.fold(least_share, jnp.minimum, self.params(theta), self.step(step)) > 0.5
