"""Finding a far code, such as 99999999, whose indicator is in the span of the other columns.

Beside the code, the column's ordinary values are little more than rounding, so it seems to be a
multiple of that indicator. `ProximalNewton` then stops without having used them.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import repair
from jaxclassic._data.rows import Block, Rows
from jaxclassic._linalg import implicit, moments
from jaxclassic._linalg.moments import ColumnStatistics

PerColumn = Float[Array, " d"]

_RESOLVED_ROUNDINGS = 3000  # of a column's deviation, which its ordinary values must exceed
_FEWEST_VALUES = 4  # a rare word's few entries may be nearly equal by chance
_NULL = 1e-4  # the least squared length of a null component that is not the solver's error


def ordinary_shares(rows: Rows, stats: ColumnStatistics, variances: PerColumn) -> PerColumn:
    """The share of each column's variance that its ordinary values have, if a code hides them.

    It is 0 for every other column.
    """

    def distance(x: Array, low: Array, high: Array) -> Array:
        """To the nearer end of the column's range."""
        gap = jnp.minimum(x - low, high - x)
        return jnp.where(gap > 4 * epsilon() * jnp.abs(x), gap, 0)

    def summed(f: Callable[[Array], Array]) -> PerColumn:
        return moments.entry_sums(
            rows,
            lambda x, unit, *ends: f(distance(x, *ends) / unit),
            stats.unit,
            stats.low,
            stats.high,
        )

    def measure(_: PerColumn) -> PerColumn:
        shares = summed(jnp.square) / stats.weight / jnp.where(two_valued, variances, 1)
        count = summed(jnp.sign) * (rows.count() / stats.weight)
        hidden = two_valued & (shares < (_RESOLVED_ROUNDINGS * epsilon()) ** 2)
        return jnp.where(hidden & (count > _FEWEST_VALUES), shares, 0)

    # Only a column of two values has the most variance that its range allows (Bhatia and Davis).
    most = (stats.high - stats.mean) / stats.unit * ((stats.mean - stats.low) / stats.unit)
    two_valued = ~stats.constant & (variances > most / 2)
    return repair(two_valued.any(), measure, jnp.zeros_like(variances))


def hides_a_direction(
    rows: Rows,
    stats: ColumnStatistics,
    variances: PerColumn,
    shares: PerColumn,
    ridge: Float[Array, " penalties"],
    lasso: Float[Array, " penalties"],
) -> Bool[Array, " penalties"]:
    """Whether other columns can cancel a code, at a price that the penalty does not forbid.

    `ridge` is in units of the cost's curvature, and `lasso` in those of its gradient in a score.
    """
    scale = jnp.where(stats.constant, 0, lax.rsqrt(variances))
    per_deviation, share = (scale / stats.unit)[None], shares.max()
    free = jnp.sqrt(ridge)[:, None] * per_deviation <= 100 * jnp.sqrt(share)
    free &= lasso[:, None] * per_deviation <= jnp.sqrt(share)
    scale = jnp.where(free.any(0), scale, 0)

    def of_block(block: Block, v: PerColumn) -> Array:
        Z = stats.standard(block.X)
        return (block.weight / stats.weight * (Z @ v)) @ Z

    def correlation_times(v: PerColumn) -> PerColumn:
        return scale * rows.sum(of_block, scale * v)

    # Conjugate gradients recover all of a vector but its part in the null space. The entries
    # differ, so that two columns with one code do not cancel.
    coded = (shares > 0) & (scale > 0)
    number = jnp.cumsum(coded, dtype=scale.dtype)
    probe = jnp.where(coded, jnp.sqrt(number) * (1 - 2 * (number % 2)), 0)
    found = implicit.conjugate_gradient(correlation_times, correlation_times(probe), 1e-5, 200)[0]
    null = jnp.square(probe - found)
    return (null.sum() > _NULL) & (jnp.where(free, 0, null[None]).sum(1) < null.sum() / 100)
