"""The problem of any linear model: a cost of each row's scores, plus `l2 / 2m * sum(w²)`."""

import dataclasses
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core import batching, implicit
from jaxclassic._core.chart import (
    MAX_WHITENED_FEATURES,
    Affine,
    Chart,
    Conditioning,
    measure_chart,
    plain_chart,
)
from jaxclassic._core.costs import ridge_penalty
from jaxclassic._core.precision import epsilon, full_precision
from jaxclassic._core.pytree import pytree, static, take
from jaxclassic._core.rows import Block, Rows
from jaxclassic.optimize.problem import Preconditioner, Problem, Vector

MAX_CURVATURE_CELLS = 2**25  # in the charts of all the outputs


@pytree
class LinearProblem(Problem):
    """θ moves in a chart. A model gives `row_costs`."""

    chart: Chart
    l2: Float[Array, ""]
    plain: bool = static(default=False, kw_only=True)  # θ is `params.flat()`, and is not centred

    well_scaled: ClassVar[bool] = True

    def row_costs(self, scores: Float[Array, "k n"], y: Array) -> Float[Array, " n"]:
        raise NotImplementedError

    def curvatures(self, block: Block, params: Affine) -> Float[Array, " n k"]:
        """Each row's weight in each output's block of the Hessian, or in all if they are alike."""
        return (block.weight / self.weight)[:, None]

    def step(self, theta: Vector) -> Affine:
        """The change in the model that θ stands for."""
        step = self.chart.step(theta)
        return step if self.plain else self.centred(step)

    def centred(self, params: Affine, shares: Float[Array, "k d"] | None = None) -> Affine:
        """Less any part that changes no cost. A weight with a larger share is changed less."""
        return params

    def params(self, theta: Vector) -> Affine:
        return jax.tree.map(jnp.add, self.chart.anchor, self.step(theta))

    def costs(self, params: Affine, block: Block) -> Array:
        return self.row_costs(params.scores(block.X), block.y)

    def penalty(self, params: Affine) -> Array:
        weights = (self.centred(params) if self.plain else params).weights
        return ridge_penalty(weights, self.l2, self.weight)

    def width(self) -> int:
        return len(self.chart.anchor.level)

    def gradient_and_hessian(self, rows: Rows, theta: Vector) -> tuple[Vector, Array]:
        """A row's cost depends on its own k scores alone, so k tangents give the whole Hessian."""
        k = self.width()

        def of_block(block: Block, params: Affine) -> tuple[Array, Array]:
            def cost(shift: Float[Array, "k n"]) -> Array:
                return (block.weight / self.weight * self.row_costs(scores + shift, block.y)).sum()

            scores, Z = params.scores(block.X), self.chart.inputs(block.X)
            slopes, bend = jax.linearize(jax.grad(cost), 0 * scores)
            bends = jax.vmap(lambda unit: bend(0 * scores + unit[:, None]))(jnp.eye(k))
            if Z.ndim == 2:
                left = bends[:, :, None] * Z[None, None]
                return slopes @ Z.T, jnp.einsum("abin,jn->aibj", left, Z)
            left = bends[:, :, None] * Z[:, None]
            return jnp.einsum("an,ain->ai", slopes, Z), jnp.einsum("abin,bjn->aibj", left, Z)

        gradient, hessian = rows.sum(of_block, self.params(theta), width=k * len(theta))
        slope, bend = self.penalty_derivatives(theta)
        return gradient.ravel() + slope, hessian.reshape(bend.shape) + bend

    def in_plain_chart(self) -> Self:
        """The same problem, with θ = `params.flat()`."""
        chart = plain_chart(jnp.zeros_like(self.chart.centre[0]), self.width())
        return dataclasses.replace(self, chart=chart, plain=True)

    def chart_at(
        self,
        rows: Rows,
        params: Affine,
        least_ridge: float,
        most_whitened: int = MAX_WHITENED_FEATURES,
    ) -> tuple[Chart, Conditioning]:
        """A chart that whitens each output's block of the Hessian at `params`, and its reports.

        A far row that the model is sure of has no curvature, and so no say in it.
        """
        curvatures, d = rows.map(self.curvatures, params, width=self.width()).T, rows.n_features
        if d > most_whitened or len(curvatures) * d * d > MAX_CURVATURE_CELLS:
            curvatures = curvatures.mean(0, keepdims=True)

        def of_output(curvature: Array) -> tuple[Chart, Conditioning]:
            mass = rows.across_devices(curvature.sum())
            flat = mass < 1e-30
            weighted = dataclasses.replace(
                rows, weight=jnp.where(flat, rows.weight, curvature / mass), hasty=False
            )
            mass = jnp.where(flat, 1, mass)
            ridge = self.l2 / self.weight / mass
            chart, found = measure_chart(
                weighted, params.level, ridge, most_whitened, least_ridge=least_ridge
            )
            gain = lax.rsqrt(mass)
            found = found._replace(left_out=found.left_out | (flat & (self.l2 == 0)))
            return Chart(params, chart.centre, gain[None], gain * chart.basis), found

        if len(curvatures) == 1:
            chart, found = of_output(curvatures[0])
            return chart, take(found, None)
        charts, found = lax.map(of_output, curvatures)
        return Chart(params, *(part[:, 0] for part in charts[1:])), found

    def preconditioner(self, rows: Rows, theta: Vector, least_ridge: float) -> Preconditioner:
        """For a problem in the plain chart."""
        chart, found = self.chart_at(rows, self.params(theta), least_ridge)
        rank = jax.vmap(lambda each: each.rank)(found).min()
        return Preconditioner(self._plain_steps(chart), found.resolved.all(), rank)

    def _plain_steps(self, chart: Chart) -> implicit.LinearMap:
        """From θ of `chart` to a step in the plain chart.

        Classes that are tied on a far row must not be moved to centre another's weight: they would
        lose the digits of their difference.
        """
        shares = None
        if chart.basis.ndim == 3 and len(chart.basis) > 1:
            reach = jnp.abs(chart.basis).max(2)
            shares = jnp.where(reach > 0, jnp.square(reach.min(0, keepdims=True) / reach), 1)
        return lambda theta: self.centred(chart.step(theta), shares).flat()

    def differentiable(
        self, rows: Rows, l2: Array, params: Affine, objective: Array
    ) -> tuple[Affine, Array]:
        """The optimum and its objective, as functions of the rows and `l2`.

        New rows move the weights out of the old rows' span, so the derivative needs all of space.
        Where only the least norm settles a weight, the fit jumps with its column, and has none.
        """
        if not rows.traced:
            return params, objective
        found, plain = lax.stop_gradient(((params, objective), self.in_plain_chart()))
        return batching.with_derivatives_of(self._as_root, found, plain, rows, l2)

    @staticmethod
    @full_precision
    def _as_root(
        optimum: tuple[Affine, Array], plain: "LinearProblem", rows: Rows, l2: Array
    ) -> tuple[Affine, Array]:
        plain, params, fixed = lax.stop_gradient((plain, optimum[0], rows))
        chart, found = plain.chart_at(fixed, params, epsilon() ** 1.5)
        undetermined = jax.vmap(lambda each: each.undetermined)(found).any(0)
        if chart.basis.ndim == 1 and rows.n_features > rows.size * rows.n_devices:
            # One scale for all keeps the ridge's many eigenvalues equal, and the norm least.
            scale = jnp.where(chart.basis > 0, chart.basis, chart.basis.max()).min()
            chart = chart._replace(basis=jnp.full_like(chart.basis, scale))
            undetermined |= plain.l2 == 0
        rows = dataclasses.replace(rows, X=implicit.undefined_in(rows.X, 1.0 * undetermined))
        live = dataclasses.replace(
            plain, chart=plain.chart._replace(anchor=params), l2=l2, weight=rows.total_weight()
        )
        theta = implicit.optimum(
            lambda t: live.value_and_gradient(rows, t)[1],
            live.chart.zero(),
            plain._plain_steps(chart),
        )
        return jax.tree.map(jnp.add, params, live.centred(live.step(theta))), live.value(
            rows, theta
        )
