"""A few steps of conjugate gradients on each user's regression, from their last solution.

A step costs k operations a rating, where the normal equation costs k² (Takács et al. 2011). In the
basis of `diagonalised`, a user's equation is nearly diagonal, so one preconditioned step does most
of the work.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._backend import hardware
from jaxclassic._base.precision import epsilon
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._linalg import factorisations
from jaxclassic.recommend.batches import (
    Batch,
    Pieces,
    Solved,
    Tier,
    of_users,
    read_pieces,
    rows_of,
    solve_in_batches,
)
from jaxclassic.recommend.factors import Factors, Lists

_SAMPLE = 1024  # ratings from which the preconditioner is estimated


class Terms(NamedTuple):
    """A rating that is predicted as s costs `weight * s² - 2 * target * s`, plus a constant."""

    weight: Float[Array, "rows width"]
    target: Float[Array, "rows width"]
    cost: Callable[[Array], Array]  # of the predictions, with that constant


class _Search(NamedTuple):
    users: Float[Array, "rows k"]
    bias: Float[Array, "rows 1"]
    predicted: Float[Array, "rows width"]
    direction: Float[Array, "rows k"]
    bias_direction: Float[Array, "rows 1"]
    decrement: Float[Array, "rows 1"]  # the gradient's squared length, after preconditioning


def improve_users(
    factors: Factors,
    lists: Lists,
    terms: Callable[[Pieces], Terms],
    l2: Float[Array, " k"],
    bias_l2: Array | None,
    steps: Array | int,
    *,
    relaxation: Array | float = 1.0,
    held_out: Array | None = None,
    axis: Hashable | None = None,
) -> tuple[Factors, Array]:
    """Better users for these items, and the cost of their terms. With no `bias_l2`, biases stay.

    A row of a batch is a piece of a list, and each of a user's rows carries their whole state.
    A step goes `relaxation` times as far as the minimum along its line; under 2, the cost falls.
    """
    indices = (jnp.linspace(0, 1, _SAMPLE) * (lists.count.sum() - 1)).astype(jnp.int32)[None]
    sample = Pieces(lists.other[indices], lists.value[indices], indices >= 0)
    per_rating = (terms(sample).weight.T * jnp.square(factors.items[sample.items[0]])).mean(0)
    per_rating += 1e-4 * per_rating.max()  # with no penalty, a factor of mere rounding would grow
    l2, bias_penalty = l2[None], 0 if bias_l2 is None else bias_l2

    def solve(batch: Batch, width: int) -> Solved:
        pieces = read_pieces(lists, batch, width, held_out)
        Z, (weight, target, cost) = rows_of(factors.items, pieces.items), terms(pieces)
        count = batch.length[:, None].astype(Z.dtype)
        diagonal = count * per_rating[None] + l2 + _negligible(l2)
        bias_scale = _ratio(1, count + bias_penalty)
        leader = jnp.arange(len(Z), dtype=jnp.int32) - batch.piece

        def over_pieces(values: Array) -> Array:
            sums = jax.ops.segment_sum(values, leader, len(Z), True, mode="promise_in_bounds")
            return rows_of(sums, leader)

        def predict(users: Array, bias: Array) -> Array:
            return jax.vmap(jnp.matmul)(Z, users) + bias

        def step(_: Array, old: _Search) -> _Search:
            errors = target - weight * old.predicted
            # With the division as its only reader, the gather of rows is vectorised.
            scaled = (over_pieces(jax.vmap(jnp.matmul)(errors, Z)) - l2 * old.users) / diagonal
            descent = scaled * diagonal
            bias_descent = 0 * count
            if bias_l2 is not None:
                bias_descent = over_pieces(_total(errors)) - bias_l2 * old.bias
            decrement = _total(scaled * descent) + bias_scale * bias_descent**2
            momentum = _ratio(decrement, old.decrement)
            direction = scaled + momentum * old.direction
            bias_direction = bias_scale * bias_descent + momentum * old.bias_direction
            change = predict(direction, bias_direction)
            curvature = over_pieces(_total(weight * change**2)) + _total(l2 * direction**2)
            # At the limit of rounding the slope is not the decrement, and only it is safe.
            slope = _total(direction * descent) + bias_direction * bias_descent
            length = relaxation * _ratio(slope, curvature + bias_penalty * bias_direction**2)
            return _Search(
                old.users + length * direction, old.bias + length * bias_direction,
                old.predicted + length * change, direction, bias_direction, decrement,
            )  # fmt: skip

        # A user with no ratings has no factors. Again, a division keeps the gather vectorised.
        users = rows_of(factors.users, batch.users) / jnp.where(count > 0, 1, jnp.inf)
        bias = of_users(factors.user_bias, batch.users)[:, None]
        start = _Search(
            users, bias, predict(users, bias), *map(jnp.zeros_like, (users, bias, bias))
        )
        found = lax.fori_loop(0, steps, step, start)
        return Solved(found.users, found.bias[:, 0], cost(found.predicted).sum())

    return solve_in_batches(factors, lists, _tiers(lists), solve, axis)


def diagonalised(factors: Factors) -> tuple[Factors, Float[Array, " k"]]:
    """The same model, rotated so that its items' Gram matrix is diagonal; and that diagonal."""
    gram = factors.items.T @ factors.items
    size = gram.max() + jnp.finfo(gram.dtype).tiny
    # A strong penalty leaves factors so small that LAPACK would underflow, without the identity.
    basis = factorisations.eigh(gram / size + jnp.eye(len(gram)))[1][:, ::-1]
    basis *= jnp.where((basis**3).sum(0, keepdims=True) < 0, -1, 1)  # rounding must not pick signs
    rotated = dataclasses.replace(factors, users=factors.users @ basis, items=factors.items @ basis)
    return rotated, jnp.square(rotated.items).sum(0)


def next_steps(steps: Array, settled: Array, thorough: int) -> tuple[Array, Array]:
    """The steps of the next sweep, and the status. Only a thorough sweep can end a fit."""
    status = flag(settled & (steps == thorough), Status.CONVERGED, RUNNING)
    return jnp.where(settled, thorough, steps), status


def _tiers(lists: Lists) -> list[Tier]:
    """The longest list of a tier must fit in one batch, as it does if `als_batch` is 2 or more."""
    more, longest = hardware.tuning().als_batch, lists.longest
    tiers = [
        Tier(4096, longest // 128, 64 * more, splits=True),
        Tier(128, 64, 64 * more, splits=True),
        Tier(-1, 32, 96 * more, splits=True),
    ]
    return [tier for tier in tiers if tier.longer < longest]


def _total(values: Array) -> Array:
    return values.sum(1, keepdims=True)


def _negligible(like: Array) -> float:
    """A divisor below which a quotient could overflow."""
    return float(jnp.finfo(like.dtype).tiny) / epsilon() ** 2


def _ratio(top: Array | float, bottom: Array) -> Array:
    """0 where there is nothing to divide by, as for a user who is solved already."""
    usable = bottom > _negligible(bottom)
    return jnp.where(usable, top / jnp.where(usable, bottom, 1), 0)
