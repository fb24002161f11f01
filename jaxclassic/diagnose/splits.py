"""Dividing rows into sets: at random, by whole groups, or in the order of time."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._data import settings
from jaxclassic._data.subsets import Split, take_rows
from jaxclassic.diagnose.dataset import Dataset, Indices, read_dataset

# This many of the largest groups are placed one by one, and the rest in as many bundles.
_LARGE_GROUPS = 2048


def split(
    X: Features,
    y: ArrayLike | None = None,
    *,
    shares: tuple[float, float, float] = (0.6, 0.2, 0.2),
    stratify: bool | ArrayLike | None = None,
    groups: ArrayLike | str | None = None,
    times: ArrayLike | str | None = None,
    key: settings.Key = 0,
) -> Split:
    """Divide the rows into training, validation and test sets, by default at random.

    Args:
        X: rows by features.
        y: each row's target, if there are targets.
        shares: the share of the rows in each set. Groups and equal times make them approximate.
        stratify: whether each set gets its share of each class, or the labels to stratify by. By
            default it does if y looks like classes. Sets by time are never stratified.
        groups: a label for each row, or the name of a column of X. No group is in two sets.
        times: a number or a date for each row, or the name of a column of X. The sets follow one
            another in time, and equal times stay together. With `groups` too, a group that spans
            two periods stays in one of them, and its other rows are left out.
        key: the seed of the shuffle.

    Returns:
        A `Split` of `train`, `validation` and `test`. Each is `(X, y)`, or X alone if there is no
        y, of X's own type and with all its columns.

    Raises:
        InputError: if the shares do not add up to 1, X and y differ in length, or there are too few
            rows, groups or times to fill the sets.
        TracingError: if the rows or the key are traced.

    Example:
        >>> import jaxclassic as jc
        >>> train, validation, test = jc.diagnose.split(*jc.datasets.load_iris())
        >>> train[0].shape, int((test[1] == "setosa").sum())
        ((90, 4), 10)
    """
    fractions = settings.numbers("shares", shares).astype(float)
    if len(fractions) != 3 or abs(fractions.sum() - 1) > 1e-6:
        raise InputError(f"shares must be three numbers that add up to 1, not {shares!r}.")
    data = read_dataset(X, y, stratify=stratify, groups=groups, times=times)
    parts = iter(partition(data, fractions[fractions > 0], settings.host_generator(key)))
    return Split(
        *(
            take_rows(X, rows) if y is None else (take_rows(X, rows), take_rows(data.y, rows))
            for rows in (next(parts) if share else np.arange(0) for share in fractions)
        )
    )


def partition(
    data: Dataset, shares: NDArray[np.float64], rng: np.random.Generator
) -> list[Indices]:
    """The rows in parts of about these positive shares, none of them empty."""
    rows = data.rows
    ends = np.round(np.cumsum(shares[:-1]) * len(rows)).astype(int)
    if data.times is not None:
        return separate_groups(periods(data, ends), data.groups, rng)
    if data.groups is not None:
        return assign_groups(data, shares, rng)
    parts = np.split(stratified_shuffle(rows, data.strata, rng), ends)
    if not all(map(len, parts)):
        raise InputError(f"{len(rows)} rows are too few for shares of {shares.round(4).tolist()}.")
    return parts


def stratified_shuffle(rows: Indices, strata: Indices | None, rng: np.random.Generator) -> Indices:
    """A shuffle in which every slice has its share of each class, and each class comes early."""
    order = rows[rng.permutation(len(rows))]
    if strata is None:
        return order
    classes = strata[order]
    sizes, rank = np.bincount(classes), np.empty(len(rows))
    rank[np.argsort(classes, kind="stable")] = np.arange(len(rows)) - np.repeat(
        sizes.cumsum() - sizes, sizes
    )
    return order[np.lexsort((classes, rank / sizes[classes]))]


def assign_groups(
    data: Dataset, shares: NDArray[np.float64], rng: np.random.Generator
) -> list[Indices]:
    """Whole groups, the larger first, each to the part that is shortest of its rows and classes."""
    assert data.groups is not None
    rows = data.rows
    _, group, sizes = np.unique(data.groups[rows], return_inverse=True, return_counts=True)
    if len(sizes) < len(shares):
        raise InputError(
            f"groups has {len(sizes)} distinct values, too few for {len(shares)} folds or sets."
        )
    # Without the noise, groups of distinct sizes would be assigned alike whatever the key.
    rank = np.argsort(np.argsort(-sizes * rng.uniform(0.5, 1.5, len(sizes))))
    large = max(_LARGE_GROUPS, len(shares))
    bundle = np.where(rank < large, rank, large + rank % large)[group]
    classes = np.zeros_like(rows) if data.strata is None else data.strata[rows]
    class_shares = scipy.sparse.csr_array((1 / np.bincount(classes)[classes], (bundle, classes)))
    filled, total = np.zeros((len(shares), class_shares.shape[1])), np.zeros(len(shares))
    chosen = np.empty(class_shares.shape[0], int)
    for number, size in enumerate(np.bincount(bundle) / len(rows)):
        cells = slice(*class_shares.indptr[number : number + 2])
        own, amounts = class_shares.indices[cells], class_shares.data[cells]
        # The rise in the sum of squared shares, of each class and of all the rows.
        cost = ((filled[:, own] + amounts / 2) @ amounts + (total + size / 2) * size) / shares
        if len(chosen) - number <= (total == 0).sum():
            cost[total > 0] = np.inf
        chosen[number] = part = cost.argmin()
        filled[part, own] += amounts
        total[part] += size
    return [rng.permutation(rows[chosen[bundle] == part]) for part in range(len(shares))]


def periods(data: Dataset, ends: Indices) -> list[Indices]:
    """The rows in the order of time, cut as near to `ends` as equal times allow.

    Cuts that divide no group are preferred, if they are near enough.
    """
    assert data.times is not None
    rows = data.rows
    rows = rows[np.argsort(data.times[rows], kind="stable")]
    cuts = np.flatnonzero(np.diff(data.times[rows])) + 1
    if len(cuts) < len(ends):
        raise InputError(
            f"times has {len(cuts) + 1} distinct values, too few for {len(ends) + 1} periods. "
            f"Each set, and each fold, needs a period after those that it trains on."
        )
    if data.groups is not None and len(ends):
        last = np.zeros(data.groups.max() + 1, int)
        np.maximum.at(last, data.groups[rows], np.arange(len(rows)))
        clean = cuts[np.maximum.accumulate(last[data.groups[rows]])[cuts - 1] < cuts]
        slack = np.diff(ends, prepend=0, append=len(rows)).min() / 2
        if len(clean) >= len(ends) and abs(_nearest(clean, ends) - ends).max() <= slack:
            cuts = clean
    return np.split(rows, _nearest(cuts, ends))


def separate_groups(
    parts: Sequence[Indices], groups: Indices | None, rng: np.random.Generator
) -> list[Indices]:
    """Keep each group in one part: the one that its rows enlarge by the greatest factor."""
    if groups is None:
        return list(parts)
    counts = np.stack([np.bincount(groups[part], minlength=groups.max() + 1) for part in parts], 1)
    chosen, spanning = counts.argmax(1), (counts > 0).sum(1) > 1
    kept = counts[~spanning].sum(0)
    for group in rng.permutation(np.flatnonzero(spanning)):
        chosen[group] = part = (counts[group] / np.maximum(kept + counts[group], 1)).argmax()
        kept[part] += counts[group, part]
    if not kept.all():
        raise InputError(
            "There are too few groups for each period to have one of its own. To predict the "
            "future of the same groups, pass only times."
        )
    return [part[chosen[groups[part]] == number] for number, part in enumerate(parts)]


def _nearest(cuts: Indices, ends: Indices) -> Indices:
    """A different one of the sorted `cuts` for each of the sorted `ends`."""
    position, order = np.searchsorted((cuts[1:] + cuts[:-1]) / 2, ends), np.arange(len(ends))
    return cuts[np.minimum(np.maximum.accumulate(position - order), len(cuts) - len(ends)) + order]
