"""Probabilities from margins: Platt's (1999) sigmoids, coupled over the pairs of classes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from jaxclassic._backend.stages import compiled
from jaxclassic._base import random
from jaxclassic._data.rows import Rows
from jaxclassic._linalg.costs import binary_costs

N_FOLDS = 5
_NEWTON_STEPS = 25
_LEAST_PROBABILITY = 1e-7


@compiled("n_classes")
def draw_folds(rows: Rows, n_classes: int) -> Int[Array, " m"]:
    """Each class is dealt out in a random order. Its only row is in no fold, and gets -1."""
    label = jnp.where(rows.weight > 0, rows.y, n_classes)
    order = jnp.lexsort((random.uniform(None, rows.numbers()), label))
    fold = jnp.zeros(rows.size, jnp.int32).at[order].set(jnp.arange(rows.size, dtype=jnp.int32))
    return jnp.where(jnp.bincount(label, length=n_classes + 1)[label] > 1, fold % N_FOLDS, -1)


def fit_sigmoids(
    rows: Rows, scores: Float[Array, "m p"], signs: Float[Array, "p classes"]
) -> Float[Array, "p 2"]:
    """The slope and the bias that turn each classifier's held-out scores into log odds."""
    return lax.map(lambda each: _sigmoid(rows, each[0], each[1][rows.y]), (scores.T, signs))


def _sigmoid(rows: Rows, scores: Array, y: Array) -> Float[Array, " 2"]:
    weight = rows.weight * jnp.abs(y)
    sizes = rows.across_devices(jnp.stack([weight @ (y > 0), weight @ (y < 0)]))
    counts = rows.across_devices(jnp.stack([((weight > 0) & (y == s)).sum() for s in (1, -1)]))
    # Targets short of 0 and 1 keep the slope finite where the scores separate the classes.
    target = jnp.where(y > 0, (counts[0] + 1) / (counts[0] + 2), 1 / (counts[1] + 2))
    unit = rows.across_devices(weight @ jnp.abs(scores)) / sizes.sum()
    unit = jnp.where(unit > 0, unit, 1)

    def cost(params: Array) -> Array:
        z = params[0] * scores / unit + params[1]
        return weight @ (target * binary_costs(z, True) + (1 - target) * binary_costs(z, False))

    def step(_: Array, params: Array) -> Array:
        own = rows.varying(params)
        g, H = rows.across_devices((jax.grad(cost)(own), jax.hessian(cost)(own)))
        (a, b), (_, c) = H + 1e-5 * jnp.trace(H) * jnp.eye(2)
        direction = jnp.stack([b * g[1] - c * g[0], b * g[0] - a * g[1]]) / (a * c - b * b)
        trials = params[None] + jnp.array([0, 1, 0.5, 0.2, 0.03])[:, None] * direction[None]
        costs = rows.across_devices(jax.vmap(cost)(rows.varying(trials)))
        return jnp.where(jnp.isfinite(costs).all(), trials[costs.argmin()], params)

    prior = jnp.stack([jnp.full_like(unit, 1e-3), jnp.log((sizes[0] + 1e-30) / (sizes[1] + 1e-30))])
    found = lax.fori_loop(0, _NEWTON_STEPS, step, prior)
    # Scores that say nothing can seem to point the wrong way, since each fold lacks its own rows.
    found = jnp.where(found[0] > prior[0], found, prior)
    return found.at[0].divide(unit)


def coupled(log_odds: Float[Array, "n p"], signs: NDArray[np.int8]) -> Float[Array, "n classes"]:
    """The probabilities that agree best with those of each pair (Wu, Lin and Weng 2004)."""
    k, second, first = signs.shape[1], signs.argmax(1), signs.argmin(1)
    wins = jnp.zeros((k, k, len(log_odds)), log_odds.dtype)
    wins = wins.at[second, first].set(jax.nn.sigmoid(log_odds.T))
    wins = wins.at[first, second].set(jax.nn.sigmoid(-log_odds.T))
    Q = jnp.eye(k)[:, :, None] * jnp.square(wins).sum(0)[None] - wins * wins.swapaxes(0, 1)
    # They are in proportion to the solution of (Q + 1) p = 1, which needs no pivoting.
    system = jnp.pad(Q + 1, ((0, 0), (0, 1), (0, 0)), constant_values=1)
    solution = lax.fori_loop(0, k, functools.partial(_eliminated, k), system)[:, k].T
    solution = jnp.maximum(solution, _LEAST_PROBABILITY)
    return solution / solution.sum(1, keepdims=True)


def _eliminated(k: int, j: Array, system: Float[Array, "k k+1 n"]) -> Array:
    row = system[j] / system[j, j][None]
    return jnp.where(
        (jnp.arange(k) == j)[:, None, None], row[None], system - system[:, j, None] * row[None]
    )
