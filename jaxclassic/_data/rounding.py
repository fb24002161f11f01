"""The rounding that the input came with, which a shift magnifies.

A computed column, such as a sum of shares, may vary in its last digit alone. Measured from its own
origin, that noise would look like a feature, and get a weight of 1e15.
"""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool
from numpy.typing import NDArray

from jaxclassic._backend import processes
from jaxclassic._base.inputs import AnyArray, HostWeights
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import repair
from jaxclassic._data.batches import Batches
from jaxclassic._data.origin import Origin, coarse_part, live_chunks, shared_by_batch, traced_sample
from jaxclassic._data.tables import Table, column_dtypes

# Relative to a value, in float32 and in float64. Beside a large offset, real measurements come
# closer to the last digit.
_NOISE, _NOISE_IF_LARGE, _LARGE = (2.0**-20, 2.0**-40), (2.0**-22, 2.0**-51), 1024
# What a subtraction leaves of equal numbers is tiny and, unlike a measurement, has few digits.
REMAINDER, _REMAINDER_BITS = 2.0**-40, 16


def input_rounding(X: Any, origin: Origin | None) -> Array:
    """Each column's, which shifting it does not take away."""
    assert origin is not None
    steps: Any = np.where(_is_float32(X), np.finfo(np.float32).eps, np.finfo(float).eps)
    return abs(origin.coarse) * (steps / 2).astype(working_dtype())


def without_noise(
    batches: Batches, sample: NDArray[np.floating], weight: HostWeights, devices: object
) -> Batches | None:
    """The rows, with each column that varies only by rounding made constant. None if none does."""
    columns = noisy_columns(batches, sample, weight, devices)
    if not columns.size:
        return None
    point = np.median(sample[:, columns], 0)

    def levelled(table: Table) -> Table:
        def take(rows: slice | NDArray[np.integer]) -> NDArray[Any]:
            values = table.take(rows).copy()
            values[:, columns] = point[None]
            return values

        return dataclasses.replace(table, take=take)

    return dataclasses.replace(
        batches,
        table=levelled(batches.table),
        passing=lambda: ((first, levelled(table)) for first, table in batches.passing()),
    )


def traced_noise(X: Array, live: Array | None, axis: Hashable | None) -> Bool[Array, " d"]:
    """The same columns, of traced rows."""
    if not jnp.issubdtype(X.dtype, jnp.floating):
        return jnp.zeros(X.shape[1], bool)
    X = lax.stop_gradient(X).astype(working_dtype())
    live = None if live is None else shared_by_batch(live, X)

    def across_devices(values: Array) -> Array:
        return values if axis is None else lax.pmax(values, axis)

    def largest(values: Array) -> Array:
        counted = values if live is None else jnp.where(live[:, None], values, -jnp.inf)
        return across_devices(counted.max(0).astype(X.dtype))

    def surveyed(_: Array) -> Array:
        high, low = largest(X), -largest(-X)
        facts = ((high - low) / 2, *map(largest, _digits(jnp, X)))
        steady, noisy = _verdict(jnp, jnp.maximum(high, -low), *facts)
        return steady & noisy

    suspect = across_devices(_is_suspect(traced_sample(X, live)).astype(X.dtype)) > 0
    return repair(suspect.any(), surveyed, suspect)


@np.errstate(invalid="ignore", over="ignore")
def noisy_columns(
    batches: Batches, sample: NDArray[np.floating], weight: HostWeights, devices: object
) -> NDArray[np.intp]:
    size, columns = np.abs(sample).max(0), np.flatnonzero(_is_suspect(sample))
    for n_chunks in (1, None):  # the first clears most of them
        if columns.size:
            chunks = itertools.islice(live_chunks(batches.passing(), weight, columns), n_chunks)
            steady, noisy = _survey(
                chunks, np.median(sample[:, columns], 0), size[columns], devices
            )
            columns = columns[steady if n_chunks else steady & noisy]
    return columns


def _survey(
    chunks: Iterable[NDArray[Any]],
    point: NDArray[np.floating],
    size: NDArray[np.floating],
    devices: object,
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Whether each column stays within rounding of `point`, and whether it varies by fractions."""
    found = np.zeros((5, len(point)))
    for chunk in chunks:
        if (chunk == point[None]).all():
            continue
        facts = chunk - point[None], point[None] - chunk, *_digits(np, chunk)
        found = np.maximum(found, [fact.max(0) for fact in facts])
    above, below, *digits = np.max(processes.gather(devices, found.tolist()), 0)
    return _verdict(np, size, (above + below) / 2, *digits)


# The rule is written once, for NumPy and for JAX as `xp`.


def _is_suspect(sample: Any) -> Any:
    size, spread = abs(sample).max(0), sample.max(0) - sample.min(0)
    return (spread < 2 * _NOISE[0] * size) | ((size > 0) & (size < REMAINDER))


def _digits(xp: ModuleType, X: AnyArray) -> tuple[Any, Any, Any]:
    """Whether each value is finer than eighths, needs more than float32, and is no remainder."""
    narrow = X.astype(np.float32)  # a TPU cannot read the bits of a float64
    leading = xp.frexp(narrow)[0] * np.float32(2**_REMAINDER_BITS)
    is_wide = coarse_part(xp, X) != X
    is_measured = (xp.abs(X) >= REMAINDER) | (leading != xp.floor(leading)) | is_wide
    return xp.floor(8.0 * X) != 8.0 * X, is_wide, is_measured


def _verdict(
    xp: ModuleType, size: Any, gap: Any, fractional: Any, is_wide: Any, is_measured: Any
) -> tuple[Any, Any]:
    narrow, wide = (
        xp.where(size < _LARGE, *pair) for pair in zip(_NOISE, _NOISE_IF_LARGE, strict=True)
    )
    steady = (gap <= xp.where(is_wide > 0, wide, narrow) * size) | (is_measured == 0)
    return steady, (gap > 0) & (fractional > 0)


def _is_float32(X: Any) -> list[bool]:
    """For each column, or once for them all."""
    if callable(X):
        X = next(iter(X()))
        X = X[0] if isinstance(X, tuple) else X
    return ["float32" in kind for kind in column_dtypes(X)]
