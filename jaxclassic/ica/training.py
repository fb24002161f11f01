"""`fit`: whitening, and FastICA's fixed-point iteration on all the sources at once."""

from collections.abc import Hashable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware, processes
from jaxclassic._base import random
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, static, take
from jaxclassic._base.status import Status, flag
from jaxclassic._data import settings
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.rounding import input_rounding
from jaxclassic._data.rows import Rows
from jaxclassic._data.shards import Devices
from jaxclassic._exec import driver, loop
from jaxclassic._exec.checkpoints import CheckpointPath
from jaxclassic._exec.plan import Iterate, Plan, Step, When
from jaxclassic._linalg import implicit, moments
from jaxclassic._linalg.principal import Axes, AxisSearch, Estimate, positive_first, rounding_of
from jaxclassic.ica import codes
from jaxclassic.ica.contrasts import CONTRASTS, Contrast
from jaxclassic.ica.fastica import FastIca
from jaxclassic.ica.model import ICA


@processes.collective
def fit(
    X: Features,
    k: int | None = None,
    *,
    contrast: Contrast = "smooth_abs",
    restarts: int = 1,
    sample_weight: ArrayLike | None = None,
    key: settings.Key = 0,
    max_iter: int = 1000,
    tol: settings.Scalar = 1e-6,
    progress: bool = False,
    checkpoint: CheckpointPath = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> ICA:
    """Separate mixtures into independent sources, which may be peaked, flat or skewed.

    Gaussian sources cannot be told apart, so the fit warns if there is more than one. A row that
    holds a code such as -9999 is left out. That is a column's lowest or highest value, if the gap
    to the others is over three times their range.

    Args:
        X: a row for each moment, and a column for each mixture.
        k: the number of sources. By default there is one for each column.
        contrast: the function that measures how far a source is from Gaussian: "smooth_abs",
            "logcosh", "exp" or "cube". The last is the most sensitive to outliers.
        restarts: the number of random starts, of which the least Gaussian result is kept.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.
        key: an integer or a JAX key, for the starts.
        max_iter: the most iterations from each start.
        tol: stop when no source's direction moves by more than this, as `1 - abs(cosine)`.
        progress: whether to show a progress bar.
        checkpoint: a file in which the fit saves its state as it runs, and from which it resumes.
        devices: the devices to spread the rows over.
        axis_name: the axis that the rows are spread along, inside your own `pmap` or `shard_map`.

    Returns:
        An `ICA`, whose `transform` gives the sources.

    Raises:
        InputError: if X has a missing value, or k is more than the sources that it holds.
        SizeError: if the covariance would not fit in memory.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> t = np.arange(2000)
        >>> sources = np.c_[np.sin(t / 7), t % 23 / 23]
        >>> X = sources @ [[1, 0.6], [0.5, 1]]
        >>> print(f"{np.corrcoef(jc.ica.fit(X).transform(X)[:, 0], sources[:, 0])[0, 1]:.3f}")
        1.000
    """
    data = read_rows(X, sample_weight, devices=devices, axis_name=axis_name)
    d = data.rows.n_features
    if k is not None and settings.count("k", k) > d:
        raise InputError(f"k is {k}, but {d} mixtures can be separated into {d} sources at most.")
    hardware.require_memory(40 * d**2, "The covariance", "Reduce the columns with PCA first.")
    plan = _Plan(
        input_rounding(X, data.origin), settings.random_key(key), settings.number("tol", tol),
        int(k or d), settings.count("restarts", restarts),
        settings.choice("contrast", contrast, CONTRASTS),
        max_iter=settings.count("max_iter", max_iter),
    )  # fmt: skip
    return driver.run(plan, data, progress, checkpoint)


class _Measured(NamedTuple):
    stats: moments.ColumnStatistics
    unit: Float[Array, " d"]
    estimate: Estimate
    kept: Bool[Array, " m"]
    has_codes: Bool[Array, ""]


@pytree
class _Plan(Plan):
    rounded_by: Float[Array, " d"]
    key: Array
    tol: Float[Array, ""]
    k: int = static()
    restarts: int = static()
    contrast: str = static()

    def steps(self, rows: Rows) -> tuple[Step, ...]:
        refine = When("estimate.unsettled", (_Plan.refine,), "estimate.axes")
        screen = When("has_codes", (_Plan.measure_without_codes,))
        return _Plan.measure, screen, refine, _Plan.start, Iterate(), _Plan.finish

    def measure(self, rows: Rows) -> _Measured:
        stats = moments.column_statistics(rows)
        # Leaving directions out must go by loudness. Keeping them all, units need not matter.
        if self.k < rows.n_features:
            largest = jnp.where(stats.constant, 1e-30, stats.unit).max()
            unit = jnp.broadcast_to(largest, stats.unit.shape)
        else:
            unit = stats.unit
        estimate = self._search(rows, stats, unit).estimate()
        return _Measured(stats, unit, estimate, rows.weight > 0, codes.are_likely(rows, stats))

    def measure_without_codes(self, rows: Rows, _: _Measured) -> _Measured:
        return self.measure(rows.keeping(codes.free_rows(rows)))

    def refine(self, rows: Rows, measured: _Measured) -> Axes:
        search = self._search(rows.keeping(measured.kept), measured.stats, measured.unit)
        return search.refined(measured.estimate.axes)

    def _search(self, rows: Rows, stats: moments.ColumnStatistics, unit: Array) -> AxisSearch:
        centred = rows.through(stats._replace(unit=unit).standard)
        return AxisSearch(centred, rounding_of(stats, self.rounded_by) / unit, lambda _: self.k)

    def start(self, rows: Rows, measured: _Measured) -> tuple[FastIca, Array]:
        (stats, unit, estimate, kept, _), k = measured, self.k
        variances, vectors = self._search(rows, stats, unit).in_order(estimate.axes)
        spread, axes = jnp.sqrt(jnp.where(variances == 0, 1, variances))[:k], vectors[:, :k]
        axes = axes * positive_first(axes.T)[None]
        whitening, dewhitening = (
            (axes / unit[:, None] / spread[None]).T,
            axes * unit[:, None] * spread[None],
        )
        rank = jnp.where(jnp.isnan(variances[0]), k, (variances > 0).sum())
        starts = random.uniform(self.key, jnp.arange(self.restarts * k * k)).reshape(-1, k, k) - 0.5
        solver = FastIca(kept, stats.mean, whitening, dewhitening, rank, self.tol, self.contrast)
        return solver, starts

    def finish(self, rows: Rows, solver: FastIca, runs: loop.Run) -> ICA:
        run = take(runs, runs.state.objective.argmin())
        mixing, unmixing = (
            solver.dewhitening @ run.state.rotation.T,
            run.state.rotation @ solver.whitening,
        )
        order = jnp.argsort(-jnp.square(mixing / jnp.abs(mixing).max()).sum(0))
        signs, found = positive_first(mixing.T)[order], run.state.non_gaussian.sum()
        gaussian = (found < self.k - 1) & (run.state.status <= Status.CONVERGED)
        state = run.state._replace(status=flag(gaussian, Status.GAUSSIAN_SOURCES, run.state.status))
        info = run._replace(state=state).info(jnp.where(gaussian, found, solver.rank))
        model = ICA(
            mixing[:, order] * signs[None],
            unmixing[order] * signs[:, None],
            solver.mean,
            self.contrast,
            info=info,
        )
        return implicit.no_derivative(
            model, (rows, self), "ICA's fit, which has no unique optimum,"
        )
