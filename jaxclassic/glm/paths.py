"""The steps of a fit by `ProximalNewton`, for one penalty or a path of them."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base.info import Info
from jaxclassic._base.pytree import repair, take
from jaxclassic._base.status import FIRST_FAILURE, RUNNING, Status, flag
from jaxclassic._data.rows import Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec import driver, loop
from jaxclassic._exec.model import Model
from jaxclassic._linalg import moments, preconditioning
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic._linalg.whitening import Covariance
from jaxclassic.glm import far_codes
from jaxclassic.glm.directions import MOST_WORKING_SET, Coordinates
from jaxclassic.glm.problem import Columns, GlmProblem
from jaxclassic.glm.proximal import PathState, ProximalNewton, Solutions

if TYPE_CHECKING:
    from jaxclassic.glm.training import GlmPlan

_SWAMPED = 1e-6  # the mean square of a column's other entries, as a share of its largest
_MOST_COVARIANCE = 256  # features. For one penalty, more cost more than their working sets do


class PathResult(NamedTuple):
    runs: loop.Run
    status: Int[Array, "fits penalties"]
    may_be_separable: Bool[Array, " fits"]
    ordinary_shares: Float[Array, " d"]  # of the columns that have a far code

    @property
    def has_far_codes(self) -> Bool[Array, " d"]:
        return self.ordinary_shares > 0


def start(
    plan: "GlmPlan", rows: Rows, measured: Covariance | None = None
) -> tuple[ProximalNewton, tuple[GlmProblem, Coordinates, Affine | None]]:
    intercepts, ridge = plan.intercepts(rows), plan.ridge(rows).min()
    if measured is None:
        stats = preconditioning.with_ridge(moments.column_statistics(rows), ridge)[0]
        basis = preconditioning.plain_coordinates(0 * stats.mean, intercepts.shape[1])
    else:
        stats = measured.stats
        basis = preconditioning.from_covariance(measured, intercepts[0], ridge)[0]
    most = min(_MOST_COVARIANCE * plan.l2.size, MOST_WORKING_SET, rows.size * rows.n_devices)
    kept = plan.quadratic and rows.n_features <= most and not isinstance(rows.X, Sparse)
    covariance = moments.covariance(rows, stats) if kept else None
    variances = moments.variances(rows, stats) if covariance is None else jnp.diag(covariance)
    resolved = (
        measured.whitening.resolved if measured else ~_one_row_dominates(rows, stats, variances)
    )
    columns, l2 = Columns(stats.high - stats.low, resolved, jnp.int32(0)), plan.l2.reshape(-1)
    l1 = None if plan.l1 is None else plan.l1.reshape(-1)

    def of_fit(number: Array, intercept: Array) -> GlmProblem:
        return plan.problem(
            rows, number, weight=stats.weight, preconditioner=basis.from_bias(rows, intercept),
            l2=l2[0], l1=take(l1, 0), measured=columns,
        )  # fmt: skip

    problems = jax.vmap(of_fit)(jnp.arange(len(intercepts), dtype=jnp.int32), intercepts)
    centre = jnp.broadcast_to(stats.mean[None], (intercepts.shape[1], rows.n_features))
    coordinates = jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (len(intercepts), *leaf.shape)),
        Coordinates(stats, variances, covariance, centre),
    )
    solver = dataclasses.replace(plan.method, l1=l1, l2=l2)
    return solver, (problems, coordinates, plan.warm_start(intercepts, stats.constant))


def _one_row_dominates(rows: Rows, stats: moments.ColumnStatistics, variances: Array) -> Array:
    """Whether one row, such as one of codes, has nearly all of two columns' variance.

    They then seem to be copies, and the steps stop without telling them apart.
    """
    peak = jnp.where(stats.constant, 1, jnp.maximum(stats.high, -stats.low))

    def summed(f: Callable[[Array, Array], Array], of_column: Array) -> Array:
        """Of `f(size, of_column)` over the entries, whose sizes are shares of their peak."""
        return moments.entry_sums(
            rows, lambda x, top, own: f(jnp.abs(x) / top, own), peak, of_column
        )

    def at_peaks(chosen: Bool[Array, " d"]) -> Array:
        """How many of these columns have their peak in each row."""
        least = 0.999 * peak
        if isinstance(X := rows.X, Sparse):
            return X.with_values(jnp.abs(X.values) >= X.of_column(least)) @ chosen
        return rows.map(lambda block: ((jnp.abs(block.X) >= least[None]) & chosen[None]).sum(1))

    def search(_: Array) -> Array:
        squares = summed(lambda size, _: (size < 0.999) * size * size, peak)
        count = summed(lambda size, _: (size < 0.999) & (size > 0), peak)
        # A standardised flag with one 1 has small values too, but they are all the same.
        total = summed(lambda size, _: (size < 0.999) * size, peak)
        mean = total / (stats.weight - summed(lambda size, _: size >= 0.999, peak))
        gaps = summed(lambda size, mean: (size < 0.999) * (size > 0) * jnp.abs(size - mean), mean)
        swamped = (squares < _SWAMPED * count) & (gaps > 0.01 * total)

        def shared(_: Array) -> Array:
            return rows.across_devices(((at_peaks(swamped) > 1) & (rows.weight > 0)).sum()) > 0

        return repair(swamped.sum() > 1, shared, swamped.sum() > 1)

    spiked = stats.weight * variances < 2 * jnp.square(peak / stats.unit)
    suspect = (spiked & ~stats.constant).sum() > 1
    return repair(suspect, search, suspect)


def collect(plan: "GlmPlan", rows: Rows, solver: ProximalNewton, runs: loop.Run) -> PathResult:
    state: PathState = runs.state
    failed = (state.status >= FIRST_FAILURE)[:, None]
    status = jnp.where(failed, state.status[:, None], state.solutions.status)
    problem = state.problem
    assert problem.measured is not None
    doubtful = ~problem.measured.resolved[:, None] & (status == Status.CONVERGED)
    status = flag(doubtful, Status.UNCONFIRMED, status)
    unpenalised = (problem.l2 == 0) & (problem.l1 is None or problem.l1 == 0)
    unbounded = unpenalised & (state.status < FIRST_FAILURE) & (not problem.quadratic)
    stats, variances = take(state.coordinates[:2], 0)
    # Whitening has found any such code already.
    shares = 0 * variances if solver.whitened else far_codes.ordinary_shares(rows, stats, variances)
    return PathResult(runs, flag(status == RUNNING, Status.MAX_ITER, status), unbounded, shares)


def check_far_codes(plan: "GlmPlan", rows: Rows, ended: PathResult) -> Array:
    state: PathState = ended.runs.state
    (stats, variances), ridge = take(state.coordinates[:2], 0), plan.ridge(rows).reshape(-1)
    gradient = jnp.sqrt(2 * jnp.abs(state.first).max() * plan.curvature(rows))
    lasso = 0 * ridge if plan.l1 is None else plan.l1.reshape(-1) / stats.weight / gradient
    hidden = far_codes.hides_a_direction(
        rows, stats, variances, ended.ordinary_shares, ridge, lasso
    )
    return flag(hidden[None] & (ended.status <= Status.STALLED), Status.UNCONFIRMED, ended.status)


def find_separation(plan: "GlmPlan", rows: Rows, ended: PathResult) -> Array:
    """At the end of the path, which is where it has no penalty."""

    def of_fit(state: PathState) -> Array:
        plain = state.problem.in_plain_coordinates()
        return plain.separable(rows, state.point.params.flat(), state.last_step.flat())

    separable = (
        loop.each_start(of_fit, ended.runs.state, plan.method, rows) & ended.may_be_separable
    )
    unpenalised = (plan.l2 == 0) & (plan.l1 is None or plan.l1 == 0)
    return flag(separable[:, None] & unpenalised.reshape(1, -1), Status.SEPARABLE, ended.status)


def finish(plan: "GlmPlan", rows: Rows, ended: PathResult) -> Model:
    def of_penalty(solutions: Solutions, status: Array, l1: Array | None, l2: Array) -> Model:
        live = plan.differentiable_fields() | {"l1": l1, "l2": l2}

        def of_fit(each: tuple[loop.Run, Solutions, Array]) -> tuple[Affine, Info]:
            run, solution, status = each
            problem = run.state.problem.having(lax.stop_gradient(live))
            found = problem.centred(solution.params), solution.objective
            params, objective = problem.differentiable(rows, live, *found)
            if plan.l2.ndim:
                return params, driver.direct_info(objective, status, solution.n_iter)
            return params, run.having(objective=objective, status=status).info()

        params, infos = loop.each_start(of_fit, (ended.runs, solutions, status), plan.method, rows)
        return plan.assembled(rows, ended.runs, params, infos, l1, l2)

    solutions = ended.runs.state.solutions
    if plan.l2.ndim:
        return jax.vmap(of_penalty, (1, 1, 0, 0))(solutions, ended.status, plan.l1, plan.l2)
    return of_penalty(*take((solutions, ended.status), (slice(None), 0)), plan.l1, plan.l2)
