"""Finding the rows that hold a code such as -9999, which would take the place of a source.

A code is a column's lowest or highest value, with a wide gap between it and all the others. The
peaks of a real source differ from each other, and so leave no such gap.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxclassic._data.rows import Block, Rows
from jaxclassic._linalg import far_values, moments
from jaxclassic._linalg.moments import ColumnStatistics

_GAP = 3  # times the range of the other values
_SAMPLE_ROWS = 1024


def are_likely(rows: Rows, stats: ColumnStatistics) -> Bool[Array, ""]:
    """From a sample, whose gaps are no narrower than those of all the rows."""
    return jnp.isfinite(_codes(far_values.sample_of(rows, _SAMPLE_ROWS), stats)).any()


def free_rows(rows: Rows) -> Bool[Array, " m"]:
    """The rows without a code, so long as they have most of the weight."""

    def outermost(state: tuple[Array, Array]) -> tuple[Array, Array]:
        kept = state[0]
        own = rows.keeping(kept)
        codes = _codes(own, moments.column_statistics(own))
        free = kept & ~rows.map(lambda block: (block.X[:, None] == codes[None]).any((1, 2)))
        enough = 2 * rows.keeping(free).total_weight() > rows.total_weight()
        return jnp.where(enough, free, kept), enough & jnp.isfinite(codes).any()

    return lax.while_loop(lambda state: state[1], outermost, (rows.weight > 0, jnp.bool_(True)))[0]


def _codes(rows: Rows, stats: ColumnStatistics) -> Float[Array, "2 d"]:
    """Each column's lowest and highest value, or NaN where that is no code."""

    def within(low: Array, high: Array) -> Array:
        def of_block(block: Block) -> Array:
            inner = (block.weight[:, None] > 0) & (low[None] < block.X) & (high[None] > block.X)
            return jnp.stack([jnp.where(inner, x, -jnp.inf).max(0) for x in (-block.X, block.X)])

        negated, top = rows.fold(of_block, jnp.maximum)
        return jnp.stack([-negated, top])

    ends = jnp.stack([stats.low, stats.high])
    inner = within(*ends)
    # Two on/off sources of about one loudness also leave two values far from both ends.
    varied = jnp.isfinite(within(*inner)[0])
    is_code = varied[None] & (jnp.abs(ends - inner) > _GAP * (inner[1] - inner[0])[None])
    return jnp.where(is_code, ends, jnp.nan)
