"""The steps of a fit by `ProximalNewton`, for one penalty or a path of them."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxclassic._base.pytree import take
from jaxclassic._base.status import FIRST_FAILURE, RUNNING, Status, flag
from jaxclassic._data.rows import Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec import driver, loop
from jaxclassic._exec.model import Model
from jaxclassic._linalg import moments, preconditioning
from jaxclassic._linalg.whitening import Covariance
from jaxclassic.glm.directions import MOST_WORKING_SET, Coordinates
from jaxclassic.glm.proximal import PathState, ProximalNewton

if TYPE_CHECKING:
    from jaxclassic.glm.training import GlmPlan

_MOST_COVARIANCE = 256  # features. For one penalty, more cost more than their working sets do


class Ended(NamedTuple):
    runs: loop.Run
    status: Int[Array, "fits penalties"]
    may_be_endless: Bool[Array, " fits"]


def start(plan: "GlmPlan", rows: Rows, measured: Covariance | None = None) -> tuple[Any, Any]:
    intercepts, ridge = plan.intercepts(rows), plan.ridge(rows).min()
    if measured is None:
        stats = preconditioning.with_ridge(moments.column_statistics(rows), ridge)[0]
        basis = preconditioning.plain_coordinates(0 * stats.mean, intercepts.shape[1])
    else:
        stats = measured.stats
        basis = preconditioning.from_covariance(measured, intercepts[0], ridge)[0]
    l2 = plan.l2.reshape(-1)
    l1 = None if plan.l1 is None else plan.l1.reshape(-1)

    def of_fit(number: Array, intercept: Array) -> Any:
        shared = {"weight": stats.weight, "l2": l2[0], "l1": take(l1, 0)}
        return plan.problem(rows, number, preconditioner=basis.from_bias(rows, intercept), **shared)

    problems = jax.vmap(of_fit)(jnp.arange(len(intercepts), dtype=jnp.int32), intercepts)
    most = min(_MOST_COVARIANCE * len(l2), MOST_WORKING_SET, rows.size * rows.n_devices)
    kept = problems.quadratic and rows.n_features <= most and not isinstance(rows.X, Sparse)
    covariance = moments.covariance(rows, stats) if kept else None
    variances = moments.variances(rows, stats) if covariance is None else jnp.diag(covariance)
    centre = jnp.broadcast_to(stats.mean[None], (intercepts.shape[1], rows.n_features))
    coordinates = jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (len(intercepts), *leaf.shape)),
        Coordinates(stats, variances, covariance, centre),
    )
    solver = dataclasses.replace(plan.method, l1=l1, l2=l2)  # type: ignore[call-arg]
    return solver, (problems, coordinates, plan.warm_start(intercepts, stats.constant))


def collect(plan: "GlmPlan", rows: Rows, solver: ProximalNewton, runs: loop.Run) -> Ended:
    state: PathState = runs.state
    failed = (state.status >= FIRST_FAILURE)[:, None]
    status = jnp.where(failed, state.status[:, None], state.endings.status)
    problem = state.problem
    unpenalised = (problem.l2 == 0) & (problem.l1 is None or problem.l1 == 0)
    endless = unpenalised & (state.status < FIRST_FAILURE) & (not problem.quadratic)
    return Ended(runs, flag(status == RUNNING, Status.MAX_ITER, status), endless)


def find_separation(plan: "GlmPlan", rows: Rows, ended: Ended) -> Array:
    """At the end of the path, which is where it has no penalty."""

    def of_fit(state: PathState) -> Array:
        plain = state.problem.in_plain_coordinates()
        return plain.separable(rows, state.point.params.flat(), state.last_step.flat())

    separable = loop.each_start(of_fit, ended.runs.state, plan.method, rows) & ended.may_be_endless
    unpenalised = (plan.l2 == 0) & (plan.l1 is None or plan.l1 == 0)
    return flag(separable[:, None] & unpenalised.reshape(1, -1), Status.SEPARABLE, ended.status)


def finish(plan: "GlmPlan", rows: Rows, ended: Ended) -> Model:
    def of_penalty(endings: Any, status: Array, l1: Array | None, l2: Array) -> Model:
        live = plan.live_fields() | {"l1": l1, "l2": l2}

        def of_fit(each: tuple[loop.Run, Any, Array]) -> tuple[Any, Any]:
            run, ending, status = each
            problem = run.state.problem.having(lax.stop_gradient(live))
            found = problem.centred(ending.params), ending.objective
            params, objective = problem.differentiable(rows, live, *found)
            if plan.l2.ndim:
                return params, driver.direct_info(objective, status, ending.n_iter)
            return params, run.having(objective=objective, status=status).info()

        each = loop.each_start(of_fit, (ended.runs, endings, status), plan.method, rows)
        return plan.assembled(rows, ended.runs, *each, l1, l2)

    endings = ended.runs.state.endings
    if plan.l2.ndim:
        return jax.vmap(of_penalty, (1, 1, 0, 0))(endings, ended.status, plan.l1, plan.l2)
    return of_penalty(*take((endings, ended.status), (slice(None), 0)), plan.l1, plan.l2)
