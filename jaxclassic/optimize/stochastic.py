"""Stochastic and mini-batch descent with any optax optimiser. A driver's step is an epoch."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base import random
from jaxclassic._base.precision import full_precision
from jaxclassic._base.pytree import pytree, select, static, stored_as
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data import settings
from jaxclassic._data.rows import Block, Rows
from jaxclassic.optimize.problem import Problem, has_exploded

if TYPE_CHECKING:
    import optax  # slow to import, so that is left until a program is traced

Params = TypeVar("Params")
Extra = TypeVar("Extra")

_FIRST_COST_ROWS = 4096  # the cost at the start is not worth a pass over more
_PATIENT_EPOCHS, _PATIENT_UPDATES = 10, 300
_MAX_DEFAULT_RATE = 0.1


@full_precision
def batch_update(
    cost: Callable[[Params], tuple[Array, Extra]],
    params: Params,
    optimizer: "optax.GradientTransformation",
    state: "optax.OptState",
) -> tuple[Params, "optax.OptState", Extra]:
    """Take one step of an optax optimiser, as a pure function.

    Args:
        cost: a function from the parameters to a pair: the batch's cost, and anything else.
        params: any pytree of parameters.
        optimizer: an optax optimiser.
        state: the optimiser's state, at first `optimizer.init(params)`.

    Returns:
        The new parameters, the new state, and whatever else `cost` returned before the step.

    Example:
        >>> import optax, jaxclassic as jc
        >>> descent = optax.sgd(0.25)
        >>> state = descent.init(1.0)
        >>> w, state, before = jc.optimize.batch_update(lambda w: (w**2, w), 1.0, descent, state)
        >>> float(w)
        0.5
    """
    return _update(cost, params, optimizer, state)


def _update(
    cost: Callable[[Params], tuple[Array, Extra]],
    params: Params,
    optimizer: "optax.GradientTransformation",
    state: "optax.OptState",
) -> tuple[Params, "optax.OptState", Extra]:
    """At the precision of the loop that calls it."""
    import optax

    (value, extra), gradient = jax.value_and_grad(cost, has_aux=True)(params)
    optimizer = optax.with_extra_args_support(optimizer)
    update, state = optimizer.update(gradient, state, params, value=value)
    return optax.apply_updates(params, update), state, extra


@stored_as("DecayingRate")
@pytree
class DecayingRate:
    c1: Float[Array, ""]
    c2: Float[Array, ""]

    def __call__(self, t: int | Array) -> Array:
        return self.c1 / (t + self.c2)


def decaying_rate(c1: settings.Scalar, c2: settings.Scalar) -> DecayingRate:
    """Make the schedule c1 / (t + c2) for the rate after t updates, which lets a descent settle.

    Args:
        c1: the numerator. The first rate is c1 / c2.
        c2: the number of updates after which the rate has halved.

    Returns:
        A schedule to pass as `learning_rate`. New values of c1 and c2 compile nothing.

    Raises:
        InputError: if either is not a positive number.

    Example:
        >>> import jaxclassic as jc
        >>> rate = jc.optimize.decaying_rate(50, 100)
        >>> float(rate(0)), float(rate(100))
        (0.5, 0.25)
    """
    return DecayingRate(
        settings.number("c1", c1, strict=True), settings.number("c2", c2, strict=True)
    )


@pytree
class Schedule:
    """A user's own schedule. It is static, so a new function compiles again."""

    function: Callable[[Array], settings.Scalar] = static()

    def __call__(self, t: Array) -> settings.Scalar:
        return self.function(t)


def first_rate(rate: settings.Scalar | Callable[..., settings.Scalar]) -> settings.Scalar:
    """The rate of the first update, which the message of a divergence quotes."""
    return rate(0) if callable(rate) else rate


class _Best(NamedTuple):
    theta: Any  # kept only for early stopping
    score: Float[Array, ""]
    reference: Float[Array, ""]  # the score at the last clear gain
    n_stalled: Int[Array, ""]  # epochs since then


class Epochs(NamedTuple):
    """Where the descent stands."""

    problem: Problem
    theta: Any
    objective: Float[Array, ""]  # the mean over the last epoch, until the end makes it exact
    first: Float[Array, ""]
    epoch: Int[Array, ""]
    memory: "optax.OptState"
    best: _Best
    monitor: Float[Array, "windows 2"]
    status: Int[Array, ""]


@pytree
class Stochastic:
    """A start is a `(problem, theta)`. Rows may carry a weight for validation in `per_row`."""

    rate: settings.Rate | None  # a number or a schedule; None for one that suits a whitened problem
    tol: Float[Array, ""] | None  # None runs every epoch
    key: Array
    optimizer: settings.Optimizer = static()
    epochs: int = static()  # at most
    batch_size: int = static()
    window: int = static()
    capped: bool = static()  # whether `epochs` is a limit that it should stop short of

    @property
    def detail(self) -> settings.Scalar:
        return _MAX_DEFAULT_RATE if self.rate is None else first_rate(self.rate)

    def init(self, rows: Rows, start: tuple[Problem, Any]) -> Epochs:
        problem, theta = start
        params = problem.params(theta)
        sample = rows.take(jnp.arange(0, rows.size, -(-rows.size // _FIRST_COST_ROWS)))
        costs = problem.costs(rows.varying(params), sample)
        total, weight = rows.across_devices((sample.weight @ costs, sample.weight.sum()))
        cost = total / jnp.where(weight > 0, weight, 1) + problem.penalty(params)
        best = _Best(
            None if rows.per_row is None else theta, cost + jnp.inf, cost + jnp.inf, jnp.int32(0)
        )
        windows = jnp.zeros((self.epochs * rows.size * rows.n_devices // self.window + 1, 2))
        memory = self._optimizer(rows.count(), problem, theta).init(theta)
        running = flag(False, 0, RUNNING)
        return Epochs(problem, theta, cost, cost, jnp.int32(0), memory, best, windows, running)

    def step(self, rows: Rows, state: Epochs) -> Epochs:
        problem, count = state.problem, rows.count()
        optimizer = self._optimizer(count, problem, state.theta)
        size = -(-self.batch_size // rows.n_devices)
        # A short last batch takes a shorter step, so that its few rows count as any others do.
        batch_weight = problem.weight / count * jnp.minimum(size * rows.n_devices, count)

        def learn(block: Block, batch: Array, carry: Any) -> Any:
            def cost(theta: Any) -> tuple[Array, Array]:
                params = problem.params(theta)
                costs = block.weight * problem.costs(_summing_gradients(rows, params), block)
                return _total(rows, costs.sum()) / batch_weight + problem.penalty(params), costs

            theta, memory, costs = _update(cost, carry[0], optimizer, carry[1])
            if not hardware.tuning().scalar_loops:
                some = rows.across_devices(block.weight.sum()) > 0
                theta, memory = select(some, (theta, memory), carry[:2])
            seen = jnp.stack([costs, block.weight], 1)
            return theta, memory, lax.dynamic_update_slice_in_dim(carry[2], seen, batch * size, 0)

        start = (state.theta, state.memory, rows.varying(jnp.zeros((rows.size + size, 2))))
        theta, memory, seen = rows.shuffled(self.key, state.epoch, learn, start, size)
        mean_cost = rows.across_devices(seen[:, 0].sum()) / problem.weight
        moved = state._replace(
            theta=theta,
            objective=mean_cost + problem.penalty(problem.params(theta)),
            epoch=state.epoch + 1,
            memory=memory,
            monitor=self._monitored(rows, state, seen, count),
        )
        return self._with_status(rows, moved, count)

    def conclude(self, rows: Rows, state: Epochs) -> Epochs:
        theta = state.theta if rows.per_row is None else state.best.theta
        objective = state.problem.value(rows, theta)
        worse = ~(objective <= state.first + jnp.abs(state.first)) & (
            state.status <= Status.MAX_ITER
        )
        status = flag(worse, Status.DIVERGED, state.status)
        return state._replace(theta=theta, objective=objective, memory=None, status=status)

    def snapshot(self, state: Epochs) -> object:
        return state.problem.params(state.theta)

    def group_size(self, rows: Rows, n_starts: int) -> int:
        return hardware.group_size(n_starts, 2 * rows.size, 2**25)

    def _optimizer(
        self, count: Array, problem: Problem, theta: object
    ) -> "optax.GradientTransformation":
        import optax

        optimizer, unit = self.optimizer(self._rate(count, theta)), problem.unit()
        if unit is None:
            return optimizer
        return optax.chain(optax.scale(1 / unit), optimizer, optax.scale(unit))

    def _rate(self, count: Array, theta: Any) -> settings.Rate:
        if self.rate is not None:
            return self.rate
        # Falling in a straight line to 0 needs no tuning (Defazio et al. 2023).
        updates = self.epochs * jnp.ceil(count / self.batch_size)
        stable = min(_MAX_DEFAULT_RATE, self.batch_size / (self.batch_size + theta.size) / 2)
        peak = jnp.minimum(stable, 3 * updates**-0.5)
        return lambda t: peak * jnp.maximum(1 - t / updates, 0)

    def _monitored(self, rows: Rows, state: Epochs, seen: Array, count: Array) -> Array:
        # The examples before this epoch, as whole windows and a rest, so that nothing overflows.
        carried, rest = jnp.divmod(state.epoch * (count % self.window), self.window)
        whole = state.epoch * (count // self.window) + carried
        window = (rest + jnp.arange(len(seen), dtype=jnp.int32) * rows.n_devices) // self.window
        sums = jax.ops.segment_sum(seen, window, len(seen) * rows.n_devices // self.window + 2)
        indices = whole + jnp.arange(len(sums), dtype=jnp.int32)
        return state.monitor.at[indices].add(rows.across_devices(sums), mode="drop")

    def _with_status(self, rows: Rows, state: Epochs, count: Array) -> Epochs:
        score, best = state.objective, state.best
        if rows.per_row is not None:
            held_out = dataclasses.replace(rows, weight=rows.per_row)
            params, width = state.problem.params(state.theta), state.problem.width()
            score = held_out.sum(state.problem.block_cost, params, width=width)
            score *= state.problem.weight / held_out.total_weight()
            best = best._replace(theta=select(score < best.score, state.theta, best.theta))
        finished = state.epoch >= self.epochs
        if self.tol is not None:
            gained = score < best.reference - self.tol * state.problem.decrease_scale(state.first)
            reference, n_stalled = (
                jnp.where(gained, score, best.reference),
                jnp.where(gained, 0, best.n_stalled + 1),
            )
            best = best._replace(
                score=jnp.minimum(score, best.score), reference=reference, n_stalled=n_stalled
            )
            patient = n_stalled * jnp.ceil(count / self.batch_size) >= _PATIENT_UPDATES
            finished = ((n_stalled >= _PATIENT_EPOCHS) & patient) | (finished & (not self.capped))
        exploded = has_exploded(state.objective, state.first)
        status = flag(exploded, Status.DIVERGED, flag(finished, Status.CONVERGED, RUNNING))
        return state._replace(best=best, status=status)


def hold_out(rows: Rows, share: Array, key: Array) -> Rows:
    """The rows, with about `share` of them moved from training to validation."""
    draw = random.uniform(key, -1, rows.numbers())
    draw = jnp.where(rows.weight > 0, draw, jnp.inf)
    held = (draw < share) | (draw == draw.min())
    kept, held_out = jnp.where(held, 0, rows.weight), jnp.where(held, rows.weight, 0)
    return dataclasses.replace(rows, weight=kept, per_row=held_out)


# These two make a gradient the sum of the devices' gradients, whatever shard_map keeps track of.


def _summing_gradients(rows: Rows, params: Params) -> Params:
    if rows.axis is None:
        return params
    spread = jax.custom_vjp(rows.varying)
    spread.defvjp(lambda p: (rows.varying(p), None), lambda _, g: (rows.across_devices(g),))
    return spread(params)


def _total(rows: Rows, value: Array) -> Array:
    if rows.axis is None:
        return value
    total = jax.custom_vjp(rows.across_devices)
    total.defvjp(lambda v: (rows.across_devices(v), None), lambda _, g: (rows.varying(g),))
    return total(value)
