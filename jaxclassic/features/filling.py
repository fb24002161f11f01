"""Filling blanks. A frame gives a frame."""

from types import ModuleType
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, pytree, stored_as
from jaxclassic._data import frames, settings
from jaxclassic._data.tables import as_numbers
from jaxclassic.features.columns import ColumnView, HostStep

Statistic = Literal["median", "mean"]


@stored_as("Filler")
@pytree
class Filler(HostStep):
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
        if floats := view.as_floats():
            like, table = view.table.to_native(), floats.table
            filled = np.where(np.isnan(table), values[None], table)
            return type(like)(filled, like.index, like.columns, copy=False)
        return view.rebuilt([_filled(view, j, value) for j, value in enumerate(values)])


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
    view = view.as_floats() or view
    on_host = np.array([_fill_value(view, j, weight, value) for j in range(view.width)])
    return Filler(view.width, view.names, on_host)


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
