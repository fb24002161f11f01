import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from jaxclassic import online
from tests.helpers import assert_lowers_at_full_precision, close, compilations, f32, rng

X = rng().normal(size=(3000, 3)) * [1000, 1, 0.001] + [1.7e9, 0, 5]
Z = (X - X.mean(0)) / X.std(0)
NUMBERS, CLASSES = 1e6 + 500 * Z @ [1, 2, -1], (Z @ [1, 2, -1] > 0).astype(np.int32)
LEARNERS = {
    "linear": (online.linear, lambda: online.linear.init(3), Z @ [1, 2, -1]),
    "logistic": (online.logistic, lambda: online.logistic.init(3), CLASSES),
    "mlp": (online.mlp, lambda: online.mlp.init(3, 2, hidden=8), CLASSES),
    "kmeans": (online.kmeans, lambda: online.kmeans.init(Z[:100], 4, restarts=1), None),
    "pca": (online.pca, lambda: online.pca.init(3, forgetting=0.01), None),
    "anomaly": (online.anomaly, lambda: online.anomaly.init(3), None),
}


@pytest.fixture(params=LEARNERS)
def learner(request):
    module, start, y = LEARNERS[request.param]
    return module.update, start(), (f32(Z),) if y is None else (f32(Z), y)


def scanned(update, state, *columns):
    return jax.lax.scan(lambda state, row: (update(state, *row), None), state, columns)[0]


def assert_same(a, b):
    for first, second in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        close(first, second, 1e-3, 1e-4)


def test_a_scan_is_the_eager_loop_and_a_saved_state_goes_on(learner, tmp_path):
    update, state, columns = learner
    in_scan = scanned(update, state, *(column[:40] for column in columns))
    for i in range(40):
        state = update(state, *(column[i] for column in columns))
        if i == 20:
            jc.save(tmp_path / "state", state)
            state = jc.load(tmp_path / "state")
    assert_same(jc.check(in_scan), state)
    assert_lowers_at_full_precision(update, state, *(column[:8] for column in columns))


def test_batches_of_1_to_30_rows_compile_twice(learner):
    update, state, columns = learner
    before = state.n_seen
    with compilations() as seen:
        for n in [*range(31), 1, 1]:
            state = update(state, *(column[:n] for column in columns))
    assert len(seen) <= 2
    assert state.n_seen - before == 467


def test_a_bad_batch_raises_or_under_a_trace_is_skipped_and_reported(learner):
    update, state, columns = learner
    rows, *y = (column[:40].copy() for column in columns)
    rows[17, 1] = np.nan
    with pytest.raises(jc.InputError, match="NaN.*row 17, column 1"):
        update(state, rows, *y)
    with pytest.raises(jc.InputError, match="3 features"):
        update(state, rows[:, :2], *y)
    skipping = scanned(update, state, rows, *y)
    assert (skipping.n_rejected, skipping.n_seen - state.n_seen) == (1, 39)
    with pytest.raises(jc.InputError, match="1 of the updates were skipped.*NaN"):
        jc.check(skipping)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(skipping))
    weighted = update(state, rows[:30], *(c[:30] for c in y), sample_weight=np.arange(30) != 17)
    assert_same(weighted, update(state, *(np.delete(c[:30], 17, 0) for c in (rows, *y))))


def test_default_rates_learn_from_unscaled_examples():
    line, sides = online.linear.init(3), online.logistic.init(3, ["no", "yes"])
    network, words = online.mlp.init(3, targets=1, hidden=16), np.array(["no", "yes"])[CLASSES]
    for x, number, word in zip(X, NUMBERS, words, strict=True):
        line = online.linear.update(line, x, number)
        sides = online.logistic.update(sides, x, word)
        network = online.mlp.update(network, x, number)
    close(line.model.weights, 500 * np.array([1, 2, -1]) / X.std(0), 0.03)
    assert (sides.model.predict(X) == words).mean() > 0.98
    assert jc.metrics.rmse(NUMBERS, network.model.predict(X)) < 0.1 * NUMBERS.std()


def test_the_best_price_follows_a_change_in_taste():
    prices, state = np.linspace(5, 45, 81), online.logistic.init(1)
    for limit in (30, 15):
        offers = rng(limit).uniform(5, 45, (3000, 1))
        bought = (offers[:, 0] < limit + 3 * rng().logistic(size=3000)).astype(np.int32)
        state = scanned(online.logistic.update, state, offers, bought)
        revenue = prices / (1 + np.exp((prices - limit) / 3))
        chosen = np.argmax(prices * state.model.predict_proba(prices[:, None])[:, 1])
        assert revenue[chosen] > 0.95 * revenue.max()


def test_stray_labels_and_divergence_are_named():
    state = online.logistic.init(pd.DataFrame({"a": [1], "b": [2]}), ["x", "y", "z"])
    with pytest.raises(jc.InputError, match="'w'.*not one of the classes"):
        online.logistic.update(state, {"b": 1, "a": 2}, "w")
    frame = pd.DataFrame({"b": [1.0], "a": [2.0]})
    assert_same(
        online.logistic.update(state, frame, ["z"]),
        online.logistic.update(state, frame.iloc[0], "z"),
    )
    state = online.linear.init(3, optimizer=optax.sgd, learning_rate=5.0)
    with pytest.raises(jc.DivergenceError, match="learning_rate=5"):
        functools.reduce(
            lambda s, row: online.linear.update(s, *row), zip(X, NUMBERS, strict=True), state
        )


@given(st.lists(st.integers(0, 60), max_size=6), st.sampled_from([0.0, 0.05]))
def test_moments_are_those_of_all_the_rows_however_they_are_batched(cuts, forgetting):
    rows = X[:60] @ [[1, 0, 0], [700, 1, 0], [0, 0, 1]]
    state = online.anomaly.init(3, shrinkage=0.0, forgetting=forgetting)
    for batch in np.split(rows, sorted(cuts)):
        state = online.anomaly.update(state, batch)
    weights = (1 - forgetting) ** np.arange(60)[::-1]
    covariance, model = np.cov(rows.T, aweights=weights, ddof=0), state.model
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    close(model.covariance / scale, covariance / scale, atol=2e-5)
    exact = scipy.stats.multivariate_normal(cov=covariance / scale)
    standard = (rows - np.average(rows, 0, weights)) / np.sqrt(np.diag(scale))
    close(
        model.log_density(rows),
        exact.logpdf(standard) - np.log(np.diag(scale)).sum() / 2,
        atol=1e-3,
    )


def test_pca_and_the_detector_are_the_batch_fits():
    rows = np.c_[X, 2 * X[:, 1] + 3, np.full(len(X), 7)]
    axes, alarms = online.pca.init(5, 3), online.anomaly.init(5, false_alarm_rate=0.02)
    for batch in np.split(rows, 100):
        axes, alarms = online.pca.update(axes, batch), online.anomaly.update(alarms, batch)
    close(axes.model.variances, np.linalg.svd(rows - rows.mean(0))[1][:3] ** 2 / len(X), 1e-3)
    close(axes.model.transform(rows)[:, :2], jc.pca.fit(rows, 2).transform(rows), atol=2e-2)
    assert alarms.model.relations == [(1, 3), (4,)]
    assert 0.012 < alarms.model.predict(rows).mean() < 0.028
    assert alarms.model.predict(rows[:1] + [0, 0, 0, 0.1, 0]).all()


@pytest.mark.parametrize("name", ["anomaly", "kmeans"])
@pytest.mark.numerical
def test_counts_and_means_stay_right_past_2_to_the_24(name):
    module, weight, many = getattr(online, name), 2**24, 2**16
    state = online.anomaly.init(1) if name == "anomaly" else online.kmeans.init([[1000.0]], 1)
    state = module.update(state, [1000.0], sample_weight=weight)
    state = dataclasses.replace(state, seen=jnp.array([weight, 0.0]))
    state = scanned(module.update, state, np.full((many, 1), 1010, f32))
    mean = state.model.mean if name == "anomaly" else state.model.centers[0]
    assert state.n_seen == weight + many
    close(mean, [1000 + 10 * many / (weight + many)], 1e-7)


@pytest.mark.numerical
def test_a_running_mean_of_two_million_single_values():
    values = np.repeat(f32([[1000], [1010]]), 10**6, 0)
    model = scanned(
        online.anomaly.update, online.anomaly.init(1, covariance="diagonal"), values
    ).model
    close(model.mean, [1005], 1e-7)
    close(model.covariance, [[25]], 1e-5)


def test_mini_batches_come_near_the_exact_distortion():
    rows = rng().normal(size=(20_000, 5)) + 2 * rng(1).normal(size=(8, 5)).repeat(2500, 0) + 1e9
    found = online.kmeans.fit(rows, 8, restarts=5, batch_size=256, steps=60).model
    assert jc.kmeans.loss(found, rows) < 1.01 * jc.kmeans.fit(rows, 8).distortion
    rows[12_345, 2] = np.inf
    with pytest.raises(jc.InputError, match="row 12345, column 2"):
        online.kmeans.fit(rows, 8)


def test_a_batch_of_states_gives_a_batch_of_models():
    state, shifts = online.kmeans.init(Z[:100], 4, restarts=1), np.array([0.0, 1.0])
    states = jax.vmap(lambda shift: online.kmeans.update(state, f32(Z[:64]) + shift))(shifts)
    close(states.model.centers[1], online.kmeans.update(state, Z[:64] + 1).model.centers, atol=1e-5)


def test_one_large_sorted_batch_is_learnt_as_well_as_many_small_ones():
    rows = rng().normal(size=(60_000, 5))
    rows = rows[np.argsort(rows[:, 0])]
    state = online.linear.update(online.linear.init(5), rows, rows @ np.arange(1, 6))
    close(state.model.weights, np.arange(1, 6), 0.02)
    close(state.cost, 0.5, 1e-3)
