"""No code or heavy tail lets a network report success at a useless fit."""

import jax
import numpy as np
import pytest

import jaxclassic as jc
from tests.helpers import rng

pytestmark = pytest.mark.interface

X = rng().normal(size=(1000, 3))
SIGNAL = 2 * X[:, 0] + np.abs(X[:, 1])
Y = SIGNAL + 0.1 * rng(1).normal(size=1000)
CHANCE = rng(2).random(1000)


def coded(code, share):
    """The rows with a code in the column that matters most, and which of them are ordinary."""
    ordinary = np.quantile(CHANCE, share) < CHANCE
    return np.c_[np.where(ordinary, X[:, 0], code), X[:, 1:]], ordinary


SPOILED = {
    "one 99999999": coded(99999999, 0),
    "one -9999": coded(-9999, 0),
    "a tenth": coded(-9999, 0.1),
    "most": coded(99999999, 0.7),
    "heavy tail": (np.c_[np.exp(3 * X[:, 0]), X[:, 1:]], X[:, 0] > -1),
}


@pytest.mark.parametrize("kind", SPOILED)
def test_far_inputs_leave_the_ordinary_rows_learnt(kind):
    rows, ordinary = SPOILED[kind]
    # The same information, with no value far enough to matter.
    mild = np.c_[np.where(ordinary, X[:, 0], -5), X[:, 1:]]
    found, best = (
        jc.metrics.r2(Y[ordinary], jc.mlp.fit_regressor(each, Y, hidden=16).predict(each[ordinary]))
        for each in (rows, mild)
    )
    assert found > best - 0.06 > 0.8
    predicted = jc.mlp.fit_classifier(rows, Y > 0.8, hidden=16).predict(rows)
    assert (predicted == (Y > 0.8))[ordinary].mean() > 0.9


def test_far_inputs_that_explain_far_targets_keep_their_size():
    rows = np.exp(2 * X)
    y = rows @ [1.0, 2.0, 0.0]
    assert jc.metrics.r2(y, jc.mlp.fit_regressor(rows, y, hidden=16).predict(rows)) > 0.99


@pytest.mark.parametrize("share", [0.3, 0.06])
def test_measurements_beside_one_tight_cluster_stay_apart(share):
    group = np.where(share > CHANCE, 1 + (X[:, 1] > 0), 0)
    rows = np.c_[10 * group + 0.01 * X[:, 0], X[:, 2], rng(3).normal(size=1000)]
    predicted = jc.mlp.fit_regressor(rows, group, hidden=16).predict(rows)
    assert jc.metrics.r2(group, predicted) > 0.9


@pytest.mark.parametrize(("code", "share"), [(99999999, 0), (-9999, 0), (-9999, 0.3)])
def test_a_code_among_the_targets_is_reported(code, share):
    with pytest.warns(jc.DataWarning, match="far values of y"):
        model = jc.mlp.fit_regressor(X, np.where(coded(code, share)[1], Y, code), hidden=16)
    assert not model.info.converged


def test_weights_that_leave_one_class_fail_their_lane():
    def fit(weight):
        return jc.mlp.fit_classifier(X, Y > 0, sample_weight=weight, hidden=2, epochs=1)

    models = jax.vmap(fit)(np.float32([np.ones(1000), Y > 0]))
    with pytest.raises(jc.InputError, match=r"at index 1\).*one class"):
        jc.check(models)
