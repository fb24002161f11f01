"""Run the cases, and write their table as Markdown and JSON."""

import argparse
import fnmatch
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks.cases import all_cases
from benchmarks.measure import measure, measure_hardware
from benchmarks.report import markdown

# For each size: the seconds spent on an entry's repeats, and those after which it is given up.
_SECONDS = {"cpu": (8, 900), "card": (4, 60), "trial": (0, 300)}


def main():
    cases = all_cases()
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Cases: {', '.join(cases)}")
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'kmeans*'")
    parser.add_argument("--size", choices=_SECONDS, help="by default, what suits the device")
    parser.add_argument("--entries", default="*", help="such as 'jaxclassic*', to skip the peers")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    options = parser.parse_args()
    names = [name for name in cases if any(fnmatch.fnmatch(name, p) for p in options.patterns)]
    if not names:
        parser.error(f"no case matches {' '.join(options.patterns)}")

    hardware = _in_new_process(measure_hardware, (), None)
    size = options.size or ("cpu" if hardware["platform"] == "cpu" else "card")
    repeating, longest = _SECONDS[size]
    results = {"hardware": hardware, "size": size, "cases": {}}
    options.out.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (case := cases[name](size)) is None:
            continue
        entries = {}
        for entry in fnmatch.filter(case.entries, options.entries):
            entries[entry] = _in_new_process(measure, (name, entry, size, repeating), longest)
            print(name, entry, entries[entry], flush=True)
        described = {"title": case.title, "quality": case.quality, "target": case.target}
        results["cases"][name] = {**described, "entries": entries}
        (options.out / "results.json").write_text(json.dumps(results, indent=1))
        (options.out / "results.md").write_text(markdown(results), "utf-8")
    print(f"\n{markdown(results)}\nWritten to {options.out}.")


def _in_new_process(function, args, timeout):
    # Unlike a Pool's, an executor's process may start workers of its own, as n_jobs does.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        try:
            return executor.submit(function, *args).result(timeout)
        except TimeoutError:
            return {"skipped": f"over {timeout} s"}
        finally:
            for worker in multiprocessing.active_children():
                for process in [*psutil.Process(worker.pid).children(True), worker]:
                    process.terminate()


if __name__ == "__main__":
    main()
