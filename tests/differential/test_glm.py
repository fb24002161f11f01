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
