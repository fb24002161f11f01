"""Keeping the device busy: programs on batches of one shape, and host work on other threads."""

import collections
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import Stage
from jaxclassic.ocr.networks import Weights

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8
_CELLS_PER_ITEM = 2**23  # so a CPU takes one item at a time, which stays in its cache

_helpers = ThreadPoolExecutor(_MOST_THREADS, "jaxclassic-ocr")


def in_batches(stage: Stage, weights: Weights, *arrays: np.ndarray) -> np.ndarray:
    """`stage(weights, *batch)` along the arrays' first axis. No new length compiles anything."""
    count, size = len(arrays[0]), max(1, hardware.block_cells() // _CELLS_PER_ITEM)
    indices = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    stage.program((weights, *(array[indices[0]] for array in arrays)))  # once, not in each thread

    def run(batch: np.ndarray) -> np.ndarray:
        return np.asarray(stage(weights, *(array[batch] for array in arrays)))

    return np.concatenate(in_threads(run, list(indices)))[:count]


def in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map` for work in XLA or Pillow, which lets other threads run."""
    n_threads = min(len(items), os.cpu_count() or 1, _MOST_THREADS)
    if n_threads < 2 or not _can_start_threads():
        return list(map(function, items))
    results: dict[int, R] = {}
    waiting = iter(list(enumerate(items)))  # which threads can share

    def work(jobs: Iterator[tuple[int, T]]) -> None:
        for index, item in jobs:
            results[index] = function(item)

    helpers = [_helpers.submit(_on_this_device(work), waiting) for _ in range(n_threads - 1)]
    try:
        work(waiting)
    finally:
        collections.deque(waiting, 0)  # so that the helpers stop too after an error or Ctrl-C
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(items))]


def one_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with each result made on another thread while the caller uses the one before."""
    rest = iter(items)
    first = list(itertools.islice(rest, 2))
    items = itertools.chain(first, rest)
    if len(first) < 2 or not _can_start_threads():
        yield from map(function, items)
        return
    with ThreadPoolExecutor(1) as pool:
        pending: list[Future[R]] = []
        for item in items:
            pending.append(pool.submit(_on_this_device(function), item))
            if len(pending) > 1:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)


def _on_this_device(function: Callable[[T], R]) -> Callable[[T], R]:
    """`jax.default_device` holds only in the thread that entered it."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def call(item: T) -> R:
        with jax.default_device(device):
            return function(item)

    return call


def _can_start_threads() -> bool:
    """Python shuts every pool down when the main thread ends."""
    return threading.main_thread().is_alive()
