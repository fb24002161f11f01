"""For more features than rows: the few directions in which the rows lie."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclassic._core import factorisations, moments
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import take
from jaxclassic._core.rows import Block, Rows


def row_space(rows: Rows, complete: bool = False) -> Float[Array, "d m"]:
    """An orthonormal basis of the rows. Unless it is `complete`, the unused columns are zero."""
    frame = moments.frame(rows)
    centred = rows.map(lambda block: _centred(block, frame))
    centred = rows.merge_devices(centred, lambda a, b: jnp.concatenate([a, b]))
    # Householder's QR keeps the digits of small columns if the large ones come first.
    spread = jnp.where(frame.constant, 0, frame.unit)
    order = jnp.argsort(-spread)
    span, factor = factorisations.qr(centred.T[order])
    span = take(span, jnp.argsort(order))
    if complete:
        return span
    noise = 8 * epsilon() * (spread @ jnp.abs(span))
    return jnp.where((jnp.abs(factor).max(1) > noise)[None], span, 0)


def _centred(block: Block, frame: moments.Frame) -> Array:
    return jnp.where(block.weight[:, None] > 0, block.X - frame.mean[None], 0)
