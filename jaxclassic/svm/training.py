"""`fit`: the host boundary, and the plans that the driver runs."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclassic import kernels
from jaxclassic._core import driver, hardware, implicit, loop, processes, settings
from jaxclassic._core.boundary import Data, pad_rows, read_rows
from jaxclassic._core.checkpoints import Place
from jaxclassic._core.class_weights import ClassWeights, class_totals, read_class_weights
from jaxclassic._core.devices import Devices
from jaxclassic._core.errors import InputError, SizeError
from jaxclassic._core.labels import find_classes
from jaxclassic._core.pytree import is_traced, pytree, static, take
from jaxclassic._core.rows import Rows, padded_size
from jaxclassic._core.status import Info, Status
from jaxclassic.svm.model import MULTICLASS, SVM, class_signs, row_places
from jaxclassic.svm.primal import Primal
from jaxclassic.svm.smo import Smo

MAX_KERNEL_ROWS = 1_000_000


@processes.together
def fit(
    X: Any,
    y: Any,
    *,
    C: settings.Scalar = 1.0,
    kernel: Any = None,
    multiclass: str = "one_vs_one",
    class_weight: Any = None,
    n_classes: int | None = None,
    sample_weight: Any = None,
    max_iter: int | None = None,
    tol: settings.Scalar = 1e-3,
    progress: bool = False,
    checkpoint: Place = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> SVM:
    """Solve the soft-margin problem. `jax.vmap` over `C` and the kernel fits a whole grid.

    Args:
        kernel: `kernels.Gaussian()` by default, another of `kernels`, or a JAX function of two
            rows. Kernels mix the columns, so standardise those that are in different units.
        multiclass: "one_vs_one", as in LIBSVM, or "one_vs_all", as in the course.
        class_weight: "balanced", or a factor on C for each class, by label or in order.
        n_classes: needed if `y` is traced; its labels are then 0 to `n_classes - 1`.
        max_iter: the most rounds for each classifier.
        tol: how far any row's margin may be from the optimality conditions.
        devices, axis_name: for the linear kernel, with more rows than features.

    >>> import jaxclassic as jc
    >>> X, y = jc.datasets.load_iris()
    >>> model = jc.svm.fit(X, y, C=10, kernel=jc.kernels.Gaussian(sigma=1))
    >>> print(model.predict([[6.5, 3.0, 5.5, 2.0]]), (model.predict(X) == y).sum())
    ['virginica'] 147
    """
    kernel = kernels.Gaussian() if kernel is None else kernel
    data = read_rows(
        X,
        sample_weight,
        shift=getattr(kernel, "shiftable", False),
        devices=devices,
        axis_name=axis_name,
    )
    data, labels = find_classes(y, data, n_classes)
    (m, d), kernel = (
        (data.total_rows, data.rows.n_features),
        kernels.read_kernel(kernel, data.rows.n_features),
    )
    primal = isinstance(kernel, kernels.Linear) and (
        d <= 256 or (d <= 4096 and data.rows.size > 4 * d)
    )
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
    usual = 500 if primal else 1000 + data.rows.size // 8
    rounds = settings.count("max_iter", usual if max_iter is None else max_iter)
    plan = (_PrimalPlan if primal else _DualPlan)(
        kernel, settings.number("C", C, strict=True), settings.number("tol", tol, strict=True),
        read_class_weights(class_weight, labels), len(labels), multiclass, rounds,
        max_iter=rounds if primal else rounds * n_classifiers,
    )  # fmt: skip
    model = driver.with_fields(driver.iterate(plan, data, progress, checkpoint), labels=labels)
    return model if is_traced(model) else _support_only(model)


def _require_symmetric(data: Data) -> None:
    m, K = data.n_rows, data.rows.X
    if K.shape[1] != m:
        raise InputError(f"A precomputed kernel must be square, and X is {m} by {K.shape[1]}.")
    if not is_traced(K):
        sample = np.flatnonzero(np.ones(m) if data.live is None else data.live)[:: m // 256 + 1]
        corner = np.asarray(K)[sample][:, sample]
        if np.abs(corner - corner.T).max() > 1e-3 * np.abs(corner).max():
            raise InputError("A precomputed kernel must be symmetric, and X is not.")


def _support_only(model: SVM) -> SVM:
    """Without the rows that do not count, padded so that other fits compile no new prediction."""
    used = np.flatnonzero(model._used)
    size = padded_size(max(len(used), 1))
    kept = jax.tree.map(
        lambda leaf: np.asarray(leaf)[np.resize(used if len(used) else [0], size)],
        (model.vectors, model.places),
    )
    vectors, places, coefficients = jax.device_put(
        (*kept, pad_rows(np.asarray(model.coefficients)[used], size))
    )
    return dataclasses.replace(model, vectors=vectors, places=places, coefficients=coefficients)


@pytree
class _Plan(loop.Plan):
    kernel: kernels.Kernel
    C: Float[Array, ""]
    tol: Float[Array, ""]
    class_weights: ClassWeights | None
    n_classes: int = static()
    multiclass: str = static()
    rounds: int = static()

    def reading(self, rows: Rows) -> Rows:
        return rows if self.class_weights is None else self.class_weights.apply(rows)

    def runs_lanes_apart(self, rows: Rows) -> bool:
        return True

    def _signs(self) -> Array:
        return jnp.asarray(class_signs(self.n_classes, self.multiclass), float)

    def _model(self, rows: Rows, info: Info, *parts: Any) -> SVM:
        present = (class_totals(rows, self.n_classes) > 0).sum()
        info = dataclasses.replace(info, code=jnp.where(present < 2, Status.ONE_CLASS, info.code))
        vectors, beta, places, plane, level, kernel = parts
        model = SVM(
            vectors, beta, places, plane, level, kernel, self.multiclass, self.n_classes, info=info
        )
        return implicit.no_derivative(model, (rows, self), "An SVM's fit, whose optimum has kinks,")


@pytree
class _DualPlan(_Plan):
    def prepare(self, rows: Rows) -> tuple[Smo, Any]:
        return Smo(
            self.kernel._for_rows(rows), self.C, self.tol, self._signs(), self.rounds
        ), jnp.zeros(1)

    def finish(self, rows: Rows, solver: Smo, runs: loop.Run) -> SVM:
        run = take(runs, 0)
        beta, vectors, plane = run.state.coefficients.T, None, None
        if isinstance(self.kernel, kernels.Linear):
            plane = rows.X.T @ beta
        elif isinstance(self.kernel, kernels.Precomputed):
            plane = beta[: rows.n_features]
        else:  # a user's kernel may not be finite at the zeros that pad the rows
            vectors = rows.X[
                jnp.where(rows.weight > 0, jnp.arange(rows.size), rows.weight.argmax())
            ]
        return self._model(
            rows,
            run.info(),
            vectors,
            beta,
            row_places(rows.size),
            plane,
            run.state.level,
            solver.kernel,
        )


@pytree
class _PrimalPlan(_Plan):
    def prepare(self, rows: Rows) -> tuple[Primal, Any]:
        return Primal.of(rows, self.C, self.tol), self._signs()

    def finish(self, rows: Rows, solver: Primal, runs: loop.Run) -> SVM:
        state, info = runs.state, driver.combined(jax.vmap(loop.Run.info)(runs))
        info = dataclasses.replace(
            info, code=jnp.where(info.code == Status.MAX_ITER, Status.BADLY_SCALED, info.code)
        )
        own = (
            (state.alpha * state.signs[:, rows.y] * rows.weight[None]).T,
            row_places(rows.size, rows.first),
        )
        beta, places = rows.merge_devices(
            own, lambda a, b: jax.tree.map(lambda *x: jnp.concatenate(x), a, b)
        )
        return self._model(
            rows,
            info,
            None,
            beta,
            places,
            state.params.weights[:, 0].T,
            state.params.level[:, 0],
            self.kernel,
        )
