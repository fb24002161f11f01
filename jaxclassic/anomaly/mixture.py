"""A mixture of Gaussians by EM, in the coordinates that the single Gaussian whitens."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._core.cholesky import inverse_factor
from jaxclassic._core.pytree import take
from jaxclassic._core.rows import Block, Rows
from jaxclassic.anomaly.density import Density
from jaxclassic.anomaly.gaussian import Fitted
from jaxclassic.kmeans.seeding import plus_plus

_RESTARTS = 3
# Each component is given a few rows with this share of the overall variance, so none can collapse.
_PRIOR_VARIANCE = 0.01


class _Em(NamedTuple):
    density: Density  # of the whitened rows
    spreads: Array
    cost: Float[Array, ""]
    gain: Float[Array, ""]
    turns: Int[Array, ""]


def fit_mixture(
    rows: Rows, single: Fitted, components: int, key: Array, tol: Array, max_iter: int
) -> tuple[Fitted, Array, Array]:
    """The mixture, its iterations, and whether they ended before `max_iter`."""
    base, d, full = single.density, rows.n_features, single.ties is not None
    white, weight = rows.through(lambda X: base.white(base.standard(X))[0]), rows.total_weight()
    extra, free = d + 2.0 if full else 3.0, 1 - single.strict

    def step(state: _Em) -> _Em:
        def of_block(block: Block) -> Any:
            each = state.density.by_component(block.X)
            total = jax.nn.logsumexp(each, 0)
            owned, offsets = (
                jnp.exp(each - total[None]) * block.weight[None],
                block.X[None] - state.density.means[:, None],
            )
            weighted = owned[..., None] * offsets
            second = weighted.mT @ offsets if full else (weighted * offsets).sum(1)
            return (block.weight * total).sum(), owned.sum(1), weighted.sum(1), second

        likelihood, mass, first, second = white.sum(of_block, width=3 * components * d)
        move = first / jnp.maximum(mass, 1e-10)[:, None]
        prior, count = extra * _PRIOR_VARIANCE, mass + extra
        if full:
            spreads = (
                (second - first[..., None] * move[:, None])
                * jnp.outer(free, free)[None]
                / count[:, None, None]
            )
            spreads += (free[None] * prior / count[:, None] + single.strict[None])[
                :, None
            ] * jnp.eye(d)[None]
            whitening = jax.vmap(inverse_factor)(spreads).mT
            sharpness = jnp.diagonal(whitening, axis1=1, axis2=2)
        else:
            spreads = (
                free[None] * (second - first * move + prior) / count[:, None] + single.strict[None]
            )
            whitening = sharpness = lax.rsqrt(spreads)
        heights = jnp.log((mass + 1e-10) / weight) + jnp.log(sharpness).sum(1)
        density = state.density._replace(
            means=state.density.means + move, whitening=whitening, log_heights=heights
        )
        cost = -likelihood / weight
        return _Em(density, spreads, cost, jnp.abs(state.cost - cost), state.turns + 1)

    def run(seeds: Array) -> _Em:
        # Narrow components make the first step give each row to its nearest seed.
        narrow = 10 * jnp.repeat(
            (single.spreads[0] @ base.whitening[0].T if full else jnp.ones(d))[None], components, 0
        )
        start = base._replace(
            means=base.white(seeds)[0], whitening=narrow, log_heights=jnp.zeros(components)
        )
        unknown = jnp.full((), jnp.inf)
        return lax.while_loop(
            lambda s: (s.gain > tol) & (s.turns < max_iter),
            step,
            _Em(start, narrow, unknown, unknown, jnp.int32(0)),
        )

    runs = lax.map(
        run, plus_plus(rows.through(base.standard), key, _RESTARTS, components, components)
    )
    best = take(runs, runs.cost.argmin())
    inner, outer = best.density, base.whitening[0]
    if full:
        back = single.spreads[0] @ outer.T
        means, whitening, spreads = (
            inner.means @ back.T,
            inner.whitening @ outer,
            back @ best.spreads @ back.T,
        )
    else:
        means, whitening, spreads = inner.means, inner.whitening, best.spreads
    density = base._replace(
        means=means, whitening=whitening, log_heights=inner.log_heights + base.log_heights
    )
    return single._replace(density=density, spreads=spreads), best.turns, ~(best.gain > tol)
