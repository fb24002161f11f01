"""Matrix factorisations that are safe under `vmap`. They are constants to autodiff.

On a CPU, jaxlib spreads a large batch of matrices over the thread pool that is running the
program, and waits there. With few cores that can deadlock, so batches go in pieces too small for
it to spread.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxclassic._backend import hardware

_SERIAL_WORK = 2**16  # n³ over a piece's matrices


def cholesky(matrix: Array) -> Array:
    """The lower factor, or NaN if there is none."""
    return _in_pieces(functools.partial(lax.linalg.cholesky, symmetrize_input=False), 1, matrix)


def solve_triangular(matrix: Array, right: Array, **options: bool) -> Array:
    """The options are those of `lax.linalg.triangular_solve`."""
    return _in_pieces(functools.partial(lax.linalg.triangular_solve, **options), 2, matrix, right)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues from the lowest up, and a column for each."""
    return _in_pieces(lambda a: tuple(jnp.linalg.eigh(a)), 8, matrix)


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    return _in_pieces(lambda a: tuple(jnp.linalg.svd(a, full_matrices=False)), 16, matrix)


def qr(matrix: Array) -> tuple[Array, Array]:
    return _in_pieces(lambda a: tuple(jnp.linalg.qr(a)), 4, matrix)


def pivoted_qr(matrix: Array) -> tuple[Array, Array]:
    """Of the columns, in the order that makes the triangle's diagonal fall."""
    if hardware.tuning().calls_lapack:
        return _in_pieces(
            lambda a: lax.linalg.qr(a, pivoting=True, full_matrices=False)[:2], 4, matrix
        )

    def take_longest(left: Array, _: None) -> tuple[Array, Array]:  # XLA's own QR does not pivot
        squares = jnp.square(left).sum(0)
        best = squares.argmax()
        along = left[:, best] * lax.rsqrt(jnp.where(squares[best] > 0, squares[best], 1))
        return (left - jnp.outer(along, along @ left)).at[:, best].set(0), best

    n = matrix.shape[1]
    triangle = qr(matrix)[1]
    taken = lax.scan(take_longest, triangle / (jnp.abs(triangle).max() + 1e-30), length=n)[1]
    turn = jnp.full(n, n).at[taken].min(jnp.arange(n))
    return qr(matrix[:, jnp.argsort(turn)])


def lu(matrix: Array) -> tuple[Array, Array]:
    """Both factors in one matrix, and the order of the rows."""
    return _in_pieces(lambda a: tuple(lax.linalg.lu(a)[::2]), 2, matrix)


def _in_pieces(factorise: Callable[..., Any], cost: int, *matrices: Array) -> Any:
    matrices = lax.stop_gradient(matrices)
    if not hardware.tuning().calls_lapack:
        return factorise(*matrices)

    @jax.custom_batching.custom_vmap
    def batched(*matrices: Array) -> object:
        batch, shape = matrices[-1].shape[:-2], matrices[-1].shape[-2:]
        if not batch:
            return factorise(*matrices)
        flat = [matrix.reshape(-1, *matrix.shape[-2:]) for matrix in matrices]
        work = cost * math.prod(shape) * matrices[0].shape[-1]
        piece = hardware.group_size(math.prod(batch), work, _SERIAL_WORK)
        result = lax.map(lambda each: factorise(*each), flat, batch_size=piece)
        return jax.tree.map(lambda leaf: leaf.reshape(*batch, *leaf.shape[1:]), result)

    @batched.def_vmap
    def _(size: int, varies: list[bool], *matrices: Array) -> tuple[object, object]:
        pairs = zip(matrices, varies, strict=True)
        result = batched(*(m if v else jnp.broadcast_to(m, (size, *m.shape)) for m, v in pairs))
        return result, jax.tree.map(lambda _: True, result)

    return batched(*matrices)
