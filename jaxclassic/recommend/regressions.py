"""One small regularised regression for each user, on the factors of the items that they rated.

Every method is made of this step. Users with similar numbers of ratings go in a batch, and their
lists are read a fixed width at a time, so that a long list pads no other and few shapes compile.
"""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core import factorisations, hardware
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import repair
from jaxclassic.recommend.factors import Factors, Lists, Prior

# (lists longer than this, are read this many at a time)
_TIERS = ((768, 512), (96, 96), (-1, 32))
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
    (n_users, k), n_devices = factors.users.shape, 1 if axis is None else lax.axis_size(axis)
    items = jnp.concatenate([factors.items, (factors.offset + factors.item_bias)[:, None]], 1)
    before = jnp.concatenate([factors.users, factors.user_bias[:, None]], 1)
    free = jnp.append(jnp.ones(k), biases)
    exact = exact or noise is not None or k <= _MAX_EXACT_FACTORS

    def solve_batch(users: Array, width: int) -> tuple[Array, Array]:
        take_rows = functools.partial(jnp.take, indices=users, axis=0, mode="fill", fill_value=0)
        count, old = take_rows(lists.count), take_rows(before)
        gram, pull, squares = _moments(items, lists, take_rows(lists.start), count, width)
        # A bias that is not learned stays as it is, and so does a user with nothing to go on.
        anchor = jnp.where(free[None] > 0, prior.mean[None], old)
        penalty = jnp.where(
            (count[:, None] > 0) | (prior.penalty[None] > 0), prior.penalty[None], 1
        )
        system = _System(gram, penalty, free[None], pull - _times(gram, anchor))
        if exact:
            new = anchor + _solve_exactly(system, None if noise is None else take_rows(noise))
        else:
            new = anchor + _conjugate_steps(system, old - anchor)
        return new, (squares + (new * (_times(gram, new) - 2 * pull)).sum(1)).sum()

    def solve_tier(first: Array, end: Array, width: int, carry: Any) -> Any:
        most = hardware.block_cells() // 8 // ((k + 2) * max(width, k))
        size = max(1, min(most, n_users * 32 // (4 * width) + 1))

        def turn(index: Array, carry: Any) -> Any:
            own = 0 if axis is None else lax.axis_index(axis)
            ranks = first + (index * n_devices + own) * size + jnp.arange(size, dtype=jnp.int32)
            users = jnp.where(ranks < end, jnp.take(lists.by_length, ranks, mode="clip"), n_users)
            new, error = solve_batch(users, width)
            return carry[0].at[users].set(new, mode="drop"), carry[1] + error

        return lax.fori_loop(0, -(-(end - first) // (size * n_devices)), turn, carry)

    carry, first = (jnp.zeros_like(before), jnp.zeros_like(factors.offset)), jnp.int32(0)
    # Small problems end sooner than a second shape would compile.
    for longer, width in _TIERS if len(lists.value) * k * k > 2**26 else _TIERS[-1:]:
        end = (lists.count > longer).sum(dtype=jnp.int32)
        carry, first = solve_tier(first, end, width, carry), end
    table, error = carry if axis is None else lax.psum(carry, axis)
    return dataclasses.replace(factors, users=table[:, :k], user_bias=table[:, k]), error


def update_items(
    factors: Factors, lists: Lists, prior: Prior, **options: Any
) -> tuple[Factors, Array]:
    """The same solve, the other way round."""
    updated, error = update_users(factors.transposed(), lists, prior, **options)
    return updated.transposed(), error


def _moments(items: Array, lists: Lists, start: Array, count: Array, width: int) -> Any:
    """For each user ZᵀZ, Zᵀt and tᵀt, where Z is their items' factors and a 1."""
    k = items.shape[1] - 1

    def of_piece(piece: Array) -> tuple[Array, Array]:
        place = piece * width + jnp.arange(width, dtype=jnp.int32)[None]
        live, at = place < count[:, None], start[:, None] + place
        other = jnp.where(live, jnp.take(lists.other, at, mode="clip"), len(items) - 1)
        value = jnp.take(lists.value, at, mode="clip") - jnp.take(items[:, k], other, mode="clip")
        Z = jnp.where(live[..., None], jnp.take(items[:, :k], other, 0, mode="clip"), 0)
        ends = jnp.stack([live, jnp.where(live, value, 0)], 1)
        return jax.vmap(lambda Z, ends: (Z.T @ Z, ends @ Z, ends @ ends.T))(Z, ends)

    def add(piece: Array, sums: Any) -> Any:
        return jax.tree.map(jnp.add, sums, of_piece(piece))

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_piece, 0))
    inner, cross, corner = lax.fori_loop(0, -(-count.max() // width), add, zero)
    edge = jnp.concatenate([cross, corner[:, :, :1]], 2)
    gram = jnp.concatenate([jnp.concatenate([inner, cross[:, 0, :, None]], 2), edge[:, :1]], 1)
    return gram, edge[:, 1], corner[:, 1, 1]


class _System(NamedTuple):
    """(gram + diag(penalty)) x = right, for each user, in the entries that are `free`."""

    gram: Float[Array, "b n n"]
    penalty: Float[Array, "b n"]
    free: Float[Array, "1 n"]
    right: Float[Array, "b n"]

    def matrix(self) -> Array:
        diagonal = (
            jnp.where(self.free > 0, self.penalty, 1)[:, None] * jnp.eye(self.free.size)[None]
        )
        return self.gram * self.free[:, None] * self.free[..., None] + diagonal


def _times(gram: Array, x: Array) -> Array:
    return (gram * x[:, None]).sum(2)


def _conjugate_steps(system: _System, x: Array) -> Array:
    def times(x: Array) -> Array:
        return system.free * (_times(system.gram, x) + system.penalty * x)

    def step(_: Array, carry: Any) -> Any:
        x, residual, direction = carry
        image, before = times(direction), jnp.square(residual).sum(1, keepdims=True)
        bend = (direction * image).sum(1, keepdims=True)
        length = jnp.where(bend > 0, before / bend, 0)
        x, residual = x + length * direction, residual - length * image
        after = jnp.square(residual).sum(1, keepdims=True)
        return x, residual, residual + jnp.where(before > 0, after / before, 0) * direction

    residual = system.free * system.right - times(x)
    return lax.fori_loop(0, _CONJUGATE_STEPS, step, (x, residual, residual))[0]


def _solve_exactly(system: _System, noise: Array | None) -> Array:
    """Gauss-Jordan elimination with the users along the fast axis, which beats a call for each."""
    matrix, right = system.matrix(), system.free * system.right
    n, diagonal = right.shape[1], jnp.diagonal(matrix, axis1=1, axis2=2).T

    def eliminate(j: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        table, x, least = carry
        pivot, above = table[j, j], (jnp.arange(n) <= j)[:, None]
        multiple = (table[:, j] - (jnp.arange(n) == j)[:, None]) / pivot[None]
        # Noise that enters only the back substitution has the inverse matrix as its covariance.
        kick = (
            0 if noise is None else above * (noise.T[j] * jnp.sqrt(pivot) * system.free[0, j])[None]
        )
        x = x - multiple * (x[j][None] + kick) + (jnp.arange(n) == j)[:, None] * kick
        return (
            table - multiple[:, None] * table[j][None],
            x,
            jnp.minimum(least, pivot / diagonal[j]),
        )

    start = (jnp.moveaxis(matrix, 0, 2), right.T, jnp.ones_like(diagonal[0]))
    _, x, least = lax.fori_loop(0, n, eliminate, start)
    if noise is not None:
        return x.T
    singular = ~(least > 1e-4)[:, None]
    return repair(singular.any(), lambda x: jnp.where(singular, _least_norm(matrix, right), x), x.T)


def _least_norm(matrix: Array, right: Array) -> Array:
    """The solution whose factors are smallest. The bias is taken out first, since it is free."""
    slope = matrix[:, -1, :-1] / matrix[:, -1, -1:]
    values, vectors = factorisations.eigh(
        matrix[:, :-1, :-1] - slope[..., None] * matrix[:, -1:, :-1]
    )
    floor = 16 * epsilon() * jnp.trace(matrix[:, :-1, :-1], axis1=1, axis2=2)[:, None]
    along = _times(vectors.mT, right[:, :-1] - slope * right[:, -1:])
    x = _times(vectors, jnp.where(values > floor, along / values, 0))
    return jnp.concatenate(
        [x, right[:, -1:] / matrix[:, -1, -1:] - (slope * x).sum(1, keepdims=True)], 1
    )
