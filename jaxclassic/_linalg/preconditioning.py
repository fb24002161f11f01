"""The coordinates in which a solver moves a linear model: centred, and whitened or scaled."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base.pytree import repair, take
from jaxclassic._data.origin import Origin
from jaxclassic._data.rows import Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._linalg import far_values, moments
from jaxclassic._linalg.cholesky import inverse_factor
from jaxclassic._linalg.whitening import Covariance, Whitening, is_ill_conditioned, whiten

# Beyond this, a covariance costs more than the iterations that it saves.
MAX_WHITENED_FEATURES = 2048


class Affine(NamedTuple):
    """The scores `weights @ x + intercept`, a row of them for each output."""

    weights: Float[Array, "k d"]
    intercept: Float[Array, " k"]

    def flat(self) -> Float[Array, " n"]:
        """As θ of plain coordinates whose centre is 0."""
        return jnp.concatenate([self.intercept[:, None], self.weights], 1).ravel()

    def scores(self, X: Float[Array, "n d"] | Sparse) -> Float[Array, "k n"]:
        if isinstance(X, Sparse):
            return self.weights @ X.T + self.intercept[:, None]
        # Outputs by rows: the long axis is the one that vector units run along.
        return lax.dot_general(self.weights, X, (((1,), (1,)), ((), ()))) + self.intercept[:, None]


class Preconditioner(NamedTuple):
    """θ holds, for each output, the score at `centre` and then d coefficients of `basis`."""

    anchor: Affine  # the model at θ = 0
    centre: Float[Array, "#k d"]
    gain: Float[Array, " #k"]  # the change in that score for a step of 1
    basis: Float[Array, "#k d d"] | Float[Array, " d"]  # a matrix for each output, or a diagonal

    def step(self, theta: Float[Array, " n"]) -> Affine:
        """The change in the model that θ stands for."""
        table = theta.reshape(len(self.anchor.intercept), -1)
        if self.basis.ndim == 1:
            weights = table[:, 1:] * self.basis[None]
        elif len(self.basis) == 1:
            weights = lax.dot_general(table[:, 1:], self.basis[0], (((1,), (1,)), ((), ())))
        else:
            weights = (self.basis @ table[:, 1:, None])[..., 0]
        return Affine(weights, table[:, 0] * self.gain - (weights * self.centre).sum(1))

    def inputs(self, X: Float[Array, "n d"]) -> Float[Array, "*k n d+1"]:
        """What multiplies an output's θ in each row's score: once, if the outputs share a basis."""
        if self.basis.ndim == 3 and len(self.basis) > 1:
            each = jax.vmap(lambda *own: Preconditioner(self.anchor, *take(own, None)).inputs(X))
            return each(self.centre, self.gain, self.basis)
        centred = lax.pad(X - self.centre, self.gain[0], ((0, 0, 0), (1, 0, 0)))
        if self.basis.ndim == 1:
            return centred * jnp.pad(self.basis, (1, 0), constant_values=1)[None]
        return centred @ jnp.pad(self.basis[0], (1, 0)).at[0, 0].set(1)

    def from_bias(self, rows: Rows, intercept: Float[Array, " k"]) -> "Preconditioner":
        """With the anchor at this intercept. Uncentred rows have no bias, so no step moves it."""
        anchor = self.anchor._replace(intercept=intercept * rows.centred)
        return self._replace(anchor=anchor, gain=self.gain * rows.centred)

    def zero(self) -> Float[Array, " n"]:
        """θ at the anchor."""
        return jnp.zeros(len(self.anchor.intercept) * (self.basis.shape[-1] + 1), self.gain.dtype)


def with_ridge(
    stats: moments.ColumnStatistics, ridge: Array
) -> tuple[moments.ColumnStatistics, Array]:
    """The statistics, and the ridge in their units."""
    # A column so small that the penalty outweighs it by 1e30 would overflow.
    stats = stats._replace(unit=jnp.maximum(stats.unit, 1e-15 * jnp.sqrt(ridge)))
    return stats, jnp.square(jnp.sqrt(ridge) / stats.unit)


class Conditioning(NamedTuple):
    """What making a preconditioner showed of the columns."""

    stats: moments.ColumnStatistics
    resolved: Bool[Array, ""]  # false if rounding hides a direction that matters
    # Columns of zeros, and the combinations of weights that it leaves out, in the columns' units.
    relations: Float[Array, "d r"]
    left_out: Bool[Array, " d"]  # the constant columns that it leaves out

    @property
    def undetermined(self) -> Bool[Array, " d"]:
        """The columns whose weights neither the rows nor the penalty settle."""
        return self.left_out | (self.relations != 0).any(1)

    @property
    def rank(self) -> Int[Array, ""]:
        """The number of directions in the preconditioner, with the bias."""
        return ((~self.left_out).sum() - (self.relations != 0).any(0).sum() + 1).astype(jnp.int32)


def measure(
    rows: Rows, ridge: Array, most_whitened: int = MAX_WHITENED_FEATURES, roughly: bool = False
) -> Covariance:
    """The columns' covariance or, beyond `most_whitened` of them, their variances."""
    stats, scaled_ridge = with_ridge(moments.column_statistics(rows), ridge)
    if rows.n_features <= most_whitened and not isinstance(rows.X, Sparse):
        covariance = (_rough_covariance if roughly else moments.covariance)(rows, stats)
        return whiten(stats, covariance, scaled_ridge)
    scale = lax.rsqrt(jnp.where(stats.constant, 1, moments.variances(rows, stats) + scaled_ridge))
    diagonal = Whitening(scale, jnp.zeros((rows.n_features, 0)), jnp.asarray(True))
    return Covariance(stats, None, scaled_ridge, diagonal, jnp.asarray(False))


def from_covariance(
    measured: Covariance, intercept: Float[Array, " k"], ridge: Array, least_ridge: float = math.inf
) -> tuple[Preconditioner, Conditioning]:
    """Coordinates in which a squared error plus `ridge / 2 * |w|²` is a round bowl.

    The anchor has no weights. Those of dependent and constant columns stay at their least norm,
    unless the ridge along them is over `least_ridge`.
    """
    stats, (basis, relations, resolved) = measured.stats, measured.whitening
    left_out = stats.constant & ~(measured.ridge > (0 if least_ridge < math.inf else math.inf))
    constants = jnp.where(stats.constant & ~left_out, lax.rsqrt(ridge), 0)
    if measured.matrix is None:
        basis = jnp.where(stats.constant, constants, basis / stats.unit)
    else:
        basis = (basis / stats.unit[:, None] + jnp.diag(constants))[None]
    anchor = Affine(jnp.zeros((len(intercept), len(constants)), intercept.dtype), intercept)
    preconditioner = Preconditioner(anchor, stats.mean[None], jnp.ones(1, intercept.dtype), basis)
    return preconditioner, Conditioning(stats, resolved, relations, left_out)


def _rough_covariance(rows: Rows, stats: moments.ColumnStatistics) -> Float[Array, "d d"]:
    """From a sample, since a whole pass costs as much as an epoch.

    All the rows are read if the sample may have missed a direction, or a column's far values.
    """
    size = max(2**14, 64 * rows.n_features)
    if rows.size < 8 * size:
        return moments.covariance(rows, stats)
    sample = far_values.sample_of(rows, size)
    total, weight = rows.across_devices(
        (moments.gram(stats.standard(sample.X), sample.weight), sample.weight.sum())
    )
    covariance = total / jnp.where(weight > 0, weight, 1)
    variances = jnp.where(stats.constant, 1, jnp.diag(covariance))
    reach = jnp.square((stats.high - stats.low) / stats.unit)
    doubtful = is_ill_conditioned(
        inverse_factor(covariance + jnp.diag(1.0 * stats.constant)), variances
    )
    doubtful |= (reach > size / 16 * variances).any()
    return repair(doubtful, lambda _: moments.covariance(rows, stats), covariance)


def raw_coordinates(origin: Origin, n_outputs: int) -> Preconditioner:
    """The textbook's coordinates: the bias and the weights themselves, from zero."""
    return plain_coordinates(-origin.minus(None), n_outputs)


def plain_coordinates(centre: Float[Array, " d"], n_outputs: int) -> Preconditioner:
    """θ is the score at `centre` and the weights themselves."""
    dtype = centre.dtype
    anchor = Affine(jnp.zeros((n_outputs, len(centre)), dtype), jnp.zeros(n_outputs, dtype))
    return Preconditioner(anchor, centre[None], jnp.ones(1, dtype), jnp.ones_like(centre))


def safe_rate(n_features: int, scale: bool, curvature: float) -> float | None:
    """A rate at which descent in scaled coordinates cannot diverge. Raw columns have none."""
    return (
        1 / (curvature * (1 if n_features <= MAX_WHITENED_FEATURES else n_features))
        if scale
        else None
    )
