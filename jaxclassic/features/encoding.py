"""Coding categories as columns of 0 and 1, on the host. A frame gives a frame."""

import re
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError, SizeError, TracingError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._data import frames, settings
from jaxclassic._data.categories import Category, number_cells, sorted_categories
from jaxclassic._data.tables import Columns, as_numbers, column_indices, side_by_side
from jaxclassic.features.columns import ColumnKeys, ColumnView, HostStep

Unknown = Literal["zeros", "error"]

MAX_CATEGORIES = 1000
_FEW_CATEGORIES = 50
_ON_HOST = "one_hot finds its categories on the host. Call it outside jit and vmap."


@stored_as("OneHot")
@pytree
class OneHot(HostStep):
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
