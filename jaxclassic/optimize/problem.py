"""What the solvers minimise: a mean cost over rows plus a penalty, in a flat vector θ."""

import itertools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base import random
from jaxclassic._base.precision import full_precision
from jaxclassic._base.pytree import pytree, static
from jaxclassic._data.rows import Block, Rows
from jaxclassic._linalg.implicit import LinearMap

Vector = Float[Array, " n"]


# Each round halves the logarithm of the disparity between the parameters' units.
_EQUILIBRATION_ROUNDS = 8


class LocalPreconditioner(NamedTuple):
    """Coordinates u in which the Hessian at one point is near the identity."""

    basis: LinearMap  # from u to a step in θ
    resolved: Bool[Array, ""]  # false if rounding hides a direction that matters
    rank: Int[Array, ""]


@pytree
class Problem:
    """A model gives `params`, `costs` and `penalty`. The derivatives are by autodiff."""

    weight: Float[Array, ""]  # of all the rows

    # Whether a step of 1 in any θ is a large change, so that the gradient's size has a meaning.
    well_scaled: ClassVar[bool] = False
    # If not, the gradient need not vanish at a minimum.
    smooth: ClassVar[bool] = True
    # The Newton steps without a gain after which the fit has stalled.
    patience: ClassVar[int] = 4

    def params(self, theta: Vector) -> Any:
        """The parameters that θ stands for."""
        raise NotImplementedError

    def costs(self, params: Any, block: Block) -> Float[Array, " rows"]:
        """Each row's cost."""
        raise NotImplementedError

    def penalty(self, params: Any) -> Array | float:
        """What is added once to the mean cost."""
        return 0.0

    def width(self) -> int:
        """How many numbers `costs` makes for each row."""
        return 1

    def negligible(self) -> Array | float:
        """An objective as good as 0, below which tolerances stop being relative."""
        return 1e-20

    def steepness(self, objective: Array) -> Array:
        """The size of gradient that `tol` is a share of."""
        return jnp.maximum(jnp.abs(objective), self.negligible())

    def decrease_scale(self, first: Array) -> Array:
        """The fall in cost that a stochastic fit's `tol` is a share of."""
        return jnp.abs(first)

    def unit(self) -> Array | None:
        """The size of θ and of the gradient, for the optimisers that take both to be near 1."""
        return None

    def rescaling_cost(self, rows: Rows) -> int | None:
        """What `rescaled` costs, in passes over the rows; None if it is not on offer."""
        return None

    def rescaled(self, rows: Rows, theta: Vector) -> Self:
        """The same problem, with this point as θ = 0 and its curvature near 1."""
        raise NotImplementedError

    def local_preconditioner(
        self, rows: Rows, theta: Vector, least_ridge: float
    ) -> LocalPreconditioner:
        """A scale for each entry, from products with the Hessian (Bradley and Murray 2011)."""
        times = self.hessian_product(rows, theta)

        def equilibrate(index: Array, scale: Vector) -> Vector:
            counters = jnp.arange(4 * len(theta))
            probes = 2 * random.uniform(None, index, counters).reshape(4, -1) - 1
            size = scale * jnp.abs(jax.vmap(times)(scale[None] * probes)).max(0)
            return scale * jnp.where((size > 0) & jnp.isfinite(size), lax.rsqrt(size), 1)

        scale = lax.fori_loop(0, _EQUILIBRATION_ROUNDS, equilibrate, jnp.ones_like(theta))
        return LocalPreconditioner(lambda u: scale * u, jnp.asarray(True), jnp.int32(len(theta)))

    def trusts_newton(self, rows: Rows, theta: Vector, step: Vector) -> Bool[Array, ""]:
        """Whether the gain that Newton's `step` predicts is about all that there is to gain."""
        return jnp.asarray(True)

    def block_cost(self, block: Block, params: object) -> Array:
        """The block's share of the mean cost."""
        return (block.weight * self.costs(params, block)).sum() / self.weight

    def value(self, rows: Rows, theta: Vector) -> Array:
        params = self.params(theta)
        return rows.sum(self.block_cost, params, width=self.width()) + self.penalty(params)

    def cost_and_gradient(self, rows: Rows, params: Any) -> tuple[Array, Any]:
        """The mean cost, and its derivative in the parameters."""
        return rows.sum(jax.value_and_grad(self.block_cost, 1), params, width=self.width())

    def params_and_pull_back(self, theta: Vector) -> tuple[Any, Callable[[Any], tuple[Vector]]]:
        return jax.vjp(self.params, theta)

    def value_and_gradient(self, rows: Rows, theta: Vector) -> tuple[Array, Vector]:
        params, pull_back = self.params_and_pull_back(theta)
        data = self.cost_and_gradient(rows, params)
        penalty = jax.value_and_grad(lambda p: jnp.asarray(self.penalty(p), theta.dtype))(params)
        value, gradient = jax.tree.map(jnp.add, data, penalty)
        return value, pull_back(gradient)[0]

    def hessian_product(self, rows: Rows, theta: Vector) -> LinearMap:
        """v ↦ H v, at a pass over the rows for each product."""
        return lambda v: jax.jvp(lambda t: self.value_and_gradient(rows, t)[1], (theta,), (v,))[1]

    def gradient_and_hessian(self, rows: Rows, theta: Vector) -> tuple[Vector, Float[Array, "n n"]]:
        def of_block(block: Block, theta: Vector) -> tuple[Array, Array]:
            return first_two_derivatives(lambda t: self.block_cost(block, self.params(t)), theta)

        data = rows.sum(of_block, theta, width=self.width() * len(theta))
        return jax.tree.map(jnp.add, data, self.penalty_derivatives(theta))

    def penalty_derivatives(self, theta: Vector) -> tuple[Vector, Float[Array, "n n"]]:
        return first_two_derivatives(
            lambda t: jnp.asarray(self.penalty(self.params(t)), t.dtype), theta
        )

    def for_line_search(self, rows: Rows) -> Callable[[Vector], Array]:
        """`value` for optax to differentiate. Its own `grad` would not sum across devices."""
        value = jax.custom_jvp(lambda theta: self.value(rows, theta))

        @value.defjvp
        def _(primals: tuple[Vector], tangents: tuple[Vector]) -> tuple[Array, Array]:
            objective, gradient = self.value_and_gradient(rows, *primals)
            return objective, (gradient * tangents[0]).sum()

        return value


class Layout(NamedTuple):
    """The form of a pytree of parameters."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @staticmethod
    def of(params: object) -> "Layout":
        leaves, structure = jax.tree.flatten(params)
        return Layout(structure, tuple(leaf.shape for leaf in leaves))


def flatten(params: object) -> Vector:
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(params)])


@pytree
class TreeProblem(Problem):
    """θ is the parameters: flattened, or as they are for an optax optimiser to see their shapes."""

    layout: Layout = static()

    def params(self, theta: Any) -> Any:
        if Layout.of(theta) == self.layout:
            return theta
        ends = list(itertools.accumulate(map(math.prod, self.layout.shapes)))
        pieces = map(jnp.reshape, jnp.split(theta, ends[:-1]), self.layout.shapes)
        return jax.tree.unflatten(self.layout.structure, pieces)

    def width(self) -> int:
        # A guess at the temporaries: a layer's outputs for each array of weights.
        return sum(shape[-1] for shape in self.layout.shapes if shape)


@full_precision
def first_two_derivatives(f: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """The gradient and the Hessian of `f`, from one evaluation."""
    hessian, gradient = jax.jacfwd(lambda x: (jax.grad(f)(x),) * 2, has_aux=True)(x)
    return gradient, hessian


def has_exploded(objective: Array, first: Array) -> Array:
    """Whether a descent's cost has run away from where it began, or is NaN."""
    return ~(objective - first <= 1e6 * (1 + jnp.abs(first)))
