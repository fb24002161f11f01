"""Beyond one memory and one process: an 8 GB file, and a process on each of two cores."""

import functools
import os
import socket
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.case import OURS, Case, Entry, SelfTimed

_FILE, _SHAPE, _BATCH = Path("build", "benchmarks", "rows.npy"), (2**23, 256), 2**14
_FITS = {
    "kmeans": (
        "K-means, k = 16, 5 iterations",
        lambda jc, X, y, start: jc.kmeans.fit(X, init=start, max_iter=5),
    ),
    "pca": ("PCA", lambda jc, X, y, start: jc.pca.fit(X, 10)),
    "logistic": ("Logistic regression", lambda jc, X, y, start: jc.logistic.fit(X, y, tol=1e-3)),
}


def _large_file():
    """Written once: one set of blobs, with a fresh shift in each part."""
    part, y = data.blobs(2**17, _SHAPE[1], 16, 0.1)
    if not _FILE.exists():
        draft = _FILE.with_suffix(".partial")
        draft.parent.mkdir(parents=True, exist_ok=True)
        rows, rng = (
            np.lib.format.open_memmap(draft, "w+", np.float32, _SHAPE),
            np.random.default_rng(0),
        )
        for target in np.split(rows, len(rows) // len(part)):
            np.add(part, 0.1 * rng.standard_normal(_SHAPE[1], np.float32), out=target)
        rows.flush()
        draft.rename(_FILE)
    return np.load(_FILE, mmap_mode="r"), np.tile(y % 2, _SHAPE[0] // len(y)), part[:16]


def beyond_memory(name, size):
    if size != "cpu":
        return None
    title, fit = _FITS[name]

    def entry(seen):
        return Entry("jaxclassic", lambda jc, given: fit(jc, seen(given[0]), *given[1:]))

    entries = {
        f"{OURS}, in memory": entry(np.asarray),
        f"{OURS}, memmap": entry(lambda X: X),
        f"{OURS}, batches": entry(
            lambda X: lambda: (X[i : i + _BATCH] for i in range(0, len(X), _BATCH))
        ),
    }
    title = f"{title}, a file of 8,388,608 × 256 (8.6 GB)"
    return Case(title, _large_file, entries, "objective", lambda _, model: model.info.objective)


def processes(size):
    if size != "cpu" or not hasattr(os, "sched_setaffinity"):
        return None

    def run(subprocess, _, count):
        with socket.create_server(("127.0.0.1", 0)) as free:
            command = [
                sys.executable,
                "-m",
                __name__,
                f"127.0.0.1:{free.getsockname()[1]}",
                str(count),
            ]
        cores = sorted(os.sched_getaffinity(0))
        workers = [
            subprocess.Popen(
                ["taskset", "-c", str(cores[i]), *command, str(i)], stdout=subprocess.PIPE
            )
            for i in range(count)
        ]
        outputs = [worker.communicate()[0].split()[-2:] for worker in workers]
        return SelfTimed(*max(tuple(map(float, output)) for output in outputs))

    entries = {
        f"{count} of ours": Entry("subprocess", functools.partial(run, count=count))
        for count in (1, 2)
    }
    title = "Softmax, 524,288 × 128, 16 classes, by processes pinned to a core each"
    return Case(title, lambda: None, entries, "objective", lambda _, objective: objective)


def _worker(address, count, index):
    import jax

    import jaxclassic as jc

    jax.distributed.initialize(
        address,
        count,
        index,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    X, y = (np.array_split(part, count)[index] for part in data.blobs(2**19, 128, 16, 0.2))
    times = []
    for _ in range(4):
        began = time.perf_counter()
        model = jc.logistic.fit(X, y, devices=jax.devices() if count > 1 else None)
        times.append(time.perf_counter() - began)
    print(np.median(times[1:]), model.info.objective)


CASES = {f"file-{name}": functools.partial(beyond_memory, name) for name in _FITS} | {
    "processes": processes
}

if __name__ == "__main__":
    _worker(sys.argv[1], *map(int, sys.argv[2:]))
