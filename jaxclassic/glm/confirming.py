"""The check that a solver's end is the optimum, and what is done when it is not.

A solver tests its gradient in units of each column's deviation. A far value sets that unit, and
once the model is sure of its row, the gradient of all the other rows looks like nothing. So such
columns get a test with no unit: at the optimum the rows' terms in the gradient cancel, and their
sum is small beside the sum of their sizes (the backward error of Oettli and Prager 1964).
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base.pytree import select
from jaxclassic._base.status import FIRST_FAILURE, Status, flag
from jaxclassic._data.rows import Block, Rows
from jaxclassic._exec import loop
from jaxclassic._exec.batching import rarely
from jaxclassic._exec.plan import Iterate, Step, When
from jaxclassic._linalg import far_values
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm.problem import GlmProblem
from jaxclassic.optimize.refining import NewtonCg, handed_over, line_search
from jaxclassic.optimize.solvers import Lbfgs, Method, Newton
from jaxclassic.optimize.stochastic import Stochastic

_SAMPLE = 2048  # rows, at most
_FAR, _VERY_FAR = 100, 1000  # a column's extent, in its typical gaps
_RARE = 0.01  # a column that differs in less of the weight than this cannot be judged by a sample
_STRICT, _LENIENT = 1e-3, 0.05  # the share of a gradient's terms that may be left uncancelled
# Of the first objective. Below it few rows are in doubt, and a stochastic descent crawls.
_NEARLY_SEPARABLE = 0.1
_LEAST_GAIN = 1e-3  # in the mean cost, which moves probabilities by about 0.02


class Diagnosis(NamedTuple):
    """Each field has an entry for each fit."""

    far: Bool[Array, " fits"]  # whether any column has far values
    unbalanced: Bool[Array, " fits"]  # whether the gradient's terms fail to cancel
    separable: Bool[Array, " fits"]
    status: Int[Array, " fits"]
    needs_refining: Bool[Array, " fits"]


class Checked(NamedTuple):
    params: Affine
    runs: loop.Run
    diagnosis: Diagnosis
    unpenalised: Bool[Array, ""]
    suspect: Bool[Array, " fits"]  # whether a sample left some column in doubt

    @property
    def status(self) -> Int[Array, " fits"]:
        return self.diagnosis.status


class _Settings(Protocol):
    @property
    def method(self) -> Method | Stochastic: ...

    @property
    def l2(self) -> Array: ...


def steps(method: Method | Stochastic) -> tuple[Step, ...]:
    """Newton's method and L-BFGS go on to the optimum. Plain descent says that it has not."""
    checks = (
        _screen,
        When("unpenalised", (_find_separation,), "diagnosis"),
        When("suspect", (_test_balance,), "diagnosis", in_turn=True),
    )
    refine = When("diagnosis.needs_refining", (_hand_over, Iterate(), _take_back), in_turn=True)
    return (*checks, refine) if isinstance(method, Newton | Lbfgs) else checks


def _screen(plan: _Settings, rows: Rows, solver: Method | Stochastic, runs: loop.Run) -> Checked:
    """A sample clears ordinary columns, so that they cost no pass over the rows."""

    def of_fit(run: loop.Run) -> tuple[Affine, loop.Run, Array, Array, Array]:
        problem = run.state.problem
        params = problem.params(run.state.theta)
        if isinstance(solver, Stochastic) and solver.capped and solver.rate is None:
            params, objective = _best_multiple(rows, problem, params, run.state.objective)
            run = run.having(objective=objective)
        seen = _Sampled.of(rows, problem, solver, params)
        far, suspect = seen.far.any(), jnp.isfinite(seen.allowed).any()
        if _claims_optimum(solver):
            suspect |= run.state.objective < _NEARLY_SEPARABLE * run.history[0]
        return params, run, far, seen.may_hide(problem, solver), suspect

    params, runs, far, hidden, suspect = loop.each_start(of_fit, runs, solver, rows)
    diagnosis = _judged(solver, runs, far, hidden, jnp.zeros_like(far))
    return Checked(params, runs, diagnosis, plan.l2 == 0, suspect)


def _find_separation(plan: _Settings, rows: Rows, checked: Checked) -> Diagnosis:
    def of_fit(state: Any) -> Array:
        separable = state.problem.separable(rows, state.theta, state.memory)
        return separable & (state.status < FIRST_FAILURE)

    separable = loop.each_start(of_fit, checked.runs.state, plan.method, rows)
    return _judged(
        plan.method, checked.runs, checked.diagnosis.far, checked.diagnosis.unbalanced, separable
    )


def _test_balance(plan: _Settings, rows: Rows, checked: Checked) -> Diagnosis:
    def of_fit(ending: tuple[Affine, Any]) -> Array:
        params, state = ending
        seen = _Sampled.of(rows, state.problem, plan.method, params)
        unbalanced = seen.is_unbalanced(rows, state.problem, params, state.objective)
        if not _claims_optimum(plan.method):
            return unbalanced
        local = state.problem.whitened_at(rows, params)[0]
        gain = local.gain(rows, local.preconditioner.zero())
        return unbalanced | (gain > _LENIENT * state.objective + _LEAST_GAIN)

    found = loop.each_start(of_fit, (checked.params, checked.runs.state), plan.method, rows)
    far, unbalanced, separable = checked.diagnosis[:3]
    return _judged(plan.method, checked.runs, far, unbalanced | found, separable)


def _claims_optimum(solver: Method | Stochastic) -> bool:
    """A stochastic fit that is told how many epochs to run claims no more than to have run them."""
    return isinstance(solver, Stochastic) and solver.capped


def _judged(
    solver: Method | Stochastic, runs: loop.Run, far: Array, unbalanced: Array, separable: Array
) -> Diagnosis:
    converged = runs.state.status == Status.CONVERGED
    # A far row on its own side looks like a class that can be separated.
    status = flag(separable & ~far, Status.SEPARABLE, runs.state.status)
    doubtful = jnp.where(separable, far, unbalanced | ~runs.state.problem.measured.resolved)
    if not isinstance(solver, Newton | Lbfgs):
        status = flag(doubtful & (converged | separable), Status.UNCONFIRMED, status)
    needs_refining = (doubtful & converged) | (status == Status.STALLED)
    return Diagnosis(far, unbalanced, separable, status, needs_refining)


def _hand_over(plan: _Settings, rows: Rows, checked: Checked) -> tuple[NewtonCg, loop.Run, Checked]:
    def of_fit(run: loop.Run, params: Affine, diagnosis: Diagnosis) -> loop.Run:
        plain, run = run.state.problem.in_plain_coordinates(), run.having(status=diagnosis.status)
        return handed_over(run, plain, params.flat(), diagnosis.needs_refining)

    assert plan.method.tol is not None
    return (
        NewtonCg(plan.method.tol),
        jax.vmap(of_fit)(checked.runs, checked.params, checked.diagnosis),
        checked,
    )


def _take_back(
    plan: _Settings, rows: Rows, solver: NewtonCg, runs: loop.Run, checked: Checked
) -> Checked:
    def of_fit(
        each: tuple[loop.Run, Affine, loop.Run, Diagnosis],
    ) -> tuple[Affine, loop.Run, Diagnosis]:
        run, params, before, diagnosis = each
        end, plain, needed = run.state, run.state.problem, diagnosis.needs_refining
        # If a direction has lost all of its curvature, the rows that gave it some are separated.
        lost = end.rank < plain.measured.rank
        lost |= (end.objective < plain.negligible()) & (not plain.fits_exactly)
        lost |= diagnosis.separable & plain.measured.resolved & (end.status == Status.UNCONFIRMED)
        status = flag(needed & lost & (plain.l2 == 0), Status.SEPARABLE, end.status)
        found = plain.centred(plain.params(end.theta))
        if plain.width() > 1:  # centring rounds the weights, which a far row magnifies
            worse = needed & (plain.value(rows, found.flat()) > (1 + 1e-4) * end.objective)
            status = flag(worse & (status == Status.CONVERGED), Status.UNCONFIRMED, status)
        run = run._replace(state=before.state._replace(objective=end.objective))
        return select(needed, found, params), run, diagnosis._replace(status=status)

    params, runs, diagnosis = loop.each_start(of_fit, (runs, *checked[:3]), solver, rows)
    return checked._replace(params=params, runs=runs, diagnosis=diagnosis)


def _best_multiple(
    rows: Rows, problem: GlmProblem, params: Affine, objective: Array
) -> tuple[Affine, Array]:
    """The best multiple of the scores, and its objective, if a sample expects much of that.

    Nearly separable classes want large scores, which a stochastic descent takes too long to reach.
    """
    plain, theta, sample = (
        problem.in_plain_coordinates(),
        params.flat(),
        far_values.sample_of(rows, _SAMPLE),
    )
    part = plain.on_sample(sample)
    promising = part.value(sample, 1.5 * theta) < 0.95 * part.value(sample, theta)

    def search(_: tuple[Array, Array]) -> tuple[Array, Array]:
        slope = plain.value_and_gradient(rows, theta)[1] @ theta
        return line_search(rows, plain, theta, theta, objective, slope)

    length, objective = rarely(rows, promising, search, (0 * objective, objective))
    return jax.tree.map(lambda leaf: (1 + length) * leaf, params), objective


class _Sampled(NamedTuple):
    """What a sample of the rows shows of the columns."""

    sample: Rows
    doubt: Float[Array, "k n"]  # the size of each row's gradient in its scores
    usual: Float[Array, "1 d"]  # the typical gap between a column's values
    in_doubt: Float[Array, "k d"]  # the same, among the rows that the model is unsure of
    far: Bool[Array, "k d"]
    unseen: Bool[Array, "k d"]
    allowed: Float[Array, "k d"]  # the share of a gradient's terms that may be left uncancelled
    tol: Array

    @staticmethod
    def of(
        rows: Rows, problem: GlmProblem, solver: Method | Stochastic, params: Affine
    ) -> "_Sampled":
        # What a small sample cannot judge gets a pass, but not after a stochastic fit.
        size = _SAMPLE if isinstance(solver, Stochastic) else min(max(rows.size // 8, 64), _SAMPLE)
        sample = far_values.sample_of(rows, size)
        block = Block(sample.X, sample.y, sample.weight, None, None)
        doubt = jnp.abs(problem.score_gradients(block, sample.varying(params).scores(block.X)))
        gaps = far_values.gaps(sample, jnp.concatenate([sample.weight[None], doubt]))
        usual, in_doubt = gaps.typical[:1], gaps.typical[1:]
        # Few rows may be in doubt about a class, and they may be close by chance.
        far = _exceeds(problem, _FAR, usual) | _exceeds(problem, _VERY_FAR, in_doubt)
        unseen = (gaps.share[1:] < _RARE) & (_extent(problem) > 0)
        if isinstance(solver, Stochastic):  # its noise leaves a rare column's terms uncancelled
            allowed, tol = jnp.where(far, _LENIENT, jnp.inf), jnp.asarray(_STRICT)
        else:
            strict = far | (not problem.well_scaled)
            allowed = jnp.where(strict, _STRICT, jnp.where(unseen, _LENIENT, jnp.inf))
            allowed, tol = jnp.maximum(allowed, 100 * solver.tol), solver.tol
        return _Sampled(sample, doubt, usual, in_doubt, far, unseen, allowed, tol)

    def may_hide(self, problem: GlmProblem, solver: Method | Stochastic) -> Bool[Array, ""]:
        """Whether large terms that cancel can hide the rest of the gradient.

        They are those of two classes that are tied on a far row, or of a dependence that only a
        Hessian would show.
        """
        blind = isinstance(solver, Lbfgs) or (isinstance(solver, Newton) and problem.width() > 1)
        outweighs_penalty = jnp.square(self.usual) * problem.weight > problem.l2
        return blind & (outweighs_penalty & _exceeds(problem, _VERY_FAR, self.usual)).any()

    def is_unbalanced(
        self, rows: Rows, problem: GlmProblem, params: Affine, objective: Array
    ) -> Bool[Array, ""]:
        centre = far_values.ordinary_values(self.sample, self.doubt.sum(0), self.in_doubt.min(0))
        centre *= rows.centred
        total, size = _gradient_terms(rows, problem, params, centre)
        ridge, gain = problem.l2 / problem.weight, self.tol * jnp.abs(objective)
        # The penalty's curvature bounds what a small gradient could gain. And the solver's own
        # test is sound in the unit of the ordinary values.
        unit = jnp.where(self.unseen, 0, jnp.minimum(self.usual, 30 * self.in_doubt))
        harmless, of_penalty = jnp.sqrt(gain * ridge) + 10 * gain * unit, ridge * params.weights
        return (
            jnp.abs(total + of_penalty) > self.allowed * (size + jnp.abs(of_penalty)) + harmless
        ).any()


def _extent(problem: GlmProblem) -> Float[Array, "1 d"]:
    assert problem.measured is not None
    return problem.measured.extent[None]


def _exceeds(problem: GlmProblem, times: int, gap: Float[Array, "k d"]) -> Bool[Array, "k d"]:
    return (gap > 0) & (_extent(problem) > times * gap)


def _gradient_terms(
    rows: Rows, problem: GlmProblem, params: Affine, centre: Float[Array, " d"]
) -> tuple[Float[Array, "k d"], Float[Array, "k d"]]:
    """The sum of the rows' terms in the weights' gradient, and the sum of their sizes."""

    def of_block(block: Block, params: Affine, centre: Array) -> tuple[Array, Array]:
        terms, X = problem.score_gradients(block, params.scores(block.X)), block.X - centre[None]
        return terms @ X, jnp.abs(terms) @ jnp.abs(X)

    return rows.sum(of_block, params, centre, width=problem.width() + rows.n_features)
