"""The host boundary, inwards: users' data becomes checked, shifted and padded `Rows`.

Tracing is judged for each argument. A concrete one is checked here and raises. A traced one is
checked by the program, and leaves its fault in the rows.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend import hardware, processes
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import is_traced, is_transforming, opaque
from jaxclassic._base.status import Status, flag
from jaxclassic._data.batches import Batches, of_table
from jaxclassic._data.frames import Index, align_rows, index_of
from jaxclassic._data.host_copy import require_finite, unit_weights
from jaxclassic._data.large_input import (
    in_memory,
    in_place,
    is_read_in_place,
    is_tall,
    make_source,
    open_batches,
)
from jaxclassic._data.origin import Origin, host_origin, origin_from, spaced_rows
from jaxclassic._data.padding import pad_rows, traced_size
from jaxclassic._data.rounding import without_noise
from jaxclassic._data.rows import Rows, padded_size
from jaxclassic._data.shards import Devices, Shard, check_devices, shard_of
from jaxclassic._data.shared_copy import shifted_copy
from jaxclassic._data.shifts import are_finite, measure_traced, shift_and_flatten, shift_new_rows
from jaxclassic._data.sources import Mapped, Reader, Source
from jaxclassic._data.sparse_input import read_sparse, stays_sparse
from jaxclassic._data.tables import (
    Columns,
    Table,
    is_jax_sparse,
    read_table,
    require_matrix,
    require_room_when_dense,
)
from jaxclassic._data.weights import LastFit, read_weights


@dataclasses.dataclass(frozen=True)
class Data:
    """Rows for a core, beside what stays on the host."""

    rows: Rows
    n_rows: int
    origin: Origin | None = None
    columns: Columns = None
    devices: tuple[jax.Device, ...] | None = None
    live: NDArray[np.bool_] | None = None  # the rows of positive weight, where that is known
    others: int = 0  # the rows that other processes have
    batches: Batches | None = None
    reader: Reader | None = None
    index: Index = None  # X's row labels, which those of y are matched with
    late_check: Callable[[], None] | None = None  # names a bad cell, if the fit has failed

    @property
    def total_rows(self) -> int:
        return self.n_rows + self.others

    def targets(self, y: ArrayLike | None) -> Any:
        """`y`, or what the batches held beside their rows."""
        paired = None if self.batches is None else self.batches.y
        if (y is None) == (paired is None):
            raise InputError(
                "y is missing. Pass it, or let X be a function that yields pairs (X, y)."
                if y is None
                else "X yields pairs (X, y), so y must be left out."
            )
        return paired if y is None else y

    def check_reading(self, result: object) -> None:
        """Raise what went wrong while `result` was being read from the batches."""
        if self.reader is not None:
            jax.block_until_ready(result)
            self.reader.check()
        processes.gather(self.devices, None)

    def with_targets(self, y: AnyArray, fault: Array | None = None) -> "Data":
        """Add one checked value for each row, and the fault found in them if they are traced."""
        rows = dataclasses.replace(self.rows, y=pad_rows(y, self.rows.size))
        if fault is not None:
            rows = dataclasses.replace(rows, fault=jnp.maximum(rows.fault, fault))
        return dataclasses.replace(self, rows=rows)


def read_rows(
    X: Any,
    sample_weight: object = None,
    *,
    shift: bool = True,
    only_far: bool = False,
    streams: bool = False,
    whole: bool = False,
    once: bool = False,
    sparse: bool = False,
    by_columns: bool = False,
    centred: bool = True,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Data:
    """Training rows, measured from an origin of their own unless `shift` is false.

    With `streams`, rows beyond memory are left where they are, and with `sparse`, sparse rows stay
    so. Rows that are not `centred` are for a model without a bias, whose origin is zero. With
    `whole`, X is one shifted array, and otherwise a large one is read where it lies. A fit
    that often multiplies by Xᵀ asks for sparse rows to be kept `by_columns` too.

    A fit that reads tall rows `once` must fail if they are not finite. The host then does not
    look at them unless it has.
    """
    if not centred:
        data = read_rows(
            X, sample_weight, shift=False, streams=streams, whole=whole, once=once, sparse=sparse,
            by_columns=by_columns, devices=devices, axis_name=axis_name,
        )  # fmt: skip
        rows = dataclasses.replace(data.rows, centred=False)
        return dataclasses.replace(data, rows=rows, origin=Origin.near(np.zeros(rows.n_features)))
    placement = check_devices(devices, axis_name, X, sample_weight)
    LastFit.note((*getattr(X, "shape", ()), 0)[0], sample_weight)
    if sparse and stays_sparse(X) and axis_name is None and not processes.are_several(placement):
        weight, shard = (
            read_weights(sample_weight, X.shape[0]),
            shard_of(X.shape[0], X.shape[1], placement),
        )
        by_columns &= placement is None and hardware.tuning().scalar_loops
        entries, origin, fault = read_sparse(X, weight, shard.size, None, shift, by_columns)
        return assemble(
            entries, X.shape[0], weight, fault, None, shard, origin=origin, devices=placement
        )
    X = dense_if_traced(X)
    uncopied = not whole and placement is None and is_read_in_place(X, once)
    if _stays_on_device(X) and placement is None:
        X = jnp.asarray(X)
        _require_real_matrix(X)
        weight = read_weights(sample_weight, len(X))
        if uncopied:
            origin, fault, noise = measure_traced(X, opaque(weight), shift, axis_name)
            shifted: Any = Mapped((traced_size(len(X)), X.shape[1]), X, origin, noise)
        else:
            _require_room_for_a_copy(X)
            shifted, origin, fault = shift_and_flatten(X, opaque(weight), shift, axis_name)
        if is_traced(fault) or not fault:  # otherwise the host names the cell
            return assemble(shifted, len(X), weight, fault, axis_name, origin=origin)
    traced = axis_name is not None or is_traced(sample_weight)
    batches = open_batches(X, traced) if streams else None
    table = read_table(X) if batches is None else batches.table
    n_rows, width = table.shape
    shard = shard_of(n_rows, table.columns or width, placement, width)
    index = index_of(X)
    sample_weight = align_rows(sample_weight, index, "sample_weight")
    weight = read_weights(sample_weight, n_rows, part=processes.are_several(placement))
    known = None if is_traced(weight) else weight
    origin, late_check = None, None
    if shift:
        rows_in_turn, sample = batches or of_table(table), spaced_rows(table, known, placement)
        origin = origin_from(sample, rows_in_turn.passing, known, only_far, placement)
        if levelled := without_noise(rows_in_turn, sample, known, placement):
            X, table, batches, uncopied = None, levelled.table, batches and levelled, False
    if uncopied:
        shifted, reader = in_place(X, origin, shard.size), None
        if once and is_tall(n_rows, width) and not is_transforming():
            late_check = functools.partial(require_finite, table, known)
        else:
            require_finite(table, known)
    else:
        shifted, reader = _shifted(X, table, batches, origin, known, shard.size, placement)
    return assemble(
        shifted, n_rows, weight, None, axis_name, shard,
        origin=origin, columns=table.columns, devices=placement, batches=batches, reader=reader,
        index=index, late_check=late_check,
    )  # fmt: skip


def _shifted(
    X: Any,
    table: Table,
    batches: Batches | None,
    origin: Origin | None,
    weight: Any,
    size: int,
    devices: Devices,
) -> tuple[Any, Reader | None]:
    if batches is not None:
        return make_source(X, batches, origin, weight, size, devices)
    if devices is not None and hardware.is_on_accelerator(X):
        shifted, finite = shift_new_rows(X, origin, weight, size)
        if finite:
            return shifted, None
    return shifted_copy(X, table, origin, weight, size), None


def read_new_rows(
    X: Any,
    origin: Origin | None,
    columns: Columns,
    n_features: int,
    sample_weight: object = None,
    streams: bool = False,
    sparse: bool = False,
) -> Data:
    """Rows for a fitted model. Under a trace, a row that is not finite becomes NaN."""
    if sparse and stays_sparse(X):
        _require_width(X.shape[1], n_features)
        weight = read_weights(sample_weight, X.shape[0])
        rows = read_sparse(X, weight, padded_size(X.shape[0]), origin, False)[0]
        return assemble(rows, X.shape[0], weight, None, None)
    X = dense_if_traced(X)
    if _stays_on_device(X):
        X = jnp.asarray(X)
        _require_real_matrix(X)
        _require_width(X.shape[1], n_features)
        weight = read_weights(sample_weight, len(X), allow_empty=True)
        if uncopied := streams and is_read_in_place(X, False):
            shifted: Any = Mapped((traced_size(len(X)), X.shape[1]), X, origin)
            finite = are_finite(X, origin, weight)
        else:
            shifted, finite = shift_new_rows(X, origin, weight, traced_size(len(X)))
        if is_traced(finite) or finite:
            data = assemble(shifted, len(X), weight, None, None)
            return dataclasses.replace(data, rows=data.rows.through(_or_nan if uncopied else None))
    batches = open_batches(X, is_traced(origin, sample_weight), columns) if streams else None
    table = read_table(X, columns) if batches is None else batches.table
    _require_width(table.shape[1], n_features)
    index = index_of(X)
    sample_weight = align_rows(sample_weight, index, "sample_weight")
    weight = read_weights(sample_weight, table.shape[0], allow_empty=True)
    known = None if is_traced(weight) else weight
    size = padded_size(max(table.shape[0], 1))
    if not streams and origin is not None and (table.shape[0] if known is None else known.any()):
        # A loss or a standard error must see the rows as their fit did.
        levelled = without_noise(of_table(table), spaced_rows(table, known, None), known, None)
        X, table = (None, levelled.table) if levelled else (X, table)
    if is_traced(origin) and table.shape[0]:
        # The host cannot see the model's origin, so it goes there by way of one that it can.
        nearby = host_origin(table, known)
        shifted = shifted_copy(X, table, nearby, known, size) + nearby.minus(origin)[None]
        return assemble(shifted, table.shape[0], weight, None, None, index=index)
    origin = None if is_traced(origin) else origin
    shifted, reader = _shifted(X, table, batches, origin, known, size, None)
    return assemble(
        shifted, table.shape[0], weight, None, None, batches=batches, reader=reader, index=index
    )


def read_new_table(X: object, columns: Columns, n_features: int) -> Table:
    """Concrete rows for a fitted model, left where they are."""
    table = read_table(X, columns)
    _require_width(table.shape[1], n_features)
    return table


def with_derivatives(data: Data, *inputs: object) -> Data:
    """`data`, marked for a core that may be differentiated because one of `inputs` is traced."""
    if not (data.rows.traced or is_transforming()):
        return data
    traced = data.rows.traced or is_traced(inputs, data.rows)
    X = in_memory(data.reader, data.rows.size) if traced and data.reader else data.rows.X
    X, y = (part if is_traced(part) else opaque(part) for part in (X, data.rows.y))
    rows = dataclasses.replace(data.rows, X=X, y=y, weight=opaque(data.rows.weight), traced=traced)
    return dataclasses.replace(data, rows=rows)


def rows_on_host(rows: Rows, indices: NDArray[np.intp]) -> NDArray[Any]:
    """A few of the concrete, shifted rows."""
    if isinstance(rows.X, Source):
        padded: Any = np.resize(indices, padded_size(len(indices))).astype(np.int32)
        return np.asarray(_taken(rows, padded))[: len(indices)]
    return np.asarray(hardware.in_place(rows.X)[indices])


@compiled()
def _taken(rows: Rows, indices: Array) -> Array:
    return rows.take(indices).X


def dense_if_traced(X: Any) -> Any:
    if not (is_jax_sparse(X) and is_traced(X)):
        return X
    require_room_when_dense(X)
    return X.todense()


def _stays_on_device(X: object) -> bool:
    # On a CPU the host path is as fast, and compiles nothing for a new number of rows.
    if isinstance(X, Iterator):
        return False
    return is_traced(X) or hardware.is_on_accelerator(X)


def _require_real_matrix(X: Array) -> None:
    require_matrix(X.shape)
    if jnp.iscomplexobj(X):
        raise InputError("X is complex. Pass its real and imaginary parts as columns.")


def _require_room_for_a_copy(X: Array) -> None:
    # Under a trace, the rows may yet be spread over any number of devices.
    if not is_traced(X):
        hardware.require_memory(
            X.nbytes + X.size * working_dtype().itemsize,
            f"X, of shape {X.shape}, with its shifted copy",
            "Pass it from the host, or spread it over more devices.",
            hardware.memory_for_rows(),
        )


def _require_width(found: int, expected: int) -> None:
    if found != expected:
        raise InputError(f"X has {found} columns, but the model has {expected}.")


def assemble(
    X: Any,
    n_rows: int,
    weight: Any,
    fault: Any,
    axis: Hashable | None,
    shard: Shard | None = None,
    **host: Any,
) -> Data:
    """Padded X with its weights, and the faults of whatever was traced."""
    size = X.shape[0] if isinstance(X, Source) else len(jax.tree.leaves(X)[0])
    shard = shard or Shard(size, 0, n_rows)
    live = None if weight is None or is_traced(weight) else weight > 0
    fault = np.int32(0) if fault is None else fault
    if is_traced(weight):
        valid = jnp.all(jnp.isfinite(weight) & (weight >= 0))
        used = jnp.any(weight > 0) if axis is None else lax.psum(jnp.sum(weight > 0), axis) > 0
        fault = jnp.maximum(fault, flag(~(valid & used), Status.BAD_WEIGHTS))
    weight = unit_weights(n_rows, size) if weight is None else pad_rows(weight, size)
    first: Any = np.int32(shard.first) if axis is None else lax.axis_index(axis) * n_rows
    rows = Rows(X, weight, fault, first, axis=axis)
    if axis is not None:
        rows = rows.varying(jax.tree.map(jnp.asarray, rows))
    return Data(rows, n_rows, live=live, others=shard.total - n_rows, **host)


def _or_nan(X: Array) -> Array:
    return jnp.where(jnp.isfinite(X), X, jnp.nan)
