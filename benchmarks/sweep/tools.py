"""The transforms, the metrics and the diagnostics."""

import functools

import numpy as np
from sklearn import impute, linear_model, metrics, model_selection, preprocessing, svm

import jaxclassic as jc
from benchmarks.sweep.problems import Call, Contest, through


def _agreeing(ours, peer):
    """A contest with one right answer, which is taken to be the peer's."""
    expected = np.asarray(peer(), float)

    def error(result):
        return 1 + 100 * np.abs(np.asarray(result) - expected).max() / np.abs(expected).max()

    return Contest(ours, {"scikit-learn": peer}, error)


def _transform(ours, peer, prepare=lambda X: X):
    def contest(problem, interface):
        X = through(interface, prepare(problem.X))
        return _agreeing(lambda: ours(X).transform(X), lambda: peer().fit_transform(X))

    return contest


def _power(problem, interface):
    """The best power is only roughly defined, so the result is judged by its skewness."""
    kinds = jc.features.yeo_johnson, preprocessing.PowerTransformer
    contest = _transform(*kinds, lambda X: np.exp(X / 4))(problem, interface)
    return contest._replace(error=lambda Z: 1 + np.abs(np.mean(np.asarray(Z) ** 3, 0)).max())


def _with_blanks(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)


def _one_hot(problem, interface):
    X = (7 * problem.X[:, :4]).astype(int) % 12
    if interface == "frame":
        X = through(interface, np.array([f"kind {number:02}" for number in range(12)])[X])
    peer = preprocessing.OneHotEncoder(sparse_output=False, dtype=np.float32)
    return _agreeing(
        lambda: jc.features.one_hot(X, range(4)).transform(X), lambda: peer.fit_transform(X)
    )


def _metric(ours, peer, sides, **options):
    def contest(problem, interface):
        pair = [through(interface, side) for side in sides(problem)]
        return _agreeing(lambda: ours(*pair, **options), lambda: peer(*pair, **options))

    return contest


def _numbers(problem):
    return problem.numbers, problem.numbers + problem.X[:, 0] / 4


def _labels(problem):
    return problem.classes, np.where(problem.two, problem.classes, 0)


def _scores(problem):
    return problem.two, 1 / (1 + np.exp(-_numbers(problem)[1]))


def _cross_validation(fit, estimator, target, metric, problem, interface):
    X, y = (through(interface, part) for part in (problem.X, getattr(problem, target)))
    folds = np.arange(len(y)) % 5
    return Contest(
        lambda: jc.diagnose.cross_validate(fit, X, y, folds=folds, metric=metric).mean,
        {"scikit-learn": lambda: model_selection.cross_val_score(
            estimator, X, y, cv=model_selection.PredefinedSplit(folds), scoring=metric
        ).mean()},
        lambda score: 2 - score,
    )  # fmt: skip


def _learning_curve(problem, interface):
    X, y = through(interface, problem.X), through(interface, problem.two)
    peer, sizes = linear_model.LogisticRegression(max_iter=1000), np.linspace(0.1, 1, 10)
    return Contest(
        lambda: jc.diagnose.learning_curve(jc.logistic.fit, X, y, metric="accuracy").validation,
        {"scikit-learn": lambda: model_selection.learning_curve(peer, X, y, train_sizes=sizes)[2]},
        lambda scores: 2 - scores[-1].mean(),
    )


def _search(problem, interface):
    X, y, l2 = (
        through(interface, problem.X),
        through(interface, problem.classes),
        4.0 ** np.arange(8),
    )
    options = {"metric": "accuracy", "test": None}
    peer = model_selection.GridSearchCV(
        linear_model.LogisticRegression(max_iter=1000), {"C": 1 / l2}
    )
    return Contest(
        lambda: jc.diagnose.grid_search(jc.logistic.fit, X, y, {"l2": l2}, **options).mean,
        {"scikit-learn": lambda: peer.fit(X, y).cv_results_["mean_test_score"]},
        lambda scores: 2 - scores.max(),
    )


_ENDS = ("tiny", "tall")
_VALIDATED = {
    "ridge": (functools.partial(jc.linear.fit, l2=1.0), linear_model.Ridge(), "numbers", "r2"),
    "SVM": (jc.svm.fit, svm.SVC(), "two", "accuracy"),
}
CALLS = [
    Call("standardize", _ENDS, _transform(jc.features.standardize, preprocessing.StandardScaler)),
    Call("polynomial", ("small",), _transform(
        jc.features.polynomial, lambda: preprocessing.PolynomialFeatures(include_bias=False)
    )),
    Call("yeo_johnson", ("small",), _power),
    Call("fill", ("middling",), _transform(
        jc.features.fill, lambda: impute.SimpleImputer(strategy="median"), _with_blanks
    )),
    Call("one_hot", _ENDS, _one_hot),
    Call("accuracy", ("tall",), _metric(jc.metrics.accuracy, metrics.accuracy_score, _labels)),
    Call("f1", _ENDS, _metric(jc.metrics.f1, metrics.f1_score, _labels, average="macro")),
    Call("r2", ("tall",), _metric(jc.metrics.r2, metrics.r2_score, _numbers)),
    Call("log_loss", ("tall",), _metric(jc.metrics.log_loss, metrics.log_loss, _scores)),
    Call("roc_auc", ("tall",), _metric(jc.metrics.roc_auc, metrics.roc_auc_score, _scores)),
    Call("silhouette", ("small",), _metric(
        jc.metrics.silhouette, metrics.silhouette_score, lambda problem: problem[:2]
    )),
    Call("cross_validate ridge", ("middling",), functools.partial(
        _cross_validation, *_VALIDATED["ridge"]
    )),
    Call("cross_validate SVM", ("tiny",), functools.partial(_cross_validation, *_VALIDATED["SVM"])),
    Call("learning_curve", ("small",), _learning_curve),
    Call("grid_search", ("small",), _search),
]  # fmt: skip
