"""The normal equation, solved stably.

Whitening the columns turns the Hessian into the identity, so that one gradient step lands on the
optimum. Further steps take out the rounding, as iterative refinement does.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._backend import hardware
from jaxclassic._base.info import Info
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, repair, static
from jaxclassic._base.status import Status, flag
from jaxclassic._data.rows import Rows
from jaxclassic._exec.driver import direct_info
from jaxclassic._exec.plan import Plan, Step, When
from jaxclassic._linalg import factorisations, far_values
from jaxclassic._linalg.one_pass import column_moments
from jaxclassic._linalg.preconditioning import Affine, Preconditioner, with_ridge
from jaxclassic._linalg.row_space import row_space
from jaxclassic._linalg.whitening import Covariance, Whitening, whiten, whiten_accurately
from jaxclassic.linear.model import Linear, as_model
from jaxclassic.linear.pilot import Pilot, moments_with_pilot
from jaxclassic.linear.problem import RawSquaredLoss, is_nearly_exact, with_small_terms_apart

_MAX_REFINEMENTS = 20
MIN_WIDE_FEATURES = 256  # below this, a factorisation of all the features is cheap anyway


class Solution(NamedTuple):
    model: Linear  # with a leading axis for a path
    info: Info
    # For the host to check that the relations are exact; None for wide rows.
    basis: Float[Array, "d d"] | None
    relations: Float[Array, "d d"] | None


class _Measured(NamedTuple):
    span: Float[Array, "d m"] | None  # of the rows, if they are fewer than the features
    covariance: Covariance
    pilot: Pilot | None


@pytree
class NormalEquation(Plan):
    """The optimum for one penalty, or for each of several from one factorisation."""

    l2: Float[Array, " *path"]
    single: bool = static()  # whether y is one vector

    def steps(self, rows: Rows) -> tuple[Step, ...]:
        whiten = When("covariance.ill_conditioned", (_whiten,), "covariance.whitening")
        return _measure, whiten, _solve


def _measure(plan: NormalEquation, rows: Rows) -> _Measured:
    wide = rows.n_features > max(rows.size * rows.n_devices, MIN_WIDE_FEATURES)
    span = row_space(rows) if wide else None
    side = rows.n_features if span is None else span.shape[1]
    hardware.require_memory(40 * side**2, "The normal equation", "Use solver='sgd'.")
    seen = _within(span, rows)
    plain = span is None and not plan.l2.ndim and rows.y.shape[1] == 1
    columns, pilot = moments_with_pilot(rows, plan.l2) if plain else (column_moments(seen), None)
    stats, ridge = with_ridge(columns.stats, plan.l2.min() / columns.stats.weight)
    return _Measured(span, whiten(stats, columns.covariance(seen, stats.unit), ridge), pilot)


def _whiten(plan: NormalEquation, rows: Rows, measured: _Measured) -> Whitening:
    return whiten_accurately(_within(measured.span, rows), measured.covariance)


def _within(span: Array | None, rows: Rows) -> Rows:
    return rows if span is None else rows.through(lambda X: X @ span)


def _solve(plan: NormalEquation, rows: Rows, measured: _Measured) -> Solution:
    l2, span, (fixed, penalties) = plan.l2, measured.span, lax.stop_gradient((rows, plan.l2))
    stats, white = measured.covariance.stats, measured.covariance.whitening
    basis, centre = white.basis / stats.unit[:, None], stats.mean
    relations = white.relations / stats.unit[:, None]
    if span is not None:
        basis, centre = span @ basis, span @ centre
    if l2.ndim:
        # In these directions the penalty is diagonal too, so any other is a rescaling.
        _, lengths, rotation = factorisations.svd(basis)
        basis = basis @ rotation.T

    def for_penalty(l2: Array) -> tuple[Affine, Info]:
        own = lax.stop_gradient(l2)
        scaled = basis
        if penalties.ndim:
            extra = jnp.sqrt((own - penalties.min()) / stats.weight)
            scaled = basis / jnp.hypot(1, extra * lengths)[None]
        n_targets = rows.y.shape[1]
        zero = Affine(jnp.zeros((n_targets, rows.n_features)), jnp.zeros(n_targets))
        preconditioner = Preconditioner(
            zero, centre[None], jnp.ones(1) * rows.centred, scaled[None]
        )
        problem = RawSquaredLoss(stats.weight, preconditioner, own)
        found = _optimum(fixed, problem, measured)
        if span is None:
            found = found._replace(params=_polished(fixed, problem, found, stats.unit))
        params, objective = problem.differentiable(rows, {"l2": l2}, found.params, found.objective)
        accurate = (white.resolved & (found.step <= 1e-2 * found.first)) | jnp.isnan(found.step)
        # Far targets that the fit explains leave their rounding, which can swamp the ordinary ones.
        rounding = epsilon() * found.first
        exact = jnp.sqrt(found.objective) < 100 * rounding
        swamped = repair(
            exact, lambda _: rounding > 0.003 * far_values.ordinary_spread(fixed), exact
        )
        status = flag(~accurate, Status.ILL_CONDITIONED, flag(swamped, Status.UNCONFIRMED))
        info = direct_info(objective, status)
        return params, dataclasses.replace(info, l2=own, fit_bias=rows.centred)

    params, info = jax.vmap(for_penalty)(l2) if l2.ndim else for_penalty(l2)
    return Solution(
        as_model(params, plan.single),
        info,
        *((None, None) if span is not None else (basis, relations)),
    )


class _Refinement(NamedTuple):
    params: Affine
    objective: Array
    first: Array  # the size of the first step
    before: Array
    step: Array
    n_iter: Array


def _optimum(rows: Rows, problem: RawSquaredLoss, measured: _Measured) -> _Refinement:
    if measured.pilot is None:
        return _refine(rows, problem)
    params, objective, accurate = measured.pilot.stepped(rows, problem, measured.covariance)
    size = jnp.sqrt(objective)
    found = _Refinement(params, objective, size, size, 0 * size, jnp.int32(1))
    return repair(~accurate, lambda _: _refine(rows, problem), found)


def _polished(rows: Rows, problem: RawSquaredLoss, found: _Refinement, unit: Array) -> Affine:
    """One more step for a nearly exact fit, whose idle columns would otherwise look significant."""
    terms = jnp.abs(found.params.weights) * unit[None]

    def step(params: Affine) -> Affine:
        here = with_small_terms_apart(problem, params, terms)
        return here.params(-here.value_and_gradient(rows, here.preconditioner.zero())[1])

    return repair(is_nearly_exact(found.objective, terms, rows.count()), step, found.params)


def _refine(rows: Rows, problem: RawSquaredLoss) -> _Refinement:
    def body(state: _Refinement) -> _Refinement:
        here = dataclasses.replace(
            problem, preconditioner=problem.preconditioner._replace(anchor=state.params)
        )
        objective, gradient = here.value_and_gradient(rows, here.preconditioner.zero())
        step = jnp.abs(gradient).max()
        first = jnp.where(state.n_iter == 0, step, state.first)
        return _Refinement(
            here.params(-gradient), objective, first, state.step, step, state.n_iter + 1
        )

    def improving(state: _Refinement) -> Array:
        ratio = state.step / state.before  # the next step will be smaller by as much again
        # A far target makes the first step huge, even if the fit then explains it.
        size = jnp.minimum(state.first, 30 * jnp.sqrt(state.objective))
        shrinking = (ratio < 0.5) & (ratio * state.step > epsilon() * size)
        return (state.n_iter < 2) | (shrinking & (state.n_iter < _MAX_REFINEMENTS))

    unknown = jnp.full_like(problem.weight, jnp.inf)
    start = _Refinement(
        problem.preconditioner.anchor, unknown, unknown, unknown, unknown, jnp.int32(0)
    )
    end = lax.while_loop(improving, body, start)
    # If y has nothing to do with X, the first step is itself all rounding.
    return end._replace(first=jnp.maximum(end.first, jnp.sqrt(end.objective)))
