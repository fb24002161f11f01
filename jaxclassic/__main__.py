"""`python -m jaxclassic`: fit the models on Fisher's iris, and print the results and the times."""

import functools
import time
from collections.abc import Callable
from typing import TypeVar

import jax

import jaxclassic as jc
from jaxclassic._exec.model import Classifier

M = TypeVar("M")


def main() -> None:
    X, species = jc.datasets.load_iris()
    device = jax.devices()[0]
    print(f"jaxclassic {jc.__version__}, jax {jax.__version__}, on {device.device_kind}")
    print(f"Fisher's iris: {len(X)} flowers, {X.shape[1]} measurements.")
    print("Models that predict are fitted on the even rows and measured on the odd ones.\n")
    print(f"{'model':<22}{'first fit':>10}{'warm fit':>10}  result")

    def accuracy(model: Classifier) -> str:
        return f"accuracy {jc.metrics.accuracy(species[1::2], model.predict(X[1::2])):.1%}"

    _show(
        "K-means, k = 3",
        lambda: jc.kmeans.fit(X, 3),
        lambda model: f"sizes {model.sizes.tolist()}, distortion {model.distortion:.4f}",
    )
    for name, fit in (
        ("logistic regression", jc.logistic.fit),
        ("SVM", jc.svm.fit),
        ("neural network", jc.mlp.fit_classifier),
    ):
        _show(name, functools.partial(fit, X[::2], species[::2]), accuracy)
    _show(
        "linear regression",
        lambda: jc.linear.fit(X[::2, :3], X[::2, 3]),
        lambda model: (
            f"petal width, R² {jc.metrics.r2(X[1::2, 3], model.predict(X[1::2, :3])):.3f}"
        ),
    )
    _show(
        "PCA, k = 2",
        lambda: jc.pca.fit(X, 2),
        lambda model: f"keeps {model.variance_ratio.sum():.1%} of the variance",
    )
    _show(
        "anomaly detector",
        lambda: jc.anomaly.fit(X[:50]),
        lambda model: f"trained on setosa, flags {model.predict(X[50:]).sum()} of the 100 others",
    )
    print("\nThe first fit of each shape includes compilation.")


def _show(name: str, fit: Callable[[], M], describe: Callable[[M], str]) -> None:
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        model = jax.block_until_ready(fit())
        seconds.append(time.perf_counter() - began)
    print(
        f"{name:<22}{seconds[0]:>8.2f} s{1e3 * seconds[1]:>7.1f} ms  {describe(model)}", flush=True
    )


if __name__ == "__main__":
    main()
