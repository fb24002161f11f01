"""The host boundary for sparse rows: SciPy's matrices, and JAX's BCOO and BCSR.

Only the columns that most rows have an entry in are shifted by an origin, so the entries at most
double. Rows that are few, or hardly sparse, are made dense and take the usual route.
"""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax
from jaxtyping import Array
from numpy.typing import NDArray

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import DataWarning, InputError, warn
from jaxclassic._base.inputs import HostWeights
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import is_traced
from jaxclassic._base.status import Status, flag
from jaxclassic._data.batches import of_table
from jaxclassic._data.host_copy import aligned_zeros, not_finite
from jaxclassic._data.origin import Origin, host_origin
from jaxclassic._data.rounding import REMAINDER, noisy_columns
from jaxclassic._data.rows import padded_size
from jaxclassic._data.sparse import Sparse
from jaxclassic._data.sparse_products import ByColumns
from jaxclassic._data.tables import (
    SPARSE_CELL_LIMIT,
    Table,
    as_numbers,
    is_jax_sparse,
    is_sparse,
    require_matrix,
    sparse_rows,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FEW_CELLS = 2**21
_CELLS_PER_ENTRY = 8  # with fewer, dense products are quicker
_MOST_DENSE_COLUMNS = 2048  # that a dense fit whitens
_STRETCH = 256  # segments that are added in order
_EXACT_SPREAD, _HIDDEN_SPREAD = 1e-6, 1e-3  # of a combination of standardised columns


def stays_sparse(X: Any, cells_per_entry: int = _CELLS_PER_ENTRY) -> bool:
    """Whether X is sparse, and too large and too empty to be made dense."""
    if not is_sparse(X):
        return False
    require_matrix(X.shape)
    cells, entries = X.shape[0] * X.shape[1], X.data.size if is_jax_sparse(X) else X.nnz
    return cells > min(max(_FEW_CELLS, cells_per_entry * entries), SPARSE_CELL_LIMIT)


def suits_sparse_solver(X: Any) -> bool:
    """Not if two full columns are nearly copies, as a start and an end time are.

    The solvers for sparse rows only scale the columns, and would stop without telling those apart.
    """
    if not stays_sparse(X) or is_jax_sparse(X) or not (copies := _near_copies(X.tocsr())):
        return True
    if X.shape[1] <= _MOST_DENSE_COLUMNS and X.shape[0] * X.shape[1] <= SPARSE_CELL_LIMIT:
        return False
    warn(
        DataWarning(
            f"In X, columns {copies} are nearly dependent, and a fit of so many sparse rows may "
            f"not use their difference. Replace one of them by that difference."
        )
    )
    return True


def _near_copies(matrix: "csr_array") -> list[int]:
    sample = matrix[:: matrix.shape[0] // 512 + 1]
    counts = np.bincount(sample.indices, minlength=matrix.shape[1])
    full = np.flatnonzero(2 * counts > sample.shape[0])[: sample.shape[0] // 4]
    table = as_numbers(sample[:, full].toarray(), "X").astype(float)
    table = table[np.isfinite(table).all(1)]
    if len(table) <= max(len(full), 16):
        return []
    # A code or a flag repeats one value, and the fit has its own check of those.
    ordered, run = np.sort(table, 0), len(table) // 16
    measured = (ordered[run:] > ordered[:-run]).all(0)
    full, table = full[measured], (table - table.mean(0))[:, measured]
    if len(full) < 2:
        return []
    lengths = np.linalg.norm(table, axis=0)
    _, spreads, axes = np.linalg.svd(table / np.where(lengths > 0, lengths, 1), full_matrices=False)
    hidden = (spreads > _EXACT_SPREAD) & (spreads < _HIDDEN_SPREAD)
    return full[(np.abs(axes[hidden]) > 0.1).any(0)].tolist()


def read_sparse(
    X: Any, weight: Any, size: int, origin: Origin | None, shift: bool, by_columns: bool = False
) -> tuple[Sparse, Origin | None, Array | None]:
    """The padded rows, their origin and any traced fault. With `shift` it finds that origin."""
    if is_traced(X):
        return _read_traced(X, weight, origin, size, shift)
    weight = None if is_traced(weight) else weight
    matrix = checked_entries(sparse_rows(X), weight)
    if shift:
        matrix = _without_noise(matrix, weight)
        origin = _origin_of(matrix, weight)
    packed = functools.partial(_in_both_orders if by_columns else _packed, size=size)
    if origin is None:
        return packed(matrix), None, None
    if not is_traced(origin):
        point = origin.on_host()
        if len(matrix.indptr) * np.count_nonzero(point) <= 4 * matrix.nnz + _FEW_CELLS:
            return packed(_less(matrix, point, weight)), origin, None
    return packed(matrix) - origin.minus(None)[None], origin, None


def checked_entries(matrix: "csr_array", weight: HostWeights) -> "csr_array":
    """With zeros in the rows of weight 0, and finite in the others."""
    values = as_numbers(matrix.data[: matrix.nnz], "X")
    if weight is not None and not weight.all():
        values = np.where(np.repeat(weight > 0, np.diff(matrix.indptr)), values, 0)
    largest = np.finfo(working_dtype()).max
    if len(values) and not max(abs(float(values.min())), abs(float(values.max()))) <= float(
        largest
    ):
        entry = np.argmin(np.abs(values) <= largest)
        row = np.searchsorted(matrix.indptr, entry, "right") - 1
        raise InputError(
            not_finite("X", values[entry], f"row {row}, column {matrix.indices[entry]}")
        )
    return scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _sampled(matrix: "csr_array", weight: HostWeights) -> tuple["csr_array", NDArray[np.intp]]:
    """A few rows, and the columns that most of them have an entry in."""
    live = np.arange(matrix.shape[0]) if weight is None else np.flatnonzero(weight)
    sample = matrix[live[:: len(live) // 64 + 1]]
    return sample, np.flatnonzero(2 * np.bincount(sample.indices) > sample.shape[0])


def _without_noise(matrix: "csr_array", weight: HostWeights) -> "csr_array":
    """With each column that varies only by rounding made constant."""
    sample, usual = _sampled(matrix, weight)
    columns = np.union1d(usual, sample.indices[np.abs(sample.data) < REMAINDER])
    table = Table((matrix.shape[0], len(columns)), lambda rows: matrix[rows][:, columns].toarray())
    typical = sample[:, columns].toarray().astype(float)
    noisy = noisy_columns(of_table(table), typical, weight, None)
    if not noisy.size:
        return matrix
    level, point = np.full(matrix.shape[1], np.nan), np.median(typical[:, noisy], 0)
    level[columns[noisy]] = np.where(np.abs(point) < REMAINDER, 0, point)
    own = level[matrix.indices]
    values = np.where(np.isnan(own) | (matrix.data == 0), matrix.data, own)
    return scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _origin_of(matrix: "csr_array", weight: HostWeights) -> Origin:
    (n_rows, width), (sample, usual) = matrix.shape, _sampled(matrix, weight)
    point = np.zeros(width)
    if usual.size:
        # Near zero a shift saves no digits, and would add entries.
        typical = sample[:, usual].toarray().astype(float)
        usual = usual[np.abs(np.median(typical, 0)) > 2 * _median_deviations(typical)]
    if usual.size:
        table = Table((n_rows, usual.size), matrix[:, usual].toarray().__getitem__)
        point[usual] = host_origin(table, weight, only_far=True).on_host()
    return Origin.near(point)


def _median_deviations(sample: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.median(np.abs(sample - np.median(sample, 0, keepdims=True)), 0)


def _less(matrix: "csr_array", point: NDArray[np.floating], weight: HostWeights) -> "csr_array":
    if not point.any():
        return matrix
    live = np.ones(matrix.shape[0]) if weight is None else 1.0 * (weight > 0)
    shift = scipy.sparse.csr_array(live[:, None]) @ scipy.sparse.csr_array(
        point[None].astype(float)
    )
    return matrix.astype(float) - shift


def _segment_length(n_entries: int, n_rows: int) -> int:
    return 8 if n_entries > 16 * n_rows else 4


def _packed(matrix: "csr_array", size: int) -> Sparse:
    (n_rows, width), counts = matrix.shape, np.diff(matrix.indptr)
    length = _segment_length(matrix.nnz, n_rows)
    segments = -(-counts // length)
    pointers = np.zeros(size + 1, np.int32)
    pointers[1:] = np.cumsum(np.pad(segments, (0, size - n_rows)))
    used, room = int(pointers[-1]), padded_size(int(pointers[-1]))
    values = aligned_zeros((room, length), working_dtype())
    columns = aligned_zeros((room, length), np.dtype(np.uint32))
    rows = aligned_zeros((room,), np.dtype(np.uint32))
    rows[:used], rows[used:] = np.repeat(np.arange(n_rows, dtype=np.uint32), segments), size - 1
    filled, some = np.ones((used, length), bool), counts > 0
    filled[pointers[1 : n_rows + 1][some] - 1] = (
        np.arange(length) <= (counts[some, None] - 1) % length
    )
    values[:used][filled], columns[:used][filled] = (
        part[: matrix.nnz] for part in (matrix.data, matrix.indices)
    )
    return Sparse((size, width), values, columns, rows, pointers, np.int32(0))  # type: ignore[arg-type]


def _in_both_orders(matrix: "csr_array", size: int) -> Sparse:
    width = matrix.shape[1]
    turned: Any = _packed(matrix.T.tocsr(), width)
    stretches = turned.rows.reshape(-1, hardware.halved(len(turned.rows), _STRETCH))
    first = stretches[:, 0].copy()
    apart = np.arange(width, width + len(first), dtype=np.uint32)
    np.copyto(stretches, apart[:, None], where=stretches == first[:, None])
    by_columns = ByColumns(turned.values, turned.columns, turned.rows, first, turned.pointers[-1])
    return dataclasses.replace(_packed(matrix, size), by_columns=by_columns)


@compiled("size", "shift")
def _read_traced(
    X: Any, weight: Array | None, origin: Origin | None, size: int, shift: bool
) -> tuple[Sparse, Origin | None, Array]:
    if jnp.iscomplexobj(X.data):
        raise InputError("X is complex. Pass its real and imaginary parts as columns.")
    rows, n_rows = _segments(X, size), X.shape[0]
    live = jnp.arange(size) < n_rows
    if weight is not None:
        live &= jnp.pad(jnp.asarray(weight) > 0, (0, size - n_rows))
    # A NaN marks its row in a prediction, and fails a fit.
    filler = jnp.where(rows.of_row(live), jnp.nan, 0)
    values = jnp.where(jnp.isfinite(rows.values), rows.values, filler)
    rows, fault = dataclasses.replace(rows, values=values), jnp.isnan(values).any()
    if shift:  # only a column with an entry in every row has a range that leaves out 0
        point = jnp.nan_to_num(jnp.clip(0, *rows.ranges(jnp.arange(size) < n_rows)))
        origin = Origin(point, jnp.zeros_like(point))
        rows = dataclasses.replace(rows, values=values - (values != 0) * rows.of_column(point))
    elif origin is not None:
        rows -= origin.minus(None)[None]
    return rows, origin, flag(fault, Status.NOT_FINITE)


def _segments(X: Any, size: int) -> Sparse:
    X = X.to_bcoo() if hasattr(X, "to_bcoo") else X
    X = X.update_layout(n_batch=0, n_dense=0).astype(working_dtype())
    X = X.sort_indices() if X.unique_indices else X.sum_duplicates(nse=X.nse)
    (n_rows, width), length = X.shape, _segment_length(X.nse, X.shape[0])
    row, column = X.indices.astype(jnp.int32).T
    starts = jnp.searchsorted(row, jnp.minimum(jnp.arange(size + 1), n_rows)).astype(jnp.int32)
    pointers = jnp.pad(jnp.cumsum(-(-jnp.diff(starts) // length), dtype=jnp.int32), (1, 0))
    room = padded_size(X.nse // length + n_rows)
    rows = jnp.searchsorted(pointers[1:-1], jnp.arange(room), "right").astype(jnp.int32)
    entry = starts[rows] + length * (lax.iota(jnp.int32, room) - pointers[rows])
    entry = entry[:, None] + lax.iota(jnp.int32, length)[None]
    columns = jnp.take(column, entry, mode="clip")
    real = (entry < starts[rows + 1][:, None]) & (columns < width)  # JAX pads out of range
    values = jnp.where(real, jnp.take(X.data, entry, mode="clip"), 0)
    columns = jnp.where(real, columns, 0).astype(jnp.uint32)
    return Sparse((size, width), values, columns, rows.astype(jnp.uint32), pointers, jnp.int32(0))
