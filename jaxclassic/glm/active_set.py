"""The least of a quadratic plus an L1 penalty, by Newton's method on one orthant at a time.

The weights that are not 0 keep their signs, so the penalty is linear there and a step is a linear
solve. One that would cross 0 stops on it. This is feature-sign search (Lee et al. 2007), with many
weights entering and leaving at once. Unlike coordinate descent, correlation does not slow it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base.pytree import select
from jaxclassic.optimize.problem import Vector

Mask = Bool[Array, " n"]
# The solution on the free variables, and each one's squared pivot as a share of its diagonal.
Solve = Callable[[Mask, Vector], tuple[Vector, Vector]]

_MAX_SOLVES = 200
_DEPENDENT = 1e-4  # a smaller pivot says that the variables before it nearly explain this one


class Quadratic(NamedTuple):
    """A model of the objective about `point`."""

    point: Vector
    gradient: Vector  # without the L1 penalty
    l1: Vector
    movable: Mask
    scale: Vector  # the root of the Hessian's diagonal, or a guess at it
    noise: Float[Array, ""]  # in a gradient, divided by that

    def excess(self) -> Vector:
        """By how much the gradient of a variable at 0 outweighs its penalty, in any units."""
        return (jnp.abs(self.gradient) - (1 + 1e-5) * self.l1) / self.scale - self.noise

    def active(self) -> Mask:
        return self.movable & ((self.point != 0) | (self.l1 == 0))

    def violating(self) -> Mask:
        return self.movable & ~self.active() & (self.excess() > 0)

    def priority(self) -> Vector:
        """The excess, with the earlier of two equal columns ahead, as in coordinate descent."""
        position = jnp.arange(len(self.point)) / len(self.point)
        return self.excess() - 1e-3 * position * jnp.abs(self.gradient) / self.scale

    def violation(self) -> Float[Array, ""]:
        """The largest entry of the shortest subgradient."""
        subgradient = jnp.abs(self.gradient + self.l1 * jnp.sign(self.point)) / self.scale
        return jnp.where(
            self.active(), subgradient, jnp.where(self.violating(), self.excess(), 0)
        ).max()


class Proposal(NamedTuple):
    """Where the model is least, or nearly."""

    point: Vector
    gain: Float[Array, ""]
    pivot: Float[Array, ""]  # the least of the last solve, or 0 if that is unknown


class _Search(NamedTuple):
    point: Vector
    gradient: Vector
    gain: Array
    pivot: Array
    may_enter: Bool[Array, ""]
    barred: Mask
    done: Bool[Array, ""]
    n_iter: Int[Array, ""]
    n_steps: Int[Array, ""]  # the iterations that did more than bar a variable


def minimise(model: Quadratic, times: Callable[[Vector], Vector], solve: Solve) -> Proposal:
    """After the first step, variables enter only at an orthant's optimum, so none can cycle."""

    def step(state: _Search) -> _Search:
        here = model._replace(point=state.point, gradient=state.gradient)
        entering = here.violating() & state.may_enter & ~state.barred
        free = here.active() | entering
        sign = jnp.where(entering, -jnp.sign(state.gradient), jnp.sign(state.point))
        subgradient = jnp.where(free, state.gradient + model.l1 * sign, 0)
        direction, pivots = solve(free, -subgradient)
        most_violating = (
            jnp.arange(len(free)) == jnp.where(entering, here.priority(), -jnp.inf).argmax()
        )
        dependent = entering & ~most_violating & (pivots < _DEPENDENT)
        backwards = entering & (direction * sign < 0)
        trial = projected_search(
            here, times, subgradient, jnp.where(backwards | ~free, 0, direction)
        )
        # The others counted on those that went backwards, and are then solved for again.
        rejected = backwards & ~(trial.accepted & (trial.length >= 0.25))
        rejected &= ~(most_violating & (backwards == entering).all())
        barred = jnp.where(dependent.any(), dependent, rejected)
        stuck = ~trial.accepted
        # Only at an orthant's optimum is the leader sure to go forwards.
        early = stuck & entering.any() & (state.n_steps == 0)
        optimal = ((trial.whole & ~backwards.any()) | stuck) & ~early
        after = model._replace(point=trial.point, gradient=state.gradient + trial.image)
        moved = _Search(
            after.point, after.gradient, state.gain + trial.gain, jnp.where(free, pivots, 1).min(),
            optimal, jnp.zeros_like(barred),
            optimal & (~after.violating().any() | (stuck & state.may_enter)),
            state.n_iter, state.n_steps + 1,
        )  # fmt: skip
        state = select(barred.any(), state._replace(barred=state.barred | barred), moved)
        return state._replace(n_iter=state.n_iter + 1)

    zero, no = jnp.zeros_like(model.noise), jnp.zeros_like(model.noise, bool)
    start = _Search(
        model.point, model.gradient, zero, zero, ~no, jnp.zeros_like(model.movable), no,
        *[jnp.zeros_like(zero, jnp.int32)] * 2,
    )  # fmt: skip
    end = lax.while_loop(lambda state: ~state.done & (state.n_iter < _MAX_SOLVES), step, start)
    return Proposal(end.point, end.gain, jnp.where(end.done, end.pivot, 0))


class Trial(NamedTuple):
    """A step along a direction, on which the variables that reach 0 stay there."""

    length: Array
    point: Vector
    image: Vector  # the Hessian times the step
    gain: Array
    accepted: Array
    whole: Array  # whether it is Newton's step itself


def projected_search(
    model: Quadratic, times: Callable[[Vector], Vector], subgradient: Vector, direction: Vector
) -> Trial:
    """The longest step that gains enough, by halving; or no step."""
    crosses = (model.l1 > 0) & (jnp.sign(model.point) * direction < 0)
    reach = jnp.where(crosses, -model.point / jnp.where(crosses, direction, 1), jnp.inf)
    nearest = reach.min()

    def shorter(trial: Trial) -> Trial:
        half = jnp.where(trial.length > 2.0**-12, trial.length / 2, 0)
        length = jnp.where(trial.length > nearest, jnp.clip(nearest, half, 1), half)
        point = jnp.where(reach <= length, 0, model.point + length * direction)
        change = point - model.point
        image = times(change)
        gain = -change @ (subgradient + image / 2)
        # Dropping a variable is progress, even if its gain is lost in rounding.
        drops = (length == nearest) & (gain > -jnp.square(model.noise))
        accepted = drops | (gain > 0.1 * jnp.abs(change @ subgradient))
        return Trial(length, point, image, gain, accepted, (length == 1) & (nearest > 1))

    zero = jnp.zeros_like(nearest)
    start = Trial(zero + 2, model.point, jnp.zeros_like(subgradient), zero, zero > 0, zero > 0)
    end = lax.while_loop(
        lambda trial: ~trial.accepted & (trial.length > jnp.minimum(nearest, 1) / 16),
        shorter,
        start,
    )
    return select(end.accepted, end, start)
