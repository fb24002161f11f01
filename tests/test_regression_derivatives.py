"""The derivatives of an optimum, where columns are dependent or badly scaled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclassic as jc
from tests.differential import reference
from tests.helpers import close, f32, rng

pytestmark = pytest.mark.interface

Z, DIRECTION = f32(rng().normal(size=(2, 128, 5))).astype(float)
NUMBERS = Z @ [1, -1, 0.5, 0, 2] + rng(1).normal(size=128)
CLASSES = np.digitize(NUMBERS + 2 * rng(2).logistic(size=128), [-1, 1])
ONE_HOT = np.c_[Z[:, :2], np.eye(3)[np.arange(128) % 3]]
TABLES = (ONE_HOT, np.c_[Z[:, :4], 2 * Z[:, 3]], np.c_[Z[:, :4], np.full(128, 7.0)])


def slope(f, X, direction, h=1e-6):
    return (f(X + h * direction) - f(X - h * direction)) / (2 * h)


def gradient_of(f):
    jitted = jax.jit(jax.grad(f))
    return lambda X, *rest: np.asarray(jitted(f32(X), *rest), float)


RIDGE_GRADIENT = gradient_of(lambda X, l2: jc.linear.fit(X, NUMBERS, l2=l2).weights[4])


@pytest.mark.parametrize("l2", [1e-4, 1.0])
def test_ridge_with_one_hot_copied_and_constant_columns(l2):
    for X in TABLES:
        expected = slope(lambda X: reference.ridge(X, NUMBERS, l2)[0][4], X, DIRECTION, 1e-8)
        close((RIDGE_GRADIENT(X, l2) * DIRECTION).sum(), expected, 2e-3)


def test_without_a_penalty_the_fit_jumps_with_a_dependent_column_and_only_its_slope_is_nan():
    def least_norm(X):
        return (np.linalg.pinv(X - X.mean(0, keepdims=True), 1e-10) @ NUMBERS)[4]

    found, free = RIDGE_GRADIENT(ONE_HOT, 0.0), DIRECTION * [[1, 1, 0, 0, 0]]
    assert np.isnan(found[:, 2:]).all()
    close((found * free)[:, :2].sum(), slope(least_norm, ONE_HOT, free), 2e-3)


def test_softmax_with_dependent_columns_and_with_a_far_value():
    gradient = gradient_of(lambda X: jc.logistic.fit(X, CLASSES, l2=0.1).weights[4, 2])
    far = Z.copy()
    far[CLASSES.argmax(), 4] = 1e7
    for X in (*TABLES, far):
        expected = slope(lambda X: reference.logistic(X, CLASSES, 0.1)[0][4, 2], X, DIRECTION, 1e-4)
        close((gradient(X) * DIRECTION).sum(), expected, 5e-3)


def test_the_second_derivative_of_ridge_with_one_hot_columns():
    def ours(step):
        return jc.linear.fit(f32(ONE_HOT) + step * f32(DIRECTION), NUMBERS, l2=0.5).weights[4]

    def first(X):
        return slope(lambda X: reference.ridge(X, NUMBERS, 0.5)[0][4], X, DIRECTION, 1e-4)

    close(jax.jit(jax.grad(jax.grad(ours)))(0.0), slope(first, ONE_HOT, DIRECTION, 1e-4), 5e-3)


def test_minimize_on_raw_columns():
    X = f32(Z * [[1e3, 1, 1e-2, 10, 1]] + [[0, 0, 0, 2000, 0]])

    def weight(y):
        def loss(params, x, y):
            return (x @ params[:-1] + params[-1] - y) ** 2 / 2

        return jc.optimize.minimize(loss, jnp.zeros(6), (X, y)).params[3]

    expected = np.linalg.pinv(np.c_[X, np.ones(128)])[3]
    close(gradient_of(weight)(NUMBERS), expected, 0, 2e-3 * np.abs(expected).max())


def test_the_history_has_no_derivative_and_spoils_no_other():
    X = np.linspace(-1, 1, 20)[:, None]

    def records(l2):
        info = jc.linear.fit(X, X[:, 0], l2=l2, solver="gd", max_iter=100).info
        return info.objective, info.history[3]

    objective, history = jax.jacfwd(records)(1.0)
    slope = (X**2).sum() / ((X**2).sum() + 1)
    np.testing.assert_allclose(objective, slope**2 / 40, 1e-3)
    assert np.isnan(history)
    np.testing.assert_allclose(jax.grad(records, has_aux=True)(1.0)[0], objective, 1e-5)
