"""No fit on an awkward table reports success at a wrong answer."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclassic as jc
from tests.differential import reference
from tests.differential.awkward import Tally, cases, make

pytestmark = pytest.mark.interface


def in_long_runs(*values):
    """Each combination compiles for seconds, so CI keeps one of each solver and of each model."""
    quick = "JAXCLASSIC_CASES" not in os.environ
    return pytest.param(
        *values, marks=pytest.mark.skipif(quick, reason="JAXCLASSIC_CASES is not set")
    )


def penalty(case):
    return [1.0, 0.0, 1.0, 0.01, 1.0][case.seed % 5]


def agree(found, expected, tol, case):
    """In the root mean square over the rows. For a row of codes alone, a score is all rounding."""
    return np.sqrt(np.mean(np.square(found - expected)[~case.far.all(1)])) < tol


@pytest.mark.parametrize(
    ("solver", "tol", "least_right"), [("direct", 0.01, 0.85), ("gd", 0.01, 0.8), ("sgd", 0.2, 0.8)]
)
def test_linear_regression(solver, tol, least_right):
    def is_right(case, l2):
        y = case.y.copy()
        if case.seed % 7 == 0:  # the code is in the target too
            y[case.far[:, 0]] = case.X[case.far[:, 0], 0]
        y = y.astype(np.float32).astype(float)
        model = jc.linear.fit(case.X, y, l2=l2, solver=solver)
        expected = reference.ridge(case.X, y, l2)[1]
        found = np.where(np.abs(y - case.y) < 1, model.predict(case.X), expected)
        return agree(found, expected, tol * np.std(y - expected), case)

    tally = Tally()
    for case in cases(48):
        tally.judge(case, lambda case=case: is_right(case, penalty(case)))
    tally.assert_none_wrong(least_right)


@pytest.mark.parametrize(
    ("kind", "solver", "tol", "least_right"),
    [
        ("binary", "newton", 2e-3, 0.85),
        in_long_runs("softmax", "newton", 2e-3, 0.8),
        in_long_runs("binary", "lbfgs", 2e-3, 0.85),
        ("softmax", "lbfgs", 2e-3, 0.8),
        in_long_runs("one_vs_all", "newton", 2e-3, 0.8),
        ("binary", "gd", 2e-3, 0.5),
        ("binary", "sgd", 0.04, 0.5),
    ],
)
def test_logistic_regression(kind, solver, tol, least_right):
    def is_right(case, l2):
        y = np.unique(case.binary if kind == "binary" else case.classes, return_inverse=True)[1]
        multiclass = "softmax" if kind == "binary" else kind
        model = jc.logistic.fit(case.X, y, l2=l2, solver=solver, multiclass=multiclass)
        if kind == "one_vs_all" and y.max() > 1:
            each = np.transpose(
                [reference.logistic(case.X, 1 * (y == c), l2)[1][:, 1] for c in range(3)]
            )
            return agree(
                np.asarray(jax.nn.sigmoid(model.decision_function(case.X))), each, tol, case
            )
        return agree(model.predict_proba(case.X), reference.logistic(case.X, y, l2)[1], tol, case)

    tally = Tally()
    for case in cases(48 if solver != "gd" else 24):
        tally.judge(case, lambda case=case: is_right(case, penalty(case)))
    tally.assert_none_wrong(least_right)


@pytest.mark.parametrize("seed", [20437, 21457, 22348, 23029])
def test_sgd_that_stops_short_on_nearly_separable_classes_says_so(seed):
    case = make(seed)
    with pytest.warns(jc.ConvergenceWarning, match="nearly separable"):
        jc.logistic.fit(case.X, case.binary, l2=penalty(case), solver="sgd")


def squared_error(params, x, y):
    return jnp.square(x @ params["w"] + params["b"] - y) / 2


@pytest.mark.parametrize(("solver", "least_right"), [("lbfgs", 0.7), in_long_runs("newton", 0.7)])
def test_minimize_on_the_raw_columns(solver, least_right):
    def is_right(case):
        X = case.X
        start = {"w": np.zeros(X.shape[1]), "b": 0.0}
        found = jc.optimize.minimize(squared_error, start, (X, case.y), solver=solver).params
        fitted = X @ np.asarray(found["w"], float) + float(found["b"])
        return agree(fitted, reference.ridge(X, case.y, 0.0)[1], 0.02, case)

    tally = Tally()
    for case in cases(48):
        tally.judge(case, lambda case=case: is_right(case))
    tally.assert_none_wrong(least_right)
