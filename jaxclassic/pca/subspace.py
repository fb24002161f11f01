"""The leading subspace when both sides of X are large, by block LOBPCG (Knyazev 2001)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._core import factorisations, random
from jaxclassic._core.precision import epsilon
from jaxclassic._core.rows import Rows

_SPARE = 10  # more vectors than are wanted widen the gap to those left out


class Subspace(NamedTuple):
    vectors: Float[Array, "d b"]
    image: Float[Array, "d b"]  # the covariance times them
    before: Float[Array, "d b"]
    residual: Float[Array, ""]  # the worst, as a share of that component's variance
    turns: Int[Array, ""]


def leading_subspace(rows: Rows, d: int, k: int, tol: Array, max_iter: int) -> Subspace:
    """Of rows that are centred already."""
    weight, size = rows.total_weight(), k + _SPARE + k // 4

    def covariance_times(vectors: Array) -> Array:
        return (
            rows.sum(
                lambda block: ((block.X @ vectors).T * block.weight[None]) @ block.X,
                width=vectors.shape[1],
            ).T
            / weight
        )

    def turn(state: Subspace) -> Subspace:
        basis = factorisations.qr(jnp.concatenate([state.vectors, state.image, state.before], 1))[0]
        image = covariance_times(basis)
        values, rotation = factorisations.eigh(basis.T @ image)
        values, best = values[::-1][:size], rotation[:, ::-1][:, :size]
        vectors, image = basis @ best, image @ best
        # What a vector lacks outside the basis; inside it, the last solve sorts them accurately.
        lacking = image - basis @ (basis.T @ image)
        floor = 10 * epsilon() / tol * values[0]
        residual = (jnp.linalg.norm(lacking, axis=0) / jnp.maximum(values, floor + 1e-30))[:k].max()
        return Subspace(vectors, image, state.vectors, residual, state.turns + 1)

    draws = (random.uniform(None, jnp.arange(3 * d * size)) - 0.5).reshape(3, d, size)
    start = Subspace(*draws, jnp.full((), jnp.inf), jnp.int32(0))  # type: ignore[call-arg]
    return lax.while_loop(
        lambda s: ((s.residual > tol) | (s.turns < 4)) & (s.turns < max_iter), turn, start
    )
