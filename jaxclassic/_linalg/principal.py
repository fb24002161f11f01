"""Principal axes whose small variances are as accurate as their large ones."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxclassic._base.precision import epsilon
from jaxclassic._data.rows import Block, Rows
from jaxclassic._linalg import factorisations, moments
from jaxclassic._linalg.derivatives import with_derivatives_of
from jaxclassic._linalg.moments import ColumnStatistics
from jaxclassic._linalg.rank import least_resolved, noise_variance


class Axes(NamedTuple):
    variances: Float[Array, " d"]  # from the largest down; 0 where it is only rounding
    vectors: Float[Array, "d d"]  # a column for each


class Estimate(NamedTuple):
    """The axes from one eigendecomposition, which resolves only a range of variances."""

    axes: Axes
    unsettled: Bool[Array, ""]  # whether one that is wanted is too small to trust


class AxisSearch(NamedTuple):
    """The search for the axes of rows that are centred already."""

    rows: Rows
    rounding: Float[Array, " d"]  # of each column
    wanted: Callable[[Array], Array | int]  # from the variances, how many of the first axes matter

    def estimate(self, seen: Float[Array, "d d"] | None = None) -> Estimate:
        """From the rows' covariance, which is measured unless it has been `seen` already."""
        if seen is None:
            seen = moments.second_moments(self.rows, lambda b: b.X, self.rows.total_weight())
        axes = Axes(*_descending(seen))
        settled = self._settled_after(jnp.int32(0), axes.variances)
        return Estimate(axes, settled < self.wanted(axes.variances))

    def refined(self, axes: Axes) -> Axes:
        """The rows are measured again along the axes, and the small ones are solved apart."""

        def unsettled(state: tuple[Axes, Array, Array]) -> Array:
            axes, settled, n_iter = state
            return (settled < self.wanted(axes.variances)) & (n_iter < 12)

        start = (axes, self._settled_after(jnp.int32(0), axes.variances), jnp.int32(0))
        return lax.while_loop(unsettled, self._refine, start)[0]

    def in_order(self, axes: Axes) -> Axes:
        """With 0 for each variance that is only rounding."""
        noise = noise_variance(axes.vectors, self.rounding)
        variances = jnp.where(axes.variances <= noise, 0, axes.variances)
        order = jnp.argsort(-variances, stable=True)
        return Axes(variances[order], axes.vectors[:, order])

    def _settled_after(self, settled: Array, variances: Array) -> Array:
        d, rounding = len(variances), self.rounding
        top = variances[jnp.minimum(settled, d - 1)]
        resolved = (variances > least_resolved(top)).sum()
        real = top > jnp.square(rounding).min(where=rounding > 0, initial=jnp.inf)
        return jnp.where(real, jnp.maximum(resolved, settled + 1), d)

    def _refine(self, state: tuple[Axes, Array, Array]) -> tuple[Axes, Array, Array]:
        (variances, vectors), settled, n_iter = state

        def with_ones(block: Block) -> Array:
            return jnp.pad(block.X @ vectors, ((0, 0), (0, 1)), constant_values=1)

        seen = moments.second_moments(self.rows, with_ones, self.rows.total_weight())
        seen = seen[:-1, :-1] - self.rows.centred * jnp.outer(seen[-1, :-1], seen[-1, :-1])
        d, number = len(variances), jnp.arange(len(variances))
        old = number < settled
        across = old[:, None] & ~old[None] & (variances > 0)[:, None]
        # What the small axes hold of the large ones, which is all of their error.
        leak = jnp.where(across, seen / jnp.diag(seen)[:, None], 0)
        rest = jnp.where(old[:, None] | old[None], 0, seen - seen @ leak)
        apart = jnp.where(old, (jnp.abs(rest).sum(1).max() + 1e-30) * (3 - number / d), 0)
        values, rotation = _descending(rest + jnp.diag(apart))
        rotation = jnp.where(old[:, None] | old[None], jnp.eye(d), rotation)
        axes = Axes(jnp.where(old, variances, values), (vectors - vectors @ leak) @ rotation)
        # A large leak leaves its rounding in the rest, which is then measured once more.
        leaked = jnp.diag(seen @ leak).max()
        clean = least_resolved(leaked) <= axes.variances[jnp.minimum(settled, d - 1)] + 1e-30
        return (
            axes,
            jnp.where(clean, self._settled_after(settled, axes.variances), settled),
            n_iter + 1,
        )


def rounding_of(stats: ColumnStatistics, rounded_by: Array) -> Float[Array, " d"]:
    """Each column's rounding error. It had lost `rounded_by` before its shift."""
    return jnp.where(stats.constant, 0, rounded_by + epsilon() * (stats.unit + jnp.abs(stats.mean)))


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
    largest = (size >= 0.999 * size.max(1, keepdims=True)).argmax(1)
    return jnp.where(jnp.take_along_axis(vectors, largest[:, None], 1)[:, 0] < 0, -1.0, 1.0)


def _descending(matrix: Array) -> tuple[Array, Array]:
    values, vectors = factorisations.eigh(matrix)
    return values[::-1], vectors[:, ::-1]
