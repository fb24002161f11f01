"""A network with one hidden layer, for a fixed number of epochs of Adam."""

import functools
import types

import numpy as np

from benchmarks import data
from benchmarks.case import OURS, Case, Entry, for_size, share_for, torch_device


def network(size, digits=False):
    if digits and size == "cpu":
        return None
    m, d, hidden, batch, epochs = {
        "cpu": (60_000, 784, 128, 200, 5),
        "card": (500_000, 1024, 2048, 8192, 1),
        "trial": (4_000, 20, 16, 200, 2),
        "digits": (4_000, 400, 25, 200, 20),
    }["digits" if digits else size]
    title = "the course's digits" if digits else "Fashion" if size == "cpu" else f"{m:,} blobs"

    def load():
        if size == "cpu":
            return data.fashion(), data.fashion("t10k")
        X, y = data.digits() if digits else data.blobs(m + m // 50, d, 10, 2 / d**0.5)
        return (X[:m], y[:m]), (X[m:], y[m:])

    def ours(jc, given):
        return jc.mlp.fit_classifier(*given[0], hidden=hidden, epochs=epochs, batch_size=batch)

    def estimator(module, given):
        model = module.MLPClassifier((hidden,), max_iter=epochs, batch_size=batch, random_state=0)
        return model.fit(*given[0])

    def baseline(torch, given):
        device, nn = torch_device(torch), torch.nn
        X, y = (torch.as_tensor(array, device=device) for array in given[0])
        model = nn.Sequential(nn.Linear(d, hidden), nn.ReLU(), nn.Linear(hidden, 10)).to(device)
        adam = torch.optim.Adam(model.parameters(), fused=True)
        for _ in range(epochs):
            for rows in torch.randperm(m, device=device).split(batch):
                adam.zero_grad()
                nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
                adam.step()
        model = model.cpu()
        return types.SimpleNamespace(predict=lambda X: model(torch.as_tensor(X)).argmax(1).numpy())

    entries = {
        OURS: Entry("jaxclassic", ours),
        "scikit-learn": Entry("sklearn.neural_network", estimator),
        "PyTorch": Entry("torch", baseline),
    }
    return Case(
        f"Network {d}-{hidden}-10, {title}, {epochs} epochs of Adam, batch {batch:,}",
        load,
        for_size(size, entries),
        "test accuracy",
        lambda given, model: np.mean(model.predict(given[1][0]) == given[1][1]),
        2.5 if size == "cpu" else None,
        lambda *_: np.array([hidden * (4 * d + 60), 4 * d]) * m * epochs,
        1 if digits else share_for(size, 1 / 8),
    )


CASES = {"network": network, "network-digits": functools.partial(network, digits=True)}
