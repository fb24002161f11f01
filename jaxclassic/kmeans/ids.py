"""Refusing clusters that a column of ids has decided.

The centres show, for nothing, which columns separate the clusters. Only such a column is read.
"""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jaxclassic._backend import processes
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._data.batches import Batches
from jaxclassic._data.shards import Devices
from jaxclassic._data.tables import column_name, is_sparse, read_table, sparse_rows
from jaxclassic.kmeans.model import KMeans

_DECIDING_SHARE = 0.25  # of the scatter between the clusters
# Measurements in whole units give one tie for every two pairs that differ by 1. This many such
# pairs and no tie would happen to them about once in 700 times.
_CONSECUTIVE_PAIRS = 16
_UNIX_SECONDS = 6e8, 2.2e9  # 1989 to 2039
_ROW_NUMBER_NAMES = {"index", "level_0", "Unnamed: 0"}  # as pandas names them
_TIME_WORDS = {"time", "timestamp", "date", "year", "week", "day", "hour", "minute", "second"}


def refuse_ids(
    model: KMeans,
    X: Features,
    live: NDArray[np.bool_] | None,
    batches: Batches | None = None,
    devices: Devices = None,
) -> None:
    """Raise if ids separate the clusters. `live` marks the rows of X with a positive weight."""
    columns, (between, total) = model.columns, _scatters(model)
    for column in np.flatnonzero(between > _DECIDING_SHARE * between.sum()).tolist():
        others = np.sort(np.delete(total, column))
        if not (others := others[others > 0]).size:
            return
        test = _test_for(columns[column] if columns else "")
        # Ranks and coordinates may be distinct too, but are as spread out as their neighbours.
        if test is _are_unique_by_design and total[column] < 2 * others[(len(others) - 1) // 2]:
            continue
        found = test is not None and test(_first_values(X, batches, column, live))
        if any(processes.gather(devices, bool(found))):
            raise InputError(
                f"In X, {column_name(columns, column)} holds ids or row numbers, and they decide "
                f"the clusters. Drop it, for instance with features.select in a chain. If it is "
                f"a measurement, pass check_ids=False."
            )


def _scatters(model: KMeans) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each column's sum of squares between the clusters, and in all."""
    centers, masses = np.asarray(model.shifted_centers, float), np.asarray(model.masses, float)
    between = masses @ np.square(centers - masses @ centers / masses.sum())
    return between, between + np.asarray(model.scatter)


def _test_for(name: str) -> Callable[[NDArray[np.float64]], bool] | None:
    """What the values must show. A column's name may lower the bar, or say that it is a time."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]
    if name in _ROW_NUMBER_NAMES or (words[-1:] == ["id"] and "=" not in name):
        return _are_labels
    is_time = any(word.removesuffix("s") in _TIME_WORDS for word in words)
    return None if is_time else _are_unique_by_design


def _are_labels(values: NDArray[np.float64]) -> bool:
    """Whether they are all distinct, as scaled ids still are, or are many whole numbers."""
    count = len(np.unique(values))
    return count == len(values) > 2 or (count > _CONSECUTIVE_PAIRS and not (values % 1).any())


def _are_unique_by_design(values: NDArray[np.float64]) -> bool:
    """Whether they are whole numbers that lie too close together to miss each other by chance."""
    if not values.size or (values[:8] % 1).any():
        return False
    values = np.sort(values)
    first, last = _UNIX_SECONDS
    if any(first * unit < values[0] and values[-1] < last * unit for unit in (1, 1e3, 1e6, 1e9)):
        return False
    gaps = np.diff(values)
    # A few ties are allowed, since a table may hold some rows twice.
    return bool((gaps == 1).sum() >= _CONSECUTIVE_PAIRS + 10 * (gaps == 0).sum())


def _first_values(
    X: Features, batches: Batches | None, column: int, live: NDArray[np.bool_] | None
) -> NDArray[np.float64]:
    """Enough of a column that even shuffled ids have some 1,000 consecutive pairs among them."""
    if is_sparse(X):
        matrix = sparse_rows(X)
        values = matrix[: _sample_size(matrix.shape[0])][:, [column]].toarray()[:, 0]
    else:
        whole = read_table(X) if batches is None else batches.table
        parts, wanted = [], _sample_size(whole.shape[0])
        step = max(1, 2**20 // whole.shape[1])  # so that wide rows are never all copied
        for start, table in [(0, whole)] if batches is None else batches.passing():
            end = min(table.shape[0], wanted - start)
            for first in range(0, end, step):
                parts.append(table.take(slice(first, min(first + step, end)))[:, column].copy())
            if start + end >= wanted:
                break
        values = np.concatenate(parts or [np.empty(0)])
    return np.asarray(values if live is None else values[live[: len(values)]], float)


def _sample_size(n_rows: int) -> int:
    return min(n_rows, max(4096, 32 * int(n_rows**0.5)))
