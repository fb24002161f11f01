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

from jaxclassic._core import factorisations, far_values, hardware, moments
from jaxclassic._core.chart import Affine, Chart, penalised_frame
from jaxclassic._core.driver import direct_info
from jaxclassic._core.info import Info
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import repair
from jaxclassic._core.row_space import row_space
from jaxclassic._core.rows import Rows
from jaxclassic._core.status import Status, flag
from jaxclassic._core.whitening import whiten
from jaxclassic.linear.problem import RawSquaredLoss

_MAX_REFINEMENTS = 20
_MIN_WIDE_FEATURES = 256  # below this, a factorisation of all the features is cheap anyway


class Solution(NamedTuple):
    params: Affine  # with a leading axis for a path
    info: Info
    # For the host to check that the relations are exact; None for wide rows.
    basis: Float[Array, "d d"] | None
    relations: Float[Array, "d d"] | None


def solve(rows: Rows, l2: Float[Array, " *path"]) -> Solution:
    """The optimum for one penalty, or for each of several from one factorisation."""
    fixed, penalties = lax.stop_gradient((rows, l2))
    wide = rows.n_features > max(rows.size * rows.n_devices, _MIN_WIDE_FEATURES)
    span = row_space(fixed) if wide else None
    seen = fixed if span is None else fixed.through(lambda X: X @ span)
    side = rows.n_features if span is None else span.shape[1]
    hardware.require_memory(40 * side**2, "The normal equation", "Use solver='sgd'.")
    frame = moments.frame(seen)
    frame, ridge = penalised_frame(frame, penalties.min() / frame.weight)
    white = whiten(seen, frame, moments.covariance(seen, frame), ridge)
    basis, centre = white.basis / frame.unit[:, None], frame.mean
    relations = white.relations / frame.unit[:, None]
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
            extra = jnp.sqrt((own - penalties.min()) / frame.weight)
            scaled = basis / jnp.hypot(1, extra * lengths)[None]
        n_targets = rows.y.shape[1]
        zero = Affine(jnp.zeros((n_targets, rows.n_features)), jnp.zeros(n_targets))
        chart = Chart(zero, centre[None], jnp.ones(1), scaled[None])
        problem = RawSquaredLoss(frame.weight, chart, own)
        found = _refine(fixed, problem)
        params, objective = problem.differentiable(rows, l2, found.params, found.objective)
        accurate = (white.resolved & (found.step <= 1e-2 * found.first)) | jnp.isnan(found.step)
        # Far targets that the fit explains leave their rounding, which can swamp the ordinary ones.
        rounding = epsilon() * found.first
        exact = jnp.sqrt(found.objective) < 100 * rounding
        swamped = repair(
            exact, lambda _: rounding > 0.003 * far_values.ordinary_spread(fixed), exact
        )
        status = flag(~accurate, Status.ILL_CONDITIONED, flag(swamped, Status.UNCONFIRMED))
        return params, dataclasses.replace(direct_info(objective, status), l2=own)

    params, info = jax.vmap(for_penalty)(l2) if l2.ndim else for_penalty(l2)
    return Solution(params, info, *((None, None) if wide else (basis, relations)))


class _Refinement(NamedTuple):
    params: Affine
    objective: Array
    first: Array  # the size of the first step
    before: Array
    step: Array
    turns: Array


def _refine(rows: Rows, problem: RawSquaredLoss) -> _Refinement:
    def turn(state: _Refinement) -> _Refinement:
        here = dataclasses.replace(problem, chart=problem.chart._replace(anchor=state.params))
        objective, gradient = here.value_and_gradient(rows, here.chart.zero())
        step = jnp.abs(gradient).max()
        first = jnp.where(state.turns == 0, step, state.first)
        return _Refinement(
            here.params(-gradient), objective, first, state.step, step, state.turns + 1
        )

    def improving(state: _Refinement) -> Array:
        ratio = state.step / state.before  # the next step will be smaller by as much again
        # A far target makes the first step huge, even if the fit then explains it.
        size = jnp.minimum(state.first, 30 * jnp.sqrt(state.objective))
        shrinking = (ratio < 0.5) & (ratio * state.step > epsilon() * size)
        return (state.turns < 2) | (shrinking & (state.turns < _MAX_REFINEMENTS))

    unknown = jnp.full_like(problem.weight, jnp.inf)
    start = _Refinement(problem.chart.anchor, unknown, unknown, unknown, unknown, jnp.int32(0))
    end = lax.while_loop(improving, turn, start)
    # If y has nothing to do with X, the first step is itself all rounding.
    return end._replace(first=jnp.maximum(end.first, jnp.sqrt(end.objective)))
