"""The host boundary for `sample_weight`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jaxclassic._base.ambient import Ambient
from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import is_traced
from jaxclassic._data.tables import as_array, as_numbers, as_vector


class LastFit(Ambient):
    """It learns whether the last fit in its block had weights, which a validation must know."""

    n_unweighted: int | None = None  # its rows, if it had no weights

    @classmethod
    def note(cls, n_rows: int, sample_weight: object) -> None:
        if (last := cls.current()) is not None:
            last.n_unweighted = n_rows if sample_weight is None else None


def read_weights(
    sample_weight: object,
    n_rows: int,
    allow_empty: bool = False,
    dtype: DTypeLike | None = None,
    part: bool = False,
) -> Any:
    """A weight for each row, or None. A `part` of the data need have no rows that count."""
    if n_rows == 0 and not (allow_empty or part):
        raise InputError("There are no rows.")
    if sample_weight is None:
        return None
    if is_traced(sample_weight):
        weight = jnp.asarray(sample_weight, working_dtype())
        return as_vector(weight, n_rows, "sample_weight")
    given = as_vector(as_array(sample_weight, "sample_weight"), n_rows, "sample_weight")
    with np.errstate(over="ignore"):
        values = as_numbers(given, "sample_weight").astype(dtype or working_dtype())
    bad = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))
    if bad.size:
        raise InputError(
            f"sample_weight must be finite and not negative, but row {bad[0]} has {given[bad[0]]}."
        )
    if not (part or values.any()):
        raise InputError("Every sample_weight is 0, which leaves no rows.")
    return values
