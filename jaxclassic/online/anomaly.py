"""The Gaussian detector of all the rows so far, from their running moments."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend.stages import compiled
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data import settings
from jaxclassic._data.rows import Rows
from jaxclassic._linalg.whitening import echelon
from jaxclassic.anomaly import Detector
from jaxclassic.anomaly.gaussian import fit_gaussian
from jaxclassic.online import wide
from jaxclassic.online.batch import read_features
from jaxclassic.online.running import MomentLearner, Moments
from jaxclassic.online.state import read_forgetting, require_kind


@stored_as("DetectorLearner")
@pytree
class DetectorLearner(MomentLearner):
    shrinkage: Float[Array, ""] | None
    limits: Float[Array, " d+1"]  # the squared distance that is an alarm, by degrees of freedom

    @property
    def model(self) -> Detector:
        """Each use decomposes the covariance, so keep the result."""
        return self._decomposed(_model, least_rows=3)


def init(
    features: Any,
    *,
    covariance: Literal["full", "diagonal"] = "full",
    shrinkage: settings.Scalar | None = None,
    false_alarm_rate: float = 0.001,
    forgetting: settings.Scalar = 0.0,
) -> DetectorLearner:
    """A learner with the density of `anomaly.fit` on the rows so far. See `online.pca.init`.

    It does not widen mostly quiet columns, as that fit does. It keeps only a covariance, so in
    float32 it warns of a near relation that holds to under about 0.5% of the columns' deviations.
    No rows are kept to measure `false_alarm_rate` on, so it holds only for Gaussian rows (and for
    "diagonal", independent ones). For others, use `with_threshold` or `select_threshold`.
    """
    d, columns = read_features(features)
    full = settings.choice("covariance", covariance, ("full", "diagonal")) == "full"
    rate = float(settings.number("false_alarm_rate", false_alarm_rate, high=1, strict=True))
    return DetectorLearner(
        Moments.empty(d, full),
        read_forgetting(forgetting),
        None if shrinkage is None else jnp.asarray(settings.number("shrinkage", shrinkage, high=1)),
        jnp.asarray(scipy.special.chdtri(np.maximum(np.arange(d + 1), 1), rate), float),
        columns=columns,
    )


def update(
    state: DetectorLearner, X: Features, *, sample_weight: ArrayLike | None = None
) -> DetectorLearner:
    """Merge in some normal rows, or one example."""
    require_kind(state, DetectorLearner)
    return state.after(X, sample_weight)


@compiled()
def _model(state: DetectorLearner) -> Detector:
    moments, zero = state.moments, jnp.int32(0)
    points, origin = moments.stand_ins(), wide.as_origin(moments.mean)
    rows = Rows(points, jnp.full(len(points), moments.weight[0] / len(points)), zero, zero)
    count = jnp.minimum(state.seen[0], 2 / jnp.abs(state.log_kept))
    fitted = fit_gaussian(
        rows, origin.minus(None), moments.spread.ndim == 3, state.shrinkage, None, count
    )
    free = (1 - fitted.strict).sum().round()
    # Fresh rows lie further from a Gaussian that was measured on few than from the true one.
    limit = state.limits[free.astype(int)]
    limit *= 1 + (limit + (free if moments.spread.ndim == 3 else 0) + 2) / (2 * (count - 2).clip(1))
    ties = None if fitted.ties is None else echelon(fitted.ties, fitted.ties.any(0))
    log_epsilon = fitted.density.log_heights[0] - limit / 2
    return Detector(
        fitted.density, fitted.spreads, ties, log_epsilon, origin=origin, columns=state.columns
    )
