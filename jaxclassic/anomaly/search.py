"""The k nearest reference rows to each query, exactly and in bounded memory.

A block of queries meets the reference rows a chunk at a time, and keeps only the least distance in
each small group of them. The k nearest rows must lie in the k nearest groups, whose rows alone are
measured again by differences. With few features, both sets are sorted along a Z-order curve, and a
block skips each leaf of rows whose bounding box is too far, as a k-d tree would.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base.precision import epsilon
from jaxclassic._data.padding import pad_rows
from jaxclassic._linalg.distances import (
    EXPANSION_ROUNDINGS,
    FEW_FEATURES,
    by_differences,
    redo_rows,
)
from jaxclassic._linalg.maxima import top_k

_LEAF, _GROUP = 128, 16  # rows
_MOST_SORTED_FEATURES = 16  # with more, a bounding box seldom rules a leaf out
_FURTHEST = 1e15  # so that squares stay finite
_TOLERANCE = 1e-4  # squared distances that differ by less than this share are a tie
_LAST_KEY = np.iinfo(np.int32).max


class _Groups(NamedTuple):
    """For each query, the nearest groups so far, nearest first."""

    squared: Float[Array, "k+1 n"]
    number: Int[Array, "k+1 n"]


class _Reference(NamedTuple):
    points: Float[Array, "m d"]
    penalty: Float[Array, " m"]  # infinite for a row that does not count, and otherwise 0
    norms: Float[Array, " m"]  # squared, with the penalty
    boxes: tuple[Float[Array, "d leaves"], Float[Array, "d leaves"]] | None  # None to skip no leaf


def arranged(
    points: Float[Array, "m d"], weight: Float[Array, " m"], *others: Array
) -> list[Array]:
    """Reference rows in whole leaves, and in the order that makes a search quickest.

    `others` have a value for each row, and come back in that order too.
    """
    size = -(-len(points) // _LEAF) * _LEAF
    points, weight, *rest = (pad_rows(each, size) for each in (points, weight, *others))
    if points.shape[1] <= _MOST_SORTED_FEATURES and size > 8 * _LEAF:
        order = jnp.argsort(jnp.where(weight > 0, _z_order(points), _LAST_KEY))
        # Neighbours go to different groups of a leaf, so that k groups bound the kth row tightly.
        order = order.reshape(-1, _GROUP, _LEAF // _GROUP).mT.ravel()
        points, weight, *rest = (each[order] for each in (points, weight, *rest))
    return [jnp.where(weight[:, None] > 0, points, 0), weight, *rest]


def nearest(
    points: Float[Array, "m d"], live: Bool[Array, " m"], queries: Float[Array, "n d"], k: int
) -> Int[Array, "n k"]:
    """Indices of `arranged` points, nearest first. Past the live ones they are out of range."""
    points, queries = lax.stop_gradient((points, queries))
    queries = jnp.clip(jnp.nan_to_num(queries), -_FURTHEST, _FURTHEST)
    (n, d), penalty = queries.shape, jnp.where(live, 0, jnp.inf).astype(points.dtype)
    reference = _Reference(points, penalty, jnp.square(points).sum(1) + penalty, None)
    size, chunk = _tiles(n, len(points) // _LEAF, d, k)
    skips = hardware.tuning().scalar_loops and d <= _MOST_SORTED_FEATURES
    order = position = jnp.arange(n)
    if skips and n > size and len(points) > 2 * chunk * _LEAF:
        leaves, dead = points.reshape(-1, _LEAF, d), penalty.reshape(-1, _LEAF, 1)
        reference = reference._replace(boxes=((leaves + dead).min(1).T, (leaves - dead).max(1).T))
        order = jnp.argsort(_z_order(queries))
        position = position.at[order].set(position)
    blocks = queries[jnp.pad(order, (0, -n % size), "edge")].reshape(-1, size, d)
    # Transposed inside the loop, the queries would be read with a stride, a number at a time.
    found, doubtful = lax.map(functools.partial(_search, reference, chunk, k), blocks.mT)
    found, doubtful = found.reshape(-1, k)[position], doubtful.ravel()[position]

    def exactly(some: Array) -> Array:
        closeness, indices = top_k(-by_differences(some, points) - penalty[None], k)
        return jnp.where(closeness > -jnp.inf, indices, len(points))

    batch = max(hardware.block_cells() // points.size, 1)
    return (
        found if d <= FEW_FEATURES else redo_rows(doubtful, exactly, queries, found, min(batch, 8))
    )


def _tiles(n: int, n_leaves: int, d: int, k: int) -> tuple[int, int]:
    """The queries in a block and the leaves in a chunk, whose distances fill the cache."""
    queries, leaves = (64, 8) if d <= FEW_FEATURES else (256, 32) if d <= 64 else (128, 16)
    if not hardware.tuning().scalar_loops:
        queries, leaves = 8192, 128
    queries = min(queries, n, max(hardware.block_cells() // (k * _GROUP * d), 8))
    n_chunks = -(-n_leaves // leaves)
    return queries, -(-n_leaves // n_chunks)


def _search(
    reference: _Reference, chunk: int, k: int, queries: Float[Array, "d n"]
) -> tuple[Array, Array]:
    """One block's neighbours, and whether rounding leaves any of them in doubt."""
    (m, d), n_leaves = reference.points.shape, len(reference.points) // _LEAF
    # Sorted queries lie close together, and measured from among them a product cancels less.
    centre = None if reference.boxes is None else queries[:, queries.shape[1] // 2]
    columns = queries if centre is None else queries - centre[:, None]
    own = jnp.square(columns).sum(0)
    error = (d > FEW_FEATURES) * 2 * EXPANSION_ROUNDINGS * epsilon() * own
    # These zeros vary between devices wherever the queries or the reference rows do.
    zeros = jnp.zeros((k + 1, 1), jnp.int32) * (own > reference.norms[0])[None]
    groups = _Groups(zeros.astype(jnp.float32) + np.inf, zeros + m // _GROUP)

    def merged(groups: _Groups, leaves: Array, least: Array) -> _Groups:
        squared, slots = _smallest(jnp.concatenate([groups.squared, least]), k + 1)
        leaf, group = jnp.divmod(jnp.maximum(slots - (k + 1), 0), _LEAF // _GROUP)
        new = jnp.take(leaves, leaf, mode="clip") * (_LEAF // _GROUP) + group
        old = jnp.take_along_axis(groups.number, slots, 0, mode="clip")
        return _Groups(squared, jnp.where(slots <= k, old, new))

    def visit(leaves: Array, groups: _Groups) -> _Groups:
        """Leaves that are out of range are empty."""
        points = jnp.take(reference.points.reshape(-1, _LEAF, d), leaves, 0, mode="clip")
        points, exact = points.reshape(-1, d), d <= FEW_FEATURES
        added = reference.norms if centre is None and not exact else reference.penalty
        added = jnp.take(
            added.reshape(-1, _LEAF), leaves, 0, mode="fill", fill_value=np.inf
        ).ravel()
        if exact:
            return merged(groups, leaves, _least_by_differences(points, added, queries))
        if centre is not None:
            points = points - centre[None]
            added += jnp.square(points).sum(1)
        return merged(groups, leaves, _least_by_product(points, added, columns) + own[None])

    if reference.boxes is None:
        chunks = jnp.arange(-(-n_leaves // chunk) * chunk, dtype=jnp.int32).reshape(-1, chunk)
        groups = lax.scan(lambda groups, leaves: (visit(leaves, groups), None), groups, chunks)[0]
    else:
        bounds = _distances_to_boxes(*reference.boxes, queries)
        first = (bounds <= bounds.min(0)[None]).any(1)

        def sweep(index: Array, groups: _Groups) -> _Groups:
            """Each query's nearest leaf, and then the others that could hold a nearer row."""
            within = (bounds < (groups.squared[k - 1] + error)[None]).any(1)
            chosen = jnp.where(index == 0, first, within & ~first)
            queue = jnp.nonzero(chosen, size=n_leaves + chunk, fill_value=n_leaves)[0]

            def step(i: Array, groups: _Groups) -> _Groups:
                leaves = lax.dynamic_slice_in_dim(queue.astype(jnp.int32), i * chunk, chunk)
                return visit(leaves, groups)

            return lax.fori_loop(0, -(-chosen.sum() // chunk), step, groups)

        groups = lax.fori_loop(0, 2, sweep, groups)
    found, kth = _within_groups(reference, groups.number[:k].T, queries.T)
    return found, jnp.maximum(groups.squared[k] - error, 0) < kth * (1 - _TOLERANCE)


def _least_by_product(points: Array, norms: Array, columns: Array) -> Float[Array, "groups n"]:
    """The least squared distance from each group to each query, less the query's squared norm."""
    norms = norms.reshape(-1, _GROUP)
    products = (points @ (-2 * columns)).reshape(len(norms), _GROUP, -1)
    return _least(products[:, i] + norms[:, i, None] for i in range(_GROUP))


def _least_by_differences(
    points: Array, penalty: Array, columns: Array
) -> Float[Array, "groups n"]:
    """The least squared distance from each group to each query, which have few features."""
    points, penalty = points.reshape(-1, _GROUP, len(columns)), penalty.reshape(-1, _GROUP)
    return _least(
        _sum_of_squares(points[:, i, j, None] - column[None] for j, column in enumerate(columns))
        + penalty[:, i, None]
        for i in range(_GROUP)
    )


def _distances_to_boxes(low: Array, high: Array, columns: Array) -> Float[Array, "leaves n"]:
    return _sum_of_squares(
        jnp.maximum(jnp.maximum(low[j, :, None] - x[None], x[None] - high[j, :, None]), 0)
        for j, x in enumerate(columns)
    )


def _within_groups(reference: _Reference, numbers: Array, queries: Array) -> tuple[Array, Array]:
    """The nearest rows of each query's k groups, and the kth's squared distance."""
    (n, k), (m, d) = numbers.shape, reference.points.shape
    points = jnp.take(reference.points.reshape(-1, _GROUP, d), numbers, 0, mode="clip")
    penalty = reference.penalty.reshape(-1, _GROUP)
    penalty = jnp.take(penalty, numbers, 0, mode="fill", fill_value=np.inf)
    offsets, few = points - queries[:, None, None], d <= FEW_FEATURES
    squared = _sum_of_squares(jnp.unstack(offsets, axis=3)) if few else jnp.square(offsets).sum(3)
    squared, slots = _smallest((squared + penalty).reshape(n, -1).T, k)
    group, member = jnp.divmod(slots.T, _GROUP)
    found = jnp.take_along_axis(numbers, group, 1, mode="clip") * _GROUP + member
    return jnp.where(jnp.inf > squared.T, found, m), squared[-1]


def _smallest(values: Float[Array, "c n"], k: int) -> tuple[Array, Int[Array, "k n"]]:
    """Each column's k least values, which are squares, and their indices.

    An index replaces a value's last few bits, so each rank costs one vectorised minimum. On a
    CPU that is many times quicker than `top_k`.
    """
    mask = (1 << (len(values) - 1).bit_length()) - 1
    bits = lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)
    keys = jnp.maximum(bits, 0) & ~mask | jnp.arange(len(values), dtype=jnp.int32)[:, None]

    def next_rank(last: Array, _: None) -> tuple[Array, Array]:
        least = jnp.where(keys > last[None], keys, _LAST_KEY).min(0)
        return least, least

    found = lax.scan(next_rank, 0 * keys[0] - 1, length=k)[1]
    return lax.bitcast_convert_type(found & ~mask, jnp.float32), found & mask


def _least(parts: Iterable[Array]) -> Array:
    """A CPU fuses a chain with the work that makes its parts, which it does not for a reduction."""
    return functools.reduce(lambda a, b: lax.select(b < a, b, a), parts)


def _sum_of_squares(parts: Iterable[Array]) -> Array:
    return functools.reduce(lax.add, map(lax.square, parts))


def _z_order(Z: Float[Array, "n d"]) -> Int[Array, " n"]:
    """Each standardised row's position along a Z-order curve (Morton 1966)."""
    Z = Z[:, :10]
    d = Z.shape[1]
    n_bits = min(30 // d, 20)
    cells = ((1 + Z / (1.5 + jnp.abs(Z))) * 2 ** (n_bits - 1)).astype(jnp.int32)
    cells = jnp.minimum(cells, 2**n_bits - 1)
    spread = functools.reduce(jnp.add, ((cells >> bit & 1) << bit * d for bit in range(n_bits)))
    return (spread << jnp.arange(d, dtype=jnp.int32)[None]).sum(1, dtype=jnp.int32)
