"""The L1 penalty, paths of it, and fits without a bias."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import linear_model

import jaxclassic as jc
from tests.helpers import close, rng


def table(seed=0, m=400, d=30):
    """Correlated columns in units from 0.01 to 1,000, far from zero."""
    r = rng(seed)
    Z = r.normal(size=(m, d)) + r.uniform(0, 3) * r.normal(size=(m, 1))
    units, scores = 10 ** r.uniform(-2, 3, d), Z[:, :10] @ r.normal(size=10)
    return (Z + 30) * units, scores + r.normal(size=m), units


def assert_optimal(weights, X, slopes, l1, l2=0.0, slack=2e-3):
    """The conditions of Karush, Kuhn and Tucker, in float64, from each row's slopes."""
    weights = np.asarray(weights, float).reshape(X.shape[1], -1)
    slopes, centred = slopes.reshape(len(X), -1), X - X.mean(0)
    gradient = centred.T @ slopes + l2 * weights
    excess = np.where(weights == 0, np.abs(gradient) - l1, np.abs(gradient + l1 * np.sign(weights)))
    noise = np.outer(np.linalg.norm(centred, axis=0), slopes.std(0))
    assert (excess <= slack * noise).all()
    assert (np.abs(slopes.sum(0)) <= slack * np.linalg.norm(slopes, axis=0)).all()


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.floats(0, 3), st.sampled_from([0.0, 5.0]))
def test_the_support_and_the_weights_are_scikit_learns(seed, power, l2):
    (X, y, units), l1 = table(seed), 10**power
    expected = linear_model.ElasticNet((l1 + l2) / 400, l1_ratio=l1 / (l1 + l2), tol=1e-11)
    expected.set_params(max_iter=10**6, precompute=True).fit(X, y)
    model = jc.linear.fit(X, y, l1=l1, l2=l2)
    close(model.weights * units, expected.coef_ * units, atol=1e-3)
    clear = (np.abs(expected.coef_ * units) > 1e-4) | (expected.coef_ == 0)
    assert ((model.weights != 0) == (expected.coef_ != 0))[clear].all()


def test_of_equal_columns_the_first_is_kept():
    X, y, _ = table()
    X[:, 20:] = X[:, :10] * np.where(np.arange(10) % 2, 1, -1)
    model = jc.linear.fit(X, y, l1=3.0)
    assert_optimal(model.weights, X, model.predict(X) - y, 3.0)
    assert not model.weights[20:].any() and model.weights[:10].any()


def test_a_path_of_wide_rows_in_any_order_is_optimal_at_each_penalty():
    X, y, _ = table(m=120, d=600)
    X = X / X.std(0)
    penalties = rng().permutation(np.geomspace(0.1, 1000, 12))
    path = jc.linear.path(X, y, l1=penalties)
    for j, l1 in enumerate(penalties):
        model = jax.tree.map(lambda leaf, j=j: leaf[j], path)
        assert_optimal(model.weights, X, model.predict(X) - y, l1)
    counts = np.count_nonzero(path.weights, 1)
    assert counts[penalties.argmax()] == 0 and 100 < counts[penalties.argmin()] < 120


@pytest.mark.parametrize(("k", "multiclass"), [(2, "softmax"), (3, "softmax"), (3, "one_vs_all")])
def test_a_classifier_is_optimal_beside_a_code_for_missing_values(k, multiclass):
    X, y, _ = table(d=12)
    labels = np.digitize(y, np.quantile(y, np.arange(1, k) / k))
    if k == 2:  # in rows of the class that the column favours, so they cost nothing
        favoured = jc.logistic.fit(X, labels, l1=4.0, l2=0.5).weights[1] > 0
        X[np.flatnonzero(labels == favoured)[:3], 1] = 99999999
    model = jc.logistic.fit(X, labels, l1=4.0, l2=0.5, multiclass=multiclass)
    scores = model.decision_function(X).astype(float).reshape(400, -1)
    if k == 3 and multiclass == "softmax":
        slopes = model.predict_proba(X) - np.eye(3)[labels]
    else:
        slopes = 0.5 + 0.5 * np.tanh(scores / 2) - np.eye(k)[labels][:, -len(scores.T) :]
    ordinary = X[:, 1] < 1e7
    assert_optimal(model.weights, X[ordinary], slopes[ordinary], 4.0, 0.5)
    assert 0 < np.count_nonzero(model.weights) < model.weights.size


def test_vmap_over_the_penalty_has_the_slope_of_the_active_set():
    X, y, units = table()
    slope = jax.jit(
        jax.vmap(lambda l1: jax.jvp(lambda l1: jc.linear.fit(X, y, l1=l1).weights, (l1,), (1.0,)))
    )
    for weights, found in zip(*map(np.asarray, slope(jnp.array([5.0, 300.0]))), strict=True):
        active, expected = weights != 0, np.zeros(30)
        centred = (X - X.mean(0))[:, active]
        expected[active] = -np.linalg.solve(centred.T @ centred, np.sign(weights[active]))
        close(found * units, expected * units, atol=2e-3 * np.abs(expected * units).max())
        assert not found[~active].any()


def test_a_search_over_l1_gives_the_scores_of_separate_fits():
    X, y, _ = table()
    values = [1000.0, 30.0, 1.0]
    curve = jc.diagnose.validation_curve(jc.linear.fit, X, y, "l1", values, folds=2)
    for score, l1 in zip(curve.mean, values, strict=True):
        alone = jc.diagnose.cross_validate(
            lambda X, y, l1=l1, **o: jc.linear.fit(X, y, l1=l1, **o), X, y, folds=2
        )
        close(score, alone.mean, 1e-4)


def test_without_a_bias_the_fits_go_through_zero():
    X, y, units = table(d=12)
    X = np.c_[X / units - 28, np.full(400, 3.0)]
    exact = {"fit_intercept": False, "tol": 1e-11, "max_iter": 10**6}
    pairs = [
        (
            jc.linear.fit(X, y, fit_bias=False),
            linear_model.LinearRegression(fit_intercept=False).fit(X, y),
        ),
        (jc.linear.fit(X, y, l1=20.0, fit_bias=False), linear_model.Lasso(0.05, **exact).fit(X, y)),
        (
            jc.logistic.fit(X, y > 0, fit_bias=False),
            linear_model.LogisticRegression(**exact).fit(X, y > 0),
        ),
    ]
    for model, expected in pairs:
        close(model.weights, expected.coef_.ravel(), atol=3e-4)
        assert model.bias == 0


def test_bad_penalties_are_named():
    X, y, _ = table()
    with pytest.raises(jc.InputError, match="l1 must be finite and at least 0"):
        jc.linear.fit(X, y, l1=-1)
    with pytest.raises(jc.InputError, match="exact zeros"):
        jc.linear.fit(X, y, l1=1, solver="sgd")
    with pytest.raises(jc.InputError, match="one length"):
        jc.linear.path(X, y, [1, 2], l1=[1, 2, 3])
    with pytest.raises(jc.InputError, match="jc.summary"):
        jc.linear.standard_errors(jc.linear.fit(X, y, l1=1), X, y)


def test_standardised_rare_categories_neither_stall_a_logistic_lasso_nor_make_it_warn():
    r = np.random.default_rng(0)
    codes = np.minimum(r.zipf(1.6, (1500, 6)), 40)
    flags = (codes[:, :, None] == np.arange(1, 41)).reshape(1500, -1)
    X = np.c_[r.normal(size=(1500, 5)), flags[:, flags.any(0)], np.eye(1500, 1), np.eye(1500, 1)]
    X = (X - X.mean(0)) / X.std(0)
    y = X[:, :5].sum(1) + X[:, 5:] @ r.normal(0, 0.1, X.shape[1] - 5) + r.normal(0, 0.3, 1500) > 0
    model = jc.logistic.fit(X, y, l1=0.3, l2=0)
    gradient = X.T @ (model.predict_proba(X)[:, 1] - y)
    assert model.info.converged
    assert np.abs(gradient).max() < 0.3 * 1.02
