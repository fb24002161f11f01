"""A cross-validated search over the penalty."""

import functools

import numpy as np

from benchmarks.case import OURS, Case, Entry

PENALTIES = np.logspace(-1, 4, 20)


def search(size):
    if size != "cpu":
        return None

    def load():
        from sklearn.datasets import load_digits

        X, y = load_digits(return_X_y=True)
        return X.astype(np.float32), y, np.arange(len(y)) % 5

    def ours(jc, given, **options):
        X, y, folds = given
        grid, metric = {"l2": PENALTIES}, jc.metrics.log_loss
        fit = functools.partial(jc.logistic.fit, **options)
        return jc.diagnose.grid_search(fit, X, y, grid, metric=metric, folds=folds, test=None).mean

    def peer(module, given, solver):
        from sklearn.linear_model import LogisticRegression

        X, y, folds = given
        search = module.GridSearchCV(
            LogisticRegression(solver=solver, max_iter=5000),
            {"C": 1 / PENALTIES},
            scoring="neg_log_loss",
            cv=module.PredefinedSplit(folds),
            n_jobs=-1,
        )
        return -search.fit(X, y).cv_results_["mean_test_score"]

    entries = {
        OURS: Entry("jaxclassic", ours),
        f"{OURS}, tol=1e-2": Entry("jaxclassic", functools.partial(ours, tol=1e-2)),
    }
    run = functools.partial(peer, solver="newton-cg")  # three times as fast as lbfgs here
    entries["GridSearchCV"] = Entry("sklearn.model_selection", run, warms_up=True)
    title = "5 folds × 20 penalties of softmax regression, digits"
    return Case(title, load, entries, "mean validation log loss", lambda _, s: s.mean(), 5)


CASES = {"grid-search": search}
