"""A kernel SVM keeps sparse rows sparse, and gives what LIBSVM gives."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from sklearn import svm

import jaxclassic as jc
from jaxclassic._data.sparse import Sparse
from jaxclassic.sklearn import SVC
from jaxclassic.svm import kernel_rows
from tests.helpers import close, rng
from tests.test_sparse import words


def libsvm(model, X, y, **options):
    return svm.SVC(gamma=0.5 / float(model.kernel.sigma) ** 2, tol=1e-5).fit(X, y, **options)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_two_classes_get_libsvms_scores_for_any_form_of_new_rows(platform):
    (X, topic, _), new, weight = words(), words(seed=1)[0], rng(0).integers(0, 3, 1500)
    with jc.tuned_for(platform):
        model = jc.svm.fit(X, topic == 0, sample_weight=weight)
    assert isinstance(model.vectors, Sparse)
    kept = weight > 0
    reference = libsvm(model, X[kept], topic[kept] == 0, sample_weight=weight[kept])
    expected = reference.decision_function(new)
    close(model.decision_function(new), expected, atol=3e-3)
    close(model.decision_function(new[:1]), expected[:1], atol=3e-3)
    close(jax.jit(model.decision_function)(new[:40].toarray()), expected[:40], atol=3e-3)
    any_length = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 1800"), np.float32)
    exported = jax.export.export(jax.jit(model.decision_function))(any_length)
    close(exported.call(new[:40].toarray()), expected[:40], atol=3e-3)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_the_estimator_matches_on_many_classes(kernel):
    (X, topic, _), new = words(), words(seed=1)[0]
    y = 2 * topic + rng(1).integers(0, 2, 1500)
    ours, theirs = (
        kind(kernel=kernel, coef0=1, decision_function_shape="ovo").fit(X, y)
        for kind in (SVC, svm.SVC)
    )
    close(ours.decision_function(new), theirs.decision_function(new), atol=0.01)


def test_a_small_cache_and_many_blocks_of_new_rows_change_no_score(monkeypatch):
    X, topic, _ = words(1300)
    monkeypatch.setattr(kernel_rows, "_MAX_CACHE_CELLS", 200 * 1300)
    model = jc.svm.fit(X, topic == 0)
    expected = libsvm(model, X, topic == 0).decision_function(X)
    close(model.decision_function(sp.vstack([X] * 60)), np.tile(expected, 60), atol=3e-3)


def test_far_columns_get_the_width_and_the_scores_of_dense_rows():
    (X, topic, _), r = words(), rng(2)
    code = np.where(r.random(1500) < 0.02, 99999999, r.normal(size=1500) * (r.random(1500) < 0.3))
    X = sp.hstack([X[:, 2:], np.c_[1.7e9 + topic + r.normal(size=1500), code]], "csr")
    model, dense = (jc.svm.fit(rows, topic == 0) for rows in (X, X.toarray()))
    close(model.kernel.sigma, dense.kernel.sigma, 0.01)
    close(model.decision_function(X), dense.decision_function(X), atol=5e-3)


def test_rows_too_wide_to_be_made_dense_are_fitted_and_saved(tmp_path):
    X, topic, _ = words()
    wide = sp.csr_array((X.data, X.indices * 512, X.indptr), (1500, 2**20))
    model, narrow = (jc.svm.fit(rows[:1200], topic[:1200] == 0) for rows in (wide, X))
    close(model.decision_function(wide[1200:]), narrow.decision_function(X[1200:]), atol=3e-3)
    jc.save(tmp_path / "model", model)
    for copy in (jc.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        close(copy.decision_function(wide[1200:]), model.decision_function(wide[1200:]), 0)


def test_probabilities_are_calibrated_and_the_loss_and_slopes_are_those_of_dense_vectors():
    X, topic, _ = words()
    topic = topic == 0
    model, (new, truth, _) = jc.svm.fit(X, topic, probability=True), words(seed=1)
    close(model.predict_proba(new).max(1).mean(), (model.predict(new) == (truth == 0)).mean(), 0.03)
    dense = dataclasses.replace(model, vectors=model.vectors.dense())
    close(jc.svm.loss(model, X, topic, 1.0), jc.svm.loss(dense, X, topic, 1.0), 1e-3)
    slopes = (
        jax.grad(lambda x, own=own: own.classifier_scores(x).sum())(X[:3].toarray())
        for own in (model, dense)
    )
    close(*slopes, atol=0.01)


def test_a_traced_grid_of_fits_matches_eager_ones():
    X, topic, _ = words()

    def scores(X, C):
        return jc.svm.fit(X, topic == 0, C=C).decision_function(X)

    found = jax.jit(jax.vmap(scores, (None, 0)))(BCOO.from_scipy_sparse(X), jnp.array([1.0, 5]))
    close(found, np.stack([scores(X, C) for C in (1.0, 5.0)]), atol=5e-3)
