import jax
import numpy as np
import optax
import pytest
import sklearn.datasets

import jaxclassic as jc
from tests.helpers import close, course, element, rng

BITS = [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_logic_gates_by_hand():
    def gate(weights, biases, X=BITS):
        return jc.mlp.from_params(weights, biases).predict(X).tolist()

    assert gate([[[20], [20]]], [[-30]]) == [0, 0, 0, 1]
    assert gate([[[20], [20]]], [[-10]]) == [0, 1, 1, 1]
    assert gate([[[-20]]], [[10]], [[0], [1]]) == [1, 0]
    assert gate([[[20, -20], [20, -20]], [[20], [20]]], [[-30, 10], [-10]]) == [1, 0, 0, 1]


@pytest.mark.parametrize("solver", ["sgd", "lbfgs"])
@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
def test_xnor_is_learned(solver, activation):
    model = jc.mlp.fit_classifier(
        BITS, [1, 0, 0, 1], hidden=8, activation=activation, solver=solver
    )
    assert model.predict(BITS).tolist() == [1, 0, 0, 1]


def test_course_ex4_supplied_weights_and_training():
    data, given = course("ex3data1.mat"), course("ex4weights.mat")
    X, y, thetas = data["X"], data["y"], [given["Theta1"], given["Theta2"]]
    model = jc.mlp.from_params(
        [t[:, 1:].T for t in thetas], [t[:, 0] for t in thetas], classes=range(1, 11)
    )
    assert (model.predict(X) == y[:, 0]).sum() == 4876
    costs = [jc.mlp.loss(model, X, y, l2) for l2 in (0, 1, 3)]
    close(costs, [0.2876291651613, 0.3837698590909, 0.5760512469501], 1e-5)
    options = {"hidden": 25, "activation": "sigmoid", "output": "sigmoid", "solver": "lbfgs"}
    with pytest.warns(jc.ConvergenceWarning):
        trained = jc.mlp.fit_classifier(X, y, l2=1, max_iter=50, **options)
    assert jc.metrics.accuracy(y, trained.predict(X)) > 0.943
    close(jc.mlp.loss(trained, X, y, 1), trained.info.objective)


@pytest.mark.numerical
def test_defaults_read_digits_and_a_pixel_that_never_varied_sways_nothing():
    X, y = sklearn.datasets.load_digits(return_X_y=True)
    model = jc.mlp.fit_classifier(X[::2], y[::2])
    assert jc.metrics.accuracy(y[1::2], model.predict(X[1::2])) > 0.95
    np.testing.assert_array_equal(model.predict(X + 1e6 * (np.arange(64) == 0)), model.predict(X))


def curve():
    x = rng().uniform(-3, 3, (500, 1))
    return 1.7e9 + 1e3 * x, np.c_[1e6 + 1e4 * np.sin(x), 1e-6 * x**2]


@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs", "hidden": (8, 8)}])
def test_a_regressor_needs_no_scaling_of_inputs_or_targets(options):
    X, y = curve()
    assert jc.metrics.r2(y, jc.mlp.fit_regressor(X, y, **options).predict(X)) > 0.99


def test_full_batches_across_devices_and_with_weights_are_exact():
    (X, y), weight = curve(), rng().integers(3, size=500)
    options = {"hidden": 4, "activation": "tanh", "epochs": 20, "batch_size": 4096, "l2": 5.0}
    options |= {"optimizer": optax.sgd, "learning_rate": 0.1}
    spread = jc.mlp.fit_regressor(X, y, sample_weight=weight, devices=jax.devices(), **options)
    repeated = jc.mlp.fit_regressor(np.repeat(X, weight, 0), np.repeat(y, weight, 0), **options)
    close(spread.layers[0].weights, repeated.layers[0].weights)


def test_early_stopping_keeps_a_network_from_learning_noise():
    X, y = rng().normal(size=(400, 20)), rng(1).integers(2, size=400)
    assert jc.mlp.loss(jc.mlp.fit_classifier(X, y, epochs=300), X, y) < 0.1
    assert jc.mlp.loss(jc.mlp.fit_classifier(X, y, early_stopping=0.25), X, y) > 0.55


def test_an_ensemble_is_a_vmap_over_keys():
    X, y = jc.datasets.load_iris()
    ensemble = jax.vmap(lambda key: jc.mlp.fit_classifier(X, y, epochs=20, key=key))(np.arange(3))
    alone = jc.mlp.fit_classifier(X, y, epochs=20, key=2).predict_proba(X)
    close(element(ensemble, 2).predict_proba(X), alone, 0, 1e-4)
    assert np.abs(element(ensemble, 0).predict_proba(X) - alone).max() > 0.01


def test_mistakes_are_named():
    X, y = curve()
    with pytest.raises(jc.DivergenceError, match="learning_rate=50"):
        jc.mlp.fit_regressor(X, y, optimizer=optax.sgd, learning_rate=50, epochs=3)
    with pytest.raises(jc.InputError, match="not optax.adam"):
        jc.mlp.fit_regressor(X, y, optimizer=optax.adam(0.1))
    with pytest.raises(jc.InputError, match="Drop epochs"):
        jc.mlp.fit_regressor(X, y, solver="lbfgs", epochs=3)
    with pytest.raises(jc.TracingError, match="cannot be differentiated"):
        jax.grad(lambda l2: jc.mlp.fit_regressor(X, y, l2=l2, epochs=1).predict(X).sum())(1.0)
    with pytest.raises(jc.InputError, match="Layer 1"):
        jc.mlp.from_params([np.ones((2, 3)), np.ones((1, 3))], [np.ones(3), np.ones(3)])
