"""Finding a column that lies so far from zero that a function of it needs float64."""

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.tables import is_sparse, read_table
from jaxclassic._data.weights import read_weights

_SAMPLE = 128  # rows


def lies_far(
    X: Features, weight: ArrayLike | None, share: float, chosen: tuple[bool, ...] = (True,)
) -> bool:
    """Whether most of a chosen column's values differ by under this share of their size."""
    if is_traced(X) or is_sparse(X) or hardware.is_on_accelerator(X):
        return False
    table = read_table(X)
    weight = None if is_traced(weight) else align_rows(weight, index_of(X), "sample_weight")
    known = read_weights(weight, table.shape[0])
    live = np.arange(table.shape[0]) if known is None else np.flatnonzero(known)
    if len(live) < 2:
        return False
    sample = np.sort(table.take(live[:: len(live) // _SAMPLE + 1]).astype(float), 0)
    low, middle, high = sample[[len(sample) // 10, len(sample) // 2, -1 - len(sample) // 10]]
    with np.errstate(invalid="ignore"):
        return bool(((low < high) & (high - low < share * abs(middle)) & np.array(chosen)).any())
