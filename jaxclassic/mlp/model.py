"""The fitted networks, and their objective."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.pytree import pytree, static, stored_as
from jaxclassic._base.trainable import hold, in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.labels import Labels
from jaxclassic._data.rows import Block
from jaxclassic._exec.model import Classifier, Model, Regressor, best_index
from jaxclassic._linalg.costs import class_costs, probabilities, ridge_penalty, squared_costs

Activation = Literal["relu", "tanh", "sigmoid"]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
}


@stored_as("Layer")
class Layer(NamedTuple):
    weights: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]


@stored_as("Tails")
class Tails(NamedTuple):
    """Beyond `low` and `high`, a column grows only at `slope`. That is 1 for an ordinary column."""

    low: Float[Array, " d"]
    high: Float[Array, " d"]
    slope: Float[Array, " d"]

    def flattened(self, X: Float[Array, "n d"]) -> Float[Array, "n d"]:
        inside = jnp.clip(X, self.low[None], self.high[None])
        return inside * (1 - self.slope)[None] + X * self.slope[None]


def forward(layers: tuple[Layer, ...], activation: str, values: Array) -> Float[Array, "n outputs"]:
    """Forward propagation, up to the last layer's scores."""
    for layer in layers[:-1]:
        values = ACTIVATIONS[activation](values @ layer.weights + layer.bias[None])
    return values @ layers[-1].weights + layers[-1].bias[None]


@pytree
class Network(Model):
    """Layers that read `(x - centre) / scale`, after any far values have been compressed."""

    layers: tuple[Layer, ...]
    centre: Float[Array, " d"]  # from the origin
    scale: Float[Array, " d"]
    activation: str = static()
    _: dataclasses.KW_ONLY
    tails: Tails | None = None

    _constants: ClassVar[tuple[str, ...]] = ("centre", "scale", "tails")

    @property
    def n_features(self) -> int:
        """The number of columns that the network reads."""
        return self.scale.shape[-1]

    def _outputs(self, X: Array) -> Float[Array, "n outputs"]:
        X = X if self.tails is None else self.tails.flattened(X)
        Z = (X - self.centre[None]) * (1 / self.scale)[None]
        return forward(self.layers, self.activation, Z)

    def _costs(self, block: Block) -> Float[Array, " n"]:
        raise NotImplementedError

    def _width(self) -> int:
        return sum(layer.bias.size for layer in self.layers)

    def _summary(self) -> dict[str, object]:
        hidden = tuple(layer.bias.size for layer in self.layers[:-1])
        return {"hidden": hidden, "activation": self.activation, **super()._summary()}


@stored_as("MLPClassifier")
@pytree
class MLPClassifier(Network, Classifier):
    """A network that predicts classes. `fit_classifier` and `from_params` make one.

    With two classes it has one output, the score of the second.

    Attributes:
        layers: each layer's `weights`, of shape (inputs, outputs), and `bias`, of shape (outputs,).
            The first layer reads standardised columns.
        scale: what each column is divided by, of shape (d,).
        activation: the name of the hidden units' function.
        output: "softmax", or "sigmoid" for an independent output for each class.
        info: how the fit ended, or None for given parameters.
    """

    output: str = static(default="softmax")

    def decision_function(self, X: Features) -> AnyArray:
        """Compute the last layer's values, before the softmax or the sigmoids.

        Args:
            X: rows with the columns that the model was fitted to.

        Returns:
            An array of rows by `classes`, or for two classes the second's log odds in each row.

        Raises:
            InputError: if X has a missing value or the wrong columns.
        """
        return self._per_row(MLPClassifier._scores, X)

    def predict_proba(self, X: Features) -> AnyArray:
        """Compute the probability of each class.

        Args:
            X: rows with the columns that the model was fitted to.

        Returns:
            An array of rows by `classes`. Each row adds up to 1.

        Raises:
            InputError: if X has a missing value or the wrong columns.
        """
        return self._per_row(MLPClassifier._probabilities, X)

    def predict_index(self, X: Features) -> AnyArray:
        """Predict each row's class as an index, which works under a trace for any labels.

        Args:
            X: rows with the columns that the model was fitted to.

        Returns:
            Each row's index in `classes`. Under a trace, a NaN score gives -1.

        Raises:
            InputError: if X has a missing value or the wrong columns.
        """
        return self._per_row(MLPClassifier._index, X)

    def _scores(self, X: Array) -> Array:
        scores = self._outputs(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _probabilities(self, X: Array) -> Array:
        return probabilities(self._outputs(X), self.output == "softmax")

    def _index(self, X: Array) -> Array:
        scores = self._outputs(X)
        return best_index(jnp.pad(scores, ((0, 0), (int(scores.shape[1] == 1), 0))))

    def _costs(self, block: Block) -> Array:
        return class_costs(self._outputs(block.X), block.y, self.output == "softmax")


@stored_as("MLPRegressor")
@pytree
class MLPRegressor(Network, Regressor):
    """A network that predicts numbers. `fit_regressor` and `from_params` make one.

    Attributes:
        layers: each layer's `weights`, of shape (inputs, outputs), and `bias`, of shape (outputs,).
            They map standardised columns to standardised targets.
        scale: what each column is divided by, of shape (d,).
        target_scale: what each output is multiplied by, of shape (targets,).
        activation: the name of the hidden units' function.
        info: how the fit ended, or None for given parameters.
    """

    target_centre: Float[Array, " t"]  # from the targets' origin
    target_scale: Float[Array, " t"]

    _constants = ("target_centre", "target_scale")

    def _offsets(self, X: Array) -> Array:
        values = self._outputs(X) * self.target_scale[None] + self.target_centre[None]
        return values[:, 0] if values.shape[1] == 1 else values

    def _costs(self, block: Block) -> Array:
        targets = (block.y - self.target_centre[None]) / self.target_scale[None]
        return squared_costs(self._outputs(block.X).T, targets)

    def _n_targets(self) -> int:
        return self.target_scale.size


@in_own_precision
def loss(
    model: MLPClassifier | MLPRegressor,
    X: Features,
    y: ArrayLike,
    l2: settings.Scalar = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Compute a network's mean cost on m rows, plus `l2 / 2m * sum(w²)`.

    A classifier's cost is the log loss, which sigmoid outputs sum over the classes. A regressor's
    is half the squared error of the standardised targets.

    Args:
        model: an `MLPClassifier` or an `MLPRegressor`.
        X: the rows.
        y: their labels or targets.
        l2: the penalty on the squared weights.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        A scalar. Its `jax.grad` in the model is backpropagation.

    Raises:
        InputError: if X or y has a missing value or the wrong shape, or a label is unknown.

    Example:
        >>> import jaxclassic as jc
        >>> undecided = jc.mlp.from_params([[[0], [0]]], [[0]])
        >>> round(float(jc.mlp.loss(undecided, [[0, 1], [1, 1]], [0, 1])), 3)
        0.693
    """
    if isinstance(model, MLPClassifier):
        data = model._labels.encode(y, model._read(X, sample_weight))
    else:
        data = model._read_with_targets(X, y, sample_weight)
    cost, m = model._mean_cost(type(model)._costs, data)
    return cost + penalty(model.layers, settings.number("l2", l2), m)


def penalty(layers: tuple[Layer, ...], l2: Array, m: Array) -> Array:
    return functools.reduce(jnp.add, (ridge_penalty(layer.weights, l2, m) for layer in layers))


def from_params(
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike],
    *,
    activation: Activation = "sigmoid",
    output: Literal["sigmoid", "softmax", "linear"] = "sigmoid",
    classes: ArrayLike | None = None,
) -> MLPClassifier | MLPRegressor:
    """Build a network from known weights. It reads its columns as they are, without scaling.

    Args:
        weights: a matrix of inputs by outputs for each layer.
        biases: a vector for each layer.
        activation: the hidden units' function: "relu", "tanh" or "sigmoid".
        output: "sigmoid" or "softmax" for a classifier, and "linear" for a regressor.
        classes: a classifier's labels, in the order of its outputs. By default they are 0, 1, ...

    Returns:
        An `MLPClassifier`, or an `MLPRegressor` if `output` is "linear".

    Raises:
        InputError: if the shapes do not chain, or a weight is not finite.

    Example:
        >>> import jaxclassic as jc
        >>> both = jc.mlp.from_params([[[20], [20]]], [[-30]])
        >>> both.predict([[0, 0], [0, 1], [1, 0], [1, 1]]).tolist()
        [0, 0, 0, 1]
    """
    if not len(weights) or len(weights) != len(biases):
        raise InputError(f"There are {len(weights)} arrays of weights and {len(biases)} of biases.")
    layers: list[Layer] = []
    for i, given in enumerate(zip(weights, biases, strict=True)):
        w, b = (jnp.asarray(settings.parameter(f"Layer {i}", part)) for part in given)
        if w.ndim != 2 or b.shape != w.shape[1:] or (layers and len(w) != len(layers[-1].bias)):
            raise InputError(
                f"Layer {i} has weights of shape {w.shape} and biases of shape {b.shape}. Weights "
                f"must be inputs by outputs, with a row for each output of the layer before."
            )
        layers.append(Layer(w, b))
    d, k = len(layers[0].weights), len(layers[-1].bias)
    shared = (
        tuple(layers),
        jnp.zeros(d),
        jnp.ones(d),
        settings.choice("activation", activation, ACTIVATIONS),
    )
    if settings.choice("output", output, ("sigmoid", "softmax", "linear")) == "linear":
        return hold(MLPRegressor(*shared, jnp.zeros(k), jnp.ones(k)))
    return hold(MLPClassifier(*shared, output, labels=Labels.given(classes, max(k, 2))))
