"""The elbow method."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import processes
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._data import settings
from jaxclassic._data.shards import Devices
from jaxclassic._exec import driver
from jaxclassic.kmeans.ids import refuse_ids
from jaxclassic.kmeans.training import make_plan, read_points, warn_of_dominant_column

# Data without clusters follows a power law, a straight line in logarithms. An elbow is where that
# line's slope drops at least this many times over.
_CLEAR_ELBOW = 2.25


@stored_as("Elbow")
@pytree
class Elbow:
    """The distortion at each number of clusters, as `elbow` returns it.

    Attributes:
        distortions: the mean squared distance to the nearest centre at each k, of shape (len(ks),).
        ks: the numbers of clusters that were tried, in rising order.
    """

    distortions: Float[Array, " n"]
    ks: tuple[int, ...] = static()

    @property
    def suggested(self) -> int | None:
        """The k after which the distortion stops falling fast, or None if there is no clear one."""
        ks, distortions = np.array(self.ks), np.asarray(self.distortions, float)
        if (distortions <= 0).any():
            return int(ks[np.argmax(distortions <= 0)])
        slopes = -np.diff(np.log(distortions)) / np.diff(np.log(ks))
        # Against the steepest of the next three, so that one flat stretch is not an elbow.
        ratios = [
            slopes[i] / max(slopes[i + 1 : i + 4].max(), 1e-9) for i in range(len(slopes) - 1)
        ]
        return int(ks[np.argmax(ratios) + 1]) if max(ratios, default=0) >= _CLEAR_ELBOW else None

    @property
    def reading(self) -> str:
        """A sentence that says where the elbow is, or that there is none."""
        if self.suggested is None:
            return "There is no clear elbow. Choose k by its purpose: three shirt sizes, or five?"
        return f"The elbow is at k={self.suggested}."

    def __repr__(self) -> str:
        single = hasattr(self.distortions, "ndim") and self.distortions.ndim == 1
        return (
            f"Elbow(ks={self.ks}{f', {self.reading!r}' if single and not is_traced(self) else ''})"
        )


@processes.collective
def elbow(
    X: Features,
    ks: Iterable[int] = range(1, 11),
    *,
    restarts: int | None = None,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    check_ids: bool = True,
    sample_weight: ArrayLike | None = None,
    key: settings.Key = 0,
    max_iter: int = 1000,
    tol: settings.Scalar = 1e-4,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Elbow:
    """Fit K-means for each k, and look for the one after which the distortion stops falling fast.

    All the fits share one compilation.

    Args:
        X: the rows by features, as an array, a frame or a sparse matrix, or a function that yields
            them in batches.
        ks: the numbers of clusters to try.
        restarts, metric, check_ids, sample_weight, key: as in `fit`.
        max_iter, tol, devices, axis_name: as in `fit`.

    Returns:
        An `Elbow`, with the `distortions` and the `suggested` k.

    Raises:
        InputError: if `ks` is empty or goes beyond the number of rows, or for the same data and
            settings as `fit`.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(400, 2)) + 8 * rng.integers(2, size=(400, 2))
        >>> jc.kmeans.elbow(X, range(1, 9)).reading
        'The elbow is at k=4.'
    """
    if not isinstance(ks, Iterable):
        raise InputError(f"ks must list the values of k to try, such as range(1, 11); not {ks!r}.")
    chosen = tuple(sorted({settings.count("Each k", k) for k in ks}))
    if not chosen:
        raise InputError("ks is empty.")
    data = read_points(X, sample_weight, metric, devices, axis_name)
    plan = make_plan(data, chosen[-1], restarts, "k-means++", metric, "reseed", key, max_iter, tol)
    models = [driver.run(dataclasses.replace(plan, wanted=np.int32(k)), data) for k in chosen]
    if not is_traced(models):
        if settings.switch("check_ids", check_ids):
            refuse_ids(models[-1], X, data.live, data.batches, data.devices)
        warn_of_dominant_column(models[-1])
    return Elbow(jnp.stack([model.info.objective for model in models]), chosen)
