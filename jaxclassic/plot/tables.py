"""Numbers by name: confusions between classes, and gains by stage."""

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic import metrics
from jaxclassic._data.labels import distinct, read_labels
from jaxclassic.diagnose.ceiling import Ceiling
from jaxclassic.plot.canvas import Axes, axes, colour, literal, require


def confusion_matrix(y_true: ArrayLike, y_pred: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """How many rows of each true class got each prediction."""
    table, ax = metrics.confusion_matrix(y_true, y_pred), axes(ax)
    classes = distinct(np.concatenate([read_labels(y, None) for y in (y_true, y_pred)]))[0]
    ax.imshow(table, cmap="Blues")
    for (row, column), count in np.ndenumerate(table if len(table) <= 20 else []):
        ink = "white" if count > table.max() / 2 else "black"
        ax.text(column, row, str(count), ha="center", va="center", color=ink, fontsize=8)
    for axis, title in ((ax.xaxis, "predicted"), (ax.yaxis, "true")):
        axis.set_ticks(range(len(classes)), [literal(label) for label in classes])
        axis.set_label_text(title)
    return ax


def ceiling(result: Ceiling, *, ax: Axes | None = None) -> Axes:
    """What making each stage perfect adds, from `diagnose.ceiling_analysis`."""
    require(result, "the result of diagnose.ceiling_analysis", "stages", "gains")
    ax, names = axes(ax), ["as it is", *map(literal, result.stages)]
    starts = np.r_[0, result.scores[:-1]]
    bars = ax.barh(
        names,
        result.scores - starts,
        left=starts,
        color=["grey"] + [colour(0)] * len(result.stages),
    )
    ax.bar_label(
        bars, [f"{result.scores[0]:.3g}", *(f"{g:+.2g}" for g in result.gains.values())], padding=3
    )
    ax.set(xlabel="score", ylim=(len(names) - 0.5, -0.5), xlim=(0, 1.15 * result.scores.max()))
    return ax
