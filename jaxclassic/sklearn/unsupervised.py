"""PCA, the truncated SVD, ICA and the Gaussian detector."""

import dataclasses
from typing import ClassVar, Literal, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from sklearn import decomposition
from sklearn.base import OutlierMixin
from sklearn.decomposition._pca import _infer_dimension

from jaxclassic import anomaly, ica, pca
from jaxclassic._base.errors import InputError
from jaxclassic._data import settings
from jaxclassic._exec.model import Model
from jaxclassic.sklearn.adapter import Adapter, free
from jaxclassic.sklearn.arrays import (
    Floats,
    Indices,
    Input,
    Matrix,
    dense,
    means_and_variances,
    n_iter_of,
    origin_of,
)

P = TypeVar("P", pca.PCA, ica.ICA)

_ROUTES = "tol n_oversamples power_iteration_normalizer random_state"


class _Projection(Adapter[P]):
    _least: ClassVar = {"ensure_min_samples": 2}

    def fit(self, X: Input, y: object = None) -> Self:
        """Find the components.

        Args:
            X: rows by features, dense or sparse.
            y: it is ignored.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, they hold too few components, or a parameter's
                value is not supported.
        """
        self._fit(self._rows(X, **self._least))
        return self

    def transform(self, X: Input) -> Floats:
        """Project rows on the components.

        Args:
            X: rows by features.

        Returns:
            An array of rows by components.
        """
        return self._call("transform", X)

    def fit_transform(self, X: Input, y: object = None) -> Floats:
        """Find the components, and project the rows on them.

        Args:
            X, y: as in `fit`.

        Returns:
            An array of rows by components.
        """
        return self.fit(X).transform(X)

    def _fit(self, X: Matrix) -> None:
        raise NotImplementedError


class PCA(_Projection[pca.PCA], decomposition.PCA):
    """Principal component analysis, fitted by `jc.pca.fit`.

    As in scikit-learn, the variances divide by the rows less one. Its `model_` is a `jc.pca.PCA`.

    Args:
        n_components: a count, a share of the variance to keep, "mle" for Minka's estimate, or None
            for all.
        whiten: whether to scale each component's output to variance 1.
        svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer: they have no
            effect, since a solver that converges replaces the randomised one.
        random_state, copy: they have no effect.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import PCA
        >>> X, _ = jc.datasets.load_iris()
        >>> PCA(2).fit(X).explained_variance_ratio_.round(2).tolist()
        [0.92, 0.05]
    """

    _supported: ClassVar = free(f"n_components copy whiten svd_solver iterated_power {_ROUTES}")
    _assignable = ("components_", "mean_", "explained_variance_")

    def _fit(self, X: Matrix) -> None:
        m, wanted = X.shape[0], self.n_components
        unbiased = m / (m - 1)
        if wanted == "mle":
            if m < X.shape[1]:
                raise InputError("n_components='mle' needs at least as many rows as features.")
            wanted = int(_infer_dimension(dense(self._run(pca.fit, X).variances) * unbiased, m))
        k, share = (None, wanted) if wanted and wanted < 1 else (wanted, None)
        model = _signed(self._run(pca.fit, X, k, variance=share, whiten=self.whiten))
        variances, total = model.variances * unbiased, model.total_variance * unbiased
        self.components_ = np.array(model.components, float)
        self.mean_ = model.centre + origin_of(model)
        self.explained_variance_ = np.array(variances, float)
        self.explained_variance_ratio_ = self.explained_variance_ / (float(total) or 1)
        self.singular_values_ = np.sqrt(self.explained_variance_ * (m - 1))
        self.n_components_, self.n_samples_ = len(variances), m
        assert model.info is not None
        left_out = min(X.shape) - len(variances)
        self.noise_variance_ = left_out and float(model.info.objective) * unbiased / left_out
        self._keep(dataclasses.replace(model, variances=variances, total_variance=total))

    def _from_attributes(self, *arrays: Floats) -> pca.PCA:
        components, mean, variances = arrays
        return _projection(components, mean, variances[: len(components)], self.whiten)


class TruncatedSVD(_Projection[pca.PCA], decomposition.TruncatedSVD):
    """The leading singular vectors of rows that are not centred, as in latent semantic analysis.

    It is fitted by `jc.pca.fit` with `center=False`, and its `model_` is a `jc.pca.PCA`.

    Args:
        n_components: how many to keep.
        algorithm, n_iter, tol, n_oversamples, power_iteration_normalizer, random_state: they have
            no effect. A solver that converges replaces the randomised one.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import TruncatedSVD
        >>> X, _ = jc.datasets.load_iris()
        >>> TruncatedSVD(2).fit(X).singular_values_.round().tolist()
        [96.0, 18.0]
    """

    _supported: ClassVar = free(f"n_components algorithm n_iter {_ROUTES}")
    _assignable = ("components_",)
    _least: ClassVar = {"ensure_min_features": 2}

    def _fit(self, X: Matrix) -> None:
        if self.n_components > X.shape[1]:
            raise InputError(
                f"n_components({self.n_components}) must be <= n_features({X.shape[1]})."
            )
        model = _signed(self._run(pca.fit, X, min(self.n_components, X.shape[0]), center=False))
        self.components_ = np.array(model.components, float)
        self.singular_values_ = np.sqrt(X.shape[0] * dense(model.variances))
        self._keep(model)
        self.explained_variance_ = self._apply("transform", X).var(0, dtype=float)
        total = means_and_variances(X)[1].sum()
        self.explained_variance_ratio_ = self.explained_variance_ / (total or 1)

    def _lacks_digits(self, model: Model) -> bool:
        """Rows that are not centred have no origin to keep the digits of a timestamp."""
        assert isinstance(model, pca.PCA)
        variances = np.asarray(model.variances)
        return bool(variances[-1] < (10 * np.finfo(variances.dtype).eps) ** 2 * variances[0])

    def _from_attributes(self, *arrays: Floats) -> pca.PCA:
        k, d = arrays[0].shape
        return _projection(arrays[0], np.zeros(d), np.ones(k), False)


def _signed(model: pca.PCA) -> pca.PCA:
    """With each component's largest entry positive. `pca.fit` takes a near tie for a tie."""
    sizes = np.abs(model.components)
    largest = (sizes >= (1 - 1e-5) * sizes.max(1, keepdims=True)).argmax(1, keepdims=True)
    signs = np.sign(np.take_along_axis(np.asarray(model.components), largest, 1))
    return dataclasses.replace(model, components=model.components * signs)


def _projection(components: Floats, mean: Floats, variances: Floats, whiten: bool) -> pca.PCA:
    """Unlike `pca.from_params`, it takes components that are not orthonormal."""
    origin, centre = settings.point("mean_", mean, components.shape[1])
    vectors, each, total = map(jnp.asarray, (components, variances, variances.sum()))
    return pca.PCA(vectors, each, total, centre, jnp.ones_like(centre), whiten, origin=origin)


class FastICA(_Projection[ica.ICA], decomposition.FastICA):
    """Independent component analysis, fitted by `jc.ica.fit`.

    The loudest source comes first. It has scikit-learn's fitted attributes except `whitening_`,
    and its `model_` is a `jc.ica.ICA`.

    Args:
        n_components: the number of sources. Asking for more than the columns hold is an error.
        fun: the contrast, "logcosh", "exp" or "cube". A function of your own is refused.
        whiten: "unit-variance" gives each source variance 1, and "arbitrary-variance" gives it
            length 1 over the training rows. False is refused.
        max_iter, tol, random_state: as in scikit-learn.
        whiten_solver: it has no effect.
        algorithm, fun_args, w_init: any value but the default is refused.

    Example:
        >>> import numpy as np
        >>> from jaxclassic.sklearn import FastICA
        >>> t = np.arange(2000)
        >>> sources = np.c_[np.sin(t / 7), t % 23 / 23]
        >>> found = FastICA(random_state=0).fit_transform(sources @ [[1, 0.6], [0.5, 1]])
        >>> print(f"{np.corrcoef(found[:, 0], sources[:, 0])[0, 1]:.2f}")
        1.00
    """

    _supported: ClassVar = free("n_components max_iter tol random_state whiten_solver") | {
        "fun": ("exp", "cube"),
        "whiten": ("arbitrary-variance",),
    }
    _assignable = ("components_", "mixing_", "mean_")

    def transform(self, X: Input, copy: bool = True) -> Floats:
        """Recover the sources.

        Args:
            X: rows by features.
            copy: it has no effect, since X is never changed.

        Returns:
            An array of rows by sources.
        """
        return self._call("transform", X)

    def _fit(self, X: Matrix) -> None:
        k = min(self.n_components or X.shape[1], X.shape[0] - 1, X.shape[1])
        model = self._run(
            ica.fit, X, k, contrast=self.fun, key=self._key(), max_iter=self.max_iter, tol=self.tol
        )
        if X.dtype == np.float64:  # so that the sources mix back to X with all of its digits
            model, self._float64 = jax.tree.map(dense, model), True
            inverse = np.linalg.inv(model.unmixing @ model.mixing)
            model = dataclasses.replace(model, mixing=model.mixing @ inverse)
        if self.whiten == "arbitrary-variance":
            length = X.shape[0] ** 0.5
            model = dataclasses.replace(
                model, unmixing=model.unmixing / length, mixing=model.mixing * length
            )
        self.components_ = np.array(model.unmixing, float)
        self.mixing_ = np.array(model.mixing, float)
        self.mean_, self.n_iter_ = model.centre + origin_of(model), n_iter_of(model)
        self._keep(model)

    def _from_attributes(self, *arrays: Floats) -> ica.ICA:
        unmixing, mixing, mean = arrays
        origin, centre = settings.point("mean_", mean, unmixing.shape[1])
        return ica.ICA(jnp.asarray(mixing), jnp.asarray(unmixing), centre, self.fun, origin=origin)


class GaussianAnomalyDetector(OutlierMixin, Adapter[anomaly.Detector]):
    """An outlier detector by a Gaussian density, in the place of `EllipticEnvelope`.

    It is fitted by `jc.anomaly.fit`, so outlying training rows do not move the model.

    Args:
        covariance_type: "full", or "diag" for independent columns.
        shrinkage: how far to shrink the covariance, as in `jc.anomaly.fit`.
        contamination: the share of the training rows to flag, as in `EllipticEnvelope`. With
            "auto", one fresh normal row in 1,000 is flagged.
        max_contamination: the largest share of the training rows that may be set aside as
            outliers, as in `jc.anomaly.fit`.

    Attributes:
        location_: the mean, of shape (features,).
        covariance_: the covariance, of shape (features, features), or its diagonal.
        support_: for each training row, whether the fit kept it.
        offset_: the log density below which a row is an anomaly.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import GaussianAnomalyDetector
        >>> X, _ = jc.datasets.load_iris()
        >>> detector = GaussianAnomalyDetector().fit(X)
        >>> detector.predict([[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 6.0, 0.2]]).tolist()
        [1, -1]
    """

    _supported: ClassVar = free("covariance_type shrinkage contamination max_contamination")
    _parameter_constraints: ClassVar[dict[str, object]] = {}

    def __init__(
        self,
        *,
        covariance_type: Literal["full", "diag"] = "full",
        shrinkage: float | None = None,
        contamination: float | Literal["auto"] = 0.1,
        max_contamination: float | None = None,
    ) -> None:
        self.covariance_type, self.shrinkage = covariance_type, shrinkage
        self.contamination, self.max_contamination = contamination, max_contamination

    def fit(self, X: Input, y: object = None) -> Self:
        """Fit the density and its threshold.

        Args:
            X: rows by features, which are mostly normal.
            y: it is ignored.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, or a parameter is out of range.
        """
        rows, share = self._rows(X, ensure_min_samples=3), None
        if self.contamination != "auto":
            share = settings.number("contamination", self.contamination, high=0.5, dtype=float)
        model = self._run(
            anomaly.fit, rows,
            covariance="diagonal" if self.covariance_type == "diag" else self.covariance_type,
            shrinkage=self.shrinkage, max_contamination=self.max_contamination,
        )  # fmt: skip
        self._keep(model)
        self.support_ = np.ones(rows.shape[0], bool)
        if model.n_set_aside:
            self.support_ = np.logical_not(self._apply("set_aside", rows))
        self.location_ = model.density.centre + origin_of(model)
        self.covariance_, self.offset_ = dense(model.covariance), float(model.log_epsilon)
        if share is not None:
            self.offset_ = float(np.quantile(self._apply("log_density", rows), share))
        return self

    def score_samples(self, X: Input) -> Floats:
        """Give each row's log density.

        Args:
            X: rows by features.

        Returns:
            A number for each row, which is lower for a stranger row.
        """
        return self._call("log_density", X)

    def decision_function(self, X: Input) -> Floats:
        """Give each row's log density less the threshold.

        Args:
            X: rows by features.

        Returns:
            A number for each row, which is negative for an anomaly.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Input) -> Indices:
        """Flag the anomalies.

        Args:
            X: rows by features.

        Returns:
            For each row, -1 if it is an anomaly and 1 if it is not.
        """
        return np.where(self.decision_function(X) >= 0, 1, -1)
