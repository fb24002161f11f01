"""`fit`: the host boundary, and the choice of solver by shape."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core import driver, hardware, implicit, moments, processes, settings
from jaxclassic._core.boundary import grain_of, read_rows
from jaxclassic._core.devices import Devices
from jaxclassic._core.driver import direct_info
from jaxclassic._core.errors import InputError, TracingError
from jaxclassic._core.precision import epsilon
from jaxclassic._core.principal import Axes, positive_first, principal_axes, rounding_of
from jaxclassic._core.pytree import pytree, static, under_trace
from jaxclassic._core.row_space import row_space
from jaxclassic._core.rows import Rows
from jaxclassic._core.status import Status, flag
from jaxclassic.pca.model import PCA
from jaxclassic.pca.subspace import leading_subspace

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

    Args:
        standardize: True or "deviation" to scale each column by its standard deviation, or "range".
            Without it, the columns in the largest units make up the components.
        max_iter, tol: for the iterative solver, which is used for a few components when rows and
            features both number thousands. Only the exact solvers are differentiable.

    >>> import jaxclassic as jc
    >>> X, _ = jc.datasets.load_iris()
    >>> model = jc.pca.fit(X, variance=0.95)
    >>> print(model.transform(X).shape, f"{model.variance_ratio.sum():.3f}")
    (150, 2) 0.978
    """
    scaling = "deviation" if standardize is True else standardize or None
    if scaling is not None:
        settings.choice("standardize", scaling, ("deviation", "range"))
    data = read_rows(X, sample_weight, streams=True, devices=devices, axis_name=axis_name)
    d, most = data.rows.n_features, min(data.rows.n_features, data.total_rows * data.rows.n_devices)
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
    frame, d, k = moments.frame(rows), rows.n_features, options.k
    scale = jnp.ones(d)
    if options.scaling is not None:
        by_range = jnp.where(frame.constant, 1, frame.high - frame.low)
        scale = moments.deviations(rows, frame) if options.scaling == "deviation" else by_range
    # A common power of two keeps the squares in range, and changes no direction.
    unit = lax.stop_gradient(jnp.where(frame.constant, 1e-30, frame.unit / scale).max())
    live = rows.through(lambda X: (X - frame.mean[None]) * (1 / (scale * unit))[None])
    mean, divisor, rounding = lax.stop_gradient(
        (frame.mean, scale * unit, rounding_of(frame, options.grain))
    )
    fixed = lax.stop_gradient(rows).through(lambda X: (X - mean[None]) * (1 / divisor)[None])
    rounding, side = rounding / divisor, min(d, rows.size * rows.n_devices)

    span, found = None, None
    if side > _MAX_EXACT_SIDE and 12 * k < side:
        found = leading_subspace(fixed, d, k, lax.stop_gradient(options.tol), options.max_iter)
        span = found.vectors
    elif d > max(side, 256):
        span = row_space(fixed, complete=True)
    hardware.require_memory(
        24 * (d if span is None else span.shape[1]) ** 2, "The covariance", "Ask for a smaller k."
    )
    seen = (
        fixed if span is None else fixed.through(lambda X: (X - mean[None]) / divisor[None] @ span)
    )
    # Centring leaves one direction fewer than there are rows, and constant columns have none.
    rank = jnp.minimum(rows.count() - 1, (~frame.constant).sum())

    def wanted(variances: Array) -> Array:
        return jnp.minimum(
            rank, k if options.share is None else _enough(jnp, variances, options.share)
        )

    variances, vectors = principal_axes(
        seen, rounding if span is None else rounding @ jnp.abs(span), wanted
    )
    variances = jnp.where(jnp.arange(len(variances)) < rank, variances, 0 * variances)
    vectors = vectors if span is None else span @ vectors
    components, kept, total = vectors[:, :k], variances[:k], variances.sum()
    if rows.traced or found is not None:
        total = live.sum(lambda block: (block.weight[:, None] * block.X**2).sum()) / frame.weight
    if rows.traced and found is None:
        components, kept = _differentiable(live, Axes(variances, vectors), k)
    components = components.T * positive_first(components.T)[:, None]
    error = (
        jnp.maximum(total - kept.sum(), 0)
        if rows.traced or found is not None
        else variances[k:].sum()
    )
    in_range = (unit**2 > 1e3 * jnp.finfo(unit).tiny) | frame.constant.all()
    info = direct_info(error * unit**2, flag(~in_range, Status.OVERFLOW))
    model = PCA(
        components, kept * unit**2, total * unit**2, frame.mean, scale, options.whiten, info=info
    )
    if found is None:
        return model
    info = direct_info(
        info.objective,
        flag(found.residual > options.tol, Status.MAX_ITER, info.code),
        n_iter=found.turns,
    )
    return implicit.no_derivative(dataclasses.replace(model, info=info), rows, "The iterative PCA")


def _differentiable(rows: Rows, axes: Axes, k: int) -> tuple[Array, Array]:
    """The same values, with the derivatives that C v = λ v implies. Equal variances do not mix."""
    variances, vectors = axes
    kept = vectors[:, :k]
    image = (
        rows.sum(lambda block: block.X.T @ (block.weight[:, None] * (block.X @ kept)))
        / rows.total_weight()
    )
    change = image - lax.stop_gradient(image)
    along, gaps = vectors.T @ change, variances[None, :k] - variances[:, None]
    distinct = jnp.abs(gaps) > 10 * epsilon() * (variances[None, :k] + variances[:, None])
    turn = vectors @ (along * jnp.where(distinct, 1 / gaps, 0))
    if vectors.shape[0] > vectors.shape[1]:  # the other directions have no variance
        turn += (change - vectors @ along) * jnp.where(variances[:k] > 0, 1 / variances[:k], 0)[
            None
        ]
    return kept + turn, variances[:k] + jnp.diag(along[:k]) * (variances[:k] > 0)
