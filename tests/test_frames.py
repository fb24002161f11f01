"""Frames of pandas, polars and Arrow: what their columns hold survives every step."""

import datetime
import functools
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import jaxclassic as jc
from jaxclassic import features
from jaxclassic._data.tables import read_table
from tests.helpers import close, rng

pytestmark = pytest.mark.interface

BIG = 2**60 + 1
LIBRARIES = {
    "pandas": lambda table: table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "Arrow": lambda table: pa.concat_tables([table[:1], table[1:]]),
}
in_each_library = pytest.mark.parametrize("make", LIBRARIES.values(), ids=LIBRARIES)
TIDY = functools.partial(features.select, drop="note"), features.fill


def cells(frame):
    table = pa.table(frame)
    return {name: table[name].to_pylist() for name in frame_names(frame)}


def frame_names(frame):
    return frame.column_names if isinstance(frame, pa.Table) else list(frame.columns)


def through(frame, *steps):
    return functools.reduce(lambda rows, step: step(rows).transform(rows), steps, frame)


@in_each_library
def test_select_and_fill_change_only_the_blanks_of_numbers(make):
    noon = datetime.datetime(2024, 5, 1, 12)
    kept = {
        "colour": pa.array(["red", None, "blue", "red"]).dictionary_encode(),
        "seen": pa.array([noon, None, noon, noon], pa.timestamp("ms", "Asia/Tokyo")),
        "wait": pa.array([1, 2, None, 4], pa.duration("us")),
        "serial": pa.array([BIG, BIG + 1, BIG + 2, BIG + 3]),
    }
    blanks = {
        "count": [1, None, 3, 8],
        "key": [BIG, None, 0, 0],
        "flag": [True, None, False, None],
        "price": [Decimal("1.5"), Decimal("2.0"), None, None],
    }
    frame = make(pa.table({"note": list("abcd"), **kept, **blanks}))
    result = through(frame, *TIDY)
    assert type(result) is type(frame)
    assert cells(result) == {
        **{name: column.to_pylist() for name, column in kept.items()},
        "count": [1, 3, 3, 8],
        "key": [BIG, 0, 0, 0],
        "flag": [True, False, False, False],
        "price": [1.5, 2, 1.75, 1.75],
    }
    assert (
        all(result[name].type == column.type for name, column in kept.items())
        if isinstance(frame, pa.Table)
        else all(result[name].dtype == frame[name].dtype for name in kept)
    )


@pytest.mark.parametrize("library", ["pandas", "pandas on Arrow", "Arrow"])
@pytest.mark.parametrize("low", [10, BIG])
def test_integer_categories_are_coded_and_a_blank_is_not_filled(library, low):
    shop = pa.array([low, None, low + 1, low]).dictionary_encode()
    frame = LIBRARIES[library](pa.table({"note": list("abcd"), "shop": shop}))
    assert cells(through(frame, *TIDY, features.one_hot)) == {
        f"shop={low}": [1, 0, 0, 1],
        f"shop={low + 1}": [0, 0, 1, 0],
        "shop=": [0, 1, 0, 0],
    }


def test_a_pandas_frame_keeps_its_index_and_the_order_of_its_categories(tmp_path):
    frame = pd.DataFrame(
        {
            "note": "x",
            "size": pd.Categorical(["L", "S", "S"], ["S", "M", "L"], ordered=True),
            "age": pd.cut([5, 50, np.nan], [0, 9, 10, 100]),
            2020: [1, np.nan, 3],
        },
        index=pd.Index(["b", "a", "b"], name="who"),
    )
    tidy = through(frame, *TIDY)
    pd.testing.assert_frame_equal(tidy, frame.drop(columns="note").fillna({2020: 2}))
    jc.save(tmp_path / "coder", features.one_hot(tidy))
    coded = jc.load(tmp_path / "coder").transform(tidy)
    assert list(coded) == ["size=S", "size=L", "age=(0, 9]", "age=(10, 100]", "age=", 2020]
    assert coded.index.identical(frame.index)
    assert coded.to_numpy().tolist() == [[0, 1, 1, 0, 0, 1], [1, 0, 0, 1, 0, 2], [1, 0, 0, 0, 1, 3]]
    from_parquet = pa.table(tidy[["age"]].reset_index(drop=True))
    assert features.one_hot(from_parquet).names == tuple(coded.columns[2:5])
    numbered = frame.set_axis(range(4), axis=1)
    assert through(numbered, functools.partial(features.select, only=[1]))[0].dtype == "category"


@in_each_library
@pytest.mark.parametrize("kind", [pa.timestamp, pa.duration])
def test_a_time_is_the_same_category_in_every_unit(make, kind, tmp_path):
    def times(unit):
        return make(pa.table({"t": pa.array([86_400, 90, None], kind("s")).cast(kind(unit))}))

    for fitted in ("ns", "s"):
        jc.save(tmp_path / fitted, features.one_hot(times(fitted), "t", unknown="error"))
        for unit in ("ns", "us", "ms", "s"):
            coded = cells(jc.load(tmp_path / fitted).transform(times(unit)))
            assert list(coded.values()) == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]
    with pytest.raises(jc.InputError, match="column 't' holds dates or durations"):
        features.standardize(times("ms"))


def test_times_that_were_saved_as_nanoseconds_are_still_known():
    coder = features.OneHot(1, ("t",), ((0, 86_400 * 10**9),), "error")
    days = pd.DataFrame({"t": np.array(["1970-01-02", "1970-01-01"], "M8[s]")})
    assert coder.transform(days).to_numpy().tolist() == [[0, 1], [1, 0]]


def test_categories_that_print_alike_get_a_column_each():
    coded = through(pl.DataFrame({"a": ["", None, "x"]}), features.one_hot)
    assert coded.to_numpy().tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0]]
    coder = features.one_hot(pd.DataFrame({"dose": np.float32([0.1, 0.2])}), "dose")
    assert coder.transform(pd.DataFrame({"dose": [0.2]})).to_numpy().tolist() == [[0, 1]]


@in_each_library
@pytest.mark.parametrize("repeats", [1, 3000])
def test_numbers_of_every_type_are_read_and_nulls_are_missing(make, repeats):
    columns = {
        "a": pa.array([1, None, 3] * repeats),
        "b": pa.array([True, False, None] * repeats),
        "c": pa.array([None, Decimal("0.25"), Decimal("1.00")] * repeats),
    }
    expected = np.array([[1, 1, np.nan], [np.nan, 0, 0.25], [3, np.nan, 1]])
    frame = make(pa.table(columns))
    np.testing.assert_array_equal(read_table(frame).take(slice(3)), expected)
    np.testing.assert_array_equal(read_table(frame, ("a",)).take([2, 1]), [[3], [np.nan]])


@in_each_library
@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="no float holds 64 bits here")
def test_nanoseconds_as_integers_keep_their_digits_in_a_fit(make):
    steps = np.arange(40)
    frame = make(pa.table({"ns": BIG + steps, "other": np.cos(steps)}))
    for X in (frame, np.c_[BIG + steps, steps % 2]):
        close(features.standardize(X).transform(X)[:, 0], (steps - 19.5) / steps.std(), 0, 1e-3)


@pytest.mark.parametrize("labels", [["a", None, "b", "a"], [7, None, 8, 7]])
def test_a_null_in_an_arrow_dictionary_is_a_missing_label(labels):
    coded = pa.array(labels).dictionary_encode()
    for y in (coded, pa.chunked_array([coded]), pa.table({"y": coded}), pl.Series(coded)):
        with pytest.raises(jc.InputError, match="no label in row 1"):
            jc.logistic.fit(np.eye(4), y)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.float32])
def test_repeated_sparse_entries_add_up_without_wrapping(dtype):
    large = 2**30 if dtype is np.int32 else 100
    data = np.array([large, large, large, 1], dtype)
    coo = scipy.sparse.coo_array((data, ([0, 0, 0, 1], [1, 1, 1, 0])))
    for matrix in (coo, scipy.sparse.csr_matrix((data, [1, 1, 1, 0], [0, 3, 4]))):
        assert read_table(matrix).take(slice(None)).tolist() == [[0, 3 * large], [1, 0]]
        assert jc.recommend.Ratings.from_sparse(matrix).values.tolist() == [3 * large, 1]
        assert matrix.nnz == 4


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (None, "not None"),
        ({"a": [1.0]}, "not a dict"),
        ("houses.csv", "read it first"),
        (pd.Series([1.0]), "not a Series"),
        (pl.Series([1.0]), "rows by features"),
        (pl.LazyFrame({"a": [1.0]}), "collect"),
        (pa.table([[1], [2]], names=["a", "a"]), "more than one column named 'a'"),
    ],
)
def test_what_is_not_a_table_is_named(wrong, message):
    for fit in (features.select, features.fill, features.one_hot, features.log, jc.pca.fit):
        with pytest.raises(jc.InputError, match=message):
            fit(wrong)


def test_a_column_name_for_y_and_a_chain_for_a_model_are_named():
    for fit in (jc.linear.fit, jc.logistic.fit):
        with pytest.raises(jc.InputError, match="pass the column itself"):
            fit(np.eye(2), "price")
    with pytest.raises(jc.InputError, match="chain.prepare"):
        jc.linear.loss(features.Chain((), jc.linear.from_params([1])), [[1]], [1])


def test_a_frame_of_floats_is_filled_as_a_mixed_one_is():
    frame = pd.DataFrame({"a": [1.0, np.nan, 4.0], "b": [np.nan, 2.0, 2.5]}, index=[7, 3, 5])
    mixed = frame.assign(c=["x", "y", "z"])
    expected = jc.features.fill(mixed).transform(mixed).drop(columns="c")
    pd.testing.assert_frame_equal(jc.features.fill(frame).transform(frame), expected)


def test_rows_on_an_accelerator_are_fetched_only_when_they_are_taken(monkeypatch):
    rows = rng().random((40, 2), np.float32)
    rows[0, 0], fetched = np.nan, []
    X, read = jnp.asarray(rows), np.asarray

    def spy(values, *args, **options):
        fetched.append(values.size if isinstance(values, jax.Array) else 0)
        return read(values, *args, **options)

    monkeypatch.setattr(np, "asarray", spy)
    steps = features.fill, features.select, features.log, features.polynomial
    with jc.tuned_for("gpu"):
        taken, result = read_table(X).take(np.array([3, 5])), through(X, *steps)
    monkeypatch.undo()
    assert max(fetched) == 4
    assert isinstance(result, jax.Array)
    close(taken, rows[[3, 5]])
    close(result[0, 0], np.log1p(np.nanmedian(rows[:, 0])), 1e-5)


@in_each_library
@pytest.mark.parametrize("between", [[], [functools.partial(features.select, only=["shop", "x"])]])
def test_a_chain_does_not_fill_the_numbers_that_it_codes(make, between):
    frame = make(pa.table({"x": [1.0, None, 3.0] * 2, "shop": [10, 20, None] * 2}))
    coding = functools.partial(features.one_hot, only=["shop"])
    model = features.chain(features.fill, *between, coding, features.select)(frame)
    assert set(model.features) == {"x", "shop=10", "shop=20", "shop="}
    coded = model.transform(frame)
    close(np.asarray(coded["x"], float), [1, 2, 3] * 2)
    close(np.asarray(coded["shop="], float), [0, 0, 1] * 2)
    zeros = functools.partial(features.fill, value=0)
    assert "shop=0" in features.chain(zeros, *between, coding, features.select)(frame).features


@pytest.mark.parametrize("make", [pa.table, lambda frame: pl.from_arrow(pa.table(frame))])
@pytest.mark.parametrize(
    "steps",
    [
        [],
        [features.fill, features.one_hot, features.standardize],
        [functools.partial(features.standardize, only=["x"])],
        [functools.partial(features.log, only=["x"])],
        [features.polynomial],
    ],
)
def test_a_pandas_index_that_arrow_has_kept_is_not_a_feature(make, steps):
    frame = pd.DataFrame({"x": [1.0, 4.0, 2.0], "z": [0.0, 1.0, 5.0]}, index=[9, 3, 5])
    fit = features.chain(*steps, features.standardize)
    close(fit(make(frame)).transform(make(frame)), fit(frame).transform(frame))
    assert jc.pca.fit(make(frame), 1).columns == ("x", "z")


def test_a_chain_says_so_if_a_step_has_made_numbers_of_the_categories_to_code():
    frame = pd.DataFrame({"x": [1.0, 4.0, 2.0], "shop": pd.Categorical([10, 20, 30])})
    scale = functools.partial(features.standardize, only=["x"])
    with pytest.raises(jc.InputError, match=r"'shop'.*Put one_hot before"):
        features.chain(scale, features.one_hot, features.select)(frame)
    inner = features.chain(features.one_hot, scale)
    kept = features.chain(inner, functools.partial(features.select, drop=["x"]), features.select)
    assert kept(frame).features == ("shop=10", "shop=20", "shop=30")


def test_fill_leaves_a_column_of_records():
    frame = pl.DataFrame({"x": [1.0, None], "record": [{"a": 1}, {"a": 2}]})
    assert features.fill(frame).transform(frame).equals(frame.with_columns(x=1.0))
