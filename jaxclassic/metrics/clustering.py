"""The silhouette, a block of rows against a block of rows at a time."""

import jax
import jax.numpy as jnp
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import TracingError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced
from jaxclassic._base.status import nan_if
from jaxclassic._data import settings
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.class_weights import class_totals
from jaxclassic._data.labels import find_classes
from jaxclassic._data.rows import Block, Rows
from jaxclassic._linalg.distances import root, squared_distances

_PAIRED_WIDTH = 2048  # sizes both blocks, so that their table of distances is about a block
_FEW_CLUSTERS = 128  # up to here, a product with a table of members is as quick as a scatter


def silhouette(
    X: Features, labels: ArrayLike, *, k: int | None = None, sample_weight: ArrayLike | None = None
) -> Array:
    """Measure how much closer the rows are to their own cluster than to the next.

    A row's silhouette is (b - a) / max(a, b), where a is its mean distance to the rest of its
    cluster and b that to the nearest other cluster. A row alone in its cluster counts 0. The time
    grows with the square of the number of rows.

    Args:
        X: the rows.
        labels: each row's cluster.
        k: the number of clusters, which is needed if the labels are traced.
        sample_weight: how much each row counts.

    Returns:
        The mean over the rows, from -1 to 1. Higher is better.

    Raises:
        InputError: if X holds a NaN, or the labels do not give two clusters or more.
        TracingError: if the labels are traced and `k` is not given.

    Example:
        >>> import jaxclassic as jc
        >>> print(f"{jc.metrics.silhouette(*jc.datasets.load_iris()):.3f}")
        0.503
    """
    if k is not None:
        settings.count("k", k, low=2)
    elif is_traced(labels) and jnp.asarray(labels).dtype != bool:
        raise TracingError("Traced labels cannot be counted. Pass k=, with labels from 0 to k - 1.")
    data, clusters = find_classes(labels, read_rows(X, sample_weight, whole=True), k, clusters=True)
    return _mean_silhouette(data.rows, len(clusters))


@compiled("k")
def _mean_silhouette(rows: Rows, k: int) -> Array:
    sizes, clusters = class_totals(rows, k)[None], jnp.arange(k)[None]

    def of_block(block: Block) -> Array:
        def to_clusters(other: Block) -> Array:
            distances = root(squared_distances(block.X, other.X))
            if k > _FEW_CLUSTERS:
                return jax.ops.segment_sum(other.weight[:, None] * distances.T, other.y, k).T
            return distances @ jnp.where(other.y[:, None] == clusters, other.weight[:, None], 0)

        totals, own = rows.sum(to_clusters, width=_PAIRED_WIDTH), block.y[:, None] == clusters
        n_others = jnp.where(own, sizes, 0).sum(1) - jnp.minimum(block.weight, 1)
        a = jnp.where(own, totals, 0).sum(1) / jnp.where(n_others > 0, n_others, 1)
        b = jnp.where(own | (sizes == 0), jnp.inf, totals / jnp.where(sizes > 0, sizes, 1)).min(1)
        counted = (n_others > 0) & (jnp.maximum(a, b) > 0)
        return block.weight @ (counted * (b - a) / jnp.where(counted, jnp.maximum(a, b), 1))

    return nan_if(rows.sum(of_block, width=_PAIRED_WIDTH + k) / sizes.sum(), rows.fault > 0)
