"""A frame or an array as columns of any kind, text and blanks included."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, pytree, static
from jaxclassic._base.trainable import Trainable
from jaxclassic._data import frames
from jaxclassic._data.categories import find_categories
from jaxclassic._data.tables import (
    Columns,
    NamedRows,
    as_matrix,
    column_name,
    require_matrix,
    side_by_side,
)
from jaxclassic._data.weights import read_weights

ColumnKeys: TypeAlias = str | int | Iterable[str | int]  # columns by name or by number
Matrix: TypeAlias = Float[jax.Array | np.ndarray, "rows columns"]  # NumPy's for host input


@dataclasses.dataclass(frozen=True)
class ColumnView:
    """Columns that a step does not change are passed on as they are, so they keep their dtypes."""

    table: Any  # a narwhals frame, or an array of NumPy or of JAX
    names: Columns

    @staticmethod
    def of(X: Features, wanted: Columns = None) -> "ColumnView":
        """All of X, or the `wanted` columns if it is a frame with names."""
        frame = frames.as_frame(X)
        if frame is not None:
            frame = frames.pick_columns(frame, wanted)
            require_matrix(frame.shape)
            return ColumnView(frame, frames.column_names(frame))
        array = jnp.asarray(X) if is_traced(X) else X if isinstance(X, jax.Array) else as_matrix(X)
        require_matrix(array.shape)
        return ColumnView(array, X.names if isinstance(X, NamedRows) else None)

    @property
    def width(self) -> int:
        return self.table.shape[1]

    @property
    def is_frame(self) -> bool:
        return not isinstance(self.table, np.ndarray | jax.Array)

    @property
    def on_device(self) -> bool:
        """Whether the host can read it only by a transfer, or not at all."""
        return is_traced(self.table) or hardware.is_on_accelerator(self.table)

    def as_floats(self) -> "ColumnView | None":
        """A pandas frame of float64 as one array, to spare a wide one a call for each column."""
        native: Any = self.table.to_native() if self.is_frame else None
        if frames.index_of(native) is None or set(native.dtypes) != {np.dtype(float)}:
            return None
        return ColumnView(native.to_numpy(), self.names)

    def name(self, j: int) -> str:
        return f"In X, {column_name(self.names, j)}"

    def column(self, j: int) -> Any:
        """A narwhals series, or a vector."""
        return self._series[j] if self.is_frame else self._sliceable()[:, j]

    def values(self, j: int, exact: bool = False) -> NDArray[Any]:
        """A column on the host. With `exact`, integers stay integers beside nulls."""
        column = self.column(j)
        return frames.series_values(column, exact) if self.is_frame else np.asarray(column)

    def categories(self, j: int) -> tuple[list[object], NDArray[np.intp]]:
        """A column's distinct cells, and each row's index among them."""
        coded = frames.factorized(self.column(j)) if self.is_frame else None
        cells, indices = find_categories(coded[0] if coded else self.values(j, exact=True))
        return cells, indices[coded[1]] if coded else indices

    def is_categorical(self, j: int) -> bool:
        return self.is_frame and frames.is_categorical(self.column(j))

    def is_text(self, j: int) -> bool:
        if not self.is_frame and self.table.dtype.kind not in "OUT":
            return False
        if self.is_frame and (kind := str(self.column(j).dtype)) not in ("Object", "Unknown"):
            return kind == "String"
        return any(isinstance(cell, str) for cell in self.values(j))

    def weights(self, sample_weight: ArrayLike | None) -> NDArray[np.float64]:
        """A weight for each row, matched by label."""
        index = frames.index_of(self.table.to_native()) if self.is_frame else None
        aligned = frames.align_rows(sample_weight, index, "sample_weight")
        weight = read_weights(aligned, len(self.table), dtype=np.float64)
        return np.ones(len(self.table)) if weight is None else weight

    def pick(self, indices: Sequence[int]) -> Any:
        """These columns, in the user's container."""
        if self.is_frame and not self.names:
            return self.rebuilt([self.column(j) for j in indices], range(len(indices)))
        picked = self._sliceable()[:, list(indices)]
        return picked.to_native() if self.is_frame else self._like_input(picked)

    def rebuilt(self, columns: list[Any], labels: Sequence[Hashable] | None = None) -> Any:
        """The user's container with other columns, under the old labels unless some are given."""
        if self.is_frame:
            return frames.build_frame(self.table, labels or self.table.columns, columns)
        return jnp.stack(columns, 1) if self.on_device else self._like_input(side_by_side(columns))

    @functools.cached_property
    def _series(self) -> list[Any]:
        return list(self.table.iter_columns())

    def _sliceable(self) -> Any:
        # On a CPU, NumPy slices a JAX array in place and compiles nothing.
        return self.table if self.is_frame or self.on_device else np.asarray(self.table)

    def _like_input(self, array: Matrix) -> Matrix:
        return jnp.asarray(array) if isinstance(self.table, jax.Array) else array


@pytree
class HostStep(Trainable):
    """A step that reads columns as people keep them, and so comes first in a chain."""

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
