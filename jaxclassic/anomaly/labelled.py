"""When some anomalies are known: the course's split, and the threshold with the best F1."""

import dataclasses
from types import ModuleType
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic import metrics
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.pytree import is_traced
from jaxclassic._data import frames, settings
from jaxclassic._data.labels import read_labels
from jaxclassic._data.subsets import Split, count_rows, take_rows
from jaxclassic._data.tables import as_vector
from jaxclassic._data.weights import read_weights
from jaxclassic.anomaly.base import BaseDetector
from jaxclassic.features import Chain

T = TypeVar("T", bound=BaseDetector | Chain)

_PLAINLY_STRANGER = 0.9  # an area under the ROC curve
_SHARES, _HALVES = np.array([0.6, 0.2, 0.2]), np.array([0.5, 0.5])


def select_threshold(
    model: T,
    X_val: Features,
    y_val: ArrayLike,
    *,
    positive: int | str | None = None,
    sample_weight: ArrayLike | None = None,
) -> T:
    """Set a detector's threshold to the one with the best F1 score on labelled rows.

    Every threshold is tried, where a grid can step over the best. The result lies midway between
    the two scores that bound it.

    Args:
        model: a detector, or a chain that ends in one.
        X_val, y_val: normal rows and anomalies that it was not fitted to, and their labels.
        positive: the anomalies' label. By default it is 1 or True. Of the labels -1 and 1 it is the
            one whose rows are fewer and stranger, so scikit-learn's -1 is understood.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        The model with the new threshold.

    Raises:
        InputError: if the model is not a detector, the labels are all alike, or it is unclear which
            of -1 and 1 marks the anomalies.

    Example:
        >>> import jaxclassic as jc
        >>> detector = jc.anomaly.from_params([0.0], [1.0])
        >>> tuned = jc.anomaly.select_threshold(detector, [[0], [1], [2], [3]], [0, 0, 1, 1])
        >>> tuned.predict([[1.2], [2.0]]).tolist()
        [False, True]
    """
    index = frames.index_of(X_val)
    y_val = frames.align_rows(y_val, index, "y_val", "X_val")
    sample_weight = frames.align_rows(sample_weight, index, "sample_weight", "X_val")
    if isinstance(model, Chain):
        inner = select_threshold(
            model.model, model.prepare(X_val), y_val, positive=positive, sample_weight=sample_weight
        )
        return dataclasses.replace(model, model=inner)
    if not isinstance(model, BaseDetector):
        raise InputError(
            f"select_threshold takes a detector, not a {type(model).__name__}. For any other "
            f"scores, use metrics.best_f1_threshold."
        )
    scores = model.score(X_val)
    finite = (jnp if is_traced(scores) else np).minimum(scores, 1e30)
    if positive is None:
        y_val = _with_anomalies_as_one(y_val, finite, sample_weight)
    best = metrics.best_f1_threshold(y_val, finite, positive=positive, sample_weight=sample_weight)
    return model.with_threshold(log_epsilon=-best.threshold)


def _with_anomalies_as_one(y: Any, scores: AnyArray, sample_weight: ArrayLike | None) -> Any:
    """The labels, negated if -1 marks the anomalies; under a trace, NaN if that is in doubt."""
    weight = read_weights(sample_weight, len(scores))
    weight = np.ones(len(scores)) if weight is None else weight
    if is_traced(y):
        y = as_vector(jnp.asarray(y), len(scores), "y_val")
    else:
        y = read_labels(y, len(scores), "y_val", None if is_traced(weight) else weight > 0)
        if set(y.tolist()) == {1} and y.dtype != bool:
            raise InputError("Every label is 1. A threshold needs both normal rows and anomalies.")
    if y.dtype.kind not in "if" or not (is_traced(y) or set(y.tolist()) == {-1, 1}):
        return y
    xp: ModuleType = jnp if is_traced(y, scores, weight) else np
    share = (weight * (y == -1)).sum() / weight.sum()
    area = metrics.roc_auc(y == -1, scores, sample_weight=weight)
    # Anomalies may be the greater part of a validation set only if they are plainly the stranger.
    minus = (area > _PLAINLY_STRANGER) | ((area > 0.5) & (share <= 0.5))
    plus = (area < 1 - _PLAINLY_STRANGER) | (share >= 0.5) | (share == 0)
    if xp is np and not (minus or plus):
        raise InputError(
            "The labels are -1 and 1, and the rarer rows do not look stranger. Name the anomalies' "
            "label with positive=-1, as in scikit-learn, or positive=1."
        )
    return y * xp.where(minus, -1, xp.where(plus, 1, np.nan))


def split(
    X: Features,
    y: ArrayLike,
    *,
    positive: int | str | None = None,
    groups: ArrayLike | str | None = None,
    times: ArrayLike | str | None = None,
    key: settings.Key = 0,
) -> Split:
    """Split labelled rows so that the training set has no anomalies, as the course does.

    The normal rows go 60/20/20, and the anomalies are halved between validation and test.

    Args:
        X, y: the rows and their labels.
        positive: the anomalies' label. By default it is 1 or True, or the rarer of -1 and 1.
        groups, times: as in `diagnose.split`. No group is in two sets, and the sets follow one
            another in time. The anomalies of the training groups or period are left out.
        key: the seed of the shuffle.

    Returns:
        The training, validation and test sets, each as `(X, y)`.

    Raises:
        InputError: if the validation or the test set would have no anomaly.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> minute = np.arange(100)
        >>> train, _, test = jc.anomaly.split(minute[:, None], minute % 10 == 9, times=minute)
        >>> len(train[0]), int(train[0].max()), int(test[1].sum())
        (54, 58, 2)
    """
    n_rows, y = count_rows(X, y), frames.align_rows(y, frames.index_of(X), "y")
    labels = read_labels(y, n_rows)
    if positive is None:
        positive = -1 if set(labels.tolist()) == {-1, 1} and labels.sum() > 0 else 1
    elif np.ndim(positive):
        raise InputError(f"positive must be one label, not {positive!r}.")
    anomalous = labels == positive
    if anomalous.sum() < 2 or (~anomalous).sum() < 5:
        raise InputError(
            f"The split needs 2 anomalies and 5 normal rows; "
            f"{anomalous.sum()} rows are labelled {positive!r}."
        )
    rng = settings.host_generator(key)
    if groups is None and times is None:
        normal, strange = (rng.permutation(np.flatnonzero(own)) for own in (~anomalous, anomalous))
        train, *held = np.split(normal, np.round(_SHARES.cumsum()[:2] * len(normal)).astype(int))
        parts = [train, *map(np.concatenate, zip(held, np.array_split(strange, 2), strict=True))]
    else:
        parts = _related_parts(X, anomalous, groups, times, rng)
    return Split(*((take_rows(X, rows), take_rows(y, rows)) for rows in parts))


def _related_parts(
    X: Features,
    anomalous: NDArray[np.bool_],
    groups: ArrayLike | str | None,
    times: ArrayLike | str | None,
    rng: np.random.Generator,
) -> list[NDArray[np.intp]]:
    from jaxclassic.diagnose import dataset, splits  # slow to import, and seldom needed

    data = dataset.read_dataset(X, None, stratify=anomalous, groups=groups, times=times)

    def deal(rows: NDArray[np.bool_], shares: NDArray[np.float64]) -> list[NDArray[np.intp]]:
        return splits.partition(dataclasses.replace(data, weight=rows.astype(float)), shares, rng)

    parts = splits.partition(data, _SHARES, rng)
    if data.times is None and data.groups is not None:
        affected = np.isin(data.groups, data.groups[anomalous])
        counts = [len(np.unique(data.groups[own])) for own in (affected, ~affected)]
        if affected.mean() < 1 - _SHARES[0] and counts[0] >= 2 and counts[1] >= 3:
            # The groups with anomalies are few enough to be held out, so none is wasted.
            held = deal(affected, _HALVES)
            rest = (_SHARES - np.r_[0, _HALVES] * affected.mean()) / (~affected).mean()
            parts = deal(~affected, rest)
            parts[1:] = map(np.concatenate, zip(parts[1:], held, strict=True))
    parts[0] = parts[0][~anomalous[parts[0]]]
    if not (len(parts[0]) and all(anomalous[rows].any() for rows in parts[1:])):
        raise InputError(
            f"Split by {'groups' if times is None else 'times'}, the training set has no normal "
            f"row, or the validation or test set has no anomaly. Label more rows, or use "
            f"diagnose.split with other shares."
        )
    return parts
