"""Giving a metric the predictions that it needs, and pooling folds that leave it undefined."""

import contextlib
import dataclasses
import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic import metrics
from jaxclassic._base.errors import InputError, JaxClassicError
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.pytree import is_traced, pytree, static
from jaxclassic._data.labels import Labels, distinct, read_labels
from jaxclassic._data.origin import Origin
from jaxclassic._exec.model import Regressor
from jaxclassic.diagnose.fitting import checked_callback
from jaxclassic.diagnose.metric import (
    LABELS,
    PROBABILITIES,
    SCORES,
    Metric,
    error_rate,
    pinball_loss,
    read_metric,
)
from jaxclassic.features import Chain
from jaxclassic.features.chaining import last_step

Predict = str | Callable[[Any, Any], ArrayLike] | None

_CERTAIN = 16.0  # the log odds at which a float32 probability rounds to 1
_MAX_REPEATED_ROWS = 10**7
_OF_LABELS = ("predict", "predict_index")
# These divide by the number of rows that are predicted to be of a class.
_NEED_PREDICTED = ("precision", "precision_score", "matthews_corrcoef")
_BEST_VALUES = {
    "roc_auc": 1, "roc_auc_score": 1, "average_precision": 1, "average_precision_score": 1,
    "log_loss": 0, "brier_score_loss": 0, "hinge_loss": 0,
}  # fmt: skip


@pytree
class Prediction:
    """A model's output for some rows, which a trace can hold."""

    values: AnyArray
    method: str | None = static()  # None for the user's own function
    labels: Labels | None = static()  # a classifier's, which a fold may lack some of
    origin: Origin | None = None  # what a regressor's values are measured from
    quantile: AnyArray | None = None  # that the model estimates, if it is not the mean


class Sample(NamedTuple):
    """Rows to measure on."""

    true: NDArray[Any]
    predicted: NDArray[Any]
    weight: NDArray[np.float64]

    def take(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Sample":
        return Sample(*(part[rows] for part in self))


class Scorer:
    """The user's `metric` and `predict`, for rows whose targets are among `targets`."""

    def __init__(self, metric: object, predict: Predict, targets: Sequence[NDArray[Any]]) -> None:
        if not (predict is None or isinstance(predict, str) or callable(predict)):
            raise InputError(f"predict must be a method's name or a function, not {predict!r}.")
        self._metric = None if metric is None else read_metric(metric)
        self._predict, self._targets = predict, targets
        # Only a fitted model tells these, so `prepare` sets them.
        self.classes: NDArray[Any] | None = None
        self._method: str | None = None
        self._options: dict[str, object] = {}
        self._quantile: float | None = None

    @property
    def metric(self) -> Metric:
        return self._metric or _usual_metric(self.classes is not None, self._quantile)

    def predict(self, model: Any, X: Features) -> Prediction:
        """What the metric needs of the model, which may be traced."""
        last = last_step(model)
        classes = getattr(model, "classes", getattr(last, "classes_", None))
        labels = None if classes is None else Labels.of(np.asarray(classes))
        if callable(self._predict):
            values = checked_callback(self._predict, "predict(model, X)")(model, X)
            return Prediction(values, None, labels)
        if getattr(last, "has_offset", False):
            raise InputError(
                "The model has an offset, which a prediction needs too. Pass "
                "predict=lambda model, X: model.predict(X, offset)."
            )
        wanted = (self._predict,) if self._predict else self._methods(model, labels is not None)
        method = next((name for name in wanted if callable(getattr(model, name, None))), None)
        if method is None:
            kind = type(last).__name__
            raise InputError(
                f"The metric, {self.metric.title}, needs {' or '.join(wanted)}, which this {kind} "
                f"does not have. Choose another metric, or pass predict=, a function of (model, X)."
            )
        if method == "predict" and labels is not None and hasattr(model, "predict_index"):
            method = "predict_index"  # a trace cannot hold text
        elif method == "predict_index":
            return Prediction(model.predict_index(X), None, labels)
        elif method == "predict":
            quantile = getattr(getattr(last, "family", last), "quantile", None)
            quantile = None if callable(quantile) else quantile
            model, origin = _without_target_origin(model) if is_traced(model) else (model, None)
            return Prediction(model.predict(X), method, labels, origin, quantile)
        return Prediction(getattr(model, method)(X), method, labels)

    @property
    def predicts_constants(self) -> bool:
        """Whether the models so far were classifiers, asked for something that `constant` gives."""
        return self.classes is not None and self._method in (*_OF_LABELS, *SCORES)

    def constant(self, label: object, n_rows: int) -> Prediction:
        """What a classifier learns from rows of one class."""
        assert self.classes is not None
        labels = Labels.of(np.array([label], self.classes.dtype))
        if self._method in _OF_LABELS:
            return Prediction(np.zeros(n_rows, int), "predict_index", labels)
        value = _CERTAIN if self._method == "decision_function" else 1
        return Prediction(np.full((n_rows, 1), value, np.float32), self._method, labels)

    def prepare(self, prediction: Prediction) -> NDArray[Any]:
        """The metric's second argument, alike for every fold whatever classes it lacked."""
        values, own = np.asarray(prediction.values), prediction.labels
        if prediction.origin is not None:
            values = values + prediction.origin.on_host().astype(float)
        self._method, self._options = prediction.method, {}
        self._quantile = None if prediction.quantile is None else float(prediction.quantile)
        self.classes = None if own is None else np.union1d(self._found_classes, own.array)
        if own is not None and self._method == "predict_index":
            return own.array[values]
        if self._method == "score" and not self._predict and self._normal_rows_are_positive:
            return -values
        if own is None or self._method not in SCORES:
            return values
        return self._for_metric(self._for_all_classes(values, own))

    def measure(self, sample: Sample) -> float:
        """The metric, whose own errors become ours."""
        metric = self.metric
        weighted = (sample.weight != 1).any() or metric.requires("sample_weight")
        if weighted and not metric.accepts("sample_weight"):
            if (sample.weight % 1).any() or sample.weight.sum() > _MAX_REPEATED_ROWS:
                raise InputError(
                    f"The rows have weights, but {metric.name} takes no sample_weight."
                )
            copies = np.repeat(np.arange(len(sample.weight)), sample.weight.astype(int))
            sample, weighted = sample.take(copies), False
        options = self._options | ({"sample_weight": sample.weight} if weighted else {})
        try:
            value = metric.function(sample.true, sample.predicted, **options | {**metric.keywords})
        except JaxClassicError:
            raise
        except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            source = (self._method or "predict=").removesuffix("_index")
            raise InputError(
                f"The metric {metric.name} failed on the result of {source}, of shape "
                f"{sample.predicted.shape}: {str(error).rstrip('.')}. Bind its keywords with "
                f"functools.partial, or pass predict= to choose what it is given."
            ) from error
        if isinstance(value, tuple) or np.size(value) != 1 or np.asarray(value).dtype.kind in "OU":
            raise InputError(f"The metric must give one number, but {metric.name} gave {value!r}.")
        return (metric.sign or 1) * float(np.ravel(value)[0])

    def measure_or_nan(self, sample: Sample) -> float:
        """NaN where the metric is known to be undefined, and might pass for a 0."""
        metric = self.metric
        if metric.is_row_wise:
            return self.measure(sample)
        lacking = self._lacks_classes(sample.true)
        if lacking and metric.is_known and self._lacks_what_is_counted(sample.true):
            return np.nan
        undefined = getattr(sys.modules.get("sklearn.exceptions"), "UndefinedMetricWarning", None)
        expected = (*[undefined] * bool(undefined), *[InputError] * lacking)
        value = np.nan
        with warnings.catch_warnings(), contextlib.suppress(*expected):  # type: ignore[arg-type]
            if lacking:
                warnings.simplefilter("ignore")
            if undefined:
                warnings.simplefilter("error", undefined)
            value = self.measure(sample)
        suspect = value == 0 and (metric.name in _NEED_PREDICTED or not metric.is_known)
        labelled = self._method in _OF_LABELS and self.classes is not None
        return np.nan if suspect and labelled and self._lacks_classes(sample.predicted) else value

    def measure_folds(self, samples: Sequence[Sample]) -> tuple[NDArray[np.float64], float]:
        """Each fold's score, and their mean; or, if any is undefined, the score of all together."""
        scores = np.array([self.measure_or_nan(sample) for sample in samples])
        unknown = not self.metric.is_known
        doubtful = np.array([unknown and self._lacks_classes(sample.true) for sample in samples])
        if not (np.isnan(scores).any() or doubtful.any()):
            return scores, scores.mean()
        pooled = self.measure_pooled(pool(samples))
        # A user's own metric is defined on any rows if it adds up as a mean or a sum does.
        totals = [sample.weight.sum() for sample in samples]
        if np.isclose([np.average(scores, weights=totals), scores.sum()], pooled, 1e-6, 0).any():
            return scores, scores.mean()
        return np.where(doubtful, np.nan, scores), pooled

    def measure_pooled(self, sample: Sample) -> float:
        """The metric on rows that have no others to be pooled with. NaN if they say nothing."""
        metric = self.metric
        if metric.is_known and not metric.is_row_wise:
            positive = self._counted_class()
            if (positive is None or metric.needs != LABELS) and _is_constant(sample.true):
                return np.nan
            if positive is not None and positive in self._found_classes.tolist():
                return self.measure(sample) if positive in sample.true.tolist() else np.nan
        return self.measure(sample)

    def ideal(self, y: NDArray[Any]) -> float:
        """The metric's value for perfect predictions of `y`, or NaN if they cannot be made."""
        metric = self.metric
        if metric.is_known and metric.name in _BEST_VALUES:
            return (metric.sign or 1) * _BEST_VALUES[metric.name]
        if self._method in (*_OF_LABELS, None):
            perfect = y
        elif self.classes is not None and metric.needs != LABELS and not self._predict:
            table = (y[:, None] == self.classes[None]).astype(float)
            scaled = table if self._method == "predict_proba" else _CERTAIN * (2 * table - 1)
            perfect = self._for_metric(scaled)
        else:
            return np.nan
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(InputError):
            return self.measure(Sample(y, perfect, np.ones(len(y))))
        return np.nan

    @functools.cached_property
    def _found_classes(self) -> NDArray[Any]:
        found = [distinct(read_labels(y, None))[0] for y in self._targets]
        if len({classes.dtype.kind in "OU" for classes in found}) > 1:
            raise InputError("One y holds text and another numbers, so their classes cannot match.")
        return np.unique(np.concatenate(found))

    @functools.cached_property
    def _normal_rows_are_positive(self) -> bool:
        """As in scikit-learn, where -1 marks the few anomalies, which a detector scores higher."""
        positive = self.metric.value_of(self.metric.positive_keyword)
        signed = set(self._found_classes.tolist()) == {-1, 1}
        return signed and positive != -1 and np.concatenate(self._targets).sum() > 0

    def _methods(self, model: object, classifies: bool) -> tuple[str, ...]:
        needs = self._metric.needs if self._metric else LABELS
        if not classifies:
            return ("score",) if needs != LABELS and hasattr(model, "log_density") else LABELS
        # scikit-learn's AUC of several classes takes only probabilities.
        inner = self.metric.calls or self.metric
        several = inner.name == "roc_auc_score" and len(self._found_classes) > 2
        return PROBABILITIES if several else needs

    def _for_all_classes(self, values: NDArray[Any], own: Labels) -> NDArray[Any]:
        """A column for each class, in which one that the fit never saw is ruled out."""
        assert self.classes is not None
        probabilities = self._method == "predict_proba"
        if values.ndim == 1:
            values = np.stack([1 - values if probabilities else -values, values], 1)
        if own.values == tuple(self.classes.tolist()):
            return values
        never = 0 if probabilities else min(values.min(), 0) - _CERTAIN
        table = np.full((len(values), len(self.classes)), never, values.dtype)
        table[:, np.searchsorted(self.classes, own.array)] = values
        return table

    def _for_metric(self, table: NDArray[Any]) -> NDArray[Any]:
        """The table or one class's column, with the keywords that tell the metric which."""
        assert self.classes is not None
        metric, classes = self.metric, self.classes.tolist()
        binary = len(classes) == 2
        if self._predict and not metric.is_known:
            return table[:, 1] if binary and self._method == "decision_function" else table
        if metric.is_known:
            self._options |= dict.fromkeys(
                {"classes", "labels"} & {*metric.parameters}, self.classes
            )
        if metric.calls and metric.calls.positive_keyword and not set(classes) <= {-1, 0, 1}:
            raise InputError(
                f"It is not known which of {classes[:10]} the metric takes for positive. Pass "
                f"functools.partial({metric.calls.name}, {metric.calls.positive_keyword}=...) "
                f"itself, or predict=, a function of (model, X)."
            )
        keyword = metric.positive_keyword
        positive = metric.value_of(keyword)
        if positive is None and not binary and keyword == "positive":
            raise InputError(
                "With several classes, name one: functools.partial(metric, positive=...)."
            )
        if metric.name == "roc_auc_score" and not binary:
            self._options["multi_class"] = "ovr"
        if metric.name == "log_loss" or not (binary or keyword == "positive"):
            return table
        # Only the average precision depends on which of two classes is the positive one.
        if positive is None and metric.name == "average_precision":
            return table[:, classes.index(1) if 1 in classes else 1]
        positive = classes[1] if positive is None else positive
        if positive not in classes:
            raise InputError(
                f"The positive class is {positive!r}, but the classes are {classes[:10]}. Name it "
                f"with functools.partial(metric, {keyword}=...)."
            )
        self._options |= {keyword: positive} if keyword else {}
        return table[:, classes.index(positive)]

    def _counted_class(self) -> object:
        """The one class that a metric such as the binary F1 is about."""
        metric = self.metric
        keyword = metric.positive_keyword
        if keyword is None or (keyword == "pos_label" and metric.needs != LABELS):
            return None
        if metric.value_of("average") not in (None, "binary"):
            return None
        positive = metric.value_of(keyword)
        return 1 if positive is None and metric.name != "roc_auc" else positive

    def _lacks_classes(self, y: NDArray[Any]) -> bool:
        """Or, if there are no classes, any variance."""
        if self.classes is None:
            return _is_constant(y)
        return len(distinct(y)[0]) < len(self._found_classes)

    def _lacks_what_is_counted(self, y: NDArray[Any]) -> bool:
        positive = self._counted_class()
        if positive is None:
            return True
        return positive not in y.tolist() or (self.metric.needs != LABELS and _is_constant(y))


def pool(samples: Sequence[Sample]) -> Sample:
    return Sample(*map(np.concatenate, zip(*samples, strict=True)))


def _without_target_origin(model: Any) -> tuple[Any, Origin | None]:
    """A trace would add it in float32, and round away the errors of targets such as timestamps."""
    if isinstance(model, Chain):
        inner, origin = _without_target_origin(model.model)
        return dataclasses.replace(model, model=inner), origin
    if isinstance(model, Regressor):
        return dataclasses.replace(model, target_origin=None), model.target_origin
    return model, None


def _is_constant(y: NDArray[Any]) -> bool:
    return bool((y == y[:1]).all(0).any())


@functools.lru_cache
def _usual_metric(classifies: bool, quantile: float | None) -> Metric:
    if quantile is not None:
        return read_metric(functools.partial(pinball_loss, quantile=quantile))
    return read_metric(error_rate if classifies else metrics.squared_error)
