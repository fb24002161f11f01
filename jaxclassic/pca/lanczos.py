"""The leading subspace of sparse rows, by block Lanczos with thick restarts (Wu and Simon 2000).

Products with sparse rows are cheap beside a factorisation of a few long vectors, and this needs
none. It works on the shorter side of X. It also finds a few axes of a large covariance matrix.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base import random
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, static
from jaxclassic._base.status import RUNNING, flag
from jaxclassic._data.rows import Rows
from jaxclassic._exec.loop import OneStart
from jaxclassic._linalg import factorisations
from jaxclassic._linalg.cholesky import inverse_factor
from jaxclassic._linalg.moments import ColumnStatistics
from jaxclassic._linalg.rank import least_resolved
from jaxclassic.pca.subspace import block_size, covariance_times

_BLOCK = 4  # vectors, which is also the most equal variances that are sure to be found


class Krylov(NamedTuple):
    basis: Float[Array, "size+block n"]  # the Ritz vectors that are kept, a block, and then zeros
    values: Float[Array, " size"]
    filled: Int[Array, ""]  # how many are Ritz vectors
    residual: Float[Array, ""]
    hidden: Bool[Array, ""]  # whether a wanted variance may be lost beside a larger or an equal one
    objective: Float[Array, ""]
    status: Int[Array, ""]


def basis_size(k: int) -> int:
    return _kept(k) + _BLOCK * -(-max(32, k) // _BLOCK)


def _kept(k: int) -> int:
    return _BLOCK * -(-block_size(k) // _BLOCK)


@pytree
class Lanczos(OneStart):
    stats: ColumnStatistics  # that centre and scale the rows
    tol: Float[Array, ""]
    k: int = static()
    covariance: Float[Array, "d d"] | None = None  # which then stands in for the rows

    def init(self, rows: Rows, start: Array) -> Krylov:
        size, zero = basis_size(self.k), jnp.int32(0)
        basis = jnp.zeros((size + _BLOCK, rows.size if _on_rows(rows) else rows.n_features))
        basis = basis.at[:_BLOCK].set(_orthonormal(_orthonormal(_noise(basis.shape[1], zero))))
        return Krylov(
            basis, jnp.zeros(size), zero, start + jnp.inf, zero > 0, start, flag(False, 0, RUNNING)
        )

    def step(self, rows: Rows, state: Krylov) -> Krylov:
        size, kept, k = basis_size(self.k), _kept(self.k), self.k

        def extended(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (basis, seen), start = carry, index * _BLOCK
            image = self._times(rows, lax.dynamic_slice_in_dim(basis, start, _BLOCK))
            image = lax.optimization_barrier(image)  # a transpose would slow the next products
            along = _projections(image, basis)
            # Once the subspace is invariant, only this rounding carries the search on.
            rounding = 0.1 * epsilon() * jnp.abs(along).max() * basis.shape[1] ** -0.5
            new = _orthonormal(image - along @ basis + rounding * _noise(basis.shape[1], index + 1))
            new = _orthonormal(_orthonormal(new - _projections(new, basis) @ basis))
            along = lax.dynamic_update_slice_in_dim(along, image @ new.T, start + _BLOCK, 1)
            return (
                lax.dynamic_update_slice_in_dim(basis, new, start + _BLOCK, 0),
                lax.dynamic_update_slice_in_dim(seen, along, start, 0),
            )

        seen = jnp.pad(jnp.diag(state.values), ((0, 0), (0, _BLOCK)))
        basis, seen = lax.fori_loop(
            state.filled // _BLOCK, size // _BLOCK, extended, (state.basis, seen)
        )
        lower = jnp.tril(seen[:, :size])
        values, vectors = factorisations.eigh(lower + jnp.tril(lower, -1).T)
        values, vectors = values[::-1], vectors[:, ::-1][:, :kept]
        lacking = jnp.linalg.norm(vectors[-_BLOCK:, :k].T @ seen[-_BLOCK:, size:], axis=1)
        allowed = jnp.maximum(values[:k], 10 * epsilon() / self.tol * values[0] + 1e-30)
        residual = (lacking / allowed).max()
        repeats = (residual <= self.tol) & _may_repeat(values[:k], 3 * self.tol * allowed)
        hidden = repeats | ~(values[k - 1] > least_resolved(values[0]))
        ritz = jnp.concatenate([vectors.T @ basis[:size], basis[size:]])
        return Krylov(
            jnp.pad(ritz, ((0, size - kept), (0, 0))), values.at[kept:].set(0), jnp.int32(kept),
            residual, hidden, values[k - 1], flag((residual > self.tol) & ~hidden, RUNNING),
        )  # fmt: skip

    def vectors(self, rows: Rows, state: Krylov) -> Float[Array, "d b"]:
        """The leading ones, among the features."""
        found = state.basis[: block_size(self.k)]
        if _on_rows(rows):
            found = _orthonormal(_orthonormal(_orthonormal(self._to_features(rows, found))))
        return found.T

    def _times(self, rows: Rows, vectors: Float[Array, "b n"]) -> Float[Array, "b n"]:
        if self.covariance is not None:
            return _projections(vectors, self.covariance)
        centred = rows.through(self.stats.standard)
        if not _on_rows(rows):
            return covariance_times(centred, vectors.T).T
        along = self._to_features(rows, vectors).T
        scores = centred.map(lambda block: block.X @ along, width=len(vectors))
        return scores.T * jnp.sqrt(rows.weight / self.stats.weight)[None]

    def _to_features(self, rows: Rows, vectors: Float[Array, "b m"]) -> Float[Array, "b d"]:
        weighted = vectors.T * jnp.sqrt(rows.weight / self.stats.weight)[:, None]
        centred = rows.through(self.stats.standard).with_per_row(weighted)
        return centred.sum(lambda block: block.X.T @ block.per_row, width=len(vectors)).T


def _may_repeat(values: Float[Array, " k"], error: Float[Array, " k"]) -> Bool[Array, ""]:
    """Whether a whole block of them are equal, so that another would displace the last."""
    lows = values[_BLOCK - 1 :]
    highs, error = values[: len(lows)], error[: len(lows)]
    return ((highs - lows <= error) & (highs - values[-1] > error)).any()


def _on_rows(rows: Rows) -> bool:
    return rows.size < rows.n_features and rows.axis is None


def _noise(n: int, seed: Array) -> Float[Array, "block n"]:
    return random.uniform(None, seed, jnp.arange(_BLOCK * n)).reshape(_BLOCK, n) - 0.5


def _projections(few: Float[Array, "b n"], basis: Float[Array, "size n"]) -> Float[Array, "b size"]:
    """A CPU repacks the right side of a product, so that is the smaller."""
    return lax.optimization_barrier(basis @ few.T).T


def _orthonormal(vectors: Float[Array, "b n"]) -> Float[Array, "b n"]:
    """Nearly so. Each use gains three digits."""
    return inverse_factor(vectors @ vectors.T).T @ vectors
