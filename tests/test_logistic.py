import jax
import numpy as np
import pandas as pd
import pytest
import sklearn.datasets
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import jaxclassic as jc
from tests.helpers import close, course, outside, rng

SECOND_ORDER = pytest.mark.parametrize("solver", ["newton", "lbfgs"])


def peer(X, y, l2=1.0, **options):
    has_alpha = "alpha" in LogisticRegression().get_params()
    options |= {"alpha": l2} if has_alpha else {"C": 1 / l2 if l2 else np.inf}
    return LogisticRegression(solver="newton-cholesky", tol=1e-10, **options).fit(X, y)


def cost_and_gradient(theta, X, y, l2=0.0):
    def cost(theta):
        return jc.logistic.loss(jc.logistic.from_params(theta[1:], theta[0]), X, y, l2)

    return jax.jit(jax.value_and_grad(cost))(np.array(theta, np.float32))


def noisy(m=1000, seed=0):
    r = rng(seed)
    Z = r.normal(size=(m, 2))
    return Z, r.random(m) < expit(3 * Z[:, 1])


def test_course_ex2_admissions():
    X, y = course("ex2data1.txt")
    cost, gradient = cost_and_gradient([0, 0, 0], X, y)
    close([cost, *gradient], [0.6931471806, -0.1, -12.0092165893, -11.2628422055], 1e-5)
    cost, gradient = cost_and_gradient([-24, 0.2, 0.2], X, y)
    close([cost, *gradient], [0.2183301938, 0.0429029949, 2.5662341155, 2.6467973711], 1e-5)
    model = jc.logistic.fit(X, y, l2=0)
    close([model.bias, *model.weights], [-25.1613335666, 0.2062317133, 0.2014716004])
    close([model.info.objective, model.predict_proba([[45, 85]])[0, 1]], [0.2034977, 0.7762907])
    assert (model.predict(X) == y).sum() == 89


def test_course_ex2_microchips():
    (a, b), y = course("ex2data2.txt")[0].T, course("ex2data2.txt")[1]
    X = np.column_stack([a ** (i - j) * b**j for i in range(1, 7) for j in range(i + 1)])
    cost, gradient = cost_and_gradient(np.ones(28), X, y, 10.0)
    close([cost, *gradient[:3]], [3.1645093316, 0.3460450737, 0.1613519193, 0.1947957556], 1e-5)
    for l2, right, cost in [(100, 72, 0.6864838), (10, 88, 0.6482157), (1, 98, 0.5290027)]:
        model = jc.logistic.fit(X, y, l2=l2)
        assert (model.predict(X) == y).sum() == right
        close(model.info.objective, cost, 1e-5)
    close([model.bias, *model.weights[:2]], [1.2727395102, 0.6252717978, 1.1810886860])


def test_course_ex3_toy_cost():
    X = np.arange(1, 16).reshape(3, 5).T / 10
    cost, gradient = cost_and_gradient([-2, -1, 1, 2], X, [1, 0, 1, 0, 1], 3.0)
    close([cost, *gradient], [2.5348193961, 0.14656137, -0.54855841, 0.72472227, 1.39800296], 1e-5)


def test_course_ex3_one_vs_all_digits():
    data = course("ex3data1.mat")
    model = jc.logistic.fit(data["X"], data["y"], l2=0.1, multiclass="one_vs_all")
    close(jc.metrics.accuracy(data["y"], model.predict(data["X"])), 0.9646, 0, 2.1e-4)


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "gd"])
def test_each_solver_finds_scikit_learns_softmax(solver):
    X, y = jc.datasets.load_iris()
    model, expected = jc.logistic.fit(X, y, solver=solver), peer(X, y)
    close(model.weights, expected.coef_.T, 0, 1e-3)
    close(model.bias, expected.intercept_ - expected.intercept_.mean(), 0, 5e-3)
    close(model.predict_proba(X), expected.predict_proba(X), 0, 2e-4)


def test_a_large_softmax_on_unscaled_pixels_reaches_the_optimum():
    X, y = sklearn.datasets.load_digits(return_X_y=True)
    close(jc.logistic.fit(X, y).predict_proba(X), peer(X, y).predict_proba(X), 0, 5e-4)


@pytest.mark.interface
def test_one_vs_all_is_a_binary_fit_for_each_class():
    X, y = jc.datasets.load_iris()
    model = jc.logistic.fit(X, y, multiclass="one_vs_all")
    expected = [peer(X, y == label).decision_function(X) for label in model.classes]
    close(model.decision_function(X), np.transpose(expected), 0, 1e-3)
    close(model.predict_proba(X).sum(1), 1, 1e-6)
    close(jc.logistic.loss(model, X, y, 1.0), model.info.objective)


@pytest.mark.parametrize("class_weight", ["balanced", {True: 5.0}])
@pytest.mark.interface
def test_class_weights_agree_with_scikit_learn(class_weight):
    X, y = noisy()
    y &= X[:, 0] > 0
    model = jc.logistic.fit(X, y, class_weight=class_weight)
    close(model.weights, peer(X, y, class_weight=class_weight).coef_[0])


@pytest.mark.interface
def test_the_threshold_cuts_the_probability():
    X, y = noisy()
    model = jc.logistic.fit(X, y, threshold=0.9)
    p = model.predict_proba(X)[:, 1]
    np.testing.assert_array_equal(model.predict(X), p > 0.9)
    np.testing.assert_array_equal(model.with_threshold(0.2).predict(X), p > 0.2)


def test_a_saturated_loss_keeps_its_digits_and_its_gradient():
    cost, gradient = cost_and_gradient([0, 1], [[-100], [-50], [50], [100]], [0, 0, 1, 1])
    close([cost, gradient[1]], [np.exp(-50) / 2, -25 * np.exp(-50)])


@SECOND_ORDER
def test_separable_classes_without_a_penalty_are_reported(solver):
    X, y = noisy()
    rare = np.c_[X[:, 1], np.zeros(len(X))]
    rare[np.flatnonzero(y)[:2], 1] = 1
    for inputs in ((X, X[:, 0] > 0), (rare, y), jc.datasets.load_iris()):
        with pytest.warns(jc.ConvergenceWarning, match="separable"):
            assert jc.logistic.fit(*inputs, l2=0, solver=solver).info.status == jc.Status.SEPARABLE
    rare[np.argmin(y), 1] = 1
    assert jc.logistic.fit(rare, y, l2=0, solver=solver).info.converged


@SECOND_ORDER
@given(st.integers(0, 99), st.integers(-15, 15), st.integers(-15, 15), st.sampled_from([0, 1.7e3]))
def test_units_and_offsets_decide_nothing(solver, seed, a, b, offset):
    Z, y = noisy(seed=seed)
    units = np.array([10.0**a, 10.0**b])
    model = jc.logistic.fit((Z + [offset, 0]) * units, y, l2=0, solver=solver)
    close(model.weights * units, peer(Z, y, 0).coef_[0], 0, 1e-3)


@SECOND_ORDER
@pytest.mark.parametrize("l2", [0.0, 1.0])
@pytest.mark.interface
def test_constant_repeated_and_one_hot_columns_are_harmless(solver, l2):
    Z, y = noisy()
    groups = np.eye(3)[np.arange(1000) % 3]
    X = np.c_[Z, Z[:, 1], np.full(1000, 19.99), groups]
    expected = peer(X if l2 else np.c_[Z, groups[:, :2]], y, l2)
    wanted = expected.predict_proba(X if l2 else np.c_[Z, groups[:, :2]])
    close(jc.logistic.fit(X, y, l2=l2, solver=solver).predict_proba(X), wanted, 0, 1e-4)


def test_more_features_than_rows():
    X, y = rng().normal(size=(40, 300)), np.arange(40) % 2
    close(jc.logistic.fit(X, y).weights, peer(X, y).coef_[0], 0, 1e-4)


@pytest.mark.interface
def test_raw_descent_is_the_textbooks_and_a_large_rate_is_an_error():
    X, y = noisy()
    X, theta = X + 1, np.zeros(3)
    for _ in range(20):
        design = np.c_[np.ones(1000), X]
        theta -= 0.5 * design.T @ (expit(design @ theta) - y) / 1000
    options = {"l2": 0, "solver": "gd", "scale": False, "max_iter": 20}
    with pytest.warns(jc.ConvergenceWarning):
        model = jc.logistic.fit(X, y, learning_rate=0.5, **options)
    close([model.bias, *model.weights], theta)
    with pytest.raises(jc.DivergenceError, match="learning_rate=300"):
        jc.logistic.fit(X, y, learning_rate=300, **options)


@pytest.mark.interface
def test_labels_that_are_not_classes_are_refused():
    X, y = noisy()
    with pytest.raises(jc.InputError, match="measurement"):
        jc.logistic.fit(X, X[:, 0])
    with pytest.raises(jc.InputError, match="only one class"):
        jc.logistic.fit(X, np.ones(1000))
    with pytest.raises(jc.InputError, match="no label in row 1"):
        jc.logistic.fit(X[:3], ["a", None, "b"])
    with pytest.raises(jc.InputError, match="'maybe' in row 0"):
        jc.logistic.loss(jc.logistic.from_params([1, 1], classes=["no", "yes"]), X[:1], ["maybe"])
    with pytest.raises(jc.TracingError, match="n_classes"):
        jax.jit(jc.logistic.fit)(X, y.astype(int))
    model = jax.jit(lambda y: jc.logistic.fit(X, y, n_classes=2))(2 * y - 1)
    assert model.info.status == jc.Status.BAD_LABELS


@pytest.mark.interface
def test_standard_errors_are_the_inverse_of_the_information():
    Z, y = noisy()
    X = Z * [1e3, 1] + [5e3, 0]
    model, design = jc.logistic.fit(X, y, l2=0), np.c_[X, np.ones(1000)]
    information = design.T * model.predict_proba(X).astype(float).prod(1) @ design
    errors = jc.logistic.standard_errors(model, X, y)
    close([*errors.weights, errors.bias], np.sqrt(np.diag(np.linalg.inv(information))))
    close(np.diff(errors.intervals()[1]), 2 * 1.959964 * errors.bias)


@pytest.mark.interface
def test_standard_errors_of_a_softmax_are_those_of_its_centred_weights():
    X, y = rng().normal(size=(500, 1)), np.arange(500) % 3
    model, design = jc.logistic.fit(X, y, l2=0), np.c_[X, np.ones(500)]
    pairs = zip(model.predict_proba(X).astype(float), design, strict=True)
    information = sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in pairs)
    expected = np.sqrt(np.diag(np.linalg.pinv(information, 1e-5))).reshape(3, 2)
    errors = jc.logistic.standard_errors(model, X, y)
    close(np.c_[errors.weights[0], errors.bias], expected)


def test_few_raw_rows_of_many_columns_predict_new_rows_as_the_optimum_does():
    houses = pd.read_csv(outside("tables", "ames.csv"))
    price = houses.pop("SalePrice")
    X = pd.get_dummies(houses.loc[:, "MS SubClass":]).astype(float).fillna(0).to_numpy()
    y = price[:250] > price[:250].median()
    expected = peer(X[:250] - X[:250].mean(0), y).predict_proba(X - X[:250].mean(0))
    close(jc.logistic.fit(X[:250], y).predict_proba(X), expected, atol=0.02)
