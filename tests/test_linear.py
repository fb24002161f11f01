import re

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import jaxclassic as jc
from tests.helpers import close, course, element, f32, outside, rng


def ridge(X, y, l2):
    model = Ridge(l2, solver="svd").fit(X, y)
    return model.coef_.T, model.intercept_


def test_course_ex1_one_feature():
    X, y = course("ex1data1.txt")
    close(jc.linear.loss(jc.linear.from_params([0.0]), X, y), 32.0727338775, 1e-6)
    close(jc.linear.loss(jc.linear.from_params([2.0], -1), X, y), 54.2424550820, 1e-6)
    with pytest.warns(jc.ConvergenceWarning):
        model = jc.linear.fit(X, y, solver="gd", scale=False, learning_rate=0.01, max_iter=1500)
    close([model.bias, *model.weights], [-3.6302914394, 1.1663623503], 1e-5)
    close(model.info.history[np.array([0, -1])], [32.0727338775, 4.4833882566], 1e-5)
    close(model.predict([[3.5], [7]]), [0.45197678677, 4.53424501294])
    best = jc.linear.fit(X, y)
    close([best.bias, *best.weights, best.info.objective], [-3.8957809, 1.1930336, 4.4769714], 1e-5)


@pytest.mark.parametrize("solver", ["direct", "gd"])
def test_course_ex1_houses(solver):
    model = jc.linear.fit(*course("ex1data2.txt"), solver=solver)
    close([model.bias, *model.weights], [89597.9095428, 139.2106740, -8738.0191123], 2e-4)
    close(model.predict([[1650, 3]]), 293081.4643349, 1e-5)


def test_course_ex5_cost_and_line():
    data = course("ex5data1.mat")
    cost, slope = jax.value_and_grad(jc.linear.loss)(
        jc.linear.from_params([1.0], 1), data["X"], data["y"], 1.0
    )
    close([cost, slope.intercept, *slope.weights], [303.99319222, -15.30301567, 598.25074417], 1e-5)
    model = jc.linear.fit(data["X"], data["y"])
    close([model.bias, *model.weights], [13.0879035109, 0.3677792297], 1e-5)


def nist(name):
    lines = outside("nist", f"{name}.dat").read_text().splitlines()
    certified = np.array([line.split()[1:] for line in lines[30:60] if re.match(r"\s+B\d", line)])
    y, *x = np.loadtxt(lines[60:]).T
    X = np.transpose(x if len(x) > 1 else [x[0] ** p for p in range(1, len(certified))])
    return X, y, *certified.astype(float).T


def digits(found, certified):
    return -np.log10(np.maximum(np.abs(found / certified - 1).max(), 1e-15))


@pytest.mark.parametrize(
    "name", ["Norris", "Pontius", "Longley", "Filip", *(f"Wampler{i}" for i in range(1, 6))]
)
def test_nist_to_within_a_digit_of_lapacks_qr(name):
    X, y, coefficients, errors = nist(name)
    ours, lapack = [], []
    with jax.enable_x64(True):
        # The last digit of either is luck, which the order of the rows and the CPU decide.
        for order in (rng(seed).permutation(len(y)) for seed in range(15)):
            Q, R = scipy.linalg.qr(np.c_[np.ones(len(X)), X[order]], mode="economic")
            lapack.append(digits(scipy.linalg.solve_triangular(R, Q.T @ y[order]), coefficients))
            model = jc.linear.fit(X[order], y[order])
            ours.append(digits(np.r_[model.bias, model.weights], coefficients))
        assert np.median(ours) > np.median(lapack) - 1
        found = jc.linear.standard_errors(model, X, y)
        close(np.r_[found.bias, found.weights], errors, 1e-6, 1e-9 * (not errors.any()))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_polynomial_beyond_float32_names_float64(dtype):
    x = np.linspace(-9, -3, 82)
    with pytest.raises(jc.NumericalError, match="float64"):
        jc.linear.fit(np.vander(x, 11)[:, :-1].astype(dtype), np.sin(x))


def test_a_difference_that_float32_cannot_see_is_not_dropped_in_silence():
    z, e = rng().normal(size=(2, 1000))
    with pytest.raises(jc.NumericalError, match=r"column 0, column 1 are nearly.*float64"):
        jc.linear.fit(np.c_[z, z + 1e-9 * e], e)


def test_timestamps_as_feature_and_as_target():
    t = 1_700_000_000 + np.arange(60)
    model = jc.linear.fit(t[:, None], 0.5 * np.arange(60))
    close(model.predict(t[:, None] + 60), 0.5 * np.arange(60, 120), 1e-6)
    close(jc.linear.fit(np.arange(60)[:, None], t).weights, 1, 1e-6)


@given(st.integers(0, 99), st.integers(-15, 15), st.integers(-15, 15), st.integers(-10, 10))
def test_units_decide_nothing(seed, a, b, c):
    Z, units = rng(seed).normal(size=(1000, 2)), np.array([10.0**a, 10.0**b])
    close(jc.linear.fit(Z * units, Z @ [1, -2] * 10.0**c).weights * units / 10.0**c, [1, -2], 1e-5)


@pytest.mark.parametrize(("gap", "weights"), [(1e-2, [100, -100]), (3e-4, [3, -2])])
def test_nearly_collinear_columns(gap, weights):
    z, e = rng().normal(size=(2, 1000))
    X = np.c_[z, z + gap * e]
    close(jc.linear.fit(X, X @ weights).weights, weights, 2e-4)


@pytest.mark.parametrize("l2", [0.0, 1e-6, 1.0])
def test_dependent_columns_get_the_least_norm(l2):
    g, (z, e) = np.arange(90) % 3, rng().normal(size=(2, 90))
    X = np.c_[np.eye(3)[g], z, 1e5 * e, 2e5 * e, np.full(90, 19.99)]
    y = np.array([1, 2, 6])[g] + 2 * z + 5 * e
    model, shrunk = jc.linear.fit(X, y, l2=l2), ridge(X[:, :5] * [1, 1, 1, 1, 5**0.5], y, l2)
    close(
        model.weights,
        [*shrunk[0][:4], *shrunk[0][4] * np.array([1, 2]) / 5**0.5, 0]
        if l2
        else [-2, -1, 3, 2, 1e-5, 2e-5, 0],
    )
    close(model.bias, shrunk[1] if l2 else 3)


@pytest.mark.parametrize("d", [60, 3000])
@pytest.mark.parametrize("l2", [0.0, 3.0])
def test_more_features_than_rows(d, l2):
    X, y = rng().normal(size=(30, d)) * np.r_[1e3, np.ones(d - 1)], rng(1).normal(size=(30, 2))
    X[1] = X[0]
    centred = X - X.mean(0)
    expected = ridge(X, y, l2)[0] if l2 else np.linalg.pinv(centred, 1e-12) @ (y - y.mean(0))
    close(jc.linear.fit(X, y, l2=l2).weights, expected, 0, 1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_wide_rows_that_nearly_depend_on_each_other(platform):
    fit = jax.jit(lambda X, y, l2: jc.linear.fit(X, y, l2=l2).weights)
    near, late = rng().normal(size=(2, 60, 300))
    near[1] = near[0] + 1e-3 * near[1]
    late[:, :5] *= 1e6 * (np.arange(60) >= 20)[:, None]
    low_rank = rng().integers(-3, 4, (60, 12)) @ rng(1).integers(-3, 4, (12, 300))
    y = rng(2).normal(size=60)
    for X in (near, late, low_rank):
        X = X.astype(np.float32).astype(float)
        U, s, Vt = np.linalg.svd(X - X.mean(0), full_matrices=False)
        for l2 in (0.0, 0.01):
            expected = Vt.T * np.where(s > 1e-6, s / (s**2 + l2), 0) @ U.T @ (y - y.mean())
            with jc.tuned_for(platform):
                close(fit(X, y, l2), expected, 0, 1e-3 * np.abs(expected).max())


@pytest.mark.interface
def test_a_wide_fit_is_differentiable():
    X, y = rng().normal(size=(20, 300)), rng(1).normal(size=20)
    both = jax.jit(jax.value_and_grad(lambda X: jc.linear.fit(X, y, l2=5.0).weights[0]))
    assert jc.optimize.check_gradients(lambda X: both(X)[0], X, lambda X: both(X)[1])


@pytest.mark.interface
def test_a_path_is_each_penaltys_fit():
    X = rng().normal(size=(200, 4)) @ np.triu(np.ones((4, 4))) * [1e-3, 1, 1e3, 1] + 50
    y, penalties = X @ [1e3, 1, 1e-3, 0] + rng(1).normal(size=200), np.r_[0, np.logspace(-4, 5, 10)]
    models = jc.linear.path(X, y, penalties)
    for index, l2 in enumerate(penalties):
        weights, bias = ridge(X, y, l2)
        close(models.weights[index] * X.std(0), weights * X.std(0), 0, 2e-5)
        close(element(models, index).predict(X), X @ weights + bias, 1e-6)


def test_standard_errors_and_intervals_are_the_textbooks():
    x = rng().normal(5, 2, 30)
    y = x + rng(1).normal(size=30)
    expected, model = scipy.stats.linregress(x, y), jc.linear.fit(x[:, None], y)
    errors = jc.linear.standard_errors(model, x[:, None], y)
    close([*errors.weights, errors.bias], [expected.stderr, expected.intercept_stderr])
    close(
        errors.intervals(0.9)[0][0],
        scipy.stats.t.interval(0.9, 28, expected.slope, expected.stderr),
    )
    with pytest.raises(jc.InputError, match="not at the optimum"):
        jc.linear.standard_errors(model, x[:, None], 2 * y)


@pytest.mark.interface
def test_weights_that_the_data_leave_open_have_infinite_errors():
    g, z = np.arange(90) % 2, rng().normal(size=90)
    X, y = np.c_[g, 1 - g, z], g + z + rng(1).normal(size=90)
    errors = jc.linear.standard_errors(jc.linear.fit(X, y), X, y)
    reduced = jc.linear.standard_errors(jc.linear.fit(X[:, 1:], y), X[:, 1:], y)
    close([*errors.weights, errors.bias], [np.inf, np.inf, reduced.weights[1], np.inf])


@pytest.mark.interface
def test_a_bad_target_is_named():
    X = rng().normal(size=(4, 1)).astype(f32)
    with pytest.raises(jc.InputError, match=r"y holds a NaN.*row 2"):
        jc.linear.fit(X, [1, 2, np.nan, 4])
    with pytest.raises(jc.InputError, match="y holds text"):
        jc.linear.fit(X, list("abcd"))
    with pytest.raises(jc.InputError, match="4 columns, but the model has 1"):
        jc.linear.loss(jc.linear.from_params([1.0]), X, np.ones((4, 4)))
