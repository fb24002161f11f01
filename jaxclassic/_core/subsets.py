"""Some of the user's rows, in the user's own container."""

from typing import Any, NamedTuple

from jaxclassic._core.errors import InputError, TracingError
from jaxclassic._core.pytree import is_traced
from jaxclassic._core.tables import as_array


class Split(NamedTuple):
    """Each part is `(X, y)`, or X alone if there is no y."""

    train: Any
    validation: Any
    test: Any


def count_rows(X: Any, y: Any) -> int:
    """The number of rows, which X and y must agree on."""
    if is_traced(X, y):
        raise TracingError("Splits need concrete rows. Call this outside jit, vmap and grad.")
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    if y is not None and len(y) != n_rows:
        raise InputError(f"y has {len(y)} values, but there are {n_rows} rows.")
    return n_rows


def take_rows(values: Any, rows: Any) -> Any:
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    if hasattr(values, "tocsr"):
        return values.tocsr()[rows]
    return (values if hasattr(values, "shape") else as_array(values, "X"))[rows]
