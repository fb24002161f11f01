"""Mini-batch K-means (Sculley 2010): each centre is the running mean of the rows it has won."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic import kmeans
from jaxclassic._backend import hardware
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._base.status import Status, report_status
from jaxclassic._data import settings
from jaxclassic._data.host_copy import require_finite
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.tables import read_table
from jaxclassic.kmeans.lloyd import ClusterSums
from jaxclassic.kmeans.nearest import nearest
from jaxclassic.online import wide
from jaxclassic.online.batch import Batch, read_batch
from jaxclassic.online.state import State, advance, aged, read_forgetting, require_kind


@stored_as("KMeansLearner")
@pytree
class KMeansLearner(State):
    origin: Float[Array, "2 d"]
    shifted_centers: Float[Array, "2 k d"]
    masses: Float[Array, "2 k"]
    scatter: Float[Array, "2 d"]
    log_kept: Float[Array, ""]

    @property
    def model(self) -> kmeans.KMeans:
        """Its `inertia` is of each row as it arrived."""
        return self._for_each_element(_model)

    def _learn(self, batch: Batch) -> tuple[Self, Any]:
        weight, lost = aged(batch.weight, self.log_kept)
        X = jnp.where(weight[:, None] > 0, wide.minus(batch.X, self.origin), 0)

        def of_block(block: Block, centers: Array) -> ClusterSums:
            return ClusterSums.of(block, nearest(block.X, centers, unroll=False).label, centers)

        rows = Rows(X, weight, jnp.int32(0), jnp.int32(0))
        sums = rows.sum(of_block, self.shifted_centers[0], width=self.shifted_centers.shape[1])
        masses = wide.plus(self.masses, sums.mass - lost * self.masses[0])
        step = sums._replace(
            mass=masses[0], pull=sums.pull - sums.mass[:, None] * self.shifted_centers[1]
        ).mean_step()
        gained = sums.scatter - (step * sums.pull).sum(0)
        scatter = wide.plus(self.scatter, gained - lost * self.scatter[0])
        return dataclasses.replace(
            self,
            shifted_centers=wide.plus(self.shifted_centers, step),
            masses=masses,
            scatter=scatter,
        ), 0


def init(
    X: Features,
    k: int | None = None,
    *,
    init: Any = "k-means++",
    restarts: int | None = None,
    forgetting: settings.Scalar = 0.0,
    key: settings.Key = 0,
) -> KMeansLearner:
    """A learner that starts from `kmeans.fit` of a first batch, which should show every cluster.

    `forgetting` is the share of its weight that a row loses as each later one arrives.
    """
    model = kmeans.fit(X, k, init=init, restarts=restarts, key=key, tol=1e-2)
    return _started(model, read_forgetting(forgetting))


def update(
    state: KMeansLearner, X: Features, *, sample_weight: ArrayLike | None = None
) -> KMeansLearner:
    """Assign some rows, or one example, and move the centres that they go to."""
    require_kind(state, KMeansLearner)
    return advance(state, read_batch(X, sample_weight, state.origin.shape[-1], state.columns))


def fit(
    X: Any,
    k: int,
    *,
    batch_size: int = 1024,
    steps: int = 160,
    restarts: int = 1,
    key: settings.Key = 0,
) -> KMeansLearner:
    """The learner after `steps` batches drawn at random from X, which may be a `np.memmap`.

    It reads only the rows that it draws. Early rows, assigned to poor centres, are forgotten.

    >>> import jaxclassic as jc
    >>> X, _ = jc.datasets.load_iris()
    >>> print(f"{jc.kmeans.loss(jc.online.kmeans.fit(X, 3, restarts=5).model, X):.2f}")
    0.53
    """
    table, draws = read_table(X), settings.host_generator(key)
    size, steps = settings.count("batch_size", batch_size), settings.count("steps", steps)
    if settings.count("k", k) > table.shape[0]:
        raise InputError(f"k is {k}, but X has only {table.shape[0]} rows.")

    def drawn(indices: Any) -> Any:
        rows = X[indices] if hardware.is_on_accelerator(X) else table.take(indices)
        if not rows.__array_namespace__().isfinite(rows).all():
            require_finite(table, None)  # it names the row in X, and not in the batch
        return rows

    first = draws.choice(table.shape[0], min(table.shape[0], max(3 * size, 30 * k)), replace=False)
    state = init(
        drawn(first), k, restarts=restarts, forgetting=min(0.5, 6 / (size * steps)), key=key
    )
    group = hardware.group_size(steps, size * table.shape[1])
    for _ in range(steps // group):
        rows = drawn(draws.integers(table.shape[0], size=group * size))
        state = _in_turn(state, wide.of(rows.reshape(group, size, -1)))
    if not np.isfinite(state.scatter).all():
        report_status(Status.OVERFLOW, 0)
    return dataclasses.replace(state, log_kept=0 * state.log_kept, columns=table.columns)


@compiled()
def _in_turn(state: KMeansLearner, X: Float[Array, "parts steps n d"]) -> KMeansLearner:
    def step(state: KMeansLearner, parts: Array) -> tuple[KMeansLearner, None]:
        return state._learn(Batch(parts, None, jnp.ones(parts.shape[1])))[0], None

    state = lax.scan(step, state, X.swapaxes(0, 1))[0]
    return dataclasses.replace(
        state, seen=wide.plus(state.seen, jnp.asarray(X[0, ..., 0].size, float))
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
    return kmeans.KMeans(*parts, origin=wide.as_origin(state.origin), columns=state.columns)
