"""Support vector machines: Gaussian, many-class, linear, and landmarks on a million rows."""

import functools
import types

import numpy as np

from benchmarks import data
from benchmarks.case import OURS, Case, Entry, for_size, share_for, torch_device


def shirts():
    (X, y), (X_test, y_test) = data.fashion(), data.fashion("t10k")
    train, test = np.isin(y, (0, 6)), np.isin(y_test, (0, 6))
    return (X[train], y[train]), (X_test[test], y_test[test])


def ten_classes():
    X, y = data.fashion()
    return (X[:20_000].copy(), y[:20_000]), data.fashion("t10k")


def clusters(m, d=20, spread=0.8):
    """Two classes of eight overlapping clusters each, and more rows to test on."""
    X, y = data.blobs(m + min(10_000, m // 3), d, 16, spread)
    return (X[:m], y[:m] % 2), (X[m:], y[m:] % 2)


def accuracy(given, model):
    X, y = (part[:2000] for part in given[1])
    return np.mean(model.predict(X) == y)


def gaussian(title, load, C, target, size, predicting=False, card=None):
    if size != "cpu":
        if card is None:
            return None
        m, d = card if size == "card" else (3_000, 64)
        title, load = f"Gaussian SVM, {m:,} × {d}, C = {C}", lambda: clusters(m, d, 3.5 / d**0.5)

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
    entries["PyTorch"] = Entry("torch", functools.partial(_torch_dual, C=C))
    judge = (lambda given, labels: np.mean(labels == given[1][1])) if predicting else accuracy

    def work(given, model):
        """One kernel row for each support vector."""
        return np.array([2 * given[0][0].size * len(model.support), 4 * given[0][0].size])

    # LIBSVM's time grows faster than the rows, so scaling it up flatters it.
    entries, share = for_size(size, entries), share_for(size, 1 / 6)
    return Case(title, with_width, entries, "test accuracy", judge, target, card and work, share)


def _torch_dual(torch, given, C):
    """Accelerated projected gradient on the whole kernel matrix, with the bias folded into it."""

    def kernel(A):
        K = torch.addmm(X.square().sum(1), A, X.T, alpha=-2).add_(A.square().sum(1, keepdim=True))
        return K.div_(-given[2]).exp_()

    X, y = (torch.as_tensor(array, device=torch_device(torch)) for array in given[0])
    K, signs = kernel(X), 2.0 * y - 1
    # The kernel is centred, since its constant part would otherwise set the step.
    means = K.mean(1)
    K.sub_(means).sub_(means[:, None]).add_(means.mean() + 1 / len(K) ** 0.5)
    probe = signs
    for _ in range(10):
        probe = K @ (probe / probe.norm())
    rate, beta, ahead = 0.9 / probe.norm(), 0 * signs, 0 * signs
    low, high = C * signs.clamp(max=0), C * signs.clamp(min=0)
    for step in range(300):
        new = (ahead + rate * (signs - K @ ahead)).clamp_(low, high)
        ahead, beta = new + step / (step + 3) * (new - beta), new
    centred = beta - beta.mean()
    bias = (beta.sum() / len(K) ** 0.5 - means @ centred).item()
    return types.SimpleNamespace(
        predict=lambda A: (kernel(torch.as_tensor(A).to(X)) @ centred + bias > 0).cpu().numpy()
    )


def linear(size):
    m, d = {"cpu": (200_000, 50), "card": (4_000_000, 128), "trial": (6_000, 10)}[size]

    def peer(module, given, **options):
        model = module.LinearSVC(**options).fit(*given[0])
        return model.coef_[0], model.intercept_[0]

    def judge(given, model):
        w, b = (model.weights, model.bias) if hasattr(model, "weights") else model
        (X, y), w = given[0], np.asarray(w, float)
        return (np.maximum(1 - (2 * y - 1) * (X @ w + float(b)), 0).sum() + w @ w / 2) / len(y)

    entries = {
        OURS: Entry(
            "jaxclassic", lambda jc, given: jc.svm.fit(*given[0], kernel=jc.kernels.Linear())
        ),
        "scikit-learn, hinge": Entry("sklearn.svm", functools.partial(peer, loss="hinge")),
        "PyTorch": Entry("torch", _torch_hinge),
    }
    return Case(
        f"Linear SVM, {m:,} × {d}, C = 1",
        lambda: clusters(m, d, 0.8 * (50 / max(d, 50)) ** 0.5),
        for_size(size, entries),
        "objective / m",
        judge,
        work=lambda given, model: np.array([4, 4]) * given[0][0].size * model.info.n_iter,
        share=share_for(size, 1 / 200),
    )


def _torch_hinge(torch, given):
    X, y = (torch.as_tensor(array, device=torch_device(torch)) for array in given[0])
    theta, signs = torch.zeros(X.shape[1] + 1, device=X.device, requires_grad=True), 2.0 * y - 1
    solver = torch.optim.LBFGS(
        [theta], max_iter=200, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective():
        solver.zero_grad()
        hinges = (1 - signs * (X @ theta[:-1] + theta[-1])).relu()
        cost = hinges.mean() + theta[:-1].square().sum() / (2 * len(X))
        cost.backward()
        return cost

    solver.step(objective)
    return theta[:-1].detach().cpu().numpy(), theta[-1].item()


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
        gaussian,
        "Gaussian SVM, 30,000 × 20, C = 1",
        lambda: clusters(30_000),
        1,
        1.5,
        card=(60_000, 256),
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
