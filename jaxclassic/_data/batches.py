"""A function that yields batches, seen as one table that can be read again and again."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxclassic._base.errors import InputError
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.tables import Columns, Table, as_array, read_table

_CHECKED_EVERY = 256  # rows; the sums of these show whether a later pass gives the same rows
_CHANGED = (
    "X gave other rows when it was called again. It must start afresh at each call, and yield the "
    "same rows in the same order."
)


@dataclasses.dataclass(frozen=True)
class Batches:
    """`passing()` yields each batch with the number of its first row."""

    table: Table
    passing: Callable[[], Iterator[tuple[int, Table]]]
    y: NDArray[Any] | None = None  # if the batches are pairs
    surveyed: bool = False  # if they come from a function


def of_table(table: Table) -> Batches:
    return Batches(table, lambda: iter([(0, table)]))


def survey(source: Callable[[], Iterable[object]], columns: Columns = None) -> Batches:
    """Read through once, for the shape and for the second part of any pairs."""
    n_rows, width, checksums, targets = 0, 0, [], []
    for start, table, y in _tables(source, columns):
        n_rows, width, columns = start + table.shape[0], table.shape[1], table.columns
        checksums.append(_checksums(start, table))
        if y is not None:
            targets.append(np.array(as_array(y, "y"), ndmin=1))  # the source may reuse its buffer
        if (targets and y is None) or (y is not None and len(targets[-1]) != table.shape[0]):
            raise InputError(f"The batch from row {start} does not have one y for each row.")
    if not n_rows:
        raise InputError("X yielded no rows.")
    passing = functools.partial(_again, source, columns, n_rows, np.concatenate(checksums))
    table = Table((n_rows, width), functools.partial(_take, passing, width), columns)
    return Batches(table, passing, np.concatenate(targets) if targets else None, True)


def _tables(
    source: Callable[[], Iterable[object]], columns: Columns
) -> Iterator[tuple[int, Table, object]]:
    start, width = 0, None
    try:
        batches = source()
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # raised inside the function
            raise
        raise InputError(
            f"X is a function, so it is called with no arguments and must yield batches, but "
            f"{error}. Bind them with functools.partial, or pass the rows themselves."
        ) from None
    if hasattr(batches, "shape") or not isinstance(batches, Iterable):
        raise InputError(f"X must yield batches of rows, but returned a {type(batches).__name__}.")
    for batch in batches:
        X, y = batch if isinstance(batch, tuple) and len(batch) == 2 else (batch, None)
        name = f"the batch from row {start}"
        table = read_table(X, columns, name)
        if width not in (None, table.shape[1]):
            raise InputError(f"X has {width} columns, but {name} has {table.shape[1]}.")
        columns, width = table.columns or columns, table.shape[1]
        if table.shape[0]:
            yield start, table, align_rows(y, index_of(X), "y", name)
        start += table.shape[0]


def _checksums(start: int, table: Table) -> NDArray[np.floating]:
    with np.errstate(all="ignore"):
        rows = table.take(slice(-start % _CHECKED_EVERY, None, _CHECKED_EVERY))
        return np.ascontiguousarray(rows, float).sum(1)


def _again(
    source: Callable[[], Iterable[object]],
    columns: Columns,
    n_rows: int,
    checksums: NDArray[np.floating],
) -> Iterator[tuple[int, Table]]:
    end = 0
    for start, table, _ in _tables(source, columns):
        found, end = _checksums(start, table), start + table.shape[0]
        known = checksums[-(-start // _CHECKED_EVERY) :][: len(found)]
        if end > n_rows or not np.array_equal(found, known, equal_nan=True):
            raise InputError(_CHANGED)
        yield start, table
    if end < n_rows:
        raise InputError(_CHANGED)


def _take(
    passing: Callable[[], Iterator[tuple[int, Table]]], width: int, indices: NDArray[np.intp]
) -> NDArray[np.floating]:
    """The rows at these indices, in one pass."""
    found = np.zeros((len(indices), width))
    for start, table in passing():
        inside = (indices >= start) & (indices < start + table.shape[0])
        if inside.any():
            found[inside] = table.take(indices[inside] - start)
    return found
