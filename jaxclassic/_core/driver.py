"""The one driver of fits: it runs a plan or a core, and hands its result over."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxclassic._core import processes
from jaxclassic._core.boundary import Data, with_derivatives
from jaxclassic._core.checkpoints import Place
from jaxclassic._core.devices import Launcher
from jaxclassic._core.errors import TracingError
from jaxclassic._core.info import Info, report
from jaxclassic._core.loop import Plan, fault_of, run_whole, sealed
from jaxclassic._core.model import Model
from jaxclassic._core.origin import Origin
from jaxclassic._core.pytree import pytree, static, under_trace
from jaxclassic._core.rows import Rows
from jaxclassic._core.slices import in_slices
from jaxclassic._core.status import Status
from jaxclassic._core.trainable import hold

M = TypeVar("M", bound=Model)


def iterate(plan: Plan, data: Data, progress: bool = False, checkpoint: Place = None) -> Any:
    """Run `plan` to its end. Eagerly, raise or warn as its status demands."""
    rows = with_derivatives(data, plan).rows
    eager = not (rows.traced or under_trace())
    if checkpoint is not None and not eager:
        raise TracingError("A fit under jit, vmap or grad cannot write a checkpoint.")

    watched = any(processes.gather(data.devices, bool(progress) or checkpoint is not None))

    def run(launcher: Launcher) -> Any:
        if eager and watched:
            return in_slices(plan, launcher, data, progress, checkpoint)
        return launcher.run(run_whole, plan)

    return _hand_over(_hastily_first(run, rows, data, checkpoint is None), data)


def solve(core: Callable[[Rows, Any], Any], options: Any, data: Data) -> Any:
    """The same for a fit without a loop: `core(rows, options)` gives a result with an `info`."""

    def run(launcher: Launcher) -> Any:
        return launcher.run(_direct, _Direct(options, core))

    return _hand_over(_hastily_first(run, with_derivatives(data, options).rows, data), data)


def _hastily_first(
    run: Callable[[Launcher], Any], rows: Rows, data: Data, may_repeat: bool = True
) -> Any:
    launcher = Launcher(rows, data.devices)
    if may_repeat and not (rows.traced or under_trace()):
        result = run(launcher.hastily())
        if not (np.asarray(result.info.code) == Status.OVERFLOW).any():
            return result
        data.check_reading(result)
    return run(launcher)


def with_fields(model: M, **fields: Any) -> M:
    """Give a fitted model, and each model on its recorded path, what the core did not carry."""

    def for_each(lanes: tuple[int, ...]) -> dict[str, Any]:
        def repeated(origin: Origin) -> Origin:
            return (
                jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, lanes + leaf.shape), origin)
                if lanes
                else jax.device_put(origin)
            )

        return {
            name: repeated(value) if isinstance(value, Origin) else value
            for name, value in fields.items()
        }

    info = model.info
    assert info is not None
    if isinstance(info.padded_path, Model):
        path = dataclasses.replace(info.padded_path, **for_each(info.padded_history.shape))
        info = dataclasses.replace(info, padded_path=path)
    return hold(dataclasses.replace(model, info=info, **for_each(info.code.shape)))


def direct_info(objective: Array, status: Any = Status.CONVERGED, n_iter: Any = 0) -> Info:
    """The report of a fit that keeps no history."""
    code, steps, detail = (jnp.full_like(objective, x) for x in (status, n_iter, 0))
    return Info(objective, code, steps, detail, lax.stop_gradient(objective)[..., None])


def solved() -> Info:
    """The same for a fit without an objective."""
    return direct_info(jnp.zeros(()))


@pytree
class _Direct:
    options: Any
    core: Callable[[Rows, Any], Any] = static()


def _direct(rows: Rows, call: _Direct) -> Any:
    return sealed(call.core(rows, call.options), fault_of(rows, call.options))


def _hand_over(result: Any, data: Data) -> Any:
    data.check_reading(result)
    report(result.info)
    if not isinstance(result, Model):
        return hold(result)
    return with_fields(result, origin=data.origin, columns=data.columns)


def combined(infos: Info) -> Info:
    """Several classifiers as one fit: their costs add, and the worst status counts."""
    path = jax.tree.map(lambda leaf: jnp.moveaxis(leaf[:, :, 0], 0, 1), infos.padded_path)
    windows = jax.tree.map(lambda each: each[0].at[:, 0].set(each[..., 0].sum(0)), infos.windows)
    return Info(
        infos.objective.sum(), infos.code.max(), infos.steps.max(), infos.detail[0],
        infos.padded_history.sum(0), path, windows,
    )  # fmt: skip
