"""The leading subspace when both sides of X are large, by block LOBPCG (Knyazev 2001).

Rounding hides a direction whose variance is tiny beside the largest. So the large ones are locked
once they are found, and regressed out of the rows, and the search goes on for the rest.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._core import factorisations, random
from jaxclassic._core.precision import epsilon
from jaxclassic._core.principal import RESOLVED
from jaxclassic._core.rows import Rows

_SPARE = 10  # more vectors than are wanted widen the gap to those left out


class Subspace(NamedTuple):
    vectors: Float[Array, "d b"]
    image: Float[Array, "d b"]  # the covariance times them
    before: Float[Array, "d b"]
    locked: Int[Array, ""]  # how many of the first vectors are
    scores: Float[Array, "d b"]  # X @ scores @ loadings.T is the part of X that they explain
    loadings: Float[Array, "d b"]
    residual: Float[Array, ""]  # the worst, as a share of that component's variance
    turns: Int[Array, ""]

    def deflate(self, X: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """Rows without the part that the locked directions explain."""
        return X - X @ self.scores @ self.loadings.T


def leading_subspace(
    rows: Rows, k: int, rounding: Float[Array, " d"], tol: Array, max_iter: int
) -> Subspace:
    """Of rows that are centred already, and whose columns are blurred by `rounding`."""
    weight, d, size = rows.total_weight(), len(rounding), k + _SPARE + k // 4
    place = jnp.arange(min(d, 3 * size))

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
        held = place < state.locked  # QR leaves their span in the first columns
        deflated = jnp.where(held[None], 0, basis - state.scores @ (state.loadings.T @ basis))
        image = covariance_times(deflated)
        seen = deflated.T @ image
        apart = jnp.where(held, (jnp.trace(seen) + 1e-30) * (3 - place / size), 0)
        values, rotation = factorisations.eigh(seen + jnp.diag(apart))
        values, best, free = values[::-1][:size], rotation[:, ::-1][:, :size], ~held[:size]
        best = jnp.where(held[:, None] | ~free[None], jnp.eye(len(best), size), best)
        vectors, image, top = basis @ best, image @ best, values[state.locked]
        # What a vector lacks outside the basis; inside it, the last solve sorts them accurately.
        lacking = jnp.linalg.norm(image - basis @ (basis.T @ image), axis=0)
        floor = jnp.minimum(10 * epsilon() / tol, 1) * top
        real = top > jnp.square(rounding @ jnp.abs(vectors[:, state.locked]))
        allowed = jnp.maximum(values, 10 * epsilon() / tol * top + 1e-30)
        residual = jnp.where(free & real, lacking / allowed, 0)[:k].max()
        hidden = real & (residual <= tol) & (values[k - 1] < RESOLVED * epsilon() * top)
        lock = hidden & free & (values >= jnp.maximum(floor, RESOLVED * epsilon() * top))
        return Subspace(
            vectors, image, state.vectors, state.locked + lock.sum(dtype=jnp.int32),
            jnp.where(lock[None], deflated @ best, state.scores),
            jnp.where(lock[None], image / values[None], state.loadings),
            jnp.where(hidden, jnp.inf, residual), state.turns + 1,
        )  # fmt: skip

    vectors, image, before = random.uniform(None, jnp.arange(3 * d * size)).reshape(3, d, -1) - 0.5
    none, zero = jnp.zeros_like(vectors), jnp.int32(0)
    start = Subspace(vectors, image, before, zero, none, none, jnp.full((), jnp.inf), zero)
    return lax.while_loop(
        lambda s: ((s.residual > tol) | (s.turns < 4)) & (s.turns < max_iter), turn, start
    )
