"""K-means, on all the rows or on batches of them."""

import dataclasses
from typing import ClassVar, Literal, Self, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from sklearn import cluster

from jaxclassic import kmeans, online
from jaxclassic._base.errors import InputError
from jaxclassic.online.kmeans import KMeansLearner
from jaxclassic.sklearn.adapter import Adapter, free
from jaxclassic.sklearn.arrays import (
    Floats,
    Indices,
    Input,
    Matrix,
    Weights,
    n_iter_of,
    origin_of,
    total_weight,
    weights_of,
)

_SHARED = "n_clusters init n_init max_iter tol verbose random_state"
_MOST_STEPS = 160  # as in `online.kmeans.fit`, by when the centres have all but stopped


class _Starts(TypedDict):
    init: Literal["k-means++", "random"] | Floats
    restarts: int
    key: int
    check_ids: bool


class _Clustering(Adapter[kmeans.KMeans]):
    _assignable = ("cluster_centers_",)

    def fit(self, X: Input, y: object = None, sample_weight: Weights = None) -> Self:
        """Find the clusters.

        Args:
            X: rows by features, dense or sparse.
            y: it is ignored.
            sample_weight: how much each row counts.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, there are fewer rows than clusters, or a
                parameter's value is not supported.
        """
        rows = self._rows(X)
        self._fit(rows, weights_of(rows, sample_weight))
        return self

    def predict(self, X: Input) -> Indices:
        """Assign each row to its nearest centre.

        Args:
            X: rows by features.

        Returns:
            Each row's index into `cluster_centers_`.
        """
        return self._call("predict", X).astype(np.int32, copy=False)

    def transform(self, X: Input) -> Floats:
        """Measure each row's distance from each centre.

        Args:
            X: rows by features.

        Returns:
            An array of rows by clusters.
        """
        return self._call("transform", X)

    def fit_transform(self, X: Input, y: object = None, sample_weight: Weights = None) -> Floats:
        """Find the clusters, and measure each row's distance from each centre.

        Args:
            X, y, sample_weight: as in `fit`.

        Returns:
            An array of rows by clusters.
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Input, y: object = None, sample_weight: Weights = None) -> float:
        """Score the centres on some rows.

        Args:
            X, y, sample_weight: as in `fit`.

        Returns:
            Minus the sum of the rows' squared distances from their nearest centres.
        """
        squares = np.square(self._call("transform", X).min(1), dtype=float)
        return -float((squares * (1 if sample_weight is None else np.asarray(sample_weight))).sum())

    def _fit(self, X: Matrix, weight: Floats | None) -> None:
        raise NotImplementedError

    def _from_attributes(self, *arrays: Floats) -> kmeans.KMeans:
        return kmeans.from_params(arrays[0])

    def _starts(self, X: Matrix, random_restarts: int) -> _Starts:
        restarts = self.n_init
        if callable(self.init):
            raise InputError("jaxclassic's KMeans does not support a function as init.")
        if X.shape[0] < self.n_clusters:
            raise InputError(f"n_samples={X.shape[0]} should be >= n_clusters={self.n_clusters}.")
        if restarts == "auto" or not isinstance(self.init, str):
            restarts = random_restarts if str(self.init) == "random" else 1
        # scikit-learn takes any column, and has no parameter with which to allow ids.
        return {"init": self.init, "restarts": restarts, "key": self._key(), "check_ids": False}

    def _describe(self, model: kmeans.KMeans, X: Matrix) -> None:
        self.cluster_centers_ = np.asarray(model.shifted_centers) + origin_of(model)[None]
        self._keep(model)
        self.labels_, self._n_features_out = self._apply("predict", X), self.n_clusters


class KMeans(_Clustering, cluster.KMeans):
    """K-means clustering, fitted by `jc.kmeans.fit`.

    Clusters are numbered from the largest down, or in the order of given centres. Its `model_` is
    a `jc.kmeans.KMeans`.

    Args:
        n_clusters: the number of clusters.
        init: "k-means++", "random" or an array of centres. A function is refused.
        n_init: the number of starts, as in scikit-learn.
        random_state: the seed, which draws other numbers than scikit-learn's.
        max_iter: the most steps for each start.
        tol: the centres' movement at which to stop, as a share of the variance within clusters.
            scikit-learn measures it against the total variance, so the same value is stricter here.
        verbose: whether to show a progress bar.
        algorithm, copy_x: they have no effect.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import KMeans
        >>> X, _ = jc.datasets.load_iris()
        >>> print(f"{KMeans(3, n_init=10, random_state=0).fit(X).inertia_:.0f}")
        79
    """

    _supported: ClassVar = free(f"{_SHARED} copy_x algorithm")

    def _fit(self, X: Matrix, weight: Floats | None) -> None:
        model = self._run(
            kmeans.fit, X, self.n_clusters, **self._starts(X, 10), max_iter=self.max_iter,
            tol=self.tol, sample_weight=weight, progress=bool(self.verbose),
        )  # fmt: skip
        self.inertia_, self.n_iter_ = float(model.inertia), n_iter_of(model)
        self._describe(model, X)


class MiniBatchKMeans(_Clustering, cluster.MiniBatchKMeans):
    """K-means on random batches of rows, fitted by `jc.online.kmeans`.

    No centre is ever reassigned. Its `model_` is a `jc.kmeans.KMeans`.

    Args:
        n_clusters: the number of clusters.
        init: "k-means++", "random" or an array of centres. A function is refused.
        n_init: the number of starts, as in scikit-learn.
        random_state: the seed, which draws other numbers than scikit-learn's.
        batch_size: the rows in each batch.
        max_iter: the most passes over the rows. `fit` also stops after 160 batches.
        tol, max_no_improvement, init_size, reassignment_ratio, compute_labels, verbose: they have
            no effect.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import MiniBatchKMeans
        >>> X, _ = jc.datasets.load_iris()
        >>> print(f"{MiniBatchKMeans(3, n_init=10, random_state=0).partial_fit(X).inertia_:.0f}")
        79
    """

    _supported: ClassVar = free(
        f"{_SHARED} batch_size compute_labels max_no_improvement init_size reassignment_ratio"
    )
    _learner: KMeansLearner

    def partial_fit(self, X: Input, y: object = None, sample_weight: Weights = None) -> Self:
        """Move the centres by one batch.

        Args:
            X: the batch. The first one gives the first centres, so it should show every cluster.
            y: it is ignored.
            sample_weight: how much each row counts.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, or their columns differ from the first batch's.
        """
        first = not hasattr(self, "_learner")
        rows = self._rows(X, reset=first)
        weight = weights_of(rows, sample_weight)
        self.n_steps_: int = 1 if first else self.n_steps_ + 1
        if first:
            starts = self._starts(rows, 3)
            state = online.kmeans.init(rows, self.n_clusters, sample_weight=weight, **starts)
        else:
            state = online.kmeans.update(self._current_learner(), rows, sample_weight=weight)
        self._adopt(state, rows, weight)
        return self

    def _fit(self, X: Matrix, weight: Floats | None) -> None:
        size = min(self.batch_size, X.shape[0])
        self.n_steps_ = min(self.max_iter * X.shape[0] // size, _MOST_STEPS)
        self.n_iter_ = -(-self.n_steps_ * size // X.shape[0])
        state = online.kmeans.fit(
            X, self.n_clusters, batch_size=self.batch_size, steps=self.n_steps_,
            sample_weight=weight, **self._starts(X, 3),
        )  # fmt: skip
        self._adopt(state, X, weight)

    def _current_learner(self) -> KMeansLearner:
        """With any centres that the user has assigned, which leave the clusters empty."""
        if np.any(self.model_.masses):
            return self._learner
        centers = self.cluster_centers_ - np.asarray(self._learner.origin, float).sum(0)
        return dataclasses.replace(
            self._learner, shifted_centers=jnp.asarray([centers, 0 * centers])
        )

    def _adopt(self, state: KMeansLearner, X: Matrix, weight: Floats | None) -> None:
        self._learner = jax.device_get(dataclasses.replace(state, columns=None))
        model = self._run(lambda: state.model)
        self._describe(model, X)
        distortion = kmeans.loss(self._model, X, sample_weight=weight)
        self.inertia_ = float(distortion) * total_weight(X, weight)
