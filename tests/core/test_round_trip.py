"""Whatever `save` writes, `load` opens."""

import collections
import datetime as dt
import decimal
import enum
import fractions
import uuid
import zoneinfo
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import jaxclassic as jc
from jaxclassic._base import storage
from jaxclassic._base.stored_values import FORMS, form_name

pytestmark = pytest.mark.interface

ZONES = st.sampled_from(
    [None, dt.UTC, dt.timezone(dt.timedelta(hours=-3.5)), zoneinfo.ZoneInfo("Europe/Paris")]
)
MOMENTS = st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2200, 1, 1))
STAMPS = st.builds(
    lambda moment, zone, unit: pd.Timestamp(moment, tz="UTC").tz_convert(zone).as_unit(unit),
    MOMENTS, ZONES, st.sampled_from(["s", "us", "ns"]),
)  # fmt: skip
DTYPES = st.one_of(
    arrays.scalar_dtypes().filter(lambda dtype: dtype.char not in "gG"),
    arrays.unicode_string_dtypes(),
    arrays.byte_string_dtypes(),
)
TEXT = st.text(st.characters(), max_size=4)
SIDES = st.sampled_from(["left", "right", "both", "neither"])
LABELS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), TEXT, st.binary(max_size=4),
    st.complex_numbers(), st.decimals().filter(lambda x: not x.is_snan()), st.fractions(),
    st.uuids(), st.dates(), st.times(timezones=ZONES), st.datetimes(timezones=ZONES),
    st.timedeltas(), STAMPS, st.builds(pd.Timedelta, st.integers(-(2**62), 2**62)),
    st.builds(pd.Period, MOMENTS, st.sampled_from(["D", "W", "M", "Q-MAR", "2h"])),
    st.builds(lambda x, side: pd.Interval(x, np.inf, side), st.floats(allow_nan=False), SIDES),
    st.builds(lambda x, side: pd.Interval(x, x + pd.Timedelta("200D"), side), STAMPS, SIDES),
    st.sampled_from([pd.NaT, pd.NA, jc.Status.MAX_ITER, range(3), jnp.bfloat16.dtype.type(1.5)]),
    DTYPES.flatmap(lambda dtype: arrays.arrays(dtype, 1)).map(lambda array: array[0]),
)  # fmt: skip
SHAPES = arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
ARRAYS = st.one_of(
    arrays.arrays(DTYPES, SHAPES).map(lambda array: array.T),
    st.lists(TEXT | st.tuples(LABELS) | LABELS).map(lambda cells: np.fromiter(cells, object)),
    st.lists(TEXT).map(lambda cells: np.array(cells, object)),
    st.lists(st.text(max_size=4)).map(lambda cells: np.array(cells, "T")),
)


def is_hashable(key):
    try:
        return hash(key) is not None
    except (TypeError, ValueError, OverflowError):
        return False


def keyed(pairs):
    return {(place, key) if place else key: item for place, (key, item) in enumerate(pairs)}


KEYS = (LABELS | st.tuples(LABELS, LABELS)).filter(is_hashable)
TREES = st.recursive(
    LABELS | ARRAYS | st.frozensets(st.integers(0, 5)),
    lambda items: st.lists(items) | st.tuples(items) | st.lists(st.tuples(KEYS, items)).map(keyed),
    max_leaves=8,
)


def described(value):
    """Equal only for values that nobody could tell apart."""
    if isinstance(value, dict):
        return dict, described(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        return value.dtype, value.shape, described(value.tolist())
    if isinstance(value, np.ndarray | np.generic):
        native = np.asarray(value, value.dtype.newbyteorder("="))
        return type(value), native.dtype, native.shape, native.tobytes()
    if isinstance(value, dt.datetime | dt.time) and value is not pd.NaT:
        return type(value), value.isoformat(), str(value.tzinfo), getattr(value, "unit", None)
    return type(value), sorted(value) if isinstance(value, frozenset) else repr(value)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("saved") / "model"


@settings(max_examples=300)
@given(TREES)
def test_any_tree_of_labels_and_arrays_comes_back_the_same(path, tree):
    jc.save(path, tree)
    assert described(jc.load(path)) == described(tree)


# What saved/format_2.safetensors holds.
SAMPLE_VALUES = [
    b"\x00a", 1 + 2j, range(1, 9, 2), {3}, frozenset([4]), dt.date(2025, 3, 1), dt.time(1, 2, 3, 4),
    dt.datetime(2025, 10, 26, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"), fold=1),
    dt.timedelta(-1, 2, 3), decimal.Decimal("1.10"), fractions.Fraction(1, 3), uuid.UUID(int=5),
    jc.Status.STALLED, np.str_("é"), np.bytes_(b"b"), {np.int64(1): np.float32(0.5)},
    np.array(["2025-01-02"], "M8[D]"), pd.Interval(0.5, 2.0, "left"), pd.NA, pd.NaT,
    pd.Period("2025Q2"), pd.Timedelta(np.timedelta64(7, "ns")),
    pd.Timestamp(1_700_000_000_000_000_001, tz=dt.UTC),
]  # fmt: skip


def test_each_kind_of_value_in_the_sample_file_opens():
    found = jc.load(Path(__file__).with_name("saved") / "format_2.safetensors")["values"]
    assert described(found) == described(SAMPLE_VALUES)
    assert set(FORMS) <= set(map(form_name, found))


def test_numpy_keys_that_format_1_wrote_as_arrays_open(path, monkeypatch):
    key = {"kind": "numpy", "tensor": "0:a key of model", "dtype": "int64"}
    text = {"kind": "text", "dtype": "<U1", "shape": [], "items": ["a"]}

    def as_format_1(model, where, tensors):
        tensors[key["tensor"]] = np.array(3)
        return {"kind": "dict", "items": [[key, 1], [{"kind": "tuple", "items": [text]}, 2]]}

    monkeypatch.setattr(storage, "encode", as_format_1)
    monkeypatch.setattr(storage, "FORMAT_VERSION", 1)
    jc.save(path, None)
    assert jc.load(path) == {3: 1, ("a",): 2}


def test_both_sides_of_a_change_of_clocks_come_back(path):
    twice = dt.datetime(2025, 10, 26, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
    jc.save(path, [twice, twice.replace(fold=1)])
    assert [moment.utcoffset().seconds for moment in jc.load(path)] == [7200, 3600]


def test_one_hot_columns_of_any_category_come_back(path):
    days = pd.to_datetime(["2025-01-01", "2025-07-01"] * 2).tz_localize("Europe/Paris")
    frame = pd.DataFrame(
        {
            "bin": pd.cut([1, 2, 3, 4], 2),
            "span": pd.cut(days, 2),
            "day": pd.Categorical(days),
            "date": pd.Categorical(days.date),
            "month": pd.Categorical(days.tz_localize(None).to_period("M")),
            "pair": pd.Categorical([(1, "a"), (2, "b")] * 2),
        }
    )
    coder = jc.features.one_hot(frame, unknown="error")
    jc.save(path, coder)
    assert np.asarray(jc.load(path).transform(frame)).sum(1).tolist() == [6] * 4
    pd.testing.assert_frame_equal(jc.load(path).transform(frame), coder.transform(frame))


def test_neither_ids_nor_a_long_manifest_fill_the_header(path, monkeypatch):
    monkeypatch.setattr(storage, "_LONGEST_MANIFEST", 1000)
    ids = [f"user {number}" for number in range(10_000)]
    for value in (np.array(ids, object), np.array(ids), ids):
        jc.save(path, value)
        assert int.from_bytes(path.read_bytes()[:8], "little") < 1000
        assert list(jc.load(path)) == ids


def holding_itself():
    cycle = []
    cycle.append(cycle)
    return cycle


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [enum.Enum("Colour", "red").red]}, r"model\['a'\]\[0\] is a Colour"),
        ({object(): 1}, "a key of model is a object"),
        (np.array([1, print], object), "an entry of model is print"),
        (collections.Counter("a"), "a Counter"),
        (pd.Series([1.0], ["function"]), "a Series"),
        (np.ma.masked_equal([1, 2], 1), "masked"),
        (np.zeros(1, "i4,f4"), "has dtype"),
        (holding_itself(), "holds itself"),
        ([10**5000], "a number"),
    ],
    ids=range(9),
)
def test_what_could_not_be_opened_is_refused_by_name_and_the_old_file_is_kept(path, value, message):
    jc.save(path, "old")
    with pytest.raises(jc.StorageError, match=message):
        jc.save(path, value)
    assert jc.load(path) == "old"
