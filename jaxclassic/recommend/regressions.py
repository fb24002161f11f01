"""One small ridge regression for each user, on the factors of the items that they rated."""

from collections.abc import Hashable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._backend import hardware
from jaxclassic.recommend.batches import (
    Batch,
    Solved,
    Tier,
    of_users,
    read_pieces,
    solve_in_batches,
)
from jaxclassic.recommend.factors import Factors, Lists, Prior
from jaxclassic.recommend.small_systems import solve_each, times


def update_users(
    factors: Factors,
    lists: Lists,
    prior: Prior,
    *,
    biases: bool = True,
    noise: Float[Array, "users k+1"] | None = None,
    held_out: Array | None = None,
    axis: Hashable | None = None,
) -> tuple[Factors, Array]:
    """The best users for these items, by the normal equation, and the sum of their squared errors.

    With Gaussian `noise` of the ratings' own deviation, each user is drawn from their posterior.
    The prior may have a mean for each user.
    """
    n, baseline = factors.users.shape[1] + 1, factors.offset + factors.item_bias
    means = jnp.broadcast_to(prior.mean, (len(lists.count), n))
    free = jnp.append(jnp.ones(n - 1), biases)[None]  # 0 for a bias that is not learned

    def solve(batch: Batch, width: int) -> Solved:
        def add(piece: Array, sums: Array) -> Array:
            pieces = read_pieces(
                lists,
                batch._replace(piece=piece, start=batch.start + piece * width),
                width,
                held_out,
            )
            Z = jnp.take(factors.items, pieces.items, 0, mode="clip")
            ones = pieces.live[:, None].astype(Z.dtype)
            columns = jnp.concatenate([Z.mT * ones, ones, pieces.targets(baseline)[:, None]], 1)
            return sums + columns @ columns.mT

        nothing = jnp.zeros((len(batch.users), n + 1, n + 1))
        sums = lax.fori_loop(0, -(-batch.length.max() // width), add, nothing)
        gram, target = sums[:, :n, :n], sums[:, n, :n]
        anchor = jnp.where(
            free > 0,
            of_users(means, batch.users),
            of_users(factors.user_bias, batch.users)[:, None],
        )
        # A user with no ratings goes to the prior's mean, even with no penalty.
        determined = (sums[:, n - 1, n - 1 : n] > 0) | (prior.penalty[None] > 0)
        penalty = jnp.where(determined & (free > 0), prior.penalty[None], 1)
        matrix = gram * free[:, None] * free[..., None] + penalty[:, None] * jnp.eye(n)[None]
        perturbations = None if noise is None else free * of_users(noise, batch.users)
        new = anchor + solve_each(matrix, free * (target - times(gram, anchor)), perturbations)
        error = sums[:, n, n] + (new * (times(gram, new) - 2 * target)).sum(1)
        return Solved(new[:, :-1], new[:, -1], error.sum())

    return solve_in_batches(factors, lists, _tiers(lists, n + 1), solve, axis)


def _tiers(lists: Lists, n_columns: int) -> list[Tier]:
    n_users = len(lists.count)
    most = max(1, min(hardware.block_rows(8 * n_columns * max(n_columns, 32)) // 16, n_users))
    short = Tier(-1, 32, min(n_users, max(most, 32)), splits=False)
    long = Tier(1024, 512, max(1, most // 16), splits=False)
    return [long, short] if lists.longest > 2048 else [short]
