"""Kernels of sparse rows. A few rows at a time are made dense, and multiplied by all the others."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic import kernels
from jaxclassic._backend import hardware
from jaxclassic._data.sparse import SomeRows, Sparse
from jaxclassic._data.sparse_input import stays_sparse
from jaxclassic.svm.kernel_rows import Cache

_CELLS_PER_ENTRY = 32  # with fewer, a product of two dense matrices is quicker


def suits_sparse_kernel(kernel: object, X: object) -> bool:
    return getattr(kernel, "_reads_sparse", False) and stays_sparse(X, _CELLS_PER_ENTRY)


class SparseKernel(NamedTuple):
    """The similarities of some points to the rows of X."""

    kernel: kernels.Kernel
    X: Sparse

    def new_cache(self) -> Cache:
        """It has whole rows of the kernel, so that every pair of classes can share it."""
        return Cache.empty(len(self.X), len(self.X) + self._chunk(), self._chunk())

    def rows(
        self, chosen: Int[Array, " n"], needed: Bool[Array, " n"], among: Array, cache: Cache
    ) -> tuple[Float[Array, "n among"], Cache]:
        """K[chosen, among], whose rows are right only where they are `needed`."""
        size, slots = self._chunk(), cache.slot[chosen]
        missing = needed & (cache.owner[slots] != chosen)
        queue = jnp.pad(jnp.argsort(~missing), (0, size)).astype(jnp.int32)
        everywhere = len(among) == len(self.X)

        def compute(chunk: Array, carry: tuple[Array, Cache]) -> tuple[Array, Cache]:
            (K, cache), used = carry, chunk * size + jnp.arange(size) < missing.sum()
            places = lax.dynamic_slice_in_dim(queue, chunk * size, size)
            indices = jnp.where(used, chosen[places], len(self.X))
            new = self.kernel._matrix(self.X, SomeRows(self.X, indices, self.X.squared_lengths()))
            own = new if everywhere else new[among]
            K = K.at[jnp.where(used, places, len(K))].set(own.T, mode="drop")
            return K, cache.storing(new, chosen[places], used)

        K = cache.rows[slots] if everywhere else cache.rows[slots[:, None], among[None]]
        return lax.fori_loop(0, -(-missing.sum() // size), compute, (K, cache))

    def expansion(
        self, points: Array | Sparse | SomeRows, coefficients: Float[Array, "m p"]
    ) -> Array:
        """K(points, X) @ coefficients."""
        if not isinstance(points, Sparse):
            return self.kernel._matrix(self.X, points).T @ coefficients
        lengths, size = points.squared_lengths(), hardware.halved(len(points), self._chunk())

        def of_chunk(start: Array) -> Array:
            own = SomeRows(points, start + jnp.arange(size, dtype=jnp.int32), lengths)
            return self.expansion(own, coefficients)

        return lax.collapse(lax.map(of_chunk, jnp.arange(0, len(points), size, jnp.int32)), 0, 2)

    def _chunk(self) -> int:
        return min(hardware.tuning().kernel_rows, len(self.X))
