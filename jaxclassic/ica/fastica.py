"""FastICA's fixed-point iteration, which rotates whitened rows until they are least Gaussian."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base.pytree import all_finite, pytree, select, static
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data.rows import Block, Rows
from jaxclassic._exec.loop import OneStart
from jaxclassic._linalg import factorisations, far_values
from jaxclassic.ica.contrasts import CONTRASTS, asymmetry, distances, noise_variance, odd_scale

# A source must stand this many standard errors from a Gaussian. Rotating noise to look as far from
# one as it can reaches about 3, and more among many directions.
SIGNIFICANT = 4.0
_DAMPED_AFTER = 30  # iterations, after which the full step may be going round in a cycle
_ROWS_PER_PARAMETER, _FEWEST_SAMPLED = 64, 2**14
_LEAST_RATIO = 8  # of all the rows to the sample's


class State(NamedTuple):
    rotation: Float[Array, "k k"]
    blend: Float[Array, "2 k"]  # each source's shares of the contrast and of the odd term
    non_gaussian: Bool[Array, " k"]  # whether each source is clearly not Gaussian
    n_iter: Int[Array, ""]
    n_turns: Int[Array, ""]  # off a saddle point. They are limited, since one may lead back
    objective: Float[Array, ""]
    status: Int[Array, ""]


@pytree
class FastIca(OneStart):
    kept: Bool[Array, " m"] | None
    mean: Float[Array, " d"]
    whitening: Float[Array, "k d"]
    dewhitening: Float[Array, "d k"]
    rank: Int[Array, ""]
    tol: Float[Array, ""]
    contrast: str = static()

    def init(self, rows: Rows, start: Array) -> State:
        status, zero = flag(self.rank < len(start), Status.FEW_SOURCES, RUNNING), jnp.int32(0)
        blend = jnp.zeros((2, len(start))).at[0].set(1)
        state = State(orthogonal(start), blend, start[0] > 1, zero, zero, jnp.zeros(()), status)
        size = max(_FEWEST_SAMPLED, _ROWS_PER_PARAMETER * start.size)
        if rows.size < _LEAST_RATIO * size or not hardware.tuning().scalar_loops:
            return state
        # From a sample's own sources, all the rows need only a step or two. An accelerator would
        # spend longer waiting on the sample's small steps.
        sample = far_values.sample_of(rows.keeping(self.kept), size)
        near = lax.while_loop(
            lambda own: (own.status == RUNNING) & (own.n_iter < _DAMPED_AFTER),
            lambda own: self._step(sample, own),
            state,
        )
        return select(
            all_finite(near), state._replace(rotation=near.rotation, blend=near.blend), state
        )

    def step(self, rows: Rows, state: State) -> State:
        return self._step(rows.keeping(self.kept), state)

    def _step(self, rows: Rows, state: State) -> State:
        G, old = CONTRASTS[self.contrast], state.rotation

        def of_block(block: Block, unmixing: Array, even: Array, odd: Array) -> tuple[Array, ...]:
            centred, weight = block.X - self.mean[None], block.weight[None]
            S = unmixing @ centred.T
            slope = jax.grad(lambda S: (even[:, None] * G(S) + odd[:, None] * asymmetry(S)).sum())
            g, curvature = jax.jvp(slope, (S,), (jnp.ones_like(S),))
            g, curvature = weight * g, weight * curvature
            terms = jnp.stack([(weight * term(S)).sum(1) for term in (G, asymmetry)])
            return g @ centred, curvature.sum(1), terms, curvature @ (S * S).T

        even, odd = state.blend[0], state.blend[1] * odd_scale(self.contrast)
        sums = rows.sum(of_block, old @ self.whitening, even, odd, width=3 * len(old))
        gradient, curvature, means, bending = jax.tree.map(
            lambda total: total / rows.total_weight(), sums
        )
        gradient = gradient @ self.whitening.T
        step = gradient - curvature[:, None] * old
        step *= jnp.sign((step * old).sum(1, keepdims=True))
        new = orthogonal(step)
        new = orthogonal(new + (state.n_iter > _DAMPED_AFTER) * old)
        distance = distances(self.contrast, means)
        negentropy = jnp.square(distance).sum(0)
        critical = (SIGNIFICANT**2 + len(old)) * noise_variance(G)
        non_gaussian = negentropy * rows.count() > critical
        # Gaussian sources never settle, and early on every mixture may still look Gaussian.
        counted = non_gaussian | (state.n_iter < _DAMPED_AFTER)
        change = jnp.where(counted, jnp.square(new - old).sum(1) / 2, 0).max()
        # The iteration can rest where two sources are mixed equally (Tichavský et al. 2006).
        gain = jnp.sign((distance * state.blend).sum(0))[:, None] * (
            bending - (gradient * old).sum(1)[:, None]
        )
        gain = jnp.where(non_gaussian[:, None] & non_gaussian[None], jnp.triu(gain + gain.T, 1), 0)
        at_saddle = (change <= self.tol) & (gain.max() > 0) & (state.n_turns < len(old))
        new = jnp.where(at_saddle, _unmixed(new, gain), new)
        status = flag((change <= self.tol) & ~at_saddle, Status.CONVERGED, RUNNING)
        counts = state.n_iter + 1, state.n_turns + at_saddle
        blend = distance * lax.rsqrt(negentropy + 1e-30)[None]
        return State(new, blend, non_gaussian, *counts, -negentropy.sum(), status)

    def group_size(self, rows: Rows, n_starts: int) -> int:
        return hardware.group_size(n_starts, 4 * rows.block_size(0) * len(self.whitening))


def _unmixed(rotation: Array, gain: Float[Array, "k k"]) -> Array:
    """With the pair of the greatest `gain` replaced by its sum and its difference."""
    pair = jnp.stack(jnp.unravel_index(gain.argmax(), gain.shape))
    return rotation.at[pair].set(jnp.array([[1.0, 1.0], [1.0, -1.0]]) / 2**0.5 @ rotation[pair])


def orthogonal(matrix: Array) -> Array:
    """The nearest rotation."""
    left, _, right = factorisations.svd(matrix)
    return left @ right
