"""Principal axes whose small variances are as accurate as their large ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core import factorisations, moments
from jaxclassic._core.derivatives import with_derivatives_of
from jaxclassic._core.moments import Frame
from jaxclassic._core.precision import epsilon
from jaxclassic._core.rows import Block, Rows
from jaxclassic._core.status import poison

# An eigensolver's error is a few roundings of the largest variance, so it resolves this range.
RESOLVED = 3000


class Axes(NamedTuple):
    variances: Float[Array, " d"]  # from the largest down; 0 where it is only rounding
    vectors: Float[Array, "d d"]  # a column for each


def principal_axes(
    rows: Rows, rounding: Float[Array, " d"], wanted: Callable[[Array], Any]
) -> Axes:
    """Of rows that are centred already, and whose columns are blurred by `rounding`.

    Where one of the first `wanted(variances)` is too small to trust, the rows are measured again
    along the axes, and the small ones are solved apart from those that are settled.
    """
    weight, d = rows.total_weight(), len(rounding)
    number = jnp.arange(d)

    def covariance(vectors: Array | None) -> Array:
        def features(block: Block) -> Array:
            along = block.X if vectors is None else block.X @ vectors
            return along if vectors is None else jnp.pad(along, ((0, 0), (0, 1)), constant_values=1)

        seen = moments.second_moments(rows, features, weight)
        return seen if vectors is None else seen[:-1, :-1] - jnp.outer(seen[-1, :-1], seen[-1, :-1])

    def settled_after(done: Array, variances: Array) -> Array:
        top = variances[jnp.minimum(done, d - 1)]
        resolved = (variances > RESOLVED * epsilon() * top).sum()
        return jnp.where(
            top > jnp.square(rounding).min(where=rounding > 0, initial=jnp.inf),
            jnp.maximum(resolved, done + 1),
            d,
        )

    def refine(state: tuple[Axes, Array, Array]) -> tuple[Axes, Array, Array]:
        (variances, vectors), done, turns = state
        seen, old = covariance(vectors), number < done
        across = old[:, None] & ~old[None] & (variances > 0)[:, None]
        # What the small axes hold of the large ones, which is all of their error.
        leak = jnp.where(across, seen / jnp.diag(seen)[:, None], 0)
        rest = jnp.where(old[:, None] | old[None], 0, seen - seen @ leak)
        apart = jnp.where(old, (jnp.abs(rest).sum(1).max() + 1e-30) * (3 - number / d), 0)
        values, rotation = _descending(rest + jnp.diag(apart))
        rotation = jnp.where(old[:, None] | old[None], jnp.eye(d), rotation)
        axes = Axes(jnp.where(old, variances, values), (vectors - vectors @ leak) @ rotation)
        return axes, settled_after(done, axes.variances), turns + 1

    def unsettled(state: tuple[Axes, Array, Array]) -> Array:
        axes, done, turns = state
        return (done < wanted(axes.variances)) & (turns < 8)

    def noise(axes: Axes) -> Array:
        return jnp.square(rounding @ jnp.abs(axes.vectors))

    axes = Axes(*_descending(covariance(None)))
    state = (axes, settled_after(jnp.int32(0), axes.variances), jnp.int32(0))
    if rows.hasty:
        axes = poison(axes, unsettled(state))
    else:
        axes = lax.while_loop(unsettled, refine, state)[0]
    variances = jnp.where(axes.variances <= noise(axes), 0, axes.variances)
    order = jnp.argsort(-variances, stable=True)
    return Axes(variances[order], axes.vectors[:, order])


def rounding_of(frame: Frame, grain: Array) -> Float[Array, " d"]:
    """How far rounding blurs each column. `grain` is what it had lost before it was shifted."""
    return jnp.where(frame.constant, 0, grain + epsilon() * (frame.unit + jnp.abs(frame.mean)))


def left_out(X: Float[Array, "n d"], axes: Float[Array, "k d"]) -> Float[Array, "n d"]:
    """What orthonormal `axes` leave of each row."""

    def project_out(X: Array, axes: Array) -> Array:
        return X - X @ axes.T @ axes

    # The rounding of a long row's projection lies along the axes, and can dwarf what is left.
    rest = project_out(X, axes)
    swamped = jnp.square(rest).sum(1) < epsilon() * jnp.square(X).sum(1)
    fixed = lax.stop_gradient((rest, axes))
    again = lax.cond(swamped.any(), project_out, lambda rest, _: rest, *fixed)
    return with_derivatives_of(again, rest)


def positive_first(vectors: Float[Array, "k d"]) -> Float[Array, " k"]:
    """The sign that makes each row's largest entry positive; the first of those that nearly tie."""
    size = jnp.abs(vectors)
    leader = (size >= 0.999 * size.max(1, keepdims=True)).argmax(1)
    return jnp.where(jnp.take_along_axis(vectors, leader[:, None], 1)[:, 0] < 0, -1.0, 1.0)


def _descending(matrix: Array) -> tuple[Array, Array]:
    values, vectors = factorisations.eigh(matrix)
    return values[::-1], vectors[:, ::-1]
