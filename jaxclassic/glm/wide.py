"""A linear fit of more features than rows, made in the coordinates of the rows' own span.

The weights of least norm are a combination of the rows. So the rows can be replaced by those of a
Cholesky factor of their Gram matrix, which have the same lengths and angles and are far shorter.
That squares the condition number, so the result is tested on the real rows before it is used.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxclassic._backend import blas_threads
from jaxclassic._backend.stages import compiled
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import under_trace
from jaxclassic._data.boundary import Data
from jaxclassic._data.rows import Rows
from jaxclassic._data.sources import Streamed
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec.model import Model
from jaxclassic._exec.runner import Runner
from jaxclassic._linalg import factorisations, moments
from jaxclassic._linalg.cholesky import inverse_transpose
from jaxclassic._linalg.preconditioning import MAX_WHITENED_FEATURES, Affine
from jaxclassic._linalg.whitening import is_ill_conditioned
from jaxclassic.glm.training import GlmPlan

_LEAST_FEATURES = 1024  # with fewer, the fit is quick as it is
_SCORE_ROUNDINGS = 500  # of the scores' usual spread, by which the real rows' scores may differ
_WEIGHT_ROUNDINGS = 800  # a larger correction is itself rounding, which a penalty would have damped


class _Span(NamedTuple):
    reference: Float[Array, " d"]  # the row that the others are measured from, if there is a bias
    coordinates: Float[Array, "m m"]
    inverse: Float[Array, "m m"]  # from weights on the coordinates to a combination of the rows
    usable: Bool[Array, ""]


def fit_in_span(plan: GlmPlan, data: Data) -> Any:
    """The model of an iterative fit, or None if these rows need the general route."""
    rows = data.rows
    wide = rows.n_features > max(2 * rows.size, _LEAST_FEATURES)
    small = rows.size <= MAX_WHITENED_FEATURES
    if not (wide and small and is_at_hand(data)) or under_trace(plan, rows):
        return None
    with blas_threads.limited_for(rows.size):
        return _solved(plan, data)


def is_at_hand(data: Data) -> bool:
    """Whether the rows are dense, and all on one device."""
    rows = data.rows
    return data.devices is None and rows.axis is None and not isinstance(rows.X, Sparse | Streamed)


def as_array(rows: Rows) -> Float[Array, "m d"]:
    return rows.at_once(0).map(lambda block: block.X)


def is_rounding(errors: Array, scores: Float[Array, "k m"], rows: Rows) -> Bool[Array, ""]:
    """Whether each row's error in these scores is negligible."""
    live = (rows.weight > 0)[None]
    scores, error = jnp.where(live, scores, jnp.nan), jnp.where(live, jnp.abs(errors), 0).max(1)
    # Medians, so that a far target does not excuse an error in the others.
    gaps = jnp.abs(scores - jnp.nanmedian(scores, 1, keepdims=True) * rows.centred)
    spread = jnp.nan_to_num(jnp.nanmedian(jnp.where(gaps > 0, gaps, jnp.nan), 1))
    return (error <= _SCORE_ROUNDINGS * epsilon() * spread).all()


def _solved(plan: GlmPlan, data: Data) -> Model | None:
    span = _span_of(rows := data.rows)
    if not np.asarray(span.usable):
        return None
    short = dataclasses.replace(rows, X=span.coordinates)
    result = Runner(plan, dataclasses.replace(data, rows=short), False, None).run()
    if not result.info.converged:
        return None
    model, agrees = _in_features(plan, rows, span, result)
    if not np.asarray(agrees):
        return None
    return dataclasses.replace(model, info=result.info, origin=data.origin, columns=data.columns)


@compiled()
def _span_of(rows: Rows) -> _Span:
    first, used = rows.weight.argmax(), rows.weight > 0
    reference = rows.take(first[None]).X * rows.centred
    used &= (jnp.arange(rows.size) != first) | (not rows.centred)
    gram = moments.gram_of_rows(as_array(rows), reference[0])
    gram = jnp.where(used[:, None] & used[None], gram, jnp.eye(rows.size))
    factor = factorisations.cholesky(gram)
    inverse = inverse_transpose(factor)
    usable = jnp.isfinite(inverse).all() & ~is_ill_conditioned(inverse, jnp.diag(gram))
    # A triangle's columns would look like rare features with far values, so they are mixed.
    rotation = _hartley(used)
    coordinates, inverse = (jnp.where(usable, part @ rotation, 0) for part in (factor, inverse))
    return _Span(reference[0], coordinates, inverse, usable)


def _hartley(used: Bool[Array, " m"]) -> Float[Array, "m m"]:
    """An orthogonal matrix with even entries among the `used` indices, and zeros elsewhere."""
    index, count = jnp.cumsum(used), jnp.maximum(used.sum(), 1)
    angle = 2 * jnp.pi * (index[:, None] * index[None] % count) / count
    return jnp.where(
        used[:, None] & used[None], jnp.sqrt(2 / count) * jnp.sin(angle + jnp.pi / 4), 0
    )


@compiled()
def _in_features(
    plan: GlmPlan, rows: Rows, span: _Span, model: Any
) -> tuple[Model, Bool[Array, ""]]:
    """The same model of the real rows, and whether it gives them the same scores."""
    found = model._affine()
    scores, X = found.weights @ span.coordinates.T, as_array(rows)

    def combined(shares: Array) -> Array:
        return shares @ X - shares.sum(1, keepdims=True) * span.reference[None]

    def from_reference(weights: Array) -> Affine:
        return Affine(weights, -(weights * span.reference[None]).sum(1))

    weights = combined(found.weights @ span.inverse.T)
    # One step of iterative refinement takes out the Gram matrix's rounding, which grows with m.
    missed = scores - from_reference(weights).scores(X)
    correction = combined(missed @ span.inverse @ span.inverse.T)
    slight = jnp.linalg.norm(correction) <= _WEIGHT_ROUNDINGS * epsilon() * jnp.linalg.norm(weights)
    params = from_reference(weights + correction)
    params = params._replace(intercept=found.intercept + params.intercept)
    expected = scores + found.intercept[:, None]
    return plan.model(params), slight & is_rounding(params.scores(X) - expected, expected, rows)
