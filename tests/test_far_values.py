"""A few far values decide no fit. tests/differential tries many more tables."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxclassic as jc
from jaxclassic._data import large_input
from tests.helpers import close, rng

pytestmark = pytest.mark.interface


def test_the_projection_error_beside_a_sentinel_is_the_variance_left_out():
    X = rng().normal(size=(512, 6)) * [1, 6, 5, 4, 3, 2]
    X[:300, 0] = 99999999
    expected = np.linalg.svd(X - X.mean(0), compute_uv=False)[-1] ** 2 / len(X)
    model = jc.pca.fit(X, 5)
    close([jc.pca.loss(model, X), model.info.objective], expected, 1e-3)


def test_online_pca_warns_when_a_row_of_sentinels_hides_the_others():
    X = rng().normal(size=(512, 6))
    X[7] = 999999
    with pytest.warns(jc.DataWarning, match="far rows .* column 0 and column 1"):
        _ = jc.online.pca.update(jc.online.pca.init(6, 5), X).model


def test_a_flag_that_is_seldom_off_scores_like_one_that_is_seldom_on():
    X = np.c_[rng().normal(size=(512, 5)), np.arange(512) < 3]
    flipped = X * [1, 1, 1, 1, 1, -1] + [0, 0, 0, 0, 0, 1]
    close(jc.anomaly.fit(flipped).score(flipped), jc.anomaly.fit(X).score(X), 1e-3)


def test_the_threshold_falls_with_the_volume_of_the_rows():
    X = rng().normal(size=(64, 3))

    def threshold(s):
        return jc.anomaly.fit(X * jax.numpy.exp(s), covariance="diagonal").log_epsilon

    close(jax.jit(jax.grad(threshold))(0.0), -3, 1e-3)


@pytest.mark.parametrize("kernel", [lambda a: a, lambda a, b: np.exp(-np.sum((a - b) ** 2))])
def test_a_kernel_that_cannot_be_traced_is_named(kernel):
    with pytest.raises(jc.InputError, match=r"two rows, and compute with jax\.numpy"):
        jc.svm.fit(np.eye(2), [0, 1], kernel=kernel)


@pytest.mark.parametrize("learner", [jc.online.pca, jc.online.anomaly])
def test_a_running_covariance_warns_of_a_code_beside_its_indicator_but_not_of_one_hot(learner):
    X = rng().normal(size=(8192, 6))
    one_hot = np.c_[np.eye(3)[rng(2).integers(3, size=8192)], X[:, 3:]]
    assert learner.update(learner.init(6), one_hot).model.n_features == 6
    X[:, 5] = missing = rng(1).random(8192) < 0.5
    X[missing, 0] = -999
    with pytest.warns(jc.DataWarning, match="column 0 and column 5, are so nearly dependent"):
        _ = learner.update(learner.init(6), X).model


def with_computed_rate(dtype):
    """A feature, and a rate that is 0.19 but for its last digit."""
    r = rng()
    x, net = r.normal(size=1000), r.uniform(5, 500, 1000).astype(dtype)
    X = np.c_[x.astype(dtype), net * dtype(0.19) / net]
    assert np.ptp(X[:, 1]) > 0
    return X, x + r.normal(size=1000)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("given_as", [np.asarray, pd.DataFrame, lambda X: lambda: np.split(X, 4)])
def test_a_column_that_varies_only_by_rounding_is_constant(dtype, given_as):
    X, y = with_computed_rate(dtype)
    model = jc.linear.fit(given_as(X), y)
    close(model.weights, [np.polyfit(X[:, 0], y, 1)[0], 0], 1e-4)


@pytest.mark.parametrize("way", ["jit", "weighted vmap", "shards", "accelerator", "in place"])
def test_traced_rows_and_those_on_an_accelerator_lose_their_rounding_too(way, monkeypatch):
    X, y = with_computed_rate(np.float32)
    remainder = 1 - rng(1).dirichlet(np.ones(5), 1000).sum(1)
    tiny, whole = rng(2).normal(size=1000), np.arange(1000) % 3
    X = np.c_[X, remainder, 1e-17 * tiny, 2**23 + whole].astype(np.float32)
    y, weight = y + tiny + whole, np.ones((2, 1000))
    expected = np.linalg.lstsq(np.c_[X[:, 0], tiny, whole, np.ones(1000)], y)[0]

    def fit(X, y=y, **options):
        return jc.linear.fit(X, y, **options).weights

    if way == "jit":
        found = jax.jit(fit)(X)
    elif way == "weighted vmap":
        X, y, weight = np.r_[X, X[:1] + 5], np.r_[y, 0], np.c_[weight, [0, 0]]
        found = jax.jit(jax.vmap(lambda X, w: fit(X, y, sample_weight=w), (None, 0)))(X, weight)[0]
    elif way == "shards":
        spread = jax.pmap(lambda *data: fit(*data, axis_name="i"), "i", devices=jax.devices("cpu"))
        found = spread(X.reshape(4, 250, 5), y.reshape(4, 250))[0]
    else:
        monkeypatch.setattr(large_input, "_LEAST_IN_PLACE", 0 if way == "in place" else X.size + 1)
        with jc.tuned_for("gpu"):
            found = fit(jax.device_put(X))
    close(found, [expected[0], 0, 0, 1e17 * expected[1], expected[2]], 1e-3)


@pytest.mark.parametrize("transform", [lambda fit: fit, jax.jit])
def test_quarters_beside_a_large_offset_are_not_rounding(transform):
    k = np.arange(300) % 3
    fit = transform(lambda X: jc.linear.fit(X, 1.0 * k).weights)
    close(fit(2459000 + 0.25 * k[:, None]), [4])


def test_a_column_of_rounding_has_the_derivative_of_a_constant_one():
    X, y = with_computed_rate(np.float32)
    gradient = jax.jit(jax.grad(lambda X: jc.linear.fit(X, y, l2=1.0).weights[1]))
    expected = gradient(np.c_[X[:, 0], np.full(len(X), X[0, 1])])
    assert np.abs(expected[:, 1]).max() > 0.01
    close(gradient(X), expected, 1e-3, 1e-5)


def test_rounding_in_a_constant_column_is_neither_scaled_nor_learnt_nor_an_anomaly():
    X, y = with_computed_rate(np.float64)
    assert abs(jc.features.standardize(X).transform([[0, 0.2]])[0, 1]) < 0.02
    assert jc.anomaly.fit(X).predict(X).mean() < 0.02
    state = jc.online.linear.init(2)
    for rows in np.split(np.arange(1000), 20):
        state = jc.online.linear.update(state, X[rows], y[rows])
    assert state.model.weights[1] == 0


def test_whole_numbers_that_differ_in_their_last_digit_are_a_feature():
    steps = np.arange(60) % 3
    close(jc.linear.fit((2.0**52 + steps)[:, None], 2.0 * steps).weights, [2], 1e-4)


@pytest.mark.parametrize("kind", ["a sum", "a remainder", "a sum of float32", "a step"])
def test_computed_constants_get_no_weight_and_no_standard_error(kind):
    X, y = with_computed_rate(np.float64)
    shares = rng(1).dirichlet(np.ones(5), 1000)
    X[:, 1] = {
        "a sum": shares.sum(1),
        "a remainder": 1 - shares.sum(1),
        "a sum of float32": shares.astype(np.float32).sum(1),
        "a step": np.diff(np.arange(1001) * 0.1),
    }[kind]
    model = jc.linear.fit(X, y)
    assert model.weights[1] == 0
    assert "do not identify" in jc.summary(model, X, y).notes[0]


def test_measurements_in_tiny_units_or_beside_a_huge_offset_are_a_feature():
    x = rng().normal(size=200)
    close(jc.linear.fit(1e-17 * x[:, None], x).weights, [1e17], 1e-4)
    close(jc.linear.fit(1e9 + 1e-4 * x[:, None], x).weights, [1e4], 1e-3)
    close(jc.linear.fit(1e15 + x[:, None], x).weights, [1], 1e-2)
