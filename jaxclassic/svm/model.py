"""The fitted machine, and its objective."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike, NDArray

from jaxclassic import kernels
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._base.trainable import hold, in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.frames import names_across, names_down
from jaxclassic._data.labels import Labels
from jaxclassic._data.origin import bias_from_zero, origin_of_points
from jaxclassic._data.rows import Block
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec.model import Classifier, best_index
from jaxclassic._linalg.costs import probabilities
from jaxclassic.svm.calibration import coupled
from jaxclassic.svm.sparse import SparseKernel

# A kernel, or a function of two rows.
KernelLike = kernels.Kernel | Callable[[Array, Array], Array]

MULTICLASS = ("one_vs_one", "one_vs_all")
_INDEX_BASE = 2**16


@stored_as("SVM")
@pytree
class SVM(Classifier):
    """One binary classifier, or several that share their support vectors.

    `fit` and `from_params` make one.

    Attributes:
        kernel: the kernel, with the settings that the fit chose from the data.
        multiclass: "one_vs_one" or "one_vs_all".
        n_classes: the number of classes.
        info: how the fit ended, or None for given parameters.
    """

    vectors: Any  # n by d, dense or sparse, from the origin; None where `plane` stands for them
    coefficients: Float[Array, "n p"]  # y α, for each classifier; 0 for padding
    # Each vector's row, in two parts that a float holds exactly. None if vector i is row i.
    indices: Float[Array, "n 2"] | None
    plane: Float[Array, "d p"] | None  # for the linear and the precomputed kernel
    intercept: Float[Array, " p"]
    kernel: kernels.Kernel
    multiclass: str = static()
    n_classes: int = static()
    sigmoids: Float[Array, "p 2"] | None = None  # from each classifier's score to its log odds

    _constants = ("indices", "kernel", "sigmoids")

    @property
    @in_own_precision
    def weights(self) -> Float[Array, " d *p"]:
        """The linear kernel's weights, of shape (d,), or (d, classifiers) for over two classes.

        With any other kernel it raises `AttributeError`.
        """
        if self.plane is None or not isinstance(self.kernel, kernels.Linear):
            raise AttributeError("Only an SVM with the linear kernel has weights.")
        return self._squeezed(self.plane)

    @property
    @in_own_precision
    def bias(self) -> Float[Array, " *p"]:
        """The bias: a scalar, or one for each classifier if there are over two classes."""
        return self._squeezed(
            self.intercept
            if self.plane is None
            else bias_from_zero(self.intercept, self.plane, self.origin)
        )

    @property
    def support(self) -> NDArray[np.intp]:
        """The indices of the training rows that are support vectors."""
        if self.indices is None:
            return np.flatnonzero(self._used)
        return np.asarray(self.indices, int)[self._used] @ [_INDEX_BASE, 1]

    @property
    def dual_coefficients(self) -> NDArray[np.floating]:
        """Each support vector's y α, with a column for each classifier if there are several."""
        return self._squeezed(np.asarray(self.coefficients)[self._used])

    @property
    def n_features(self) -> int:
        """The number of columns that the machine reads."""
        return self.plane.shape[-2] if self.plane is not None else self.vectors.shape[-1]

    def decision_function(self, X: Features) -> AnyArray:
        """Score each class, so that the highest score is that of the class that the margins pick.

        Args:
            X: rows with the columns that the model was fitted to.

        Returns:
            For two classes, the second's score f(x) in each row. For more, an array of rows by
            `classes`, which under one-vs-one is each class's votes plus a fraction that breaks
            ties.

        Raises:
            InputError: if X has a missing value or the wrong columns.
        """
        return self._per_row(SVM._class_scores, X)

    def classifier_scores(self, X: Features) -> AnyArray:
        """Compute f(x) for each of the binary classifiers.

        Args:
            X: rows with the columns that the model was fitted to.

        Returns:
            An array of rows by classifiers. One-vs-one scores class 1 against 0, then 2 against 0,
            and so on.

        Raises:
            InputError: if X has a missing value or the wrong columns.
        """
        return self._per_row(SVM._scores, X)

    @property
    def predict_proba(self) -> Callable[[Features], AnyArray]:
        """The method `predict_proba(X)`, which gives probabilities as rows by `classes`.

        Only a fit with `probability=True` has it. Otherwise it raises `AttributeError`.
        """
        if self.sigmoids is None:
            raise AttributeError("This SVM has no predict_proba. Fit it with probability=True.")
        return functools.partial(self._per_row, SVM._probabilities)

    def predict_index(self, X: Features) -> AnyArray:
        """Predict each row's class as an index, which works under a trace for any labels.

        Args:
            X: rows with the columns that the model was fitted to.

        Returns:
            Each row's index in `classes`. Under a trace, a NaN score gives -1.

        Raises:
            InputError: if X has a missing value or the wrong columns.
        """
        return self._per_row(SVM._index, X)

    @property
    def _used(self) -> NDArray[np.bool_]:
        return np.any(np.asarray(self.coefficients), axis=1)

    def _squeezed(self, values: AnyArray) -> Any:
        return values[..., 0] if self.n_classes == 2 else values

    def _width(self) -> int:
        n_vectors = 0 if self.vectors is None else len(self.vectors)
        # The cost of packing long vectors for a product is spread over a larger block.
        return self.intercept.size + n_vectors // (4 if self.n_features > 128 else 1)

    def _summary(self) -> dict[str, object]:
        return {
            **super()._summary(),
            "kernel": type(self.kernel).__name__,
            "n_support": int(self._used.sum()),
        }

    def _scores(self, X: Array | Sparse) -> Float[Array, "n p"]:
        if self.plane is not None:
            return X @ self.plane + self.intercept[None]
        if isinstance(self.vectors, Sparse):
            kernel = SparseKernel(self.kernel, self.vectors.with_lengths())
            return kernel.expansion(X, self.coefficients) + self.intercept[None]
        return self.kernel._matrix(X, self.vectors) @ self.coefficients + self.intercept[None]

    def _class_scores(self, X: Array) -> Array:
        scores, k = self._scores(X), self.n_classes
        if k == 2 or self.multiclass == "one_vs_all":
            return self._squeezed(scores)
        signs = class_signs(k, self.multiclass).astype(scores.dtype)
        votes = (jnp.where(scores > 0, 1.0, -1.0) @ signs + (k - 1)) / 2
        # As in LIBSVM, a tie goes to the earlier class. The margins only order one class's rows.
        return votes + (0.4 * jnp.tanh(scores @ signs / k) - np.arange(k)[None]) / k

    def _probabilities(self, X: Array) -> Array:
        assert self.sigmoids is not None
        log_odds = self._scores(X) * self.sigmoids[None, :, 0] + self.sigmoids[None, :, 1]
        if self.n_classes == 2 or self.multiclass == "one_vs_all":
            return probabilities(log_odds, softmax=False)
        return coupled(log_odds, class_signs(self.n_classes, self.multiclass))

    def _reads_sparse(self) -> bool:
        linear = self.plane is not None and isinstance(self.kernel, kernels.Linear)
        return linear or isinstance(self.vectors, Sparse)

    def _index(self, X: Array) -> Array:
        if self.sigmoids is not None:
            return best_index(self._probabilities(X))
        scores = self._class_scores(X)
        return best_index(jnp.stack([0 * scores, scores], 1) if scores.ndim == 1 else scores)

    def _hinges(self, block: Block) -> Array:
        signs = jnp.asarray(class_signs(self.n_classes, self.multiclass)).T[block.y]
        return jnp.maximum(jnp.abs(signs) - signs * self._scores(block.X), 0).sum(1)

    @staticmethod
    def from_params(
        weights: ArrayLike,
        bias: ArrayLike = 0.0,
        *,
        vectors: ArrayLike | None = None,
        kernel: KernelLike | None = None,
        classes: ArrayLike | None = None,
    ) -> "SVM":
        """Build a machine from known weights, on the features or on a kernel's similarities.

        Args:
            weights: a weight for each feature, or for each of `vectors`. For over two classes it
                has a column for each class against the rest.
            bias: one number, or one for each column of `weights`.
            vectors: the support vectors, as rows.
            kernel: their kernel, with all of its settings. Without both, the machine is linear.
            classes: the labels in order. By default they are 0, 1, ...

        Returns:
            An `SVM`.

        Raises:
            InputError: if the shapes disagree, or the kernel lacks a setting.

        Example:
            >>> import jaxclassic as jc
            >>> model = jc.svm.from_params([1, 1], -3, classes=["below", "above"])
            >>> model.predict([[1, 1], [2, 2]]).tolist()
            ['below', 'above']
        """
        table, intercept = (
            jnp.asarray(settings.parameter("weights", weights)),
            settings.parameter("bias", bias),
        )
        if (
            table.ndim not in (1, 2)
            or table.shape[1:] in ((1,), (2,))
            or intercept.shape not in ((), table.shape[1:])
        ):
            raise InputError(
                f"weights must have shape (n,), or (n, K) for over two classes; not {table.shape}."
            )
        table = table.reshape(len(table), -1)
        intercept, k = jnp.broadcast_to(intercept, table.shape[1:]), max(2, table.shape[1])
        labels = Labels.given(classes, k)
        columns = names_down(weights) if vectors is None else names_across(vectors)
        if vectors is None and kernel is None:
            parts = (None, table[:0], jnp.zeros((0, 2)), table, intercept, kernels.Linear())
            return hold(SVM(*parts, "one_vs_all", k, labels=labels, columns=columns))
        points = settings.parameter("vectors", vectors, np.float64)
        if points.ndim != 2 or len(points) != len(table) or getattr(kernel, "sigma", 1) is None:
            raise InputError(
                "Pass a vector for each weight, and a kernel with all of its settings."
            )
        origin = origin_of_points(points) if isinstance(kernel, kernels.Gaussian) else None
        offsets = jnp.asarray(points, float) if origin is None else origin.measure(points)
        checked, origin = jax.device_put((kernels.read_kernel(kernel, points.shape[1]), origin))
        expansion = (offsets, table, None, None, intercept, checked)
        return hold(SVM(*expansion, "one_vs_all", k, labels=labels, origin=origin, columns=columns))


from_params = SVM.from_params


@in_own_precision
def loss(
    model: SVM,
    X: Features,
    y: ArrayLike,
    l2: settings.Scalar = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Compute the mean hinge loss on m rows, plus `l2 / 2m * |w|²`.

    With `l2=1/C` it is the fit's objective divided by C m. Several classifiers' losses add up.

    Args:
        model: an `SVM`.
        X: the rows.
        y: their labels.
        l2: the penalty on the squared length of the weights.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        A scalar, which is differentiable in the model.

    Raises:
        InputError: if X has a missing value, a label is unknown, or `l2` is given for a precomputed
            kernel.

    Example:
        >>> import jaxclassic as jc
        >>> float(jc.svm.loss(jc.svm.from_params([1, 1], -3), [[1, 1], [2, 1.5]], [0, 1]))
        0.25
    """
    settings.fitted(model, SVM)
    cost, m = model._mean_cost(SVM._hinges, model._labels.encode(y, model._read(X, sample_weight)))
    l2 = settings.number("l2", l2)
    if not is_traced(l2) and l2 == 0:
        return cost
    if isinstance(model.kernel, kernels.Precomputed):
        raise InputError(
            "|w|² needs the training kernel, which this model lacks. See info.objective."
        )
    return cost + l2 / (2 * m) * _squared_length(model._bare())


def class_signs(n_classes: int, multiclass: str) -> NDArray[np.int8]:
    """For each classifier and class: 1, -1, or 0 if it is left out."""
    identity = np.eye(n_classes, dtype=np.int8)
    if multiclass == "one_vs_all" and n_classes > 2:
        return 2 * identity - 1
    first, second = np.triu_indices(n_classes, 1)
    return identity[second] - identity[first]


def row_indices(numbers: Array | NDArray[np.intp]) -> Float[Array, "n 2"]:
    xp = numbers.__array_namespace__()
    return xp.stack(divmod(numbers, _INDEX_BASE), 1).astype(working_dtype())


@compiled()
def _squared_length(model: SVM) -> Array:
    if model.plane is not None:
        return jnp.square(model.plane).sum()
    if isinstance(model.vectors, Sparse):
        scores = model._scores(model.vectors)
    else:
        scores = lax.map(lambda x: model._scores(x[None])[0], model.vectors, batch_size=256)
    return ((scores - model.intercept[None]) * model.coefficients).sum()
