"""Time everyday calls on shapes drawn from a seed, and sort them by the ratio to the best peer."""

import argparse
import fnmatch
import statistics
import sys
import time
import warnings
import zlib
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from benchmarks.report import table
from benchmarks.sweep import models, regression, tools
from benchmarks.sweep.chart import draw_ratios
from benchmarks.sweep.problems import draw

_SECONDS, _MOST_REPEATS = 0.4, 25
_IDLE_SECONDS = 0.15  # OpenBLAS and OpenMP spin for a while after a call, on the cores of the next
_WORSE = 1.03  # a result with an error of this many times the fastest peer's is no result


class Timing(NamedTuple):
    warm: float
    first: float
    error: float


def _timing(call, error):
    def once():
        began = time.perf_counter()
        result = call()
        for leaf in jax.tree.leaves(result):
            jax.block_until_ready(leaf)
        return time.perf_counter() - began, result

    time.sleep(_IDLE_SECONDS)
    first, result = once()
    warm = [once()[0]]
    while len(warm) < _MOST_REPEATS and sum(warm) < _SECONDS:
        warm.append(once()[0])
    return Timing(statistics.median(warm), first, float(error(result)))


def _row(call, shape, seed):
    rng = np.random.default_rng([seed, zlib.crc32(f"{call.name}, {shape}".encode())])
    problem, interface = draw(shape, rng), str(rng.choice(call.interfaces))
    contest = call.contest(problem, interface)
    ours = _timing(contest.ours, contest.error)
    peers = {name: _timing(peer, contest.error) for name, peer in contest.peers.items()}
    fastest = min(peers, key=peers.get)
    peer, size = peers[fastest], "{:,} × {:,}".format(*problem.X.shape)
    ratio, quality = peer.warm / ours.warm, ours.error / peer.error
    return ratio, quality, [
        call.name, f"{shape}, {size}", interface, f"{1000 * ours.warm:.4g} ms", f"{ratio:.2f}×",
        fastest, f"{quality:.3f}", f"{ours.first:.2g} s",
    ]  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'PCA*wide'")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--chart", type=Path, help="a picture to draw the ratios in")
    options, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")  # the networks stop at max_iter on purpose
    for call in (*models.CALLS, *regression.CALLS, *tools.CALLS):
        for shape in call.shapes:
            if any(fnmatch.fnmatch(f"{call.name}, {shape}", each) for each in options.patterns):
                rows.append(_row(call, shape, options.seed))
                print(*rows[-1][2], sep=" | ", file=sys.stderr, flush=True)
    if not rows:
        parser.error(f"no call matches {' '.join(options.patterns)}")
    ratios, qualities, cells = zip(*sorted(rows), strict=True)
    headings = ("Call", "Shape", "Through", "Warm", "Ratio", "To", "Error to theirs", "First call")
    print(*table(headings, cells), sep="\n")
    print(
        f"\nOver {len(rows)} calls the geometric mean is {statistics.geometric_mean(ratios):.2f}, "
        f"{sum(ratio < 0.8 for ratio in ratios)} are under 0.8, and "
        f"{sum(quality > _WORSE for quality in qualities)} have a worse result than the peer's."
    )
    if options.chart:
        draw_ratios([f"{own[0]}, {own[1]}" for own in cells], ratios, options.chart)


if __name__ == "__main__":
    main()
