"""Check and time every model on an accelerator, beside scikit-learn, PyTorch and the card's limit.

It installs and downloads nothing, and writes each row as it ends. With no accelerator, it runs the
accelerator's programs on the CPU at a trial size.
"""

import argparse
import fnmatch
import json
import os
import queue
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

import jaxclassic as jc
from benchmarks import models
from benchmarks.case import OURS
from benchmarks.cases import all_cases
from benchmarks.measure import measure, measure_hardware
from benchmarks.report import card_markdown
from benchmarks.worker import Worker

_CHECKS = [*models.MODELS, *models.RECOMMENDERS]
# Compiling takes most of the time and little of the card, so it is done side by side beforehand.
_CHECKS_AT_ONCE, _LARGE_FITS_AT_ONCE = 12, 3
# The shares of the time by which the checks, and then the first calls, must have ended.
_CHECKS_END, _FIRST_CALLS_END = 0.22, 0.52
_REPEATING_SECONDS = {"card": 2, "trial": 0}
_MINUTES = {"card": 8.5, "trial": 60}


def main():
    began, options = time.monotonic(), _options()
    options.out.mkdir(parents=True, exist_ok=True)
    # Several processes share the card, and PyTorch shares one with JAX.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(JAX_COMPILATION_CACHE_DIR=cache, JAXCLASSIC_CACHE="off")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        with Worker() as worker:
            hardware = next(worker.results(measure_hardware, (), 120))[1]
        if "platform" not in hardware:
            sys.exit(f"The device could not be measured: {hardware}")
        size = options.size or ("trial" if hardware["platform"] == "cpu" else "card")
        run = _Run(hardware, size, options.out, began, 60 * (options.minutes or _MINUTES[size]))
        cases = {name: all_cases()[name](size) for name in _chosen(all_cases(), options.patterns)}
        run.check(_chosen(_CHECKS, options.patterns))
        run.time({name: case for name, case in cases.items() if case is not None})
    print(f"\n{card_markdown(run.results)}\nWritten to {options.out}.")
    sys.exit(run.failed)


def _options():
    timed = [name for name, build in all_cases().items() if build("card")]
    listed = f"Checks: {'; '.join(_CHECKS)}. Cases: {'; '.join(timed)}."
    parser = argparse.ArgumentParser(description=__doc__, epilog=listed)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'pca*', in any case")
    parser.add_argument("--size", choices=_MINUTES, help="by default, what suits the device")
    parser.add_argument("--minutes", type=float, help="the time limit; 8.5 on a card")
    parser.add_argument("--out", type=Path, default=Path("build/card"))
    options = parser.parse_args()
    if not _chosen([*_CHECKS, *timed], options.patterns):
        parser.error(f"nothing matches {' '.join(options.patterns)}. {listed}")
    return options


def _chosen(names, patterns):
    return [n for n in names if any(fnmatch.fnmatch(n.lower(), p.lower()) for p in patterns)]


class _Run:
    def __init__(self, hardware, size, out, began, seconds):
        self.results = {"hardware": hardware, "size": size, "checks": {}, "cases": {}}
        self.failed, self._lock = False, threading.Lock()
        self._out, self._began, self._seconds = out, began, seconds

    def check(self, names):
        def run(worker, name):
            for _, found in worker.results(_check, (name,), self._left(_CHECKS_END)):
                self._note(self.results["checks"], name, found)

        _side_by_side(run, names, _CHECKS_AT_ONCE)

    def time(self, cases):
        size, first_calls = self.results["size"], {}

        def call_once(worker, name):
            ours = [entry for entry in cases[name].entries if entry.startswith(OURS)]
            job = (name, size, ours, None)
            first_calls[name] = dict(worker.results(_measure, job, self._left(_FIRST_CALLS_END)))

        _side_by_side(call_once, cases, _LARGE_FITS_AT_ONCE)
        # JAX keeps what it has taken, and PyTorch needs the rest.
        os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.5"
        with Worker() as worker:
            for done, (name, case) in enumerate(cases.items()):
                entries, waiting = {}, list(case.entries)
                described = {"title": case.title, "quality": case.quality, "entries": entries}
                self.results["cases"][name] = described
                # A slow case may take the time of three, and no more.
                seconds = self._left(1) * min(1, 3 / (len(cases) - done))
                job = (name, size, waiting, _REPEATING_SECONDS[size])
                for entry, found in worker.results(_measure, job, seconds):
                    if entry is not None and entry.startswith(OURS) and "warm" in found:
                        found["first"] = first_calls[name].get(entry, found).get("first")
                    for lost in [entry] if entry else [e for e in waiting if e not in entries]:
                        self._note(entries, lost, found, name)

    def _left(self, share):
        return self._began + share * self._seconds - time.monotonic()

    def _note(self, table, name, found, *context):
        with self._lock:
            table[name] = found
            self.failed |= "failed" in found
            self.results["seconds"] = time.monotonic() - self._began
            (self._out / "results.json").write_text(json.dumps(self.results, indent=1))
            (self._out / "results.md").write_text(card_markdown(self.results), "utf-8")
            print(*context, name, found, flush=True)


def _side_by_side(run, names, most):
    waiting = queue.SimpleQueue()
    count = min(most, os.cpu_count() or 1)
    for name in [*names, *[None] * count]:
        waiting.put(name)

    def serve(_):
        with Worker() as worker:
            for name in iter(waiting.get, None):
                run(worker, name)

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(serve, range(count)))


def _accelerator():
    return jc.tuned_for("gpu" if jax.default_backend() == "cpu" else jax.default_backend())


def _check(name):
    with _accelerator():
        found = models.answers(name)
    with jax.default_device(jax.devices("cpu")[0]):
        difference = models.disagreement(found, models.answers(name))
    wrong = {"failed": f"its answers differ from the CPU's by {difference:.2g} of their spread"}
    yield name, {"difference": difference} | ({} if difference < models.tolerance(name) else wrong)


def _measure(*args):
    with _accelerator():
        yield from measure(*args)


if __name__ == "__main__":
    main()
