"""Starting centres: greedy k-means++ (Arthur and Vassilvitskii 2007)."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base import random
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import repair
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sources import Source
from jaxclassic._data.sparse import Sparse, squared_lengths
from jaxclassic._linalg.distances import EXPANSION_ROUNDINGS, FEW_FEATURES, squared_distances
from jaxclassic._linalg.sampling import TopK, draw_rows


def plus_plus(
    rows: Rows, key: Array, restarts: int, k: int, wanted: Array | int
) -> Float[Array, "restarts k d"]:
    """The first `wanted` of k centres for each restart. A group of restarts shares each pass."""
    budget = max(8 * hardware.block_cells(), 0 if isinstance(rows.X, Source) else rows.cells // 2)
    each = rows.size + 4 * k * rows.n_features * isinstance(rows.X, Sparse)
    groups = jnp.arange(restarts).reshape(-1, hardware.group_size(restarts, each, budget))
    seeds = lax.map(lambda group: _plus_plus(rows, key, group, k, wanted), groups)
    return seeds.reshape(restarts, k, rows.n_features)


def _plus_plus(
    rows: Rows, key: Array, restarts: Int[Array, " restarts"], k: int, wanted: Array | int
) -> Array:
    trials = 2 + int(math.log(k))

    def add_center(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        centers, closest = carry

        def draw(block: Block) -> tuple[tuple[Array, Array], TopK]:
            closest = jnp.minimum(block.per_row, _distances(block.X, centers[:, index - 1]))
            potential = (closest * block.weight[:, None]).T
            score = random.sampling_keys(
                potential, key, restarts[:, None], index, block.number[None]
            )
            return (closest, squared_lengths(block.X)), TopK.of(score, block.X, trials)

        (closest, lengths), top = rows.with_per_row(closest).map_and_fold(
            draw, TopK.merge, width=len(restarts)
        )
        # When every row is on a centre there is nothing to draw, and a centre is repeated.
        candidates = jnp.where(top.score[:, :1, None] > 0, top.points(), centers[:, :1])
        potentials = rows.with_per_row((closest, lengths)).sum(
            _potentials, candidates, width=len(restarts) * trials
        )
        best = jax.vmap(first_lowest)(potentials.reshape(-1, trials))
        return centers.at[:, index].set(candidates[jnp.arange(len(restarts)), best]), closest

    centers = jnp.repeat(draw_rows(rows, key, restarts, 1), k, 1)
    closest = rows.varying(jnp.full((rows.size, len(restarts)), jnp.inf, centers.dtype))
    return lax.fori_loop(1, wanted, add_center, (centers, closest))[0]


def _distances(X: Array | Sparse, points: Array) -> Float[Array, "n points"]:
    """An accelerator takes differences to a few points in one kernel, and then need not wait."""
    if hardware.tuning().scalar_loops or isinstance(X, Sparse):
        return squared_distances(X, points, spared=len(points))  # each point is one of the rows
    return jnp.square(X[:, None] - points[None]).sum(2)


def _potentials(block: Block, candidates: Float[Array, "restarts trials d"]) -> Array:
    """The block's inertia if each candidate were added. A CPU wants the rows on the last axis."""
    (closest, lengths), points = block.per_row, candidates.reshape(-1, candidates.shape[2])

    def inertia(squared: Float[Array, "points n"]) -> Array:
        each = jnp.clip(squared.reshape(*candidates.shape[:2], -1), 0, closest.T[:, None])
        return each.reshape(squared.shape) @ block.weight

    def exactly(_: Array | None = None) -> Array:
        return inertia(_distances(block.X, points).T)

    sparse = isinstance(block.X, Sparse)
    if sparse or points.shape[1] <= FEW_FEATURES or not hardware.tuning().scalar_loops:
        return exactly()
    rough = inertia(jnp.square(points).sum(1)[:, None] + lengths[None] - 2 * (points @ block.X.T))
    error = 2 * EXPANSION_ROUNDINGS * epsilon() * (block.weight @ lengths)
    return repair(~(error <= epsilon() ** 0.5 * rough.min()), exactly, rough)


def first_lowest(values: Float[Array, " n"]) -> Int[Array, ""]:
    """The first that is lowest to within rounding, so that the order of a sum picks nothing."""
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    return jnp.argmax(values <= values.min() * (1 + 16 * jnp.finfo(values.dtype).eps))
