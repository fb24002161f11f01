"""Projected gradient steps on a working set, which move all of its rows at once.

An accelerator takes as long over a step of SMO, which moves two, and SMO needs ten to a hundred
times as many. The lengths are Barzilai and Borwein's, as in GPDT (Serafini et al. 2005).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import select

_MAX_STEPS = 128


class _Ascent(NamedTuple):
    beta: Float[Array, " n"]
    g: Float[Array, " n"]
    gain: Float[Array, ""]  # of the dual, since the start
    length: Float[Array, ""]
    n_iter: Int[Array, ""]
    running: Bool[Array, ""]


def extremes(beta: Array, g: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The largest g of a row that could rise, and the least of one that could fall."""
    return jnp.where(beta < high, g, -jnp.inf).max(), jnp.where(beta > low, g, jnp.inf).min()


def ascend(
    K: Array, beta: Array, g: Array, low: Array, high: Array, enough: Array
) -> tuple[Array, Array]:
    """β and g, no worse than before, and usually with no violation above `enough`."""
    unit = 1 / jnp.maximum(jnp.abs(jnp.diag(K)).max(), 1e-30)

    def step(old: _Ascent) -> _Ascent:
        beta, g, gain, length, n_iter, _ = old
        top, bottom = extremes(beta, g, low, high)
        centred = g - (top + bottom) / 2  # the bias would cancel in the projection
        move = _projection(length * centred, low - beta, high - beta)
        change = (K * move[None]).sum(1)
        slope, curvature = (centred * move).sum(), (move * change).sum()
        # A whole step lands rows on their bounds. It may overshoot, but not undo all the gain.
        share = jnp.where(gain + slope >= curvature / 2, 1, slope / curvature)
        taken = share * move
        beta = jnp.where(
            taken <= low - beta, low, jnp.where(taken >= high - beta, high, beta + taken)
        )
        g -= share * change
        new = _Ascent(
            beta, g, gain + share * (slope - share * curvature / 2),
            jnp.clip(_next_length(move, change, curvature), 1e-6 * unit, 1e6 * unit), n_iter + 1,
            (jnp.subtract(*extremes(beta, g, low, high)) > enough) & (n_iter + 1 < _MAX_STEPS),
        )  # fmt: skip
        balanced = jnp.abs(move.sum()) <= 16 * epsilon() * jnp.abs(move).sum()
        return select(balanced & (slope > 0), new, old._replace(running=new.running & False))

    violation = jnp.subtract(*extremes(beta, g, low, high))
    start = _Ascent(beta, g, jnp.zeros_like(violation), unit, jnp.int32(0), violation > enough)
    return lax.while_loop(lambda state: state.running, step, start)[:2]


def _projection(point: Array, low: Array, high: Array) -> Array:
    """The nearest point within the bounds that adds up to 0.

    It is `point` less a constant, clipped. Their sum is linear between the constants at which a
    row meets a bound, and all of those are tried at once.
    """
    shifts = jnp.concatenate([point - low, point - high])
    sums = jnp.clip(point[None] - shifts[:, None], low[None], high[None]).sum(1)
    left = jnp.where(sums >= 0, shifts, -jnp.inf).max()
    right = jnp.where(sums < 0, shifts, shifts.max()).min()
    between = point - (left + right) / 2
    inside, nearly = (low < between) & (between < high), jnp.clip(between, low, high)
    for _ in range(2):  # the second takes out the rounding of the first
        nearly -= inside * (nearly.sum() / jnp.maximum(inside.sum(), 1))
    return jnp.clip(nearly, low, high)


def _next_length(move: Array, change: Array, curvature: Array) -> Array:
    """The long one of the two, unless they differ much (Zhou, Gao and Dai 2006)."""
    moved = move != 0
    along = jnp.where(moved, change - change.mean(where=moved), 0)
    long, short = (move * move).sum() / curvature, curvature / (along * along).sum()
    return jnp.where(curvature > 0, jnp.where(2 * short < long, short, long), jnp.inf)
