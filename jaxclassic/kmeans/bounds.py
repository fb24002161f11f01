"""Lloyd's own iterates with less work, by keeping each row's label and bounds, for a CPU."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, repair
from jaxclassic._base.status import Status
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic.kmeans.lloyd import STALE_SHRINKAGE, ClusterSums, Lloyd, State
from jaxclassic.kmeans.nearest import Expansion, expansion_error, is_unrolled, nearest
from jaxclassic.kmeans.sparse import SparseLloyd

# Smaller fits end sooner than the bookkeeping would compile.
_MIN_CELLS = 2**17
_MIN_GROUPED_FEATURES = 128
# With so few numbers in the centres, gathering this share of the rows costs as much as a pass.
_CHEAP_SEARCH, _MOST_GATHERED = 1024, 0.25


def choose_solver(rows: Rows, k: int) -> type[Lloyd]:
    """Bounds pay once a row's distances cost more than keeping them."""
    if isinstance(rows.X, Sparse):
        return SparseLloyd
    if (
        not hardware.tuning().scalar_loops
        or rows.in_order_only
        or rows.size * (rows.n_features + k) < _MIN_CELLS
    ):
        return Lloyd
    return IncrementalLloyd if is_unrolled(k, rows.n_features) else PrunedLloyd


class RowState(NamedTuple):
    label: Int[Array, " m"]
    bounds: Any
    peak: Float[Array, " k+1"]  # the largest masses and inertia since the sums were exact


@pytree
class IncrementalLloyd(Lloyd):
    """The sums are kept up from the rows that changed cluster."""

    def conclude(self, rows: Rows, state: State) -> State:
        sums = repair(
            state.status != Status.CONVERGED,
            lambda _: _recount(rows, state.per_row.label, state.centers),
            state.sums,
        )
        return state._replace(sums=sums, objective=sums.distortion(), per_row=None)

    def group_size(self, rows: Rows, n_starts: int) -> int:
        return 1  # each restart gathers its own rows

    def _label_all(
        self, rows: Rows, centers: Array, active: Array
    ) -> tuple[Array, "Bounds | None"]:
        def of_block(block: Block) -> Array:
            return nearest(block.X, centers, active, self.checked).label

        return rows.map(of_block), None

    def _relabel(
        self, rows: Rows, state: State, centers: Array, active: Array
    ) -> tuple[Array, "Bounds | None"]:
        return self._label_all(rows, centers, active)

    def _assign_all(
        self, rows: Rows, centers: Array, active: Array
    ) -> tuple[ClusterSums, RowState]:
        label, bounds = self._label_all(rows, centers, active)
        sums = _recount(rows, label, centers)
        return sums, RowState(label, bounds, _sizes(sums))

    def _reassign(
        self, rows: Rows, state: State, centers: Array, active: Array
    ) -> tuple[ClusterSums, RowState]:
        def transfer(block: Block, _: Array, change: ClusterSums) -> ClusterSums:
            left, joined = (ClusterSums.of(block, own, centers) for own in block.per_row)
            return jax.tree.map(lambda total, out, into: total + (into - out), change, left, joined)

        before = state.per_row.label
        label, bounds = self._relabel(rows, state, centers, active)
        nothing = jax.tree.map(jnp.zeros_like, state.sums)
        size = max(16, min(512, 2**16 // rows.n_features))
        change = rows.with_per_row((before, label)).visit(label != before, transfer, nothing, size)
        kept = state.sums.after_moving(centers - state.centers)
        sums = jax.tree.map(jnp.add, kept, rows.across_devices(change))
        return sums, RowState(label, bounds, jnp.maximum(state.per_row.peak, _sizes(sums)))

    def _made_exact(
        self, rows: Rows, centers: Array, sums: ClusterSums, per_row: RowState, needed: Array
    ) -> tuple[ClusterSums, RowState]:
        """Counted afresh before it may end the fit, since a far row that left it took digits."""

        def recount(_: tuple[ClusterSums, Array]) -> tuple[ClusterSums, Array]:
            exact = _recount(rows, per_row.label, centers)
            return exact, _sizes(exact)

        stale = (STALE_SHRINKAGE * _sizes(sums) < per_row.peak).any()
        sums, peak = repair(needed | stale, recount, (sums, per_row.peak))
        return sums, per_row._replace(peak=peak)


class Bounds(NamedTuple):
    # How much nearer, at least, a row is to its centre than to any other in each group.
    slack: Float[Array, "m groups"]
    length: Float[Array, " m"]  # |x|²


@pytree
class PrunedLloyd(IncrementalLloyd):
    """Only the rows that the centres' moves have put in doubt are searched.

    With one group of centres the bounds are Hamerly's (2010), and with k they are Elkan's (2003).
    """

    def _label_all(self, rows: Rows, centers: Array, active: Array) -> tuple[Array, Bounds]:
        def of_block(block: Block) -> tuple[Array, Bounds]:
            length = jnp.square(block.X).sum(1)
            label, slack = self._search(block._replace(per_row=length), centers, active)
            return label, Bounds(slack, length)

        return rows.map(of_block, width=self.k)

    def _relabel(
        self, rows: Rows, state: State, centers: Array, active: Array
    ) -> tuple[Array, Bounds]:
        def look_again(
            block: Block, indices: Array, carry: tuple[Array, Array]
        ) -> tuple[Array, Array]:
            news = self._search(block, centers, active)
            return jax.tree.map(lambda old, new: old.at[indices].set(new, mode="drop"), carry, news)

        label, (slack, length) = state.per_row.label, state.per_row.bounds
        # Rounded up, or the rounding of a long journey could outweigh a narrow lead.
        travel = jnp.sqrt(jnp.square(centers - state.centers).sum(1)) * (1 + 64 * epsilon())
        if slack.shape[1] == 1:
            longest = lax.top_k(jnp.append(travel, 0), 2)[0]
            slack -= (travel + jnp.where(travel == longest[0], longest[1], longest[0]))[label, None]
        else:
            slack -= travel[label, None] - _group_minima(-travel[None], slack.shape[1])
        size = max(256, min(2048, 2**19 // (self.k + rows.n_features) // 64 * 64))
        doubtful, rows = slack.min(1) <= 0, rows.with_per_row(length)

        def of_all(_: object) -> tuple[Array, Array]:
            return rows.map(lambda block: self._search(block, centers, active), width=self.k)

        if centers.size <= _CHEAP_SEARCH and rows.axis is None:
            many = doubtful.mean() > _MOST_GATHERED
            label, slack = repair(many, of_all, (label, slack))
            doubtful &= ~many
        label, slack = rows.visit(doubtful, look_again, (label, slack), size)
        return label, Bounds(slack, length)

    def _search(self, block: Block, centers: Array, active: Array) -> tuple[Array, Array]:
        expansion, length = Expansion.of(block.X, centers, active, block.per_row), block.per_row
        label, first, second = nearest(block.X, centers, active, self.checked, False, expansion)
        groups, rivals = _groups(*centers.shape), second[:, None]
        if groups > 1:
            own = jnp.arange(self.k)[None] == label[:, None]
            others = jnp.where(own, jnp.inf, expansion.rest)
            rivals = _group_minima(others, groups) + length[:, None]
        error = expansion_error(length, first)[:, None]
        gap = jnp.sqrt(jnp.maximum(rivals - error, 0)) - jnp.sqrt(first[:, None] + error)
        return label, jnp.where(block.weight[:, None] > 0, gap, jnp.inf)


def _groups(k: int, d: int) -> int:
    """More groups rule out more rows. They pay if they are few beside the features."""
    return 1 if d < _MIN_GROUPED_FEATURES else -(-k // -(-6 * k // d))


def _group_minima(table: Float[Array, "n k"], groups: int) -> Float[Array, "n groups"]:
    padded = jnp.pad(table, ((0, 0), (0, -table.shape[1] % groups)), constant_values=jnp.inf)
    return padded.reshape(len(table), -1, groups).min(1)


def _recount(rows: Rows, label: Array, centers: Array) -> ClusterSums:
    return rows.with_per_row(label).sum(lambda block: ClusterSums.of(block, block.per_row, centers))


def _sizes(sums: ClusterSums) -> Array:
    return jnp.append(sums.mass, sums.scatter.sum())
