"""The value that a given share of the rows exceeds, even a share too small to have been seen."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._data.rows import Rows

# The tail is read between the rows of these ranks, and taken to fall exponentially with distance.
_TAIL_RANKS = (5.0, 25.0)


def upper_quantile(rows: Rows, values: Float[Array, " m"], rate: Array) -> Array:
    """The value that this share of the rows exceeds, by bisection, which needs only sums."""
    count, weight = rows.count(), rows.total_weight()
    near, far = (
        jnp.minimum(rank, count * part) / count
        for rank, part in zip(_TAIL_RANKS, (0.15, 0.5), strict=True)
    )
    shares, values = jnp.stack([jnp.maximum(rate, near), far]), jnp.clip(values, 1e-6, 1e17)
    logs = jnp.log(values)

    def narrow(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        above = rows.across_devices(
            jnp.where(logs[None] > middle[:, None], rows.weight[None], 0).sum(1)
        )
        too_low = above > (shares - 0.5 / count) * weight
        return jnp.where(too_low, middle, ends[0]), jnp.where(too_low, ends[1], middle)

    start = lax.stop_gradient((0 * shares - 14, 0 * shares + 40))
    limits = lax.fori_loop(0, jnp.finfo(logs.dtype).nmant - 3, narrow, start)[1]
    # Each quantile is one row's value, and so has that row's derivatives.
    below = (logs[None] <= limits[:, None]) & (rows.weight[None] > 0)
    quantiles = rows.merge_devices(jnp.where(below, values[None], 1e-6).max(1), jnp.maximum)
    distance, inner = jnp.sqrt(quantiles)
    steepness = (distance - inner) / jnp.log(far / near)
    return jnp.square(distance + jnp.where(rate < near, steepness * jnp.log(near / rate), 0))
