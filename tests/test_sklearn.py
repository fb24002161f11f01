import copy
import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import base, datasets, exceptions, model_selection, pipeline, preprocessing
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxclassic as jc
from jaxclassic import sklearn as ours
from tests.helpers import close, rng

X, Y = datasets.load_iris(return_X_y=True)
ESTIMATORS = [
    ours.KMeans(n_clusters=3),
    ours.PCA(),
    ours.FastICA(),
    ours.LinearRegression(),
    ours.Ridge(),
    ours.LogisticRegression(),
    ours.SVC(),
    ours.LinearSVC(),
    ours.ElasticNet(),
    ours.PoissonRegressor(),
    ours.HuberRegressor(),
    ours.RidgeCV(),
    ours.LassoCV(alphas=[0.01, 1.0], cv=2),
    ours.LogisticRegressionCV(Cs=[0.1, 1.0], cv=2),
    ours.TruncatedSVD(n_components=1),
    ours.MiniBatchKMeans(n_clusters=3, batch_size=32),
    ours.MLPClassifier(),
    ours.MLPRegressor(),
    ours.GaussianAnomalyDetector(),
]


WEIGHT_CHECKS = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]


def expected_failures(estimator):
    reason = "It wants agreement to 1e-7, which is below float32's rounding."
    if isinstance(estimator, ours.SVC):
        reason = "It wants agreement to 1e-7, and the solver stops at tol, as scikit-learn's does."
    failures = dict.fromkeys(WEIGHT_CHECKS, reason)
    if isinstance(estimator, ours.Ridge):
        failures["check_non_transformer_estimators_n_iter"] = "A direct solver's is None."
    return failures


# The checks fit toy data, on which these warnings are right.
@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::jaxclassic.DataWarning"
)
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [ours.Ridge(), ours.LogisticRegression()], ids=repr)
def test_the_weight_check_passes_in_float64(estimator):
    with jax.enable_x64(True):
        getattr(estimator_checks, WEIGHT_CHECKS[0])(type(estimator).__name__, estimator)


def both(estimator, *data):
    original = next(
        kind
        for kind in type(estimator).__mro__
        if kind.__module__.startswith("sklearn.") and kind.__name__ == type(estimator).__name__
    )
    return estimator.fit(*data), original(**estimator.get_params()).fit(*data)


SVC_FIELDS = "intercept_ n_support_ support_ dual_coef_ decision_function"
LINEAR_FIELDS = "coef_ intercept_ predict"
PCA_FIELDS = (
    "components_ explained_variance_ explained_variance_ratio_ singular_values_ mean_ "
    "noise_variance_ transform score"
)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("estimator", "y", "fields"),
    [
        (ours.LinearRegression(), Y[:, None], "coef_ intercept_ predict"),
        (ours.Ridge(alpha=30), Y, "coef_ intercept_ predict"),
        (ours.Ridge(fit_intercept=False, solver="lsqr", tol=1e-9), Y, LINEAR_FIELDS),
        (ours.Lasso(0.02, tol=1e-9), np.c_[Y, Y == 1], LINEAR_FIELDS),
        (ours.ElasticNet(0.1, l1_ratio=0.3, tol=1e-9), Y, LINEAR_FIELDS),
        (ours.LinearRegression(positive=True), Y, LINEAR_FIELDS),
        (ours.ElasticNet(0.01, positive=True, tol=1e-9), X[:, 0] - X[:, 1], LINEAR_FIELDS),
        (ours.RidgeCV(store_cv_results=True), Y, f"alpha_ best_score_ cv_results_ {LINEAR_FIELDS}"),
        (ours.RidgeCV(cv=3, scoring="neg_mean_absolute_error"), Y, "alpha_ best_score_"),
        (
            ours.ElasticNetCV(l1_ratio=[0.5, 1], tol=1e-8, max_iter=10**5),
            Y,
            f"alpha_ alphas_ l1_ratio_ mse_path_ {LINEAR_FIELDS}",
        ),
        (ours.GammaRegressor(alpha=0.1, tol=1e-8), Y + 1, LINEAR_FIELDS),
        (ours.TweedieRegressor(power=0, link="log", tol=1e-8), Y, LINEAR_FIELDS),
        (ours.QuantileRegressor(quantile=0.8, alpha=0.01), X[:, 0] ** 2, LINEAR_FIELDS),
        (ours.LogisticRegression(solver="liblinear", tol=1e-7), Y == 2, LINEAR_FIELDS),
        (
            ours.LogisticRegressionCV(Cs=[0.01, 1], tol=1e-7, max_iter=999),
            Y,
            "C_ n_features_in_ coef_",
        ),
        (ours.LinearSVC(class_weight={1: 3}, tol=1e-7), Y, "coef_ intercept_ decision_function"),
        (ours.LinearSVC(loss="hinge", max_iter=10**6), Y == 2, "coef_ intercept_"),
        (
            ours.TruncatedSVD(3),
            None,
            "components_ explained_variance_ratio_ singular_values_ transform",
        ),
        (
            ours.LogisticRegression(C=0.1, tol=1e-7, class_weight={0: 3}),
            Y,
            "coef_ intercept_ predict_proba",
        ),
        (ours.SVC(tol=1e-5), Y, SVC_FIELDS),
        (
            ours.SVC(kernel="linear", tol=1e-5, decision_function_shape="ovo"),
            Y,
            "coef_ intercept_ decision_function",
        ),
        (ours.SVC(kernel="sigmoid", gamma=0.002, tol=1e-5), Y == 2, "decision_function"),
        (ours.SVC(kernel=lambda A, B: A * [2, 1, 1, 3] @ B.T, tol=1e-5), Y, "decision_function"),
        (ours.PCA(0.95, whiten=True), None, PCA_FIELDS),
        (ours.PCA("mle"), None, "n_components_ components_ noise_variance_"),
        (
            ours.KMeans(3, init=X[[0, 60, 120]], tol=0),
            None,
            "cluster_centers_ labels_ inertia_ transform score",
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_parameters_and_attributes_mean_what_scikit_learns_do(estimator, y, fields):
    rows = X + 0.01 * rng().normal(size=X.shape)  # no two alike, so that the dual is unique
    for field in fields.split():
        found, expected = (getattr(fitted, field) for fitted in both(estimator, rows, y))
        found, expected = (value(rows) if callable(value) else value for value in (found, expected))
        assert np.shape(found) == np.shape(expected)
        close(found, expected, 2e-3, 5e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_networks_coefficients_give_its_predictions_and_alpha_means_the_same():
    found = ours.MLPRegressor(alpha=3.0, batch_size=30, random_state=0).fit(X, Y + 2.0)
    (first, second), (inner, outer) = found.coefs_, found.intercepts_
    close((np.maximum(X @ first + inner, 0) @ second + outer)[:, 0], found.predict(X))
    penalty = 3.0 / (2 * 30) * (np.square(first).sum() + np.square(second).sum())
    close(found.loss_, np.square(found.predict(X) - Y - 2).mean() / 2 + penalty)


def test_they_work_in_a_searched_pipeline_on_frames_and_come_back_from_pickle():
    frame, names = pd.DataFrame(X, columns=list("abcd")), np.array(["x", "y", "z"])[Y]
    steps = pipeline.make_pipeline(
        preprocessing.StandardScaler(), ours.PCA(), ours.LogisticRegression()
    )
    search = model_selection.GridSearchCV(
        steps.set_output(transform="pandas"), {"logisticregression__C": [0.001, 10]}
    )
    best = pickle.loads(pickle.dumps(search.fit(frame, names).best_estimator_))
    assert best[-1].C == 10
    assert best.score(frame, names) > 0.96
    assert best[:-1].transform(frame).columns.tolist() == ["pca0", "pca1", "pca2", "pca3"]
    assert type(base.clone(best[-1])) is ours.LogisticRegression


@pytest.mark.parametrize(
    "estimator",
    [
        ours.LassoCV(positive=True),
        ours.TweedieRegressor(power=1, link="identity"),
        ours.MLPClassifier(solver="sgd", learning_rate="adaptive"),
        ours.FastICA(algorithm="deflation"),
    ],
    ids=repr,
)
def test_an_unsupported_parameter_is_an_error(estimator):
    with pytest.raises(jc.InputError, match="does not support"):
        estimator.fit(X, Y)


def test_plain_tables_have_their_columns_and_parameters_checked_on_every_call():
    X, y = jc.datasets.load_iris()[0], np.arange(150.0)
    frame, estimator = pd.DataFrame(X, columns=list("abcd")), ours.Ridge()
    with pytest.raises(ValueError, match="same order"):
        estimator.fit(frame, y).predict(frame[list("dcba")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        estimator.predict(X)
    assert not hasattr(estimator.fit(X[:, :3], y), "feature_names_in_")
    with pytest.raises(ValueError, match="expecting 3 features"):
        estimator.predict(X)
    with pytest.raises(ValueError, match="fit_intercept"):
        estimator.set_params(fit_intercept="yes").fit(X, y)


def test_a_parameter_that_scikit_learns_solver_would_not_read_is_accepted():
    plain = ours.MLPClassifier(max_iter=2000, tol=0.1, random_state=0)
    other = base.clone(plain).set_params(learning_rate="adaptive", max_fun=5)
    close(other.fit(X, Y).predict_proba(X), plain.fit(X, Y).predict_proba(X))


def test_a_component_has_scikit_learns_sign_where_its_two_largest_entries_nearly_tie():
    rows = np.outer(X[:, 0], [0.9995, -1, 0.1, 0.2])
    for estimator in (ours.PCA(1), ours.TruncatedSVD(1)):
        found, expected = both(estimator, rows)
        close(found.components_, expected.components_, atol=1e-5)


def test_the_distances_from_centres_come_as_a_frame_if_that_is_asked_for():
    model = ours.KMeans(3).set_output(transform="pandas")
    for distances in (model.fit_transform(X), model.transform(X)):
        assert distances.columns.tolist() == ["kmeans0", "kmeans1", "kmeans2"]


def test_sources_of_arbitrary_variance_have_length_one_and_mix_back():
    rows = rng().laplace(size=X.shape) @ rng(1).normal(size=(4, 4))
    found = ours.FastICA(whiten="arbitrary-variance", random_state=0).fit(rows)
    close(np.linalg.norm(found.transform(rows), axis=0), np.ones(4), 1e-4)
    close(found.inverse_transform(found.transform(rows)), rows, 1e-10, 1e-10)


def test_an_svc_that_float32_cannot_resolve_is_fitted_in_float64():
    found, expected = both(ours.SVC(kernel="poly", gamma="auto"), X[:, :2], Y)
    assert found.fit_status_ == 0
    assert (found.predict(X[:, :2]) == expected.predict(X[:, :2])).mean() > 0.98


def test_logistic_cv_has_the_attributes_of_the_installed_scikit_learn():
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        found, expected = both(ours.LogisticRegressionCV(cv=2, max_iter=999), X[50:], Y[50:])
        close(found.Cs_, expected.Cs_)
        for name in ("C_", "l1_ratio_", "scores_", "coefs_paths_", "n_iter_"):
            shapes = (jax.tree.map(np.shape, getattr(each, name)) for each in (found, expected))
            assert next(shapes) == next(shapes)


@pytest.mark.skipif("l1_ratio" not in ours.PoissonRegressor().get_params(), reason="before 1.10")
def test_a_poisson_regression_takes_the_elastic_net():
    found, expected = both(ours.PoissonRegressor(alpha=0.1, l1_ratio=0.7, tol=1e-8), X, Y)
    close(found.coef_, expected.coef_, 2e-3, 5e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("estimator", "attributes", "method"),
    [
        (ours.Ridge(), "coef_ intercept_", "predict"),
        (ours.PoissonRegressor(), "coef_ intercept_", "predict"),
        (ours.LogisticRegression(), "coef_ intercept_", "predict_proba"),
        (ours.LinearSVC(), "coef_ intercept_", "decision_function"),
        (ours.KMeans(3), "cluster_centers_", "transform"),
        (ours.PCA(2, whiten=True), "components_ mean_ explained_variance_", "transform"),
        (ours.TruncatedSVD(3), "components_", "transform"),
        (ours.MLPRegressor(max_iter=50), "coefs_ intercepts_", "predict"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_predictions_follow_attributes_that_are_assigned_or_changed_in_place(
    estimator, attributes, method
):
    found, expected = both(estimator, X, Y)
    for name in attributes.split():
        setattr(found, name, copy.deepcopy(getattr(expected, name)))
    close(getattr(found, method)(X), getattr(expected, method)(X), 1e-9, 1e-9)
    for fitted in (found, expected):
        getattr(fitted, attributes.split()[0])[0] *= 0.5
    close(getattr(found, method)(X), getattr(expected, method)(X), 1e-9, 1e-9)


def test_an_estimator_that_was_never_fitted_predicts_from_given_coefficients():
    model = ours.LogisticRegression()
    model.coef_, model.intercept_ = np.array([[0, 0, 1.0, 0]]), np.array([-2.5])
    model.classes_ = np.array(["short", "long"])
    assert (model.predict(X) == np.where(X[:, 2] > 2.5, "long", "short")).all()
    close(model.model_.weights, [0, 0, 1, 0])


def test_partial_fit_goes_on_from_assigned_attributes():
    clusters = ours.MiniBatchKMeans(3, random_state=0).partial_fit(X)
    labels, clusters.cluster_centers_ = clusters.labels_, clusters.cluster_centers_[::-1]
    assert (clusters.partial_fit(X).labels_ == 2 - labels).mean() > 0.95
    network = ours.MLPRegressor(learning_rate_init=1e-9, random_state=0).partial_fit(X, Y)
    before = network.predict(X)
    network.intercepts_[-1] += 7
    close(network.partial_fit(X, Y).predict(X), before + 7, atol=0.01)


def test_a_warm_start_reaches_the_same_optimum_sooner():
    warm = ours.LogisticRegression(warm_start=True).fit(X, Y)
    cold = base.clone(warm).fit(X[1:], Y[1:])
    close(warm.fit(X[1:], Y[1:]).coef_, cold.coef_, atol=1e-3)
    assert warm.n_iter_ < cold.n_iter_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_network_learns_by_partial_fit_and_goes_on_from_a_fit():
    network = ours.MLPClassifier(batch_size=16, random_state=0)
    for _ in range(20):
        network = pickle.loads(pickle.dumps(network.partial_fit(X, Y, classes=[0, 1, 2])))
    assert network.score(X, Y) > 0.85
    fitted = ours.MLPRegressor(max_iter=50, random_state=0).fit(X, 10 * Y)
    before = fitted.predict(X)
    close(
        fitted.set_params(learning_rate_init=1e-9).partial_fit(X, 10 * Y).predict(X),
        before,
        atol=0.01,
    )
    fitted = ours.MLPRegressor(max_iter=50, warm_start=True, random_state=0).fit(X, 10 * Y)
    assert fitted.score(X, 10 * Y) + 0.05 < fitted.fit(X, 10 * Y).score(X, 10 * Y)


def test_a_calibrated_svc_predicts_its_likeliest_class():
    model = ours.SVC(probability=True, cache_size=10).fit(X, Y)
    assert (model.predict_proba(X).argmax(1) == model.predict(X)).all()
    assert not hasattr(ours.SVC(), "predict_proba")


def test_stopping_early_gives_scikit_learns_warning_and_float64_is_used_where_it_must_be():
    with pytest.warns(exceptions.ConvergenceWarning):
        ours.LogisticRegression(max_iter=1).fit(X, Y)
    rows = np.c_[X[:, 0], X[:, 0] + 1e-8 * X[:, 1]]
    close(ours.LinearRegression().fit(rows, X[:, 1]).predict(rows), X[:, 1], 1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_network_does_not_stop_once_it_has_learnt_the_targets_offset():
    rows = rng().normal(size=(3000, 3))
    y = np.sin(2 * rows[:, 0]) + rows[:, 1] * rows[:, 2] + 50
    assert ours.MLPRegressor(max_iter=500, random_state=0).fit(rows, y).score(rows, y) > 0.9


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_class_weights_move_an_svcs_predictions_and_not_its_probabilities():
    r = np.random.default_rng(0)
    rows = r.normal(size=(1000, 5))
    rare = rows[:, 0] + rows[:, 1] + r.normal(size=1000) > 2.5
    estimator = ours.SVC(probability=True, class_weight="balanced").fit(rows, rare)
    assert abs(estimator.predict_proba(rows)[:, 1].mean() - rare.mean()) < 0.02
    assert estimator.predict(rows)[rare].mean() > 0.8
    rare = np.arange(1000) < 10
    rows[rare] += 4
    assert np.median(estimator.fit(rows, rare).predict_proba(rows[rare])[:, 1]) > 0.8
