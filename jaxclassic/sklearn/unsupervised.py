"""PCA, the truncated SVD, ICA and the Gaussian detector."""

import dataclasses
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import decomposition
from sklearn.base import OutlierMixin

from jaxclassic import anomaly, ica, pca
from jaxclassic._base.errors import InputError
from jaxclassic._data import settings
from jaxclassic.sklearn.adapter import ANY, Adapter, free, means_and_variances, origin_of

_ROUTES = "tol n_oversamples power_iteration_normalizer random_state"


class PCA(Adapter, decomposition.PCA):
    """By `jc.pca.fit`."""

    _supported: ClassVar = free(f"n_components copy whiten svd_solver iterated_power {_ROUTES}")

    def fit(self, X: Any, y: Any = None) -> Self:
        X, wanted = self._training(X, ensure_min_samples=2), self.n_components
        if wanted == "mle":
            raise InputError("jaxclassic's PCA does not support n_components='mle'.")
        k, share = (None, wanted) if wanted and wanted < 1 else (wanted, None)
        model, m = self._run(pca.fit, X, k, variance=share, whiten=self.whiten), X.shape[0]
        variances, total = (
            part * (m / (m - 1)) for part in (model.variances, model.total_variance)
        )
        self.model_ = dataclasses.replace(model, variances=variances, total_variance=total)
        self.components_, self.mean_ = (
            model.components.astype(float),
            model.centre + origin_of(model),
        )
        self.explained_variance_ = variances.astype(float)
        self.explained_variance_ratio_ = self.explained_variance_ / (total or 1)
        self.singular_values_ = np.sqrt(self.explained_variance_ * (m - 1))
        self.n_components_, self.n_samples_ = len(variances), m
        left_out = min(X.shape) - len(variances)
        self.noise_variance_ = left_out and float(model.info.objective) * m / (m - 1) / left_out
        return self

    def transform(self, X: Any) -> Any:
        return self._call("transform", X)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        return self.fit(X).transform(X)


class TruncatedSVD(Adapter, decomposition.TruncatedSVD):
    """By `jc.pca.fit` with `center=False`, which converges whatever the `algorithm`."""

    _supported: ClassVar = free(f"n_components algorithm n_iter {_ROUTES}")

    def fit(self, X: Any, y: Any = None) -> Self:
        X = self._training(X, ensure_min_features=2)
        if self.n_components > X.shape[1]:
            raise InputError(
                f"n_components({self.n_components}) must be <= n_features({X.shape[1]})."
            )
        model = self._run(pca.fit, X, min(self.n_components, X.shape[0]), center=False)
        self.components_ = model.components.astype(float)
        self.singular_values_ = np.sqrt(X.shape[0] * model.variances.astype(float))
        self.explained_variance_ = self._call("transform", X, False).var(0, dtype=float)
        self.explained_variance_ratio_ = self.explained_variance_ / (
            means_and_variances(X)[1].sum() or 1
        )
        return self

    def transform(self, X: Any) -> Any:
        return self._call("transform", X)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        return self.fit(X).transform(X)


class FastICA(Adapter, decomposition.FastICA):
    """By `jc.ica.fit`. It has no `whitening_`."""

    _supported: ClassVar = {
        **dict.fromkeys(["n_components", "max_iter", "tol", "random_state"], ANY),
        "fun": ("exp", "cube"),
        "whiten_solver": ("eigh",),
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        X = self._training(X, ensure_min_samples=2)
        k = min(self.n_components or X.shape[1], X.shape[0] - 1, X.shape[1])
        model = self._run(
            ica.fit, X, k, contrast=self.fun, key=self._key(), max_iter=self.max_iter, tol=self.tol
        )
        self.components_, self.mixing_ = model.unmixing.astype(float), model.mixing.astype(float)
        self.mean_, self.n_iter_ = model.centre + origin_of(model), model.info.n_iter
        return self

    def transform(self, X: Any, copy: bool = True) -> Any:
        return self._call("transform", X)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        return self.fit(X).transform(X)


class GaussianAnomalyDetector(OutlierMixin, Adapter):
    """`jc.anomaly.fit` as an outlier detector: `predict` is -1 for an anomaly, and 1 otherwise.

    `contamination` is the share of the training rows to flag, as in `EllipticEnvelope`. With
    "auto", one fresh normal row in 1,000 is flagged. Either way, outlying training rows do not move
    the model, and `support_` is false for them. `shrinkage` and `max_contamination` are those of
    `jc.anomaly.fit`.
    """

    _supported: ClassVar = dict.fromkeys(
        ["covariance_type", "shrinkage", "contamination", "max_contamination"], ANY
    )
    _parameter_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        *,
        covariance_type: str = "full",
        shrinkage: float | None = None,
        contamination: Any = 0.1,
        max_contamination: float | None = None,
    ) -> None:
        self.covariance_type, self.shrinkage = covariance_type, shrinkage
        self.contamination, self.max_contamination = contamination, max_contamination

    def fit(self, X: Any, y: Any = None) -> Self:
        X = self._training(X, ensure_min_samples=3)
        share = (
            None
            if self.contamination == "auto"
            else settings.number("contamination", self.contamination, high=0.5, dtype=float)
        )
        kind = "diagonal" if self.covariance_type == "diag" else self.covariance_type
        model = self._run(
            anomaly.fit,
            X,
            covariance=kind,
            shrinkage=self.shrinkage,
            max_contamination=self.max_contamination,
        )
        self.support_ = (
            ~self._call("set_aside", X, False) if model.n_set_aside else np.ones(X.shape[0], bool)
        )
        self.location_ = model.density.centre + origin_of(model)
        self.covariance_, self.offset_ = (
            np.asarray(model.covariance, float),
            float(model.log_epsilon),
        )
        if share is not None:
            self.offset_ = float(np.quantile(self._call("log_density", X, False), share))
        return self

    def score_samples(self, X: Any) -> Any:
        """The log density: lower is stranger."""
        return self._call("log_density", X)

    def decision_function(self, X: Any) -> Any:
        """Negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Any:
        return np.where(self.decision_function(X) >= 0, 1, -1)
