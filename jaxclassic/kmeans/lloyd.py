"""Lloyd's iteration: assign each row to its nearest centre, then move each centre to its mean."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxclassic._core import hardware, random
from jaxclassic._core.distances import by_differences, unit_rows
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import pytree, repair, static
from jaxclassic._core.rows import Block, Rows
from jaxclassic._core.sampling import Leaders
from jaxclassic._core.status import RUNNING, Status, flag
from jaxclassic.kmeans.nearest import nearest


class Tally(NamedTuple):
    """Sums over the rows, each measured from its own centre, so that no offset costs digits."""

    mass: Float[Array, " k"]
    pull: Float[Array, "k d"]  # Σ w (x - c)
    scatter: Float[Array, " d"]  # Σ w (x - c)²
    checksum: UInt32[Array, ""]  # of the labels, to tell when none has changed

    @staticmethod
    def of(block: Block, label: Array, centers: Array) -> "Tally":
        weight, marks = block.weight, random.bits(None, block.number, label)
        checksum = jnp.where(weight > 0, marks, 0).sum(dtype=jnp.uint32)
        residual = block.X - jnp.take(centers, label, 0, mode="clip")
        terms = jnp.concatenate([weight[:, None] * residual, weight[:, None]], 1)
        if hardware.on_cpu():
            sums = jax.ops.segment_sum(terms, label, len(centers), mode="promise_in_bounds")
        else:  # a scatter's atomic additions are slow there, and differ from run to run
            sums = jax.nn.one_hot(label, len(centers), dtype=terms.dtype).T @ terms
        return Tally(sums[:, -1], sums[:, :-1], (terms[:, :-1] * residual).sum(0), checksum)

    def after_moving(self, step: Float[Array, "k d"]) -> "Tally":
        pull = self.pull - self.mass[:, None] * step
        return self._replace(pull=pull, scatter=self.scatter - (step * (self.pull + pull)).sum(0))

    def distortion(self) -> Float[Array, ""]:
        return self.scatter.sum() / self.mass.sum()

    def mean_step(self) -> Float[Array, "k d"]:
        """From each centre to the mean of its rows."""
        return self.pull / jnp.where(self.mass > 0, self.mass, jnp.inf)[:, None]


class State(NamedTuple):
    centers: Float[Array, "k d"]
    active: Bool[Array, " k"]
    tally: Tally
    objective: Float[Array, ""]
    status: Int[Array, ""]
    unchanged: Bool[Array, ""]  # whether the last step changed no label
    books: Any = None  # what a solver keeps for each row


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
        tally, books = self._assign_all(rows, start, active)
        status = flag(False, 0, RUNNING)
        return State(start, active, tally, tally.distortion(), status, status == 0, books)

    def step(self, rows: Rows, state: State) -> State:
        centers, active = self.moved(state.centers, state.tally), state.active
        empty = active & (state.tally.mass <= 0)
        if self.drop_empty:
            active &= ~empty
        else:
            centers = repair(empty.any(), lambda c: self._reseed(rows, state, c, empty), centers)
        tally, books = self._reassign(rows, state, centers, active)
        moves = jnp.square(centers - state.centers).sum()
        settled = moves <= self.tol * tally.distortion() / centers.shape[1]
        unchanged = tally.checksum == state.tally.checksum
        quiet = settled | unchanged
        tally, books = self._made_exact(rows, centers, tally, books, quiet)
        distortion, tol = tally.distortion(), jnp.where(settled, self.tol, 0)
        if self.k * centers.size <= max(4096, rows.cells // 64):  # too little work to skip
            arrived = quiet & self._arrived(centers, active, tally, tol)
        else:
            arrived = repair(quiet, lambda _: self._arrived(centers, active, tally, tol), quiet)
        # A second move to the same means leaves only rounding.
        arrived |= unchanged & state.unchanged
        # A cluster that has just emptied is dealt with first.
        pending = (
            (active & (tally.mass <= 0)).any() & (distortion > 0) & (centers != state.centers).any()
        )
        status = flag(arrived & ~pending, Status.CONVERGED, RUNNING)
        return State(centers, active, tally, distortion, status, unchanged, books)

    def conclude(self, rows: Rows, state: State) -> State:
        return state

    def snapshot(self, state: State) -> Array:
        return state.centers

    def lanes_at_once(self, rows: Rows, lanes: int) -> int:
        if hardware.on_cpu() and rows.size > 2048:
            return 1  # a lane that has converged would be run on beside the others
        width = self.k + rows.n_features
        return hardware.lanes_at_once(
            lanes, rows.block_size(self.k) * width, 4 * hardware.block_cells()
        )

    def moved(self, centers: Array, tally: Tally) -> Array:
        means = centers + tally.mean_step()
        if not self.cosine:
            return means
        return jnp.where(jnp.abs(means).max(1, keepdims=True) > 0, unit_rows(means), centers)

    def tally(self, rows: Rows, centers: Array, active: Array) -> Tally:
        """An exact tally, differentiable in the rows and the centres."""

        def of_block(block: Block, centers: Array) -> Tally:
            return Tally.of(block, self._nearest(block, centers, active), centers)

        return rows.sum(of_block, centers, width=self.k)

    def _arrived(self, centers: Array, active: Array, tally: Tally, tol: Array) -> Array:
        """Whether every centre's next move is small. A long one before it was rounded coarsely.

        A few far rows can make up the distortion, so the gap to the next centre counts too.
        """
        gaps = by_differences(centers, centers)
        scale = gaps.min(1, where=(gaps > 0) & active[None], initial=jnp.inf)
        scale = jnp.minimum(scale, tally.distortion())
        rounding = centers.shape[1] * (100 * epsilon()) ** 2
        moves = jnp.square(self.moved(centers, tally) - centers).sum(1)
        return ((moves <= jnp.maximum(tol, rounding) * scale) | ~active).all()

    def _made_exact(
        self, rows: Rows, centers: Array, tally: Tally, books: Any, needed: Array
    ) -> tuple[Tally, Any]:
        return tally, books

    def _nearest(self, block: Block, centers: Array, active: Array) -> Int[Array, " n"]:
        # A CPU would fuse an unrolled search into the tally's gather, and run it row by row.
        points = lax.stop_gradient((block.X, centers))
        return nearest(*points, active, self.checked, unroll=not hardware.on_cpu()).label

    def _assign_all(self, rows: Rows, centers: Array, active: Array) -> tuple[Tally, Any]:
        return self.tally(rows, centers, active), None

    def _reassign(
        self, rows: Rows, state: State, centers: Array, active: Array
    ) -> tuple[Tally, Any]:
        return self._assign_all(rows, centers, active)

    def _reseed(self, rows: Rows, state: State, centers: Array, empty: Array) -> Array:
        """Put the empty clusters on the rows that are furthest from their centres."""

        def of_block(block: Block) -> Leaders:
            label = block.notes
            if label is None:
                label = nearest(block.X, state.centers, state.active, unroll=False).label
            distance = jnp.square(block.X - state.centers[label]).sum(1)
            return Leaders.of(jnp.where(block.weight > 0, distance, 0), block.X, self.k)

        labelled = rows.noting(state.books and state.books.label)
        furthest = labelled.fold(of_block, Leaders.merge, width=self.k)
        turn = jnp.maximum(jnp.cumsum(empty) - 1, 0)
        return jnp.where((empty & (furthest.score[turn] > 0))[:, None], furthest.X[turn], centers)
