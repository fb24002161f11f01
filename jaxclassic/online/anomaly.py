"""The Gaussian detector of all the rows so far, from their running moments and a sample of them.

The moments are exact, but cannot forget an outlier or show a tail. The sample gives the threshold,
and where it shows outliers, the rest of it takes the moments' place.
"""

import dataclasses
from typing import Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import pytree, repair, select, stored_as
from jaxclassic._data import settings
from jaxclassic._data.origin import traced_origin
from jaxclassic._linalg.moments import column_statistics, deviations
from jaxclassic.anomaly import Detector
from jaxclassic.anomaly.density import Density
from jaxclassic.anomaly.gaussian import Fitted, fit_gaussian, usual_shrinkage
from jaxclassic.anomaly.sampling import rows_of
from jaxclassic.anomaly.screening import (
    ONE_MODE,
    Screen,
    left_out,
    read_limit,
    screen_rows,
)
from jaxclassic.anomaly.tail import upper_quantile
from jaxclassic.online import two_float
from jaxclassic.online.batch import Batch, Examples, FeatureSpec, read_features
from jaxclassic.online.reservoir import Reservoir
from jaxclassic.online.running import MomentLearner, Moments
from jaxclassic.online.state import read_forgetting, require_kind

_LEAST_SAMPLE = 32
# If the stream's deviation is this many times the sample's, far rows that it missed have made it.
_INFLATED = 1.5


@stored_as("DetectorLearner")
@pytree
class DetectorLearner(MomentLearner):
    """The state that `init` and `update` give: running moments, and a sample of the rows.

    Attributes:
        columns: the names of the features, or None if they have none.
    """

    shrinkage: Float[Array, ""] | None
    # Without a sample, the squared distance that is an alarm, by degrees of freedom.
    limits: Float[Array, " d+1"] | None
    sample: Reservoir | None = None
    rate: Float[Array, ""] | None = None
    max_contamination: Float[Array, ""] | None = None

    @property
    def model(self) -> Detector:
        """The `Detector` so far. Each use decomposes the covariance, so keep the result."""
        return self._decomposed(_model, 3)

    def _with_sample_of(self, batch: Batch, accepted: Array) -> Self:
        if self.sample is None:
            return self
        assert batch.weight is not None
        weight = jnp.where(accepted, batch.weight, 0)
        return dataclasses.replace(self, sample=self.sample.merged(batch.X, weight, self.log_kept))


def init(
    features: FeatureSpec,
    *,
    covariance: Literal["full", "diagonal"] = "full",
    shrinkage: settings.Scalar | None = None,
    false_alarm_rate: float = 0.001,
    max_contamination: settings.Scalar | None = None,
    forgetting: settings.Scalar = 0.0,
    sample_size: int = 4096,
) -> DetectorLearner:
    """Start a learner whose model is the detector of `anomaly.fit` on the rows so far.

    It keeps their mean and covariance, and a random sample of them. The sample gives the threshold.
    If it holds outliers, the model is fitted to the rest of it, and `n_set_aside` counts them. In
    float32 the learner warns of a near relation that holds to under about 0.5% of the columns'
    deviations.

    Args:
        features: the number of columns, a list of their names, or some rows to take those from.
        covariance, shrinkage, max_contamination: as in `anomaly.fit`.
        false_alarm_rate: the share of fresh normal rows to flag. It is a guess below about 5 /
            `sample_size`.
        forgetting: the share of its weight that a row loses as each later one arrives, up to 0.5.
            The model then rests on about the last `1 / forgetting` rows.
        sample_size: the rows to keep, at least 32. With 0 it keeps none: no row is set aside, and
            `false_alarm_rate` holds only for Gaussian rows (for "diagonal", independent ones).

    Returns:
        A state for `update`. Its `model` is the detector, once it has seen three rows.

    Raises:
        InputError: if a setting is out of range.
        SizeError: if the covariance or the sample would not fit in memory.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> X = np.random.default_rng(0).normal(size=(1000, 3))
        >>> X[::100] += 20
        >>> state = jc.online.anomaly.init(3)
        >>> for batch in np.split(X, 10):
        ...     state = jc.online.anomaly.update(state, batch)
        >>> detector = state.model
        >>> detector.n_set_aside, detector.predict([[0, 1, 0], [19, 19, 19]]).tolist()
        (10, [False, True])
    """
    d, columns = read_features(features)
    full = settings.choice("covariance", covariance, ("full", "diagonal")) == "full"
    rate = settings.number("false_alarm_rate", false_alarm_rate, high=1, strict=True)
    share = None if shrinkage is None else settings.number("shrinkage", shrinkage, high=1)
    limit = read_limit(max_contamination, ONE_MODE, share)
    size = settings.count("sample_size", sample_size, low=0)
    if 0 < size < _LEAST_SAMPLE:
        raise InputError(f"sample_size must be 0, or at least {_LEAST_SAMPLE}; not {size}.")
    if not size and limit is not None and max_contamination is not None:
        raise InputError("Outliers are found in the sample, so max_contamination needs one.")
    hardware.require_memory(32 * size * d, "The sample", "Lower sample_size.")
    state = DetectorLearner(
        Moments.empty(d, full), read_forgetting(forgetting),
        None if share is None else jnp.asarray(share), None, columns=columns,
    )  # fmt: skip
    if not size:
        limits = scipy.special.chdtri(np.maximum(np.arange(d + 1), 1), float(rate))
        return dataclasses.replace(state, limits=jnp.asarray(limits, float))
    return dataclasses.replace(
        state,
        sample=Reservoir.empty(size, d),
        rate=jnp.asarray(rate),
        max_contamination=None if limit is None else jnp.asarray(limit),
    )


def update(
    state: DetectorLearner, X: Examples, *, sample_weight: ArrayLike | None = None
) -> DetectorLearner:
    """Merge some rows, which are mostly normal, into the moments and the sample.

    Args:
        state: the result of `init`, or of the last `update`.
        X: a batch of rows, or one example as a vector or as a dict by column name.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        The next state. The old one is unchanged.

    Raises:
        InputError: if the batch has a missing value or the wrong columns. Under a trace, a batch
            with bad values is skipped, and `jc.check` raises later.

    Example:
        >>> import jaxclassic as jc
        >>> jc.online.anomaly.update(jc.online.anomaly.init(2), [[1, 2], [3, 4]]).n_seen
        2
    """
    require_kind(state, DetectorLearner)
    return state.after(X, sample_weight)


class _Estimate(NamedTuple):
    fitted: Fitted
    log_epsilon: Float[Array, ""]
    point: two_float.TwoFloat  # that it is measured from
    screen: Screen | None
    from_moments: Bool[Array, ""]


@compiled()
def _model(state: DetectorLearner) -> tuple[Detector, Array]:
    found = _without_sample(state) if state.sample is None else _with_sample(state, state.sample)
    fitted = found.fitted
    model = Detector(
        fitted.density, fitted.spreads, fitted.relations(),
        log_epsilon=found.log_epsilon, screen=found.screen, origin=two_float.as_origin(found.point),
        columns=state.columns,
    )  # fmt: skip
    return model, found.from_moments


def _effective_rows(state: DetectorLearner) -> Array:
    return jnp.minimum(state.seen[0], 2 / jnp.abs(state.log_kept))


def _of_moments(state: DetectorLearner, extent: tuple[Array, Array] | None = None) -> Fitted:
    moments, points = state.moments, state.moments.sigma_points()
    rows = rows_of(points, jnp.full(len(points), moments.weight[0] / len(points)))
    origin, full = moments.mean.sum(0), moments.spread.ndim == 3
    return fit_gaussian(rows, origin, full, state.shrinkage, None, _effective_rows(state), extent)


def _without_sample(state: DetectorLearner) -> _Estimate:
    assert state.limits is not None
    fitted, count = _of_moments(state), _effective_rows(state)
    free = (1 - fitted.strict).sum().round()
    # Fresh rows lie further from a Gaussian that was measured on few than from the true one.
    limit = state.limits[free.astype(int)]
    limit *= 1 + (limit + (0 if fitted.ties is None else free) + 2) / (2 * (count - 2).clip(1))
    log_epsilon = fitted.density.log_heights[0] - limit / 2
    return _Estimate(fitted, log_epsilon, state.moments.mean, None, jnp.asarray(True))


def _with_sample(state: DetectorLearner, sample: Reservoir) -> _Estimate:
    assert state.rate is not None
    moments, ages, full = state.moments, sample.ages(), state.moments.spread.ndim == 3
    # The tests of a tail count rows, so they see only those that are not yet forgotten.
    recent = (sample.weight > 0) & (ages < jnp.maximum(2 / jnp.abs(state.log_kept), _LEAST_SAMPLE))
    weight = jnp.where(recent, sample.weight, 0)
    # Unlike the mean, this origin stays among the ordinary rows.
    nearby = traced_origin(sample.rows[:, 0], recent)
    point = jnp.stack([nearby.coarse, nearby.fine])
    rows = rows_of(sample.measured_from(point), weight)
    screened = screen_rows(rows, state.max_contamination, full)
    rows, screen = screened.of(rows), screened.screen
    centred = rows_of(sample.measured_from(moments.mean), rows.weight)
    stats = column_statistics(centred)
    fitted, from_moments = _of_moments(state, (stats.low, stats.high)), jnp.asarray(True)
    # Each row's part in the moments. A slot's row is one of all those that it stands for.
    share = jnp.exp(ages * state.log_kept) * weight / moments.weight[0]
    share /= jnp.maximum(jnp.minimum(state.seen[0], 1 / jnp.abs(state.log_kept)) / len(ages), 1)
    if screen is not None:
        inflated = (moments.deviations() > _INFLATED * deviations(centred, stats)) & ~stats.constant
        from_moments = (screen.n_set_aside == 0) & ~inflated.any()
        decayed = dataclasses.replace(rows, weight=rows.weight * jnp.exp(ages * state.log_kept))
        counted = dataclasses.replace(
            decayed, weight=decayed.weight * rows.count() / decayed.weight.sum()
        )
        fitted = repair(
            ~from_moments,
            lambda _: fit_gaussian(counted, point.sum(0), full, state.shrinkage, None),
            fitted,
        )
        share = jnp.where(from_moments, share, decayed.weight / decayed.weight.sum())
        moved = screen.centre + two_float.minus(point[:, None], moments.mean)[0]
        screen = screen._replace(centre=jnp.where(from_moments, moved, screen.centre))
    X, point = select(from_moments, (centred.X, moments.mean), (rows.X, point))
    count = jnp.where(from_moments, moments.weight[0], rows.count())
    usual = usual_shrinkage(count, (1 - fitted.density.constant).sum())
    shrinkage = 1.0 if not full else usual if state.shrinkage is None else state.shrinkage
    strangeness = _fresh_strangeness(fitted.density, X, share, shrinkage)
    log_epsilon = fitted.density.log_heights[0] - upper_quantile(rows, strangeness, state.rate)
    return _Estimate(fitted, log_epsilon, point, screen, from_moments)


def _fresh_strangeness(density: Density, X: Array, share: Array, shrinkage: Array | float) -> Array:
    """How far below the peak each row's log density would be, had the fit not seen that row."""
    Z = density.standard(X)
    squared = jnp.square(density.white(Z)[0]).sum(1)
    # A row inflates the covariance along its own direction, and the shrunk part column by column.
    by_column = jnp.square(jnp.square(Z)).sum(1) / jnp.maximum(jnp.square(Z).sum(1), 1e-9)
    leverage = (1 - shrinkage) * squared + shrinkage * jnp.minimum(by_column, squared)
    return left_out(squared, share, leverage) / 2
