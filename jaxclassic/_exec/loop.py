"""The compiled loop of an iterative fit. It owns stopping, history and failure."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxclassic._base.info import Info
from jaxclassic._base.precision import MATMUL_PRECISION
from jaxclassic._base.pytree import all_finite, pytree, static, take
from jaxclassic._base.status import FIRST_FAILURE, RUNNING, Status, flag
from jaxclassic._data.rows import Rows
from jaxclassic._exec import batching

T = TypeVar("T")
S = TypeVar("S")


class Solver(Protocol):
    """An iteration. Its state has an `objective`, and a `status` that is RUNNING until it ends."""

    def init(self, rows: Rows, start: Any) -> Any: ...

    def step(self, rows: Rows, state: Any) -> Any: ...

    def conclude(self, rows: Rows, state: Any) -> Any:
        """The final state, without its per-row arrays."""

    def snapshot(self, state: Any) -> object:
        """What `record=True` keeps of each iteration."""

    def group_size(self, rows: Rows, n_starts: int) -> int:
        """How many starts to run under one `vmap`. It divides `n_starts`."""


class OneStart:
    """The rest of a `Solver`, for one that runs a start at a time and has nothing to record."""

    def conclude(self, rows: Rows, state: Any) -> Any:
        return state

    def snapshot(self, state: Any) -> object:
        return None

    def group_size(self, rows: Rows, n_starts: int) -> int:
        return 1


@pytree
class Controls:
    """What the loop needs to know of a fit's settings."""

    _: dataclasses.KW_ONLY
    max_iter: int = static(default=0)
    record: bool = static(default=False)
    precision: str = static(default="full")


class Run(NamedTuple):
    """One start's progress. Given as a start, it goes on from there in full precision."""

    state: Any
    n_iter: Int[Array, ""]
    history: Float[Array, " slots"]
    path: Any

    def having(self, **fields: object) -> "Run":
        """With these fields of the state replaced."""
        return self._replace(state=self.state._replace(**fields))

    def info(self, detail: Array | float = 0) -> Info:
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


def run_all(
    controls: Controls,
    rows: Rows,
    apart: bool,
    solver: Solver | None,
    starts: object,
    *rest: object,
) -> tuple[object, ...]:
    """Every start to its end, in one program. If `apart`, the fits of a `vmap` run in turn."""
    own, resumes = _own(controls, solver), isinstance(starts, Run)

    def run(start: object) -> Run:
        begun = _begin(controls, rows, own, start)
        return _conclude(
            rows, own, _advance(controls, rows, own, resumes, controls.max_iter, begun)
        )

    def run_apart(start: object) -> Run:
        return batching.one_by_one(lambda: run(start))

    return solver, each_start(run_apart if apart and not resumes else run, starts, own, rows), *rest


def each_start(f: Callable[[S], T], starts: S, solver: Solver, rows: Rows) -> T:
    """`f` along the leading axis, under `vmap` in groups of a bounded size."""
    count = _count(starts)
    if count == 1 or (size := solver.group_size(rows, count)) == count:
        return _in_step(f, starts)
    return lax.map(f, starts, batch_size=size if size > 1 else None)


@pytree
class Paused:
    """The same loop between two slices of it. One group of starts runs at a time."""

    solver: Solver | None
    runs: Run
    group: Int[Array, ""]
    starts: object  # None if there is one group
    earlier: Run | None  # room for the ends of all groups but the last
    rest: tuple[object, ...]
    n_groups: int = static()
    resumes: bool = static()


def first_group(
    controls: Controls, rows: Rows, solver: Solver | None, starts: object, *rest: object
) -> Paused:
    own, count = _own(controls, solver), _count(starts)
    size = 1 if count == 1 else own.group_size(rows, count)
    runs = _in_step(functools.partial(_begin, controls, rows, own), take(starts, slice(size)))
    paused = Paused(
        solver, runs, jnp.int32(0), None, None, rest, count // size, isinstance(starts, Run)
    )
    if size == count:
        return paused
    ends = jax.eval_shape(lambda: _ends(controls, rows, paused))
    earlier = jax.tree.map(lambda end: jnp.zeros((count - size, *end.shape[1:]), end.dtype), ends)
    return dataclasses.replace(paused, starts=starts, earlier=earlier)


def next_slice(
    controls: Controls, rows: Rows, paused: Paused, until: Array
) -> tuple[Paused, Array]:
    """The loop after `until` iterations; and whether it runs on, its count and its objective."""
    own = _own(controls, paused.solver)
    advance = functools.partial(_advance, controls, rows, own, paused.resumes, until)
    runs = _in_step(advance, paused.runs)
    running = ((runs.state.status == RUNNING) & (runs.n_iter < controls.max_iter)).any()
    summary = jnp.array([running, runs.n_iter.max(), runs.state.objective.min()], float)
    return dataclasses.replace(paused, runs=runs), summary


def next_group(controls: Controls, rows: Rows, paused: Paused) -> Paused:
    size, group = _count(paused.runs), paused.group + 1
    earlier = jax.tree.map(
        lambda room, end: lax.dynamic_update_slice_in_dim(room, end, paused.group * size, 0),
        paused.earlier,
        _ends(controls, rows, paused),
    )
    starts = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, group * size, size), paused.starts)
    runs = _in_step(
        functools.partial(_begin, controls, rows, _own(controls, paused.solver)), starts
    )
    return dataclasses.replace(paused, runs=runs, group=group, earlier=earlier)


def after_last_group(controls: Controls, rows: Rows, paused: Paused) -> tuple[object, ...]:
    """What `run_all` gives."""
    runs = _ends(controls, rows, paused)
    if paused.earlier is not None:
        runs = jax.tree.map(lambda *parts: jnp.concatenate(parts), paused.earlier, runs)
    return paused.solver, runs, *paused.rest


def fault_of(rows: Rows, settings: object) -> Array:
    """What was wrong with the traced input, on any device."""
    fault = rows.fault if rows.axis is None else lax.pmax(rows.fault, rows.axis)
    return jnp.maximum(fault, flag(~all_finite(settings), Status.BAD_SETTING))


def _begin(controls: Controls, rows: Rows, solver: Solver, start: object) -> Run:
    if isinstance(start, Run):
        return start
    state = solver.init(rows, start)
    status = flag(~jnp.isfinite(state.objective), Status.OVERFLOW, state.status)
    fault = fault_of(rows, controls)
    state = lax.stop_gradient(state._replace(status=jnp.where(fault > 0, fault, status)))
    kept = (state.objective, solver.snapshot(state) if controls.record else None)
    slots = jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (controls.max_iter + 1, *leaf.shape)), kept
    )
    return Run(state, jnp.int32(0), *slots)


def _advance(
    controls: Controls, rows: Rows, solver: Solver, in_full: bool, until: Array | int, run: Run
) -> Run:
    def body(run: Run) -> Run:
        state, n_iter = lax.stop_gradient(solver.step(rows, run.state)), run.n_iter + 1
        overflowed = ~jnp.isfinite(state.objective) & (state.status < FIRST_FAILURE)
        state = state._replace(status=flag(overflowed, Status.OVERFLOW, state.status))
        kept = (state.objective, solver.snapshot(state) if controls.record else None)
        slots = jax.tree.map(
            lambda all, new: all.at[n_iter].set(new), (run.history, run.path), kept
        )
        return Run(state, n_iter, *slots)

    precision = MATMUL_PRECISION["full" if in_full else controls.precision]
    with jax.default_matmul_precision(precision), jax.named_scope("iterations"):
        return lax.while_loop(
            lambda run: (run.state.status == RUNNING) & (run.n_iter < until), body, run
        )


def _conclude(rows: Rows, solver: Solver, run: Run) -> Run:
    return run._replace(state=solver.conclude(rows, run.state))


def _ends(controls: Controls, rows: Rows, paused: Paused) -> Run:
    return _in_step(functools.partial(_conclude, rows, _own(controls, paused.solver)), paused.runs)


def _own(plan: Any, solver: Solver | None) -> Solver:
    return plan.solver if solver is None else solver


def _in_step(f: Callable[[S], T], starts: S) -> T:
    if _count(starts) > 1:
        return jax.vmap(f)(starts)
    one = jax.tree.map(lambda leaf: lax.squeeze(leaf, (0,)), starts)
    return jax.tree.map(lambda leaf: lax.expand_dims(leaf, (0,)), f(one))


def _count(starts: object) -> int:
    return len(jax.tree.leaves(starts)[0])
