"""Numbers held as the sum of two floats. One float32 stops counting at 2²⁴, and stops averaging."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import is_traced
from jaxclassic._data.origin import Origin

# One array and not two, since each leaf adds to the time of a call.
TwoFloat = Float[Array, "2 ..."]


def of(values: AnyArray) -> Any:
    """Values with the digits that a cast would lose. There is no second part if they have none."""
    dtype, xp = working_dtype(), jnp if isinstance(values, jax.Array) else np
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype, copy=False)[None]
    if xp is jnp:
        low = values & 255 if jnp.issubdtype(values.dtype, jnp.integer) else 0 * values
        return jnp.stack([values - low, low]).astype(dtype)
    parts = np.empty((2, *values.shape), dtype)
    with np.errstate(all="ignore"):
        parts[0] = values
        parts[1] = values - parts[0]
    return parts


def plus(total: TwoFloat, step: Array) -> TwoFloat:
    """Knuth's two-sum, which keeps what the addition rounds off."""
    step = step + total[1]
    rounded = total[0] + step
    added = rounded - total[0]
    return jnp.stack([rounded, (total[0] - (rounded - added)) + (step - added)])


def minus(rows: Float[Array, "parts n d"], point: Float[Array, "2 d"]) -> Float[Array, "n d"]:
    """Rows measured from a point."""
    rest = rows[1] - point[1][None] if len(rows) > 1 else -point[1][None]
    return (rows[0] - point[0][None]) + rest


def row(rows: Float[Array, "parts n d"], index: Array) -> Float[Array, "2 d"]:
    return jnp.pad(rows[:, index], ((0, 2 - len(rows)), (0, 0)))


def as_origin(point: TwoFloat) -> Origin:
    return Origin(point[0], point[1])


def as_count(total: TwoFloat) -> Any:
    """Exact on the host, and rounded to the working dtype under a trace."""
    if is_traced(total):
        return total[..., 0] + total[..., 1]
    exact = np.asarray(total, float).sum(-1).round().astype(int)
    return exact if exact.ndim else int(exact)
