"""What `diagnose` gives a metric, and how it sums up the folds."""

import types
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics as peer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict, cross_val_score

import jaxclassic as jc
from jaxclassic import diagnose, features, metrics
from tests.helpers import close, rng

X = rng(3).normal(size=(60, 2))
SIGNAL = X @ [2, -1] + rng(4).normal(size=60)
TWO = np.where(SIGNAL > 0.5, "churn", "stay")
THREE = np.digitize(SIGNAL, [-1, 1])
FOLDS = np.arange(60) % 4
SPLITTER = PredefinedSplit(FOLDS)
LOGISTIC = LogisticRegression(tol=1e-9)
# Only the first two folds have any of the positive rows.
RARE = ((SIGNAL > 0.5) & (FOLDS < 2)).astype(int)


def validate(y, metric, fit=jc.logistic.fit, **options):
    return diagnose.cross_validate(fit, X, y, metric=metric, **{"folds": FOLDS, **options})


@cache
def rare_out_of_fold(method):
    fit = LogisticRegression(tol=1e-9, class_weight="balanced")
    return cross_val_predict(fit, X, RARE, cv=SPLITTER, method=method)


def scorer(metric, method, **keywords):
    return peer.make_scorer(metric, response_method=method, **keywords)


def auc_with_its_import(y, p):
    from sklearn.metrics import roc_auc_score

    return roc_auc_score(y, p)


class Auc:
    def __call__(self, y, p):
        return peer.roc_auc_score(y, p)


def test_a_detector_has_one_auc_whether_anomalies_are_labelled_one_or_minus_one():
    strange = np.arange(60) < 8

    def fit(X, y, sample_weight):
        return types.SimpleNamespace(log_density=None, score=lambda X: 10.0 * strange + X[:, 0])

    for y in (strange, np.where(strange, 1, -1), np.where(strange, -1, 1)):
        assert validate(y, "roc_auc", fit).mean == 1
    assert validate(np.where(strange, -1, 1), partial(metrics.roc_auc, positive=-1), fit).mean == 1


def test_a_foreign_metric_gets_the_scores_or_labels_that_it_needs():
    churn = {"pos_label": "churn"}
    precision = scorer(peer.average_precision_score, "decision_function", **churn)
    for y, metric, scoring, sign in [
        (TWO, peer.roc_auc_score, "roc_auc", 1),
        (TWO, lambda y, p: -peer.roc_auc_score(y, p), "roc_auc", -1),
        (TWO, lambda y, p: sum(auc_with_its_import(y, q) for q in [p]), "roc_auc", 1),
        (TWO, Auc(), "roc_auc", 1),
        (TWO, Auc().__call__, "roc_auc", 1),
        (TWO, peer.make_scorer(peer.roc_auc_score), "roc_auc", 1),
        (TWO, peer.log_loss, "neg_log_loss", -1),
        (TWO, "neg_log_loss", "neg_log_loss", 1),
        (TWO, peer.brier_score_loss, scorer(peer.brier_score_loss, "predict_proba", **churn), 1),
        (TWO, partial(peer.average_precision_score, **churn), precision, 1),
        (TWO, precision, precision, 1),
        (TWO, partial(peer.f1_score, **churn), scorer(peer.f1_score, "predict", **churn), 1),
        (TWO, peer.hinge_loss, scorer(peer.hinge_loss, "decision_function"), 1),
        (THREE, peer.roc_auc_score, "roc_auc_ovr", 1),
        (THREE, partial(peer.roc_auc_score, multi_class="ovo"), "roc_auc_ovo", 1),
        (THREE, peer.log_loss, "neg_log_loss", -1),
        (THREE, peer.brier_score_loss, "neg_brier_score", -1),
        (THREE, peer.top_k_accuracy_score, "top_k_accuracy", 1),
        (THREE, peer.get_scorer("f1_macro"), "f1_macro", 1),
    ]:
        expected = cross_val_score(LOGISTIC, X, y, cv=SPLITTER, scoring=scoring)
        close(validate(y, metric).validation, sign * expected, 1e-3)


def test_a_search_knows_which_way_is_better_or_asks():
    def best(metric, **options):
        values = [1e5, 0.1]
        return diagnose.validation_curve(
            jc.logistic.fit, X, TWO, "l2", values, metric=metric, folds=FOLDS, **options
        ).best

    def surprise(y, probabilities):
        return -np.log(probabilities[np.arange(len(y)), (y == "stay") * 1]).mean()

    for metric in (peer.log_loss, "neg_brier_score", peer.d2_log_loss_score, peer.zero_one_loss):
        assert best(metric) == 0.1
    assert best(lambda y, p: peer.log_loss(y, p)) == 0.1
    assert best(surprise, predict="predict_proba", ideal=0) == 0.1
    with pytest.raises(jc.InputError, match="ideal="):
        best(surprise, predict="predict_proba")


def test_r2_of_single_rows_is_pooled_and_a_mean_of_rows_is_not():
    predicted = cross_val_predict(LinearRegression(), X, SIGNAL, cv=60)
    for metric in (metrics.r2, peer.r2_score, "r2", lambda y, p: metrics.r2(y, p)):
        scores = validate(SIGNAL, metric, jc.linear.fit, folds=60)
        close(scores.mean, peer.r2_score(SIGNAL, predicted))
        assert np.isnan(scores.validation).all() and "pooled" in repr(scores)
    for metric in (peer.mean_absolute_error, lambda y, p: abs(y - p).mean()):
        scores = validate(SIGNAL, metric, jc.linear.fit, folds=np.arange(60))
        close(scores.validation, abs(SIGNAL - predicted), 0, 1e-5)


def test_folds_with_no_positive_row_are_pooled_and_never_averaged_as_zeros():
    fit = partial(jc.logistic.fit, class_weight="balanced")
    labels, scores = rare_out_of_fold("predict"), rare_out_of_fold("decision_function")
    for expected, each in [
        (peer.f1_score(RARE, labels), [metrics.f1, partial(peer.f1_score, zero_division=0)]),
        (peer.recall_score(RARE, labels), ["recall", lambda y, p: peer.recall_score(y, p)]),
        (peer.f1_score(RARE, labels, average="macro"), [partial(metrics.f1, average="macro")]),
        (peer.matthews_corrcoef(RARE, labels), [peer.matthews_corrcoef]),
        (peer.roc_auc_score(RARE, scores), [metrics.roc_auc, peer.roc_auc_score]),
        (peer.average_precision_score(RARE, scores), [peer.average_precision_score]),
    ]:
        for metric in each:
            found = validate(RARE, metric, fit)
            close(found.mean, expected)
            assert np.isnan(found.validation).tolist() == [False, False, True, True]
    with pytest.raises(jc.InputError, match="undefined even"):
        diagnose.cross_validate(fit, X, RARE, metric="f1", validation=(X, 0 * RARE))


def test_a_pooled_curve_is_saved_and_drawn(tmp_path):
    curve = diagnose.learning_curve(jc.linear.fit, X, SIGNAL, [30], folds=60, metric=metrics.r2)
    jc.save(tmp_path / "curve", curve)
    close(jc.load(tmp_path / "curve").mean, curve.mean)
    close(jc.plot.learning_curve(curve).lines[1].get_ydata(), curve.mean)


def test_a_fold_may_lack_a_class_or_a_category():
    frame = pd.DataFrame({"x": X[:, 0], "shop": np.where(np.arange(60) == 1, "new", "old")})
    y = np.where(np.arange(60) == 0, "absent", TWO)
    fit = features.chain(features.one_hot, jc.logistic.fit)
    found = diagnose.cross_validate(fit, frame, y, folds=FOLDS, metric=peer.log_loss)
    held = FOLDS == 0
    p = fit(frame[~held], y[~held]).predict_proba(frame[held])
    close(found.validation[0], metrics.log_loss(y[held], np.insert(p, 0, 0, axis=1)), 1e-3)
    # With the only positive row held out, all that can be learned is to say no.
    lone = validate(np.arange(60) == 0, metrics.accuracy)
    close(lone.validation, [14 / 15, 1, 1, 1])


def test_targets_far_from_zero_keep_their_errors():
    scoring = "neg_root_mean_squared_error"
    expected = cross_val_score(LinearRegression(), X, SIGNAL, cv=SPLITTER, scoring=scoring)
    close(validate(1.7e9 + SIGNAL, metrics.rmse, jc.linear.fit).validation, -expected)


def test_a_metric_that_takes_no_weights_is_given_repeated_rows():
    weighted = partial(validate, SIGNAL, fit=jc.linear.fit, sample_weight=1 + np.arange(60) % 3)
    close(weighted(lambda y, p: abs(y - p).mean()).mean, weighted(peer.mean_absolute_error).mean)


def test_test_rows_with_no_positive_row_give_no_score_of_zero():
    for metric in (metrics.f1, metrics.roc_auc):
        with pytest.warns(jc.DataWarning, match="undefined on the 60 test rows"):
            search = diagnose.grid_search(
                jc.logistic.fit, X, RARE, {}, metric=metric, folds=FOLDS, test=(X, 0 * RARE)
            )
        assert np.isnan(search.test)


def test_rows_of_weight_zero_may_hold_anything():
    dropped = np.arange(60) % 7 == 0
    blanked = np.where(dropped[:, None], np.nan, X), np.where(dropped, np.nan, SIGNAL)
    found = diagnose.cross_validate(jc.linear.fit, *blanked, folds=FOLDS, sample_weight=~dropped)
    splitter = PredefinedSplit(FOLDS[~dropped])
    expected = cross_val_score(
        LinearRegression(), X[~dropped], SIGNAL[~dropped], cv=splitter,
        scoring="neg_mean_squared_error",
    )  # fmt: skip
    close(found.validation, -expected / 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fit": jc.svm.fit, "metric": metrics.log_loss}, "predict_proba, which this SVM"),
        ({"fit": LOGISTIC}, "function that fits"),
        ({"fit": lambda X, y: None}, "sample_weight"),
        ({"metric": "acuracy"}, "not in jc.metrics"),
        ({"metric": [metrics.f1]}, "one function"),
        ({"metric": metrics.confusion_matrix}, "one number"),
        ({"metric": peer.f1_score}, "pos_label"),
        ({"metric": peer.average_precision_score}, "pos_label="),
        ({"metric": lambda y, s: peer.average_precision_score(y, s)}, "takes for positive"),
        ({"metric": lambda model, X, y: 0}, "predict="),
        ({"metric": lambda y, p: 0, "sample_weight": 0.5 + FOLDS}, "takes no sample_weight"),
        ({"predict": "probabilities"}, "does not have"),
        ({"predict": lambda model, X: model.weights}, "each of the 60 rows"),
    ],
)
def test_a_fit_or_a_metric_that_will_not_do_is_named(options, message):
    with pytest.raises(jc.InputError, match=message):
        validate(TWO, **{"metric": None, **options})


def test_a_small_error_is_not_printed_as_zero():
    errors = np.array([2e-6, 4e-6])
    assert repr(jc.diagnose.Scores(errors, errors, "error")) == "Scores(error 3e-06 ± 1e-06)"
