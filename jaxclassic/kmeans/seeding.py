"""Starting centres: greedy k-means++ (Arthur and Vassilvitskii 2007)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base import random
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sources import Source
from jaxclassic._linalg.distances import squared_distances
from jaxclassic._linalg.sampling import TopK, draw_rows


def plus_plus(
    rows: Rows, key: Array, restarts: int, k: int, wanted: Any
) -> Float[Array, "restarts k d"]:
    """The first `wanted` of k centres for each restart. A group of restarts shares each pass."""
    budget = max(8 * hardware.block_cells(), 0 if isinstance(rows.X, Source) else rows.cells // 2)
    groups = jnp.arange(restarts).reshape(-1, hardware.group_size(restarts, rows.size, budget))
    seeds = lax.map(lambda group: _plus_plus(rows, key, group, k, wanted), groups)
    return seeds.reshape(restarts, k, rows.n_features)


def _plus_plus(
    rows: Rows, key: Array, restarts: Int[Array, " restarts"], k: int, wanted: Any
) -> Array:
    trials, d = 2 + int(math.log(k)), rows.n_features

    def add_center(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        centers, closest = carry

        def draw(block: Block) -> tuple[Array, TopK]:
            closest = jnp.minimum(block.per_row, squared_distances(block.X, centers[:, index - 1]))
            pull = (closest * block.weight[:, None]).T
            score = random.sampling_keys(pull, key, restarts[:, None], index, block.number[None])
            return closest, TopK.of(score, block.X, trials)

        closest, top = rows.with_per_row(closest).map_and_fold(
            draw, TopK.merge, width=len(restarts)
        )
        # When every row is on a centre there is nothing to draw, and a centre is repeated.
        candidates = jnp.where(top.score[:, :1, None] > 0, top.points(), centers[:, :1])

        def potential(block: Block) -> Array:
            squared = squared_distances(block.X, candidates.reshape(-1, d))
            return block.weight @ jnp.minimum(squared, jnp.repeat(block.per_row, trials, 1))

        potentials = rows.with_per_row(closest).sum(potential, width=len(restarts) * trials)
        best = jax.vmap(first_lowest)(potentials.reshape(-1, trials))
        return centers.at[:, index].set(candidates[jnp.arange(len(restarts)), best]), closest

    centers = jnp.repeat(draw_rows(rows, key, restarts, 1), k, 1)
    closest = rows.varying(jnp.full((rows.size, len(restarts)), jnp.inf, centers.dtype))
    return lax.fori_loop(1, wanted, add_center, (centers, closest))[0]


def first_lowest(values: Float[Array, " n"]) -> Int[Array, ""]:
    """The first that is lowest to within rounding, so that the order of a sum picks nothing."""
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    return jnp.argmax(values <= values.min() * (1 + 16 * jnp.finfo(values.dtype).eps))
