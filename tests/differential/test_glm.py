"""No lasso, family or sparse fit of an awkward table reports success at a wrong answer."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit

import jaxclassic as jc
from tests.differential import reference
from tests.differential.awkward import Tally, cases
from tests.differential.test_regression import agree, in_long_runs, penalty

pytestmark = pytest.mark.interface


def least_squares(case, X, l1, l2):
    expected = reference.penalised(case.X, lambda z: (z - case.y, 1 + 0 * z), l1, l2)
    return jc.linear.fit(X, case.y, l1=l1, l2=l2).predict(X), expected


def logistic(case, X, l1, l2):
    def derivatives(z):
        return np.where(case.binary, -expit(-z), expit(z)), expit(z) * expit(-z)

    found = jc.logistic.fit(X, case.binary, l1=l1, l2=l2).predict_proba(X)[:, 1]
    return found, expit(reference.penalised(case.X, derivatives, l1, l2))


def poisson(case, X, l1, l2):
    y = np.random.default_rng(case.seed).poisson(np.exp(np.tanh(case.y / 3) * 2))
    scores = reference.penalised(case.X, lambda z: (np.exp(z) - y, np.exp(z)), l1, l2)
    return jc.glm.fit(X, y, l1=l1, l2=l2).predict(X), np.exp(scores)


def huber(case, X, l1, l2):
    """At the scale that the fit found. A far row's own score is left out, as it is arbitrary."""
    y = case.y + 1e4 * (np.arange(len(case.y)) % 20 == 0)
    model = jc.glm.fit(X, y, family="huber", l1=l1, l2=l2)
    scale = float(model.family.scale)

    def derivatives(z):
        inside = np.abs(z - y) < 1.35 * scale
        return np.clip((z - y) / scale, -1.35, 1.35), np.where(inside, 1, 1e-9) / scale

    scores = reference.penalised(case.X, derivatives, l1, l2)
    return np.where(np.abs(scores - case.y) < 20, model.predict(X), scores), scores


@pytest.mark.parametrize(
    ("fitted", "l1", "sparse"),
    [
        (least_squares, 3.0, False),
        (logistic, 3.0, False),
        (poisson, 0.0, False),
        (huber, 0.0, False),
        (least_squares, 0.0, True),
        (logistic, 3.0, True),
        in_long_runs(logistic, 0.0, True),
        in_long_runs(least_squares, 3.0, True),
        in_long_runs(poisson, 3.0, False),
        in_long_runs(poisson, 0.0, True),
        in_long_runs(huber, 3.0, False),
    ],
)
def test_the_predictions_are_those_of_the_optimum(fitted, l1, sparse):
    def is_right(case):
        empty = scipy.sparse.csr_array((len(case.X), 4100))
        X = scipy.sparse.hstack([case.X, empty]) if sparse else case.X
        return agree(*fitted(case, X, l1, penalty(case)), 5e-3, case)

    tally = Tally()
    for case in cases(36):
        tally.judge(case, lambda case=case: is_right(case))
    tally.assert_none_wrong(0.75)


def with_a_code(code, indicator):
    """Sparse rows whose first column has a code where it is missing, and their targets."""
    r = np.random.default_rng(0)
    X = r.normal(size=(512, 6)).astype(np.float32).astype(float)
    y, missing = X.sum(1) + r.normal(size=512), r.random(512) < 0.4
    X[missing, 0] = code
    X[:, 4:] = {
        "none": X[:, 4:],
        "missing": np.c_[X[:, 4], missing],
        "present": np.c_[X[:, 4], ~missing],
        "two reasons": np.c_[missing & (X[:, 4] > 0), missing & (X[:, 4] <= 0)],
        "the same code": np.c_[X[:, 4], np.where(missing, code, X[:, 5])],
    }[indicator]
    return X, scipy.sparse.hstack([X, scipy.sparse.csr_array((512, 4100))]), y


@pytest.mark.parametrize("indicator", ["missing", "present", "two reasons", "the same code"])
@pytest.mark.parametrize("code", [-99999, 1e6, 99999999])
def test_a_sparse_fit_says_when_a_code_and_its_indicator_hide_a_column(code, indicator):
    _, X, y = with_a_code(code, indicator)
    with pytest.warns(jc.ConvergenceWarning, match="99999999"):
        assert jc.linear.fit(X, y).info.status == jc.Status.UNCONFIRMED


@pytest.mark.parametrize(
    ("code", "indicator", "l2"), [(1e6, "none", 0), (1e6, "missing", 1), (-9999, "missing", 0)]
)
def test_a_sparse_fit_is_right_and_silent_when_a_code_hides_nothing(code, indicator, l2):
    dense, X, y = with_a_code(code, indicator)
    model = jc.linear.fit(X, y, l2=l2)
    assert model.info.converged
    np.testing.assert_allclose(model.predict(X), reference.ridge(dense, y, l2)[1], atol=0.01)
