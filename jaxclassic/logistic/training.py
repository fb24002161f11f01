"""`fit`: the host boundary, and the plan that the driver runs."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core import chart, driver, hardware, loop, moments, processes, settings
from jaxclassic._core.boundary import read_rows
from jaxclassic._core.checkpoints import Place
from jaxclassic._core.class_weights import (
    ClassWeights,
    class_totals,
    read_class_weights,
    requiring_two_classes,
    with_class_weights,
)
from jaxclassic._core.devices import Devices
from jaxclassic._core.info import Info
from jaxclassic._core.labels import find_classes
from jaxclassic._core.origin import Origin
from jaxclassic._core.precision import MATMUL_PRECISION, Precision, epsilon
from jaxclassic._core.pytree import pytree, static, take
from jaxclassic._core.rows import Rows
from jaxclassic.logistic.confirming import confirmed
from jaxclassic.logistic.model import MULTICLASS, Logistic, checked_threshold
from jaxclassic.logistic.problem import Columns, LogLoss, RawLogLoss
from jaxclassic.optimize.choosing import SOLVERS, Batching, choose_method
from jaxclassic.optimize.solvers import Lbfgs, Method
from jaxclassic.optimize.stochastic import Stochastic

# Up to here a Hessian costs about as much as the extra passes of L-BFGS.
_MAX_NEWTON_PARAMETERS = 48
# The log loss curves by 1/4 at most in a score, and by 1/2 along any direction of a softmax.
_CURVATURE = 0.25


@processes.together
def fit(
    X: Any,
    y: Any = None,
    *,
    l2: settings.Scalar = 1.0,
    multiclass: str = "softmax",
    solver: str = "auto",
    class_weight: Any = None,
    threshold: settings.Scalar = 0.5,
    n_classes: int | None = None,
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
    precision: Precision = "full",
    record: bool = False,
    progress: bool = False,
    checkpoint: Place = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Logistic:
    """Fit a logistic regression. The optimum is differentiable in X, `l2` and the weights.

    A far value, such as a code of 99999999, does not stop "newton" or "lbfgs" short of the optimum.
    If it stops "gd" or "sgd", they warn.

    Args:
        X: the rows, as an array, a frame or a sparse matrix, or a function that yields batches.
        y: each row's label. Leave it out if the batches are pairs.
        l2: the penalty, `1 / C` in scikit-learn. It spares the bias. Too large a one underfits.
        multiclass: "softmax", or "one_vs_all" for a binary classifier of each class.
        solver: "newton", "lbfgs", "gd" or "sgd". "auto" is Newton's method for few parameters.
        class_weight: "balanced", or a weight for each class, by label or in order.
        threshold: the probability over which the second of two classes is predicted.
        n_classes: needed if `y` is traced; its labels are then 0 to `n_classes - 1`.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.
        learning_rate: for "gd" and "sgd". The default suits the scaled columns.
        scale: False runs the solver on the raw columns from zero, as the textbook does.
        optimizer, epochs, batch_size, window, key: for "sgd", as in `optimize.minimize`.
        precision: "fast" lets an accelerator round the products, except in the last steps of the
            solvers that use all rows at once.
        max_iter, tol, record, progress, checkpoint, devices, axis_name: as in `optimize.minimize`.

    Returns:
        The model, whose `info` says how the fit ended.

    >>> import jaxclassic as jc
    >>> X, y = jc.datasets.load_iris()
    >>> model = jc.logistic.fit(X, y)
    >>> print(model.predict([[6.5, 3.0, 5.5, 2.0]]), (model.predict(X) == y).sum())
    ['virginica'] 146
    """
    settings.choice("multiclass", multiclass, MULTICLASS)
    settings.choice("solver", solver, ("auto", *SOLVERS))
    data = read_rows(
        X, sample_weight, streams=solver != "sgd", devices=devices, axis_name=axis_name
    )
    data, labels = find_classes(data.targets(y), data, n_classes)
    softmax = multiclass == "softmax" and len(labels) > 2
    n_params = (data.rows.n_features + 1) * (len(labels) if softmax else 1)
    if solver == "auto":
        solver = "newton" if n_params <= _MAX_NEWTON_PARAMETERS else "lbfgs"
    method, max_iter = choose_method(
        solver, data, n_params, max_iter, tol, learning_rate,
        Batching(optimizer, epochs, batch_size, window, key),
        chart.safe_rate(data.rows.n_features, scale, 2 * _CURVATURE),
    )  # fmt: skip
    plan = _Plan(
        method,
        settings.number("l2", l2),
        checked_threshold(threshold, len(labels)),
        read_class_weights(class_weight, labels, y),
        None if scale else data.origin,
        len(labels),
        multiclass,
        max_iter=max_iter,
        record=record,
        precision=settings.choice("precision", precision, MATMUL_PRECISION),
    )
    model = driver.iterate(plan, data, progress, checkpoint)
    return driver.with_fields(model, labels=labels)


@pytree
class _Plan(loop.Plan):
    method: Any
    l2: Float[Array, ""]
    threshold: Float[Array, ""]
    class_weights: ClassWeights | None
    raw_origin: Origin | None  # given only for scale=False
    n_classes: int = static()
    multiclass: str = static()

    @property
    def _one_vs_all(self) -> bool:
        return self.multiclass == "one_vs_all" and self.n_classes > 2

    @property
    def _starts_roughly(self) -> bool:
        return self.precision == "fast" and isinstance(self.method, Method)

    def reading(self, rows: Rows) -> Rows:
        return with_class_weights(rows, self.class_weights)

    def runs_lanes_apart(self, rows: Rows) -> bool:
        # Rows that do not fit in cache are worth reading once for all the lanes.
        return super().runs_lanes_apart(rows) and rows.cells <= 2 * hardware.block_cells()

    def prepare(self, rows: Rows) -> tuple[Any, Any]:
        totals = class_totals(rows, self.n_classes)
        weight, outputs = (
            totals.sum(),
            self.n_classes if self.n_classes > 2 and not self._one_vs_all else 1,
        )
        # The bias starts at its optimum for w = 0. A fold may lack a class.
        prior = jnp.log(jnp.maximum(totals / weight, epsilon() ** 2))
        odds = prior - jnp.log(jnp.maximum(1 - totals / weight, epsilon() ** 2))
        if self.raw_origin is not None:
            raw, frame = chart.raw_chart(self.raw_origin, outputs), moments.frame(rows)
            columns = Columns(frame.high - frame.low, jnp.asarray(True), jnp.int32(0))
            problem: LogLoss = RawLogLoss(weight, raw, self.l2, jnp.int32(1), columns=columns)
        else:
            level = prior - prior.mean() if outputs > 1 else odds[1:2]
            scaled, found = chart.measure_chart(
                rows,
                level,
                self.l2 / weight / _CURVATURE,
                roughly=isinstance(self.method, Stochastic),
            )
            columns = Columns(found.frame.high - found.frame.low, found.resolved, found.rank)
            problem = LogLoss(weight, scaled, self.l2, jnp.int32(1), columns=columns)
            if isinstance(self.method, Lbfgs):
                problem = problem.rescalable(rows)
        lanes = jnp.arange(self.n_classes) if self._one_vs_all else jnp.ones(1, int)

        def start(positive: Array) -> tuple[LogLoss, Array]:
            own = problem.chart
            if self._one_vs_all and self.raw_origin is None:
                own = own._replace(anchor=own.anchor._replace(level=odds[positive][None]))
            return dataclasses.replace(problem, chart=own, positive=positive), own.zero()

        solver = self.method.roughly() if self._starts_roughly else self.method
        return solver, jax.vmap(start)(lanes)

    def finish(self, rows: Rows, solver: Any, runs: loop.Run) -> Logistic:
        fixed, plan = lax.stop_gradient((rows, self))

        def finish_lane(run: loop.Run) -> tuple[chart.Affine, Info]:
            if self._starts_roughly:
                run = plan.method.in_full(fixed, plan, run)
            problem = run.state.problem
            params, run = confirmed(fixed, plan, plan.method, run)
            params, objective = problem.differentiable(rows, self.l2, params, run.state.objective)
            state = run.state._replace(objective=objective)
            return params, run._replace(state=state).info(solver.detail)

        if self._one_vs_all:
            lanes, infos = loop.each_lane(finish_lane, runs, solver, rows)
            params, info = jax.tree.map(lambda leaf: leaf[:, 0], lanes), driver.combined(infos)
        else:
            params, info = finish_lane(take(runs, 0))
        if self.record:
            info = dataclasses.replace(info, padded_path=jax.vmap(self._model)(info.padded_path))
        totals = None if self.class_weights is None else class_totals(fixed, self.n_classes)
        info = dataclasses.replace(info, l2=plan.l2, class_totals=totals)
        info = requiring_two_classes(info, rows, self.n_classes)
        return dataclasses.replace(self._model(params), info=info)

    def _model(self, params: chart.Affine) -> Logistic:
        weights, level = (params.weights.T, params.level) if self.n_classes > 2 else take(params, 0)
        return Logistic(weights, level, self.threshold, self.multiclass)
