import functools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.preprocessing as peer
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from jaxclassic import features
from tests.helpers import assert_lowers_at_full_precision, close, rng


@given(st.integers(0, 99), st.integers(-25, 25), st.sampled_from([0, 1e9]))
def test_scaling_is_right_in_any_units_and_inverts(seed, power, offset):
    Z = rng(seed).normal(size=(50, 2))
    X, centred = (Z + offset) * 10.0**power, Z - Z.mean(0)
    for scaler, divisor in [
        (features.standardize(X), Z.std(0)),
        (features.standardize(X, ddof=1), Z.std(0, ddof=1)),
        (features.scale_by_range(X), np.ptp(Z, 0)),
    ]:
        close(scaler.transform(X), centred / divisor, 0, 1e-5)
        close(scaler.inverse_transform(centred / divisor), X, 1e-6, 1e-6 * 10.0**power)


def test_a_constant_column_becomes_zero_and_dropped_rows_do_not_count():
    X = np.c_[np.full(1000, 19.99), np.r_[1e9, np.arange(999.0)]]
    scaler = features.standardize(X, sample_weight=np.arange(1000) > 0)
    assert not scaler.transform(X)[:, 0].any()
    close([scaler.mean[1], scaler.scale[1]], [499, np.arange(999).std()], 1e-6)


def test_polynomials_agree_with_scikit_learn_and_do_not_wrap_or_overflow():
    X = rng().normal(size=(20, 3))
    expected = peer.PolynomialFeatures(3, include_bias=False).fit(X)
    close(features.polynomial(X, 3).transform(X), expected.transform(X), 1e-5)
    assert features.polynomial(X, 3).names == expected.get_feature_names_out().tolist()
    large = np.int32([[50_000]])
    close(jax.jit(features.polynomial(large).transform)(large), [[5e4, 2.5e9]], 1e-6)
    with pytest.raises(jc.NumericalError, match="overflow"):
        features.polynomial(large, 9).transform(large)
    with pytest.raises(jc.SizeError, match="limit"):
        features.polynomial(np.ones((1, 100)), 5)


def skewed():
    r = rng()
    return np.c_[r.lognormal(9, 1, 500), r.exponential(size=500) - 1, -r.gamma(2, 3, 500) + 1]


def test_yeo_johnson_agrees_with_scikit_learn_and_inverts():
    X = skewed()
    model, expected = features.yeo_johnson(X), peer.PowerTransformer().fit(X)
    close(model.powers, expected.lambdas_, 0, 3e-3)
    close(model.transform(X), expected.transform(X), 0, 1e-2)
    close(model.inverse_transform(model.transform(X)), X, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("far", "count"), [(99999999, 1), (1e12, 1), (99999999, 350), (-9999, 350)]
)
def test_a_far_value_costs_the_other_rows_no_digits_in_a_scaler(far, count):
    X = rng().normal(size=(500, 3))
    X[:count, 0] = far
    for scaler, divisor in [
        (features.standardize(X), X.std(0)),
        (features.scale_by_range(X), np.ptp(X, 0)),
    ]:
        Z = scaler.transform(X)
        close(Z, (X - X.mean(0)) / divisor, 1e-5, 1e-5)
        close((Z[count:] - Z[-1]) * divisor, X[count:] - X[-1], 0, 1e-4)
        close(scaler.inverse_transform(Z), X, 1e-6, 1e-4)
    assert features.standardize(X[count:]).transform(X).dtype == np.float32


def test_yeo_johnson_finds_the_strong_power_that_a_far_value_asks_for():
    r = rng()
    X = np.c_[r.integers(1990, 2020, 500), r.normal(size=500), r.lognormal(size=500)]
    X[0] = -9999, 99999999, -9999
    model, expected = features.yeo_johnson(X), peer.PowerTransformer().fit(X)
    close(model.powers, expected.lambdas_, 1e-2, 1e-3)
    close(model.transform(X), expected.transform(X), 1e-2, 1e-2)
    close(model.inverse_transform(model.transform(X))[1:], X[1:], 1e-4, 1e-5)


def test_logarithms_and_roots_touch_only_the_chosen_columns():
    frame = pd.DataFrame(skewed(), columns=["a", "b", "c"])
    for model, expected in [
        (features.log(frame, only=["a"]), frame.assign(a=np.log1p(frame.a))),
        (features.log(frame, 0, only="a"), frame.assign(a=np.log(frame.a))),
        (features.root(frame, 3, only=[2]), frame.assign(c=np.cbrt(frame.c))),
    ]:
        close(model.transform(frame), expected, 1e-5)
        close(model.inverse_transform(expected.to_numpy()), frame, 1e-5)
    with pytest.raises(jc.InputError, match=r"row \d+, column 'c'"):
        features.log(frame).transform(frame)


def customers(kind, n=60):
    group = np.arange(n) % 2
    income = (2e4 + 6e4 * group + rng().normal(0, 1e3, n)).tolist()
    town = np.array(["Ås", "$1"])[group].tolist()
    income[3], town[4] = None, None
    return kind(
        {"id": [f"c{i}" for i in range(n)], "income": income, "town": town, "age": 30 + 20 * group}
    )


TIDY = (functools.partial(features.select, drop=["id"]), features.fill, features.one_hot)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_raw_frame_is_clustered_saved_and_read_in_its_own_units(kind, tmp_path):
    frame = customers(kind)
    jc.save(tmp_path / "m", features.chain(*TIDY, features.standardize, jc.kmeans.fit)(frame, k=3))
    model = jc.load(tmp_path / "m")
    tidy = features.Chain(model.transforms[:2], model.transforms[2]).transform(frame)
    assert list(tidy.columns) == ["income", "town=$1", "town=Ås", "town=", "age"]
    assert tidy["income"][3] == np.nanmedian(np.asarray(frame["income"], float))
    close(model.centers[1], [2e4, 0, 1, 0, 30], 0.02, 1e-5)
    assert model.predict(kind({"age": [50], "town": ["Oslo"], "income": [8e4]})).tolist() == [0]


def test_categories_that_are_unknown_too_many_or_really_numbers():
    strict = features.one_hot(customers(pd.DataFrame), "town", unknown="error")
    with pytest.raises(jc.InputError, match="'Oslo' in row 0"):
        strict.transform(customers(pd.DataFrame).assign(town="Oslo"))
    with pytest.raises(jc.SizeError, match="'id' has 2,000 categories"):
        features.one_hot(customers(pd.DataFrame, 2000))
    with pytest.raises(jc.InputError, match="numbers as text"):
        features.one_hot(pd.DataFrame({"price": ["n/a", *map(str, range(50))]}))


@pytest.mark.parametrize(("value", "expected"), [("mean", 4), ("median", 2), (-1, -1)])
def test_blanks_are_filled_from_the_weighted_rows(value, expected):
    X, weight = np.array([[1], [np.nan], [2], [9], [100]]), np.array([1, 1, 1, 1, 0.0])

    def filled(X, weight):
        return features.fill(X, value, sample_weight=weight).transform(X)

    assert filled(X, weight)[1] == jax.jit(filled)(X, weight)[1] == expected


def test_a_chain_is_one_function_under_jit_and_grad():
    X, y = skewed(), np.log(skewed()[:, 0])
    fit = features.chain(features.polynomial, features.standardize, jc.linear.fit)

    def error(l2, X):
        return jc.metrics.rmse(y, fit(X, y, l2=l2, degree=2).predict(X))

    slope = (error(101.0, X) - error(99.0, X)) / 2
    close(jax.jit(jax.grad(error))(100.0, X), slope, 1e-3)
    assert_lowers_at_full_precision(error, 1.0, X)


@pytest.mark.numerical
def test_names_and_digits_pass_through_a_chain():
    frame = pd.DataFrame(
        {"time": 1.7e9 + np.arange(60), "a": rng().lognormal(size=60), "b": rng(1).random(60)}
    )
    steps = functools.partial(features.log, only="a"), functools.partial(features.root, only="b")
    chain = features.chain(*steps, jc.anomaly.fit)(frame)
    assert chain.features == ("time", "a", "b")
    assert chain.prepare(frame)[:, 0].tolist() == frame["time"].tolist()
    assert chain.explain(frame[:1].assign(b=1e4)[["b", "a", "time"]]).argmax() == 2


def test_centres_are_not_undone_through_a_later_selection():
    steps = features.standardize, functools.partial(features.select, only=[1, 0])
    model = features.chain(*steps, jc.kmeans.fit)(rng().normal(size=(30, 2)), k=2)
    with pytest.raises(jc.InputError, match="Selection has no inverse"):
        _ = model.centers


def test_one_hot_knows_a_category_however_it_was_read_and_refuses_an_id():
    coder = features.one_hot(pd.DataFrame({"a": ["1", "2", "x"], "b": pd.Categorical([7, 8, 7])}))
    coded = coder.transform(pd.DataFrame({"a": [2.0], "b": ["8"]}))
    assert coded.to_numpy().tolist() == [[0, 1, 0, 0, 1]]
    assert features.select(pa.table({"a": [1], "b": [2]}), "b").transform(
        pa.table({"b": [3], "a": [4]})
    ).to_pydict() == {"b": [3]}
    with pytest.raises(jc.InputError, match="as an id or a date"):
        features.one_hot(pd.DataFrame({"day": [f"day {i % 80}" for i in range(100)]}))


def test_columns_left_out_of_standardize_are_only_centred():
    rows = np.array([[0.0, 0], [4, 1]])
    close(features.standardize(rows, only=[0]).transform(rows), [[-1, -0.5], [1, 0.5]])


@pytest.mark.parametrize("spread", [0.03, 0.005])
def test_a_polynomial_of_map_coordinates_keeps_its_curvature(spread, tmp_path):
    offsets = rng().normal(size=(2000, 2))
    X, y = [40.75, -73.98] + spread * offsets, np.square(offsets).sum(1)
    model = features.chain(features.polynomial, features.standardize, jc.linear.fit)(X, y)
    jc.save(tmp_path / "model", model)
    close(jc.load(tmp_path / "model").predict(X), y, atol=0.05)
    assert features.polynomial(offsets).transform(offsets).dtype == np.float32


@pytest.mark.parametrize(("fit", "exact"), [(features.log, np.log1p), (features.root, np.sqrt)])
def test_a_skew_transform_keeps_the_seconds_of_a_timestamp(fit, exact):
    X = np.c_[1.7e9 + np.arange(600), -np.arange(600)]
    close(fit(X, only=0).transform(X), np.c_[exact(X[:, 0]), X[:, 1]], 1e-14)
