"""Training rows that hold incidents: the batch fit, the online one, the estimator and the split."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from jaxclassic import anomaly
from jaxclassic.sklearn import GaussianAnomalyDetector
from tests.helpers import close, f32, rng

pytestmark = pytest.mark.interface

M, D = 1440, 5  # the shape that test_anomaly.py compiles too
MIXING = np.linalg.cholesky(0.5 + 0.5 * np.eye(D)).T


def servers(seed, m=M, share=0.0, kind="shift"):
    """Correlated columns in any units, and which of the rows are incidents."""
    r = rng(seed)
    X, bad = r.normal(size=(m, D)) @ MIXING, r.permutation(m) < round(share * m)
    changes = {
        "shift": [5, -5, 0, 0, 0],
        "spike": 8 * np.eye(D)[r.integers(D, size=bad.sum())],
        "stuck": [12, 0, 0, 0, 0] - X[bad],
        "sentinel": [0, 0, 1e12, 0, 0],
    }
    X[bad] += changes[kind]
    return X * [1e-3, 1, 1, 1e4, 1] + [0, 1.7e9, 0, 0, 50], bad


def learnt(X, n_batches=3, **options):
    state = jc.online.anomaly.init(X.shape[1], **options)
    for batch in np.array_split(X, n_batches):
        state = jc.online.anomaly.update(state, batch)
    return state


@given(
    st.integers(0, 1000),
    st.sampled_from([0.01, 0.03, 0.06]),
    st.sampled_from(["shift", "spike", "stuck", "sentinel"]),
)
def test_incidents_move_neither_the_model_nor_its_threshold(seed, share, kind):
    X, bad = servers(seed, share=share, kind=kind)
    model = anomaly.fit(X)
    aside = model.set_aside(X)
    assert aside.sum() == model.n_set_aside and (aside != bad).sum() <= 3
    without = anomaly.fit(X, sample_weight=~aside, max_contamination=1e-9)
    close(model.score(X), without.score(X))
    close(model.threshold, without.threshold)
    assert model.predict(servers(seed + 1, share=1, kind=kind)[0]).mean() > 0.9


def test_a_dirty_fit_keeps_its_false_alarm_rate():
    fresh = servers(99, 100_000)[0]
    rates = [anomaly.fit(servers(seed, share=0.01)[0]).predict(fresh).mean() for seed in range(10)]
    assert 0.0005 < np.mean(rates) < 0.002


@pytest.mark.parametrize(
    "draw",
    [
        lambda r: r.standard_t(3, (M, D)),
        lambda r: r.standard_cauchy((M, D)),
        lambda r: r.lognormal(0, 2, (M, D)),
        lambda r: np.c_[r.normal(size=(M, D - 1)), r.lognormal(size=M)],
        lambda r: np.c_[r.normal(size=(M, 2)), np.eye(3)[r.choice(3, M, p=[0.95, 0.03, 0.02])]],
        lambda r: r.poisson(0.05, (M, D)),
        lambda r: r.normal(size=(M, D)) + 30 * (np.arange(M) < 0.12 * M)[:, None],
        lambda r: r.exponential(size=(M // 3, D)).repeat(3, 0),
    ],
    ids=["t", "Cauchy", "lognormal", "one skewed", "one-hot", "counts", "two modes", "copies"],
)
def test_clean_rows_are_kept(draw):
    assert sum(anomaly.fit(draw(rng(seed))).n_set_aside for seed in range(10)) <= 3


def test_incidents_do_not_blur_an_exact_relation_or_a_constant():
    X = rng().normal(size=(M, D))
    X[:, 1], X[:, 4] = 100 - X[:, 0], 0
    X[::100, [1, 4]] += [0.2, 500]
    frame = pd.DataFrame(X, columns=["used", "free", "cpu", "disk", "errors"])
    model = anomaly.fit(frame)
    assert model.relations == [("used", "free"), ("errors",)]
    assert frame.index[model.set_aside(frame)].tolist() == list(range(0, M, 100))
    assert "n_set_aside=15" in repr(model)


def test_no_row_is_set_aside_without_shrinkage_or_beyond_the_limit():
    X, bad = servers(0, share=0.03)
    for options in ({"shrinkage": 0}, {"max_contamination": 0.02}):
        model = anomaly.fit(X, **options)
        assert model.n_set_aside == 0 and not model.set_aside(X).any()
        close(model.mean, X.mean(0), 1e-4, 1e-6)
    assert anomaly.fit(X, shrinkage=0, max_contamination=0.05).n_set_aside == bad.sum()
    with pytest.raises(jc.InputError, match="max_contamination must be .* at most 0.3"):
        anomaly.fit(X, max_contamination=0.6)


def test_devices_and_a_trace_set_the_same_rows_aside():
    X, bad = servers(0, 6000, 0.01, "spike")
    X = f32(X - [0, 1.7e9, 0, 0, 0])
    eager = anomaly.fit(X)
    assert (eager.set_aside(X) != bad).sum() <= 2
    for model in (anomaly.fit(X, devices=jax.devices()), jax.jit(anomaly.fit)(X)):
        np.testing.assert_array_equal(model.set_aside(X), eager.set_aside(X))
        close(model.threshold, eager.threshold)


def test_incidents_between_a_mixtures_modes_are_set_aside():
    X = rng().normal(size=(1500, 3)) + 12 * (np.arange(1500) % 3 == 0)[:, None]
    X[1:45:3] += 6
    model = anomaly.fit(X, components=2)
    assert np.flatnonzero(model.set_aside(X)).tolist() == list(range(1, 45, 3))
    close(np.diagonal(model.covariance, axis1=1, axis2=2), 1, 0.2)
    assert model.predict(rng(1).normal(size=(200, 3)) + 6).mean() > 0.9


@pytest.mark.parametrize("kind", ["shift", "sentinel"])
def test_the_online_detector_sets_incidents_aside(kind):
    X, bad = servers(0, 12_000, 0.01, kind)
    model = learnt(X).model
    assert (model.set_aside(X) != bad).sum() <= 3
    assert model.predict(servers(1, share=1, kind=kind)[0]).mean() > 0.9
    assert model.predict(servers(2, 12_000)[0]).mean() < 0.003


def test_a_far_row_that_the_online_sample_missed_moves_nothing():
    X = servers(0, 12_000)[0]
    state = learnt(X)
    X[0, 2] = 1e9
    missed = dataclasses.replace(learnt(X), sample=state.sample)
    close(np.diag(missed.model.covariance), np.diag(state.model.covariance), 0.1)


@pytest.mark.parametrize("m", [60, 12_000])
@pytest.mark.parametrize("draw", ["lognormal", "uniform"])
def test_the_online_threshold_holds_on_rows_that_are_not_gaussian(draw, m):
    fresh, *streams = (getattr(rng(seed), draw)(size=(12_000, D)) for seed in range(13))
    models = (learnt(X[:m], false_alarm_rate=0.05).model for X in streams)
    assert 0.035 < np.mean([model.predict(fresh).mean() for model in models]) < 0.07


def test_the_online_sample_is_the_same_however_the_rows_are_batched():
    X = servers(0, 12_000)[0]
    whole, parts = (learnt(X, n_batches).sample for n_batches in (1, 3))
    jax.tree.map(np.testing.assert_array_equal, whole, parts)
    kept = np.isin(f32(X[:, 2]), whole.rows[:, 0, 2]).reshape(3, -1).sum(1)
    close(kept, 4096 / 3, 0.1)


def test_a_learner_without_a_sample_takes_the_rows_to_be_gaussian():
    X = servers(0, 12_000)[0]
    assert 0.015 < learnt(X, sample_size=0, false_alarm_rate=0.02).model.predict(X).mean() < 0.025
    with pytest.raises(jc.InputError, match="max_contamination needs one"):
        jc.online.anomaly.init(D, sample_size=0, max_contamination=0.05)


def test_the_estimator_names_its_support():
    X, bad = servers(0, share=0.03)
    estimator = GaussianAnomalyDetector(contamination="auto").fit(X)
    np.testing.assert_array_equal(estimator.support_, ~bad)
    assert (estimator.predict(X)[bad] == -1).all()
    assert GaussianAnomalyDetector(shrinkage=0).fit(X).support_.all()


@pytest.mark.parametrize("fit", [anomaly.fit, anomaly.fit_neighbors, lambda X: learnt(X).model])
def test_a_code_that_cannot_be_squared_is_set_aside(fit):
    X = servers(0)[0]
    X[[5, 50], 0] = 9.97e36
    model = fit(X)
    assert np.flatnonzero(model.set_aside(X)).tolist() == [5, 50]
    assert model.predict(X)[[5, 50]].all() and model.predict(X).sum() < 8


@pytest.mark.parametrize("n_affected", [4, 30])
def test_a_split_keeps_each_group_in_one_set(n_affected):
    host = np.arange(600) // 20
    y = (np.arange(600) % 20 == 0) & (host < n_affected)
    parts = anomaly.split(pd.DataFrame({"host": host}), y, groups="host")
    assert [X.host.nunique() for X, _ in parts] == [18, 6, 6]
    assert len(set().union(*(X.host for X, _ in parts))) == 30
    assert [labels.sum() for _, labels in parts] == [0, *[min(n_affected // 2, 6)] * 2]


def test_a_split_by_time_needs_later_anomalies():
    minute = np.arange(100)
    with pytest.raises(jc.InputError, match="Split by times.*no anomaly"):
        anomaly.split(minute[:, None], minute < 5, times=minute)
