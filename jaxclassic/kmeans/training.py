"""`fit`: the host boundary, and the plan that the driver runs."""

import dataclasses
from collections.abc import Hashable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from jaxclassic._backend import processes
from jaxclassic._base.errors import DataWarning, InputError, warn
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import MATMUL_PRECISION, Precision, epsilon
from jaxclassic._base.pytree import is_traced, pytree, static, take
from jaxclassic._base.status import FIRST_FAILURE, Status, flag
from jaxclassic._data import settings
from jaxclassic._data.boundary import Data, read_rows
from jaxclassic._data.frames import align_columns
from jaxclassic._data.rows import Rows
from jaxclassic._data.shards import Devices
from jaxclassic._data.sparse import Sparse
from jaxclassic._data.tables import column_name
from jaxclassic._exec import driver, loop
from jaxclassic._exec.checkpoints import CheckpointPath
from jaxclassic._exec.plan import Plan
from jaxclassic._linalg.derivatives import with_derivatives_of
from jaxclassic._linalg.distances import unit_rows
from jaxclassic._linalg.sampling import random_rows
from jaxclassic.kmeans import seeding
from jaxclassic.kmeans.bounds import choose_solver
from jaxclassic.kmeans.ids import refuse_ids
from jaxclassic.kmeans.lloyd import ClusterSums, Lloyd, State
from jaxclassic.kmeans.model import METRICS, KMeans, offsets_from, read_centers

_DEFAULT_RESTARTS = 10
_DOMINANT_SHARE = 0.99


@processes.collective
def fit(
    X: Features,
    k: int | None = None,
    *,
    restarts: int | None = None,
    init: Literal["k-means++", "random"] | ArrayLike = "k-means++",
    metric: Literal["euclidean", "cosine"] = "euclidean",
    empty: Literal["reseed", "drop"] = "reseed",
    check_ids: bool = True,
    sample_weight: ArrayLike | None = None,
    key: settings.Key = 0,
    max_iter: int = 1000,
    tol: settings.Scalar = 1e-4,
    precision: Precision = "full",
    record: bool = False,
    progress: bool = False,
    checkpoint: CheckpointPath = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> KMeans:
    """Find k clusters by Lloyd's algorithm, and keep the best of several starts.

    Distances mix the columns, so standardise those that are in different units. The result is
    differentiable in X and the weights, at fixed labels.

    Args:
        X: the rows by features, as an array, a frame or a sparse matrix, or a function that yields
            them in batches.
        k: the number of clusters. Given centres imply it.
        restarts: the number of starts to try, 10 by default. They help most at small k.
        init: "k-means++", "random" rows, or k centres. Clusters keep the order of given centres,
            and are otherwise numbered from the largest down.
        metric: "euclidean", or "cosine" to cluster the rows' directions.
        empty: "reseed" moves an empty cluster to the furthest row, and "drop" removes it.
        check_ids: whether to raise an `InputError` if a column of ids or row numbers decides the
            clusters. It is known by its name, or by whole numbers that never repeat.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.
        key: a seed or a JAX key for the starts.
        max_iter: the most iterations for each start.
        tol: stop when no label changes, or when the centres' squared moves add up to less than
            `tol` times the variance of a column within a cluster. Each centre's squared move must
            also be under `tol` times its squared distance from the nearest other centre.
        precision: "fast" lets an accelerator round the products of the search.
        record: whether `info.path` keeps the model of every iteration.
        progress: whether to show a progress bar.
        checkpoint: a file in which to save the fit as it runs, and from which to resume it.
        devices: the devices to spread the rows over, such as `jax.devices()`.
        axis_name: the axis that the rows are spread over, inside your own `pmap` or `shard_map`.

    Returns:
        A `KMeans`, with the `centers`, their `sizes`, the `inertia` and `predict`.

    Raises:
        InputError: if X holds a NaN or text, has fewer than k rows, or for the cosine has a row of
            zeros; if a column of ids decides the clusters; or if a setting is out of range.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> model = jc.kmeans.fit(X, 3)
        >>> print(model.sizes, f"{model.inertia:.2f}", model.predict([[5.0, 3.4, 1.5, 0.2]]))
        [62 50 38] 78.85 [1]
    """
    data = read_points(X, sample_weight, metric, devices, axis_name)
    plan = make_plan(data, k, restarts, init, metric, empty, key, max_iter, tol, precision, record)
    model: KMeans = driver.run(plan, data, progress, checkpoint)
    if is_traced(model):
        return model
    if settings.switch("check_ids", check_ids):
        refuse_ids(model, X, data.live, data.batches, data.devices)
    warn_of_dominant_column(model)
    return _without_empty_clusters(model) if empty == "drop" else model


def read_points(
    X: Features,
    sample_weight: ArrayLike | None,
    metric: str,
    devices: Devices,
    axis_name: Hashable | None,
) -> Data:
    """The rows. A shift would change their directions, so the cosine metric has none."""
    shift = settings.choice("metric", metric, METRICS) == "euclidean"
    return read_rows(
        X,
        sample_weight,
        shift=shift,
        streams=True,
        sparse=True,
        devices=devices,
        axis_name=axis_name,
    )


def make_plan(
    data: Data,
    k: int | None,
    restarts: int | None,
    init: Literal["k-means++", "random"] | ArrayLike,
    metric: str,
    empty: str,
    key: settings.Key,
    max_iter: int,
    tol: settings.Scalar,
    precision: str = "full",
    record: bool = False,
) -> "LloydPlan":
    """Check the settings against the data."""
    start = None
    if isinstance(init, str):
        settings.choice("init", init, ("k-means++", "random"))
        restarts = settings.count("restarts", _DEFAULT_RESTARTS if restarts is None else restarts)
    else:
        centers = read_centers("init", align_columns(init, data.columns, "init"), metric)
        k = len(centers) if k is None else settings.count("k", k)
        if centers.shape != (k, data.rows.n_features):
            raise InputError(
                f"init must have shape {(k, data.rows.n_features)}, not {centers.shape}."
            )
        if restarts not in (None, 1):
            raise InputError("Every restart from given centres would be the same. Drop restarts.")
        start, init, restarts = offsets_from(data.origin, centers), "given", 1
    k = settings.count("k", k)
    if k > data.total_rows and data.rows.axis is None:
        raise InputError(f"k is {k}, but X has only {data.total_rows} rows.")
    return LloydPlan(
        start, settings.random_key(key), settings.number("tol", tol), np.int32(k), k, restarts,
        init, metric, settings.choice("empty", empty, ("reseed", "drop")),
        max_iter=settings.count("max_iter", max_iter), record=record,
        precision=settings.choice("precision", precision, MATMUL_PRECISION),
    )  # fmt: skip


@pytree
class LloydPlan(Plan):
    start: Float[Array, "k d"] | None
    key: Array
    tol: Float[Array, ""]
    wanted: Any  # of the k centres; the elbow varies it without compiling again
    k: int = static()
    restarts: int = static()
    init: str = static()
    metric: str = static()
    empty: str = static()

    def reading(self, rows: Rows) -> Rows:
        cosine = self.metric == "cosine"
        if isinstance(rows.X, Sparse):
            X = (unit_rows(rows.X) if cosine else rows.X).with_lengths()
            rows, is_zero = dataclasses.replace(rows, X=X), X.lengths == 0
        elif cosine:
            rows, is_zero = rows.through(unit_rows), rows.map(lambda block: (block.X == 0).all(1))
        if not cosine:
            return rows
        fault = flag(((rows.weight > 0) & is_zero).any(), Status.ZERO_ROW)
        return dataclasses.replace(rows, fault=jnp.maximum(rows.fault, fault))

    def prepare(self, rows: Rows) -> tuple[Lloyd, Array]:
        solver = choose_solver(rows, self.k)(
            self.tol,
            self.wanted,
            self.metric == "cosine",
            self.empty == "drop",
            self.precision == "full",
            self.k,
        )
        if self.start is not None:
            return solver, self.start[None]
        if self.init == "random":
            return solver, random_rows(rows, self.key, self.restarts, self.k)
        return solver, seeding.plus_plus(rows, self.key, self.restarts, self.k, self.wanted)

    def finish(self, rows: Rows, solver: Lloyd, runs: loop.Run) -> KMeans:
        run = take(runs, seeding.first_lowest(runs.state.objective))
        state: State = run.state
        centers, sums, distortions = state.centers, state.sums, runs.state.objective
        if rows.traced:
            centers, sums = _differentiable(rows, solver, state)
            each = lax.map(
                lambda own: _differentiable(rows, solver, own)[1].distortion(), runs.state
            )
            distortions = with_derivatives_of(distortions, each)
        occupied = state.sums.mass > 0
        too_few = (
            (occupied.sum() < self.wanted) & (state.objective <= 0) & (state.status < FIRST_FAILURE)
        )
        status = flag(too_few & (self.empty == "reseed"), Status.FEW_DISTINCT_ROWS, state.status)
        reach = jnp.abs(state.centers).max()
        underflow = (reach > 0) & (reach**2 + state.objective < jnp.finfo(reach).tiny / epsilon())
        status = flag(underflow, Status.OVERFLOW, status)
        state = state._replace(objective=sums.distortion(), status=status)
        info = run._replace(state=state).info(detail=occupied.sum())
        order = self._order(state)
        # A centre that is out of use copies the first, which then wins every tie.
        source = jnp.where((state.active & (occupied | ~too_few))[order], order, order[0])
        model = KMeans(centers[source], sums.mass[order], sums.scatter, distortions, self.metric)
        if self.record:
            path = jax.vmap(
                lambda centers: dataclasses.replace(model, shifted_centers=centers[order])
            )
            info = dataclasses.replace(info, padded_path=path(info.padded_path))
        return dataclasses.replace(model, info=info)

    def _order(self, state: State) -> Int[Array, " k"]:
        if self.init == "given":
            return jnp.argsort((state.sums.mass <= 0) & (self.empty == "drop"), stable=True)
        # Equal sizes are sorted along a direction that no symmetry of the data is likely to share.
        direction = np.sqrt(np.arange(2, state.centers.shape[1] + 2)) % 0.7 + 0.3
        return jnp.lexsort((state.centers @ direction, -state.sums.mass))


def _differentiable(rows: Rows, solver: Lloyd, state: State) -> tuple[Array, ClusterSums]:
    """The same values, with the derivatives that they have when each centre is a mean."""
    sums = solver.sums(rows, state.centers, state.active)
    centers = with_derivatives_of(state.centers, solver.moved(state.centers, sums))
    return centers, sums.after_moving(centers - state.centers)


def warn_of_dominant_column(model: KMeans) -> None:
    """Warn if the clusters are, in effect, those of one column."""
    scatter = np.asarray(model.scatter)
    column = int(scatter.argmax())
    others = np.delete(scatter, column).sum()
    if model.metric == "euclidean" and 0 < others < (1 - _DOMINANT_SHARE) * scatter.sum():
        warn(
            DataWarning(
                f"In X, {column_name(model.columns, column)} makes up over {_DOMINANT_SHARE:.0%} "
                f"of the distances, so the others hardly count. If the columns are in different "
                f"units, standardise them first."
            )
        )


def _without_empty_clusters(model: KMeans) -> KMeans:
    k = int(np.count_nonzero(model.masses))
    return dataclasses.replace(
        model, shifted_centers=model.shifted_centers[:k], masses=model.masses[:k]
    )
