"""`fit`: the host boundary, and the plan that the driver runs."""

import dataclasses
from collections.abc import Hashable
from typing import Literal, Unpack

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware, processes
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import MATMUL_PRECISION, Precision, epsilon
from jaxclassic._base.pytree import pytree, static, take
from jaxclassic._data import settings
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.class_weights import (
    ClassWeight,
    ClassWeights,
    class_totals,
    read_class_weights,
    requiring_two_classes,
    with_class_weights,
)
from jaxclassic._data.labels import find_classes
from jaxclassic._data.rows import Rows
from jaxclassic._data.shards import Devices
from jaxclassic._data.sparse_input import suits_sparse_solver
from jaxclassic._exec import driver, loop
from jaxclassic._exec.checkpoints import CheckpointPath
from jaxclassic._exec.model import Model
from jaxclassic._linalg import preconditioning
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm import unwhitened, warm_starts, wide
from jaxclassic.glm.choosing import (
    choose_exact_method,
    needs_proximal,
    read_path,
    read_penalties,
    require_exact_solver,
)
from jaxclassic.glm.problem import SharedFields
from jaxclassic.glm.training import GlmPlan
from jaxclassic.logistic.model import MULTICLASS, Logistic, checked_threshold
from jaxclassic.logistic.problem import LogLoss, RawLogLoss
from jaxclassic.optimize.choosing import SOLVERS, Batching, choose_method, refuse_rate
from jaxclassic.optimize.solvers import Lbfgs

# The log loss curves by 1/4 at most in a score, and by 1/2 along any direction of a softmax.
_CURVATURE = 0.25
# With few rows for each weight, few are in doubt at the optimum, and the penalty counts for more.
_LEAST_CURVATURE, _AMPLE_ROWS_PER_WEIGHT = 0.02, 16


@processes.collective
def fit(
    X: Features,
    y: ArrayLike | None = None,
    *,
    l2: settings.Scalar = 1.0,
    l1: settings.Scalar = 0.0,
    fit_bias: bool = True,
    multiclass: Literal["softmax", "one_vs_all"] = "softmax",
    solver: Literal["auto", "newton", "lbfgs", "gd", "sgd"] = "auto",
    class_weight: ClassWeight = None,
    threshold: settings.Scalar = 0.5,
    n_classes: int | None = None,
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
    precision: Precision = "full",
    record: bool = False,
    progress: bool = False,
    checkpoint: CheckpointPath = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Logistic:
    """Fit a logistic regression, for two classes or more.

    The optimum is differentiable in X, the penalties and the weights. A far value, such as a code
    of 99999999, does not stop "newton" or "lbfgs" short of the optimum. If it stops "gd" or "sgd",
    they warn.

    Args:
        X: the rows by features, as an array, a frame or a sparse matrix, or a function that yields
            them in batches.
        y: each row's label, as integers, strings or booleans. Leave it out if the batches are pairs
            (X, y).
        l2: the penalty `l2 / 2m * sum(w²)` for m rows, which spares the bias. It is `1 / C` in
            scikit-learn. Too large a one underfits.
        l1: the penalty `l1 / m * sum(abs(w))`, which sets some weights to exactly 0. Pass `l2=0`
            too for that alone, or keep both for the elastic net.
        fit_bias: whether the model has a bias.
        multiclass: for more than two classes, "softmax", or "one_vs_all" for a binary classifier of
            each.
        solver: "auto", "newton", "lbfgs", "gd" or "sgd". "auto" is Newton's method for few
            parameters, with the Hessian of a sample if the rows are very many, and otherwise
            L-BFGS. With `l1` or sparse rows, all but "gd" and "sgd" are proximal Newton's method.
        class_weight: "balanced" gives every class the same total weight. Or give a weight for each
            class, by label or in order.
        threshold: the probability over which the second of two classes is predicted.
        n_classes: the number of classes, which is needed if `y` is traced. Its labels are then 0 to
            `n_classes - 1`.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.
        learning_rate: for "gd" and "sgd". The default suits the scaled columns. "sgd" also takes a
            schedule.
        scale: False runs the solver on the raw columns from zero, as the textbook does.
        optimizer: for "sgd", a function from the rate to an optax optimiser, such as `optax.adam`.
        epochs: for "sgd", the number of passes over the rows.
        batch_size: for "sgd", the rows in each update.
        window: for "sgd", the number of rows that each point of `info.monitor` averages.
        key: for "sgd", a seed or a JAX key for the order of the rows.
        max_iter: the most iterations, or for "sgd" the most epochs. The default depends on the
            solver.
        tol: the relative size of the gradient, or of the gain, at which to stop.
        precision: "fast" lets an accelerator round the products, except in the last steps of the
            solvers that use all rows at once.
        record: whether `info.path` keeps the model of every iteration.
        progress: whether to show a progress bar.
        checkpoint: a file in which to save the fit as it runs, and from which to resume it.
        devices: the devices to spread the rows over, such as `jax.devices()`.
        axis_name: the axis that the rows are spread over, inside your own `pmap` or `shard_map`.

    Returns:
        A `Logistic`, with `weights`, `bias`, `predict` and `predict_proba`.

    Raises:
        InputError: if X holds a NaN or text, y has only one class or looks like a measurement, or a
            setting is out of range.
        TracingError: if `y` is traced and `n_classes` is not given.
        DivergenceError: if `learning_rate` is too large.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> model = jc.logistic.fit(X, y)
        >>> print(model.predict([[6.5, 3.0, 5.5, 2.0]]), (model.predict(X) == y).sum())
        ['virginica'] 146
    """
    settings.choice("multiclass", multiclass, MULTICLASS)
    settings.choice("solver", solver, ("auto", *SOLVERS))
    penalties, descends = read_penalties(l1, l2), solver in ("gd", "sgd")
    require_exact_solver(solver, penalties, scale)
    data = read_rows(
        X, sample_weight, only_far=True, streams=solver != "sgd",
        sparse=scale and not descends and suits_sparse_solver(X), by_columns=True,
        centred=settings.switch("fit_bias", fit_bias), devices=devices, axis_name=axis_name,
    )  # fmt: skip
    data, labels = find_classes(data.targets(y), data, n_classes)
    d, k = data.rows.n_features, len(labels) if len(labels) > 2 else 1
    n_outputs = k if multiclass == "softmax" else 1
    batching = Batching(optimizer, epochs, batch_size, window, key)
    if solver == "auto" or needs_proximal(data, penalties):
        batching.refuse_for(solver)
        refuse_rate(solver, learning_rate)
        method, max_iter = choose_exact_method(
            data, n_outputs, penalties, max_iter, tol, samples=scale and not record
        )
    else:
        method, max_iter = choose_method(
            solver, data, n_outputs * (d + 1), max_iter, tol, learning_rate, batching,
            preconditioning.safe_rate(d, scale, 2 * _CURVATURE),
        )  # fmt: skip
    plan = _Plan(
        method, penalties.l2, None if scale else data.origin,
        checked_threshold(threshold, len(labels)), read_class_weights(class_weight, labels, y),
        len(labels), multiclass, l1=penalties.l1, max_iter=max_iter, record=record,
        precision=settings.choice("precision", precision, MATMUL_PRECISION),
    )  # fmt: skip
    plain = solver == "auto" and scale and not (record or progress or checkpoint)
    if plain and penalties.l1 is None and (found := wide.fit_in_span(plan, data)):
        return driver.with_fields(found, labels=labels)
    if not descends:
        plan = dataclasses.replace(plan, warm=warm_starts.offered(k, data))
    model = unwhitened.fit(plan, data, k) if plain and k == n_outputs else None
    model = model or driver.run(plan, data, progress, checkpoint)
    return warm_starts.remembered(driver.with_fields(model, labels=labels))


@processes.collective
def path(
    X: Features,
    y: ArrayLike,
    l2: ArrayLike = 0.0,
    *,
    l1: ArrayLike = 0.0,
    fit_bias: bool = True,
    multiclass: Literal["softmax", "one_vs_all"] = "softmax",
    class_weight: ClassWeight = None,
    n_classes: int | None = None,
    sample_weight: ArrayLike | None = None,
    max_iter: int | None = None,
    tol: settings.Scalar | None = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Logistic:
    """Fit a logistic regression for each of a list of penalties.

    Each fit starts from the optimum of the next heavier penalty. Unlike in `fit`, `l2` is 0 by
    default.

    Args:
        X, y: the rows and their labels, as in `fit`.
        l2, l1: a list of penalties for one or both, in any order. Two lists must have one length,
            and a single number holds for every fit.
        fit_bias, multiclass, class_weight, n_classes, sample_weight: as in `fit`.
        max_iter, tol, devices, axis_name: as in `fit`.

    Returns:
        A batch of models, as `jax.vmap` of `fit` would give. Each field has a first axis in the
        order of the penalties, and `jax.tree.map(lambda leaf: leaf[i], models)` picks one.

    Raises:
        InputError: if neither penalty is a list, or for the same data and settings as `fit`.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> print((jc.logistic.path(X[50:], y[50:], l1=[50, 10, 0.1]).weights != 0).sum(1))
        [0 1 4]
    """
    penalties = read_path(l1, l2)
    data = read_rows(
        X, sample_weight, only_far=True, streams=True, sparse=suits_sparse_solver(X),
        by_columns=True, centred=settings.switch("fit_bias", fit_bias), devices=devices,
        axis_name=axis_name,
    )  # fmt: skip
    data, labels = find_classes(data.targets(y), data, n_classes)
    method, max_iter = choose_exact_method(data, 1, penalties, max_iter, tol)
    plan = _Plan(
        method, penalties.l2, None, checked_threshold(0.5, 2),
        read_class_weights(class_weight, labels, y), len(labels),
        settings.choice("multiclass", multiclass, MULTICLASS), l1=penalties.l1, max_iter=max_iter,
    )  # fmt: skip
    return driver.with_fields(driver.run(plan, data), labels=labels)


@pytree
class _Plan(GlmPlan):
    threshold: Float[Array, ""]
    class_weights: ClassWeights | None
    n_classes: int = static()
    multiclass: str = static()

    def curvature(self, rows: Rows) -> Array | float:
        if not isinstance(self.method, Lbfgs):  # a descent's rate rests on the bound
            return _CURVATURE
        k = 1 if self.n_classes == 2 or self._one_vs_all else self.n_classes
        count = rows.count().astype(rows.weight.dtype)
        share = count / float(_AMPLE_ROWS_PER_WEIGHT * k * rows.n_features)
        return jnp.clip(_CURVATURE * share, _LEAST_CURVATURE, _CURVATURE)

    @property
    def _one_vs_all(self) -> bool:
        return self.multiclass == "one_vs_all" and self.n_classes > 2

    def reading(self, rows: Rows) -> Rows:
        return with_class_weights(rows, self.class_weights)

    def runs_apart(self, rows: Rows) -> bool:
        # Rows that do not fit in cache are worth reading once for all the fits.
        shared = rows.cells > 2 * hardware.block_cells() and self.l1 is None
        return super().runs_apart(rows) and not shared

    def intercepts(self, rows: Rows) -> Float[Array, "fits k"]:
        # The bias starts at its optimum for w = 0. A fold may lack a class.
        totals = class_totals(rows, self.n_classes)
        prior, rest = (
            jnp.log(jnp.maximum(share, epsilon() ** 2))
            for share in (totals / totals.sum(), 1 - totals / totals.sum())
        )
        if self.n_classes > 2 and not self._one_vs_all:
            intercepts = (prior - prior.mean())[None]
        else:
            intercepts = (prior - rest)[0 if self._one_vs_all else 1 :, None]
        return intercepts if self.raw_origin is None else jnp.zeros_like(intercepts)

    def problem(self, rows: Rows, number: Array, **shared: Unpack[SharedFields]) -> LogLoss:
        family = LogLoss if self.raw_origin is None else RawLogLoss
        return family(positive=number if self._one_vs_all else jnp.int32(1), **shared)

    def model(self, params: Affine) -> Logistic:
        several = self.n_classes > 2
        weights, intercept = (params.weights.T, params.intercept) if several else take(params, 0)
        return Logistic(weights, intercept, self.threshold, self.multiclass)

    def completed(self, rows: Rows, model: Model, runs: loop.Run) -> Model:
        fixed = lax.stop_gradient(rows)
        assert model.info is not None
        totals = None if self.class_weights is None else class_totals(fixed, self.n_classes)
        info = dataclasses.replace(model.info, class_totals=totals)
        return dataclasses.replace(model, info=requiring_two_classes(info, rows, self.n_classes))
