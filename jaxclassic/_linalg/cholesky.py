"""Cholesky factors of matrices in any units, damped just enough to exist."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._backend import hardware
from jaxclassic._base.precision import epsilon
from jaxclassic._linalg import factorisations

Matrix = Float[Array, "d d"]

# From a side of 32, OpenBLAS solves on threads of its own, which then spin on XLA's cores for a
# tenth of a second. Past the upper limit, its Cholesky factorisation has woken them anyway.
_BLOCK, _MOST_BLOCKED = 31, 310


def inverse_transpose(lower: Matrix) -> Matrix:
    """L⁻ᵀ, for a lower triangular L."""
    if hardware.tuning().calls_lapack and _BLOCK < len(lower) <= _MOST_BLOCKED:
        return _inverse_by_blocks(lax.stop_gradient(lower)).T
    return _inverse(lower).T


def _inverse(lower: Matrix) -> Matrix:
    return factorisations.solve_triangular(
        lower, identity_times(1, lower), left_side=True, lower=True
    )


def _inverse_by_blocks(lower: Matrix) -> Matrix:
    """Forward substitution, a block of rows at a time."""
    d, count = len(lower), -(-len(lower) // _BLOCK)
    size = -(-d // count)
    number = jnp.arange(count * size)
    padded = jnp.pad(lower, (0, count * size - d)) + jnp.diag(number >= d).astype(lower.dtype)

    def substitute(inverse: Matrix, start: Array) -> tuple[Matrix, None]:
        strip = lax.dynamic_slice_in_dim(padded, start, size)
        right = (start + number[:size, None] == number[None]) - strip @ inverse
        solved = _inverse(lax.dynamic_slice_in_dim(strip, start, size, 1)) @ right
        return lax.dynamic_update_slice_in_dim(inverse, solved, start, 0), None

    return lax.scan(substitute, jnp.zeros_like(padded), number[::size])[0][:d, :d]


def inverse_factor(matrix: Matrix) -> Matrix:
    """T with Tᵀ M T close to the identity, for a positive semi-definite M in any units."""
    factor, scale = damped_cholesky(matrix)
    return inverse_transpose(factor) * scale[:, None]


def damped_cholesky(matrix: Matrix) -> tuple[Matrix, Float[Array, " d"]]:
    """L and s with L Lᵀ = diag(s) M diag(s) + δ I, for about the least δ that has a factor."""
    diagonal = jnp.abs(jnp.diag(matrix))
    scale = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    scaled = matrix * scale[:, None] * scale[None]

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        damping = carry[1]
        return factorisations.cholesky(scaled + identity_times(damping, scaled)), 10 * damping

    def failed(carry: tuple[Array, Array]) -> Array:
        return jnp.isnan(carry[0][-1, -1]) & (carry[1] <= limit)

    # Past this the matrix is diagonally dominant. It is NaN, and ends the loop, if the matrix is.
    limit = 10 * (1 + jnp.abs(scaled).sum(1).max()) + 0 * scaled.sum()
    start = (scaled * jnp.nan, jitter(len(matrix)) + 0 * limit)
    return lax.while_loop(failed, attempt, start)[0], scale


def identity_times(value: Array | float, like: Matrix) -> Matrix:
    """XLA would hoist `eye` out of a rare branch of a loop, and fill it for each slice of that."""
    index = jnp.arange(len(like), dtype=like.dtype)
    tied = index + 0 * lax.stop_gradient(like[0, 0])
    return jnp.where(tied[:, None] == index[None], jnp.asarray(value, like.dtype), 0)


def jitter(d: int) -> float:
    return 4 * d**0.5 * epsilon()


def damped_solve(hessian: Matrix, gradient: Float[Array, " d"]) -> Float[Array, " d"]:
    """H⁻¹ g, by `damped_cholesky`."""
    return solve_factored(*damped_cholesky(hessian), gradient)


def solve_factored(
    factor: Matrix, scale: Float[Array, " d"], gradient: Float[Array, " d"]
) -> Float[Array, " d"]:
    """The same, from what `damped_cholesky` gave."""
    column = (scale * gradient)[:, None]
    for transposed in (False, True):
        column = factorisations.solve_triangular(
            factor, column, left_side=True, lower=True, transpose_a=transposed
        )
    return scale * column[:, 0]
