"""One number against another: costs by iteration, and errors by setting."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxclassic._base.errors import InputError
from jaxclassic._base.info import Info
from jaxclassic.diagnose.learning import LearningCurve
from jaxclassic.diagnose.validation import Scores, ValidationCurve
from jaxclassic.kmeans import Elbow
from jaxclassic.metrics.thresholds import PrecisionRecall
from jaxclassic.plot.canvas import Axes, axes, literal, require


def cost_history(fits: Any, *, ax: Axes | None = None) -> Axes:
    """The cost at each iteration, of one fit or of a dict of them by name.

    A cost that rises needs a smaller learning rate, and one that crawls a larger.
    """
    return _histories(fits, "history", axes(ax), "iteration")


def monitor(fits: Any, *, ax: Axes | None = None) -> Axes:
    """A stochastic fit's cost on examples that it had not yet learned from, window by window.

    If it is noisy, widen the window. If it rises, lower the rate. To settle it, decay the rate.
    """
    return _histories(fits, "monitor", axes(ax), "window of examples")


def learning_curve(result: LearningCurve, *, ax: Axes | None = None) -> Axes:
    """From `diagnose.learning_curve`. The bands span the folds."""
    require(result, "the result of diagnose.learning_curve", "sizes", "train")
    ax = _train_and_validation(result, result.sizes, axes(ax))
    ax.set(xlabel="training rows", title=result.reading.capitalize())
    return ax


def validation_curve(result: ValidationCurve, *, ax: Axes | None = None) -> Axes:
    """From `diagnose.validation_curve`. The bands span the folds."""
    require(result, "the result of diagnose.validation_curve", "values", "best", "name")
    numeric = all(isinstance(value, int | float) for value in result.values)
    places: Any = result.values if numeric else [literal(value) for value in result.values]
    ax = _train_and_validation(result, places, axes(ax))
    least = min((value for value in places if numeric and value > 0), default=0)
    if least and max(places) > 50 * least:
        ax.set_xscale(
            **{"value": "symlog", "linthresh": least} if 0 in places else {"value": "log"}
        )
    ax.axvline(places[result.values.index(result.best)], color="grey", linestyle=":")
    ax.set(xlabel=literal(result.name))
    return ax


def precision_recall_curve(curve: PrecisionRecall, *, ax: Axes | None = None) -> Axes:
    """From `metrics.precision_recall_curve`, with the best F1 marked."""
    require(curve, "the result of metrics.precision_recall_curve", "precision", "recall")
    ax, precision, recall = axes(ax), np.asarray(curve.precision), np.asarray(curve.recall)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    ax.step(np.r_[0, recall], np.r_[precision[0], precision], where="pre")
    ax.plot(recall[f1.argmax()], precision[f1.argmax()], "o", label=f"best F1, {f1.max():.3f}")
    ax.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    ax.legend(loc="lower left")
    return ax


def _train_and_validation(result: Scores, places: Any, ax: Axes) -> Axes:
    lines = (
        ("train", result.train, result.train.mean(1)),
        ("validation", result.validation, result.mean),
    )
    for name, scores, mean in lines:
        (line,) = ax.plot(places, mean, "o-", markersize=4, label=name)
        ax.fill_between(
            places, scores.min(1), scores.max(1), color=line.get_color(), alpha=0.15, linewidth=0
        )
    ax.set(ylabel=literal(result.metric))
    ax.legend()
    return ax


def _histories(fits: Any, kind: str, ax: Axes, unit: str) -> Axes:
    for name, fit in (fits if isinstance(fits, Mapping) else {None: fits}).items():
        if not isinstance(getattr(fit, "info", None), Info):
            raise InputError("This picture needs a fitted model, or a dict of them by name.")
        costs = np.asarray(getattr(fit.info, kind))
        ax.plot(costs.T, marker="." * (costs.shape[-1] < 30), label=literal(name))
    ax.set(xlabel=unit, ylabel="cost")
    ax.locator_params("x", integer=True)
    if isinstance(fits, Mapping):
        ax.legend()
    return ax


def elbow(result: Elbow, *, ax: Axes | None = None) -> Axes:
    """The distortion at each k, from `kmeans.elbow`."""
    require(result, "the result of kmeans.elbow", "ks", "distortions")
    ax = axes(ax)
    ax.plot(result.ks, result.distortions, "o-")
    if result.suggested is not None:
        ax.axvline(result.suggested, color="grey", linestyle=":")
    ax.set(xlabel="k", ylabel="distortion", title=f"{result.reading.split('. ')[0].rstrip('.')}")
    ax.locator_params("x", integer=True)
    return ax
