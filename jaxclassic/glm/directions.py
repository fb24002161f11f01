"""Newton's step for `proximal`, in whichever way suits the rows and the number of free weights.

A working set of weights gets its own block of the Hessian, and a Cholesky factor. Sparse rows, and
more weights than that can hold, get conjugate gradients and FISTA, which only multiply by X.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base.pytree import take
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._linalg import implicit, moments
from jaxclassic._linalg.cholesky import Matrix, damped_cholesky, damped_solve, solve_factored
from jaxclassic._linalg.moments import ColumnStatistics
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm import fista
from jaxclassic.glm.active_set import Mask, Proposal, Quadratic, minimise
from jaxclassic.glm.problem import GlmProblem
from jaxclassic.optimize.problem import Vector

MOST_WORKING_SET = 2048
_SPARE = 12  # slots, at least, for the weights that may enter
_MAX_CG_STEPS = 200


class Coordinates(NamedTuple):
    """A vector holds, for each output, a step in its score at `centre` and then its weights.

    Those are in the columns' units, so that no square overflows.
    """

    stats: ColumnStatistics
    variances: Float[Array, " d"]
    covariance: Matrix | None  # kept for a squared error, whose Hessian it is
    centre: Float[Array, "k d"]  # the rows' mean by their curvature, as last measured

    def vector(self, weights: Float[Array, "#k #d"], bias: Array | float = 0) -> Vector:
        k, d = self.centre.shape
        first = jnp.broadcast_to(jnp.asarray(bias, weights.dtype), (k,))
        return Affine(jnp.broadcast_to(weights, (k, d)), first).flat()

    def moved(self, params: Affine, point: Vector) -> Affine:
        table = point.reshape(len(self.centre), -1)
        weights = table[:, 1:] / self.stats.unit[None]
        shift = ((weights - params.weights) * self.centre).sum(1)
        return Affine(weights, params.intercept + (table[:, 0] - shift))

    def gradient(self, plain: Affine) -> Vector:
        centred = plain.weights - self.centre * plain.intercept[:, None]
        return self.vector(centred / self.stats.unit[None], plain.intercept)


class Curvature(NamedTuple):
    """Each row's Hessian in its scores has `own` on the diagonal, and -u uᵀ off it."""

    own: Float[Array, "m k"]  # k is 1 if the outputs are alike
    u: Float[Array, "m k"] | None


@dataclasses.dataclass(frozen=True)
class Step:
    """What is known at the start of one step."""

    rows: Rows  # with their `Curvature`
    problem: GlmProblem
    coordinates: Coordinates
    ridge: Vector
    cost_scale: Float[Array, ""]  # about the most that a step could gain

    def recentred(self) -> "Step":
        """Conjugate gradients are slow unless the bias is uncorrelated with the weights."""
        if self.problem.quadratic or not self.rows.centred:
            return self

        def of_block(block: Block) -> tuple[Array, Array]:
            return (weight := block.per_row.own.mean(1)).sum(), weight @ block.X

        mass, total = self.rows.sum(of_block)
        centre = jnp.where(mass > 1e-30, total / mass, self.coordinates.stats.mean)
        centre = jnp.broadcast_to(centre[None], self.coordinates.centre.shape)
        return dataclasses.replace(self, coordinates=self.coordinates._replace(centre=centre))

    def in_whitened_coordinates(self, params: Affine, model: Quadratic) -> Proposal:
        """With no L1 penalty. The problem's own preconditioner keeps the weights' norm least."""
        at = self.problem.preconditioner._replace(anchor=params)
        problem = dataclasses.replace(self.problem, preconditioner=at)
        unit, centre = self.coordinates.stats.unit, self.coordinates.centre

        def as_vector(theta: Vector) -> Vector:
            weights, intercept = problem.step(theta)
            return self.coordinates.vector(
                weights * unit[None], intercept + (weights * centre).sum(1)
            )

        def of_block(block: Block) -> Array:
            return moments.gram(at.inputs(block.X), block.per_row.own[:, 0])

        hessian = self.rows.sum(of_block) + problem.penalty_derivatives(at.zero())[1]
        (gradient,) = jax.vjp(as_vector, at.zero())[1](model.gradient)
        theta = -damped_solve(hessian, gradient)
        return Proposal(model.point + as_vector(theta), -gradient @ theta / 2, 0 * model.noise)

    def by_conjugate_gradients(self, model: Quadratic, rtol: Array, scaled: Array) -> Proposal:
        """Until they are `scaled`, the steps lie in the rows' span, where the norm is least."""
        (stats, variances, *_), vector = self.coordinates, self.coordinates.vector
        mass = self.rows.sum(lambda block: block.per_row.own.mean(1).sum())
        diagonal = mass * variances if self.problem.quadratic else self._diagonal(mass)
        relative = stats.unit / stats.unit.max()
        even = (diagonal * jnp.square(relative)).max() / jnp.square(relative)
        diagonal = vector(jnp.where(scaled, diagonal, even)[None], mass) + self.ridge
        scale = jnp.where(diagonal > 0, lax.rsqrt(diagonal), 0)

        def solve(free: Mask, b: Vector) -> Vector:
            own = jnp.where(free, scale, 0)
            found = implicit.conjugate_gradient(
                lambda v: own * self._times(own * v), own * b, rtol, _MAX_CG_STEPS
            )
            return own * found[0]

        if self.problem.l1 is not None:
            return fista.minimise(model, self._times, solve, scale, rtol)
        step = solve(model.movable, -model.gradient)
        return Proposal(model.point + step, -model.gradient @ step / 2, 0 * model.noise)

    def on_working_set(self, size: int, model: Quadratic) -> tuple[Proposal, Array]:
        """Of the weights that are not 0 and the likeliest to enter; and the next centre."""
        (k, d), n = self.coordinates.centre.shape, len(model.point)
        rank = jnp.where(model.active(), jnp.inf, model.priority())
        chosen = lax.top_k(jnp.where(model.movable, rank, -jnp.inf), size)[1]
        output, column = jnp.divmod(chosen, d + 1)
        hessian = self._hessian(output, column - 1)
        of_bias = (
            (output[:, None] == output[None]) & (column == 0)[None] & model.movable[chosen][None]
        )
        mass, first = ((part * of_bias).sum(1) for part in (jnp.diag(hessian)[None], hessian))
        shift = jnp.zeros_like(model.point).at[chosen].set(jnp.where(mass > 1e-30, first / mass, 0))
        hessian += jnp.diag(self.ridge[chosen])
        # If a weight's rows have lost their curvature, its step would promise an impossible gain.
        pull = jnp.maximum(jnp.abs(model.gradient) - model.l1, 0)[chosen]
        least = jnp.square(pull / jnp.sqrt(self.cost_scale)) * (not self.problem.quadratic)
        hessian += jnp.diag(jnp.maximum(least - jnp.diag(hessian), 0))
        scale = jnp.sqrt(jnp.maximum(jnp.diag(hessian), 1e-30))
        part = Quadratic(*take(model[:4], chosen), scale, model.noise)

        def solve(free: Mask, b: Vector) -> tuple[Vector, Vector]:
            factor = damped_cholesky(jnp.where(free[:, None] & free[None], hessian, jnp.eye(size)))
            return solve_factored(*factor, b), jnp.square(jnp.diag(factor[0]))

        found = minimise(part, lambda v: hessian @ v, solve)
        point = model.point.at[chosen].set(found.point)
        centre = shift.reshape(k, n // k)[:, 1:] * self.coordinates.stats.unit[None]
        return found._replace(point=point), self.coordinates.centre + centre

    def _hessian(self, output: Int[Array, " s"], column: Int[Array, " s"]) -> Matrix:
        """A column of -1 is the bias."""
        (stats, _, covariance, centre), j = self.coordinates, jnp.maximum(column, 0)
        same, bias = output[:, None] == output[None], column < 0
        if covariance is not None:
            block = jnp.where(bias[:, None] | bias[None], jnp.diag(1.0 * bias), covariance[j][:, j])
            return jnp.where(same, block, 0)

        def of_block(block: Block) -> tuple[Array, Array | None]:
            Z = (jnp.take(block.X, j, 1, mode="clip") - centre[output, j][None]) / stats.unit[j][
                None
            ]
            Z, (own, u) = jnp.where(bias[None], 1, Z), block.per_row
            if own.shape[1] == 1:
                return moments.gram(Z, own[:, 0]), None
            within, ones = Z * jnp.sqrt(own)[:, output], jnp.ones_like(block.weight)
            return moments.gram(within, ones), None if u is None else moments.gram(
                Z * u[:, output], ones
            )

        within, across = self.rows.sum(of_block, width=2 * len(j))
        return jnp.where(same, within, 0 if across is None else -across)

    def _times(self, v: Vector) -> Vector:
        def of_block(block: Block, step: Affine) -> Affine:
            change, (own, u) = block.X @ step.weights.T + step.intercept[None], block.per_row
            image = own * change
            if u is not None:
                image += u * (u * change - (u * change).sum(1, keepdims=True))
            return Affine(image.T @ block.X, image.sum(0))

        zero = Affine(jnp.zeros_like(self.coordinates.centre), 0.0)  # type: ignore[arg-type]
        step = self.coordinates.moved(zero, v)
        image = self.rows.sum(of_block, step, width=len(step.intercept))
        return self.coordinates.gradient(image) + self.ridge * v

    def _diagonal(self, mass: Array) -> Float[Array, " d"]:
        """The mean over the outputs, which keeps a softmax's steps clear of its flat directions."""
        weight = self.rows.per_row.own.mean(1)
        stats = self.coordinates.stats._replace(weight=mass, mean=self.coordinates.centre[0])
        own = mass * moments.variances(dataclasses.replace(self.rows, weight=weight), stats)
        return jnp.where(own > 0, own, mass * self.coordinates.variances)


def working_set_sizes(rows: Rows, n_outputs: int, path: bool) -> list[int]:
    """A step takes the least that will do. Each is compiled, so only a path repays many."""
    n, (size, growth) = n_outputs * (rows.n_features + 1), (64, 2) if path else (128, 4)
    sizes, most = [size], min(MOST_WORKING_SET, 1.3 * n_outputs * rows.size * rows.n_devices)
    if isinstance(rows.X, Sparse):
        return []
    while sizes[-1] < min(n / 1.3, most):
        sizes.append(growth * sizes[-1])
    return [*sizes[:-1], n] if n <= 1.3 * sizes[-1] else sizes


def propose(
    step: Step, model: Quadratic, rtol: Array, scaled: Bool[Array, ""], path: bool
) -> tuple[Proposal, Float[Array, "k d"]]:
    """The least of the `model`, and the centre for the next step."""
    centre = step.coordinates.centre
    sizes = working_set_sizes(step.rows, len(centre), path)
    ways: list[Callable[[], tuple[Proposal, Array]]] = [
        functools.partial(step.on_working_set, size, model) for size in sizes
    ]
    if len(model.point) not in sizes:
        ways.append(lambda: (step.by_conjugate_gradients(model, rtol, scaled), centre))
    if len(ways) == 1:
        return ways[0]()
    active = model.active().sum()
    needed = active + jnp.minimum(model.violating().sum(), _SPARE + active // 4)
    return lax.switch((needed > jnp.array(sizes)).sum(), ways)
