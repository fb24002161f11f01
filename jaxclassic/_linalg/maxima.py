"""The maximum of a vector and its index, for inner loops. Neither heeds a NaN.

On a CPU, XLA vectorises a maximum of integers, and runs `argmax` one entry at a time.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._backend import hardware


def argmax(values: Float[Array, " n"]) -> Int[Array, ""]:
    """The index of the first greatest value."""
    if not hardware.tuning().scalar_loops:
        return values.argmax()
    keys = _in_order(lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}"))
    indices = jnp.arange(len(values), dtype=jnp.uint32)  # unsigned, so indexing tests no sign
    return jnp.where(keys == keys.max(), indices, len(values)).min()


def greatest(values: Float[Array, " n"]) -> Float[Array, ""]:
    """The greatest value."""
    if not hardware.tuning().scalar_loops:
        return values.max()
    keys = _in_order(lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}"))
    return lax.bitcast_convert_type(_in_order(keys.max()), values.dtype)


def _in_order(bits: Array) -> Array:
    """A float's bits as an integer that sorts as the float does. This is its own inverse."""
    limits = jnp.iinfo(bits.dtype)
    return bits ^ (bits >> limits.bits - 1 & limits.max)
