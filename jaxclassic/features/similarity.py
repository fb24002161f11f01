"""Landmarks: each feature is a row's similarity to one point."""

from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic import kernels
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._data import settings
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.frames import align_columns
from jaxclassic._data.rows import Rows
from jaxclassic._data.tables import as_array
from jaxclassic._exec import driver
from jaxclassic._exec.driver import solved
from jaxclassic._exec.model import Model
from jaxclassic._linalg import factorisations, implicit
from jaxclassic._linalg.sampling import random_rows


@stored_as("Landmarks")
@pytree
class Landmarks(Model):
    points: Float[Array, "n d"]  # from the origin
    kernel: kernels.Kernel
    whitening: Float[Array, "n n"] | None

    _constants = ("kernel",)
    _records = ("points", "whitening")

    @property
    def landmarks(self) -> Float[Array, "n d"]:
        return self._absolute(self.points)

    @property
    def n_features(self) -> int:
        return self.points.shape[-1]

    def transform(self, X: Features) -> Any:
        return self._per_row(Landmarks._similarities, X)

    def _width(self) -> int:
        return 2 * len(self.points)

    def _similarities(self, X: Array) -> Array:
        similarities = self.kernel._matrix(X, self.points)
        return similarities if self.whitening is None else similarities @ self.whitening


def landmarks(
    X: Features,
    landmarks: Any = 300,
    *,
    kernel: Any = None,
    whiten: bool = True,
    sample_weight: ArrayLike | None = None,
    key: settings.Key = 0,
    axis_name: Hashable | None = None,
) -> Landmarks:
    """Similarities to `landmarks`: a number of rows to draw, or points such as K-means centres.

    The kernel is Gaussian by default. With `whiten` (Nyström's method), the features' products
    approximate the kernel, so a linear SVM on them approximates the kernel SVM in time that is
    linear in the rows. Without it they are the course's plain similarities.

    >>> import jaxclassic as jc
    >>> wide = jc.kernels.Gaussian(sigma=2)
    >>> near = jc.features.landmarks([[1, 2, 1]], [[0, 4, -1]], kernel=wide, whiten=False)
    >>> print(f"{near.transform([[1, 2, 1]])[0, 0]:.6f}")
    0.324652
    """
    kernel = kernels.Gaussian() if kernel is None else kernel
    if isinstance(kernel, kernels.Precomputed):
        raise InputError("Landmarks need a kernel that can be computed for new rows.")
    data = read_rows(
        X, sample_weight, shift=isinstance(kernel, kernels.Gaussian), axis_name=axis_name
    )
    points, count = None, 0
    landmarks = align_columns(landmarks, data.columns, "landmarks")
    if np.ndim(landmarks if is_traced(landmarks) else as_array(landmarks, "landmarks")):
        given = settings.parameter("landmarks", landmarks, np.float64)
        if given.shape[1:] != (data.rows.n_features,) or not len(given):
            raise InputError(
                f"landmarks must be rows of {data.rows.n_features} columns, not {given.shape}."
            )
        points = jnp.asarray(given, float) if data.origin is None else data.origin.measure(given)
    else:
        count = settings.count("landmarks", landmarks)
        count = count if axis_name else min(count, data.n_rows)
    options = _Options(
        points,
        kernels.read_kernel(kernel, data.rows.n_features),
        settings.random_key(key),
        count,
        whiten,
    )
    return driver.solve(_place, options, data)


@pytree
class _Options:
    points: Array | None
    kernel: kernels.Kernel
    key: Array
    count: int = static()
    whiten: bool = static()


def _place(rows: Rows, options: _Options) -> Landmarks:
    kernel = options.kernel._for_rows(rows)
    points = (
        random_rows(rows, options.key, 1, options.count)[0]
        if options.points is None
        else options.points
    )
    whitening = None
    if options.whiten:
        values, vectors = factorisations.eigh(kernel._matrix(points, points))
        whitening = (
            vectors * jnp.where(values > 4 * epsilon() * values[-1], lax.rsqrt(values), 0)[None]
        )
        whitening = implicit.no_derivative(whitening, (kernel, points), "The landmarks' whitening")
    return Landmarks(points, kernel, whitening, info=solved())
