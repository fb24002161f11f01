"""Alternating least squares: the best items for the users, then the best users for the items."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxclassic._backend.stages import compiled
from jaxclassic._base import random
from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import pytree, static
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data import settings
from jaxclassic._data.rows import Rows
from jaxclassic._exec.loop import OneStart
from jaxclassic.recommend.factors import Factors, Lists, Prior, RatingArrays
from jaxclassic.recommend.ratings import Ratings, require_ratings
from jaxclassic.recommend.regressions import update_items, update_users

BIAS_L2 = 5.0  # a bias is shrunk as if it had this many more ratings of 0


def initial_factors(
    ratings: Ratings | RatingArrays, factors: int = 16, *, key: settings.Key = 0
) -> Factors:
    """Small random factors about the mean rating. From zeros they would stay zeros."""
    return random_factors(
        _arrays(ratings), settings.random_key(key), settings.count("factors", factors)
    )


def sweep(
    factors: Factors,
    ratings: Ratings | RatingArrays,
    l2: settings.Scalar,
    *,
    biases: bool = True,
    bias_l2: settings.Scalar = BIAS_L2,
) -> Factors:
    """Update every item and then every user. It is pure, and works under `jit` and `vmap`.

    >>> import jax, numpy as np, jaxclassic as jc
    >>> ratings = jc.recommend.Ratings.from_dense([[5, 5, 1], [4, np.nan, 1], [1, 1, 5]])
    >>> start = jc.recommend.initial_factors(ratings, 2)
    >>> jax.vmap(lambda l2: jc.recommend.sweep(start, ratings, l2))(np.array([0.1, 1.0]))
    Factors(users (2, 3, 2), items (2, 3, 2))
    """
    arrays = _arrays(ratings)
    expected = len(arrays.by_user.count), len(arrays.by_item.count)
    if (len(factors.users), len(factors.items)) != expected:
        raise InputError(
            f"The ratings have {expected[0]} users and {expected[1]} items, unlike {factors}."
        )
    return _sweep(
        factors,
        arrays,
        settings.number("l2", l2),
        settings.number("bias_l2", bias_l2),
        biases,
        None,
    )[0]


@compiled("k")
def random_factors(arrays: RatingArrays, key: Array, k: int) -> Factors:
    def table(side: int, lists: Lists) -> Array:
        draws = random.uniform(key, side, jnp.arange(len(lists.count) * k)).reshape(-1, k)
        return jnp.where(
            lists.count[:, None] > 0, (draws - 0.5) * jnp.sqrt(8 * arrays.spread / k), 0
        )

    users, items = table(0, arrays.by_user), table(1, arrays.by_item)
    return Factors(users, items, jnp.zeros(len(users)), jnp.zeros(len(items)), arrays.mean)


@compiled("biases", "axis")
def _sweep(
    factors: Factors, arrays: RatingArrays, l2: Array, bias_l2: Array, biases: bool, axis: Any
) -> tuple[Factors, Array]:
    prior = Prior.plain(factors.users.shape[1], l2, bias_l2)
    factors, _ = update_items(factors, arrays.by_item, prior, biases=biases, axis=axis)
    factors, error = update_users(factors, arrays.by_user, prior, biases=biases, axis=axis)
    return factors, jnp.maximum(error, 0) / 2 + penalty(factors, l2, bias_l2 * biases)


def penalty(factors: Factors, l2: Array, bias_l2: Array) -> Array:
    biases = jnp.square(factors.user_bias).sum() + jnp.square(factors.item_bias).sum()
    return (l2 * factors.size() + bias_l2 * biases) / 2


class Sweeps(NamedTuple):
    factors: Factors
    objective: Float[Array, ""]
    status: Int[Array, ""]


@pytree
class Alternating(OneStart):
    arrays: RatingArrays
    l2: Float[Array, ""]
    bias_l2: Float[Array, ""]
    tol: Float[Array, ""]
    biases: bool = static()

    def init(self, rows: Rows, start: Factors) -> Sweeps:
        return Sweeps(start, baseline_cost(self.arrays, start), flag(False, 0, RUNNING))

    def step(self, rows: Rows, state: Sweeps) -> Sweeps:
        factors, cost = _sweep(
            state.factors, self.arrays, self.l2, self.bias_l2, self.biases, rows.axis
        )
        negligible = 1e-3 * self.arrays.by_user.count.sum() * self.arrays.spread**2
        settled = jnp.abs(state.objective - cost) <= self.tol * (cost + negligible)
        return Sweeps(factors, cost, flag(settled, Status.CONVERGED, RUNNING))


def baseline_cost(arrays: RatingArrays, start: Factors) -> Array:
    """The cost with no factors, which the small random ones hardly change."""
    lists = arrays.by_user
    errors = lists.value - start.offset - start.item_bias[lists.other]
    return jnp.where(jnp.arange(len(errors)) < lists.count.sum(), jnp.square(errors), 0).sum() / 2


def _arrays(ratings: Any) -> RatingArrays:
    return ratings if isinstance(ratings, RatingArrays) else require_ratings(ratings).arrays
