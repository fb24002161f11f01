"""For more features than rows: the few directions in which the rows lie."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclassic._base import random
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import take
from jaxclassic._data.rows import Block, Rows
from jaxclassic._linalg import factorisations, moments
from jaxclassic._linalg.rank import rounding_along

_MIXED_ROWS = 32


def row_space(rows: Rows, complete: bool = False) -> Float[Array, "d m"]:
    """An orthonormal basis of the rows. Unless it is `complete`, the unused columns are zero."""
    stats = moments.column_statistics(rows)
    centred = rows.map(lambda block: _centred(block, stats))
    centred = rows.merge_devices(centred, lambda a, b: jnp.concatenate([a, b]))
    # Householder's QR keeps the digits of small columns if the large ones come first.
    spread = jnp.where(stats.constant, 0, stats.unit)
    order = jnp.argsort(-spread)
    if complete:
        # It also needs the first rows to reach along every large column, which mixtures do.
        m, few = len(centred), min(len(centred), _MIXED_ROWS)
        mixing = random.uniform(None, jnp.arange(few * m)).reshape(few, m) - 0.5
        centred = centred.at[:few].add(jnp.triu(mixing, 1) @ centred / m**0.5)
        return take(factorisations.qr(centred.T[order])[0], jnp.argsort(order))
    # Centred rows sum to rounding, which would pass for a direction. Differences span the same.
    lengths = jnp.abs(centred).max(1)
    central = centred[jnp.where(lengths > 0, lengths, jnp.inf).argmin()]
    centred = jnp.where((lengths[:, None] > 0) & rows.centred, centred - central[None], centred)
    # Without pivoting, a row that nearly repeats another leaves the coordinates nearly collinear.
    span, factor = factorisations.pivoted_qr(centred.T[order])
    span = take(span, jnp.argsort(order))
    noise = 8 * epsilon() * rounding_along(span, spread)
    return jnp.where((jnp.abs(factor).max(1) > noise)[None], span, 0)


def _centred(block: Block, stats: moments.ColumnStatistics) -> Array:
    return jnp.where(block.weight[:, None] > 0, block.X - stats.mean[None], 0)
