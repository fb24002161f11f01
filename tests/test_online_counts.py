"""Online learners on wide, rare counts soon beat the constant guess."""

import numpy as np
import pytest

import jaxclassic as jc
from tests.helpers import rng

pytestmark = pytest.mark.interface


def documents(width, prior):
    """2,000 bags of 30 words to learn from and 1,000 to test on, from a Zipf law for each class."""
    r = rng(width)
    rates = r.lognormal(0, 0.7, (len(prior), width)) / np.arange(2, width + 2)[None]
    y = r.choice(len(prior), 3000, p=prior)
    X = r.multinomial(30, (rates / rates.sum(1, keepdims=True))[y]).astype(np.float32)
    return X[:2000], y[:2000], X[2000:], y[2000:]


def learnt(module, state, X, y, size):
    for start in range(0, len(X), size):
        state = module.update(state, X[start : start + size], y[start : start + size])
    return state.model


@pytest.mark.parametrize(
    ("width", "size", "prior"),
    [
        (3000, 25, [0.85, 0.15]),
        (500, 1, [0.7, 0.3]),
        (3000, 500, [0.97, 0.03]),
        (1000, 25, [0.8, 0.15, 0.05]),
    ],
)
def test_logistic_regression(width, size, prior):
    X, y, X_new, y_new = documents(width, prior)
    model = learnt(jc.online.logistic, jc.online.logistic.init(width, len(prior)), X, y, size)
    guess = -np.log(np.array(prior)[y_new]).mean()
    assert jc.metrics.log_loss(y_new, model.predict_proba(X_new)) < guess


def test_linear_regression():
    X, y, X_new, y_new = documents(3000, [0.85, 0.15])
    model = learnt(jc.online.linear, jc.online.linear.init(3000), X, 1.0 * y, 25)
    assert jc.metrics.r2(y_new, model.predict(X_new)) > 0
