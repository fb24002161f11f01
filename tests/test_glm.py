"""The families, beside scikit-learn's and statsmodels' float64 fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import linear_model

import jaxclassic as jc
from tests.helpers import close, rng

UNITS = np.array([1e3, 1, 1e-3])


def table(seed=0, m=500):
    Z = rng(seed).normal(size=(m, 3))
    return Z * UNITS + [5e4, 0, 0], Z, Z @ [0.5, -0.3, 0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")  # its own log of 0
@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([1.0, 1.5, 2.0]), st.floats(-1, 12))
def test_counts_and_amounts_of_any_size_get_the_optimum_with_an_offset(seed, power, level):
    (X, Z, scores), r = table(seed), rng(seed + 1)
    offset = r.normal(size=500)
    mean = np.exp(level + scores + offset)
    y = (
        r.poisson(mean)
        if power == 1
        else r.gamma(2, mean / 2) * (r.random(500) > 0.3 * (power < 2))
    )
    expected = sm.GLM(y, sm.add_constant(Z), sm.families.Tweedie(var_power=power), offset).fit(
        tol=1e-11
    )
    model = jc.glm.fit(X, y, family="tweedie", power=power, offset=offset)
    close(model.weights * UNITS, expected.params[1:], atol=1e-4)
    close(model.predict(X, offset), expected.fittedvalues, 1e-3)
    close(jc.glm.loss(model, X, y, offset=offset), expected.deviance / 1000, 1e-3)


def test_many_features_with_a_penalty_are_scikit_learns():
    Z = rng().normal(size=(1000, 60))
    y = rng(1).gamma(2, 1e5 * np.exp(Z[:, :5].sum(1) / 3))
    expected = linear_model.GammaRegressor(alpha=0.05, solver="newton-cholesky", tol=1e-10).fit(
        Z, y
    )
    close(jc.glm.fit(Z, y, family="gamma", l2=50.0).weights, expected.coef_, atol=1e-4)


def test_huber_is_scikit_learns_in_any_units_and_ignores_how_far_an_outlier_is():
    X, Z, scores = table()
    y, far = scores + rng(1).normal(size=500), np.arange(500) % 10 == 0
    expected = linear_model.HuberRegressor(alpha=0, tol=1e-10).fit(Z, y + 100 * far)
    for unit, origin, size in [(1, 0, 100), (1e4, 1.7e9, 1e8)]:
        model = jc.glm.fit(X, origin + unit * (y + size * far), family="huber")
        close((model.predict(X) - origin) / unit, expected.predict(Z), atol=1e-3)
        close(model.family.scale / unit, expected.scale_, 1e-3)


@pytest.mark.parametrize(("quantile", "l1"), [(0.5, 0), (0.9, 0), (0.03, 0), (0.7, 20)])
def test_a_quantile_is_the_linear_programs(quantile, l1):
    _, Z, scores = table()
    y = scores + rng(1).exponential(np.exp(Z[:, 0] / 2))
    expected = linear_model.QuantileRegressor(quantile=quantile, alpha=l1 / 500).fit(Z, y)
    y[y.argmax()] = 1e8
    model = jc.glm.fit(Z, y, family="quantile", quantile=quantile, l1=l1)
    close(model.predict(Z), expected.predict(Z), atol=2e-3)


def test_a_quantile_of_whole_numbers_by_category_is_one_of_them():
    kind = np.arange(500) % 3
    y = rng().poisson(np.array([0.2, 3, 20])[kind])
    model = jc.glm.fit(np.eye(3)[kind], y, family="quantile", quantile=0.62)
    close(model.predict(np.eye(3)), [np.quantile(y[kind == j], 0.62) for j in range(3)], atol=2e-3)


def test_a_family_of_ones_own_is_differentiated_and_follows_what_it_closes_over(tmp_path):
    X, Z, scores = table()
    y, constants = rng(1).negative_binomial(2, 2 / (2 + np.exp(1 + scores))), {}

    def loss(y, mean):
        return (y + constants["r"]) * jnp.log(mean + constants["r"]) - y * jnp.log(mean)

    for constants["r"] in (2.0, 0.2):
        family = sm.families.NegativeBinomial(alpha=1 / constants["r"])
        model = jc.glm.fit(X, y, family=jc.glm.Family(loss, jnp.exp))
        close(model.predict(X), sm.GLM(y, sm.add_constant(Z), family).fit().fittedvalues, 3e-4)
    with pytest.raises(jc.StorageError, match="is a Family, which cannot be saved"):
        jc.save(tmp_path / "model", model)


def test_a_category_with_no_counts_warns():
    X = np.c_[table()[0][:, :2], np.arange(500) < 40]
    with pytest.warns(jc.ConvergenceWarning, match="counts are all 0"):
        model = jc.glm.fit(X, rng().poisson(3, 500) * (1 - X[:, 2]), family="tweedie", power=1)
    assert model.predict(X[:40]).max() < 0.01


def test_a_target_out_of_range_is_named_and_fails_under_a_trace():
    X, y = table()[0], np.ones(500)
    y[17] = 0
    with pytest.raises(jc.InputError, match=r"0 in row 17.*Gamma.*above 0"):
        jc.glm.fit(X, y, family="gamma")
    with pytest.raises(jc.InputError, match=r"-1 in row 17.*Poisson.*0 or more"):
        jc.glm.fit(X, 2 * y - 1)
    with pytest.raises(jc.InputError, match="0 in row 17.*not finite"):
        jc.glm.fit(X, y, family=jc.glm.Family(lambda y, mean: jnp.log(y / mean) ** 2, "log"))
    assert jax.jit(lambda y: jc.glm.fit(X, y))(-y).info.status == jc.Status.BAD_TARGETS
    with pytest.raises(jc.InputError, match="quantile is a setting of"):
        jc.glm.fit(X, y, quantile=0.9)


def test_an_offset_is_matched_by_label_and_never_forgotten_in_a_score():
    X, _, scores = table()
    frame, offset = pd.DataFrame(X, columns=list("abc")), pd.Series(rng(1).normal(size=500))
    y = rng(2).poisson(np.exp(scores + offset))
    with pytest.warns(jc.DataWarning, match="matched by label"):
        model = jc.glm.fit(frame, y, offset=offset[::-1])
    close(model.weights, jc.glm.fit(X, y, offset=offset.to_numpy()).weights)
    with pytest.raises(jc.InputError, match="offset"):
        jc.glm.loss(model, frame, y)
    with pytest.raises(jc.InputError, match="offset"):
        jc.diagnose.cross_validate(lambda X, y, **o: jc.glm.fit(X, y, offset=offset, **o), frame, y)


@pytest.mark.parametrize("family", ["poisson", "gamma", "huber", "quantile"])
def test_targets_without_noise_are_fitted_exactly_and_with_no_warning(family):
    X, _, scores = table()
    y = np.exp(scores) if family in ("poisson", "gamma") else scores + 9 * (np.arange(500) < 50)
    close(jc.glm.fit(X, y, family=family).weights * UNITS, [0.5, -0.3, 0], atol=1e-5)


def test_huber_leaves_a_scale_of_zero_when_most_targets_are_tied():
    r = rng(0)
    X = r.normal(size=(1000, 2))
    y = np.where(r.random(1000) < 1 / (1 + np.exp(1 - X[:, 0])), r.lognormal(3, 0.5, 1000), 0)
    expected = linear_model.HuberRegressor(alpha=0, tol=1e-9, max_iter=1000).fit(X, y)
    assert expected.scale_ > 1
    close(jc.glm.fit(X, y, family="huber").weights, expected.coef_, 1e-2)
