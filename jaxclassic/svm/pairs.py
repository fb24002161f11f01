"""One-vs-one classifiers, each fitted on a copy of its own two classes' rows."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxclassic import kernels
from jaxclassic._base.pytree import is_traced, pytree, static
from jaxclassic._data.rows import Block, Rows, padded_size
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec.loop import OneStart
from jaxclassic.svm.kernel_rows import is_cached
from jaxclassic.svm.primal import Newton, Primal

_FEW_ROWS = 256  # with fewer, pairs would save too little to repay another program
_PAIR_STEP = 128  # rows


def pair_size(kernel: kernels.Kernel, rows: Rows, n_classes: int) -> int | None:
    """Room for the rows of any two classes, if that costs less than sharing their kernel rows."""
    if is_traced(rows.y) or isinstance(kernel, kernels.Precomputed) or rows.size <= _FEW_ROWS:
        return None
    counted = None if is_traced(rows.weight) else np.asarray(rows.weight) > 0
    most = int(np.sort(np.bincount(rows.y, counted))[-2:].sum())
    size = min(padded_size(most), -(-most // _PAIR_STEP) * _PAIR_STEP)
    # A point may be a support vector against every other class, each time with a new kernel row.
    emptied = is_cached(kernel, rows) and not isinstance(rows.X, Sparse)
    repeated = emptied and (n_classes - 1) * size > 3 * rows.size
    return None if size > 0.6 * rows.size or repeated else size


def rows_of_pair(rows: Rows, signs: Float[Array, " classes"], size: int) -> Block:
    member = (signs[rows.y] != 0) & (rows.weight > 0)
    (indices,) = jnp.nonzero(member, size=size, fill_value=rows.size)
    block = rows.take(indices.astype(jnp.int32))
    return block._replace(weight=jnp.where(indices < rows.size, block.weight, 0))


def as_rows(own: Block | None, rows: Rows) -> Rows:
    return rows if own is None else dataclasses.replace(rows, X=own.X, y=own.y, weight=own.weight)


class _Pair(NamedTuple):
    newton: Newton
    own: Block
    objective: Float[Array, ""]
    status: Int[Array, ""]


@pytree
class PrimalInPairs(OneStart):
    primal: Primal
    size: int = static()

    def init(self, rows: Rows, signs: Array) -> _Pair:
        own = rows_of_pair(rows, signs, self.size)
        newton = self.primal.init(as_rows(own, rows), signs)
        return _Pair(newton, own, newton.objective, newton.status)

    def step(self, rows: Rows, state: _Pair) -> _Pair:
        newton = self.primal.step(as_rows(state.own, rows), state.newton)
        return _Pair(newton, state.own, newton.objective, newton.status)

    def conclude(self, rows: Rows, state: _Pair) -> Newton:
        alpha = jnp.zeros(rows.size).at[state.own.number].set(state.newton.alpha, mode="drop")
        return state.newton._replace(alpha=alpha, status=state.status)
