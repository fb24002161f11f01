"""The programs that shift and check rows which are traced or on an accelerator."""

from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxclassic._backend.stages import compiled
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.status import Status, flag
from jaxclassic._data.origin import Origin, traced_origin
from jaxclassic._data.padding import pad_rows, traced_size
from jaxclassic._data.rounding import traced_noise
from jaxclassic._data.sources import flattened


@compiled("shift", "axis")
def shift_traced(
    X: Array, weight: Array | None, origin: Origin | None, shift: bool, axis: Hashable | None
) -> tuple[Array, Any, Array]:
    """Padded rows from `origin` or from one of their own, that origin, and their fault."""
    live = None if weight is None else weight > 0
    if shift and origin is None:
        origin = traced_origin(X, live)
        origin = origin if axis is None else _nearest_to_zero(origin, live, axis)
    shifted = X.astype(working_dtype()) if origin is None else origin.subtract_from(X)
    finite = jnp.isfinite(shifted)
    non_finite = ~finite.all(1) if live is None else ~finite.all(1) & live
    padded = pad_rows(jnp.where(finite, shifted, 0), traced_size(len(X)))
    return padded, origin, flag(non_finite.any(), Status.NOT_FINITE)


@compiled("shift", "axis")
def measure_traced(
    X: Array, weight: Array | None, shift: bool, axis: Hashable | None
) -> tuple[Origin | None, Array, Array | None]:
    """The rows' origin, their fault, and the columns that vary only by rounding."""
    noise = traced_noise(X, None if weight is None else weight > 0, axis) if shift else None
    return *shift_traced(X, weight, None, shift, axis)[1:], noise  # XLA never makes the unused copy


@compiled("shift", "axis")
def shift_and_flatten(
    X: Array, weight: Array | None, shift: bool, axis: Hashable | None
) -> tuple[Array, Origin | None, Array]:
    shifted, origin, fault = shift_traced(X, weight, None, shift, axis)
    if shift:
        noise = traced_noise(X, None if weight is None else weight > 0, axis)
        shifted = flattened(shifted, noise)
    return shifted, origin, fault


def _nearest_to_zero(origin: Origin, live: Array | None, axis: Hashable) -> Origin:
    """Of the devices' origins, column by column, since one device may hold only sentinels."""
    size = jnp.where(live is None or live.any(), jnp.abs(origin.coarse), jnp.inf)
    point = lax.pmax(jnp.where(size == lax.pmin(size, axis), origin.coarse, -jnp.inf), axis)
    return Origin(point, jnp.zeros(point.shape, point.dtype))


@compiled("size")
def shift_new_rows(
    X: Array, origin: Origin | None, weight: Array | None, size: int
) -> tuple[Array, Array]:
    shifted = X.astype(working_dtype()) if origin is None else origin.subtract_from(X)
    filler = jnp.nan if weight is None else jnp.where(weight[:, None] > 0, jnp.nan, 0)
    shifted = jnp.where(jnp.isfinite(shifted), shifted, filler)
    return pad_rows(shifted, size), ~jnp.isnan(shifted).any()


@compiled()
def are_finite(X: Array, origin: Origin | None, weight: Array | None) -> Array:
    return shift_new_rows(X, origin, weight, len(X))[1]  # XLA never makes the unused copy
