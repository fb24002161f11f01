"""The loop a few turns at a time, so that the host can draw a bar and write checkpoints."""

import time
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from tqdm import tqdm

from jaxclassic._core import processes
from jaxclassic._core.boundary import Data
from jaxclassic._core.checkpoints import Checkpoint, Place
from jaxclassic._core.devices import Launcher
from jaxclassic._core.loop import Plan, Run, Solver, advance, begin, each_lane, fault_of, sealed
from jaxclassic._core.rows import Rows
from jaxclassic._core.status import RUNNING

_SLICE_SECONDS = 0.2


def in_slices(plan: Plan, launcher: Launcher, data: Data, progress: bool, place: Place) -> Any:
    """What `run_whole` gives, without a callback."""
    checkpoint, own, done = None, None, 0
    if place is not None:
        first, shapes = launcher.traced(_first_slice, plan)
        following, _ = launcher.traced(_next_slice, (plan, np.int32(0)), shapes)
        checkpoint = Checkpoint(place, data, plan, [first, following])
        own, done = checkpoint.restore(jax.tree.structure(shapes))
    plan = launcher.shared(plan)
    own, turns, running = own or launcher(_first_slice, plan), 1, True
    with tqdm(total=plan.max_iter, unit="iteration", disable=not progress) as bar:
        while running:
            began, done = time.monotonic(), min(done + turns, plan.max_iter)
            own = launcher(_next_slice, (plan, np.int32(done)), own)
            runs = own[1]
            status, objective, n_iter = jax.device_get(
                launcher.agreed((runs.state.status, runs.state.objective, runs.n_iter))
            )
            data.check_reading(status)
            running = done < plan.max_iter and (status == RUNNING).any()
            bar.set_postfix(objective=f"{objective.min():.6g}", refresh=False)
            bar.update(int(n_iter.max()) - bar.n)
            if all(processes.gather(data.devices, time.monotonic() - began < _SLICE_SECONDS)):
                turns *= 2
            if checkpoint is not None:
                checkpoint.keep(own, done, last=not running)
        bar.total = bar.n
    return launcher.agreed(launcher(_last_slice, plan, own))


def _first_slice(rows: Rows, plan: Plan, _: None) -> tuple[Solver, Run]:
    rows = plan.reading(rows)
    solver, starts = plan.prepare(rows)
    return solver, each_lane(lambda start: begin(rows, plan, solver, start), starts, solver, rows)


def _next_slice(rows: Rows, shared: tuple[Plan, Array], own: Any) -> tuple[Solver, Run]:
    (plan, until), (solver, runs) = shared, own
    rows = plan.reading(rows)
    return solver, each_lane(
        lambda run: advance(rows, plan, solver, run, until), runs, solver, rows
    )


def _last_slice(rows: Rows, plan: Plan, own: Any) -> Any:
    rows, (solver, runs) = plan.reading(rows), own
    states = each_lane(lambda state: solver.conclude(rows, state), runs.state, solver, rows)
    return sealed(plan.finish(rows, solver, runs._replace(state=states)), fault_of(rows, plan))
