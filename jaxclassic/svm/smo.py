"""Working-set SMO on the dual, after ThunderSVM (Wen et al. 2018), with LIBSVM's choice of pairs.

With β = y α and g = y - Kβ, the optimum has no row that could rise with a larger g than one that
could fall. A round solves a working set of rows, and then updates every g. The classifiers of a
multi-class machine are solved in turn, and share the cache of kernel rows.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic import kernels
from jaxclassic._core import hardware
from jaxclassic._core.boundary import pad_rows
from jaxclassic._core.loop import OneStart
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import pytree, select, static
from jaxclassic._core.rows import Rows
from jaxclassic._core.status import RUNNING, Status, flag

_MAX_CACHE_CELLS = 2**28
_MIN_CACHED_FEATURES = 48  # below this, a kernel row is computed as quickly as it is read


class Cache(NamedTuple):
    """A ring of kernel rows."""

    rows: Float[Array, "slots m"]
    owner: Int[Array, " slots"]
    slot: Int[Array, " m"]  # where a row was last put; `owner` says whether it is still there
    next: Int[Array, ""]


class Dual(NamedTuple):
    """The classifier in hand."""

    beta: Float[Array, " m"]
    g: Float[Array, " m"]
    recent: Int[Array, " half"]  # the newer half of the last working set
    rounds: Int[Array, ""]


class Progress(NamedTuple):
    dual: Dual
    cache: Cache | None
    current: Int[Array, ""]
    coefficients: Float[Array, "p m"]
    level: Float[Array, " p"]
    values: Float[Array, " p"]
    doubtful: Bool[Array, ""]
    objective: Float[Array, ""]  # the dual's, which rises to the primal's
    status: Int[Array, ""]


@pytree
class Smo(OneStart):
    kernel: kernels.Kernel
    C: Float[Array, ""]
    tol: Float[Array, ""]
    signs: Float[Array, "p classes"]
    max_rounds: int = static()  # for each classifier

    def init(self, rows: Rows, start: Any) -> Progress:
        cache, p, zero = None, len(self.signs), jnp.int32(0)
        computed = not isinstance(self.kernel, kernels.Linear | kernels.Precomputed)
        if computed and rows.n_features >= _MIN_CACHED_FEATURES and rows.size > 1024:
            slots = max(min(rows.size * 3 // 4, _MAX_CACHE_CELLS // rows.size), _chunk(rows))
            cache = Cache(
                jnp.zeros((slots, rows.size)),
                jnp.full(slots, -1, jnp.int32),
                jnp.zeros(rows.size, jnp.int32),
                zero,
            )
        empty = jnp.zeros((p, rows.size)), jnp.zeros(p), jnp.zeros(p)
        return Progress(
            self._fresh(rows, zero),
            cache,
            zero,
            *empty,
            zero > 0,
            jnp.zeros(()),
            flag(False, 0, RUNNING),
        )

    def step(self, rows: Rows, state: Progress) -> Progress:
        dual, y = state.dual, self.signs[state.current][rows.y]
        low, high = (self.C * rows.weight * bound(y, 0) for bound in (jnp.minimum, jnp.maximum))
        chosen = _working_set(dual, low, high)
        beta, g, own_low, own_high = (
            jnp.take(x, chosen, mode="fill", fill_value=0) for x in (dual.beta, dual.g, low, high)
        )
        X = rows.take(chosen).X
        if isinstance(self.kernel, kernels.Precomputed):
            K = jnp.take(X, chosen, 1, mode="clip")
        else:
            K = self.kernel._matrix(X, X)
        K = jnp.where((own_low < own_high)[:, None] & (own_low < own_high)[None], K, 0)
        solved = _solve_set(K, beta, g, own_low, own_high, self.tol)
        change, cache = self._scores_of(rows, chosen, solved - beta, state.cache)
        beta, g = (
            dual.beta.at[chosen].set(solved, mode="drop"),
            dual.g - jnp.where(low < high, change, 0),
        )
        dual = Dual(beta, g, chosen[-len(dual.recent) :], dual.rounds + 1)

        top, bottom = (
            jnp.where(beta < high, g, -jnp.inf).max(),
            jnp.where(beta > low, g, jnp.inf).min(),
        )
        blur = epsilon() * jnp.linalg.norm(beta) * jnp.abs(K).max()
        optimal = top - bottom <= jnp.maximum(self.tol, blur)
        ended = optimal | (dual.rounds >= self.max_rounds)
        doubtful = state.doubtful | (ended & ~(optimal & (blur <= jnp.maximum(self.tol, 0.02))))
        free = (low < beta) & (beta < high)
        midway = (
            jnp.where(top > -jnp.inf, top, bottom) + jnp.where(bottom < jnp.inf, bottom, top)
        ) / 2
        level = jnp.where(
            free.any(),
            jnp.where(free, g, 0).sum() / free.sum(),
            jnp.nan_to_num(midway, posinf=0, neginf=0),
        )
        values = state.values.at[state.current].set((beta * (y + g)).sum() / 2 + 0 * K.sum())
        index = state.current + ended
        return Progress(
            select(ended, self._fresh(rows, index), dual), cache, index,
            state.coefficients.at[state.current].set(beta),
            state.level.at[state.current].set(level),
            values, doubtful, values.sum(),
            flag(index < len(self.signs), RUNNING, flag(doubtful, Status.BADLY_SCALED)),
        )  # fmt: skip

    def conclude(self, rows: Rows, state: Progress) -> Progress:
        return state._replace(cache=None)

    def _fresh(self, rows: Rows, index: Array) -> Dual:
        y, half = self.signs[index][rows.y], min(_set_size(), rows.size) // 2
        return Dual(jnp.zeros_like(y), y, jnp.full(half, rows.size, jnp.int32), jnp.int32(0))

    def _scores_of(self, rows: Rows, chosen: Array, step: Array, cache: Cache | None) -> Any:
        """K step, from only the kernel rows of the points that moved."""
        if isinstance(self.kernel, kernels.Linear):
            return rows.X @ (step @ rows.take(chosen).X), cache
        if isinstance(self.kernel, kernels.Precomputed):
            return pad_rows(step @ rows.take(chosen).X, rows.size), cache
        total, size = jnp.zeros(rows.size), min(_chunk(rows), len(chosen))
        missing = step != 0
        if cache is not None:
            slots = jnp.take(cache.slot, chosen, mode="clip")
            hit, held = missing & (cache.owner[slots] == chosen), cache.rows
            hits, missing = jnp.argsort(~hit), missing & ~hit
            places, moves = slots[hits], step[hits]
            total = lax.fori_loop(
                0, hit.sum(), lambda i, total: total + moves[i] * held[places[i]], total
            )
        order = jnp.argsort(~missing)
        queue, steps = (jnp.pad(x[order], (0, size)) for x in (chosen, jnp.where(missing, step, 0)))

        def compute(turn: Array, carry: Any) -> Any:
            places, moves = (lax.dynamic_slice_in_dim(x, turn * size, size) for x in (queue, steps))
            places = jnp.where(moves != 0, places, places[0])
            points, (total, cache) = rows.take(places).X, carry
            if cache is None:
                return total + rows.map(
                    lambda block: self.kernel._matrix(block.X, points) @ moves, width=4 * size
                ), None
            K = self.kernel._matrix(rows.X, points)
            start = jnp.where(cache.next + size > len(cache.owner), 0, cache.next)
            stored = lax.dynamic_update_slice_in_dim(cache.rows, K.T, start, 0)
            owner = lax.dynamic_update_slice_in_dim(
                cache.owner, jnp.where(moves != 0, places, -1), start, 0
            )
            slot = cache.slot.at[jnp.where(moves != 0, places, rows.size)].set(
                start + jnp.arange(size, dtype=jnp.int32), mode="drop"
            )
            return total + K @ moves, Cache(
                stored, owner, slot, start + (moves != 0).sum(dtype=jnp.int32)
            )

        # The hits are read before the ring is written, or XLA would copy it.
        turns = -(-missing.sum() // size) * (total[0] == total[0])
        return lax.fori_loop(0, turns, compute, (total, cache))


def _set_size() -> int:
    return 512 if hardware.on_cpu() else 1024


def _chunk(rows: Rows) -> int:
    return 32 if hardware.on_cpu() else min(256, rows.size)


def _working_set(dual: Dual, low: Array, high: Array) -> Array:
    """The newer half of the last set, and the worst violators. Unused places are out of range."""
    m = len(low)
    if m <= _set_size():
        return jnp.arange(m, dtype=jnp.int32)
    chosen = dual.recent
    for score in (
        jnp.where(dual.beta < high, dual.g, -jnp.inf),
        jnp.where(dual.beta > low, -dual.g, -jnp.inf),
    ):
        worst, places = lax.top_k(score.at[chosen].set(-jnp.inf, mode="drop"), _set_size() // 4)
        chosen = jnp.concatenate([chosen, jnp.where(worst > -jnp.inf, places, m)])
    return chosen


def _solve_set(K: Array, beta: Array, g: Array, low: Array, high: Array, tol: Array) -> Array:
    """SMO with second-order choice of the pair (Fan, Chen and Lin 2005)."""
    diagonal, place = jnp.diag(K), jnp.arange(len(K))

    def gap(beta: Array, g: Array) -> Array:
        return jnp.where(beta < high, g, -jnp.inf).max() - jnp.where(beta > low, g, jnp.inf).min()

    def turn(state: Any) -> Any:
        beta, g, turns, _ = state
        i = jnp.where(beta < high, g, -jnp.inf).argmax()
        lead = jnp.where(beta > low, jnp.maximum(g[i] - g, 0), 0)
        bend = jnp.maximum(diagonal[i] + diagonal - 2 * K[i], floor)
        j = (lead * lead / bend).argmax()
        up, down = high[i] - beta[i], beta[j] - low[j]
        step = jnp.minimum(lead[j] / bend[j], jnp.minimum(up, down))
        beta = jnp.where(place == i, jnp.where(step == up, high, beta + step), beta)
        beta = jnp.where(place == j, jnp.where(step == down, low, beta - step), beta)
        return beta, g - step * (K[i] - K[j]), turns + 1, lead.max()

    floor = jnp.maximum(epsilon() * jnp.abs(diagonal).max(), 1e-30)
    # The rest of the rows will move the optimum, so a tenth of the way there is near enough.
    first = gap(beta, g)
    enough = jnp.maximum(tol / 2, first / 10)
    return lax.while_loop(
        lambda s: (s[3] > enough) & (s[2] < 8 * len(K)), turn, (beta, g, 0, first)
    )[0]
