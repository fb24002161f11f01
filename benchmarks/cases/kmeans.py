"""K-means: from the same start for the same iterations, and with restarts to convergence."""

import functools

import numpy as np

from benchmarks import data
from benchmarks.case import OURS, Case, Entry, for_size, share_for, torch_device


def same_start(title, load, k, target, card, size):
    iterations = 100
    if size != "cpu":
        if card is None:
            return None
        m, d, k = card if size == "card" else (20_000, card[1], 16)
        title, iterations, target = f"{m:,} × {d} blobs", 20, None

        def load():
            return data.blobs(m, d, k, 0.5)[0]

    def with_start():
        X = load()
        # Distinct rows, so that no library's rule for empty clusters comes into it.
        rng = np.random.default_rng(0)
        return X, rng.permutation(np.unique(X[rng.choice(len(X), 2 * k)], axis=0))[:k]

    def ours(jc, given):
        return jc.kmeans.fit(given[0], init=given[1], max_iter=iterations, tol=0)

    def estimator(module, given, **options):
        model = module.KMeans(k, init=given[1], n_init=1, max_iter=iterations, tol=0, **options)
        return model.fit(given[0]).cluster_centers_

    def faiss(module, given):
        X, start = given
        model = module.Kmeans(X.shape[1], k, niter=iterations, max_points_per_centroid=len(X))
        model.train(X, init_centroids=start)
        return model.centroids

    entries = {
        OURS: Entry("jaxclassic", ours),
        "scikit-learn": Entry("sklearn.cluster", estimator),
        "intelex": Entry("sklearnex.cluster", estimator),
        "faiss": Entry("faiss", faiss),
        "PyTorch": Entry("torch", functools.partial(_torch_lloyd, iterations=iterations)),
    }
    if size == "cpu":
        elkan = functools.partial(estimator, algorithm="elkan")
        entries["scikit-learn, Elkan"] = Entry("sklearn.cluster", elkan)
    return Case(
        f"K-means, {title}, k = {k}, up to {iterations} iterations",
        with_start,
        for_size(size, entries),
        "distortion",
        lambda given, result: distortion(given[0], result),
        target,
        lambda given, model: np.array([2 * k, 4]) * given[0].size * (model.info.n_iter + 1),
        share_for(size, 1 / 16),
    )


def restarts(size):
    if size != "cpu":
        return None

    def estimator(module, X, **options):
        return module.KMeans(10, n_init=10, random_state=0, **options).fit(X).cluster_centers_

    entries = {
        OURS: Entry("jaxclassic", lambda jc, X: jc.kmeans.fit(X, 10, restarts=10)),
        "scikit-learn": Entry("sklearn.cluster", estimator),
        "scikit-learn, Elkan": Entry(
            "sklearn.cluster", functools.partial(estimator, algorithm="elkan")
        ),
        "intelex": Entry("sklearnex.cluster", estimator),
    }
    title = "K-means, Fashion, k = 10, 10 restarts to convergence"
    return Case(title, lambda: data.fashion()[0], entries, "distortion", distortion, 2)


def _torch_lloyd(torch, given, iterations):
    X, centers = (torch.as_tensor(array, device=torch_device(torch)) for array in given)
    ones = torch.ones(len(X), device=X.device)
    for _ in range(iterations):
        lengths = centers.square().sum(1)
        blocks = X.split(2**28 // len(centers))
        label = torch.cat([torch.addmm(lengths, B, centers.T, alpha=-2).argmin(1) for B in blocks])
        sums = torch.zeros_like(centers).index_add_(0, label, X)
        sizes = torch.zeros_like(lengths).index_add_(0, label, ones)[:, None]
        centers = torch.where(sizes > 0, sums / sizes, centers)
    return centers.cpu().numpy()


def distortion(X, result):
    centers = np.asarray(getattr(result, "centers", result), np.float64)
    X, lengths = X[:: max(1, len(X) // 500_000)], np.square(centers).sum(1)
    nearest = (
        (lengths - 2 * B @ centers.T).min(1).sum() + np.square(B).sum()
        for (B,) in data.in_blocks(X)
    )
    return sum(nearest) / len(X)


CASES = {
    "kmeans-fashion": functools.partial(
        same_start, "Fashion 60,000 × 784", lambda: data.fashion()[0], 100, 2, (4_000_000, 128, 512)
    ),
    "kmeans-restarts": restarts,
    "kmeans-blobs": functools.partial(
        same_start, "500,000 × 32 blobs", lambda: data.blobs(500_000, 32, 64, 0.5)[0], 64, 1.5, None
    ),
    "kmeans-pixels": functools.partial(
        same_start, "273,280 pixels × 3", data.pixels, 64, 1.5, (32_000_000, 3, 64)
    ),
}
