"""`fit`: the host boundary, and a threshold that holds on fresh rows."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core import driver, hardware, implicit, processes, random, settings
from jaxclassic._core.boundary import read_rows
from jaxclassic._core.devices import Devices
from jaxclassic._core.driver import direct_info
from jaxclassic._core.errors import InputError
from jaxclassic._core.pytree import pytree, static
from jaxclassic._core.rows import Rows
from jaxclassic._core.status import Status, flag
from jaxclassic._core.whitening import echelon
from jaxclassic.anomaly.density import Density
from jaxclassic.anomaly.gaussian import Fitted, fit_gaussian
from jaxclassic.anomaly.mixture import fit_mixture
from jaxclassic.anomaly.model import Detector
from jaxclassic.anomaly.tail import upper_quantile

_FOLDS = 5
# With this many rows for each parameter of a score, training rows score as fresh ones do.
_AMPLE_ROWS = 1000


@processes.together
def fit(
    X: Any,
    *,
    covariance: str = "full",
    shrinkage: settings.Scalar | None = None,
    false_alarm_rate: settings.Scalar = 0.001,
    components: int = 1,
    sample_weight: Any = None,
    key: settings.Key = 0,
    max_iter: int = 1000,
    tol: settings.Scalar = 1e-4,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Detector:
    """Fit to normal rows. No column's units matter, and breaking an exact relation is an anomaly.

    Args:
        covariance: "full", or "diagonal" for the per-feature Gaussian.
        shrinkage: the share by which the correlations are shrunk towards 0. By default it goes by
            the rows for each feature; 0 is the plain maximum-likelihood estimate. Otherwise a
            mostly quiet column (a flag, a count of errors) is widened too, to hide no other fault.
        false_alarm_rate: the share of fresh normal rows to flag. It is measured on rows that a
            fit has not seen, and not assumed Gaussian. It is a guess below about 5 / rows.
        components: Gaussians in a mixture, for normal behaviour with several modes. `key`,
            `max_iter` and `tol` are for its EM, which is not differentiable.

    >>> import numpy as np, jaxclassic as jc
    >>> used = np.random.default_rng(0).normal(40, 5, 500)
    >>> detector = jc.anomaly.fit(np.c_[used, 100 - used])
    >>> detector.predict([[45, 55], [45, 57]]).tolist(), detector.relations
    ([False, True], [(0, 1)])
    """
    full = settings.choice("covariance", covariance, ("full", "diagonal")) == "full"
    data = read_rows(X, sample_weight, streams=True, devices=devices, axis_name=axis_name)
    components, d = settings.count("components", components), data.rows.n_features
    if data.rows.axis is None and data.total_rows < 3 * components:
        raise InputError(
            f"A detector needs at least {3 * components} rows, and X has {data.total_rows}."
        )
    hardware.require_memory(
        full * 60 * components * d**2, "The covariance", "Use covariance='diagonal'."
    )
    options = _Options(
        data.origin, None if shrinkage is None else settings.number("shrinkage", shrinkage, high=1),
        settings.number("false_alarm_rate", false_alarm_rate, high=1, strict=True),
        settings.random_key(key), settings.number("tol", tol), full, components,
        settings.count("max_iter", max_iter),
    )  # fmt: skip
    return driver.solve(_fit, options, data)


@pytree
class _Options:
    origin: Any
    shrinkage: Float[Array, ""] | None
    rate: Float[Array, ""]
    key: Array
    tol: Float[Array, ""]
    full: bool = static()
    components: int = static()
    max_iter: int = static()

    def density(self, rows: Rows, floor: Array | None = None) -> tuple[Fitted, Any, Any]:
        single = fit_gaussian(rows, self.origin.minus(None), self.full, self.shrinkage, floor)
        if self.components == 1:
            return single, 0, np.True_
        inputs = lax.stop_gradient((rows, single))
        mixture = fit_mixture(
            *inputs, self.components, self.key, lax.stop_gradient(self.tol), self.max_iter
        )
        return implicit.no_derivative(
            mixture, (rows, self), "A mixture, which has no unique optimum,"
        )


def _fit(rows: Rows, options: _Options) -> Detector:
    fitted, n_iter, converged = options.density(rows)
    density = fitted.density
    log_density = rows.map(
        lambda block: jnp.where(block.weight > 0, density.log_density(block.X), 0),
        width=2 * density.means.size,
    )
    objective = -rows.across_devices((rows.weight * log_density).sum()) / rows.total_weight()
    peak = jax.nn.logsumexp(density.log_heights)
    strangeness = peak - log_density
    if rows.size * rows.n_devices < _AMPLE_ROWS * density.means.size:
        strangeness = _held_out(rows, options, density)
    ties = None if fitted.ties is None else echelon(fitted.ties, fitted.ties.any(0))
    info = direct_info(objective, flag(~converged, Status.MAX_ITER), n_iter=n_iter)
    return Detector(
        fitted.density,
        fitted.spreads,
        ties,
        peak - upper_quantile(rows, strangeness, options.rate),
        info=info,
    )


def _held_out(rows: Rows, options: _Options, whole: Density) -> Float[Array, " m"]:
    """How far below the peak each row's log density is, under a fit without the row."""
    folds = random.bits(options.key, rows.numbers()) % _FOLDS

    def fill(found: Array, fold: Array) -> tuple[Array, None]:
        others = jnp.where(folds == fold, 0, rows.weight)
        others = jnp.where(rows.across_devices(others.sum()) > 0, others, rows.weight)
        density = options.density(
            dataclasses.replace(rows, weight=others), jnp.where(whole.constant > 0, 1, whole.scale)
        )[0].density
        log_density = rows.map(
            lambda block: density.log_density(block.X), width=2 * density.means.size
        )
        strangeness = jax.nn.logsumexp(density.log_heights) - log_density
        return jnp.where(folds == fold, strangeness, found), None

    return lax.scan(fill, 0 * rows.weight, jnp.arange(_FOLDS, dtype=jnp.uint32))[0]
