"""The least of a quadratic plus an L1 penalty, from products with the Hessian alone.

FISTA (Beck and Teboulle 2009) finds which weights are 0, even where the rest are more than the
rows can settle. If it is slow to finish, conjugate gradients go on among those.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._base.pytree import repair, select
from jaxclassic.glm.active_set import Mask, Proposal, Quadratic, projected_search
from jaxclassic.optimize.problem import Vector

_MAX_STEPS = 60


class _State(NamedTuple):
    point: Vector
    gradient: Vector
    ahead: Vector  # where the momentum leads
    gradient_ahead: Vector
    age: Float[Array, ""]  # of the momentum
    curvature: Float[Array, ""]  # about the most that a step has met
    n_iter: Int[Array, ""]


def minimise(
    model: Quadratic,
    times: Callable[[Vector], Vector],
    solve: Callable[[Mask, Vector], Vector],
    scale: Vector,
    rtol: Array,
) -> Proposal:
    """To a share `rtol` of the first violation. In units of `scale`, the diagonal is near 1."""
    rate, enough = jnp.where(model.movable, jnp.square(scale), 0), rtol * model.violation()
    metric = jnp.where(rate > 0, 1 / rate, 0)

    def step(state: _State) -> _State:
        target = state.ahead - rate / state.curvature * state.gradient_ahead
        point = jnp.sign(target) * jnp.maximum(
            jnp.abs(target) - rate / state.curvature * model.l1, 0
        )
        change, travel = point - state.ahead, point - state.point
        image = times(change)
        gradient, met = state.gradient_ahead + image, change @ image / (change @ (metric * change))
        # The momentum restarts when it leads uphill (O'Donoghue and Candès 2015).
        age = jnp.where(change @ (metric * travel) < 0, 0, state.age + 1)
        momentum = jnp.maximum(age - 1, 0) / (age + 2)
        moved = _State(
            point, gradient, point + momentum * travel,
            gradient + momentum * (gradient - state.gradient),
            age, 0.9 * state.curvature, state.n_iter,
        )  # fmt: skip
        state = select(met > state.curvature, state._replace(curvature=1.5 * met), moved)
        return state._replace(n_iter=state.n_iter + 1)

    def at(state: _State) -> Quadratic:
        return model._replace(point=state.point, gradient=state.gradient)

    def on_orthant(state: _State) -> _State:
        here = at(state)
        subgradient = jnp.where(here.active(), here.gradient + here.l1 * jnp.sign(here.point), 0)
        trial = projected_search(here, times, subgradient, solve(here.active(), -subgradient))
        return state._replace(point=trial.point, gradient=state.gradient + trial.image)

    zero = jnp.zeros_like(model.noise)
    start = _State(*model[:2], *model[:2], zero, zero + 2, zero.astype(jnp.int32))
    end = lax.while_loop(
        lambda state: (at(state).violation() > enough) & (state.n_iter < _MAX_STEPS), step, start
    )
    end = repair(end.n_iter >= _MAX_STEPS, on_orthant, end)
    smooth = (end.point - model.point) @ (model.gradient + end.gradient) / 2
    return Proposal(
        end.point, model.l1 @ (jnp.abs(model.point) - jnp.abs(end.point)) - smooth, zero
    )
