"""Starting centres: greedy k-means++ (Arthur and Vassilvitskii 2007), or random rows."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._core import hardware, random
from jaxclassic._core.distances import squared_distances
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
    return _draw(rows, key, jnp.arange(restarts), k)


def plus_plus(
    rows: Rows, key: Array, restarts: int, k: int, wanted: Any
) -> Float[Array, "restarts k d"]:
    """The first `wanted` of k centres for each restart. A group of restarts shares each pass."""
    budget = max(8 * hardware.block_cells(), rows.size * rows.n_features // 2)
    groups = jnp.arange(restarts).reshape(-1, hardware.lanes_at_once(restarts, rows.size, budget))
    seeds = lax.map(lambda lanes: _plus_plus(rows, key, lanes, k, wanted), groups)
    return seeds.reshape(restarts, k, rows.n_features)


def _draw(rows: Rows, key: Array, lanes: Int[Array, " lanes"], n: int) -> Array:
    def of_block(block: Block) -> Leaders:
        score = random.race(block.weight[None], key, lanes[:, None], 0, block.number[None])
        return Leaders.of(score, block.X, n)

    return rows.fold(of_block, Leaders.merge, width=len(lanes)).points()


def _plus_plus(rows: Rows, key: Array, lanes: Int[Array, " lanes"], k: int, wanted: Any) -> Array:
    trials, d = 2 + int(math.log(k)), rows.n_features

    def add_center(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        centers, closest = carry

        def draw(block: Block) -> tuple[Array, Leaders]:
            closest = jnp.minimum(block.notes, squared_distances(block.X, centers[:, index - 1]))
            pull = (closest * block.weight[:, None]).T
            score = random.race(pull, key, lanes[:, None], index, block.number[None])
            return closest, Leaders.of(score, block.X, trials)

        closest, leaders = rows.noting(closest).map_and_fold(draw, Leaders.merge, width=len(lanes))
        # When every row is on a centre there is nothing to draw, and a centre is repeated.
        candidates = jnp.where(leaders.score[:, :1, None] > 0, leaders.points(), centers[:, :1])

        def potential(block: Block) -> Array:
            squared = squared_distances(block.X, candidates.reshape(-1, d))
            return block.weight @ jnp.minimum(squared, jnp.repeat(block.notes, trials, 1))

        potentials = rows.noting(closest).sum(potential, width=len(lanes) * trials)
        best = jax.vmap(first_lowest)(potentials.reshape(-1, trials))
        return centers.at[:, index].set(candidates[jnp.arange(len(lanes)), best]), closest

    centers = jnp.repeat(_draw(rows, key, lanes, 1), k, 1)
    closest = rows.varying(jnp.full((rows.size, len(lanes)), jnp.inf, centers.dtype))
    return lax.fori_loop(1, wanted, add_center, (centers, closest))[0]


def first_lowest(values: Float[Array, " n"]) -> Int[Array, ""]:
    """The first that is lowest to within rounding, so that the order of a sum picks nothing."""
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    return jnp.argmax(values <= values.min() * (1 + 16 * jnp.finfo(values.dtype).eps))
