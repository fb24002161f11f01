"""Derivatives of an optimum, from its optimality condition and not from the iterations."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._base.errors import TracingError
from jaxclassic._base.precision import epsilon, full_precision
from jaxclassic._linalg.derivatives import root

T = TypeVar("T")
Vector = Float[Array, " n"]
LinearMap = Callable[[Vector], Vector]


def optimum(gradient: Callable[[Vector], Vector], found: Vector, basis: LinearMap) -> Vector:
    """`found`, differentiable in whatever `gradient` closes over, as the root of `gradient`.

    `basis` is a preconditioner, as in `solve`. A derivative that cannot be solved for is NaN.
    """

    def solve_or_nan(times: LinearMap, b: Vector) -> Vector:
        solution, residual = solve(times, b, basis, 30 * epsilon(), 100 + 5 * len(b))
        return solution * jnp.where(residual < 1e-3, 1, jnp.nan)

    return root(gradient, found, solve_or_nan)


@full_precision
def solve(
    times: LinearMap, b: Vector, basis: LinearMap, rtol: float, max_iter: int
) -> tuple[Vector, Array]:
    """`conjugate_gradient` for x = basis(u), in which `times` should be near the identity."""
    transposed = jax.linear_transpose(basis, b)
    solution, residual = conjugate_gradient(
        lambda u: transposed(times(basis(u)))[0], transposed(b)[0], rtol, max_iter
    )
    return basis(solution), residual


class _Conjugate(NamedTuple):
    solution: Vector
    residual: Vector
    direction: Vector
    n_iter: Array


@full_precision
def conjugate_gradient(
    times: Callable[[Vector], Vector], b: Vector, rtol: Array | float, max_iter: int
) -> tuple[Vector, Array]:
    """x with `times(x) = b` for a positive semi-definite operator, and the relative residual.

    It keeps the best iterate, because rounding makes a singular system drift once it is solved.
    """
    size = jnp.abs(b).max()
    b = b / jnp.where(size > 0, size, 1)

    def body(carry: tuple[_Conjugate, Vector, Array]) -> tuple[_Conjugate, Vector, Array]:
        (solution, residual, direction, n_iter), best, least = carry
        image, before = times(direction), residual @ residual
        step = before / (direction @ image)
        solution, residual = solution + step * direction, residual - step * image
        after = residual @ residual
        state = _Conjugate(solution, residual, residual + after / before * direction, n_iter + 1)
        return state, jnp.where(after < least, solution, best), jnp.fmin(after, least)

    def unsolved(carry: tuple[_Conjugate, Vector, Array]) -> Array:
        state = carry[0]
        return (state.residual @ state.residual > rtol**2 * (b @ b)) & (state.n_iter < max_iter)

    start = _Conjugate(0 * b, b, b, jnp.int32(0))
    _, best, least = lax.while_loop(unsolved, body, (start, 0 * b, b @ b))
    return best * size, jnp.sqrt(least / jnp.maximum(b @ b, 1))


@jax.custom_jvp
def undefined_in(X: Float[Array, "m d"], columns: Float[Array, " d"]) -> Float[Array, "m d"]:
    """`X`, for a function that jumps when the `columns` marked 1 change: their gradient is NaN."""
    return X


@undefined_in.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    X, columns = primals
    return undefined_in(X, columns), tangents[0] * jnp.where(columns > 0, jnp.nan, 1)[None]


def no_derivative(result: T, inputs: object, what: str) -> T:
    """`result`, which raises if it is differentiated in `inputs`, and never gives a silent 0."""

    @jax.custom_jvp
    def tied(result: T, _: object) -> T:
        return result

    @tied.defjvp
    def _(primals: object, tangents: object) -> tuple[T, T]:
        raise TracingError(
            f"{what} cannot be differentiated. "
            f"Differentiate the loss, or put its inputs under lax.stop_gradient."
        )

    floats = [x for x in jax.tree.leaves(inputs) if jnp.issubdtype(x.dtype, jnp.floating)]
    return tied(result, floats)
