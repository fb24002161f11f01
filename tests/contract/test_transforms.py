"""Purity, weights, autodiff, devices, precision and size, for every model."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxclassic as jc
from tests.contract.subjects import ROWS, for_each_model
from tests.helpers import assert_lowers_at_full_precision, compilations, compiled_for, element

pytestmark = for_each_model


def test_a_model_is_a_frozen_pytree_of_floats_and_a_call_repeats(subject):
    X, y = subject.data()
    model = subject.fit(X, y)
    assert all(isinstance(x, jax.Array) and x.dtype == np.float32 for x in jax.tree.leaves(model))
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.info = None
    assert model.info.status == jc.Status.CONVERGED
    assert len(model.info.history) == model.info.n_iter + 1
    assert "CONVERGED" in repr(model) and len(repr(model)) < 200
    jax.tree.map(np.testing.assert_array_equal, model, subject.fit(X, y))


def test_new_data_and_settings_compile_nothing(subject):
    X, y = subject.data()
    subject.output(subject.fit(X, y), X)
    with compilations() as seen:
        setting = subject.with_setting(subject.setting and subject.setting[2])
        model = subject.fit(X[:190] + 1, y[:190], sample_weight=np.full(190, 2), **setting)
        if "one prediction program" not in subject.exempt:
            subject.output(model, X[:150])
    assert seen == []


def test_weight_zero_drops_a_row_and_weight_two_repeats_it(subject):
    subject.require("weights")
    X, y = subject.data()
    weight = np.random.default_rng(1).integers(3, size=ROWS)
    repeated = subject.fit(np.repeat(X, weight, 0), np.repeat(y, weight))
    spoiled = np.where(weight[:, None] == 0, np.nan, X)
    subject.agree(subject.fit(spoiled, y, sample_weight=weight), repeated, X)


def test_jit_and_vmap_agree_with_eager_and_failed_fits_are_nan(subject):
    X, y = subject.data()
    _, usual, other = subject.setting or (None, 0.0, 0.0)
    Xs, weights = np.stack([X, X[:, ::-1], X, X]), np.ones((4, ROWS), np.float32)
    Xs[2, 5, 1], weights[3, 0] = np.nan, -1

    def fit(X, y, weight, value):
        return subject.fit(X, y, sample_weight=weight, **subject.with_setting(value))

    values = np.float32([usual, other, usual, usual])
    models = jax.jit(jax.vmap(fit, (0, None, 0, 0)))(Xs, y, weights, values)
    for index in (0, 1):
        subject.agree(element(models, index), fit(Xs[index], y, None, values[index]), X)
    assert models.info.status.tolist() == [0, 0, jc.Status.NOT_FINITE, jc.Status.BAD_WEIGHTS]
    assert np.isnan(jax.jit(subject.output)(element(models, 2), X)).all()
    with pytest.raises(jc.InputError, match=r"1 of 4 fits \(at index 2\).*NaN"):
        jc.check(models)
    with pytest.raises(jc.InputError, match="batch of models"):
        subject.output(models, X)


def test_four_devices_agree_with_one(subject):
    subject.require("devices")
    X, y = subject.data()
    spread = subject.fit(X, y, devices=jax.devices())
    subject.require("same on devices")
    subject.agree(spread, subject.fit(X, y), X)


def test_devices_are_refused_under_a_trace(subject):
    subject.require("devices")
    X, y = subject.data()
    with pytest.raises(jc.TracingError, match="axis_name"):
        jax.jit(lambda: subject.fit(X, y, devices=jax.devices()))()


@pytest.mark.parametrize("check_vma", [True, False])
def test_axis_name_inside_shard_map_agrees_with_one_device(subject, check_vma):
    subject.require("devices")
    X, y = subject.data(204)
    sharded = jax.shard_map(
        lambda X, y: subject.fit(X, y, axis_name="rows"),
        mesh=jax.sharding.Mesh(np.array(jax.devices()), ("rows",)),
        in_specs=P("rows"),
        out_specs=P(),
        check_vma=check_vma,
    )
    model = jax.device_get(jax.jit(sharded)(X, y))
    assert model.info.converged
    subject.require("same on devices")
    subject.agree(model, subject.fit(X, y), X)


def test_the_loss_has_the_gradient_of_central_differences(subject):
    subject.require("loss")
    X, y = subject.data()
    model = dataclasses.replace(subject.fit(X, y), info=None)
    # Just off the training rows, since a distance has no derivative at 0.
    cost = jax.jit(lambda model: subject.cost(model, X[:50] + 0.001, y[:50]))
    assert jc.optimize.check_gradients(cost, model, max_directions=3)
    assert any(leaf.any() for leaf in jax.tree.leaves(jax.grad(cost)(model)))


def test_the_fit_is_differentiable_in_its_data_and_settings(subject):
    subject.require("differentiable")
    X, y = subject.data()
    probe = np.random.default_rng(2).normal(size=subject.output(subject.fit(X, y), X).shape)

    def outcome(given):
        setting = subject.with_setting(given["setting"]) if "setting" in given else {}
        model = subject.fit(given["X"], y, sample_weight=given["weight"], **setting)
        return (subject.output(model, X) * probe).sum()

    given = {"X": X, "weight": np.ones(ROWS)}
    given |= {"setting": subject.setting[1]} if subject.setting and subject.setting[1] else {}
    both = jax.jit(jax.value_and_grad(outcome))
    assert jc.optimize.check_gradients(
        lambda given: both(given)[0], given, lambda given: both(given)[1], max_directions=2
    )


def test_programs_for_accelerators_state_their_precision(subject):
    X, y = subject.data()

    def fit_and_use(X, y):
        model = subject.fit(X, y)
        cost = 0 if "loss" in subject.exempt else subject.cost(model, X, y)
        return subject.output(model, X).sum() + cost

    differentiable = "differentiable" not in subject.exempt
    whole = jax.grad(fit_and_use) if differentiable else fit_and_use
    with jc.tuned_for("gpu"):
        assert_lowers_at_full_precision(whole, X, y)


def test_a_progress_bar_changes_nothing(subject, capsys):
    subject.require("progress")
    X, y = subject.data()
    watched = subject.fit(X, y, progress=True)
    assert "objective=" in capsys.readouterr().err
    subject.agree(watched, subject.fit(X, y), X)


@pytest.mark.numerical
def test_memory_is_one_copy_and_bounded_blocks(subject):
    subject.require("size")
    m, d = 2**21, 32

    def fit(X, y):
        return subject.fit(
            X, y if subject.target in ("numbers", "amounts") else y.astype(jnp.int32)
        )

    program = compiled_for(fit, (m, d), (m,))
    assert program.memory_analysis().temp_size_in_bytes < 2 * (4 * m * d)
    # The rows' weights are a constant. More would be the compiler's own slow work on them.
    constants = re.findall(r"= (\w+)\[([\d,]+)\]\S* constant\(", program.as_text())
    long = {
        (kind, shape) for kind, shape in constants if np.prod(np.int64(shape.split(","))) > 2**12
    }
    assert long <= {("f32", str(m))}
