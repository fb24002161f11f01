"""Products with sparse rows, in time that follows the non-zeros, under any transformation.

Each row's entries are cut into segments of one length, so that a product is a few gathers that run
along the segments. The three products are the derivatives of one trilinear form,

    sum of values[e] * rows[row of e] · columns[column of e] over the entries e,

so the transpose of each is another. They are a primitive because the number of a block's entries
is not known when a program is traced, and JAX cannot transpose such a loop.

Xᵀ @ R scatters into the columns, which on a CPU takes two to ten times as long as gathering. So a
fit that makes many products also keeps the entries `ByColumns`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, UInt32

from jaxclassic._backend import hardware

T = TypeVar("T")
Factor = Literal["values", "columns", "rows"]
Reduction = Literal["add", "max"]
Term = Callable[..., Array]

_FACTORS: tuple[Factor, ...] = ("values", "columns", "rows")
_NEUTRAL = {"add": 0, "max": -jnp.inf}
_SAFE = "promise_in_bounds"
_LANES = 4  # a CPU multiplies by a multiple of this many vectors in half the time of one fewer


class Pattern(NamedTuple):
    """Where the entries of some consecutive rows are."""

    columns: UInt32[Array, "segments length"]
    rows: UInt32[Array, " segments"]  # in order
    first_row: Int[Array, ""]
    first_segment: Int[Array, ""]
    end_segment: Int[Array, ""]


class ByColumns(NamedTuple):
    """The entries of all the rows, as the segments of Xᵀ.

    Segments are added in order, which loses digits in a long column. So they are cut into
    stretches, and the first column of each stretch is summed apart, in a slot after the columns'.
    """

    values: Float[Array, "segments length"]
    rows: UInt32[Array, "segments length"]
    slots: UInt32[Array, " segments"]
    first_columns: UInt32[Array, " stretches"]
    n_segments: Int[Array, ""]  # that are in use

    def times(self, R: Float[Array, "n k"], d: int) -> Float[Array, "d k"]:
        pattern = Pattern(self.rows, self.slots, jnp.int32(0), jnp.int32(0), self.n_segments)
        sums = sum_by_rows(pattern, (d + len(self.first_columns), len(R)), self.values, R)
        return sums.at[self.first_columns].add(sums[d:], mode=_SAFE)[:d]

    def reduce(
        self, how: Reduction, term: Term, d: int, of_rows: Array, of_columns: Sequence[Array]
    ) -> Array:
        """Of `term(value, its row's, *its column's)` over each column's entries."""
        of_slots = [jnp.append(each, _gather(each, self.first_columns)) for each in of_columns]

        def of_segments(values: Array, rows: Array, slots: Array) -> Array:
            own = [_gather(each, slots) for each in of_slots]
            terms = (
                of_entries(how, value, term(value, _gather(of_rows, row), *own))
                for value, row in zip(values.T, rows.T, strict=True)
            )
            return functools.reduce(jnp.add if how == "add" else jnp.maximum, terms)

        def add(total: Array, chunk: tuple[Array, ...]) -> tuple[Array, None]:
            return merged(how, total, chunk[2], of_segments(*chunk)), None

        size = hardware.halved(len(self.slots), hardware.block_rows(1))
        chunks = tuple(part.reshape(-1, size, *part.shape[1:]) for part in self[:3])
        dtype = jax.eval_shape(of_segments, *self[:3]).dtype
        total = lax.scan(add, neutral(how, d + len(self.first_columns), dtype), chunks)[0]
        return merged(how, total[:d], self.first_columns, total[d:])


def neutral(how: Reduction, length: int, dtype: DTypeLike) -> Array:
    return jnp.full(length, _NEUTRAL[how], dtype)


def of_entries(how: Reduction, values: Array, terms: Array) -> Array:
    """`terms`, but for those of the padding."""
    return jnp.where(values != 0, terms, _NEUTRAL[how])


def merged(how: Reduction, total: Array, places: Array, terms: Array) -> Array:
    return getattr(total.at[places], how)(terms, mode=_SAFE)


class Chunk(NamedTuple):
    """Some segments. Those of other rows have the row number that follows the last."""

    start: Int[Array, ""]
    columns: UInt32[Array, "chunk length"]
    rows: UInt32[Array, " chunk"]

    def of(self, values: Array) -> Array:
        return lax.dynamic_slice_in_dim(values, self.start, len(self.rows))


def product(
    wanted: Factor,
    pattern: Pattern,
    shape: tuple[int, int],
    a: Array,
    b: Array,
    by_columns: ByColumns | None = None,
) -> Array:
    """The derivative in one factor, given the other two in the order values, columns, rows.

    So "rows" is X @ W, and "columns" is Xᵀ @ R. Both W and R have a column for each output.
    `by_columns` must hold the same values as `a`.
    """
    return _product.bind(a, b, *pattern, *(by_columns or ()), wanted=wanted, shape=shape)


def over_chunks(
    f: Callable[[Chunk, T], T], carry: T, pattern: Pattern, n_rows: int, size: int
) -> T:
    """`carry = f(chunk, carry)` over the pattern's segments, `size` at a time."""

    def body(index: Array, carry: T) -> T:
        columns, rows = (lax.dynamic_slice_in_dim(x, index * size, size) for x in pattern[:2])
        # An earlier row wraps around to a large number.
        rows = jnp.minimum(rows - pattern.first_row.astype(rows.dtype), n_rows)
        return f(Chunk(index * size, columns, rows), carry)

    with jax.named_scope("blocks"):
        return lax.fori_loop(
            pattern.first_segment // size, -(-pattern.end_segment // size), body, carry
        )


def chunk_size(pattern: Pattern, width: int) -> int:
    """Segments whose products stay in cache. It divides their number."""
    size, length = pattern.columns.shape
    most = min(hardware.block_rows(1), hardware.block_cells() // (4 * length * width))
    return hardware.halved(size, max(most, 64))


def _gather(table: Array, indices: Array) -> Array:
    return table.at[indices].get(mode=_SAFE)


def sum_by_rows(
    pattern: Pattern,
    shape: tuple[int, int],
    values: Array,
    W: Array,
    term: Callable[[Array, Array], Array] = jnp.multiply,
) -> Array:
    """Each row's sum of `term(value, W[column])` over its entries, and any padding."""

    def add(chunk: Chunk, total: Array) -> Array:
        # On a CPU this unrolled sum is five times as quick as a reduction.
        pairs = zip(chunk.of(values).T, chunk.columns.T, strict=True)
        terms = sum(term(value[:, None], _gather(W, column)) for value, column in pairs)
        return total.at[chunk.rows].add(terms, mode=_SAFE)

    total = jnp.zeros((shape[0] + 1, W.shape[1]), W.dtype)
    return over_chunks(add, total, pattern, shape[0], chunk_size(pattern, W.shape[1]))[:-1]


def _into_columns(pattern: Pattern, shape: tuple[int, int], values: Array, R: Array) -> Array:
    R, (n_rows, d) = jnp.pad(R, ((0, 1), (0, 0))), shape
    size, zeros = chunk_size(pattern, R.shape[1]), jnp.zeros((d, R.shape[1]), R.dtype)
    if hardware.tuning().scalar_loops:
        size = hardware.halved(size, max(d // 2, 1024))
    # A scatter adds in order, so a long one loses digits. Stretches are summed apart.
    stretch = size * max(1, 4 * d // (size * values.shape[1]))

    def add(chunk: Chunk, total: Array) -> Array:
        terms = chunk.of(values)[:, :, None] * _gather(R, chunk.rows)[:, None]
        return total.at[chunk.columns].add(terms, mode=_SAFE)

    def add_stretch(index: Array, total: Array) -> Array:
        part = pattern._replace(
            first_segment=jnp.maximum(pattern.first_segment, index * stretch),
            end_segment=jnp.minimum(pattern.end_segment, (index + 1) * stretch),
        )
        return total + over_chunks(add, zeros, part, n_rows, size)

    first, end = pattern.first_segment // stretch, -(-pattern.end_segment // stretch)
    return lax.fori_loop(first, end, add_stretch, zeros)


def _into_values(pattern: Pattern, shape: tuple[int, int], W: Array, R: Array) -> Array:
    R = jnp.pad(R, ((0, 1), (0, 0)))

    def fill(chunk: Chunk, values: Array) -> Array:
        terms = _gather(W, chunk.columns) * _gather(R, chunk.rows)[:, None]
        return lax.dynamic_update_slice_in_dim(values, terms.sum(2), chunk.start, 0)

    zeros = jnp.zeros(pattern.columns.shape, W.dtype)
    return over_chunks(fill, zeros, pattern, shape[0], chunk_size(pattern, W.shape[1]))


def _layouts(arrays: Sequence[Array]) -> tuple[Pattern, ByColumns | None]:
    pattern, others = arrays[: len(Pattern._fields)], arrays[len(Pattern._fields) :]
    return Pattern(*pattern), ByColumns(*others) if others else None


def _computed(a: Array, b: Array, *layouts: Array, wanted: Factor, shape: tuple[int, int]) -> Array:
    (pattern, by_columns), width = _layouts(layouts), b.shape[1]
    if wanted == "values":
        return _into_values(pattern, shape, a, b)
    if width > 2 and hardware.tuning().scalar_loops:
        b = jnp.pad(b, ((0, 0), (0, -width % _LANES)))
    if wanted == "columns" and by_columns is not None:
        return by_columns.times(b, shape[1])[:, :width]
    return (sum_by_rows if wanted == "rows" else _into_columns)(pattern, shape, a, b)[:, :width]


def _tangent(
    primals: Sequence[Array], tangents: Sequence[Any], **options: Any
) -> tuple[Array, Any]:
    (a, b, *layouts), result = primals, _product.bind(*primals, **options)
    changes = (tangents[0], b, *_layouts(layouts)[0]), (a, tangents[1], *layouts)
    terms = [
        _product.bind(*operands, **options)
        for tangent, operands in zip(tangents, changes, strict=False)
        if not isinstance(tangent, ad.Zero)
    ]
    return result, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(result)


def _result_type(
    a: ShapedArray,
    b: ShapedArray,
    columns: ShapedArray,
    *_: ShapedArray,
    wanted: Factor,
    shape: tuple[int, int],
) -> ShapedArray:
    dense = (shape[wanted == "columns"], b.shape[1])
    return a.update(shape=columns.shape if wanted == "values" else dense, weak_type=False)


def _transposed(
    cotangent: Array, a: Array, b: Array, *layouts: Array, wanted: Factor, shape: tuple[int, int]
) -> list[Array | None]:
    names = [name for name in _FACTORS if name != wanted]
    linear = 0 if ad.is_undefined_primal(a) else 1
    known = {wanted: ad.instantiate_zeros(cotangent), names[1 - linear]: (a, b)[1 - linear]}
    operands = (known[name] for name in _FACTORS if name in known)
    results: list[Array | None] = [None] * (2 + len(layouts))
    (pattern, by_columns), (first, second) = _layouts(layouts), operands
    by_columns = by_columns if linear == 1 else None
    results[linear] = product(names[linear], pattern, shape, first, second, by_columns)
    return results


def _batched(
    inputs: Sequence[Array], axes: Any, *, wanted: Factor, shape: tuple[int, int]
) -> tuple[Array, int]:
    bind = functools.partial(_product.bind, wanted=wanted, shape=shape)
    varying = [position for position, axis in enumerate(axes) if axis is not None]
    sized = not any(map(jax.export.is_symbolic_dim, inputs[1].shape))
    if varying == [1] and wanted != "values" and sized:  # the batch is more outputs of one product
        dense = jnp.moveaxis(inputs[1], axes[1], 1)
        result = bind(inputs[0], dense.reshape(len(dense), -1), *inputs[2:])
        return result.reshape(len(result), *dense.shape[1:]), 1

    def of_element(own: dict[int, Array]) -> Array:
        return bind(*(own.get(position, x) for position, x in enumerate(inputs)))

    return lax.map(of_element, {i: jnp.moveaxis(inputs[i], axes[i], 0) for i in varying}), 0


_product = Primitive("sparse_product")
_product.def_impl(_computed)
_product.def_abstract_eval(_result_type)
mlir.register_lowering(_product, mlir.lower_fun(_computed, multiple_results=False))
ad.primitive_jvps[_product] = _tangent
ad.primitive_transposes[_product] = _transposed
batching.primitive_batchers[_product] = _batched
