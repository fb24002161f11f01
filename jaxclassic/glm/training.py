"""The iterative fit of any family: precondition, iterate, confirm, finish."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._base.pytree import pytree, take
from jaxclassic._data.origin import Origin
from jaxclassic._data.rows import Rows
from jaxclassic._exec import driver, loop
from jaxclassic._exec.model import Model
from jaxclassic._exec.plan import Iterate, Plan, Step, When
from jaxclassic._linalg import moments, preconditioning
from jaxclassic._linalg.preconditioning import MAX_WHITENED_FEATURES, Affine, Preconditioner
from jaxclassic._linalg.whitening import Covariance, Whitening, whiten_accurately
from jaxclassic.glm import confirming
from jaxclassic.glm.problem import Columns, GlmProblem
from jaxclassic.glm.subsampled import SubsampledNewton
from jaxclassic.optimize.solvers import Lbfgs, Method
from jaxclassic.optimize.stochastic import Stochastic


@pytree
class GlmPlan(Plan):
    """A family gives `intercepts`, `problem` and `model`."""

    method: Method | Stochastic
    l2: Float[Array, ""]
    raw_origin: Origin | None  # given only for scale=False

    # A cost's usual second derivative in a score, which sets how much the penalty counts.
    curvature: ClassVar[float] = 1.0

    def steps(self, rows: Rows) -> tuple[Step, ...]:
        precondition: list[Step] = [] if self.raw_origin is not None else [GlmPlan.measure]
        if precondition and rows.n_features <= MAX_WHITENED_FEATURES:
            precondition.append(When("ill_conditioned", (GlmPlan.whiten,), "whitening"))
        in_full = (GlmPlan.resume_in_full, Iterate()) if self._starts_roughly else ()
        return *precondition, GlmPlan.start, Iterate(), *in_full, *self.checks(), type(self).finish

    def intercepts(self, rows: Rows) -> Float[Array, "fits k"]:
        """Where each fit's k outputs start, with no weights. One-vs-all has several fits."""
        raise NotImplementedError

    def problem(self, rows: Rows, number: Int[Array, ""], **shared: Any) -> GlmProblem:
        """The problem of that fit, given the fields that every `GlmProblem` has."""
        raise NotImplementedError

    def model(self, params: Affine) -> Model:
        raise NotImplementedError

    def checks(self) -> tuple[Step, ...]:
        """The steps from the solver's end to a state with `params`, `runs` and `status`."""
        return confirming.steps(self.method)

    def measure(self, rows: Rows) -> Covariance:
        roughly = isinstance(self.method, Stochastic | SubsampledNewton)
        return preconditioning.measure(rows, self._ridge(rows), roughly=roughly)

    def whiten(self, rows: Rows, measured: Covariance) -> Whitening:
        return whiten_accurately(rows, measured)

    def start(self, rows: Rows, measured: Covariance | None = None) -> tuple[Any, Any]:
        intercepts = self.intercepts(rows)
        if measured is None:
            assert self.raw_origin is not None
            coordinates = preconditioning.raw_coordinates(self.raw_origin, intercepts.shape[1])
            stats = moments.column_statistics(rows)
            columns = Columns(stats.high - stats.low, jnp.asarray(True), jnp.int32(0))
        else:
            coordinates, found = preconditioning.from_covariance(
                measured, intercepts[0], self._ridge(rows)
            )
            columns = Columns(found.stats.high - found.stats.low, found.resolved, found.rank)
        shared = {"weight": rows.total_weight(), "l2": self.l2, "measured": columns}

        def of_fit(number: Array, intercept: Array) -> tuple[GlmProblem, Array]:
            own = _anchored(coordinates, intercept)
            problem = self.problem(rows, number, preconditioner=own, **shared)
            if measured is not None and isinstance(self.method, Lbfgs):
                problem = problem.rescalable(rows)
            return problem, own.zero()

        method: Any = self.method
        solver = method.roughly() if self._starts_roughly else method
        return solver, jax.vmap(of_fit)(jnp.arange(len(intercepts), dtype=jnp.int32), intercepts)

    def resume_in_full(self, rows: Rows, _: Method, runs: loop.Run) -> tuple[Method, loop.Run]:
        method = self.method
        assert isinstance(method, Method)
        return method, loop.each_start(lambda run: method.resumed(rows, run), runs, method, rows)

    def finish(self, rows: Rows, ended: Any) -> Model:
        def of_fit(ending: tuple[Affine, loop.Run, Array]) -> tuple[Affine, Any]:
            params, run, status = ending
            problem: GlmProblem = run.state.problem
            params, objective = problem.differentiable(rows, self.l2, params, run.state.objective)
            return params, run.having(objective=objective, status=status).info(detail)

        detail = lax.stop_gradient(self.method).detail
        each = loop.each_start(of_fit, (ended.params, ended.runs, ended.status), self.method, rows)
        if len(ended.status) > 1:
            params, info = take(each[0], (slice(None), 0)), driver.combined(each[1])
        else:
            params, info = take(each, 0)
        path = jax.vmap(self.model)(info.padded_path) if self.record else None
        info = dataclasses.replace(info, padded_path=path, l2=lax.stop_gradient(self.l2))
        return dataclasses.replace(self.model(params), info=info)

    @property
    def _starts_roughly(self) -> bool:
        return self.precision == "fast" and isinstance(self.method, Method)

    def _ridge(self, rows: Rows) -> Array:
        return self.l2 / rows.total_weight() / self.curvature


def _anchored(coordinates: Preconditioner, intercept: Float[Array, " k"]) -> Preconditioner:
    return coordinates._replace(anchor=coordinates.anchor._replace(intercept=intercept))
