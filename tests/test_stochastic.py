import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from jaxclassic._base import random
from tests.helpers import close, rng

Z = rng().normal(size=(2003, 3))
X = Z @ [[1, 1, 0], [0, 0.1, 0], [0, 0, 1]] * [1e5, 1, 1e-4] + [1.7e9, 0, 0]
Y = 1e6 + 1e4 * (Z @ [1, 2, -1] + rng(1).normal(size=2003))


@given(st.integers(0, 2**31 - 1), st.integers(5, 8))
def test_an_epochs_order_is_a_fresh_permutation(seed, n_bits):
    first, second = (random.permutation(n_bits, jax.random.key(seed), epoch) for epoch in (0, 1))
    assert sorted(first.tolist()) == list(range(2**n_bits))
    assert (first == second).mean() < 0.5


@pytest.mark.parametrize("options", [{}, {"batch_size": 1}, {"optimizer": optax.sgd}])
def test_the_default_rate_nears_the_optimum_on_unscaled_data(options):
    best = jc.linear.fit(X, Y).info.objective
    assert jc.linear.fit(X, Y, solver="sgd", **options).info.objective < 1.002 * best


@pytest.mark.parametrize("multiclass", ["softmax", "one_vs_all"])
def test_logistic_regression_too(multiclass):
    y = np.digitize(Y, [0.99e6, 1.01e6])
    best = jc.logistic.fit(X, y, l2=0, multiclass=multiclass).info.objective
    model = jc.logistic.fit(X, y, l2=0, multiclass=multiclass, solver="sgd")
    close([model.info.objective, model.info.monitor[-20:].mean()], best, 0.02)


def test_the_decaying_rate_visits_each_row_once_and_makes_a_running_mean():
    rate = jc.optimize.decaying_rate(1, 1)
    found = jc.optimize.minimize(
        lambda mean, y: (mean - y) ** 2 / 2, 0.0, Z[:, 0] + 5,
        solver="sgd", optimizer=optax.sgd, learning_rate=rate, batch_size=1, epochs=1,
    )  # fmt: skip
    close(found.params, Z[:, 0].mean() + 5, 1e-5)


def test_the_monitor_holds_costs_before_each_update_and_the_short_batch_counts():
    found = jc.optimize.minimize(
        lambda p, y: 100 - p * y, 0.0, np.ones(10),
        solver="sgd", optimizer=optax.sgd, learning_rate=1, batch_size=4, epochs=2, window=5,
    )  # fmt: skip
    before = np.repeat([0, 1, 2, 2.5, 3.5, 4.5], [4, 4, 2, 4, 4, 2])
    close(found.info.monitor, 100 - before.reshape(4, 5).mean(1), 1e-6)
    close(jc.plot.monitor(found).lines[0].get_ydata(), found.info.monitor)
    assert found.params == 5


@pytest.mark.parametrize("rare", [False, True])
@pytest.mark.numerical
def test_one_epoch_over_many_rows_learns_even_a_column_that_a_sample_would_miss(rare):
    X = rng().normal(size=(140_000, 3)) * [1, 1000, 1]
    if rare:
        X[:, 2] = 1e4 * (np.arange(len(X)) % 5000 == 77)
    y = X @ (1 / X.std(0))
    assert (
        jc.metrics.r2(y, jc.linear.fit(X, y, solver="sgd", epochs=1 + 4 * rare).predict(X)) > 0.99
    )
