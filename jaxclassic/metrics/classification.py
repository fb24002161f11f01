"""Measures of predicted labels and probabilities."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError, SizeError, TracingError
from jaxclassic._base.pytree import is_traced
from jaxclassic._data import frames, settings
from jaxclassic._data.labels import distinct, read_labels
from jaxclassic._data.tables import as_array
from jaxclassic.metrics.pairs import Pairs, is_positive, ratio, read_pairs, require_two_classes

_AVERAGES = ("binary", "macro", "micro", "weighted")
_MAX_TABLE_CELLS = 2**30
_BLOCK_ROWS = 1024


def accuracy(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Any:
    """The share of labels that are right. With skewed classes it misleads: compare by `f1`.

    >>> import jaxclassic as jc
    >>> float(jc.metrics.accuracy(["a", "b", "b", "b"], ["a", "b", "b", "a"]))
    0.75
    """
    pairs = _read_labels(y_true, y_pred, sample_weight)
    return pairs.mean(pairs.true == pairs.pred)


def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    classes: Any = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """Count the rows of each true class that were given each predicted class.

    Args:
        y_true, y_pred: each row's true and predicted label.
        classes: the labels in order; by default those that occur, sorted. Traced labels need it.
        sample_weight: how much each row counts.

    Returns:
        A table with the true classes down and the predicted ones across.
    """
    pairs = _read_labels(y_true, y_pred, sample_weight)
    pairs, k = _numbered(pairs, classes)
    if k * k > _MAX_TABLE_CELLS:
        raise SizeError(
            f"A table of {k:,} classes by {k:,} would take {8e-9 * k * k:,.0f} GB. For a value "
            f"for each class, use precision, recall or f1 with average=None."
        )
    weight = None if sample_weight is None and pairs.xp is np else pairs.weight
    return _totals(pairs.true * k + pairs.pred, weight, k * k).reshape(k, k)


def precision(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    positive: Any = None,
    average: str | None = "binary",
    classes: Any = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """Of the rows predicted positive, the share that are. It is 0 if there are none.

    `positive` is 1 or True unless it is named. For several classes, `average` is "macro", "micro",
    "weighted" (by each class's size) or None (a value for each); traced labels need `classes`.
    """
    counts = _count(y_true, y_pred, positive, average, classes, sample_weight)
    return counts.share(counts.predicted, average)


def recall(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    positive: Any = None,
    average: str | None = "binary",
    classes: Any = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """Of the positive rows, the share that are found. The keywords are those of `precision`."""
    counts = _count(y_true, y_pred, positive, average, classes, sample_weight)
    return counts.share(counts.actual, average)


def f1(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    positive: Any = None,
    average: str | None = "binary",
    classes: Any = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """2PR / (P + R). The keywords are those of `precision`."""
    counts = _count(y_true, y_pred, positive, average, classes, sample_weight)
    return counts.share((counts.predicted + counts.actual) / 2, average)


def log_loss(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    classes: Any = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """The mean of -log p(y), from a probability for each of `classes`, or for the second of two.

    Args:
        y_true: each row's label.
        y_pred: the probabilities. One counts as at least the rounding error of its dtype, so the
            loss is finite. A frame whose columns are named after the classes is read by name.
        classes: the labels in the order of the columns; by default, sorted.
        sample_weight: how much each row counts.

    Returns:
        The weighted mean over the rows.
    """
    pairs = read_pairs(y_true, y_pred, sample_weight, ("labels", "numbers"))
    xp, p = pairs.xp, pairs.pred
    p = xp.concatenate([1 - p, p], 1) if p.shape[1] == 1 else p
    classes = None if classes is None else _read_classes(classes)
    if (named := _classes_of_columns(y_pred, pairs.true, classes)) is not None:
        classes = named
    elif classes is None:
        present = np.arange(p.shape[1]) if is_traced(pairs.true) else distinct(pairs.true)[0]
        numbered = present.dtype.kind in "biuf" and set(present.tolist()) <= set(range(p.shape[1]))
        classes = np.arange(p.shape[1]) if numbered else present
    if len(classes) != p.shape[1]:
        raise InputError(
            f"y_pred gives {p.shape[1]} probabilities a row, for the classes "
            f"{np.asarray(classes).tolist()[:10]}. Pass classes=model.classes."
        )
    valid = ((p >= 0).all(1) & (abs(p.sum(1) - 1) < 1e-2)) | (pairs.weight == 0)
    pairs = pairs.nan_unless(valid.all(), "y_pred must hold probabilities that add up to 1.")
    pairs, index = _indices(pairs, pairs.true, classes, "y_true")
    narrow = not is_traced(y_pred) and as_array(y_pred, "y_pred").dtype == np.float32
    floor = np.finfo(np.float32 if narrow else p.dtype).eps
    return pairs.mean(-xp.log(xp.maximum(xp.asarray(p)[xp.arange(len(p)), index], floor)))


def _classes_of_columns(y_pred: Any, true: Any, classes: Any) -> Any:
    """The classes in the order of a frame's columns, if it names all that are needed."""
    frame = frames.as_frame(y_pred, "y_pred")
    if frame is None or frame.shape[1] == 1 or not frames.column_names(frame) or is_traced(true):
        return None
    needed = (distinct(true)[0] if classes is None else classes).tolist()
    # polars and Arrow name their columns only by text.
    by_name = {spelling: label for label in needed for spelling in (str(label), label)}
    found = [by_name.get(label, label) for label in frame.columns]
    return np.array(found, object) if set(needed) <= set(found) else None


class _Counts(NamedTuple):
    """The weight of each class's rows."""

    right: Any
    predicted: Any
    actual: Any
    xp: Any

    def share(self, of: Any, average: str | None) -> Any:
        if average in ("binary", "micro"):
            return ratio(self.xp, self.right.sum(), of.sum())[()]
        each = ratio(self.xp, self.right, of)
        if average is None:
            return each
        weight = self.actual if average == "weighted" else self.xp.ones_like(each)
        return (weight * each).sum() / weight.sum()


def _count(
    y_true: Any, y_pred: Any, positive: Any, average: str | None, classes: Any, sample_weight: Any
) -> _Counts:
    if average is not None:
        settings.choice("average", average, _AVERAGES)
    if average != "binary":
        if positive is not None:
            raise InputError(f"average={average!r} covers every class. Drop it, or drop positive.")
        (true, pred, weight, xp), k = _numbered(
            _read_labels(y_true, y_pred, sample_weight), classes
        )
        right = _totals(true, weight * (true == pred), k)
        return _Counts(right, _totals(pred, weight, k), _totals(true, weight, k), xp)
    pairs = _read_labels(y_true, y_pred, sample_weight)
    pairs = require_two_classes(pairs, [*pairs[:2]], positive, ", or pass average='macro'")
    true, pred = (is_positive(side, positive) for side in pairs[:2])
    right, predicted, actual = ((pairs.weight * rows).sum() for rows in (true & pred, pred, true))
    return _Counts(right, predicted, actual, pairs.xp)


def _totals(index: Any, weight: Any, size: int) -> Any:
    """The weight of the rows with each index."""
    if not is_traced(index, weight):
        return np.bincount(index, weight, size)
    # One scatter of ones would stick at 2²⁴, so each block of rows has totals of its own.
    step = max(_BLOCK_ROWS, size)
    blocks = jnp.zeros((-(-len(index) // step), size))
    totals = blocks.at[jnp.arange(len(index)) // step, index].add(weight).sum(0)
    return totals + 0 * weight.sum()  # bad input is NaN throughout


def _read_labels(y_true: Any, y_pred: Any, sample_weight: Any) -> Pairs:
    pairs = read_pairs(y_true, y_pred, sample_weight, ("labels", "labels"))
    if (pairs.true.dtype.kind in "OU") != (pairs.pred.dtype.kind in "OU"):
        raise InputError("One of y_true and y_pred holds text and the other numbers: none match.")
    for name, side in (("y_true", pairs.true), ("y_pred", pairs.pred)):
        if side.dtype.kind == "f":
            message = f"{name} holds fractions, which are not labels. Pass predict's result."
            pairs = pairs.nan_unless((side == side.round()).all(), message)
    return pairs


def _numbered(pairs: Pairs, classes: Any) -> tuple[Pairs, int]:
    if classes is None:
        if is_traced(pairs.true, pairs.pred):
            raise TracingError("Traced labels cannot be counted. Pass classes=, such as range(10).")
        classes = distinct(np.concatenate(pairs[:2]))[0]
    classes = _read_classes(classes)
    pairs, true = _indices(pairs, pairs.true, classes, "y_true")
    pairs, pred = _indices(pairs, pairs.pred, classes, "y_pred")
    return pairs._replace(true=true, pred=pred), len(classes)


def _read_classes(classes: Any) -> Any:
    labels = read_labels(classes, None, "classes")
    if not len(labels) or len(distinct(labels)[0]) < len(labels):
        raise InputError(f"classes must list each class once, not {labels.tolist()[:20]}.")
    return labels


def _indices(pairs: Pairs, labels: Any, classes: Any, name: str) -> tuple[Pairs, Any]:
    if is_traced(labels):
        if classes.dtype.kind in "OU":
            raise TracingError(f"Traced labels are numbers, so none of them is {classes[0]!r}.")
        order = np.argsort(classes)
        place = jnp.minimum(jnp.searchsorted(classes[order], labels), len(classes) - 1)
        index = jnp.asarray(order)[place]
        known = (jnp.asarray(classes)[index] == labels) | (pairs.weight == 0)
        return pairs.nan_unless(known.all(), ""), index
    found, inverse = distinct(labels)
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    strays = [label for label in found.tolist() if label not in numbers]
    if strays:
        raise InputError(f"{name} holds {strays[0]!r}, which is not in {list(numbers)[:20]}.")
    return pairs, np.array([numbers[label] for label in found.tolist()])[inverse]
