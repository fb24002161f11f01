"""Time the cases that suit a CPU beside their peers, and write the table as Markdown and JSON."""

import argparse
import fnmatch
import json
import os
import sys
from pathlib import Path

from benchmarks.cases import all_cases
from benchmarks.measure import measure, measure_hardware
from benchmarks.report import markdown
from benchmarks.worker import Worker

_REPEATING_SECONDS, _LONGEST_SECONDS = 8, 900


def main():
    cases = all_cases()
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Cases: {', '.join(cases)}")
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'kmeans*'")
    parser.add_argument("--entries", default="*", help="such as 'jaxclassic*', to skip the peers")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    options = parser.parse_args()
    names = [name for name in cases if any(fnmatch.fnmatch(name, p) for p in options.patterns)]
    if not names:
        parser.error(f"no case matches {' '.join(options.patterns)}")

    os.environ["JAXCLASSIC_CACHE"] = "off"  # a first call compiles
    results, failed = {"hardware": _in_new_process(measure_hardware), "cases": {}}, False
    options.out.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (case := cases[name]("cpu")) is None:
            continue
        entries = {}
        for entry in fnmatch.filter(case.entries, options.entries):
            entries[entry] = _in_new_process(measure, name, "cpu", [entry], _REPEATING_SECONDS)
            failed |= "failed" in entries[entry]
            print(name, entry, entries[entry], flush=True)
        described = {"title": case.title, "quality": case.quality, "target": case.target}
        results["cases"][name] = {**described, "entries": entries}
        (options.out / "results.json").write_text(json.dumps(results, indent=1))
        (options.out / "results.md").write_text(markdown(results), "utf-8")
    print(f"\n{markdown(results)}\nWritten to {options.out}.")
    sys.exit(failed)


def _in_new_process(job, *args):
    """So that a first call is really the first."""
    with Worker() as worker:
        return next(worker.results(job, args, _LONGEST_SECONDS))[1]


if __name__ == "__main__":
    main()
