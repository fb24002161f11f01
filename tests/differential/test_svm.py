"""Each SVM solver against float64 on awkward tables: it is right, or it says that it is not."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import jaxclassic as jc
from tests.differential.awkward import Tally, cases


def hinge_objective(weights, scores, y, C):
    return weights @ weights / 2 + C * np.maximum(1 - y * scores, 0).sum()


def least_hinge_objective(X, y, C):
    """By an interior-point method, since LIBSVM and LIBLINEAR do not converge on these tables."""
    m, d = X.shape
    nearest_zero = X[np.abs(X).argmin(0), np.arange(d)]
    A = y[:, None] * np.c_[X - nearest_zero, np.ones(m)]
    theta, penalty, least = np.zeros(d + 1), np.eye(d + 1)[:d], np.inf
    alpha, rest, surplus, slack = np.full(m, C / 2), np.full(m, C / 2), np.ones(m), np.full(m, 2.0)
    for _ in range(200):
        least = min(least, hinge_objective(theta[:d], y * (A @ theta), y, C))
        gap = alpha @ surplus + rest @ slack
        if gap < 1e-7 * least:
            break
        mu, give = gap / (10 * m), surplus / alpha + slack / rest
        target = 1 - A @ theta + mu / alpha - mu / rest
        stacked = np.r_[A / np.sqrt(give)[:, None], penalty]
        right = np.r_[(target + alpha * give) / np.sqrt(give), -theta[:d]]
        size = np.linalg.norm(stacked, axis=0)
        step = np.linalg.lstsq(stacked / size, right, rcond=1e-15)[0] / size
        move = (target - A @ step) / give
        now = np.array([alpha, rest, surplus, slack])
        moves = np.array(
            [
                move,
                -move,
                (mu - surplus * move) / alpha - surplus,
                (mu + slack * move) / rest - slack,
            ]
        )
        length = 1 / max(1, (-moves / now).max() / 0.99)
        theta, (alpha, rest, surplus, slack) = theta + length * step, now + length * moves
    return least


@pytest.mark.parametrize(
    ("shape", "count", "tolerance", "least_right"),
    # Where rounding keeps the dual solver from its tolerance, it accepts up to 0.02.
    [((512, 6), 36, 2e-3, 0.97), ((64, 260), 7, 0.02, 0.25)],
    ids=["primal", "dual"],
)
def test_a_linear_svm_reaches_the_least_objective(shape, count, tolerance, least_right):
    tally = Tally()
    for case in cases(count, *shape):
        y, C = 2 * case.binary - 1, 10.0 ** (case.seed % 5 // 2 - 1)

        def is_right(case=case, y=y, C=C):
            model = jc.svm.fit(case.X, y, C=C, kernel=jc.kernels.Linear())
            weights, scores = np.asarray(model.weights, float), model.decision_function(case.X)
            # Each margin may be off by the tolerance, and a row on the margin then pays for it.
            terms = np.abs(case.X - model.origin.on_host()) @ np.abs(weights)
            off = tolerance + 4 * np.finfo(np.float32).eps * terms
            allowed = C * off[np.abs(1 - y * scores) < off].sum()
            least = least_hinge_objective(case.X, y, C)
            return hinge_objective(weights, scores, y, C) <= 1.001 * least + allowed

        tally.judge(case, is_right)
    tally.assert_none_wrong(least_right)


@pytest.mark.parametrize("sigma", [2.0, None], ids=["given", "default"])
def test_a_gaussian_svm_has_the_scores_of_libsvm(sigma):
    tally = Tally()
    for case in cases(24, m=640):

        def is_right(case=case):
            X, y = case.X[:600], case.binary[:600]
            model = jc.svm.fit(X, y, kernel=jc.kernels.Gaussian(sigma))
            K = np.exp(-cdist(case.X, X, "sqeuclidean") / (2 * float(model.kernel.sigma) ** 2))
            expected = SVC(kernel="precomputed", tol=1e-5).fit(K[:600], y).decision_function(K)
            return np.abs(model.decision_function(case.X) - expected).max() < 0.02

        tally.judge(case, is_right)
    tally.assert_none_wrong(0.95)


def test_sentinels_do_not_set_the_default_width():
    for case in cases(12, m=640, kinds=["one_cell", "several_rows", "most_rows", "whole_row"]):
        X = case.X[:600]
        model = jc.svm.fit(X, case.binary[:600])
        expected = np.sqrt(X.var(0, where=~case.far[:600]).sum() / 2)
        np.testing.assert_allclose(model.kernel.sigma, expected, 1e-4, err_msg=str(case))


def test_two_sentinels_in_one_column_do_not_set_the_default_width():
    X = np.random.default_rng(0).normal(size=(600, 6))
    X[:180, 0], X[180:185, 0] = -999, 9999
    expected = np.sqrt(X.var(0, where=np.abs(X) < 99).sum() / 2)
    np.testing.assert_allclose(jc.svm.fit(X, X[:, 1] > 0).kernel.sigma, expected, 1e-4)
