"""The covariance of a fit's parameters: the inverse Hessian, and each row's influence on it."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxclassic._backend.stages import compiled
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.settings import Scalar
from jaxclassic._linalg import moments
from jaxclassic._linalg.preconditioning import Affine, Conditioning, from_covariance, measure
from jaxclassic._linalg.whitening import repaired
from jaxclassic.glm.problem import GlmProblem
from jaxclassic.glm.uncertainty import inverse_hessian

Kind = Literal["classical", "robust", "clustered"]

_FULL_LEVERAGE = 1e-3  # a row whose leverage is this near to 1 is fitted exactly, whatever it is


class Sandwich(NamedTuple):
    """The covariance's parts, in n directions in which the Hessian is the identity."""

    steps: Affine  # a change in the parameters for each
    gradient: Float[Array, " n"]
    penalty_gradient: Float[Array, " n"]
    # For "robust", the sum of the rows' outer products. For "clustered", each row's own gradient.
    meat: Array | None
    exact_fits: (
        Float[Array, "n n"] | None
    )  # the same for the rows of leverage 1, which have no residual
    resolved: Bool[Array, ""]


@compiled("kind")
def sandwich_of(
    rows: Rows,
    make_problem: Callable[..., GlmProblem],
    at: Affine,
    l1: Scalar,
    l2: Scalar,
    kind: Kind,
) -> tuple[Sandwich, Conditioning]:
    """The sandwich at the fit, and the conditioning of the columns under its Hessian."""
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
        gradients = problem.score_gradients(single, scores)
        return (gradients[:, :, None] * change).sum(0), leverage, change[0]

    def outer_products(block: Block) -> tuple[Array, Array]:
        own, leverage, change = influences(block)
        exact = leverage > 1 - _FULL_LEVERAGE
        weight = jnp.where(exact, 0, block.weight / jnp.square(1 - leverage))
        unit = change / jnp.linalg.norm(change, axis=1, keepdims=True).clip(1e-30)
        return moments.gram(own, weight), moments.gram(unit, 1.0 * exact)

    meat, exact_fits, width = None, None, len(at.intercept) * len(factor)
    if kind == "robust":
        meat, exact_fits = rows.sum(outer_products, width=width)
    elif kind == "clustered":
        meat = rows.map(lambda block: influences(block)[0] * block.weight[:, None], width=width)
    penalty_gradient = problem.penalty_derivatives(jnp.zeros_like(gradient))[0]
    gradient, penalty_gradient = m * gradient @ factor, m * penalty_gradient @ factor
    return Sandwich(
        steps, gradient, penalty_gradient, meat, exact_fits, found.resolved.all()
    ), found


@compiled()
def conditioning_of(rows: Rows) -> Conditioning:
    """What the columns alone identify, with no penalty to settle the rest."""
    zero = jnp.zeros(())
    measured = repaired(rows, measure(rows, zero, most_whitened=rows.n_features))
    return from_covariance(measured, jnp.zeros(1), zero)[1]
