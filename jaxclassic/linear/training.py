"""`fit` and `path`: the host boundary, and the plan for descent."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core import chart, driver, far_values, loop, processes, settings
from jaxclassic._core.boundary import Data, read_rows
from jaxclassic._core.checkpoints import Place
from jaxclassic._core.devices import Devices
from jaxclassic._core.errors import InputError, NumericalError
from jaxclassic._core.origin import Origin
from jaxclassic._core.precision import epsilon, working_dtype
from jaxclassic._core.pytree import is_traced, pytree, static, take
from jaxclassic._core.rows import Rows
from jaxclassic._core.status import Status, flag
from jaxclassic._core.tables import column_name, read_table
from jaxclassic._core.targets import has_one_target, read_targets
from jaxclassic.linear import direct
from jaxclassic.linear.model import Linear
from jaxclassic.linear.problem import RawSquaredLoss, SquaredLoss
from jaxclassic.optimize.choosing import Batching, choose_method
from jaxclassic.optimize.refining import falls_short
from jaxclassic.optimize.stochastic import Stochastic


@processes.together
def fit(
    X: Any,
    y: Any = None,
    *,
    l2: settings.Scalar = 0.0,
    solver: str = "direct",
    sample_weight: Any = None,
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
        solver, data, d + 1, max_iter, tol, learning_rate, batching, chart.safe_rate(d, scale, 2)
    )
    origins: Any = None if scale else (data.origin, target_origin)
    plan = _Descent(method, l2, origins, single, max_iter=max_iter, record=record)
    return driver.with_fields(
        driver.iterate(plan, data, progress, checkpoint), target_origin=target_origin
    )


@processes.together
def path(
    X: Any,
    y: Any,
    l2: Any,
    *,
    sample_weight: Any = None,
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
    solution: direct.Solution = driver.solve(direct.solve, l2, data)
    if not is_traced(solution) and solution.relations is not None and np.min(l2) == 0:
        _require_exact_relations(
            X, data, np.asarray(solution.basis), np.asarray(solution.relations)
        )
    model = dataclasses.replace(_model(solution.params, single), info=solution.info)
    return driver.with_fields(
        model, origin=data.origin, target_origin=target_origin, columns=data.columns
    )


def _model(params: chart.Affine, single: bool) -> Linear:
    if single:
        return Linear(params.weights[..., 0, :], params.level[..., 0])
    return Linear(params.weights.mT, params.level)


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


@pytree
class _Descent(loop.Plan):
    method: Any
    l2: Float[Array, ""]
    raw_origins: tuple[Origin, Origin] | None  # given only for scale=False
    single: bool = static()

    def prepare(self, rows: Rows) -> tuple[Any, Any]:
        weight = rows.total_weight()
        if self.raw_origins is not None:
            raw = chart.raw_chart(self.raw_origins[0], rows.y.shape[1])
            raw = raw._replace(anchor=raw.anchor._replace(level=-self.raw_origins[1].minus(None)))
            return self.method, take((RawSquaredLoss(weight, raw, self.l2), raw.zero()), None)
        mean = rows.sum(lambda block: block.weight @ block.y) / weight
        squares = rows.sum(lambda block: block.weight @ jnp.square(block.y - mean[None]).sum(1))
        spread = jnp.where(squares > 0, jnp.sqrt(squares / weight), 1)
        scaled, found = chart.measure_chart(
            rows, mean, self.l2 / weight, roughly=isinstance(self.method, Stochastic)
        )
        ordinary = jnp.minimum(far_values.ordinary_spread(rows), spread)
        problem = SquaredLoss(weight, scaled, self.l2, spread, ordinary, found.resolved)
        return self.method, take((problem, scaled.zero()), None)

    def finish(self, rows: Rows, solver: Any, runs: loop.Run) -> Linear:
        run = take(runs, 0)
        state, problem = run.state, run.state.problem
        doubtful = (state.status == Status.CONVERGED) & _is_doubtful(rows, solver, run)
        params, objective = problem.differentiable(
            rows, self.l2, problem.params(state.theta), state.objective
        )
        status = flag(doubtful, Status.UNCONFIRMED, state.status)
        run = run._replace(state=state._replace(objective=objective, status=status))
        info = dataclasses.replace(run.info(solver.detail), l2=lax.stop_gradient(self.l2))
        if self.record:
            info = dataclasses.replace(info, padded_path=_model(info.padded_path, self.single))
        return dataclasses.replace(_model(params, self.single), info=info)


def _is_doubtful(rows: Rows, solver: Any, run: loop.Run) -> Array:
    """Whether a descent has stopped short. In a whitened chart, the gradient tells how far."""
    rows, problem, theta = lax.stop_gradient(rows), run.state.problem, run.state.theta
    if isinstance(problem, SquaredLoss):
        resolved, scale = problem.resolved, 10 * problem.ordinary_spread**2
    else:
        whitened, found = problem.chart_at(rows, problem.params(theta), math.inf)
        problem, theta = dataclasses.replace(problem, chart=whitened), whitened.zero()
        resolved, scale = found.resolved[0], run.history[0]
    gain = jnp.square(problem.value_and_gradient(rows, theta)[1]).sum() / 2
    return ~resolved | falls_short(solver, gain, run.state.objective, scale)
