"""One Gaussian, whose correlations are shrunk towards none without blurring an exact relation."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core import factorisations, moments
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import repair
from jaxclassic._core.rows import Rows
from jaxclassic.anomaly.density import RELATION_SPREAD, Density

_FEW_ROWS = 5
_RARE_FLAG = 0.001  # a flag that is set less often than this is an anomaly in itself


class Fitted(NamedTuple):
    density: Density
    spreads: Float[Array, "c d *d"]
    ties: Float[Array, "d d"] | None
    strict: Float[Array, " d"]  # 1 for each whitened coordinate that is a relation or a constant


def fit_gaussian(
    rows: Rows,
    origin: Array,
    full: bool,
    shrinkage: Array | None,
    floor: Array | None,
    summarised: Array | None = None,
) -> Fitted:
    """With a `floor`, a constant column gets that deviation, as when only a fold leaves it so.

    `summarised` counts the rows whose moments these few stand in for.
    """
    frame, d = moments.frame(rows), rows.n_features
    constant, count = frame.constant, rows.count()
    count = count if summarised is None else summarised
    share = usual_shrinkage(frame.weight, (~constant).sum()) if shrinkage is None else shrinkage
    if full:
        covariance = moments.covariance(rows, frame)
        variances = jnp.diag(covariance)
        scale = jnp.sqrt(jnp.where(constant, 1, variances)) * frame.unit
        # What only a few rows ever show is no wonder, and what they have in common is no relation.
        shown = rows.sum(lambda block: (block.weight[:, None] * (block.X != 0)).sum(0))
        rare = (
            (shown * count <= jnp.minimum(_FEW_ROWS, count / 10) * frame.weight)
            & ~constant
            & (share > 0)
            & (summarised is None)
        )
        scale = jnp.where(rare, jnp.maximum(scale, (frame.high - frame.low) / 2), scale)
    else:
        variances = moments.variances(rows, frame)
        scale = jnp.sqrt(jnp.where(constant, 1, variances)) * frame.unit
    # A timestamp's size says nothing of its rounding.
    tolerance = jnp.maximum(4 * epsilon() * jnp.abs(origin) * (jnp.abs(origin) < 2**24), 1e-30)
    scale = jnp.where(constant, tolerance if floor is None else floor, scale)
    marked = constant & (floor is None)
    height = -jnp.where(marked, 0, jnp.log(scale * (2 * np.pi) ** 0.5)).sum()
    density = Density(
        frame.mean, scale, 1.0 * marked, jnp.zeros((1, d)), jnp.ones((1, d)), height[None]
    )
    widening = _flag_widening(frame, variances, count, scale) * (share > 0)
    if not full:
        density = density._replace(
            whitening=lax.rsqrt(1 + widening)[None],
            log_heights=(height - jnp.log1p(widening).sum() / 2)[None],
        )
        return Fitted(density, 1 + widening[None], None, 1.0 * constant)

    ratio = jnp.where(constant, 0, frame.unit) / jnp.where(constant, 1, scale)
    correlation = covariance * jnp.outer(ratio, ratio) + jnp.diag(1.0 * constant)
    fixed_rows, fixed_frame, fixed_ratio = lax.stop_gradient((rows, frame, ratio))
    standard = fixed_rows.through(lambda X: fixed_frame.standard(X) * fixed_ratio[None])
    variances, vectors = _axes(standard, lax.stop_gradient(correlation), constant, rare)
    related = variances < RELATION_SPREAD**2
    # Too few rows lie flat in some directions whatever they are, and those are no relations.
    saturated = (~related).sum() - constant.sum() >= count - 1
    related &= ~(saturated & (share > 0))
    shrunk = lax.stop_gradient(
        jnp.where(related, RELATION_SPREAD**2, (1 - share) * variances + share)
    )
    whitening, log_volume = vectors.T * lax.rsqrt(shrunk)[:, None], jnp.log(shrunk).sum() / 2
    ties, spread = jnp.where(related[None], vectors, 0), (vectors * shrunk[None]) @ vectors.T
    if rows.size * rows.n_devices <= max(2 * d, 64):
        copies = _copies(lax.stop_gradient(correlation)) * (saturated & (share > 0) & (count > 4))
        factor = factorisations.qr(jnp.concatenate([whitening, copies.T / RELATION_SPREAD]))[1]
        whitening = jnp.where(copies.any(), factor, whitening)
        log_volume, ties = -jnp.log(jnp.abs(jnp.diag(factor))).sum(), ties + copies
    whitening, log_volume, spread = _widened(
        whitening, log_volume, spread, lax.stop_gradient(widening), vectors * ~related[None]
    )
    if rows.traced:
        live = (1 - share) * correlation + share * jnp.eye(d) + jnp.diag(widening)
        change = (
            whitening
            @ (live - lax.stop_gradient(live))
            @ whitening.T
            * jnp.outer(~related, ~related)
        )
        whitening, log_volume = (
            whitening - change @ whitening / 2,
            log_volume + jnp.trace(change) / 2,
        )
        spread += live - lax.stop_gradient(live)
    density = density._replace(whitening=whitening[None], log_heights=(height - log_volume)[None])
    return Fitted(
        density,
        spread[None],
        ties,
        jnp.maximum(1.0 * related, jnp.square(vectors).T @ (1.0 * constant)).round(),
    )


def _flag_widening(frame: moments.Frame, variances: Array, count: Array, scale: Array) -> Array:
    """The variance to add to a column of two values, so that the rarer is as strange as it is rare.

    A flag that is set in 1% of the rows would be ten deviations out, and hide every lesser fault.
    """
    span = jnp.where(frame.constant, 1, frame.high - frame.low)
    above = (frame.mean - frame.low) / span
    rarer = jnp.minimum(above, 1 - above).clip(1e-9)
    two_valued = variances * jnp.square(frame.unit / span) > 0.999 * rarer * (1 - rarer)
    usual = two_valued & ~frame.constant & (rarer * count > _FEW_ROWS + 0.5) & (rarer > _RARE_FLAG)
    wanted = jnp.square(span / jnp.where(usual, scale, span)) / (6 - 2 * jnp.log(rarer))
    return jnp.where(usual, jnp.maximum(wanted - 1, 0), 0)


def _widened(whitening: Array, log_volume: Array, spread: Array, added: Array, free: Array) -> Any:
    """With variance added to some columns, but only along the `free` axes: relations stay exact."""

    def widen(parts: Any) -> Any:
        root = free @ free.T * jnp.sqrt(added)[None]
        seen = whitening @ root
        factor = factorisations.cholesky(jnp.eye(len(added)) + seen @ seen.T)
        narrowed = factorisations.solve_triangular(factor, whitening, left_side=True, lower=True)
        return narrowed, log_volume + jnp.log(jnp.diag(factor)).sum(), spread + root @ root.T

    return repair((added > 0).any(), widen, (whitening, log_volume, spread))


def usual_shrinkage(m: Array, d: Array) -> Array:
    """As if each feature had up to ten more rows without correlation. It fades as the rows grow."""
    return 1 / (1 + m / jnp.maximum(d * jnp.minimum(d, 10), 1))


def _axes(rows: Rows, correlation: Array, constant: Array, rare: Array) -> tuple[Array, Array]:
    """The correlation's eigenvalues, with the small ones measured again from the rows."""
    d = len(constant)

    def coincidences(_: Array) -> Array:
        variances, vectors = factorisations.eigh(
            jnp.where(jnp.outer(rare, rare), correlation, jnp.eye(d))
        )
        return (vectors * (variances < RELATION_SPREAD**2)[None]) @ vectors.T

    # Constant columns are set apart by a variance that no other direction can have.
    added = 0.1 * repair(rare.sum() > 1, coincidences, 0 * correlation) + jnp.diag(
        constant * (d + 1.0)
    )
    variances, vectors = factorisations.eigh(correlation + added)
    small = variances < 1e3 * epsilon() * jnp.where(variances > d + 1, 0, variances).max()

    def measure(_: Array) -> Array:
        squares = rows.sum(
            lambda block: (block.weight[:, None] * jnp.square(block.X @ vectors)).sum(0)
        )
        return jnp.where(small, squares / rows.total_weight(), variances)

    variances = repair(small.any(), measure, variances)
    return jnp.where(variances > d + 1, 1, variances), vectors


def _copies(correlation: Array) -> Array:
    """For each column that is an earlier one in other units, the difference between them."""
    same = jnp.triu(jnp.abs(correlation) > 1 - 32 * epsilon(), 1)
    first = same & (jnp.cumsum(same, 0) == 1)
    return jnp.diag(1.0 * same.any(0)) - first * jnp.sign(correlation)
