"""The host boundary for numbers to be predicted: one target, or several."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend import processes
from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import is_traced, opaque
from jaxclassic._data.boundary import Data
from jaxclassic._data.frames import align_columns, align_rows, as_frame, names_across
from jaxclassic._data.host_copy import not_finite
from jaxclassic._data.origin import Origin, host_origin
from jaxclassic._data.shifts import shift_traced
from jaxclassic._data.tables import Table, as_array, as_numbers, read_table, refuse_column_name


def read_numbers(
    y: object,
    n_rows: int,
    name: str,
    live: NDArray[np.bool_] | None = None,
    infinite: bool = False,
    copy: bool = True,
) -> Any:
    """Rows by targets, in float64 if concrete. Rows that are not `live` may hold anything.

    Unless it is to `copy` them, float32 values stay so.
    """
    traced = is_traced(y)
    values: Any = jnp.asarray(y) if traced else _numbers(y, name)
    if values.ndim not in (1, 2) or len(values) != n_rows or 0 in values.shape[1:]:
        raise InputError(f"{name} has shape {values.shape}, but there are {n_rows} rows.")
    if not traced and (copy or values.dtype != np.float32):
        values = values.astype(np.float64, copy=copy)
    values = values[:, None] if values.ndim == 1 else values
    if traced:
        return values
    if np.isfinite(values).all():
        return values
    bad = np.isnan(values) if infinite else ~np.isfinite(values)
    needed = bad if live is None else bad & live[:, None]
    if needed.any():
        row, column = np.argwhere(needed)[0]
        where = f"row {row}" + f", column {column}" * (values.shape[1] > 1)
        raise InputError(not_finite(name, values[row, column], where))
    return np.where(bad, 0, values)


def _numbers(values: object, name: str) -> NDArray[Any]:
    if as_frame(values, name) is not None:
        return read_table(values, name=name).take(slice(None))
    array = as_array(values, name)
    refuse_column_name(array, name)
    return as_numbers(array, name)


def read_targets(y: object, data: Data, origin: Origin | None = None) -> tuple[Data, Origin]:
    """`data` with its targets as columns, measured from `origin` or from one of their own."""
    y = align_columns(align_rows(y, data.index, "y"), origin.names if origin else None, "y")
    values = read_numbers(y, data.n_rows, "y", data.live, copy=False)
    if not data.rows.centred:
        origin = dataclasses.replace(
            Origin.near(np.zeros(values.shape[1])),
            names=names_across(y) if values.shape[1] > 1 else None,
        )
    if origin is not None and values.shape[1] != origin.coarse.shape[-1]:
        raise InputError(
            f"y has {values.shape[1]} columns, but the model has {len(origin.coarse)}."
        )
    processes.require_same(data.devices, values.shape[1], "have {} and {} columns of y.")
    if is_traced(values):
        weight = opaque(data.rows.weight[: data.n_rows])
        shifted, origin, fault = shift_traced(values, weight, origin, True, data.rows.axis)
        return data.with_targets(shifted[: data.n_rows], fault), origin
    if origin is None:
        origin = host_origin(Table(values.shape, values.__getitem__), data.live, True, data.devices)
        if values.shape[1] > 1:
            origin = dataclasses.replace(origin, names=names_across(y))
    if is_traced(origin):
        return data.with_targets(origin.measure(values.astype(float))), origin
    with np.errstate(over="ignore"):
        shifted = (values - origin.on_host()[None]).astype(working_dtype(), copy=False)
    return data.with_targets(
        shifted if data.live is None else np.where(data.live[:, None], shifted, 0)
    ), origin


def has_one_target(y: ArrayLike) -> bool:
    """A column, as a .mat file holds a vector, is one target too."""
    shape = y.shape if hasattr(y, "shape") else np.shape(y)
    return tuple(shape[1:]) in ((), (1,))
