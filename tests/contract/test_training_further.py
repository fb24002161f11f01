"""An optimiser moves a model's parameters and nothing else, and float64 survives being stored."""

import copy
import pickle

import jax
import numpy as np
import optax
import pytest

import jaxclassic as jc
from tests.contract.subjects import for_each_model
from tests.training import assert_only_parameters_moved, trained

pytestmark = [for_each_model, pytest.mark.interface]


def test_weight_decay_moves_only_the_parameters(subject):
    X, y = subject.data()
    X = X + np.array([1.7e9, 0, -1e6, 0, 0])
    model = subject.fit(X, y)
    optimizer = optax.adamw(1e-3, weight_decay=0.3)
    after = trained(model, lambda model: subject.cost(model, X, y), optimizer, 300)
    assert_only_parameters_moved(after, model)
    assert not np.array_equal(subject.output(after, X), subject.output(model, X))


def test_a_float64_model_keeps_its_answers_where_float64_is_disabled(subject, tmp_path):
    X, y = subject.data()
    X = X + np.array([1.7e9, 0, -1e6, 0, 0])
    # Float64 leaves with a float32 fit's values, which spares the compilation of a second fit.
    model = subject.fit(X, y)
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf, float)), model)
        expected = subject.output(wide, X)
    jc.save(tmp_path / "wide", wide)
    pickled = pickle.loads(pickle.dumps(wide))
    for kept in (wide, pickled, copy.deepcopy(wide), jc.load(tmp_path / "wide")):
        np.testing.assert_array_equal(subject.output(kept, X), expected, strict=True)
