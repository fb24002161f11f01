import functools

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
import sklearn.model_selection
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxclassic as jc
from jaxclassic import diagnose, features
from jaxclassic.diagnose import trials
from tests.helpers import close, course, rng

IRIS = jc.datasets.load_iris()
FOLDS = np.arange(150) % 5
POLYNOMIAL = features.chain(features.polynomial, features.standardize, jc.linear.fit)


def peer_scores(estimator, X, y, scoring, **options):
    folds = sklearn.model_selection.PredefinedSplit(FOLDS[: len(y)])
    return sklearn.model_selection.cross_val_score(
        estimator, X, y, cv=folds, scoring=scoring, **options
    )


@given(st.integers(0, 999), st.integers(10, 60), st.integers(3, 20))
def test_a_split_uses_each_row_once_and_shares_out_each_class(key, common, rare):
    y = np.repeat(["common", "rare"], [common, rare])
    parts = diagnose.split(pd.DataFrame({"row": np.arange(len(y))}), y, key=key)
    assert sorted(np.concatenate([X["row"] for X, _ in parts])) == list(range(len(y)))
    for (X, labels), share in zip(parts, (0.6, 0.2, 0.2), strict=True):
        np.testing.assert_array_equal(y[X["row"]], labels)
        assert abs((labels == "rare").sum() - share * rare) <= 1.5


@pytest.mark.parametrize(
    ("metric", "scoring", "sign"),
    [
        (sklearn.metrics.accuracy_score, "accuracy", 1),
        (jc.metrics.log_loss, "neg_log_loss", -1),
        (jc.metrics.roc_auc, "roc_auc", 1),
        (functools.partial(jc.metrics.roc_auc, positive="versicolor"), "roc_auc", 1),
    ],
)
def test_cross_validation_with_string_labels_agrees_with_scikit_learn(metric, scoring, sign):
    X, y = IRIS[0][50:, :2], IRIS[1][50:]
    scores = diagnose.cross_validate(jc.logistic.fit, X, y, metric=metric, folds=FOLDS[:100])
    close(scores.validation, sign * peer_scores(LogisticRegression(tol=1e-9), X, y, scoring))


def test_a_chain_is_refitted_inside_each_fold_in_groups_of_any_size(monkeypatch):
    monkeypatch.setattr(trials, "_CPU_GROUP_CELLS", 25_000)
    X, y = IRIS[0][:, :3] + 50 * (FOLDS == 0)[:, None], IRIS[0][:, 3]
    fit = functools.partial(features.chain(features.standardize, jc.linear.fit), l2=30)
    scores = diagnose.cross_validate(fit, X, y, folds=FOLDS)
    expected = peer_scores(
        make_pipeline(StandardScaler(), Ridge(30)), X, y, "neg_mean_squared_error"
    )
    close(scores.validation, -expected / 2)


def test_a_fit_that_cannot_be_traced_is_run_fold_by_fold():
    X, y = IRIS[0][:, :3], IRIS[0][:, 3]

    def fit(X, y, sample_weight):
        return Ridge().fit(X, y, np.asarray(sample_weight))

    scores = diagnose.cross_validate(fit, X, y, metric=jc.metrics.r2, folds=FOLDS)
    close(scores.validation, peer_scores(Ridge(), X, y, "r2"))
    frame = pd.DataFrame({"length": np.where(FOLDS == 1, np.nan, X[:, 2]), "species": IRIS[1]})
    tidy = features.chain(features.fill, features.one_hot, jc.linear.fit)
    assert diagnose.cross_validate(tidy, frame, y, metric=jc.metrics.r2).mean > 0.9


def test_course_ex5_penalties():
    data = course("ex5data1.mat")
    scaled = functools.partial(features.standardize, ddof=1)
    fit = features.chain(functools.partial(features.polynomial, degree=8), scaled, jc.linear.fit)
    values = [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]
    inputs, validation = (fit, data["X"], data["y"]), (data["Xval"], data["yval"])
    curve = diagnose.validation_curve(*inputs, "l2", values, validation=validation)
    train = [
        0.02889,
        0.11269,
        0.17092,
        0.22150,
        0.28185,
        0.45932,
        0.92176,
        2.07619,
        4.90135,
        16.0922,
    ]
    held = [
        53.8814,
        9.84018,
        16.2979,
        16.9462,
        12.8289,
        7.58701,
        4.63683,
        4.26063,
        3.82291,
        9.94551,
    ]
    close([curve.train[:, 0], curve.mean], [train, held], 5e-4)
    search = diagnose.grid_search(
        *inputs, {"l2": values}, validation=validation, test=(data["Xtest"], data["ytest"])
    )
    assert curve.best == search.best["l2"] == 3
    close(search.test, 3.8598881051)


def test_course_ex5_learning_curves():
    data = course("ex5data1.mat")

    def curve(fit, sizes):
        validation = data["Xval"], data["yval"]
        return diagnose.learning_curve(
            fit, data["X"], data["y"], sizes, validation=validation, shuffle=False
        )

    line = curve(jc.linear.fit, range(1, 13))
    close(line.train[[0, 1, -1], 0], [0, 0, 22.3739064951], 1e-5, 1e-9)
    assert line.reading == "high bias" and "more rows will not help" in line.remedy
    assert curve(functools.partial(POLYNOMIAL, degree=8), range(1, 13)).reading == "high variance"
    assert curve(functools.partial(POLYNOMIAL, degree=8, l2=1), range(1, 13)).reading == "neither"


def test_rows_sorted_by_class_give_a_score_at_every_size():
    X, y = rng().normal(size=(100, 2)), np.arange(100) >= 80
    curve = diagnose.learning_curve(jc.logistic.fit, X, y, [0.03, 0.1, 0.5, 1.0])
    assert curve.sizes == (2, 8, 40, 80)
    assert np.isfinite(curve.validation).all()


def test_a_grid_finds_the_degree_whichever_way_the_metric_runs_and_never_sees_the_test_rows():
    x = rng().uniform(-2, 2, (100, 1))
    y, seen = x[:, 0] ** 3 - 2 * x[:, 0] + rng(1).normal(0, 0.1, 100), []

    def fit(X, y, sample_weight, **options):
        seen.append(sample_weight)
        return POLYNOMIAL(X, y, sample_weight=sample_weight, **options)

    for metric in (jc.metrics.r2, jc.metrics.rmse):
        search = diagnose.grid_search(
            fit, x, y, {"degree": [1, 3], "l2": [50, 0.01]}, metric=metric
        )
        assert search.best == {"degree": 3, "l2": 0.01}
    assert search.validation.shape == (2, 2, 5)
    unseen = seen[-1] == 0
    assert unseen.sum() == 20
    close(search.test, jc.metrics.rmse(y[unseen], search.model.predict(x[unseen])))


def test_a_failed_fold_names_its_cause():
    with pytest.raises(jc.InputError, match="l2 must be"):
        diagnose.validation_curve(jc.linear.fit, IRIS[0][:, :3], IRIS[0][:, 3], "l2", [1.0, -1.0])


def test_the_bootstrap_agrees_with_the_standard_errors():
    X = rng().normal(size=(400, 2))
    y = X @ [1, 2] + rng(1).normal(size=400)
    found, model = diagnose.bootstrap(jc.linear.fit, X, y, samples=400), jc.linear.fit(X, y)
    errors = jc.linear.standard_errors(model, X, y)
    close(found.estimate, model.weights)
    close(found.standard_error, errors.weights, 0.15)
    close(found.interval(), errors.intervals()[0], 0, 0.02)


def test_the_positive_class_of_average_precision_is_never_guessed():
    X = rng().normal(size=(100, 2))
    y = np.where(X[:, 0] > 1, "churn", "stay")
    with pytest.raises(jc.InputError, match="positive"):
        jc.diagnose.cross_validate(jc.logistic.fit, X, y, metric=jc.metrics.average_precision)


def test_whole_numbers_are_cross_validated_eagerly_unless_they_are_classes():
    X, y = rng().normal(size=(200, 3)), np.r_[2, np.arange(199) % 2]
    traced = set()

    def noting(fit):
        def noted(X, y, sample_weight):
            traced.update([fit] * (not isinstance(sample_weight, np.ndarray)))
            return fit(X, y, sample_weight=sample_weight)

        return noted

    for fit in (jc.linear.fit, jc.logistic.fit):
        diagnose.cross_validate(noting(fit), X, y, folds=np.arange(200) % 5)
    assert traced == {jc.logistic.fit}


def test_a_fit_that_ignores_its_weights_is_refused_but_one_that_drops_the_rows_is_not():
    def ignoring(X, y, sample_weight):
        return jc.logistic.fit(X, y)

    for fit in (ignoring, features.chain(features.standardize, ignoring)):
        with pytest.raises(jc.InputError, match="ignores its sample_weight"):
            diagnose.cross_validate(fit, *IRIS)

    def dropping(X, y, sample_weight):
        return jc.logistic.fit(X[sample_weight > 0], y[sample_weight > 0])

    assert diagnose.cross_validate(dropping, *IRIS).mean < 0.1


def test_no_step_of_a_scikit_learn_pipeline_sees_the_held_out_rows():
    X, y = rng().normal(size=(100, 2000)), np.arange(100) % 2
    pipeline = make_pipeline(SelectKBest(k=20), LogisticRegression())

    def fit(X, y, sample_weight):
        return clone(pipeline).fit(X, y, logisticregression__sample_weight=sample_weight)

    folds = sklearn.model_selection.PredefinedSplit(FOLDS[:100])
    expected = sklearn.model_selection.cross_val_score(pipeline, X, y, cv=folds).mean()
    close(diagnose.cross_validate(fit, X, y, folds=folds, metric="accuracy").mean, expected)
    assert diagnose.cross_validate(features.chain(features.standardize, fit), X, y).mean > 0.35


def test_a_quantile_regression_is_scored_by_its_pinball_loss():
    X = rng().uniform(size=(200, 1))
    y = 100 + 10 * X[:, 0] * rng(1).normal(size=200)
    fit = functools.partial(jc.glm.fit, family="quantile", quantile=0.9)
    pinball = functools.partial(sklearn.metrics.mean_pinball_loss, alpha=0.9)
    expected = diagnose.cross_validate(fit, X, y, metric=pinball).mean
    close(diagnose.cross_validate(fit, X, y).mean, expected)
