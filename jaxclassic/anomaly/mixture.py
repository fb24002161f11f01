"""A mixture of Gaussians by EM, in the coordinates that the single Gaussian whitens."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base.pytree import pytree
from jaxclassic._base.status import RUNNING, flag
from jaxclassic._data.rows import Block, Rows
from jaxclassic._exec.loop import OneStart
from jaxclassic._linalg.cholesky import inverse_factor
from jaxclassic.anomaly.density import Density
from jaxclassic.anomaly.folds import Folds
from jaxclassic.anomaly.gaussian import Fitted

# Each component is given a few rows with this share of the overall variance, so none can collapse.
_PRIOR_VARIANCE = 0.01


class Mixture(NamedTuple):
    """Where EM stands."""

    single: Fitted
    fold: Int[Array, ""]  # the one that is left out
    density: Density  # of the whitened rows
    spreads: Array
    cost: Float[Array, ""]  # infinite before the first step
    objective: Float[Array, ""]
    status: Int[Array, ""]

    def fitted(self) -> Fitted:
        """In the columns' own coordinates."""
        single, inner, spreads = self.single, self.density, self.spreads
        base, means, whitening = single.density, inner.means, inner.whitening
        if single.ties is not None:
            back = single.spreads[0] @ base.whitening[0].T
            means, whitening = means @ back.T, whitening @ base.whitening[0]
            spreads = back @ spreads @ back.T
        heights = inner.log_heights + base.log_heights
        density = base._replace(means=means, whitening=whitening, log_heights=heights)
        return single._replace(density=density, spreads=spreads)


@pytree
class Em(OneStart):
    """A start is a single Gaussian, the fold that it left out, and a seed for each component."""

    tol: Float[Array, ""]
    folds: Folds | None  # None if every start uses all the rows
    kept: Bool[Array, " m"] | None  # false for the rows that were set aside

    def init(self, rows: Rows, start: tuple[Fitted, Array, Array]) -> Mixture:
        single, fold, seeds = start
        base, (components, d) = single.density, seeds.shape
        # Narrow components make the first step give each row to its nearest seed.
        unit = jnp.ones(d) if single.ties is None else single.spreads[0] @ base.whitening[0].T
        narrow = 10 * jnp.repeat(unit[None], components, 0)
        density = base._replace(
            means=base.white(seeds)[0], whitening=narrow, log_heights=jnp.zeros(components)
        )
        unknown, running = jnp.full((), jnp.inf), flag(False, 0, RUNNING)
        return Mixture(single, fold, density, narrow, unknown, jnp.zeros(()), running)

    def step(self, rows: Rows, state: Mixture) -> Mixture:
        rows = rows.keeping(self.kept)
        rows = rows if self.folds is None else self.folds.without(rows, state.fold)
        base, density, full = state.single.density, state.density, state.single.ties is not None
        white, weight = rows.through(lambda X: base.white(base.standard(X))[0]), rows.total_weight()

        def of_block(block: Block) -> tuple[Array, Array, Array, Array]:
            each = density.by_component(block.X)
            total = jax.nn.logsumexp(each, 0)
            responsibilities = jnp.exp(each - total[None]) * block.weight[None]
            residuals = block.X[None] - density.means[:, None]
            weighted = responsibilities[..., None] * residuals
            second = weighted.mT @ residuals if full else (weighted * residuals).sum(1)
            return (block.weight * total).sum(), responsibilities.sum(1), weighted.sum(1), second

        likelihood, mass, first, second = white.sum(of_block, width=3 * density.means.size)
        move, strict = first / jnp.maximum(mass, 1e-10)[:, None], state.single.strict[None]
        extra, free = rows.n_features + 2.0 if full else 3.0, 1 - strict
        count = (mass + extra)[:, None]
        diagonal = free * extra * _PRIOR_VARIANCE / count + strict
        if full:
            scatter = (second - first[..., None] * move[:, None]) * (free.T * free)[None]
            spreads = scatter / count[..., None] + jax.vmap(jnp.diag)(diagonal)
            whitening = jax.vmap(inverse_factor)(spreads).mT
            sharpness = jnp.diagonal(whitening, axis1=1, axis2=2)
        else:
            spreads = free * (second - first * move) / count + diagonal
            whitening = sharpness = lax.rsqrt(spreads)
        heights = jnp.log((mass + 1e-10) / weight) + jnp.log(sharpness).sum(1)
        density = density._replace(
            means=density.means + move, whitening=whitening, log_heights=heights
        )
        cost = -likelihood / weight
        status = flag(jnp.abs(state.cost - cost) > self.tol, RUNNING)
        return Mixture(state.single, state.fold, density, spreads, cost, cost, status)
