"""Least squares: by the Gram matrix, and by the accurate path that dependent columns need."""

import functools

import numpy as np

from benchmarks import data
from benchmarks.case import OURS, Case, Entry, for_size, share_for, torch_device


def least_squares(size, dependent=False):
    if dependent and size != "cpu":
        return None
    m, d = (4_000_000, 512) if size == "card" else (5_000, 20)
    title = "Fashion" if size == "cpu" else f"{m:,} × {d} blobs"

    def load():
        X, y = data.fashion() if size == "cpu" else data.blobs(m, d, 10, 0.1)
        if dependent:
            X[:, 0] = X[:, 400] + X[:, 401]
        return X, y.astype(np.float32)

    def estimator(name, **options):
        def run(module, given):
            model = getattr(module, name)(**options).fit(*given)
            return model.coef_, model.intercept_

        return run

    def judge(given, result):
        weights, bias = (result.weights, result.bias) if hasattr(result, "weights") else result
        weights, bias = np.asarray(weights, float), float(bias)
        squares = (np.square(X @ weights + bias - y).sum() for X, y in data.in_blocks(*given))
        return sum(squares) / (2 * len(given[0]))

    entries = {
        OURS: Entry("jaxclassic", lambda jc, given: jc.linear.fit(*given)),
        "scikit-learn, Ridge": Entry("sklearn.linear_model", estimator("Ridge", alpha=1e-8)),
        "intelex": Entry("sklearnex.linear_model", estimator("LinearRegression")),
        "PyTorch": Entry("torch", _torch_normal_equation),
    }
    if size == "cpu":
        entries["scikit-learn"] = Entry("sklearn.linear_model", estimator("LinearRegression"))
    return Case(
        f"Least squares, {title}{', with a dependent column' * dependent}",
        load,
        for_size(size, entries),
        "squared error",
        judge,
        0.7 if size == "cpu" and not dependent else None,
        lambda given, _: np.array([given[0].shape[1], 4]) * given[0].size,
        share_for(size, 1 / 8),
    )


def _torch_normal_equation(torch, given):
    X, y = (torch.as_tensor(array, device=torch_device(torch)) for array in given)
    mean = X.mean(0)
    X = X - mean
    weights = torch.linalg.solve(X.T @ X, X.T @ (y - y.mean()))
    return weights.cpu().numpy(), (y.mean() - mean @ weights).item()


CASES = {
    "least-squares": least_squares,
    "least-squares-dependent": functools.partial(least_squares, dependent=True),
}
