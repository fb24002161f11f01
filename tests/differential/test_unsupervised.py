"""K-means, PCA, ICA and the detector against float64 on awkward tables."""

import warnings

import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import cdist

import jaxclassic as jc
from jaxclassic.pca import training as pca_training
from tests.differential.awkward import Tally, cases

EPS = np.finfo(np.float32).eps


def centres_of(model):
    return np.asarray(model.shifted_centers, float) + model.origin.on_host()


def is_a_fixed_point_of_lloyd(model, X):
    centres, labels = centres_of(model), model.predict(X)
    squared = cdist(X, centres, "sqeuclidean")
    own = squared[np.arange(len(X)), labels]
    apart = np.sort(cdist(centres, centres), 1)[:, 1]
    means = np.array([X[labels == j].mean(0) for j in range(len(centres))])
    lag = (np.abs(means - centres) - EPS * np.abs(model.shifted_centers)).clip(0)
    return (
        (own - squared.min(1) <= 1e-3 * apart[labels] ** 2).all()
        and (np.linalg.norm(lag, axis=1) <= 0.02 * apart).all()
        and np.isclose(model.inertia, np.square(X - means[labels]).sum(), 2e-3, 0)
    )


@pytest.mark.parametrize(
    ("shape", "count"),
    [((512, 6), 36), ((16384, 6), 12), ((8192, 12), 12)],
    ids=["plain", "running sums", "bounds"],
)
def test_kmeans_ends_at_a_fixed_point_with_its_inertia(shape, count):
    tally = Tally()
    for case in cases(count, *shape):

        def is_right(case=case):
            warnings.filterwarnings("ignore", ".*makes up over")  # the answer must still be right
            init = case.X[:5] + 0.5 * case.X.std(0) * (case.seed % 5 == 0)
            return is_a_fixed_point_of_lloyd(jc.kmeans.fit(case.X, init=init), case.X)

        tally.judge(case, is_right)
    tally.assert_none_wrong(0.95)


def test_kmeans_gives_new_far_rows_their_nearest_centre():
    tally = Tally()
    for case in cases(24):

        def is_right(case=case):
            centres = case.X[~case.far.any(1)][:5]
            labels = jc.kmeans.from_params(centres).predict(case.X)
            step = centres[None] - centres[labels][:, None]
            nearer = (step * (2 * (case.X - centres[labels])[:, None] - step)).sum(2)
            return (nearer <= 1e-3 * np.square(step).sum(2)).all()

        tally.judge(case, is_right)
    tally.assert_none_wrong(1)


def test_mini_batch_kmeans_keeps_the_running_means():
    tally = Tally()
    for case in cases(24):

        def is_right(X=case.X):
            warnings.filterwarnings("ignore", ".*makes up over")
            state = jc.online.kmeans.init(X, init=X[:5])
            centres, masses = centres_of(state.model), np.array(state.model.masses, float)
            for batch in np.split(X[::-1], 4):
                state = jc.online.kmeans.update(state, batch)
                members = np.eye(5)[cdist(batch, centres).argmin(1)]
                masses += members.sum(0)
                centres += (members.T @ (batch - members @ centres)) / masses[:, None]
            lag = np.abs(centres_of(state.model) - centres) - EPS * np.abs(
                state.model.shifted_centers
            )
            apart = np.sort(cdist(centres, centres), 1)[:, 1]
            return (np.linalg.norm(lag.clip(0), axis=1) <= 0.02 * apart).all()

        tally.judge(case, is_right)
    tally.assert_none_wrong(0.95)


def has_the_axes_of_the_svd(model, X, rounding=8 * EPS):
    centred = (X - X[0] - (X - X[0]).mean(0)) / np.asarray(model.scale, float)
    order = np.argsort(-centred.std(0))
    _, values, axes = scipy.linalg.svd(centred[:, order], False, lapack_driver="gesvd")
    variances, axes, k = values**2 / len(X), axes[:, np.argsort(order)], len(model.variances)
    # float32 holds each column to a rounding of its own size.
    blur = np.square(rounding * np.abs(axes) @ centred.std(0)) + 1e-28 * variances[0]
    slack = 2e-3 * variances + blur + 2 * np.sqrt(blur * variances)
    overlap = np.square(np.asarray(model.components, float) @ axes.T)
    alike = np.abs(variances[:k, None] - variances[None]) <= 0.05 * variances[:k, None]
    clear = variances[:k] > 1e4 * blur[:k]
    return (
        (np.abs(model.variances - variances[:k]) <= slack[:k]).all()
        and ((overlap * alike).sum(1) > 0.999)[clear].all()
        and abs(model.info.objective - variances[k:].sum()) <= slack[k:].sum() + blur[0]
        and (np.abs(model.transform(X).var(0, float) - variances[:k]) <= slack[:k]).all()
    )


@pytest.mark.parametrize(
    ("route", "shape", "k"),
    [("tall", (512, 6), 5), ("wide", (32, 260), 5), ("iterative", (128, 96), 3)],
)
def test_pca_has_the_axes_of_the_svd(route, shape, k, monkeypatch):
    if route == "iterative":
        monkeypatch.setattr(pca_training, "_MAX_EXACT_SIDE", 64)
    tally = Tally()
    for case in cases(24, *shape):
        tally.judge(case, lambda case=case: has_the_axes_of_the_svd(jc.pca.fit(case.X, k), case.X))
    tally.assert_none_wrong(0.9)


def test_online_pca_has_the_axes_of_the_svd():
    tally = Tally()
    for case in cases(24):

        def is_right(case=case):
            state = jc.online.pca.init(6, 5)
            for batch in np.split(case.X, 8):
                state = jc.online.pca.update(state, batch)
            # A covariance is all that it keeps, and that rounds the squares.
            return has_the_axes_of_the_svd(state.model, case.X, np.sqrt(8 * EPS))

        tally.judge(case, is_right)
    tally.assert_none_wrong(0.7)


def without_codes(X):
    """By the rule in `ica.fit`'s documentation."""
    kept = X
    while True:
        free = np.ones(len(kept), bool)
        for column in kept.T:
            values = np.unique(column)
            if len(values) > 4:
                reach = 3 * (values[-2] - values[1])
                free &= (values[1] - reach <= column) & (column <= values[-2] + reach)
        if free.all() or 2 * free.sum() <= len(X):
            return kept
        kept = kept[free]


def test_ica_ends_at_a_fixed_point_of_float64_fastica():
    tally = Tally()
    for case in cases(24):
        r = np.random.default_rng(case.seed)
        sources = r.laplace(size=case.X.shape) * r.exponential(size=case.X.shape)
        X = np.where(case.far, case.X, case.X + 4 * sources @ r.normal(size=(6, 6)))

        def is_right(X=X):
            model, X = jc.ica.fit(X, contrast="logcosh"), without_codes(X)
            S = model.transform(X).astype(float)
            white = np.linalg.qr(X - X.mean(0))[0] * np.sqrt(len(X))
            step = np.tanh(S).T @ S / len(S) - np.diag((1 - np.tanh(S) ** 2).mean(0))
            turn = scipy.linalg.polar(step)[0]
            spanned = np.linalg.svd(white.T @ S / len(S), compute_uv=False)
            return np.allclose(spanned, 1, 0, 5e-3) and np.abs(np.diag(turn)).min() > 0.999

        tally.judge(case, is_right)
    tally.assert_none_wrong(0.6)


def gaussian_log_density(X, covariance):
    """Of the columns that vary, with the deviation of 0.001 that an exact relation is allowed."""
    X = (X - X[0])[:, np.ptp(X, axis=0) > 0]
    Z = (X - X.mean(0)) / X.std(0)
    if covariance == "full":
        _, values, axes = np.linalg.svd(Z / np.sqrt(len(Z)), full_matrices=False)
        deviations = np.maximum(values, 1e-3)
        Z = Z @ axes.T / deviations
    volume = np.log(X.std(0) * np.sqrt(2 * np.pi)).sum()
    volume += np.log(deviations).sum() if covariance == "full" else 0
    return -np.square(Z).sum(1) / 2 - volume


@pytest.mark.parametrize("online", [False, True], ids=["batch", "online"])
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_detector_has_the_gaussian_density(covariance, online):
    def fit(X):
        if not online:
            return jc.anomaly.fit(X, covariance=covariance, shrinkage=0.0)
        state = jc.online.anomaly.init(6, covariance=covariance, shrinkage=0.0)
        for batch in np.split(X, 8):
            state = jc.online.anomaly.update(state, batch)
        return state.model

    tally = Tally()
    for case in cases(24):

        def is_right(X=case.X):
            expected = gaussian_log_density(X, covariance)
            slack = 0.02 + 0.01 * (expected.max() - expected)
            return (np.abs(fit(X).log_density(X) - expected) <= slack).all()

        tally.judge(case, is_right)
    tally.assert_none_wrong(0.8 if online else 1)
