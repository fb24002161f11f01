"""Keeping a code such as 99999999, or a heavy tail, from setting a network's scales.

Divided by a deviation that a few far values set, a column's ordinary values would all be alike.
So such a column's tails are compressed first, by a straight line that keeps far values apart.
"""

import dataclasses
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxclassic._backend import hardware, processes
from jaxclassic._backend.stages import compiled
from jaxclassic._base.info import Info
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.pytree import is_traced, opaque
from jaxclassic._base.status import Status
from jaxclassic._data.boundary import Data, rows_on_host
from jaxclassic._data.rows import Block, Rows
from jaxclassic.mlp.model import MLPRegressor, Network, Tails

_SAMPLE = 127  # rows
_FAR = 4  # a scale of this many ordinary deviations was set by far values
_TAIL = 3  # ordinary deviations from the centre
_NORMAL_MEDIAN, _NORMAL_TOP_DECILE = 0.6745, 1.6449  # of a standard normal's absolute value


class Ordinary(NamedTuple):
    """What each column's distinct values are like, so that a code counts only once."""

    centre: Float[Array, " d"]
    deviation: Float[Array, " d"]  # 0 if the sample shows fewer than three values
    share: Float[Array, " d"]  # of the sample, that is distinct

    @staticmethod
    def of(xp: ModuleType, values: Any, live: Any) -> "Ordinary":
        last = np.finfo(values.dtype).max
        ordered = xp.sort(xp.where(live[:, None], values / 2, last), 0)  # halves cannot overflow
        distinct = (ordered != xp.roll(ordered, 1, 0)) & (ordered < last)
        below = xp.cumsum(distinct, 0)
        count = below[-1]
        centre = xp.where(2 * below >= count[None], ordered, last).min(0)
        offsets = xp.sort(xp.where(distinct, abs(ordered - centre[None]), last), 0)
        # Not the median: beside one tight cluster, the other measurements would all be far.
        rank = xp.minimum(9 * count // 10, count - 2)
        decile = xp.where(rank > 0, xp.take_along_axis(offsets, rank.clip(0)[None], 0)[0], 0)
        share = (xp.maximum(count, 1) / len(values)).astype(values.dtype)
        return Ordinary(2 * centre, decile * (2 / _NORMAL_TOP_DECILE), share)

    def is_exceeded_by(self, scale: Array, times: float = _FAR) -> Bool[Array, " d"]:
        """A few distinct values say little of a column's range, so those need a wider margin."""
        return (self.deviation > 0) & (scale > times * (1 + 1 / self.share) / 2 * self.deviation)


class Sample(NamedTuple):
    """Evenly spaced rows of positive weight, from every process, and what they show."""

    X: Float[Array, "n d"]
    y: Array
    live: Bool[Array, " n"]
    inputs: Ordinary
    targets: Ordinary | None

    @staticmethod
    def of(data: Data) -> "Sample":
        """With NumPy where the rows are concrete, since XLA is slow to sort and to compile that."""
        rows = data.rows
        if is_traced(rows):
            return _traced_sample(jax.lax.stop_gradient(rows))
        indices = _indices(np, np.asarray(rows.weight))
        parts = [np.asarray(hardware.in_place(x)[indices]) for x in (rows.y, rows.weight)]
        parts.insert(0, rows_on_host(rows, indices))
        if processes.are_several(data.devices):
            shares = processes.gather(data.devices, [part.tolist() for part in parts])
            parts = [
                np.concatenate(each).astype(own.dtype)
                for own, *each in zip(parts, *shares, strict=True)
            ]
        return _described(np, *parts)


def with_tails(model: Network, rows: Rows, sample: Sample) -> Network:
    """`model`, with flatter tails and a new scale for the columns that far values had scaled."""
    far = sample.inputs.is_exceeded_by(model.scale)
    if isinstance(model, MLPRegressor) and sample.targets is not None:
        # Where far inputs explain far targets, those are most of the squared error.
        heavy = sample.targets.is_exceeded_by(model.target_scale, _FAR / 2)
        far &= ~(heavy[None] & (jnp.abs(_correlations(model, rows)) > 0.1)).any(1)
    middle, deviation = sample.inputs.centre, sample.inputs.deviation
    slope = jnp.where(far, deviation / model.scale, 1)
    tails = Tails(middle - _TAIL * deviation, middle + _TAIL * deviation, slope)
    # In ordinary deviations, so that the squares are safe.
    Z = (tails.flattened(sample.X) - middle[None]) / jnp.where(far, deviation, 1)[None]
    mean, spread = Z.mean(0, where=sample.live[:, None]), Z.std(0, where=sample.live[:, None])
    centre = jnp.where(far, middle + mean * deviation, model.centre)
    scale = jnp.where(far, spread * deviation, model.scale)
    return dataclasses.replace(model, centre=centre, scale=scale, tails=tails)


def checking_ordinary_rows(info: Info, model: MLPRegressor, sample: Sample) -> Info:
    """`info`, with a warning if far targets have left the ordinary rows fitted poorly."""
    assert sample.targets is not None
    errors = jnp.abs(model._offsets(sample.X).reshape(sample.y.shape) - sample.y)
    # Errors with half the targets' deviation would put half of the rows beyond this.
    missed = sample.live[:, None] & (errors > _NORMAL_MEDIAN / 2 * sample.targets.deviation[None])
    poor = 2 * missed.sum(0) > sample.live.sum()
    misled = (sample.targets.is_exceeded_by(model.target_scale) & poor).any()
    usable = info.code <= Status.STALLED
    return dataclasses.replace(info, code=jnp.where(misled & usable, Status.FAR_TARGETS, info.code))


def _indices(xp: ModuleType, weight: AnyArray) -> Any:
    seen = xp.cumsum(weight > 0)
    whole, part, steps = seen[-1] // _SAMPLE, seen[-1] % _SAMPLE, xp.arange(_SAMPLE)
    indices = xp.searchsorted(seen, steps * whole + steps * part // _SAMPLE + 1)
    return xp.minimum(indices, len(weight) - 1)


def _described(xp: ModuleType, X: Any, y: Any, weight: Any) -> Sample:
    live = weight > 0
    targets = Ordinary.of(xp, y, live) if y.ndim == 2 else None
    return Sample(X, y, live, Ordinary.of(xp, X, live), targets)


@compiled()
def _traced_sample(rows: Rows) -> Sample:
    parts = rows.merge_devices(
        rows.take(_indices(jnp, opaque(rows.weight)))[:3],
        lambda a, b: jax.tree.map(lambda *pair: jnp.concatenate(pair), a, b),
    )
    return _described(jnp, *parts)


def _correlations(model: MLPRegressor, rows: Rows) -> Float[Array, "d t"]:
    def of_block(block: Block) -> Array:
        targets = (block.y - model.target_centre[None]) / model.target_scale[None]
        inputs = (block.X - model.centre[None]) / model.scale[None]
        return inputs.T @ (block.weight[:, None] * targets)

    return rows.sum(of_block) / rows.total_weight()
