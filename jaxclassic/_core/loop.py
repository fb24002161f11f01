"""The compiled loop of an iterative fit. It owns stopping, history and failure."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._core import batching, hardware
from jaxclassic._core.info import Info
from jaxclassic._core.precision import MATMUL_PRECISION
from jaxclassic._core.pytree import pytree, static, take
from jaxclassic._core.rows import Rows
from jaxclassic._core.status import FIRST_FAILURE, RUNNING, Status, flag, poison

_BUSY_CELLS = 2**14


class Solver(Protocol):
    """An iteration. Its state has an `objective`, and a `status` that is RUNNING until it ends."""

    def init(self, rows: Rows, start: Any) -> Any: ...

    def step(self, rows: Rows, state: Any) -> Any: ...

    def conclude(self, rows: Rows, state: Any) -> Any:
        """The final state, without its per-row arrays."""

    def snapshot(self, state: Any) -> Any:
        """What `record=True` keeps of each iteration."""

    def lanes_at_once(self, rows: Rows, lanes: int) -> int:
        """How many starts to run under one `vmap`."""


class OneStart:
    """The rest of a `Solver`, for one with a single start and nothing to record."""

    def conclude(self, rows: Rows, state: Any) -> Any:
        return state

    def snapshot(self, state: Any) -> Any:
        return None

    def lanes_at_once(self, rows: Rows, lanes: int) -> int:
        return 1


class Run(NamedTuple):
    """One start's progress."""

    state: Any
    n_iter: Int[Array, ""]
    history: Float[Array, " slots"]
    path: Any

    def info(self, detail: Any = 0) -> Info:
        """The report of a finished run."""
        history, path = jax.tree.map(self._repeat_last, (self.history, self.path))
        status = flag(self.state.status == RUNNING, Status.MAX_ITER, self.state.status)
        numbers = (self.state.objective, status, self.n_iter, detail)
        objective, code, steps, detail = (jnp.asarray(x, history.dtype) for x in numbers)
        monitor = getattr(self.state, "monitor", None)
        return Info(objective, code, steps, detail, history, path, monitor)

    def _repeat_last(self, slots: Array) -> Array:
        used = jnp.arange(len(slots)) <= self.n_iter
        return jnp.where(
            jnp.expand_dims(used, range(1, slots.ndim)), slots, slots[self.n_iter][None]
        )


@pytree
class Plan:
    """The settings of an iterative fit. Numbers are leaves; shapes and choices are static."""

    _: dataclasses.KW_ONLY
    max_iter: int = static()
    record: bool = static(default=False)
    precision: str = static(default="full")

    def reading(self, rows: Rows) -> Rows:
        """The rows as the fit reads them."""
        return rows

    def runs_lanes_apart(self, rows: Rows) -> bool:
        """Whether a CPU should run the lanes of a `vmap` one by one, and not in step.

        In step, every lane pays for the slowest, which only tiny lanes or shared passes repay.
        """
        return rows.cells >= _BUSY_CELLS

    def prepare(self, rows: Rows) -> tuple[Solver, Any]:
        """The solver, and its starts along a leading axis."""
        raise NotImplementedError

    def finish(self, rows: Rows, solver: Any, runs: Run) -> Any:
        """A result with an `info`, from a run of each start."""
        raise NotImplementedError


def run_whole(rows: Rows, plan: Plan) -> Any:
    rows = plan.reading(rows)
    fixed_rows, fixed_plan = lax.stop_gradient((rows, plan))
    solver, starts = fixed_plan.prepare(fixed_rows)

    def run(start: Any) -> Run:
        begun = begin(fixed_rows, fixed_plan, solver, start)
        ended = advance(fixed_rows, fixed_plan, solver, begun, plan.max_iter)
        return ended._replace(state=solver.conclude(fixed_rows, ended.state))

    def run_apart(start: Any) -> Run:
        return batching.one_by_one(lambda: run(start))

    apart = hardware.on_cpu() and rows.axis is None and plan.runs_lanes_apart(rows)
    runs = each_lane(run_apart if apart else run, starts, solver, rows)
    return sealed(plan.finish(rows, solver, runs), fault_of(rows, plan))


def begin(rows: Rows, plan: Plan, solver: Solver, start: Any) -> Run:
    state = solver.init(rows, start)
    status = flag(~jnp.isfinite(state.objective), Status.OVERFLOW, state.status)
    fault = fault_of(rows, plan)
    state = lax.stop_gradient(state._replace(status=jnp.where(fault > 0, fault, status)))
    kept = (state.objective, solver.snapshot(state) if plan.record else None)
    slots = jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (plan.max_iter + 1, *leaf.shape)), kept
    )
    return Run(state, jnp.int32(0), *slots)


def advance(rows: Rows, plan: Plan, solver: Solver, run: Run, until: Any) -> Run:
    def turn(run: Run) -> Run:
        state, n_iter = lax.stop_gradient(solver.step(rows, run.state)), run.n_iter + 1
        spoiled = ~jnp.isfinite(state.objective) & (state.status < FIRST_FAILURE)
        state = state._replace(status=flag(spoiled, Status.OVERFLOW, state.status))
        kept = (state.objective, solver.snapshot(state) if plan.record else None)
        slots = jax.tree.map(
            lambda all, new: all.at[n_iter].set(new), (run.history, run.path), kept
        )
        return Run(state, n_iter, *slots)

    precision = jax.default_matmul_precision(MATMUL_PRECISION[plan.precision])
    with precision, jax.named_scope("iterations"):
        return lax.while_loop(
            lambda run: (run.state.status == RUNNING) & (run.n_iter < until), turn, run
        )


def each_lane(f: Callable[[Any], Any], lanes: Any, solver: Solver, rows: Rows) -> Any:
    """`f` of each lane, under `vmap` in groups of a bounded size."""
    count = len(jax.tree.leaves(lanes)[0])
    if count == 1:
        return jax.tree.map(lambda leaf: leaf[None], f(take(lanes, 0)))
    group = solver.lanes_at_once(rows, count)
    if group == count:
        return jax.vmap(f)(lanes)
    return lax.map(f, lanes, batch_size=group if group > 1 else None)


def fault_of(rows: Rows, options: Any) -> Array:
    """What was wrong with the traced input, on any device."""
    fault = rows.fault if rows.axis is None else lax.pmax(rows.fault, rows.axis)
    return jnp.maximum(fault, flag(~_all_finite(options), Status.BAD_SETTING))


def _all_finite(tree: Any) -> Array:
    floats = [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return jnp.array([jnp.isfinite(leaf).all() for leaf in floats], bool).all()


def sealed(result: Any, fault: Array) -> Any:
    """`result` with its final status, and with NaN parameters if that is a failure."""
    info, parameters = result.info, _with_info(result, None)
    status = lax.stop_gradient(info.code).astype(jnp.int32)
    status = flag(~_all_finite(parameters) & (status < FIRST_FAILURE), Status.OVERFLOW, status)
    status = jnp.where(fault > 0, fault, status)
    failed = (status >= FIRST_FAILURE).any()
    parameters, objective = poison((parameters, info.objective), failed)
    code = status.astype(info.code.dtype)
    return _with_info(parameters, dataclasses.replace(info, objective=objective, code=code))


def _with_info(result: Any, info: Info | None) -> Any:
    if isinstance(result, tuple):
        return result._replace(info=info)  # type: ignore[attr-defined]
    return dataclasses.replace(result, info=info)
