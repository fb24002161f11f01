"""The covariance of a fit's parameters: the inverse Hessian, and each row's influence on it."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclassic._backend.stages import compiled
from jaxclassic._data.rows import Block, Rows
from jaxclassic._linalg import moments
from jaxclassic._linalg.preconditioning import Affine, Conditioning, from_covariance, measure
from jaxclassic._linalg.whitening import repaired
from jaxclassic.glm.uncertainty import inverse_hessian

Kind = Literal["classical", "robust", "clustered"]

_WHOLE_LEVERAGE = 1e-3  # a row whose leverage is this near to 1 is fitted exactly, whatever it is


class Sandwich(NamedTuple):
    """In n directions in which the Hessian is the identity."""

    steps: Affine  # a change in the parameters for each
    gradient: Float[Array, " n"]
    pull: Float[Array, " n"]  # the penalties' part of it
    # For "robust", the sum of the rows' outer products. For "clustered", each row's own gradient.
    meat: Array | None
    unmeasured: Float[Array, "n n"] | None  # the same for the rows whose noise cannot be seen
    resolved: Bool[Array, ""]


@compiled("kind")
def sandwich_of(
    rows: Rows, make_problem: Any, at: Affine, l1: Any, l2: Any, kind: Kind
) -> tuple[Sandwich, Conditioning]:
    """And what the rows' curvature says of the columns."""
    problem, factor, gradient, found = inverse_hessian(
        rows, functools.partial(make_problem, l1=l1, l2=l2), at
    )
    steps, m = jax.vmap(problem.step, 1)(factor), problem.weight

    def influences(block: Block) -> tuple[Array, Array, Array]:
        """Of one copy of each row: its gradient, its leverage, and the change in its scores."""
        single, scores = block._replace(weight=m * (block.weight > 0)), at.scores(block.X)
        change = jax.vmap(lambda step: step.scores(block.X), out_axes=2)(steps)
        lengths, u = jnp.square(change).sum(2).T, problem.couplings(single, scores)
        leverage = (problem.curvatures(single, scores) * lengths).sum(1)
        if u is not None:  # its mean over a softmax's free scores
            shared = jnp.square((u.T[:, :, None] * change).sum(0)).sum(1)
            leverage = (leverage + (u * u * lengths).sum(1) - shared) / (len(scores) - 1)
        slopes = problem.score_gradients(single, scores)
        return (slopes[:, :, None] * change).sum(0), leverage, change[0]

    def outer_products(block: Block) -> tuple[Array, Array]:
        own, leverage, change = influences(block)
        whole = leverage > 1 - _WHOLE_LEVERAGE
        weight = jnp.where(whole, 0, block.weight / jnp.square(1 - leverage))
        unit = change / jnp.linalg.norm(change, axis=1, keepdims=True).clip(1e-30)
        return moments.gram(own, weight), moments.gram(unit, 1.0 * whole)

    meat, unmeasured, width = None, None, len(at.intercept) * len(factor)
    if kind == "robust":
        meat, unmeasured = rows.sum(outer_products, width=width)
    elif kind == "clustered":
        meat = rows.map(lambda block: influences(block)[0] * block.weight[:, None], width=width)
    pull = problem.penalty_derivatives(jnp.zeros_like(gradient))[0]
    gradient, pull = m * gradient @ factor, m * pull @ factor
    return Sandwich(steps, gradient, pull, meat, unmeasured, found.resolved.all()), found


@compiled()
def conditioning_of(rows: Rows) -> Conditioning:
    """What the columns alone identify, with no penalty to settle the rest."""
    zero = jnp.zeros(())
    measured = repaired(rows, measure(rows, zero, most_whitened=rows.n_features))
    return from_covariance(measured, jnp.zeros(1), zero)[1]
