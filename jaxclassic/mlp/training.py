"""The fits: the host boundary, random starting weights, and the plan that the driver runs."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar, TypedDict, Unpack

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclassic._core import driver, hardware, implicit, loop, moments, processes, random, settings
from jaxclassic._core.boundary import Data, read_rows
from jaxclassic._core.checkpoints import Place
from jaxclassic._core.class_weights import ClassWeights, read_class_weights
from jaxclassic._core.devices import Devices
from jaxclassic._core.labels import find_classes
from jaxclassic._core.origin import Origin
from jaxclassic._core.precision import MATMUL_PRECISION, Precision, compiled, epsilon
from jaxclassic._core.pytree import pytree, static, take
from jaxclassic._core.rows import Block, Rows
from jaxclassic._core.targets import read_targets
from jaxclassic.mlp.model import ACTIVATIONS, Layer, MLPClassifier, MLPRegressor, Network, penalty
from jaxclassic.optimize.choosing import Batching, choose_method
from jaxclassic.optimize.problem import Layout, TreeProblem, flatten
from jaxclassic.optimize.stochastic import Stochastic, hold_out

# A column that is nearly always one value would be huge whenever it is not.
_MAX_SCALED_RANGE = 20


@processes.together
def fit_classifier(
    X: Any,
    y: Any,
    *,
    output: str = "softmax",
    n_classes: int | None = None,
    class_weight: Any = None,
    sample_weight: Any = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
    **options: Unpack["Options"],
) -> MLPClassifier:
    """Train a network on labels. `jax.vmap` over `key` trains an ensemble.

    Args:
        output: "softmax", or "sigmoid" for the course's independent outputs.
        n_classes: needed if `y` is traced; its labels are then 0 to `n_classes - 1`.
        class_weight: "balanced", or a weight for each class, by label or in order.
        hidden: the units in each hidden layer, (100,) by default.
        activation: "relu" (the default), "tanh" or "sigmoid".
        l2: the penalty, 0.01 by default.
        solver: "sgd" for mini-batches (the default), or "lbfgs", which suits small data.
        scale: False trains on the raw columns and targets, as the textbook does.
        optimizer, learning_rate, epochs, batch_size, window: as in `optimize.minimize`.
            By default, Adam at 0.001 until the cost levels off.
        early_stopping: the share of the rows to hold out. Training ends when their cost stops
            falling, with the weights that gave the lowest.

    >>> import jaxclassic as jc
    >>> X, xnor = [[0, 0], [0, 1], [1, 0], [1, 1]], [1, 0, 0, 1]
    >>> jc.mlp.fit_classifier(X, xnor, hidden=(8,)).predict(X).tolist()
    [1, 0, 0, 1]
    """
    settings.choice("output", output, ("softmax", "sigmoid"))
    data = read_rows(X, sample_weight, devices=devices, axis_name=axis_name)
    data, labels = find_classes(y, data, n_classes)
    outputs = len(labels) if len(labels) > 2 else 1
    model = _train(data, outputs, output, read_class_weights(class_weight, labels), None, **options)
    return driver.with_fields(model, labels=labels)


@processes.together
def fit_regressor(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
    **options: Unpack["Options"],
) -> MLPRegressor:
    """Train a network on one numeric target or several. The keywords are `fit_classifier`'s."""
    data = read_rows(X, sample_weight, devices=devices, axis_name=axis_name)
    data, target_origin = read_targets(y, data)
    model = _train(data, data.rows.y.shape[1], "linear", None, target_origin, **options)
    return driver.with_fields(model, target_origin=target_origin)


class Options(TypedDict, total=False):
    """The keywords that both fits take."""

    hidden: int | Sequence[int]
    activation: str
    l2: settings.Scalar
    solver: str
    scale: bool
    optimizer: Any
    learning_rate: Any
    epochs: int | None
    batch_size: int | None
    early_stopping: settings.Scalar | None
    window: int
    key: settings.Key
    max_iter: int | None
    tol: settings.Scalar | None
    precision: Precision
    record: bool
    progress: bool
    checkpoint: Place


def _train(
    data: Data,
    outputs: int,
    output: str,
    class_weights: ClassWeights | None,
    target_origin: Origin | None,
    *,
    hidden: int | Sequence[int] = (100,),
    activation: str = "relu",
    l2: settings.Scalar = 0.01,
    solver: str = "sgd",
    scale: bool = True,
    optimizer: Any = None,
    learning_rate: Any = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    early_stopping: settings.Scalar | None = None,
    window: int = 1000,
    key: settings.Key = 0,
    max_iter: int | None = None,
    tol: settings.Scalar | None = None,
    precision: Precision = "full",
    record: bool = False,
    progress: bool = False,
    checkpoint: Place = None,
) -> Any:
    settings.choice("solver", solver, ("sgd", "lbfgs", "gd"))
    sizes = layer_sizes(data.rows.n_features, hidden, outputs)
    n_params = _n_params(sizes)
    share = None
    if early_stopping is not None and early_stopping is not False:
        given = 0.1 if early_stopping is True else early_stopping
        share = settings.number("early_stopping", given, high=1, strict=True)
    if solver != "sgd":
        tol, max_iter = 1e-3 if tol is None else tol, 10_000 if max_iter is None else max_iter
    batching = Batching(optimizer, epochs, batch_size, window, key, share is not None)
    method, max_iter = choose_method(solver, data, n_params, max_iter, tol, learning_rate, batching)
    plan = _Plan(
        method, settings.number("l2", l2), settings.random_key(key), share, class_weights,
        None if scale else (data.origin, target_origin), sizes,
        settings.choice("activation", activation, ACTIVATIONS), output,
        max_iter=max_iter, record=record,
        precision=settings.choice("precision", precision, MATMUL_PRECISION),
    )  # fmt: skip
    return driver.iterate(plan, data, progress, checkpoint)


@pytree
class _Problem(TreeProblem):
    template: Network  # the model, without its layers
    l2: Float[Array, ""]
    raw: bool = static()

    well_scaled: ClassVar[bool] = True
    smooth: ClassVar[bool] = False

    def model(self, layers: tuple[Layer, ...]) -> Network:
        return dataclasses.replace(self.template, layers=layers)

    def costs(self, params: tuple[Layer, ...], block: Block) -> Array:
        return self.model(params)._costs(block)

    def penalty(self, params: tuple[Layer, ...]) -> Array:
        return penalty(params, self.l2, self.weight)

    def notable_fall(self, first: Array) -> Array:
        # On raw columns the first cost may be mostly an offset, which is learnt at once.
        return jnp.minimum(first, 1) if self.raw else first

    def negligible(self) -> float:
        return 0.1


@pytree
class _Plan(loop.Plan):
    method: Any
    l2: Float[Array, ""]
    key: Array
    held_out: Float[Array, ""] | None
    class_weights: ClassWeights | None
    raw_origins: Any  # of X and of y, given only for scale=False
    sizes: tuple[int, ...] = static()
    activation: str = static()
    output: str = static()

    def reading(self, rows: Rows) -> Rows:
        rows = rows if self.class_weights is None else self.class_weights.apply(rows)
        return rows if self.held_out is None else hold_out(rows, self.held_out, self.key)

    def prepare(self, rows: Rows) -> tuple[Any, Any]:
        frame = moments.frame(rows)
        scale = jnp.maximum(
            moments.deviations(rows, frame), (frame.high - frame.low) / _MAX_SCALED_RANGE
        )
        raw = [(-at.minus(None), jnp.ones_like(at.fine)) for at in self.raw_origins or () if at]
        centre, scale = raw[0] if raw else (frame.mean, scale)
        shared = ((), centre, scale, self.activation)
        if self.output == "linear":
            targets = dataclasses.replace(rows, X=rows.y)
            range_ = moments.frame(targets)
            spread = jnp.where(range_.constant, epsilon(), moments.deviations(targets, range_))
            template: Network = MLPRegressor(*shared, *(raw[1] if raw else (range_.mean, spread)))
        else:
            template = MLPClassifier(*shared, output=self.output)
        layers = random_layers(self.key, self.sizes, self.activation)
        # A column that training never varied must not sway a prediction when it does.
        first = layers[0]._replace(weights=jnp.where(frame.constant[:, None], 0, layers[0].weights))
        layers = (first, *layers[1:])
        problem = _Problem(frame.weight, Layout.of(layers), template, self.l2, bool(raw))
        theta = layers if isinstance(self.method, Stochastic) else flatten(layers)
        return self.method, take((problem, theta), None)

    def finish(self, rows: Rows, solver: Any, runs: loop.Run) -> Network:
        run = take(runs, 0)
        problem, info = run.state.problem, run.info(solver.detail)
        if self.record:
            info = dataclasses.replace(info, padded_path=jax.vmap(problem.model)(info.padded_path))
        model = dataclasses.replace(problem.model(problem.params(run.state.theta)), info=info)
        return implicit.no_derivative(
            model, (rows, self), "A network's fit, which has no unique optimum,"
        )


def layer_sizes(inputs: int, hidden: int | Sequence[int], outputs: int) -> tuple[int, ...]:
    units = hidden if isinstance(hidden, Iterable) else (hidden,)
    sizes = (inputs, *(settings.count("hidden", size) for size in units), outputs)
    what = f"A network of {_n_params(sizes):,} weights"
    hardware.require_memory(24 * _n_params(sizes), what, "Use smaller layers.")
    return sizes


def _n_params(sizes: tuple[int, ...]) -> int:
    return sum((a + 1) * b for a, b in itertools.pairwise(sizes))


@compiled("sizes", "activation")
def random_layers(key: Array, sizes: tuple[int, ...], activation: str) -> tuple[Layer, ...]:
    """Small random weights (Glorot and Bengio 2010). From zeros, the units would stay alike."""

    def layer(index: int, inputs: int, outputs: int) -> Layer:
        reach = (6 / (inputs + outputs)) ** 0.5 * (2 if activation == "sigmoid" else 1)
        draws = random.uniform(key, -2 - index, jnp.arange((inputs + 1) * outputs))
        values = reach * (2 * draws.reshape(-1, outputs) - 1)
        return Layer(values[:-1], values[-1])

    return tuple(map(layer, itertools.count(), sizes, sizes[1:]))
