"""A detector by the mean distance to the k nearest normal rows (Angiulli and Pizzuti 2002).

It assumes no shape for the normal rows, and measures each column in its own deviations.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.modes import in_any_mode
from jaxclassic._base.pytree import pytree, static, stored_as, take
from jaxclassic._data import settings
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.origin import Origin
from jaxclassic._data.rows import Block, Rows, padded_size
from jaxclassic._exec import driver
from jaxclassic._exec.plan import Plan, Step, When
from jaxclassic._linalg import implicit
from jaxclassic._linalg.distances import root
from jaxclassic.anomaly import search
from jaxclassic.anomaly.base import BaseDetector
from jaxclassic.anomaly.density import standardised
from jaxclassic.anomaly.folds import N_FOLDS, Folds, tempered
from jaxclassic.anomaly.gaussian import fit_gaussian
from jaxclassic.anomaly.modes import has_one_mode
from jaxclassic.anomaly.sampling import rows_of, sample_rows
from jaxclassic.anomaly.screening import (
    ONE_MODE,
    SEVERAL_MODES,
    Screened,
    read_limit,
    screen_rows,
    second_cut,
)
from jaxclassic.anomaly.tail import upper_quantile
from jaxclassic.anomaly.valley import NO_CUT

_MOST_NEIGHBORS = 256
# The threshold is measured on an eighth of the rows, or on enough to come near the default rate.
_LEAST_CALIBRATION_ROWS = 4096
_QUERIES = 512  # at once, of one fold
# With more features than this, screening by a covariance costs more than the search.
_MOST_CORRELATED_FEATURES = 128


@stored_as("NeighborDetector")
@pytree
class NeighborDetector(BaseDetector):
    """The normal rows and a threshold. `fit_neighbors` makes one.

    A row's score is its mean distance to the `k` nearest of them. `log_density` is minus that
    distance, so it orders rows as a density would, but is not one.

    Attributes:
        k: the number of neighbours.
        scale: the unit in which each column is measured, of shape (d,).
        log_epsilon: minus the threshold, a scalar.
        columns: the names of the training columns, or None if they had none.
    """

    points: Float[Array, "n d"]  # standardised, and in the search's order
    row_weights: Float[Array, " n"]  # 0 for padding, and for the rows that were set aside
    centre: Float[Array, " d"]  # from the origin
    scale: Float[Array, " d"]
    change: Float[Array, " d"]  # the deviations that any change in a constant column is; else 0
    k: int = static()

    _constants = ("row_weights", "centre", "scale", "change")

    @property
    def n_features(self) -> int:
        """The number of columns that the detector reads."""
        return self.points.shape[-1]

    def _width(self) -> int:
        return (self.k + 2) * self.n_features

    def _summary(self) -> dict[str, object]:
        return {"k": self.k, "threshold": -float(self.log_epsilon), **super()._summary()}

    def _neighbors(self, Z: Float[Array, "n d"], skipped: int = 0) -> tuple[Array, Array]:
        """The offsets from each row's neighbours after the `skipped` nearest, and their shares."""
        found = search.nearest(self.points, self.row_weights > 0, Z, self.k + skipped)[:, skipped:]
        weight = jnp.take(self.row_weights, found, mode="fill", fill_value=0)
        # A row of weight 2 is two of the k neighbours.
        used = jnp.clip(self.k - (jnp.cumsum(weight, 1) - weight), 0, weight)
        offsets = Z[:, None] - jnp.take(self.points, found, 0, mode="clip")
        return offsets, used / used.sum(1, keepdims=True)

    def _distances(self, Z: Float[Array, "n d"], skipped: int = 0) -> Float[Array, " n"]:
        offsets, shares = self._neighbors(Z, skipped)
        return (shares * root(jnp.minimum(jnp.square(offsets).sum(2), NO_CUT))).sum(1)

    def _standard(self, X: Array) -> Array:
        return standardised(X, self.centre, self.scale, self.change)

    def _log_density(self, X: Array) -> Array:
        return -self._distances(self._standard(X))

    def _contributions(self, X: Array) -> Array:
        offsets, shares = self._neighbors(jnp.clip(self._standard(X), -1e30, 1e30))
        size = jnp.maximum(jnp.abs(offsets).max((1, 2), keepdims=True), 1e-20)
        squares = jnp.square(offsets / size) + 1e-30
        # A distance is the sum of the features' squares, each divided by that distance.
        parts = (shares[..., None] * squares * lax.rsqrt(squares.sum(2, keepdims=True))).sum(1)
        return parts / parts.sum(1, keepdims=True)


@in_any_mode
def fit_neighbors(
    X: Features,
    k: int = 5,
    *,
    false_alarm_rate: settings.Scalar = 0.001,
    max_contamination: settings.Scalar | None = None,
    sample_weight: ArrayLike | None = None,
) -> NeighborDetector:
    """Keep the normal rows, and score a new one by its mean distance to the k nearest of them.

    Prefer it to `fit` when normal rows form curves or several clusters. Each column is measured in
    its own deviations, so no column's units matter, and a change in a constant column counts as
    √rows of them. The search is exact and works in blocks. The detector holds a copy of the rows,
    and a score takes time in proportion to their number, or less with few features.

    Args:
        X: the rows, which are mostly normal.
        k: the number of neighbours, up to 256.
        false_alarm_rate: the share of fresh normal rows to flag. It is measured by leaving rows out
            one at a time, and is a guess below about 5 / rows, or 40 / rows for many rows.
        max_contamination: the greatest share of the rows to set aside as outliers, up to 0.3. A
            larger group is normal, however far out. With 0, every row is kept. The default is 0.075
            if the other rows form one cluster, of any shape. Among several clusters, of which a
            small one may well be normal, it is 0.04.
        sample_weight: how many of the k neighbours each row counts as.

    Returns:
        A `NeighborDetector`, with the `score`, `predict`, `explain`, `set_aside` and thresholds of
        a `Detector`. Its scores are differentiable, but the fit is not.

    Raises:
        InputError: if X has a missing value, or no more than k rows.
        SizeError: if the copies of X would not fit in memory.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 500)
        >>> detector = jc.anomaly.fit_neighbors(np.c_[np.cos(angle), np.sin(angle)])
        >>> detector.predict([[0.6, 0.8], [0.0, 0.0]]).tolist()
        [False, True]
    """
    k = settings.count("k", k)
    if k > _MOST_NEIGHBORS:
        raise InputError(f"k must be at most {_MOST_NEIGHBORS}, not {k}.")
    rate = settings.number("false_alarm_rate", false_alarm_rate, high=1, strict=True)
    limit = read_limit(max_contamination, SEVERAL_MODES)
    data = read_rows(X, sample_weight, whole=True)
    n_rows = data.n_rows if data.live is None else int(data.live.sum())
    if n_rows <= k:
        raise InputError(f"{k} neighbours need at least {k + 1} rows, and X has {n_rows}. Lower k.")
    hardware.require_memory(
        4 * data.rows.X.nbytes, "A detector that keeps its rows", "Use a sample of them, or fit."
    )
    assert data.origin is not None
    return driver.run(_Plan(data.origin, limit, rate, k, max_contamination is None), data)


class _Calibrated(NamedTuple):
    model: NeighborDetector
    mean_distance: Float[Array, ""]
    isolated: Bool[Array, ""]  # whether some rows are outliers by their distances from the others
    folds: Folds  # of the model's points


@pytree
class _Plan(Plan):
    origin: Origin
    limit: Float[Array, ""] | None
    rate: Float[Array, ""]
    k: int = static()
    counts_modes: bool = static()  # whether `limit` is only for rows with several

    def steps(self, rows: Rows) -> tuple[Step, ...]:
        drop = When("isolated", (_Plan.drop_isolated,), "model")
        series = When("folds.in_blocks", (_Plan.calibrate_by_blocks,), "model")
        calibrate = _Plan.measure, _Plan.calibrate, drop, series
        return _Plan.screen, _Plan.arrange, *calibrate, _Plan.finish

    def gathers(self, step: Step) -> bool:
        return step in (_Plan.measure, _Plan.calibrate_by_blocks)

    def screen(self, rows: Rows) -> tuple[Screened, Array | None]:
        full = rows.n_features <= _MOST_CORRELATED_FEATURES
        if self.limit is None or not self.counts_modes:
            return screen_rows(rows, self.limit, full), self.limit
        # A higher limit trims more, which can hide a small group that the lower one finds.
        limits = jnp.stack([self.limit, jnp.where(has_one_mode(rows), ONE_MODE, self.limit)])
        each = lax.map(lambda limit: screen_rows(rows, limit, full), limits)
        return take((each, limits), each.screen.n_set_aside.argmax())

    def arrange(
        self, rows: Rows, screened: Screened, limit: Array | None
    ) -> tuple[NeighborDetector, Folds, Array | None]:
        """The detector without its threshold, and the share of its rows that may yet go."""
        kept = screened.of(rows)
        density = fit_gaussian(kept, self.origin.minus(None), False, jnp.zeros(()), None).density
        # A change that no row has shown is as far out as a flag that one row has set.
        change = density.constant * jnp.sqrt(kept.count())
        folds = Folds.of(kept, density.standard, None)
        points, weight, numbers = search.arranged(
            density.standard(rows.X), kept.weight, folds.numbers
        )
        model = NeighborDetector(
            points, weight, density.centre, density.scale, change, self.k,
            log_epsilon=0 * density.scale[0], screen=screened.screen,
        )  # fmt: skip
        remaining_limit = None if limit is None else screened.remaining_limit(rows, limit)
        return model, folds._replace(numbers=numbers), remaining_limit

    def measure(
        self, rows: Rows, model: NeighborDetector, folds: Folds, remaining_limit: Array | None
    ) -> tuple[NeighborDetector, Folds, Array | None, Rows]:
        """A sample of the rows' distances from the others."""
        sample = _calibration_sample(model, rows)[0]
        sample = dataclasses.replace(sample, X=_left_out(model, sample))
        return model, folds, remaining_limit, sample

    def calibrate(
        self, rows: Rows, model: NeighborDetector, folds: Folds, remaining_limit: Array | None,
        sample: Rows,
    ) -> _Calibrated:  # fmt: skip
        distances, screen, isolated = sample.X, model.screen, jnp.asarray(False)
        mean = (sample.weight * distances).sum() / sample.weight.sum()
        if screen is not None and remaining_limit is not None:
            # In these units, typical distances are those of a Gaussian with a few features.
            unit = jnp.maximum(mean / 2, 1e-12)
            cut = second_cut(sample, jnp.square(distances / unit), remaining_limit)
            isolated = cut < NO_CUT
            screen = screen._replace(score_cut=jnp.where(isolated, unit * jnp.sqrt(cut), NO_CUT))
            sample = sample.keeping(~(distances > screen.score_cut))
        threshold = jnp.sqrt(upper_quantile(sample, jnp.square(distances), self.rate))
        model = dataclasses.replace(model, log_epsilon=-threshold, screen=screen)
        return _Calibrated(model, mean, isolated, folds)

    def drop_isolated(self, rows: Rows, state: _Calibrated) -> NeighborDetector:
        model = state.model
        if model.screen is None:
            return model
        own = rows_of(model.points, model.row_weights)
        dropped = (_left_out(model, own) > model.screen.score_cut) & (own.weight > 0)
        screen = model.screen._replace(n_set_aside=model.screen.n_set_aside + dropped.sum())
        return dataclasses.replace(model, row_weights=own.keeping(~dropped).weight, screen=screen)

    def calibrate_by_blocks(self, rows: Rows, state: _Calibrated) -> NeighborDetector:
        """In a series, a row's nearest neighbours are those just before and after it."""
        model, folds = state.model, state.folds
        own, (sample, indices) = (
            rows_of(model.points, model.row_weights),
            _calibration_sample(model, rows),
        )
        numbers = jnp.take(folds.numbers, indices, mode="fill", fill_value=-1)

        def of_fold(fold: Array, distances: Array) -> Array:
            others = dataclasses.replace(model, row_weights=folds.without(own, fold).weight)

            def fill(block: Block, places: Array, distances: Array) -> Array:
                return distances.at[places].set(others._distances(block.X), mode="drop")

            return sample.visit(numbers == fold, fill, distances, _QUERIES)

        squared = jnp.square(lax.fori_loop(0, N_FOLDS, of_fold, 0 * sample.weight))
        squared = tempered(sample, squared, jnp.square(model.log_epsilon), self.rate)
        threshold = jnp.sqrt(upper_quantile(sample, squared, self.rate))
        return dataclasses.replace(model, log_epsilon=-threshold)

    def finish(self, rows: Rows, state: _Calibrated) -> NeighborDetector:
        model = dataclasses.replace(state.model, info=driver.direct_info(state.mean_distance))
        return implicit.no_derivative(model, (rows, self), "A fit by neighbours")


def _calibration_sample(model: NeighborDetector, rows: Rows) -> tuple[Rows, Array]:
    size = padded_size(max(_LEAST_CALIBRATION_ROWS, rows.size // 8))
    return sample_rows(rows_of(model.points, model.row_weights), size)


def _left_out(model: NeighborDetector, own: Rows) -> Float[Array, " n"]:
    """The scores of the detector's own standardised rows, each without itself."""
    return own.map(lambda block: model._distances(block.X, 1), width=model._width())
