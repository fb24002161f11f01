"""Newton's method in coordinates that are measured afresh at each step, for the hard cases.

The usual solvers keep the coordinates that they start with. Where far values or raw units set
those, a solver can stop with a small gradient a long way from the optimum. This one takes over
from there. It needs only products with the Hessian, so it suits any number of parameters.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, select
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data.rows import Rows
from jaxclassic._exec import loop
from jaxclassic._linalg import implicit
from jaxclassic.optimize.problem import LocalPreconditioner, Problem, Vector
from jaxclassic.optimize.solvers import Method
from jaxclassic.optimize.stochastic import Stochastic

_MAX_TRIALS = 50  # of a line search


class Refinement(NamedTuple):
    """Where the refinement stands."""

    problem: Problem
    theta: Vector
    objective: Float[Array, ""]
    status: Int[Array, ""]
    n_stalled: Int[Array, ""]  # steps since the objective last fell by more than the tolerance
    n_optimal: Int[Array, ""]  # of those, the last ones that each found the point optimal
    rank: Int[Array, ""]  # of the Hessian, at the last step
    rounding: Float[Array, ""]  # a gain that a gradient of mere rounding may seem to offer


@pytree
class NewtonCg(loop.OneStart):
    """Preconditioned Newton-CG with an exact line search (Nocedal and Wright, chapter 7)."""

    tol: Float[Array, ""]

    def init(self, rows: Rows, start: Refinement) -> Refinement:
        return start

    def step(self, rows: Rows, state: Refinement) -> Refinement:
        problem, theta = state.problem, state.theta
        before, gradient = problem.value_and_gradient(rows, theta)
        newton = newton_step(rows, problem, theta, gradient)
        direction, local = newton.direction, newton.local_preconditioner
        slope = gradient @ direction
        length, objective = line_search(rows, problem, theta, direction, before, slope)
        small = jnp.maximum(self.tol, epsilon()) * jnp.maximum(
            jnp.abs(before), problem.negligible()
        )
        n_stalled = jnp.where(before - objective > small, 0, state.n_stalled + 1)
        stationary = -gradient @ newton.steepest <= small + state.rounding
        # A step that was not solved for is too short to show what holds it back.
        tested = jnp.where(newton.residual < 0.1, direction, newton.steepest)
        optimal = (n_stalled > 0) & stationary & problem.trusts_newton(rows, theta, tested)
        n_optimal = jnp.where(optimal, state.n_optimal + 1, 0)
        stalled = n_stalled >= problem.patience
        status = flag(n_optimal >= 2, Status.CONVERGED, flag(stalled, Status.UNCONFIRMED, RUNNING))
        status = flag((status != RUNNING) & ~local.resolved, Status.UNCONFIRMED, status)
        theta = jnp.where(length > 0, theta + length * direction, theta)
        return Refinement(
            problem, theta, objective, status, n_stalled, n_optimal, local.rank, state.rounding
        )

    def snapshot(self, state: Refinement) -> object:
        return state.problem.params(state.theta)


def handed_over(run: loop.Run, problem: Problem, theta: Vector, needed: Array) -> loop.Run:
    """`run`, for `NewtonCg` to go on with from `theta` if that is `needed`."""
    state, zero = run.state, jnp.zeros_like(run.n_iter)
    status = flag(needed, RUNNING, state.status)
    rounding = epsilon() ** 1.5 * jnp.abs(run.history[0])
    return run._replace(
        state=Refinement(problem, theta, state.objective, status, zero, zero, zero, rounding)
    )


class NewtonStep(NamedTuple):
    """-H⁻¹ g, as nearly as conjugate gradients found it."""

    direction: Vector
    residual: Float[Array, ""]  # relative to the gradient
    steepest: Vector  # the step if the preconditioner were exact
    local_preconditioner: LocalPreconditioner


def newton_step(rows: Rows, problem: Problem, theta: Vector, gradient: Vector) -> NewtonStep:
    """For this `gradient`, with the Hessian of these rows."""
    # Along a dependence with less curvature than this, rounding would drive the weights.
    local = problem.local_preconditioner(rows, theta, epsilon())
    times, n_iter = problem.hessian_product(rows, theta), min(10 + 3 * len(theta), 200)
    direction, residual = implicit.solve(times, -gradient, local.basis, 1e-4, n_iter)
    steepest = local.basis(jax.linear_transpose(local.basis, theta)(-gradient)[0])
    residual = jnp.where(gradient @ direction < 0, residual, 1)
    return NewtonStep(jnp.where(residual < 0.9, direction, steepest), residual, steepest, local)


def falls_short(solver: Method | Stochastic, gain: Array, objective: Array, scale: Array) -> Array:
    """Whether a descent that left this `gain` cannot be said to have converged.

    An objective whose optimum is 0 is always nearly all gain, so a share of `scale` is forgiven.
    """
    if isinstance(solver, Method):
        return gain > jnp.maximum(1e-3, solver.tol) * jnp.abs(objective) + 1e-9 * jnp.abs(scale)
    # A fit that is told how many epochs to run claims no more than to have run them.
    return (gain > 0.05 * jnp.abs(objective) + 1e-4 * jnp.abs(scale)) & solver.capped


class _Bracket(NamedTuple):
    """Lengths of a step: at `low` the objective still falls, and at `high` it does not."""

    low: Array
    high: Array
    objective: Array  # at `low`
    trials: Array


def line_search(
    rows: Rows, problem: Problem, theta: Vector, direction: Vector, objective: Array, slope: Array
) -> tuple[Array, Array]:
    """A length at which the slope has all but vanished, and the objective there.

    It goes by slopes, since a far row can hold back a step with a cost that is below rounding.
    """
    highest = objective + 16 * epsilon() * jnp.abs(objective)

    def trial(bracket: _Bracket) -> _Bracket:
        low, high = bracket.low, bracket.high
        length = jnp.where(jnp.isinf(high), jnp.maximum(2 * low, 1), (low + high) / 2)
        value, gradient = problem.value_and_gradient(rows, theta + length * direction)
        ratio = gradient @ direction / slope
        flat = jnp.abs(ratio) <= 0.01
        moved = _Bracket(length, jnp.where(flat, length, high), value, bracket.trials)
        falls = (value <= highest) & (flat | (ratio > 0))
        bracket = select(falls, moved, bracket._replace(high=length))
        return bracket._replace(trials=bracket.trials + 1)

    def is_open(bracket: _Bracket) -> Array:
        wide = bracket.high - bracket.low > epsilon() * bracket.low
        return (slope < 0) & wide & (bracket.trials < _MAX_TRIALS)

    zero = jnp.zeros_like(objective)
    end = lax.while_loop(is_open, trial, _Bracket(zero, zero + jnp.inf, objective, jnp.int32(0)))
    return end.low, end.objective
