"""Folds from a count, labels, index pairs or a splitter, and a search's test rows."""

import contextlib
import dataclasses
import numbers
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic._base.errors import DataWarning, InputError, warn
from jaxclassic._data import frames, settings
from jaxclassic._data.subsets import take_rows
from jaxclassic._data.tables import as_array
from jaxclassic.diagnose.dataset import Dataset, Indices, Weights, row_codes
from jaxclassic.diagnose.splits import assign_groups, partition, periods, separate_groups


@runtime_checkable
class Splitter(Protocol):
    """Anything that splits as scikit-learn's cross-validators do."""

    def split(self, X: Any, y: Any, groups: Any, /) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


Folds = int | str | ArrayLike | Iterable[tuple[ArrayLike, ArrayLike]] | Splitter


class Fold(NamedTuple):
    """The rows to measure on, and those to fit to: None for all the others, to save memory."""

    validation: Indices
    train: Indices | None = None

    def training_weight(self, data: Dataset) -> Weights:
        if self.train is None:
            return np.where(data.weight_of(self.validation) > 0, 0, data.weight)
        return data.weight_of(self.train)

    def training_rows(self, data: Dataset) -> Indices:
        return np.flatnonzero(self.training_weight(data))


def make_folds(
    folds: Folds, data: Dataset, test_share: float | None, key: settings.Key
) -> tuple[list[Fold], Dataset, Indices | None]:
    """The folds, the rows that they may use, and the test rows that were set aside first."""
    rng, test = settings.host_generator(key), None
    if isinstance(folds, numbers.Number) or getattr(folds, "shape", None) == ():
        count = settings.count("folds", folds, low=2)
        if test_share is not None:
            data, test = hold_out(data, test_share, key)
        return _k_folds(count, data, rng), data, test
    given = _read_folds(folds, data, rng)
    if test_share is None:
        return given, data, None
    rest, test = _hold_out_folds(given, data, test_share, rng)
    remaining = _usable(given, rest)
    if not remaining:
        warn(
            DataWarning(
                "There are too few folds to set one aside, so the search has no test score. "
                "Pass test=(X_test, y_test), or test=None."
            )
        )
        return given, data, None
    if isinstance(folds, Splitter) and _splits_any_rows(folds):
        with contextlib.suppress(InputError):  # as when five groups leave four for five folds
            remaining = _checked(_from_splitter(folds, rest), rest, rng)
    return remaining, rest, test


def hold_out(data: Dataset, share: float, key: settings.Key) -> tuple[Dataset, Indices]:
    """The data without a share of its rows, and those rows."""
    share = max(share, 1 / len(data.rows))
    rest, test = partition(data, np.array([1 - share, share]), settings.host_generator(key))
    return dataclasses.replace(data, weight=data.weight_of(rest)), np.sort(test)


def _k_folds(count: int, data: Dataset, rng: np.random.Generator) -> list[Fold]:
    rows = data.rows
    if count > len(rows):
        raise InputError(f"There are {len(rows)} rows, which is too few for {count} folds.")
    if data.times is not None:
        # An expanding window, whose sizes are those of scikit-learn's TimeSeriesSplit.
        parts = periods(data, len(rows) - len(rows) // (count + 1) * np.arange(count, 0, -1))
        pairs = ((np.concatenate(parts[:i]), parts[i]) for i in range(1, len(parts)))
        return [Fold(*separate_groups(pair, data.groups, rng)[::-1]) for pair in pairs]
    if data.groups is not None:
        return [Fold(np.sort(part)) for part in assign_groups(data, np.ones(count), rng)]
    order = rng.permutation(rows)
    if data.strata is not None:
        order = order[np.argsort(data.strata[order], kind="stable")]
    return [Fold(np.sort(order[fold::count])) for fold in range(count)]


def _read_folds(folds: Any, data: Dataset, rng: np.random.Generator) -> list[Fold]:
    if isinstance(folds, Splitter) and not isinstance(folds, str):
        return _checked(_from_splitter(folds, data), data, rng)
    if not isinstance(folds, Iterable):
        raise InputError(
            f"folds must be a count, a label for each row, pairs of training and validation "
            f"indices, or a scikit-learn splitter; not {folds!r}."
        )
    stacked = isinstance(folds, Iterator) or getattr(folds, "ndim", 1) == 3
    entries = list(folds) if stacked else folds
    if isinstance(entries, list | tuple):
        if not entries:
            raise InputError("folds is empty. A generator of splits can be read only once.")
        first = entries[0]
        if _is_list(first) and len(first) > 1:
            start = next(iter(first))
            alone = len(entries) == 2 and not (_is_list(start) or isinstance(start, slice))
            pairs = [entries] if alone else entries
            return _checked(_from_pairs(pairs, np.arange(len(data.weight)), data.X), data, rng)
    return _checked(_from_labels(row_codes(entries, data.X, data.weight, "folds"), data), data, rng)


def _is_list(value: object) -> bool:
    return np.iterable(value) and hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _from_labels(labels: Indices, data: Dataset) -> list[Fold]:
    """Each label's rows against all the others, or with times against those that began earlier."""
    rows = data.rows
    rows = rows[np.argsort(labels[rows], kind="stable")]
    parts = np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)
    if len(parts) == 1:
        raise InputError("folds names only one fold.")
    if (times := data.times) is None:
        return [Fold(part) for part in parts]
    parts.sort(key=lambda part: times[part].min())
    return [Fold(parts[i], np.concatenate(parts[:i])) for i in range(1, len(parts))]


def _from_splitter(splitter: Splitter, data: Dataset) -> list[Fold]:
    rows = data.rows if _splits_any_rows(splitter) else np.arange(len(data.weight))
    if data.times is not None and not hasattr(splitter, "test_fold"):
        rows = rows[np.argsort(data.times[rows], kind="stable")]
    groups = None if data.groups is None else data.groups[rows]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")  # checked below
            X, y = take_rows(data.X, rows), as_array(data.y, "y")[rows]
            return _from_pairs(splitter.split(X, y, groups), rows, X)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        remedy = " Pass groups=." * (groups is None and "groups" in str(error))
        raise InputError(f"folds={splitter!r} cannot split these rows: {error}{remedy}") from error


def _splits_any_rows(splitter: object) -> bool:
    """Whether it can split some of the rows. PredefinedSplit, or a user's own, may list indices."""
    return type(splitter).__module__.startswith("sklearn.") and not hasattr(splitter, "test_fold")


def _from_pairs(pairs: Iterable[Any], rows: Indices, X: object) -> list[Fold]:
    """Folds from pairs of positions among `rows`, which are those of X."""
    folds, index = [], frames.index_of(X)
    for number, pair in enumerate(pairs):
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError(f"Fold {number} must be a pair of training and validation indices.")
        train, validation = (_indices(side, len(rows), number, index) for side in pair)
        uses = np.bincount(train, minlength=len(rows))
        if uses[validation].any():
            row = rows[validation[uses[validation].argmax()]]
            raise InputError(f"Fold {number} has row {row} on both sides.")
        uses[validation] = 1
        folds.append(Fold(rows[validation], None if (uses == 1).all() else rows[train]))
    return folds


def _indices(side: Any, n_rows: int, number: int, index: frames.Index) -> Indices:
    """From positions or a mask. What pandas has labelled goes by its labels in X's `index`."""
    if (labelled := frames.indices_in(index, side)) is not None:
        side = labelled
    elif frames.index_of(side) is not None and as_array(side, "folds").dtype == bool:
        side = frames.align_rows(side, index, "folds")
    indices = np.arange(n_rows)[side] if isinstance(side, slice) else as_array(side, "folds")
    if indices.dtype == bool and indices.shape == (n_rows,):
        indices = np.flatnonzero(indices)
    if not indices.size:
        raise InputError(f"Fold {number} has no rows on one side.")
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise InputError(f"Each side of fold {number} must list row numbers, or mask the rows.")
    if indices.min() < 0 or indices.max() >= n_rows:
        raise InputError(
            f"Fold {number} has indices from {indices.min()} to {indices.max()}, but there are "
            f"{n_rows} rows. They must be positions, and not a frame's labels."
        )
    return indices.astype(np.intp, copy=False)


def _checked(folds: list[Fold], data: Dataset, rng: np.random.Generator) -> list[Fold]:
    """The user's folds, checked against `groups` and `times`."""
    folds = _usable(folds, data)
    for number, fold in enumerate(folds):
        if data.times is not None:
            train, start = fold.training_rows(data), data.times[fold.validation].min()
            if data.times[train].max() > start:
                raise InputError(
                    f"Fold {number} trains on rows that are later than some of its validation "
                    f"rows. With times, let folds be a count, or a TimeSeriesSplit."
                )
            pair = train[data.times[train] < start], fold.validation
            folds[number] = Fold(*separate_groups(pair, data.groups, rng)[::-1])
        elif data.groups is not None:
            trained = data.groups[fold.training_rows(data)]
            if np.isin(data.groups[fold.validation], trained).any():
                raise InputError(
                    f"Fold {number} has rows of one group on both sides. With groups, let folds "
                    f"be a count, or a splitter that reads groups, such as GroupKFold."
                )
    if not (folds := _usable(folds, data)):
        raise InputError("No fold has rows both to train on and to validate on.")
    return folds


def _usable(folds: list[Fold], data: Dataset) -> list[Fold]:
    """The folds that have rows of positive weight on both sides."""
    live = (
        fold._replace(validation=fold.validation[data.weight[fold.validation] > 0])
        for fold in folds
    )
    return [fold for fold in live if len(fold.validation) and fold.training_weight(data).any()]


def _hold_out_folds(
    folds: list[Fold], data: Dataset, share: float, rng: np.random.Generator
) -> tuple[Dataset, Indices]:
    """Whole folds as test rows, since only the user knows which rows are related.

    Those that the others train on least go first. In a time series they are the latest.
    """
    trained = sum(fold.training_weight(data) > 0 for fold in folds)
    use = np.array([np.asarray(trained)[fold.validation].mean() for fold in folds])
    ties = -np.arange(len(folds)) if np.ptp(use) else rng.permutation(len(folds))
    order = np.lexsort((ties, use))
    sizes = np.cumsum([len(folds[number].validation) for number in order])
    taken = [folds[number] for number in order[: abs(sizes - share * len(data.rows)).argmin() + 1]]
    test = np.unique(np.concatenate([fold.validation for fold in taken]))
    # The gap before the test rows stays unused, but not the earlier rows of a sliding window.
    fitted = order[len(taken) - 1 : len(taken) if use.min() else None]
    rest = sum(folds[number].training_weight(data) for number in fitted) > 0
    rest &= data.weight_of(test) == 0
    if data.groups is not None:
        rest &= ~np.isin(data.groups, data.groups[test])
    if data.times is not None:
        rest &= data.times < data.times[test].min()
    return dataclasses.replace(data, weight=data.weight * rest), test
