"""Kernels: pytrees that give the similarity of each row of one block to each row of another."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import epsilon, working_dtype
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._base.status import poison
from jaxclassic._data import settings
from jaxclassic._data.boundary import read_new_rows, read_rows
from jaxclassic._data.frames import by_names, names_down
from jaxclassic._data.rows import Rows
from jaxclassic._data.tables import as_array
from jaxclassic._data.user_input import UserFunction
from jaxclassic._exec.model import deliver
from jaxclassic._linalg import moments
from jaxclassic._linalg.derivatives import with_derivatives_of
from jaxclassic._linalg.distances import EXPANSION_ROUNDINGS, squared_distances
from jaxclassic._linalg.outliers import usual_deviations

__all__ = ["Function", "Gaussian", "Kernel", "Linear", "Polynomial", "Precomputed"]


@pytree
class Kernel:
    """`kernel(A, B)` has a row for each of A and a column for each of B."""

    # Whether the rows may be measured from an origin without changing an SVM.
    shiftable: ClassVar[bool] = False

    def __call__(self, A: Any, B: Any) -> Any:
        """Two single rows give one number.

        >>> import jaxclassic as jc
        >>> print(f"{jc.kernels.Gaussian(sigma=2)([1, 2, 1], [0, 4, -1]):.6f}")
        0.324652
        """
        if _is_one_row(A) and _is_one_row(B):
            B = by_names(B, names_down(A), "B")
            return self(*(x[None] if is_traced(x) else np.asarray(x)[None] for x in (A, B)))[0, 0]
        right = read_rows(B, whole=True, shift=isinstance(self, Gaussian))
        left = read_new_rows(A, right.origin, right.columns, right.rows.n_features)
        hardware.require_memory(
            4 * left.rows.size * right.rows.size, "The matrix", "Use fewer rows."
        )
        table = _table(self._checked(), left.rows, right.rows)
        return deliver(table[:, : right.n_rows], left.n_rows, A)

    def _matrix(self, A: Float[Array, "n d"], B: Float[Array, "k d"]) -> Float[Array, "n k"]:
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
    """exp(-|x - z|² / 2σ²). By default 2σ² is the sum of the columns' variances.

    If far values, such as a code for a missing one, make up over nine tenths of that sum, the
    default is measured without them.

    Args:
        sigma: the width σ, in the columns' units.
    """

    sigma: Any = None

    shiftable: ClassVar[bool] = True

    def _matrix(self, A: Array, B: Array) -> Array:
        shrink = 1 / (2**0.5 * self.sigma)
        a, b = jnp.square(A * shrink).sum(1), jnp.square(B * shrink).sum(1)

        def by_expansion() -> Array:
            product = A @ (2 * shrink * lax.optimization_barrier(B * shrink)).T
            exponent = product - a[:, None] - b[None]
            return jnp.exp(with_derivatives_of(jnp.minimum(exponent, 0), exponent))

        def checked() -> Array:
            return jnp.exp(-squared_distances(A * shrink, B * shrink, 1.0))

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
        usual = usual_deviations(rows, spread)
        largest = lax.stop_gradient(jnp.where(stats.constant.all(), 1, spread.max()))
        swamped = 10 * jnp.square(usual / largest).sum() < jnp.square(spread / largest).sum()
        spread = jnp.where(swamped, usual, spread)
        size = jnp.where(stats.constant.all(), 1, spread.max())
        return type(self)(
            size * jnp.sqrt((jnp.square(spread / size).sum() + stats.constant.all()) / 2)
        )


@stored_as("LinearKernel")
@pytree
class Linear(Kernel):
    """x·z. It suits many features and few rows, or very many rows."""

    shiftable: ClassVar[bool] = True

    def _matrix(self, A: Array, B: Array) -> Array:
        return A @ B.T


@stored_as("PolynomialKernel")
@pytree
class Polynomial(Kernel):
    """(gamma x·z + coef0) ** degree. Standardise the columns first."""

    degree: int = static(default=3)
    gamma: Any = 1.0
    coef0: Any = 1.0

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
    """X is the kernel already: each row holds its similarity to every training row."""

    def _matrix(self, A: Array, B: Array) -> Array:
        if A.shape[1] > len(B):
            raise InputError("A precomputed row needs a column for each training row.")
        return jnp.pad(A, ((0, 0), (0, len(B) - A.shape[1])))


@pytree
class Function(Kernel):
    """Any JAX function of two rows. It should be symmetric and positive semi-definite.

    A model that holds one cannot be saved, since a file holds no code.
    """

    function: Callable[..., Any] = static()

    def _matrix(self, A: Array, B: Array) -> Array:
        against = jax.vmap(self.function, (None, 0))
        return lax.map(
            lambda a: against(a, B), A, batch_size=max(1, hardware.block_cells() // B.size)
        )


def read_kernel(kernel: Any, n_features: int) -> Kernel:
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


def _is_one_row(X: Any) -> bool:
    return (as_array(X, "X").ndim if isinstance(X, list | tuple) else np.ndim(X)) == 1


@compiled()
def _table(kernel: Kernel, left: Rows, right: Rows) -> Array:
    kernel = kernel._for_rows(right)
    return poison(
        left.map(lambda block: kernel._matrix(block.X, right.X), width=right.size), right.fault > 0
    )
