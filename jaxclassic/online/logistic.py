"""Logistic and softmax regression, an example or a batch at a time."""

from typing import Any

import jax.numpy as jnp
import optax
from numpy.typing import ArrayLike

from jaxclassic._backend.stages import compiled
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data import settings
from jaxclassic.logistic import Logistic
from jaxclassic.online import wide
from jaxclassic.online.batch import read_features
from jaxclassic.online.descent import Descent, inverse, read_classes, zero_layer
from jaxclassic.online.state import require_kind


@stored_as("LogisticLearner")
@pytree
class LogisticLearner(Descent):
    @property
    def model(self) -> Logistic:
        return self._for_each_element(_model)


def init(
    features: Any,
    classes: Any = 2,
    *,
    l2: settings.Scalar = 0.0,
    optimizer: Any = optax.adam,
    learning_rate: Any = None,
) -> LogisticLearner:
    """A learner for these `classes`, or for that many from 0. The rest is as in `online.linear`.

    >>> import jaxclassic as jc
    >>> state = jc.online.logistic.init(["price"], ["left", "bought"])
    >>> for price, outcome in [(10, "bought"), (30, "left")] * 20:
    ...     state = jc.online.logistic.update(state, {"price": price}, outcome)
    >>> state.model.predict([[12], [28]]).tolist()
    ['bought', 'left']
    """
    (d, columns), (labels, outputs) = read_features(features), read_classes(classes)
    return LogisticLearner.start(
        zero_layer(d, outputs), labels, columns, l2, optimizer, learning_rate
    )


def update(
    state: LogisticLearner, X: Features, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> LogisticLearner:
    """One step, on rows or on one example. `cost` is then their log loss just before it."""
    require_kind(state, LogisticLearner)
    return state.after(X, y, sample_weight)


@compiled()
def _model(state: LogisticLearner) -> Logistic:
    ((weights, intercept),) = state.layers
    weights = weights * inverse(state.inputs)[:, None]
    weights, intercept = (
        (weights[:, 0], intercept[0]) if len(intercept) == 1 else (weights, intercept)
    )
    origin, threshold = wide.as_origin(state.inputs.mean), jnp.asarray(0.5, float)
    return Logistic(
        weights, intercept, threshold, origin=origin, labels=state.labels, columns=state.columns
    )
