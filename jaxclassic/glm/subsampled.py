"""Newton's method on very many rows: the gradient of them all, and the Hessian of a sample.

It starts from the sample's own optimum, and then needs about four passes (Byrd et al. 2011).
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, repair, select, static
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data.rows import Rows
from jaxclassic._linalg import far_values
from jaxclassic._linalg.cholesky import damped_solve
from jaxclassic.glm.problem import GlmProblem
from jaxclassic.optimize.problem import Vector
from jaxclassic.optimize.solvers import MAX_NEWTON_STEPS, Newton, Search, backtrack, rounding_error

_ROWS_PER_PARAMETER, _FEWEST_ROWS = 512, 2**13  # in the sample
_LEAST_RATIO = 6  # of all the rows to the sample's
_SAMPLE_STEPS, _SAMPLE_TOL = 8, 1e-2
_SLOW = 0.1  # of the last decrement: if the next is more, the sample has missed some curvature


class _Memory(NamedTuple):
    direction: Vector
    steps: Int[Array, ""]
    decrement: Float[Array, ""]
    shortened: Bool[Array, ""]
    exact: Bool[Array, ""]  # whether it has gone over to the Hessian of all the rows


def if_tall(newton: Newton, n_rows: int, n_params: int) -> Newton:
    """`newton`, or this solver in its place if there are rows enough."""
    size = max(_ROWS_PER_PARAMETER * n_params, _FEWEST_ROWS)
    return SubsampledNewton(newton.tol, size) if n_rows >= _LEAST_RATIO * size else newton


@pytree
class SubsampledNewton(Newton):
    sample_size: int = static()

    def init(self, rows: Rows, start: tuple[Any, Vector]) -> Search:
        problem, theta = start
        sample, part = self._sampled(rows, problem)
        # The whole penalty on a few rows holds back the weights of columns that they hardly have.
        newton, part = Newton(jnp.asarray(_SAMPLE_TOL)), dataclasses.replace(part, l2=problem.l2)
        first = newton.init(sample, (part, theta))
        near = lax.while_loop(
            lambda state: (state.status == RUNNING) & (state.memory[1] < _SAMPLE_STEPS),
            lambda state: newton.step(sample, state),
            first,
        ).theta

        def evaluated(
            trial: tuple[Any, ...],
        ) -> tuple[Any, ...]:
            point = jnp.where(trial[0] == 0, near, theta)
            return trial[0] + 1, point, *problem.value_and_gradient(rows, point)

        # A far row that the sample lacks can make its optimum far worse than the plain start.
        _, theta, objective, gradient = lax.while_loop(
            lambda trial: (trial[0] == 0) | ((trial[0] == 1) & ~(trial[2] < 2 * first.objective)),
            evaluated,
            (jnp.int32(0), theta, first.objective, theta),
        )
        no = jnp.asarray(False)
        memory = _Memory(0 * theta, jnp.int32(0), objective + jnp.inf, no, no)
        running = flag(False, 0, RUNNING)
        return Search(problem, theta, objective, gradient, jnp.abs(gradient), memory, running)

    def step(self, rows: Rows, state: Search) -> Search:
        problem, gradient, last = state.problem, state.gradient, state.memory

        def newton_direction(rows: Rows, problem: Any) -> Vector:
            return -damped_solve(problem.gradient_and_hessian(rows, state.theta)[1], gradient)

        direction = newton_direction(*self._sampled(rows, problem))
        exact = last.exact | last.shortened | ~(-gradient @ direction < _SLOW * last.decrement)
        direction = repair(exact, lambda _: newton_direction(rows, problem), direction)
        decrement = -gradient @ direction
        # A sample's Hessian is at most this many times the true one, in any direction.
        excess = jnp.where(exact, 1, rows.size * rows.n_devices / self.sample_size)
        cost_scale = jnp.maximum(jnp.abs(state.objective), problem.negligible())
        near = decrement <= jnp.maximum(self.tol / excess, epsilon() ** 1.5) * cost_scale

        def is_flat(gradient: Vector) -> Array:
            """A rare column's weight hardly shows in the decrement, and does in the gradient."""
            only_rounding = last.exact & (decrement > last.decrement / 2)
            return (
                jnp.abs(gradient).max() <= self.tol * problem.steepness(state.objective)
            ) | only_rounding

        # A last step whose gain is lost in rounding is not worth a pass to measure.
        measured = ~(near & is_flat(gradient)) | (decrement > rounding_error(state))
        length, (objective, gradient) = backtrack(
            lambda theta: problem.value_and_gradient(rows, theta),
            state, direction, -decrement, gradient, measured,
        )  # fmt: skip
        theta = state.theta + jnp.minimum(length, 1) * direction
        moved = state._replace(theta=theta, objective=objective, gradient=gradient)
        usable = objective <= state.objective + rounding_error(state)
        converged = near & is_flat(gradient)
        stalled = (exact & ~usable) | (last.steps + 1 >= MAX_NEWTON_STEPS)
        return select(usable, moved, state)._replace(
            memory=_Memory(direction, last.steps + 1, decrement, length < 1, exact),
            status=flag(converged, Status.CONVERGED, flag(stalled, Status.STALLED, RUNNING)),
        )

    def _sampled(self, rows: Rows, problem: Any) -> tuple[Rows, GlmProblem]:
        sample = far_values.sample_of(rows, self.sample_size // rows.n_devices)
        return sample, problem.on_sample(sample)
