"""The change in every row's score, from the kernel rows of the few points that moved."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic import kernels
from jaxclassic._backend import hardware
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sparse import Sparse

WHOLE_ROWS = 1024  # up to this many are one working set
_MAX_CACHE_CELLS = 2**28
_MIN_CACHED_FEATURES = 48  # below this, a kernel row is computed as quickly as it is read


class Cache(NamedTuple):
    """A ring of kernel rows."""

    rows: Float[Array, "slots m"]
    owner: Int[Array, " slots"]
    slot: Int[Array, " m"]  # where a row was last put; `owner` says whether it is still there
    next: Int[Array, ""]

    @staticmethod
    def empty(n_rows: int, wanted: int, least: int) -> "Cache":
        slots = max(min(wanted, _MAX_CACHE_CELLS // n_rows), least)
        owner, slot = jnp.full(slots, -1, jnp.int32), jnp.zeros(n_rows, jnp.int32)
        return Cache(jnp.zeros((slots, n_rows)), owner, slot, jnp.int32(0))

    def storing(self, K: Float[Array, "m n"], indices: Array, used: Array) -> "Cache":
        """With the columns of K, of which the first are `used`, as the rows of `indices`."""
        start = jnp.where(self.next + len(indices) > len(self.owner), 0, self.next)
        slots = start + jnp.arange(len(indices), dtype=jnp.int32)
        return Cache(
            lax.dynamic_update_slice_in_dim(self.rows, K.T, start, 0),
            lax.dynamic_update_slice_in_dim(self.owner, jnp.where(used, indices, -1), start, 0),
            self.slot.at[jnp.where(used, indices, len(self.slot))].set(slots, mode="drop"),
            start + used.sum(dtype=jnp.int32),
        )

    def emptied(self, condition: Array) -> "Cache":
        owner, start = jnp.where(condition, -1, self.owner), jnp.where(condition, 0, self.next)
        return self._replace(owner=owner, next=start)


class KernelMatrix(NamedTuple):
    """The whole kernel of a few long rows, which every round of every classifier then shares."""

    values: Float[Array, "m m"]

    @staticmethod
    def if_small(kernel: kernels.Kernel, rows: Rows) -> "KernelMatrix | None":
        costly = rows.n_features >= _MIN_CACHED_FEATURES and not isinstance(rows.X, Sparse)
        if isinstance(kernel, kernels.Precomputed) or not costly or rows.size > WHOLE_ROWS:
            return None
        return KernelMatrix(kernel._matrix(rows.X, rows.X))

    def _matrix(self, A: Int[Array, "n 1"], B: Int[Array, "k 1"]) -> Float[Array, "n k"]:
        return jnp.take(jnp.take(self.values, A[:, 0], 0, mode="clip"), B[:, 0], 1, mode="clip")


def is_cached(kernel: kernels.Kernel, rows: Rows) -> bool:
    computed = not isinstance(kernel, kernels.Linear | kernels.Precomputed)
    # An accelerator computes hundreds of rows in the time that it would take to look up a few.
    costly = rows.n_features >= _MIN_CACHED_FEATURES and hardware.tuning().scalar_loops
    return computed and costly and rows.size > WHOLE_ROWS


def new_cache(kernel: kernels.Kernel, rows: Rows) -> Cache | None:
    if not is_cached(kernel, rows):
        return None
    return Cache.empty(rows.size, rows.size * 3 // 4, _chunk(rows))


def kernel_times(
    kernel: kernels.Kernel, rows: Rows, chosen: Array, step: Array, cache: Cache | None
) -> tuple[Float[Array, " m"], Cache | None]:
    """K[:, chosen] @ step."""
    if isinstance(kernel, kernels.Linear):
        return rows.X @ (step @ rows.take(chosen).X), cache
    total, size = jnp.zeros(rows.size), min(_chunk(rows), len(chosen))
    if cache is not None:
        total, step = _from_cache(cache, chosen, step)
    order = jnp.argsort(step == 0)
    queue, steps = (jnp.pad(x[order], (0, size)) for x in (chosen, step))

    def compute(chunk: Array, carry: tuple[Array, Cache | None]) -> tuple[Array, Cache | None]:
        indices, moves = (lax.dynamic_slice_in_dim(x, chunk * size, size) for x in (queue, steps))
        indices = jnp.where(moves != 0, indices, indices[0])
        points, (total, cache) = rows.take(indices).X, carry

        def of_block(block: Block) -> Array:
            return kernel._matrix(block.X, points) @ moves

        if cache is None:
            return total + rows.map(of_block, width=4 * size), None
        K = kernel._matrix(rows.X, points)
        return total + K @ moves, cache.storing(K, indices, moves != 0)

    # The hits are read before the ring is written, or XLA would copy it.
    n_chunks = -(-(step != 0).sum() // size) * (total[0] == total[0])
    return lax.fori_loop(0, n_chunks, compute, (total, cache))


def _from_cache(cache: Cache, chosen: Array, step: Array) -> tuple[Array, Array]:
    """The part of the product that the cache holds, and the steps that are left."""
    slots = jnp.take(cache.slot, chosen, mode="clip")
    hit = (step != 0) & (cache.owner[slots] == chosen)
    order = jnp.argsort(~hit)
    indices, moves = slots[order], step[order]

    def add(i: Array, total: Array) -> Array:
        return total + moves[i] * cache.rows[indices[i]]

    return lax.fori_loop(0, hit.sum(), add, jnp.zeros(len(cache.slot))), jnp.where(hit, 0, step)


def _chunk(rows: Rows) -> int:
    return min(hardware.tuning().kernel_rows, rows.size)
