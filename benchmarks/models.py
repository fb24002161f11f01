"""Every kind of fit with its prediction, for the checks of the accelerator's programs."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxclassic as jc

CLASSES = 4


@dataclasses.dataclass(frozen=True)
class Model:
    fitter: Callable  # of X, of y if there is a target, and of keywords
    predict: Callable  # from a model and rows to floats, which pin the model down
    card: tuple[int, int]  # rows and columns that fill an 80 GB card
    target: str | None = None  # "numbers", "classes" or "two classes"
    # How far predictions may differ between platforms, as a share of their spread.
    tolerance: float = 2e-3
    columns: int = 12  # of the small problem
    separation: float = 2.5  # of the groups of rows

    def fit(self, X, y, **options):
        return self.fitter(X, *[y][: bool(self.target)], **options)

    def data(self, m):
        """Four groups of rows with tails that are not Gaussian, and this model's target."""
        rng, d = np.random.default_rng(0), self.columns
        group, widths = np.arange(m) % CLASSES, np.linspace(1, 0.4, d)
        X = rng.laplace(size=(m, d)) * widths[None] / 2
        X += self.separation * np.eye(CLASSES, d)[group] * widths[None]
        numbers = X @ np.cos(np.arange(d)) + rng.normal(size=m)
        y = {"numbers": numbers.astype(np.float32), "two classes": group % 2}
        return X.astype(np.float32), y.get(self.target, group)


def disagreement(found, expected):
    """The largest difference between two sets of predictions, as a share of their spread."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    return float(np.abs(found - expected).max() / expected.std())


def _method(name):
    return lambda model, X: getattr(model, name)(X)


def _classifier(fit, card, classes=CLASSES, scores="decision_function", **options):
    target = "two classes" if classes == 2 else "classes"
    fitter = functools.partial(fit, n_classes=classes, **options)
    return Model(fitter, _method(scores), card, target)


def _regressor(fit, card, **options):
    return Model(functools.partial(fit, **options), _method("predict"), card, "numbers")


def _transformer(fit, card, method="transform", **options):
    return Model(functools.partial(fit, **options), _method(method), card)


def _kmeans(card, many):
    def fit(X, **options):
        k = many if len(X) == card[0] else CLASSES
        return jc.kmeans.fit(X, k, restarts=2, tol=0.0, **options)

    return _transformer(fit, card)


def _network(fit, **fixed):
    def sized(X, y, **options):
        hidden, batch = (2048, 8192) if X.shape[1] > 512 else (8, 128)
        shared = {"hidden": hidden, "batch_size": batch, "epochs": 3, "activation": "tanh"}
        return fit(X, y, **shared, **fixed, **options)

    return sized


def _components(X, **options):
    return jc.pca.fit(X, min(50, X.shape[1] // 2), **options)


def _huber(X, y, **options):
    def cost(w, x, y):
        return jnp.hypot(1, x @ w - y)

    return jc.optimize.minimize(cost, np.zeros(X.shape[1]), (X, y), **options)


def _online(module, method, target=None, **settings):
    """One update of a new learner."""

    def update(X, *y, **options):
        first = X[:256] if module is jc.online.kmeans else X.shape[1]
        return module.update(module.init(first, **settings), X, *y, **options).model

    return Model(update, _method(method), (2**20, 256), target)


_TALL, _SQUAT = (2**22, 512), (2**24, 128)
_SGD = {"solver": "sgd", "epochs": 2, "batch_size": 256}

MODELS = {
    "least squares": _regressor(jc.linear.fit, _TALL),
    "linear, gd": _regressor(jc.linear.fit, _TALL, solver="gd"),
    "lasso": _regressor(jc.linear.fit, _TALL, l1=10.0),
    "Poisson": _regressor(lambda X, y, **options: jc.glm.fit(X, y * y, **options), _SQUAT),
    "quantile": _regressor(jc.glm.fit, _SQUAT, family="quantile"),
    "logistic, Newton": _classifier(jc.logistic.fit, (2**26, 32), 2),
    "logistic, sgd": _classifier(jc.logistic.fit, _SQUAT, 2, **_SGD),
    "softmax, L-BFGS": _classifier(jc.logistic.fit, _TALL, solver="lbfgs"),
    "network": Model(
        _network(jc.mlp.fit_classifier, n_classes=CLASSES),
        _method("decision_function"),
        (2**21, 1024),
        "classes",
    ),
    "network regressor": _regressor(_network(jc.mlp.fit_regressor), (2**21, 1024)),
    "kernel SVM": _classifier(jc.svm.fit, (2**18, 256), scores="classifier_scores", tol=1e-4),
    "linear SVM": _classifier(jc.svm.fit, _SQUAT, 2, kernel=jc.kernels.Linear(), tol=1e-5),
    "K-means": _kmeans(_SQUAT, 512),
    "K-means, few features": dataclasses.replace(_kmeans((2**26, 3), 64), columns=3),
    "PCA": _transformer(_components, _TALL),
    "PCA, iterative": _transformer(_components, (2**18, 8192)),
    "ICA": _transformer(jc.ica.fit, (2**25, 64), tol=1e-8),
    "detector": _transformer(jc.anomaly.fit, _SQUAT, "log_density"),
    # Where the components overlap, EM's optimum is too flat for two runs to end at one point.
    "detector, mixture": dataclasses.replace(
        _transformer(jc.anomaly.fit, (2**25, 64), "log_density", components=CLASSES, tol=1e-6),
        separation=20,
    ),
    "detector, neighbours": _transformer(jc.anomaly.fit_neighbors, (2**22, 64), "score"),
    "standardize": _transformer(jc.features.standardize, _TALL),
    "Yeo-Johnson": dataclasses.replace(
        _transformer(jc.features.yeo_johnson, _SQUAT), tolerance=2e-2
    ),
    "polynomial": _transformer(jc.features.polynomial, (2**24, 16)),
    "landmarks": _transformer(jc.features.landmarks, _SQUAT, landmarks=32),
    "minimize": Model(
        _huber,
        lambda found, X: jnp.matmul(X, found.params, precision="highest"),
        _SQUAT,
        "numbers",
    ),
    "online linear": _online(jc.online.linear, "predict", "numbers"),
    "online logistic": _online(jc.online.logistic, "decision_function", "two classes"),
    "online network": _online(jc.online.mlp, "decision_function", "classes", classes=CLASSES),
    "online K-means": _online(jc.online.kmeans, "transform", k=CLASSES, restarts=1),
    "online PCA": _online(jc.online.pca, "transform", k=3),
    "online detector": _online(jc.online.anomaly, "log_density"),
}

RECOMMENDERS = {
    "ALS, 16 factors": {"factors": 16},
    "ALS, 64 factors": {"factors": 64},
    "ALS, implicit": {"factors": 64, "method": "implicit"},
    "recommender, bayes": {"factors": 16, "method": "bayes", "draws": 10},
    "recommender, joint": {"factors": 16, "method": "joint"},
}


def ratings_by_taste(n_users=300, n_items=2300):
    """Noisy ratings of rank 2, with one user who has rated every item."""
    rng = np.random.default_rng(0)
    seen = rng.random((n_users, n_items)) < 0.05
    seen[0] = True
    table = 3 + rng.normal(size=(n_users, 2)) @ rng.normal(size=(2, n_items)) / 2
    table += rng.normal(0, 0.5, table.shape)
    users, items = np.nonzero(seen)
    return jc.recommend.Ratings.from_triples(users, items, np.abs(table[users, items]))


def tolerance(name):
    """How far that model's `answers` may differ between platforms, as a share of their spread."""
    # A recommender's optimum is not unique, and its stopping rule is loose.
    return 0.02 if name in RECOMMENDERS else MODELS[name].tolerance


def answers(name):
    """What the model of that name predicts on a small problem, on the devices in use."""
    if name in RECOMMENDERS:
        ratings = ratings_by_taste()
        fitted = jc.recommend.fit(ratings, ranking=False, **RECOMMENDERS[name])
        return fitted.predict(ratings.users, ratings.items)
    X, y = MODELS[name].data(3000)
    return jax.device_get(MODELS[name].predict(MODELS[name].fit(X, y), X))
