"""What was fitted in float64 gives the same answers where float64 is disabled."""

import copy
import io
import pickle

import jax
import joblib
import numpy as np
import pytest

import jaxclassic as jc
from tests.helpers import close, rng

pytestmark = pytest.mark.interface

TIMES = 1.7e9 + rng().uniform(0, 60, (32, 1))
Y = 0.5 * (TIMES[:, 0] - 1.7e9)


def through_joblib(model, _):
    joblib.dump(model, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


def through_a_file(model, folder):
    jc.save(folder / "model", model)
    return jc.load(folder / "model")


for_each_copy = pytest.mark.parametrize(
    "copied",
    [
        lambda model, _: model,
        lambda model, _: pickle.loads(pickle.dumps(model)),
        lambda model, _: copy.deepcopy(model),
        lambda model, _: copy.copy(model),
        through_joblib,
        through_a_file,
    ],
    ids=["itself", "pickle", "deepcopy", "copy", "joblib", "file"],
)


@for_each_copy
def test_a_line_through_timestamps_keeps_its_digits(copied, tmp_path):
    with jax.enable_x64(True):
        model = jc.linear.fit(TIMES, Y)
    model = copied(model, tmp_path)
    close(model.predict(TIMES), Y, 1e-12)
    close(model.bias, -0.85e9, 1e-12)
    assert float(jc.linear.loss(model, TIMES, Y)) < 1e-20


@for_each_copy
def test_a_chain_whose_terms_cancel_keeps_its_digits(copied, tmp_path):
    x = TIMES - 1.7e9 + 1e4
    with jax.enable_x64(True):
        model = jc.features.chain(jc.features.polynomial, jc.linear.fit)(x, Y**2)
    close(copied(model, tmp_path).predict(x), Y**2, 0, 1e-6)


@for_each_copy
def test_a_learner_goes_on_in_float64(copied, tmp_path):
    with jax.enable_x64(True):
        state = jc.online.pca.update(jc.online.pca.init(1), TIMES[:16])
    model = jc.online.pca.update(copied(state, tmp_path), TIMES[16:]).model
    close(model.mean, TIMES.mean(0), 1e-14)
    close(model.variances, TIMES.var(0), 1e-6)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype float64")  # JAX says that it rounds
def test_a_float32_program_keeps_the_origins_digits():
    with jax.enable_x64(True):
        model = jc.linear.fit(TIMES, Y)
    close(jax.jit(lambda model: model.predict(TIMES))(model), Y, 0, 1e-4)
    close(jax.jit(lambda: model.predict(TIMES))(), Y, 0, 1e-4)
    slope = jax.jit(jax.grad(lambda model: jc.linear.loss(model, TIMES, Y + 1)))(model).intercept
    assert np.isclose(float(slope), -1, 1e-4)
