"""`fit` and `path`: the host boundary, and the plan for descent."""

import dataclasses
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import processes
from jaxclassic._base.errors import InputError, NumericalError
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import epsilon, working_dtype
from jaxclassic._base.pytree import is_traced, pytree, static, take
from jaxclassic._base.status import Status, flag
from jaxclassic._data import settings
from jaxclassic._data.boundary import Data, read_rows
from jaxclassic._data.origin import Origin
from jaxclassic._data.rows import Rows
from jaxclassic._data.shards import Devices
from jaxclassic._data.tables import column_name, read_table
from jaxclassic._data.targets import has_one_target, read_targets
from jaxclassic._exec import driver, loop
from jaxclassic._exec.checkpoints import Place
from jaxclassic._exec.plan import Step
from jaxclassic._linalg import far_values, preconditioning
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm import wide
from jaxclassic.glm.training import GlmPlan
from jaxclassic.linear import direct
from jaxclassic.linear.model import Linear
from jaxclassic.linear.problem import RawSquaredLoss, SquaredLoss
from jaxclassic.optimize.choosing import Batching, choose_method
from jaxclassic.optimize.refining import falls_short


@processes.together
def fit(
    X: Features,
    y: ArrayLike | None = None,
    *,
    l2: settings.Scalar = 0.0,
    solver: Literal["direct", "gd", "sgd"] = "direct",
    sample_weight: ArrayLike | None = None,
    learning_rate: Any = None,
    scale: bool = True,
    optimizer: Any = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    window: int = 1000,
    key: settings.Key = 0,
    max_iter: int | None = None,
    tol: settings.Scalar | None = None,
    record: bool = False,
    progress: bool = False,
    checkpoint: Place = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Linear:
    """Fit by least squares. The optimum is differentiable in X, y, `l2` and the weights.

    Exactly dependent columns get the weights of least norm. Columns that are too nearly
    dependent for float32 are an error, never dropped.

    Args:
        l2: the penalty, Ridge's `alpha` in scikit-learn. It spares the bias.
        solver: "direct" for the normal equation, "gd" or "sgd" for descent.
        learning_rate: the default suits the scaled columns.
        scale: False descends on the raw columns from zero, as the textbook does.
        optimizer, epochs, batch_size, window, key: for "sgd", as in `optimize.minimize`.

    >>> import numpy as np, jaxclassic as jc
    >>> seconds = 1_700_000_000 + np.arange(60)[:, None]
    >>> print(f"{jc.linear.fit(seconds, 0.5 * np.arange(60)).weights[0]:.4f}")
    0.5000
    """
    settings.choice("solver", solver, ("direct", "gd", "sgd"))
    data, target_origin, single = _read(X, y, sample_weight, solver != "sgd", devices, axis_name)
    batching, l2 = Batching(optimizer, epochs, batch_size, window, key), settings.number("l2", l2)
    if solver == "direct":
        batching.refuse_for(solver)
        if learning_rate is not None or record or not scale:
            raise InputError("learning_rate, scale and record are for descent. Use solver='gd'.")
        if checkpoint is not None:
            raise InputError("The direct solver has no iterations to checkpoint. Use solver='gd'.")
        return _solve(X, data, l2, target_origin, single)
    d = data.rows.n_features
    method, max_iter = choose_method(
        solver,
        data,
        d + 1,
        max_iter,
        tol,
        learning_rate,
        batching,
        preconditioning.safe_rate(d, scale, 2),
    )
    origin, raw_target_origin = (None, None) if scale else (data.origin, target_origin)
    plan = _Descent(method, l2, origin, raw_target_origin, single, max_iter=max_iter, record=record)
    return driver.with_fields(
        driver.run(plan, data, progress, checkpoint), target_origin=target_origin
    )


@processes.together
def path(
    X: Features,
    y: ArrayLike,
    l2: Any,
    *,
    sample_weight: ArrayLike | None = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Linear:
    """A batch of models, one for each penalty in `l2`, from one factorisation.

    >>> import jaxclassic as jc
    >>> X, _ = jc.datasets.load_iris()
    >>> jc.linear.path(X[:, :3], X[:, 3], [0.1, 1, 10, 100]).weights.shape
    (4, 3)
    """
    penalties = settings.numbers("l2", l2)
    data, target_origin, single = _read(X, y, sample_weight, True, devices, axis_name)
    return _solve(X, data, penalties, target_origin, single)


def _read(
    X: Any, y: Any, weight: Any, streams: bool, devices: Devices, axis: Any
) -> tuple[Data, Origin, bool]:
    data = read_rows(X, weight, only_far=True, streams=streams, devices=devices, axis_name=axis)
    y = data.targets(y)
    return *read_targets(y, data), has_one_target(y)


def _solve(X: Any, data: Data, l2: Any, target_origin: Origin, single: bool) -> Linear:
    plan = direct.NormalEquation(l2)
    found = None if l2.ndim else wide.solve_in_span(plan, data, lambda solved: solved.params)
    solution = direct.Solution(*found, None, None) if found else driver.run(plan, data)
    if not is_traced(solution) and solution.relations is not None and np.min(l2) == 0:
        _require_exact_relations(
            X, data, np.asarray(solution.basis), np.asarray(solution.relations)
        )
    model = dataclasses.replace(_model(solution.params, single), info=solution.info)
    return driver.with_fields(
        model, origin=data.origin, target_origin=target_origin, columns=data.columns
    )


def _model(params: Affine, single: bool) -> Linear:
    if single:
        return Linear(params.weights[..., 0, :], params.intercept[..., 0])
    return Linear(params.weights.mT, params.intercept)


def _require_exact_relations(X: Any, data: Data, basis: Any, relations: Any) -> None:
    """The input may have digits that the working dtype lacks, and that tell its columns apart."""
    relations = relations[:, relations.any(0)].astype(float)
    if not relations.size or working_dtype() == np.float64:
        return
    live = np.arange(data.n_rows) if data.live is None else np.flatnonzero(data.live)
    table = read_table(X) if data.batches is None else data.batches.table
    sample = table.take(live[:: max(1, len(live) // (1000 + 4 * len(basis)))]).astype(float)
    if (sample == sample.astype(np.float32)).all():
        return
    centred = sample - sample.mean(0)
    kept, left = centred @ basis, centred @ relations
    left -= kept @ np.linalg.lstsq(kept, left, epsilon() ** 0.5)[0]
    inexact = np.abs(left).max(0) > 1e-13 * (np.abs(sample).max(0) @ np.abs(relations))
    if inexact.any():
        involved = np.flatnonzero(relations[:, inexact.argmax()])
        raise NumericalError(
            f"In X, {', '.join(column_name(data.columns, j) for j in involved[:8])} are nearly "
            f"dependent, and differ only in digits that float32 lacks. Work in float64 "
            f"(`with jax.enable_x64(True): ...`), drop one of them, or use l2 > 0."
        )


class _Checked(NamedTuple):
    params: Affine
    runs: loop.Run
    status: Array


@pytree
class _Descent(GlmPlan):
    raw_target_origin: Origin | None  # given only for scale=False
    single: bool = static()

    def intercepts(self, rows: Rows) -> Float[Array, "1 targets"]:
        if self.raw_target_origin is not None:
            return -self.raw_target_origin.minus(None)[None]
        return rows.sum(lambda block: block.weight @ block.y)[None] / rows.total_weight()

    def problem(self, rows: Rows, number: Array, **shared: Any) -> RawSquaredLoss:
        if self.raw_origin is not None:
            return RawSquaredLoss(**shared)
        mean = self.intercepts(rows)
        squares = rows.sum(lambda block: block.weight @ jnp.square(block.y - mean).sum(1))
        spread = jnp.where(squares > 0, jnp.sqrt(squares / rows.total_weight()), 1)
        ordinary = jnp.minimum(far_values.ordinary_spread(rows), spread)
        return SquaredLoss(spread=spread, ordinary_spread=ordinary, **shared)

    def model(self, params: Affine) -> Linear:
        return _model(params, self.single)

    def checks(self) -> tuple[Step, ...]:
        return (_Descent.check,)

    def check(self, rows: Rows, solver: Any, runs: loop.Run) -> _Checked:
        run = take(runs, 0)
        doubtful = (run.state.status == Status.CONVERGED) & _is_doubtful(rows, solver, run)
        status = flag(doubtful, Status.UNCONFIRMED, run.state.status)
        return take(_Checked(run.state.problem.params(run.state.theta), run, status), None)


def _is_doubtful(rows: Rows, solver: Any, run: loop.Run) -> Array:
    """Whether a descent has stopped short. In whitened coordinates, the gradient tells how far."""
    problem, theta = run.state.problem, run.state.theta
    if isinstance(problem, SquaredLoss):
        assert problem.measured is not None
        resolved, scale = problem.measured.resolved, 10 * problem.ordinary_spread**2
    else:
        problem, resolved = problem.whitened_at(rows, problem.params(theta))
        theta, scale = problem.preconditioner.zero(), run.history[0]
    return ~resolved | falls_short(solver, problem.gain(rows, theta), run.state.objective, scale)
