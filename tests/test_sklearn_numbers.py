"""The estimators give scikit-learn's numbers on offsets, far rows and narrow counts."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import scipy.special
import sklearn.base

from jaxclassic import InputError
from jaxclassic import sklearn as ours
from tests.helpers import close, rng
from tests.test_sklearn import both

pytestmark = [
    pytest.mark.interface,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

X = rng().laplace(size=(150, 4)) * [3, 2, 1, 0.5]
SIGNAL = X @ [1, -1, 2, 0] + rng(1).normal(size=150)
COUNTS = rng(2).integers(120, size=(150, 4)) * (X > 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("y", [1.7e9 + SIGNAL, np.c_[SIGNAL, SIGNAL - 3e12]], ids=["one", "two"])
def test_regressors_keep_the_digits_of_targets_with_an_offset(y, dtype):
    for estimator in (ours.LinearRegression(), ours.Ridge(10.0)):
        found, expected = both(estimator, X, y)
        close(found.intercept_, expected.intercept_, 0, 2e-3)
        close(found.fit(X.astype(dtype), y).predict(X.astype(dtype)), expected.predict(X), 0, 2e-3)
    network = ours.MLPRegressor(hidden_layer_sizes=8, solver="lbfgs", random_state=0)
    assert network.fit(X.astype(dtype), y).score(X.astype(dtype), y) > 0.95
    (first, second), (inner, outer) = network.coefs_, network.intercepts_
    by_hand = np.maximum(X @ first + inner, 0) @ second + outer
    close(by_hand.reshape(y.shape), network.predict(X), 0, 2e-3)


@pytest.mark.parametrize("cuts", [[0], [-2, 2]], ids=["two", "three"])
def test_log_probabilities_far_from_the_boundary_are_those_of_the_scores(cuts):
    y, far = np.digitize(SIGNAL, cuts), 1000 * X
    linear = ours.LogisticRegression().fit(X, y)
    network = ours.MLPClassifier(hidden_layer_sizes=8, solver="lbfgs", random_state=0).fit(X, y)
    hidden = np.maximum(far @ network.coefs_[0] + network.intercepts_[0], 0)
    for estimator, scores in [
        (linear, far @ linear.coef_.T + linear.intercept_),
        (network, hidden @ network.coefs_[1] + network.intercepts_[1]),
    ]:
        scores = np.pad(scores, ((0, 0), (int(len(cuts) == 1), 0)))
        close(estimator.predict_log_proba(far), scipy.special.log_softmax(scores, 1), 1e-3, 1e-2)
    assert 0 < linear.predict_proba(5 * X).min() < 1e-46  # which is 0 in float32


@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (ours.SVC(tol=1e-5), "decision_function"),
        (ours.SVC(kernel="poly", tol=1e-5), "decision_function"),
        (ours.Ridge(), "predict"),
        (ours.LogisticRegression(), "predict_proba"),
        (ours.KMeans(2, init=COUNTS[:2].astype(np.uint8)), "score"),
        (ours.PCA(2), "transform"),
        (ours.GaussianAnomalyDetector(), "score_samples"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_type_that_holds_counts_changes_nothing(estimator, method):
    def result(rows, y):
        return getattr(sklearn.base.clone(estimator).fit(rows, y), method)(rows)

    y = 200 * (SIGNAL > 0)
    expected = result(COUNTS.astype(float), y)
    for dtype in (np.uint8, np.int8, np.int16):
        for form in (np.asarray, scipy.sparse.csr_matrix, scipy.sparse.coo_array):
            close(result(form(COUNTS.astype(dtype)), y.astype(np.uint8)), expected, 1e-3, 1e-3)
    close(result(COUNTS.astype(np.float16), y), expected, 1e-3, 1e-3)


def test_centres_means_and_inverses_keep_the_digits_of_rows_with_an_offset():
    rows = X + np.array([1.7e9, -1e7, 0, 0])
    found, expected = both(ours.KMeans(2, init=rows[:2], tol=0), rows)
    close(found.cluster_centers_, expected.cluster_centers_, 0, 1e-4)
    close(found.score(rows), -expected.inertia_)
    for estimator in (ours.PCA(), ours.FastICA(random_state=0)):
        close(estimator.inverse_transform(estimator.fit_transform(rows)), rows, 0, 1e-4)
        close(estimator.mean_, rows.mean(0), 0, 1e-4)
    close(ours.GaussianAnomalyDetector().fit(rows).location_, rows.mean(0), 0, 1e-4)


def test_a_null_in_an_arrow_dictionary_is_not_taken_for_a_category():
    codes = pa.chunked_array([pa.array([3, None, 5] * 50).dictionary_encode()])
    with pytest.raises(InputError, match="y has missing values"):
        ours.LogisticRegression().fit(X, codes)
    with pytest.raises(InputError, match="X has missing values"):
        ours.LinearRegression().fit(pa.table({"code": codes}), SIGNAL)
