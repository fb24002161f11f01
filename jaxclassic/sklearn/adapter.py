"""What the estimators share: refusing unsupported parameters, checking input, running the fit."""

import contextlib
import inspect
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np
import scipy.sparse
import scipy.special
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.sparsefuncs import mean_variance_axis
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxclassic._base import errors
from jaxclassic._base.trainable import hold, release
from jaxclassic._data.boundary import read_weights
from jaxclassic._data.labels import distinct
from jaxclassic._data.tables import sparse_rows
from jaxclassic.glm.warm_starts import WarmStart
from jaxclassic.optimize.choosing import read_tol

ANY = None
_FAR = 100  # deviations from zero


def free(names: str) -> dict[str, Any]:
    """Parameters that may take any value: it is built, or they only pick a route to the answer."""
    return dict.fromkeys(names.split(), ANY)


class Adapter(BaseEstimator):
    # The parameters that may leave their defaults, each with the values that it may take.
    _supported: ClassVar[dict[str, tuple[Any, ...] | None]]
    # The library finds a NaN in X as it reads the rows, which saves a pass over them.
    _checks: ClassVar[dict[str, Any]] = {"accept_sparse": "csr", "ensure_all_finite": False}
    _always_float64 = False  # whether float32 rows give float64 results

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support, tags.input_tags.sparse = False, True
        if tags.transformer_tags:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = False
        return tags

    def _training(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        """The checked data. With `reset=False`, X must have the columns that it had before."""
        self._validate_params()
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value, allowed = getattr(self, name), self._supported.get(name, ())
            if allowed is not ANY and not any(
                _same(value, x) for x in (parameter.default, *allowed)
            ):
                choices = " or ".join(map(repr, (parameter.default, *allowed)))
                raise errors.InputError(
                    f"jaxclassic's {type(self).__name__} does not support {name}={value!r}. "
                    f"It can be {choices}."
                )
        return validate_data(self, _readable(X, "X"), _readable(y, "y"), **self._checks, **options)

    def _labelled(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The rows, and each one's place in `classes_`."""
        X, y = self._training(X, y)
        check_classification_targets(y)
        self.classes_, index = distinct(y)
        if len(self.classes_) < 2:
            raise errors.InputError(f"y has only one class, {y[0]}. A classifier needs two.")
        return X, index

    def _class_factors(self, index: Any, weight: Any) -> Any:
        """A number for each class, with "balanced" worked out from these rows."""
        k = len(self.classes_)
        if not isinstance(factors := self._class_weights() or [1.0] * k, str):
            return factors
        totals = np.bincount(index, weight, k)
        return totals.sum() / k / np.where(totals > 0, totals, 1)

    def _class_weights(self) -> Any:
        if not isinstance(self.class_weight, dict):
            return self.class_weight
        classes = self.classes_.tolist()
        if set(self.class_weight) - set(classes) and set(classes) - set(self.class_weight):
            raise errors.InputError(f"class_weight is {self.class_weight}, but y has {classes}.")
        return [self.class_weight.get(label, 1.0) for label in classes]

    def _limits(self) -> dict[str, Any]:
        """`tol` means other things to scikit-learn's solvers, so here it only tightens a fit."""
        return {"max_iter": max(self.max_iter, 1), "tol": min(self.tol, float(read_tol(None)))}

    def _key(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _run(self, fit: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Set `model_`. Where float32 cannot hold the fit, use float64, as scikit-learn would."""
        self._float64 = jax.config.read("jax_enable_x64")
        if "sample_weight" in options:
            options["sample_weight"] = weights_of(arguments[0], options["sample_weight"])
        warm, last = getattr(self, "warm_start", False), getattr(self, "model_", None)
        start = WarmStart(last).in_use() if warm else contextlib.nullcontext()
        with start, warnings.catch_warnings(record=True, action="always") as caught:
            try:
                model = fit(*arguments, **options)
            except errors.NumericalError as error:
                if self._float64 or isinstance(error, errors.DivergenceError):
                    raise
                with jax.enable_x64(True):
                    model, self._float64 = fit(*arguments, **options), True
        for warning in caught or ():
            unconverged = warning.category is errors.ConvergenceWarning
            kind = exceptions.ConvergenceWarning if unconverged else warning.category
            warnings.warn(str(warning.message), kind, stacklevel=3)
        self.model_ = hold(jax.device_get(release(model)))
        return self.model_

    def _call(self, method: str, X: Any, features: bool = True) -> Any:
        check_is_fitted(self, "model_")
        if features:
            X = validate_data(self, _readable(X, "X"), reset=False, **self._checks)
        with jax.enable_x64(self._float64):
            result = getattr(self.model_, method)(X)
        # Whatever it was computed in, it comes back in the dtype that scikit-learn would give.
        dtype = np.float32 if X.dtype == np.float32 and not self._always_float64 else np.float64
        return result.astype(dtype, copy=False) if result.dtype.kind == "f" else result


def _readable(values: Any, name: str) -> Any:
    """In a form that scikit-learn reads rightly.

    It would add a sparse matrix's repeated entries in a dtype that wraps around, and take a null
    in an Arrow dictionary for a category.
    """
    if scipy.sparse.issparse(values):
        return sparse_rows(values)
    if type(values).__module__.startswith("pyarrow"):
        columns = getattr(values, "columns", [values])
        if any(getattr(column, "null_count", 0) for column in columns):
            raise errors.InputError(f"{name} has missing values. Fill them in, or drop the rows.")
    return values


class Probabilistic(Adapter):
    """A classifier whose probabilities come from its scores, so that small ones keep digits."""

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of each class's probability, which is finite however far the row lies."""
        scores = self._call("decision_function", X)
        if scores.ndim == 1:
            return scipy.special.log_expit(np.stack([-scores, scores], 1))
        return scipy.special.log_softmax(scores, 1)

    def predict_proba(self, X: Any) -> Any:
        """Each class's probability for each row of X, in the order of `classes_`."""
        if getattr(X, "dtype", None) == np.float32:  # the result then has no more digits
            return self._call("predict_proba", X)
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row of X."""
        index = self._call("predict_index", X)
        return self.classes_[index]


def far_offset(y: Any) -> Any:
    """Each target's mean if float32 would lose digits of the target to it, and otherwise 0."""
    mean = np.mean(y, 0, dtype=float)
    return np.where(np.abs(mean) > _FAR * np.std(y, 0, dtype=float), mean, 0)


def _same(value: Any, other: Any) -> bool:
    return value is other or (np.ndim(value) == 0 and value == other)


def origin_of(model: Any) -> Any:
    """In float64, so that the attributes that are measured from zero keep their digits."""
    return 0.0 if model.origin is None else model.origin.on_host().astype(float)


def coefficients(model: Any) -> tuple[Any, Any]:
    """A linear model's weights, outputs by features, and its biases. It may be a batch."""
    weights, bias = np.asarray(model.weights, float), np.asarray(model.intercept, float)
    if bias.ndim == np.ndim(model.info.code):
        weights, bias = weights[..., None], bias[..., None]
    bias = bias - (origin_of(model)[..., None, :] @ weights)[..., 0, :]
    target = getattr(model, "target_origin", None)
    return weights.mT, bias if target is None else bias + target.on_host()


def weights_of(X: Any, sample_weight: Any) -> Any:
    """One for each row, or None."""
    if sample_weight is None:
        return None
    if not np.any(weight := np.asarray(sample_weight)):
        raise errors.InputError("Every sample_weight is zero, which leaves no rows.")
    return read_weights(
        weight if weight.ndim else np.full(X.shape[0], weight), X.shape[0], dtype=float
    )


def total_weight(X: Any, sample_weight: Any) -> float:
    return X.shape[0] if sample_weight is None else weights_of(X, sample_weight).sum()


def with_constant(X: Any, value: float) -> Any:
    """X and a column whose weight is a bias that the penalty does not spare."""
    column = np.full((X.shape[0], 1), value, np.result_type(X.dtype, np.float32))
    return scipy.sparse.hstack([X, column], "csr") if scipy.sparse.issparse(X) else np.c_[X, column]


def means_and_variances(X: Any) -> tuple[Any, Any]:
    """Of each column, in float64."""
    if scipy.sparse.issparse(X):
        return mean_variance_axis(X.astype(float), 0)
    return X.mean(0, dtype=float), X.var(0, dtype=float)
