"""A sample of a stream's rows, of fixed size. It is the same however the rows are batched.

The rows are dealt to its slots in turn. Each slot keeps one of its rows, drawn in proportion to
their weights, so the first rows are all kept and a periodic stream is sampled at every phase.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._base import random
from jaxclassic._base.pytree import stored_as
from jaxclassic._data.padding import pad_rows
from jaxclassic.online import two_float


@stored_as("Reservoir")
class Reservoir(NamedTuple):
    rows: Float[Array, "slots 2 d"]  # each as the sum of two floats
    weight: Float[Array, " slots"]  # of all the rows dealt to a slot, as of the last of them
    turn: Float[Array, " 2"]  # the next slot, and how many times all have been dealt to

    @staticmethod
    def empty(size: int, d: int) -> "Reservoir":
        return Reservoir(jnp.zeros((size, 2, d)), jnp.zeros(size), jnp.zeros(2))

    def merged(self, X: Float[Array, "parts n d"], weight: Array, log_kept: Array) -> "Reservoir":
        """With a batch of rows. The work follows their number, and not that of the slots."""
        size, rows = len(self.weight), jnp.pad(X, ((0, 2 - len(X)), (0, 0), (0, 0))).swapaxes(0, 1)

        def deal(old: Reservoir, part: tuple[Array, Array]) -> tuple[Reservoir, None]:
            (rows, weight), (start, rounds) = part, old.turn.astype(jnp.int32)
            dealt = start + jnp.cumsum(weight > 0, dtype=jnp.int32)
            passed, slot = jnp.divmod(dealt - 1, size)
            total = old.weight[slot] * jnp.exp(size * log_kept) + weight
            drawn = random.uniform(None, rounds + passed, slot) * total < weight
            passed, start = jnp.divmod(dealt[-1], size)
            return Reservoir(
                old.rows.at[jnp.where(drawn, slot, size)].set(rows, mode="drop"),
                old.weight.at[jnp.where(weight > 0, slot, size)].set(total, mode="drop"),
                jnp.stack([start, (rounds + passed) % 2**24]).astype(old.turn.dtype),
            ), None

        if len(weight) <= size:
            return deal(self, (rows, weight))[0]
        count = -(-len(weight) // size)
        rows, weight = (pad_rows(part, count * size) for part in (rows, weight))
        parts = rows.reshape(count, size, 2, -1), weight.reshape(count, -1)
        return lax.scan(deal, self, parts)[0]

    def ages(self) -> Float[Array, " slots"]:
        """How many rows have arrived since each slot was last dealt one."""
        size = len(self.weight)
        return (self.turn[0] - 1 - jnp.arange(size)) % size

    def measured_from(self, point: two_float.TwoFloat) -> Float[Array, "slots d"]:
        return jnp.where(
            self.weight[:, None] > 0, two_float.minus(self.rows.swapaxes(0, 1), point), 0
        )
