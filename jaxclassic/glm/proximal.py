"""Proximal Newton's method (Lee, Sun and Saunders 2014), along a path of one penalty or many.

It serves the fits that the smooth solvers cannot: an L1 penalty, sparse rows, and the robust
families, whose scale moves as they go. Each penalty starts from the optimum of the last.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, repair, select, static
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec import loop
from jaxclassic._linalg.cholesky import jitter
from jaxclassic._linalg.costs import lasso_penalty, ridge_penalty
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm.active_set import Proposal, Quadratic
from jaxclassic.glm.directions import Coordinates, Curvature, Step, propose
from jaxclassic.glm.problem import GlmProblem

MAX_STEPS = 200  # for each penalty, by default
_UNSCALED_STEPS = 12
_CONTINUATION_FACTOR = 0.25
_IDLE_STEPS = 3  # near the optimum, with a gradient that no longer shrinks
_PATIENT_STEPS = 60  # a far row loses its curvature by a factor of e at each
# Above these, the covariance gives the next gradient as well as a pass over the rows would.
_SOUND_PIVOT, _SOUND_SHARE = 1e-3, 1e-3


class Point(NamedTuple):
    params: Affine
    cost: Float[Array, ""]  # without the penalties, so that the next ones need no pass
    gradient: Affine
    scores: Float[Array, "m k"] | None


class Solutions(NamedTuple):
    """The fit of each penalty."""

    params: Affine
    objective: Float[Array, " penalties"]
    status: Int[Array, " penalties"]
    n_iter: Int[Array, " penalties"]


class _Progress(NamedTuple):
    """On one penalty."""

    n_iter: Int[Array, ""]
    near: Int[Array, ""]  # steps with nothing left to gain
    doubted: Int[Array, ""]  # those in a row whose curvature did not hold
    idle: Int[Array, ""]
    violation: Float[Array, ""]  # the least, near the optimum
    l1: Float[Array, ""]  # that of the last step


class PathState(NamedTuple):
    problem: GlmProblem
    coordinates: Coordinates
    point: Point
    last_step: Affine
    first: Float[Array, ""]  # the cost with no weights
    position: Int[Array, ""]  # along the path
    progress: _Progress
    solutions: Solutions
    objective: Float[Array, ""]
    status: Int[Array, ""]


@pytree
class ProximalNewton(loop.OneStart):
    """A start is a problem, its coordinates, and any parameters that may be nearer than its own."""

    tol: Float[Array, ""]
    max_steps: int = static()  # for each penalty
    whitened: bool = static(default=False)  # whether the problem has a preconditioner to step in
    l1: Float[Array, " penalties"] | None = None
    l2: Float[Array, " penalties"] | None = None

    def init(self, rows: Rows, start: tuple[GlmProblem, Coordinates, Affine | None]) -> PathState:
        (problem, coordinates, warm), zero = start, jnp.int32(0)
        cold = problem.preconditioner.anchor
        problem = self._penalised(problem, zero)
        if problem.has_scale:
            problem = problem.with_first_scale(rows, rows.map(lambda b: cold.scores(b.X).T))
        point = _evaluated(rows, problem, cold)
        first = point.cost
        if warm is not None:
            other = _evaluated(rows, problem, warm)
            point = select(_objective(problem, other) < first, other, point)
        each = (cold, first, zero, zero)
        solutions = jax.tree.map(lambda x: jnp.broadcast_to(x, (self._count, *x.shape)), each)
        return PathState(
            problem, coordinates, point, jax.tree.map(jnp.zeros_like, cold), first, zero,
            _fresh(first), Solutions(*solutions), _objective(problem, point),
            flag(False, 0, RUNNING),
        )  # fmt: skip

    def step(self, rows: Rows, state: PathState) -> PathState:
        (problem, state, arrived), before = _continued(rows, state), state.point
        cost_scale = problem.cost_scale(_objective(problem, before), state.first)
        step = _step_from(rows, problem, state.coordinates, before, cost_scale)
        step = step.recentred() if isinstance(rows.X, Sparse) else step
        model = _model(step, before)
        if self.whitened:
            proposal, centre = step.in_whitened_coordinates(before.params, model), None
        else:
            scaled = (problem.l2 > 0) | (problem.l1 is not None) | (state.progress.near > 0)
            scaled |= state.progress.n_iter >= _UNSCALED_STEPS
            proposal, centre = propose(
                step, model, self._forcing(problem, model, cost_scale), scaled, self._count > 1
            )
        near = proposal.gain <= jnp.maximum(self.tol, epsilon() ** 1.5) * cost_scale
        if problem.quadratic:
            point = _after_whole_step(step, before, model, proposal, state.first)
            # Such a step is exact but for the damping.
            shortfall = proposal.gain * jitter(len(model.point)) ** 2
            near |= shortfall < 1e-3 * self.tol * cost_scale * jnp.square(proposal.pivot)
        else:
            point = _line_search(step, before, model, proposal, cost_scale, near)
        near &= arrived
        change = jax.tree.map(jnp.subtract, point.params, before.params)
        violation = _model(step, point).violation() * lax.rsqrt(cost_scale)
        trusted = _is_trusted(step, before.params, change, near)
        if problem.has_scale:
            problem, settled = problem.with_next_scale(
                rows, before.scores, point.scores, proposal.gain
            )
            point, near = _evaluated(rows, problem, point.params), near & settled
        coordinates = (
            step.coordinates if centre is None else step.coordinates._replace(centre=centre)
        )
        problem = dataclasses.replace(problem, l1=state.problem.l1)
        moved = state._replace(
            problem=problem, coordinates=coordinates, point=point, last_step=change,
            objective=_objective(problem, point),
        )  # fmt: skip
        return self._along_path(rows, *self._judged(moved, near, trusted, violation))

    def conclude(self, rows: Rows, state: PathState) -> PathState:
        coordinates = state.coordinates._replace(covariance=None)
        return state._replace(point=state.point._replace(scores=None), coordinates=coordinates)

    def snapshot(self, state: PathState) -> Affine:
        return state.point.params

    @property
    def _count(self) -> int:
        assert self.l2 is not None
        return len(self.l2)

    def _index(self, position: Array) -> Array:
        """The heaviest penalty comes first."""
        order = jnp.lexsort([-each for each in (self.l2, self.l1) if each is not None])
        return order[jnp.minimum(position, self._count - 1)] if self._count > 1 else 0 * position

    def _penalised(self, problem: GlmProblem, position: Array) -> GlmProblem:
        l1, l2 = jax.tree.map(lambda each: each[self._index(position)], (self.l1, self.l2))
        return dataclasses.replace(problem, l1=l1, l2=l2)

    def _goal(self, problem: GlmProblem) -> Array:
        """Least squares is expected to be exact, and one more digit of it is cheap."""
        return self.tol / 10 if problem.quadratic else self.tol

    def _forcing(self, problem: GlmProblem, model: Quadratic, cost_scale: Array) -> Array:
        """How much of the gradient an inexact step may leave (Dembo and Steihaug 1983)."""
        size = model.violation() * lax.rsqrt(cost_scale)
        return jnp.clip(jnp.maximum(jnp.sqrt(size), self._goal(problem) / size / 3), 1e-3, 0.1)

    def _judged(
        self, state: PathState, near: Array, trusted: Array, violation: Array
    ) -> tuple[PathState, Array]:
        last, problem = state.progress, state.problem
        idle = jnp.where(near & trusted & (violation > 0.8 * last.violation), last.idle + 1, 0)
        doubted = jnp.where(near & ~trusted, last.doubted + 1, 0)
        least = jnp.where(near & trusted, jnp.minimum(violation, last.violation), violation)
        progress = _Progress(last.n_iter + 1, last.near + near, doubted, idle, least, last.l1)
        only_rounding = (idle >= _IDLE_STEPS) & (violation <= 3 * epsilon() ** 0.5)
        status = flag(progress.n_iter >= self.max_steps, Status.MAX_ITER, RUNNING)
        status = flag(idle >= 3 * _IDLE_STEPS, Status.STALLED, status)
        unbounded = ~trusted & (state.objective < problem.negligible()) & (not problem.fits_exactly)
        status = flag(unbounded | (progress.doubted >= _PATIENT_STEPS), Status.UNCONFIRMED, status)
        converged = near & trusted & ((violation <= self._goal(problem)) | only_rounding)
        return state._replace(progress=progress), flag(converged, Status.CONVERGED, status)

    def _along_path(self, rows: Rows, state: PathState, status: Array) -> PathState:
        solution = Solutions(state.point.params, state.objective, status, state.progress.n_iter)
        index, ended = self._index(state.position), status != RUNNING
        solutions = jax.tree.map(lambda all, new: all.at[index].set(new), state.solutions, solution)
        if self._count == 1:
            return state._replace(solutions=solutions, status=status)
        position = state.position + ended
        state = state._replace(
            problem=self._penalised(state.problem, position), position=position,
            solutions=solutions, progress=select(ended, _fresh(state.first), state.progress),
            status=flag(position < self._count, RUNNING),
        )  # fmt: skip

        def with_first_scale(state: PathState) -> PathState:
            problem = state.problem.with_first_scale(rows, state.point.scores)
            return state._replace(
                problem=problem, point=_evaluated(rows, problem, state.point.params)
            )

        return repair(ended, with_first_scale, state) if state.problem.has_scale else state


def _fresh(like: Array) -> _Progress:
    zero = jnp.zeros_like(like, jnp.int32)
    return _Progress(zero, zero, zero, zero, *[jnp.full_like(like, jnp.inf)] * 2)


def _continued(rows: Rows, state: PathState) -> tuple[GlmProblem, PathState, Array | bool]:
    """This step's problem, and whether it is the real one.

    With many features a light L1 penalty is reached by degrees, or far too many would enter.
    """
    problem = state.problem
    if problem.l1 is None or 2 * rows.n_features < rows.size * rows.n_devices:
        return problem, state, True
    l1_max = problem.weight * jnp.abs(state.point.gradient.weights).max()
    l1 = jnp.maximum(
        problem.l1, (problem.l1 > 0) * _CONTINUATION_FACTOR * jnp.minimum(l1_max, state.progress.l1)
    )
    state = state._replace(progress=state.progress._replace(l1=l1))
    return dataclasses.replace(problem, l1=l1), state, l1 == problem.l1


def _objective(problem: GlmProblem, point: Point) -> Array:
    weights, m = point.params.weights, problem.weight
    return (
        point.cost + ridge_penalty(weights, problem.l2, m) + lasso_penalty(weights, problem.l1, m)
    )


def _evaluated(rows: Rows, problem: GlmProblem, params: Affine) -> Point:
    def of_block(block: Block, params: Affine) -> tuple[Array | None, tuple[Array, Affine]]:
        scores = params.scores(block.X)
        cost, terms = jax.value_and_grad(problem.share_of_cost, 1)(block, scores)
        return None if problem.quadratic else scores.T, (
            cost,
            Affine(terms @ block.X, terms.sum(1)),
        )

    scores, (cost, gradient) = rows.map_and_sum(of_block, params, width=problem.width())
    return Point(params, cost, gradient, scores)


def _step_from(
    rows: Rows, problem: GlmProblem, coordinates: Coordinates, point: Point, cost_scale: Array
) -> Step:
    def of_block(block: Block) -> Curvature:
        scores: Any = None if block.per_row is None else block.per_row.T
        return Curvature(problem.curvatures(block, scores), problem.couplings(block, scores))

    if problem.has_scale:
        curvature = Curvature(problem.step_curvatures(rows, point.scores), None)
    else:
        no_features = dataclasses.replace(rows, X=rows.weight, per_row=point.scores)
        curvature = no_features.map(of_block, width=problem.width())
    ridge = jnp.square(jnp.sqrt(problem.l2 / problem.weight) / coordinates.stats.unit)
    return Step(
        rows.with_per_row(curvature),
        problem,
        coordinates,
        coordinates.vector(ridge[None]),
        cost_scale,
    )


def _model(step: Step, point: Point) -> Quadratic:
    (stats, variances, *_), vector = step.coordinates, step.coordinates.vector
    problem, rows = step.problem, step.rows
    x = vector(point.params.weights * stats.unit[None])
    l1 = (0 if problem.l1 is None else problem.l1) / problem.weight / stats.unit
    mass = 1 if problem.quadratic else rows.across_devices(rows.per_row.own.mean(1).sum())
    diagonal = vector((mass * variances)[None], mass) + step.ridge
    return Quadratic(
        x, step.coordinates.gradient(point.gradient) + step.ridge * x, vector(l1[None]),
        vector(~stats.constant[None], rows.centred), jnp.sqrt(jnp.maximum(diagonal, 1e-30)),
        4 * epsilon() * jnp.sqrt(step.cost_scale),
    )  # fmt: skip


def _after_whole_step(
    step: Step, before: Point, model: Quadratic, proposal: Proposal, first: Array
) -> Point:
    coordinates = step.coordinates
    params = coordinates.moved(before.params, proposal.point)
    if coordinates.covariance is None:
        return _evaluated(step.rows, step.problem, params)
    change = proposal.point - model.point
    table = change.reshape(len(params.intercept), -1)
    image = Affine(table[:, 1:] @ coordinates.covariance, table[:, 0])
    cost = before.cost + change @ (coordinates.gradient(before.gradient) + image.flat() / 2)
    plain = image.weights * coordinates.stats.unit[None] + coordinates.centre * table[:, :1]
    gradient = jax.tree.map(jnp.add, before.gradient, image._replace(weights=plain))
    sound = (proposal.pivot > _SOUND_PIVOT) & (cost > _SOUND_SHARE * first)
    updated = Point(params, cost, gradient, None)
    return repair(~sound, lambda point: _evaluated(step.rows, step.problem, point.params), updated)


def _line_search(
    step: Step, before: Point, model: Quadratic, proposal: Proposal, cost_scale: Array, near: Array
) -> Point:
    """Backtracking. It goes by slopes where a far target leaves the objective too few digits."""
    problem, coordinates, change = step.problem, step.coordinates, proposal.point - model.point
    objective = _objective(problem, before)
    rounding = 16 * epsilon() * jnp.abs(objective)

    def slope_at(point: Point, x: Array) -> Array:
        sign = jnp.sign(jnp.where(x == 0, model.point, x))
        return change @ (coordinates.gradient(point.gradient) + step.ridge * x + model.l1 * sign)

    def halved(trial: tuple[Array, Point, Array]) -> tuple[Array, Point, Array]:
        length = trial[0] / 2
        x = model.point + length * change
        point = _evaluated(step.rows, problem, coordinates.moved(before.params, x))
        fall, slope = objective - _objective(problem, point), slope_at(point, x)
        flat = (slope <= proposal.gain) | (near & (slope <= 1e-3 * cost_scale))
        enough = fall > 1e-3 * length * proposal.gain + rounding
        usable = jnp.isfinite(slope) & (enough | (flat & (fall >= -rounding - 1e-5 * cost_scale)))
        return length, point, usable

    start = (jnp.full_like(objective, 2), before, jnp.zeros_like(objective, bool))
    _, point, usable = lax.while_loop(lambda t: ~t[2] & (t[0] > 2.0**-40), halved, start)
    return select(usable, point, before)


def _is_trusted(step: Step, params: Affine, change: Affine, near: Array) -> Bool[Array, ""]:
    """Whether the curvature holds along the step. It does if no score can have changed by much."""
    if step.problem.quadratic or step.problem.has_scale:
        return jnp.ones_like(near)
    stats = step.coordinates.stats
    reach = jnp.abs(change.weights) @ jnp.maximum(stats.high, -stats.low) + jnp.abs(
        change.intercept
    )
    plain, small = step.problem.in_plain_coordinates(), reach.max() < 0.2
    return repair(
        near & ~small,
        lambda _: plain.trusts_newton(step.rows, params.flat(), change.flat()),
        ~near | small,
    )
