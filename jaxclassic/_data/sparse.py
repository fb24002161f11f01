"""Sparse rows, as one more kind of block. They multiply, shift and scale as an array does."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32
from numpy.typing import NDArray

from jaxclassic._backend import hardware
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data.rows import Rows, padded_size
from jaxclassic._data.sources import Source
from jaxclassic._data.sparse_products import (
    ByColumns,
    Chunk,
    Pattern,
    Reduction,
    Term,
    chunk_size,
    merged,
    neutral,
    of_entries,
    over_chunks,
    product,
    sum_by_rows,
)

_FEW_BLOCKS = 16  # each one adds a dense result, and may square all of the values


@stored_as("SparseRows")
@pytree
class Sparse(Source):
    """Rows from `first` on of `stored * factor + offset`. A value of 0 is no entry."""

    values: Float[Array, "segments length"]
    columns: UInt32[Array, "segments length"]
    rows: UInt32[Array, " segments"]
    pointers: Int[Array, " m+1"]  # each row's first segment
    first: Int[Array, ""]
    factor: Float[Array, " d"] | None = None
    offset: Float[Array, " d"] | None = None
    lengths: Float[Array, " m"] | None = None  # squared, of all the rows, if they are often needed
    by_columns: ByColumns | None = None  # only of all the rows, with their first values

    __array_ufunc__ = None  # so that NumPy leaves `array @ X` to this class

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.values.dtype

    @property
    def cells(self) -> int:
        return self.values.size + self.shape[1]

    @property
    def T(self) -> "_Transposed":
        return _Transposed(self)

    def most_rows(self, width: int) -> int:
        room = max(self.values.size, self.shape[1] * width, 4 * hardware.block_cells())
        if self.by_columns is not None and len(self) * width <= room:
            return len(self)
        return min(max(len(self) // _FEW_BLOCKS, self.shape[1], 2**16), room // max(width, 1))

    def block(self, start: Array | int, weight: Array) -> Self:
        shape = (len(weight), self.shape[1])
        kept = self.by_columns if shape == self.shape else None
        return dataclasses.replace(self, shape=shape, first=self.first + start, by_columns=kept)

    def take(self, indices: Array, weight: Array) -> Array:
        """Dense rows, at the cost of a pass over the entries."""
        slot = self._slots(indices := jnp.minimum(indices, len(self) - 1))
        return self._filled(len(indices), lambda rows: slot[rows])[slot[indices]]

    def dense(self) -> Float[Array, "n d"]:
        return self._filled(len(self), lambda rows: rows)

    def _slots(self, indices: Array) -> Array:
        count = len(indices)
        return jnp.full(len(self) + 1, count).at[indices].set(jnp.arange(count), mode="drop")

    def __matmul__(self, W: Float[Array, " d *k"]) -> Float[Array, " n *k"]:
        table = W.reshape(len(W), -1).astype(self.dtype)
        scaled = table if self.factor is None else table * self.factor[:, None]
        result = product("rows", self._pattern(), self.shape, self.values, scaled, self.by_columns)
        if self.offset is not None:
            result += self.offset[None] @ table
        return result.reshape(len(self), *W.shape[1:])

    def __rmatmul__(self, R: Float[Array, "*k n"]) -> Float[Array, "*k d"]:
        return (self.T @ R.T).T

    def __sub__(self, row: Float[Array, "1 d"]) -> Self:
        offset = -row[0] if self.offset is None else self.offset - row[0]
        return dataclasses.replace(self, offset=offset, lengths=None)

    def __mul__(self, row: Float[Array, "1 d"]) -> Self:
        return dataclasses.replace(
            self,
            factor=row[0] if self.factor is None else self.factor * row[0],
            offset=None if self.offset is None else self.offset * row[0],
            lengths=None,
        )

    def __truediv__(self, row: Float[Array, "1 d"]) -> Self:
        return self * (1 / row)

    def with_values(self, values: Float[Array, "segments length"]) -> Self:
        """Other values in the places of the entries, with no factor or offset."""
        values = jnp.where(self.values != 0, values, 0).astype(self.dtype)
        return self._holding(values, factor=None, offset=None)

    def of_column(self, vector: Float[Array, " d"]) -> Float[Array, "segments length"]:
        """Each entry's element of `vector`."""
        return vector.at[self.columns].get(mode="promise_in_bounds")

    def of_row(self, vector: Array) -> Array:
        """The same by rows, with one column."""
        return jnp.take(vector, self.rows.astype(jnp.int32) - self.first, mode="clip")[:, None]

    def scaled_values(self) -> Float[Array, "segments length"]:
        return self.values if self.factor is None else self.values * self.of_column(self.factor)

    def with_lengths(self) -> Self:
        return dataclasses.replace(self, lengths=self.squared_lengths())

    def squared_lengths(self) -> Float[Array, " n"]:
        if self.lengths is not None:
            return lax.dynamic_slice_in_dim(self.lengths, self.first, len(self))
        values, offset = self.scaled_values(), self.offset
        squares = values * (values if offset is None else values + 2 * self.of_column(offset))
        lengths = self.with_values(squares) @ jnp.ones(self.shape[1], self.dtype)
        return lengths if offset is None else jnp.maximum(lengths + offset @ offset, 0)

    def squared_differences(self, points: Float[Array, "k d"]) -> Float[Array, "n k"]:
        """|x - p|² for each row and point, with no cancellation. It has no derivative."""
        X, points = lax.stop_gradient((self, points))
        points = (points if X.offset is None else points - X.offset[None]).T

        def term(value: Array, coordinate: Array) -> Array:
            return jnp.where(value != 0, jnp.square(value - coordinate), 0)

        at_entries = sum_by_rows(X._pattern(), X.shape, X.scaled_values(), points, term)
        # The other columns add |p|² less the entries' part of it, which exact sums leave whole.
        parts = jnp.concatenate(_summable_parts(jnp.square(points)), 1)
        elsewhere = parts.sum(0)[None] - X.with_values(jnp.ones(())) @ parts
        large, middling, small = jnp.split(elsewhere, 3, 1)
        return at_entries + jnp.maximum(large + middling + small, 0)

    def counts(self, live: Bool[Array, " n"]) -> Int[Array, " d"]:
        """How many of the `live` rows have an entry in each column."""
        return self._reduced("add", lambda _, live: live.astype(jnp.int32), live)

    def ranges(self, live: Bool[Array, " n"]) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
        """Each column's lowest and highest value among the `live` rows, for stored values."""
        X = lax.stop_gradient(self)
        start = jnp.where(X.counts(live) < live.sum(), 0, -jnp.inf).astype(self.dtype)

        def most(sign: int) -> Array:
            found = X._reduced("max", lambda x, live: jnp.where(live, sign * x, -jnp.inf), live)
            return jnp.maximum(start, found)

        return 0 - most(-1), most(1)

    def weighted_sums(self, term: Term, weight: Array, *of_columns: Array) -> Float[Array, " d"]:
        """Each column's sum of `term(value, *of_columns)` over its entries, with rows weighted."""
        if self.by_columns is None:
            return weight @ self.with_values(term(self.values, *map(self.of_column, of_columns)))
        return self._reduced("add", lambda x, w, *own: w * term(x, *own), weight, *of_columns)

    def _reduced(self, how: Reduction, term: Term, of_rows: Array, *of_columns: Array) -> Array:
        if self.by_columns is not None:
            return self.by_columns.reduce(how, term, self.shape[1], of_rows, of_columns)
        terms = term(self.values, self.of_row(of_rows), *map(self.of_column, of_columns))
        terms = of_entries(how, self.values, terms)
        return merged(how, neutral(how, self.shape[1], terms.dtype), self.columns, terms)

    def on_rows(self, chosen: Bool[Array, " n"]) -> Self:
        """With no entries in the other rows, so that a product takes no time over them."""
        kept = self.of_row(chosen)[:, 0] & (jnp.arange(len(self.rows)) < self.pointers[-1])
        before = jnp.concatenate([jnp.zeros(1, jnp.int32), jnp.cumsum(kept, dtype=jnp.int32)])
        places = jnp.where(kept, before[:-1], len(kept))
        order = (
            jnp.full_like(places, len(kept))
            .at[places]
            .set(lax.iota(places.dtype, len(kept)), mode="drop")
        )
        rows = jnp.take(self.rows, order, mode="fill", fill_value=len(self) - 1)
        return self._with_segments(order, rows, before[self.pointers])

    def in_order(self, order: Int[Array, " n"], n_segments: int | None = None) -> Self:
        """These rows, which have no more segments than `n_segments`, or than all the rows."""
        counts, segments = jnp.diff(self.pointers)[order], jnp.arange(n_segments or len(self.rows))
        pointers = jnp.pad(jnp.cumsum(counts, dtype=jnp.int32), (1, 0))
        rows = jnp.repeat(jnp.arange(len(order)), counts, total_repeat_length=len(segments))
        sources = jnp.asarray(self.pointers)[order[rows]] + segments - pointers[rows]
        sources = jnp.where(segments < pointers[-1], sources, len(self.rows))
        chosen = self._with_segments(sources, rows.astype(jnp.uint32), pointers)
        return dataclasses.replace(chosen, shape=(len(order), self.shape[1]))

    def _with_segments(self, indices: Array, rows: Array, pointers: Array) -> Self:
        """An index that is out of range gives an empty one."""
        values, columns = (
            jnp.take(part, indices, 0, mode="fill", fill_value=0)
            for part in (self.values, self.columns)
        )
        return self._holding(values, columns=columns, rows=rows, pointers=pointers)

    def _holding(self, values: Array, **fields: Any) -> Self:
        """Other entries, and so nothing that was derived from the old ones."""
        return dataclasses.replace(self, values=values, lengths=None, by_columns=None, **fields)

    def on_columns(self, kept: NDArray[np.intp]) -> Self:
        """Some columns of concrete rows."""
        index = np.full(self.shape[1], -1)
        index[kept] = np.arange(len(kept))
        columns = index[self.columns]
        values: Any = np.where(columns < 0, 0, self.values)
        factor, offset = jax.tree.map(lambda each: each[kept], (self.factor, self.offset))
        return self._holding(
            values, shape=(len(self), len(kept)), columns=columns.clip(0).astype(np.uint32),
            factor=factor, offset=offset,
        )  # fmt: skip

    def shards(self, count: int) -> Self:
        """Concrete rows in `count` equal parts, along a new first axis."""
        size = len(self) // count
        edges = np.asarray(self.pointers)[::size]
        room = padded_size(int(np.diff(edges).max()))

        def cut(array: AnyArray, filler: int) -> Any:
            parts = np.full((count, room, *array.shape[1:]), filler, array.dtype)
            for part, own in zip(parts, np.split(np.asarray(array), edges[1:]), strict=False):
                part[: len(own)] = own
            return parts

        ends = np.arange(count)[:, None] * size + np.arange(size + 1)[None]
        pointers, first = np.asarray(self.pointers)[ends] - edges[:-1, None], np.zeros(count, "i4")
        return self._holding(
            cut(self.values, 0), shape=(size, self.shape[1]), columns=cut(self.columns, 0),
            rows=cut(self.rows % size, size - 1), pointers=pointers, first=first,
        )  # fmt: skip

    def _pattern(self) -> Pattern:
        pointers, first = jnp.asarray(self.pointers), jnp.asarray(self.first, jnp.int32)
        return Pattern(self.columns, self.rows, first, pointers[first], pointers[first + len(self)])

    def _filled(
        self, count: int, slot_of: Callable[[Array], Array], transposed: bool = False
    ) -> Array:
        order = slice(None, None, -1 if transposed else 1)

        def add(chunk: Chunk, X: Array) -> Array:
            slots = slot_of(chunk.rows.astype(jnp.int32))

            def scatter(X: Array) -> Array:
                index = slots[:, None], chunk.columns.astype(jnp.int32)
                return X.at[index[order]].add(chunk.of(self.values), mode="drop")

            return lax.cond((slots < count).any(), scatter, lambda X: X, X)

        pattern, zeros = self._pattern(), jnp.zeros((count, self.shape[1])[order], self.dtype)
        X = over_chunks(add, zeros, pattern, len(self), chunk_size(pattern, 64))
        X = X if self.factor is None else X * jnp.expand_dims(self.factor, int(transposed))
        return X if self.offset is None else X + jnp.expand_dims(self.offset, int(transposed))


@dataclasses.dataclass(frozen=True)
class _Transposed:
    X: Sparse

    __array_ufunc__ = None

    def __matmul__(self, R: Float[Array, " n *k"]) -> Float[Array, " d *k"]:
        X = self.X
        table = R.reshape(len(R), -1).astype(X.dtype)
        result = product("columns", X._pattern(), X.shape, X.values, table, X.by_columns)
        if X.factor is not None:
            result *= X.factor[:, None]
        if X.offset is not None:
            result += X.offset[:, None] * table.sum(0, keepdims=True)
        return result.reshape(X.shape[1], *R.shape[1:])

    def __rmatmul__(self, W: Float[Array, "*k d"]) -> Float[Array, "*k n"]:
        return (self.X @ W.T).T


@dataclasses.dataclass(frozen=True)
class SomeRows:
    """A few distinct rows of X, which are made dense only as the right factor of a product."""

    X: Sparse
    indices: Int[Array, " n"]  # one past the rows gives no entries
    lengths: Float[Array, " m"]  # squared, of all of X's rows

    @property
    def T(self) -> Float[Array, "d n"]:
        slot = self.X._slots(self.indices + (self.indices >= len(self.X)))
        return self.X._filled(len(self.indices), lambda rows: slot[rows], transposed=True)

    def squared_lengths(self) -> Float[Array, " n"]:
        return jnp.take(self.lengths, self.indices, mode="clip")


@pytree
class Densified(Source):
    """Sparse rows for work that needs them dense, which they are made a block at a time."""

    sparse: Sparse

    def block(self, start: Array | int, weight: Array) -> Array:
        return self.sparse.block(start, weight).dense()

    def take(self, indices: Array, weight: Array) -> Array:
        return self.sparse.take(indices, weight)


def _summable_parts(terms: Float[Array, "d k"]) -> list[Array]:
    """Three that add up to `terms`. No sum down a column of the first two rounds (Ozaki 2012)."""
    parts = []
    for _ in range(2):
        total = jnp.maximum(jnp.abs(terms).sum(0, keepdims=True), 1e-20)
        step = jnp.ldexp(jnp.finfo(terms.dtype).eps, jnp.frexp(total)[1])
        parts.append(jnp.trunc(terms / step) * step)
        terms -= parts[-1]
    return [*parts, terms]


def densified(rows: Rows) -> Rows:
    X = rows.X
    return dataclasses.replace(rows, X=Densified(X.shape, X)) if isinstance(X, Sparse) else rows


def rows_at(X: Array | Sparse, indices: Int[Array, "*n"]) -> Float[Array, "*n d"]:
    """Dense rows. An index that is out of range gives the last."""
    if isinstance(X, Sparse):
        return X.take(indices.ravel(), indices).reshape(*indices.shape, -1)
    return jnp.take(X, indices, 0, mode="clip")


def squared_lengths(X: Array | Sparse | SomeRows) -> Float[Array, " n"]:
    return X.squared_lengths() if isinstance(X, Sparse | SomeRows) else jnp.square(X).sum(1)
