"""The objectives of Huber's regression and of a quantile, whose scales follow the residuals.

Their tails have no curvature, so Newton's steps would overshoot. These are primal-dual steps (Chan,
Golub and Mulet 1999), in which a row has curvature until an estimate of its gradient has settled.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree
from jaxclassic._data.rows import Rows
from jaxclassic.glm.families import USUAL_EPSILON, Huber, Quantile, Robust
from jaxclassic.glm.family_problem import FamilyLoss
from jaxclassic.optimize.problem import Vector

RowScores = Float[Array, "m 1"]

_LEAST_SCALE = 1e-6  # of the targets' size, below which a residual is mostly rounding in float32
_TAIL_CURVATURE = 1e-3  # of reweighted least squares', so that outliers alone can be stepped from
_LAST_WIDTH, _NARROWING = 1e-5, 5  # of a quantile's kink, in scales of the residuals


class _Derivatives(NamedTuple):
    """Of each row's cost, from -1 in one tail to 1 in the other."""

    values: Float[Array, " m"]
    rates: Float[Array, " m"]  # at which they are expected to change
    unit: Array | float


@pytree
class _RobustLoss(FamilyLoss):
    """Its `curvature` is one over the targets' usual size."""

    family: Robust
    spread: Float[Array, ""]  # of the residuals, whatever the far ones do
    dual: Any = None  # the estimate of each row's gradient

    has_scale: ClassVar[bool] = True

    def cost_scale(self, objective: Array, first: Array) -> Array:
        return jnp.maximum(self.spread, self._rounding() / epsilon() ** 0.72)

    def having(self, fields: dict[str, Any]) -> Self:
        family = dataclasses.replace(fields["family"], scale=self.family.scale)
        return super().having(fields | {"family": family})

    def step_curvatures(self, rows: Rows, scores: RowScores) -> RowScores:
        derivatives = self._derivatives(_residuals(rows, scores))
        return (rows.weight / self.weight * derivatives.rates * derivatives.unit)[:, None]

    def _derivatives(self, residuals: Array) -> _Derivatives:
        raise NotImplementedError

    def _next_dual(self, rows: Rows, before: RowScores, scores: RowScores) -> Array:
        derivatives = self._derivatives(_residuals(rows, before))
        expected = derivatives.values + derivatives.rates * (before - scores)[:, 0]
        return jnp.clip(expected, self.dual / 10 - 0.9, self.dual / 10 + 0.9)

    def _with(self, scale: Array, **fields: Any) -> Self:
        family = dataclasses.replace(self.family, scale=scale)
        return dataclasses.replace(self, family=family, **fields)

    def _rounding(self) -> Array:
        """The gain that the rounding of the residuals seems to offer, which an exact fit leaves."""
        return (noise := 4 * epsilon() / self.curvature) * (noise / self.spread)

    def _least(self) -> Array:
        return _LEAST_SCALE * (epsilon() / 2.0**-23) ** 0.5 / self.curvature

    def _spread(self, rows: Rows, residuals: Array, width: Array | float) -> Array:
        """Huber's scale, by Newton's method from above."""

        def lowered(ends: tuple[Array, Array]) -> tuple[Array, Array]:
            return ends[1], self._scale_given(rows, residuals, width, ends[1])

        top = 2 * rows.merge_devices(jnp.abs(residuals).max(), jnp.maximum)
        start = (top + jnp.inf, jnp.maximum(top, self._least()))
        return lax.while_loop(lambda ends: ends[1] < (1 - 1e-6) * ends[0], lowered, start)[1]

    def _scale_given(
        self, rows: Rows, residuals: Array, width: Array | float, scale: Array
    ) -> Array:
        """The best scale, if the same rows are outliers as at this `scale`."""
        inside = jnp.abs(residuals) < width * scale
        squares = rows.weight * jnp.square(jnp.where(inside, residuals / scale, 0))
        squares, outside = rows.across_devices((squares.sum(), (rows.weight * ~inside).sum()))
        room = jnp.maximum(self.weight - width**2 * outside, epsilon() * self.weight)
        return jnp.maximum(scale * jnp.sqrt(squares / room), self._least())


@pytree
class HuberLoss(_RobustLoss):
    family: Huber

    def with_first_scale(self, rows: Rows, scores: RowScores) -> Self:
        best = self.with_best_scale(rows, scores)
        # With most targets tied, a scale of 0 is a corner that alternating steps cannot leave.
        spread = jnp.where(best.spread > self._least(), best.spread, 1 / self.curvature)
        return best._with(spread, spread=spread)

    def with_best_scale(self, rows: Rows, scores: RowScores) -> Self:
        spread = self._spread(rows, residuals := _residuals(rows, scores), self.family.epsilon)
        return self._with(spread, spread=spread, dual=0 * residuals)

    def with_next_scale(
        self, rows: Rows, before: RowScores, scores: RowScores, gain: Array
    ) -> tuple[Self, Bool[Array, ""]]:
        spread = self._spread(rows, _residuals(rows, scores), self.family.epsilon)
        settled = jnp.abs(spread - self.spread) <= 3e-5 * self.spread + self._least() / 10
        return self._with(
            spread, spread=spread, dual=self._next_dual(rows, before, scores)
        ), settled

    def at_optimum_of_scale(self, rows: Rows, theta: Vector) -> Self:
        params, fixed = self.params(theta), lax.stop_gradient(self.family.scale)
        residuals = _residuals(rows, rows.map(lambda block: params.scores(block.X).T))
        return self._with(self._scale_given(rows, residuals, self.family.epsilon, fixed))

    def _derivatives(self, residuals: Array) -> _Derivatives:
        size = jnp.maximum(jnp.abs(residuals), width := self.family.epsilon * self.spread)
        in_tail = jnp.maximum(1 - self.dual * jnp.sign(residuals), _TAIL_CURVATURE)
        return _Derivatives(
            residuals / size, jnp.where(size > width, in_tail, 1) / size, self.family.epsilon
        )


@pytree
class QuantileLoss(_RobustLoss):
    """A barrier rounds the kink, and is narrowed whenever its optimum is reached."""

    family: Quantile

    def with_first_scale(self, rows: Rows, scores: RowScores) -> Self:
        spread = self._spread(rows, residuals := _residuals(rows, scores), USUAL_EPSILON)
        return self._with(spread * self._narrowness(), spread=spread, dual=0 * residuals)

    def with_next_scale(
        self, rows: Rows, before: RowScores, scores: RowScores, gain: Array
    ) -> tuple[Self, Bool[Array, ""]]:
        spread, width = (
            self._spread(rows, _residuals(rows, scores), USUAL_EPSILON),
            self.family.scale,
        )
        last = jnp.maximum(_LAST_WIDTH * spread, self._least()) * self._narrowness()
        gain -= self._rounding()
        centred, narrow = gain <= 0.02 * width, width <= 2 * last
        width = jnp.where(centred & ~narrow, jnp.maximum(width / _NARROWING, last), width)
        moved = self._with(width, spread=spread, dual=self._next_dual(rows, before, scores))
        return moved, narrow & (gain <= 1e-3 * width)

    def _derivatives(self, residuals: Array) -> _Derivatives:
        width = self.family.scale
        length = jnp.hypot(residuals, width)
        rate = jnp.maximum(width, length - self.dual * residuals) / length
        return _Derivatives(residuals / (length + width), rate / (length + width), 0.5)

    def _narrowness(self) -> Array:
        """An extreme quantile has few rows beyond it, which a wide kink would outweigh."""
        return 2 * jnp.minimum(self.family.quantile, 1 - self.family.quantile)


def _residuals(rows: Rows, scores: RowScores) -> Float[Array, " m"]:
    return jnp.where(rows.weight > 0, rows.y[:, 0] - (scores[:, 0] + rows.y[:, 1]), 0)
