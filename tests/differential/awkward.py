"""Seeded tables of one shape, each spoiled in a way that real data are, and a tally of verdicts.

    tally = Tally()
    for case in cases(60):
        tally.judge(case, lambda: matches_the_reference(jc.linear.fit(case.X, case.y), case))
    tally.assert_none_wrong()

The environment variable JAXCLASSIC_CASES replaces the number of cases, and JAXCLASSIC_SEED the
first seed. `pytest -s` prints the counts.
"""

import collections
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import jaxclassic as jc

SENTINELS = (99999999, -9999, 9999, 1e6, -1e6, -999, 999999)


class Case(NamedTuple):
    """A table, and targets that follow its columns as they were before any sentinel went in."""

    seed: int
    kinds: tuple[str, ...]
    X: np.ndarray  # float64, with values that float32 holds exactly once an offset is taken off
    y: np.ndarray  # a linear function of the columns, plus noise
    binary: np.ndarray  # 0 or 1
    classes: np.ndarray  # 0, 1 or 2
    far: np.ndarray  # the cells of X that hold a sentinel

    def __str__(self) -> str:
        return f"seed {self.seed} ({' + '.join(self.kinds)})"


def _sentinel(X, r, rows):
    X[rows, 0] = r.choice(SENTINELS)


def _several_rows(X, r):
    for column in range(r.integers(1, 3)):
        X[r.choice(len(X), r.integers(2, 12)), column] = r.choice(SENTINELS)


def _most_rows(X, r):
    _sentinel(X, r, r.random(len(X)) < r.uniform(0.3, 0.9))


def _most_rows_with_indicator(X, r):
    X[:, -1] = missing = r.random(len(X)) < r.uniform(0.05, 0.9)
    _sentinel(X, r, missing)


def _whole_row(X, r):
    X[r.integers(len(X))] = r.choice(SENTINELS)


def _heavy_tail(X, r):
    X[:, 1] = np.floor(r.pareto(r.uniform(0.4, 1.2), len(X))).clip(max=1e9)


def _copy(X, r):
    X[:, 2] = X[:, 1] * r.choice([1, 1, -1, 2, 1024])


def _constant(X, r):
    X[:, 2] = r.choice([0, 1, 19.99, 1e6])


def _one_hot(X, r):
    X[:, -3:] = np.eye(3)[r.choice(3, len(X), p=r.dirichlet([5, 5, 5]))]


def _rare_category(X, r):
    X[:, -2] = 0
    X[r.choice(len(X), r.integers(1, 8)), -2] = 1


def _scale(X, r):
    X *= 2.0 ** r.integers(-20, 21, (1, X.shape[1]))


def _offset(X, r):
    X[:, r.integers(X.shape[1])] += r.choice([1e3, 1e6, 1.7e9])


_SHAPES = {
    "heavy_tail": _heavy_tail, "copy": _copy, "constant": _constant, "one_hot": _one_hot,
    "rare_category": _rare_category,
}  # fmt: skip
_SENTINELS = {
    "one_cell": lambda X, r: _sentinel(X, r, r.integers(len(X))),
    "several_rows": _several_rows,
    "most_rows": _most_rows,
    "most_rows_with_indicator": _most_rows_with_indicator,
    "whole_row": _whole_row,
}
_UNITS = {"scale": _scale, "offset": _offset}
KINDS = (*_SHAPES, *_SENTINELS, *_UNITS)


def make(seed: int, m: int = 512, d: int = 6, kinds: Sequence[str] = KINDS) -> Case:
    """Consecutive seeds take each of `kinds` in turn, and half of them add a second at random."""
    r = np.random.default_rng(seed)
    chosen = {kinds[seed % len(kinds)], *map(str, r.choice(kinds, r.integers(2)))}
    X = r.normal(size=(m, d))

    def spoil(ways):
        for name in filter(chosen.__contains__, ways):
            ways[name](X, r)

    spoil(_SHAPES)
    effects = np.arcsinh(X - np.median(X, 0)) @ r.normal(size=(d, 3))
    before = X.copy()
    spoil(_SENTINELS)
    far = (before != X) & np.isin(X, SENTINELS)
    X[:] = X.astype(np.float32)
    spoil(_UNITS)
    y = effects[:, 0] + 0.5 * r.normal(size=m)
    binary = (effects[:, 0] + r.logistic(size=m) > 0).astype(int)
    classes = (effects + r.gumbel(size=(m, 3))).argmax(1)
    return Case(seed, tuple(sorted(chosen)), X, y, binary, classes, far)


def cases(usual: int, m: int = 512, d: int = 6, kinds: Sequence[str] = KINDS) -> Iterator[Case]:
    """`usual` cases of m rows and d >= 6 columns, so that they all share one compiled program."""
    first = int(os.environ.get("JAXCLASSIC_SEED", "0"))
    count = int(os.environ.get("JAXCLASSIC_CASES", usual))
    return (make(seed, m, d, kinds) for seed in range(first, first + count))


class Tally:
    """The cases that were right, those where the library said it was not, and the silent rest."""

    def __init__(self) -> None:
        self.verdicts: dict[str, list[str]] = collections.defaultdict(list)

    def judge(self, case: Case, is_right: Callable[[], bool]) -> None:
        """Run `is_right`. One of the library's errors or warnings counts as having said so."""
        with warnings.catch_warnings():
            warnings.simplefilter("error", jc.JaxClassicWarning)
            try:
                self.verdicts["right" if is_right() else "wrong"].append(str(case))
            except (jc.JaxClassicError, jc.JaxClassicWarning) as report:
                self.verdicts["said so"].append(f"{case}: {str(report)[:40]}")

    def assert_none_wrong(self, least_right: float = 0.0) -> None:
        """`least_right` is the share that must be right, so that refusing them all cannot pass."""
        counts = {name: len(self.verdicts[name]) for name in ("right", "said so", "wrong")}
        print(counts)
        assert self.verdicts["wrong"] == []
        assert counts["right"] >= least_right * sum(counts.values()), self.verdicts["said so"]
