"""Alternating least squares: the best items for the users, then the best users for the items."""

import functools
from collections.abc import Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._backend.stages import compiled
from jaxclassic._base import random
from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import pytree, static
from jaxclassic._base.status import RUNNING, flag
from jaxclassic._data import settings
from jaxclassic._data.rows import Rows
from jaxclassic._exec.loop import OneStart
from jaxclassic.recommend.batches import Pieces
from jaxclassic.recommend.conjugate import (
    Terms,
    diagonalised,
    improve_users,
    next_steps,
)
from jaxclassic.recommend.factors import Factors, Lists, Prior, RatingArrays
from jaxclassic.recommend.holdout import Holdout
from jaxclassic.recommend.penalty import PenaltySearch
from jaxclassic.recommend.ratings import Ratings, require_ratings
from jaxclassic.recommend.regressions import update_users

# With more factors, conjugate gradients from the last solution take the place of an exact solve.
_MAX_EXACT_FACTORS = 32
_MAX_EXACT_WORK = 2**20  # ratings times factors², beyond which a fit makes that change too
_SWEEP_STEPS, _THOROUGH_STEPS = 2, 8
BIAS_L2 = 5.0  # a bias is shrunk as if it had this many more ratings of 0


def initial_factors(
    ratings: Ratings | RatingArrays, factors: int = 16, *, key: settings.Key = 0
) -> Factors:
    """Draw small random factors about the mean rating, since from zeros they would stay zeros.

    Args:
        ratings: a `Ratings`, or its `arrays`.
        factors: how many numbers describe each user and item.
        key: an integer or a JAX random key.

    Returns:
        The `Factors` from which `sweep` can start.

    Raises:
        InputError: if `ratings` is neither of those, or `factors` is not a positive integer.

    Example:
        >>> import jaxclassic as jc
        >>> jc.recommend.initial_factors(jc.recommend.Ratings.from_dense([[5, 1, 4], [4, 2, 5]]), 4)
        Factors(users (3, 4), items (2, 4))
    """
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

    Up to 32 factors each update is exact. With more, it is two steps of conjugate gradients.

    Args:
        factors: the current `Factors`.
        ratings: a `Ratings`, or its `arrays`.
        l2: the penalty on the factors.
        biases: whether to update the biases.
        bias_l2: the penalty on the biases.

    Returns:
        The new `Factors`.

    Raises:
        InputError: if the factors are not those of these users and items.

    Example:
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
    l2, bias_l2 = settings.number("l2", l2), settings.number("bias_l2", bias_l2)
    return _sweep(factors, arrays, l2, bias_l2, biases)


def solves_exactly(arrays: RatingArrays, k: int) -> bool:
    """Whether a fit is small enough for the normal equations to cost little."""
    return k <= _MAX_EXACT_FACTORS and len(arrays.by_user.value) * k**2 <= _MAX_EXACT_WORK


@compiled("k")
def random_factors(arrays: RatingArrays, key: Array, k: int) -> Factors:
    def table(side: int, lists: Lists) -> Array:
        draws = random.uniform(key, side, jnp.arange(len(lists.count) * k)).reshape(-1, k)
        return jnp.where(
            lists.count[:, None] > 0, (draws - 0.5) * jnp.sqrt(8 * arrays.spread / k), 0
        )

    users, items = table(0, arrays.by_user), table(1, arrays.by_item)
    return Factors(users, items, jnp.zeros(len(users)), jnp.zeros(len(items)), arrays.mean)


@compiled("biases")
def _sweep(
    factors: Factors, arrays: RatingArrays, l2: Array, bias_l2: Array, biases: bool
) -> Factors:
    steps = None if factors.users.shape[1] <= _MAX_EXACT_FACTORS else _SWEEP_STEPS
    return _Updates(l2, bias_l2, biases, steps).sweep(factors, arrays)[0]


class _Updates(NamedTuple):
    l2: Float[Array, ""]
    bias_l2: Float[Array, ""]
    biases: bool
    steps: Array | int | None  # of conjugate gradients; None for exact solves
    held_out: Float[Array, ""] | None = None
    axis: Hashable | None = None

    def sweep(self, factors: Factors, arrays: RatingArrays) -> tuple[Factors, Array]:
        factors = self._users(factors.transposed(), arrays.by_item)[0].transposed()
        factors, error = self._users(factors, arrays.by_user)
        size = penalty(factors, self.l2, self.bias_l2 * self.biases)
        return factors, jnp.maximum(error, 0) / 2 + size

    def _users(self, factors: Factors, lists: Lists) -> tuple[Factors, Array]:
        l2, bias_l2, biases, steps, held_out, axis = self
        k, baseline = factors.users.shape[1], factors.offset + factors.item_bias
        if steps is None:
            prior = Prior.plain(k, l2, bias_l2)
            return update_users(factors, lists, prior, biases=biases, held_out=held_out, axis=axis)

        def terms(pieces: Pieces) -> Terms:
            weight, target = pieces.live.astype(baseline.dtype), pieces.targets(baseline)
            return Terms(weight, target, lambda predicted: weight * (predicted - target) ** 2)

        penalties = jnp.full(k, l2), bias_l2 if biases else None
        return improve_users(factors, lists, terms, *penalties, steps, held_out=held_out, axis=axis)


def penalty(factors: Factors, l2: Array, bias_l2: Array) -> Array:
    biases = jnp.square(factors.user_bias).sum() + jnp.square(factors.item_bias).sum()
    return (l2 * factors.size() + bias_l2 * biases) / 2


class Sweeps(NamedTuple):
    factors: Factors
    search: PenaltySearch
    steps: Int[Array, ""]
    objective: Float[Array, ""]
    status: Int[Array, ""]

    @property
    def l2(self) -> Array:
        return self.search.l2


@pytree
class Alternating(OneStart):
    arrays: RatingArrays
    search: PenaltySearch
    holdout: Holdout
    bias_l2: Float[Array, ""]
    tol: Float[Array, ""]
    biases: bool = static()
    exact: bool = static()

    def init(self, rows: Rows, start: Factors) -> Sweeps:
        steps, cost = _THOROUGH_STEPS if self.exact else 1, baseline_cost(self.arrays, start)
        return Sweeps(start, self.search, jnp.int32(steps), cost, flag(False, 0, RUNNING))

    def step(self, rows: Rows, state: Sweeps) -> Sweeps:
        factors, search, steps, before, _ = state
        held_out = self.holdout.share * search.running
        updates = _Updates(
            search.l2, self.bias_l2, self.biases, None if self.exact else steps, held_out, rows.axis
        )
        factors, cost = updates.sweep(
            factors if self.exact else diagonalised(factors)[0], self.arrays
        )
        negligible = 1e-3 * self.arrays.by_user.count.sum() * self.arrays.spread**2
        settled = ~search.running & (jnp.abs(before - cost) <= self.tol * (cost + negligible))
        steps, status = next_steps(steps, settled, _THOROUGH_STEPS)
        # Until the penalty is chosen, there is no one cost to report.
        cost = jnp.where(search.running & jnp.isfinite(cost), before, cost)
        return Sweeps(factors, search.after_sweep(factors, self.holdout), steps, cost, status)

    def chosen_l2(self, rows: Rows, start: Factors) -> Array:
        """The penalty, from only the sweeps that choose it."""
        step = functools.partial(self.step, rows)
        with jax.named_scope("penalties"):
            return lax.while_loop(
                lambda state: state.search.running, step, self.init(rows, start)
            ).l2


def baseline_cost(arrays: RatingArrays, start: Factors) -> Array:
    """The cost with no factors, which the small random ones hardly change."""
    lists = arrays.by_user
    errors = lists.value - start.offset - start.item_bias[lists.other]
    return jnp.where(jnp.arange(len(errors)) < lists.count.sum(), jnp.square(errors), 0).sum() / 2


def _arrays(ratings: Ratings | RatingArrays) -> RatingArrays:
    return ratings if isinstance(ratings, RatingArrays) else require_ratings(ratings).arrays
