"""`fit`: the host boundary, and the choice of solver by shape."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core import derivatives, driver, hardware, implicit, moments, processes, settings
from jaxclassic._core.boundary import grain_of, read_rows
from jaxclassic._core.devices import Devices
from jaxclassic._core.driver import direct_info
from jaxclassic._core.errors import InputError, TracingError
from jaxclassic._core.precision import epsilon
from jaxclassic._core.principal import Axes, left_out, positive_first, principal_axes, rounding_of
from jaxclassic._core.pytree import pytree, static, under_trace
from jaxclassic._core.row_space import row_space
from jaxclassic._core.rows import Rows
from jaxclassic._core.status import Status, flag
from jaxclassic.pca.model import PCA
from jaxclassic.pca.subspace import Subspace, leading_subspace

# Up to this side, one exact decomposition costs less than iterating.
_MAX_EXACT_SIDE = 2048


@processes.together
def fit(
    X: Any,
    k: int | None = None,
    *,
    variance: settings.Scalar | None = None,
    standardize: bool | str = False,
    whiten: bool = False,
    sample_weight: Any = None,
    max_iter: int = 200,
    tol: settings.Scalar = 1e-4,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> PCA:
    """Find k components, or the fewest that keep the share `variance`, or all of them.

    The result is differentiable in X and the weights, to any order, unless the solver iterates.
    Components whose variances are equal do not turn into each other.

    Args:
        X: rows by features, or a function that yields batches of them.
        k: the number of components.
        variance: the share of the variance to keep, in place of `k`.
        standardize: True or "deviation" to scale each column by its standard deviation, or "range".
            Without it, the columns in the largest units make up the components.
        whiten: whether `transform` scales each component to a variance of 1.
        sample_weight: how much each row counts.
        max_iter: the most steps of the iterative solver, which is used for a few components when
            rows and features both number thousands.
        tol: that solver's residual, as a share of each component's variance.
        devices: devices to spread the rows over.
        axis_name: the axis of your own `pmap` or `shard_map`, over which the rows are spread.

    Returns:
        A `PCA`, with the `components`, their `variances`, and a `transform`.

    >>> import jaxclassic as jc
    >>> X, _ = jc.datasets.load_iris()
    >>> model = jc.pca.fit(X, variance=0.95)
    >>> print(model.transform(X).shape, f"{model.variance_ratio.sum():.3f}")
    (150, 2) 0.978
    """
    if np.ndim(standardize):
        raise InputError("standardize scales every column. To pick some, use features.standardize.")
    scaling = standardize if isinstance(standardize, str) else "deviation" if standardize else None
    if scaling is not None:
        settings.choice("standardize", scaling, ("deviation", "range"))
    data = read_rows(X, sample_weight, streams=True, devices=devices, axis_name=axis_name)
    d, most = data.rows.n_features, min(data.rows.n_features, data.total_rows * data.rows.n_devices)
    if isinstance(k, float) and 0 < k < 1:
        raise InputError(f"k counts components. To keep that share, pass variance={k}.")
    if k is not None and variance is not None:
        raise InputError("Pass one of k and variance.")
    if k is not None and settings.count("k", k) > most:
        raise InputError(
            f"k is {k}, but {data.total_rows} rows of {d} columns have at most {most} components."
        )
    if variance is not None and under_trace(data.rows, variance):
        raise TracingError("variance= sets a shape, so it cannot be used under a trace. Pass k=.")
    share = None if variance is None else settings.number("variance", variance, high=1)
    options = _Options(
        grain_of(X, data), share, settings.number("tol", tol, strict=True), int(k or most), scaling,
        whiten, settings.count("max_iter", max_iter),
    )  # fmt: skip
    model: PCA = driver.solve(_decompose, options, data)
    return model if share is None else _keeping(model, share)


def _keeping(model: PCA, share: Any) -> PCA:
    assert model.info is not None
    variances = np.asarray(model.variances)
    k = int(_enough(np, variances.astype(float), share))
    kept = jax.device_put((np.asarray(model.components)[:k], variances[:k], variances[k:].sum()))
    info = dataclasses.replace(model.info, objective=kept[2], padded_history=kept[2][None])
    return dataclasses.replace(model, components=kept[0], variances=kept[1], info=info)


def _enough(xp: Any, variances: Any, share: Any) -> Any:
    """The fewest components that leave out no more than the rest of the variance."""
    left_out = xp.cumsum(variances[::-1])[::-1]
    return xp.maximum((left_out > (1 - share) * left_out[0]).sum(), 1)


@pytree
class _Options:
    grain: Float[Array, " d"]
    share: Float[Array, ""] | None
    tol: Float[Array, ""]
    k: int = static()
    scaling: str | None = static()
    whiten: bool = static()
    max_iter: int = static()


def _decompose(rows: Rows, options: _Options) -> PCA:
    frame, k = moments.frame(rows), options.k
    scale = _scale(rows, frame, options.scaling)
    # A common power of two keeps the squares in range, and changes no direction.
    unit = lax.stop_gradient(jnp.where(frame.constant, 1e-30, frame.unit / scale).max())
    axes, found = _axes(*lax.stop_gradient((rows, frame, scale * unit, options)))
    components, kept = axes.vectors[:, :k], axes.variances[:k]
    total, error = axes.variances.sum(), axes.variances[k:].sum()
    live = rows.through(lambda X: (X - frame.mean[None]) * (1 / (scale * unit))[None])
    if found is not None:
        error = _mean_square(live, lambda X: left_out(found.deflate(X), components.T)).sum()
        total = kept.sum() + error
    elif rows.traced:
        components = _differentiable(live, axes, k)
        along, spread = (
            _mean_square(live, lambda X: X @ components),
            _mean_square(live, lambda X: X),
        )
        rest = _mean_square(live, lambda X: X - X @ components @ components.T)
        kept, total, error = derivatives.with_derivatives_of(
            (kept, total, error), (along, spread.sum(), rest.sum())
        )
    in_range = (unit**2 > 1e3 * jnp.finfo(unit).tiny) | frame.constant.all()
    status = flag(found is not None and found.residual > options.tol, Status.MAX_ITER)
    status = flag(~in_range, Status.OVERFLOW, status)
    model = PCA(
        components.T * positive_first(components.T)[:, None], kept * unit**2, total * unit**2,
        frame.mean, scale, options.whiten,
        info=direct_info(error * unit**2, status, 0 if found is None else found.turns),
    )  # fmt: skip
    return model if found is None else implicit.no_derivative(model, rows, "The iterative PCA")


def _scale(rows: Rows, frame: moments.Frame, scaling: str | None) -> Float[Array, " d"]:
    if scaling == "deviation":
        return moments.deviations(rows, frame)
    if scaling == "range":
        return jnp.where(frame.constant, 1, frame.high - frame.low)
    return jnp.ones(rows.n_features)


def _axes(
    rows: Rows, frame: moments.Frame, divisor: Array, options: _Options
) -> tuple[Axes, Subspace | None]:
    """The axes of `(x - mean) / divisor`, and the iteration that narrowed them down, if any."""

    def centred(X: Array) -> Array:
        return (X - frame.mean[None]) * (1 / divisor)[None]

    d, k, seen = rows.n_features, options.k, rows.through(centred)
    rounding, side = rounding_of(frame, options.grain) / divisor, min(d, rows.size * rows.n_devices)
    span, found = None, None
    if side > _MAX_EXACT_SIDE and 12 * k < side:
        found = leading_subspace(seen, k, rounding, options.tol, options.max_iter)
        span = found.vectors
    elif d > max(side, 256):
        span = row_space(seen, complete=True)
    if span is not None:
        seen, rounding = rows.through(lambda X: centred(X) @ span), rounding @ jnp.abs(span)
    hardware.require_memory(24 * len(rounding) ** 2, "The covariance", "Ask for a smaller k.")
    # Centring leaves one direction fewer than there are rows, and constant columns have none.
    rank = jnp.minimum(rows.count() - 1, (~frame.constant).sum())

    def wanted(variances: Array) -> Array:
        enough = k if options.share is None else _enough(jnp, variances, options.share)
        return jnp.minimum(rank, enough + (found is None))  # the next one leads the error

    variances, vectors = principal_axes(seen, rounding, wanted)
    variances = jnp.where(jnp.arange(len(variances)) < rank, variances, 0 * variances)
    return Axes(variances, vectors if span is None else span @ vectors), found


def _mean_square(rows: Rows, features: Callable[[Array], Array]) -> Array:
    sums = rows.sum(lambda block: (block.weight[:, None] * jnp.square(features(block.X))).sum(0))
    return sums / rows.total_weight()


def _differentiable(rows: Rows, axes: Axes, k: int) -> Float[Array, "d k"]:
    """The first k axes, with the derivatives that C v = λ v implies. Equal variances do not mix."""

    def covariance_times(V: Array) -> Array:
        sums = rows.sum(lambda block, V: block.X.T @ (block.weight[:, None] * (block.X @ V)), V)
        return sums / rows.total_weight()

    each, kept = axes.variances[:, None], axes.variances[None, :k]
    tied = jnp.abs(each - kept) <= 10 * epsilon() * (each + kept)
    return derivatives.eigenvectors(covariance_times, *axes, tied)
