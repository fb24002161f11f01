"""The ids that a frame carries: in its index, in its header, or in a column of their own."""

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError
from jaxclassic._data import frames
from jaxclassic._data.tables import as_array, as_numbers, column_indices, read_table
from jaxclassic.recommend.ids import IdArray, read_distinct_ids

if TYPE_CHECKING:
    from narwhals import DataFrame

_ID_NAME = re.compile(r"(.*[_ ])?id|(user|item|movie|film|product)(id)?|__index_level_0__", re.I)
_INTEGER = re.compile(r"0|-?[1-9]\d*")


class Axis(NamedTuple):
    ids: ArrayLike | None = None  # None where there are only positions
    title: str = ""


class Matrix(NamedTuple):
    """Numbers, with the labels of their rows and of their columns."""

    cells: NDArray[np.number]
    rows: Axis = Axis()
    columns: Axis = Axis()

    def ordered_as(self, other: "Matrix", name: str) -> NDArray[np.number]:
        """The cells, with their labels in the order of the other's."""
        cells = self.cells
        for axis, (own, wanted) in enumerate(zip(self[1:], other[1:], strict=True)):
            if own.ids is None or wanted.ids is None or cells.shape != other.cells.shape:
                continue
            given = read_distinct_ids(own.ids, cells.shape[axis], f"The labels of {name}")
            indices = {label: position for position, label in enumerate(given.tolist())}
            labels = read_distinct_ids(wanted.ids, len(given), "The labels of Y").tolist()
            if missing := [label for label in labels if label not in indices]:
                raise InputError(f"{name} lacks the label {missing[0]!r}, which Y has.")
            cells = cells.take([indices[label] for label in labels], axis)
        return cells


def read_matrix(values: ArrayLike, name: str) -> Matrix:
    """An array, or a pivot table of pandas, polars or Arrow."""
    if frames.as_frame(values, name) is None:
        return Matrix(as_numbers(as_array(values, name), name))
    values, rows = split_row_ids(values, name)
    return Matrix(read_table(values, name=name).take(slice(None)), rows, _header(values))


def split_row_ids(values: Any, name: str, column: str | None = None) -> tuple[Any, Axis]:
    """A frame without its column of ids, and the ids: that `column`'s, or else the index."""
    frame, index = frames.as_frame(values, name), frames.index_of(values)
    if frame is None:
        return values, Axis()
    if column is None and index is not None and not frames.is_default_index(index):
        return values, Axis(index, str(index.name or ""))
    names = frames.column_names(frame, name) or ()
    indices = _id_columns(frame, names) if column is None else column_indices(column, names, 0)
    if len(indices) != 1:
        return values, Axis()
    others = [position for position in range(len(names)) if position not in indices]
    ids = frames.series_values(frame[:, indices[0]])
    return frame[:, others].to_native(), Axis(ids, names[indices[0]])


def in_order_of(values: Any, ids: IdArray) -> Any:
    """The rows of a pandas frame or Series for these ids, if its index has them all, once each."""
    index = frames.index_of(values)
    if index is None or not index.is_unique or not set(ids.tolist()) <= set(index):
        return values
    return values.loc[ids]


def _id_columns(frame: "DataFrame[Any]", names: tuple[str, ...]) -> list[int]:
    """Those with a value of their own in each row, and a type or a name that no rating has."""
    worded = [position for position, name in enumerate(names) if not _INTEGER.fullmatch(name)]
    odd_one = len(worded) == 1 and len(names) > 1
    return [
        position
        for position in worded
        if (
            odd_one
            or _ID_NAME.fullmatch(names[position])
            or str(frame[:, position].dtype) == "String"
        )
        and not frame[:, position].null_count()
        and frame[:, position].n_unique() == len(frame)
    ]


def _header(values: Any) -> Axis:
    if frames.index_of(values) is not None:
        header = values.columns
        if header.nlevels > 1 and header.droplevel(-1).nunique() == 1:  # pivot's values=[...]
            header = header.get_level_values(-1)
        return Axis(None if frames.is_default_index(header) else header, str(header.name or ""))
    frame = frames.as_frame(values)
    names = [] if frame is None else frame.columns
    if names == [
        f"column_{position}" for position in range(len(names))
    ]:  # polars' way of having none
        return Axis()
    # These libraries turn integer ids into text to make them names.
    return Axis(np.array(names, np.int64) if all(map(_INTEGER.fullmatch, names)) else names)
