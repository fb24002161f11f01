"""A model's constants under optimisers, and under whatever else users do to a pytree."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from tests.helpers import close, compilations, rng
from tests.training import assert_only_parameters_moved, trained

pytestmark = pytest.mark.interface

X = rng().normal(size=(64, 2)) + np.array([1.7e9, -3e4])
Y = (X[:, 1] + rng(1).normal(size=64) > -3e4).astype(int)


@pytest.fixture(scope="module")
def model():
    return jc.logistic.fit(X, Y).with_threshold(0.3)


def cost(model):
    return jc.logistic.loss(model, X, Y)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adamw(1e-3),  # each step's decay is about one rounding
        optax.adamw(0.1, weight_decay=1.0),  # it decays to the least float
        optax.lion(1e-3, weight_decay=0.1),
        optax.lamb(1e-3, weight_decay=0.1),
        optax.chain(optax.add_decayed_weights(0.01), optax.sgd(0.1, momentum=0.9)),
        optax.chain(optax.add_decayed_weights(0.01), optax.adam(0.01)),
    ],
    ids=["default", "strong", "lion", "lamb", "coupled sgd", "coupled adam"],
)
def test_no_optimiser_moves_the_origin_the_threshold_or_the_status(model, optimizer):
    after = trained(model, cost, optimizer, 5000)
    assert after.threshold == np.float32(0.3)
    np.testing.assert_array_equal(after.origin.on_host(), model.origin.on_host())
    assert repr(after.info) == repr(model.info)


@given(st.floats(allow_nan=False, allow_subnormal=False, width=32), st.floats(2.0**-100, 1))
def test_any_value_is_read_exactly_after_any_decay(value, share):
    detector = dataclasses.replace(standard_normal(), log_epsilon=jnp.float32(value))
    decayed = jax.tree.map(lambda leaf: leaf * np.float32(share), detector)
    assert decayed.log_epsilon == value
    assert read_under_jit(decayed) == value


def standard_normal():
    return jc.anomaly.from_params([0.0], [1.0])


read_under_jit = jax.jit(lambda detector: detector.log_epsilon)


def test_changing_a_model_or_its_gradient_keeps_the_protection(model):
    def frozen_bias(gradient, state, params=None):
        return dataclasses.replace(gradient, intercept=0 * gradient.intercept), state

    freeze = optax.GradientTransformation(lambda _: (), frozen_bias)
    optimizer = optax.chain(freeze, optax.adamw(0.01, weight_decay=0.1))
    changed = dataclasses.replace(model, weights=2 * model.weights)
    assert_only_parameters_moved(trained(changed, cost, optimizer, 100), model)
    gradient = dataclasses.replace(jax.jit(jax.grad(cost))(changed), intercept=jnp.zeros(()))
    close(optax.tree.norm(gradient), np.linalg.norm(gradient.weights))


def test_the_mean_of_two_models_has_the_mean_of_their_constants(model):
    mean = jax.tree.map(lambda a, b: (a + b) / 2, model, model.with_threshold(0.6))
    close(mean.threshold, 0.45)


def test_constants_batch_differentiate_and_compile_nothing(model):
    cuts = np.float32([0.1, 0.7])
    assert jax.vmap(model.with_threshold)(cuts).threshold.tolist() == cuts.tolist()
    assert jax.eval_shape(jax.vmap(model.with_threshold), cuts).threshold.shape == (2,)
    cube = jax.jit(lambda model: model.threshold**3)
    close(jax.grad(jax.grad(lambda cut: cube(model.with_threshold(cut))))(0.5), 3.0)
    cube(model)
    other = jc.logistic.fit(X + 5, Y).with_threshold(0.9)
    with compilations() as seen:
        close(cube(other), 0.729)
    assert seen == []


def test_a_loaded_chain_and_a_learners_model_are_protected(tmp_path):
    fit = jc.features.chain(jc.features.standardize, jc.linear.fit)
    jc.save(tmp_path / "chain", fit(X, X[:, 0]))
    learnt = jc.online.mlp.update(jc.online.mlp.init(2, targets=1, hidden=2), X, X[:, 0]).model
    for model in (jc.load(tmp_path / "chain"), learnt):
        assert_only_parameters_moved(jax.tree.map(lambda leaf: 0.9 * leaf, model), model)


def test_a_recommender_keeps_its_means_and_its_prior():
    ratings = jc.recommend.Ratings.from_triples([0, 0, 1], [0, 1, 1], [5, 3, 4])
    model = jc.recommend.from_params([[1.0], [2]], [[0.5], [1]], ratings, item_means=[5, 3.5], l2=2)
    optimizer = optax.adamw(0.01, weight_decay=0.1)
    after = trained(model, lambda model: jc.recommend.loss(model, ratings), optimizer, 100)
    assert_only_parameters_moved(after, model)
    assert jc.recommend.loss(after, ratings) < jc.recommend.loss(model, ratings) / 10
