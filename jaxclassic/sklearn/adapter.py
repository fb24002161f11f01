"""What the estimators share: refusing unsupported parameters, checking input, running the fit."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, Generic, Literal, TypeVar, cast

import jax
import numpy as np
import scipy.special
from numpy.typing import ArrayLike
from sklearn import exceptions
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from jaxclassic._base import errors
from jaxclassic._base.trainable import hold, release
from jaxclassic._data.labels import distinct
from jaxclassic._exec.model import Model
from jaxclassic.glm.warm_starts import WarmStart
from jaxclassic.optimize.choosing import read_tol
from jaxclassic.sklearn.arrays import Floats, Indices, Input, Labels, Matrix, dense
from jaxclassic.sklearn.validation import checked_examples, checked_rows

M = TypeVar("M", bound=Model)
R = TypeVar("R", bound=Model)

# The parameters that may leave their defaults, each with the values that it may take, or None
# for any value.
Supported = Mapping[str, tuple[object, ...] | None]

_signature: Callable[[type], inspect.Signature] = functools.cache(inspect.signature)
_FEW_CLASSES = 10  # so few integers are sure to pass scikit-learn's slow check of labels


def free(names: str) -> dict[str, tuple[object, ...] | None]:
    """Parameters that may take any value: it is built, or they only pick a route to the answer."""
    return dict.fromkeys(names.split())


class Adapter(BaseEstimator, Generic[M]):
    _supported: ClassVar[Supported]
    # The library finds a NaN in X as it reads the rows, which saves a pass over them.
    _checks: ClassVar[Mapping[str, Any]] = {"accept_sparse": "csr", "ensure_all_finite": False}
    # The fitted attributes that scikit-learn predicts from, and that users may therefore assign to.
    _assignable: ClassVar[tuple[str, ...]] = ()
    _always_float64 = False  # whether float32 rows give float64 results
    _model: M
    _float64: bool  # whether the model is
    _described: list[Floats] | None = None  # the assignable attributes that match the model

    def __init_subclass__(cls, **options: object) -> None:
        # scikit-learn applies `set_output` only to the methods in a transformer's own namespace.
        if issubclass(cls, TransformerMixin):
            for name in ("transform", "fit_transform"):
                setattr(cls, name, getattr(cls, name))
        super().__init_subclass__(**options)

    @property
    def model_(self) -> M:
        """The jaxclassic model that makes the predictions, for `jc.save` and for JAX."""
        now, before = self._attributes(), self._described or []
        if now and not (len(now) == len(before) and all(map(np.array_equal, now, before))):
            with jax.enable_x64(True):  # an intercept that is measured from zero needs the digits
                self._keep(self._from_attributes(*now))
            self._float64 = True
        return self._model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support, tags.input_tags.sparse = False, True
        if tags.transformer_tags:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = False
        return tags

    def _attributes(self) -> list[Floats]:
        """The assignable attributes, or none until they are all set."""
        values = [getattr(self, name, None) for name in self._assignable]
        return [dense(value) for value in values] if all(x is not None for x in values) else []

    def _from_attributes(self, *arrays: Floats) -> M:
        """The model that these values of the assignable attributes describe."""
        raise NotImplementedError

    def _keep(self, model: M) -> None:
        """Predict with `model`, which the assignable attributes now describe."""
        self._model = hold(_on_host(model))
        self._described = [values.copy() for values in self._attributes()]

    def _allows(self, name: str, value: object) -> bool:
        """Whether this value is supported, though `_supported` does not list it."""
        return False

    def _check_parameters(self) -> None:
        values = {name: getattr(self, name) for name in _signature(type(self)).parameters}
        if all(value is None or np.isscalar(value) for value in values.values()):
            _check_once(cast(Hashable, type(self)), **values)
        else:
            self._require_supported()

    def _require_supported(self) -> None:
        self._validate_params()
        for name, parameter in _signature(type(self)).parameters.items():
            value, allowed = getattr(self, name), self._supported.get(name, ())
            if allowed is None or self._allows(name, value):
                continue
            if not any(_same(value, choice) for choice in (parameter.default, *allowed)):
                choices = " or ".join(map(repr, (parameter.default, *allowed)))
                raise errors.InputError(
                    f"jaxclassic's {type(self).__name__} does not support {name}={value!r}. "
                    f"It can be {choices}."
                )

    def _rows(self, X: Input, **options: Any) -> Matrix:
        """The checked training rows. With `reset=False`, X must have the columns that it had."""
        self._check_parameters()
        return checked_rows(self, X, **self._checks, **options)

    def _rows_and_targets(self, X: Input, y: ArrayLike, **options: object) -> tuple[Matrix, Floats]:
        self._check_parameters()
        return checked_examples(self, X, y, **self._checks, **options)

    def _new_rows(self, X: Input) -> Matrix:
        check_is_fitted(self, ["_model", *self._assignable[:1]], all_or_any=any)
        return checked_rows(self, X, reset=False, **self._checks)

    def _labelled(self, X: Input, y: ArrayLike) -> tuple[Matrix, Indices]:
        """The rows, and each one's index in `classes_`."""
        rows, labels = self._rows_and_targets(X, y)
        if not (labels.dtype.kind in "iu" and int(labels.max()) - int(labels.min()) < _FEW_CLASSES):
            check_classification_targets(labels)
        self.classes_, index = distinct(labels)
        if len(self.classes_) < 2:
            raise errors.InputError(f"y has only one class, {labels[0]}. A classifier needs two.")
        return rows, index

    def _class_factors(self, index: Indices, weight: Floats | None) -> Floats:
        """A number for each class, with "balanced" worked out from these rows."""
        k = len(self.classes_)
        if not isinstance(factors := self._class_weights() or [1.0] * k, str):
            return np.array(factors)
        totals = np.bincount(index, weight, k)
        return totals.sum() / k / np.where(totals > 0, totals, 1)

    def _class_weights(self) -> list[float] | Literal["balanced"] | None:
        if not isinstance(self.class_weight, dict):
            return self.class_weight
        classes = self.classes_.tolist()
        if set(self.class_weight) - set(classes) and set(classes) - set(self.class_weight):
            raise errors.InputError(f"class_weight is {self.class_weight}, but y has {classes}.")
        return [self.class_weight.get(label, 1.0) for label in classes]

    def _limits(self) -> dict[str, float]:
        """`tol` means other things to scikit-learn's solvers, so here it only tightens a fit."""
        return {"max_iter": max(self.max_iter, 1), "tol": min(self.tol, float(read_tol(None)))}

    def _key(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _lacks_digits(self, model: Model) -> bool:
        """Whether a fit that raised nothing should still be done again in float64."""
        return False

    def _run(self, fit: Callable[..., R], *arguments: object, **options: object) -> R:
        """A model on the host. Where float32 cannot hold the fit, it is done again in float64."""
        warm = getattr(self, "warm_start", False)
        last = getattr(self, "model_", None) if warm else None
        start = WarmStart(last).in_use() if warm else contextlib.nullcontext()
        self._float64 = jax.config.read("jax_enable_x64")
        with start, warnings.catch_warnings(record=True, action="always") as caught:
            model = None
            try:
                model = fit(*arguments, **options)
            except errors.NumericalError as error:
                if self._float64 or isinstance(error, errors.DivergenceError):
                    raise
            if model is None or (not self._float64 and self._lacks_digits(model)):
                del (caught or [])[:]
                with jax.enable_x64(True):
                    model, self._float64 = fit(*arguments, **options), True
        for warning in caught or ():
            unconverged = warning.category is errors.ConvergenceWarning
            kind = exceptions.ConvergenceWarning if unconverged else warning.category
            warnings.warn(str(warning.message), kind, stacklevel=3)
        return _on_host(model)

    def _call(self, method: str, X: Input) -> Floats:
        """A method of the model, on rows from the user."""
        return self._apply(method, self._new_rows(X))

    def _apply(self, method: str, X: Matrix) -> Floats:
        model = self.model_
        with jax.enable_x64(self._float64):
            result = getattr(model, method)(X)
        # Whatever it was computed in, it comes back in the dtype that scikit-learn would give.
        dtype = np.float32 if X.dtype == np.float32 and not self._always_float64 else np.float64
        return result.astype(dtype, copy=False) if result.dtype.kind == "f" else result


class Classifier(Adapter[M]):
    def predict(self, X: Input) -> Labels:
        """Predict each row's class.

        Args:
            X: rows by features.

        Returns:
            One of `classes_` for each row.
        """
        index = self._call("predict_index", X).astype(np.int32, copy=False)
        return self.classes_[index]


class Probabilistic(Classifier[M]):
    """A classifier whose probabilities come from its scores, so that small ones keep digits."""

    def predict_log_proba(self, X: Input) -> Floats:
        """Give the logarithm of each class's probability, which is finite however far a row lies.

        Args:
            X: rows by features.

        Returns:
            An array of rows by `classes_`.
        """
        return self._log_probabilities(self._call("decision_function", X))

    def predict_proba(self, X: Input) -> Floats:
        """Give each class's probability.

        Args:
            X: rows by features.

        Returns:
            An array of rows by `classes_`, in which each row sums to 1.
        """
        if getattr(X, "dtype", None) == np.float32:  # the result then has no more digits
            return self._call("predict_proba", X)
        return np.exp(self.predict_log_proba(X))

    def _log_probabilities(self, scores: Floats) -> Floats:
        if scores.ndim == 1:
            return scipy.special.log_expit(np.stack([-scores, scores], 1))
        return scipy.special.log_softmax(scores, 1)


@functools.lru_cache(256, typed=True)
def _check_once(kind: type[Adapter[Model]], **parameters: object) -> None:
    kind(**parameters)._require_supported()


def _same(value: object, other: object) -> bool:
    return value is other or (np.isscalar(value) and bool(value == other))


def _on_host(model: R) -> R:
    return jax.tree.map(np.asarray, release(model))
