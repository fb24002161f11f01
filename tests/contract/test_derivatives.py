"""A derivative of any order is right or raises."""

import dataclasses

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxclassic as jc
from tests.contract.subjects import ROWS, for_each_model

pytestmark = pytest.mark.interface

# What users read of a fitted model, where it has them.
FIELDS = (
    "weights", "bias", "centers", "masses", "inertia", "restart_distortions", "components",
    "variances", "total_variance", "mean", "scale", "covariance", "log_epsilon", "powers",
    "landmarks",
)  # fmt: skip


@pytest.fixture(autouse=True)
def _float64():
    """Differences of differences need its digits."""
    with jax.enable_x64(True):
        yield


def fields(model):
    found = {name: getattr(model, name) for name in FIELDS if hasattr(type(model), name)}
    found |= {name: value for name, value in vars(model).items() if name in FIELDS}
    return found | {"objective": model.info.objective}


def check_to_second_order(f, modes=("fwd",)):
    check_grads(jax.jit(f), (0.0,), 2, modes, atol=1e-4, rtol=1e-4, eps=1e-5)


def noise(shape, seed=3):
    return np.random.default_rng(seed).normal(size=shape)


@for_each_model
def test_every_field_of_a_fit_has_two_right_derivatives_or_none(subject):
    X, y = subject.data()

    def outcome(s):
        setting = subject.with_setting(subject.setting and subject.setting[1] * (1 + s))
        weight = 1 + 0.1 * noise(ROWS) * s + 0.1 * noise(ROWS, 4) ** 2
        model = subject.fit(X + s * noise(X.shape), y, sample_weight=weight, **setting)
        return subject.output(model, X[:8]), fields(model)

    if "differentiable" not in subject.exempt:
        check_to_second_order(outcome)
        return
    with pytest.raises(jc.TracingError, match="cannot be differentiated"):
        jax.eval_shape(jax.jacfwd(outcome), 0.0)
    with jax.enable_x64(False):  # the fit that the other clauses have compiled
        model = dataclasses.replace(subject.fit(X, y), info=None)
    model = jax.tree.map(lambda leaf: leaf.astype(float), model)
    # An SVM's own rows lie on the hinge's kink.
    check_to_second_order(lambda s: subject.cost(model, X + (s + 0.1) * noise(X.shape), y))


def with_relation(X):
    return jax.numpy.c_[X, X[:, 0] + 2 * X[:, 1]]


def with_flag(X):
    return jax.numpy.c_[X, (np.arange(len(X)) % 10 == 0) * (3 + X[:, 0])]


FITS = {
    "standardize": jc.features.standardize,
    "range": jc.features.scale_by_range,
    "landmarks": lambda X: jc.features.landmarks(X, 5, whiten=False),
    "pca by range": lambda X: jc.pca.fit(X, 2, standardize="range"),
    "cosine": lambda X: jc.kmeans.fit(X, init=np.eye(3), metric="cosine", tol=0.0),
    "diagonal detector": lambda X: jc.anomaly.fit(with_flag(X), covariance="diagonal"),
    "detector with a relation": lambda X: jc.anomaly.fit(with_relation(with_flag(X))),
}


@pytest.mark.parametrize("name", FITS)
def test_other_fits_have_two_right_derivatives(name):
    X = noise((96, 3), 5)

    def outcome(s):
        model = FITS[name](X + s * noise(X.shape))
        use = getattr(model, "transform", None) or model.log_density
        rows = with_relation(with_flag(X))[:8, : model.n_features]
        return use(rows), fields(model)

    check_to_second_order(outcome)


def test_yeo_johnson_follows_its_best_power():
    X = noise((96, 3), 5)

    def outcome(s):
        model = jc.features.yeo_johnson(jax.numpy.exp(X + s * noise(X.shape)) - np.eye(3)[:1] / 2)
        return model.powers, model.transform(np.exp(X[:4]))

    # Its search finds a power to about 1e-5, so the differences need a longer step.
    check_grads(jax.jit(outcome), (0.0,), 2, ("fwd",), atol=1e-2, rtol=1e-2, eps=1e-2)


def test_a_projection_is_smooth_where_its_variances_tie():
    white = np.linalg.qr(np.c_[np.ones(32), noise((32, 4), 5)])[0][:, 1:]

    def error(s):
        model = jc.pca.fit(white * [2, 2, 1, 0.5] + s * noise(white.shape), 2)
        return model.projection_error(noise((3, 4))).sum() + model.info.objective

    check_to_second_order(error, ("rev",))


def test_online_models_that_decompose_their_moments_refuse_a_derivative():
    for learner in (jc.online.pca, jc.online.anomaly):

        def mean(X, learner=learner):
            return learner.update(learner.init(3), X).model.mean.sum()

        with pytest.raises(jc.TracingError, match="cannot be differentiated"):
            jax.eval_shape(jax.grad(mean), noise((16, 3)))
