"""The fitted centres, and their objective."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.info import as_integer
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.pytree import pytree, static, stored_as
from jaxclassic._base.trainable import hold, in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.frames import names_across
from jaxclassic._data.origin import Origin, origin_of_points
from jaxclassic._data.rows import Block
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec.model import Model
from jaxclassic._linalg.distances import Points, root, squared_distances, unit_rows
from jaxclassic.kmeans.nearest import label_new_rows

Metric = Literal["euclidean", "cosine"]
METRICS = ("euclidean", "cosine")


@stored_as("KMeans")
@pytree
class KMeans(Model):
    """The centres of k clusters, as `fit` and `from_params` return them.

    With the cosine metric, rows and centres are taken at length 1.

    Attributes:
        masses: the total weight of each cluster's training rows, of shape (k,).
        scatter: each column's part of the inertia, of shape (features,).
        restart_distortions: the distortion that each start ended at, of shape (restarts,).
        metric: "euclidean" or "cosine".
        info: how the fit ended, or None for a model from `from_params`.
        columns: the names of the columns, if it was fitted on a frame, and otherwise None.
    """

    shifted_centers: Float[Array, "k d"]  # the centres, from the origin
    masses: Float[Array, " k"]  # each cluster's total weight
    scatter: Float[Array, " d"]  # each column's part of the inertia
    restart_distortions: Float[Array, " restarts"]
    metric: str = static(default="euclidean")

    _constants = ("masses", "scatter", "restart_distortions")

    @property
    def centers(self) -> Float[Array, "k d"]:
        """The centres in the columns' own units, of shape (k, features)."""
        return self._absolute(self.shifted_centers)

    @property
    @in_own_precision
    def sizes(self) -> Any:
        """The number of training rows in each cluster: `masses`, rounded to integers."""
        return as_integer(jnp.nan_to_num(self.masses).round())

    @property
    @in_own_precision
    def inertia(self) -> Float[Array, ""]:
        """The sum of the training rows' squared distances to their centres."""
        return self.scatter.sum(-1)

    @property
    @in_own_precision
    def distortion(self) -> Float[Array, ""]:
        """The mean squared distance from a training row to its centre."""
        return self.inertia / self.masses.sum(-1)

    @property
    def n_features(self) -> int:
        return self.shifted_centers.shape[-1]

    def predict(self, X: Features) -> AnyArray:
        """Assign each row to its nearest centre.

        Args:
            X: the rows, with the columns that the model was fitted on. A frame's are matched by
                name.

        Returns:
            For each row, an index into `centers`. Under a trace, a row with a NaN gets -1.

        Raises:
            InputError: if X holds a NaN or text, or lacks the model's columns.
        """
        return self._per_row(KMeans._labels, X)

    def transform(self, X: Features) -> AnyArray:
        """Measure the distance from each row to each centre.

        Args:
            X: the rows, with the columns that the model was fitted on. A frame's are matched by
                name.

        Returns:
            The Euclidean distances, of shape (rows, k).

        Raises:
            InputError: if X holds a NaN or text, or lacks the model's columns.
        """
        return self._per_row(KMeans._distances, X)

    def _points(self, X: Points) -> Points:
        return unit_rows(X) if self.metric == "cosine" else X

    def _labels(self, X: Array) -> Array:
        return label_new_rows(*lax.stop_gradient((self._points(X), self.shifted_centers)))

    def _distances(self, X: Array) -> Array:
        return root(squared_distances(self._points(X), self.shifted_centers))

    def _costs(self, block: Block) -> Array:
        if isinstance(block.X, Sparse):
            return squared_distances(self._points(block.X), self.shifted_centers).min(1)
        label = self._labels(block.X)
        squared = jnp.square(self._points(block.X) - self.shifted_centers[label]).sum(1)
        return squared * jnp.where(label < 0, jnp.nan, 1)

    def _reads_sparse(self) -> bool:
        return True

    def _width(self) -> int:
        return len(self.shifted_centers)

    def _summary(self) -> dict[str, object]:
        return {"k": len(self.shifted_centers), "metric": self.metric}

    @staticmethod
    def from_params(centers: ArrayLike, *, metric: Metric = "euclidean") -> "KMeans":
        """Make a K-means model from given centres, without fitting.

        Args:
            centers: the centres, of shape (k, features). A frame gives the model its columns'
                names.
            metric: "euclidean", or "cosine" to cluster the rows' directions.

        Returns:
            A `KMeans`. It has seen no rows, so its `sizes` are 0 and its `info` is None.

        Raises:
            InputError: if `centers` is not a finite matrix, or for the cosine has a row of zeros.

        Example:
            >>> import jaxclassic as jc
            >>> model = jc.kmeans.from_params([[0, 0], [10, 10]])
            >>> print(model.predict([[1, 2], [9, 7]]))
            [0 1]
        """
        points = read_centers("centers", centers, settings.choice("metric", metric, METRICS))
        origin = origin_of_points(points) if metric == "euclidean" else None
        shifted_centers = offsets_from(origin, points)
        k, d = shifted_centers.shape
        empty = (jnp.zeros(k), jnp.zeros(d), jnp.zeros(0))
        origin, columns = jax.device_put(origin), names_across(centers)
        return hold(KMeans(shifted_centers, *empty, metric, origin=origin, columns=columns))


from_params = KMeans.from_params


@in_own_precision
def loss(model: KMeans, X: Features, *, sample_weight: ArrayLike | None = None) -> Array:
    """Compute the distortion of some rows. It is differentiable in the model and the rows.

    Args:
        model: a `KMeans`.
        X: the rows, with the columns that the model was fitted on. A frame's are matched by name.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        The mean squared distance from a row to its nearest centre.

    Raises:
        InputError: if `model` is not a `KMeans`, or the data do not suit it.

    Example:
        >>> import jaxclassic as jc
        >>> model = jc.kmeans.from_params([[0, 0], [10, 10]])
        >>> print(jc.kmeans.loss(model, [[1, 2], [9, 7]]))  # the mean of 5 and 10
        7.5
    """
    settings.fitted(model, KMeans)
    return model._mean_cost(KMeans._costs, model._read(X, sample_weight))[0]


def read_centers(name: str, centers: ArrayLike, metric: str) -> AnyArray:
    """Given centres, with all of their digits."""
    points = settings.parameter(name, centers, np.float64)
    if points.ndim != 2 or 0 in points.shape:
        raise InputError(f"{name} must be centres by features, but has shape {points.shape}.")
    if metric == "cosine" and isinstance(points, np.ndarray) and not points.any(1).all():
        raise InputError(f"A centre in {name} is all zeros, and has no direction for the cosine.")
    return points


def offsets_from(origin: Origin | None, points: AnyArray) -> Float[Array, "k d"]:
    """Centres as a model holds them. Only the cosine metric has no origin."""
    return unit_rows(jnp.asarray(points, float)) if origin is None else origin.measure(points)
