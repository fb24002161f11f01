"""The spread of a column without its far values, even if a sentinel fills most of its rows."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._linalg.derivatives import with_derivatives_of
from jaxclassic._linalg.distances import root

# Of the values within a deviation of the origin, 56% of a Gaussian's are within half of one. If
# nearly all are, then far values have made that deviation.
_CROWDED = 0.9
_REACH = 1.5  # deviations; a sentinel is at least 2 out, whatever its share of the rows


def usual_deviations(rows: Rows, deviations: Float[Array, " d"]) -> Float[Array, " d"]:
    """The columns' `deviations`, measured again without any far values that have made them.

    The rows must be measured from an origin, which lies among the ordinary values.
    """
    fixed, start = lax.stop_gradient((rows, deviations))

    def trim(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        spread, unit, _ = state
        trimmed, crowded = _within_reach(fixed, spread)
        crowded &= (trimmed > 0) & (trimmed < spread)
        return jnp.where(crowded, trimmed, spread), jnp.where(crowded, spread, unit), crowded

    usual, unit, _ = lax.while_loop(lambda state: state[2].any(), trim, (start, start, start > 0))
    if rows.traced:
        usual = with_derivatives_of(usual, _within_reach(rows, unit)[0])
    return jnp.where(usual < start, usual, deviations)


def _within_reach(rows: Rows, spread: Float[Array, " d"]) -> tuple[Array, Array]:
    """The deviation of the values in reach of the origin, and whether they crowd about it."""
    unit = jnp.where(spread > 0, spread, 1)

    def terms(Z: Array) -> list[Array]:
        size = jnp.abs(Z)
        near = size < _REACH
        Z = jnp.where(near, Z, 0)
        # A second sentinel can lie within the deviation that the first makes, so look closer too.
        crowding = [
            jnp.where((size > 0) & (size < outer), (size < inner) - _CROWDED, 0)
            for inner, outer in ((1 / 2, 1), (1 / 64, 1 / 4))
        ]
        return [near, Z, Z * Z, *crowding]

    def of_block(block: Block) -> list[Array]:
        # If they were stacked first, a GPU would transpose all of X.
        return [(block.weight[:, None] * part).sum(0) for part in terms(block.X / unit[None])]

    if isinstance(X := rows.X, Sparse):
        near, *others = terms(X.values / X.of_column(unit))
        far, first, second, wide, close = (rows.weight @ X.with_values(x) for x in (~near, *others))
        weight = rows.total_weight() - far
    else:
        weight, first, second, wide, close = rows.sum(of_block, width=5 * rows.n_features)
    weight = jnp.where(weight > 0, weight, 1)
    variance = jnp.maximum(second / weight - jnp.square(first / weight), 0)
    return root(variance) * unit, (wide > 0) | (close > 0)
