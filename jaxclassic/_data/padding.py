"""Rows of zeros that bring an array to a size that programs are compiled for."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxclassic._data.host_copy import padded_copy
from jaxclassic._data.rows import padded_size


def pad_rows(values: Any, size: int) -> Any:
    """`values` followed by rows of zeros."""
    if isinstance(values, jax.Array):
        return (
            jnp.pad(values, [(0, size - len(values))] + [(0, 0)] * (values.ndim - 1))
            if size > len(values)
            else values
        )
    return padded_copy(values, size)


def traced_size(n_rows: int) -> int:
    """A traced shape is compiled for anyway, so it is padded only if it may need blocks."""
    return n_rows if 0 < n_rows <= 1024 else padded_size(max(n_rows, 1))
