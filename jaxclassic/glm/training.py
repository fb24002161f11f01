"""The iterative fit of any family: precondition, iterate, confirm, finish."""

import dataclasses
from typing import Any, ClassVar, Unpack

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base.info import Info
from jaxclassic._base.pytree import pytree, select, static, take
from jaxclassic._data.origin import Origin
from jaxclassic._data.rows import Rows
from jaxclassic._exec import driver, loop
from jaxclassic._exec.model import Model
from jaxclassic._exec.plan import Iterate, Plan, Step, When
from jaxclassic._linalg import moments, preconditioning
from jaxclassic._linalg.preconditioning import MAX_WHITENED_FEATURES, Affine
from jaxclassic._linalg.whitening import Covariance, Whitening, whiten_accurately
from jaxclassic.glm import confirming, paths
from jaxclassic.glm.problem import Columns, GlmProblem, SharedFields
from jaxclassic.glm.proximal import ProximalNewton
from jaxclassic.glm.subsampled import SubsampledNewton
from jaxclassic.optimize.solvers import Lbfgs, Method
from jaxclassic.optimize.stochastic import Stochastic


@pytree
class GlmPlan(Plan):
    """A family gives `intercepts`, `problem` and `model`."""

    method: Any  # a `Method`, `Stochastic` or `ProximalNewton`
    l2: Float[Array, " *path"]
    raw_origin: Origin | None  # given only for scale=False
    _: dataclasses.KW_ONLY
    l1: Float[Array, " *path"] | None = None
    warm: Affine | None = None  # where to start, if that is better than no weights
    most_whitened: int = static(default=MAX_WHITENED_FEATURES)  # features

    quadratic: ClassVar[bool] = False

    def steps(self, rows: Rows) -> tuple[Step, ...]:
        precondition: list[Step] = [] if self.raw_origin is not None else [GlmPlan.measure]
        if precondition and rows.n_features <= self.most_whitened:
            precondition.append(When("ill_conditioned", (GlmPlan.whiten,), "whitening"))
        if isinstance(self.method, ProximalNewton):
            separation = When("may_be_separable", (paths.find_separation,), "status")
            codes = When("has_far_codes", (paths.check_far_codes,), "status")
            start = *(precondition if self.method.whitened else ()), paths.start
            checks = (codes,) if self.quadratic else (codes, separation)
            return *start, Iterate(), paths.collect, *checks, paths.finish
        in_full = (GlmPlan.resume_in_full, Iterate()) if self._starts_roughly else ()
        return *precondition, GlmPlan.start, Iterate(), *in_full, *self.checks(), GlmPlan.finish

    def gathers(self, step: Step) -> bool:
        return isinstance(step, Iterate) and isinstance(self.method, Stochastic)

    def intercepts(self, rows: Rows) -> Float[Array, "fits k"]:
        """Where each fit's k outputs start, with no weights. One-vs-all has several fits."""
        raise NotImplementedError

    def problem(
        self, rows: Rows, number: Int[Array, ""], **shared: Unpack[SharedFields]
    ) -> GlmProblem:
        """The problem of that fit, given the fields that every `GlmProblem` has."""
        raise NotImplementedError

    def model(self, params: Affine) -> Model:
        raise NotImplementedError

    def curvature(self, rows: Rows) -> Array | float:
        """A cost's usual second derivative in a score, which sets how much the penalty counts."""
        return 1.0

    def differentiable_fields(self) -> dict[str, object]:
        """The problem's settings, beside the penalties, that the optimum is differentiable in."""
        return {}

    def completed(self, rows: Rows, model: Model, runs: loop.Run) -> Model:
        """The model with whatever the family adds to it."""
        return model

    def checks(self) -> tuple[Step, ...]:
        """The steps from the solver's end to a state with `params`, `runs` and `status`."""
        return confirming.steps(self.method)

    def measure(self, rows: Rows) -> Covariance:
        roughly = isinstance(self.method, Stochastic | SubsampledNewton)
        return preconditioning.measure(rows, self.ridge(rows), self.most_whitened, roughly)

    def whiten(self, rows: Rows, measured: Covariance) -> Whitening:
        return whiten_accurately(rows, measured)

    def start(
        self, rows: Rows, measured: Covariance | None = None
    ) -> tuple[loop.Solver, tuple[GlmProblem, Array]]:
        intercepts = self.intercepts(rows)
        if measured is None:
            assert self.raw_origin is not None
            coordinates = preconditioning.raw_coordinates(self.raw_origin, intercepts.shape[1])
            stats = moments.column_statistics(rows)
            columns = Columns(stats.high - stats.low, jnp.asarray(True), jnp.int32(0))
        else:
            coordinates, found = preconditioning.from_covariance(
                measured, intercepts[0], self.ridge(rows)
            )
            columns = Columns(found.stats.high - found.stats.low, found.resolved, found.rank)
        weight = rows.total_weight()

        warm = None if measured is None else self.warm_start(intercepts, measured.stats.constant)

        def of_fit(number: Array, intercept: Array) -> tuple[GlmProblem, Array]:
            own = coordinates.from_bias(rows, intercept)
            problem = self.problem(
                rows, number, weight=weight, preconditioner=own, l2=self.l2, measured=columns
            )
            if warm is not None:
                nearer = own._replace(anchor=take(warm, number))
                other = dataclasses.replace(problem, preconditioner=nearer)
                costs = [each.value(rows, own.zero()) for each in (other, problem)]
                problem = select((costs[0] < costs[1]) & (self.l2 > 0), other, problem)
            if measured is not None and isinstance(self.method, Lbfgs) and rows.centred:
                problem = problem.rescalable(rows)
            return problem, own.zero()

        solver = self.method.roughly() if self._starts_roughly else self.method
        return solver, jax.vmap(of_fit)(jnp.arange(len(intercepts), dtype=jnp.int32), intercepts)

    def resume_in_full(self, rows: Rows, _: Method, runs: loop.Run) -> tuple[Method, loop.Run]:
        method = self.method
        assert isinstance(method, Method)
        return method, loop.each_start(lambda run: method.resumed(rows, run), runs, method, rows)

    def finish(self, rows: Rows, ended: Any) -> Model:
        def of_fit(ending: tuple[Affine, loop.Run, Array]) -> tuple[Affine, Info]:
            params, run, status = ending
            problem: GlmProblem = run.state.problem
            params, objective = problem.differentiable(rows, live, params, run.state.objective)
            return params, run.having(objective=objective, status=status).info(detail)

        detail, live = (
            lax.stop_gradient(self.method).detail,
            self.differentiable_fields() | {"l2": self.l2},
        )
        params, infos = loop.each_start(
            of_fit, (ended.params, ended.runs, ended.status), self.method, rows
        )
        return self.assembled(rows, ended.runs, params, infos, None, self.l2)

    def assembled(
        self, rows: Rows, runs: loop.Run, params: Affine, infos: Info, l1: Array | None, l2: Array
    ) -> Model:
        """One model from the parameters and the report of each fit."""
        if len(infos.code) > 1:
            params, info = take(params, (slice(None), 0)), driver.combined(infos)
        else:
            params, info = take((params, infos), 0)
        path = jax.vmap(self.model)(info.padded_path) if self.record else None
        penalties: dict[str, Any] = lax.stop_gradient({"l1": l1, "l2": l2})
        info = dataclasses.replace(info, padded_path=path, fit_bias=rows.centred, **penalties)
        return self.completed(rows, dataclasses.replace(self.model(params), info=info), runs)

    def warm_start(self, intercepts: Array, constant: Bool[Array, " d"]) -> Affine | None:
        """For each fit. No step moves the weight of a constant column, so that starts at 0."""
        if self.warm is None:
            return None
        weights = jnp.where(constant[None], 0, self.warm.weights).reshape(*intercepts.shape, -1)
        return Affine(weights, self.warm.intercept.reshape(intercepts.shape))

    @property
    def _starts_roughly(self) -> bool:
        return self.precision == "fast" and isinstance(self.method, Method)

    def ridge(self, rows: Rows) -> Array:
        return self.l2 / rows.total_weight() / self.curvature(rows)
