"""Training a fitted model further, as a user would with optax."""

import dataclasses

import jax
import numpy as np
import optax

PARAMETERS = {
    "Linear": {"weights", "intercept"},
    "GLM": {"weights", "intercept"},
    "Logistic": {"weights", "intercept"},
    "MLPClassifier": {"layers"},
    "MLPRegressor": {"layers"},
    "SVM": {"vectors", "coefficients", "plane", "intercept"},
    "KMeans": {"shifted_centers"},
    "PCA": {"components", "centre"},
    "ICA": {"unmixing", "centre"},
    "Density": {"means", "whitening", "log_heights"},
    "NeighborDetector": {"points"},
    "Recommender": {"draws"},
}
TO_ROUNDING = {"padded_history", "padded_path", "windows", "mixing", "spreads", "ties", "factor"}


def trained(model, cost, optimizer, steps):
    def step(_, carry):
        model, state = carry
        updates, state = optimizer.update(jax.grad(cost)(model), state, model)
        return optax.apply_updates(model, updates), state

    return jax.jit(lambda m: jax.lax.fori_loop(0, steps, step, (m, optimizer.init(m)))[0])(model)


def assert_only_parameters_moved(after, before, name="model"):
    if isinstance(before, jax.Array | np.ndarray):
        np.testing.assert_allclose(after, before, 1e-4 * (name in TO_ROUNDING), err_msg=name)
    elif type(before) is tuple:
        for pair in zip(after, before, strict=True):
            assert_only_parameters_moved(*pair, name)
    elif dataclasses.is_dataclass(before) or hasattr(before, "_fields"):
        fields = getattr(before, "_fields", None) or [f.name for f in dataclasses.fields(before)]
        for field in set(fields) - PARAMETERS.get(type(before).__name__, set()):
            assert_only_parameters_moved(getattr(after, field), getattr(before, field), field)
