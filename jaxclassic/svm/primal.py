"""The linear SVM in time linear in the rows: Newton's method on an augmented Lagrangian.

The hinge is smoothed about the last estimate of each α. When that smooth problem is solved, the
estimates are renewed and the penalty parameter ρ is raised (Niu et al. 2019). Only rows in the
smoothed part enter the Hessian. Whenever it is badly conditioned the coordinates whiten it, so
neither the columns' units nor a far row that joins or leaves that part costs it digits.
"""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import pytree, repair
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec.loop import OneStart
from jaxclassic._linalg import implicit, moments
from jaxclassic._linalg.cholesky import damped_cholesky, inverse_transpose, jitter, solve_factored
from jaxclassic._linalg.outliers import usual_deviations
from jaxclassic._linalg.preconditioning import Affine, measure
from jaxclassic._linalg.whitening import Covariance, least_norm_projection, repaired

# A step that proves nothing by itself is believed once this many in a row have gained nothing.
_STALLED_STEPS = 4
_DIAGONAL_SHARE = 0.01  # in the preconditioner, as in LIBLINEAR (Hsia, Chiang and Lin 2018)
_LEAST_PIVOT = 30  # times the damping, which below this would slow Newton's method


class Basis(NamedTuple):
    """The coordinates in which the Hessian is measured."""

    vectors: Float[Array, "d+1 d+1"]  # a column of weights and a bias for each
    penalty: Float[Array, "d+1 d+1"]  # the Hessian of |w|² / 2


class Newton(NamedTuple):
    signs: Float[Array, " classes"]
    params: Affine
    basis: Basis | None  # None if the steps are by conjugate gradients
    slack: Float[Array, " m"]  # 1 - y f(x)
    alpha: Float[Array, " m"]  # per unit of weight
    rho: Float[Array, ""]
    n_stalled: Int[Array, ""]
    objective: Float[Array, ""]
    status: Int[Array, ""]


@pytree
class Primal(OneStart):
    mean: Float[Array, " d"]
    scale: Float[Array, " d"]  # of a weight; 0 for a constant column
    least_norm: Float[Array, "d d"]  # takes from weights their part along exact relations
    C: Float[Array, ""]
    tol: Float[Array, ""]
    first_rho: Float[Array, ""]

    rho_growth: ClassVar[int] = 5

    @staticmethod
    def of(measured: Covariance, C: Array, tol: Array) -> "Primal":
        stats = measured.stats
        assert measured.matrix is not None
        variances = jnp.where(stats.constant, 0, jnp.diag(measured.matrix) * jnp.square(stats.unit))
        # Rows that the penalty would hardly hold back start at a low ρ, in case they are separable.
        rho = jnp.minimum(C, 1e3 / variances.sum())
        scale = jnp.where(stats.constant, 0, 1 / stats.unit)
        return Primal(stats.mean, scale, jnp.eye(len(scale)), C, tol, rho)

    @staticmethod
    def of_dependent_columns(rows: Rows, C: Array, tol: Array) -> "Primal":
        rows = _without_leverage(rows)
        measured = repaired(rows, measure_columns(rows, C))
        unit = measured.stats.unit
        least_norm = least_norm_projection(measured.whitening.relations, unit) / unit[:, None]
        return dataclasses.replace(Primal.of(measured, C, tol), least_norm=least_norm * unit[None])

    def init(self, rows: Rows, signs: Array) -> Newton:
        slack = jnp.abs(signs[rows.y])
        cost = self.C * rows.across_devices(rows.weight @ slack)
        zero = Affine(jnp.zeros((1, rows.n_features)), jnp.zeros(1))
        return Newton(
            signs, zero, self._first_basis(rows), slack, 0 * slack, self.first_rho,
            jnp.int32(0), cost, flag(False, 0, RUNNING),
        )  # fmt: skip

    def step(self, rows: Rows, state: Newton) -> Newton:
        y, rho = state.signs[rows.y], state.rho
        weight = rows.weight * jnp.abs(y)

        def multipliers(slack: Array) -> Array:
            """The derivative of the smoothed hinge."""
            return jnp.clip(state.alpha + rho * slack, 0, self.C)

        def total(values: Array) -> Array:
            return rows.across_devices((weight * values).sum())

        def data_gradient(block: Block, params: Affine) -> Affine:
            return jax.grad(lambda p: p.scores(block.X)[0] @ block.per_row)(params)

        alpha, now = multipliers(state.slack), state.params.weights[0]
        gradient = rows.with_per_row(weight * alpha * y).sum(data_gradient, state.params)
        smoothed = (alpha > 0) & (alpha < self.C) & (weight > 0)
        descent = jnp.append(
            self._free(gradient.weights[0] - now), gradient.intercept * rows.centred
        )
        direction, basis, doubtful = self._newton_step(rows, state, smoothed, descent)
        change = self._free(direction[:-1])
        move = Affine(change[None], direction[-1:])
        gain = y * rows.map(lambda block: move.scores(block.X)[0])

        def slope_at(t: Array) -> Array:
            return (now + t * change) @ change - total(gain * multipliers(state.slack - t * gain))

        t = _increasing_root(slope_at, 1e-3 * state.objective)
        params = jax.tree.map(lambda old, step: old + t * step, state.params, move)
        params = params._replace(weights=self._free(params.weights[0])[None])
        slack = state.slack - t * gain
        alpha = multipliers(slack)
        objective = jnp.square(params.weights).sum() / 2 + self.C * total(jnp.maximum(slack, 0))
        violation = jnp.where(weight > 0, jnp.abs(alpha - state.alpha), 0).max() / rho
        violation = violation if rows.axis is None else lax.pmax(violation, rows.axis)
        residual = total(jnp.square(alpha - state.alpha)) / rho
        enough = 0.01 * residual + 0.1 * epsilon() * (total(alpha) + epsilon() * objective)
        n_stalled = jnp.where(descent @ direction * t <= enough, state.n_stalled + 1, 0)
        # A very short or very long step has met a far row, and shows nothing about the others.
        proved = (t > 0.01) & (t < 100) & ~doubtful
        solved = (n_stalled > 0) & (proved | (n_stalled >= _STALLED_STEPS))
        optimal = solved & (violation <= self.tol)
        kept = slack
        slack = repair(optimal, lambda _: self._measured(rows, params, y, kept), kept)
        done = optimal & (total(multipliers(slack) != alpha) == 0)
        # At the optimum Σ α y = 0 and w·w = Σ α y f(x). If not, rounding has stalled the steps.
        margins = alpha * (1 - slack)
        excess = jnp.abs(total(margins) - jnp.square(params.weights).sum())
        excess += jnp.abs(total(alpha * y)) * rows.centred
        stalled = ~proved & (excess > 0.01 * total(alpha + jnp.abs(margins)))
        status = flag(~done, RUNNING, flag(stalled, Status.BADLY_SCALED))
        return Newton(
            state.signs, params, basis, slack, jnp.where(solved, alpha, state.alpha),
            jnp.where(solved & ~optimal, self.rho_growth * rho, rho),
            jnp.where(solved, 0, n_stalled), objective, status,
        )  # fmt: skip

    def _first_basis(self, rows: Rows) -> Basis | None:
        vectors = jnp.diag(jnp.append(self.scale, rows.centred))
        vectors = vectors.at[-1, :-1].set(-self.mean * self.scale)
        return Basis(vectors, jnp.diag(jnp.append(jnp.square(self.scale), 0)))

    def _free(self, weights: Array) -> Array:
        """Along a relation, only rounding would move the weights."""
        return self.least_norm @ weights

    def _newton_step(
        self, rows: Rows, state: Newton, smoothed: Array, descent: Array
    ) -> tuple[Array, Basis | None, Array]:
        """The step, the basis for the next one, and whether rounding leaves the step in doubt."""
        assert state.basis is not None
        vectors = state.basis.vectors
        weights, bias = vectors[:-1], vectors[-1]

        def add_curvature(block: Block, _: Array, sums: Array) -> Array:
            return sums + moments.gram(block.X @ weights + bias[None], block.weight)

        zeros = jnp.zeros_like(vectors)
        curvature = rows.across_devices(rows.visit(smoothed, add_curvature, zeros, 1024))
        # With no row in the smoothed part, nothing holds the bias.
        centred = bias + self.mean @ weights
        curvature += 1e-3 * ~curvature.any() * jnp.outer(centred, centred)
        hessian = state.basis.penalty + state.rho * curvature
        hessian += jnp.diag(jnp.append(self.scale == 0, not rows.centred))
        factor, scale = damped_cholesky(hessian)
        doubtful = jnp.square(jnp.diag(factor)).min() < _LEAST_PIVOT * jitter(len(factor))

        def whitened(_: Basis) -> Basis:
            rotated = vectors @ (inverse_transpose(factor) * scale[:, None])
            return Basis(rotated, rotated[:-1].T @ rotated[:-1])

        step = vectors @ solve_factored(factor, scale, descent @ vectors)
        return step, repair(doubtful, whitened, state.basis), doubtful

    def _measured(self, rows: Rows, params: Affine, y: Array, kept: Array) -> Array:
        """The slacks, afresh where their running sums have drifted by more than rounding."""

        def of_block(block: Block) -> tuple[Array, Array]:
            X = block.X
            sizes = X.with_values(jnp.abs(X.values)) if isinstance(X, Sparse) else jnp.abs(X)
            return params.scores(X)[0], sizes @ jnp.abs(params.weights[0])

        scores, terms = rows.map(of_block)
        fresh = jnp.abs(y) - y * scores
        return jnp.where(jnp.abs(fresh - kept) > self.tol + 2 * epsilon() * terms, fresh, kept)


@pytree
class WidePrimal(Primal):
    """For sparse rows, or too many features for a Hessian. The steps are by conjugate gradients."""

    rho_growth: ClassVar[int] = 2  # a larger ρ takes more of them

    @staticmethod
    def for_rows(rows: Rows, C: Array, tol: Array) -> "WidePrimal":
        stats = moments.column_statistics(rows)
        variances = jnp.where(stats.constant, 0, jnp.square(moments.deviations(rows, stats)))
        scale = jnp.where(stats.constant, 0, 1 / stats.unit)
        return WidePrimal(stats.mean, scale, None, C, tol, jnp.minimum(C, 1 / variances.sum()))  # type: ignore[arg-type]

    def _first_basis(self, rows: Rows) -> None:
        return None

    def _free(self, weights: Array) -> Array:
        return jnp.where(self.scale > 0, weights, 0)

    def _newton_step(
        self, rows: Rows, state: Newton, smoothed: Array, descent: Array
    ) -> tuple[Array, None, Array]:
        # With no row in the smoothed part, nothing holds the bias.
        weight = state.rho * rows.weight * (smoothed + 1e-9)
        curved, mass = dataclasses.replace(rows, weight=weight), rows.across_devices(weight.sum())
        centre = curved.sum(lambda block: block.weight @ block.X) / mass * rows.centred
        unit = 1 / jnp.where(self.scale > 0, self.scale, 1)
        stats = moments.ColumnStatistics(mass, centre, unit, -unit, unit)
        # Most of the Hessian's eigenvalues are 1, and its whole diagonal would scatter them.
        diagonal = 1 + _DIAGONAL_SHARE * mass * moments.variances(curved, stats) * jnp.square(unit)
        scale = jnp.append(self._free(lax.rsqrt(diagonal)), lax.rsqrt(mass) * rows.centred)
        if isinstance(rows.X, Sparse):
            curved = dataclasses.replace(curved, X=rows.X.on_rows(smoothed))

        def basis(u: Array) -> Array:
            return (scale * u).at[-1].add(-centre @ (scale * u)[:-1])

        def of_block(block: Block, v: Array) -> Array:
            image = block.weight * (block.X @ v[:-1] + v[-1])
            return jnp.append(image @ block.X, image.sum())

        def times(v: Array) -> Array:
            return curved.sum(of_block, v) + v.at[-1].set(0)

        step, residual = implicit.solve(times, descent, basis, 0.1, 200)
        return step, None, residual > 0.3


def measure_columns(rows: Rows, C: Array) -> Covariance:
    return measure(rows, 1 / (C * rows.total_weight()), most_whitened=rows.n_features)


def _without_leverage(rows: Rows) -> Rows:
    """With far rows weighed down. A row of sentinels would make the columns look like copies."""
    unit = usual_deviations(rows, moments.deviations(rows, moments.column_statistics(rows)))
    largest = rows.map(lambda block: jnp.abs(block.X / jnp.where(unit > 0, unit, 1)[None]).max(1))
    return dataclasses.replace(
        rows, weight=rows.weight / jnp.square(jnp.clip(largest / 30, 1, 1e12))
    )


def _increasing_root(f: Callable[[Array], Array], most_lost: Array) -> Array:
    """Where an increasing function that starts below 0 crosses it. It is often 1.

    A far row makes it leap, and must be left inside the leap, so the search goes on to rounding.
    Stopping beyond the root adds no more than `most_lost` to its integral.
    """

    def narrow(ends: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, high, t = ends
        value = f(t)
        near = (jnp.abs(value) <= 1e-3 * start) & (value * t <= most_lost)
        low, high = jnp.where(near | (value < 0), t, low), jnp.where(near | ~(value < 0), t, high)
        return (
            low,
            high,
            jnp.where(high < jnp.inf, jnp.where(low > 0, (low + high) / 2, high / 4), 4 * low),
        )

    start, one = jnp.abs(f(jnp.zeros(()))), jnp.ones(())
    ends = lax.while_loop(
        lambda e: (e[0] < (1 - 2 * epsilon()) * e[1]) & (e[2] > 1e-35) & (e[2] < 1e9),
        narrow,
        (0 * one, jnp.inf * one, one),
    )
    return jnp.where((ends[0] > 0) & (ends[1] < jnp.inf), ends[1], ends[0])
