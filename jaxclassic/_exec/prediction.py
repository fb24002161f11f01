"""Running a model's function on each row, and handing the checked results back to the host."""

import itertools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from numpy.typing import NDArray

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import SMALL_CELLS, Effort, Stage, cells_in, compiled
from jaxclassic._base.errors import NumericalError
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import is_traced
from jaxclassic._data.host_copy import shift_into, shifted_parts
from jaxclassic._data.rows import Rows, padded_size
from jaxclassic._data.tables import Table, is_jax_sparse
from jaxclassic._exec import batching


class Sized(Protocol):
    def _width(self) -> int: ...

    def _width_on(self, rows: Rows) -> int: ...


M = TypeVar("M", bound=Sized)

_FEWEST_PARTS = 4  # with fewer, filling the last one would be much of the work
_FEW_ROWS = 32


@compiled("f")
def map_rows(f: Callable[[M, Array], Array], model: M, rows: Rows) -> Array:
    """`f(model, X)`, a block at a time."""

    def run() -> Array:
        return _in_blocks(f, model, rows)

    # A narrow model needs no more memory than its results, and a linear one stays transposable.
    return batching.within_memory(rows, run) if model._width() > rows.n_features else run()


def map_table(
    f: Callable[[M, Array], Array], model: M, table: Table, point: NDArray[np.floating]
) -> NDArray[Any]:
    """The same for rows on the host, measured from `point`. A long table is never copied.

    The host shifts each part while the device works on the last.
    """
    n_rows, size = table.shape[0], _part_size(table, model._width())
    if size < n_rows and not hardware.tuning().reads_host_memory:
        model = jax.device_put(model)

    def start_on(first: int, part: NDArray[np.floating]) -> tuple[int, tuple[Array, Array]]:
        if n_rows <= _FEW_ROWS and hardware.tuning().scalar_loops:
            return first, _ROW_BY_ROW.run((f, np.int32(n_rows), model, part))
        by_rows = part.flags.c_contiguous
        return first, _PART.run((f, not by_rows, model, part if by_rows else part.T))

    jobs = itertools.starmap(start_on, shifted_parts(table, point, size))
    _, (result, _) = job = next(jobs)
    values = np.empty((n_rows, *result.shape[1:]), result.dtype)
    for (first, (result, is_sound)), _ in itertools.pairwise(itertools.chain([job], jobs, [job])):
        rows = slice(first, min(first + size, n_rows))
        values[rows] = np.asarray(result)[: n_rows - first]
        if not np.asarray(is_sound):
            shift_into(np.empty((size, len(point)), working_dtype()), table, rows, point, None)
            _checked(values[rows], first)
    return values


def _part_size(table: Table, width: int) -> int:
    """One size for all long tables, at which a part stays in cache between the host and XLA."""
    n_rows, n_features = table.shape
    most = hardware.block_cells() // max(4 * n_features, width, 32)
    least = min(512, max(8 * hardware.block_cells() // n_features, 32))  # for an efficient product
    size = 16 * (max(most, least) // 16 - 1 | 1)  # columns a power of two apart evict each other
    return size if n_rows >= _FEWEST_PARTS * size else padded_size(max(n_rows, 1))


def map_part(
    f: Callable[[M, Array], Array], transposed: bool, model: M, X: Array
) -> tuple[Array, Array]:
    """The results, and whether they and the rows are sure to pass the host's checks."""
    zero = jnp.int32(0)
    rows = Rows(X.T if transposed else X, jnp.ones(X.shape[transposed]), zero, zero)
    result = _in_blocks(f, model, rows)
    return result, _is_sound(X, result)


def row_by_row(
    f: Callable[[M, Array], Array], n_rows: Array, model: M, X: Array
) -> tuple[Array, Array]:
    """The same for a few rows, of which each then gets the result that it would get alone.

    XLA counts a loop's work once, and runs a program of little work without waking a thread.
    """
    of_row, shape = jax.make_jaxpr(lambda row: f(model, row), return_shape=True)(X[:1])

    def add(index: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        row = lax.dynamic_slice_in_dim(X, index, 1)
        (own,) = jax.core.eval_jaxpr(of_row.jaxpr, of_row.consts, row)
        results = lax.dynamic_update_slice_in_dim(found[0], own, index, 0)
        return results, found[1] & _is_sound(row, own)

    empty = jnp.zeros((len(X), *shape.shape[1:]), shape.dtype)
    return lax.fori_loop(jnp.int32(0), n_rows, add, (empty, jnp.bool_(True)))


def _is_sound(X: Array, result: Array) -> Array:
    numbers = result.astype(X.dtype)  # which a CPU reduces sooner than integers
    passes = numbers.min(initial=0) >= 0 if result.dtype.kind == "i" else ~jnp.isnan(numbers.sum())
    return passes & jnp.isfinite(X.sum())


def _effort(f: object, _: object, model: object, X: Array) -> Effort:
    return "little" if cells_in((model, X)) <= SMALL_CELLS else "full"


_PART = Stage(map_part, ["f", "transposed"], effort=_effort)
_ROW_BY_ROW = Stage(row_by_row, ["f"], effort=_effort)


def _in_blocks(f: Callable[[M, Array], Array], model: M, rows: Rows) -> Array:
    width = model._width_on(rows)
    return rows.at_once(width).map(lambda block: f(model, block.X), width=width)


def deliver(result: Array, n_rows: int, given: object) -> Any:
    """The unpadded result: NumPy for host input, and JAX for JAX input or under a trace."""
    if is_traced(result):
        return result[:n_rows]
    stays = isinstance(given, jax.Array) or is_jax_sparse(given)
    values = _checked((hardware.in_place(result) if stays else np.asarray(result))[:n_rows])
    return jax.device_put(values) if stays else values.copy()


def _checked(values: AnyArray, first_row: int = 0) -> AnyArray:
    non_finite = values < 0 if values.dtype.kind == "i" else values != values
    if non_finite.any():
        row = first_row + np.argwhere(np.asarray(non_finite))[0, 0]
        raise NumericalError(
            f"The result for row {row} is not a number. Either the row's values overflow the "
            f"working dtype, or the model's parameters are NaN."
        )
    return values
