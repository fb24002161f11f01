"""The many small random choices behind one picture, from a single draw."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxclassic._base import random


class Dice:
    """Each call takes fresh numbers from a pool. A split for each would compile for minutes."""

    def __init__(self, key: Array, size: int = 64) -> None:
        draws = random.uniform(key, jnp.arange(size))
        self._pool, self._used = jax.lax.optimization_barrier(draws), 0

    def uniform(self, low: float = 0, high: float = 1, shape: tuple[int, ...] = ()) -> Array:
        start, self._used = self._used, self._used + math.prod(shape)
        return low + (high - low) * self._pool[start : self._used].reshape(shape)

    def chance(self, probability: float, shape: tuple[int, ...] = ()) -> Array:
        return self.uniform(shape=shape) < probability

    def factor(self, low: float, high: float) -> Array:
        """Uniform in the logarithm."""
        return jnp.exp(self.uniform(math.log(low), math.log(high)))

    def mostly_small(self, limit: float, shape: tuple[int, ...] = ()) -> Array:
        """Between -limit and limit, and half the time within an eighth of that."""
        return limit * self.uniform(-1, 1, shape) ** 3

    def index(self, count: int, shape: tuple[int, ...] = ()) -> Array:
        return jnp.minimum(self.uniform(0, count, shape).astype(jnp.int32), count - 1)
