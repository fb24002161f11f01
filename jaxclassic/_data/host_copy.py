"""The one copy that is made of concrete rows: shifted, cast, checked and padded."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import HostWeights
from jaxclassic._base.precision import working_dtype
from jaxclassic._data.origin import Origin
from jaxclassic._data.tables import Table, column_name

_CHUNK_CELLS = 2**18  # shifted and checked while it is in cache
_LONG_ROW = 2**12  # numbers
_CHUNKS_PER_THREAD = 6  # with fewer, starting a thread costs about what it saves
_MOST_THREADS = min(8, os.cpu_count() or 1)
_FEW_COLUMNS = 64  # with more, a program is slower to transpose its rows than the host is
ALIGNMENT = 64  # JAX shares a host buffer only at this alignment, and otherwise copies it
_ALIGNED_ROWS = ALIGNMENT // 4  # so many rows of any width span a multiple of it
_LEAST_SHARED_BYTES = 2**15  # fewer are copied sooner than they are aligned


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Zeros for rows, which JAX can use on a CPU without copying them."""
    return _aligned(np.zeros, shape, dtype)


def padded_copy(values: NDArray[Any], size: int) -> NDArray[Any]:
    """`values` followed by rows of zeros, aligned in the same way."""
    padded = _aligned(np.empty, (size, *values.shape[1:]), values.dtype)
    padded[: len(values)], padded[len(values) :] = values, 0
    return padded


def unit_weights(n_rows: int, size: int) -> NDArray[np.floating]:
    weight = _aligned(np.empty, (size,), working_dtype())
    weight[:n_rows], weight[n_rows:] = 1, 0
    return weight


def _aligned(make: Callable[..., Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    n_bytes = math.prod(shape) * dtype.itemsize
    if n_bytes < _LEAST_SHARED_BYTES:
        return make(shape, dtype)
    if n_bytes > 2**30:
        hardware.require_memory(
            n_bytes,
            f"A {dtype} copy of shape {shape}",
            "Pass a np.memmap, more devices, or fewer rows or columns.",
            min(hardware.host_bytes(), hardware.memory_for_rows()),
        )
    raw = make(n_bytes + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


def shift_on_host(
    table: Table, origin: Origin | None, weight: HostWeights, size: int
) -> NDArray[np.floating]:
    """The one copy: subtracted in the wider dtype, then cast. Rows of weight 0 become zeros."""
    width = table.shape[1]
    shifted = _aligned(np.empty, (size, width), working_dtype())
    shifted[table.shape[0] :] = 0
    point = np.zeros(width, shifted.dtype) if origin is None else origin.on_host()

    _in_chunks(lambda rows: shift_into(shifted[rows], table, rows, point, weight), table)
    return shifted


def shifted_parts(
    table: Table, point: NDArray[np.floating], size: int
) -> Iterator[tuple[int, NDArray[np.floating]]]:
    """The same, unchecked, in parts that are overwritten when the next but one is asked for.

    Each comes after the number of its first row. The last is filled with old rows or zeros. A long
    and narrow table that is stored by columns, as a frame is, gives parts that are stored so too.
    One that needs no shift gives views of itself, which overlap a little.
    """
    n_rows, width = table.shape
    if n_rows > size and not point.any() and (aligned := _first_aligned_row(table)) is not None:
        last = n_rows - size
        for start in (0, *range(size - (-aligned % _ALIGNED_ROWS), last, size), last):
            yield start, table.take(slice(start, start + size))
        return
    narrow = n_rows > size and 1 < width <= _FEW_COLUMNS
    by_columns = narrow and _is_by_columns(table.take(slice(2)))
    shape, buffers = (width, size) if by_columns else (size, width), []
    for number, start in enumerate(range(0, max(n_rows, 1), size)):
        if number < 2:
            buffers.append(_aligned(np.empty, shape, working_dtype()))
        part = buffers[number % 2].T if by_columns else buffers[number % 2]
        if number < 2:
            part[n_rows - start :] = 0
        for chunk in _chunks(start, min(start + size, n_rows), table):
            _subtract(table.take(chunk), point, part[chunk.start - start : chunk.stop - start])
        yield start, part


def _first_aligned_row(table: Table) -> int | None:
    """From which JAX would share the table's memory, if there is one."""
    head = table.take(slice(_ALIGNED_ROWS))
    if head.dtype != working_dtype() or not head.flags.c_contiguous:
        return None
    return next((i for i, row in enumerate(head) if row.ctypes.data % ALIGNMENT == 0), None)


def shift_into(
    target: NDArray[np.floating],
    table: Table,
    rows: slice,
    point: NDArray[np.floating],
    weight: HostWeights,
    first: int = 0,
) -> None:
    """The same for some rows of a table that begins at row `first` of the data."""
    for chunk in _chunks(rows.start, rows.stop, table):
        source, part = table.take(chunk), target[chunk.start - rows.start : chunk.stop - rows.start]
        _subtract(source, point, part)
        if weight is not None:
            part[weight[first:][chunk] == 0] = 0
        _name_bad_cell(np.isfinite(part), source, first + chunk.start, table)


@np.errstate(over="ignore", invalid="ignore")
def _subtract(source: NDArray[Any], point: NDArray[np.floating], out: NDArray[np.floating]) -> None:
    """NumPy pays for each row that it broadcasts over, so short rows are joined end to end."""
    point = point.astype(np.result_type(source, point), copy=False)
    if _is_by_columns(source) and not _is_by_columns(out):  # a bare copy transposes twice as fast
        across = np.empty((len(point), len(source) | 1), out.dtype).T[: len(source)]
        out[:] = np.subtract(source, point[None], out=across, casting="same_kind")
        return
    joined, by_rows = _LONG_ROW // len(point), source.flags.c_contiguous and out.flags.c_contiguous
    whole = len(source) // joined * joined if joined > 1 and by_rows else 0
    if whole > joined:
        long = point[None].repeat(joined, 0).reshape(1, -1)
        rows, into = (part[:whole].reshape(-1, long.size) for part in (source, out))
        np.subtract(rows, long, out=into, casting="same_kind")
        source, out = source[whole:], out[whole:]
    np.subtract(source, point[None], out=out, casting="same_kind")


def _is_by_columns(array: NDArray[Any]) -> bool:
    return abs(array.strides[0]) < abs(array.strides[1])


def require_finite(table: Table, weight: HostWeights) -> None:
    """The check alone, for rows that are not copied."""

    def check(rows: slice) -> None:
        finite = np.isfinite(source := table.take(rows))
        if weight is not None:
            finite[weight[rows] == 0] = True
        _name_bad_cell(finite, source, rows.start, table)

    _in_chunks(check, table)


def _name_bad_cell(
    finite: NDArray[np.bool_], source: NDArray[Any], first: int, table: Table
) -> None:
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        where = f"row {first + row}, {column_name(table.columns, column)}"
        raise InputError(not_finite("X", source[row, column], where))


def _chunks(start: int, stop: int, table: Table) -> list[slice]:
    step = max(1, _CHUNK_CELLS // table.shape[1])
    return [slice(low, min(low + step, stop)) for low in range(start, stop, step)]


def _in_chunks(work: Callable[[slice], None], table: Table) -> None:
    chunks = _chunks(0, table.shape[0], table)
    n_threads = min(len(chunks) // _CHUNKS_PER_THREAD, _MOST_THREADS)
    if n_threads < 2:
        list(map(work, chunks))
        return
    # Each takes a stretch of rows, so that the first bad cell is the one that is reported.
    length = -(-len(chunks) // n_threads)
    first, *others = (chunks[start : start + length] for start in range(0, len(chunks), length))
    with ThreadPoolExecutor(len(others)) as pool:
        started = [pool.submit(list, map(work, own)) for own in others]
        list(map(work, first))
        for job in started:
            job.result()


def not_finite(name: str, value: float, where: str) -> str:
    """The message for a cell that the working dtype cannot hold."""
    if np.isfinite(value):
        return (
            f"{name} holds {value:g} in {where}, beyond the range of {working_dtype()}. "
            f"Rescale the column, or enable float64."
        )
    kind = "a NaN (a missing value)" if np.isnan(value) else "an infinity"
    return f"{name} holds {kind} in {where}. Fill it in, or drop the row."
