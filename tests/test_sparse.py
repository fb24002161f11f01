"""Sparse rows stay sparse, and give what dense rows give."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental.sparse import BCOO, BCSR
from sklearn import cluster, linear_model, model_selection, pipeline, preprocessing, svm

import jaxclassic as jc
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._linalg import moments
from tests.helpers import close, rng


@functools.cache
def words(m=1500, d=1800, seed=0):
    """Counts of words with a long tail, in three topics, and some empty rows."""
    r = rng(seed)
    topic, row = np.arange(m) % 3, np.repeat(np.arange(m), r.poisson(12, m) * (r.random(m) > 0.01))
    rank = (np.exp(r.random(len(row)) * np.log(d)) - 1).astype(int)
    column = np.where(r.random(len(row)) < 0.4, (rank + 50 * topic[row]) % d, rank)
    X = sp.csr_array((r.uniform(0.2, 0.5, len(row)).astype(np.float32), (row, column)), (m, d))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, topic, X @ r.normal(size=d) + r.normal(0, 0.3, m)


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from(["coo", "csc", "lil", "dok", "bsr", "csr"]))
def test_products_are_scipys_in_every_format_and_block(seed, form):
    X, r = words()[0][rng(seed).permutation(1500)], rng(seed)
    rows, W, R = (
        read_rows(X.asformat(form), sparse=True).rows,
        r.normal(size=(1800, 2)),
        r.random(768),
    )
    assert isinstance(rows.X, Sparse)
    forward, backward, dense = _products(rows.X, W, R)
    close(forward[:732], X[768:] @ W, atol=1e-5)
    close(backward, R[:732] @ X[768:], atol=1e-4)
    close(dense[:732], X[768:].toarray(), 0)


@jax.jit
def _products(X, W, R):
    block = X.block(768, R)
    return block @ W, R @ block, block.dense()


@settings(max_examples=5)
@given(st.integers(0, 10**6), st.sampled_from([1, 3, 6]))
def test_rows_kept_by_columns_give_the_same_sums_and_derivatives(seed, width):
    r = rng(seed)
    full = r.normal(size=(1500, 2)) * [1, 0] + [0, 3]
    X = sp.hstack([words()[0] * r.choice([-1, 1], 1800), full]).tocsr()[r.permutation(1500)]
    weight, dense = r.integers(3, size=1500), X.toarray()
    rows = read_rows(X, weight, sparse=True, shift=False, by_columns=True).rows
    assert rows.X.by_columns is not None
    R, live = r.normal(size=(1536, width)), dense[weight > 0]
    sums, gradient, doubled, stats, variances = _column_sums(rows, R)
    expected = (dense * (weight > 0)[:, None]).T @ R[:1500]
    close([sums, gradient, doubled / 2], [expected] * 3, 1e-5, 1e-4)
    close([stats.low, stats.high], [live.min(0), live.max(0)], 1e-7)
    mean = np.average(dense, 0, weight)
    close(variances * stats.unit**2, np.average((dense - mean) ** 2, 0, weight), 1e-5, 1e-9)


@jax.jit
def _column_sums(rows, R):
    X, stats = rows.X, moments.column_statistics(rows)
    gradient = jax.grad(lambda W: (X @ W * R).sum())(jnp.zeros((X.shape[1], R.shape[1])))
    doubled = X.with_values(2 * X.values).T @ R
    return X.T @ R, gradient, doubled, stats, moments.variances(rows, stats)


def test_a_long_column_is_summed_without_losing_digits():
    m = 400_000
    X = sp.csr_array((np.full(m, 0.1), np.zeros(m, int), np.arange(m + 1)), (m, 100))
    rows = read_rows(X, sparse=True, shift=False, by_columns=True).rows
    close(jax.jit(lambda rows: rows.weight @ rows.X)(rows)[0], 0.1 * m, 1e-5)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_products_on_some_rows_leave_out_the_others(share):
    X = words()[0]
    rows = read_rows(X, sparse=True, shift=False).rows
    chosen, w, r = rng(1).random(rows.size) < share, rng(2).random(1800), rng(3).random(rows.size)
    scores, sums = jax.jit(lambda X: ((own := X.on_rows(chosen)) @ w, r @ own))(rows.X)
    close(scores[:1500], chosen[:1500] * (X @ w), 1e-5, 1e-5)
    close(sums, (chosen * r)[:1500] @ X, 1e-5, 1e-5)


@pytest.mark.filterwarnings("ignore::jaxclassic.ConvergenceWarning")
@pytest.mark.parametrize("start", ["far", "repeated"])
def test_k_means_moves_to_the_means_after_heavy_rows_leave_a_cluster(start):
    X = words()[0][np.diff(words()[0].indptr) > 0]
    dense, light = X.toarray(), rng(10).random(X.shape[0]) < 0.98
    init = 1e6 * dense[:8] if start == "far" else dense[np.arange(8) % 2]
    weight = np.where(light & (start == "repeated"), 1e-10, 1)
    before, after = (jc.kmeans.fit(X, init=init, max_iter=n, sample_weight=weight) for n in (3, 4))
    members = (before.predict(X) == np.arange(8)[:, None]) * weight
    close(after.centers, members @ dense / members.sum(1, keepdims=True), 1e-4, 1e-5)


def test_softmax_reaches_the_optimum_on_one_device_and_four():
    X, topic, _ = words()
    expected = linear_model.LogisticRegression(tol=1e-9, max_iter=999).fit(X.astype(float), topic)
    for devices in (None, jax.devices()):
        model = jc.logistic.fit(X, topic, devices=devices)
        close(model.predict_proba(X), expected.predict_proba(X), atol=5e-4)


def test_a_timestamp_and_a_large_unit_among_the_words_keep_their_digits():
    X, _, y = words()
    seconds, price = np.arange(1500.0), rng().uniform(0, 1e6, 1500) * (rng(1).random(1500) < 0.2)
    y, weight = y + 0.01 * seconds + 1e-6 * price, rng().integers(3, size=1500)
    table = sp.hstack([X, np.c_[1.7e9 + seconds, price]]).tocsr()
    # The default solver squares these columns, and loses more digits than the fit under test.
    expected = linear_model.Ridge(solver="svd").fit(table.toarray(), y, weight)
    model = jc.linear.fit(table, y, l2=1.0, sample_weight=weight)
    close(model.predict(table), expected.predict(table), atol=2e-4)
    close(model.weights[-2:], expected.coef_[-2:], 1e-3)


def test_dependent_columns_get_the_weights_of_least_norm():
    frame = pd.DataFrame({"a": rng().zipf(1.3, 9000) % 200, "b": rng(1).integers(100, size=9000)})
    coder = jc.features.one_hot(frame, ["a", "b"], sparse=True)
    X, y = coder.transform(frame), np.sin(frame.a) + frame.b / 50 + rng().normal(0, 0.1, 9000)
    close(X.toarray(), jc.features.one_hot(frame, ["a", "b"]).transform(frame), 0)
    expected = linear_model.LinearRegression().fit(X.toarray().astype(float), y)
    close(jc.linear.fit(X, y).weights, expected.coef_, atol=2e-3)


def test_a_lasso_and_a_poisson_fit_reach_their_optima():
    X, _, y = words()
    expected = linear_model.Lasso(2 / 1500, tol=1e-10).fit(X.astype(float), y)
    close(jc.linear.fit(X, y, l1=2.0).weights, expected.coef_, atol=1e-3)
    counts = rng().poisson(np.exp(y / 3))
    expected = linear_model.PoissonRegressor(alpha=1 / 1500, tol=1e-9, max_iter=999)
    expected.fit(X.astype(float), counts)
    close(jc.glm.fit(X, counts, l2=1.0).predict(X), expected.predict(X), 1e-3)


def test_separable_words_without_a_penalty_warn():
    X, topic, _ = words()
    with pytest.warns(jc.ConvergenceWarning, match="separable"):
        jc.logistic.fit(X, topic == 0, l2=0)


@pytest.mark.parametrize("kind", [BCOO, BCSR])
def test_jaxs_sparse_rows_fit_under_a_trace_and_have_derivatives(kind):
    X, _, y = words()
    rows, expected = (
        kind.from_scipy_sparse(X),
        linear_model.Ridge(solver="cholesky").fit(X.toarray(), y),
    )

    def predictions(rows, l2):
        return jc.linear.fit(rows, y, l2=l2).predict(rows)

    if kind is BCSR:
        close(jax.jit(predictions)(rows, 1.0), expected.predict(X), atol=1e-3)
        assert isinstance(predictions(rows, 1.0), jax.Array)
        return

    def error(values, l2):
        return jnp.square(predictions(BCOO((values, rows.indices), shape=X.shape), l2) - y).mean()

    def exact(factor, l2):
        dense = factor * X.toarray().astype(float)
        return np.mean((linear_model.Ridge(l2).fit(dense, y).predict(dense) - y) ** 2)

    by_value, by_l2 = jax.jit(jax.grad(error, (0, 1)))(rows.data, 1.0)
    close(by_l2, (exact(1, 1.001) - exact(1, 0.999)) / 0.002, 2e-3)
    close(by_value @ rows.data, -2 * by_l2, 2e-3)  # doubling X is quartering l2


def test_columns_that_vary_only_by_rounding_are_constant_and_tiny_measurements_are_not():
    (X, _, y), total = words(), rng(1).dirichlet(np.ones(5), 1500).sum(1)
    X = sp.hstack([X[:, :-3], np.c_[total, 1 - total, 1e-17 * y]], "csr")
    scaled = jc.features.standardize(X).transform(X)[:, -3:].toarray()
    close(scaled, np.c_[total, 1 - total, y / y.std()], 1e-4, 1e-6)


def test_the_linear_svm_reaches_libsvms_optimum():
    X, topic, _ = words()
    expected = svm.SVC(kernel="linear", tol=1e-5).fit(X, topic == 0)
    model = jc.svm.fit(X, topic == 0, kernel=jc.kernels.Linear())
    close(model.decision_function(X), expected.decision_function(X), atol=0.01)


def test_kmeans_follows_lloyd_and_finds_the_topics():
    X, topic, _ = words()
    start = np.stack([X[topic == j][:20].mean(0) for j in range(3)])
    expected = cluster.KMeans(3, init=start, tol=0).fit(X.astype(float))
    model = jc.kmeans.fit(X, init=start, tol=0.0)
    close(model.centers, expected.cluster_centers_, atol=1e-5)
    close([model.inertia, 1500 * jc.kmeans.loss(model, X)], expected.inertia_, 1e-5)
    assert (model.predict(X) == expected.labels_).all()
    used = np.diff(X.indptr) > 0
    model = jc.kmeans.fit(X, 3, metric="cosine", sample_weight=used)
    dense = jc.kmeans.loss(model, X.toarray(), sample_weight=used)
    close(model.distortion, dense, 1e-5)


@pytest.mark.parametrize(("m", "unit", "center"), [(1500, 1, True), (2100, 1e5, False)])
def test_pca_is_that_of_the_dense_rows(m, unit, center):
    X = words(m)[0] @ sp.diags_array(np.where(np.arange(1800) == 3, unit, 1.0))
    centred = X.toarray() - X.mean(0) * center
    _, lengths, axes = sp.linalg.svds(centred, 5, rng=0)
    model = jc.pca.fit(X, 5, center=center)
    close(model.variances, lengths[::-1] ** 2 / m, 1e-4)
    close(np.abs(model.components @ axes[::-1].T), np.eye(5), atol=5e-3)
    close(
        model.transform(X) / lengths[::-1],
        centred @ np.asarray(model.components).T / lengths[::-1],
        atol=1e-4,
    )
    close(model.info.objective, np.square(centred - centred @ axes.T @ axes).sum() / m, 1e-3)


def test_scaling_keeps_rows_sparse_through_a_chain_and_its_folds():
    X, topic, _ = words()
    scaler, deviations = jc.features.standardize(X), X.toarray().std(0, dtype=float)
    Z = scaler.transform(X)
    assert sp.issparse(Z) and Z.nnz == X.nnz
    close(Z.toarray(), X.toarray() / np.where(deviations > 0, deviations, 1), 1e-4)
    close(scaler.mean, X.mean(0), atol=1e-6)
    close(scaler.inverse_transform(Z).toarray(), X.toarray(), 1e-5)
    close(jax.jit(scaler.transform)(BCOO.from_scipy_sparse(X)).todense(), Z.toarray(), 1e-5)
    fit = jc.features.chain(jc.features.scale_by_range, jc.logistic.fit)
    peer = pipeline.make_pipeline(preprocessing.MaxAbsScaler(), linear_model.LogisticRegression())
    folds = model_selection.KFold(2)
    found = jc.diagnose.cross_validate(fit, X, topic, folds=folds, metric="accuracy")
    close(found.validation, model_selection.cross_val_score(peer, X, topic, cv=folds), atol=0.01)


def test_online_updates_are_those_of_dense_batches():
    X, topic, _ = words()
    first = jc.online.logistic.init(1800, 3), jc.online.kmeans.init(X[:100], 3)
    models = []
    for rows in (X, X.toarray()):
        classifier, clusters = first
        for _ in range(3):
            classifier = jc.online.logistic.update(classifier, rows, topic)
            clusters = jc.online.kmeans.update(clusters, rows)
        models.append((classifier.model.predict_proba(X), clusters.model.centers))
    jax.tree.map(functools.partial(close, atol=1e-3), *models)


def test_rows_too_large_to_be_dense_are_fitted_and_a_bad_entry_is_named():
    m, d = 40_000, 2**19
    column = rng().integers(1000, size=m)
    X = sp.csr_array((np.ones(m, np.float32), (np.arange(m), 500 * column)), (m, d))
    assert (jc.logistic.fit(X, column % 2).predict(X) == column % 2).all()
    X.data[7] = np.nan
    with pytest.raises(jc.InputError, match=f"NaN.*row 7, column {500 * column[7]}"):
        jc.logistic.fit(X, column % 2)
    with pytest.raises(jc.SizeError, match="makes sparse rows dense"):
        jc.ica.fit(X)
