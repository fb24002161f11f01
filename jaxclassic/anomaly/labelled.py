"""When some anomalies are known: the course's split, and the threshold with the best F1."""

import dataclasses
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np

from jaxclassic import metrics
from jaxclassic._core import settings
from jaxclassic._core.errors import InputError
from jaxclassic._core.labels import read_labels
from jaxclassic._core.pytree import is_traced
from jaxclassic._core.subsets import Split, count_rows, take_rows
from jaxclassic.anomaly.model import Detector
from jaxclassic.features import Chain

T = TypeVar("T", Detector, Chain)


def select_threshold(
    model: T, X_val: Any, y_val: Any, *, positive: Any = None, sample_weight: Any = None
) -> T:
    """The detector, or a chain that ends in one, cut midway in the interval with the best F1.

    Every threshold is tried, where a grid can step over the best. An anomaly is labelled 1 or
    True, unless `positive` names its label.
    """
    if isinstance(model, Chain):
        inner = select_threshold(
            model.model, model.prepare(X_val), y_val, positive=positive, sample_weight=sample_weight
        )
        return dataclasses.replace(model, model=inner)
    scores = model.score(X_val)
    finite = (jnp if is_traced(scores) else np).minimum(scores, 1e30)
    best = metrics.best_f1_threshold(y_val, finite, positive=positive, sample_weight=sample_weight)
    return model.with_threshold(log_epsilon=-best.threshold)


def split(X: Any, y: Any, *, positive: Any = 1, key: settings.Key = 0) -> Split:
    """Normal rows go 60/20/20, and the anomalies are halved between validation and test."""
    anomalous = read_labels(y, count_rows(X, y)) == positive
    if anomalous.sum() < 2 or (~anomalous).sum() < 5:
        raise InputError(
            f"The split needs 2 anomalies and 5 normal rows; "
            f"{anomalous.sum()} rows are labelled {positive!r}."
        )
    rng = settings.host_generator(key)
    normal, strange = (rng.permutation(np.flatnonzero(rows)) for rows in (~anomalous, anomalous))
    train, *held = np.split(normal, np.round(np.array([0.6, 0.8]) * len(normal)).astype(int))
    parts = [train, *map(np.concatenate, zip(held, np.array_split(strange, 2), strict=True))]
    return Split(*((take_rows(X, rows), take_rows(y, rows)) for rows in parts))
