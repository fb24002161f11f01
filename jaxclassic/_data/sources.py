"""Rows that are not copied. A `Source` stands in for X, and gives the fold its blocks, shifted."""

import collections
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import DTypeLike, NDArray

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import HostWeights
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import pytree, static
from jaxclassic._data.batches import Batches
from jaxclassic._data.host_copy import ALIGNMENT, padded_copy, shift_into
from jaxclassic._data.origin import Origin

A = TypeVar("A")
R = TypeVar("R")

_AHEAD_BYTES = 2**26
_LEAST_COPIED = 16  # rows, which reach an aligned address however short they are
_CURSORS_PER_DEVICE = 3  # a program may run independent passes side by side


@pytree
class Source:
    shape: tuple[int, int] = static()  # with padding

    @property
    def cells(self) -> int:
        """How many numbers a pass reads."""
        return self.shape[0] * self.shape[1]

    def most_rows(self, width: int) -> int:
        """In a block for which a fold makes `width` numbers a row."""
        return hardware.dense_block_rows(self.shape[1] + width)

    def block(self, start: Array | int, weight: Float[Array, " n"]) -> Any:
        """The rows from `start`, which have these weights. Those of weight 0 are zeros."""
        raise NotImplementedError

    def take(self, indices: Int[Array, " n"], weight: Float[Array, " n"]) -> Float[Array, "n d"]:
        raise NotImplementedError


@pytree
class Mapped(Source):
    """Rows that are shifted as they are read: a file's own pages, or an accelerator's array."""

    array: Float[Array, "rows d"]
    origin: Origin | None
    noise: Bool[Array, " d"] | None = None  # the columns to be read as constant

    def block(self, start: Array | int, weight: Array) -> Array:
        size = len(weight)

        def sliced() -> Array:
            return self._shifted(lax.dynamic_slice_in_dim(self.array, start, size), weight)

        def past_the_end() -> Array:
            return self.take(start + jnp.arange(size), weight)

        if self.shape[0] == len(self.array):
            return sliced()
        # An accelerator would wait for the host to choose a branch.
        if size > len(self.array) or not hardware.tuning().scalar_loops:
            return past_the_end()
        return lax.cond(start + size <= len(self.array), sliced, past_the_end)

    def take(self, indices: Array, weight: Array) -> Array:
        return self._shifted(jnp.take(self.array, indices, 0, mode="clip"), weight)

    def _shifted(self, X: Array, weight: Array) -> Array:
        shifted = _shifted(X, self.origin, weight)
        return shifted if self.noise is None else flattened(shifted, self.noise)


@pytree
class InPlace(Source):
    """The caller's own array, which a CPU reads where it lies.

    JAX shares memory only from an aligned address, so the first rows are a copy. So are the last,
    with their padding, which lets arrays of nearly one length share their programs.
    """

    numbers: Float[Array, " n"]  # the rows end to end, from the first aligned one
    skipped: Int[Array, ""]  # the numbers before that
    ends: Float[Array, "rows d"]  # the first rows, and then the last
    origin: Origin | None
    longest: int = static()  # of the blocks that are read as slices

    @staticmethod
    def of(X: NDArray[Any], origin: Origin | None, size: int) -> "InPlace":
        width, flat = X.shape[1], np.asarray(X).reshape(-1)
        n_shared = size - max(1 << (size - 1).bit_length() - 4, 16)  # any X of this size has more
        longest = hardware.halved(size, min(hardware.dense_block_rows(width), size // 2))
        start = (n_shared - 1) // longest * longest - _LEAST_COPIED
        ends = padded_copy(X[start:], size - start)
        ends[:_LEAST_COPIED] = X[:_LEAST_COPIED]
        skipped = -flat.ctypes.data % ALIGNMENT // X.itemsize
        parts: Any = flat[skipped:][: n_shared * width], np.int32(skipped), ends
        numbers, skipped, ends = jax.device_put(parts)
        return InPlace((size, width), numbers, skipped, ends, origin, longest)

    def block(self, start: Array | int, weight: Array) -> Array:
        size, width = len(weight), self.shape[1]

        def shared(first: Array | int, count: int) -> Array:
            position = first * width - self.skipped
            numbers = lax.dynamic_slice_in_dim(self.numbers, position, count * width)
            return numbers.reshape(count, width)

        def opening() -> Array:
            rest = shared(_LEAST_COPIED, size - _LEAST_COPIED)
            return jnp.concatenate([self.ends[:_LEAST_COPIED], rest])

        def closing() -> Array:
            position = start - self._first_of_last + _LEAST_COPIED
            return lax.dynamic_slice_in_dim(self.ends, position, size)

        if self.longest % size or size < _LEAST_COPIED:
            return self.take(start + jnp.arange(size), weight)
        readers = opening, lambda: shared(start, size), closing
        return lax.switch(
            jnp.where(start >= self._first_of_last, 2, jnp.sign(start)),
            [lambda read=read: _shifted(read(), self.origin, weight) for read in readers],
        )

    def take(self, indices: Array, weight: Array) -> Array:
        is_last = indices >= self._first_of_last
        is_copied = is_last | (indices < _LEAST_COPIED)
        starts = jnp.where(is_copied, 0, indices * self.shape[1] - self.skipped)[:, None]
        numbers = lax.GatherDimensionNumbers((1,), (), (0,))
        rows = lax.gather(self.numbers, starts, numbers, self.shape[1:], mode="promise_in_bounds")

        def with_copied(rows: Array) -> Array:
            position = jnp.where(is_last, indices - self._first_of_last + _LEAST_COPIED, indices)
            copied = jnp.take(self.ends, position * is_copied, 0, mode="clip")
            return jnp.where(is_copied[:, None], copied, rows)

        rows = lax.cond(is_copied.any(), with_copied, lambda rows: rows, rows)
        return _shifted(rows, self.origin, weight)

    @property
    def _first_of_last(self) -> int:
        return self.shape[0] - (len(self.ends) - _LEAST_COPIED)


def flattened(shifted: Array, noise: Bool[Array, " d"]) -> Array:
    """With the `noise` columns at 0. They keep the derivative that a constant column has."""
    return shifted - lax.stop_gradient(jnp.where(noise[None], shifted, 0))


def _shifted(X: Array, origin: Origin | None, weight: Array) -> Array:
    return jnp.where(weight[:, None] > 0, X if origin is None else origin.subtract_from(X), 0)


@pytree
class Streamed(Source):
    """Blocks from a `Reader` on the host, by the library's only callback.

    The reader is named by a number, so that another source of this shape compiles nothing.
    """

    reader: Int[Array, ""]
    first: Int[Array, ""]  # where this device's shard begins

    def block(self, start: Array | int, weight: Array) -> Array:
        return self._fetched(start, len(weight))

    def take(self, indices: Array, weight: Array) -> Array:
        return self._fetched(jnp.minimum(indices, self.shape[0] - 1), len(indices))

    def _fetched(self, where: Array | int, size: int) -> Array:
        # The callback may run on a thread where float64 is off, so the numbers travel as words.
        def fetch(reader: Array, where: Array) -> NDArray[np.uint32]:
            rows = _READERS[int(reader)].fetch(np.asarray(where), size)
            if in_pairs:
                rows = np.stack([high := rows.astype(np.float32), rows - high], 2, dtype=np.float32)
            return rows.reshape(size, -1).view(np.uint32)

        dtype, width = working_dtype(), self.shape[1]
        in_pairs = dtype.itemsize == 8 and hardware.emulates_float64()
        shape = jax.ShapeDtypeStruct((size, width * dtype.itemsize // 4), np.uint32)
        position = (self.first + where).astype(jnp.int32)
        words = jax.pure_callback(fetch, shape, self.reader, position, vmap_method="sequential")
        if in_pairs:
            pairs = lax.bitcast_convert_type(words, np.float32).reshape(size, width, 2)
            return pairs.astype(dtype).sum(2)
        return lax.bitcast_convert_type(
            words.reshape(size, width, 2) if dtype.itemsize == 8 else words, dtype
        )


_READERS: "weakref.WeakValueDictionary[int, Reader]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Reader:
    """Serves the blocks that a program asks for. A thread reads the following ones meanwhile."""

    def __init__(
        self, batches: Batches, origin: Origin | None, weight: HostWeights, n_devices: int
    ) -> None:
        self.number, self.batches = next(_numbers), batches
        self.failure: BaseException | None = None
        self._weight, self._dtype = weight, working_dtype()
        self._point = (
            np.zeros(batches.table.shape[1], self._dtype) if origin is None else origin.on_host()
        )
        self._most_cursors, self._lock = _CURSORS_PER_DEVICE * n_devices, threading.Lock()
        # A program that the source starts would wait for the one that is waiting for its rows.
        self._guard = (
            "allow"
            if n_devices == 1 and hardware.tuning().reads_host_memory and jax.process_count() == 1
            else "disallow_explicit"
        )
        self._cursors: list[_Cursor] = []
        self._thread = ThreadPoolExecutor(1)
        weakref.finalize(self, self._thread.shutdown, wait=False, cancel_futures=True)
        _READERS[self.number] = self

    def fetch(self, where: NDArray[np.integer], size: int) -> NDArray[np.floating]:
        """After a failure it gives NaN, which ends the program; `check` then raises the cause."""
        if self.failure is None:
            try:
                if where.ndim:
                    return _guarded(self._guard, self._scattered, where)
                return self._following(int(where), size)
            except BaseException as error:
                self.failure = error
        return np.full((size, len(self._point)), np.nan, self._dtype)

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure

    def blocks(self, start: int, size: int) -> Iterator[NDArray[np.floating]]:
        return _blocks(self.batches, self._point, self._weight, self._dtype, start, size)

    def _following(self, start: int, size: int) -> NDArray[np.floating]:
        with self._lock:
            waiting = [cursor for cursor in self._cursors if cursor.next == (start, size)]
            cursor = (
                waiting[0]
                if waiting
                else _Cursor(self.blocks(start, size), self._guard, start, size)
            )
            others = [other for other in self._cursors if other is not cursor]
            self._cursors = [*others[1 - self._most_cursors :], cursor]
            block_bytes = size * len(self._point) * self._dtype.itemsize
            left = -(-(self.batches.table.shape[0] - start) // size)
            # The block that is wanted now, and at least the next one.
            block = cursor.advance(self._thread, min(left, max(2, _AHEAD_BYTES // block_bytes)))
        return block.result()

    def _scattered(self, indices: NDArray[np.integer]) -> NDArray[np.floating]:
        live = indices < self.batches.table.shape[0]
        if self._weight is not None:
            live[live] = self._weight[indices[live]] > 0
        rows = np.zeros((len(indices), len(self._point)), self._dtype)
        rows[live] = self.batches.table.take(indices[live]) - self._point[None]
        return rows


def _guarded(guard: str, read: Callable[[A], R], argument: A) -> R:
    try:
        with jax.transfer_guard_host_to_device(guard):
            return read(argument)
    except Exception as error:
        if "Disallowed host-to-device transfer" in str(error):
            raise InputError(
                "X uses JAX to make its batches, and the fit has the devices. Use NumPy there, "
                "or write the batches to a file first."
            ) from error
        if not isinstance(error, InputError):
            error.add_note(
                "X is called on another thread, so it must open its own files and connections."
            )
        raise


class _Cursor:
    """One pass, and the blocks of it that have been ordered."""

    def __init__(
        self, blocks: Iterator[NDArray[np.floating]], guard: str, start: int, size: int
    ) -> None:
        self.next, self._blocks, self._guard = (start, size), blocks, guard
        self._ordered: collections.deque[Future[NDArray[np.floating]]] = collections.deque()
        self._failure: BaseException | None = None

    def advance(self, thread: ThreadPoolExecutor, wanted: int) -> Future[NDArray[np.floating]]:
        while len(self._ordered) < max(wanted, 1):
            self._ordered.append(thread.submit(self._read))
        self.next = (sum(self.next), self.next[1])
        return self._ordered.popleft()

    def _read(self) -> NDArray[np.floating]:
        """A failure is that of every later block too, since any of them may be reported first."""
        if self._failure is None:
            try:
                return _guarded(self._guard, next, self._blocks)
            except BaseException as error:
                self._failure = error
        raise self._failure


def _blocks(
    batches: Batches,
    point: NDArray[np.floating],
    weight: HostWeights,
    dtype: DTypeLike,
    start: int,
    size: int,
) -> Iterator[NDArray[np.floating]]:
    """Shifted blocks from `start` on, and then zeros for ever."""
    shape, filled = (size, len(point)), 0
    block = np.empty(shape, dtype)
    for first, table in batches.passing() if start < batches.table.shape[0] else ():
        while (low := start + filled - first) < table.shape[0]:
            rows = slice(low, min(low + size - filled, table.shape[0]))
            shift_into(block[filled:][: rows.stop - low], table, rows, point, weight, first)
            filled += rows.stop - low
            if filled == size:
                yield block
                block, start, filled = np.empty(shape, dtype), start + size, 0
    block[filled:] = 0
    yield block
    yield from itertools.repeat(np.zeros(shape, dtype))
