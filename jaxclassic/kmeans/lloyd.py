"""Lloyd's iteration, with or without Hamerly's (2010) bounds to skip the settled rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._core import hardware
from jaxclassic._core.distances import unit_rows
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import pytree, repair, static
from jaxclassic._core.rows import Block, Rows
from jaxclassic._core.status import RUNNING, Status, flag
from jaxclassic.kmeans.nearest import Nearest, is_unrolled, nearest
from jaxclassic.kmeans.seeding import Leaders

# Smaller fits end sooner than the bounds would compile.
_MIN_PRUNED_CELLS = 2**17
# A sum kept up by differences is redone once it has shrunk so much, and lost two digits.
_STALE_SHRINKAGE = 100


class Tally(NamedTuple):
    """Sums over the rows, each measured from its own centre, so that no offset costs digits."""

    mass: Float[Array, " k"]
    pull: Float[Array, "k d"]  # Σ w (x - c)
    scatter: Float[Array, " d"]  # Σ w (x - c)²

    @staticmethod
    def of(X: Array, weight: Array, label: Array, centers: Array) -> "Tally":
        residual = X - jnp.take(centers, label, 0, mode="clip")
        terms = jnp.concatenate([weight[:, None] * residual, weight[:, None]], 1)
        if hardware.on_cpu():
            sums = jax.ops.segment_sum(terms, label, len(centers), mode="promise_in_bounds")
        else:  # a scatter's atomic additions are slow there, and differ from run to run
            sums = jax.nn.one_hot(label, len(centers), dtype=X.dtype).T @ terms
        return Tally(sums[:, -1], sums[:, :-1], (terms[:, :-1] * residual).sum(0))

    def after_moving(self, step: Float[Array, "k d"]) -> "Tally":
        pull = self.pull - self.mass[:, None] * step
        return Tally(self.mass, pull, self.scatter - (step * (self.pull + pull)).sum(0))

    def mean_step(self) -> Float[Array, "k d"]:
        """From each centre to the mean of its rows."""
        return self.pull / jnp.where(self.mass > 0, self.mass, jnp.inf)[:, None]


class Bounds(NamedTuple):
    label: Int[Array, " m"]
    slack: Float[Array, " m"]  # how much nearer, at least, a row is to its centre than to another
    peak: Float[Array, " k+1"]  # the largest masses and inertia since the tally was exact


class State(NamedTuple):
    centers: Float[Array, "k d"]
    active: Bool[Array, " k"]
    tally: Tally
    objective: Float[Array, ""]
    status: Int[Array, ""]
    bounds: Bounds | None = None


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
        tally, bounds = self._assign_all(rows, start, active)
        return State(start, active, tally, _distortion(tally), flag(False, 0, RUNNING), bounds)

    def step(self, rows: Rows, state: State) -> State:
        centers, active = self.moved(state.centers, state.tally), state.active
        empty = active & (state.tally.mass <= 0)
        if self.drop_empty:
            active &= ~empty
        else:
            centers = repair(empty.any(), lambda c: self._reseed(rows, state, c, empty), centers)
        tally, bounds = self._reassign(rows, state, centers, active)
        distortion, n_features = _distortion(tally), centers.shape[1]
        settled = jnp.square(centers - state.centers).sum() <= self.tol * distortion / n_features
        # With no label changed, the next step is what rounding makes of a sum of zero.
        blur = 2 * epsilon() * (jnp.abs(centers) + jnp.sqrt(tally.scatter / tally.mass.sum())[None])
        unchanged = (jnp.abs(self.moved(centers, tally) - centers) <= blur).all()
        # A cluster that has just emptied is dealt with first.
        pending = (
            (active & (tally.mass <= 0)).any() & (distortion > 0) & (centers != state.centers).any()
        )
        status = flag((settled | unchanged) & ~pending, Status.CONVERGED, RUNNING)
        return State(centers, active, tally, distortion, status, bounds)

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
            found = nearest(*lax.stop_gradient((block.X, centers)), active, self.checked)
            return Tally.of(block.X, block.weight, found.label, centers)

        return rows.sum(of_block, centers, width=0 if is_unrolled(*centers.shape) else self.k)

    def _assign_all(self, rows: Rows, centers: Array, active: Array) -> tuple[Tally, Any]:
        return self.tally(rows, centers, active), None

    def _reassign(
        self, rows: Rows, state: State, centers: Array, active: Array
    ) -> tuple[Tally, Any]:
        return self._assign_all(rows, centers, active)

    def _reseed(self, rows: Rows, state: State, centers: Array, empty: Array) -> Array:
        """Put the empty clusters on the rows that are furthest from their centres."""

        def of_block(block: Block) -> Leaders:
            label = self._labels(block, state)
            distance = jnp.square(block.X - state.centers[label]).sum(1)
            return Leaders.of(jnp.where(block.weight > 0, distance, 0), block.X, self.k)

        furthest = self._noted(rows, state).fold(of_block, Leaders.merge, width=self.k)
        turn = jnp.maximum(jnp.cumsum(empty) - 1, 0)
        return jnp.where((empty & (furthest.score[turn] > 0))[:, None], furthest.X[turn], centers)

    def _noted(self, rows: Rows, state: State) -> Rows:
        return rows if state.bounds is None else rows.noting(state.bounds.label)

    def _labels(self, block: Block, state: State) -> Array:
        if block.notes is not None:
            return block.notes
        return nearest(block.X, state.centers, state.active, self.checked, unroll=False).label


@pytree
class PrunedLloyd(Lloyd):
    """The same iterates, from only the rows whose label the last moves have put in doubt."""

    def conclude(self, rows: Rows, state: State) -> State:
        tally = _recount(rows, state.bounds.label, state.centers)  # type: ignore[union-attr]
        return state._replace(tally=tally, objective=_distortion(tally), bounds=None)

    def lanes_at_once(self, rows: Rows, lanes: int) -> int:
        return 1  # each restart gathers its own rows

    def _assign_all(self, rows: Rows, centers: Array, active: Array) -> tuple[Tally, Bounds]:
        def of_block(block: Block) -> Any:
            found = nearest(block.X, centers, active, self.checked)
            return (found.label, _slack(found, block)), Tally.of(
                block.X, block.weight, found.label, centers
            )

        (label, slack), tally = rows.map_and_sum(of_block, width=self.k)
        return tally, Bounds(label, slack, _sizes(tally))

    def _reassign(
        self, rows: Rows, state: State, centers: Array, active: Array
    ) -> tuple[Tally, Bounds]:
        assert state.bounds is not None
        before, slack, peak = state.bounds
        step = centers - state.centers
        travel = jnp.sqrt(jnp.square(step).sum(1))
        longest = lax.top_k(jnp.append(travel, 0), 2)[0]
        slack -= (travel + jnp.where(travel == longest[0], longest[1], longest[0]))[before]

        def look_again(
            block: Block, places: Array, carry: tuple[Array, Array]
        ) -> tuple[Array, Array]:
            found = nearest(block.X, centers, active, self.checked)
            news = (found.label, _slack(found, block))
            return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), carry, news)

        def transfer(block: Block, _: Array, change: Tally) -> Tally:
            left, joined = (
                Tally.of(block.X, block.weight, label, centers) for label in block.notes
            )
            return jax.tree.map(lambda total, out, into: total + (into - out), change, left, joined)

        size = max(64, min(2048, 2**18 // (self.k + rows.n_features)))
        label, slack = rows.visit(slack <= 0, look_again, (before, slack), size)
        nothing = jax.tree.map(jnp.zeros_like, state.tally)
        change = rows.noting((before, label)).visit(label != before, transfer, nothing, size // 4)
        tally = jax.tree.map(jnp.add, state.tally.after_moving(step), rows.across_devices(change))

        def recount(_: tuple[Tally, Array]) -> tuple[Tally, Array]:
            exact = _recount(rows, label, centers)
            return exact, _sizes(exact)

        peak = jnp.maximum(peak, _sizes(tally))
        tally, peak = repair(
            (_STALE_SHRINKAGE * _sizes(tally) < peak).any(), recount, (tally, peak)
        )
        return tally, Bounds(label, slack, peak)


def choose_solver(rows: Rows, k: int) -> type[Lloyd]:
    """Bounds pay on a CPU, once a row's distances cost more than keeping its books."""
    large = rows.size * (rows.n_features + k) >= _MIN_PRUNED_CELLS
    return (
        PrunedLloyd
        if hardware.on_cpu() and large and not is_unrolled(k, rows.n_features)
        else Lloyd
    )


def _recount(rows: Rows, label: Array, centers: Array) -> Tally:
    return rows.noting(label).sum(
        lambda block: Tally.of(block.X, block.weight, block.notes, centers)
    )


def _slack(found: Nearest, block: Block) -> Array:
    gap = jnp.sqrt(jnp.maximum(found.second - found.error, 0)) - jnp.sqrt(found.first + found.error)
    return jnp.where(block.weight > 0, gap, jnp.inf)


def _sizes(tally: Tally) -> Array:
    return jnp.append(tally.mass, tally.scatter.sum())


def _distortion(tally: Tally) -> Array:
    return tally.scatter.sum() / tally.mass.sum()
