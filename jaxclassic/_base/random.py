"""Random draws that depend on the key and the row's number, never on padding or sharding."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt32

from jaxclassic._base.precision import working_dtype


def bits(key: Array | None, *counters: Array | int) -> UInt32[Array, "..."]:
    """A hash of the key and the counters, which broadcast against each other.

    On a CPU it runs and compiles many times faster than `fold_in` for each row.
    """
    # One round for each word: XLA's compile time can grow exponentially with the depth.
    state = jnp.uint32(1)
    for word in counters if key is None else (*jax.random.key_data(key), *counters):
        state = _mix(state + jnp.asarray(word).astype(jnp.uint32) * jnp.uint32(0x9E3779B9))
    return state


def uniform(key: Array | None, *counters: Array | int) -> Float[Array, "..."]:
    """Draws in (0, 1), most finely spaced near 0."""
    return jnp.minimum(
        (bits(key, *counters).astype(working_dtype()) + 0.5) * 2.0**-32, 1 - 2.0**-24
    )


def sampling_keys(weight: Array, key: Array, *counters: Array | int) -> Array:
    """Scores whose top n are a sample in proportion to `weight`, without replacement.

    Efraimidis and Spirakis 2006.
    """
    return weight / -jnp.log1p(-uniform(key, *counters))


def permutation(n_bits: int, key: Array, *counters: Array | int) -> Array:
    """The numbers below 2**n_bits in a random order. A keyed bijection needs no sort."""
    word, mask = jnp.arange(2**n_bits, dtype=jnp.uint32), jnp.uint32(2**n_bits - 1)
    for offset, factor in bits(key, *counters, jnp.arange(12)).reshape(6, 2):
        word = ((word + offset) * (factor | 1)) & mask
        word ^= word >> (n_bits + 1) // 2
    return word.astype(jnp.int32)


def _mix(word: Array) -> Array:
    """MurmurHash3's finaliser."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * jnp.uint32(0xC2B2AE35)
    return word ^ (word >> 16)
