"""`fit`: the host boundary, and the choice of solver by shape."""

import dataclasses
from collections.abc import Hashable
from typing import Any, Literal, cast

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware, processes
from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, under_trace
from jaxclassic._data import settings
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.rounding import input_rounding
from jaxclassic._data.rows import padded_size
from jaxclassic._data.shards import Devices
from jaxclassic._data.sparse import Sparse, densified
from jaxclassic._data.sparse_input import stays_sparse
from jaxclassic._exec import driver
from jaxclassic.pca.lanczos import basis_size
from jaxclassic.pca.model import PCA
from jaxclassic.pca.plan import PcaPlan, enough_components

# Up to this side, one exact decomposition costs less than iterating.
_MAX_EXACT_SIDE = 2048
# From this side, a CPU finds a few axes of the covariance matrix much sooner than all of them.
_LEAST_LANCZOS_SIDE, _SIDE_PER_COMPONENT, _LANCZOS_RESTARTS = 700, 32, 20


@processes.collective
def fit(
    X: Features,
    k: int | None = None,
    *,
    variance: settings.Scalar | None = None,
    standardize: bool | Literal["deviation", "range"] = False,
    whiten: bool = False,
    center: bool = True,
    sample_weight: ArrayLike | None = None,
    max_iter: int = 200,
    tol: settings.Scalar = 1e-4,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> PCA:
    """Find k principal components, or the fewest that keep the share `variance`, or all of them.

    The result is differentiable in X and the weights, to any order, unless the solver iterates. In
    a derivative, components whose variances are equal do not rotate into each other.

    Args:
        X: the rows by features, as an array, a frame or a sparse matrix, or a function that yields
            them in batches. Sparse rows are centred implicitly, and for a `k` well below both of
            their sides they stay sparse.
        k: the number of components.
        variance: the share of the variance to keep, between 0 and 1, in place of `k`.
        standardize: True or "deviation" divides each column by its standard deviation, and "range"
            by its range. Without it, the columns in the largest units make up the components.
        whiten: whether `transform` scales each component to a variance of 1.
        center: False leaves the mean in the rows, which gives the truncated SVD. The `variances`
            are then mean squares.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.
        max_iter: the most steps of the iterative solver, which is used for a few components when
            the rows are sparse, or when rows and features both number thousands.
        tol: that solver's residual, as a share of each component's variance.
        devices: the devices to spread the rows over, such as `jax.devices()`.
        axis_name: the axis that the rows are spread over, inside your own `pmap` or `shard_map`.

    Returns:
        A `PCA`, with the `components`, their `variances`, and `transform`.

    Raises:
        InputError: if X holds a NaN or text, `k` exceeds the rows or the columns, or both `k` and
            `variance` are given.
        TracingError: if `variance` is given under a trace, since it sets a shape.
        SizeError: if the covariance needs more memory than there is.

    Example:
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
    rows, columns = cast(Any, X).shape if stays_sparse(X) else (0, 0)
    few = k is not None and 2 * basis_size(settings.count("k", k)) < min(rows, columns)
    # Many components need the covariance, for which tall rows are made dense a block at a time.
    tall = rows > columns and not is_traced(X)
    data = read_rows(
        X, sample_weight, only_far=True, streams=True, once=True, sparse=few or tall,
        by_columns=few, centred=settings.switch("center", center), devices=devices,
        axis_name=axis_name,
    )  # fmt: skip
    data = data if few else dataclasses.replace(data, rows=densified(data.rows))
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
    max_iter, k = settings.count("max_iter", max_iter), int(k or most)
    side = min(d, padded_size(data.total_rows) * data.rows.n_devices)
    iterates = isinstance(data.rows.X, Sparse) or (side > _MAX_EXACT_SIDE and 12 * k < side)
    few_of_many = not iterates and max(_LEAST_LANCZOS_SIDE, _SIDE_PER_COMPONENT * k) <= d
    # A derivative needs all of the axes.
    eager_on_cpu = hardware.tuning().calls_lapack and not under_trace(data.rows, tol)
    on_covariance = few_of_many and eager_on_cpu and d <= data.n_rows and data.devices is None
    plan = PcaPlan(
        input_rounding(X, data.origin), share, settings.number("tol", tol, strict=True), k, scaling,
        whiten, on_covariance, max_iter=_LANCZOS_RESTARTS if on_covariance else max_iter * iterates,
    )  # fmt: skip
    model: PCA = driver.run(plan, data)
    return model if share is None else _keeping(model, share)


def _keeping(model: PCA, share: Array) -> PCA:
    assert model.info is not None
    variances = np.asarray(model.variances)
    k = int(enough_components(np, variances.astype(float), share))
    kept = jax.device_put((np.asarray(model.components)[:k], variances[:k], variances[k:].sum()))
    info = dataclasses.replace(model.info, objective=kept[2], padded_history=kept[2][None])
    return dataclasses.replace(model, components=kept[0], variances=kept[1], info=info)
