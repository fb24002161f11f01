"""Kernels: pytrees that give the similarity of each row of one block to each row of another."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import epsilon, working_dtype
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._base.status import nan_if
from jaxclassic._data import settings
from jaxclassic._data.boundary import read_new_rows, read_rows
from jaxclassic._data.frames import by_names, names_down
from jaxclassic._data.rows import Rows
from jaxclassic._data.sparse import Sparse, squared_lengths
from jaxclassic._data.tables import as_array
from jaxclassic._data.user_input import UserFunction
from jaxclassic._exec.prediction import deliver
from jaxclassic._linalg import moments
from jaxclassic._linalg.derivatives import with_derivatives_of
from jaxclassic._linalg.distances import EXPANSION_ROUNDINGS, squared_distances
from jaxclassic._linalg.outliers import usual_deviations

__all__ = ["Function", "Gaussian", "Kernel", "Linear", "Polynomial", "Precomputed"]


@pytree
class Kernel:
    """The base of the kernels, which `svm.fit` and `features.landmarks` take.

    Call one as `kernel(A, B)` for the similarities of two sets of rows. To define your own, use
    `Function`.
    """

    # Whether the rows may be measured from an origin without changing an SVM.
    shiftable: ClassVar[bool] = False
    # Whether `_matrix` takes `Sparse` rows as A, and then `SomeRows` as B too.
    _reads_sparse: ClassVar[bool] = False

    def __call__(self, A: ArrayLike, B: ArrayLike) -> Array | np.ndarray:
        """Compute the similarity of each row of A to each row of B.

        Args:
            A: rows of shape (n, features), or a single row.
            B: rows of shape (k, features), or a single row. A default width is measured on these.

        Returns:
            A matrix of shape (n, k), or one number for two single rows.

        Raises:
            InputError: if the columns differ, a value is NaN, or a setting is out of range.
            SizeError: if the matrix would not fit in memory.

        Example:
            >>> import jaxclassic as jc
            >>> print(f"{jc.kernels.Gaussian(sigma=2)([1, 2, 1], [0, 4, -1]):.6f}")
            0.324652
        """
        if _is_one_row(A) and _is_one_row(B):
            B = by_names(B, names_down(A), "B")
            rows = (jnp.asarray(x) if is_traced(x) else np.asarray(x) for x in (A, B))
            return self(*(row[None] for row in rows))[0, 0]
        right = read_rows(B, whole=True, shift=isinstance(self, Gaussian))
        left = read_new_rows(A, right.origin, right.columns, right.rows.n_features)
        hardware.require_memory(
            4 * left.rows.size * right.rows.size, "The matrix", "Use fewer rows."
        )
        table = _kernel_matrix(self._checked(), left.rows, right.rows)
        return deliver(table[:, : right.n_rows], left.n_rows, A)

    def _matrix(self, A: Any, B: Any) -> Float[Array, "n k"]:
        raise NotImplementedError

    def _checked(self) -> Self:
        """With its settings checked, and as arrays."""
        return self

    def _for_rows(self, rows: Rows) -> Self:
        """With the settings that default to something of the data."""
        return self

    def __repr__(self) -> str:
        fields = (f"{field.name}={getattr(self, field.name)}" for field in dataclasses.fields(self))
        return f"{type(self).__name__}({', '.join(fields)})"


@stored_as("GaussianKernel")
@pytree
class Gaussian(Kernel):
    """The Gaussian, or radial basis function, kernel: `exp(-|x - z|² / 2σ²)`.

    Args:
        sigma: the width σ, in the columns' units. By default 2σ² is the sum of the columns'
            variances. If far values, such as a code for a missing one, make up over nine tenths of
            that sum, it is measured without them.

    Example:
        >>> import jaxclassic as jc
        >>> print(f"{jc.kernels.Gaussian(sigma=2)([1, 2, 1], [0, 4, -1]):.6f}")
        0.324652
    """

    sigma: settings.Scalar | None = None

    shiftable: ClassVar[bool] = True
    _reads_sparse: ClassVar[bool] = True

    def _matrix(self, A: Any, B: Any) -> Array:
        assert self.sigma is not None  # `_for_rows` has set it
        scale = 1 / (2**0.5 * self.sigma)
        sparse = isinstance(A, Sparse)  # then a scaled copy of B would cost more than the product
        a, b = (
            squared_lengths(X) * scale**2 if sparse else squared_lengths(X * scale) for X in (A, B)
        )

        def by_expansion() -> Array:
            if sparse:
                product = 2 * scale**2 * (A @ B.T)
            else:
                product = A @ (2 * scale * lax.optimization_barrier(B * scale)).T
            exponent = product - a[:, None] - b[None]
            return jnp.exp(with_derivatives_of(jnp.minimum(exponent, 0), exponent))

        def checked() -> Array:
            if sparse:
                return jnp.exp(-squared_distances(A, B.T.T, scale**-2) * scale**2)
            return jnp.exp(-squared_distances(A * scale, B * scale, 1.0))

        # Only close rows count, and they can cancel only if both are long.
        error = 2 * EXPANSION_ROUNDINGS * epsilon() * jnp.minimum(a.max(), b.max())
        return lax.cond(error < epsilon() ** 0.5, by_expansion, checked)

    def _checked(self) -> Self:
        return (
            self
            if self.sigma is None
            else type(self)(settings.number("sigma", self.sigma, strict=True))
        )

    def _for_rows(self, rows: Rows) -> Self:
        if self.sigma is not None:
            return self
        stats = moments.column_statistics(rows)
        spread = jnp.where(stats.constant, 0, moments.deviations(rows, stats))
        trimmed = usual_deviations(rows, spread)
        largest = lax.stop_gradient(jnp.where(stats.constant.all(), 1, spread.max()))
        dominated = 10 * jnp.square(trimmed / largest).sum() < jnp.square(spread / largest).sum()
        spread = jnp.where(dominated, trimmed, spread)
        size = jnp.where(stats.constant.all(), 1, spread.max())
        return type(self)(
            size * jnp.sqrt((jnp.square(spread / size).sum() + stats.constant.all()) / 2)
        )


@stored_as("LinearKernel")
@pytree
class Linear(Kernel):
    """The dot product x·z. It suits many features and few rows, or very many rows.

    Example:
        >>> import jaxclassic as jc
        >>> float(jc.kernels.Linear()([1, 2], [3, 1]))
        5.0
    """

    shiftable: ClassVar[bool] = True

    def _matrix(self, A: Array, B: Array) -> Array:
        return A @ B.T


@stored_as("PolynomialKernel")
@pytree
class Polynomial(Kernel):
    """The polynomial kernel, `(gamma x·z + coef0) ** degree`. Standardise the columns first.

    Args:
        degree: the power, a positive integer.
        gamma: the positive factor of the dot product.
        coef0: the constant term. At 0, only products of exactly `degree` columns count.

    Example:
        >>> import jaxclassic as jc
        >>> float(jc.kernels.Polynomial(degree=2)([1, 2], [3, 1]))
        36.0
    """

    degree: int = static(default=3)
    gamma: settings.Scalar = 1.0
    coef0: settings.Scalar = 1.0

    _reads_sparse: ClassVar[bool] = True

    def _matrix(self, A: Array, B: Array) -> Array:
        return (self.gamma * (A @ B.T) + self.coef0) ** self.degree

    def _checked(self) -> Self:
        gamma, coef0 = (
            settings.number("gamma", self.gamma, strict=True),
            settings.number("coef0", self.coef0, low=-np.inf),
        )
        return type(self)(settings.count("degree", self.degree), gamma, coef0)


@stored_as("PrecomputedKernel")
@pytree
class Precomputed(Kernel):
    """Says that X already holds each row's similarity to every training row.

    Fit on a square matrix, and predict from one of new rows by training rows.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> model = jc.svm.fit(X @ X.T, y, kernel=jc.kernels.Precomputed())
        >>> print(model.predict(X[:1] @ X.T))
        ['setosa']
    """

    def _matrix(self, A: Array, B: Array) -> Array:
        if A.shape[1] > len(B):
            raise InputError("A precomputed row needs a column for each training row.")
        return jnp.pad(A, ((0, 0), (0, len(B) - A.shape[1])))


@pytree
class Function(Kernel):
    """A kernel from your own function.

    A model that holds one cannot be saved, since a file holds no code.

    Args:
        function: a JAX function from two rows to one number. It should be symmetric and positive
            semi-definite.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> import jax.numpy as jnp
        >>> intersection = jc.kernels.Function(lambda x, z: jnp.minimum(x, z).sum())
        >>> float(intersection([1, 2], [3, 1]))
        2.0
    """

    function: Callable[[Array, Array], Array] = static()

    def _matrix(self, A: Array, B: Array) -> Array:
        against = jax.vmap(self.function, (None, 0))
        return lax.map(
            lambda a: against(a, B), A, batch_size=max(1, hardware.block_cells() // B.size)
        )


def read_kernel(kernel: object, n_features: int) -> Kernel:
    """A kernel with checked settings, from a kernel or a function of two rows."""
    if isinstance(kernel, type) or not callable(kernel):
        raise InputError(
            f"kernel must be like kernels.Gaussian(), or a function of two rows; not {kernel!r}."
        )
    if isinstance(kernel, Kernel) and not isinstance(kernel, Function):
        return kernel._checked()
    row = np.ones(n_features, working_dtype())
    try:
        function = UserFunction.of(getattr(kernel, "function", kernel), row, row)
    except TypeError as error:  # which JAX also raises if the function calls NumPy
        raise InputError(
            f"The kernel must take two rows, and compute with jax.numpy. It raised: {error}"
        ) from error
    if getattr(function.result, "shape", None) != ():
        raise InputError(f"The kernel must return one number for two rows, not {function.result}.")
    return Function(function)


def _is_one_row(X: ArrayLike) -> bool:
    return (as_array(X, "X").ndim if isinstance(X, list | tuple) else np.ndim(X)) == 1


@compiled()
def _kernel_matrix(kernel: Kernel, left: Rows, right: Rows) -> Array:
    kernel = kernel._for_rows(right)
    return nan_if(
        left.map(lambda block: kernel._matrix(block.X, right.X), width=right.size), right.fault > 0
    )
