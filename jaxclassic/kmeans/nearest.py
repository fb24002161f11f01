"""Each row's nearest centre. Nearly all of the time of K-means is spent here."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._core import hardware
from jaxclassic._core.distances import EXPANSION_ROUNDINGS, by_differences, redo_rows
from jaxclassic._core.precision import epsilon

_MAX_UNROLLED_FEATURES = 8
_UNROLLED_TERMS = 256  # more than this in one kernel compiles slowly
_FEW_CENTRES = 24


class Nearest(NamedTuple):
    """A tie goes to the lower number."""

    label: Int[Array, " n"]
    first: Float[Array, " n"]  # the squared distance to it
    second: Float[Array, " n"]  # and to the runner-up
    error: Float[Array, " n"]  # how far off either may be


def nearest(
    X: Float[Array, "n d"],
    centers: Float[Array, "k d"],
    active: Bool[Array, " k"] | None = None,
    checked: bool = True,
    unroll: bool = True,
) -> Nearest:
    """Search the `active` centres. If `checked`, cancellation never decides a label."""
    barred = jnp.zeros(len(centers), X.dtype) if active is None else jnp.where(active, 0, jnp.inf)
    if unroll and is_unrolled(*centers.shape):
        return _by_coordinates(X, centers, barred)
    found = _by_product(X, centers, barred)
    if not checked:
        return found
    close = found.second - found.first < 2 * found.error
    # An error that is a few roundings of the distance itself would be made by differences too.
    doubtful = close & (found.error > 64 * epsilon() * found.first)

    def exactly(rows: Array) -> Nearest:
        return _with_rounding(*_two_lowest(by_differences(rows, centers) + barred[None], 1))

    return redo_rows(doubtful, exactly, X, found)


def is_unrolled(k: int, d: int) -> bool:
    """Whether the search is one kernel over the rows, which writes no table of distances."""
    return d <= _MAX_UNROLLED_FEATURES and k * d <= _UNROLLED_TERMS


def _by_coordinates(X: Array, centers: Array, barred: Array) -> Nearest:
    columns = lax.optimization_barrier(X.T)
    label = jnp.zeros(len(X), jnp.int32)
    first = second = jnp.full(len(X), jnp.inf, X.dtype)
    for j in range(len(centers)):
        squared: Any = barred[j]
        for i in range(X.shape[1]):
            squared = squared + lax.square(columns[i] - centers[j, i])
        label = jnp.where(squared < first, j, label)
        first, second = lax.min(first, squared), lax.min(second, lax.max(first, squared))
    return _with_rounding(label, first, second)


def _by_product(X: Array, centers: Array, barred: Array) -> Nearest:
    length, bias = jnp.square(X).sum(1), jnp.square(centers).sum(1) + barred
    # A CPU reduces quickly only along an axis that fills its vectors, or across one.
    if len(centers) <= _FEW_CENTRES and hardware.on_cpu():
        label, first, second = _two_lowest(bias[:, None] + (-2 * centers) @ X.T, 0)
    else:
        label, first, second = _two_lowest(bias[None] + X @ (-2 * centers).T, 1)
    first, second = jnp.maximum(first + length, 0), jnp.maximum(second + length, 0)
    return Nearest(label, first, second, 2 * EXPANSION_ROUNDINGS * epsilon() * (length + first))


def _two_lowest(table: Array, axis: int) -> tuple[Array, Array, Array]:
    # On a CPU, three float minima are several times quicker than one argmin.
    number = lax.broadcasted_iota(table.dtype, table.shape, axis)
    first = table.min(axis, keepdims=True)
    label = jnp.where(table == first, number, table.shape[axis] - 1).min(axis, keepdims=True)
    second = jnp.where(number == label, jnp.inf, table).min(axis)
    return label.squeeze(axis).astype(jnp.int32), first.squeeze(axis), second


def _with_rounding(label: Array, first: Array, second: Array) -> Nearest:
    return Nearest(label, first, second, EXPANSION_ROUNDINGS * epsilon() * first)
