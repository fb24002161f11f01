"""The point that data is measured from, so that a large offset costs no digits.

It is a median of a few rows. Unlike a mean, that ignores outliers, keeps integers whole and makes a
constant column exactly 0. But the median may be a sentinel such as 99999999, and subtracting that
would round the ordinary values away. So a column whose median is far from zero is searched for
values nearer to zero, and is measured from those if it has any.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float
from numpy.typing import NDArray

from jaxclassic._backend import hardware, processes
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import is_traced, pytree, repair, static, stored_as
from jaxclassic._data.tables import Columns, Table

Counted = NDArray[np.floating] | NDArray[np.bool_] | None  # weights, or whether each is positive

_SAMPLE = 15  # evenly spaced rows
_FAR = 16  # median absolute deviations from zero; nearer than this, a shift saves few digits
_MOST_SENTINELS = 3  # far values of more kinds than this are measurements
_CHUNK_CELLS = 2**17


@stored_as("Origin")
@pytree
class Origin:
    """A point as the sum of two floats: one float32 is 128 s away from a timestamp."""

    coarse: Float[Array, " d"]
    fine: Float[Array, " d"]
    names: Columns = static(default=None)  # only that of several targets from a frame has them

    @staticmethod
    def near(point: NDArray[Any]) -> "Origin":
        """Round a host point to the working dtype."""
        with np.errstate(over="ignore"):
            coarse = coarse_part(np, point.astype(working_dtype()))
            coarse[~np.isfinite(coarse)] = 0  # left for the check of the rows to name
            fine = (point - coarse).astype(coarse.dtype)
        fine[~np.isfinite(fine)] = 0
        return Origin(coarse, fine)

    def on_host(self) -> NDArray[np.floating]:
        """The point, in the narrowest dtype that holds it."""
        coarse, fine = np.asarray(self.coarse), np.asarray(self.fine)
        return coarse.astype(np.float64) + fine if fine.any() else coarse

    def subtract_from(self, X: Array) -> Array:
        """Traced rows, measured from here."""
        coarse, fine = lax.stop_gradient((self.coarse, self.fine))
        if jnp.issubdtype(X.dtype, jnp.integer) and X.dtype.itemsize >= 4:
            # A cast would round off the low bits, so they travel apart.
            low = X & 255
            high = (X - low).astype(coarse.dtype)
            return (high - coarse[None]) + (low.astype(coarse.dtype) - fine[None])
        return (X.astype(coarse.dtype) - coarse[None]) - fine[None]

    def measure(self, points: Any) -> Array:
        """A few points from here. Concrete ones are subtracted before they are rounded."""
        if is_traced(points):
            return self.subtract_from(points)
        if is_traced(self):
            nearby = origin_of_points(points)
            return nearby.measure(points) + nearby.minus(self)[None]
        return jax.device_put((points - self.on_host()[None]).astype(working_dtype()))

    def add_to(self, points: Float[Array, "... n d"]) -> Float[Array, "... n d"]:
        """Points in the user's coordinates."""
        coarse, fine = lax.stop_gradient((self.coarse, self.fine))
        return (points + fine[..., None, :]) + coarse[..., None, :]

    def minus(self, other: "Origin | None") -> Float[Array, " d"]:
        """The step from `other`, or from zero, to here."""
        if other is None:
            return lax.stop_gradient(self.coarse + self.fine)
        return lax.stop_gradient((self.coarse - other.coarse) + (self.fine - other.fine))


def bias_from_zero(intercept: Array, weights: Array, origin: Origin | None) -> Array:
    """A linear function's value at x = 0, from its `intercept` at the origin. It may be a batch."""
    if origin is None:
        return intercept
    point = origin.minus(None)
    if weights.ndim == point.ndim:
        return intercept - (point * weights).sum(-1)
    return intercept - (point[..., None] * weights).sum(-2)


def origin_of_points(points: Any) -> Origin:
    """An origin among a model's given points."""
    if is_traced(points):
        return traced_origin(points, None)
    points = np.asarray(points)
    return host_origin(Table(points.shape, points.__getitem__), None)


def host_origin(
    table: Table, weight: Counted, only_far: bool = False, devices: object = None
) -> Origin:
    """The origin for concrete rows, from those with a positive weight.

    With `only_far`, a column that lies near zero is not shifted, so a small bias keeps its digits.
    """
    sample = spaced_rows(table, weight, devices)
    return origin_from(sample, lambda: [(0, table)], weight, only_far, devices)


def spaced_rows(table: Table, weight: Counted, devices: object) -> NDArray[np.floating]:
    """The sample, which is the same in every process."""
    live = None if weight is None else np.flatnonzero(weight)
    n_live = table.shape[0] if live is None else len(live)
    before, total = processes.count_before(devices, n_live)
    if not total:
        raise InputError("There are no rows with a positive weight.")
    picks = _ranks(np, total)
    if total > n_live:
        picks = picks[(picks >= before) & (picks < before + n_live)] - before
    sample = table.take(picks if live is None else live[picks]).astype(np.float64)
    if processes.are_several(devices):
        sample = np.array(
            [row for own in processes.gather(devices, sample.tolist()) for row in own]
        )
    return sample


def origin_from(
    sample: NDArray[np.floating],
    passing: Callable[[], Iterable[tuple[int, Table]]],
    weight: Counted,
    only_far: bool,
    devices: object,
) -> Origin:
    """`host_origin` of the rows that `passing` yields in batches."""
    with np.errstate(invalid="ignore", over="ignore"):
        guess = _guess(np, sample, sample)
        point = guess.point
        if only_far:
            point[~guess.far & (np.abs(point) < sample.max(0) - sample.min(0))] = 0
        if (far := np.nonzero(guess.far)[0]).size:
            chunks = live_chunks(passing(), weight, far)
            small = _search(chunks, point[far], devices)
            point[far] = _safe_point(np, point[far], guess.sentinels[far], small)
    return Origin.near(point)


def traced_origin(X: Array, live: Bool[Array, " m"] | None) -> Origin:
    """The same for traced rows."""
    X, dtype = lax.stop_gradient(X), working_dtype()
    live = None if live is None else shared_by_batch(live, X)
    sample = traced_sample(X, live)
    guess = _guess(jnp, sample.astype(dtype), sample)

    size = min(len(X), max(1, hardware.block_cells() // 16 // X.shape[1]))

    def search_chunk(found: _SmallValues, start: Array) -> tuple[_SmallValues, None]:
        rows = lax.dynamic_slice_in_dim(X, start, size).astype(dtype)  # the last may overlap
        if live is not None:
            counted = lax.dynamic_slice_in_dim(live, start, size)
            rows = jnp.where(counted[:, None], rows, guess.point[None])
        return _merged(jnp, found, _small_values(jnp, rows, guess.point)), None

    def searched(_: Array) -> Array:
        none = _small_values(jnp, guess.point[None], guess.point)
        small = lax.scan(search_chunk, none, jnp.arange(0, len(X), size))[0]
        safe = _safe_point(jnp, guess.point, guess.sentinels, small)
        return jnp.where(guess.far, safe, guess.point).astype(dtype)

    point = repair(jnp.any(guess.far), searched, guess.point)
    point = jnp.where(jnp.isfinite(point), point, 0)
    coarse = coarse_part(jnp, point)
    return Origin(coarse, point - coarse)


def traced_sample(X: Array, live: Bool[Array, " m"] | None) -> Array:
    """`spaced_rows` of traced ones."""
    if live is None:
        return X[_ranks(np, len(X))]
    seen = jnp.cumsum(live)
    return X[jnp.searchsorted(seen, _ranks(jnp, seen[-1]) + 1, method="compare_all")]


def coarse_part(xp: ModuleType, point: AnyArray) -> Any:
    """What float32 holds, so that a float64 origin keeps its digits when `jit` rounds it."""
    if point.dtype == np.float32:
        return point
    rounded = point.astype(np.float32) if xp is np else lax.reduce_precision(point, 8, 23)
    return xp.where(xp.isfinite(rounded), rounded, point)


# The rule is written once, for NumPy and for JAX as `xp`. Every field has a value for each column.


class _Guess(NamedTuple):
    """What the sample says."""

    point: Any
    far: AnyArray  # the point stands only if the other rows allow it
    sentinels: AnyArray  # the far values are of so few kinds that their digits mean nothing


class _SmallValues(NamedTuple):
    """The values that are nearer to zero than to the point, which subtracting it would round."""

    coded: Any  # some are 0 or -1, the usual codes for a missing timestamp or coordinate
    low: AnyArray  # the range of the others, which is empty if there are none
    high: AnyArray


def _guess(xp: ModuleType, sample: Any, unrounded: AnyArray) -> _Guess:
    if xp is np:  # comparing every pair would be most of the time of a wide fit
        sample, middle = np.sort(sample, axis=0), _SAMPLE // 2
        median, repeated = sample[middle], xp.zeros(sample.shape, bool)
        repeated[1:] = sample[1:] == sample[:-1]
        deviation = np.maximum(median - sample[: middle + 1], sample[middle:] - median).min(0)
    else:
        median, earlier = _median(sample), np.tri(_SAMPLE, k=-1, dtype=bool)[:, :, None]
        repeated = ((unrounded[:, None] == unrounded[None]) & earlier).any(1)
        deviation = _median(xp.abs(sample - median[None]))
    size = xp.abs(median)
    far = size > _FAR * deviation
    # Near zero a shift only centres, and is left out at any sign of sentinels or of tiny values.
    doubtful = repeated.any(0) | (xp.abs(sample).min(0) < size / _FAR**2)
    if xp is np and not far.any():
        return _Guess(np.where(doubtful, 0, median), far, far)
    small = _is_small(sample, median)
    sentinels = (~repeated & ~small).sum(0) <= _MOST_SENTINELS
    plain = xp.where(far, sentinels & (small & _is_code(sample)).any(0), doubtful)
    return _Guess(xp.where(plain, 0, median), far & ~plain, sentinels)


def _safe_point(xp: ModuleType, point: AnyArray, sentinels: AnyArray, small: _SmallValues) -> Any:
    # Among measurements, one small value is another code. Two are measurements themselves.
    measured = xp.where(sentinels, small.low <= small.high, small.low < small.high)
    nearest_zero = xp.minimum(xp.maximum(0, small.low), small.high)
    return xp.where(sentinels & small.coded, 0, xp.where(measured, nearest_zero, point))


def _is_small(X: Any, point: Any) -> AnyArray:
    return abs(X) < abs(point[None]) / 2


def _is_code(X: AnyArray) -> AnyArray:
    return (X == 0) | (X == -1)


def _small_values(xp: ModuleType, X: AnyArray, point: AnyArray) -> _SmallValues:
    small, code = _is_small(X, point), _is_code(X)
    return _SmallValues(
        (small & code).any(0),
        xp.where(small & ~code, X, xp.inf).min(0, initial=xp.inf),
        xp.where(small & ~code, X, -xp.inf).max(0, initial=-xp.inf),
    )


def _merged(xp: ModuleType, a: _SmallValues, b: _SmallValues) -> _SmallValues:
    return _SmallValues(a.coded | b.coded, xp.minimum(a.low, b.low), xp.maximum(a.high, b.high))


def _median(sample: Array) -> Array:
    at_most = (sample[:, None] >= sample[None]).sum(1)  # a sort is slow under vmap
    return jnp.where(at_most > _SAMPLE // 2, sample, jnp.inf).min(0)


def live_chunks(
    batches: Iterable[tuple[int, Table]],
    weight: Counted,
    columns: NDArray[np.intp],
) -> Iterator[NDArray[Any]]:
    for first, table in batches:
        n_rows, width = table.shape
        step = max(1, _CHUNK_CELLS // min(width, 8 * len(columns)))
        for start in range(0, n_rows, step):
            chunk = table.take(slice(start, min(start + step, n_rows)))
            chunk = chunk if len(columns) == width else chunk[:, columns]
            yield chunk if weight is None else chunk[weight[first + start :][: len(chunk)] > 0]


def _search(
    chunks: Iterable[NDArray[Any]], point: NDArray[np.floating], devices: object
) -> _SmallValues:
    """The small values in the chunks of every process."""
    merge = functools.partial(_merged, np)
    found = _small_values(np, point[None], point)
    for chunk in chunks:
        values = chunk.astype(np.result_type(chunk, np.float32), copy=False)
        if (small := _is_small(values, point.astype(values.dtype))).any():
            found = merge(found, _small_values(np, chunk[small.any(1)].astype(float), point))
    gathered = processes.gather(devices, [part.tolist() for part in found])
    return functools.reduce(merge, (_SmallValues(*map(np.array, own)) for own in gathered))


def _ranks(xp: ModuleType, n_rows: int | Array) -> Any:
    whole, part = n_rows // _SAMPLE, n_rows % _SAMPLE
    steps = xp.arange(_SAMPLE)
    return steps * whole + whole // 2 + steps * part // _SAMPLE


@jax.custom_batching.custom_vmap
def shared_by_batch(live: Array, X: Array) -> Array:
    """`live`, merged over a `vmap` that shares X, so that folds share one shifted copy."""
    return live


@shared_by_batch.def_vmap
def _(size: int, batched: list[bool], live: Array, X: Array) -> tuple[Array, bool]:
    if batched[1] or not batched[0]:
        return live, batched[0]
    return shared_by_batch(live.any(0), X), False
