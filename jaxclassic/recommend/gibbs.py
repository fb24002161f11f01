"""Bayesian matrix factorisation by Gibbs sampling (Salakhutdinov and Mnih 2008).

Each solve of ALS becomes a draw, and so do the noise and each factor's mean and precision.
Predictions average over the draws, which does what tuning a penalty would, and more.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, Int

from jaxclassic._base import random
from jaxclassic._base.pytree import pytree, static
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data.rows import Rows
from jaxclassic._exec.loop import OneStart
from jaxclassic.recommend.als import baseline_cost
from jaxclassic.recommend.factors import Factors, Lists, Prior, RatingArrays
from jaxclassic.recommend.regressions import update_users


class Draw(NamedTuple):
    factors: Factors
    prior: Prior  # the users'
    noise: Float[Array, ""]  # the ratings' deviation about their predictions


class Sampling(NamedTuple):
    last: Draw
    kept: Draw  # along a leading axis
    sweeps: Int[Array, ""]
    objective: Float[Array, ""]  # half the last draw's sum of squared errors
    status: Int[Array, ""]


@pytree
class Gibbs(OneStart):
    arrays: RatingArrays
    key: Array
    biases: bool = static()
    total: int = static()  # sweeps, of which the first tenth is dropped
    n_kept: int = static()

    def init(self, rows: Rows, start: Factors) -> Sampling:
        # From a weak taste the chain grows the factors that the ratings support.
        start = dataclasses.replace(start, users=0.3 * start.users, items=0.3 * start.items)
        draw = Draw(start, Prior.plain(start.users.shape[1], 0.0, 0.0), self.arrays.spread)
        kept = jax.tree.map(lambda leaf: jnp.zeros((self.n_kept, *leaf.shape)), draw)
        cost = baseline_cost(self.arrays, start)
        return Sampling(draw, kept, jnp.int32(0), cost, flag(False, 0, RUNNING))

    def step(self, rows: Rows, state: Sampling) -> Sampling:
        factors, _, noise = state.last

        def normal(stream: int, *shape: int) -> Array:
            counter = jnp.arange(math.prod(shape))
            return ndtri(random.uniform(self.key, 8 * state.sweeps + stream + 2, counter)).reshape(
                shape
            )

        def draw_users(factors: Factors, lists: Lists, stream: int) -> tuple[Factors, Prior, Array]:
            n, k = factors.users.shape
            prior = self._draw_prior(factors, lists, noise, normal(stream, 2, k + 1), state.sweeps)
            kicks = noise * normal(stream + 1, n, k + 1)
            drawn, error = update_users(
                factors, lists, prior, biases=self.biases, noise=kicks, axis=rows.axis
            )
            return drawn, prior, jnp.maximum(error, 0)

        factors = draw_users(factors.transposed(), self.arrays.by_item, 0)[0].transposed()
        factors, prior, error = draw_users(factors, self.arrays.by_user, 2)
        n_ratings, variance = self.arrays.by_user.count.sum(), self.arrays.spread**2
        precision = _gamma(1 + n_ratings / 2, variance / 2 + error / 2, normal(4))
        draw = Draw(factors, prior, lax.rsqrt(precision))
        # A slot is overwritten until its stretch of the chain ends.
        dropped = self.total // 10
        slot = jnp.maximum(state.sweeps - dropped, 0) * self.n_kept // (self.total - dropped)
        kept = jax.tree.map(lambda all, new: all.at[slot].set(new), state.kept, draw)
        status = flag(state.sweeps + 1 >= self.total, Status.CONVERGED, RUNNING)
        return Sampling(draw, kept, state.sweeps + 1, error / 2, status)

    def _draw_prior(
        self, factors: Factors, lists: Lists, noise: Array, z: Array, sweeps: Array
    ) -> Prior:
        table = jnp.concatenate([factors.users, factors.user_bias[:, None]], 1)
        live, spread = (lists.count > 0)[:, None], self.arrays.spread
        n = live.sum()
        mean = jnp.where(live, table, 0).sum(0) / (n + 1)
        squares = jnp.where(live, jnp.square(table - mean[None]), 0).sum(0) + mean**2
        usual = 0.1 * jnp.append(jnp.full(table.shape[1] - 1, spread), spread**2)
        precision = jnp.where(
            sweeps < 2, 1 / usual, _gamma(2 + n / 2, 2 * usual + squares / 2, z[0])
        )
        return Prior(mean + z[1] * lax.rsqrt(precision * (n + 1)), precision * noise**2)


def _gamma(shape: Array, rate: Array, normal: Array) -> Array:
    """Wilson and Hilferty's cube, which is as good as exact at these shapes and needs no loop."""
    return shape / rate * jnp.maximum(1 - 1 / (9 * shape) + normal / jnp.sqrt(9 * shape), 0.1) ** 3
