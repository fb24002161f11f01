"""The coordinates in which a solver moves a linear model: centred, and whitened or scaled."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._core import moments, random
from jaxclassic._core.cholesky import inverse_factor
from jaxclassic._core.origin import Origin
from jaxclassic._core.pytree import repair, take
from jaxclassic._core.rows import Rows
from jaxclassic._core.whitening import is_doubtful, whiten

# Beyond this, a covariance costs more than the iterations that it saves.
MAX_WHITENED_FEATURES = 2048


class Affine(NamedTuple):
    """The scores `weights @ x + level`, a row of them for each output."""

    weights: Float[Array, "k d"]
    level: Float[Array, " k"]

    def flat(self) -> Float[Array, " n"]:
        """As θ of the plain chart whose centre is 0."""
        return jnp.concatenate([self.level[:, None], self.weights], 1).ravel()

    def scores(self, X: Float[Array, "n d"]) -> Float[Array, "k n"]:
        # Outputs by rows: the long axis is the one that vector units run along.
        return lax.dot_general(self.weights, X, (((1,), (1,)), ((), ()))) + self.level[:, None]


class Chart(NamedTuple):
    """θ holds, for each output, the score at `centre` and then d coefficients of `basis`."""

    anchor: Affine  # the model at θ = 0
    centre: Float[Array, "#k d"]
    gain: Float[Array, " #k"]  # the change in that score for a step of 1
    basis: Float[Array, "#k d d"] | Float[Array, " d"]  # a matrix for each output, or a diagonal

    def step(self, theta: Float[Array, " n"]) -> Affine:
        """The change in the model that θ stands for."""
        table = theta.reshape(len(self.anchor.level), -1)
        if self.basis.ndim == 1:
            weights = table[:, 1:] * self.basis[None]
        elif len(self.basis) == 1:
            weights = table[:, 1:] @ self.basis[0].T
        else:
            weights = (self.basis @ table[:, 1:, None])[..., 0]
        return Affine(weights, table[:, 0] * self.gain - (weights * self.centre).sum(1))

    def inputs(self, X: Float[Array, "n d"]) -> Float[Array, "*k d+1 n"]:
        """What multiplies an output's θ in each row's score: once, if the outputs share a basis."""
        if self.basis.ndim == 3 and len(self.basis) > 1:
            each = jax.vmap(lambda *own: Chart(self.anchor, *take(own, None)).inputs(X))
            return each(self.centre, self.gain, self.basis)
        centred = (X - self.centre).T
        turned = (
            centred * self.basis[:, None] if self.basis.ndim == 1 else self.basis[0].T @ centred
        )
        return jnp.concatenate([jnp.broadcast_to(self.gain, (1, len(X))), turned])

    def zero(self) -> Float[Array, " n"]:
        """θ at the anchor."""
        return jnp.zeros(len(self.anchor.level) * (self.basis.shape[-1] + 1), self.gain.dtype)


def penalised_frame(frame: moments.Frame, ridge: Array) -> tuple[moments.Frame, Array]:
    """The frame, and the ridge in its units."""
    # A column so small that the penalty outweighs it by 1e30 would overflow.
    frame = frame._replace(unit=jnp.maximum(frame.unit, 1e-15 * jnp.sqrt(ridge)))
    return frame, jnp.square(jnp.sqrt(ridge) / frame.unit)


class Conditioning(NamedTuple):
    """What making a chart showed of the columns."""

    frame: moments.Frame
    resolved: Bool[Array, ""]  # false if rounding hides a direction that matters
    # Columns of zeros, and the combinations of weights that the chart leaves out, in frame units.
    relations: Float[Array, "d r"]
    left_out: Bool[Array, " d"]  # the constant columns that it leaves out

    @property
    def undetermined(self) -> Bool[Array, " d"]:
        """The columns whose weights neither the rows nor the penalty settle."""
        return self.left_out | (self.relations != 0).any(1)

    @property
    def rank(self) -> Int[Array, ""]:
        """The number of directions in the chart, with the bias."""
        return ((~self.left_out).sum() - (self.relations != 0).any(0).sum() + 1).astype(jnp.int32)


def scaled_chart(
    rows: Rows,
    level: Float[Array, " k"],
    ridge: Array,
    curvature: float,
    most_whitened: int = MAX_WHITENED_FEATURES,
) -> Chart:
    """A chart in which a cost of that curvature, plus `ridge / 2 * |w|²`, is a round bowl.

    Its anchor has no weights, and the given score.
    """
    return measure_chart(rows, level, ridge / curvature, most_whitened)[0]


def measure_chart(
    rows: Rows,
    level: Float[Array, " k"],
    ridge: Array,
    most_whitened: int = MAX_WHITENED_FEATURES,
    roughly: bool = False,
    least_ridge: float = math.inf,
) -> tuple[Chart, Conditioning]:
    """`scaled_chart` for a curvature of 1, and what it found.

    The weights of dependent and constant columns stay at their least norm, unless the ridge along
    them is over `least_ridge`.
    """
    frame, stiffness = penalised_frame(moments.frame(rows), ridge)
    d = rows.n_features
    left_out = frame.constant & ~(stiffness > (0 if least_ridge < math.inf else math.inf))
    constants = jnp.where(frame.constant & ~left_out, lax.rsqrt(ridge), 0)
    if d <= most_whitened:
        covariance = (_rough_covariance if roughly else moments.covariance)(rows, frame)
        basis, relations, resolved = whiten(rows, frame, covariance, stiffness, least_ridge)
        basis = (basis / frame.unit[:, None] + jnp.diag(constants))[None]
    else:
        spread = jnp.sqrt(moments.variances(rows, frame) + stiffness)
        basis = jnp.where(frame.constant, constants, 1 / (spread * frame.unit))
        relations, resolved = jnp.zeros((d, 0)), jnp.asarray(True)
    anchor = Affine(jnp.zeros((len(level), d), level.dtype), level)
    chart = Chart(anchor, frame.mean[None], jnp.ones(1, level.dtype), basis)
    return chart, Conditioning(frame, resolved, relations, left_out)


def _rough_covariance(rows: Rows, frame: moments.Frame) -> Float[Array, "d d"]:
    """From a sample, since a whole pass costs as much as an epoch.

    All the rows are read if the sample may have missed a direction, or a column's far values.
    """
    size = max(2**14, 64 * rows.n_features)
    if rows.size < 8 * size:
        return moments.covariance(rows, frame)
    sample = rows.take((random.bits(None, jnp.arange(size)) % rows.size).astype(jnp.int32))
    total, weight = rows.across_devices(
        (moments.gram(frame.standard(sample.X), sample.weight), sample.weight.sum())
    )
    covariance = total / jnp.where(weight > 0, weight, 1)
    variances = jnp.where(frame.constant, 1, jnp.diag(covariance))
    reach = jnp.square((frame.high - frame.low) / frame.unit)
    doubtful = is_doubtful(inverse_factor(covariance + jnp.diag(1.0 * frame.constant)), variances)
    doubtful |= (reach > size / 16 * variances).any()
    return repair(doubtful, lambda _: moments.covariance(rows, frame), covariance)


def raw_chart(origin: Origin, n_outputs: int) -> Chart:
    """The textbook's coordinates: the bias and the weights themselves, from zero."""
    return plain_chart(-origin.minus(None), n_outputs)


def plain_chart(centre: Float[Array, " d"], n_outputs: int) -> Chart:
    """θ is the score at `centre` and the weights themselves."""
    dtype = centre.dtype
    anchor = Affine(jnp.zeros((n_outputs, len(centre)), dtype), jnp.zeros(n_outputs, dtype))
    return Chart(anchor, centre[None], jnp.ones(1, dtype), jnp.ones_like(centre))


def safe_rate(n_features: int, scale: bool, curvature: float) -> float | None:
    """A rate at which descent in the scaled chart cannot diverge. Raw columns have none."""
    return (
        1 / (curvature * (1 if n_features <= MAX_WHITENED_FEATURES else n_features))
        if scale
        else None
    )
