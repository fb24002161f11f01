"""The folds on which a threshold is measured.

In a time series, a row that is held out at random leaves near copies behind, and looks far less
strange than a fresh one. So whole blocks are held out (Roberts et al. 2017).
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxclassic._base import random
from jaxclassic._data.rows import Rows
from jaxclassic.anomaly.sampling import ranks_of, rows_of_rank

N_FOLDS = 5
_PAIRS = 128  # at each lag
_LONGEST_LAG = 32  # the rows for each step of it. A table sorted by class changes only further on
_ALIKE = 0.6  # of the variogram at the longest lag
# Doubling the lag multiplies a series' variogram by 4 at most. It leaps where a cluster ends.
_STEEPEST = 8
_LEAST_WANDERING = 0.04  # of the variance. Rows sorted along a curve move less in the longest lag
_BLOCK_LAGS = 8


class Folds(NamedTuple):
    """A division of the rows, so that each can be scored by a fit without it."""

    numbers: Int[Array, " m"]
    lag: Int[Array, ""]  # the longest at which rows are alike, or 0 if they are independent

    @staticmethod
    def of(rows: Rows, standard: Callable[[Array], Array], key: Array | None) -> "Folds":
        """At random, or in blocks for a series. `standard` puts the columns in like units."""
        lag = _longest_alike_lag(lax.stop_gradient(rows), standard)
        length = jnp.maximum(jnp.minimum(_BLOCK_LAGS * lag, 2 * rows.count() // _LONGEST_LAG), 1)
        at_random = (random.bits(key, rows.numbers()) % N_FOLDS).astype(jnp.int32)
        return Folds(jnp.where(lag > 0, ranks_of(rows) // length % N_FOLDS, at_random), lag)

    def without(self, rows: Rows, fold: Array) -> Rows:
        others = jnp.where(self.numbers == fold, 0, rows.weight)
        others = jnp.where(rows.across_devices(others.sum()) > 0, others, rows.weight)
        return dataclasses.replace(rows, weight=others)


def _longest_alike_lag(rows: Rows, standard: Callable[[Array], Array]) -> Int[Array, ""]:
    """From the variogram: the median squared distance between rows that are a lag apart."""
    count, n_lags = rows.count(), (rows.size * rows.n_devices // _LONGEST_LAG).bit_length()
    lags = count // _LONGEST_LAG >> jnp.arange(max(n_lags, 1), dtype=jnp.int32)
    first = (random.bits(None, jnp.arange(_PAIRS)) >> 1).astype(jnp.int32)
    first %= jnp.maximum(count - lags[0], 1)
    ranks = jnp.pad(lags, (1, 0))[:, None] + first[None]
    Z = standard(rows_of_rank(rows, ranks.ravel())[0].X).reshape(*ranks.shape, -1)
    others = jnp.concatenate([jnp.roll(Z[:1], 1, 1), Z[1:]])  # at any lag, and then at each
    medians = jnp.square(others - Z[:1]).sum(2).sort(1)[:, _PAIRS // 2]
    overall, variogram = medians[0], medians[1:]
    leaps = (variogram[:-1] > _STEEPEST * variogram[1:]) & (lags[1:] > 0)
    is_series = ~leaps.any() & (variogram[0] > _LEAST_WANDERING * overall)
    # By chance one lag may seem alike, but not with all the shorter ones too.
    unlike = jnp.where((variogram >= _ALIKE * variogram[0]) & (lags > 0), lags, count).min()
    return jnp.where(is_series & (lags[0] > 0), unlike // 2, 0)
