"""The rounding that the input came with, which a shift magnifies.

A computed column, such as a sum of shares, may vary in its last digit alone. Measured from its own
origin, that noise would look like a feature, and get a weight of 1e15.
"""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from jaxclassic._backend import processes
from jaxclassic._base.inputs import HostWeights
from jaxclassic._base.precision import working_dtype
from jaxclassic._data.batches import Batches
from jaxclassic._data.origin import Origin, live_chunks
from jaxclassic._data.tables import Table, column_dtypes

# Relative to a value, in float32 and in float64. Beside a large offset, real measurements come
# closer to the last digit.
_NOISE, _NOISE_IF_LARGE, _LARGE = (2.0**-20, 2.0**-40), (2.0**-22, 2.0**-51), 1024
# What a subtraction leaves of equal numbers is tiny and, unlike a measurement, has few digits.
_REMAINDER, _REMAINDER_BITS = 2.0**-40, 16


def input_rounding(X: Any, origin: Origin | None) -> Array:
    """Each column's, which shifting it does not take away."""
    assert origin is not None
    steps: Any = np.where(_is_float32(X), np.finfo(np.float32).eps, np.finfo(float).eps)
    return abs(origin.coarse) * (steps / 2).astype(working_dtype())


def without_noise(
    batches: Batches, sample: NDArray[np.floating], weight: HostWeights, devices: object
) -> Batches | None:
    """The rows, with each column that varies only by rounding made constant. None if none does."""
    columns = _noisy_columns(batches, sample, weight, devices)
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


@np.errstate(invalid="ignore", over="ignore")
def _noisy_columns(
    batches: Batches, sample: NDArray[np.floating], weight: HostWeights, devices: object
) -> NDArray[np.intp]:
    size = np.abs(sample).max(0)
    suspect = (np.ptp(sample, axis=0) < 2 * _NOISE[0] * size) | ((size > 0) & (size < _REMAINDER))
    columns = np.flatnonzero(suspect)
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
    found = np.zeros((4, len(point)))
    for chunk in chunks:
        if (chunk == point[None]).all():
            continue
        digits = np.ldexp(np.frexp(chunk)[0], _REMAINDER_BITS)
        facts = (
            np.abs(chunk - point[None]),
            chunk != np.floor(chunk),
            chunk != chunk.astype(np.float32),
            (np.abs(chunk) >= _REMAINDER) | (digits != np.floor(digits)),
        )
        found = np.maximum(found, [fact.max(0) for fact in facts])
    gap, fractional, is_wide, is_measured = np.max(processes.gather(devices, found.tolist()), 0)
    dtype = is_wide.astype(int)
    noise = np.where(size < _LARGE, np.take(_NOISE, dtype), np.take(_NOISE_IF_LARGE, dtype))
    return (gap <= noise * size) | (is_measured == 0), (gap > 0) & (fractional > 0)


def _is_float32(X: Any) -> list[bool]:
    """For each column, or once for them all."""
    if callable(X):
        X = next(iter(X()))
        X = X[0] if isinstance(X, tuple) else X
    return ["float32" in kind for kind in column_dtypes(X)]
