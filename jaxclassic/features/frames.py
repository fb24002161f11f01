"""From a frame as people keep it to numbers: choosing columns, filling blanks, coding categories.

These run on the host, and give a frame for a frame. They come first in a chain.
"""

import re
from collections.abc import Hashable, Sequence
from types import ModuleType
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError, SizeError, TracingError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._base.trainable import Trainable
from jaxclassic._data import frames, settings
from jaxclassic._data.categories import Category, number_cells, sorted_categories
from jaxclassic._data.tables import Columns, as_numbers, column_indices, side_by_side
from jaxclassic.features.columns import ColumnKeys, ColumnView

Statistic = Literal["median", "mean"]
Unknown = Literal["zeros", "error"]

MAX_CATEGORIES = 1000
_FEW_CATEGORIES = 50
_ON_HOST = "one_hot finds its categories on the host. Call it outside jit and vmap."


@pytree
class _OnHost(Trainable):
    n_inputs: int = static()
    columns: Columns = static()

    def _read(self, X: Features, wanted: Columns) -> ColumnView:
        """The `wanted` columns if X has names, and otherwise all that the fit saw."""
        view = ColumnView.of(X, wanted)
        if not (wanted and view.is_frame and view.names) and view.width != self.n_inputs:
            raise InputError(f"X has {view.width} columns, but the model has {self.n_inputs}.")
        return view

    def __repr__(self) -> str:
        return f"{type(self).__name__}(n_features={self.n_inputs})"


@stored_as("Selection")
@pytree
class Selection(_OnHost):
    """A choice of columns in a set order, as `select` makes it.

    Attributes:
        indices: the numbers of the columns that are kept.
        n_inputs: the number of columns that the fit saw.
        columns: their names, or None if they had none.
    """

    indices: tuple[int, ...] = static()

    @property
    def names(self) -> Columns:
        """The names of the columns that are kept, if the fit saw names."""
        return self.columns and tuple(self.columns[index] for index in self.indices)

    def transform(self, X: Features) -> Any:
        """Pick the chosen columns.

        Args:
            X: a frame with at least the chosen columns, or an array with all that the fit saw.

        Returns:
            Those columns, in the same kind of frame or array as X.

        Raises:
            InputError: if X lacks one of them.
        """
        view = self._read(X, self.names)
        by_name = self.names and view.is_frame and view.names
        return view.table.to_native() if by_name else view.pick(self.indices)


@stored_as("Filler")
@pytree
class Filler(_OnHost):
    """A value for the blanks of each numeric column, as `fill` finds them.

    Attributes:
        values: the values, of shape (columns,). It is NaN for a column that is left alone, such as
            one of text, categories or times.
        n_inputs: the number of columns that the fit saw.
        columns: their names, or None if they had none.
    """

    values: Float[jax.Array | np.ndarray, " d"]  # on the host they keep their 64 bits

    _constants = ("values",)

    def transform(self, X: Features) -> Any:
        """Fill the blanks.

        Args:
            X: rows with the columns that the fit saw.

        Returns:
            The filled rows, in the same kind of frame or array as X.

        Raises:
            InputError: if X lacks the fit's columns, or has text where the fit saw numbers.
            TracingError: if the values are traced and X is on the host.
        """
        view = self._read(X, self.columns)
        if is_traced(self.values) or view.on_device:
            numbers = _on_device(view)
            if not jnp.issubdtype(numbers.dtype, jnp.floating):
                return numbers
            return jnp.where(jnp.isnan(numbers), self.values[None], numbers)
        values = np.asarray(self.values, float)
        if isinstance(X, np.ndarray) and view.table.dtype.kind == "f":
            blank = np.isnan(view.table)
            return np.where(blank, values[None], view.table) if blank.any() else view.table.copy()
        return view.rebuilt([_filled(view, j, value) for j, value in enumerate(values)])


@stored_as("OneHot")
@pytree
class OneHot(_OnHost):
    """The categories that `one_hot` found.

    Each becomes a column of 0 and 1, named like "colour=red". A blank is a category too, whose
    column is named like "colour=".

    Attributes:
        categories: for each column, its categories in order, or None if it is kept as it is.
        unknown: what a category that the fit did not see gives: "zeros" or an "error".
        sparse: whether `transform` gives sparse rows.
        n_inputs: the number of columns that the fit saw.
        columns: their names, or None if they had none.
    """

    categories: tuple[tuple[Category, ...] | None, ...] = static()  # None for a column that is kept
    unknown: Unknown = static()
    sparse: bool = static(default=False)

    @property
    def names(self) -> Columns:
        """The names of the result's columns, if the fit saw names."""
        return self.columns and tuple(self._labels(self.columns))

    def transform(self, X: Features) -> Any:
        """Replace each coded column by its indicator columns.

        Args:
            X: rows with the columns that the fit saw.

        Returns:
            The coded rows, in the same kind of frame or array as X. With `sparse=True` they are a
            SciPy `csr_array`, whose columns are listed in `names`.

        Raises:
            InputError: if X lacks the fit's columns, or has a new category and `unknown` is
                "error".
            TracingError: if X is traced.
        """
        view = self._read(X, self.columns)
        if self.sparse:
            return self._sparse_rows(view)
        numeric = not view.is_frame and view.table.dtype.kind in "biuf"
        columns: list[Any] = []
        for j, categories in enumerate(self.categories):
            if categories is None:
                columns.append(view.column(j))
                continue
            codes = self._codes(view, j, categories)
            # An array takes the widest of its columns' dtypes, so one of floats is enough.
            columns += [
                (codes == code).astype(bool if code and numeric else np.float32, copy=False)
                for code in range(len(categories))
            ]
        given = view.table.columns if view.is_frame and view.names else None
        names = given or self.columns or [str(j) for j in range(view.width)]
        return view.rebuilt(columns, self._labels(names))

    def _codes(self, view: ColumnView, j: int, categories: tuple[Category, ...]) -> NDArray[Any]:
        """Each row's index among the categories, or -1."""
        if is_traced(view.table):
            raise TracingError(_ON_HOST)
        cells, indices = view.categories(j)
        codes: NDArray[Any] = number_cells(cells, categories).astype(
            np.int32 if self.sparse else np.int16
        )[indices]
        if self.unknown == "error" and (codes < 0).any():
            raise InputError(
                f"{view.name(j)} holds {cells[indices[codes.argmin()]]!r} in row "
                f"{codes.argmin()}, which the fit did not see. Fit with unknown='zeros' to "
                f"allow that."
            )
        return codes

    def _sparse_rows(self, view: ColumnView) -> "scipy.sparse.csr_array":
        values, column_ids, width = [], [], 0
        for j, categories in enumerate(self.categories):
            codes = np.zeros(len(view.table), np.int32)
            if categories is None:
                values.append(as_numbers(view.values(j), view.name(j)))
            else:
                values.append((codes := self._codes(view, j, categories)) >= 0)
            column_ids.append(width + np.maximum(codes, 0))
            width += 1 if categories is None else len(categories)
        entries = side_by_side(values).astype(np.result_type(np.float32, *values), copy=False)
        starts = np.arange(0, entries.size + 1, view.width)
        parts = entries.ravel(), side_by_side(column_ids).ravel(), starts
        rows = scipy.sparse.csr_array(parts, (len(entries), width))
        rows.eliminate_zeros()
        return rows

    def _labels(self, columns: Sequence[str]) -> list[str]:
        labels: list[str] = []
        for name, categories in zip(columns, self.categories, strict=True):
            coded = (f"{name}={'' if each is None else each}" for each in categories or ())
            labels += [name] if categories is None else coded
        distinct: dict[str, None] = {}
        for label in reversed(labels):
            while label in distinct:  # as an empty string and a blank would be
                label = f"{label}_"
            distinct[label] = None
        return list(distinct)[::-1]


def select(
    X: Features,
    only: ColumnKeys | None = None,
    *,
    drop: ColumnKeys | None = (),
    sample_weight: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Selection:
    """Choose some of the columns. A frame keeps its index and its dtypes.

    Args:
        X: a frame or an array. Only its header is read.
        only: the names or numbers of the columns to keep, in order. By default, all of them.
        drop: those to leave out, such as an id. New rows need not have them.
        sample_weight: ignored. It is accepted so that the step fits in a chain.
        axis_name: ignored. It is accepted so that the step fits in a chain.

    Returns:
        A `Selection`, whose `transform` picks those columns.

    Raises:
        InputError: if X has no such column, or no column is left.

    Example:
        >>> import pandas as pd, jaxclassic as jc
        >>> frame = pd.DataFrame({"id": [7, 8], "age": [30, 41], "spend": [5.0, 9.5]})
        >>> list(jc.features.select(frame, drop="id").transform(frame))
        ['age', 'spend']
    """
    view = ColumnView.of(X)
    kept = column_indices(only, view.names, view.width)
    dropped = column_indices(() if drop is None else drop, view.names, view.width)
    indices = tuple(index for index in kept if index not in dropped)
    if not indices:
        raise InputError("No column is left.")
    if view.is_frame:
        indices = tuple(dict.fromkeys(indices))  # a frame cannot hold a name twice
    return Selection(view.width, view.names, indices)


def fill(
    X: Features,
    value: Statistic | settings.Scalar = "median",
    *,
    sample_weight: ArrayLike | None = None,
) -> Filler:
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

    Raises:
        InputError: if `value` is none of these, or a column has no values to take it from.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> X = [[1.0], [np.nan], [2.0], [9.0]]
        >>> jc.features.fill(X).transform(X).ravel().tolist()
        [1.0, 2.0, 2.0, 9.0]
    """
    if isinstance(value, str):
        settings.choice("value", value, get_args(Statistic))
    else:
        value = settings.number("value", value, low=-np.inf, dtype=float)
    view = ColumnView.of(X)
    weight = view.weights(sample_weight)
    if view.on_device or is_traced(weight):
        numbers = _on_device(view).astype(float)
        values = jax.vmap(lambda column: _imputed_value(jnp, column, weight, value), 1)(numbers)
        if is_traced(values) or not jnp.isnan(values).any():  # otherwise the host names the column
            return Filler(view.width, view.names, values)
    on_host = np.array([_fill_value(view, j, weight, value) for j in range(view.width)])
    return Filler(view.width, view.names, on_host)


def one_hot(
    X: Features,
    only: ColumnKeys | None = None,
    *,
    unknown: Unknown = "zeros",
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

    Raises:
        InputError: if a column that `only` does not name looks like an id, or like numbers that
            were read as text.
        SizeError: if a column has more than 1,000 categories and `sparse` is false.
        TracingError: if X or the weights are traced.

    Example:
        >>> import pandas as pd, jaxclassic as jc
        >>> frame = pd.DataFrame({"plan": ["basic", "plus"], "age": [30, 41]})
        >>> coder = jc.features.one_hot(frame)
        >>> coder.names, coder.transform(frame).to_numpy().tolist()
        (('plan=basic', 'plan=plus', 'age'), [[1.0, 0.0, 30.0], [0.0, 1.0, 41.0]])
    """
    if is_traced(X, sample_weight):
        raise TracingError(_ON_HOST)
    unknown = settings.choice("unknown", unknown, get_args(Unknown))
    view = ColumnView.of(X)
    live = view.weights(sample_weight) > 0
    categories: list[tuple[Category, ...] | None] = [None] * view.width
    for j in column_indices(only, view.names, view.width):
        declared = view.is_categorical(j)
        if only is None and not (declared or view.is_text(j)):
            continue
        cells, indices = view.categories(j)
        if not live.all():
            cells = [cells[index] for index in np.unique(indices[live])]
        if only is None and not declared:
            _refuse_numbers_as_text(cells, view.name(j))
        found = sorted_categories(cells, frames.declared_order(view.column(j)) if declared else ())
        if len(found) > MAX_CATEGORIES and not sparse:
            raise SizeError(
                f"{view.name(j)} has {len(found):,} categories; the limit is {MAX_CATEGORIES:,}. "
                f"Pass sparse=True or, if it is an id, drop it with features.select."
            )
        if only is None and len(found) > max(_FEW_CATEGORIES, len(live) / 2):
            raise InputError(
                f"{view.name(j)} differs in most rows, as an id or a date does. Drop it with "
                f"features.select, or name it in only= if these are categories."
            )
        categories[j] = found
    return OneHot(
        view.width, view.names, tuple(categories), unknown, settings.switch("sparse", sparse)
    )


def _on_device(view: ColumnView) -> jax.Array:
    if not view.on_device:
        raise TracingError("A trace would round these columns. Fill them outside jit and vmap.")
    return view.table


def _fill_value(
    view: ColumnView, j: int, weight: NDArray[np.float64], value: Statistic | settings.Scalar
) -> float:
    if view.is_categorical(j) or view.is_text(j):
        return np.nan
    cells = view.values(j)
    if cells.ndim > 1:  # arrays or records
        return np.nan
    try:
        numbers = as_numbers(cells, view.name(j)).astype(float)
    except InputError:  # times, or anything else that a later step may drop or code
        return np.nan
    present = ~np.isnan(numbers)
    if isinstance(value, str) and not weight[present].any():
        raise InputError(f"{view.name(j)} is all blank. Drop it, or give fill a number.")
    median = isinstance(value, str) and value == "median"
    if median and weight.min() == weight.max():
        imputed = np.median(numbers[present], overwrite_input=True)  # it needs no sort
    else:
        imputed = _imputed_value(np, numbers, weight, value)
    boolean = isinstance(cells.flat[present.argmax()], bool | np.bool_)
    return float(np.floor(imputed) if boolean and median else imputed)


def _imputed_value(
    xp: ModuleType,
    column: jax.Array | np.ndarray,
    weight: jax.Array | np.ndarray,
    value: Statistic | settings.Scalar,
) -> Any:
    weight = xp.where(xp.isnan(column), 0, weight)
    if not isinstance(value, str):
        return xp.asarray(value)
    if value == "mean":
        return (weight * xp.where(weight > 0, column, 0)).sum() / weight.sum()
    order = xp.argsort(column)
    below = xp.cumsum(weight[order])
    lower, upper = (below >= below[-1] / 2).argmax(), (below > below[-1] / 2).argmax()
    nan_if_all_blank = 0 / below[-1]
    return (column[order[lower]] + column[order[upper]]) / 2 + nan_if_all_blank


def _filled(view: ColumnView, j: int, value: np.float64) -> Any:
    column = view.column(j)
    if np.isnan(value):
        return column
    if view.is_frame and (whole := frames.fill_whole(column, float(value))) is not None:
        return whole
    numbers = as_numbers(view.values(j), view.name(j))
    blank = np.isnan(numbers)
    if blank.any():
        return np.where(blank, value, numbers)
    return column if view.is_frame else numbers


def _refuse_numbers_as_text(cells: list[object], where: str) -> None:
    """As when one "n/a" has made a reader take a column of measurements for text."""
    not_numbers = [cell for cell in cells if not re.fullmatch(r"\s*[-+]?[\d.,]+\s*", str(cell))]
    if len(cells) - len(not_numbers) > max(10, 0.8 * len(cells)):
        words = [cell for cell in not_numbers if isinstance(cell, str)]
        raise InputError(
            f"{where} holds numbers as text{f', beside {words[0]!r}' if words else ''}. Convert "
            f"it, or tell the file's reader what marks a blank. If they are categories, name the "
            f"column in only=."
        )
