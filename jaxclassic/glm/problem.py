"""The problem of any linear model: a cost of each row's scores, plus its penalties."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, NotRequired, Self, TypedDict

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base.precision import epsilon, full_precision
from jaxclassic._base.pytree import pytree, static, take
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sources import Mapped, Source
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec import batching
from jaxclassic._linalg import implicit
from jaxclassic._linalg.costs import lasso_penalty, ridge_penalty
from jaxclassic._linalg.preconditioning import (
    MAX_WHITENED_FEATURES,
    Affine,
    Conditioning,
    Preconditioner,
    from_covariance,
    measure,
    plain_coordinates,
)
from jaxclassic._linalg.whitening import repaired
from jaxclassic.optimize.problem import LocalPreconditioner, Problem, Vector

Scores = Float[Array, "k n"]

_SHORT_SUM = 1024  # rows
MAX_CURVATURE_CELLS = 2**25  # in the preconditioners of all the outputs


class Columns(NamedTuple):
    """What the first preconditioner showed of the columns, to judge the solver's end by."""

    extent: Float[Array, " d"]  # from the lowest value to the highest
    resolved: Bool[Array, ""]
    rank: Int[Array, ""]


class SharedFields(TypedDict):
    """What a plan gives to the problem of any family."""

    weight: Float[Array, ""]
    preconditioner: Preconditioner
    l2: Float[Array, ""]
    l1: NotRequired[Float[Array, ""] | None]
    measured: Columns | None


@pytree
class GlmProblem(Problem):
    """θ moves in a preconditioner's coordinates. A family gives `row_costs`."""

    preconditioner: Preconditioner
    l2: Float[Array, ""]
    _: dataclasses.KW_ONLY
    measured: Columns | None = None
    plain: bool = static(default=False)  # θ is `params.flat()`, and is not centred
    l1: Float[Array, ""] | None = None  # only `ProximalNewton` minimises with one
    support: Bool[Array, "k d"] | None = None  # the weights that a step may move, if not all

    well_scaled: ClassVar[bool] = True
    quadratic: ClassVar[bool] = False
    fits_exactly: ClassVar[bool] = True  # whether finite weights can have a cost of 0
    has_scale: ClassVar[bool] = False  # whether the cost has a scale that follows the residuals

    def row_costs(self, scores: Float[Array, "k n"], y: Array) -> Float[Array, " n"]:
        raise NotImplementedError

    def costs_at(self, block: Block, scores: Scores) -> Float[Array, " n"]:
        return self.row_costs(scores, block.y)

    def share_of_cost(self, block: Block, scores: Scores) -> Float[Array, ""]:
        return (block.weight / self.weight * self.costs_at(block, scores)).sum()

    def score_gradients(self, block: Block, scores: Scores) -> Scores:
        """The objective's derivative in each row's scores."""
        return jax.grad(self.share_of_cost, 1)(block, scores)

    def curvatures(self, block: Block, scores: Scores) -> Float[Array, " n k"]:
        """Each row's weight in each output's block of the Hessian, or in all if they are alike.

        This default is for outputs whose costs are apart.
        """
        gradients = functools.partial(self.score_gradients, block)
        return jax.jvp(gradients, (scores,), (jnp.ones_like(scores),))[1].T

    def couplings(self, block: Block, scores: Scores) -> Float[Array, "n k"] | None:
        """u, if a row's Hessian in its scores is -u uᵀ off the diagonal."""
        return None

    def curvatures_at(self, rows: Rows, params: Affine) -> Float[Array, "m k"]:
        def of_block(block: Block, params: Affine) -> Array:
            return self.curvatures(block, params.scores(block.X))

        return rows.map(of_block, params, width=self.width())

    def cost_scale(self, objective: Array, first: Array) -> Array:
        """The cost that `ProximalNewton`'s tolerance is a share of."""
        return jnp.maximum(jnp.abs(objective), self.negligible())

    def step_curvatures(self, rows: Rows, scores: Any) -> Float[Array, "m 1"]:
        """For a cost that `has_scale`, the curvatures that make good steps."""
        raise NotImplementedError

    def with_first_scale(self, rows: Rows, scores: Any) -> Self:
        """Such a cost at the start of a fit."""
        raise NotImplementedError

    def with_next_scale(
        self, rows: Rows, before: Any, scores: Any, gain: Array
    ) -> tuple[Self, Bool[Array, ""]]:
        """The same after a step that gained so much, and whether the scale has settled."""
        raise NotImplementedError

    def at_optimum_of_scale(self, rows: Rows, theta: Vector) -> Self:
        """With the scale as a differentiable function of θ and the rows."""
        return self

    def rescalable(self, rows: Rows) -> Self:
        """The same problem, with `rescaled` on offer if the family has it."""
        return self

    def on_sample(self, sample: Rows) -> Self:
        """The problem whose objective on `sample` estimates this one's on all the rows."""
        share = jnp.maximum(sample.total_weight() / self.weight, 1e-12)
        return dataclasses.replace(self, weight=share * self.weight, l2=share * self.l2)

    def separable(self, rows: Rows, theta: Vector, last_step: Vector | None) -> Bool[Array, ""]:
        """Whether, with no penalty, the cost falls for ever in some direction."""
        return jnp.zeros_like(theta[0], bool)

    def recession_directions(self, rows: Rows, theta: Vector, last_step: Vector | None) -> Array:
        """The directions to test for that: Newton's step, and the flat part of θ."""
        if last_step is not None:
            return last_step[None]
        gradient, times = jax.linearize(lambda t: self.value_and_gradient(rows, t)[1], theta)
        solve = jax.vmap(lambda b: implicit.conjugate_gradient(times, b, 1e-5, 100)[0])
        return jnp.stack([0 * theta, theta]) - solve(jnp.stack([gradient, times(theta)]))

    def step(self, theta: Vector) -> Affine:
        """The change in the model that θ stands for."""
        step = self.preconditioner.step(theta)
        if self.support is not None:
            step = step._replace(weights=jnp.where(self.support, step.weights, 0))
        return step if self.plain else self.centred(step)

    def centred(self, params: Affine, shares: Float[Array, "k d"] | None = None) -> Affine:
        """Less any part that changes no cost. A weight with a larger share is changed less."""
        return params

    def params(self, theta: Vector) -> Affine:
        return jax.tree.map(jnp.add, self.preconditioner.anchor, self.step(theta))

    def costs(self, params: Affine, block: Block) -> Array:
        return self.costs_at(block, params.scores(block.X))

    def cost_and_gradient(self, rows: Rows, params: Affine) -> tuple[Array, Affine]:
        """With one output, by short sums that are the same whether or not the rows are one block.

        One long product would add in order and lose digits, and would run on one core.
        """
        size = rows.block_size(1)
        if self.width() > 1 or size == rows.size or isinstance(rows.X, Sparse) or not rows.fits(1):
            return super().cost_and_gradient(rows, params)
        length = hardware.halved(size, _SHORT_SUM)

        def terms(block: Block, params: Affine) -> tuple[Array, Array, Array]:
            scores = params.scores(block.X)
            costs, gradients = self.costs_at(block, scores), self.score_gradients(block, scores)[0]
            parts = gradients.reshape(-1, length), block.X.reshape(-1, length, rows.n_features)
            return block.weight / self.weight * costs, jnp.einsum("bn,bnd->bd", *parts), gradients

        # Fused with the products, the last sum would add in another order.
        found = lax.optimization_barrier(rows.at_once(1).map(terms, params, width=1))
        cost, weights, intercept = rows.across_devices([part.sum(0) for part in found])
        return cost, Affine(weights[None], intercept[None])

    def penalty(self, params: Affine) -> Array:
        weights = (self.centred(params) if self.plain else params).weights
        lasso = lasso_penalty(weights, self.l1, self.weight)
        return ridge_penalty(weights, self.l2, self.weight) + lasso

    def width(self) -> int:
        return len(self.preconditioner.anchor.intercept)

    def gradient_and_hessian(self, rows: Rows, theta: Vector) -> tuple[Vector, Array]:
        """A row's cost depends on its own k scores alone, so k tangents give the whole Hessian."""
        k = self.width()

        def of_block(block: Block, params: Affine) -> tuple[Array, Array]:
            scores, Z = params.scores(block.X), self.preconditioner.inputs(block.X)
            first, times = jax.linearize(functools.partial(self.score_gradients, block), scores)
            second = jax.vmap(lambda unit: times(jnp.zeros_like(scores) + unit[:, None]))(
                jnp.eye(k)
            )
            second = jnp.moveaxis(second, 2, 0)[..., None]
            if Z.ndim == 2:
                return first @ Z, jnp.einsum("nabi,nj->aibj", second * Z[:, None, None], Z)
            left = second * Z.swapaxes(0, 1)[:, :, None]
            return jnp.einsum("an,ani->ai", first, Z), jnp.einsum("nabi,bnj->aibj", left, Z)

        gradient, hessian = rows.sum(of_block, self.params(theta), width=k * len(theta))
        of_penalty, ridge = self.penalty_derivatives(theta)
        return gradient.ravel() + of_penalty, hessian.reshape(ridge.shape) + ridge

    def in_plain_coordinates(self) -> Self:
        """The same problem, with θ = `params.flat()`."""
        own = self.preconditioner
        preconditioner = plain_coordinates(jnp.zeros_like(own.centre[0]), self.width())
        preconditioner = preconditioner._replace(gain=jnp.sign(own.gain[:1]))
        return dataclasses.replace(self, preconditioner=preconditioner, plain=True)

    def preconditioner_at(
        self,
        rows: Rows,
        params: Affine,
        least_ridge: float,
        most_whitened: int = MAX_WHITENED_FEATURES,
    ) -> tuple[Preconditioner, Conditioning]:
        """What whitens each output's block of the Hessian at `params`, and its reports.

        A far row that the model is sure of has no curvature, and so no say in it.
        """
        curvatures, d = self.curvatures_at(rows, params).T, rows.n_features
        most_whitened *= not isinstance(rows.X, Sparse)
        if d > most_whitened or len(curvatures) * d * d > MAX_CURVATURE_CELLS:
            curvatures = curvatures.mean(0, keepdims=True)

        def of_output(curvature: Array) -> tuple[Preconditioner, Conditioning]:
            mass = rows.across_devices(curvature.sum())
            flat = mass < 1e-30
            weighted = dataclasses.replace(
                rows, weight=jnp.where(flat, rows.weight, curvature / mass)
            )
            mass = jnp.where(flat, 1, mass)
            ridge = self.l2 / self.weight / mass
            measured = repaired(weighted, measure(weighted, ridge, most_whitened), least_ridge)
            preconditioner, found = from_covariance(measured, params.intercept, ridge, least_ridge)
            gain = lax.rsqrt(mass)
            found = found._replace(left_out=found.left_out | (flat & (self.l2 == 0)))
            return Preconditioner(
                params,
                preconditioner.centre,
                gain[None] * rows.centred,
                gain * preconditioner.basis,
            ), found

        if len(curvatures) == 1:
            preconditioner, found = of_output(curvatures[0])
            return preconditioner, take(found, None)
        preconditioners, found = lax.map(of_output, curvatures)
        return Preconditioner(params, *(part[:, 0] for part in preconditioners[1:])), found

    def whitened_at(self, rows: Rows, params: Affine) -> tuple[Self, Bool[Array, ""]]:
        """With θ = 0 at `params` and a curvature near 1 there, and whether that was resolved."""
        whitened, found = self.preconditioner_at(rows, params, math.inf)
        return dataclasses.replace(self, preconditioner=whitened), found.resolved.all()

    def gain(self, rows: Rows, theta: Vector) -> Array:
        """How far the objective could still fall, if the curvature is near 1."""
        return jnp.square(self.value_and_gradient(rows, theta)[1]).sum() / 2

    def local_preconditioner(
        self, rows: Rows, theta: Vector, least_ridge: float
    ) -> LocalPreconditioner:
        """For a problem in plain coordinates."""
        preconditioner, found = self.preconditioner_at(rows, self.params(theta), least_ridge)
        rank = jax.vmap(lambda each: each.rank)(found).min()
        return LocalPreconditioner(self._plain_steps(preconditioner), found.resolved.all(), rank)

    def _plain_steps(self, preconditioner: Preconditioner) -> implicit.LinearMap:
        """From θ of `preconditioner` to a step in plain coordinates.

        Classes that are tied on a far row must not be moved to centre another's weight: they would
        lose the digits of their difference.
        """
        shares = None
        if preconditioner.basis.ndim == 3 and len(preconditioner.basis) > 1:
            reach = jnp.abs(preconditioner.basis).max(2)
            shares = jnp.where(reach > 0, jnp.square(reach.min(0, keepdims=True) / reach), 1)
        return lambda theta: self.centred(preconditioner.step(theta), shares).flat()

    def differentiable(
        self, rows: Rows, live: dict[str, object], params: Affine, objective: Array
    ) -> tuple[Affine, Array]:
        """The optimum and its objective, as functions of the rows and of these `live` fields.

        New rows move the weights out of the old rows' span, so the derivative needs all of space.
        Where only the least norm settles a weight, the fit jumps with its column, and has none.
        A weight that an L1 penalty holds at 0 stays there.
        """
        if not rows.traced:
            return params, objective
        found, plain = lax.stop_gradient(((params, objective), self.in_plain_coordinates()))
        return batching.with_lazy_derivatives(self._as_root, found, plain, rows, live)

    @staticmethod
    @full_precision
    def _as_root(
        optimum: tuple[Affine, Array], plain: "GlmProblem", rows: Rows, fields: dict[str, object]
    ) -> tuple[Affine, Array]:
        plain, params, fixed = lax.stop_gradient((plain, optimum[0], rows))
        used: Any = True
        if plain.l1 is not None:
            plain = dataclasses.replace(plain, support=(params.weights != 0) | (plain.l1 == 0))
            used = plain.support.any(0)  # type: ignore[union-attr]
            fixed = _with_columns(fixed, lambda X: jnp.where(used[None], X, 0))
        preconditioner, found = plain.preconditioner_at(fixed, params, epsilon() ** 1.5)
        undetermined = jax.vmap(lambda each: each.undetermined)(found).any(0) & used
        wide = rows.n_features > rows.size * rows.n_devices
        if preconditioner.basis.ndim == 1 and wide and plain.l1 is None:
            # One scale for all keeps the ridge's many eigenvalues equal, and the norm least.
            scale = jnp.where(
                preconditioner.basis > 0, preconditioner.basis, preconditioner.basis.max()
            ).min()
            preconditioner = preconditioner._replace(
                basis=jnp.full_like(preconditioner.basis, scale)
            )
            undetermined |= plain.l2 == 0
        rows = _with_columns(rows, lambda X: implicit.undefined_in(X, 1.0 * undetermined))
        at = plain.preconditioner._replace(anchor=params)
        live = plain.having(fields | {"preconditioner": at, "weight": rows.total_weight()})
        own, zero, steps = rows.varying((live, live.preconditioner.zero(), preconditioner))
        theta = implicit.optimum(
            lambda t: own.at_optimum_of_scale(rows, t).value_and_gradient(rows, t)[1],
            zero,
            plain._plain_steps(steps),
        )
        theta = rows.agreed(theta)
        objective = live.at_optimum_of_scale(rows, theta).value(rows, theta)
        return jax.tree.map(jnp.add, params, live.centred(live.step(theta))), objective

    def having(self, fields: dict[str, Any]) -> Self:
        return dataclasses.replace(self, **fields)


def _with_columns(rows: Rows, change: Callable[[Array], Array]) -> Rows:
    """With X changed column by column, unless it is sparse."""
    X = rows.X
    if isinstance(X, Mapped):
        return dataclasses.replace(rows, X=dataclasses.replace(X, array=change(X.array)))
    return rows if isinstance(X, Source) else dataclasses.replace(rows, X=change(X))
