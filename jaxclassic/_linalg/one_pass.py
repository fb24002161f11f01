"""The columns' statistics and their covariance from one pass, for rows beyond the cache.

The products are taken about a sample's mean, and then moved to the true one (the shifted-data
algorithm; Chan, Golub and LeVeque 1983). If the sample misled, a second pass is made after all.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclassic._base.pytree import repair
from jaxclassic._data.rows import Block, CompensatedSum, Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._linalg import far_values, moments
from jaxclassic._linalg.moments import ColumnStatistics, Summary

_SAMPLE_ROWS = 1024
_LEAST_CELLS = 2**23  # fewer are read again from the cache
_MOST_FEATURES = 256  # with more, the products take far longer than reading the rows twice
_LEAST_VARIANCE = 1e-12  # in the sample's units, so that no product that matters has underflowed


class ColumnMoments(NamedTuple):
    stats: ColumnStatistics
    known: Float[Array, "d d"] | None  # the covariance in `stats.unit`, if that pass gave it

    def covariance(self, rows: Rows, unit: Float[Array, " d"]) -> Float[Array, "d d"]:
        """The covariance of the same rows, in these units."""
        if self.known is None:
            return moments.covariance(rows, self.stats._replace(unit=unit))
        return _rescaled(self.known, jnp.where(self.stats.constant, 0, self.stats.unit / unit))


class _Sums(NamedTuple):
    summary: Summary
    products: CompensatedSum

    def merge(self, block: "_Sums") -> "_Sums":
        return _Sums(self.summary.merge(block.summary), self.products.plus(block.products.total))


def column_moments(rows: Rows) -> ColumnMoments:
    """The statistics, for a fit that will want the covariance too."""
    # The choice goes by the shape alone, so that a file and its copy in memory give one result.
    tall = rows.cells >= _LEAST_CELLS and rows.n_features <= _MOST_FEATURES
    if rows.traced or not tall or isinstance(rows.X, Sparse):
        return ColumnMoments(moments.column_statistics(rows), None)
    weight = rows.total_weight()
    guess = moments.column_statistics(far_values.sample_of(rows, _SAMPLE_ROWS))

    def of_block(block: Block) -> _Sums:
        products = moments.gram(guess.standard(block.X) * jnp.sqrt(block.weight)[:, None], None)
        return _Sums(moments.summary_of(block, weight), CompensatedSum(products, 0 * products))

    summary, (products, _) = rows.fold(of_block, _Sums.merge)
    stats = moments.statistics_from(summary, weight, rows.centred)
    shift = (stats.mean - guess.mean) / guess.unit
    about_mean = products / weight - jnp.outer(shift, shift)
    variances = jnp.diag(about_mean)
    # The move must cancel few digits, and so must the rounding of the mean that it rests on.
    lost = jnp.abs(shift) * (jnp.abs(shift) + jnp.abs(stats.mean) / guess.unit)
    sound = (lost <= variances / 2) & (variances > _LEAST_VARIANCE)
    known = _rescaled(about_mean, jnp.where(stats.constant, 0, guess.unit / stats.unit))
    misled = ~((sound | stats.constant).all() & jnp.isfinite(known).all())
    return ColumnMoments(stats, repair(misled, lambda _: moments.covariance(rows, stats), known))


def _rescaled(matrix: Float[Array, "d d"], factors: Float[Array, " d"]) -> Float[Array, "d d"]:
    return matrix * factors[:, None] * factors[None]
