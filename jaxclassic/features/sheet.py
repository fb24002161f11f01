"""A frame or an array as columns of any kind, text and blanks included."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxclassic._core.errors import TracingError
from jaxclassic._core.pytree import is_traced
from jaxclassic._core.tables import (
    Columns,
    NamedRows,
    as_array,
    column_labels,
    column_name,
    column_places,
    frame_names,
    require_matrix,
)


class Sheet(NamedTuple):
    """Columns of any kind."""

    cells: list[Any]
    names: Columns

    @staticmethod
    def of(X: Any) -> "Sheet":
        if hasattr(X, "columns"):
            return Sheet([np.asarray(X[label]) for label in column_labels(X)], frame_names(X))
        array = X if is_traced(X) else as_array(X, "X")
        require_matrix(array.shape)
        return Sheet(list(array.T), X.names if isinstance(X, NamedRows) else None)

    def name(self, j: int) -> str:
        return f"In X, {column_name(self.names, j)}"

    def pick(self, which: Any) -> "Sheet":
        places = column_places(
            which, self.names if isinstance(which[0], str) else None, len(self.cells)
        )
        names = self.names and tuple(self.names[place] for place in places)
        return Sheet([self.cells[place] for place in places], names)

    def as_traced(self) -> Array:
        if not is_traced(self.cells):
            raise TracingError("A trace would round these columns. Fill them outside jit and vmap.")
        return jnp.stack(self.cells, 1).astype(float)

    def like(self, X: Any) -> Any:
        """In the same kind of container as X."""
        if hasattr(X, "columns") and self.names:
            index = {"index": X.index} if hasattr(X, "iloc") else {}
            build = getattr(type(X), "from_pydict", type(X))  # Arrow's way, or pandas' and polars'
            return build(dict(zip(self.names, self.cells, strict=True)), **index)
        return (jnp if isinstance(X, jax.Array) else np).stack(self.cells, 1)
