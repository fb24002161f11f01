"""Where outliers begin: at a valley in the distribution of the rows' squared distances.

A heavy tail is no sign of outliers. Its rows thin out steadily, so the hazard rate of their log
distances is constant (for a power law) or changes slowly. Rows of another origin lie beyond a
stretch whose hazard is far lower than on both sides, which a likelihood ratio test finds.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float

from jaxclassic._data.rows import Rows

NO_CUT = 1e37  # since a model's leaves are finite

# The histogram is of log(distance / median), in bins that widen as they go out.
_BINS, _FIRST_SCALE, _LAST_EDGE = 256, 0.1, 70.0
_GROWTH = float(np.log1p(_LAST_EDGE / _FIRST_SCALE)) / _BINS
_EDGES = _FIRST_SCALE * np.expm1(_GROWTH * np.arange(_BINS + 1))
_VALLEY_BINS = np.array([2, 4, 6, 9, 13, 18, 25, 35, 50, 80, 140])
# These were set by simulation, on tails from Gaussian to Cauchy. The evidence is the log likelihood
# ratio that the near side and the far side must each give.
_EVIDENCE, _LIGHT_TAILED_EVIDENCE = (9.0, 4.5), (5.5, 1.7)
_RATIO = 1.2  # of the hazards, which the evidence must be for: many rows prove any slight dip
_LEAST_NEAR_ROWS = 25
_PRIOR_ROWS = 4.5  # so that a lone outlier, which has no far side, is judged by the near one


class Bulk(NamedTuple):
    """What is known of the rows that are not far out."""

    median: Float[Array, ""]  # of the squared distances
    floor: Float[Array, ""]  # a squared distance that no outlier is under
    distinct: Float[Array, ""]  # the share that are not copies, since a copy is no new evidence
    light_tailed: Bool[Array, ""]  # a heavy tail in one column of many can look like a valley


def outlier_cut(rows: Rows, squared: Float[Array, " m"], bulk: Bulk, limit: Array) -> Array:
    """The squared distance beyond which rows are outliers: at most `limit` of the weight."""
    bins = jnp.minimum(_bin_of(jnp.log(jnp.maximum(squared / bulk.median, 1))), _BINS - 1)
    bins, empty = bins.astype(jnp.int32), rows.varying(jnp.zeros(_BINS + 1))
    counts = empty.astype(jnp.int32).at[bins].add((rows.weight > 0).astype(jnp.int32))
    histograms = jnp.stack([counts.astype(empty.dtype), empty.at[bins].add(rows.weight)])
    beyond, weight = jnp.cumsum(rows.across_devices(histograms)[:, ::-1], 1)[:, ::-1]
    cut = _cut(beyond, weight / weight[0], bulk, limit)
    return jnp.minimum(bulk.median * jnp.exp(cut), NO_CUT)


def _bin_of(logs: Array) -> Array:
    return jnp.log1p(logs / _FIRST_SCALE) / _GROWTH


def _cut(beyond: Array, share: Array, bulk: Bulk, limit: Array) -> Array:
    """`beyond` counts the rows past each edge, and `share` is their part of the weight."""
    edges, beyond = jnp.asarray(_EDGES, beyond.dtype), beyond * bulk.distinct
    # As in survival analysis, a hazard is the rows that end in a stretch over their exposure.
    exposure = jnp.diff(edges) * (beyond[:-1] + beyond[1:]) / 2
    totals = jnp.stack([beyond, jnp.append(jnp.cumsum(exposure[::-1])[::-1], 0)])

    def last_edge_with(count: Array) -> Array:
        return jnp.clip((beyond[None] >= count[:, None]).sum(1) - 1, 1, _BINS - 1)

    start = np.arange(_BINS + 1)[None]
    end = np.minimum(start + _VALLEY_BINS[:, None], _BINS)
    valley = totals[:, None] - totals[:, end]
    near = (totals[:, last_edge_with(3 * beyond + _LEAST_NEAR_ROWS)] - totals)[:, None]
    far = totals - totals[:, last_edge_with(beyond / 8) + 1]
    near_rows = jnp.maximum(near[0], 1)
    far = far[:, end] + _PRIOR_ROWS * near / near_rows[None]
    needed = jnp.where(bulk.light_tailed, jnp.array(_LIGHT_TAILED_EVIDENCE), jnp.array(_EVIDENCE))
    evidence = jnp.minimum(_evidence(valley, near) / needed[0], _evidence(valley, far) / needed[1])
    # The more rows are at stake, the more a mistake would add to the false alarms.
    evidence /= 1 + 0.08 * jnp.log1p(100 * share[end])
    # The cut is midway, or sooner if the near side's tail has died out by then.
    died_out = jnp.ceil(_bin_of(edges[None] + 2 * jnp.maximum(near[1], 0) / near_rows))
    cut = jnp.minimum((start + end + 1) // 2, died_out.astype(jnp.int32))
    found = (evidence > 1) & (near[0] > 0) & (beyond[end] > 0) & (share[cut] <= limit)
    found &= edges[cut] >= jnp.log(bulk.floor / bulk.median)
    # Outliers of several kinds leave several valleys. The nearest counts, where it is surest.
    found &= start < jnp.where(found, end, _BINS).min()
    best = cut.ravel()[jnp.where(found, evidence, 0).argmax()]
    return jnp.where(found.any(), edges[best], jnp.inf)


def _evidence(valley: Array, side: Array) -> Array:
    """The log likelihood ratio for a lower hazard in the valley. Each is its rows and exposure."""
    rows, exposure = jnp.maximum(valley[0], 0), jnp.maximum(valley[1], 1e-9)
    others, theirs = jnp.maximum(side[0], 0), _RATIO * jnp.maximum(side[1], 1e-9)
    hazard = jnp.maximum(rows + others, 1) / (exposure + theirs)
    ratio = xlogy(rows, rows / (hazard * exposure)) + xlogy(others, others / (hazard * theirs))
    return jnp.where(rows < hazard * exposure, ratio, 0)
