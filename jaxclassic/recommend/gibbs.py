"""Bayesian matrix factorisation by Gibbs sampling (Salakhutdinov and Mnih 2008).

Each solve of ALS becomes a draw, and so do the noise and each factor's mean and precision.
Predictions average over the draws, which does what tuning a penalty would, and more. An item's
prior mean is a regression on its profile, which is drawn too (Simm et al. 2017).
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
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

_PROFILE_L2 = 20.0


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
    profiles: Float[Array | np.ndarray, "items p"]
    key: Array
    biases: bool = static()
    total: int = static()  # sweeps, of which the first tenth is dropped
    n_kept: int = static()

    def init(self, rows: Rows, start: Factors) -> Sampling:
        # From small factors the chain grows those that the ratings support.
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

        def draw_users(
            factors: Factors, lists: Lists, profiles: Array, stream: int
        ) -> tuple[Factors, Prior, Array]:
            (n, k), p = factors.users.shape, profiles.shape[1]
            z = normal(stream, p + 2, k + 1)
            prior = self._draw_prior(factors, lists, profiles, noise, z, state.sweeps)
            perturbations = noise * normal(stream + 1, n, k + 1)
            drawn, error = update_users(
                factors, lists, prior, biases=self.biases, noise=perturbations, axis=rows.axis
            )
            return drawn, prior, jnp.maximum(error, 0)

        factors = draw_users(
            factors.transposed(), self.arrays.by_item, jnp.asarray(self.profiles), 0
        )[0].transposed()
        factors, prior, error = draw_users(factors, self.arrays.by_user, factors.users[:, :0], 2)
        n_ratings, variance = self.arrays.by_user.count.sum(), self.arrays.spread**2
        precision = _gamma(1 + n_ratings / 2, variance / 2 + error / 2, normal(4))
        draw = Draw(factors, prior._replace(mean=prior.mean[0]), lax.rsqrt(precision))
        # A slot is overwritten until its stretch of the chain ends.
        dropped = self.total // 10
        slot = jnp.maximum(state.sweeps - dropped, 0) * self.n_kept // (self.total - dropped)
        kept = jax.tree.map(lambda all, new: all.at[slot].set(new), state.kept, draw)
        status = flag(state.sweeps + 1 >= self.total, Status.CONVERGED, RUNNING)
        return Sampling(draw, kept, state.sweeps + 1, error / 2, status)

    def _draw_prior(
        self, factors: Factors, lists: Lists, profiles: Array, noise: Array, z: Array, sweeps: Array
    ) -> Prior:
        table = jnp.concatenate([factors.users, factors.user_bias[:, None]], 1)
        live, spread = (lists.count > 0)[:, None], self.arrays.spread
        n = live.sum()
        # The columns are orthogonal, so each coefficient is a mean, shrunk as if by more rows.
        design = jnp.concatenate([jnp.ones_like(table[:, :1]), profiles], 1)
        more = jnp.append(1, jnp.full(profiles.shape[1], _PROFILE_L2))[:, None]
        weights = design.T @ jnp.where(live, table, 0) / (n + more)
        squares = jnp.where(live, jnp.square(table - design @ weights), 0).sum(0)
        squares += (more * weights**2).sum(0)
        usual = 0.1 * jnp.append(jnp.full(table.shape[1] - 1, spread), spread**2)
        precision = jnp.where(
            sweeps < 2, 1 / usual, _gamma(2 + n / 2, 2 * usual + squares / 2, z[0])
        )
        weights += z[1:] * lax.rsqrt(precision[None] * (n + more))
        return Prior(design @ weights, precision * noise**2)


def _gamma(shape: Array, rate: Array, normal: Array) -> Array:
    """Wilson and Hilferty's cube, which is as good as exact at these shapes and needs no loop."""
    return shape / rate * jnp.maximum(1 - 1 / (9 * shape) + normal / jnp.sqrt(9 * shape), 0.1) ** 3
