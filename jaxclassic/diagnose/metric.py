"""What a metric needs and how it behaves, whether it is ours, scikit-learn's or the user's."""

import dataclasses
import functools
import importlib
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic import metrics
from jaxclassic._base.errors import InputError
from jaxclassic._data.settings import Scalar

LABELS = ("predict",)
SCORES = ("decision_function", "predict_proba")
PROBABILITIES = ("predict_proba",)

# The model's methods that will do, by the metric's name or else by that of its second argument.
_BY_NAME = {
    "roc_auc": SCORES, "average_precision": SCORES, "log_loss": PROBABILITIES,
    "roc_auc_score": SCORES, "average_precision_score": SCORES, "top_k_accuracy_score": SCORES,
    "brier_score_loss": PROBABILITIES, "d2_brier_score": PROBABILITIES,
    "d2_log_loss_score": PROBABILITIES, "hinge_loss": ("decision_function",),
    "roc_curve": SCORES, "precision_recall_curve": SCORES, "det_curve": SCORES,
}  # fmt: skip
_BY_ARGUMENT = {
    **dict.fromkeys(("y_score", "y_scores", "scores"), SCORES),
    **dict.fromkeys(("y_prob", "y_proba", "proba", "probabilities"), PROBABILITIES),
}
_METRIC_MODULES = ("jaxclassic.metrics", "sklearn.metrics")
_MAX_HELPERS = 100
_ROW_WISE_ENDINGS = ("_error", "_loss", "_deviance")
_ROW_WISE = ("accuracy", "accuracy_score", "top_k_accuracy_score", "error_rate", "rmse")


@dataclasses.dataclass(frozen=True)
class Metric:
    """`sign * function(y_true, y_pred, **keywords)`."""

    function: Callable[..., Any]
    keywords: Mapping[str, object]
    parameters: Mapping[str, inspect.Parameter]
    needs: tuple[str, ...]  # the first of these methods that a classifier has gives y_pred
    sign: int | None = None  # only a scorer has one, and then higher is better
    calls: "Metric | None" = None  # the known metric of scores inside a user's function

    @property
    def name(self) -> str:
        return _name(self.function)

    @property
    def title(self) -> str:
        return "negative " * (self.sign == -1) + self.name.replace("_", " ")

    @property
    def is_known(self) -> bool:
        return _is_known(self.function)

    @property
    def is_row_wise(self) -> bool:
        """Whether it is known to be defined on any rows, since it sums up a cost for each."""
        named = self.name in _ROW_WISE or self.name.endswith(_ROW_WISE_ENDINGS)
        return self.is_known and (named or self.keywords.get("average") == "micro")

    @property
    def positive_keyword(self) -> str | None:
        return next((word for word in ("positive", "pos_label") if word in self.parameters), None)

    def value_of(self, keyword: str | None) -> object:
        """A keyword's value as it was bound, or its default."""
        if keyword is None or keyword not in self.parameters:
            return None
        default = self.parameters[keyword].default
        return self.keywords.get(keyword, None if default is inspect.Parameter.empty else default)

    def requires(self, keyword: str) -> bool:
        unbound = keyword in self.parameters and keyword not in self.keywords
        return unbound and self.parameters[keyword].default is inspect.Parameter.empty

    def accepts(self, keyword: str) -> bool:
        open_ended = any(each.kind == each.VAR_KEYWORD for each in self.parameters.values())
        return open_ended or keyword in self.parameters


def read_metric(metric: object) -> Metric:
    """From a function, a partial of one, a scikit-learn scorer, or the name of any of these."""
    function: Any = _named(metric) if isinstance(metric, str) else metric
    keywords, sign, needs = {}, None, None
    if hasattr(function, "_score_func"):  # a scorer has no public way to tell these
        keywords, sign, needs = function._kwargs, function._sign, function._response_method
        function, needs = function._score_func, (needs,) if isinstance(needs, str) else tuple(needs)
    while isinstance(function, functools.partial) and not function.args:
        function, keywords = function.func, {**function.keywords, **keywords}
    if not callable(function):
        raise InputError(f"metric must be one function of (y_true, y_pred), not {metric!r}.")
    try:
        parameters: Mapping[str, inspect.Parameter] = inspect.signature(function).parameters
    except ValueError:  # a built-in
        parameters = {}
    second = [*parameters, "", ""][1]
    if second == "X":
        raise InputError(
            "metric is a function of (y_true, y_pred), and not of (model, X, y). To choose what "
            "it is given, pass predict=, a function of (model, X)."
        )
    calls = None if _is_known(function) else _called_by(function)
    usual = _BY_NAME.get(_name(function)) if _is_known(function) else None
    usual = usual or _BY_ARGUMENT.get(second) or (calls.needs if calls else LABELS)
    # A scorer that was not told what to give its metric gives labels, even to an AUC.
    needs = usual if needs in (None, LABELS) else needs
    return Metric(function, keywords, parameters, needs, sign, calls)


def error_rate(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Scalar:
    return 1 - metrics.accuracy(y_true, y_pred, sample_weight=sample_weight)


def pinball_loss(
    y_true: ArrayLike, y_pred: ArrayLike, quantile: float, sample_weight: ArrayLike | None = None
) -> Scalar:
    excess = np.subtract(y_true, y_pred, dtype=float)
    costs = np.maximum(quantile * excess, (quantile - 1) * excess)
    return metrics.mean_absolute_error(costs, 0 * costs, sample_weight=sample_weight)


def _name(function: object) -> str:
    return getattr(getattr(function, "func", function), "__name__", "metric")


def _is_known(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith(("jaxclassic.", "sklearn."))


def _named(name: str) -> object:
    if name in metrics.__all__:
        return getattr(metrics, name)
    try:
        from sklearn.metrics import get_scorer

        return get_scorer(name)
    except (ImportError, ValueError):
        raise InputError(
            f"metric={name!r} is not in jc.metrics, and is not one of scikit-learn's scorers."
        ) from None


def _called_by(function: object) -> Metric | None:
    """The metric of scores in `lambda y, p: 1 - roc_auc_score(y, p)`, which labels would fool."""
    found = [function]
    for value in itertools.islice(found, _MAX_HELPERS):  # grows with each function's helpers
        if not _is_known(value):
            used = filter(callable, _used_by(value))
            found += [each for each in used if not any(each is seen for seen in found)]
        elif _name(value) in _BY_NAME:
            return read_metric(value)
    return None


def _used_by(function: object) -> list[object]:
    """What a function, a partial, a method or a callable object refers to."""
    if isinstance(function, functools.partial):
        return [function.func]
    if inspect.ismethod(function):
        return [function.__func__]
    if not inspect.isfunction(function):
        return [type(function).__call__]
    codes = [function.__code__]
    for code in codes:  # grows with comprehensions and inner functions
        codes += filter(inspect.iscode, code.co_consts)
    words = [word for code in codes for word in code.co_names]
    used = [function.__globals__.get(word) for word in words]
    used += inspect.getclosurevars(function).nonlocals.values()
    # The function may import these itself.
    used += [importlib.import_module(word) for word in words if word in _METRIC_MODULES]
    for value in used:  # grows, as in `jc.metrics.roc_auc`
        if inspect.ismodule(value) and value.__name__.startswith(("jaxclassic", "sklearn")):
            members = (vars(value)[word] for word in words if word in vars(value))
            used += [each for each in members if not any(each is seen for seen in used)]
    return used
