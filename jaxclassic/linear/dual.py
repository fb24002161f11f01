"""Ridge regression of more features than rows, from the rows' Gram matrix K.

The weights are Xᵀα, where (K + l2) α = y. That squares the condition number, so the solution is
refined on the real rows, and is used only if they bear it out.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxclassic._backend import blas_threads, hardware
from jaxclassic._backend.stages import compiled
from jaxclassic._base.pytree import under_trace
from jaxclassic._data.boundary import Data
from jaxclassic._data.rows import Rows
from jaxclassic._exec.driver import direct_info
from jaxclassic._linalg import factorisations, moments
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm import wide
from jaxclassic.linear.direct import MIN_WIDE_FEATURES
from jaxclassic.linear.model import Linear, as_model

_REFINEMENTS = 2
_MOST_CANCELLATION = 100  # by which the terms of Xᵀα may exceed their sum

Targets = Float[Array, "fits m"]  # a row for each penalty and each target


def fit(data: Data, l2: Float[Array, " *path"], single: bool) -> Linear | None:
    """The optimum, or None if these rows need the general route."""
    rows = data.rows
    is_wide = rows.n_features > max(data.n_rows, MIN_WIDE_FEATURES)
    has_room = 16 * (rows.size**2 + rows.cells) < hardware.memory_bytes()
    if not (is_wide and has_room and wide.is_at_hand(data)) or under_trace(l2, rows):
        return None
    with blas_threads.limited_for(rows.size):
        model, accurate = _solve(rows, l2, single)
        return model if np.asarray(accurate) else None


@compiled("single")
def _solve(rows: Rows, l2: Array, single: bool) -> tuple[Linear, Bool[Array, ""]]:
    X, root, total = wide.as_array(rows), jnp.sqrt(rows.weight), rows.weight.sum()
    shares = rows.weight / total * rows.centred
    mean, y = shares @ X, jnp.tile(rows.y.T, (l2.size, 1))
    penalty = jnp.repeat(l2.ravel(), rows.y.shape[1])[:, None]
    gram = moments.gram_of_rows(X, mean) * jnp.outer(root, root)
    # Padding, and the constant that centring takes out, would leave it singular.
    unused = jnp.diag(1.0 * (root == 0)) + jnp.outer(jnp.sqrt(shares), jnp.sqrt(shares))
    inverse_times = _solver(gram + jnp.trace(gram) / rows.count() * unused, penalty, l2.ndim > 0)

    def evaluated(weights: Array) -> tuple[Affine, Targets]:
        errors = y - weights @ X.T
        intercept = errors @ shares
        return Affine(weights, intercept), root[None] * (errors - intercept[:, None])

    def refine(_: Array, state: tuple[Array, Affine, Array]) -> tuple[Array, Affine, Array]:
        alpha, params, errors = state
        step = inverse_times(errors - penalty * alpha)
        each = step * root[None]
        weights = params.weights + (each @ X - each.sum(1, keepdims=True) * mean[None])
        return alpha + step, *evaluated(weights)

    flat = Affine(jnp.zeros((len(y), rows.n_features)), y @ shares)
    start = jnp.zeros_like(y), flat, root[None] * (y - flat.intercept[:, None])
    alpha, params, errors = jax.lax.fori_loop(0, 1 + _REFINEMENTS, refine, start)
    missed = (errors - penalty * alpha) / jnp.where(root > 0, root, 1)[None]
    terms, squares = jnp.square(alpha) @ jnp.diag(gram), jnp.square(params.weights).sum(1)
    accurate = wide.is_rounding(missed, y, rows) & (terms <= _MOST_CANCELLATION**2 * squares).all()
    costs = (jnp.square(errors).sum(1) + penalty[:, 0] * squares) / (2 * total)
    accurate &= jnp.isfinite(costs).all()
    params, costs = jax.tree.map(  # with no NaN, which `jax.debug_nans` would stop at
        lambda leaf: jnp.where(accurate, leaf, 0).reshape(*l2.shape, -1, *leaf.shape[1:]),
        (params, costs),
    )
    info = dataclasses.replace(direct_info(costs.sum(-1)), l2=l2, fit_bias=rows.centred)
    return dataclasses.replace(as_model(params, single), info=info), accurate


def _solver(gram: Array, penalty: Array, several: bool) -> Callable[[Targets], Targets]:
    """Multiplies by the inverse of `gram` plus each row's penalty."""
    if several:
        values, vectors = factorisations.eigh(gram)
        return lambda right: right @ vectors / (values[None] + penalty) @ vectors.T
    factor = factorisations.cholesky(gram + penalty[0, 0] * jnp.eye(len(gram)))

    def solve(right: Targets) -> Targets:
        for transposed in (True, False):
            right = factorisations.solve_triangular(
                factor, right, left_side=False, lower=True, transpose_a=transposed
            )
        return right

    return solve
