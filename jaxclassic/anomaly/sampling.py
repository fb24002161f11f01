"""A sample of the rows that is the same however they are padded or sharded."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxclassic._base import random
from jaxclassic._data.rows import Rows
from jaxclassic._data.sparse import Sparse


def sample_rows(rows: Rows, size: int) -> tuple[Rows, Int[Array, " n"]]:
    """Up to `size` rows of positive weight, one from each stratum, and then any padding.

    Every device gets them all, with the indices of its own. The other indices are out of range.
    """
    stratum = jnp.arange(min(rows.size * rows.n_devices, size), dtype=jnp.int32)
    seen = jnp.cumsum(rows.weight > 0, dtype=jnp.int32)
    count = rows.across_devices(seen[-1])
    length, n_longer = jnp.divmod(jnp.maximum(count, len(stratum)), len(stratum))
    offset = (random.bits(None, stratum) >> 1).astype(jnp.int32) % (length + (stratum < n_longer))
    rank = stratum * length + jnp.minimum(stratum, n_longer) + offset
    if rows.axis is not None:
        devices, own = jnp.arange(rows.n_devices), lax.axis_index(rows.axis)
        rank -= rows.across_devices(jnp.where(devices > own, seen[-1], 0))[own]
    mine = (rank >= 0) & (rank < seen[-1])
    indices = jnp.where(mine, jnp.searchsorted(seen, rank + 1), rows.size).astype(jnp.int32)
    block = rows.take(jnp.minimum(indices, rows.size - 1))
    X, weight = jnp.where(mine[:, None], block.X, 0), jnp.where(mine, block.weight, 0)
    return rows_of(*rows.across_devices((X, weight))), indices


def rows_of(X: Array | Sparse, weight: Array) -> Rows:
    """Rows that a program has made for itself, on one device."""
    return Rows(X, weight, jnp.int32(0), jnp.int32(0))
