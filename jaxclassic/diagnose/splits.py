"""Dealing rows into sets and folds."""

from typing import Any

import numpy as np

from jaxclassic._core import settings
from jaxclassic._core.errors import InputError
from jaxclassic._core.labels import distinct, read_labels
from jaxclassic._core.subsets import Split, count_rows, take_rows

_MAX_NUMERIC_CLASSES = 100


def split(
    X: Any,
    y: Any = None,
    *,
    shares: tuple[float, float, float] = (0.6, 0.2, 0.2),
    stratify: bool | None = None,
    key: settings.Key = 0,
) -> Split:
    """Shuffle the rows into training, validation and test sets, of X's own type.

    If y looks like classes, or `stratify` is true, each set gets its share of each class.

    >>> import jaxclassic as jc
    >>> train, validation, test = jc.diagnose.split(*jc.datasets.load_iris())
    >>> train[0].shape, int((test[1] == "setosa").sum())
    ((90, 4), 10)
    """
    fractions = settings.numbers("shares", shares).astype(float)
    if len(fractions) != 3 or abs(fractions.sum() - 1) > 1e-6:
        raise InputError(f"shares must be three numbers that add up to 1, not {shares!r}.")
    order = dealing_order(count_rows(X, y), y, stratify, settings.host_generator(key))
    ends = np.round(np.cumsum(fractions[:2]) * len(order)).astype(int)
    parts = np.split(order, ends)
    if any(share > 0 and not len(part) for share, part in zip(fractions, parts, strict=True)):
        raise InputError(f"{len(order)} rows are too few for shares of {shares}.")
    return Split(
        *(
            take_rows(X, rows) if y is None else (take_rows(X, rows), take_rows(y, rows))
            for rows in parts
        )
    )


def dealing_order(n_rows: int, y: Any, stratify: bool | None, rng: np.random.Generator) -> Any:
    """A shuffle in which every stretch has its share of each class, and each class comes early."""
    order, classes = rng.permutation(n_rows), _classes(y, stratify)
    if classes is None:
        return order
    classes = classes[order]
    sizes, rank = np.bincount(classes), np.empty(n_rows)
    rank[np.argsort(classes, kind="stable")] = np.arange(n_rows) - np.repeat(
        sizes.cumsum() - sizes, sizes
    )
    return order[np.lexsort((classes, rank / sizes[classes]))]


def fold_numbers(
    folds: Any, live: Any, y: Any, stratify: bool | None, rng: np.random.Generator
) -> Any:
    """Each row's fold, from a count or from a label for each row."""
    if np.ndim(folds):
        numbers = distinct(read_labels(folds, len(live), "folds"))[1]
        if numbers.max() == 0:
            raise InputError("folds names only one fold.")
        return numbers
    if settings.count("folds", folds, low=2) > live.sum():
        raise InputError(f"There are {live.sum()} rows, which is too few for {folds} folds.")
    order, classes = rng.permutation(np.flatnonzero(live)), _classes(y, stratify)
    order = order if classes is None else order[np.argsort(classes[order], kind="stable")]
    numbers = np.zeros(len(live), int)
    numbers[order] = np.arange(len(order)) % folds
    return numbers


def _classes(y: Any, stratify: bool | None) -> Any:
    if y is None or stratify is False or (stratify is None and np.shape(y)[1:] not in ((), (1,))):
        return None
    found, classes = distinct(read_labels(y, None))
    few = len(found) <= min(_MAX_NUMERIC_CLASSES, len(classes) / 2)
    return classes if stratify or few or found.dtype.kind in "OU" else None
