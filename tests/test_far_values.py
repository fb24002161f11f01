"""A few far values decide no fit. tests/differential tries many more tables."""

import jax
import numpy as np
import pytest

import jaxclassic as jc
from tests.helpers import close, rng

pytestmark = pytest.mark.interface


def test_the_projection_error_beside_a_sentinel_is_the_variance_left_out():
    X = rng().normal(size=(512, 6)) * [1, 6, 5, 4, 3, 2]
    X[:300, 0] = 99999999
    expected = np.linalg.svd(X - X.mean(0), compute_uv=False)[-1] ** 2 / len(X)
    model = jc.pca.fit(X, 5)
    close([jc.pca.loss(model, X), model.info.objective], expected, 1e-3)


def test_online_pca_warns_when_a_row_of_sentinels_hides_the_others():
    X = rng().normal(size=(512, 6))
    X[7] = 999999
    with pytest.warns(jc.DataWarning, match="far rows .* column 0 and column 1"):
        _ = jc.online.pca.update(jc.online.pca.init(6, 5), X).model


def test_a_flag_that_is_seldom_off_scores_like_one_that_is_seldom_on():
    X = np.c_[rng().normal(size=(512, 5)), np.arange(512) < 3]
    flipped = X * [1, 1, 1, 1, 1, -1] + [0, 0, 0, 0, 0, 1]
    close(jc.anomaly.fit(flipped).score(flipped), jc.anomaly.fit(X).score(X), 1e-3)


def test_the_threshold_falls_with_the_volume_of_the_rows():
    X = rng().normal(size=(64, 3))

    def threshold(s):
        return jc.anomaly.fit(X * jax.numpy.exp(s), covariance="diagonal").log_epsilon

    close(jax.jit(jax.grad(threshold))(0.0), -3, 1e-3)


@pytest.mark.parametrize("kernel", [lambda a: a, lambda a, b: np.exp(-np.sum((a - b) ** 2))])
def test_a_kernel_that_cannot_be_traced_is_named(kernel):
    with pytest.raises(jc.InputError, match=r"two rows, and compute with jax\.numpy"):
        jc.svm.fit(np.eye(2), [0, 1], kernel=kernel)


@pytest.mark.parametrize("learner", [jc.online.pca, jc.online.anomaly])
def test_a_running_covariance_warns_of_a_code_beside_its_indicator_but_not_of_one_hot(learner):
    X = rng().normal(size=(8192, 6))
    one_hot = np.c_[np.eye(3)[rng(2).integers(3, size=8192)], X[:, 3:]]
    assert learner.update(learner.init(6), one_hot).model.n_features == 6
    X[:, 5] = missing = rng(1).random(8192) < 0.5
    X[missing, 0] = -999
    with pytest.warns(jc.DataWarning, match="column 0 and column 5, are so nearly dependent"):
        _ = learner.update(learner.init(6), X).model
