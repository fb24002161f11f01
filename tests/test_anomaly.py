import jax
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from jaxclassic import anomaly
from tests.helpers import close, course, f32, outside, rng

BOTH = pytest.mark.parametrize("covariance", ["full", "diagonal"])


@BOTH
def test_course_ex8(covariance):
    data, found = course("ex8data1.mat"), []
    model = anomaly.fit(data["X"], covariance=covariance, shrinkage=0)
    close([*model.mean, *np.diag(model.covariance)], [14.1122258, 14.9977105, 1.8326314, 1.7097453])
    by_the_grid = model.with_threshold(9.0748e-05).predict(data["X"])
    np.testing.assert_array_equal(
        anomaly.select_threshold(model, data["Xval"], data["yval"]).predict(data["X"]), by_the_grid
    )
    assert by_the_grid.sum() == 6
    for data in (course("ex8data1.mat"), course("ex8data2.mat")):
        model = anomaly.fit(data["X"], covariance=covariance, shrinkage=0)
        best = anomaly.select_threshold(model, data["Xval"], data["yval"])
        found.append(jc.metrics.f1(data["yval"], best.predict(data["Xval"])))
    assert found == [0.875, 0.75]
    epsilon, flagged = (1.7538488712e-18, 122) if covariance == "full" else (1.3772288907e-18, 117)
    assert model.with_threshold(epsilon).predict(data["X"]).sum() == flagged


def test_defaults_on_six_outlier_sets():
    areas = []
    for name in (
        "arrhythmia.mat",
        "cardio.mat",
        "musk.mat",
        "satimage-2.mat",
        "shuttle.mat",
        "thyroid.npz",
    ):
        path = outside("anomaly", name)
        data = np.load(path) if path.suffix == ".npz" else scipy.io.loadmat(path)
        train, *held = anomaly.split(data["X"], data["y"])
        X, y = map(np.concatenate, zip(*held, strict=True))
        assert not train[1].any() and len(train[0]) == round(0.6 * (data["y"] == 0).sum())
        areas.append(jc.metrics.roc_auc(y, anomaly.fit(train[0]).score(X)))
    assert np.mean(areas) >= 0.95


def correlated(m, seed=0):
    return rng(seed).normal(size=(m, 3)) @ [[1, 0.9, 0], [0, 0.3, 0], [0, 0, 1]]


@given(st.integers(-15, 15), st.integers(-15, 15))
def test_without_shrinkage_it_is_scipys_density_in_any_units(a, b):
    Z, units = correlated(500), np.array([10.0**a, 10.0**b, 1])
    expected = scipy.stats.multivariate_normal(Z.mean(0), np.cov(Z.T, ddof=0))
    model = anomaly.fit(Z * units, shrinkage=0)
    close(model.log_density(2 * Z * units) + np.log(units).sum(), expected.logpdf(2 * Z))
    close(model.covariance / np.outer(units, units), expected.cov, 1e-4, 1e-5)
    np.testing.assert_array_equal(
        model.predict(2 * Z * units), anomaly.fit(Z, shrinkage=0).predict(2 * Z)
    )


def test_densities_do_not_underflow_and_nothing_strange_passes():
    X = rng().normal(size=(20, 200))
    X[0] += 3
    model = anomaly.from_params(np.zeros(200), 0.01 * np.eye(200))
    close(model.log_density(X), scipy.stats.norm(0, 0.1).logpdf(X).sum(1))
    assert model.predict(1e30 * X).all()
    assert jax.jit(model.predict)(np.stack([0 * X[0], np.nan * X[0]])).tolist() == [False, True]


@pytest.mark.parametrize("options", [{}, {"shrinkage": 0}, {"shrinkage": 0.5}, {"components": 2}])
def test_breaking_an_exact_relation_is_an_anomaly_and_is_named(options):
    used = rng().normal(40, 5, 500)
    frame = pd.DataFrame(
        {"used": used, "free": 100 - used, "load": rng(1).normal(size=500), "errors": 0.0}
    ).astype(f32)
    model = anomaly.fit(frame, **options)
    rows = [[40, 60, 0, 0], [40, 90, 0, 0], [40, 60.5, 0, 0], [40, 60, 0, 500], [40, 60, 0, 1e-9]]
    assert model.predict(rows).tolist() == [False, True, True, True, True]
    assert np.isfinite(model.score(rows)).all()
    assert model.relations == [("used", "free"), ("errors",)]
    assert model.explain(rows).argmax(1)[[1, 3]].tolist() == [1, 3]
    close(model.explain(rows).sum(1), 1)


def test_fewer_rows_than_features():
    def rows(m, seed):
        X = rng(seed).normal(size=(m, 100))
        return np.c_[X, 3 * X[:, 0] + 1, np.full(m, 19.99)]

    model, fresh = anomaly.fit(rows(40, 0), false_alarm_rate=0.05), rows(500, 1)
    assert model.relations == [(0, 100), (101,)]
    assert model.predict(fresh).mean() < 0.1
    assert model.predict(fresh + np.eye(102)[100]).all()
    assert model.predict(fresh * np.r_[1, np.full(99, 2), 1, 1]).mean() > 0.95


@BOTH
@pytest.mark.parametrize("draw", ["normal", "lognormal", "uniform"])
def test_the_false_alarm_rate_holds_on_fresh_rows(covariance, draw):
    fresh = getattr(rng(99), draw)(size=(100_000, 5))
    for rate in (0.001, 0.02):
        fits = (
            anomaly.fit(
                getattr(rng(seed), draw)(size=(1440, 5)),
                covariance=covariance,
                false_alarm_rate=rate,
            )
            for seed in range(10)
        )
        assert 0.5 * rate < np.mean([model.predict(fresh).mean() for model in fits]) < 1.5 * rate


@BOTH
@pytest.mark.interface
def test_a_mixture_flags_the_gap_between_its_modes(covariance):
    X = correlated(1500) + 12 * (np.arange(1500) % 3 == 0)[:, None]
    model = anomaly.fit(X, covariance=covariance, components=2)
    assert model.predict([[0, 0, 0], [6, 6, 6], [12, 12, 12]]).tolist() == [False, True, False]
    close(np.sort(model.mean, 0), [[0] * 3, [12] * 3], 0, 0.15)
    parts = (
        scipy.stats.multivariate_normal(m, c).pdf(X) * (1 / 3 if m[0] > 6 else 2 / 3)
        for m, c in zip(model.mean, model.covariance, strict=True)
    )
    close(model.log_density(X), np.log(sum(parts)), 1e-3)
    close(np.diagonal(model.covariance, axis1=1, axis2=2), [[1, 0.9, 1]] * 2, 0.2)


@pytest.mark.interface
def test_a_transform_is_kept_with_the_detector():
    X = np.exp(2 * correlated(500))
    model = jc.features.chain(jc.features.log, anomaly.fit)(X, c=0)
    rows = np.array([[20, 20, 20], [1, 1, 1e-5]])
    assert model.predict(rows).tolist() == [False, True]
    assert anomaly.select_threshold(model, rows, [1, 0]).predict(rows).all()


@pytest.mark.interface
def test_fifty_rows_give_a_threshold_that_catches_another_species():
    X, _ = jc.datasets.load_iris()
    assert anomaly.fit(X[:50]).predict(X).tolist() == [False] * 50 + [True] * 100


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_flag_that_is_sometimes_set_hides_no_other_fault(covariance):
    def servers(seed, m):
        flag = rng(seed).random(m) < 0.01
        return np.c_[rng(seed).normal(size=(m, 4)), flag, 1 - flag][
            :, : 6 if covariance == "full" else 5
        ]

    detector, fresh = jc.anomaly.fit(servers(0, 4000), covariance=covariance), servers(1, 20_000)
    assert 0.0002 < detector.predict(fresh).mean() < 0.003
    fresh[:100, 2] = 8
    assert detector.predict(fresh[:100]).all()
    if covariance == "full":
        assert detector.predict([[0, 0, 0, 0, 0.01, 1]]).all()  # their relation is still exact


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_count_that_is_mostly_zero_hides_no_other_fault_and_still_shows_its_own(covariance):
    def servers(seed, m):
        r = rng(seed)
        return np.c_[r.normal(size=(m, 4)), (r.random(m) < 0.01) * (1 + r.poisson(2, m))]

    detector, fresh = anomaly.fit(servers(0, 4000), covariance=covariance), servers(1, 20_000)
    assert 0.0002 < detector.predict(fresh).mean() < 0.003
    assert detector.predict([[0, 0, 7, 0, 0], [0, 0, 0, 0, 15]]).all()


@pytest.mark.parametrize("draw", ["normal", "uniform", "exponential", "laplace", "lognormal"])
def test_a_column_that_is_never_quiet_keeps_its_own_variance(draw):
    X = getattr(rng(), draw)(size=(4000, 5))
    expected = scipy.stats.norm(X.mean(0), X.std(0)).logpdf(X).sum(1)
    close(anomaly.fit(X, covariance="diagonal").log_density(X), expected, atol=1e-5)
