"""Coordinates in which the columns are uncorrelated and of one size, whatever their units."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core.moments import Frame, second_moments
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import repair
from jaxclassic._core.rows import Rows

Matrix = Float[Array, "d d"]

# A combination of the columns that varies by fewer roundings than this is an exact relation.
_NOISE_ROUNDINGS = 4


class Whitening(NamedTuple):
    """Directions in the frame's units. Those of `basis` have a variance, plus ridge, of 1."""

    basis: Matrix  # with a column of zeros for each relation
    relations: Matrix  # the combinations that do not vary; zeros elsewhere


def whiten(rows: Rows, frame: Frame, covariance: Matrix, ridge: Float[Array, " d"]) -> Whitening:
    """Whiten `covariance + diag(ridge)`.

    Forming a covariance squares the condition number. Where that matters the rows are measured
    again in the first basis, which is as accurate as QR (shifted CholeskyQR, Fukaya et al. 2020).
    """
    diagonal = jnp.diag(covariance) + ridge
    spread = jnp.sqrt(jnp.where(frame.constant, 1, diagonal))
    first = inverse_factor(covariance + jnp.diag(jnp.where(frame.constant, 1, ridge)))
    first = jnp.where(frame.constant[:, None], 0, first)
    inflation = jnp.square(first * spread[:, None]).sum(1).max()

    def measure_again(_: Whitening) -> Whitening:
        seen = second_moments(rows, lambda block: frame.standard(block.X) @ first, frame.weight)
        seen += first.T @ (ridge[:, None] * first) + jnp.diag(2.0 * frame.constant)
        variance, rotation = jnp.linalg.eigh(seen)
        directions = first @ rotation
        # A column was rounded as it was stored, and then again about the origin.
        rounding = _NOISE_ROUNDINGS * epsilon() * (spread + jnp.abs(frame.mean) / frame.unit)
        noise = jnp.square(directions * rounding[:, None]).sum(0) + 8 * epsilon()
        real = (variance > noise)[None]
        basis = directions * lax.rsqrt(jnp.maximum(variance, noise))[None]
        return Whitening(jnp.where(real, basis, 0), jnp.where(real, 0, directions))

    doubtful = inflation * _jitter(len(first)) > 1e-2
    return repair(doubtful, measure_again, Whitening(first, 0 * first))


def inverse_factor(matrix: Matrix) -> Matrix:
    """T with Tᵀ M T close to the identity, for a positive semi-definite M in any units."""
    factor, scale = damped_cholesky(matrix)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    inverse = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    return inverse.T * scale[:, None]


def damped_cholesky(matrix: Matrix) -> tuple[Matrix, Float[Array, " d"]]:
    """L and s with L Lᵀ = diag(s) M diag(s) + δ I, for about the least δ that has a factor."""
    diagonal = jnp.abs(jnp.diag(matrix))
    scale = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    scaled = matrix * scale[:, None] * scale[None]
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        damping = carry[1]
        return lax.linalg.cholesky(
            scaled + damping * identity, symmetrize_input=False
        ), 10 * damping

    def failed(carry: tuple[Array, Array]) -> Array:
        return jnp.isnan(carry[0][-1, -1]) & (carry[1] <= limit)

    # Past this the matrix is diagonally dominant. It is NaN, and ends the loop, if the matrix is.
    limit = 10 * (1 + jnp.abs(scaled).sum(1).max()) + 0 * scaled.sum()
    start = (scaled * jnp.nan, _jitter(len(matrix)) + 0 * limit)
    return lax.while_loop(failed, attempt, start)[0], scale


def _jitter(d: int) -> float:
    return 4 * d**0.5 * epsilon()
