"""Sparse rows, paths of L1 penalties, and the families."""

import functools
import importlib.util

import numpy as np
from sklearn import cluster, decomposition, linear_model, metrics, svm

import jaxclassic as jc
from benchmarks.sweep.problems import Call, Contest, through


def _softmax(problem, _):
    X, y = problem[:2]

    def objective(model):
        weights = np.asarray(model.coef_ if hasattr(model, "coef_") else model.weights, float)
        return metrics.log_loss(y, model.predict_proba(X)) + np.square(weights).sum() / (2 * len(y))

    peer = linear_model.LogisticRegression(max_iter=1000)
    return Contest(
        lambda: jc.logistic.fit(X, y), {"scikit-learn": lambda: peer.fit(X, y)}, objective
    )


def _linear_svm(problem, _):
    X, y, peer = problem.X, problem.two, svm.LinearSVC(loss="hinge")
    return Contest(
        lambda: jc.svm.fit(X, y, kernel=jc.kernels.Linear()),
        {"scikit-learn": lambda: peer.fit(X, y)},
        lambda model: metrics.hinge_loss(y, model.decision_function(X)),
    )


def _kmeans(problem, _):
    X, peer = problem.X, cluster.KMeans(problem.k, n_init=1, random_state=0)
    return Contest(
        lambda: jc.kmeans.fit(X, problem.k, restarts=1),
        {"scikit-learn": lambda: peer.fit(X)},
        lambda model: np.square(model.transform(X).min(1)).mean(),
    )


def _pca(problem, _):
    X, peer = problem.X, decomposition.PCA(20, random_state=0)
    return Contest(
        lambda: jc.pca.fit(X, 20),
        {"scikit-learn": lambda: peer.fit(X)},
        lambda model: 1 / model.transform(X).var(0).sum(),
    )


def _penalties(X, y):
    """As scikit-learn and glmnet space them, from the least that removes every column."""
    most = np.abs((y - y.mean()) @ X).max()
    return most * np.geomspace(1, 1e-3 if len(X) > X.shape[1] else 1e-2, 100)


def _path_objective(X, y, l1, costs, found):
    """The mean along the path, of our models or of a peer's weights and biases."""
    weights, bias = (found.weights, found.bias) if hasattr(found, "weights") else found
    scores = np.asarray(weights, float) @ X.T + np.asarray(bias)[:, None]
    return np.mean(costs(scores, y).sum(1) + l1 * np.abs(weights).sum(1))


def _one_by_one(make, values, X, y):
    """With one estimator, which starts from its last fit if it can."""
    estimator, fits = make(), []
    for settings in values:
        estimator.set_params(**settings).fit(X, y)
        fits.append((estimator.coef_.ravel().copy(), np.ravel(estimator.intercept_)[0]))
    return tuple(map(np.array, zip(*fits, strict=True)))


def _lasso_path(peer, problem, interface):
    X, y = problem.X, problem.numbers
    l1, given = _penalties(X, y), through(interface, X)

    def centred_path():
        weights = linear_model.lasso_path(X - X.mean(0), y - y.mean(), alphas=l1 / len(y))[1].T
        return weights, y.mean() - weights @ X.mean(0)

    def by_skglm():
        import skglm

        weights = skglm.Lasso(tol=1e-4).path(np.asfortranarray(X), y, l1 / len(y))[1].T
        return weights[:, :-1], weights[:, -1]

    return Contest(
        lambda: jc.linear.path(given, y, l1=l1),
        {peer: by_skglm if peer == "skglm" else centred_path},
        functools.partial(_path_objective, X, y, l1, lambda z, y: np.square(z - y) / 2),
    )


def _logistic_path(peer, problem, interface):
    X, y = problem.X, problem.two
    l1, given = _penalties(X, y), through(interface, X)

    def by_skglm():
        import skglm

        make = functools.partial(skglm.SparseLogisticRegression, warm_start=True)
        return _one_by_one(make, [{"alpha": each / len(y)} for each in l1], np.asfortranarray(X), y)

    def by_liblinear():  # it penalises the bias, unless that is scaled up
        options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 10}
        make = functools.partial(linear_model.LogisticRegression, **options)
        return _one_by_one(make, [{"C": 1 / each} for each in l1], X, y)

    return Contest(
        lambda: jc.logistic.path(given, y, l1=l1),
        {peer: by_skglm if peer == "skglm" else by_liblinear},
        functools.partial(_path_objective, X, y, l1, lambda z, y: np.logaddexp(0, z) - y * z),
    )


def _family(name, problem, interface):
    rng, mean = np.random.default_rng(0), np.exp(problem.numbers / 2)
    y = (rng.poisson(mean) if name == "poisson" else rng.gamma(2, mean)).astype(np.float32)
    X, kind = through(interface, problem.X), getattr(linear_model, f"{name.title()}Regressor")
    peers = {
        solver: kind(alpha=0, solver=solver, max_iter=1000)
        for solver in ("lbfgs", "newton-cholesky")
    }
    if importlib.util.find_spec("glum"):
        peers["glum"] = importlib.import_module("glum").GeneralizedLinearRegressor(family=name)
    deviance = getattr(metrics, f"mean_{name}_deviance")
    return Contest(
        lambda: jc.glm.fit(X, y, family=name),
        {label: functools.partial(peer.fit, X, y) for label, peer in peers.items()},
        lambda model: deviance(y, model.predict(X)),
    )


def _calls():
    for name, contest in {
        "softmax": _softmax,
        "linear SVM": _linear_svm,
        "K-means": _kmeans,
        "PCA": _pca,
    }.items():
        yield Call(f"sparse {name} fit", ("text",), contest, ("SciPy",))
    for name, contest in {"lasso": _lasso_path, "L1 logistic": _logistic_path}.items():
        shapes = ("middling", "wide") if name == "lasso" else ("small", "wide")
        yield Call(f"{name} path", shapes, functools.partial(contest, "scikit-learn"))
        if importlib.util.find_spec("skglm"):
            yield Call(f"{name} path beside skglm", shapes, functools.partial(contest, "skglm"))
    for name in ("poisson", "gamma"):
        yield Call(f"{name} fit", ("small", "middling", "tall"), functools.partial(_family, name))


CALLS = list(_calls())
