"""A mixture of Gaussians over standardised rows. Usually it has one component."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclassic._base.pytree import stored_as

# The deviation that is allowed about an exact relation, as a share of the columns' own.
RELATION_SPREAD = 1e-3
# A constant column has no deviation to measure by, so any change counts as this many.
_CHANGED_CONSTANT = 1e4


def standardised(X: Float[Array, "n d"], centre: Array, scale: Array, change: Array) -> Array:
    """Each column in its own deviations. A constant one moves by its `change`, or not at all."""
    Z = (X - centre[None]) / scale[None]
    changed = jnp.where(jnp.abs(Z) <= 1, 0, jnp.sign(Z) * change[None])
    return jnp.where(change[None] > 0.5, changed, Z)


@stored_as("Density")
class Density(NamedTuple):
    centre: Float[Array, " d"]  # from the origin
    scale: Float[Array, " d"]  # for a constant column, the least change that is not rounding
    constant: Float[Array, " d"]  # 1 or 0
    means: Float[Array, "c d"]
    whitening: Float[Array, "c d *d"]  # W with WᵀW the inverse covariance, or its diagonal
    log_heights: Float[Array, " c"]  # each component's log density at its mean, with its share

    def standard(self, X: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return standardised(X, self.centre, self.scale, (self.constant > 0.5) * _CHANGED_CONSTANT)

    def white(self, Z: Float[Array, "n d"]) -> Float[Array, "c n d"]:
        residuals = Z[None] - self.means[:, None]
        return (
            residuals * self.whitening[:, None]
            if self.whitening.ndim == 2
            else residuals @ self.whitening.mT
        )

    def by_component(self, Z: Float[Array, "n d"]) -> Float[Array, "c n"]:
        return self.log_heights[:, None] - jnp.square(self.white(Z)).sum(2) / 2

    def log_density(self, X: Float[Array, "n d"]) -> Float[Array, " n"]:
        each = self.by_component(self.standard(X))
        value = each[0] if len(each) == 1 else jax.nn.logsumexp(each, 0)
        # A row so far out that it overflows has no density at all.
        overflow = jnp.isnan(value) & ~jnp.isnan(X.sum(1) + self.log_heights.sum())
        return jnp.where(overflow, -jnp.inf, value)

    def contributions(self, X: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """Each feature's part of the squared distance from the likeliest component."""
        Z = self.standard(X)
        residuals, white = Z[None] - self.means[:, None], self.white(Z)
        size = jnp.maximum(jnp.abs(residuals).max(2, keepdims=True), 1e-20)
        gradient = (
            white * self.whitening[:, None] if self.whitening.ndim == 2 else white @ self.whitening
        )
        parts = (residuals / size * (gradient / size))[
            self.by_component(Z).argmax(0), jnp.arange(len(X))
        ]
        parts = jnp.maximum(parts, 0) + 1e-30  # a feature that makes the row less strange gets none
        return parts / parts.sum(1, keepdims=True)
