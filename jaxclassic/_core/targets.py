"""The host boundary for numbers to be predicted: one target, or several."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclassic._core.errors import InputError
from jaxclassic._core.host_copy import not_finite
from jaxclassic._core.precision import working_dtype
from jaxclassic._core.pytree import is_traced
from jaxclassic._core.tables import as_array, as_numbers


def read_numbers(y: Any, n_rows: int, name: str, live: Any = None, infinite: bool = False) -> Any:
    """Rows by targets, in float64 if concrete. Rows that are not `live` may hold anything."""
    traced = is_traced(y)
    values: Any = jnp.asarray(y) if traced else as_numbers(as_array(y, name), name)
    if values.ndim not in (1, 2) or len(values) != n_rows or 0 in values.shape[1:]:
        raise InputError(f"{name} has shape {values.shape}, but there are {n_rows} rows.")
    values = values.astype(working_dtype() if traced else np.float64)
    values = values[:, None] if values.ndim == 1 else values
    if traced:
        return values
    bad = np.isnan(values) if infinite else ~np.isfinite(values)
    needed = bad if live is None else bad & live[:, None]
    if needed.any():
        row, column = np.argwhere(needed)[0]
        where = f"row {row}" + f", column {column}" * (values.shape[1] > 1)
        raise InputError(not_finite(name, values[row, column], where))
    return np.where(bad, 0, values)
