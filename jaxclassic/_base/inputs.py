"""The types of what users pass. Frames and series of every library count as `ArrayLike`."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike


class SparseMatrix(Protocol):
    """Any of SciPy's sparse formats."""

    def tocsr(self) -> Any: ...


# Rows by features: in memory, or from a function that yields them in batches.
Features: TypeAlias = ArrayLike | SparseMatrix | Callable[[], Iterable[Any]]
