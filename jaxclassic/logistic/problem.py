"""The objective as the solvers see it: in whitened coordinates, with its curvature on offer."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base import random
from jaxclassic._base.pytree import pytree
from jaxclassic._data.rows import Block, Rows
from jaxclassic._linalg.cholesky import identity_times, inverse_factor
from jaxclassic._linalg.costs import binary_costs, softmax_costs
from jaxclassic._linalg.maxima import top_k
from jaxclassic._linalg.moments import gram
from jaxclassic._linalg.preconditioning import Affine, Preconditioner
from jaxclassic.glm.problem import MAX_CURVATURE_CELLS, GlmProblem, Scores
from jaxclassic.optimize.problem import Vector

T = TypeVar("T")

# Rows sampled for a class's curvature, for each feature.
_SAMPLE_PER_FEATURE = 6
# The share of the plain covariance that is mixed in, for the directions that a sample misses.
# All the rows miss none, and a larger share would hide a column that separates its few rows.
_SAMPLE_FLOOR, _WHOLE_FLOOR = 0.02, 1e-4
_BEYOND_DOUBT = 7.0  # a lead in score that leaves a probability under a thousandth
# Smaller fits end sooner than the rescaling would compile.
_MIN_PASS_WORK, _MIN_FEATURES = 2**20, 32
_SMALL_BASES = 2**18  # numbers, which stay in cache


@pytree
class LogLoss(GlmProblem):
    """A softmax over the outputs or, with one, the class `positive` against the rest."""

    positive: Int[Array, ""]
    # The first preconditioner's basis, if `rescaled` may be called.
    whitening: Float[Array, "d d"] | None = None
    # Whether every class still has that basis, where reading a copy for each would be slow.
    shares_basis: Bool[Array, ""] | None = None

    # A far row that stands in the way is passed with no gain that rounding would show.
    patience: ClassVar[int] = 25
    fits_exactly: ClassVar[bool] = False

    def row_costs(self, scores: Float[Array, "k n"], y: Array) -> Array:
        if len(scores) == 1:
            return binary_costs(scores[0], y == self.positive)
        return softmax_costs(scores, y)

    def negligible(self) -> Array:
        # Without a penalty, only separable classes get so low, and they have no optimum.
        return jnp.where((self.l2 == 0) & (self.l1 is None or self.l1 == 0), 1e-6, 1e-20)

    def rescalable(self, rows: Rows) -> Self:
        """The same, with room to precondition each class, if the problem is large enough."""
        k, d, preconditioner = self.width(), rows.n_features, self.preconditioner
        if (
            preconditioner.basis.ndim == 1
            or k * d * d > MAX_CURVATURE_CELLS
            or (k * d * rows.size < _MIN_PASS_WORK and d < _MIN_FEATURES)
        ):
            return self
        each = Preconditioner(
            preconditioner.anchor, *(jnp.repeat(part, k, 0) for part in preconditioner[1:])
        )
        large = k > 1 and k * d * d > _SMALL_BASES and hardware.tuning().scalar_loops
        return dataclasses.replace(
            self, preconditioner=each, whitening=preconditioner.basis[0],
            shares_basis=jnp.asarray(True) if large and not rows.traced else None,
        )  # fmt: skip

    def step(self, theta: Vector) -> Affine:
        return self._in_its_basis(lambda own: GlmProblem.step(own, theta))

    def params_and_pull_back(self, theta: Vector) -> tuple[Affine, Callable[[Any], tuple[Vector]]]:
        if self.shares_basis is None or self.plain:
            return super().params_and_pull_back(theta)
        # A derivative of the choice would fill the bases of the other branch with zeros.
        return self.params(theta), lambda gradient: self._in_its_basis(
            lambda own: own.params_and_pull_back(theta)[1](gradient)
        )

    def _in_its_basis(self, f: Callable[[Self], T]) -> T:
        if self.shares_basis is None or self.plain:
            return f(self)
        assert self.whitening is not None
        each = dataclasses.replace(self, shares_basis=None)
        one = self.preconditioner._replace(basis=self.whitening[None])
        shared = dataclasses.replace(each, preconditioner=one)
        return lax.cond(self.shares_basis, lambda: f(shared), lambda: f(each))

    def rescaling_cost(self, rows: Rows) -> int | None:
        if self.whitening is None:
            return None
        d = rows.n_features
        return d * (min(_SAMPLE_PER_FEATURE * d, rows.size) + 2 * d) // (8 * (rows.size + d))

    def rescaled(self, rows: Rows, theta: Vector) -> Self:
        """Whiten each class by its own block of the Hessian, from a sample of the rows.

        Near the optimum few rows are in doubt, and their covariance is far from that of them all.
        """
        assert self.whitening is not None
        params, basis = self.params(theta), self.whitening
        size = _SAMPLE_PER_FEATURE * rows.n_features + 1024
        curvatures = self.curvatures_at(rows, params)

        def sampled(output: Array) -> tuple[Array, Array, Array]:
            share, numbers = curvatures[:, output], rows.numbers()
            score, indices = top_k(share / random.uniform(None, output, numbers), size + 1)
            # Priority sampling (Duffield, Lund and Thorup 2007) keeps sums unbiased.
            weight = jnp.where(score[:-1] > 0, jnp.maximum(share[indices[:-1]], score[-1]), 0)
            return moments_of(rows.take(indices[:-1]).X, weight)

        def moments_of(X: Array, weight: Array) -> tuple[Array, Array, Array]:
            X = X - middle[None]
            return rows.across_devices((weight.sum(), weight @ X, gram(X, weight)))

        def whitened(mass: Array, first: Array, second: Array) -> tuple[Array, Array, Array]:
            mass = jnp.maximum(mass, 1e-20)
            spread = basis.T @ (second - jnp.outer(first, first / mass)) @ basis
            floor = identity_times((_WHOLE_FLOOR if whole else _SAMPLE_FLOOR) * mass, spread)
            hessian = spread + ridge + floor
            return middle + first / mass, lax.rsqrt(mass), basis @ inverse_factor(hessian)

        middle, ridge = self.preconditioner.centre.mean(0), self.l2 / self.weight * basis.T @ basis
        at_once = rows.size <= 2 * size and self.width() * rows.cells <= hardware.block_cells()
        whole = at_once or rows.size <= size
        if at_once:
            sums = jax.vmap(moments_of, (None, 1))(rows.take(jnp.arange(rows.size)).X, curvatures)
        else:
            size = min(size, rows.size - 1)
            sums = lax.map(sampled, jnp.arange(self.width()))
        # From `vmap`, a CPU's bases would come out transposed, and be copied at every iteration.
        in_turn = hardware.tuning().calls_lapack
        parts = lax.map(lambda own: whitened(*own), sums) if in_turn else jax.vmap(whitened)(*sums)
        each = Preconditioner(params, *parts)
        shared = None if self.shares_basis is None else jnp.asarray(False)
        return dataclasses.replace(self, preconditioner=each, shares_basis=shared)

    def separable(self, rows: Rows, theta: Vector, last_step: Vector | None) -> Bool[Array, ""]:
        """Whether some direction lowers the cost of some rows for ever, and raises none.

        It is θ itself; or Newton's step, which is nothing at a true optimum; or, if the solver
        has run so far along it that the gradient has underflowed, the flat part of θ. Rounding can
        hide that part, so a class that no row is in doubt about counts too.
        """
        steps = self.recession_directions(rows, theta, last_step)
        candidates = jax.tree.map(
            lambda own, others: jnp.concatenate([own[None], others]),
            self.params(theta),
            jax.vmap(self.step)(steps),
        )
        of_block = jax.vmap(self._margin_range, (None, 0))
        ranges = rows.fold(of_block, jnp.minimum, candidates, width=3 * self.width())
        lowest, highest = ranges[:, 0], -ranges[:, 1]
        unbounded = (highest > 0.1) & (lowest > -jnp.minimum(0.01 * highest, 0.1))
        apart = rows.fold(self._least_margins, jnp.minimum, self.params(theta), width=self.width())
        return (lowest[0] > 0) | unbounded[1:].any() | (apart > _BEYOND_DOUBT).any()

    def centred(self, params: Affine, shares: Float[Array, "k d"] | None = None) -> Affine:
        """Adding the same score to every class changes nothing, and is left out."""
        if self.width() == 1:
            return params
        # An L1 penalty prefers other weights than those of mean 0.
        mean = jnp.average(params.weights, 0, shares, keepdims=True) * (self.l1 is None)
        return Affine(params.weights - mean, params.intercept - params.intercept.mean())

    def curvatures(self, block: Block, scores: Scores) -> Float[Array, "n k"]:
        """The variance p(1 - p), times the row's share of the weight."""
        p = jax.nn.sigmoid(-jnp.abs(scores)) if len(scores) == 1 else jax.nn.softmax(scores, 0)
        # 1 - p has no digits where p is near 1, and the other classes' sum has them all.
        top = p > 0.5
        rest = jnp.where(top, jnp.where(top, 0, p).sum(0, keepdims=True), 1 - p)
        return (p * rest * block.weight[None] / self.weight).T

    def couplings(self, block: Block, scores: Scores) -> Float[Array, "n k"] | None:
        if len(scores) == 1:
            return None
        return (jax.nn.softmax(scores, 0) * jnp.sqrt(block.weight / self.weight)[None]).T

    def trusts_newton(self, rows: Rows, theta: Vector, step: Vector) -> Bool[Array, ""]:
        """Whether the probabilities that the step predicts, to first order, are all positive.

        They are then a point of the dual problem, whose gap is the gain that the step predicts.
        A far row whose curvature holds the step back is predicted a negative probability.
        """

        def least_change(block: Block, params: Affine, step: Affine) -> Array:
            scores, change = params.scores(block.X), step.scores(block.X)
            if len(scores) == 1:
                scores, change = (jnp.concatenate([0 * part, part]) for part in (scores, change))
            p = jax.nn.softmax(scores, 0)
            relative = change - (p * change).sum(0, keepdims=True)
            return jnp.where((p > 1e-30) & (block.weight > 0)[None], relative, 0).min()

        least = rows.fold(
            least_change, jnp.minimum, self.params(theta), self.step(step), width=2 * self.width()
        )
        return least > -0.5

    def _margin_range(self, block: Block, params: Affine) -> Float[Array, " 2"]:
        """The least lead of a right class over a wrong one, and minus the greatest."""
        margins, counted, _ = self._margins(block, params)
        return jnp.stack([jnp.where(counted, sign * margins, jnp.inf).min() for sign in (1, -1)])

    def _least_margins(self, block: Block, params: Affine) -> Float[Array, " k"]:
        """For each class, the least lead in which it is either the right class or the wrong one."""
        margins, counted, right = self._margins(block, params)
        margins = jnp.where(counted, margins, jnp.inf)
        return jnp.where(right, margins.min(0, keepdims=True), margins).min(1)

    def _margins(self, block: Block, params: Affine) -> tuple[Array, Array, Array]:
        scores, y = params.scores(block.X), block.y
        if len(scores) == 1:
            scores, y = jnp.concatenate([0 * scores, scores]), (y == self.positive).astype(int)
        right = jnp.arange(len(scores))[:, None] == y[None]
        margins = jnp.where(right, scores, 0).sum(0, keepdims=True) - scores
        return margins, ~right & (block.weight > 0)[None], right


@pytree
class RawLogLoss(LogLoss):
    """The same in the user's own units."""

    well_scaled: ClassVar[bool] = False
