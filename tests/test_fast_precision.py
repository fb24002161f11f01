"""`precision="fast"` gives the answer of full precision, and no warning, when products round."""

import jax
import numpy as np
import pytest
import sklearn.cluster

import jaxclassic as jc
from tests.differential import reference
from tests.helpers import close, rng, same_partition
from tests.rounded_products import tf32_products

pytestmark = pytest.mark.interface

# No other test has this shape, so no program is compiled before the rounding is in place.
X = rng().normal(size=(1100, 11)) @ np.triu(np.ones((11, 11))) + 3
Y = (X @ rng(1).normal(size=(11, 3)) / 3 + rng(2).gumbel(size=(1100, 3))).argmax(1)


def rounding(fit, *args, **options):
    with tf32_products() as rounded:
        model = fit(*args, precision="fast", **options)
    assert rounded
    return model


def test_the_emulation_rounds_fast_products_alone():
    def square(precision):
        return jax.jit(lambda x: jax.numpy.dot(x, x, precision=precision))(np.float32([1 + 2**-12]))

    with tf32_products():
        close([square("high"), square("highest")], [1, (1 + 2**-12) ** 2], 1e-6)


@pytest.mark.parametrize(
    ("solver", "tol"), [("lbfgs", 2e-4), ("newton", 2e-4), ("gd", 1e-3), ("sgd", 0.08)]
)
def test_logistic_regression_reaches_the_optimum(solver, tol):
    model = rounding(jc.logistic.fit, X, Y, solver=solver)
    close(model.predict_proba(X), reference.logistic(X, Y, 1.0)[1], 0, tol)


def test_kmeans_finds_the_clusters_and_their_inertia():
    rows = 20 * rng(3).normal(size=(5, 11)).repeat(220, 0) + X
    expected = sklearn.cluster.KMeans(5, n_init=5, random_state=0).fit(rows)
    model = rounding(jc.kmeans.fit, rows, 5)
    assert same_partition(model.predict(rows), expected.labels_)
    close(model.distortion * len(rows), expected.inertia_)


@pytest.mark.parametrize("solver", ["sgd", "lbfgs"])
def test_a_network_fits_a_linear_rule_at_least_as_well_as_its_own_model(solver):
    model = rounding(jc.mlp.fit_classifier, X, Y, hidden=8, solver=solver)
    linear = -np.log(reference.logistic(X, Y, 1.0)[1][np.arange(len(Y)), Y]).mean()
    assert jc.metrics.log_loss(Y, model.predict_proba(X)) < 1.01 * linear
