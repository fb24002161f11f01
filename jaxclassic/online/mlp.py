"""A network, an example or a batch at a time."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data import settings
from jaxclassic.mlp.model import ACTIVATIONS, Layer, MLPClassifier, MLPRegressor
from jaxclassic.mlp.start import layer_sizes, random_layers
from jaxclassic.online import wide
from jaxclassic.online.batch import read_features
from jaxclassic.online.descent import Descent, read_classes, scale
from jaxclassic.online.state import require_kind


@stored_as("NetworkLearner")
@pytree
class NetworkLearner(Descent):
    @property
    def model(self) -> Any:
        """An `MLPClassifier` or an `MLPRegressor`."""
        return self._for_each_element(_model)

    def _penalised(self, layers: tuple[Layer, ...]) -> Array:
        return self.l2 * sum(jnp.square(layer.weights).sum() for layer in layers)


def init(
    features: Any,
    classes: Any = None,
    *,
    targets: int | None = None,
    hidden: int | Sequence[int] = (100,),
    activation: str = "relu",
    l2: settings.Scalar = 0.01,
    optimizer: Any = optax.adam,
    learning_rate: Any = 1e-3,
    key: settings.Key = 0,
) -> NetworkLearner:
    """A classifier of `classes`, or a regressor of a number of `targets`, as in `jc.mlp`."""
    if (classes is None) == (targets is None):
        raise InputError("Pass classes= for a classifier, or targets=1 or more for a regressor.")
    d, columns = read_features(features)
    labels, outputs = (
        read_classes(classes) if targets is None else (None, settings.count("targets", targets))
    )
    settings.choice("activation", activation, ACTIVATIONS)
    layers = random_layers(settings.random_key(key), layer_sizes(d, hidden, outputs), activation)
    return NetworkLearner.start(layers, labels, columns, l2, optimizer, learning_rate, activation)


def update(
    state: NetworkLearner, X: Features, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> NetworkLearner:
    """One step, on rows or on one example. `cost` is then their cost just before it."""
    require_kind(state, NetworkLearner)
    return state.after(X, y, sample_weight)


@compiled()
def _model(state: NetworkLearner) -> Any:
    spread, (first, *rest) = scale(state.inputs), state.layers
    # A column that has never varied must not sway a prediction when it does.
    layers = (first._replace(weights=first.weights * (spread > 0)[:, None]), *rest)
    shared = (layers, 0 * spread, jnp.where(spread > 0, spread, 1), state.activation)
    named: Any = {"origin": wide.as_origin(state.inputs.mean), "columns": state.columns}
    if state.targets is None:
        return MLPClassifier(*shared, labels=state.labels, **named)
    spread = jnp.where(scale(state.targets) > 0, scale(state.targets), epsilon())
    return MLPRegressor(
        *shared, 0 * spread, spread, target_origin=wide.as_origin(state.targets.mean), **named
    )
