"""Numbers by name: confusions between classes, and gains by stage."""

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic import metrics
from jaxclassic._data.labels import distinct, read_labels
from jaxclassic.diagnose.ceiling import Ceiling
from jaxclassic.plot.canvas import Axes, axes, colour, escaped, require


def confusion_matrix(y_true: ArrayLike, y_pred: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw how many rows of each true class were given each predicted class.

    The counts are written in the cells if there are at most 20 classes.

    Args:
        y_true: each row's true label.
        y_pred: each row's predicted label.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if the labels cannot be paired.

    Example:
        >>> import jaxclassic as jc
        >>> ax = jc.plot.confusion_matrix(["a", "b", "b"], ["a", "a", "b"])
    """
    table, ax = metrics.confusion_matrix(y_true, y_pred), axes(ax)
    classes = distinct(np.concatenate([read_labels(y, None) for y in (y_true, y_pred)]))[0]
    ax.imshow(table, cmap="Blues")
    for (row, column), count in np.ndenumerate(table if len(table) <= 20 else []):
        ink = "white" if count > table.max() / 2 else "black"
        ax.text(column, row, str(count), ha="center", va="center", color=ink, fontsize=8)
    for axis, title in ((ax.xaxis, "predicted"), (ax.yaxis, "true")):
        axis.set_ticks(range(len(classes)), [escaped(label) for label in classes])
        axis.set_label_text(title)
    return ax


def ceiling(result: Ceiling, *, ax: Axes | None = None) -> Axes:
    """Draw a pipeline's score, and what making each stage perfect adds to it.

    Args:
        result: the result of `diagnose.ceiling_analysis`.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if `result` is anything else.

    Example:
        >>> import jaxclassic as jc
        >>> found = lambda words: len(set(words) & set("abc")) / 3
        >>> stages, truths = {"split": str.split}, {"split": ["a", "b", "c"]}
        >>> ax = jc.plot.ceiling(jc.diagnose.ceiling_analysis(stages, "a b,c", truths, found))
    """
    require(result, "the result of diagnose.ceiling_analysis", "stages", "gains")
    ax, names = axes(ax), ["as it is", *map(escaped, result.stages)]
    starts = np.r_[0, result.scores[:-1]]
    colours = ["grey"] + [colour(0)] * len(result.stages)
    labels = [f"{result.scores[0]:.3g}", *(f"{gain:+.2g}" for gain in result.gains.values())]
    bars = ax.barh(names, result.scores - starts, left=starts, color=colours)
    ax.bar_label(bars, labels, padding=3)
    low, high = min(result.scores.min(), 0), max(result.scores.max(), 0)
    margin = 0.15 * (high - low) or 1
    limits = low - margin * (low < 0), high + margin
    ax.set(xlabel="score", ylim=(len(names) - 0.5, -0.5), xlim=limits)
    return ax
