"""The one copy that is made of concrete rows: shifted, cast, checked and padded."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxclassic._core import hardware
from jaxclassic._core.errors import InputError
from jaxclassic._core.origin import Origin
from jaxclassic._core.precision import working_dtype
from jaxclassic._core.tables import Table, column_name

_CHUNK_CELLS = 2**18  # shifted and checked while it is in cache
_ALIGNMENT = 64  # JAX shares a host buffer only at this alignment, and otherwise copies it


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Zeros that JAX can use on a CPU without copying them."""
    n_bytes = math.prod(shape) * dtype.itemsize
    if n_bytes > 2**30:
        hardware.require_memory(
            n_bytes, f"A {dtype} copy of shape {shape}", "Use fewer rows or columns at a time."
        )
    raw = np.zeros(n_bytes + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


def shift_on_host(table: Table, origin: Origin | None, weight: Any, size: int) -> Any:
    """The one copy: subtracted in the wider dtype, then cast. Rows of weight 0 become zeros."""
    n_rows, width = table.shape
    shifted = aligned_zeros((size, width), working_dtype())
    point = np.zeros(width, shifted.dtype) if origin is None else origin.on_host()

    def fill(rows: slice) -> None:
        source, target = table.take(rows), shifted[rows]
        with np.errstate(over="ignore", invalid="ignore"):
            np.subtract(source, point[None], out=target, casting="same_kind")
        if weight is not None:
            target[weight[rows] == 0] = 0
        if not np.isfinite(target).all():
            row, column = np.argwhere(~np.isfinite(target))[0]
            where = f"row {rows.start + row}, {column_name(table.columns, column)}"
            raise InputError(not_finite("X", source[row, column], where))

    _in_chunks(fill, n_rows, max(1, _CHUNK_CELLS // width))
    return shifted


def _in_chunks(work: Callable[[slice], None], n_rows: int, step: int) -> None:
    chunks = [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
    if len(chunks) < 8:
        list(map(work, chunks))
        return
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        list(pool.map(work, chunks))


def not_finite(name: str, value: Any, where: str) -> str:
    """The message for a cell that the working dtype cannot hold."""
    if np.isfinite(value):
        return (
            f"{name} holds {value:g} in {where}, beyond the range of {working_dtype()}. "
            f"Rescale the column, or enable float64."
        )
    kind = "a NaN (a missing value)" if np.isnan(value) else "an infinity"
    return f"{name} holds {kind} in {where}. Fill it in, or drop the row."
