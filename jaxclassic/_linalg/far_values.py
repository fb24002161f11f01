"""What a column's ordinary values look like, when far ones such as 99999999 set its variance.

These compare pairs of sampled rows, so they need no centre that a far value could move.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._base import random
from jaxclassic._base.precision import epsilon
from jaxclassic._data.rows import Rows
from jaxclassic._linalg.moments import ColumnStatistics

_MOST_CONSTANTS = 2**12  # a short table compiles sooner than a hash does, and a long one later


def sample_of(rows: Rows, size: int) -> Rows:
    """Up to `size` of each device's rows, in memory: one at random from each stretch."""
    if rows.size <= size and isinstance(rows.X, jax.Array) and rows.view is None:
        return rows
    block = rows.take(_one_from_each_stretch(rows.size, min(size, rows.size)))
    return dataclasses.replace(
        rows, X=block.X, y=block.y, weight=block.weight, per_row=None, view=None
    )


def _one_from_each_stretch(n_rows: int, size: int) -> Array:
    if size <= _MOST_CONSTANTS:
        edges = np.linspace(0, n_rows, size + 1).astype(np.int32)
        return jnp.asarray(np.random.default_rng(0).integers(edges[:-1], edges[1:], dtype=np.int32))
    (length, n_longer), stretch = divmod(n_rows, size), jnp.arange(size, dtype=jnp.int32)
    offset = (random.bits(None, stretch) % length).astype(jnp.int32)
    return stretch * length + jnp.minimum(stretch, n_longer) + offset


class Gaps(NamedTuple):
    """How each column differs between two rows, for each of k weightings of the rows."""

    # A mean of the gaps that are not 0, which the small ones decide. It is 0 if there are none.
    typical: Float[Array, "k d"]
    share: Float[Array, "k d"]  # of the weight, in the pairs that differ


def gaps(sample: Rows, weight: Float[Array, "k n"]) -> Gaps:
    """Between the halves of a sample, since neighbours in a sorted table are alike.

    A pair weighs as much as its lighter row.
    """
    half = sample.size // 2
    gap = jnp.abs(sample.X[:half] - sample.X[half : 2 * half])
    paired = jnp.minimum(weight[:, :half], weight[:, half : 2 * half])
    roots, mass, total = sample.across_devices(
        (paired @ jnp.where(gap > 0, lax.rsqrt(gap), 0), paired @ (1.0 * (gap > 0)), weight.sum(1))
    )
    typical = jnp.where(roots > 0, jnp.square(mass / roots), 0)
    return Gaps(typical, 2 * mass / jnp.where(total > 0, total, 1)[:, None])


def ordinary_spread(rows: Rows) -> Float[Array, ""]:
    """About the range of most of the targets' distinct values; infinite if a sample has just one.

    However many rows hold a code, it is one value, and so leaves the median spacing alone.
    """
    sample = sample_of(dataclasses.replace(rows, X=rows.y, view=None), 128)
    y = jnp.where(sample.weight[:, None] > 0, sample.y, jnp.nan).sort(0)
    spacing, size = jnp.diff(y, axis=0), jnp.nan_to_num(jnp.abs(y))
    # Equal targets that were computed in different ways differ by rounding.
    real = spacing > 8 * epsilon() * size[1:] + 1e-11 * size.max(0, keepdims=True)
    count = real.sum(0, keepdims=True)
    median = jnp.take_along_axis(
        jnp.where(real, spacing, 0).sort(0),
        len(real) - (count + 1) // 2,
        0,
        mode="fill",
        fill_value=0,
    )
    spread = rows.merge_devices((count * median).max(), jnp.maximum)
    return jnp.where(spread > 0, spread, jnp.inf)


def ordinary_values(
    sample: Rows, weight: Float[Array, " n"], gap: Float[Array, " d"]
) -> Float[Array, " d"]:
    """Each column's mean over the rows that differ from their partner by at most `gap`.

    Two sentinels do not differ. A column without such rows gets its plain weighted mean.
    """
    apart = jnp.abs(sample.X - jnp.roll(sample.X, sample.size // 2, 0))
    counted = weight[:, None] * jnp.where((apart > 0) & (apart <= gap[None]), 1, 1e-12)
    total, mass = sample.across_devices(((counted * sample.X).sum(0), counted.sum(0)))
    return total / jnp.where(mass > 0, mass, 1)


def hidden_variance(
    rows: Rows, stats: ColumnStatistics, relations: Float[Array, "d r"], rounding: float
) -> Float[Array, " r"]:
    """The variance of each relation among ordinary rows, where it only seemed to hold.

    Beside 99999999 the ordinary values are rounding, so a column with that code seems to be a
    multiple of its indicator. A true relation holds for small values too, to their own `rounding`.
    """
    sample = sample_of(rows, 4096)
    extreme = (stats.low[None] == sample.X) | (stats.high[None] == sample.X)
    # Rows with a sentinel go together, so that the ordinary ones are paired with each other.
    rank = extreme.sum(1) + random.uniform(None, jnp.arange(sample.size))
    order = jnp.argsort(jnp.where(sample.weight > 0, rank, jnp.inf))
    X, extreme, live = sample.X[order] / stats.unit[None], extreme[order], sample.weight[order] > 0
    change = X[1:] - X[:-1]
    size = jnp.where(extreme[1:] & (change == 0), 0, jnp.abs(X[1:]) + jnp.abs(X[:-1]))
    allowed = (0.1 * jnp.abs(change) + rounding * size) @ jnp.abs(relations)
    residual = change @ relations
    tested = live[1:, None] & (residual != 0)
    broken = tested & (jnp.abs(residual) > allowed)
    squares, n_broken, n_pairs = sample.across_devices(
        (jnp.square(jnp.where(broken, residual, 0)).sum(0), broken.sum(0), live.sum())
    )
    return jnp.where(n_broken > n_pairs // 1000, squares / (2 * n_pairs), 0)
