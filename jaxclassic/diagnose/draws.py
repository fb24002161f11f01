"""A bootstrap's resamples as weights: of rows, of whole groups, or of blocks of time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxclassic._base.errors import InputError
from jaxclassic._data import settings
from jaxclassic.diagnose.dataset import Dataset, Indices, Weights

Draw = Callable[[np.random.Generator], Weights]


def choose_draw(data: Dataset, block: int | None) -> Draw:
    """A function from a generator to the weights of one resample."""
    if data.times is None:
        if block is not None:
            raise InputError("block is a length of time. Pass times= too, such as range(len(X)).")
        return _rows(data) if data.groups is None else _groups(data, data.groups)
    if data.groups is None:
        return _blocks(data, data.times, block)
    rows = data.rows
    first, last = np.full(data.groups.max() + 1, len(data.times)), np.zeros(data.groups.max() + 1)
    np.minimum.at(first, data.groups[rows], data.times[rows])
    np.maximum.at(last, data.groups[rows], data.times[rows])
    if (last - first)[data.groups[rows]].mean() < data.times.max() / 4:
        return _blocks(data, first[data.groups], block)  # groups that come and go
    # A panel's groups and times are drawn independently: Owen's (2007) pigeonhole bootstrap.
    by_group = _groups(data, data.groups)
    by_time = _blocks(data, data.times, block)
    return lambda rng: by_group(rng) * by_time(rng) / np.where(data.weight > 0, data.weight, 1)


def with_every_label(
    weight: Weights, data: Dataset, labels: Sequence[Indices], rng: np.random.Generator
) -> Weights:
    """With a row, or its group, drawn once for each value of the `labels` that is lacking."""
    for codes in labels:
        lacking = (np.bincount(codes, weight) == 0)[codes] & (data.weight > 0)
        if not lacking.any():
            continue
        candidates = rng.permutation(np.flatnonzero(lacking))
        rows = candidates[np.unique(codes[candidates], return_index=True)[1]]
        if data.groups is None:
            weight[rows] = np.minimum(data.weight[rows], 1)
        else:
            added = np.isin(data.groups, data.groups[rows]) & (weight == 0)
            weight[added] = data.weight[added]
    return weight


def _rows(data: Dataset) -> Draw:
    """A weight of 2 is two rows to draw from. A weight below 1 is one row that counts for less."""
    rows = data.rows
    copies = np.maximum(data.weight[rows], 1)
    total = copies.sum()
    if total == len(rows):
        return lambda rng: data.weight_of(rng.choice(rows, len(rows)))
    draws = min(round(total), 2**53)

    def draw(rng: np.random.Generator) -> Weights:
        weight = np.zeros_like(data.weight)
        weight[rows] = rng.multinomial(draws, copies / total) * (total / draws)
        return weight * np.minimum(data.weight, 1)

    return draw


def _groups(data: Dataset, groups: Indices) -> Draw:
    """G - 1 of the G groups (Rao and Wu). Drawing G would shrink the variance by (G - 1) / G."""
    n_groups, weights_of = _units(data, groups, 1, "groups")
    scale = n_groups / (n_groups - 1)
    return lambda rng: scale * weights_of(rng.integers(n_groups, size=n_groups - 1))


def _blocks(data: Dataset, times: Indices, block: int | None) -> Draw:
    """Runs of consecutive times, around a circle so that each is as likely (Politis and Romano)."""
    usual = math.isqrt(len(np.unique(times[data.rows])))
    length = usual if block is None else settings.count("block", block)
    n_times, weights_of = _units(data, times, length, "times")

    def draw(rng: np.random.Generator) -> Weights:
        starts = rng.integers(n_times, size=(-(-n_times // length), 1))
        return weights_of((starts + np.arange(length)).ravel()[:n_times] % n_times)

    return draw


def _units(
    data: Dataset, units: Indices, length: int, name: str
) -> tuple[int, Callable[[Indices], Weights]]:
    """The number of distinct units, and a function from those drawn to the rows' weights."""
    found = np.unique(units[data.rows])
    if len(found) <= length:
        raise InputError(
            f"{name} has {len(found)} distinct values, too few to draw {length} at a time."
        )
    unit = np.searchsorted(found, units).clip(max=len(found) - 1)
    return len(found), lambda drawn: data.weight * np.bincount(drawn, minlength=len(found))[unit]
