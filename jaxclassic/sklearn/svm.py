"""The support vector classifiers, with their attributes in LIBSVM's and LIBLINEAR's layouts."""

import dataclasses
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
import scipy.sparse
import sklearn.svm
from jaxtyping import Array
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import compute_class_weight
from sklearn.utils.metaestimators import available_if

from jaxclassic import glm, kernels, svm
from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import pytree
from jaxclassic._base.status import Status
from jaxclassic._exec.model import Model
from jaxclassic.glm.families import BaseFamily
from jaxclassic.sklearn.adapter import Classifier, free
from jaxclassic.sklearn.arrays import (
    Floats,
    Input,
    Labels,
    Matrix,
    Weights,
    dense,
    n_iter_of,
    origin_of,
    weights_of,
    with_constant,
)
from jaxclassic.svm.model import class_signs


@pytree
class _Sigmoid(kernels.Kernel):
    gamma: float
    coef0: float

    _reads_sparse: ClassVar[bool] = True

    def _matrix(self, A: Array, B: Array) -> Array:
        return jnp.tanh(self.gamma * (A @ B.T) + self.coef0)


class SVC(Classifier[svm.SVM], sklearn.svm.SVC):
    """A support vector classifier with a kernel, fitted by `jc.svm.fit`.

    Its `model_` is a `jc.svm.SVM`, whose classes are the indices into `classes_`. With the sigmoid
    kernel it cannot be saved by `jc.save`, and with a function it reads that function's results.

    Args:
        C, kernel, degree, gamma, coef0, class_weight: the penalty and the kernel, as in
            scikit-learn. The sigmoid kernel may have several optima, so LIBSVM's may differ.
        decision_function_shape, break_ties: as in scikit-learn.
        probability: whether to calibrate probabilities. `predict` then gives the likeliest class,
            after any `class_weight`, which scikit-learn's need not.
        tol: the violation of the optimality conditions at which to stop.
        max_iter: the most rounds, each of many updates, or -1 for the library's own limit.
            `n_iter_` counts the same rounds.
        verbose: whether to show a progress bar.
        cache_size, shrinking, random_state: they have no effect.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import SVC
        >>> X, species = jc.datasets.load_iris()
        >>> print(SVC().fit(X, species).predict([[6.5, 3.0, 5.5, 2.0]]))
        ['virginica']
    """

    _checks: ClassVar = {"accept_sparse": "csr"}  # gamma="scale" reads X before the library does
    _supported: ClassVar = free(
        "C kernel degree gamma coef0 tol class_weight verbose max_iter decision_function_shape "
        "break_ties random_state probability cache_size shrinking"
    )
    _always_float64 = True

    def fit(self, X: Input, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Find the support vectors and their coefficients.

        Args:
            X: rows by features, or rows by rows for a precomputed kernel.
            y: each row's class.
            sample_weight: how much each row counts.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, or y has only one class.
        """
        rows, index = self._labelled(X, y)
        k, weights = len(self.classes_), self._class_weights()
        if weights is None or isinstance(weights, str):
            weights = compute_class_weight(weights, classes=np.arange(k), y=index)
        self.class_weight_, self.shape_fit_ = np.array(weights, float), rows.shape
        self._training_rows = rows.copy() if callable(self.kernel) else None
        model = self._run(
            svm.fit, self._model_input(rows), index, C=self.C, kernel=self._kernel_for(rows),
            class_weight=self.class_weight_, probability=self._is_calibrated(), n_classes=k,
            sample_weight=weights_of(rows, sample_weight), tol=self.tol,
            max_iter=None if self.max_iter < 0 else self.max_iter, progress=bool(self.verbose),
        )  # fmt: skip
        if model.sigmoids is not None:  # LIBSVM's probabilities are of the rows as they came
            odds = class_signs(k, "one_vs_one") @ np.log(np.maximum(self.class_weight_, 1e-30))
            sigmoids = model.sigmoids - np.c_[0 * odds, odds].astype(model.sigmoids.dtype)
            model = dataclasses.replace(model, sigmoids=sigmoids)
        self._keep(model)
        order = np.argsort(index[model.support], kind="stable")
        self.support_ = model.support[order].astype(np.int32)
        own, sign = index[self.support_], self._sign()
        precomputed = isinstance(model.kernel, kernels.Precomputed)
        self.support_vectors_ = (
            np.empty((0, 0)) if precomputed else rows[self.support_].astype(float)
        )
        self._n_support = np.bincount(own, minlength=k).astype(np.int32)
        # Each vector has a coefficient in the k - 1 classifiers that its class is in.
        involved = np.array([np.flatnonzero(column) for column in class_signs(k, "one_vs_one").T])
        coefficients = model.dual_coefficients.reshape(len(order), -1)[order].astype(float)
        self.dual_coef_ = sign * np.take_along_axis(coefficients, involved[own], 1).T
        shift = origin_of(model) @ self._plane() if self.kernel == "linear" else 0
        self.intercept_ = sign * (dense(model.intercept) - shift)
        self.n_iter_ = np.full(len(self.intercept_), n_iter_of(model))
        self.fit_status_ = int(model.info is not None and not model.info.converged)
        return self

    @property
    def coef_(self) -> Floats:
        """The weights of each pair of classes' classifier, which only the linear kernel has."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._sign() * self._plane().T

    def decision_function(self, X: Input) -> Floats:
        """Give the classifiers' scores.

        Args:
            X: rows by features.

        Returns:
            With two classes, each row's score for the second. Otherwise rows by `classes_`, or
            rows by pairs of classes if `decision_function_shape` is "ovo".
        """
        scores, k = self._call("classifier_scores", X), len(self.classes_)
        if k == 2 or self.decision_function_shape == "ovo":
            return scores[:, 0] if k == 2 else -scores
        signs = class_signs(k, "one_vs_one")
        votes, margins = (np.where(scores > 0, 1, -1) @ signs + k - 1) / 2, scores @ signs
        return votes + margins / (3 * (np.abs(margins) + 1))

    def predict(self, X: Input) -> Labels:
        """Predict each row's class, by the votes of the pairs of classes.

        Args:
            X: rows by features.

        Returns:
            One of `classes_` for each row.

        Raises:
            ValueError: if `break_ties` is set and `decision_function_shape` is "ovo".
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
        if self.break_ties and len(getattr(self, "classes_", ())) > 2 and not self._is_calibrated():
            return self.classes_[self.decision_function(X).argmax(1)]
        if self._is_calibrated() and np.ptp(getattr(self, "class_weight_", 0)):
            return self.classes_[(self.predict_proba(X) * self.class_weight_[None]).argmax(1)]
        return super().predict(X)

    def _is_calibrated(self) -> bool:
        return not isinstance(given := getattr(self, "probability", False), str) and bool(given)

    @available_if(_is_calibrated)
    def predict_proba(self, X: Input) -> Floats:
        """Give each class's probability. It exists only with `probability=True`.

        Args:
            X: rows by features.

        Returns:
            An array of rows by `classes_`, in which each row sums to 1.
        """
        return self._call("predict_proba", X)

    @available_if(_is_calibrated)
    def predict_log_proba(self, X: Input) -> Floats:
        """Give the logarithms of `predict_proba`. It exists only with `probability=True`.

        Args:
            X: rows by features.

        Returns:
            An array of rows by `classes_`.
        """
        return np.log(np.maximum(self.predict_proba(X), np.finfo(np.float32).tiny))

    def _new_rows(self, X: Input) -> Matrix:
        return self._model_input(super()._new_rows(X))

    def _model_input(self, X: Matrix) -> Matrix:
        """A user's kernel works on NumPy arrays, so the model gets its results as precomputed."""
        known = self._training_rows
        return X if known is None else dense(self.kernel(X, known))

    def _lacks_digits(self, model: Model) -> bool:
        """A polynomial of unscaled columns gives scores that float32 cannot resolve."""
        stopped = model.info is not None and model.info.status == Status.BADLY_SCALED
        return stopped and self.max_iter < 0

    def _plane(self) -> Floats:
        assert self._model.plane is not None
        return dense(self._model.plane)

    def _sign(self) -> int:
        """With over two classes, LIBSVM scores the first of each pair."""
        return 1 if len(self.classes_) == 2 else -1

    def _kernel_for(self, X: Matrix) -> kernels.Kernel:
        if self.kernel not in ("rbf", "poly", "sigmoid"):
            return kernels.Linear() if self.kernel == "linear" else kernels.Precomputed()
        gamma = 1 / X.shape[1] if self.gamma == "auto" else self.gamma
        if gamma == "scale":
            variance = _variance(X)
            gamma = 1 / (X.shape[1] * variance) if variance else 1.0
        if self.kernel == "poly":
            return kernels.Polynomial(self.degree, gamma, self.coef0)
        if self.kernel == "sigmoid":
            return _Sigmoid(float(gamma), float(self.coef0))
        return kernels.Gaussian((2 * gamma) ** -0.5)


@pytree
class _SquaredHinge(BaseFamily):
    def costs(self, scores: Array, y: Array) -> Array:
        return jnp.square(jnp.where(y * scores < 1, 1 - y * scores, 0))


class LinearSVC(Classifier[svm.SVM], sklearn.svm.LinearSVC):
    """A linear support vector classifier, fitted by `jc.svm.fit` or `jc.glm.fit`.

    As in LIBLINEAR, each class is fitted against the rest, and the penalty includes the intercept.
    Its `model_` is a `jc.svm.SVM`, whose classes are the indices into `classes_`.

    Args:
        C, penalty, loss, class_weight: the objective, as in scikit-learn.
        fit_intercept, intercept_scaling: whether to add a constant column, and its value.
        max_iter: the most Newton steps.
        tol: with the squared hinge, it tightens the fit if it is below the library's own tolerance.
        dual, verbose, random_state: they have no effect.
        multi_class: "crammer_singer" is refused.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import LinearSVC
        >>> X, species = jc.datasets.load_iris()
        >>> print(LinearSVC().fit(X, species).predict([[6.5, 3.0, 5.5, 2.0]]))
        ['virginica']
    """

    _supported: ClassVar = free(
        "penalty loss dual tol C fit_intercept intercept_scaling class_weight verbose "
        "random_state max_iter"
    )
    _assignable = ("coef_", "intercept_")
    _always_float64 = True

    def fit(self, X: Input, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit the coefficients.

        Args:
            X: rows by features, dense or sparse.
            y: each row's class.
            sample_weight: how much each row counts.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, y has only one class, or a parameter's value is
                not supported.
        """
        rows, index = self._labelled(X, y)
        if (self.penalty, self.loss) == ("l1", "hinge"):
            raise InputError("penalty='l1' needs loss='squared_hinge'.")
        k, given = len(self.classes_), weights_of(rows, sample_weight)
        weight = np.ones(len(index)) if given is None else given
        weighted = weight * self._class_factors(index, weight)[index]
        rows = with_constant(rows, self.intercept_scaling * self.fit_intercept)
        models = [
            self._against_rest(
                rows, index == j, np.where((index == j) | (k == 2), weighted, weight)
            )
            for j in range(k == 2, k)
        ]
        table = np.array([model.weights for model in models], float)
        self.coef_, bias = table[:, :-1], table[:, -1] * self.intercept_scaling
        self.intercept_ = bias if self.fit_intercept else 0.0
        self.n_iter_ = max(1, *map(n_iter_of, models))
        self._keep(self._run(self._from_attributes, self.coef_, bias))
        return self

    def decision_function(self, X: Input) -> Floats:
        """Give the linear scores.

        Args:
            X: rows by features.

        Returns:
            With two classes, each row's score for the second. Otherwise rows by `classes_`.
        """
        return self._call("decision_function", X)

    def _from_attributes(self, *arrays: Floats) -> svm.SVM:
        weights, bias = np.atleast_2d(arrays[0]), arrays[1]
        return svm.from_params(weights[0] if len(weights) == 1 else weights.T, bias.squeeze())

    def _against_rest(
        self, X: Matrix, positive: NDArray[np.bool_], weight: Floats
    ) -> svm.SVM | glm.GLM:
        if self.loss == "hinge":
            return self._run(
                svm.fit, X, positive, C=self.C, kernel=kernels.Linear(), fit_bias=False,
                sample_weight=weight, max_iter=max(self.max_iter, 1),
            )  # fmt: skip
        return self._run(
            glm.fit, X, 2.0 * positive - 1, family=_SquaredHinge(), fit_bias=False,
            sample_weight=weight, **{self.penalty: 1 / self.C}, **self._limits(),
        )  # fmt: skip


def _variance(X: Matrix) -> float:
    """Of all the cells, in float64: the square of a count overflows a narrow type."""
    if not scipy.sparse.issparse(X):
        return float(X.var(dtype=float))
    wide = scipy.sparse.csr_array(X, dtype=float)
    return float(wide.multiply(wide).mean() - wide.mean() ** 2)
