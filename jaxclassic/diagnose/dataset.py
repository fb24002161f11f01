"""The rows to be split, with what ties them to each other: classes, groups and times."""

import dataclasses
import datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._data import frames
from jaxclassic._data.categories import are_missing
from jaxclassic._data.labels import distinct, read_labels
from jaxclassic._data.subsets import count_rows, take_rows
from jaxclassic._data.tables import as_array, as_vector, column_indices
from jaxclassic._data.targets import has_one_target
from jaxclassic._data.weights import read_weights

Indices = NDArray[np.intp]
Weights = NDArray[np.float64]

_MAX_NUMERIC_CLASSES = 100


@dataclasses.dataclass(frozen=True)
class Dataset:
    """X and y in the user's own containers, and one number of each kind for every row."""

    X: Features
    y: ArrayLike | None
    weight: Weights
    strata: Indices | None  # the classes to stratify by
    groups: Indices | None
    times: Indices | None  # ranks, so that equal times are equal numbers

    @property
    def rows(self) -> Indices:
        """The rows of positive weight."""
        return np.flatnonzero(self.weight)

    def weight_of(self, rows: Indices) -> Weights:
        """The weights that keep only `rows`, as many times as each is listed."""
        return self.weight * np.bincount(rows, minlength=len(self.weight))


def read_dataset(
    X: Features,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None = None,
    *,
    stratify: bool | ArrayLike | None = False,
    groups: ArrayLike | str | None = None,
    times: ArrayLike | str | None = None,
) -> Dataset:
    """Everything in the order of X's rows. A row of weight 0 may hold anything."""
    n_rows, index = count_rows(X, y), frames.index_of(X)
    y = frames.align_rows(y, index, "y")
    weight = read_weights(
        frames.align_rows(sample_weight, index, "sample_weight"), n_rows, dtype=np.float64
    )
    weight = np.ones(n_rows) if weight is None else weight

    def encoded(values: object, name: str) -> Indices | None:
        return None if values is None else row_codes(values, X, weight, name)

    codes = encoded(groups, "groups"), encoded(times, "times")
    chosen = stratify is None or isinstance(stratify, bool | np.bool_)
    strata = None if chosen else encoded(stratify, "stratify")
    if not weight.all():
        # Under vmap a fit cannot see the weights, so a real row stands in for each dropped one.
        rows = _placeholder_rows(weight)
        X, y = take_rows(X, rows), None if y is None else take_rows(y, rows)
    return Dataset(X, y, weight, _classes(y, stratify) if chosen else strata, *codes)


def row_codes(values: object, X: Features | None, weight: Weights, name: str) -> Indices:
    """Each row's index among the sorted distinct `values`, which may name a column of X."""
    if isinstance(values, str):
        values = _named_column(X, values, name)
    values = frames.align_rows(values, frames.index_of(X), name)
    array = as_vector(as_array(values, name), len(weight), name)[_placeholder_rows(weight)]
    if (missing := are_missing(array)).any():
        row = (missing & (weight > 0)).argmax()
        raise InputError(f"{name} has no value in row {row}. Fill it in, or drop the row.")
    cells = _as_times(array, values) if name == "times" else array
    try:
        return distinct(cells)[1]
    except TypeError as error:
        raise InputError(f"{name} must hold single values of one kind: {error}.") from None


def without_columns(X: Features, *keywords: object) -> Features:
    """X less the columns that keywords such as `groups` name: they are not features."""
    names = {keyword for keyword in keywords if isinstance(keyword, str)}
    frame = frames.as_frame(X) if names else None
    if frame is None:
        return X
    return frame.drop([label for label in frame.columns if str(label) in names]).to_native()


def _named_column(X: Features | None, column: str, keyword: str) -> ArrayLike:
    """A column of the frame X, or else the level of its index that has that name."""
    frame, index = frames.as_frame(X), frames.index_of(X)
    if frame is None:
        raise InputError(
            f"{keyword}={column!r} names a column, but X is not a frame. Pass the column's values."
        )
    if index is not None and column in index.names and column not in frame.columns:
        return index.get_level_values(column)
    (position,) = column_indices(column, frames.column_names(frame), frame.shape[1])
    return frame[:, position].to_native()


def _placeholder_rows(weight: Weights) -> Indices:
    return np.where(weight > 0, np.arange(len(weight)), weight.argmax())


def _as_times(values: NDArray[Any], given: object) -> NDArray[Any]:
    """Values that sort as the times do, which categories, text and local clock times need not."""
    series = frames.as_series(given)
    if series is not None and frames.is_categorical(series):
        order = {
            category: position for position, category in enumerate(frames.declared_order(series))
        }
        if order.keys() >= set(values.tolist()):
            return np.array([order[cell] for cell in values.tolist()])
    if values.dtype.kind not in "OSUT":
        return values
    cells = (values.astype(str) if values.dtype.kind == "S" else values).tolist()
    return np.fromiter(map(_instant, cells), object, len(cells))


def _instant(cell: object) -> object:
    if isinstance(cell, str):
        try:
            # Python reads a zone, and NumPy reads a bare month or year.
            cell = datetime.datetime.fromisoformat(cell) if len(cell) > 7 else np.datetime64(cell)
        except ValueError:
            raise InputError(
                f"times holds the text {cell!r}, whose order is unknown. Pass numbers, dates, or "
                f"text such as '2024-01-31'; pandas.to_datetime reads other formats."
            ) from None
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        return cell.astimezone(datetime.UTC)
    return cell


def _classes(y: ArrayLike | None, stratify: object) -> Indices | None:
    if y is None or not (has_one_target(y) if stratify is None else stratify):
        return None
    found, classes = distinct(read_labels(y, None))
    few = len(found) <= min(_MAX_NUMERIC_CLASSES, len(classes) / 2)
    return classes if stratify or few or found.dtype.kind in "OU" else None
