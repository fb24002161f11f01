"""Lloyd's iteration: assign each row to its nearest centre, then move each centre to its mean."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxclassic._backend import hardware
from jaxclassic._base import random
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, repair, static
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data.rows import Block, Rows
from jaxclassic._linalg.distances import by_differences, unit_rows
from jaxclassic._linalg.sampling import TopK
from jaxclassic.kmeans.nearest import is_unrolled, label_all, nearest

# A sum kept up by differences is redone once it has shrunk so much, and lost two digits.
STALE_SHRINKAGE = 100


class ClusterSums(NamedTuple):
    """Sums over the rows, each measured from its own centre, so that no offset costs digits."""

    mass: Float[Array, " k"]
    residual_sum: Float[Array, "k d"]  # Σ w (x - c)
    scatter: Float[Array, " d"]  # Σ w (x - c)²
    checksum: UInt32[Array, ""]  # of the labels, to tell when none has changed

    @staticmethod
    def of(block: Block, label: Array, centers: Array) -> "ClusterSums":
        weight, hashes = block.weight, random.bits(None, block.number, label)
        checksum = jnp.where(weight > 0, hashes, 0).sum(dtype=jnp.uint32)
        residual = block.X - jnp.take(centers, label, 0, mode="clip")
        terms = jnp.concatenate([weight[:, None] * residual, weight[:, None]], 1)
        if hardware.tuning().scalar_loops:
            totals = jax.ops.segment_sum(terms, label, len(centers), mode="promise_in_bounds")
        else:  # a scatter's atomic additions are slow there, and differ from run to run
            totals = jax.nn.one_hot(label, len(centers), dtype=terms.dtype).T @ terms
        return ClusterSums(
            totals[:, -1], totals[:, :-1], (terms[:, :-1] * residual).sum(0), checksum
        )

    def after_moving(self, step: Float[Array, "k d"]) -> "ClusterSums":
        residual_sum = self.residual_sum - self.mass[:, None] * step
        return self._replace(
            residual_sum=residual_sum,
            scatter=self.scatter - (step * (self.residual_sum + residual_sum)).sum(0),
        )

    def distortion(self) -> Float[Array, ""]:
        return self.scatter.sum() / self.mass.sum()

    def mean_step(self) -> Float[Array, "k d"]:
        """From each centre to the mean of its rows."""
        return self.residual_sum / jnp.where(self.mass > 0, self.mass, jnp.inf)[:, None]


class State(NamedTuple):
    centers: Float[Array, "k d"]
    active: Bool[Array, " k"]
    sums: ClusterSums
    objective: Float[Array, ""]
    status: Int[Array, ""]
    unchanged: Bool[Array, ""]  # whether the last step changed no label
    per_row: Any = None  # what a solver keeps for each row


@pytree
class Lloyd:
    """Every row against every centre, at each step. Restarts share the pass."""

    tol: Float[Array, ""]
    wanted: Int[Array, ""]  # the centres after this many are left out
    cosine: bool = static()
    drop_empty: bool = static()
    checked: bool = static()
    k: int = static()

    def init(self, rows: Rows, start: Float[Array, "k d"]) -> State:
        active = jnp.arange(self.k) < self.wanted
        sums, per_row = self._assign_all(rows, start, active)
        status = flag(False, 0, RUNNING)
        return State(start, active, sums, sums.distortion(), status, status == 0, per_row)

    def step(self, rows: Rows, state: State) -> State:
        centers, active = self.moved(state.centers, state.sums), state.active
        empty = active & (state.sums.mass <= 0)
        if self.drop_empty:
            active &= ~empty
        else:
            centers = repair(empty.any(), lambda c: self._reseed(rows, state, c, empty), centers)
        sums, per_row = self._reassign(rows, state, centers, active)
        moves = jnp.square(centers - state.centers).sum()
        settled = moves <= self.tol * sums.distortion() / centers.shape[1]
        unchanged = sums.checksum == state.sums.checksum
        quiet = settled | unchanged
        sums, per_row = self._made_exact(rows, centers, sums, per_row, quiet)
        distortion, tol = sums.distortion(), jnp.where(settled, self.tol, 0)
        if self.k * centers.size <= max(4096, rows.cells // 64):  # too little work to skip
            arrived = quiet & self._arrived(centers, active, sums, tol)
        else:
            arrived = repair(quiet, lambda _: self._arrived(centers, active, sums, tol), quiet)
        # A second move to the same means leaves only rounding.
        arrived |= unchanged & state.unchanged
        # A cluster that has just emptied is dealt with first.
        pending = (
            (active & (sums.mass <= 0)).any() & (distortion > 0) & (centers != state.centers).any()
        )
        status = flag(arrived & ~pending, Status.CONVERGED, RUNNING)
        return State(centers, active, sums, distortion, status, unchanged, per_row)

    def conclude(self, rows: Rows, state: State) -> State:
        return state

    def snapshot(self, state: State) -> Array:
        return state.centers

    def group_size(self, rows: Rows, n_starts: int) -> int:
        if hardware.tuning().batch_in_turn and rows.size > 2048:
            return 1  # a restart that has converged would be run on beside the others
        width = self.k + rows.n_features
        return hardware.group_size(
            n_starts, rows.block_size(self.k) * width, 4 * hardware.block_cells()
        )

    def moved(self, centers: Array, sums: ClusterSums) -> Array:
        means = centers + sums.mean_step()
        if not self.cosine:
            return means
        return jnp.where(jnp.abs(means).max(1, keepdims=True) > 0, unit_rows(means), centers)

    def sums(self, rows: Rows, centers: Array, active: Array) -> ClusterSums:
        """Exact sums, differentiable in the rows and the centres."""

        def of_block(block: Block, centers: Array) -> ClusterSums:
            label = (
                self._nearest(block, centers, active) if block.per_row is None else block.per_row
            )
            return ClusterSums.of(block, label, centers)

        waits = self.checked and not (hardware.tuning().scalar_loops or is_unrolled(*centers.shape))
        apart = waits and not rows.in_order_only and rows.block_size(self.k) < rows.size
        rows = rows.with_per_row(
            label_all(*lax.stop_gradient((rows, centers)), active) if apart else None
        )
        return rows.sum(of_block, centers, width=self.k)

    def _arrived(self, centers: Array, active: Array, sums: ClusterSums, tol: Array) -> Array:
        """Whether every centre's next move is small. A long one before it was rounded coarsely.

        A few far rows can make up the distortion, so the gap to the next centre counts too.
        """
        gaps = self._gaps(centers)
        scale = gaps.min(1, where=(gaps > 0) & active[None], initial=jnp.inf)
        scale = jnp.minimum(scale, sums.distortion())
        rounding = centers.shape[1] * (100 * epsilon()) ** 2
        moves = jnp.square(self.moved(centers, sums) - centers).sum(1)
        return ((moves <= jnp.maximum(tol, rounding) * scale) | ~active).all()

    def _gaps(self, centers: Array) -> Float[Array, "k k"]:
        return by_differences(centers, centers)

    def _made_exact(
        self, rows: Rows, centers: Array, sums: ClusterSums, per_row: Any, needed: Array
    ) -> tuple[ClusterSums, object]:
        return sums, per_row

    def _nearest(self, block: Block, centers: Array, active: Array) -> Int[Array, " n"]:
        # A CPU would fuse an unrolled search into the sums' gather, and run it row by row.
        points = lax.stop_gradient((block.X, centers))
        return nearest(
            *points, active, self.checked, unroll=not hardware.tuning().scalar_loops
        ).label

    def _assign_all(self, rows: Rows, centers: Array, active: Array) -> tuple[ClusterSums, object]:
        return self.sums(rows, centers, active), None

    def _reassign(
        self, rows: Rows, state: State, centers: Array, active: Array
    ) -> tuple[ClusterSums, object]:
        return self._assign_all(rows, centers, active)

    def _reseed(self, rows: Rows, state: State, centers: Array, empty: Array) -> Array:
        """Put the empty clusters on the rows that are furthest from their centres."""
        furthest, rank = self._furthest(rows, state), jnp.maximum(jnp.cumsum(empty) - 1, 0)
        return jnp.where((empty & (furthest.score[rank] > 0))[:, None], furthest.X[rank], centers)

    def _furthest(self, rows: Rows, state: State) -> TopK:
        def of_block(block: Block) -> TopK:
            label = block.per_row
            if label is None:
                checked = hardware.tuning().scalar_loops
                label = nearest(block.X, state.centers, state.active, checked, unroll=False).label
            distance = jnp.square(block.X - state.centers[label]).sum(1)
            return TopK.of(jnp.where(block.weight > 0, distance, 0), block.X, self.k)

        labelled = rows.with_per_row(state.per_row and state.per_row.label)
        return labelled.fold(of_block, TopK.merge, width=self.k)
