"""One number against another: costs by iteration, and errors by setting."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np

from jaxclassic._base.errors import InputError
from jaxclassic._base.info import Info
from jaxclassic.diagnose.learning import LearningCurve
from jaxclassic.diagnose.validation import Scores, ValidationCurve
from jaxclassic.kmeans import Elbow
from jaxclassic.metrics.thresholds import PrecisionRecall
from jaxclassic.plot.canvas import Axes, axes, escaped, require


class Fitted(Protocol):
    """Any fitted model, chain or optimiser's result."""

    @property
    def info(self) -> Info | None: ...


def cost_history(fits: Fitted | Mapping[Any, Fitted], *, ax: Axes | None = None) -> Axes:
    """Draw the cost at each iteration of a fit.

    A cost that rises needs a smaller learning rate, and one that crawls needs a larger one.

    Args:
        fits: a fitted model, or a dict of them by the names to show in the legend.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if `fits` is not a fitted model or a dict of them.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> ax = jc.plot.cost_history(jc.logistic.fit(X, y))
    """
    return _histories(fits, "history", axes(ax), "iteration")


def monitor(fits: Fitted | Mapping[Any, Fitted], *, ax: Axes | None = None) -> Axes:
    """Draw a stochastic fit's cost on examples before it learned from them, window by window.

    If the curve is noisy, widen the fit's `window`. If it rises, lower the learning rate. To make
    it settle, decay the rate.

    Args:
        fits: a fitted model, or a dict of them by the names to show in the legend.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if a fit was not stochastic.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> model = jc.linear.fit(X[:, 2:3], X[:, 3], solver="sgd", window=150)
        >>> ax = jc.plot.monitor(model)
    """
    return _histories(fits, "monitor", axes(ax), "window of examples")


def learning_curve(result: LearningCurve, *, ax: Axes | None = None) -> Axes:
    """Draw the training and the validation scores against the number of training rows.

    The lines are the means over the folds, and the bands span the folds.

    Args:
        result: the result of `diagnose.learning_curve`.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if `result` is anything else.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> curve = jc.diagnose.learning_curve(jc.linear.fit, X[:, 2:3], X[:, 3], [20, 120])
        >>> ax = jc.plot.learning_curve(curve)
    """
    require(result, "the result of diagnose.learning_curve", "sizes", "train")
    ax = _train_and_validation(result, result.sizes, axes(ax))
    ax.set(xlabel="training rows", title=result.reading.capitalize())
    return ax


def validation_curve(result: ValidationCurve, *, ax: Axes | None = None) -> Axes:
    """Draw the training and the validation scores against a setting, with its best value marked.

    The lines are the means over the folds, and the bands span the folds.

    Args:
        result: the result of `diagnose.validation_curve`.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if `result` is anything else.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> curve = jc.diagnose.validation_curve(jc.logistic.fit, X, y, "l2", [0.1, 1e3])
        >>> ax = jc.plot.validation_curve(curve)
    """
    require(result, "the result of diagnose.validation_curve", "values", "best", "name")
    numeric = all(isinstance(value, int | float) for value in result.values)
    ticks: Sequence[Any] = result.values if numeric else [escaped(value) for value in result.values]
    ax = _train_and_validation(result, ticks, axes(ax))
    least = min((value for value in ticks if numeric and value > 0), default=0)
    if least and max(ticks) > 50 * least:
        linear_near_zero = {"linthresh": least} if 0 in ticks else {}
        ax.set_xscale("symlog" if linear_near_zero else "log", **linear_near_zero)
    ax.axvline(ticks[result.values.index(result.best)], color="grey", linestyle=":")
    ax.set(xlabel=escaped(result.name))
    return ax


def precision_recall_curve(curve: PrecisionRecall, *, ax: Axes | None = None) -> Axes:
    """Draw precision against recall, with the point of the best F1 marked.

    Args:
        curve: the result of `metrics.precision_recall_curve`.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if `curve` is anything else.

    Example:
        >>> import jaxclassic as jc
        >>> curve = jc.metrics.precision_recall_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
        >>> ax = jc.plot.precision_recall_curve(curve)
    """
    require(curve, "the result of metrics.precision_recall_curve", "precision", "recall")
    ax, precision, recall = axes(ax), np.asarray(curve.precision), np.asarray(curve.recall)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    ax.step(np.r_[0, recall], np.r_[precision[0], precision], where="pre")
    ax.plot(recall[f1.argmax()], precision[f1.argmax()], "o", label=f"best F1, {f1.max():.3f}")
    ax.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    ax.legend(loc="lower left")
    return ax


def elbow(result: Elbow, *, ax: Axes | None = None) -> Axes:
    """Draw the distortion of K-means against k, with the suggested k marked if there is one.

    Args:
        result: the result of `kmeans.elbow`.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if `result` is anything else.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> ax = jc.plot.elbow(jc.kmeans.elbow(X, range(1, 5)))
    """
    require(result, "the result of kmeans.elbow", "ks", "distortions")
    ax = axes(ax)
    ax.plot(result.ks, result.distortions, "o-")
    if result.suggested is not None:
        ax.axvline(result.suggested, color="grey", linestyle=":")
    ax.set(xlabel="k", ylabel="distortion", title=result.reading.split(". ")[0].rstrip("."))
    ax.locator_params("x", integer=True)
    return ax


def _train_and_validation(result: Scores, ticks: Sequence[Any], ax: Axes) -> Axes:
    lines = (
        ("train", result.train, result.train.mean(1)),
        ("validation", result.validation, result.mean),
    )
    for name, scores, mean in lines:
        (line,) = ax.plot(ticks, mean, "o-", markersize=4, label=name)
        ax.fill_between(
            ticks, scores.min(1), scores.max(1), color=line.get_color(), alpha=0.15, linewidth=0
        )
    ax.set(ylabel=escaped(result.metric))
    ax.legend()
    return ax


def _histories(
    fits: Fitted | Mapping[Any, Fitted], kind: Literal["history", "monitor"], ax: Axes, unit: str
) -> Axes:
    for name, fit in (fits if isinstance(fits, Mapping) else {None: fits}).items():
        if not isinstance(getattr(fit, "info", None), Info):
            raise InputError("This picture needs a fitted model, or a dict of them by name.")
        costs = np.asarray(getattr(fit.info, kind))
        ax.plot(costs.T, marker="." * (costs.shape[-1] < 30), label=escaped(name))
    ax.set(xlabel=unit, ylabel="cost")
    ax.locator_params("x", integer=True)
    if isinstance(fits, Mapping):
        ax.legend()
    return ax
