"""Working-set SMO on the dual, after ThunderSVM (Wen et al. 2018), with LIBSVM's choice of pairs.

With β = y α and g = y - Kβ, the optimum has no row that could rise with a larger g than one that
could fall. A round solves a working set of rows, and then updates every g. The classifiers of a
multi-class machine are solved in turn: each on its own two classes' rows if those are a small part
of all, and otherwise sharing one cache of kernel rows.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic import kernels
from jaxclassic._backend import hardware
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, repair, select, static
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data.padding import pad_rows
from jaxclassic._data.rows import Block, Rows
from jaxclassic._exec.loop import OneStart
from jaxclassic._linalg.maxima import argmax
from jaxclassic.svm.kernel_rows import (
    WHOLE_ROWS,
    Cache,
    KernelMatrix,
    kernel_times,
    new_cache,
)
from jaxclassic.svm.pairs import as_rows, rows_of_pair
from jaxclassic.svm.projected import ascend, extremes
from jaxclassic.svm.sparse import SparseKernel


class Dual(NamedTuple):
    """The classifier in hand."""

    beta: Float[Array, " m"]
    g: Float[Array, " m"]
    recent: Int[Array, " half"]  # the newer half of the last working set
    corner: Float[Array, "half half"]  # their kernel
    rounds: Int[Array, ""]


class Progress(NamedTuple):
    dual: Dual
    own: Block | None  # the rows of the classifier in hand, if it does not use them all
    cache: Cache | None
    current: Int[Array, ""]
    coefficients: Float[Array, "p m"]
    intercept: Float[Array, " p"]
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
    pair_size: int | None = static()
    gives_up: bool = static()  # whether a classifier that is not solved ends the fit
    matrix: KernelMatrix | None
    lengths: Float[Array, " m"] | None  # squared, of sparse rows

    def init(self, rows: Rows, start: Array) -> Progress:
        (rows, sparse), p, zero = self._reading(rows), len(self.signs), jnp.int32(0)
        own = None if self.pair_size is None else self._own_rows(rows, zero)
        seen = as_rows(own, rows)
        cache = new_cache(self.kernel, seen) if sparse is None else sparse.new_cache()
        return Progress(
            self._fresh(seen, zero), own, cache, zero,
            jnp.zeros((p, rows.size)), jnp.zeros(p), jnp.zeros(p), zero > 0, jnp.zeros(()),
            flag(False, 0, RUNNING),
        )  # fmt: skip

    def step(self, rows: Rows, state: Progress) -> Progress:
        rows, sparse = self._reading(rows)
        own, seen = state.own, as_rows(state.own, rows)
        y = self.signs[state.current][seen.y]
        low, high = (self.C * seen.weight * bound(y, 0) for bound in (jnp.minimum, jnp.maximum))
        dual, K, cache = self._round(seen, state.dual, low, high, state.cache, sparse)
        beta, (top, bottom) = dual.beta, extremes(dual.beta, dual.g, low, high)
        rounding_error = epsilon() * jnp.linalg.norm(beta) * jnp.abs(K).max()
        optimal = top - bottom <= jnp.maximum(self.tol, rounding_error)
        ended = optimal | (dual.rounds >= self.max_rounds)
        doubtful = state.doubtful | (
            ended & ~(optimal & (rounding_error <= jnp.maximum(self.tol, 0.02)))
        )
        slot = state.current if own is None else (state.current, own.number)
        coefficients = state.coefficients.at[slot].set(beta, mode="drop")
        intercept = state.intercept.at[state.current].set(_intercept(dual, low, high))
        values = state.values.at[state.current].set((beta * (y + dual.g)).sum() / 2 + 0 * K.sum())
        index = state.current + ended
        if own is not None:
            own = repair(ended, lambda _: self._own_rows(rows, index), own)
            cache = cache and cache.emptied(ended & (sparse is None))
        dual = select(ended, self._fresh(as_rows(own, rows), index), dual)
        running = (index < len(self.signs)) & ~(doubtful & self.gives_up)
        status = flag(running, RUNNING, flag(doubtful, Status.BADLY_SCALED))
        return Progress(
            dual, own, cache, index, coefficients, intercept, values, doubtful, values.sum(), status
        )

    def conclude(self, rows: Rows, state: Progress) -> Progress:
        return state._replace(own=None, cache=None)

    def _reading(self, rows: Rows) -> tuple[Rows, SparseKernel | None]:
        """Where the kernel's values are looked up, a row is only its index."""
        indices = dataclasses.replace(rows, X=jnp.arange(rows.size, dtype=jnp.int32)[:, None])
        if self.lengths is None:
            return rows if self.matrix is None else indices, None
        return indices, SparseKernel(self.kernel, dataclasses.replace(rows.X, lengths=self.lengths))

    def _own_rows(self, rows: Rows, index: Array) -> Block:
        assert self.pair_size is not None
        return rows_of_pair(rows, self.signs[index], self.pair_size)

    def _fresh(self, rows: Rows, index: Array) -> Dual:
        y, half = self.signs[index][rows.y], _set_size() // 2 * (rows.size > WHOLE_ROWS)
        empty = jnp.full(half, rows.size, jnp.int32)
        return Dual(jnp.zeros_like(y), y, empty, jnp.zeros((half, half)), jnp.int32(0))

    def _round(
        self,
        rows: Rows,
        dual: Dual,
        low: Array,
        high: Array,
        cache: Cache | None,
        sparse: SparseKernel | None,
    ) -> tuple[Dual, Array, Cache | None]:
        """The dual after one working set is solved, that set's kernel, and the cache."""
        chosen, half = _working_set(dual, low, high), len(dual.recent)
        beta, g, own_low, own_high = (
            jnp.take(x, chosen, mode="fill", fill_value=0) for x in (dual.beta, dual.g, low, high)
        )
        X, known = rows.take(chosen).X, None
        if sparse is not None and cache is not None:
            known, cache = sparse.rows(X[:, 0], own_low < own_high, rows.X[:, 0], cache)
        elif isinstance(self.kernel, kernels.Precomputed):
            known = X
        if known is not None:
            new = jnp.take(known[half:], chosen, 1, mode="clip")
        else:
            new = (self.matrix or self.kernel)._matrix(X[half:], X)
        K = jnp.block([[dual.corner, new[:, :half].T], [new]])
        K = jnp.where((own_low < own_high)[:, None] & (own_low < own_high)[None], K, 0)
        solved = _solve_set(K, beta, g, own_low, own_high, self.tol, whole=not half)
        if not half:
            g -= (K * (solved - beta)[None]).sum(1)
            return dual._replace(beta=solved, g=g, rounds=dual.rounds + 1), K, cache
        if known is None:
            change, cache = kernel_times(self.kernel, rows, chosen, solved - beta, cache)
        else:
            change = pad_rows((solved - beta) @ known, rows.size)
        kept = slice(len(chosen) - half, None)
        beta = dual.beta.at[chosen].set(solved, mode="drop")
        g = dual.g - jnp.where(low < high, change, 0)
        return Dual(beta, g, chosen[kept], K[kept, kept], dual.rounds + 1), K, cache


def _intercept(dual: Dual, low: Array, high: Array) -> Array:
    """The bias: the mean g of the rows on the margin or, with none, midway between the rest."""
    free = (low < dual.beta) & (dual.beta < high)
    top, bottom = extremes(dual.beta, dual.g, low, high)
    ends = jnp.where(top > -jnp.inf, top, bottom) + jnp.where(bottom < jnp.inf, bottom, top)
    midway = jnp.nan_to_num(ends / 2, posinf=0, neginf=0)
    return jnp.where(free.any(), jnp.where(free, dual.g, 0).sum() / free.sum(), midway)


def _set_size() -> int:
    return hardware.tuning().smo_working_set


def _working_set(dual: Dual, low: Array, high: Array) -> Array:
    """The newer half of the last set, and the worst violators. Unused slots are out of range."""
    m = len(low)
    if m <= WHOLE_ROWS:
        return jnp.arange(m, dtype=jnp.int32)
    chosen = dual.recent
    for score in (
        jnp.where(dual.beta < high, dual.g, -jnp.inf),
        jnp.where(dual.beta > low, -dual.g, -jnp.inf),
    ):
        worst, indices = lax.top_k(score.at[chosen].set(-jnp.inf, mode="drop"), _set_size() // 4)
        chosen = jnp.concatenate([chosen, jnp.where(worst > -jnp.inf, indices, m)])
    return chosen


class _Pairs(NamedTuple):
    beta: Float[Array, " n"]
    g: Float[Array, " n"]
    n_iter: Int[Array, ""]
    violation: Float[Array, ""]


@jax.named_scope("pairs")
def _solve_set(
    K: Array, beta: Array, g: Array, low: Array, high: Array, tol: Array, whole: bool
) -> Array:
    """SMO with second-order choice of the pair (Fan, Chen and Lin 2005)."""
    diagonal = jnp.diag(K)
    floor = jnp.maximum(epsilon() * jnp.abs(diagonal).max(), 1e-30)
    # Any other rows will move the optimum, so a tenth of the way there is near enough.
    first = jnp.subtract(*extremes(beta, g, low, high))
    enough = jnp.maximum(tol / 2, first / (10_000 if whole else 10))
    if not hardware.tuning().scalar_loops:
        beta, g = ascend(K, beta, g, low, high, enough)
        first = jnp.subtract(*extremes(beta, g, low, high)) - enough

    def body(state: _Pairs) -> _Pairs:
        beta, g, n_iter, _ = state
        i = argmax(jnp.where(beta < high, g, -jnp.inf))

        def paired_with(j: Array | slice) -> tuple[Array, Array]:
            """The violation, if it is worth a step, and the curvature."""
            gap, curvature = g[i] - g[j], diagonal[i] + diagonal[j] - 2 * K[i, j]
            wanted = (beta[j] > low[j]) & (gap > enough)
            return jnp.where(wanted, gap, 0), jnp.maximum(curvature, floor)

        violation, curvature = paired_with(slice(None))
        violation, curvature = paired_with(j := argmax(violation * violation / curvature))
        up, down, index = high[i] - beta[i], beta[j] - low[j], jnp.arange(len(K), dtype=i.dtype)
        step = jnp.minimum(violation / curvature, jnp.minimum(up, down))
        beta = jnp.where(index == i, jnp.where(step == up, high, beta + step), beta)
        beta = jnp.where(index == j, jnp.where(step == down, low, beta - step), beta)
        return _Pairs(beta, g - step * (K[i] - K[j]), n_iter + 1, violation)

    def unsolved(state: _Pairs) -> Array:
        return (state.violation > 0) & (state.n_iter < 8 * len(K))

    return lax.while_loop(unsolved, body, _Pairs(beta, g, jnp.int32(0), first)).beta
