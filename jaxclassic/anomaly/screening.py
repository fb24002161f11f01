"""Finding the outlying training rows, by a Gaussian that they cannot move.

It is fitted to a sample by concentration steps, as in the minimum covariance determinant
(Rousseeuw and Van Driessen 1999). Trimming finds that Gaussian, but sets no row aside: only the
rows beyond a `valley` in their distances from it are outliers.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxclassic._base.pytree import is_traced, stored_as
from jaxclassic._data import settings
from jaxclassic._data.rows import Rows
from jaxclassic._linalg import moments
from jaxclassic._linalg.cholesky import inverse_factor
from jaxclassic.anomaly.density import RELATION_SPREAD
from jaxclassic.anomaly.sampling import sample_rows
from jaxclassic.anomaly.valley import NO_CUT, Bulk, outlier_cut

# The default limits. Mixtures and neighbours are for rows with modes, which may be small.
ONE_MODE, SEVERAL_MODES = 0.075, 0.04
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_FEATURE = 1024, 16
_STEPS = 4
_FURTHEST = 1e12  # in a column's scales, so that sums of squares stay finite


@stored_as("Screen")
class Screen(NamedTuple):
    """The rule by which training rows were set aside. Its size does not depend on their number."""

    centre: Float[Array, " d"]
    inverse_scale: Float[Array, " d"]
    factor: Float[Array, " d *d"]  # F with F Fᵀ the inverse covariance, or its diagonal
    cut: Float[Array, ""]  # of the squared distance
    score_cut: Float[Array, ""]  # of the detector's own score, which sees between its modes
    n_set_aside: Float[Array, ""]

    def standard(self, X: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return jnp.clip((X - self.centre[None]) * self.inverse_scale[None], -_FURTHEST, _FURTHEST)

    def squared_distances(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        Z, factor = self.standard(X), self.factor
        return jnp.square(Z * factor[None] if factor.ndim == 1 else Z @ factor).sum(1)


class Screened(NamedTuple):
    """The rule, and the rows that it keeps. Both are None if no row may be set aside."""

    screen: Screen | None = None
    kept: Bool[Array, " m"] | None = None

    def of(self, rows: Rows) -> Rows:
        return rows.keeping(self.kept)

    def keeping(self, rows: Rows, kept: Array, score_cut: Array | None = None) -> "Screened":
        """With the other rows set aside too, which scored over `score_cut` if that is given."""
        assert self.screen is not None
        kept = kept if self.kept is None else kept & self.kept
        count = (rows.count() - rows.keeping(kept).count()).astype(self.screen.cut.dtype)
        score_cut = self.screen.score_cut if score_cut is None else score_cut
        return Screened(self.screen._replace(n_set_aside=count, score_cut=score_cut), kept)

    def remaining_limit(self, rows: Rows, limit: Array) -> Array:
        """What is left of `limit`, as a share of the rows that are kept."""
        whole, kept = (rows.across_devices(part.weight.sum()) for part in (rows, self.of(rows)))
        return 1 - (1 - limit) * whole / kept


def read_limit(
    max_contamination: settings.Scalar | None, default: float, shrinkage: Array | None = None
) -> Array | None:
    """The greatest share of the rows to set aside, or None where that is known to be 0."""
    given = default if max_contamination is None else max_contamination
    limit = settings.number("max_contamination", given, high=0.3)
    if max_contamination is None and shrinkage is not None:
        limit = limit * (shrinkage > 0).astype(limit.dtype)
    return limit if is_traced(limit) or limit > 0 else None


def screen_rows(rows: Rows, limit: Array | None, full: bool) -> Screened:
    """Set aside at most `limit` of the weight. The choice is a constant to autodiff."""
    if limit is None:
        return Screened()
    rows, limit = lax.stop_gradient((rows, limit))
    size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_FEATURE * rows.n_features)
    sample, indices = sample_rows(rows, size)
    screen, shares, squared = _concentrate(sample, trimmed_share(limit), full)
    bulk = _bulk(squared, sample.weight, _is_light_tailed(screen.standard(sample.X), shares))
    distances = rows.map(lambda block: screen.squared_distances(block.X), width=rows.n_features)
    shares = jnp.zeros_like(rows.weight).at[indices].set(shares, mode="drop")
    cut = outlier_cut(rows, left_out(distances, shares), bulk, limit)
    return Screened(screen._replace(cut=cut)).keeping(rows, ~(distances > cut))


def second_cut(rows: Rows, squared: Float[Array, " m"], limit: Array) -> Array:
    """The cut for a detector's own squared distances, which see between its modes too."""
    sample = sample_rows(dataclasses.replace(rows, X=squared[:, None]), _SAMPLE_ROWS)[0]
    return outlier_cut(rows, squared, _bulk(sample.X[:, 0], sample.weight, False), limit)


def trimmed_share(limit: Array) -> Array:
    """Enough for the most outliers, and no more: a mode that is trimmed can hide some."""
    return 1.25 * limit + 0.02


def left_out(squared: Array, share: Array, leverage: Array | None = None) -> Array:
    """A row's squared distance from a Gaussian fitted without its `share` (Sherman and Morrison).

    `leverage` is the part of that distance by which it inflates the covariance, by default all.
    """
    return squared / jnp.maximum(
        1 - share * (1 + (squared if leverage is None else leverage)), 0.05
    )


def _concentrate(sample: Rows, trimmed: Array, full: bool) -> tuple[Screen, Array, Array]:
    """The trimmed Gaussian, with each row's share in it and squared distance when left out."""
    X, weight, d = sample.X, sample.weight, sample.X.shape[1]
    screen, ties = robust_scaling(sample)
    Z, count = screen.standard(X), (weight > 0).sum().astype(X.dtype)
    # Only rows too few for a covariance need shrinkage, which would hide a broken relation.
    shrinkage = 10 * RELATION_SPREAD**2 + 1 / (1 + (count / d) ** 4)

    def step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        squared = state[-1]
        shares = jnp.where(squared <= _quantile(squared, weight, 1 - trimmed), weight, 0)
        shares /= shares.sum()
        mean = (shares[:, None] * Z).sum(0)
        residuals = Z - mean[None]
        variances = (shares[:, None] * jnp.square(residuals)).sum(0)
        if full:
            added = jnp.diag(shrinkage * variances + ties + 1e-12)
            whitening = inverse_factor((1 - shrinkage) * moments.gram(residuals, shares) + added)
            white, shares = residuals @ whitening, shares * (1 - shrinkage)
        else:
            whitening = lax.rsqrt(variances + ties + 1e-12)
            white, shares = residuals * whitening[None], shares / d
        return mean, whitening, shares, left_out(jnp.square(white).sum(1), shares)

    # The first step goes by each column alone, since a cluster of outliers can mask itself.
    unknown = 0 * (Z[0][:, None] * Z[0][None] if full else Z[0])
    start = (Z[0], unknown, 0 * Z[:, 0], jnp.square(Z).sum(1))
    mean, whitening, shares, squared = lax.fori_loop(0, _STEPS, step, start)
    inverse = screen.inverse_scale
    centre = screen.centre + mean / jnp.where(inverse > 0, inverse, 1)
    return screen._replace(centre=centre, factor=whitening), shares, squared


def robust_scaling(sample: Rows) -> tuple[Screen, Float[Array, " d"]]:
    """Each column's rough centre and scale, from the gaps between pairs of rows, and its ties.

    The chance of a tie is added to a column's variance, in units of its usual gap. So a flag, a
    category or a small count is never far, though trimming may leave it a single value.
    """
    X, count = sample.X, (sample.weight > 0).sum(dtype=jnp.int32)
    # Neighbours in a sorted table are alike, so a row's partner is far from it.
    partner = (jnp.arange(len(X), dtype=jnp.int32) + count * 5 // 13 + 1) % jnp.maximum(count, 1)
    gap, weight = jnp.abs(X - X[partner]), sample.weight[:, None] / sample.weight.sum()
    differing = jnp.where(gap > 0, weight, 0)
    share = differing.sum(0)
    logs = (differing * jnp.log(jnp.clip(gap, 1e-30, 1e30))).sum(0) / jnp.maximum(share, 1e-30)
    inverse = jnp.where(share > 0, jnp.exp(-logs), 0)
    near = jnp.where(gap * inverse[None] < 2, differing, 0)
    centre = (near * X).sum(0) / jnp.maximum(near.sum(0), 1e-30)
    zero = 0 * share.sum()
    ties = jnp.where(gap > 0, 0, weight).sum(0)
    return Screen(centre, inverse, inverse, zero + NO_CUT, zero + NO_CUT, zero), ties


def _quantile(values: Array, weight: Array, share: Array | float) -> Array:
    """The least value with that share of the weight at or below it."""
    values, weight = lax.sort((values, weight), num_keys=1, is_stable=False)
    below = jnp.cumsum(weight)
    return jnp.where(below >= share * below[-1], values, jnp.inf).min()


def _bulk(squared: Array, weight: Array, light_tailed: Array | bool) -> Bulk:
    values = jnp.sort(jnp.where(weight > 0, squared, -1))
    median = jnp.maximum(values[-1 - (weight > 0).sum() // 2], 1e-3)
    above = values[1:] >= median
    distinct = (above & (values[1:] > values[:-1])).sum() / jnp.maximum(above.sum(), 1)
    distinct, floor = jnp.maximum(distinct, 0.2), _gaussian_limit(jnp.maximum(median, 1))
    return Bulk(median, floor, distinct.astype(median.dtype), jnp.asarray(light_tailed))


def _is_light_tailed(Z: Float[Array, "n d"], shares: Array) -> Array:
    """Whether no column of the trimmed rows has more kurtosis or skewness than a Gaussian's."""
    count, shares = (shares > 0).sum().astype(Z.dtype), (shares / shares.sum())[:, None]
    Z = jnp.clip(Z, -1e4, 1e4)
    second, third, fourth = ((shares * Z**power).sum(0) for power in (2, 3, 4))
    noise = jnp.sqrt(6 / count)
    skewed = jnp.abs(third) > (0.1 + 3 * noise) * second**1.5
    return ~((skewed | (fourth > (2.9 + 5 * noise) * second**2)) & (second > 1e-6)).any()


def _gaussian_limit(median: Array) -> Array:
    """What 1 in 1,000 Gaussian rows exceeds, given their median (Wilson and Hilferty 1931)."""
    variance = 2 / (9 * median + 6)
    return median * (1 + 3.09 * jnp.sqrt(variance) / (1 - variance)) ** 3
