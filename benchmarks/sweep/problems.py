"""Tables of each kind of shape, and what a timed call is made of."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.feature_extraction.text import TfidfTransformer

# The ranges of the rows, the features and the classes.
SHAPES = {
    "tiny": ((100, 1000), (4, 30), (3, 5)),
    "small": ((2000, 8000), (10, 60), (3, 6)),
    "middling": ((10_000, 40_000), (50, 300), (3, 8)),
    "tall": ((300_000, 1_000_000), (8, 40), (3, 8)),
    "wide": ((100, 600), (5000, 25_000), (3, 5)),
    "many classes": ((5000, 20_000), (20, 100), (20, 50)),
    "many centres": ((20_000, 60_000), (8, 64), (100, 400)),
    "text": ((50_000, 70_000), (120_000, 180_000), (6, 20)),
}


class Problem(NamedTuple):
    X: np.ndarray
    classes: np.ndarray
    k: int
    two: np.ndarray  # labels of two classes
    numbers: np.ndarray


class Contest(NamedTuple):
    """One call, as ours and as each peer makes it."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    error: Callable[[Any], float]  # of anyone's result; lower is better


class Call(NamedTuple):
    name: str
    shapes: tuple[str, ...]
    contest: Callable[[Problem, str], Contest]  # for a problem, through an interface
    interfaces: tuple[str, ...] = ("NumPy", "frame")


def draw(shape, rng):
    """Overlapping clusters, in correlated columns of different scales and offsets."""
    m, d, k = (round(math.exp(rng.uniform(*np.log(limits)))) for limits in SHAPES[shape])
    classes = rng.permutation(np.arange(m) % k)
    if shape == "text":
        return Problem(_documents(classes, d, rng), classes, k, classes % 2, classes / k)
    X = rng.standard_normal((m, d), np.float32)
    X += (3 / d**0.5 * rng.standard_normal((k, d), np.float32))[classes]
    X += rng.standard_normal((m, 2), np.float32) @ rng.standard_normal((2, d), np.float32) / 2
    signal = X @ rng.standard_normal(d, np.float32)
    noisy = signal / signal.std() + rng.standard_normal(m, np.float32) / 2
    X *= rng.uniform(0.5, 2, d).astype(np.float32)
    X += rng.uniform(0, 2, d).astype(np.float32)
    return Problem(X, classes, k, (noisy > np.median(noisy)).astype(int), noisy)


def _documents(topics, n_words, rng):
    """TF-IDF of about 70 words each, by Zipf's law. A tenth of them depend on the topic."""
    row = np.repeat(np.arange(len(topics)), rng.lognormal(3.9, 0.8, len(topics)).astype(int) + 1)
    rank = (10 * (n_words / 10 + 1) ** rng.random(len(row)) - 10).astype(int)
    rank += (rng.random(len(row)) < 0.1) * (100 + 997 * topics[row])
    places = row.astype(np.int32), rng.permutation(n_words).astype(np.int32)[rank % n_words]
    counts = scipy.sparse.csr_array((np.ones(len(row), np.float32), places), (len(topics), n_words))
    return TfidfTransformer().fit_transform(counts)


def through(interface, X):
    """The rows as that interface is given them."""
    if interface != "frame":
        return X
    return pd.DataFrame(X).add_prefix("x") if X.ndim == 2 else pd.Series(X)
