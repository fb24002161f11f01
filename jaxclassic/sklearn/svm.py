"""The support vector classifiers, with their attributes in LIBSVM's and LIBLINEAR's layouts."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import sklearn.svm
from jaxtyping import Array
from scipy.sparse import issparse
from sklearn.utils import compute_class_weight
from sklearn.utils.metaestimators import available_if

from jaxclassic import glm, kernels, svm
from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import pytree
from jaxclassic.glm.families import BaseFamily
from jaxclassic.sklearn.adapter import Adapter, free, origin_of, weights_of, with_constant
from jaxclassic.svm.model import class_signs

_FREE = (
    "C degree gamma coef0 tol class_weight verbose max_iter decision_function_shape "
    "break_ties random_state probability cache_size shrinking"
)


class SVC(Adapter, sklearn.svm.SVC):
    """By `jc.svm.fit`. `max_iter` and `n_iter_` count rounds of many updates each."""

    _checks: ClassVar = {"accept_sparse": "csr"}  # gamma="scale" reads X before the library does
    _supported: ClassVar = free(_FREE) | {"kernel": ("linear", "poly", "precomputed")}
    _always_float64 = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, index = self._labelled(X, y)
        k, weights = len(self.classes_), self._class_weights()
        if weights is None or isinstance(weights, str):
            weights = compute_class_weight(weights, classes=np.arange(k), y=index)
        self.class_weight_, self.shape_fit_ = np.array(weights, float), X.shape
        model = self._run(
            svm.fit, X, index, C=self.C, kernel=self._kernel_for(X),
            class_weight=self.class_weight_, probability=self._is_calibrated(),
            n_classes=k, sample_weight=sample_weight, tol=self.tol, progress=bool(self.verbose),
            max_iter=None if self.max_iter < 0 else self.max_iter,
        )  # fmt: skip
        order = np.argsort(index[model.support], kind="stable")
        self.support_ = model.support[order].astype(np.int32)
        own, sign = index[self.support_], self._sign()
        self.support_vectors_ = (
            np.empty((0, 0)) if self.kernel == "precomputed" else X[self.support_].astype(float)
        )
        self._n_support = np.bincount(own, minlength=k).astype(np.int32)
        # Each vector has a coefficient in the k - 1 classifiers that its class is in.
        involved = np.array([np.flatnonzero(column) for column in class_signs(k, "one_vs_one").T])
        coefficients = model.dual_coefficients.reshape(len(order), -1)[order].astype(float)
        self.dual_coef_ = sign * np.take_along_axis(coefficients, involved[own], 1).T
        shift = origin_of(model) @ model.plane if self.kernel == "linear" else 0
        self.intercept_ = sign * (model.intercept.astype(float) - shift)
        self.n_iter_ = np.full(len(self.intercept_), model.info.n_iter)
        self.fit_status_ = int(not model.info.converged)
        return self

    @property
    def coef_(self) -> Any:
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._sign() * self.model_.plane.T.astype(float)

    def decision_function(self, X: Any) -> Any:
        scores, k = self._call("classifier_scores", X), len(self.classes_)
        if k == 2 or self.decision_function_shape == "ovo":
            return scores[:, 0] if k == 2 else -scores
        signs = class_signs(k, "one_vs_one")
        votes, margins = (np.where(scores > 0, 1, -1) @ signs + k - 1) / 2, scores @ signs
        return votes + margins / (3 * (np.abs(margins) + 1))

    def predict(self, X: Any) -> Any:
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
        index = self._call("predict_index", X)
        if self.break_ties and len(self.classes_) > 2 and not self._is_calibrated():
            index = self.decision_function(X).argmax(1)
        return self.classes_[index]

    def _is_calibrated(self) -> bool:
        return not isinstance(given := getattr(self, "probability", False), str) and bool(given)

    @available_if(_is_calibrated)
    def predict_proba(self, X: Any) -> Any:
        return self._call("predict_proba", X)

    @available_if(_is_calibrated)
    def predict_log_proba(self, X: Any) -> Any:
        return np.log(np.maximum(self.predict_proba(X), np.finfo(np.float32).tiny))

    def _sign(self) -> int:
        """With over two classes, LIBSVM scores the first of each pair."""
        return 1 if len(self.classes_) == 2 else -1

    def _kernel_for(self, X: Any) -> Any:
        if self.kernel in ("linear", "precomputed"):
            return kernels.Linear() if self.kernel == "linear" else kernels.Precomputed()
        gamma = 1 / X.shape[1] if self.gamma == "auto" else self.gamma
        if gamma == "scale":
            variance = _variance(X)
            gamma = 1 / (X.shape[1] * variance) if variance else 1.0
        if self.kernel == "poly":
            return kernels.Polynomial(self.degree, gamma, self.coef0)
        return kernels.Gaussian((2 * gamma) ** -0.5)


@pytree
class _SquaredHinge(BaseFamily):
    def costs(self, scores: Array, y: Array) -> Array:
        return jnp.square(jnp.where(y * scores < 1, 1 - y * scores, 0))


class LinearSVC(Adapter, sklearn.svm.LinearSVC):
    """By `jc.svm.fit` for the hinge, and by `jc.glm.fit` for its square.

    As in LIBLINEAR, each class is fitted against the rest, and the penalty includes the bias.
    """

    _supported: ClassVar = free(
        "penalty loss dual tol C fit_intercept intercept_scaling class_weight verbose "
        "random_state max_iter"
    )
    _always_float64 = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, index = self._labelled(X, y)
        if (self.penalty, self.loss) == ("l1", "hinge"):
            raise InputError("penalty='l1' needs loss='squared_hinge'.")
        k, weight = len(self.classes_), weights_of(X, 1 if sample_weight is None else sample_weight)
        factors = self._class_factors(index, weight)
        rows, weighted = (
            with_constant(X, self.intercept_scaling * self.fit_intercept),
            weight * np.array(factors)[index],
        )
        models = [
            self._against_rest(
                rows, index == j, np.where((index == j) | (k == 2), weighted, weight)
            )
            for j in range(k == 2, k)
        ]
        table = np.array([model.weights for model in models], float)
        self.coef_, bias = table[:, :-1], table[:, -1] * self.intercept_scaling
        self.intercept_ = bias if self.fit_intercept else 0.0
        self.n_iter_ = max(1, *(model.info.n_iter for model in models))
        self._run(svm.from_params, self.coef_[0] if k == 2 else self.coef_.T, bias.squeeze())
        return self

    def decision_function(self, X: Any) -> Any:
        return self._call("decision_function", X)

    def predict(self, X: Any) -> Any:
        index = self._call("predict_index", X)
        return self.classes_[index]

    def _against_rest(self, X: Any, positive: Any, weight: Any) -> Any:
        shared = {"fit_bias": False, "sample_weight": weight}
        if self.loss == "hinge":
            return self._run(
                svm.fit,
                X,
                positive,
                C=self.C,
                kernel=kernels.Linear(),
                max_iter=max(self.max_iter, 1),
                **shared,
            )
        penalty = {self.penalty: 1 / self.C}
        return self._run(
            glm.fit,
            X,
            2.0 * positive - 1,
            family=_SquaredHinge(),
            **penalty,
            **shared,
            **self._limits(),
        )


def _variance(X: Any) -> float:
    """Of all the cells, in float64: the square of a count overflows a narrow type."""
    if not issparse(X):
        return float(X.var(dtype=float))
    wide = X.astype(float)
    return float(wide.multiply(wide).mean() - wide.mean() ** 2)
