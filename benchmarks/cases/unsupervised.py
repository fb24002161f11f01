"""PCA, ICA and the Gaussian detector."""

import functools

import numpy as np

from benchmarks import data
from benchmarks.case import OURS, Case, Entry, for_size, torch_device


def pca(size):
    m, d = (4_000_000, 512) if size == "card" else (5_000, 64)
    title = "Fashion" if size == "cpu" else f"{m:,} × {d} blobs"

    def load():
        return data.fashion()[0] if size == "cpu" else data.blobs(m, d, 60)[0]

    def baseline(torch, X):
        X = torch.as_tensor(X, device=torch_device(torch))
        X = X - X.mean(0)
        return torch.linalg.eigh(X.T @ X)[1][:, -50:].T.cpu().numpy()

    def judge(X, result):
        components, sample = np.asarray(getattr(result, "components", result), float), X[:60_000]
        return (sample @ components.T).var(0).sum() / sample.var(0, float).sum()

    def estimator(module, X):
        return module.PCA(50).fit(X).components_

    entries = {
        OURS: Entry("jaxclassic", lambda jc, X: jc.pca.fit(X, 50)),
        "scikit-learn": Entry("sklearn.decomposition", estimator),
        "intelex": Entry("sklearnex.decomposition", estimator),
        "PyTorch": Entry("torch", baseline),
    }
    return Case(
        f"PCA, {title}, 50 components",
        load,
        for_size(size, entries),
        "variance kept",
        judge,
        0.8 if size == "cpu" else None,
        lambda X, _: np.array([X.shape[1], 4]) * X.size,
    )


def ica(size):
    if size != "cpu":
        return None

    def load():
        rng = np.random.default_rng(0)
        sources = np.c_[rng.laplace(size=(500_000, 8)), rng.uniform(-2, 2, (500_000, 8))]
        return (sources @ rng.normal(size=(16, 16))).astype(np.float32), sources[:50_000]

    def peer(module, given, solver):
        return module.FastICA(whiten_solver=solver, random_state=0).fit(given[0])

    def judge(given, model):
        found = model.transform(given[0][:50_000])
        return np.abs(np.corrcoef(given[1].T, found.T)[:16, 16:]).max(1).min()

    entries = {
        OURS: Entry("jaxclassic", lambda jc, given: jc.ica.fit(given[0])),
        "scikit-learn": Entry("sklearn.decomposition", functools.partial(peer, solver="svd")),
        "scikit-learn, eigh": Entry(
            "sklearn.decomposition", functools.partial(peer, solver="eigh")
        ),
    }
    return Case("FastICA, 500,000 × 16", load, entries, "worst correlation", judge, 2)


def anomaly(size):
    if size != "cpu":
        return None

    def mixture(module, X):
        return module.GaussianMixture(init_params="random", max_iter=1).fit(X).score_samples(X)

    def covariance(module, X):
        model = module.EmpiricalCovariance().fit(X)
        volume = np.linalg.slogdet(2 * np.pi * model.covariance_)[1]
        return -(model.mahalanobis(X) + volume) / 2

    entries = {
        OURS: Entry("jaxclassic", lambda jc, X: jc.anomaly.fit(X).log_density(X)),
        "scikit-learn, GaussianMixture": Entry("sklearn.mixture", mixture),
        "scikit-learn, EmpiricalCovariance": Entry("sklearn.covariance", covariance),
    }
    return Case(
        "Full Gaussian, fitting and scoring 1,000,000 × 50",
        lambda: data.blobs(1_000_000, 50, 20)[0],
        entries,
        "mean log density",
        lambda _, values: values.mean(dtype=float),
        2,
    )


CASES = {"pca": pca, "ica": ica, "anomaly": anomaly}
