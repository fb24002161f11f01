"""Choosing columns, on the host. A frame gives a frame."""

from collections.abc import Hashable
from typing import Any

from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, static, stored_as
from jaxclassic._data.tables import Columns, column_indices
from jaxclassic.features.columns import ColumnKeys, ColumnView, HostStep


@stored_as("Selection")
@pytree
class Selection(HostStep):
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
