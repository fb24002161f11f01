"""Each row's nearest centre. Nearly all of the time of K-means is spent here."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import repair
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sparse import Sparse, squared_lengths
from jaxclassic._linalg.distances import EXPANSION_ROUNDINGS, by_differences, redo_rows

_MAX_UNROLLED_FEATURES = 8
_UNROLLED_TERMS = 256  # more than this in one kernel compiles slowly
_MAX_UNROLLED_CENTRES = 24


class Nearest(NamedTuple):
    """A tie goes to the lower number."""

    label: Int[Array, " n"]
    first: Float[Array, " n"]  # the squared distance to it
    second: Float[Array, " n"]  # and to the runner-up


class Expansion(NamedTuple):
    """Squared distances as |x|² + (|c|² - 2x·c)."""

    length: Float[Array, " n"]
    product: Float[Array, "k n"]  # -2x·c, with the rows along the axis that vector units run on
    bias: Float[Array, " k"]

    @staticmethod
    def of(X: Array, centers: Array, active: Array | None, length: Array | None) -> "Expansion":
        bias = jnp.square(centers).sum(1) + _barred(centers, active)
        few = len(centers) <= _MAX_UNROLLED_CENTRES
        product = (-2 * centers) @ X.T if few else (X @ (-2 * centers).T).T
        return Expansion(squared_lengths(X) if length is None else length, product, bias)

    @property
    def rest(self) -> Float[Array, "n k"]:
        return self.product.T + self.bias[None]


def expansion_error(length: Array, squared: Array) -> Array:
    """How far off a squared distance by the expansion may be."""
    return 2 * EXPANSION_ROUNDINGS * epsilon() * (length + squared)


def nearest(
    X: Float[Array, "n d"],
    centers: Float[Array, "k d"],
    active: Bool[Array, " k"] | None = None,
    checked: bool = True,
    unroll: bool = True,
    expansion: Expansion | None = None,
) -> Nearest:
    """Search the `active` centres. If `checked`, cancellation never decides a label."""
    if unroll and not isinstance(X, Sparse) and is_unrolled(*centers.shape):
        return _by_coordinates(X, centers, _barred(centers, active))
    expansion = expansion or Expansion.of(X, centers, active, None)
    length, product, bias = expansion
    if len(centers) <= _MAX_UNROLLED_CENTRES and hardware.tuning().scalar_loops and len(X) >= 512:
        label, *lowest = _running_two_lowest(map(jnp.add, product, bias))
    else:
        label, *lowest = _two_lowest(expansion.rest)
    found = Nearest(label, *(jnp.maximum(value + length, 0) for value in lowest))
    if not checked:
        return found
    doubtful = _is_doubtful(found, length)
    if isinstance(X, Sparse):
        return repair(doubtful.any(), lambda _: _exactly(X, centers, active), found)
    return redo_rows(doubtful, lambda rows: _exactly(rows, centers, active), X, found)


def label_all(rows: Rows, centers: Array, active: Array) -> Int[Array, " m"]:
    """The same for all the rows. It redoes the doubtful ones after the pass and not in each block,
    where an accelerator would wait to hear of them."""

    def roughly(block: Block) -> tuple[Array, Array]:
        found = nearest(block.X, centers, active, checked=False)
        return found.label, _is_doubtful(found, squared_lengths(block.X)) & (block.weight > 0)

    def again(block: Block, indices: Array, label: Array) -> Array:
        return label.at[indices].set(_exactly(block.X, centers, active).label, mode="drop")

    label, doubtful = rows.map(roughly, width=len(centers))
    return rows.visit(doubtful, again, label, max(256, rows.size // 4096))


def _is_doubtful(found: Nearest, length: Array) -> Bool[Array, " n"]:
    error = expansion_error(length, found.first)
    # An error that is a few roundings of the distance itself would be made by differences too.
    return (found.second - found.first < 2 * error) & (error > 64 * epsilon() * found.first)


def _exactly(X: Array | Sparse, centers: Array, active: Array | None) -> Nearest:
    squared = (
        X.squared_differences(centers) if isinstance(X, Sparse) else by_differences(X, centers)
    )
    return _two_lowest(squared + _barred(centers, active)[None])


def label_new_rows(X: Float[Array, "n d"], centers: Float[Array, "k d"]) -> Int[Array, " n"]:
    """Each row's nearest centre, or -1, even if it is so far out that its distances round alike."""
    found = nearest(X, centers)
    label = jnp.where(jnp.isfinite(found.first) & jnp.isfinite(centers).all(), found.label, -1)
    if isinstance(X, Sparse) or not is_unrolled(*centers.shape):
        return label  # the expansion compares distances without the row's own length

    def by_excess(label: Array) -> Array:
        # |x - c|² - |x - a|², where the centre a is among the nearest.
        anchor = jnp.take(centers, label, 0, mode="clip")[:, None]
        steps = centers[None] - anchor
        excess = (steps * (steps - 2 * (X[:, None] - anchor))).sum(2)
        return jnp.where(label < 0, label, excess.argmin(1).astype(label.dtype))

    gaps = jnp.square(centers[:, None] - centers[None]).sum(2)
    reach = jnp.sqrt(1e-3 / epsilon() * gaps.min(where=gaps > 0, initial=jnp.inf))
    extent = jnp.minimum(2 * jnp.abs(centers).max(), 10 * reach)
    return repair(~(jnp.abs(X).max() <= reach + extent), by_excess, label)


def is_unrolled(k: int, d: int) -> bool:
    """Whether the search is one kernel over the rows, which writes no table of distances."""
    return d <= _MAX_UNROLLED_FEATURES and k * d <= _UNROLLED_TERMS


def _barred(centers: Array, active: Array | None) -> Array:
    zeros = jnp.zeros(len(centers), centers.dtype)
    return zeros if active is None else jnp.where(active, zeros, jnp.inf)


def _by_coordinates(X: Array, centers: Array, barred: Array) -> Nearest:
    columns, centers = lax.optimization_barrier((X.T, centers + barred[:, None]))

    def to_center(j: int) -> Array:
        terms = (lax.square(columns[i] - centers[j, i]) for i in range(X.shape[1]))
        return functools.reduce(lax.add, terms)

    return _running_two_lowest(map(to_center, range(len(centers))))


def _running_two_lowest(candidates: Iterator[Array]) -> Nearest:
    """Unrolled, so that a CPU runs its vectors along the rows and keeps all else in registers."""
    first = next(candidates)
    label, second = jnp.zeros(len(first), jnp.int32), jnp.full_like(first, jnp.inf)
    for j, squared in enumerate(candidates, 1):
        # A selection is one instruction. A minimum takes three, to pass on a NaN.
        nearer = squared < first
        second = jnp.where(nearer, first, jnp.where(squared < second, squared, second))
        label, first = jnp.where(nearer, j, label), jnp.where(nearer, squared, first)
    return Nearest(label, first, second)


def _two_lowest(table: Float[Array, "n k"]) -> Nearest:
    if not hardware.tuning().scalar_loops:
        return _two_lowest_in_one_pass(table)
    # On a CPU, three float minima are several times quicker than one argmin.
    # Without the barrier, it would convert a counter to a float for each entry.
    number = lax.optimization_barrier(lax.iota(table.dtype, table.shape[1]))[None]
    first = table.min(1)
    label = jnp.where(table == first[:, None], number, table.shape[1] - 1).min(1)
    second = jnp.where(number == label[:, None], jnp.inf, table).min(1)
    return Nearest(label.astype(jnp.int32), first, second)


def _two_lowest_in_one_pass(table: Float[Array, "n k"]) -> Nearest:
    def merged(a: Nearest, b: Nearest) -> Nearest:
        wins = (a.first < b.first) | ((a.first == b.first) & (a.label < b.label))
        second = lax.min(lax.max(a.first, b.first), lax.min(a.second, b.second))
        return Nearest(lax.select(wins, a.label, b.label), lax.min(a.first, b.first), second)

    number, far = lax.broadcasted_iota(jnp.int32, table.shape, 1), table.dtype.type(jnp.inf)
    each = Nearest(number, table, jnp.full_like(table, far))
    return lax.reduce(each, Nearest(jnp.int32(table.shape[1] - 1), far, far), merged, [1])
