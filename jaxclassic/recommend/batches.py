"""The loop over users that every method shares, and how it reads their lists.

Users with similar numbers of ratings go in a batch, and their lists are read in pieces of a few
fixed widths, so that a long list pads no other and few shapes compile (Mehta et al. 2021).
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic.recommend.factors import Factors, Lists
from jaxclassic.recommend.holdout import is_held_out


class Tier(NamedTuple):
    longer: int  # it takes the lists that are longer than this
    width: int
    size: int  # the rows of a batch
    splits: bool  # whether each piece of a list has a row, or a row reads its pieces in turn


class Batch(NamedTuple):
    """A piece of a list in each row."""

    users: Int[Array, " rows"]  # out of range in a row that is not needed
    length: Int[Array, " rows"]  # of the whole list
    piece: Int[Array, " rows"]
    start: Int[Array, " rows"]  # where the piece begins among all the ratings


class Pieces(NamedTuple):
    items: Int[Array, "rows width"]
    values: Float[Array, "rows width"]
    live: Bool[Array, "rows width"]

    def targets(self, baseline: Float[Array, " items"]) -> Float[Array, "rows width"]:
        """What is left of the ratings for the user's factors and bias to explain."""
        return jnp.where(self.live, self.values - jnp.take(baseline, self.items, mode="clip"), 0)


class Solved(NamedTuple):
    users: Float[Array, "rows k"]
    bias: Float[Array, " rows"]
    error: Float[Array, ""]


class _Progress(NamedTuple):
    first: Int[Array, ""]  # the rank, by length, of the batch's first user
    after: Int[Array, ""]  # and of the next batch's
    batch: Batch
    solved: Solved


def solve_in_batches(
    factors: Factors,
    lists: Lists,
    tiers: Sequence[Tier],
    solve: Callable[[Batch, int], Solved],
    axis: Hashable | None,
) -> tuple[Factors, Array]:
    """The factors with the users that `solve(batch, width)` finds, and the sum of its errors."""
    n_users, n_devices = len(lists.count), 1 if axis is None else lax.axis_size(axis)

    def solve_tier(first: Array, end: Array, tier: Tier) -> Solved:
        def starting_at(first: Array, solved: Solved) -> _Progress:
            rows = jnp.arange(tier.size, dtype=jnp.int32)
            ranks = first + rows * n_devices
            users = jnp.where(ranks < end, jnp.take(lists.by_length, ranks, mode="clip"), n_users)
            piece, n_taken = 0 * rows, jnp.int32(tier.size)
            if tier.splits:
                pieces = jnp.maximum(-(-of_users(lists.count, users) // tier.width), 1)
                ends = jnp.cumsum(pieces)
                slot = jnp.cumsum(piece.at[ends].add(1, mode="drop"))
                piece, n_taken = (
                    rows - (ends - pieces)[slot],
                    (ends <= tier.size).sum(dtype=jnp.int32),
                )
                users = jnp.where(slot < n_taken, users[slot], n_users)
            start = of_users(lists.start, users) + piece * tier.width
            batch = Batch(users, of_users(lists.count, users), piece, start)
            return _Progress(first, first + n_taken * n_devices, batch, solved)

        # A batch is laid out an iteration ahead. Otherwise XLA's CPU code would work its indices
        # out again for each number that it gathers.
        def solve_batch(progress: _Progress) -> _Progress:
            _, after, batch, solved = progress
            new, indices = solve(batch, tier.width), jnp.where(batch.piece, n_users, batch.users)
            users = solved.users.at[indices].set(new.users, mode="drop")
            bias = solved.bias.at[indices].set(new.bias, mode="drop")
            return starting_at(after, Solved(users, bias, solved.error + new.error))

        nothing = Solved(*map(jnp.zeros_like, (factors.users, factors.user_bias, factors.offset)))
        with jax.named_scope("batches"):
            start = starting_at(first + (0 if axis is None else lax.axis_index(axis)), nothing)
            return lax.while_loop(lambda progress: progress.first < end, solve_batch, start).solved

    ends = [(lists.count > tier.longer).sum(dtype=jnp.int32) for tier in tiers]
    found = jax.tree.map(
        lambda *each: sum(each), *map(solve_tier, [0 * ends[0], *ends], ends, tiers)
    )
    found = found if axis is None else lax.psum(found, axis)
    return dataclasses.replace(factors, users=found.users, user_bias=found.bias), found.error


def read_pieces(lists: Lists, batch: Batch, width: int, held_out: Array | None = None) -> Pieces:
    """The batch's ratings, less the share that is held out."""

    def windows(column: Array) -> Array:
        def window(start: Array) -> Array:
            return lax.dynamic_slice_in_dim(column, start, width, allow_negative_indices=False)

        return jax.vmap(window)(batch.start)

    items, values = windows(lists.other), windows(lists.value)
    # A window that would pass the end of the ratings is moved back.
    moved = jnp.maximum(batch.start + width - len(lists.other), 0)
    position = jnp.arange(width, dtype=jnp.int32)[None] - moved[:, None]
    live = (position >= 0) & (position < (batch.length - batch.piece * width)[:, None])
    if held_out is not None:
        live &= ~is_held_out(batch.users[:, None], items, held_out)
    return Pieces(items, values, live)


def of_users(table: Array, users: Array) -> Array:
    """Their rows, and zeros for those out of range."""
    return jnp.take(table, users, 0, mode="fill", fill_value=0)


def rows_of(table: Float[Array, "n k"], indices: Array) -> Array:
    """XLA's CPU code copies a short row number by number, unless it has arithmetic to vectorise."""
    limit = jnp.finfo(table.dtype).max
    return jnp.clip(jnp.take(table, indices, 0, mode="clip"), -limit, limit)
