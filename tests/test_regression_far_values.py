"""One far value decides no regression: eagerly, under a trace, or on several devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxclassic as jc
from tests.differential import reference
from tests.helpers import close, f32, rng

pytestmark = pytest.mark.interface

X = f32(rng().normal(size=(512, 6))).astype(float)
SCORES = X @ [2, -1, 0.5, 0, 1, -0.5]
Y = (SCORES + rng(1).logistic(size=len(X)) > 0).astype(np.int32)


def with_code(value, rows):
    spoiled = X.copy()
    spoiled[rows, 0] = f32(value)
    return spoiled


def one_positive_row(value):
    return with_code(value, Y.argmax())


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_a_far_row_on_its_own_side_costs_nothing(solver):
    others = np.arange(len(X)) != Y.argmax()
    expected = reference.logistic(X[others], Y[others], 1.0)[0][:, 1]
    for value in (1e4, 1e6, 99999999, 1e15):
        close(jc.logistic.fit(one_positive_row(value), Y, solver=solver).weights, expected, 0, 1e-3)


def test_a_code_in_most_rows_of_one_class_leaves_the_others_their_weight():
    rows = (Y == 1) & (rng(2).random(len(X)) < 0.9)
    expected = reference.logistic(X[~rows], Y[~rows], 1.0)[0][:, 1]
    close(jc.logistic.fit(with_code(99999999, rows), Y).weights, expected, 0, 1e-3)


def test_each_lane_of_a_vmap_and_a_fit_on_devices_reach_their_own_optimum():
    tables = np.stack([X, one_positive_row(99999999), one_positive_row(-9999)])
    expected = [reference.logistic(table, Y, 1.0)[0][:, 1] for table in tables]
    models = jc.check(jax.vmap(lambda X: jc.logistic.fit(X, Y))(jnp.asarray(tables)))
    close(models.weights, expected, 0, 1e-3)
    close(jc.logistic.fit(tables[1], Y, devices=jax.devices()).weights, expected[1], 0, 1e-3)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_plain_descent_says_that_a_far_row_stopped_it(solver):
    with pytest.warns(jc.ConvergenceWarning):
        jc.logistic.fit(one_positive_row(99999999), Y, solver=solver)


def test_a_code_beside_its_indicator_is_fitted_or_refused_but_never_taken_for_a_copy():
    missing = rng(2).random(len(X)) < 0.7
    near, far = (np.c_[with_code(code, missing)[:, :5], missing] for code in (-999, 99999999))
    close(jc.linear.fit(near, SCORES).weights, reference.ridge(near, SCORES, 0)[0], 1e-3, 1e-3)
    with pytest.raises(jc.NumericalError, match="99999999"):
        jc.linear.fit(far, SCORES)
    with pytest.warns(jc.ConvergenceWarning, match="99999999"):
        jc.linear.fit(far, SCORES, solver="gd")
    with jax.enable_x64(True):
        close(jc.linear.fit(far, SCORES).weights, reference.ridge(far, SCORES, 0)[0], 1e-6)


def test_standard_errors_are_those_of_the_rows_in_doubt():
    for value in (9999, 99999999, -9999):
        table = one_positive_row(value)
        design, p = np.c_[table, np.ones(len(X))], reference.logistic(table, Y, 1.0)[1]
        information = design.T * p.prod(1) @ design + np.diag([1] * 6 + [0])
        errors = jc.logistic.standard_errors(jc.logistic.fit(table, Y), table, Y)
        close([*errors.weights, errors.bias], np.diag(np.linalg.inv(information)) ** 0.5, 0.01)


HOUSES = rng(3).normal(size=(512, 3)) * [900, 2, 15] + [2400, 4, 1990]
PRICES = HOUSES @ [110, 9000, 800] - 1.5e6 + 3e4 * rng(4).normal(size=512)


def squared_error(params, x, y):
    return (x @ params[:-1] + params[-1] - y) ** 2 / 2


@pytest.mark.parametrize("solver", ["lbfgs", "newton"])
def test_minimize_converges_on_raw_columns(solver):
    found = jc.optimize.minimize(squared_error, np.zeros(4), (HOUSES, PRICES), solver=solver)
    close(found.params, np.linalg.lstsq(np.c_[HOUSES, np.ones(512)], PRICES)[0], 1e-3)


@pytest.mark.parametrize("options", [{"solver": "sgd"}, {"solver": "gd", "learning_rate": 1e-7}])
def test_descent_on_raw_columns_says_that_it_did_not(options):
    with pytest.warns(jc.ConvergenceWarning):
        jc.optimize.minimize(squared_error, np.zeros(4), (HOUSES, PRICES), **options)


def test_minimize_passes_a_far_row_in_a_log_loss():
    def log_loss(params, x, y):
        return jax.nn.softplus((1 - 2 * y) * (x @ params[:-1] + params[-1]))

    for value in (1e4, 1e6, 99999999):
        table = one_positive_row(value)
        found = jc.optimize.minimize(log_loss, np.zeros(7), (table, Y))
        close(found.params[:-1], reference.logistic(table, Y, 0.0)[0][:, 1], 0, 2e-3)


def test_minimize_warns_of_timestamps_that_the_cast_makes_constant():
    with pytest.warns(jc.DataWarning, match="Subtract an offset"):
        jc.optimize.minimize(squared_error, np.zeros(4), (HOUSES + [0, 1.7e9, 0], PRICES))


@pytest.mark.parametrize("size", [1, 32])
def test_an_online_learner_is_not_undone_by_a_lone_far_value(size):
    table, targets = with_code(99999999, 20), SCORES.copy()
    targets[40] = -99999999
    sides, line = jc.online.logistic.init(6), jc.online.linear.init(6)
    for turn in range(3):
        for start in range(0, len(X), size):
            rows = slice(start, start + size)
            inputs, numbers = (X, SCORES) if turn else (table, targets)
            sides = jc.online.logistic.update(sides, inputs[rows], Y[rows])
            line = jc.online.linear.update(line, inputs[rows], numbers[rows])
    assert np.abs(sides.model.predict_proba(X)[:, 1] - expit(SCORES)).mean() < 0.1
    assert jc.metrics.r2(SCORES, line.model.predict(X)) > 0.95
