"""Derivatives of any order for results that were computed where autodiff cannot follow."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxclassic._base.precision import full_precision

T = TypeVar("T")
Map = Callable[[Array], Array]
Matrix = Float[Array, "d d"]


def with_derivatives_of(value: T, formula: T) -> T:
    """`value`, with the derivatives of a `formula` that equals it but for rounding.

    XLA drops the formula from a program that takes no derivative.
    """
    return _with_derivatives_of(lax.stop_gradient(value), formula)


@jax.custom_jvp
def _with_derivatives_of(value: T, formula: T) -> T:
    return value


@_with_derivatives_of.defjvp
def _(primals: tuple[T, T], tangents: tuple[T, T]) -> tuple[T, T]:
    return _with_derivatives_of(*primals), tangents[1]


def root(residual: Map, found: Array, solve: Callable[[Map, Array], Array]) -> Array:
    """`found` as the root of `residual`, whose Jacobian there is symmetric.

    `solve(times, b)` inverts that Jacobian. Inside `shard_map`, all that these read must vary as
    the rows do.
    """

    def tangent_solve(jacobian_times: Map, b: Array) -> Array:
        return lax.custom_linear_solve(jacobian_times, b, full_precision(solve), symmetric=True)

    found = lax.stop_gradient(found)
    return lax.custom_root(full_precision(residual), found, lambda _, x: x, tangent_solve)


def eigenvectors(
    times: Callable[[Array], Array],
    values: Float[Array, " n"],
    vectors: Float[Array, "d n"],
    tied: Bool[Array, "n k"],
) -> Float[Array, "d k"]:
    """The first k `vectors` of the symmetric operator `times`, as functions of what it reads.

    Vectors that are `tied` (each is to itself) follow their common subspace, and do not rotate
    within it. Any directions that `vectors` leaves out have the eigenvalue 0.
    """
    k = tied.shape[1]
    found, block = vectors[:, :k], tied[:k]

    def residual(V: Array) -> Array:
        image = times(V)
        rest = image - V @ jnp.where(block, V.T @ image, 0)
        # Within a tied block the equations are that V is orthonormal, and has not rotated.
        gauge = (V.T @ V - jnp.eye(k) + found.T @ V - V.T @ found) / 2
        return rest + V @ jnp.where(block, gauge - V.T @ rest, 0)

    def solve(_: Map, b: Array) -> Array:
        along = vectors.T @ b
        step = vectors @ (along / jnp.where(tied, 1, values[:, None] - values[None, :k]))
        if vectors.shape[0] == vectors.shape[1]:
            return step
        return step - (b - vectors @ along) / jnp.where(values[:k] > 0, values[:k], jnp.inf)[None]

    return root(residual, found, solve)


def inverse_square_root_at_identity(change: Matrix) -> Matrix:
    """(I + change) ** -1/2, for a symmetric `change` whose value is 0."""
    identity = jnp.eye(len(change), dtype=change.dtype)
    return root(
        lambda Y: Y @ Y + Y @ change @ Y - identity, identity + 0 * change, lambda _, b: b / 2
    )


@jax.custom_jvp
def log_determinant_at_identity(change: Matrix) -> Float[Array, ""]:
    """log det(I + change), for a symmetric `change` whose value is 0."""
    return jnp.trace(change)


@log_determinant_at_identity.defjvp
@full_precision
def _(primals: tuple[Matrix], tangents: tuple[Matrix]) -> tuple[Array, Array]:
    half = inverse_square_root_at_identity(*primals)
    return log_determinant_at_identity(*primals), (half @ half * tangents[0]).sum()
