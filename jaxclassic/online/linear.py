"""Linear regression, an example or a batch at a time."""

from typing import Any

import optax
from numpy.typing import ArrayLike

from jaxclassic._backend.stages import compiled
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data import settings
from jaxclassic.linear import Linear
from jaxclassic.online import wide
from jaxclassic.online.batch import read_features
from jaxclassic.online.descent import Descent, inverse, scale, zero_layer
from jaxclassic.online.state import require_kind


@stored_as("LinearLearner")
@pytree
class LinearLearner(Descent):
    @property
    def model(self) -> Linear:
        return self._for_each_element(_model)


def init(
    features: Any,
    *,
    targets: int = 1,
    l2: settings.Scalar = 0.0,
    optimizer: Any = optax.adam,
    learning_rate: Any = None,
) -> LinearLearner:
    """A learner that has seen nothing. Columns and targets are standardised as they arrive.

    A lone far value, such as 99999999, is drawn in towards the others, so that it sets no scale.

    Args:
        features: their number, their names, or some rows to take those from.
        targets: the number of values to predict for each row.
        l2: the penalty of the batch fit, on all the rows seen so far.
        optimizer: a function from the rate to an optax optimiser.
        learning_rate: by default it starts high and levels off, so that it follows a change
            within a few hundred updates. `optimize.decaying_rate` settles for good.

    Returns:
        The state to pass to `update`. Its `model` is a `Linear`.
    """
    d, columns = read_features(features)
    layers = zero_layer(d, settings.count("targets", targets))
    return LinearLearner.start(layers, None, columns, l2, optimizer, learning_rate)


def update(
    state: LinearLearner, X: Features, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> LinearLearner:
    """One step, on rows or on one example. `cost` is then their cost just before it."""
    require_kind(state, LinearLearner)
    return state.after(X, y, sample_weight)


@compiled()
def _model(state: LinearLearner) -> Linear:
    assert state.targets is not None
    (layer,), spread = state.layers, scale(state.targets)
    weights, intercept = (
        layer.weights * inverse(state.inputs)[:, None] * spread[None],
        layer.bias * spread,
    )
    return Linear(
        *((weights[:, 0], intercept[0]) if len(intercept) == 1 else (weights, intercept)),
        origin=wide.as_origin(state.inputs.mean),
        target_origin=wide.as_origin(state.targets.mean),
        columns=state.columns,
    )
