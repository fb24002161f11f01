"""Learning by gradient steps on each batch, on columns scaled by their running moments."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, select, static, stored_as
from jaxclassic._base.status import Status, flag
from jaxclassic._data import settings
from jaxclassic._data.labels import Labels, distinct, read_labels
from jaxclassic._data.sparse import Sparse
from jaxclassic._data.tables import Columns, count_axes
from jaxclassic._linalg.costs import class_costs, probabilities, ridge_penalty, squared_costs
from jaxclassic.mlp.model import Layer, forward
from jaxclassic.online import two_float
from jaxclassic.online.batch import Batch, Examples, SparseRows, read_batch
from jaxclassic.online.running import Moments
from jaxclassic.online.state import State, advance
from jaxclassic.optimize import batch_update
from jaxclassic.optimize.choosing import read_optimizer
from jaxclassic.optimize.stochastic import first_rate

# Every label that will be seen, or their number.
Classes = ArrayLike | Collection[int] | Collection[str]

# These are kept by name, so that a state that uses one can be saved.
_NAMED = {name: getattr(optax, name) for name in ("adam", "adamw", "adagrad", "rmsprop", "sgd")}
# A column that has hardly varied yet would be huge when it does.
_MAX_SCALED_RANGE = 10
_ROUNDING = 2.0**-46  # of a value that is kept as two float32s
_STEP_ROWS, _MOST_STEPS = 256, 256  # one step would learn little from a far larger batch
_FAR = 50  # times the range of a column's other values
_LEAST_ROWS = 16  # to know that range by


@stored_as("SettlingRate")
class SettlingRate(NamedTuple):
    """Quick at first, and never so slow that it stops following a change."""

    size: Float[Array, ""]

    def __call__(self, t: Array) -> Array:
        return self.size * jnp.maximum(0.3 * jax.lax.rsqrt(1 + t / 10), 0.01)


@pytree
class Descent(State):
    """Layers that read standardised rows, and predict classes or standardised targets."""

    layers: tuple[Layer, ...]
    memory: tuple[Array, ...]  # the leaves of the optimiser's state
    inputs: Moments
    targets: Moments | None
    rate: Any  # a `settings.Rate`, which mypy cannot see that a `SettlingRate` is
    l2: Float[Array, ""]
    cost: Float[Array, ""]  # of the last batch, before learning from it
    optimizer: settings.Optimizer | str = static()
    labels: Labels | None = static()
    activation: str = static()

    @classmethod
    def _start(
        cls, layers: tuple[Layer, ...], labels: Labels | None, columns: Columns,
        l2: settings.Scalar, optimizer: settings.Optimizer, learning_rate: settings.Rate | None,
        activation: str = "relu",
    ) -> Self:  # fmt: skip
        optimizer, rate = read_optimizer(optimizer, learning_rate)
        d, outputs = len(layers[0].weights), len(layers[-1].bias)
        state = cls(
            layers, (), Moments.empty(d), None if labels else Moments.empty(outputs),
            SettlingRate(jnp.asarray((d + 1) ** -0.5, float)) if rate is None else rate,
            settings.number("l2", l2), jnp.zeros(()),
            next((name for name, known in _NAMED.items() if known is optimizer), optimizer),
            labels, activation, columns=columns,
        )  # fmt: skip
        memory = tuple(jax.tree.leaves(state._optimizer().init(layers)))
        return jax.tree.map(jnp.asarray, dataclasses.replace(state, memory=memory))

    def after(self, X: Examples, y: ArrayLike, sample_weight: ArrayLike | None) -> Self:
        """Learn from some rows, as the module's `update` does.

        Args:
            X: a batch of rows, or one example.
            y: their labels or targets.
            sample_weight: a weight for each row, or None.

        Returns:
            The next state.

        Raises:
            InputError: if the batch has a missing value or the wrong columns.
        """
        d, outputs = self.inputs.unit.shape[-1], self.layers[-1].bias.shape[-1]
        batch = read_batch(
            X, sample_weight, d, self.columns, y, self.labels or outputs, sparse=True
        )
        return advance(self, batch)

    def _penalty(self, layers: tuple[Layer, ...]) -> Array:
        """That of the batch fit, on the weights in the user's units."""
        weights = layers[0].weights * inverse(self.inputs)[:, None]
        return ridge_penalty(weights, self.l2, self.inputs.weight[0])

    def _learn(self, batch: Batch, weight: Array) -> tuple[Self, Array]:
        count = (weight > 0).sum()
        enough = self.seen[0] + count >= _LEAST_ROWS
        X = _winsorised(batch.X, weight, self.inputs, enough)
        y = batch.y if self.targets is None else _winsorised(batch.y, weight, self.targets, enough)
        inputs = self.inputs.merged(X, weight)
        targets = self.targets and self.targets.merged(y, weight)
        state = dataclasses.replace(self, inputs=inputs, targets=targets)
        Z = _standardised(X, inputs, weight)
        y = y if targets is None else _standardised(y, targets, weight)
        mean_weight = inputs.weight[0] / (self.seen[0] + count)
        n_steps = len(weight) // hardware.halved(
            len(weight), max(_STEP_ROWS, len(weight) // _MOST_STEPS)
        )
        if n_steps == 1 or not isinstance(self.rate, SettlingRate):
            state = state._stepped(Z, y, weight, mean_weight)
            return state, flag(state.cost > 1e8, Status.DIVERGED)

        def interleaved(rows: Array) -> Array:
            """Each step takes rows from all through the batch, which may be sorted."""
            return rows.reshape(-1, n_steps, *rows.shape[1:]).swapaxes(0, 1)

        def step(state: Self, part: tuple[Array, Array, Array]) -> tuple[Self, None]:
            number, y, weight = part
            own = mixed.block(number * len(y), weight) if isinstance(Z, Sparse) else mixed[number]
            return select(weight.any(), state._stepped(own, y, weight, mean_weight), state), None

        order = interleaved(jnp.arange(len(weight))).ravel()
        mixed: Any = Z.in_order(order) if isinstance(Z, Sparse) else interleaved(Z)
        parts = jnp.arange(n_steps, dtype=jnp.int32), interleaved(y), interleaved(weight)
        before = weight @ state._costs(self.layers, Z, y)[0] / weight.sum()
        state = dataclasses.replace(jax.lax.scan(step, state, parts)[0], cost=before)
        return state, flag(before > 1e8, Status.DIVERGED)

    def _costs(self, layers: tuple[Layer, ...], Z: Array, y: Array) -> tuple[Array, Array]:
        """Each row's cost, and its outputs."""
        outputs = forward(layers, self.activation, Z)
        if self.targets is None:
            return class_costs(outputs, y, softmax=True), outputs
        return squared_costs(outputs.T, y), outputs

    def _stepped(self, Z: Array, y: Array, weight: Array, mean_weight: Array) -> Self:
        # Against the mean weight so far, or one example's weight would cancel.
        counts, n_rows = weight / mean_weight, (weight > 0).sum()

        def cost(layers: tuple[Layer, ...]) -> tuple[Array, tuple[Array, Array]]:
            costs, outputs = self._costs(layers, Z, y)
            mean_cost = (weight * costs).sum() / weight.sum()
            return (counts * costs).sum() / n_rows + self._penalty(layers), (mean_cost, outputs)

        optimizer = self._optimizer()
        memory = jax.tree.unflatten(jax.tree.structure(optimizer.init(self.layers)), self.memory)
        layers, memory, extra = batch_update(cost, self.layers, optimizer, memory)
        before, outputs = extra
        if self.targets is None and isinstance(self.rate, SettlingRate):
            # The rate is small because the weights' steps add up. The bias has only its own.
            old, new = self.layers[-1].bias, layers[-1].bias
            catch_up = weight.sum() / self.inputs.weight[0] * _prior_shift(outputs, y, counts)
            bias = old + (new - old) * (Z.shape[1] + 1) ** 0.5 + catch_up
            layers = (*layers[:-1], layers[-1]._replace(bias=bias))
        return dataclasses.replace(
            self, layers=layers, memory=tuple(jax.tree.leaves(memory)), cost=before
        )

    def _optimizer(self) -> optax.GradientTransformation:
        if isinstance(self.rate, SettlingRate):
            # Adam would take a full step along a gradient that is only rounding, as the first is.
            return optax.adam(self.rate, eps=1e-3)
        factory = _NAMED[self.optimizer] if isinstance(self.optimizer, str) else self.optimizer
        return factory(self.rate)

    def _detail(self) -> settings.Scalar:
        return first_rate(self.rate)

    def _affine(self, target_scale: Array) -> tuple[Array, Array]:
        """One layer's weights and intercept in the user's units, without an axis for one output."""
        ((weights, intercept),) = self.layers
        weights = weights * inverse(self.inputs)[:, None] * target_scale[None]
        intercept = intercept * target_scale
        return (weights[:, 0], intercept[0]) if len(intercept) == 1 else (weights, intercept)


def scale(moments: Moments) -> Float[Array, " d"]:
    """What a column is divided by, or 0 if it has never varied."""
    deviations = moments.deviations()
    varies = deviations > _ROUNDING * jnp.abs(moments.mean[0])
    return jnp.where(varies, jnp.maximum(deviations, moments.unit / _MAX_SCALED_RANGE), 0)


def inverse(moments: Moments) -> Float[Array, " d"]:
    return jnp.where(scale(moments) > 0, 1 / scale(moments), 0)


def _standardised(X: Array | SparseRows, moments: Moments, weight: Array) -> Any:
    if isinstance(X, SparseRows):
        return X.minus(moments.mean) * inverse(moments)[None]
    return jnp.where(
        weight[:, None] > 0, two_float.minus(X, moments.mean) * inverse(moments)[None], 0
    )


def _winsorised(X: Any, weight: Array, past: Moments, enough: Array) -> Any:
    """The batch, with a lone far value clipped, or it would set its column's scale for good.

    Each one widens the range, so far values that keep coming are soon taken as they are.
    """
    sparse = isinstance(X, SparseRows)
    values, mean = (X.rows.values, X.step_to(past.mean)) if sparse else (X[0], past.mean[0])
    for_each = X.rows.of_column if sparse else lambda vector: vector[None]

    def edge(sign: int) -> Array:
        second = _second_highest(
            X.rows.with_values(sign * values) if sparse else sign * values, weight
        )
        before = jnp.where(past.weight[0] > 0, sign * mean + past.unit, -jnp.inf)
        return sign * jnp.maximum(second, before)

    low, high = edge(-1), edge(1)
    varies = enough & ((high - low > 4 * past.unit) | (past.deviations() > 0))
    width = high - low + 4 * epsilon() * jnp.abs(high)
    far = (values > for_each(high + _FAR * width)) | (values < for_each(low - _FAR * width))
    far &= for_each(varies)
    clipped = jnp.clip(values, for_each(low - width), for_each(high + width))
    if sparse:
        return X._replace(rows=X.rows.with_values(jnp.where(far, clipped, values)))
    return jnp.where(far[None], jnp.zeros_like(X).at[0].set(clipped), X)


def _second_highest(X: Array | Sparse, weight: Array) -> Float[Array, " d"]:
    if isinstance(X, Sparse):
        top = X.ranges(weight > 0)[1]
        at_top = X.values == X.of_column(top)
        others = X.with_values(jnp.where(at_top, 0, X.values)).ranges(weight > 0)[1]
        return jnp.where(X.with_values(at_top).counts(weight > 0) > 1, top, others)
    own = jnp.where(weight[:, None] > 0, X, -jnp.inf)
    top = own.max(0)
    others = jnp.where(own == top[None], -jnp.inf, own).max(0)
    return jnp.where((own == top[None]).sum(0) > 1, top, others)


def _prior_shift(scores: Float[Array, "n k"], y: Array, counts: Array) -> Float[Array, " k"]:
    """The change in the biases that brings the predicted counts of the classes to those seen."""
    predicted = probabilities(scores, softmax=True)
    seen = y[:, None] == jnp.arange(predicted.shape[1])[None]
    shift = jnp.log((counts @ seen + 0.5) / (counts @ predicted + 0.5))
    return jnp.diff(shift) if scores.shape[1] == 1 else shift - shift.mean()


def zero_layer(inputs: int, outputs: int) -> tuple[Layer]:
    return (Layer(jnp.zeros((inputs, outputs)), jnp.zeros(outputs)),)


def read_classes(classes: object) -> tuple[Labels, int]:
    """The labels in the batch fit's order, and the outputs that score them."""
    given: Any = list(classes) if isinstance(classes, set | frozenset) else classes
    if not count_axes(given, "classes"):
        given = np.arange(settings.count("classes", given, low=2))
    labels = Labels.of(distinct(read_labels(given, None, "classes"))[0])
    if len(labels) < 2:
        raise InputError(f"classes must list all that will be seen, and has only {labels.values}.")
    return labels, len(labels) if len(labels) > 2 else 1
