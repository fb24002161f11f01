"""Coordinates in which the columns are uncorrelated and of one size, whatever their units."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclassic._core import factorisations
from jaxclassic._core.cholesky import (
    Matrix,
    damped_cholesky,
    inverse_factor,
    inverse_transpose,
    jitter,
)
from jaxclassic._core.far_values import hidden_variance
from jaxclassic._core.moments import Frame, second_moments
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import repair
from jaxclassic._core.rows import Block, Rows
from jaxclassic._core.status import poison

# A combination of the columns that varies by fewer roundings than this is an exact relation.
_NOISE_ROUNDINGS = 4
# One that varies by less than this many times as much is real, and cannot be measured.
_GREY_ZONE = 20


class Whitening(NamedTuple):
    """Directions in the frame's units. In `basis`, covariance plus ridge is the identity.

    Where columns are dependent, it spans only the weights of least norm in the user's units.
    """

    basis: Matrix
    relations: Matrix  # the combinations that do not vary, then columns of zeros
    resolved: Bool[Array, ""]  # false if rounding blurs a direction that is not a relation


def whiten(
    rows: Rows,
    frame: Frame,
    covariance: Matrix,
    ridge: Float[Array, " d"],
    least_ridge: float = math.inf,
) -> Whitening:
    """Whiten `covariance + diag(ridge)`, as accurately as a QR factorisation of the rows would.

    A relation with more than `least_ridge` along it is kept in the basis, like any direction.
    """
    first = inverse_factor(covariance + jnp.diag(jnp.where(frame.constant, 1, ridge)))
    first = jnp.where(frame.constant[:, None], 0, first)

    def accurately(_: Whitening) -> Whitening:
        found = spectrum(rows, frame, covariance)
        relations = echelon(found.directions * found.spread[:, None], ~found.real)
        relations = relations / found.spread[:, None]
        penalty = (ridge[:, None] * jnp.square(relations)).sum(0)
        relations = jnp.where(penalty[None] > least_ridge, 0, relations)
        hidden = hidden_variance(rows, frame, relations, 60 * jitter(len(ridge)))
        gauge = relations.T * jnp.square(found.spread)[None]
        least_norm = least_norm_projection(relations, frame.unit)
        data = jnp.where(found.real, jnp.sqrt(jnp.abs(found.variance)), 0)[:, None] * found.inverse
        stacked = jnp.concatenate([data, jnp.sqrt(ridge)[:, None] * least_norm, gauge])
        factor = factorisations.qr(stacked)[1]
        basis = factorisations.solve_triangular(factor, least_norm, left_side=False)
        basis = jnp.where(frame.constant[:, None], 0, basis)
        blur = jnp.square(basis * _rounding(frame, found.spread)[:, None]).sum(0).max()
        return Whitening(
            basis, relations, (blur * _GREY_ZONE**2 < 1) & (hidden <= 1e-4 * penalty).all()
        )

    doubtful = is_doubtful(first, jnp.diag(covariance) + ridge)
    quick = Whitening(first, 0 * first, doubtful | True)
    if rows.hasty:
        return quick._replace(basis=poison(first, doubtful))
    return repair(doubtful, accurately, quick)


def is_doubtful(factor: Matrix, diagonal: Float[Array, " d"]) -> Bool[Array, ""]:
    """Whether a covariance, which squares the condition number, has too few digits left."""
    inflation = (jnp.square(factor).sum(1) * diagonal).max()
    return inflation * jitter(len(factor)) > 1e-2


class Spectrum(NamedTuple):
    """Uncorrelated combinations of the columns, the least variable first."""

    directions: Matrix  # a column for each
    inverse: Matrix
    variance: Float[Array, " d"]
    real: Bool[Array, " d"]  # false if it varies only by rounding
    spread: Float[Array, " d"]  # each column's deviation, or 1 for a constant


def spectrum(rows: Rows, frame: Frame, covariance: Matrix) -> Spectrum:
    """Measure the rows again in a roughly white basis (shifted CholeskyQR, Fukaya et al. 2020).

    Constant columns are given a variance, so that they stay apart from the relations.
    """
    factor, scale = damped_cholesky(covariance + jnp.diag(1.0 * frame.constant))
    first = inverse_transpose(factor) * scale[:, None]

    def with_ones(block: Block) -> Array:
        return jnp.pad(frame.standard(block.X) @ first, ((0, 0), (0, 1)), constant_values=1)

    seen = second_moments(rows, with_ones, frame.weight)
    mean = seen[-1, :-1]  # the frame's is not exact enough for a direction that hardly varies
    seen = seen[:-1, :-1] - jnp.outer(mean, mean) + jnp.diag(2.0 * frame.constant)
    variance, rotation = factorisations.eigh(seen)
    directions = first @ rotation
    noise = jnp.square(directions * _rounding(frame, 1 / scale)[:, None]).sum(0)
    real = variance > noise + 2 * jitter(len(seen))
    return Spectrum(directions, rotation.T @ factor.T / scale[None], variance, real, 1 / scale)


def echelon(vectors: Matrix, chosen: Bool[Array, " d"]) -> Matrix:
    """The span of the chosen columns, in vectors that each involve as few entries as they can."""
    order = jnp.argsort(~chosen, stable=True)
    leading, identity = chosen[order], jnp.eye(len(vectors), dtype=vectors.dtype)
    packed, permutation = factorisations.lu(jnp.where(leading[None], vectors[:, order], 0))
    lower = jnp.where(leading[None], jnp.tril(packed, -1) + identity, 0)
    pivots = jnp.where(leading[:, None], lower, identity)
    reduced = factorisations.solve_triangular(pivots, lower, left_side=False, lower=True)
    # A stray entry for a column in tiny units would be huge in the user's.
    reduced = jnp.where(jnp.abs(reduced) > 30 * jitter(len(vectors)), reduced, 0)
    return reduced[jnp.argsort(permutation)]


def least_norm_projection(relations: Matrix, unit: Float[Array, " d"]) -> Matrix:
    """Takes from weights their part along the relations, at right angles in the user's units."""
    in_user_units = relations / unit[:, None]
    size = jnp.abs(in_user_units).max(0, keepdims=True)
    normal = in_user_units / jnp.where(size > 0, size, 1)
    normal = normal @ inverse_factor(normal.T @ normal)
    once = jnp.eye(len(unit), dtype=unit.dtype) - (normal * unit[:, None]) @ (normal.T / unit[None])
    return once @ once


def _rounding(frame: Frame, spread: Float[Array, " d"]) -> Float[Array, " d"]:
    """A column was rounded as it was stored, and then again about the origin."""
    size = jnp.where(frame.constant, 0, spread + jnp.abs(frame.mean) / frame.unit)
    return _NOISE_ROUNDINGS * epsilon() * size
