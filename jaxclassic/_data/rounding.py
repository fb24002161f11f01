"""The rounding that the input came with, which a shift magnifies.

A computed column, such as a sum of shares, may vary in its last digit alone. Measured from its own
origin, that noise would look like a feature, and get a weight of 1e15.
"""

import dataclasses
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

# Relative to a value. Real measurements come closer to the last digit of a float32.
_NOISE_32, _NOISE_64 = 2 * 2.0**-23, 16 * 2.0**-52


def input_rounding(X: Any, origin: Origin | None) -> Array:
    """Each column's, which shifting it does not take away."""
    assert origin is not None
    steps: Any = np.where(_is_float32(X), np.finfo(np.float32).eps, np.finfo(float).eps)
    return abs(origin.coarse) * (steps / 2).astype(working_dtype())


@np.errstate(invalid="ignore", over="ignore")
def noisy_columns(
    X: Any, batches: Batches, sample: NDArray[np.floating], weight: HostWeights, devices: object
) -> NDArray[np.intp]:
    """Those that vary, but only by rounding. Whole numbers are taken to be exact."""
    (columns,) = (np.ptp(sample, axis=0) < 2 * _NOISE_32 * np.abs(sample[0])).nonzero()
    if not columns.size:
        return columns
    point = np.median(sample[:, columns], 0)
    noise = np.where(_is_float32(X), _NOISE_32, _NOISE_64)
    limit = np.broadcast_to(noise, sample.shape[1])[columns] * np.abs(point)
    gap, fractional = np.abs(sample[:, columns] - point[None]).max(0), np.zeros(len(point), bool)
    for chunk in live_chunks(batches.passing(), weight, columns):
        gap = np.maximum(gap, np.abs(chunk - point[None]).max(0, initial=0))
        fractional |= (chunk != np.floor(chunk)).any(0)
        if not (gap <= limit).any():
            break
    gap, fractional = np.max(processes.gather(devices, [gap.tolist(), fractional.tolist()]), 0)
    return columns[(gap > 0) & (gap <= limit) & (fractional > 0)]


def with_constant(batches: Batches, columns: NDArray[np.intp], origin: Origin) -> Batches:
    """The rows, with these columns at the origin."""
    point = origin.on_host()

    def levelled(table: Table) -> Table:
        def take(rows: slice | NDArray[np.integer]) -> NDArray[Any]:
            values = table.take(rows)
            values = values.astype(np.result_type(values, point))
            values[:, columns] = point[columns][None]
            return values

        return dataclasses.replace(table, take=take)

    return dataclasses.replace(
        batches,
        table=levelled(batches.table),
        passing=lambda: ((first, levelled(table)) for first, table in batches.passing()),
    )


def _is_float32(X: Any) -> list[bool]:
    """For each column, or once for them all."""
    if callable(X):
        X = next(iter(X()))
        X = X[0] if isinstance(X, tuple) else X
    return ["float32" in kind for kind in column_dtypes(X)]
