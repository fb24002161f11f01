"""The types of what users pass. Frames and series of every library count as `ArrayLike`."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray


class SparseMatrix(Protocol):
    """Any of SciPy's sparse formats."""

    def tocsr(self) -> object: ...


# Rows by features: in memory, or from a function that yields them in batches.
Features: TypeAlias = ArrayLike | SparseMatrix | Callable[[], Iterable[object]]
# NumPy's on the host, and JAX's on a device or under a trace.
AnyArray: TypeAlias = NDArray[Any] | jax.Array
# A weight for each row, where those are given and concrete.
HostWeights: TypeAlias = NDArray[np.floating] | None
