"""Logistic regression: one large softmax, and thousands of small fits."""

import functools

import numpy as np
from scipy.special import log_softmax

from benchmarks import data
from benchmarks.case import OURS, Case, Entry, for_size, share_for, torch_device


def softmax(size):
    m, d, k = (2_000_000, 512, 32) if size == "card" else (5_000, 20, 5)
    title = "Fashion" if size == "cpu" else f"{m:,} × {d} blobs, {k} classes"

    def load():
        return data.fashion() if size == "cpu" else data.blobs(m, d, k, 2 / d**0.5)

    def ours(jc, given, **options):
        return jc.logistic.fit(*given, l2=1.0, **options)

    def estimator(module, given):
        solver = "newton-cg" if size == "cpu" else "lbfgs"
        model = module.LogisticRegression(solver=solver, max_iter=1000).fit(*given)
        return model.coef_.T, model.intercept_

    def work(given, model):
        return np.array([4 * len(model.classes), 4]) * given[0].size * (model.info.n_iter + 1)

    entries = {
        OURS: Entry("jaxclassic", ours),
        # The peers' default tolerance stops near this objective; ours goes on to the optimum.
        f"{OURS}, tol=1e-3": Entry("jaxclassic", functools.partial(ours, tol=1e-3)),
        "scikit-learn": Entry("sklearn.linear_model", estimator),
        "intelex": Entry("sklearnex.linear_model", estimator),
        "PyTorch": Entry("torch", _torch_softmax),
    }
    target = 8 if size == "cpu" else None
    title, entries, share = (
        f"Softmax, {title}, l2 = 1",
        for_size(size, entries),
        share_for(size, 0.1),
    )
    return Case(title, load, entries, "objective", _objective, target, work, share)


def many_fits(size):
    fits = {"cpu": 2_000, "card": 10_000, "trial": 50}[size]

    def load():
        rng = np.random.default_rng(0)
        X = rng.standard_normal((fits, 200, 10), np.float32)
        scores = np.einsum("fmd,fd->fm", X, rng.normal(size=(fits, 10)))
        return X, (scores + rng.logistic(size=scores.shape) > 0).astype(np.int32)

    @functools.cache
    def batched(jc):
        import jax

        return jax.jit(jax.vmap(lambda X, y: jc.logistic.fit(X, y, n_classes=2)))

    def ours(jc, given):
        models = jc.check(batched(jc)(*given))
        return models.weights, models.bias

    def loop(module, given, solver):
        fit = module.LogisticRegression(solver=solver).fit
        found = [(m.coef_[0], m.intercept_[0]) for m in map(fit, *given)]
        return tuple(map(np.array, zip(*found, strict=True)))

    def judge(given, result):
        weights, bias = (np.asarray(part, np.float64)[: len(given[0])] for part in result)
        scores = np.einsum("fmd,fd->fm", given[0], weights) + bias[:, None]
        costs = np.logaddexp(0, np.where(given[1], -scores, scores))
        return costs.mean() + np.square(weights).sum(1).mean() / 400

    entries = {OURS: Entry("jaxclassic", ours), "PyTorch": Entry("torch", _torch_newton)}
    for solver in ("lbfgs", "newton-cholesky"):
        peer = functools.partial(loop, solver=solver)
        entries[f"scikit-learn, {solver}"] = Entry("sklearn.linear_model", peer)
    title = f"{fits:,} logistic fits of 200 × 10, by vmap"
    target = 20 if size == "cpu" else None
    entries, share = for_size(size, entries), share_for(size, 0.05)
    return Case(title, load, entries, "mean objective", judge, target, share=share)


def _objective(given, result):
    parts = (result.weights, result.bias) if hasattr(result, "weights") else result
    weights, bias = (np.asarray(part, np.float64) for part in parts)
    costs = (
        -log_softmax(X @ weights + bias, 1)[np.arange(len(y)), y].sum()
        for X, y in data.in_blocks(*given)
    )
    return (sum(costs) + np.square(weights).sum() / 2) / len(given[0])


def _torch_softmax(torch, given):
    X, y = (torch.as_tensor(array, device=torch_device(torch)) for array in given)
    weights = torch.zeros(X.shape[1], int(y.max()) + 1, device=X.device, requires_grad=True)
    bias = torch.zeros(weights.shape[1], device=X.device, requires_grad=True)
    solver = torch.optim.LBFGS(
        [weights, bias], max_iter=1000, history_size=10, tolerance_grad=1e-4,
        line_search_fn="strong_wolfe",
    )  # fmt: skip

    def objective():
        solver.zero_grad()
        cost = torch.nn.functional.cross_entropy(torch.addmm(bias, X, weights), y)
        cost = cost + weights.square().sum() / (2 * len(X))
        cost.backward()
        return cost

    solver.step(objective)
    return weights.detach().cpu().numpy(), bias.detach().cpu().numpy()


def _torch_newton(torch, given):
    X, y = (torch.as_tensor(array, device=torch_device(torch)) for array in given)
    X = torch.nn.functional.pad(X, (0, 1), value=1.0)
    penalty = torch.tensor([1.0] * (X.shape[2] - 1) + [0.0], device=X.device)
    theta = torch.zeros(len(X), X.shape[2], 1, device=X.device)
    for _ in range(8):
        p = torch.sigmoid(X @ theta)
        gradient = X.mT @ (p - y[..., None]) + penalty[:, None] * theta
        theta -= torch.linalg.solve(X.mT @ (p * (1 - p) * X) + penalty.diag(), gradient)
    theta = theta[..., 0].cpu().numpy()
    return theta[:, :-1], theta[:, -1]


CASES = {"softmax": softmax, "logistic-many": many_fits}
