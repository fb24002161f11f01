"""One small regularised regression for each user, on the factors of the items that they rated.

Every method is made of this step. Users with similar numbers of ratings go in a batch, and their
lists are read in pieces of a few fixed widths, so that a long list pads no other and few shapes
compile (Mehta et al. 2021).
"""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._backend import hardware
from jaxclassic.recommend.factors import Factors, Lists, Prior
from jaxclassic.recommend.small_systems import solve_each, times

# With more factors, a few conjugate-gradient steps from the last solution beat an exact solve.
_MAX_EXACT_FACTORS = 32
_CONJUGATE_STEPS = 3


def update_users(
    factors: Factors,
    lists: Lists,
    prior: Prior,
    *,
    biases: bool = True,
    exact: bool = False,
    noise: Float[Array, "users k+1"] | None = None,
    axis: Hashable | None = None,
) -> tuple[Factors, Array]:
    """The best users for these items, and the sum of their squared errors.

    With Gaussian `noise` of the ratings' own deviation, each user is drawn from their posterior.
    """
    k, n_devices = factors.users.shape[1], 1 if axis is None else lax.axis_size(axis)
    table = jnp.concatenate([factors.users, factors.user_bias[:, None]], 1)
    exact = exact or noise is not None or k <= _MAX_EXACT_FACTORS
    task = (_Exact if exact else _Iterative)(
        factors.items, factors.offset + factors.item_bias, table, lists, prior,
        jnp.append(jnp.ones(k), biases), noise,
    )  # fmt: skip

    def solve_tier(first: Array, end: Array, tier: "_Tier") -> Any:
        _, width, size = tier

        def body(state: Any) -> Any:
            first, table, error = state
            pieces = task.pieces(lists.count[lists.by_length[first]], width)
            slot, piece = jnp.divmod(jnp.arange(size, dtype=jnp.int32), pieces)
            ranks = first + slot * n_devices + (0 if axis is None else lax.axis_index(axis))
            wanted = (ranks < end) & (slot < size // pieces)
            users = jnp.where(wanted, jnp.take(lists.by_length, ranks, mode="clip"), len(table))
            new, squares = task.solve(users, piece, width)
            table = table.at[jnp.where(piece == 0, users, len(table))].set(new, mode="drop")
            return first + size // pieces * n_devices, table, error + squares

        start = (first, jnp.zeros_like(table), jnp.zeros_like(factors.offset))
        with jax.named_scope("batches"):
            return lax.while_loop(lambda state: state[0] < end, body, start)[1:]

    tiers = task.tiers()
    ends = [(lists.count > tier.longer).sum(dtype=jnp.int32) for tier in tiers]
    parts = map(solve_tier, [0 * ends[0], *ends], ends, tiers)
    found = jax.tree.map(lambda *each: sum(each), *parts)
    table, error = found if axis is None else lax.psum(found, axis)
    return dataclasses.replace(factors, users=table[:, :k], user_bias=table[:, k]), error


def update_items(
    factors: Factors, lists: Lists, prior: Prior, **options: Any
) -> tuple[Factors, Array]:
    """The same solve, the other way round."""
    updated, error = update_users(factors.transposed(), lists, prior, **options)
    return updated.transposed(), error


class _Tier(NamedTuple):
    longer: int  # it takes the lists that are longer than this
    width: int
    size: int  # the rows of a batch


@dataclasses.dataclass(frozen=True)
class _Task:
    items: Float[Array, "items k"]
    baseline: Float[Array, " items"]
    before: Float[Array, "users k+1"]
    lists: Lists
    prior: Prior
    free: Float[Array, " k+1"]  # 0 for a bias that is not learned
    noise: Array | None

    def read(self, users: Array, piece: Any, width: int) -> tuple[Array, Array, Array]:
        """For a piece of each list: its items' factors, the places in use, and the targets."""
        place = jnp.reshape(piece, (-1, 1)) * width + jnp.arange(width, dtype=jnp.int32)[None]
        live = place < _rows(self.lists.count, users)[:, None]
        at = _rows(self.lists.start, users)[:, None] + place
        other, value = (jnp.take(x, at, mode="clip") for x in (self.lists.other, self.lists.value))
        target = jnp.where(live, value - jnp.take(self.baseline, other, mode="clip"), 0)
        return jnp.take(self.items, other, 0, mode="clip"), live.astype(value.dtype), target

    def pull_towards(self, users: Array) -> tuple[Array, Array]:
        """Each user's prior. One with no ratings goes to its mean, even with no penalty."""
        held = (_rows(self.lists.count, users)[:, None] > 0) | (self.prior.penalty[None] > 0)
        anchor = jnp.where(self.free[None] > 0, self.prior.mean[None], _rows(self.before, users))
        return anchor, jnp.where(held & (self.free[None] > 0), self.prior.penalty[None], 1)


class _Exact(_Task):
    """The normal equation. A row of a batch is a user, whose pieces are added up in turn."""

    def tiers(self) -> list[_Tier]:
        n = len(self.free) + 1
        most = max(1, min(hardware.block_rows(8 * n * max(n, 32)) // 16, len(self.before)))
        short = _Tier(-1, 32, min(len(self.before), max(most, 32)))
        return (
            [_Tier(1024, 512, max(1, most // 16)), short] if self.lists.longest > 2048 else [short]
        )

    def pieces(self, longest: Array, width: int) -> Array:
        return jnp.ones_like(longest)

    def solve(self, users: Array, _: Array, width: int) -> tuple[Array, Array]:
        def add(piece: Array, sums: Array) -> Array:
            Z, live, target = self.read(users, piece, width)
            columns = jnp.concatenate([Z.mT * live[:, None], live[:, None], target[:, None]], 1)
            return sums + columns @ columns.mT

        n, longest = len(self.free), _rows(self.lists.count, users).max()
        sums = lax.fori_loop(0, -(-longest // width), add, jnp.zeros((len(users), n + 1, n + 1)))
        gram, pull, free = sums[:, :n, :n], sums[:, n, :n], self.free[None]
        anchor, penalty = self.pull_towards(users)
        matrix = gram * free[:, None] * free[..., None] + penalty[:, None] * jnp.eye(n)[None]
        noise = None if self.noise is None else free * _rows(self.noise, users)
        new = anchor + solve_each(matrix, free * (pull - times(gram, anchor)), noise)
        return new, (sums[:, n, n] + (new * (times(gram, new) - 2 * pull)).sum(1)).sum()


class _Iterative(_Task):
    """Conjugate gradients. A row of a batch is a piece, and a user's rows all carry their state."""

    def tiers(self) -> list[_Tier]:
        more, longest = hardware.tuning().als_batch, self.lists.longest
        tiers = [
            _Tier(2048, longest // 128, 128 * more),
            _Tier(128, 64, 64 * more),
            _Tier(-1, 32, 96 * more),
        ]
        return [tier for tier in tiers if tier.longer < longest]

    def pieces(self, longest: Array, width: int) -> Array:
        return jnp.maximum(-(-longest // width), 1)

    def solve(self, users: Array, piece: Array, width: int) -> tuple[Array, Array]:
        Z, live, target = self.read(users, piece, width)
        # XLA's CPU code copies a short row number by number, unless it has arithmetic to vectorise.
        Z = jnp.clip(Z, jnp.finfo(Z.dtype).min, jnp.finfo(Z.dtype).max)
        (anchor, penalty), x = self.pull_towards(users), _rows(self.before, users)
        leader = jnp.arange(len(users), dtype=jnp.int32) - piece

        def over_pieces(values: Array) -> Array:
            return jnp.zeros_like(values).at[leader].add(values, mode="promise_in_bounds")[leader]

        def predict(x: Array) -> Array:
            return live * (jax.vmap(jnp.matmul)(Z, x[:, :-1]) + x[:, -1:])

        def total(values: Array) -> Array:
            return values.sum(1, keepdims=True)

        def step(_: Array, carry: Any) -> Any:
            x, errors, direction, before = carry
            (slope,) = jax.linear_transpose(predict, x)(errors)
            slope = self.free[None] * (over_pieces(slope) - penalty * (x - anchor))
            after = total(slope**2)
            direction = slope + jnp.where(before > 0, after / before, 0) * direction
            change = predict(direction)
            curvature = over_pieces(total(change**2)) + total(penalty * direction**2)
            length = jnp.where(curvature > 0, after / curvature, 0)
            return x + length * direction, errors - length * change, direction, after

        start = (x, target - predict(x), jnp.zeros_like(x), jnp.zeros_like(x[:, :1]))
        x, errors, *_ = lax.fori_loop(0, _CONJUGATE_STEPS, step, start)
        return x, jnp.square(errors).sum()


def _rows(table: Array, users: Array) -> Array:
    return jnp.take(table, users, 0, mode="fill", fill_value=0)
