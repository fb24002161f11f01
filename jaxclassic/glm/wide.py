"""A linear fit of more features than rows, made in the coordinates of the rows' own span.

The weights of least norm are a combination of the rows. So the rows can be replaced by those of a
Cholesky factor of their Gram matrix, which have the same lengths and angles and are far shorter.
That squares the condition number, so the result is tested on the real rows before it is used.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxclassic._backend.stages import compiled
from jaxclassic._base.info import Info
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import under_trace
from jaxclassic._data.boundary import Data
from jaxclassic._data.rows import Rows
from jaxclassic._data.sources import Streamed
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec.plan import Plan
from jaxclassic._exec.runner import Runner
from jaxclassic._linalg import factorisations
from jaxclassic._linalg.cholesky import inverse_transpose
from jaxclassic._linalg.preconditioning import MAX_WHITENED_FEATURES, Affine
from jaxclassic._linalg.whitening import is_ill_conditioned

_LEAST_FEATURES = 1024  # with fewer, the fit is quick as it is
_SCORE_ROUNDINGS = 500  # of the scores' usual spread, by which the real rows' scores may differ
_WEIGHT_ROUNDINGS = 800  # a larger correction is itself rounding, which a penalty would have damped


class _Span(NamedTuple):
    reference: Float[Array, " d"]  # the row that the others are measured from
    differences: Float[Array, "m d"]
    coordinates: Float[Array, "m m"]
    inverse: Float[Array, "m m"]  # from weights on the coordinates to a combination of the rows
    usable: Bool[Array, ""]


def solve_in_span(
    plan: Plan, data: Data, params_of: Callable[[Any], Affine]
) -> tuple[Affine, Info] | None:
    """The optimum that `plan` finds there, or None if these rows need the general route."""
    rows = data.rows
    wide = rows.n_features > max(2 * rows.size, _LEAST_FEATURES)
    whole = data.devices is None and rows.axis is None and not isinstance(rows.X, Sparse | Streamed)
    if not (wide and whole and rows.centred and rows.size <= MAX_WHITENED_FEATURES) or under_trace(
        plan, rows
    ):
        return None
    span = _span_of(rows)
    if not np.asarray(span.usable):
        return None
    short = dataclasses.replace(rows, X=span.coordinates)
    result = Runner(plan, dataclasses.replace(data, rows=short), False, None).run()
    if not result.info.converged:
        return None
    params, agrees = _in_features(rows, span, params_of(result))
    return (params, result.info) if np.asarray(agrees) else None


@compiled()
def _span_of(rows: Rows) -> _Span:
    first = rows.weight.argmax()
    used = (rows.weight > 0) & (jnp.arange(rows.size) != first)
    reference = rows.take(first[None]).X
    differences = jnp.where(used[:, None], rows.map(lambda block: block.X - reference), 0)
    gram = lax.dot_general(differences, differences, (((1,), (1,)), ((), ())))
    gram += jnp.diag(1.0 * ~used)
    factor = factorisations.cholesky(gram)
    inverse = inverse_transpose(factor)
    usable = jnp.isfinite(inverse).all() & ~is_ill_conditioned(inverse, jnp.diag(gram))
    # A triangle's columns would look like rare features with far values, so they are mixed.
    rotation = _hartley(used)
    coordinates, inverse = (jnp.where(usable, part @ rotation, 0) for part in (factor, inverse))
    return _Span(reference[0], differences, coordinates, inverse, usable)


def _hartley(used: Bool[Array, " m"]) -> Float[Array, "m m"]:
    """An orthogonal matrix with even entries among the `used` indices, and zeros elsewhere."""
    index, count = jnp.cumsum(used), jnp.maximum(used.sum(), 1)
    angle = 2 * jnp.pi * (index[:, None] * index[None] % count) / count
    return jnp.where(
        used[:, None] & used[None], jnp.sqrt(2 / count) * jnp.sin(angle + jnp.pi / 4), 0
    )


@compiled()
def _in_features(rows: Rows, span: _Span, found: Affine) -> tuple[Affine, Bool[Array, ""]]:
    """The same model of the real rows, and whether it gives them the same scores."""
    scores = found.weights @ span.coordinates.T
    weights = (found.weights @ span.inverse.T) @ span.differences
    # One step of iterative refinement takes out the Gram matrix's rounding, which grows with m.
    missed = scores - weights @ span.differences.T
    correction = (missed @ span.inverse @ span.inverse.T) @ span.differences
    slight = jnp.linalg.norm(correction) <= _WEIGHT_ROUNDINGS * epsilon() * jnp.linalg.norm(weights)
    weights += correction
    params = Affine(weights, found.intercept - (weights * span.reference[None]).sum(1))
    live = (rows.weight > 0)[None]
    expected = jnp.where(live, scores + found.intercept[:, None], jnp.nan)
    real = rows.map(lambda block: params.scores(block.X).T).T
    error = jnp.where(live, jnp.abs(real - expected), 0).max(1)
    # Medians, so that a far target does not excuse an error in the others.
    spread = jnp.nanmedian(jnp.abs(expected - jnp.nanmedian(expected, 1, keepdims=True)), 1)
    return params, slight & (error <= _SCORE_ROUNDINGS * epsilon() * spread).all()
