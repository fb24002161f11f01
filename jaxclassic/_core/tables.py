"""Whatever users hold their numbers in, seen as rows by columns without being copied."""

import dataclasses
import numbers
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxclassic._core.errors import InputError, SizeError
from jaxclassic._core.pytree import is_traced

Columns = tuple[str, ...] | None

SPARSE_CELL_LIMIT = 2**30


@dataclasses.dataclass(frozen=True)
class Table:
    """Numbers on the host. `take` gives some rows, by a slice or by indices, in their own dtype."""

    shape: tuple[int, int]
    take: Callable[[Any], NDArray[Any]]
    columns: Columns = None


class NamedRows(np.ndarray[Any, Any]):
    """An array that tells a fit its columns' names. What is computed from it has none."""

    names: Columns = None


def column_name(columns: Columns, index: int) -> str:
    """How a message refers to a column."""
    return f"column {columns[index]!r}" if columns else f"column {index}"


def read_table(X: Any, columns: Columns = None, name: str = "X") -> Table:
    """An array, a list, a frame or a sparse matrix. Named `columns` are picked from a frame."""
    if hasattr(X, "keys") and not hasattr(X, "columns") and not hasattr(X, "tocsr"):
        raise InputError(
            f"{name} must be rows by features, not a {type(X).__name__}. Of a frame, "
            f"frame.iloc[[i]] is one row and frame[[name]] is one feature; or reshape an array."
        )
    if callable(X) or isinstance(X, Iterator):
        raise InputError(
            f"{name} yields batches. They are read only by predictions, and by the exact fits of "
            f"linear, logistic, kmeans, pca and anomaly. To learn a batch at a time, see jc.online."
        )
    if hasattr(X, "columns"):
        table = _from_frame(X, columns, name)
    elif hasattr(X, "tocsr"):
        table = _from_sparse(X, name)
    else:
        array = as_array(X, name)
        require_matrix(array.shape, name)
        if array.dtype.kind in "OSU":
            return _from_columns(list(array.T), len(array), None, name)
        table = Table(
            array.shape,
            as_numbers(array, name).__getitem__,
            X.names if isinstance(X, NamedRows) else None,
        )
    require_matrix(table.shape, name)
    return table


def require_matrix(shape: tuple[int, ...], name: str = "X") -> None:
    """Refuse a shape that is not rows by features."""
    if len(shape) != 2:
        remedy = (
            f"Use {name}.reshape(len({name}), -1) to make each entry a row."
            if len(shape) > 2
            else f"Use {name}.reshape(-1, 1) for one feature; for one row, {name}.reshape(1, -1)."
        )
        raise InputError(f"{name} must be rows by features, but has shape {shape}. {remedy}")
    if shape[1] == 0:
        raise InputError(f"{name} has no columns.")


def as_array(values: Any, name: str) -> NDArray[Any]:
    """`np.asarray`, except that masked cells are missing and ragged lists are named."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length.") from None
    # NumPy would turn the numbers in a mixed list into text.
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        return np.array(values, dtype=object)
    return array


def is_missing(value: Any) -> bool:
    """None, NaN, or pandas' NA and NaT."""
    return value is None or ((value != value) is not False and (value != value) is not np.False_)


def as_numbers(values: NDArray[Any], where: str) -> NDArray[Any]:
    """`values` in a real dtype, with NaN for the missing ones."""
    if values.dtype.kind in "biuf":
        return values
    if jnp.issubdtype(values.dtype, jnp.floating):  # bfloat16 and its kin
        return values.astype(np.float32)
    if values.dtype.kind in "mM":
        raise InputError(
            f"{where} holds dates or durations. Drop it, or convert it to a number of days."
        )
    if values.dtype.kind == "c":
        raise InputError(f"{where} is complex. Pass its real and imaginary parts as columns.")
    cells = values.ravel().tolist()
    for row, cell in enumerate(cells):
        if isinstance(cell, numbers.Real | np.bool_ | Decimal):
            continue
        if not is_missing(cell):
            kind = "text" if isinstance(cell, str | bytes) else f"a {type(cell).__name__}"
            raise InputError(
                f"{where} holds {kind} ({cell!r} in row {row}). Drop it, or code it as numbers."
            )
        cells[row] = np.nan
    return np.array(cells, float).reshape(values.shape)


def as_vector(values: Any, n_rows: int | None, name: str) -> Any:
    """One value for each row, from a vector or a single column. Traced values stay traced."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{name} must hold one value for each row, but has shape {values.shape}.")
    if n_rows is not None and len(values) != n_rows:
        raise InputError(f"{name} has {len(values)} values, but there are {n_rows} rows.")
    return values


def column_places(only: Any, columns: Columns, n_columns: int) -> list[int]:
    """The places of the columns in `only`, which lists names or numbers. None means them all."""
    if only is None:
        return list(range(n_columns))
    places = []
    for column in [only] if isinstance(only, str | numbers.Integral) else only:
        if columns and str(column) in columns:
            places.append(columns.index(str(column)))
        elif isinstance(column, numbers.Integral) and -n_columns <= int(column) < n_columns:
            places.append(int(column) % n_columns)
        else:
            raise InputError(
                f"X has no column {column!r}. It has {list(columns or range(n_columns))}."
            )
    return places


def column_labels(frame: Any) -> list[Any]:
    """In an Arrow table, `columns` are the values."""
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def frame_names(frame: Any, name: str = "X") -> Columns:
    labels = column_labels(frame)
    repeated = [label for label, times in Counter(labels).items() if times > 1]
    if repeated:
        raise InputError(f"{name} has more than one column named {repeated[0]!r}. Rename one.")
    # Columns numbered 0, 1, 2 are pandas' way of having no names.
    return None if labels == list(range(len(labels))) else tuple(map(str, labels))


def read_header(X: Any) -> tuple[int, Columns]:
    """The number of columns and their names, for a fit that reads no rows."""
    if is_traced(X):
        require_matrix(X.shape)
        return X.shape[1], None
    table = read_table(X)
    return table.shape[1], table.columns


def _from_frame(frame: Any, wanted: Columns, name: str) -> Table:
    labels, names = column_labels(frame), frame_names(frame, name)
    by_name = {str(label): label for label in labels}
    if wanted and names:
        missing = [column for column in wanted if column not in by_name]
        if missing:
            raise InputError(
                f"{name} lacks the columns {missing} that the model was fitted on. "
                f"It has {list(names)}."
            )
        names, labels = wanted, [by_name[column] for column in wanted]
    return _from_columns([np.asarray(frame[label]) for label in labels], len(frame), names, name)


def _from_columns(arrays: list[NDArray[Any]], n_rows: int, names: Columns, name: str) -> Table:
    arrays = [
        as_numbers(array, f"In {name}, {column_name(names, index)}")
        for index, array in enumerate(arrays)
    ]
    return Table(
        (n_rows, len(arrays)), lambda rows: np.stack([array[rows] for array in arrays]).T, names
    )


def _from_sparse(matrix: Any, name: str) -> Table:
    require_matrix(matrix.shape, name)
    n_rows, n_columns = matrix.shape
    if n_rows * n_columns > SPARSE_CELL_LIMIT:
        raise SizeError(
            f"Sparse rows are made dense, and {name} ({n_rows:,} by {n_columns:,}) would take "
            f"{4e-9 * n_rows * n_columns:,.1f} GB; the limit is {SPARSE_CELL_LIMIT:,} cells. "
            f"Keep fewer columns, or pass {name}.toarray() if it fits."
        )
    by_row = matrix.tocsr()
    return Table(matrix.shape, lambda rows: as_numbers(by_row[rows].toarray(), name))
