"""From a frame as people keep it to numbers: choosing columns, filling blanks, coding categories.

These run on the host, and give a frame for a frame. They come first in a chain.
"""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError, SizeError, TracingError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._base.trainable import Trainable
from jaxclassic._data import frames, settings
from jaxclassic._data.categories import Category, number_cells, sorted_categories
from jaxclassic._data.tables import Columns, as_numbers, column_indices, side_by_side
from jaxclassic.features.sheet import Sheet

MAX_CATEGORIES = 1000
_FEW_CATEGORIES = 50
_ON_HOST = "one_hot finds its categories on the host. Call it outside jit and vmap."


@pytree
class _OnHost(Trainable):
    n_inputs: int = static()
    columns: Columns = static()

    def _read(self, X: Any, wanted: Columns) -> Sheet:
        """The `wanted` columns if X has names, and otherwise all that the fit saw."""
        sheet = Sheet.of(X, wanted)
        if not (wanted and sheet.is_frame and sheet.names) and sheet.width != self.n_inputs:
            raise InputError(f"X has {sheet.width} columns, but the model has {self.n_inputs}.")
        return sheet

    def __repr__(self) -> str:
        return f"{type(self).__name__}(n_features={self.n_inputs})"


@stored_as("Selection")
@pytree
class Selection(_OnHost):
    """Some of the columns, in a set order."""

    indices: tuple[int, ...] = static()

    @property
    def names(self) -> Columns:
        """The names of the columns that are kept, if the fit saw names."""
        return self.columns and tuple(self.columns[place] for place in self.indices)

    def transform(self, X: Features) -> Any:
        """The chosen columns of X, in the same kind of frame or array."""
        sheet = self._read(X, self.names)
        by_name = self.names and sheet.is_frame and sheet.names
        return sheet.table.to_native() if by_name else sheet.pick(self.indices)


@stored_as("Filler")
@pytree
class Filler(_OnHost):
    """A value for each numeric column's blanks. Text, categories and times are left alone."""

    values: Any  # on the host they keep their 64 bits; NaN for a column that is left alone

    _constants = ("values",)

    def transform(self, X: Features) -> Any:
        """X with its blanks filled, in the same kind of frame or array."""
        sheet = self._read(X, self.columns)
        if is_traced(self.values) or sheet.on_device:
            numbers = _on_device(sheet)
            if not jnp.issubdtype(numbers.dtype, jnp.floating):
                return numbers
            return jnp.where(jnp.isnan(numbers), self.values[None], numbers)
        values = np.asarray(self.values, float)
        if isinstance(X, np.ndarray) and sheet.table.dtype.kind == "f":
            blank = np.isnan(sheet.table)
            return np.where(blank, values[None], sheet.table) if blank.any() else sheet.table.copy()
        return sheet.rebuilt([_filled(sheet, j, value) for j, value in enumerate(values)])


@stored_as("OneHot")
@pytree
class OneHot(_OnHost):
    """A column of 0 and 1 for each category, named like "colour=red". A blank is a category too."""

    categories: tuple[tuple[Category, ...] | None, ...] = static()  # None for a column that is kept
    unknown: str = static()
    sparse: bool = static(default=False)

    @property
    def names(self) -> Columns:
        """The names of the result's columns, if the fit saw names."""
        return self.columns and tuple(self._labels(self.columns))

    def transform(self, X: Features) -> Any:
        """X with each coded column replaced by its indicators, in the same kind of container.

        With `sparse=True` the result is a SciPy `csr_array`, whose columns are in `names`.
        """
        sheet = self._read(X, self.columns)
        if self.sparse:
            return self._sparse_rows(sheet)
        numeric = not sheet.is_frame and sheet.table.dtype.kind in "biuf"
        columns: list[Any] = []
        for j, categories in enumerate(self.categories):
            if categories is None:
                columns.append(sheet.column(j))
                continue
            codes = self._codes(sheet, j, categories)
            # An array takes the widest of its columns' dtypes, so one of floats is enough.
            columns += [
                (codes == code).astype(bool if code and numeric else np.float32, copy=False)
                for code in range(len(categories))
            ]
        given = sheet.table.columns if sheet.is_frame and sheet.names else None
        names = given or self.columns or [str(j) for j in range(sheet.width)]
        return sheet.rebuilt(columns, self._labels(names))

    def _codes(self, sheet: Sheet, j: int, categories: tuple[Category, ...]) -> NDArray[Any]:
        """Each row's place among the categories, or -1."""
        if is_traced(sheet.table):
            raise TracingError(_ON_HOST)
        cells, indices = sheet.categories(j)
        codes: NDArray[Any] = number_cells(cells, categories).astype(
            np.int32 if self.sparse else np.int16
        )[indices]
        if self.unknown == "error" and (codes < 0).any():
            raise InputError(
                f"{sheet.name(j)} holds {cells[indices[codes.argmin()]]!r} in row "
                f"{codes.argmin()}, which the fit did not see. Fit with unknown='zeros' to "
                f"allow that."
            )
        return codes

    def _sparse_rows(self, sheet: Sheet) -> Any:
        values, places, width = [], [], 0
        for j, categories in enumerate(self.categories):
            codes = np.zeros(len(sheet.table), np.int32)
            if categories is None:
                values.append(as_numbers(sheet.values(j), sheet.name(j)))
            else:
                values.append((codes := self._codes(sheet, j, categories)) >= 0)
            places.append(width + np.maximum(codes, 0))
            width += 1 if categories is None else len(categories)
        entries = side_by_side(values).astype(np.result_type(np.float32, *values), copy=False)
        starts = np.arange(0, entries.size + 1, sheet.width)
        parts = entries.ravel(), side_by_side(places).ravel(), starts
        rows = scipy.sparse.csr_array(parts, (len(entries), width))
        rows.eliminate_zeros()
        return rows

    def _labels(self, columns: Sequence[Any]) -> list[Any]:
        labels: list[Any] = []
        for name, categories in zip(columns, self.categories, strict=True):
            coded = (f"{name}={'' if each is None else each}" for each in categories or ())
            labels += [name] if categories is None else coded
        distinct: dict[Any, None] = {}
        for label in reversed(labels):
            while label in distinct:  # as an empty string and a blank would be
                label = f"{label}_"
            distinct[label] = None
        return list(distinct)[::-1]


def select(
    X: Features,
    only: Any = None,
    *,
    drop: Any = (),
    sample_weight: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Selection:
    """Keep some of the columns. A frame keeps its index and its dtypes.

    Args:
        X: a frame or an array. Only its header is read.
        only: the names or numbers of the columns to keep, in order. By default, all of them.
        drop: those to leave out, such as an id. New rows need not have them.
        sample_weight: ignored.
        axis_name: ignored.

    Returns:
        A `Selection`, whose `transform` picks those columns.
    """
    sheet = Sheet.of(X)
    kept = column_indices(only, sheet.names, sheet.width)
    dropped = column_indices(() if drop is None else drop, sheet.names, sheet.width)
    indices = tuple(place for place in kept if place not in dropped)
    if not indices:
        raise InputError("No column is left.")
    if sheet.is_frame:
        indices = tuple(dict.fromkeys(indices))  # a frame cannot hold a name twice
    return Selection(sheet.width, sheet.names, indices)


def fill(X: Features, value: Any = "median", *, sample_weight: ArrayLike | None = None) -> Filler:
    """Find a value for the blanks of each numeric column.

    Columns of text, categories or times are left as they are, whatever type their categories have:
    `one_hot` makes a blank a category of its own. In a chain, the median and the mean also leave
    the numbers that `one_hot(only=...)` codes next. The median of booleans is one of the two.

    Args:
        X: a frame or an array, whose blanks are NaN, None or nulls.
        value: "median", "mean", or a number for every column.
        sample_weight: how much each row counts in the median or the mean.

    Returns:
        A `Filler`, whose `transform` puts its `values` in the blanks.

    >>> import numpy as np, jaxclassic as jc
    >>> X = [[1.0], [np.nan], [2.0], [9.0]]
    >>> jc.features.fill(X).transform(X).ravel().tolist()
    [1.0, 2.0, 2.0, 9.0]
    """
    if isinstance(value, str):
        settings.choice("value", value, ("median", "mean"))
    else:
        value = settings.number("value", value, low=-np.inf, dtype=float)
    sheet = Sheet.of(X)
    weight = sheet.weights(sample_weight)
    if sheet.on_device or is_traced(weight):
        numbers = _on_device(sheet).astype(float)
        values = jax.vmap(lambda column: _typical(jnp, column, weight, value), 1)(numbers)
        if is_traced(values) or not jnp.isnan(values).any():  # otherwise the host names the column
            return Filler(sheet.width, sheet.names, values)
    values = np.array([_fill_value(sheet, j, weight, value) for j in range(sheet.width)])
    return Filler(sheet.width, sheet.names, values)


def one_hot(
    X: Features,
    only: Any = None,
    *,
    unknown: str = "zeros",
    sparse: bool = False,
    sample_weight: ArrayLike | None = None,
) -> OneHot:
    """Find the categories of some columns, to code each as a column of 0 and 1.

    Categories are sorted, or keep the order of an ordered dtype, and those that no row has are left
    out. Intervals, dates and durations are held as text, so their dtype and unit may change later.

    Args:
        X: a frame or an array.
        only: the names or numbers of the columns to code. By default, those that hold text or have
            a categorical dtype.
        unknown: a category that the fit did not see gets "zeros" in every column, or is an "error".
        sparse: True gives sparse rows, and lifts the limit of 1,000 categories in a column.
        sample_weight: the categories of rows of weight 0 are not seen.

    Returns:
        A `OneHot`, whose `transform` codes those columns and keeps the others.
    """
    if is_traced(X, sample_weight):
        raise TracingError(_ON_HOST)
    unknown = settings.choice("unknown", unknown, ("zeros", "error"))
    sheet = Sheet.of(X)
    live = sheet.weights(sample_weight) > 0
    categories: list[tuple[Category, ...] | None] = [None] * sheet.width
    for j in column_indices(only, sheet.names, sheet.width):
        declared = sheet.is_categorical(j)
        if only is None and not (declared or sheet.is_text(j)):
            continue
        cells, indices = sheet.categories(j)
        if not live.all():
            cells = [cells[index] for index in np.unique(indices[live])]
        if only is None and not declared:
            _refuse_numbers_as_text(cells, sheet.name(j))
        found = sorted_categories(cells, frames.declared_order(sheet.column(j)) if declared else ())
        if len(found) > MAX_CATEGORIES and not sparse:
            raise SizeError(
                f"{sheet.name(j)} has {len(found):,} categories; the limit is {MAX_CATEGORIES:,}. "
                f"Pass sparse=True or, if it is an id, drop it with features.select."
            )
        if only is None and len(found) > max(_FEW_CATEGORIES, len(live) / 2):
            raise InputError(
                f"{sheet.name(j)} differs in most rows, as an id or a date does. Drop it with "
                f"features.select, or name it in only= if these are categories."
            )
        categories[j] = found
    return OneHot(
        sheet.width, sheet.names, tuple(categories), unknown, settings.switch("sparse", sparse)
    )


def _on_device(sheet: Sheet) -> jax.Array:
    if not sheet.on_device:
        raise TracingError("A trace would round these columns. Fill them outside jit and vmap.")
    return sheet.table


def _fill_value(sheet: Sheet, j: int, weight: NDArray[Any], value: Any) -> float:
    if sheet.is_categorical(j) or sheet.is_text(j):
        return np.nan
    cells = sheet.values(j)
    if cells.ndim > 1:  # arrays or records
        return np.nan
    try:
        numbers = as_numbers(cells, sheet.name(j)).astype(float)
    except InputError:  # times, or anything else that a later step may drop or code
        return np.nan
    present = ~np.isnan(numbers)
    if isinstance(value, str) and not weight[present].any():
        raise InputError(f"{sheet.name(j)} is all blank. Drop it, or give fill a number.")
    if isinstance(value, str) and value == "median" and weight.min() == weight.max():
        typical = np.median(numbers[present], overwrite_input=True)  # it needs no sort
    else:
        typical = _typical(np, numbers, weight, value)
    boolean = isinstance(cells.flat[present.argmax()], bool | np.bool_)
    return (
        np.floor(typical) if boolean and isinstance(value, str) and value == "median" else typical
    )


def _typical(xp: Any, column: Any, weight: Any, value: Any) -> Any:
    weight = xp.where(xp.isnan(column), 0, weight)
    if not isinstance(value, str):
        return xp.asarray(value)
    if value == "mean":
        return (weight * xp.where(weight > 0, column, 0)).sum() / weight.sum()
    order = xp.argsort(column)
    below = xp.cumsum(weight[order])
    lower, upper = (below >= below[-1] / 2).argmax(), (below > below[-1] / 2).argmax()
    return (column[order[lower]] + column[order[upper]]) / 2 + 0 / below[-1]


def _filled(sheet: Sheet, j: int, value: np.float64) -> Any:
    column = sheet.column(j)
    if np.isnan(value):
        return column
    if sheet.is_frame and (whole := frames.fill_whole(column, float(value))) is not None:
        return whole
    numbers = as_numbers(sheet.values(j), sheet.name(j))
    blank = np.isnan(numbers)
    if blank.any():
        return np.where(blank, value, numbers)
    return column if sheet.is_frame else numbers


def _refuse_numbers_as_text(cells: list[Any], where: str) -> None:
    """As when one "n/a" has made a reader take a column of measurements for text."""
    strays = [cell for cell in cells if not re.fullmatch(r"\s*[-+]?[\d.,]+\s*", str(cell))]
    if len(cells) - len(strays) > max(10, 0.8 * len(cells)):
        words = [cell for cell in strays if isinstance(cell, str)]
        raise InputError(
            f"{where} holds numbers as text{f', beside {words[0]!r}' if words else ''}. Convert "
            f"it, or tell the file's reader what marks a blank. If they are categories, name the "
            f"column in only=."
        )
