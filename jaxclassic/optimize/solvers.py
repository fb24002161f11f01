"""Batch gradient descent, L-BFGS and Newton's method, as steps for the driver."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, repair, select, static
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data.rows import Rows
from jaxclassic._exec import loop
from jaxclassic._linalg.cholesky import damped_solve
from jaxclassic.optimize.problem import Problem, Vector, has_exploded

if TYPE_CHECKING:
    import optax  # slow to import, so that is left until a program is traced

T = TypeVar("T")

_LBFGS_MEMORY = 10
# L-BFGS gains fastest in its first iterations, and the curvature is not worth measuring before.
_FIRST_RESCALING = 12
# If Newton's method needs more, rounding has corrupted its Hessian, and `refining` does better.
MAX_NEWTON_STEPS = 30
# With products rounded to 10 bits, a gradient of less than this is mostly rounding.
_ROUGH_TOL = 3e-3


class Search(NamedTuple):
    """Where a solver stands."""

    problem: Problem
    theta: Vector
    objective: Float[Array, ""]
    gradient: Vector
    peak: Vector  # the largest size that each entry of the gradient has had
    memory: Any
    status: Int[Array, ""]


@pytree
class Method:
    """What the solvers share. A start is a `(problem, theta)`."""

    tol: Float[Array, ""]
    # Its products are rounded, so it goes only as far as they can lead, and is then `resumed`.
    rough: bool = static(default=False, kw_only=True)

    def roughly(self) -> "Method":
        """The first stage of a fit with `precision="fast"`."""
        return dataclasses.replace(self, tol=jnp.maximum(self.tol, _ROUGH_TOL), rough=True)

    def resumed(self, rows: Rows, run: loop.Run) -> loop.Run:
        """A `run` of `roughly()`, for this solver to take on to its own tolerance."""
        ended = run.state
        state = self.init(rows, (ended.problem, ended.theta))
        status = jnp.where(ended.status > Status.STALLED, ended.status, state.status)
        peak = jnp.maximum(state.peak, ended.peak)
        return run._replace(state=state._replace(peak=peak, status=status))

    def init(self, rows: Rows, start: tuple[Problem, Vector]) -> Search:
        problem, theta = start
        objective, gradient = problem.value_and_gradient(rows, theta)
        search = Search(
            problem, theta, objective, gradient, jnp.abs(gradient), None, flag(False, 0, RUNNING)
        )
        return self._judged(search._replace(memory=self._fresh_memory(rows, search)), stuck=False)

    def step(self, rows: Rows, state: Search) -> Search:
        raise NotImplementedError

    def conclude(self, rows: Rows, state: Search) -> Search:
        return state._replace(memory=None)

    def snapshot(self, state: Search) -> object:
        return state.problem.params(state.theta)

    def group_size(self, rows: Rows, n_starts: int) -> int:
        # A start holds a preconditioner, and shares each pass over the rows with the others.
        return hardware.group_size(n_starts, rows.n_features**2 + rows.block_size(0), 2**24)

    @property
    def detail(self) -> Array | float:
        """The number that this solver's failure quotes."""
        return 0

    def _fresh_memory(self, rows: Rows, search: Search) -> object:
        return None

    def _judged(self, search: Search, stuck: Array | bool) -> Search:
        """`search` with its status. `stuck` says that rounding leaves no step to take."""
        size = jnp.abs(search.gradient)
        peak = jnp.maximum(search.peak, size)
        reference = search.problem.steepness(search.objective)
        loose = jnp.maximum(self.tol, 3 * epsilon() ** 0.5)
        if search.problem.well_scaled:
            converged = size.max() <= self.tol * reference
            # A far row can make the first gradient huge, but a whitened log loss's is under 1.
            start = jnp.minimum(peak.max(), 1) if search.problem.unit() is None else 0
            near_enough = size.max() <= loose * jnp.maximum(reference, loose * start)
        else:
            # In unknown units either test can pass by chance, so an early stop needs both.
            gain = size * jnp.maximum(jnp.abs(search.theta), 1)
            converged = ((gain <= self.tol * reference) & (size <= self.tol * peak)).all()
            near_enough = ((gain <= loose * reference) | (size <= loose * peak)).all()
        status = flag(stuck, Status.STALLED if search.problem.smooth else Status.CONVERGED, RUNNING)
        status = flag(converged | (stuck & near_enough), Status.CONVERGED, status)
        return search._replace(
            peak=peak, status=flag(~jnp.isfinite(size.sum()), Status.OVERFLOW, status)
        )


class _Costs(NamedTuple):
    first: Float[Array, ""]
    lowest: Float[Array, ""]


@pytree
class GradientDescent(Method):
    """θ ← θ - α ∇J, with every parameter updated at once."""

    learning_rate: Float[Array, ""]

    @property
    def detail(self) -> Array:
        return self.learning_rate

    def step(self, rows: Rows, state: Search) -> Search:
        theta = state.theta - self.learning_rate * state.gradient
        objective, gradient = state.problem.value_and_gradient(rows, theta)
        costs = state.memory._replace(lowest=jnp.minimum(state.memory.lowest, objective))
        moved = state._replace(theta=theta, objective=objective, gradient=gradient, memory=costs)
        rounding_bound = self.rough & (objective >= state.objective)
        moved = self._judged(moved, stuck=_same_point(theta, state.theta) | rounding_bound)
        exploded = has_exploded(objective, costs.first) | (moved.status == Status.OVERFLOW)
        return moved._replace(status=flag(exploded, Status.DIVERGED, moved.status))

    def conclude(self, rows: Rows, state: Search) -> Search:
        # A loss with a bounded slope does not explode at too large a rate; it bounces.
        first, lowest = state.memory
        rose = state.objective - lowest > 0.1 * (first - lowest) + 100 * epsilon() * jnp.abs(first)
        diverged = rose & (state.status <= Status.STALLED) & (not self.rough)
        return state._replace(memory=None, status=flag(diverged, Status.DIVERGED, state.status))

    def _fresh_memory(self, rows: Rows, search: Search) -> _Costs:
        return _Costs(search.objective, search.objective)


class _Curvature(NamedTuple):
    optax: Any
    age: Int[Array, ""]
    due: Int[Array, ""]  # the age at which the problem is rescaled
    least: Float[Array, " 2"]  # the lowest objective, and the shortest gradient
    idle: Int[Array, ""]  # iterations since either fell


@pytree
class Lbfgs(Method):
    """Limited-memory BFGS with a zoom line search, which uses slopes once rounding hides gains."""

    def step(self, rows: Rows, state: Search) -> Search:
        if state.problem.rescaling_cost(rows) is not None:
            state = repair(
                state.memory.age == state.memory.due, lambda s: self._rescale(rows, s), state
            )
        memory = state.memory
        update, kept = _lbfgs().update(
            state.gradient, memory.optax, state.theta, value=state.objective, grad=state.gradient,
            value_fn=state.problem.for_line_search(rows),
        )  # fmt: skip
        found = state._replace(
            theta=state.theta + update, objective=kept[-1].value, gradient=kept[-1].grad
        )
        usable = jnp.isfinite(found.gradient.sum()) & (
            found.objective <= state.objective + rounding_error(state)
        )
        found = select(usable, found, state)
        measures = _measures(found)
        idle = jnp.where((measures < memory.least).any(), 0, memory.idle + 1)
        least = jnp.minimum(measures, memory.least)
        memory = _Curvature(kept, memory.age + 1, memory.due, least, idle)
        stuck = _same_point(found.theta, state.theta) | (idle >= _LBFGS_MEMORY // 2)
        return self._judged(found._replace(memory=memory), stuck)

    def _fresh_memory(self, rows: Rows, search: Search) -> _Curvature:
        due = max(_FIRST_RESCALING, search.problem.rescaling_cost(rows) or 0)
        zero = jnp.int32(0)
        return _Curvature(_lbfgs().init(search.theta), zero, zero + due, _measures(search), zero)

    def _rescale(self, rows: Rows, state: Search) -> Search:
        fresh = self.init(rows, (state.problem.rescaled(rows, state.theta), 0 * state.theta))
        return fresh._replace(memory=fresh.memory._replace(due=3 * state.memory.due))


@pytree
class Newton(Method):
    """Newton's method with backtracking, damped where the Hessian is not positive definite."""

    def init(self, rows: Rows, start: tuple[Problem, Vector]) -> Search:
        problem, theta = start
        unknown = 0 * theta
        objective, status = problem.value(rows, theta), flag(False, 0, RUNNING)
        return Search(problem, theta, objective, unknown, unknown, (unknown, jnp.int32(0)), status)

    def conclude(self, rows: Rows, state: Search) -> Search:
        return state._replace(memory=state.memory[0])  # the last direction

    def step(self, rows: Rows, state: Search) -> Search:
        problem = state.problem
        gradient, hessian = problem.gradient_and_hessian(rows, state.theta)
        direction = -damped_solve(hessian, gradient)
        length, (value, _) = backtrack(
            lambda theta: (problem.value(rows, theta), None), state, direction, gradient @ direction
        )
        usable = value <= state.objective + rounding_error(state)
        theta = jnp.where(usable, state.theta + length * direction, state.theta)
        objective = jnp.where(usable, value, state.objective)
        steps = state.memory[1] + 1
        moved = state._replace(
            theta=theta, objective=objective, gradient=gradient, memory=(direction, steps)
        )
        # The step is taken even so, and squares an error that is already small.
        decrement = -gradient @ direction
        reference = jnp.maximum(jnp.abs(state.objective), problem.negligible())
        converged = decrement <= jnp.maximum(self.tol, epsilon() ** 1.5) * reference
        if not problem.well_scaled:
            short_step = jnp.maximum(self.tol, epsilon()) ** 0.5 * jnp.maximum(jnp.abs(theta), 1)
            converged &= (jnp.abs(direction) <= short_step).all()
        stuck = _same_point(theta, state.theta)
        moved = self._judged(moved, stuck)
        status = moved.status
        if problem.well_scaled:  # a small gradient means nothing along a flat direction
            status = flag(~stuck & (status == Status.CONVERGED), RUNNING, status)
        status = flag((steps >= MAX_NEWTON_STEPS) & (status == RUNNING), Status.STALLED, status)
        return moved._replace(status=flag(converged, Status.CONVERGED, status))


def backtrack(
    evaluate: Callable[[Vector], tuple[Array, T]],
    state: Search,
    direction: Vector,
    slope: Array,
    rest: T = None,  # type: ignore[assignment]
    needed: Array | bool = True,
) -> tuple[Array, tuple[Array, T]]:
    """The first of the lengths 1, 1/2, 1/4, ... that meets Armijo's condition, and what is there.

    `evaluate` gives the objective and something like `rest`. Unless it is `needed`, it is not run.
    """

    def halved(trial: tuple[Array, tuple[Array, T]]) -> tuple[Array, tuple[Array, T]]:
        return trial[0] / 2, evaluate(state.theta + trial[0] / 2 * direction)

    def fails(trial: tuple[Array, tuple[Array, T]]) -> Array:
        length, (value, _) = trial
        falls = value <= state.objective + 1e-4 * length * slope + rounding_error(state)
        return needed & ((length > 1) | (~falls & (length > 2.0**-60)))

    return lax.while_loop(fails, halved, (jnp.full_like(slope, 2), (state.objective, rest)))


def _lbfgs() -> "optax.GradientTransformationExtraArgs":
    import optax

    # The last 1e-7 of each loss is rounding, and the search must not take it for a rise.
    search = optax.scale_by_zoom_linesearch(
        40, initial_guess_strategy="one", approx_dec_rtol=8 * epsilon(), stepsize_precision=0.0
    )
    return optax.lbfgs(memory_size=_LBFGS_MEMORY, linesearch=search)


def _measures(search: Search) -> Array:
    return jnp.stack([search.objective, jnp.abs(search.gradient).sum()])


def rounding_error(search: Search) -> Array:
    """A change in the objective that rounding alone could make."""
    return 16 * epsilon() * jnp.abs(search.objective)


def _same_point(theta: Vector, before: Vector) -> Array:
    return (jnp.abs(theta - before) <= epsilon() / 2 * jnp.abs(before)).all()
