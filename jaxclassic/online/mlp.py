"""A network, an example or a batch at a time."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data import settings
from jaxclassic.mlp.model import (
    ACTIVATIONS,
    Activation,
    Layer,
    MLPClassifier,
    MLPRegressor,
    penalty,
)
from jaxclassic.mlp.start import layer_sizes, random_layers
from jaxclassic.online import two_float
from jaxclassic.online.batch import Examples, FeatureSpec, read_features
from jaxclassic.online.descent import Classes, Descent, read_classes, scale
from jaxclassic.online.state import require_kind


@stored_as("NetworkLearner")
@pytree
class NetworkLearner(Descent):
    """The state that `init` and `update` give.

    Attributes:
        cost: the cost of the last batch, measured before learning from it.
    """

    @property
    def model(self) -> MLPClassifier | MLPRegressor:
        """The `MLPClassifier` or `MLPRegressor` so far."""
        return self._for_each_element(_model)

    def _penalty(self, layers: tuple[Layer, ...]) -> Array:
        return penalty(layers, self.l2, self.inputs.weight[0])


def init(
    features: FeatureSpec,
    classes: Classes | None = None,
    *,
    targets: int | None = None,
    hidden: int | Sequence[int] = (100,),
    activation: Activation = "relu",
    l2: settings.Scalar = 0.01,
    optimizer: settings.Optimizer = optax.adam,
    learning_rate: settings.Rate | None = 1e-3,
    key: settings.Key = 0,
) -> NetworkLearner:
    """Start a network that has seen no rows: a classifier, or a regressor.

    Args:
        features: the number of columns, a list of their names, or some rows to take those from.
        classes: for a classifier, every label that will be seen, or their number if they are 0, 1,
            ...
        targets: for a regressor, the number of values to predict for each row.
        hidden: the number of units in each hidden layer.
        activation: their function: "relu", "tanh" or "sigmoid".
        l2: the penalty of the batch fit, on all the rows seen so far.
        optimizer: a function from the rate to an optax optimiser, such as `optax.sgd`.
        learning_rate: a number, or a schedule such as `optimize.decaying_rate`.
        key: an integer or a JAX key, for the first weights.

    Returns:
        A state for `update`. Its `model` is an `MLPClassifier` or an `MLPRegressor`.

    Raises:
        InputError: unless exactly one of `classes` and `targets` is given, or if a setting is out
            of range.
        SizeError: if the weights would not fit in memory.

    Example:
        >>> import jaxclassic as jc
        >>> state = jc.online.mlp.init(2, classes=2, hidden=(8,))
        >>> [layer.weights.shape for layer in state.layers]
        [(2, 8), (8, 1)]
    """
    if (classes is None) == (targets is None):
        raise InputError("Pass classes= for a classifier, or targets=1 or more for a regressor.")
    d, columns = read_features(features)
    labels, outputs = (
        read_classes(classes) if targets is None else (None, settings.count("targets", targets))
    )
    settings.choice("activation", activation, ACTIVATIONS)
    layers = random_layers(settings.random_key(key), layer_sizes(d, hidden, outputs), activation)
    return NetworkLearner._start(layers, labels, columns, l2, optimizer, learning_rate, activation)


def update(
    state: NetworkLearner, X: Examples, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> NetworkLearner:
    """Take one gradient step on the cost of some rows.

    Args:
        state: the result of `init`, or of the last `update`.
        X: a batch of rows, or one example as a vector or as a dict by column name.
        y: their labels or targets.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        The next state. The old one is unchanged. Its `cost` is that of these rows just before the
        step.

    Raises:
        InputError: if the batch has a missing value or the wrong columns, or a label is unknown.
            Under a trace, a batch with bad values is skipped, and `jc.check` raises later.
        DivergenceError: if the learning rate is too large.

    Example:
        >>> import jaxclassic as jc
        >>> X, xnor = [[0, 0], [0, 1], [1, 0], [1, 1]], [1, 0, 0, 1]
        >>> state = jc.online.mlp.init(2, classes=2, hidden=(8,), learning_rate=0.03)
        >>> for _ in range(100):
        ...     state = jc.online.mlp.update(state, X, xnor)
        >>> state.model.predict(X).tolist()
        [1, 0, 0, 1]
    """
    require_kind(state, NetworkLearner)
    return state.after(X, y, sample_weight)


@compiled()
def _model(state: NetworkLearner) -> MLPClassifier | MLPRegressor:
    spread, (first, *rest) = scale(state.inputs), state.layers
    # A column that has never varied must not sway a prediction when it does.
    layers = (first._replace(weights=first.weights * (spread > 0)[:, None]), *rest)
    shared = (layers, 0 * spread, jnp.where(spread > 0, spread, 1), state.activation)
    named: Any = {"origin": two_float.as_origin(state.inputs.mean), "columns": state.columns}
    if state.targets is None:
        return MLPClassifier(*shared, labels=state.labels, **named)
    spread = jnp.where(scale(state.targets) > 0, scale(state.targets), epsilon())
    return MLPRegressor(
        *shared, 0 * spread, spread, target_origin=two_float.as_origin(state.targets.mean), **named
    )
