"""Timing one entry. Each runs in a process of its own, so that its first call is really first."""

import importlib
import statistics
import threading
import time
import warnings

import psutil

from benchmarks.case import OURS, SelfTimed
from benchmarks.cases import all_cases

_MOST_REPEATS = 7
_LONG_SECONDS = 12  # after a first call this long, one warm one will do


def measure(name, entry_name, size, seconds):
    """The first call, then warm ones for about `seconds`."""
    case = all_cases()[name](size)
    entry = case.entries[entry_name]
    try:
        module, data = importlib.import_module(entry.module), case.load()
    except (ImportError, FileNotFoundError) as error:
        return {"skipped": str(error)}
    warnings.simplefilter("ignore")  # several cases stop at max_iter on purpose
    ours = entry_name.startswith(OURS)
    if ours:
        import jax

    def timed():
        began = time.perf_counter()
        result = entry.run(module, data)
        if ours:
            jax.block_until_ready(result)
        return result if isinstance(result, SelfTimed) else (time.perf_counter() - began, result)

    with _PeakMemory() as memory:
        first, result = timed()
    warm = []
    # For most peers, one long call is the warm time too.
    while len(warm) < ((3 if first < _LONG_SECONDS else 1) if ours else entry.warms_up) or (
        first + sum(warm) < seconds and len(warm) < _MOST_REPEATS
    ):
        warm.append(timed()[0])
    found = {
        "first": first,
        "warm": statistics.median(warm or [first]),
        "peak_bytes": memory.peak,
        "quality": float(case.judge(data, result)),
    }
    if ours:
        found["device_peak_bytes"] = (jax.devices()[0].memory_stats() or {}).get(
            "peak_bytes_in_use"
        )
        found["work"] = case.work and [float(amount) for amount in case.work(data, result)]
    return found


def measure_hardware():
    """The device, its float32 product rate and its bandwidth."""
    import jax
    import jax.numpy as jnp

    def best(f, *args):
        def once():
            began = time.perf_counter()
            jax.block_until_ready(f(*args))
            return time.perf_counter() - began

        return min(once() for _ in range(6))

    on_cpu = jax.default_backend() == "cpu"
    side, cells = (2048, 2**26) if on_cpu else (16384, 2**30)
    square, long = jnp.ones((side, side)), jnp.ones((cells // 1024, 1024))
    product = jax.jit(lambda a, b: jnp.matmul(a, b, precision="highest"))
    return {
        "platform": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "cores": psutil.cpu_count(),
        "jax": jax.__version__,
        "flops": 2 * side**3 / best(product, square, square),
        "bandwidth": 4 * cells / best(jax.jit(lambda a: a.sum(1)), long),
    }


class _PeakMemory:
    """The most memory that the process gains inside the block, a mapped file's pages aside."""

    def __enter__(self):
        self.peak, self._done = 0, threading.Event()
        self._thread = threading.Thread(target=self._watch, args=(self._resident(),))
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _watch(self, before):
        while not self._done.wait(0.01):
            self.peak = max(self.peak, self._resident() - before)

    @staticmethod
    def _resident():
        memory = psutil.Process().memory_info()
        return memory.rss - getattr(memory, "shared", 0)
