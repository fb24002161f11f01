"""A network before training: its sizes, its scaling, and its random weights."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
from jaxtyping import Array

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import compiled
from jaxclassic._base import random
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, static
from jaxclassic._data import settings
from jaxclassic._data.origin import Origin
from jaxclassic._data.rows import Rows
from jaxclassic._linalg import moments
from jaxclassic.mlp.model import Layer, MLPClassifier, MLPRegressor, Network

# A column that is nearly always one value would be huge whenever it is not.
_MAX_SCALED_RANGE = 20


@pytree
class Design:
    sizes: tuple[int, ...] = static()
    activation: str = static()
    output: str = static()
    raw_origins: (
        tuple[Origin | None, Origin | None] | None
    )  # of X and of y, given only for scale=False

    def untrained(self, rows: Rows, key: Array) -> tuple[Network, tuple[Layer, ...]]:
        """The model without its layers, and the layers to start from."""
        stats = moments.column_statistics(rows)
        first, *rest = random_layers(key, self.sizes, self.activation)
        # A column that training never varied must not sway a prediction when it does.
        first = first._replace(weights=jnp.where(stats.constant[:, None], 0, first.weights))
        shared = ((), *self._input_scaling(rows, stats), self.activation)
        if self.output == "linear":
            return MLPRegressor(*shared, *self._target_scaling(rows)), (first, *rest)
        return MLPClassifier(*shared, output=self.output), (first, *rest)

    def _input_scaling(self, rows: Rows, stats: moments.ColumnStatistics) -> tuple[Array, Array]:
        if self.raw_origins is not None:
            return _unscaled(self.raw_origins[0])
        least = (stats.high - stats.low) / _MAX_SCALED_RANGE
        return stats.mean, jnp.maximum(moments.deviations(rows, stats), least)

    def _target_scaling(self, rows: Rows) -> tuple[Array, Array]:
        if self.raw_origins is not None:
            return _unscaled(self.raw_origins[1])
        targets = dataclasses.replace(rows, X=rows.y)
        stats = moments.column_statistics(targets)
        return stats.mean, jnp.where(stats.constant, epsilon(), moments.deviations(targets, stats))


def _unscaled(origin: Origin | None) -> tuple[Array, Array]:
    assert origin is not None
    return -origin.minus(None), jnp.ones_like(origin.fine)


def layer_sizes(inputs: int, hidden: int | Sequence[int], outputs: int) -> tuple[int, ...]:
    units = hidden if isinstance(hidden, Iterable) else (hidden,)
    sizes = (inputs, *(settings.count("hidden", size) for size in units), outputs)
    what = f"A network of {count_weights(sizes):,} weights"
    hardware.require_memory(24 * count_weights(sizes), what, "Use smaller layers.")
    return sizes


def count_weights(sizes: tuple[int, ...]) -> int:
    return sum((a + 1) * b for a, b in itertools.pairwise(sizes))


@compiled("sizes", "activation")
def random_layers(key: Array, sizes: tuple[int, ...], activation: str) -> tuple[Layer, ...]:
    """Small random weights (Glorot and Bengio 2010). From zeros, the units would stay alike."""

    def layer(index: int, inputs: int, outputs: int) -> Layer:
        limit = (6 / (inputs + outputs)) ** 0.5 * (2 if activation == "sigmoid" else 1)
        draws = random.uniform(key, -2 - index, jnp.arange((inputs + 1) * outputs))
        values = limit * (2 * draws.reshape(-1, outputs) - 1)
        return Layer(values[:-1], values[-1])

    return tuple(map(layer, itertools.count(), sizes, sizes[1:]))
