"""Starting centres: greedy k-means++ (Arthur and Vassilvitskii 2007)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._core import hardware, random
from jaxclassic._core.distances import squared_distances
from jaxclassic._core.rows import Block, Rows
from jaxclassic._core.sampling import Leaders, draw_rows
from jaxclassic._core.sources import Source


def plus_plus(
    rows: Rows, key: Array, restarts: int, k: int, wanted: Any
) -> Float[Array, "restarts k d"]:
    """The first `wanted` of k centres for each restart. A group of restarts shares each pass."""
    budget = max(8 * hardware.block_cells(), 0 if isinstance(rows.X, Source) else rows.cells // 2)
    groups = jnp.arange(restarts).reshape(-1, hardware.lanes_at_once(restarts, rows.size, budget))
    seeds = lax.map(lambda lanes: _plus_plus(rows, key, lanes, k, wanted), groups)
    return seeds.reshape(restarts, k, rows.n_features)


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

    centers = jnp.repeat(draw_rows(rows, key, lanes, 1), k, 1)
    closest = rows.varying(jnp.full((rows.size, len(lanes)), jnp.inf, centers.dtype))
    return lax.fori_loop(1, wanted, add_center, (centers, closest))[0]


def first_lowest(values: Float[Array, " n"]) -> Int[Array, ""]:
    """The first that is lowest to within rounding, so that the order of a sum picks nothing."""
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    return jnp.argmax(values <= values.min() * (1 + 16 * jnp.finfo(values.dtype).eps))
