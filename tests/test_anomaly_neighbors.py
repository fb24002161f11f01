"""The detector by nearest neighbours. The contract suite has the clauses that all models share."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.spatial
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from jaxclassic import anomaly
from jaxclassic.anomaly import search
from tests.helpers import close, f32, planned_bytes, rng

pytestmark = pytest.mark.interface

M, D = 203, 5  # the shape that the contract suite compiles too
nearest = jax.jit(search.nearest, static_argnums=3)
arranged = jax.jit(search.arranged)


def ring(seed, m=2000):
    angle = rng(seed).uniform(0, 2 * np.pi, m)
    return np.c_[np.cos(angle), np.sin(angle)] + rng(seed).normal(0, 0.03, (m, 2))


@given(st.integers(0, 1000), st.integers(-15, 15), st.integers(6, M))
def test_the_score_is_the_mean_distance_in_any_units(seed, power, m):
    X, Q = rng(seed).normal(size=(2, M, D))
    weight, units = np.arange(M) < m, [10.0**power, 1, 1, 1e-3, 1]
    model = anomaly.fit_neighbors(X * units, sample_weight=weight, max_contamination=1e-9)
    scale = X[:m].std(0)
    expected = scipy.spatial.KDTree(X[:m] / scale).query(Q / scale, 5)[0].mean(1)
    close(model.score(Q * units), expected)


@pytest.mark.parametrize(
    ("m", "d", "k", "platform"),
    [(4000, 2, 5, "cpu"), (9000, 6, 20, "cpu"), (4500, 20, 1, "cpu"), (4000, 6, 5, "gpu")],
)
def test_the_search_is_exact(m, d, k, platform):
    r = rng()
    tables = {
        "heavy-tailed": r.standard_t(2, (m + 300, d)),
        "tied": r.integers(3, size=(m + 300, d)),
        "tight and far apart": r.normal(0, 1e-4, (m + 300, d)) + r.integers(2, size=(m + 300, 1)),
    }
    for name, table in tables.items():
        X, Q, weight = f32(table[:m]), f32(table[m:]), f32(r.random(m) < 0.9)
        with jc.tuned_for(platform):
            points, weights = arranged(X, weight)
            found = np.asarray(nearest(points, weights > 0, Q, k))
        distances = np.linalg.norm(np.asarray(points, float)[found] - Q[:, None], axis=2)
        expected = scipy.spatial.KDTree(X[weight > 0]).query(Q, range(1, k + 1))[0]
        np.testing.assert_allclose(distances, expected, 1e-4, err_msg=name)
        assert (np.diff(np.sort(found), axis=1) > 0).all() and np.asarray(weights)[found].all()


def test_incidents_inside_and_outside_a_ring_are_set_aside():
    X = ring(0)
    X[:8], X[8:28] = rng(1).uniform(-0.5, 0.5, (8, 2)), rng(2).normal(9, 0.01, (20, 2))
    model = anomaly.fit_neighbors(X, false_alarm_rate=0.01)
    assert np.flatnonzero(model.set_aside(X)).tolist() == list(range(28))
    assert model.n_set_aside == 28
    assert model.predict([[0, 0], [0.3, 0.3], [9, 9], [1e30, 0]]).all()
    assert 0.005 < model.predict(ring(3, 20_000)).mean() < 0.02


@pytest.mark.parametrize("share", [0.05, 0.07])
@pytest.mark.parametrize("draw", [ring, lambda seed: rng(seed).normal(size=(2000, 2))])
def test_a_cluster_of_incidents_beside_one_mode_hides_no_later_one(draw, share):
    X, n = f32(draw(0)), round(share * 2000)
    X[:n] = rng(1).normal(9, 0.3, (n, 2))
    model = anomaly.fit_neighbors(X)
    assert np.flatnonzero(model.set_aside(X)).tolist() == list(range(n))
    assert model.predict(rng(2).normal(9, 0.3, (2000, 2))).all()
    assert model.predict(draw(3)).mean() < 0.005


def test_a_small_cluster_among_several_is_normal():
    centres = np.repeat([[0, 0], [12, 0], [0, 12], [90, 90]], [700, 600, 600, 100], 0)
    X, fresh = f32(centres + rng().normal(size=(2, 2000, 2)))
    assert anomaly.fit_neighbors(X).predict(fresh).mean() < 0.005
    assert anomaly.fit_neighbors(X, max_contamination=0.075).n_set_aside == 100


@pytest.mark.parametrize("draw", ["normal", "lognormal", "uniform"])
def test_the_false_alarm_rate_holds_on_fresh_rows(draw):
    fresh, *tables = (getattr(rng(seed), draw)(size=(2000, 2)) for seed in range(11))
    models = [anomaly.fit_neighbors(X, false_alarm_rate=0.02) for X in tables]
    assert 0.013 < np.mean([model.predict(fresh).mean() for model in models]) < 0.03


def test_an_alert_is_explained_and_a_constant_column_that_changes_is_one():
    frame = pd.DataFrame(rng().normal(size=(M, D)), columns=list("abcde")).assign(e=0)
    model = anomaly.fit_neighbors(frame)
    rows = [[0, 9, 0, 0, 0], [0, 0, 0, 0, 1], [0, 0, 1e30, 0, 0], [0, 0, 0, 0, 0]]
    assert model.predict(rows).tolist() == [True, True, True, False]
    assert model.explain(rows).argmax(1)[:3].tolist() == [1, 4, 2]
    close(model.explain(rows).sum(1), 1)
    assert jax.jit(model.predict)(np.full((1, D), np.nan)).all()


def test_thresholds_are_set_as_a_gaussians_are():
    X, Q = rng().normal(size=(2, M, D))
    y = np.arange(M) < 10
    Q[y] += 8
    model = anomaly.fit_neighbors(X)
    assert model.with_threshold(score=0.0).predict(Q).all()
    best = anomaly.select_threshold(model.with_threshold(score=0.0), Q, y)
    np.testing.assert_array_equal(best.predict(Q), y)
    np.testing.assert_array_equal(best.score(Q) > best.threshold, y)


def test_too_few_rows_and_too_many_neighbours_are_refused():
    with pytest.raises(jc.InputError, match="5 neighbours need at least 6 rows, and X has 5"):
        anomaly.fit_neighbors(np.eye(5))
    with pytest.raises(jc.InputError, match="k must be at most 256"):
        anomaly.fit_neighbors(np.zeros((1000, 2)), 300)


def test_memory_is_a_few_copies_and_never_rows_by_rows():
    m, d = 2**20, 32

    def scores(X):
        return anomaly.fit_neighbors(X, max_contamination=0).score(X)

    assert planned_bytes(scores, (m, d)) < 4 * (4 * m * d)
