"""The level that a given share of the rows exceeds, even a share too small to have been seen."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core.rows import Rows

# The tail is read between the rows of these ranks, and taken to fall exponentially with distance.
_TAIL_RANKS = (5.0, 25.0)


def upper_quantile(rows: Rows, values: Float[Array, " m"], rate: Array) -> Array:
    """The level that this share of the rows exceeds, by bisection, which needs only sums."""
    count, weight = rows.count(), rows.total_weight()
    near, far = (
        jnp.minimum(rank, count * part) / count
        for rank, part in zip(_TAIL_RANKS, (0.15, 0.5), strict=True)
    )
    shares, logs = jnp.stack([jnp.maximum(rate, near), far]), jnp.log(jnp.maximum(values, 1e-6))

    def narrow(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        above = rows.across_devices(
            jnp.where(logs[None] > middle[:, None], rows.weight[None], 0).sum(1)
        )
        too_low = above > (shares - 0.5 / count) * weight
        return jnp.where(too_low, middle, ends[0]), jnp.where(too_low, ends[1], middle)

    ends = lax.fori_loop(0, 20, narrow, (0 * shares - 13, 0 * shares + 40))
    distance, inner = jnp.exp(ends[1] / 2)
    steepness = (distance - inner) / jnp.log(far / near)
    return jnp.square(distance + jnp.where(rate < near, steepness * jnp.log(near / rate), 0))
