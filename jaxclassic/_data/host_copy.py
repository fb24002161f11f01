"""The one copy that is made of concrete rows: shifted, cast, checked and padded."""

import itertools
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
_LONG_ROW = 2**13  # numbers
ALIGNMENT = 64  # JAX shares a host buffer only at this alignment, and otherwise copies it


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Zeros for rows, which JAX can use on a CPU without copying them."""
    return _aligned(np.zeros, shape, dtype)


def _aligned(make: Callable[..., Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    n_bytes = math.prod(shape) * dtype.itemsize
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


def shifted_parts(table: Table, origin: Origin | None, size: int) -> Iterator[NDArray[np.floating]]:
    """The same, `size` rows at a time. A part is overwritten when the next but one is asked for."""
    n_rows, width = table.shape
    buffers = [aligned_zeros((size, width), working_dtype()) for _ in range(2)]
    point = np.zeros(width, working_dtype()) if origin is None else origin.on_host()
    for start, part in zip(range(0, n_rows, size), itertools.cycle(buffers)):
        shift_into(part, table, slice(start, min(start + size, n_rows)), point, None)
        yield part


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
        with np.errstate(over="ignore", invalid="ignore"):
            _subtract(source, point, part)
        if weight is not None:
            part[weight[first:][chunk] == 0] = 0
        _name_bad_cell(np.isfinite(part), source, first + chunk.start, table)


def _subtract(source: NDArray[Any], point: NDArray[np.floating], out: NDArray[np.floating]) -> None:
    """NumPy pays for each row that it broadcasts over, so short rows are joined end to end."""
    joined = _LONG_ROW // len(point)
    whole = len(source) // joined * joined if joined > 1 and source.flags.c_contiguous else 0
    if whole:
        long = np.tile(point, (1, joined))
        rows, into = (part[:whole].reshape(-1, long.size) for part in (source, out))
        np.subtract(rows, long, out=into, casting="same_kind")
    np.subtract(source[whole:], point[None], out=out[whole:], casting="same_kind")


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
    if len(chunks) < 64:
        list(map(work, chunks))
        return
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        list(pool.map(work, chunks))


def not_finite(name: str, value: float, where: str) -> str:
    """The message for a cell that the working dtype cannot hold."""
    if np.isfinite(value):
        return (
            f"{name} holds {value:g} in {where}, beyond the range of {working_dtype()}. "
            f"Rescale the column, or enable float64."
        )
    kind = "a NaN (a missing value)" if np.isnan(value) else "an infinity"
    return f"{name} holds {kind} in {where}. Fill it in, or drop the row."
