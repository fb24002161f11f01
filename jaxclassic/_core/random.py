"""Random draws that depend on the key and the row's number, never on padding or sharding."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt32

from jaxclassic._core.precision import working_dtype


def bits(key: Array, *counters: Any) -> UInt32[Array, "..."]:
    """A hash of the key and the counters, which broadcast against each other.

    On a CPU it runs and compiles many times faster than `fold_in` for each row.
    """
    state = jnp.uint32(0x9E3779B9)
    for word in (*jax.random.key_data(key), *counters):
        word = jnp.asarray(word).astype(jnp.uint32)
        state = _mix(_mix(word + state) ^ state)
    return state


def uniform(key: Array, *counters: Any) -> Float[Array, "..."]:
    """Draws in (0, 1), most finely spaced near 0."""
    return jnp.minimum(
        (bits(key, *counters).astype(working_dtype()) + 0.5) * 2.0**-32, 1 - 2.0**-24
    )


def race(weight: Array, key: Array, *counters: Any) -> Array:
    """Scores whose top n are a sample in proportion to `weight`, without replacement.

    Efraimidis and Spirakis 2006.
    """
    return weight / -jnp.log1p(-uniform(key, *counters))


def _mix(word: Array) -> Array:
    """MurmurHash3's finaliser."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * jnp.uint32(0xC2B2AE35)
    return word ^ (word >> 16)
