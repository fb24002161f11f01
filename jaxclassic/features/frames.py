"""From a frame as people keep it to numbers: choosing columns, filling blanks, coding categories.

These run on the host, and give a frame for a frame. They come first in a chain.
"""

import re
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclassic._core import settings
from jaxclassic._core.boundary import read_weights
from jaxclassic._core.errors import InputError, SizeError, TracingError
from jaxclassic._core.pytree import is_traced, pytree, static, stored_as
from jaxclassic._core.tables import (
    Columns,
    as_numbers,
    column_places,
    is_missing,
)
from jaxclassic.features.sheet import Sheet

MAX_CATEGORIES = 1000
_FEW_CATEGORIES = 50


@pytree
class _OnHost:
    n_inputs: int = static()
    columns: Columns = static()

    def _read(self, X: Any, needed: Any = None) -> "Sheet":
        sheet = Sheet.of(X)
        if self.columns and sheet.names:
            return sheet.pick([self.columns[place] for place in needed or range(self.n_inputs)])
        if len(sheet.cells) != self.n_inputs:
            raise InputError(
                f"X has {len(sheet.cells)} columns, but the model has {self.n_inputs}."
            )
        return sheet.pick(needed or range(self.n_inputs))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(n_features={self.n_inputs})"


@stored_as("Selection")
@pytree
class Selection(_OnHost):
    """Some of the columns, in a set order."""

    places: tuple[int, ...] = static()

    def transform(self, X: Any) -> Any:
        return self._read(X, self.places).like(X)


@stored_as("Filler")
@pytree
class Filler(_OnHost):
    """A value for each column's blanks. Columns of text are left alone."""

    values: Any  # on the host they keep their 64 bits; NaN for text

    def transform(self, X: Any) -> Any:
        sheet = self._read(X)
        if is_traced(X, self):
            numbers = sheet.as_traced()
            return jnp.where(jnp.isnan(numbers), self.values[None], numbers)
        cells = [
            column
            if np.isnan(value)
            else np.where(_blank(column), value, as_numbers(column, sheet.name(j)))
            for j, (column, value) in enumerate(
                zip(sheet.cells, np.asarray(self.values), strict=True)
            )
        ]
        return sheet._replace(cells=cells).like(X)


@stored_as("OneHot")
@pytree
class OneHot(_OnHost):
    """A column of 0 and 1 for each category, named like "colour=red". A blank is a category too."""

    categories: tuple[tuple[Any, ...] | None, ...] = static()  # None for a column that is kept
    unknown: str = static()

    def transform(self, X: Any) -> Any:
        sheet = self._read(X)
        cells: list[Any] = []
        names: list[str] = []
        for j, (column, categories) in enumerate(zip(sheet.cells, self.categories, strict=True)):
            name = sheet.names[j] if sheet.names else str(j)
            if categories is None:
                cells, names = [*cells, column], [*names, name]
                continue
            numbers = {category: number for number, category in enumerate(categories)}
            # A reader may take one file's "1" for text, and the next file's for a number.
            spelt = {_spelling(category): number for category, number in numbers.items()}
            found = _categories_in(column)
            known = {cell: numbers.get(cell, spelt.get(_spelling(cell), -1)) for cell in set(found)}
            codes = np.array([known[cell] for cell in found], int)
            if self.unknown == "error" and (codes < 0).any():
                raise InputError(
                    f"{sheet.name(j)} holds {found[codes.argmin()]!r} in row {codes.argmin()}, "
                    f"which the fit did not see. Fit with unknown='zeros' to allow that."
                )
            cells += [(codes == number).astype(np.float32) for number in range(len(categories))]
            names += [f"{name}={'' if category is None else category}" for category in categories]
        return Sheet(cells, tuple(names)).like(X)


def select(
    X: Any,
    only: Any = None,
    *,
    drop: Any = (),
    sample_weight: Any = None,
    axis_name: Hashable | None = None,
) -> Selection:
    """Keep the columns in `only`, or all but those in `drop`, such as an id."""
    sheet = Sheet.of(X)
    kept, dropped = (column_places(which, sheet.names, len(sheet.cells)) for which in (only, drop))
    places = tuple(place for place in kept if place not in dropped)
    if not places:
        raise InputError("No column is left.")
    return Selection(len(sheet.cells), sheet.names, places)


def fill(X: Any, value: Any = "median", *, sample_weight: Any = None) -> Filler:
    """Fill each numeric column's blanks with its "median", its "mean", or a given number.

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
    weight = read_weights(sample_weight, len(sheet.cells[0]), dtype=np.float64)
    weight = np.ones(len(sheet.cells[0])) if weight is None else weight
    if is_traced(X, weight):
        values = jax.vmap(lambda column: _typical(jnp, column, weight, value), 1)(sheet.as_traced())
        return Filler(len(sheet.cells), sheet.names, values)
    values = np.full(len(sheet.cells), np.nan)
    for j, column in enumerate(sheet.cells):
        if not _is_text(column):
            numbers = as_numbers(column, sheet.name(j)).astype(float)
            if isinstance(value, str) and not weight[~np.isnan(numbers)].any():
                raise InputError(f"{sheet.name(j)} is all blank. Drop it, or give fill a number.")
            values[j] = _typical(np, numbers, weight, value)
    return Filler(len(sheet.cells), sheet.names, values)


def one_hot(
    X: Any, only: Any = None, *, unknown: str = "zeros", sample_weight: Any = None
) -> OneHot:
    """Code the columns in `only`, or those that hold text or are categorical.

    A category that the fit did not see gets "zeros" in every column, or is an "error".
    """
    if is_traced(X, sample_weight):
        raise TracingError(
            "one_hot finds its categories on the host. Call it outside jit and vmap."
        )
    sheet = Sheet.of(X)
    weight = read_weights(sample_weight, len(sheet.cells[0]))
    places = column_places(only, sheet.names, len(sheet.cells))
    categories: list[tuple[Any, ...] | None] = [None] * len(sheet.cells)
    kinds = [str(kind) for kind in X.dtypes] if hasattr(X, "dtypes") else [""] * len(places)
    if only is None:
        places = [j for j in places if kinds[j] == "category" or _is_text(sheet.cells[j])]
    for j in places:
        found = set(_categories_in(sheet.cells[j][slice(None) if weight is None else weight > 0]))
        if len(found) > MAX_CATEGORIES:
            raise SizeError(
                f"{sheet.name(j)} has {len(found):,} categories; the limit is {MAX_CATEGORIES:,}. "
                f"If it is an id, drop it with features.select."
            )
        if only is None and _is_numbers_with_strays(found):
            raise InputError(
                f"{sheet.name(j)} holds numbers as text. Convert it, or name it in only= if they "
                f"are categories."
            )
        if only is None and len(found) > max(_FEW_CATEGORIES, len(sheet.cells[j]) / 2):
            raise InputError(
                f"{sheet.name(j)} differs in most rows, as an id or a date does. Drop it with "
                f"features.select, or name it in only= if these are categories."
            )
        categories[j] = tuple(sorted(found, key=lambda c: (c is None, isinstance(c, str), c)))
    unknown = settings.choice("unknown", unknown, ("zeros", "error"))
    return OneHot(len(sheet.cells), sheet.names, tuple(categories), unknown)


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


def _blank(column: Any) -> Any:
    if column.dtype.kind == "O":
        return np.array([is_missing(cell) for cell in column], bool)
    return column != column


def _categories_in(column: Any) -> list[Any]:
    cells = (cell.item() if isinstance(cell, np.generic) else cell for cell in column.tolist())
    return [None if is_missing(cell) else cell for cell in cells]


def _spelling(category: Any) -> str | None:
    whole = isinstance(category, float) and category.is_integer()
    return None if category is None else str(int(category) if whole else category)


def _is_text(column: Any) -> bool:
    return column.dtype.kind in "OUT" and any(isinstance(cell, str) for cell in column)


def _is_numbers_with_strays(found: set[Any]) -> bool:
    """As when one "n/a" has made a reader take a column of measurements for text."""
    numeric = sum(bool(re.fullmatch(r"\s*[-+]?[\d.,]+\s*", str(cell))) for cell in found)
    return numeric > max(10, 0.8 * len(found))
