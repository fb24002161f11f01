"""Each model's fit and predictions."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

import jaxclassic as jc
import jaxclassic.sklearn
from benchmarks.sweep.problems import Call, Contest, through

_JUDGED_ROWS = 20_000
_INTERFACES = ("NumPy", "frame", "estimator")


class Subject(NamedTuple):
    fit: Callable[..., Any]  # ours, of the problem, X and y
    target: str | None  # the field of the problem that is y
    estimator: str  # in scikit-learn
    settings: Callable[[Any], dict]  # of the estimator, for a problem
    method: str  # whose result is judged
    error: Callable[..., float]  # of X, y and that result
    fits: tuple[str, ...]  # the shapes that it is fitted on
    predicts: tuple[str, ...] = ()
    other_solvers: tuple[dict, ...] = ()


def _squared_error(X, y, predicted):
    return np.mean(np.square(predicted - y)) + 1e-3 * np.var(y)  # an exact fit has only rounding


def _log_loss(X, y, probabilities):
    return 0.01 - np.log(np.maximum(probabilities[np.arange(len(y)), y], 1e-7)).mean()


def _mistakes(X, y, predicted):
    return np.mean(predicted != y) + 0.1  # so that one row more is no large share


def _distortion(X, _, labels):
    sums = np.zeros((labels.max() + 1, X.shape[1]))
    np.add.at(sums, labels, X)
    return np.square(X - sums[labels] / np.bincount(labels)[labels, None]).sum(1).mean()


def _unexplained(X, _, Z):
    X, Z = X - X.mean(0, float), Z - Z.mean(0, float)
    return np.square(X - Z @ np.linalg.lstsq(Z, X)[0]).mean()


def _components(problem):
    return min(10, problem.X.shape[1] // 2)


_NEWTON = ({"solver": "newton-cholesky"},)
_SUBJECTS = {
    "least squares": Subject(
        lambda _, X, y: jc.linear.fit(X, y), "numbers", "linear_model.LinearRegression",
        lambda _: {}, "predict", _squared_error, ("tiny", "middling", "tall"), ("one row", "tall"),
    ),
    "ridge": Subject(
        lambda _, X, y: jc.linear.fit(X, y, l2=10.0), "numbers", "linear_model.Ridge",
        lambda _: {"alpha": 10.0}, "predict", _squared_error, ("small", "wide"),
    ),
    "logistic": Subject(
        lambda _, X, y: jc.logistic.fit(X, y), "two", "linear_model.LogisticRegression",
        lambda _: {"max_iter": 1000}, "predict_proba", _log_loss,
        ("tiny", "middling", "tall", "wide"), ("tall",), _NEWTON,
    ),
    "softmax": Subject(
        lambda _, X, y: jc.logistic.fit(X, y), "classes", "linear_model.LogisticRegression",
        lambda _: {"max_iter": 1000}, "predict_proba", _log_loss,
        ("tiny", "middling", "many classes"), ("one row", "many classes"), _NEWTON,
    ),
    "SVM": Subject(
        lambda _, X, y: jc.svm.fit(X, y), "classes", "svm.SVC", lambda _: {}, "predict", _mistakes,
        ("tiny", "small"), ("one row", "small"),
    ),
    "network": Subject(
        lambda _, X, y: jc.mlp.fit_classifier(X, y, epochs=10, batch_size=200), "classes",
        "neural_network.MLPClassifier", lambda _: {"max_iter": 10, "random_state": 0}, "predict",
        _mistakes, ("small", "middling"), ("middling",),
    ),
    "K-means": Subject(
        lambda problem, X: jc.kmeans.fit(X, problem.k, restarts=1), None, "cluster.KMeans",
        lambda problem: {"n_clusters": problem.k, "n_init": 1, "random_state": 0}, "predict",
        _distortion, ("tiny", "tall", "many centres"), ("tall", "many centres"),
    ),
    "PCA": Subject(
        lambda problem, X: jc.pca.fit(X, _components(problem)), None, "decomposition.PCA",
        lambda problem: {"n_components": _components(problem)}, "transform", _unexplained,
        ("tiny", "middling", "tall", "wide"), ("one row", "tall"),
    ),
}  # fmt: skip
# Newton's method takes minutes with more parameters than this.
_MOST_NEWTON_PARAMETERS = 2000


def _peers(subject, problem):
    module, _, name = subject.estimator.partition(".")
    few = problem.X.shape[1] * problem.k <= _MOST_NEWTON_PARAMETERS
    kinds = {"scikit-learn": ("sklearn", {}), "intelex": ("sklearnex", {})}
    kinds |= {own["solver"]: ("sklearn", own) for own in subject.other_solvers if few}
    for label, (package, own) in kinds.items():
        try:
            kind = getattr(importlib.import_module(f"{package}.{module}"), name)
        except (ModuleNotFoundError, AttributeError):
            continue
        yield label, functools.partial(kind, **subject.settings(problem), **own)


def _fits(subject, problem, interface):
    y = [getattr(problem, subject.target)] if subject.target else []
    data = [through(interface, part) for part in (problem.X, *y)]

    def estimator(make):
        return lambda: make().fit(*data)

    ours = functools.partial(subject.fit, problem, *data)
    if interface == "estimator":
        kind = getattr(jaxclassic.sklearn, subject.estimator.partition(".")[2])
        ours = estimator(functools.partial(kind, **subject.settings(problem)))
    return ours, {label: estimator(make) for label, make in _peers(subject, problem)}


def _error(subject, problem, result):
    rows = slice(min(len(result), _JUDGED_ROWS))
    y = getattr(problem, subject.target)[rows] if subject.target else None
    return subject.error(problem.X[rows], y, np.asarray(result)[rows])


def _fitting(subject, problem, interface):
    rows = through(interface, problem.X[:_JUDGED_ROWS])
    return Contest(
        *_fits(subject, problem, interface),
        lambda model: _error(subject, problem, getattr(model, subject.method)(rows)),
    )


def _predicting(subject, n_rows, problem, interface):
    """Each result is judged by its model, since one row says little."""
    rows, fitted = through(interface, problem.X[:n_rows]), _fitting(subject, problem, interface)

    def predicting(fit):
        model = fit()
        return lambda: (getattr(model, subject.method)(rows), model)

    peers = {label: predicting(fit) for label, fit in fitted.peers.items()}
    return Contest(predicting(fitted.ours), peers, lambda result: fitted.error(result[1]))


def _detector(problem, interface):
    from sklearn.covariance import EmpiricalCovariance

    X = through(interface, problem.X)
    exact = EmpiricalCovariance().fit(sample := problem.X.astype(float)).mahalanobis(sample)
    far = exact > np.quantile(exact, 0.9)
    return Contest(
        lambda: jc.anomaly.fit(X).score(X),
        {"scikit-learn": lambda: EmpiricalCovariance().fit(X).mahalanobis(X)},
        lambda scores: 1 / metrics.roc_auc_score(far, scores),
    )


def _neighbors(problem, interface):
    from sklearn.neighbors import NearestNeighbors

    X, scale = through(interface, problem.X), problem.X.std(0)

    def peer():
        return NearestNeighbors().fit(Z := problem.X / scale).kneighbors(Z)[0].mean(1)

    exact = peer()
    far = exact > np.quantile(exact, 0.9)
    return Contest(
        lambda: jc.anomaly.fit_neighbors(X).score(X),
        {"scikit-learn": peer},
        lambda scores: 1 / metrics.roc_auc_score(far, scores),
    )


def _ica(problem, interface):
    from sklearn.decomposition import FastICA

    rng, d = np.random.default_rng(problem.k), problem.X.shape[1]
    sources = rng.laplace(size=problem.X.shape).astype(np.float32)
    X = through(interface, sources @ (np.eye(d) + rng.normal(size=(d, d)) / d).astype(np.float32))

    def error(model):
        found = np.corrcoef(np.asarray(model.transform(X)).T, sources.T)[:d, d:]
        return 1 / np.abs(found).max(1).mean()

    peer = FastICA(whiten_solver="eigh", random_state=0)
    return Contest(lambda: jc.ica.fit(X), {"scikit-learn": lambda: peer.fit(X)}, error)


def _calls():
    for name, subject in _SUBJECTS.items():
        yield Call(f"{name} fit", subject.fits, functools.partial(_fitting, subject), _INTERFACES)
        for shape in subject.predicts:
            one = shape == "one row"
            contest = functools.partial(_predicting, subject, 1 if one else None)
            title = f"{name} {subject.method}{', one row' * one}"
            yield Call(title, ("small" if one else shape,), contest, _INTERFACES)
    yield Call("detector fit and score", ("tiny", "tall"), _detector)
    yield Call("neighbours fit and score", ("small",), _neighbors)
    yield Call("ICA fit", ("small",), _ica)


CALLS = list(_calls())
