"""Whatever users hold their numbers in, seen as rows by columns without being copied."""

import dataclasses
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, ValuesView
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError, SizeError
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.pytree import is_traced
from jaxclassic._data import frames
from jaxclassic._data.categories import is_missing
from jaxclassic._data.frames import Columns as Columns

if TYPE_CHECKING:
    from narwhals import DataFrame

SPARSE_CELL_LIMIT = 2**30
_ROWS_IN_CACHE = 4096
_EXACT_IN_FLOAT64 = 2.0**53
_NUMBERS = (float, int, np.bool_, Decimal, numbers.Real)


@dataclasses.dataclass(frozen=True)
class Table:
    """Numbers on the host. `take` gives some rows, by a slice or by indices, in their own dtype."""

    shape: tuple[int, int]
    take: Callable[[slice | NDArray[np.integer]], NDArray[Any]]
    columns: Columns = None


class NamedRows(np.ndarray[Any, Any]):
    """An array that tells a fit its columns' names. What is computed from it has none."""

    names: Columns = None


def column_name(columns: Columns, index: int) -> str:
    """How a message refers to a column."""
    return f"column {columns[index]!r}" if columns else f"column {index}"


def is_sparse(values: object) -> bool:
    """Whether it is a sparse array of SciPy or JAX, without a slow import if there can be none."""
    of_scipy = "scipy.sparse" in sys.modules and scipy.sparse.issparse(values)
    return of_scipy or is_jax_sparse(values)


def is_jax_sparse(values: object) -> bool:
    """Whether it is a BCOO or a BCSR."""
    module = sys.modules.get("jax.experimental.sparse")
    return module is not None and isinstance(values, module.BCOO | module.BCSR)


def read_table(X: Any, columns: Columns = None, name: str = "X") -> Table:
    """An array, a list, a frame or a sparse matrix. Named `columns` are picked from a frame.

    Rows on an accelerator stay there until they are taken.
    """
    if (frame := frames.as_frame(X, name)) is not None:
        frame = frame if columns else frames.without_saved_index(frame)
        table = _from_frame(frames.pick_columns(frame, columns, name), name)
    elif is_sparse(X):
        table = _from_sparse(X, name)
    elif hardware.is_on_accelerator(X):
        require_matrix(X.shape, name)
        as_numbers(np.empty(0, X.dtype), name)  # refuses a complex dtype
        table = Table(X.shape, lambda rows: as_numbers(np.asarray(X[rows]), name))
    else:
        array = as_matrix(X, name)
        if array.dtype.kind in "OSUT":
            return _from_columns(list(array.T), len(array), None, name)
        names = X.names if isinstance(X, NamedRows) else None
        table = Table(array.shape, _taker(as_numbers(array, name)), names)
    require_matrix(table.shape, name)
    return table


def as_matrix(X: Any, name: str = "X") -> NDArray[Any]:
    """Rows by columns of any dtype, or an error that says what was passed instead."""
    if isinstance(X, Mapping) or (frames.index_of(X) is not None and X.ndim == 1):
        raise InputError(
            f"{name} must be rows by features, not a {type(X).__name__}. Of a frame, "
            f"frame.iloc[[i]] is one row and frame[[name]] is one feature; or reshape an array."
        )
    if callable(X) or isinstance(X, Iterator):
        raise InputError(
            f"{name} yields batches. They are read only by predictions, and by the exact fits of "
            f"linear, logistic, glm, kmeans and pca, and by anomaly.fit. To learn a batch at a "
            f"time, see jc.online."
        )
    if isinstance(X, str | os.PathLike):
        raise InputError(
            f"{name} must be rows by features, not {X!r}. If that is a file, read it first, "
            f"as with pandas.read_csv or numpy.load."
        )
    array = as_array(X, name)
    require_matrix(array.shape, name)
    return array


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


def as_array(values: object, name: str) -> NDArray[Any]:
    """`np.asarray`, except that nulls and masked cells are missing, and mistakes are named."""
    if type(values) is np.ndarray:
        return values
    if (series := frames.as_series(values)) is not None:
        return frames.series_values(series)
    if (frame := frames.as_frame(values, name)) is not None:
        columns = [frames.series_values(column) for column in frame.iter_columns()]
        return side_by_side(columns) if columns else np.empty(frame.shape)
    if is_sparse(values):
        return _from_sparse(values, name).take(slice(None))
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)
    try:
        array = np.asarray(list(values) if isinstance(values, KeysView | ValuesView) else values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length.") from None
    if array.dtype.kind == "O" and not array.ndim and not isinstance(values, numbers.Number):
        found = "None" if values is None else f"a {type(values).__name__}"
        raise InputError(f"{name} must be an array, a list or part of a frame, not {found}.")
    # NumPy would turn the numbers in a mixed list into text.
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        return np.array(values, dtype=object)
    return array


def count_axes(values: ArrayLike, name: str) -> int:
    """`np.ndim`, with an InputError for rows that differ in length."""
    try:
        return np.ndim(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length.") from None


def side_by_side(columns: list[NDArray[Any]]) -> NDArray[Any]:
    """Columns as one matrix, in which numbers beside text or dates stay numbers."""
    kinds = {column.dtype.kind for column in columns}
    if len(kinds) > 1 and not kinds <= set("biuf"):
        # `astype(object)` would turn nanoseconds into plain integers.
        columns = [
            np.fromiter(c, object) if c.dtype.kind in "mM" else c.astype(object) for c in columns
        ]
    joined = np.empty(
        (len(columns[0]), len(columns), *columns[0].shape[1:]),
        np.result_type(*{c.dtype for c in columns}),
    )
    for start in range(0, len(joined), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        np.stack([column[rows] for column in columns], 1, out=joined[rows])
    return joined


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
        if not isinstance(cell, np.timedelta64) and isinstance(cell, _NUMBERS):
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
    refuse_column_name(values, name)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{name} must hold one value for each row, but has shape {values.shape}.")
    if n_rows is not None and len(values) != n_rows:
        raise InputError(f"{name} has {len(values)} values, but there are {n_rows} rows.")
    return values


def refuse_column_name(values: AnyArray, name: str) -> None:
    """Other libraries take a column's name in place of its values."""
    if not values.ndim and values.dtype.kind == "U":
        raise InputError(
            f"{name} must hold one value for each row, not the text {values.item()!r}. If that "
            f"names a column, pass the column itself: frame[{values.item()!r}]."
        )


def column_indices(only: object, columns: Columns, n_columns: int) -> list[int]:
    """The indices of the columns in `only`, which lists names or numbers. None means them all."""
    if only is None:
        return list(range(n_columns))
    indices = []
    for column in only if isinstance(only, Iterable) and not isinstance(only, str) else [only]:
        if columns and str(column) in columns:
            indices.append(columns.index(str(column)))
        elif isinstance(column, bool | np.bool_):
            raise InputError("Columns are chosen by a list of names or numbers, not by a mask.")
        elif isinstance(column, numbers.Integral) and -n_columns <= int(column) < n_columns:
            indices.append(int(column) % n_columns)
        else:
            raise InputError(
                f"X has no column {column!r}. It has {list(columns or range(n_columns))}."
            )
    return indices


def column_dtypes(X: object) -> list[str]:
    """The name of each column's dtype, or of the one that they share."""
    frame = frames.as_frame(X)
    if frame is None:
        return [str(getattr(X, "dtype", None))]
    return frames.dtype_names(frames.without_saved_index(frame))


def read_header(X: Any) -> tuple[int, Columns]:
    """The number of columns and their names, also of traced or sparse rows."""
    if is_traced(X) or is_sparse(X):
        require_matrix(X.shape)
        return X.shape[1], None
    table = read_table(X)
    return table.shape[1], table.columns


def _from_frame(frame: "DataFrame[Any]", name: str) -> Table:
    names, whole = frames.column_names(frame, name), frames.as_one_array(frame)
    if whole is not None and not (np.abs(whole[:1]) > _EXACT_IN_FLOAT64).any():
        return Table(frame.shape, whole.__getitem__, names)
    arrays = [frames.series_values(column) for column in frame.iter_columns()]
    for index, array in enumerate(arrays):
        if array.ndim > 1:
            raise InputError(
                f"In {name}, {column_name(names, index)} holds arrays. Give each number a column."
            )
    return _from_columns(arrays, len(frame), names, name)


def _from_columns(arrays: list[NDArray[Any]], n_rows: int, names: Columns, name: str) -> Table:
    arrays = [
        as_numbers(array, f"In {name}, {column_name(names, index)}")
        for index, array in enumerate(arrays)
    ]
    takers = [_taker(array) for array in arrays]

    def take(rows: slice | NDArray[np.integer]) -> NDArray[Any]:
        return np.concatenate([own(rows) for own in takers]).reshape(len(takers), -1).T

    return Table((n_rows, len(arrays)), take, names)


def _taker(array: NDArray[Any]) -> Callable[[Any], NDArray[Any]]:
    """Integers that float64 would round together, as nanoseconds may be, are taken as long doubles.

    Where those are wider, they keep their digits until the origin has been subtracted.
    """
    if array.dtype.kind in "iu" and array.itemsize == 8 and len(array):
        first, last = array[[0, -1]].astype(float)
        if ((np.abs(first) > _EXACT_IN_FLOAT64) & (np.abs(last - first) < 2**32)).any():
            return lambda rows: array[rows].astype(np.longdouble)
    return array.__getitem__


def sparse_rows(matrix: Any) -> Any:
    """A SciPy matrix by rows, with repeated entries added up and stored zeros kept."""
    if is_jax_sparse(matrix):
        matrix = matrix.to_bcoo() if hasattr(matrix, "to_bcoo") else matrix
        matrix = matrix.update_layout(n_batch=0, n_dense=0)
        values, coordinates = as_numbers(np.asarray(matrix.data), "X"), np.asarray(matrix.indices)
        real = (coordinates < np.array([matrix.shape])).all(1)  # JAX pads out of range
        matrix = scipy.sparse.coo_array((values[real], tuple(coordinates[real].T)), matrix.shape)
    if matrix.format in ("csr", "csc") and matrix.has_canonical_format:
        return matrix.tocsr()
    # scikit-learn's rows of text are unsorted, and this finds repeats sooner than a sort would.
    if matrix.format == "csr" and matrix.tocsc().has_canonical_format:
        return matrix
    cells = matrix.tocoo()
    # SciPy adds in the matrix's own dtype, even inside `astype`, and 200 + 100 is 44 in uint8.
    wide = {"i": np.int64, "u": np.uint64, "f": np.float64}.get(cells.dtype.kind, cells.dtype)
    summed = scipy.sparse.csr_array((cells.data.astype(wide), cells.coords), matrix.shape)
    return summed.astype(cells.dtype) if summed.nnz == cells.nnz else summed


def require_room_when_dense(matrix: Any, name: str = "X") -> None:
    require_matrix(matrix.shape, name)
    n_rows, n_columns = matrix.shape
    if n_rows * n_columns > SPARSE_CELL_LIMIT:
        raise SizeError(
            f"This call makes sparse rows dense, and {name} ({n_rows:,} by {n_columns:,}) would "
            f"take {4e-9 * n_rows * n_columns:,.1f} GB; the limit is {SPARSE_CELL_LIMIT:,} cells. "
            f"The default solvers of linear, logistic and glm, the linear SVM, K-means and PCA "
            f"with a small k keep them sparse. Or pass {name}.toarray() if it fits."
        )


def _from_sparse(matrix: Any, name: str) -> Table:
    require_room_when_dense(matrix, name)
    by_row = sparse_rows(matrix)
    return Table(matrix.shape, lambda rows: as_numbers(by_row[rows].toarray(), name))
