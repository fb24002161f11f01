"""`fit`: the host boundary, and the plans that the driver runs."""

import dataclasses
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike, NDArray

from jaxclassic import kernels
from jaxclassic._backend import hardware, processes
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError, SizeError
from jaxclassic._base.info import Info
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, pytree, static, take, under_trace
from jaxclassic._base.status import Status
from jaxclassic._data import settings
from jaxclassic._data.boundary import Data, read_rows
from jaxclassic._data.class_weights import (
    ClassWeight,
    ClassWeights,
    read_class_weights,
    requiring_two_classes,
    with_class_weights,
)
from jaxclassic._data.labels import find_classes
from jaxclassic._data.padding import pad_rows
from jaxclassic._data.rows import Rows, padded_size
from jaxclassic._data.shards import Devices
from jaxclassic._data.sources import Source
from jaxclassic._data.sparse import Sparse
from jaxclassic._data.sparse_input import suits_sparse_solver
from jaxclassic._exec import driver, loop
from jaxclassic._exec.checkpoints import CheckpointPath
from jaxclassic._exec.plan import Iterate, Plan, Step, When
from jaxclassic._exec.runner import Runner
from jaxclassic._linalg import implicit
from jaxclassic.svm import calibration
from jaxclassic.svm.kernel_rows import WHOLE_ROWS, KernelMatrix
from jaxclassic.svm.model import MULTICLASS, SVM, KernelLike, class_signs, row_indices
from jaxclassic.svm.pairs import PrimalInPairs, pair_size
from jaxclassic.svm.primal import Primal, WidePrimal, measure_columns
from jaxclassic.svm.smo import Smo
from jaxclassic.svm.sparse import suits_sparse_kernel

MAX_KERNEL_ROWS = 1_000_000
_MANY_CLASSES = 5


@processes.collective
def fit(
    X: Features,
    y: ArrayLike,
    *,
    C: settings.Scalar = 1.0,
    kernel: KernelLike | None = None,
    multiclass: Literal["one_vs_one", "one_vs_all"] = "one_vs_one",
    probability: bool = False,
    fit_bias: bool = True,
    class_weight: ClassWeight = None,
    n_classes: int | None = None,
    sample_weight: ArrayLike | None = None,
    max_iter: int | None = None,
    tol: settings.Scalar = 1e-3,
    progress: bool = False,
    checkpoint: CheckpointPath = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> SVM:
    """Train a soft-margin classifier. `jax.vmap` over `C` and the kernel fits a whole grid.

    Args:
        X: the rows, as an array, a frame or a sparse matrix. Sparse rows stay sparse, unless the
            kernel is precomputed or your own.
        y: each row's label.
        C: the cost of a row that is inside the margin. A smaller one gives a smoother boundary.
        kernel: `kernels.Gaussian()` by default, another of `kernels`, or a JAX function of two
            rows. Kernels mix the columns, so standardise those that are in different units.
        multiclass: "one_vs_one", as in LIBSVM, or "one_vs_all", as in the course.
        probability: True gives the model a `predict_proba`, from five more fits that each hold out
            a fifth of the rows. `predict` then gives the likeliest class, which near the boundary
            may differ from the one that `decision_function` favours.
        fit_bias: False leaves out the bias, for the linear kernel.
        class_weight: "balanced", or a factor on C for each class, by label or in order. Any
            probabilities are those of classes that are weighted so.
        n_classes: needed if `y` is traced; its labels are then 0 to `n_classes - 1`.
        sample_weight: a factor on C for each row. 0 drops the row.
        max_iter: the most rounds for each classifier.
        tol: how far any row's margin may be from the optimality conditions.
        progress: whether to show a progress bar.
        checkpoint: a file in which the fit saves its state as it runs, and from which it resumes.
        devices: the devices to spread the rows over, for the linear kernel with more rows than
            features.
        axis_name: the axis that the rows are spread along, inside your own `pmap` or `shard_map`.

    Returns:
        An `SVM`, with `predict`, `decision_function` and its `support` vectors.

    Raises:
        InputError: if the data have a missing value or one class, a setting does not suit the
            kernel, or a precomputed kernel is not square and symmetric.
        SizeError: if a kernel SVM is given over a million rows, or the classifiers would not fit in
            memory.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> model = jc.svm.fit(X, y, C=10, kernel=jc.kernels.Gaussian(sigma=1))
        >>> print(model.predict([[6.5, 3.0, 5.5, 2.0]]), (model.predict(X) == y).sum())
        ['virginica'] 147
    """
    kernel = kernels.Gaussian() if kernel is None else kernel
    shift, linear = getattr(kernel, "shiftable", False), isinstance(kernel, kernels.Linear)
    if not (settings.switch("fit_bias", fit_bias) or linear):
        raise InputError("fit_bias=False is for the linear kernel.")
    data = read_rows(
        X, sample_weight, shift=shift, whole=not (linear and _is_tall(X)),
        sparse=suits_sparse_solver(X) if linear else suits_sparse_kernel(kernel, X),
        by_columns=linear,
        centred=fit_bias, devices=devices, axis_name=axis_name,
    )  # fmt: skip
    if settings.switch("probability", probability) and processes.are_several(data.devices):
        raise InputError("probability=True needs all of the rows in one process.")
    data, labels = find_classes(y, data, n_classes)
    m, d = data.total_rows, data.rows.n_features
    kernel = kernels.read_kernel(kernel, d)
    primal = linear and (_is_narrow(data.rows) or isinstance(data.rows.X, Sparse) or not fit_bias)
    if isinstance(kernel, kernels.Precomputed):
        _require_symmetric(data)
    if not primal and (devices, axis_name) != (None, None):
        raise InputError("Only a linear SVM with more rows than features takes devices=.")
    if not primal and m > MAX_KERNEL_ROWS:
        raise SizeError(
            f"A kernel SVM takes up to {MAX_KERNEL_ROWS:,} rows. "
            f"Use features.landmarks and the linear kernel."
        )
    k, in_pairs = len(labels), settings.choice("multiclass", multiclass, MULTICLASS) == "one_vs_one"
    n_classifiers = k * (k - 1) // 2 if in_pairs or k == 2 else k
    hardware.require_memory(
        16 * n_classifiers * m,
        f"{n_classifiers:,} classifiers",
        "Use fewer classes, or one_vs_all.",
    )
    whole = devices is None and axis_name is None and _is_narrow(data.rows) and fit_bias
    copies_pairs = not primal or (whole and k >= _MANY_CLASSES)
    usual = 500 if primal else 1000 + data.rows.size // 8
    rounds = settings.count("max_iter", usual if max_iter is None else max_iter)
    plan = (_PrimalPlan if primal else _DualPlan)(
        kernel, settings.number("C", C, strict=True), settings.number("tol", tol, strict=True),
        read_class_weights(class_weight, labels, y), k, multiclass, rounds,
        pair_size(kernel, data.rows, k) if in_pairs and copies_pairs else None,
        max_iter=rounds if primal else rounds * n_classifiers,
    )  # fmt: skip
    model = _support_only(driver.with_fields(_run(plan, data, progress, checkpoint), labels=labels))
    return _calibrated(model, plan, data) if probability else model


def _run(
    plan: "_Plan", data: Data, progress: bool = False, checkpoint: CheckpointPath = None
) -> SVM:
    if not progress and checkpoint is None and (dual := _for_small_pairs(plan, data)):
        model = Runner(dual, data, False, None).run()
        if model.info.converged:
            return driver.with_fields(model, origin=data.origin, columns=data.columns)
    return driver.run(plan, data, progress, checkpoint)


def _for_small_pairs(plan: "_Plan", data: Data) -> "_DualPlan | None":
    """A brief trial of the dual, which solves many small linear problems far sooner if it can."""
    small = isinstance(plan, _PrimalPlan) and 0 < (plan.pair_size or 0) <= WHOLE_ROWS
    if not small or isinstance(data.rows.X, Source) or under_trace(plan, data.rows):
        return None
    dual = _DualPlan(**vars(plan), gives_up=True)
    return dataclasses.replace(dual, rounds=1, max_iter=plan.n_classes**2)


def _is_tall(X: object) -> bool:
    """Whether it is sure to be `_is_narrow` or sparse, and so to be read a block at a time."""
    m, d = (*getattr(X, "shape", ()), 0, 0)[:2]
    return isinstance(m, int) and d <= 4096 and m > 4 * d


def _is_narrow(rows: Rows) -> bool:
    d = rows.n_features
    return not isinstance(rows.X, Sparse) and (d <= 256 or (d <= 4096 and rows.size > 4 * d))


def _calibrated(model: SVM, plan: "_Plan", data: Data) -> SVM:
    """Each row is scored by a machine that did not see it, or the margins would look too sure."""
    rows = data.rows
    folds = calibration.draw_folds(rows, plan.n_classes)

    def rescored(scores: Array, fold: Array | int) -> tuple[Array, None]:
        part = dataclasses.replace(rows, weight=_without_fold(rows.weight, folds, fold))
        fitted = _support_only(_run(plan, dataclasses.replace(data, rows=part)))
        return _scored(fitted._bare(), rows, folds, fold, scores), None

    scores = jnp.zeros((rows.size, model.intercept.shape[-1]))
    if under_trace(model):
        scores = _scored(model._bare(), rows, folds, -1, scores)
        scores = lax.scan(rescored, scores, jnp.arange(calibration.N_FOLDS))[0]
    else:
        if (np.asarray(folds)[np.asarray(rows.weight) > 0] < 0).any():
            scores = _scored(model._bare(), rows, folds, -1, scores)
        for fold in range(calibration.N_FOLDS):
            scores = rescored(scores, fold)[0]
    return dataclasses.replace(model, sigmoids=_sigmoids(plan, rows, scores))


@compiled()
def _without_fold(weight: Array, folds: Array, fold: Array | int) -> Array:
    return jnp.where(folds == fold, 0, weight)


@compiled()
def _scored(model: SVM, rows: Rows, folds: Array, fold: Array | int, scores: Array) -> Array:
    own = rows.map(lambda block: model._scores(block.X), width=model._width())
    return jnp.where(((folds == fold) & (rows.weight > 0))[:, None], own, scores)


@compiled()
def _sigmoids(plan: "_Plan", rows: Rows, scores: Array) -> Array:
    """They are fitted to the rows as they came, and any class weights then multiply the odds."""
    signs = plan._signs()

    def log_odds(rows: Rows) -> Array:
        totals = jnp.zeros(plan.n_classes).at[rows.y].add(rows.weight)
        sides = jnp.maximum(jnp.stack([signs > 0, signs < 0]) @ totals, 1e-30)
        return jnp.log(sides[0]) - jnp.log(sides[1])

    sigmoids = calibration.fit_sigmoids(rows, scores, signs)
    return sigmoids.at[:, 1].add(log_odds(plan.reading(rows)) - log_odds(rows))


def _require_symmetric(data: Data) -> None:
    m, K = data.n_rows, data.rows.X
    if K.shape[1] != m:
        raise InputError(f"A precomputed kernel must be square, and X is {m} by {K.shape[1]}.")
    if not is_traced(K):
        sample = np.flatnonzero(np.ones(m) if data.live is None else data.live)[:: m // 256 + 1]
        corner = np.asarray(K[np.ix_(sample, sample)])
        if np.abs(corner - corner.T).max() > 1e-3 * np.abs(corner).max():
            raise InputError("A precomputed kernel must be symmetric, and X is not.")


def _support_only(model: SVM) -> SVM:
    """Without the rows that do not count, padded so that other fits compile no new prediction."""
    if is_traced(model.coefficients):
        return model
    used = np.flatnonzero(model._used)
    size = padded_size(max(len(used), 1))
    chosen = np.resize(used if len(used) else [0], size)
    vectors, indices = (_rows_of(part, chosen) for part in (model.vectors, model.indices))
    indices = row_indices(chosen) if indices is None else indices
    vectors, indices, coefficients = jax.device_put(
        (vectors, indices, pad_rows(np.asarray(model.coefficients)[used], size))
    )
    return dataclasses.replace(model, vectors=vectors, indices=indices, coefficients=coefficients)


def _rows_of(table: Array | Sparse | None, chosen: NDArray[np.intp]) -> Any:
    if isinstance(table, Sparse):
        n_segments = padded_size(int(np.diff(np.asarray(table.pointers))[chosen].sum()))
        return _in_order(table, chosen.astype(np.int32), n_segments)
    return None if table is None else hardware.in_place(table)[chosen]


_in_order: Any = compiled("n_segments")(Sparse.in_order)


@pytree
class _Plan(Plan):
    kernel: kernels.Kernel
    C: Float[Array, ""]
    tol: Float[Array, ""]
    class_weights: ClassWeights | None
    n_classes: int = static()
    multiclass: str = static()
    rounds: int = static()
    pair_size: int | None = static()

    def reading(self, rows: Rows) -> Rows:
        return with_class_weights(rows, self.class_weights)

    def runs_apart(self, rows: Rows) -> bool:
        return True

    def _signs(self) -> Array:
        return jnp.asarray(class_signs(self.n_classes, self.multiclass), float)

    def _finished(self, rows: Rows, model: SVM, info: Info) -> SVM:
        model = dataclasses.replace(model, info=requiring_two_classes(info, rows, self.n_classes))
        return implicit.no_derivative(model, (rows, self), "An SVM's fit, whose optimum has kinks,")


@pytree
class _DualPlan(_Plan):
    gives_up: bool = static(default=False)

    def prepare(self, rows: Rows) -> tuple[Smo, Array]:
        kernel = self.kernel._for_rows(rows)
        solver = Smo(
            kernel, self.C, self.tol, self._signs(), self.rounds, self.pair_size, self.gives_up,
            KernelMatrix.if_small(kernel, rows),
            rows.X.squared_lengths() if isinstance(rows.X, Sparse) else None,
        )  # fmt: skip
        return solver, jnp.zeros(1)

    def finish(self, rows: Rows, solver: Smo, runs: loop.Run) -> SVM:
        run = take(runs, 0)
        beta, vectors, plane = run.state.coefficients.T, None, None
        if isinstance(self.kernel, kernels.Linear):
            plane = rows.X.T @ beta
        elif isinstance(self.kernel, kernels.Precomputed):
            plane = beta[: rows.n_features]
        elif isinstance(rows.X, Sparse):
            vectors = rows.X
        else:  # a user's kernel may not be finite at the zeros that pad the rows
            indices = jnp.where(rows.weight > 0, jnp.arange(rows.size), rows.weight.argmax())
            vectors = rows.X[indices]
        parts = (vectors, beta, None, plane, run.state.intercept, solver.kernel)
        return self._finished(rows, SVM(*parts, self.multiclass, self.n_classes), run.info())


class _Measured(NamedTuple):
    solver: Primal
    ill_conditioned: Array


@pytree
class _PrimalPlan(_Plan):
    def steps(self, rows: Rows) -> tuple[Step, ...]:
        if not _is_narrow(rows):
            return _PrimalPlan.start_wide, Iterate(), _PrimalPlan.finish
        remeasure = When("ill_conditioned", (_PrimalPlan.remeasure,), "solver")
        return _PrimalPlan.measure, remeasure, _PrimalPlan.start, Iterate(), _PrimalPlan.finish

    def start_wide(self, rows: Rows) -> tuple[Primal, Array]:
        return WidePrimal.for_rows(rows, self.C, self.tol), self._signs()

    def measure(self, rows: Rows) -> _Measured:
        measured = measure_columns(rows, self.C)
        return _Measured(Primal.of(measured, self.C, self.tol), measured.ill_conditioned)

    def remeasure(self, rows: Rows, _: _Measured) -> Primal:
        return Primal.of_dependent_columns(rows, self.C, self.tol)

    def start(self, rows: Rows, measured: _Measured) -> tuple[loop.Solver, Array]:
        size = self.pair_size
        return PrimalInPairs(measured.solver, size) if size else measured.solver, self._signs()

    def finish(self, rows: Rows, solver: loop.Solver, runs: loop.Run) -> SVM:
        state, info = runs.state, driver.combined(jax.vmap(loop.Run.info)(runs))
        code = jnp.where(info.code == Status.MAX_ITER, Status.BADLY_SCALED, info.code)
        own = (state.alpha * state.signs[:, rows.y] * rows.weight[None]).T
        beta, indices = rows.merge_devices(
            (own, None if rows.axis is None else row_indices(rows.numbers())),
            lambda a, b: jax.tree.map(lambda *x: jnp.concatenate(x), a, b),
        )
        plane, intercept = state.params.weights[:, 0].T, state.params.intercept[:, 0]
        model = SVM(
            None, beta, indices, plane, intercept, self.kernel, self.multiclass, self.n_classes
        )
        return self._finished(rows, model, dataclasses.replace(info, code=code))
