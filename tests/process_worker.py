"""One of two processes. It writes what it fitted, and the errors that it saw, to a folder."""

import sys
from pathlib import Path

import jax
import numpy as np

import jaxclassic as jc

_DRAWS = np.random.default_rng(0)
GROUPS = np.repeat([0, 1, 2], [300, 300, 400])
X = _DRAWS.normal(size=(1000, 3)) + 3 * np.eye(3)[GROUPS] + 1.7e9
WORDS, NUMBERS = np.array(["a", "bb", "ccc"])[GROUPS], (X - 1.7e9) @ [1, 2, 3] + 1e8
SHARES = (slice(0, 350), slice(350, None))  # the first has no "ccc", and the second no "a"


def fit_all(rows, **options):
    halves = np.array_split(X[rows], 2)
    return {
        "linear": jc.linear.fit(X[rows], NUMBERS[rows], **options),
        "logistic": jc.logistic.fit(X[rows], WORDS[rows], **options),
        "kmeans": jc.kmeans.fit(X[rows], 5, restarts=2, **options),
        "minimum": jc.optimize.minimize(lambda p, y: (p - y) ** 2, 0.0, GROUPS[rows], **options),
        "pca": jc.pca.fit(lambda: halves, **options),
    }


def main(address, index, folder):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address, 2, index, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    rows, devices, errors = SHARES[index], jax.devices(), []
    spoiled = X[rows].copy()
    spoiled[7, 1] = np.nan if index else spoiled[7, 1]
    for given, k in [
        (spoiled, 5),
        (X[rows], 5 + index),
        (X[rows, : 2 + index], 5),
        (X[rows], 5 - 9 * index),
    ]:
        try:
            jc.kmeans.fit(given, k, restarts=2, devices=devices)
        except jc.InputError as error:
            errors.append(str(error))
    models = fit_all(rows, devices=devices)
    models["lopsided"] = jc.pca.fit(X[: 1000 * index], devices=devices)
    for name in ("watched", "resumed"):
        models[name] = jc.kmeans.fit(
            X[rows],
            5,
            restarts=2,
            devices=devices,
            checkpoint=folder / "kmeans",
            progress=index == 0,
        )
        if index:  # as if it had been killed between the two processes' saves
            max(folder.glob("kmeans.1*"), key=lambda path: jc.load(path)["position"]).unlink()
    jc.save(folder / f"result{index}", (models, errors))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
