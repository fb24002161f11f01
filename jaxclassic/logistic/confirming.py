"""The check that a solver's end is the optimum, and what is done when it is not.

A solver tests its gradient in units of each column's deviation. A far value sets that unit, and
once the model is sure of its row, the gradient of all the other rows looks like nothing. So such
columns get a test with no unit: at the optimum the rows' terms in the gradient cancel, and their
sum is small beside the sum of their sizes (the backward error of Oettli and Prager 1964).
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclassic._core import far_values, loop
from jaxclassic._core.chart import Affine
from jaxclassic._core.pytree import repair, select
from jaxclassic._core.rows import Block, Rows
from jaxclassic._core.status import FIRST_FAILURE, Status, flag
from jaxclassic.logistic.problem import LogLoss
from jaxclassic.optimize.refining import line_search, rarely, refined
from jaxclassic.optimize.solvers import Lbfgs, Method, Newton
from jaxclassic.optimize.stochastic import Stochastic

_SAMPLE = 2048  # rows, at most
_FAR, _VERY_FAR = 100, 1000  # a column's extent, in its typical gaps
_RARE = 0.01  # a column that differs in less of the weight than this cannot be judged by a sample
_STRICT, _LENIENT = 1e-3, 0.05  # the share of a gradient's terms that may be left uncancelled


def confirmed(
    rows: Rows, plan: loop.Plan, solver: Method | Stochastic, run: loop.Run
) -> tuple[Affine, loop.Run]:
    """The parameters, and the run with its final status.

    Newton's method and L-BFGS go on to the optimum. Plain descent says that it has not reached it.
    """
    state: Any = run.state
    problem: LogLoss = state.problem
    assert problem.columns is not None
    params = problem.params(state.theta)
    if isinstance(solver, Stochastic) and solver.capped and solver.rate is None:
        params, objective = _stretched(rows, problem, params, state.objective)
        state = state._replace(objective=objective)
    separable = problem.separable(rows, state.theta, state.memory) & (state.status < FIRST_FAILURE)
    far, unbalanced = _audit(rows, problem, solver, params, state.objective)
    doubtful = unbalanced | ~problem.columns.resolved
    converged = state.status == Status.CONVERGED
    # A far row on its own side looks like a class that can be separated.
    status = flag(separable & ~far, Status.SEPARABLE, state.status)
    doubtful = jnp.where(separable, far, doubtful)
    if not isinstance(solver, Newton | Lbfgs):
        status = flag(doubtful & (converged | separable), Status.UNCONFIRMED, status)
        return params, run._replace(state=state._replace(status=status))
    needed = (doubtful & converged) | (status == Status.STALLED)
    if rows.hasty:
        return params, run._replace(
            state=state._replace(status=flag(needed, Status.OVERFLOW, status))
        )
    plain = problem.in_plain_chart()
    run = run._replace(state=state._replace(status=status))
    run = refined(rows, plan, run, (plain, params.flat()), solver.tol, needed)
    end = run.state
    # If a direction has lost all of its curvature, the rows that gave it some have been separated.
    lost = (end.rank < problem.columns.rank) | (end.objective < problem.negligible())
    lost |= separable & problem.columns.resolved & (end.status == Status.UNCONFIRMED)
    status = flag(needed & lost & (problem.l2 == 0), Status.SEPARABLE, end.status)
    found = problem.centred(plain.params(end.theta))
    if problem.width() > 1:  # centring rounds the weights, which a far row magnifies
        spoiled = repair(
            needed, lambda _: plain.value(rows, found.flat()) > (1 + 1e-4) * end.objective, needed
        )
        status = flag(spoiled & (status == Status.CONVERGED), Status.UNCONFIRMED, status)
    return select(needed, found, params), run._replace(state=end._replace(status=status))


def _stretched(
    rows: Rows, problem: LogLoss, params: Affine, objective: Array
) -> tuple[Affine, Array]:
    """The best multiple of the scores, and its objective, if a sample expects much of that.

    Nearly separable classes want large scores, which a stochastic descent takes too long to reach.
    """
    plain, theta, sample = (
        problem.in_plain_chart(),
        params.flat(),
        far_values.sample_of(rows, _SAMPLE),
    )
    share = sample.total_weight() / problem.weight
    part = dataclasses.replace(plain, weight=share * problem.weight, l2=share * problem.l2)
    promising = part.value(sample, 1.5 * theta) < 0.95 * part.value(sample, theta)

    def search(_: tuple[Array, Array]) -> tuple[Array, Array]:
        slope = plain.value_and_gradient(rows, theta)[1] @ theta
        return line_search(rows, plain, theta, theta, objective, slope)

    length, objective = rarely(rows, promising, search, (0 * objective, objective))
    return jax.tree.map(lambda leaf: (1 + length) * leaf, params), objective


def _audit(
    rows: Rows, problem: LogLoss, solver: Method | Stochastic, params: Affine, objective: Array
) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
    """Whether any column has far values, and whether the gradient's terms fail to cancel.

    A sample clears ordinary columns, so that they cost no pass over the rows.
    """
    assert problem.columns is not None
    # What a small sample cannot judge gets a pass over the rows, but not after a stochastic fit.
    size = _SAMPLE if isinstance(solver, Stochastic) else min(max(rows.size // 8, 64), _SAMPLE)
    sample = far_values.sample_of(rows, size)
    doubt = jnp.abs(
        problem.slopes(Block(sample.X, sample.y, sample.weight, None, None), sample.varying(params))
    )
    gaps = far_values.gaps(sample, jnp.concatenate([sample.weight[None], doubt]))
    usual, in_doubt, extent = gaps.typical[:1], gaps.typical[1:], problem.columns.extent[None]

    def exceeds(times: int, gap: Array) -> Array:
        return (gap > 0) & (extent > times * gap)

    # Few rows may be in doubt about a class, and they may be close by chance.
    far = exceeds(_FAR, usual) | exceeds(_VERY_FAR, in_doubt)
    unseen = (gaps.share[1:] < _RARE) & (extent > 0)
    if isinstance(solver, Stochastic):  # its noise leaves a rare column's terms uncancelled
        allowed, tol = jnp.where(far, _LENIENT, jnp.inf), jnp.asarray(_STRICT)
    else:
        strict = far | (not problem.well_scaled)
        allowed = jnp.where(strict, _STRICT, jnp.where(unseen, _LENIENT, jnp.inf))
        allowed, tol = jnp.maximum(allowed, 100 * solver.tol), solver.tol

    def is_unbalanced(_: Array) -> Array:
        centre = far_values.ordinary_values(sample, doubt.sum(0), in_doubt.min(0))
        total, size = _gradient_terms(rows, problem, params, centre)
        ridge = problem.l2 / problem.weight
        # The penalty's curvature bounds what a small gradient could gain. And the solver's own
        # test is sound in the unit of the ordinary values.
        unit = jnp.where(unseen, 0, jnp.minimum(usual, 30 * in_doubt))
        harmless = jnp.sqrt(tol * objective * ridge) + 10 * tol * objective * unit
        pull = ridge * params.weights
        return (jnp.abs(total + pull) > allowed * (size + jnp.abs(pull)) + harmless).any()

    suspect = jnp.isfinite(allowed).any()
    unbalanced = rarely(rows, suspect, is_unbalanced, suspect)
    if isinstance(solver, Lbfgs) or (isinstance(solver, Newton) and problem.width() > 1):
        # Large terms that cancel can hide the rest: those of two classes that are tied on a far
        # row, or of a dependence that only a Hessian would show.
        outweighs_penalty = jnp.square(usual) * problem.weight > problem.l2
        unbalanced |= (outweighs_penalty & exceeds(_VERY_FAR, usual)).any()
    return far.any(), unbalanced


def _gradient_terms(
    rows: Rows, problem: LogLoss, params: Affine, centre: Float[Array, " d"]
) -> tuple[Float[Array, "k d"], Float[Array, "k d"]]:
    """The sum of the rows' terms in the weights' gradient, and the sum of their sizes."""

    def of_block(block: Block, params: Affine, centre: Array) -> tuple[Array, Array]:
        slopes, X = problem.slopes(block, params), block.X - centre[None]
        return slopes @ X, jnp.abs(slopes) @ jnp.abs(X)

    return rows.sum(of_block, params, centre, width=problem.width() + rows.n_features)
