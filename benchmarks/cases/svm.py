"""Support vector machines: Gaussian, many-class, linear, and landmarks on a million rows."""

import functools

import numpy as np

from benchmarks import data
from benchmarks.case import OURS, Case, Entry


def shirts():
    (X, y), (X_test, y_test) = data.fashion(), data.fashion("t10k")
    train, test = np.isin(y, (0, 6)), np.isin(y_test, (0, 6))
    return (X[train], y[train]), (X_test[test], y_test[test])


def ten_classes():
    X, y = data.fashion()
    return (X[:20_000].copy(), y[:20_000]), data.fashion("t10k")


def clusters(m, d=20):
    """Two classes of eight overlapping clusters each, and 10,000 more rows to test on."""
    X, y = data.blobs(m + 10_000, d, 16, 0.8)
    return (X[:m], y[:m] % 2), (X[m:], y[m:] % 2)


def accuracy(given, model):
    X, y = (part[:2000] for part in given[1])
    return np.mean(model.predict(X) == y)


def gaussian(title, load, C, target, size, predicting=False):
    if size != "cpu":
        return None

    def with_width():
        given = load()
        return *given, float(given[0][0].var(0).sum()), {}

    def entry(module, fit):
        def predict(module, given):
            fitted = given[3]  # the first call pays for the fit
            if not fitted:
                fitted["model"] = fit(module, given)
            return fitted["model"].predict(given[1][0])

        return Entry(module, predict if predicting else fit, warms_up=predicting)

    def ours(jc, given, **options):
        return jc.svm.fit(
            *given[0], C=C, kernel=jc.kernels.Gaussian((given[2] / 2) ** 0.5), **options
        )

    def peer(module, given):
        return module.SVC(C=C, gamma=1 / given[2], cache_size=1000).fit(*given[0])

    entries = {OURS: entry("jaxclassic", ours), "intelex": entry("sklearnex.svm", peer)}
    if load is not ten_classes:  # there it takes most of a minute
        entries["scikit-learn"] = entry("sklearn.svm", peer)
    elif not predicting:
        entries[f"{OURS}, one-vs-all"] = entry(
            "jaxclassic", functools.partial(ours, multiclass="one_vs_all")
        )
    judge = (lambda given, labels: np.mean(labels == given[1][1])) if predicting else accuracy
    return Case(title, with_width, entries, "test accuracy", judge, target)


def linear(size):
    if size != "cpu":
        return None

    def peer(module, given, **options):
        return module.LinearSVC(**options).fit(*given[0])

    def judge(given, model):
        w, b = (
            (model.weights, model.bias)
            if hasattr(model, "weights")
            else (model.coef_[0], model.intercept_[0])
        )
        (X, y), w = given[0], np.asarray(w, float)
        return (np.maximum(1 - (2 * y - 1) * (X @ w + float(b)), 0).sum() + w @ w / 2) / len(y)

    entries = {
        OURS: Entry(
            "jaxclassic", lambda jc, given: jc.svm.fit(*given[0], kernel=jc.kernels.Linear())
        ),
        "LinearSVC, hinge": Entry("sklearn.svm", functools.partial(peer, loss="hinge")),
    }
    return Case(
        "Linear SVM, 200,000 × 50, C = 1",
        lambda: clusters(200_000, 50),
        entries,
        "objective / m",
        judge,
    )


def landmarks(size):
    if size != "cpu":
        return None

    def ours(jc, given):
        fit = jc.features.chain(
            jc.features.landmarks, functools.partial(jc.svm.fit, kernel=jc.kernels.Linear())
        )
        return fit(*given[0], landmarks=200)

    def exact(jc, given):
        return jc.svm.fit(*(part[:30_000] for part in given[0]))

    entries = {
        OURS: Entry("jaxclassic", ours),
        f"{OURS}, exact on 30,000 rows": Entry("jaxclassic", exact),
    }
    title = "Linear SVM on 200 landmarks, 1,000,000 × 20"
    return Case(title, lambda: clusters(1_000_000), entries, "test accuracy", accuracy)


CASES = {
    "svm-shirts": functools.partial(
        gaussian, "Gaussian SVM, Fashion classes 0 and 6, C = 10", shirts, 10, 1
    ),
    "svm-clusters": functools.partial(
        gaussian, "Gaussian SVM, 30,000 × 20, C = 1", lambda: clusters(30_000), 1, 1.5
    ),
    "svm-ten": functools.partial(
        gaussian, "Ten-class SVM, 20,000 Fashion rows, C = 10", ten_classes, 10, 1.5
    ),
    "svm-predict": functools.partial(
        gaussian,
        "The same, predicting 10,000 (the first call fits too)",
        ten_classes,
        10,
        1.5,
        predicting=True,
    ),
    "svm-linear": linear,
    "svm-landmarks": landmarks,
}
