"""The folds on which a threshold is measured.

In a time series, a row that is held out at random leaves near copies behind, and looks far less
strange than a fresh one. So whole blocks are held out (Roberts et al. 2017).
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base import random
from jaxclassic._data.rows import Rows
from jaxclassic.anomaly.sampling import ranks_of, rows_of_rank
from jaxclassic.anomaly.tail import upper_quantile

N_FOLDS = 5
_TAIL_SHARE = 0.1  # of the rows, which is more than a block has
_PAIRS = 256  # at each lag
_FEWEST_BLOCKS = 16
# Of the pairs. The ends of groups of rows, as in a table that is sorted by machine, give less.
_LEAST_MAJORITY = 0.36
_LEAST_WANDERING = 0.1  # of the variance, in a block. Rows that are sorted along a curve move less


class Folds(NamedTuple):
    """A division of the rows, so that each can be scored by a fit without it."""

    numbers: Int[Array, " m"]
    in_blocks: Bool[Array, ""]

    @staticmethod
    def of(rows: Rows, standard: Callable[[Array], Array], key: Array | None) -> "Folds":
        """At random, or in blocks for a series. `standard` puts the columns in like units."""
        length = _block_length(lax.stop_gradient(rows), standard)
        at_random = (random.bits(key, rows.numbers()) % N_FOLDS).astype(jnp.int32)
        return Folds(
            jnp.where(length > 1, ranks_of(rows) // length % N_FOLDS, at_random), length > 1
        )

    def without(self, rows: Rows, fold: Array) -> Rows:
        others = jnp.where(self.numbers == fold, 0, rows.weight)
        others = jnp.where(rows.across_devices(others.sum()) > 0, others, rows.weight)
        return dataclasses.replace(rows, weight=others)


def tempered(rows: Rows, by_blocks: Array, own: Array, rate: Array) -> Float[Array, " m"]:
    """Squared distances from the other blocks, of which one odd stretch cannot set the threshold.

    Past an exponential tail of the rest, a row counts only by its `own` distance from all the rows.
    """
    reach = 1.5 * jnp.maximum(jnp.log(rate) / jnp.log(_TAIL_SHARE), 1)
    most = reach * upper_quantile(rows, by_blocks, jnp.asarray(_TAIL_SHARE))
    return jnp.minimum(by_blocks, jnp.maximum(own, most))


def _block_length(rows: Rows, standard: Callable[[Array], Array]) -> Int[Array, ""]:
    """Several times the lag up to which rows drift apart, by a sign test at each lag; or else 1."""
    count, n_lags = rows.count(), (rows.size * rows.n_devices // _FEWEST_BLOCKS).bit_length()
    longest = count // _FEWEST_BLOCKS
    lags = jnp.minimum(1 << jnp.arange(max(n_lags + 1, 3), dtype=jnp.int32), longest)
    first = (random.bits(None, jnp.arange(_PAIRS)) >> 1).astype(jnp.int32)
    ranks = jnp.pad(lags, (1, 0))[:, None] + (first % jnp.maximum(count - longest, 1))[None]
    ranks = jnp.concatenate([ranks, jnp.roll(ranks[:1], 1, 1)])  # the last pairs are at any lag
    Z = standard(rows_of_rank(rows, ranks.ravel())[0].X).reshape(*ranks.shape, -1)
    squared = jnp.roll(jnp.square(Z - Z[:1]).sum(2)[1:], 1, 0)
    signs = jnp.sign(squared[3:] - squared[1:-2])  # at four times the lag, against the lag
    untied = jnp.abs(signs).sum(1)
    chance = 3 * jnp.sqrt(untied * jnp.maximum(_PAIRS / count, 1))  # few rows are drawn repeatedly
    drifts = signs.sum(1) > jnp.maximum(_LEAST_MAJORITY * untied, chance)
    wanders = jnp.sign(squared[-1] - _LEAST_WANDERING * squared[0]).sum() > 0
    length = 8 * jnp.where(drifts, longest, lags[:-2]).min()
    return jnp.where(drifts[0] & wanders, jnp.minimum(length, longest), 1)
