"""One-hot columns beside a number in its own units, whose square would swamp theirs."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import jaxclassic as jc
from jaxclassic._data.sparse_input import read_sparse, stays_sparse, suits_sparse_solver
from jaxclassic.sklearn import TruncatedSVD
from tests.helpers import close, f32, rng

N_ROWS = 3000
COLUMNS = {
    "prices": lambda r: r.choice([0, 499, 1999, 4999], N_ROWS),
    "months": lambda r: (r.random(N_ROWS) < 0.4) * r.integers(202401, 202413, N_ROWS),
    "codes": lambda r: np.where(r.random(N_ROWS) < 0.1, -9999, r.normal(size=N_ROWS)),
    "incomes": lambda r: r.normal(50_000, 10_000, N_ROWS),
}


def table(kind):
    r = rng()
    codes = [sp.eye_array(k, format="csr")[r.integers(k, size=N_ROWS) ** 2 // k] for k in (9, 900)]
    X = sp.hstack([*codes, COLUMNS[kind](r).astype(f32)[:, None]], "csr")
    assert stays_sparse(X)
    return X


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_differences_keep_their_digits_beside_any_number_of_large_columns(seed):
    r = rng(seed)
    sizes = 10.0 ** r.integers(-2, 8, 40)
    X = ((r.random((32, 40)) < 0.3) * r.normal(size=(32, 40)) * sizes).astype(f32)
    X[:, 0] = 1
    points = (X[:4] + r.normal(size=(4, 40))).astype(f32)
    rows = read_sparse(sp.csr_array(X), None, 32, None, False)[0]
    found = jax.jit(type(rows).squared_differences)(rows, points)
    close(found, cdist(X, points, "sqeuclidean"), 1e-5)


@pytest.mark.parametrize("kind", ["prices", "months", "codes"])
def test_kmeans_measures_what_dense_rows_would(kind):
    X = table(kind)
    model = jc.kmeans.fit(X, 6, restarts=1, check_ids=False)
    centers = model.origin.on_host().astype(float) + np.asarray(model.shifted_centers)
    squared = cdist(X.toarray(), centers, "sqeuclidean")
    close(squared[np.arange(N_ROWS), model.predict(X)], squared.min(1))
    close(model.transform(X), squared**0.5, 1e-3)
    close([model.distortion, jc.kmeans.loss(model, X)], squared.min(1).mean())


@pytest.mark.parametrize("kind", ["months", "incomes"])
def test_pca_leaves_the_errors_that_dense_rows_would(kind):
    X = table(kind)
    model = jc.pca.fit(X, 4)
    centred = X.toarray() - X.mean(0)
    axes = np.linalg.qr(np.asarray(model.components, float).T)[0]
    errors = np.square(centred - centred @ axes @ axes.T).sum(1)
    close(model.projection_error(X), errors, 1e-3, 1e-3)
    close(model.variances, np.linalg.eigvalsh(centred.T @ centred)[:-5:-1] / N_ROWS, 1e-3)


def trips(n_categories):
    """One-hot columns, a start time and an end time, and whether the trip was a long one."""
    r = rng()
    start, minutes = 1.7e9 + r.uniform(0, 3e7, 8000), r.exponential(10, 8000)
    codes = sp.eye_array(n_categories, format="csr")[r.integers(n_categories, size=8000)]
    X = sp.hstack([codes, np.c_[start, start + 60 * minutes]], "csr")
    return X, minutes + 10 * r.logistic(size=8000) > 10


def test_a_start_and_an_end_time_give_the_effect_of_their_difference():
    X, long = trips(300)
    assert stays_sparse(X)
    close(jc.logistic.fit(X, long).weights, jc.logistic.fit(X.toarray(), long).weights, atol=1e-6)


def test_nearly_dependent_columns_among_too_many_to_make_dense_are_named():
    with pytest.warns(jc.DataWarning, match=r"columns \[3000, 3001\] are nearly dependent"):
        assert suits_sparse_solver(trips(3000)[0])


def test_an_uncentred_timestamp_hides_no_smaller_component():
    r = rng()
    X = np.c_[np.eye(40)[r.integers(40, size=2000) ** 2 // 40], r.uniform(1.7e9, 1.73e9, 2000)]
    expected = np.linalg.svd(X, compute_uv=False)[:5]
    close(np.sqrt(2000 * jc.pca.fit(X, 5, center=False).variances), expected, 1e-3)
    X[:, 0] = X[:, -1] + r.exponential(60, 2000)
    close(TruncatedSVD(3).fit(X).singular_values_, np.linalg.svd(X, compute_uv=False)[:3], 1e-3)
