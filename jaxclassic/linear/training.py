"""`fit` and `path`: the host boundary, and the plan for descent."""

import dataclasses
from collections.abc import Hashable
from typing import ClassVar, Literal, NamedTuple, Unpack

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
from jaxclassic._data.sparse_input import suits_sparse_solver
from jaxclassic._data.tables import column_name, read_table
from jaxclassic._data.targets import has_one_target, read_targets
from jaxclassic._exec import driver, loop
from jaxclassic._exec.checkpoints import CheckpointPath
from jaxclassic._exec.plan import Step
from jaxclassic._linalg import far_values, preconditioning
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm import warm_starts
from jaxclassic.glm.choosing import (
    Penalties,
    choose_exact_method,
    needs_proximal,
    read_path,
    read_penalties,
    require_exact_solver,
)
from jaxclassic.glm.problem import SharedFields
from jaxclassic.glm.proximal import ProximalNewton
from jaxclassic.glm.training import GlmPlan
from jaxclassic.linear import direct, dual
from jaxclassic.linear.model import Linear, as_model
from jaxclassic.linear.problem import RawSquaredLoss, SquaredLoss
from jaxclassic.optimize.choosing import Batching, choose_method
from jaxclassic.optimize.refining import falls_short
from jaxclassic.optimize.solvers import Method
from jaxclassic.optimize.stochastic import Stochastic


@processes.collective
def fit(
    X: Features,
    y: ArrayLike | None = None,
    *,
    l2: settings.Scalar = 0.0,
    l1: settings.Scalar = 0.0,
    fit_bias: bool = True,
    solver: Literal["direct", "gd", "sgd"] = "direct",
    sample_weight: ArrayLike | None = None,
    learning_rate: settings.Rate | None = None,
    scale: bool = True,
    optimizer: settings.Optimizer | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    window: int = 1000,
    key: settings.Key = 0,
    max_iter: int | None = None,
    tol: settings.Scalar | None = None,
    record: bool = False,
    progress: bool = False,
    checkpoint: CheckpointPath = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Linear:
    """Fit a linear regression by least squares, with a ridge or a lasso penalty if you give one.

    Exactly dependent columns get the weights of least norm. Columns that are too nearly dependent
    for float32 are reported, and never dropped. The optimum is differentiable in X, y, the
    penalties and the weights.

    Args:
        X: the rows by features, as an array, a frame or a sparse matrix, or a function that yields
            them in batches.
        y: each row's target, or a column for each of several. Leave it out if the batches are pairs
            (X, y).
        l2: the ridge penalty `l2 / 2m * sum(w²)` for m rows, which spares the bias. It is Ridge's
            `alpha` in scikit-learn.
        l1: the lasso penalty `l1 / m * sum(abs(w))`, which sets some weights to exactly 0. Lasso's
            `alpha` in scikit-learn is `l1 / m`. With `l2` it is the elastic net.
        fit_bias: whether the model has a bias.
        solver: "direct" for the exact optimum, "gd" for gradient descent, or "sgd" for stochastic
            descent. "direct" solves the normal equation, or with `l1` or sparse rows iterates by
            proximal Newton's method.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.
        learning_rate: for "gd" and "sgd". The default suits the scaled columns. "sgd" also takes a
            schedule.
        scale: False descends on the raw columns from zero, as the textbook does.
        optimizer: for "sgd", a function from the rate to an optax optimiser, such as `optax.adam`.
        epochs: for "sgd", the number of passes over the rows.
        batch_size: for "sgd", the rows in each update.
        window: for "sgd", the number of rows that each point of `info.monitor` averages.
        key: for "sgd", a seed or a JAX key for the order of the rows.
        max_iter: the most iterations, or for "sgd" the most epochs. The default depends on the
            solver.
        tol: the relative size of the gradient, or of the gain, at which to stop.
        record: whether `info.path` keeps the model of every iteration.
        progress: whether to show a progress bar.
        checkpoint: a file in which to save the fit as it runs, and from which to resume it.
        devices: the devices to spread the rows over, such as `jax.devices()`.
        axis_name: the axis that the rows are spread over, inside your own `pmap` or `shard_map`.

    Returns:
        A `Linear`, with `weights`, `bias` and `predict`.

    Raises:
        InputError: if the data hold a NaN or text, their shapes disagree, or a setting is out of
            range.
        NumericalError: if the normal equation cannot tell some columns apart in this precision.
        DivergenceError: if `learning_rate` is too large.
        SizeError: if the normal equation needs more memory than there is.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> seconds = 1_700_000_000 + np.arange(60)[:, None]
        >>> print(f"{jc.linear.fit(seconds, 0.5 * np.arange(60)).weights[0]:.4f}")
        0.5000
    """
    settings.choice("solver", solver, ("direct", "gd", "sgd"))
    penalties = read_penalties(l1, l2)
    require_exact_solver(solver, penalties, scale)
    data, target_origin, single = _read(
        X, y, sample_weight, fit_bias, solver, penalties, devices, axis_name
    )
    batching, l2 = Batching(optimizer, epochs, batch_size, window, key), penalties.l2
    if solver == "direct":
        batching.refuse_for(solver)
        if learning_rate is not None or record or not scale:
            raise InputError("learning_rate, scale and record are for descent. Use solver='gd'.")
        if needs_proximal(data, penalties):
            return _iterate(
                data, penalties, target_origin, single, max_iter, tol, progress, checkpoint
            )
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


@processes.collective
def path(
    X: Features,
    y: ArrayLike,
    l2: ArrayLike = 0.0,
    *,
    l1: ArrayLike = 0.0,
    fit_bias: bool = True,
    sample_weight: ArrayLike | None = None,
    max_iter: int | None = None,
    tol: settings.Scalar | None = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Linear:
    """Fit a linear regression for each of a list of penalties.

    This is quicker than separate fits. Ridge fits of dense rows share one factorisation, and any
    other starts from the optimum of the next heavier penalty.

    Args:
        X, y: the rows and their targets, as in `fit`.
        l2, l1: a list of penalties for one or both, in any order. Two lists must have one length,
            and a single number holds for every fit.
        fit_bias, sample_weight, max_iter, tol, devices, axis_name: as in `fit`.

    Returns:
        A batch of models, as `jax.vmap` of `fit` would give. Each field has a first axis in the
        order of the penalties, and `jax.tree.map(lambda leaf: leaf[i], models)` picks one.

    Raises:
        InputError: if neither penalty is a list, or for the same data and settings as `fit`.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> jc.linear.path(X[:, :3], X[:, 3], [0.1, 1, 10, 100]).weights.shape
        (4, 3)
        >>> print((jc.linear.path(X[:, :3], X[:, 3], l1=[300, 30, 0.1]).weights != 0).sum(1))
        [0 1 3]
    """
    penalties = read_path(l1, l2)
    data, target_origin, single = _read(
        X, y, sample_weight, fit_bias, "direct", penalties, devices, axis_name
    )
    if needs_proximal(data, penalties):
        return _iterate(data, penalties, target_origin, single, max_iter, tol)
    return _solve(X, data, penalties.l2, target_origin, single)


def _read(
    X: Features,
    y: ArrayLike | None,
    weight: ArrayLike | None,
    fit_bias: bool,
    solver: str,
    penalties: Penalties,
    devices: Devices,
    axis: Hashable | None,
) -> tuple[Data, Origin, bool]:
    data = read_rows(
        X, weight, only_far=True, streams=solver != "sgd",
        sparse=solver == "direct" and suits_sparse_solver(X), by_columns=True,
        once=solver == "direct" and penalties.l1 is None,
        centred=settings.switch("fit_bias", fit_bias), devices=devices, axis_name=axis,
    )  # fmt: skip
    y = data.targets(y)
    return *read_targets(y, data), has_one_target(y)


def _iterate(
    data: Data, penalties: Penalties, target_origin: Origin, single: bool, max_iter: int | None,
    tol: settings.Scalar | None, progress: bool = False, checkpoint: CheckpointPath = None,
) -> Linear:  # fmt: skip
    k = data.rows.y.shape[1]
    method, max_iter = choose_exact_method(data, k, penalties, max_iter, tol)
    plan = _Descent(
        method, penalties.l2, None, None, single, l1=penalties.l1, max_iter=max_iter,
        warm=warm_starts.offered(k, data, target_origin),
    )  # fmt: skip
    model = driver.run(plan, data, progress, checkpoint)
    return warm_starts.remembered(driver.with_fields(model, target_origin=target_origin))


def _solve(X: Features, data: Data, l2: Array, target_origin: Origin, single: bool) -> Linear:
    if (model := dual.fit(data, l2, single)) is None:
        solution = driver.run(direct.NormalEquation(l2, single), data)
        if not is_traced(solution) and solution.relations is not None and l2.min() == 0:
            _require_exact_relations(X, data, solution)
        model = dataclasses.replace(solution.model, info=solution.info)
    return driver.with_fields(
        model, origin=data.origin, target_origin=target_origin, columns=data.columns
    )


def _require_exact_relations(X: Features, data: Data, solution: direct.Solution) -> None:
    """The input may have digits that the working dtype lacks, and that tell its columns apart."""
    relations = np.asarray(solution.relations)
    if not np.count_nonzero(relations) or working_dtype() == np.float64:
        return
    basis, relations = np.asarray(solution.basis), relations[:, relations.any(0)].astype(float)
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

    quadratic: ClassVar[bool] = True

    def intercepts(self, rows: Rows) -> Float[Array, "1 targets"]:
        if self.raw_target_origin is not None:
            return -self.raw_target_origin.minus(None)[None]
        return (
            rows.sum(lambda block: block.weight @ block.y)[None]
            / rows.total_weight()
            * rows.centred
        )

    def problem(self, rows: Rows, number: Array, **shared: Unpack[SharedFields]) -> RawSquaredLoss:
        if self.raw_origin is not None or isinstance(self.method, ProximalNewton):
            return RawSquaredLoss(**shared)
        mean = self.intercepts(rows)
        squares = rows.sum(lambda block: block.weight @ jnp.square(block.y - mean).sum(1))
        spread = jnp.where(squares > 0, jnp.sqrt(squares / rows.total_weight()), 1)
        ordinary = jnp.minimum(far_values.ordinary_spread(rows), spread)
        return SquaredLoss(spread=spread, ordinary_spread=ordinary, **shared)

    def model(self, params: Affine) -> Linear:
        return as_model(params, self.single)

    def checks(self) -> tuple[Step, ...]:
        return (_Descent.check,)

    def check(self, rows: Rows, solver: Method | Stochastic, runs: loop.Run) -> _Checked:
        run = take(runs, 0)
        doubtful = (run.state.status == Status.CONVERGED) & _is_doubtful(rows, solver, run)
        status = flag(doubtful, Status.UNCONFIRMED, run.state.status)
        return take(_Checked(run.state.problem.params(run.state.theta), run, status), None)


def _is_doubtful(rows: Rows, solver: Method | Stochastic, run: loop.Run) -> Array:
    """Whether a descent has stopped short. In whitened coordinates, the gradient tells how far."""
    problem, theta = run.state.problem, run.state.theta
    if isinstance(problem, SquaredLoss):
        assert problem.measured is not None
        resolved, scale = problem.measured.resolved, 10 * problem.ordinary_spread**2
    else:
        problem, resolved = problem.whitened_at(rows, problem.params(theta))
        theta, scale = problem.preconditioner.zero(), run.history[0]
    return ~resolved | falls_short(solver, problem.gain(rows, theta), run.state.objective, scale)
