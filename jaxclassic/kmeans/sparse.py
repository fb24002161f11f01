"""Lloyd's iteration on sparse rows, whose sums run over their entries."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base import random
from jaxclassic._base.pytree import pytree, repair
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._linalg import moments
from jaxclassic._linalg.distances import squared_distances
from jaxclassic._linalg.sampling import TopK
from jaxclassic.kmeans.lloyd import STALE_SHRINKAGE, ClusterSums, Lloyd, State
from jaxclassic.kmeans.nearest import nearest

_LEAST_SCATTER = 0.01  # of the sum of squares that it is taken from, under which it has few digits


class Running(NamedTuple):
    """What is kept between the steps."""

    label: Int[Array, " m"]
    totals: Float[Array, "k d"]  # Σ w x
    peak: Float[Array, "k 2"]  # the clusters' largest sizes since the totals were counted
    squares: Float[Array, " d"]  # Σ w x², over all the rows

    def relabelled(self, rows: Rows, label: Array) -> "Running":
        k = len(self.totals)
        if rows.axis is not None or not hardware.tuning().scalar_loops:
            return self._replace(label=label, totals=_totals(rows, label, k))
        sizes, totals = _sizes(rows, label, k), _transferred(rows, self.label, label, self.totals)
        # Rows that leave a cluster leave their rounding behind.
        stale = (STALE_SHRINKAGE * sizes < self.peak).any()
        kept = totals, jnp.maximum(self.peak, sizes)
        totals, peak = repair(stale, lambda _: (_totals(rows, label, k), sizes), kept)
        return Running(label, totals, peak, self.squares)

    def sums(self, rows: Rows, centers: Array) -> ClusterSums:
        """Their scatter is a difference, which may have few digits."""
        mass, checksum = rows.across_devices(_masses(rows, self.label, len(centers)))
        residual_sum = self.totals - mass[:, None] * centers
        # A CPU adds a few long rows sooner by a product than by a reduction.
        explained = jnp.ones(len(centers)) @ (centers * (self.totals + residual_sum))
        return ClusterSums(mass, residual_sum, jnp.maximum(self.squares - explained, 0), checksum)


@pytree
class SparseLloyd(Lloyd):
    """On a CPU, the sums are kept up from the rows that changed cluster."""

    def conclude(self, rows: Rows, state: State) -> State:
        return state._replace(per_row=None)

    def group_size(self, rows: Rows, n_starts: int) -> int:
        return 1

    def sums(self, rows: Rows, centers: Array, active: Array) -> ClusterSums:
        return exact_sums(rows, labels(rows, centers, active), centers)

    def _assign_all(self, rows: Rows, centers: Array, active: Array) -> tuple[ClusterSums, Running]:
        label, squares = labels(rows, centers, active), moments.entry_sums(rows, jnp.square)
        running = Running(label, _totals(rows, label, self.k), _sizes(rows, label, self.k), squares)
        return running.sums(rows, centers), running

    def _reassign(
        self, rows: Rows, state: State, centers: Array, active: Array
    ) -> tuple[ClusterSums, Running]:
        running = state.per_row.relabelled(rows, labels(rows, centers, active))
        return running.sums(rows, centers), running

    def _made_exact(
        self, rows: Rows, centers: Array, sums: ClusterSums, per_row: Running, needed: Array
    ) -> tuple[ClusterSums, Running]:
        needed |= sums.scatter.sum() < _LEAST_SCATTER * per_row.squares.sum()
        return repair(needed, lambda _: exact_sums(rows, per_row.label, centers), sums), per_row

    def _gaps(self, centers: Array) -> Array:
        apart = squared_distances(centers, centers, floor=jnp.inf)
        return jnp.where(jnp.eye(self.k, dtype=bool), 0, apart)

    def _furthest(self, rows: Rows, state: State) -> TopK:
        def of_block(block: Block) -> TopK:
            distance = nearest(block.X, state.centers, state.active).first
            return TopK.of(jnp.where(block.weight > 0, distance, 0), block.X, self.k)

        return rows.fold(of_block, TopK.merge, width=self.k)


def labels(rows: Rows, centers: Array, active: Array | None = None) -> Int[Array, " m"]:
    fixed, centers = lax.stop_gradient((rows, centers))
    return fixed.map(lambda block: nearest(block.X, centers, active).label, width=len(centers))


def _totals(rows: Rows, label: Array, k: int) -> Float[Array, "k d"]:
    return rows.across_devices(_by_cluster(rows, label, k, rows.X.values))


def _sizes(rows: Rows, label: Array, k: int) -> Float[Array, "k 2"]:
    """Each cluster's mass, and the weighted sum of its rows' lengths."""
    each = jnp.stack([rows.weight, rows.weight * jnp.sqrt(rows.X.squared_lengths())], 1)
    return rows.across_devices(jnp.zeros((k, 2)).at[label].add(each))


def _transferred(rows: Rows, before: Array, label: Array, totals: Array) -> Float[Array, "k d"]:
    """`totals`, with the entries of the rows that changed cluster moved."""
    X: Sparse = rows.X

    def transfer(block: Block, _: Array, totals: Array) -> Array:
        values, columns, row = block.X
        terms = values * (block.weight * rows.weight[row])[:, None]
        totals = _added(totals, before[row][:, None], columns, -terms)
        return _added(totals, label[row][:, None], columns, terms)

    segments = Rows((X.values, X.columns, X.rows), jnp.ones(len(X.rows)), rows.fault, rows.first)
    return segments.visit(X.of_row(label != before)[:, 0], transfer, totals, 1024)


def exact_sums(rows: Rows, label: Int[Array, " m"], centers: Float[Array, "k d"]) -> ClusterSums:
    """Each entry is measured from its own centre, and each absent one is 0."""
    X: Sparse = rows.X
    if X.offset is not None:
        centers, rows = (
            centers - X.offset[None],
            dataclasses.replace(rows, X=X.with_values(X.values)),
        )
    k, (mass, checksum) = len(centers), _masses(rows, label, len(centers))
    own = centers.at[X.of_row(label), X.columns.astype(jnp.int32)].get(mode="promise_in_bounds")
    residual = jnp.where(X.values != 0, X.values - own, 0)
    absent = mass[:, None] - _by_cluster(rows, label, k, 1.0 * (X.values != 0))
    residual_sum = _by_cluster(rows, label, k, residual) - absent * centers
    of_zeros = (jnp.maximum(absent, 0) * centers * centers).sum(0)
    scatter = rows.weight @ X.with_values(residual**2) + of_zeros
    return rows.across_devices(ClusterSums(mass, residual_sum, scatter, checksum))


def _masses(rows: Rows, label: Array, k: int) -> tuple[Array, Array]:
    hashes = jnp.where(rows.weight > 0, random.bits(None, rows.numbers(), label), 0)
    return jnp.zeros(k).at[label].add(rows.weight), hashes.sum(dtype=jnp.uint32)


def _by_cluster(rows: Rows, label: Array, k: int, values: Array) -> Float[Array, "k d"]:
    X: Sparse = rows.X
    zeros = jnp.zeros((k, rows.n_features), values.dtype)
    return _added(zeros, X.of_row(label), X.columns, values * X.of_row(rows.weight))


def _added(totals: Float[Array, "k d"], label: Array, columns: Array, terms: Array) -> Array:
    cells = jnp.broadcast_to(label, terms.shape).astype(jnp.uint32), columns
    return totals.at[cells].add(terms, mode="promise_in_bounds")
