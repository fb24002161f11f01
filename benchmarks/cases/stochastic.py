"""Learning from a few rows at a time: an epoch of SGD, mini-batch K-means, and single examples."""

import functools

import numpy as np

from benchmarks import data
from benchmarks.case import OURS, Case, Entry, for_size, share_for, torch_device
from benchmarks.cases.kmeans import distortion


def epoch(size):
    m, d = {"cpu": (1_000_000, 100), "card": (4_000_000, 128), "trial": (20_000, 10)}[size]

    def peer(module, given, **options):
        model = module.SGDClassifier(loss="log_loss", max_iter=1, random_state=0, **options)
        return model.fit(*given).coef_[0], model.intercept_[0]

    def judge(given, result):
        weights, bias = (result.weights, result.bias) if hasattr(result, "weights") else result
        scores = given[0] @ np.asarray(weights) + float(bias)
        return np.logaddexp(0, np.where(given[1], -scores, scores)).mean(dtype=float)

    entries = {
        OURS: Entry(
            "jaxclassic", lambda jc, given: jc.logistic.fit(*given, solver="sgd", epochs=1)
        ),
        "scikit-learn": Entry("sklearn.linear_model", peer),
        "PyTorch": Entry("torch", _torch_epoch),
        "scikit-learn, tuned rate": Entry(
            "sklearn.linear_model", functools.partial(peer, learning_rate="constant", eta0=1e-4)
        ),
    }
    return Case(
        f"One epoch of logistic SGD, {m:,} × {d}",
        lambda: data.blobs(m, d, 2, 0.15),
        for_size(size, entries),
        "log loss",
        judge,
        2,
        lambda given, _: np.array([4, 4]) * given[0].size,
        share_for(size, 1 / 4),
    )


def _torch_epoch(torch, given):
    X, y = (torch.as_tensor(array, device=torch_device(torch)) for array in given)
    weights, bias = torch.zeros(X.shape[1], device=X.device), torch.zeros((), device=X.device)
    batches = torch.randperm(len(X), device=X.device).split(min(4096, len(X) // 256))
    for step, rows in enumerate(batches):
        batch, rate = X[rows], (1 - step / len(batches)) / len(rows)
        errors = torch.addmv(bias, batch, weights).sigmoid_().sub_(y[rows])
        weights.addmv_(batch.T, errors, alpha=-rate)
        bias.sub_(errors.sum(), alpha=rate)
    return weights.cpu().numpy(), bias.item()


def mini_batches(title, load, k, size):
    if size != "cpu":
        return None

    def peer(module, X):
        return (
            module.MiniBatchKMeans(k, random_state=0, compute_labels=False).fit(X).cluster_centers_
        )

    entries = {
        OURS: Entry("jaxclassic", lambda jc, X: jc.online.kmeans.fit(X, k).model),
        "MiniBatchKMeans": Entry("sklearn.cluster", peer),
    }
    return Case(
        f"Mini-batch K-means, {title}, k = {k}", load, entries, "distortion", distortion, 1.5
    )


def single_examples(size):
    if size != "cpu":
        return None

    def ours(jc, given):
        state = jc.online.logistic.init(10)
        for x, y in zip(*given, strict=True):
            state = jc.online.logistic.update(state, x, y)
        return state.model

    def peer(module, given):
        model = module.SGDClassifier(loss="log_loss", random_state=0)
        for x, y in zip(*given, strict=True):
            model.partial_fit(x[None], y[None], classes=[0, 1])
        return model

    return Case(
        "1,000 online logistic updates, each on one example of 10 features",
        lambda: data.blobs(1000, 10, 2, 0.5),
        {OURS: Entry("jaxclassic", ours), "SGDClassifier": Entry("sklearn.linear_model", peer)},
        "accuracy",
        lambda given, model: np.mean(model.predict(given[0]) == given[1]),
    )


CASES = {
    "sgd-epoch": epoch,
    "minibatch-blobs": functools.partial(
        mini_batches, "500,000 × 32 blobs", lambda: data.blobs(500_000, 32, 64, 0.5)[0], 64
    ),
    "minibatch-fashion": functools.partial(mini_batches, "Fashion", lambda: data.fashion()[0], 100),
    "online-update": single_examples,
}
