"""The routes that only large or wide tables take give the results of the general ones."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import cross_val_predict

import jaxclassic as jc
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.host_copy import aligned_zeros, shifted_parts
from jaxclassic._data.labels import find_classes
from jaxclassic._data.tables import read_table
from jaxclassic._exec import driver
from jaxclassic.glm import unwhitened, wide
from jaxclassic.logistic.training import _Plan
from jaxclassic.optimize.solvers import Lbfgs
from jaxclassic.sklearn import RidgeCV

MANY = 4 * 2**16 + 123  # rows, which are predicted in five parts


@pytest.fixture(scope="module")
def long_rows():
    X = np.random.default_rng(0).normal(size=(MANY, 3)) + [0, 1e9, -5]
    return X, jc.linear.fit(X[:200], X[:200] @ [1, 2, 3] - 2e9)


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, pd.DataFrame])
def test_predictions_in_parts_are_those_of_every_row(long_rows, container):
    X, model = long_rows
    np.testing.assert_allclose(model.predict(container(X)), X @ [1, 2, 3] - 2e9, atol=1e-4)


def test_predictions_in_parts_keep_the_kind_of_their_input(long_rows):
    X = long_rows[0][:, ::2].astype(np.float32)
    model = jc.kmeans.fit(X[:100], 3, restarts=1)
    labels = model.predict(jax.numpy.asarray(X))
    assert isinstance(labels, jax.Array)
    np.testing.assert_array_equal(labels[-500:], model.predict(X[-500:]))


@pytest.mark.parametrize("skipped", [0, 1, 4, 13])
@pytest.mark.parametrize("width", [15, 16])
def test_rows_that_need_no_shift_are_predicted_where_they_lie(width, skipped):
    numbers = aligned_zeros((140_003 * width + skipped,), np.dtype(np.float32))[skipped:]
    X, weights = numbers.reshape(-1, width), np.arange(width)
    X[:] = np.random.default_rng(0).integers(100, size=X.shape)
    parts = [part for _, part in shifted_parts(read_table(X), np.zeros(width, X.dtype), 4096)]
    shared = [np.shares_memory(X, part) and part.ctypes.data % 64 == 0 for part in parts[1:-1]]
    assert set(shared) == {width == 15 or skipped == 0}
    model = jc.linear.from_params(weights)
    np.testing.assert_array_equal(model.predict(X), X @ weights)
    X[-2, 0] = np.inf
    with pytest.raises(jc.InputError, match="infinity in row 140001, column 0"):
        model.predict(X)


def test_a_bad_cell_in_a_later_part_is_named(long_rows):
    X, model = long_rows[0].copy(), long_rows[1]
    X[200_000, 2] = np.nan
    with pytest.raises(jc.InputError, match="row 200000, column 2"):
        model.predict(X)
    with pytest.raises(jc.InputError, match="has 2 columns"):
        model.predict(X[:, :2])


def wide_table(kind, m=40, d=1200):
    rng = np.random.default_rng(1)
    X, weight = rng.normal(size=(m, d)), np.ones(m)
    y = X[:, :30].sum(1) + rng.normal(size=m)
    if kind == "weights":
        weight = rng.integers(3, size=m) * 1.0
    elif kind == "offsets":
        X += 1e6
    elif kind == "repeated row":
        X[1] = X[2]
    elif kind == "one huge column":
        X[:, 0] *= 1e4
    elif kind == "sentinel":
        X[3, 5] = 99999999
    elif kind == "sentinel in the first row":
        X[0, 5] = -9999
    return X, y, weight


ORDINARY = ["plain", "weights", "offsets"]
WIDE = [*ORDINARY, "repeated row", "one huge column", "sentinel", "sentinel in the first row"]


def centred_svd(X, weight):
    mean = np.average(X, 0, weight)
    return mean, *np.linalg.svd((X - mean) * np.sqrt(weight)[:, None], full_matrices=False)


@pytest.mark.parametrize("l2", [0.0, 5.0])
@pytest.mark.parametrize("kind", WIDE)
def test_wide_ridge_is_that_of_float64(kind, l2, monkeypatch):
    X, y, weight = wide_table(kind)
    if kind in ORDINARY:
        monkeypatch.delattr(driver, "run")  # the general route
    model = jc.linear.fit(X, y, l2=l2, sample_weight=weight)
    mean, U, s, Vt = centred_svd(X, weight)
    level = np.average(y, weights=weight)
    gain = np.where(s > 1e-4, s / (s**2 + l2 + 1e-30), 0)
    expected = (np.sqrt(weight) * (y - level)) @ U * gain @ Vt
    np.testing.assert_allclose(model.weights, expected, atol=1e-4 * np.abs(expected).max())
    np.testing.assert_allclose(model.predict(X), (X - mean) @ expected + level, atol=2e-3)


@pytest.mark.parametrize(("kind", "n_classes"), [("plain", 3), ("weights", 2), ("sentinel", 2)])
def test_wide_logistic_is_that_of_the_general_route(kind, n_classes, monkeypatch):
    X, y, weight = wide_table(kind)
    fit = functools.partial(
        jc.logistic.fit, X, y.argsort().argsort() % n_classes, l2=20.0, sample_weight=weight
    )
    general = fit(solver="lbfgs")
    if kind in ORDINARY:
        monkeypatch.delattr(driver, "run")
    model, new = fit(), np.random.default_rng(2).normal(size=X.shape)
    np.testing.assert_allclose(model.info.objective, general.info.objective, rtol=1e-4)
    np.testing.assert_allclose(model.predict_proba(new), general.predict_proba(new), atol=1e-3)


def test_many_hundreds_of_wide_rows_stay_in_their_span(monkeypatch):
    X, y, _ = wide_table("plain", 900, 3000)
    monkeypatch.delattr(driver, "run")
    np.testing.assert_allclose(jc.linear.fit(X, y).predict(X), y, atol=2e-4)


def test_a_strong_penalty_on_nearly_dependent_wide_rows():
    rng = np.random.default_rng(4)
    X = (rng.normal(size=(40, 40)) * np.geomspace(0.01, 3e-4, 40)) @ rng.normal(size=(40, 1200))
    y = rng.normal(size=40)
    _, U, s, Vt = centred_svd(X, np.ones(40))
    expected = (y - y.mean()) @ U * (s / (s**2 + 10)) @ Vt
    error = jc.linear.fit(X, y, l2=10.0).weights - expected
    assert np.linalg.norm(error) < 1e-4 * np.linalg.norm(expected)


def test_a_singular_gram_matrix_leaves_no_nan_to_debug():
    X, y, _ = wide_table("one huge column")
    X[1:4] = X[4]
    with jax.debug_nans(True):
        assert jc.linear.fit(X, y, l2=5.0).info.converged


@pytest.mark.parametrize("factor", [1.001, 1.1])
def test_a_wide_fit_whose_scores_disagree_is_mended_or_not_used(factor, monkeypatch):
    X, y, _ = wide_table("plain")
    span_of = wide._span_of

    def spoilt(rows):
        span = span_of(rows)
        return span._replace(inverse=factor * span.inverse)

    monkeypatch.setattr(wide, "_span_of", spoilt)
    model, new = jc.logistic.fit(X, y > 0, l2=20.0), np.random.default_rng(2).normal(size=X.shape)
    general = jc.logistic.fit(X, y > 0, l2=20.0, solver="lbfgs")
    np.testing.assert_allclose(
        model.decision_function(new), general.decision_function(new), atol=2e-3
    )


@pytest.mark.parametrize("fit_bias", [True, False])
@pytest.mark.parametrize("kind", [*WIDE, "nearly square"])
def test_a_wide_path_of_several_targets_is_that_of_float64(kind, fit_bias, monkeypatch):
    X, y, weight = wide_table(kind, *[280, 330] * (kind == "nearly square"))
    X = X - 1e6 * (kind == "offsets" and not fit_bias)
    Y, l2 = np.c_[y, y > 5], np.array([1e-3, 5.0, 1e6])  # most of the second are tied
    if kind in [*ORDINARY, "nearly square"]:
        monkeypatch.delattr(driver, "run")
    path = jc.linear.path(X, Y, l2, sample_weight=weight, fit_bias=fit_bias)
    root = np.sqrt(weight)[:, None]
    Z, T = (root * (part - fit_bias * np.average(part, 0, weight)) for part in (X, Y))
    U, s, Vt = np.linalg.svd(Z, full_matrices=False)
    for penalty, found, objective in zip(l2, path.weights, path.info.objective, strict=True):
        expected = Vt.T * np.where(s > 1e-4, s / (s**2 + penalty), 0) @ U.T @ T
        assert (np.abs(found - expected).max(0) < 1e-4 * np.abs(expected).max(0)).all()
        cost = np.square(Z @ expected - T).sum() + penalty * np.square(expected).sum()
        np.testing.assert_allclose(objective, cost / (2 * weight.sum()), 1e-3, np.finfo("f4").eps)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("kind", ["plain", "repeated row", "sentinel"])
def test_wide_ridge_leaves_rows_out_as_refitting_does(kind, fit_intercept):
    X, y, _ = wide_table(kind, 12, 300)
    options = {"fit_intercept": fit_intercept}
    search = RidgeCV([0.1, 300], store_cv_results=True, **options).fit(X, y)
    for alpha, found in zip(search.alphas, search.cv_results_.T, strict=True):
        refitted = cross_val_predict(Ridge(alpha, solver="svd", **options), X, y, cv=len(y))
        usual = np.abs(X).max(1) < 1e3
        np.testing.assert_allclose(found[usual], np.square(refitted - y)[usual], rtol=1e-4)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("unit", [1e4, 1e8])
def test_tall_ridge_leaves_rows_of_rare_categories_out_as_refitting_does(unit):
    rng = np.random.default_rng(0)
    category = np.r_[np.arange(20), rng.integers(0, 8, 100)]
    X = np.c_[np.eye(20)[category], rng.lognormal(size=(120, 6)) * np.geomspace(1, unit, 6)]
    y = X[:, :21] @ rng.normal(size=21) + rng.normal(size=120)
    search = RidgeCV([1e-4, 0.1], store_cv_results=True).fit(X, y)
    for alpha, found in zip(search.alphas, search.cv_results_.T, strict=True):
        # Cholesky, unlike the SVD, is as accurate in any units.
        refitted = cross_val_predict(Ridge(alpha, solver="cholesky"), X, y, cv=len(y))
        np.testing.assert_allclose(found, np.square(refitted - y), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("kind", WIDE)
def test_wide_pca_is_that_of_float64(kind):
    X, _, weight = wide_table(kind)
    model = jc.pca.fit(X, 4, sample_weight=weight)
    _, _, s, Vt = centred_svd(X, weight)
    variances = s**2 / weight.sum()
    np.testing.assert_allclose(model.variances, variances[:4], rtol=1e-4)
    np.testing.assert_allclose(model.info.objective, variances[4:].sum(), rtol=1e-4)
    np.testing.assert_allclose(np.abs((model.components * Vt[:4]).sum(1)), 1, atol=1e-4)


def test_wide_pca_gives_no_variance_that_is_only_rounding():
    X = wide_table("plain")[0]
    X[7] = 99999999
    few, every = jc.pca.fit(X, 4), jc.pca.fit(X)
    np.testing.assert_allclose(few.variances, every.variances[:4], rtol=1e-4)
    np.testing.assert_allclose(few.info.objective, every.variances[4:].sum(), rtol=1e-4)


def tall_table(kind, m=60_000):
    rng = np.random.default_rng(3)
    X, weight = rng.normal(size=(m, 6)), np.ones(m)
    if kind == "rare columns":
        X[:, 3:] = rng.random((m, 3)) < [2e-4, 1e-3, 1e-2]
    y = rng.random(m) < expit(X @ [1, -2, 0.5, 1, -1, 0] - 9 * (kind == "rare class"))
    if kind == "sorted":
        X, y = X[y.argsort()], np.sort(y)
    elif kind == "sentinel":
        X[[11, 22_222], 0], y[[11, 22_222]] = 99999999, [True, False]
    elif kind == "heavy tails":
        X[:, 5] = rng.standard_cauchy(m)
    elif kind == "few rows count":
        weight = 1.0 * (rng.random(m) < 0.003)
    elif kind == "uneven weights":
        weight = np.exp(3 * rng.normal(size=m))
    elif kind == "dependent columns":
        X[:, 5] = X[:, 0] - X[:, 1]
    return X, y, weight


@pytest.mark.parametrize("l2", [0.0, 1.0])
@pytest.mark.parametrize(
    "kind",
    [
        "plain", "sorted", "rare columns", "rare class", "sentinel", "heavy tails",
        "few rows count", "uneven weights", "dependent columns",
    ],
)  # fmt: skip
def test_a_sampled_hessian_reaches_newtons_optimum(kind, l2):
    X, y, weight = tall_table(kind)
    sampled, exact = (
        jc.logistic.fit(X, y, l2=l2, sample_weight=weight, solver=solver)
        for solver in ("auto", "newton")
    )
    assert sampled.info.converged
    np.testing.assert_allclose(sampled.info.objective, exact.info.objective, rtol=2e-6)
    np.testing.assert_allclose(sampled.weights, exact.weights, atol=5e-3)
    assert kind != "plain" or sampled.info.n_iter < exact.info.n_iter


def test_a_sampled_hessian_still_finds_separation():
    X = tall_table("plain")[0]
    X = X[np.abs(X[:, 0]) > 0.02]
    with pytest.warns(jc.ConvergenceWarning, match="separa"):
        jc.logistic.fit(X, X[:, 0] > 0, l2=0)


def test_a_sampled_hessian_gives_one_model_however_the_rows_come():
    X, y, _ = tall_table("plain")
    model = jc.logistic.fit(X, y)
    streamed = jc.logistic.fit(
        lambda: ((X[i::][:7000], y[i:][:7000]) for i in range(0, len(X), 7000))
    )
    np.testing.assert_array_equal(streamed.weights, model.weights)
    spread = jc.logistic.fit(X, y, devices=jax.devices())
    np.testing.assert_allclose(spread.weights, model.weights, atol=1e-4)


def test_a_sampled_hessian_inside_shard_map():
    X, y, _ = tall_table("plain", 100_000)
    fit = jax.shard_map(
        lambda X, y: jc.logistic.fit(X, y, axis_name="rows").weights,
        mesh=jax.sharding.Mesh(jax.devices()[:2], ("rows",)),
        in_specs=jax.P("rows"),
        out_specs=jax.P(),
    )
    np.testing.assert_allclose(jax.jit(fit)(X, y), jc.logistic.fit(X, y).weights, atol=1e-4)


@pytest.mark.parametrize("dtype", ["str", "string", "category"])
def test_one_hot_of_a_long_column_is_that_of_its_short_pieces(dtype):
    words = np.random.default_rng(0).choice(np.array(["b", "a", None, "c"]), 9000)
    X = pd.DataFrame({"word": pd.Series(words, dtype=dtype)})
    coder = jc.features.one_hot(X, sample_weight=words != "c")
    assert coder.names == ("word=a", "word=b", "word=")
    pieces = pd.concat([coder.transform(X[:4000]), coder.transform(X[4000:])])
    pd.testing.assert_frame_equal(coder.transform(X), pieces)


def test_one_hot_of_a_long_array_of_codes():
    X = np.random.default_rng(0).choice([-3, 2, 7], (9000, 1))
    coded = jc.features.one_hot(X, [0]).transform(X)
    assert coded.dtype == np.float32
    np.testing.assert_array_equal(coded, np.array([[-3, 2, 7]]) == X)


@pytest.mark.parametrize("n_rows", [1, 32, 33, MANY])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_a_bad_cell_is_named_even_if_the_prediction_would_hide_it(n_rows, value):
    X = np.zeros((n_rows, 3))
    X[-1, 1] = value
    with pytest.raises(jc.InputError, match=f"row {n_rows - 1}, column 1"):
        jc.logistic.from_params([1.0, 2, 3]).predict_proba(X)


def test_rows_whose_sum_overflows_are_still_predicted():
    X = np.full((100, 2), 1e38, np.float32)
    np.testing.assert_array_equal(jc.linear.from_params([1.0, 0]).predict(X), X[:, 0])


def test_each_of_a_few_rows_gets_the_result_that_it_would_get_alone():
    X = np.random.default_rng(0).normal(size=(32, 12))
    model = jc.pca.fit(X, 5)
    alone = np.concatenate([model.transform(row[None]) for row in X])
    np.testing.assert_array_equal(model.transform(X), alone)
    np.testing.assert_allclose(model.transform(np.tile(X, (2, 1)))[:32], alone, atol=2e-6)


def test_a_frame_of_one_array_and_one_of_many_give_the_same_fit():
    X = np.random.default_rng(0).normal(size=(9000, 3)).astype(np.float32)
    whole, apart = pd.DataFrame(X), pd.concat([pd.Series(column) for column in X.T], axis=1)
    fits = [jc.pca.fit(rows).components for rows in (X, whole, apart)]
    np.testing.assert_array_equal(fits[0], fits[1])
    np.testing.assert_array_equal(fits[0], fits[2])


def test_ica_of_many_rows_starts_near_its_sources():
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(140_000, 4))
    model = jc.ica.fit(X := sources @ rng.normal(size=(4, 4)))
    assert model.info.n_iter <= 2
    assert np.abs(np.corrcoef(sources.T, model.transform(X).T)[:4, 4:]).max(1).min() > 0.9999


@pytest.mark.parametrize("fit_bias", [True, False])
def test_a_wide_poisson_regression_is_solved_in_the_span_of_its_rows(fit_bias, monkeypatch):
    X = np.random.default_rng(0).normal(size=(60, 1500)) + 0.3
    y, solved = np.random.default_rng(1).poisson(np.exp(X[:, 0])), []
    original = wide._solved
    monkeypatch.setattr(wide, "_solved", lambda *args: solved.append(original(*args)) or solved[-1])
    peer = PoissonRegressor(alpha=30 / 60, fit_intercept=fit_bias, tol=1e-10, max_iter=1000)
    model = jc.glm.fit(X, y, l2=30, fit_bias=fit_bias)
    assert solved[0] is not None
    np.testing.assert_allclose(model.weights, peer.fit(X, y).coef_, atol=1e-5)
    np.testing.assert_allclose(model.bias, peer.intercept_, atol=1e-3)


def many_features(kind, m=600, d=520):
    rng = np.random.default_rng(2)
    X, weight = rng.normal(size=(m, d)), rng.integers(3, size=m) * 1.0
    y = X[:, :30].sum(1) + rng.normal(size=m) > 0
    if kind == "offsets":
        X += 1e6
    elif kind == "a huge column":
        X[:, 0] *= 1e4
    elif kind == "a sentinel that the sample misses":
        X[np.flatnonzero(weight)[1], 5] = 99999
    return X, y, weight


@pytest.mark.parametrize(
    "kind", ["plain", "offsets", "a huge column", "a sentinel that the sample misses"]
)
def test_a_logistic_fit_of_many_features_is_that_of_float64_whitened_or_not(kind, monkeypatch):
    X, y, weight = many_features(kind)
    if kind in ORDINARY:
        monkeypatch.delattr(driver, "run")
    model = jc.logistic.fit(X, y, sample_weight=weight)
    Z = X - np.median(X, 0)
    exact = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(Z, y, weight)
    np.testing.assert_allclose(model.predict_proba(X), exact.predict_proba(Z), atol=1e-3)
    assert model.info.padded_history.shape == (1001,)


def test_an_unwhitened_fit_that_stops_short_is_not_used():
    X, y, weight = many_features("plain")
    data, _ = find_classes(y, read_rows(X, weight, only_far=True), None)
    model = jc.logistic.fit(X, y, sample_weight=weight)
    short = jc.logistic.fit(X, y, l2=1.1, sample_weight=weight)
    one = np.float32(1)
    plan = _Plan(Lbfgs(1e-5 * one), one, None, one / 2, None, 2, "softmax", max_iter=1000)
    verdicts = [bool(unwhitened._tested(plan, data.rows, each)[1]) for each in (model, short)]
    assert verdicts == [True, False]


def test_classes_that_share_a_basis_reach_the_optimum_before_and_after_they_are_rescaled():
    rng = np.random.default_rng(3)
    y = np.arange(900) % 12
    X = rng.normal(size=(900, 150)) + 0.3 * rng.normal(size=(12, 150))[y]
    counts = []
    for l2 in 1000.0, 0.1:
        model = jc.logistic.fit(X, y, l2=l2)
        exact = LogisticRegression(C=1 / l2, tol=1e-10, max_iter=5000).fit(X, y)
        np.testing.assert_allclose(model.predict_proba(X), exact.predict_proba(X), atol=1e-3)
        counts.append(model.info.n_iter)
    assert counts[0] < 20 < counts[1] < 80
