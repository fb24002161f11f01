"""Mini-batch K-means (Sculley 2010): each centre is the running mean of the rows it has won."""

import dataclasses
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike, NDArray

from jaxclassic import kmeans
from jaxclassic._backend import hardware
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._base.status import Status, report_status
from jaxclassic._data import settings
from jaxclassic._data.host_copy import require_finite
from jaxclassic._data.rows import Block
from jaxclassic._data.sparse_input import checked_entries, stays_sparse
from jaxclassic._data.tables import Table, read_table, sparse_rows
from jaxclassic._data.weights import read_weights
from jaxclassic.anomaly.sampling import rows_of
from jaxclassic.kmeans import sparse
from jaxclassic.kmeans.ids import refuse_ids
from jaxclassic.kmeans.lloyd import ClusterSums
from jaxclassic.kmeans.nearest import nearest
from jaxclassic.online import two_float
from jaxclassic.online.batch import Batch, Examples, SparseRows, read_batch
from jaxclassic.online.state import State, advance, decayed, read_forgetting, require_kind


@stored_as("KMeansLearner")
@pytree
class KMeansLearner(State):
    """The state that `init`, `update` and `fit` give: the centres, and the weight of each.

    Attributes:
        columns: the names of the features, or None if they have none.
    """

    origin: Float[Array, "2 d"]
    shifted_centers: Float[Array, "2 k d"]
    masses: Float[Array, "2 k"]
    scatter: Float[Array, "2 d"]
    log_kept: Float[Array, ""]

    @property
    def model(self) -> kmeans.KMeans:
        """The `KMeans` so far. Its `inertia` measures each row from the centres that it met."""
        return self._for_each_element(_model)

    def _learn(self, batch: Batch, weight: Array) -> tuple[Self, int]:
        weight, lost = decayed(weight, self.log_kept)
        sums = self._sums(batch.X, weight)
        masses = two_float.plus(self.masses, sums.mass - lost * self.masses[0])
        step = sums._replace(
            mass=masses[0],
            residual_sum=sums.residual_sum - sums.mass[:, None] * self.shifted_centers[1],
        ).mean_step()
        gained = sums.scatter - (step * sums.residual_sum).sum(0)
        scatter = two_float.plus(self.scatter, gained - lost * self.scatter[0])
        return dataclasses.replace(
            self,
            shifted_centers=two_float.plus(self.shifted_centers, step),
            masses=masses,
            scatter=scatter,
        ), 0

    def _sums(self, X: Array | SparseRows, weight: Array) -> ClusterSums:
        centers = self.shifted_centers[0]
        if isinstance(X, SparseRows):
            rows = rows_of(X.minus(self.origin), weight)
            return sparse.exact_sums(rows, sparse.labels(rows, centers), centers)

        def of_block(block: Block, centers: Array) -> ClusterSums:
            return ClusterSums.of(block, nearest(block.X, centers, unroll=False).label, centers)

        X = jnp.where(weight[:, None] > 0, two_float.minus(X, self.origin), 0)
        return rows_of(X, weight).sum(of_block, centers, width=len(centers))


def init(
    X: Features,
    k: int | None = None,
    *,
    init: Literal["k-means++", "random"] | ArrayLike = "k-means++",
    restarts: int | None = None,
    forgetting: settings.Scalar = 0.0,
    check_ids: bool = True,
    sample_weight: ArrayLike | None = None,
    key: settings.Key = 0,
) -> KMeansLearner:
    """Start a learner from `kmeans.fit` of a first batch, which should show every cluster.

    Args:
        X: the first batch of rows, dense or sparse.
        k: the number of clusters. It may be left out if `init` gives the centres.
        init, restarts: how to find the first centres, as in `kmeans.fit`.
        forgetting: the share of its weight that a row loses as each later one arrives, up to 0.5.
            The model then rests on about the last `1 / forgetting` rows.
        check_ids: whether to refuse a column of ids that decides the clusters, as in `kmeans.fit`.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.
        key: an integer or a JAX key, for the first centres.

    Returns:
        A state for `update`. Its `model` is a `KMeans`.

    Raises:
        InputError: if X has a missing value or fewer than k rows, or a setting is out of range.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> jc.online.kmeans.init(X, 3, restarts=5).model.centers.shape
        (3, 4)
    """
    model = kmeans.fit(
        X, k, init=init, restarts=restarts, check_ids=check_ids, sample_weight=sample_weight,
        key=key, tol=1e-2,
    )  # fmt: skip
    return _started(model, read_forgetting(forgetting))


def update(
    state: KMeansLearner, X: Examples, *, sample_weight: ArrayLike | None = None
) -> KMeansLearner:
    """Assign some rows to their nearest centres, and move those centres towards them.

    Args:
        state: the result of `init`, or of the last `update`.
        X: a batch of rows, or one example as a vector or as a dict by column name.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        The next state. The old one is unchanged.

    Raises:
        InputError: if the batch has a missing value or the wrong columns. Under a trace, a batch
            with bad values is skipped, and `jc.check` raises later.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> state = jc.online.kmeans.init(X, 3, restarts=5)
        >>> jc.online.kmeans.update(state, [5.0, 3.4, 1.5, 0.2]).n_seen
        151
    """
    require_kind(state, KMeansLearner)
    d = state.origin.shape[-1]
    return advance(state, read_batch(X, sample_weight, d, state.columns, sparse=True))


def fit(
    X: Any,
    k: int,
    *,
    batch_size: int = 1024,
    steps: int = 160,
    restarts: int = 1,
    init: Literal["k-means++", "random"] | ArrayLike = "k-means++",
    check_ids: bool = True,
    sample_weight: ArrayLike | None = None,
    key: settings.Key = 0,
) -> KMeansLearner:
    """Run mini-batch K-means on batches drawn at random from X, which may be a `np.memmap`.

    It reads only the rows that it draws. Early rows, assigned to poor centres, are forgotten.

    Args:
        X: rows by features, dense or sparse.
        k: the number of clusters.
        batch_size, steps: the rows in each batch, and the number of batches.
        restarts, init, check_ids: as in `kmeans.fit`, for the first centres.
        sample_weight: rows are drawn in proportion to it.
        key: the seed of the draws.

    Returns:
        The learner, whose `model` is a `KMeans`.

    Raises:
        InputError: if a drawn row has a missing value, or X has fewer than k rows.
        NumericalError: if the squared distances overflow.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> print(f"{jc.kmeans.loss(jc.online.kmeans.fit(X, 3, restarts=5).model, X):.2f}")
        0.53
    """
    by_row = checked_entries(sparse_rows(X), None) if stays_sparse(X) else None
    table = read_table(X) if by_row is None else Table(by_row.shape, by_row.__getitem__)
    weight, draws = (
        read_weights(sample_weight, table.shape[0], dtype=float),
        settings.host_generator(key),
    )
    probabilities = None if weight is None else weight / weight.sum()
    size, steps = settings.count("batch_size", batch_size), settings.count("steps", steps)
    if settings.count("k", k) > table.shape[0]:
        raise InputError(f"k is {k}, but X has only {table.shape[0]} rows.")

    def drawn(indices: NDArray[np.int64]) -> Any:
        rows = X[indices] if hardware.is_on_accelerator(X) else table.take(indices)
        if by_row is None and not rows.__array_namespace__().isfinite(rows).all():
            require_finite(table, None)  # it names the row in X, and not in the batch
        return rows

    n_live = table.shape[0] if weight is None else np.count_nonzero(weight)
    first = draws.choice(table.shape[0], min(n_live, max(3 * size, 30 * k)), False, probabilities)
    model = kmeans.fit(
        drawn(first), k, init=init, restarts=restarts, check_ids=False, key=key, tol=1e-2
    )
    if settings.switch("check_ids", check_ids):  # on X itself, which has the names and the order
        live = None if weight is None else weight > 0
        refuse_ids(dataclasses.replace(model, columns=table.columns), X, live)
    state = _started(model, read_forgetting(min(0.5, 6 / (size * steps))))
    group = hardware.group_size(steps, size * table.shape[1])
    for _ in range(steps // group):
        rows = drawn(draws.choice(table.shape[0], group * size, p=probabilities))
        if by_row is None:
            state = _scan_batches(state, two_float.of(rows.reshape(group, size, -1)))
        else:
            state = update(state, rows)
    if not np.isfinite(state.scatter).all():
        report_status(Status.OVERFLOW, 0)
    return dataclasses.replace(state, log_kept=0 * state.log_kept, columns=table.columns)


@compiled()
def _scan_batches(state: KMeansLearner, X: Float[Array, "parts steps n d"]) -> KMeansLearner:
    def step(state: KMeansLearner, parts: Array) -> tuple[KMeansLearner, None]:
        return state._learn(Batch(parts, None, None), jnp.ones(parts.shape[1]))[0], None

    state = lax.scan(step, state, X.swapaxes(0, 1))[0]
    return dataclasses.replace(
        state, seen=two_float.plus(state.seen, jnp.asarray(X[0, ..., 0].size, float))
    )


@compiled()
def _started(model: kmeans.KMeans, log_kept: Array) -> KMeansLearner:
    assert model.origin is not None
    shifted_centers, masses, scatter, seen = (
        jnp.stack([part, 0 * part])
        for part in (model.shifted_centers, model.masses, model.scatter, model.masses.sum())
    )
    origin = jnp.stack([model.origin.coarse, model.origin.fine])
    return KMeansLearner(
        origin, shifted_centers, masses, scatter, log_kept, seen=seen, columns=model.columns
    )


@compiled()
def _model(state: KMeansLearner) -> kmeans.KMeans:
    parts = (state.shifted_centers[0], state.masses[0], state.scatter[0], jnp.zeros(0))
    return kmeans.KMeans(*parts, origin=two_float.as_origin(state.origin), columns=state.columns)
