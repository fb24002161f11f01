"""Which rows `diagnose` fits to and measures on. The fit here only records that, on the host."""

import datetime
import types
import zoneinfo
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as peer

import jaxclassic as jc
from jaxclassic import diagnose
from tests.helpers import rng

N = 120
X = np.arange(N, dtype=float)[:, None]
Y = np.arange(N) + 0.5  # a row's target tells its number
GROUPS = np.repeat(np.arange(24), 5)
seeds = given(st.integers(0, 9999))


def used(tool, *args, X=X, **options):
    """The rows of each fit, the other rows that it was measured on, and the result."""
    fits = []

    def fit(X, y, sample_weight, **settings):
        fits.append([np.flatnonzero(np.asarray(sample_weight)), None])
        return types.SimpleNamespace(predict=lambda X: np.full(len(X), len(fits) - 1.0))

    def metric(true, predicted, sample_weight=None):
        rows, record = true.astype(int), fits[int(predicted[0])]
        if record[1] is None and not np.array_equal(np.sort(rows), record[0]):
            record[1] = np.sort(rows)
        return 1.0

    result = tool(fit, X, Y, *args, metric=metric, ideal=0, **options)
    return fits, result


def every_split(**options):
    """Of each tool, with a search's test rows against all that it had seen."""
    search, _ = used(diagnose.grid_search, {"l2": [1]}, **options)
    seen = np.unique(np.concatenate([side for pair in search[:-1] for side in pair]))
    return [
        *used(diagnose.cross_validate, **options)[0],
        *used(diagnose.validation_curve, "l2", [1], **options)[0],
        *used(diagnose.learning_curve, [0.5, 1.0], desired=1, **options)[0],
        *search,
        (seen, search[-1][1]),
    ]


def sets(**options):
    return [part[:, 0].astype(int) for part in diagnose.split(X, **options)]


@seeds
def test_no_group_is_on_both_sides_of_any_split(seed):
    groups = rng(seed).permutation(np.r_[:12, rng(seed).geometric(0.15, N - 12)])
    train, validation, test = sets(groups=groups, key=seed)
    assert sorted(np.r_[train, validation, test]) == list(range(N))
    pairs = [(train, validation), (train, test), (validation, test)]
    for fitted, held in pairs + every_split(groups=groups, key=seed):
        assert len(held) and not set(groups[fitted]) & set(groups[held])


@seeds
def test_every_split_trains_on_the_past_with_or_without_groups(seed):
    r = rng(seed)
    times = r.integers(40, size=N)
    for groups in (None, r.integers(30, size=N), times // 3):
        train, validation, test = sets(times=times, groups=groups)
        pairs = [(train, validation), (validation, test), (train, test)]
        for fitted, held in pairs + every_split(times=times, groups=groups, folds=3, key=seed):
            assert times[fitted].max() < times[held].min()
            assert groups is None or not set(groups[fitted]) & set(groups[held])


def test_groups_that_follow_one_another_in_time_lose_no_row():
    parts = sets(times=np.arange(N), groups=np.arange(N) // 7)
    assert np.concatenate(parts).tolist() == list(range(N))


def test_groups_are_stratified_and_many_of_them_are_dealt_evenly():
    groups = np.repeat(np.arange(20_000), 2)
    rare = groups % 200 == 0
    parts = diagnose.split(groups[:, None], rare, groups=groups)
    for (rows, labels), share in zip(parts, (0.6, 0.2, 0.2), strict=True):
        assert abs(len(rows) / len(groups) - share) < 0.005
        assert abs(labels.sum() - share * rare.sum()) <= 4


def test_every_kind_of_time_gives_the_folds_of_time_series_split():
    order = rng().permutation(N)
    # These minutes span the hour that the clocks repeat in autumn.
    stamps = pd.Timestamp("2023-10-29 00:10", tz="UTC") + pd.to_timedelta(order, "min")
    local = stamps.tz_convert("Europe/Paris")
    paris = zoneinfo.ZoneInfo("Europe/Paris")
    kinds = [
        2**60 + order,
        np.datetime64("2020-01-01") + order * np.timedelta64(1, "D"),
        [datetime.date(2020, 1, 1) + datetime.timedelta(int(day)) for day in order],
        [stamp.to_pydatetime().astimezone(paris) for stamp in stamps],
        [stamp.isoformat() for stamp in local],
        pd.Series(local),
        pl.from_pandas(pd.Series(local)),
        pa.array(local),
        pd.PeriodIndex.from_ordinals(order, freq="M"),
        pd.Categorical.from_codes(order, [f"week {i}" for i in range(N)], ordered=True),
    ]
    expected = [[side.tolist() for side in pair] for pair in peer.TimeSeriesSplit(6).split(X)]
    for times in kinds:
        fits, _ = used(diagnose.cross_validate, times=times, folds=6)
        assert [[sorted(order[side]) for side in pair] for pair in fits] == expected


def test_groups_go_by_label_or_by_the_name_of_a_column_that_the_fit_does_not_get():
    frame = pd.DataFrame({"x": X[:, 0], "shop": [f"s{g:02}" for g in GROUPS]}, np.arange(N) * 3 + 1)
    expected = used(diagnose.cross_validate, groups=GROUPS)[0]
    tables = frame, pl.from_pandas(frame), pa.Table.from_pandas(frame)
    for table, groups in [*((each, "shop") for each in tables), (frame, frame.shop[::-1])]:
        np.testing.assert_equal(used(diagnose.cross_validate, X=table, groups=groups)[0], expected)
    search = diagnose.grid_search(jc.linear.fit, frame, Y, {"l2": [0.0]}, groups="shop")
    assert search.model.columns == ("x",) and search.test < 1e-6
    dropping = jc.features.chain(partial(jc.features.select, drop=["shop"]), jc.linear.fit)
    assert diagnose.cross_validate(dropping, frame, Y, groups="shop").mean < 1e-6


def test_pairs_and_splitters_are_used_as_given():
    for splitter, groups in [
        (peer.GroupKFold(4), GROUPS),
        (peer.TimeSeriesSplit(3, gap=4, max_train_size=20), None),
        (peer.ShuffleSplit(3, train_size=0.5, test_size=0.1, random_state=0), None),
        (peer.PredefinedSplit(np.arange(N) % 4 - 1), None),
    ]:
        pairs = [[np.sort(side) for side in pair] for pair in splitter.split(X, Y, groups)]
        masks = [[np.isin(np.arange(N), side) for side in pair] for pair in pairs]
        for folds in (splitter, splitter.split(X, Y, groups), pairs, masks):
            fits, _ = used(diagnose.cross_validate, folds=folds, groups=groups)
            np.testing.assert_equal(fits, pairs)


def test_a_searchs_test_rows_respect_the_folds_that_it_is_given():
    by_group = list(peer.GroupKFold(5).split(X, Y, GROUPS))
    for folds in (GROUPS % 5, GROUPS, by_group, peer.PredefinedSplit(GROUPS % 5)):
        for fitted, held in every_split(folds=folds):
            assert not set(GROUPS[fitted]) & set(GROUPS[held])
        assert 20 <= len(held) <= 25
    window = peer.TimeSeriesSplit(5, gap=3, max_train_size=25)
    for folds in (window, list(window.split(X)), list(window.split(X))[::-1]):
        *search, (fitted, held) = used(diagnose.grid_search, {"l2": [1]}, folds=folds)[0]
        assert held.tolist() == list(range(100, N)) and fitted.max() == 96
        assert all(train.max() + 3 < validation.min() <= 96 for train, validation in search)
    _, kept = used(diagnose.grid_search, {"l2": [1]}, folds=peer.GroupKFold(5), groups=GROUPS)
    assert kept.validation.shape == (1, 5)
    with pytest.warns(jc.DataWarning, match="no test score"):
        assert used(diagnose.grid_search, {"l2": [1]}, folds=GROUPS % 2)[1].test is None


def test_a_learning_curve_adds_whole_groups_or_earlier_times():
    for fitted, _ in used(diagnose.learning_curve, [10, 20], groups=GROUPS)[0]:
        assert len(set(GROUPS[fitted])) == len(fitted) / 5
    for fitted, held in used(diagnose.learning_curve, [10], times=np.arange(N))[0]:
        assert fitted.tolist() == list(range(held[0] - 10, held[0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": GROUPS % 3}, "3 distinct values"),
        ({"groups": GROUPS[1:]}, "groups has 119"),
        ({"groups": "shop"}, "not a frame"),
        ({"groups": np.where(GROUPS == 2, None, GROUPS)}, "no value in row 10"),
        ({"groups": ["a"] + [1] * (N - 1)}, "one kind"),
        ({"groups": GROUPS, "folds": peer.KFold(5, shuffle=True, random_state=0)}, "both sides"),
        ({"groups": GROUPS, "validation": (X, Y)}, "says nothing"),
        ({"times": ["3/1/2020"] * N}, "order is unknown"),
        ({"times": np.full(N, "NaT", "M8[D]")}, "no value in row 0"),
        ({"times": GROUPS % 4}, "4 distinct values"),
        ({"times": GROUPS, "folds": peer.KFold(3)}, "later than"),
        ({"times": GROUPS, "groups": np.zeros(N)}, "too few groups"),
        ({"folds": peer.GroupKFold(3)}, "Pass groups="),
        ({"folds": peer.KFold}, "cannot split"),
        ({"folds": iter([])}, "only once"),
        ({"folds": [([0, 1], [1, 2])]}, "row 1 on both sides"),
        ({"folds": [([0, 1], [N])]}, "positions"),
        ({"folds": 2.5}, "integer"),
        ({"folds": len}, "must be a count"),
        ({"validation": X}, "pair"),
        ({"cv": 3}, "Pass folds="),
    ],
)
def test_a_split_that_cannot_be_honest_is_refused_by_name(options, message):
    with pytest.raises(jc.InputError, match=message):
        used(diagnose.cross_validate, **options)


def test_rows_that_the_user_set_apart_are_held_to_a_named_column():
    frame = pd.DataFrame({"x": X[:, 0], "day": GROUPS})
    for keyword, message in (("groups", "share a group"), ("times", "not all later")):
        with pytest.raises(jc.InputError, match=message):
            used(diagnose.cross_validate, X=frame, validation=(frame, Y), **{keyword: "day"})


def _validated_rows(frame, **choices):
    """The targets that each fold is measured on."""
    seen = []

    def fit(X, y, sample_weight):
        seen.append(set(np.asarray(y)[np.asarray(sample_weight) == 0]))
        return types.SimpleNamespace(predict=lambda X: np.zeros(len(X)))

    diagnose.cross_validate(fit, frame, frame.x.to_numpy(), **choices)
    return seen


def test_folds_that_pandas_has_labelled_go_by_label_in_a_shuffled_frame():
    ordered = pd.DataFrame({"x": Y}, index=pd.RangeIndex(N, name="row"))
    frame, late = ordered.iloc[rng().permutation(N)], ordered.x > 100
    indexes = frame.index[frame.x < 100], frame.index[frame.x > 100]
    for folds in ([indexes], indexes, [(~late, late)], (~late, late)):
        assert _validated_rows(frame, folds=folds) == [set(Y[100:])]
    stacked = np.array([(np.arange(60), np.arange(60, N))])
    assert _validated_rows(ordered, folds=stacked) == [set(Y[60:])]


def test_groups_may_be_a_level_of_the_index_or_all_of_its_levels():
    index = pd.MultiIndex.from_arrays([GROUPS, GROUPS % 2], names=["patient", "ward"])
    for groups in ("patient", index):
        parts = diagnose.split(pd.DataFrame({"x": Y}, index=index), groups=groups)
        assert [part.index.nunique() * 5 for part in parts] == [len(part) for part in parts]
        assert sum(map(len, parts)) == N
