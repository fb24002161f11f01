"""The leading subspace when both sides of X are large, by block LOBPCG (Knyazev 2001).

Rounding hides a direction whose variance is tiny beside the largest. So the large ones are locked
once they are found, and regressed out of the rows, and the search goes on for the rest.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxclassic._base import random
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, static
from jaxclassic._base.status import RUNNING, flag
from jaxclassic._data.rows import Block, Rows
from jaxclassic._exec.loop import OneStart
from jaxclassic._linalg import factorisations
from jaxclassic._linalg.moments import ColumnStatistics
from jaxclassic._linalg.rank import least_resolved, noise_variance

_SPARE = 10  # more vectors than are wanted widen the gap to those left out


class Subspace(NamedTuple):
    vectors: Float[Array, "d b"]
    image: Float[Array, "d b"]  # the covariance times them
    before: Float[Array, "d b"]
    locked: Int[Array, ""]  # how many of the first vectors are
    scores: Float[Array, "d b"]  # X @ scores @ loadings.T is the part of X that they explain
    loadings: Float[Array, "d b"]
    residual: Float[Array, ""]  # the worst, as a share of that component's variance
    n_iter: Int[Array, ""]
    objective: Float[Array, ""]  # the variance of the last component that is wanted
    status: Int[Array, ""]

    def deflate(self, X: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """Rows without the part that the locked directions explain."""
        return X - X @ self.scores @ self.loadings.T


@pytree
class Lobpcg(OneStart):
    stats: ColumnStatistics  # that centre and scale the rows
    rounding: Float[Array, " d"]  # of each scaled column
    tol: Float[Array, ""]
    k: int = static()

    def init(self, rows: Rows, start: Array) -> Subspace:
        counters = jnp.arange(3 * rows.n_features * block_size(self.k))
        vectors, image, before = (
            random.uniform(None, counters).reshape(3, rows.n_features, -1) - 0.5
        )
        none, zero, unknown = jnp.zeros_like(vectors), jnp.int32(0), jnp.full((), jnp.inf)
        running = flag(False, 0, RUNNING)
        return Subspace(vectors, image, before, zero, none, none, unknown, zero, 0 * start, running)

    def step(self, rows: Rows, state: Subspace) -> Subspace:
        (d, size), k, tol, rounding = state.vectors.shape, self.k, self.tol, self.rounding
        index = jnp.arange(min(d, 3 * size))
        basis = factorisations.qr(jnp.concatenate([state.vectors, state.image, state.before], 1))[0]
        held = index < state.locked  # QR leaves their span in the first columns
        deflated = jnp.where(held[None], 0, basis - state.scores @ (state.loadings.T @ basis))
        image = covariance_times(rows.through(self.stats.standard), deflated)
        seen = deflated.T @ image
        apart = jnp.where(held, (jnp.trace(seen) + 1e-30) * (3 - index / size), 0)
        values, rotation = factorisations.eigh(seen + jnp.diag(apart))
        values, best, free = values[::-1][:size], rotation[:, ::-1][:, :size], ~held[:size]
        best = jnp.where(held[:, None] | ~free[None], jnp.eye(len(best), size), best)
        vectors, image, top = basis @ best, image @ best, values[state.locked]
        # What a vector lacks outside the basis; inside it, the last solve sorts them accurately.
        lacking = jnp.linalg.norm(image - basis @ (basis.T @ image), axis=0)
        floor = jnp.minimum(10 * epsilon() / tol, 1) * top
        real = top > noise_variance(vectors[:, state.locked], rounding)
        allowed = jnp.maximum(values, 10 * epsilon() / tol * top + 1e-30)
        residual = jnp.where(free & real, lacking / allowed, 0)[:k].max()
        hidden = real & (residual <= tol) & (values[k - 1] < least_resolved(top))
        lock = hidden & free & (values >= jnp.maximum(floor, least_resolved(top)))
        residual, n_iter = jnp.where(hidden, jnp.inf, residual), state.n_iter + 1
        return Subspace(
            vectors, image, state.vectors, state.locked + lock.sum(dtype=jnp.int32),
            jnp.where(lock[None], deflated @ best, state.scores),
            jnp.where(lock[None], image / values[None], state.loadings),
            residual, n_iter, values[k - 1], flag((residual > tol) | (n_iter < 4), RUNNING),
        )  # fmt: skip


def block_size(k: int) -> int:
    return k + _SPARE + k // 4


def covariance_times(rows: Rows, vectors: Float[Array, "d b"]) -> Float[Array, "d b"]:
    def of_block(block: Block) -> Array:
        return ((block.X @ vectors).T * block.weight[None]) @ block.X

    return rows.sum(of_block, width=vectors.shape[1]).T / rows.total_weight()
