"""K-means, on all the rows or on batches of them."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn import cluster

from jaxclassic import kmeans, online
from jaxclassic._base.errors import InputError
from jaxclassic.sklearn.adapter import Adapter, free, origin_of, total_weight, weights_of

_SHARED = "n_clusters init n_init max_iter tol verbose random_state"
_MOST_STEPS = 160  # as in `online.kmeans.fit`, by when the centres have all but stopped


class _Clustering(Adapter):
    def predict(self, X: Any) -> Any:
        return self._call("predict", X)

    def transform(self, X: Any) -> Any:
        return self._call("transform", X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        squares = np.square(self._call("transform", X).min(1), dtype=float)
        return -float((squares * (1 if sample_weight is None else np.asarray(sample_weight))).sum())

    def _starts(self, X: Any, random_restarts: int) -> dict[str, Any]:
        restarts = self.n_init
        if callable(self.init):
            raise InputError("jaxclassic's KMeans does not support a function as init.")
        if X.shape[0] < self.n_clusters:
            raise InputError(f"n_samples={X.shape[0]} should be >= n_clusters={self.n_clusters}.")
        if restarts == "auto" or not isinstance(self.init, str):
            restarts = random_restarts if str(self.init) == "random" else 1
        return {"init": self.init, "restarts": restarts, "key": self._key()}

    def _describe(self, X: Any) -> None:
        self.cluster_centers_ = self.model_.shifted_centers + origin_of(self.model_)[None]
        self.labels_, self._n_features_out = self._call("predict", X, False), self.n_clusters


class KMeans(_Clustering, cluster.KMeans):
    """By `jc.kmeans.fit`. `tol` is a share of the variance within clusters, so it is stricter."""

    _supported: ClassVar = free(f"{_SHARED} copy_x algorithm")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X = self._training(X)
        model = self._run(
            kmeans.fit, X, self.n_clusters, **self._starts(X, 10), max_iter=self.max_iter,
            tol=self.tol, sample_weight=sample_weight, progress=bool(self.verbose),
        )  # fmt: skip
        self.inertia_, self.n_iter_ = float(model.inertia), model.info.n_iter
        self._describe(X)
        return self


class MiniBatchKMeans(_Clustering, cluster.MiniBatchKMeans):
    """By `jc.online.kmeans`. `fit` takes 160 batches at most, and no centre is reassigned."""

    _supported: ClassVar = free(
        f"{_SHARED} batch_size compute_labels max_no_improvement init_size reassignment_ratio"
    )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X = self._training(X)
        size = min(self.batch_size, X.shape[0])
        self.n_steps_ = min(self.max_iter * X.shape[0] // size, _MOST_STEPS)
        self.n_iter_ = -(-self.n_steps_ * size // X.shape[0])
        state = online.kmeans.fit(
            X, self.n_clusters, batch_size=self.batch_size, steps=self.n_steps_,
            sample_weight=weights_of(X, sample_weight), **self._starts(X, 3),
        )  # fmt: skip
        return self._keep(state, X, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One step. The first finds the centres of its batch, which should show every cluster."""
        first = not hasattr(self, "model_")
        X = self._training(X, reset=first)
        weight, self.n_steps_ = weights_of(X, sample_weight), 1 if first else self.n_steps_ + 1
        if first:
            state = online.kmeans.init(
                X, self.n_clusters, sample_weight=weight, **self._starts(X, 3)
            )
        else:
            state = online.kmeans.update(self._learner, X, sample_weight=weight)
        return self._keep(state, X, weight)

    def _keep(self, state: Any, X: Any, weight: Any) -> Self:
        self._learner = jax.device_get(dataclasses.replace(state, columns=None))
        model = self._run(lambda: state.model)
        distortion = kmeans.loss(model, X, sample_weight=weights_of(X, weight))
        self.inertia_ = float(distortion) * total_weight(X, weight)
        self._describe(X)
        return self
