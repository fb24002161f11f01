"""Measuring trials on the rows that they were and were not fitted to."""

from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np

from jaxclassic import metrics
from jaxclassic._core import settings
from jaxclassic._core.boundary import read_weights
from jaxclassic._core.errors import InputError
from jaxclassic._core.subsets import count_rows
from jaxclassic.diagnose.splits import fold_numbers
from jaxclassic.diagnose.trials import Trial, run_trials

# What each of these is given, and its value for a perfect model.
_OF_SCORES: dict[Any, tuple[str, float]] = {
    metrics.roc_auc: ("decision_function", 1.0),
    metrics.average_precision: ("decision_function", 1.0),
    metrics.log_loss: ("predict_proba", 0.0),
}


class Choices(TypedDict, total=False):
    """How to measure. `cross_validate` describes each keyword."""

    metric: Callable[..., Any] | None
    predict: str | Callable[[Any, Any], Any] | None
    ideal: float | None
    folds: Any
    validation: tuple[Any, Any] | None
    stratify: bool | None
    sample_weight: Any
    key: settings.Key


class Bench:
    """A fit, its rows, their folds and a metric."""

    def __init__(
        self, fit: Callable[..., Any], X: Any, y: Any, choices: Choices, set_aside: Any = None
    ) -> None:
        unknown = sorted(set(choices) - set(Choices.__annotations__))
        if unknown:
            raise InputError(
                f"{unknown[0]} is not a keyword here. Bind the fit's own with functools.partial."
            )
        n_rows = count_rows(X, y)
        self._fit, self._X, self._y, self._choices = fit, X, y, choices
        self._given_weight = read_weights(choices.get("sample_weight"), n_rows)
        self._classes: Any = None
        self.weight = np.ones(n_rows) if self._given_weight is None else self._given_weight
        self.weight = self.weight if set_aside is None else np.where(set_aside > 0, 0, self.weight)
        self.rng = settings.host_generator(choices.get("key", 0))
        self.validation = choices.get("validation")
        if self.validation is None:
            folds, stratify = choices.get("folds", 5), choices.get("stratify")
            self._folds = fold_numbers(folds, self.weight > 0, y, stratify, self.rng)
            self.n_folds = int(self._folds.max()) + 1
        elif "folds" in choices:
            raise InputError("Pass one of folds and validation.")
        else:
            count_rows(*self.validation)
            self._folds, self.n_folds = np.full(n_rows, -1), 1

    def training(self, fold: int) -> Any:
        """The weights that leave the fold out."""
        return np.where(self._folds == fold, 0, self.weight)

    def run(self, trials: list[Trial]) -> tuple[Any, Any, Any]:
        """The metric on training rows, on validation rows, and on those by chance.

        Trial i is of fold i % n_folds. Each result has an axis for the folds last.
        """
        sets = [self._X] + ([] if self.validation is None else [self.validation[0]])
        scores = np.empty((3, len(trials)))
        observed = run_trials(
            self._fit,
            self._X,
            self._y,
            trials,
            lambda model: [self.predict(model, X) for X in sets],
        )
        for number, predictions in observed:
            if self.validation is None:
                held = np.where(self._folds == number % self.n_folds, self.weight, 0)
                y, predicted = self._y, predictions[0]
            else:
                held, y, predicted = None, self.validation[1], predictions[1]
            scores[:, number] = (
                self.measure(self._y, predictions[0], trials[number].weight()),
                self.measure(y, predicted, held),
                self.measure(y, self.rng.permutation(predicted), held),
            )
        train, validation, chance = scores.reshape(3, -1, self.n_folds)
        return train, validation, chance

    def predict(self, model: Any, X: Any) -> Any:
        """What the metric is given, but with labels as their numbers, which a trace can hold."""
        self._classes, how = getattr(model, "classes", None), self._how()
        if callable(how):
            return how(model, X)
        return getattr(model, "predict_index" if self._gives_labels() else how)(X)

    def measure(self, y: Any, predicted: Any, weight: Any) -> float:
        rows = slice(None) if weight is None else weight > 0
        true, predicted = np.asarray(y)[rows], np.asarray(predicted)[rows]
        true = true[:, 0] if true.shape[1:] == (1,) else true
        options = (
            {} if weight is None or self._given_weight is None else {"sample_weight": weight[rows]}
        )
        if self._plain_metric() is metrics.log_loss and self._classes is not None:
            options["classes"] = self._classes
        predicted = self._classes[predicted] if self._gives_labels() else predicted
        return float(self.metric(true, self._for_positive(predicted, options), **options))

    @property
    def metric(self) -> Callable[..., Any]:
        usual = metrics.squared_error if self._classes is None else error_rate
        return self._choices.get("metric") or usual

    @property
    def metric_name(self) -> str:
        return getattr(self._plain_metric(), "__name__", "metric").replace("_", " ")

    def ideal(self) -> float:
        """The metric's value for a perfect model, which tells which way is better."""
        if (given := self._choices.get("ideal")) is not None:
            return given
        if self._plain_metric() in _OF_SCORES:
            return _OF_SCORES[self._plain_metric()][1]
        if self._how() in ("decision_function", "predict_proba", "score"):
            raise InputError("Pass ideal=, the metric's value for a perfect model, such as 1 or 0.")
        y = np.asarray(self._y)[self.weight > 0]
        return float(self.metric(*[y[:, 0] if y.shape[1:] == (1,) else y] * 2))

    def _for_positive(self, predicted: Any, options: dict[str, Any]) -> Any:
        """A binary classifier scores its second class, which need not be the metric's positive."""
        if (
            self._plain_metric() not in _OF_SCORES
            or self._how() != "decision_function"
            or self._classes is None
        ):
            return predicted
        keywords = getattr(self.metric, "keywords", {})
        # Only the ROC's area is the same for either class. Others guess only for 0 and 1.
        if (
            "positive" not in keywords
            and self._plain_metric() is not metrics.roc_auc
            and predicted.ndim == 1
        ):
            return predicted if self._classes[1] == 1 else -predicted
        positive = keywords.get("positive", self._classes[-1])
        options["positive"] = positive
        if predicted.ndim == 1:
            return predicted if positive == self._classes[1] else -predicted
        if "positive" not in keywords:
            raise InputError(
                "With several classes, name one: functools.partial(metric, positive=...)."
            )
        return predicted[:, self._classes.tolist().index(positive)]

    def _plain_metric(self) -> Any:
        return getattr(self.metric, "func", self.metric)

    def _how(self) -> Any:
        return self._choices.get("predict") or _OF_SCORES.get(self._plain_metric(), ("predict",))[0]

    def _gives_labels(self) -> bool:
        return self._classes is not None and self._how() == "predict"


def error_rate(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> Any:
    return 1 - metrics.accuracy(y_true, y_pred, sample_weight=sample_weight)
