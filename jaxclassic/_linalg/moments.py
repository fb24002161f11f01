"""Means, spreads and covariances of weighted rows, safe from overflow and from offsets."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._backend import hardware
from jaxclassic._base.pytree import take
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._data.sparse_products import Term
from jaxclassic._linalg.derivatives import with_derivatives_of

_TILE = 80  # columns; narrower products lose more speed than they save work


class ColumnStatistics(NamedTuple):
    """Where the columns lie. `(x - mean) / unit` is of order 1 at most, so its square is safe."""

    weight: Float[Array, ""]
    mean: Float[Array, " d"]
    unit: Float[Array, " d"]  # a power of two, so dividing by it rounds nothing
    low: Float[Array, " d"]
    high: Float[Array, " d"]

    @property
    def constant(self) -> Array:
        """True for a column with one value."""
        return self.low >= self.high

    def standard(self, X: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """The rows, centred and divided by `unit`."""
        return (X - self.mean[None]) * (1 / self.unit)[None]


class Summary(NamedTuple):
    """Of some rows: each column's part of its mean, and its least and greatest values."""

    mean: Float[Array, " d"]
    low: Float[Array, " d"]
    high: Float[Array, " d"]

    def merge(self, other: "Summary") -> "Summary":
        low, high = jnp.minimum(self.low, other.low), jnp.maximum(self.high, other.high)
        return Summary(self.mean + other.mean, low, high)


def column_statistics(rows: Rows) -> ColumnStatistics:
    """One pass for the mean and the range of each column. Uncentred rows have a mean of 0."""
    weight = rows.total_weight()
    summary = (_of_sparse if isinstance(rows.X, Sparse) else _of_dense)(rows, weight)
    return statistics_from(summary, weight, rows.centred)


def statistics_from(summary: Summary, weight: Array, centred: bool) -> ColumnStatistics:
    """The same, from the summary of all the rows."""
    mean, low, high = summary
    if not centred:
        mean, low, high = jnp.zeros_like(mean), jnp.minimum(low, 0), jnp.maximum(high, 0)
    constant = low >= high
    mean = jnp.where(constant, with_derivatives_of(low, mean), mean)
    unit = power_of_two_below(jnp.where(constant, 1, high / 2 - low / 2))
    return ColumnStatistics(weight, mean, unit, low, high)


def _of_sparse(rows: Rows, weight: Array) -> Summary:
    ranges = Summary(jnp.zeros(()), *rows.X.ranges(rows.weight > 0))
    mean = rows.sum(lambda block: block.weight @ block.X) / weight
    return rows.merge_devices(ranges, Summary.merge)._replace(mean=mean)


def _of_dense(rows: Rows, weight: Array) -> Summary:
    # Most blocks need no masked copies. Under `vmap`, both branches of the choice would run.
    if rows.traced or rows.cells <= hardware.block_cells() // 4:
        return rows.fold(_masked, Summary.merge, weight)
    size = rows.block_size(0)
    if size == rows.size or not rows.at_once(0).unsliced:
        return rows.fold(summary_of, Summary.merge, weight)
    # All the blocks are first taken as unweighted, at once, which spares copying them out of X.
    guesses = _unweighted(rows.X.reshape(-1, size, rows.n_features), weight)

    def corrected(block: Block) -> Summary:
        start = block.number[0] - rows.first
        guess = take(guesses, start // size)

        def masked() -> Summary:
            return _masked(block._replace(X=lax.dynamic_slice_in_dim(rows.X, start, size)), weight)

        return lax.cond(_stands(guess, block), lambda: guess, masked)

    return rows.fold(corrected, Summary.merge)


def summary_of(block: Block, weight: Array) -> Summary:
    """Of a large block, where all the rows have this total `weight`."""
    guess = _unweighted(block.X, weight)
    return lax.cond(_stands(guess, block), lambda: guess, lambda: _masked(block, weight))


def _stands(unweighted: Summary, block: Block) -> Array:
    return (block.weight == 1).all() & jnp.isfinite(unweighted.mean).all()


def _masked(block: Block, weight: Array) -> Summary:
    live, X = block.weight[:, None] > 0, block.X
    low, high = jnp.where(live, X, jnp.inf).min(0), jnp.where(live, X, -jnp.inf).max(0)
    return Summary(((block.weight / weight)[:, None] * X).sum(0), low, high)


def _unweighted(X: Float[Array, "*blocks n d"], weight: Array) -> Summary:
    """Short rows are joined end to end, to fill the vector units."""
    *blocks, n, d = X.shape
    joined = math.gcd(n, 32 if d < 64 else 1)
    long = X.reshape(*blocks, n // joined, joined * d)
    sums, low, high = (
        f(f(long, -2).reshape(*blocks, joined, d), -2) for f in (jnp.sum, jnp.min, jnp.max)
    )
    return Summary(sums / weight, low, high)


def power_of_two_below(x: Array) -> Array:
    """Kept where its reciprocal is a normal number too. Unlike `frexp`, it compiles quickly."""
    limits = jnp.finfo(x.dtype)
    x = jnp.clip(lax.stop_gradient(x), limits.tiny, limits.max / 4)
    if limits.bits <= 32:
        bits = lax.bitcast_convert_type(x, f"int{limits.bits}")
        return lax.bitcast_convert_type(bits >> limits.nmant << limits.nmant, x.dtype)
    # A TPU emulates float64, and cannot show its bits.
    powers = np.ldexp(1.0, np.arange(limits.minexp, limits.maxexp))
    nearest = jnp.take(powers, jnp.rint(jnp.log2(x)).astype(jnp.int32) - limits.minexp, mode="clip")
    return jnp.where(nearest > x, nearest / 2, nearest)


def variances(rows: Rows, stats: ColumnStatistics) -> Float[Array, " d"]:
    """Each column's variance, in the columns' units."""
    if isinstance(rows.X, Sparse):
        squares = entry_sums(
            rows,
            lambda x, mean, factor: jnp.square((x - mean) * factor),
            stats.mean,
            1 / stats.unit,
        )
        absent = jnp.maximum(stats.weight - entry_sums(rows, jnp.ones_like), 0)
        absent = jnp.where((stats.low <= 0) & (stats.high >= 0), absent, 0)
        of_zeros = absent * jnp.square(stats.mean / stats.unit)
        return (squares + of_zeros) / stats.weight

    def of_block(block: Block) -> Array:
        # A reduction adds in a tree, and keeps digits that a product with a vector would lose.
        return (block.weight[:, None] * jnp.square(stats.standard(block.X))).sum(0)

    return rows.sum(of_block) / stats.weight


def entry_sums(rows: Rows, term: Term, *of_columns: Array) -> Float[Array, " d"]:
    """Each column's weighted sum of `term(x, *of_columns)`. Sparse rows skip absent entries."""
    if isinstance(rows.X, Sparse):
        return rows.across_devices(rows.X.weighted_sums(term, rows.weight, *of_columns))

    def of_block(block: Block) -> Array:
        terms = term(block.X, *(each[None] for each in of_columns))
        return block.weight @ terms.astype(block.X.dtype)

    return rows.sum(of_block)


def deviations(rows: Rows, stats: ColumnStatistics) -> Float[Array, " d"]:
    """Each column's standard deviation, or 1 for a constant."""
    return jnp.sqrt(jnp.where(stats.constant, 1, variances(rows, stats))) * stats.unit


def covariance(rows: Rows, stats: ColumnStatistics) -> Float[Array, "d d"]:
    """The covariance, in the columns' units."""
    return second_moments(rows, lambda block: stats.standard(block.X), stats.weight)


def second_moments(rows: Rows, features: Callable[[Block], Array], weight: Array) -> Array:
    """The weighted mean of z zᵀ over the rows, where z is a row of `features(block)`."""

    def of_block(block: Block) -> list[list[Array]]:
        if rows.traced:  # the root of a weight of 0 has no derivative
            return _upper_tiles(features(block), block.weight)
        return _upper_tiles(features(block) * jnp.sqrt(block.weight)[:, None], None)

    return _symmetric(rows.sum(of_block)) / weight


def gram(Z: Float[Array, "n d"], weight: Float[Array, " n"] | None) -> Float[Array, "d d"]:
    """Zᵀ diag(weight) Z. Without weights it needs no second copy of Z."""
    return _symmetric(_upper_tiles(Z, weight))


def gram_of_rows(X: Float[Array, "m d"], centre: Float[Array, " d"]) -> Float[Array, "m m"]:
    """(X - centre)(X - centre)ᵀ, from blocks of columns, so that a wide X is not copied."""
    d, n_blocks = X.shape[1], -(-2 * X.size // hardware.block_cells())
    size = -(-d // n_blocks)

    def tiles(start: Array | int) -> list[list[Array]]:
        first = jnp.minimum(start, d - size)  # the last block overlaps the one before
        block = lax.dynamic_slice_in_dim(X, first, size, 1)
        block -= lax.dynamic_slice_in_dim(centre, first, size)[None]
        return _upper_tiles(jnp.where(first + jnp.arange(size)[None] >= start, block, 0), None, 1)

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(tiles, 0))
    return _symmetric(
        lax.fori_loop(
            0, n_blocks, lambda i, sums: jax.tree.map(jnp.add, sums, tiles(i * size)), zero
        )
    )


def _upper_tiles(Z: Array, weight: Array | None, axis: int = 0) -> list[list[Array]]:
    """The product along `axis`, on and above the diagonal, at little over half of the work."""
    d = Z.shape[1 - axis]
    count = min(hardware.tuning().gram_tiles, max(1, d // _TILE))
    edges = [-(-d * tile // count // 16) * 16 for tile in range(count)] + [d]
    parts = [lax.slice_in_dim(Z, *ends, axis=1 - axis) for ends in itertools.pairwise(edges)]
    # Left to itself, XLA would transpose each part for its products, which is slower.
    lefts = parts = lax.optimization_barrier(parts) if count > 1 else parts
    if weight is not None:
        lefts = [part * jnp.expand_dims(weight, 1 - axis) for part in parts]
    numbers = ((axis,), (axis,)), ((), ())
    return [[lax.dot_general(z, p, numbers) for p in parts[row:]] for row, z in enumerate(lefts)]


def _symmetric(tiles: list[list[Array]]) -> Array:
    strips = [jnp.concatenate(row, 1) for row in tiles]
    d = strips[0].shape[1]
    upper = jnp.concatenate([jnp.pad(strip, ((0, 0), (d - strip.shape[1], 0))) for strip in strips])
    return jnp.triu(upper) + jnp.triu(upper, 1).T
