"""The linear SVM in time linear in the rows: Newton's method on an augmented Lagrangian.

The hinge is rounded off about the last estimate of each α. When that smooth problem is solved, the
estimates are renewed and the rounding narrowed (Niu et al. 2019). Only rows in the rounded part
enter the Hessian, and whitening makes the columns' units harmless.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._core import moments
from jaxclassic._core.chart import Affine, Chart, scaled_chart
from jaxclassic._core.cholesky import damped_solve
from jaxclassic._core.loop import OneStart
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import pytree
from jaxclassic._core.rows import Block, Rows
from jaxclassic._core.status import RUNNING, Status, flag
from jaxclassic.optimize.problem import first_two_derivatives

_NARROWING = 5


class Newton(NamedTuple):
    signs: Float[Array, " classes"]
    params: Affine
    shortfall: Float[Array, " m"]  # 1 - y f(x)
    alpha: Float[Array, " m"]  # per unit of weight
    stiffness: Float[Array, ""]
    objective: Float[Array, ""]
    status: Int[Array, ""]


@pytree
class Primal(OneStart):
    chart: Chart
    C: Float[Array, ""]
    tol: Float[Array, ""]
    first_stiffness: Float[Array, ""]

    @staticmethod
    def of(rows: Rows, C: Array, tol: Array) -> "Primal":
        frame = moments.frame(rows)
        spread = jnp.square(jnp.where(frame.constant, 0, moments.deviations(rows, frame))).sum()
        # Rows that the penalty would hardly hold back start softer, in case they are separable.
        stiffness = jnp.minimum(C, 1e3 / spread)
        return Primal(
            scaled_chart(rows, jnp.zeros(1), 1 / (C * frame.weight), 1, 4096), C, tol, stiffness
        )

    def init(self, rows: Rows, signs: Array) -> Newton:
        shortfall = jnp.abs(signs[rows.y])
        cost = self.C * rows.across_devices(rows.weight @ shortfall)
        return Newton(
            signs,
            self.chart.anchor,
            shortfall,
            0 * shortfall,
            self.first_stiffness,
            cost,
            flag(False, 0, RUNNING),
        )

    def step(self, rows: Rows, state: Newton) -> Newton:
        y, chart, stiffness = state.signs[rows.y], self.chart, state.stiffness
        weight, zero = rows.weight * jnp.abs(y), chart.zero()

        def pull(shortfall: Array) -> Array:
            """The slope of the rounded hinge."""
            return jnp.clip(state.alpha + stiffness * shortfall, 0, self.C)

        def total(values: Array) -> Array:
            return rows.across_devices((weight * values).sum())

        def length(theta: Array) -> Array:
            return jnp.square(state.params.weights + chart.step(theta).weights).sum() / 2

        def pushes(block: Block, params: Affine) -> Affine:
            return jax.grad(lambda p: p.scores(block.X)[0] @ block.notes)(params)

        def add_curvature(block: Block, _: Array, sums: Array) -> Array:
            return sums + moments.gram(chart.inputs(block.X).T, block.weight)

        alpha = pull(state.shortfall)
        (push,) = jax.vjp(chart.step, zero)[1](
            rows.noting(weight * alpha * y).sum(pushes, state.params)
        )
        slope, bend = first_two_derivatives(length, zero)
        rounded = (alpha > 0) & (alpha < self.C) & (weight > 0)
        curvature = rows.across_devices(rows.visit(rounded, add_curvature, 0 * bend, 1024))
        # With no row in the rounded part, nothing holds the bias.
        hessian = bend + stiffness * (curvature + 1e-3 * jnp.diag(curvature.diagonal() == 0))
        direction = damped_solve(hessian, push - slope)
        move = chart.step(direction)
        gain = y * rows.map(lambda block: move.scores(block.X)[0])

        def slope_at(t: Array) -> Array:
            return (
                slope @ direction
                + t * (direction @ bend @ direction)
                - total(gain * pull(state.shortfall - t * gain))
            )

        t = _root_of_rising(slope_at)
        params = jax.tree.map(lambda now, step: now + t * step, state.params, move)
        shortfall = state.shortfall - t * gain
        alpha = pull(shortfall)
        objective = jnp.square(params.weights).sum() / 2 + self.C * total(jnp.maximum(shortfall, 0))
        violation = jnp.where(weight > 0, jnp.abs(alpha - state.alpha), 0).max() / stiffness
        violation = violation if rows.axis is None else lax.pmax(violation, rows.axis)
        decrement, scale = (push - slope) @ direction, total(alpha) + epsilon() * objective
        room = total(jnp.square(alpha - state.alpha)) / stiffness
        solved = decrement * t <= 0.01 * room + 0.1 * epsilon() * scale
        done = solved & (violation <= self.tol)
        stiffness = jnp.where(solved, _NARROWING * stiffness, stiffness)
        return Newton(
            state.signs, params, shortfall, jnp.where(solved, alpha, state.alpha), stiffness,
            objective, flag(done, Status.CONVERGED, RUNNING),
        )  # fmt: skip


def _root_of_rising(f: Callable[[Array], Array]) -> Array:
    """Where a rising function that starts below 0 crosses it, to a thousandth. It is often 1."""

    def narrow(ends: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, high, t = ends
        value = f(t)
        near = jnp.abs(value) <= 1e-3 * start
        low, high = jnp.where(near | (value < 0), t, low), jnp.where(near | ~(value < 0), t, high)
        return (
            low,
            high,
            jnp.where(high < jnp.inf, jnp.where(low > 0, (low + high) / 2, high / 4), 4 * low),
        )

    start, one = jnp.abs(f(jnp.zeros(()))), jnp.ones(())
    ends = lax.while_loop(
        lambda e: (e[0] < 0.999 * e[1]) & (e[2] > 1e-12) & (e[2] < 1e9),
        narrow,
        (0 * one, jnp.inf * one, one),
    )
    return ends[0]
