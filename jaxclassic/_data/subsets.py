"""Some of the user's rows, in the user's own container."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.pytree import is_traced
from jaxclassic._data import frames
from jaxclassic._data.tables import (
    as_array,
    count_axes,
    is_jax_sparse,
    is_sparse,
    refuse_column_name,
    sparse_rows,
)


class Split(NamedTuple):
    """Three parts of a data set. Each is `(X, y)`, or X alone if there is no y.

    Attributes:
        train: the rows to fit to.
        validation: the rows to choose settings on.
        test: the rows to report on.
    """

    train: Any
    validation: Any
    test: Any


def count_rows(X: object, y: object) -> int:
    """The number of rows, which X and y must agree on."""
    if is_traced(X, y):
        raise TracingError("Splits need concrete rows. Call this outside jit, vmap and grad.")
    n_rows = _length(X, "X")
    if y is not None and (n_values := _length(y, "y")) != n_rows:
        raise InputError(f"y has {n_values} values, but there are {n_rows} rows.")
    return n_rows


def take_rows(values: Any, rows: Any) -> Any:
    """The rows at these indices. A frame keeps its dtypes and its index labels."""
    labelled = _frame_or_series(values, "X")
    if labelled is not None:
        return labelled[rows if isinstance(rows, slice) else np.asarray(rows)].to_native()
    if is_sparse(values):
        taken = sparse_rows(values)[rows]
        return type(values).from_scipy_sparse(taken) if is_jax_sparse(values) else taken
    return (values if isinstance(values, np.ndarray | jax.Array) else as_array(values, "X"))[rows]


def _frame_or_series(values: object, name: str) -> Any:
    frame = frames.as_frame(values, name)
    return frames.as_series(values) if frame is None else frame


def _length(values: object, name: str) -> int:
    if isinstance(values, list | tuple):
        count_axes(values, name)  # refuses ragged rows
        return len(values)
    shaped = _frame_or_series(values, name)
    if shaped is None:
        unread = isinstance(values, jax.Array) or is_sparse(values)
        shaped = values if unread else as_array(values, name)
    if not shaped.shape:
        if name == "y":
            refuse_column_name(shaped, name)
        raise InputError(f"{name} must hold rows, not {values!r}.")
    return shaped.shape[0]
