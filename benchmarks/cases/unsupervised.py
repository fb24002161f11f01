"""PCA, ICA and the detectors."""

import functools

import numpy as np

from benchmarks import data
from benchmarks.case import OURS, Case, Entry, for_size, share_for, torch_device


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
        share_for(size, 1 / 8),
    )


def ica(size):
    m, d = {"cpu": (500_000, 16), "card": (4_000_000, 32), "trial": (20_000, 4)}[size]

    def load():
        rng = np.random.default_rng(0)
        sources = np.c_[rng.laplace(size=(m, d // 2)), rng.uniform(-2, 2, (m, d // 2))]
        return (sources @ rng.normal(size=(d, d))).astype(np.float32), sources[: m // 40]

    def peer(module, given, solver):
        return module.FastICA(whiten_solver=solver, random_state=0).fit(given[0])

    def judge(given, model):
        X = given[0][: len(given[1])]
        found = X @ model if isinstance(model, np.ndarray) else model.transform(X)
        return np.abs(np.corrcoef(given[1].T, found.T)[:d, d:]).max(1).min()

    def work(given, model):
        return np.array([4 * d, 4]) * given[0].size * (model.info.n_iter + 1)

    entries = {
        OURS: Entry("jaxclassic", lambda jc, given: jc.ica.fit(given[0])),
        "scikit-learn, eigh": Entry(
            "sklearn.decomposition", functools.partial(peer, solver="eigh")
        ),
        "scikit-learn": Entry("sklearn.decomposition", functools.partial(peer, solver="svd")),
        "PyTorch": Entry("torch", _torch_fastica),
    }
    title, entries = f"FastICA, {m:,} × {d}", for_size(size, entries)
    return Case(title, load, entries, "worst correlation", judge, 2, work, share_for(size, 1 / 8))


def _torch_fastica(torch, given):
    def inverse_root(matrix):
        values, vectors = torch.linalg.eigh(matrix.double())
        return (vectors * values.rsqrt() @ vectors.T).float()

    X = torch.as_tensor(given[0], device=torch_device(torch))
    X = X - X.mean(0)
    whitening = inverse_root(X.T @ X / len(X))
    Z, W = X @ whitening, torch.eye(X.shape[1], device=X.device)
    for _ in range(200):
        G = (Z @ W).tanh_()
        new = Z.T @ G / len(Z) - W * (1 - torch.linalg.vector_norm(G, dim=0).square() / len(Z))
        new, old = new @ inverse_root(new.T @ new), W
        W = new
        if (1 - (new * old).sum(0).abs()).max() < 1e-4:
            break
    return (whitening @ W).cpu().numpy()


def anomaly(size):
    m, d = {"cpu": (1_000_000, 50), "card": (4_000_000, 256), "trial": (20_000, 10)}[size]

    def mixture(module, X):
        return module.GaussianMixture(init_params="random", max_iter=1).fit(X).score_samples(X)

    def covariance(module, X):
        model = module.EmpiricalCovariance().fit(X)
        volume = np.linalg.slogdet(2 * np.pi * model.covariance_)[1]
        return -(model.mahalanobis(X) + volume) / 2

    entries = {
        OURS: Entry("jaxclassic", lambda jc, X: jc.anomaly.fit(X).log_density(X)),
        "scikit-learn, EmpiricalCovariance": Entry("sklearn.covariance", covariance),
        "scikit-learn, GaussianMixture": Entry("sklearn.mixture", mixture),
        "PyTorch": Entry("torch", _torch_gaussian),
    }
    return Case(
        f"Full Gaussian, fitting and scoring {m:,} × {d}",
        lambda: data.blobs(m, d, 20)[0],
        for_size(size, entries),
        "mean log density",
        lambda X, values: np.asarray(values)[: len(X)].mean(dtype=float),
        2,
        lambda X, _: np.array([3 * d, 8]) * X.size,
        share_for(size, 1 / 16),
    )


def neighbors(size):
    m, d = {"cpu": (20_000, 32), "card": (500_000, 64), "trial": (2_000, 10)}[size]

    @functools.cache
    def load():
        return data.blobs(2 * m, d, 20)[0]

    def ours(jc, X):
        return jc.anomaly.fit_neighbors(X[:m]).score(X[m:])

    def with_threshold(index):
        """As PyOD's KNN does it: the training rows' own distances give the threshold."""

        def run(module, X):
            # Given a share of the rows, it searches them all for that share of the queries.
            n, Z = len(X) // 2, load() / load()[:m].std(0)
            distances = index(module, Z[:m])
            np.quantile(distances(Z[:n], 6)[:, 1:].mean(1), 0.999)
            return distances(Z[m:][:n], 5).mean(1)

        return run

    @with_threshold
    def nearest(module, X):
        model = module.NearestNeighbors(algorithm="brute").fit(X)
        return lambda rows, k: model.kneighbors(rows, k)[0]

    @with_threshold
    def flat(faiss, X):
        (index := faiss.IndexFlatL2(d)).add(X)
        return lambda rows, k: np.sqrt(np.maximum(index.search(rows, k)[0], 0))

    entries = {
        OURS: Entry("jaxclassic", ours),
        "scikit-learn": Entry("sklearn.neighbors", nearest),
        "intelex": Entry("sklearnex.neighbors", nearest),
        "faiss": Entry("faiss", flat),
    }
    return Case(
        f"Five neighbours, fitting {m:,} × {d} and scoring as many",
        load,
        for_size(size, entries),
        "mean distance",
        lambda X, values: np.asarray(values)[: len(X) // 2].mean(dtype=float),
        2,
        lambda X, _: np.array([2.25 * m * m * d, 4 * X.size]),
        share_for(size, 1 / 16),
    )


def _torch_gaussian(torch, X):
    X = torch.as_tensor(X, device=torch_device(torch))
    X = X - X.mean(0)
    factor = torch.linalg.cholesky(X.T @ X / len(X))
    distances = torch.linalg.vector_norm(X @ torch.linalg.inv(factor).T, dim=1).square()
    volume = 2 * factor.diag().log().sum() + len(factor) * np.log(2 * np.pi)
    return (-(distances + volume) / 2).cpu().numpy()


CASES = {"pca": pca, "ica": ica, "anomaly": anomaly, "neighbors": neighbors}
