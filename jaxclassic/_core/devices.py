"""Running a core: under `jit` on one device, or under `pmap` on shares of the rows."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxclassic._core import processes
from jaxclassic._core.errors import InputError, TracingError
from jaxclassic._core.precision import compiled, full_precision
from jaxclassic._core.pytree import checksum, under_trace
from jaxclassic._core.rows import Rows, padded_size
from jaxclassic._core.sources import Streamed

Devices = Sequence[Any] | None

_AXIS = "jaxclassic_rows"


def check_devices(devices: Devices, axis: Hashable | None, *inputs: Any) -> tuple[Any, ...] | None:
    """`devices` as a tuple, if they can be used here."""
    if devices is None:
        return None
    if axis is not None or under_trace(inputs):
        raise TracingError(
            "devices= cannot be used under jit, vmap, grad or pmap, where it could sum only part "
            "of the rows. Inside your own pmap or shard_map, pass axis_name= instead."
        )
    chosen = tuple(devices) if isinstance(devices, Sequence) else ()
    if not chosen or not all(isinstance(device, jax.Device) for device in chosen):
        raise InputError(f"devices must be a list such as jax.devices(), not {devices!r}.")
    if len(set(chosen)) < len(chosen):
        raise InputError("devices lists a device more than once.")
    if processes.are_several(chosen):
        processes.require_joined(chosen)
    return chosen


class Share(NamedTuple):
    """This process's part of the rows."""

    size: int  # with padding, so that every device of every process has as many
    first: int
    total: int


def share_of(n_rows: int, columns: Any, devices: Devices) -> Share:
    """Agree on the shares. `columns` is whatever describes them."""
    processes.require_same(devices, columns, "have different columns: {} and {}.")
    first, total = processes.count_before(devices, n_rows)
    if not total:
        raise InputError("There are no rows.")
    count = len(_local(devices)) if devices else 1
    return Share(
        count * padded_size(max(processes.gather(devices, -(-n_rows // count)))), first, total
    )


def _local(devices: Sequence[Any]) -> list[Any]:
    return [device for device in devices if device.process_index == jax.process_index()]


class Launcher:
    """Calls `core(rows, shared, own)`, where `own` is what an earlier call left on each device."""

    def __init__(self, rows: Rows, devices: tuple[Any, ...] | None) -> None:
        self._devices = devices
        self._rows = rows if devices is None else _shares(rows, devices)

    def __call__(self, core: Callable[..., Any], shared: Any, own: Any = None) -> Any:
        if self._devices is None:
            return _on_one_device(core)(self._rows, shared, own)
        check_devices(self._devices, None, shared)
        if processes.are_several(self._devices):
            marks = checksum(shared, (core.__name__, jax.tree.structure(shared)))
            processes.require_same(self._devices, marks, "were given different settings.")
        # pmap rejects arrays that are committed to one device.
        return _on_devices(core, self._devices)(self._rows, jax.device_get(shared), own)

    def traced(self, core: Callable[..., Any], shared: Any, own: Any = None) -> tuple[Any, Any]:
        """One device's program, and the shapes of its result."""
        axes = [] if self._devices is None else [(_AXIS, len(self._devices))]
        rows = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf)[len(axes) :], jax.typeof(leaf).dtype),
            self._rows,
        )
        return jax.make_jaxpr(full_precision(core), axis_env=axes, return_shape=True)(
            rows, shared, own
        )

    def agreed(self, result: Any) -> Any:
        """A result that every device holds, as ordinary arrays."""
        if self._devices is None:
            return result
        first = jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0))[0], result)
        return jax.device_put(first)


def launch(core: Callable[[Rows, Any], Any], rows: Rows, shared: Any, devices: Any = None) -> Any:
    """`core(rows, shared)`, compiled. `core` must be a plain function, so that it is cached."""
    launcher = Launcher(rows, devices)
    return launcher.agreed(launcher(_stateless(core), shared))


@functools.cache
def _stateless(core: Callable[[Rows, Any], Any]) -> Callable[..., Any]:
    return functools.wraps(core)(lambda rows, shared, own: core(rows, shared))


@functools.cache
def _on_one_device(core: Callable[..., Any]) -> Callable[..., Any]:
    return compiled()(core)


@functools.cache
def _on_devices(core: Callable[..., Any], devices: tuple[Any, ...]) -> Callable[..., Any]:
    return jax.pmap(full_precision(core), _AXIS, in_axes=(0, None, 0), devices=devices)


def _shares(rows: Rows, devices: tuple[Any, ...]) -> Rows:
    local = _local(devices)
    count, size = len(local), rows.size // len(local)
    starts, streamed = (
        size * np.arange(count, dtype=np.int32),
        rows.X if isinstance(rows.X, Streamed) else None,
    )
    columns = jax.tree.map(
        lambda leaf: np.asarray(leaf).reshape(count, size, *leaf.shape[1:]),
        {"X": None if streamed else rows.X, "y": rows.y, "weight": rows.weight},
    )
    if streamed:
        readers: Any = np.full(count, streamed.reader)
        columns["X"] = Streamed((size, rows.n_features), readers, cast(Any, starts))
    fault: Any = np.full(count, rows.fault)
    shares = dataclasses.replace(
        rows, **columns, first=rows.first + starts, fault=fault, axis=_AXIS
    )
    mesh = jax.sharding.Mesh(np.array(local), (_AXIS,))
    return jax.device_put(shares, jax.NamedSharding(mesh, jax.sharding.PartitionSpec(_AXIS)))
