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
    length, n_longer = jnp.divmod(jnp.maximum(rows.count(), len(stratum)), len(stratum))
    offset = (random.bits(None, stratum) >> 1).astype(jnp.int32) % (length + (stratum < n_longer))
    return rows_of_rank(rows, stratum * length + jnp.minimum(stratum, n_longer) + offset)


def rows_of_rank(rows: Rows, wanted: Int[Array, " n"]) -> tuple[Rows, Int[Array, " n"]]:
    """The same for the rows with these of `ranks_of`."""
    ranks = ranks_of(rows)
    mine = (wanted > ranks[0] - (rows.weight[0] > 0)) & (wanted <= ranks[-1])
    indices = jnp.where(mine, jnp.searchsorted(ranks, wanted), rows.size).astype(jnp.int32)
    block = rows.take(jnp.minimum(indices, rows.size - 1))
    X, weight = jnp.where(mine[:, None], block.X, 0), jnp.where(mine, block.weight, 0)
    return rows_of(*rows.across_devices((X, weight))), indices


def ranks_of(rows: Rows) -> Int[Array, " m"]:
    """Each row's place among those of positive weight on all devices. Others repeat the last."""
    seen = jnp.cumsum(rows.weight > 0, dtype=jnp.int32)
    if rows.axis is not None:
        devices, own = jnp.arange(rows.n_devices), lax.axis_index(rows.axis)
        seen += rows.across_devices(jnp.where(devices > own, seen[-1], 0))[own]
    return seen - 1


def rows_of(X: Array | Sparse, weight: Array) -> Rows:
    """Rows that a program has made for itself, on one device."""
    return Rows(X, weight, jnp.int32(0), jnp.int32(0))
