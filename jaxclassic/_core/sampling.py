"""Drawing rows, and finding the rows that score highest."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._core import random
from jaxclassic._core.rows import Block, Rows


class Leaders(NamedTuple):
    """The rows with the highest scores, best first. Lanes may lead."""

    score: Float[Array, "*lanes n"]
    X: Float[Array, "*lanes n d"]

    @staticmethod
    def of(score: Float[Array, "*lanes rows"], X: Float[Array, "rows d"], n: int) -> "Leaders":
        missing = max(0, n - len(X))
        score = jnp.pad(score, [(0, 0)] * (score.ndim - 1) + [(0, missing)])
        best, places = lax.top_k(score, n)
        return Leaders(best, jnp.take(X, places, 0, mode="clip"))

    def merge(self, other: "Leaders") -> "Leaders":
        best, places = lax.top_k(
            jnp.concatenate([self.score, other.score], -1), self.score.shape[-1]
        )
        both = jnp.concatenate([self.X, other.X], -2)
        return Leaders(best, jnp.take_along_axis(both, places[..., None], -2))

    def points(self) -> Float[Array, "*lanes n d"]:
        """The rows, with the best in place of any that scored 0, as padding does."""
        return jnp.where(self.score[..., None] > 0, self.X, self.X[..., :1, :])


def random_rows(rows: Rows, key: Array, restarts: int, k: int) -> Float[Array, "restarts k d"]:
    """k different rows for each restart, drawn in proportion to their weights."""
    return draw_rows(rows, key, jnp.arange(restarts), k)


def draw_rows(rows: Rows, key: Array, lanes: Int[Array, " lanes"], n: int) -> Array:
    def of_block(block: Block) -> Leaders:
        score = random.race(block.weight[None], key, lanes[:, None], 0, block.number[None])
        return Leaders.of(score, block.X, n)

    return rows.fold(of_block, Leaders.merge, width=len(lanes)).points()
