"""Running a core: under `jit` on one device, or under `pmap` on shares of the rows."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np

from jaxclassic._core import batching, hardware, processes
from jaxclassic._core.errors import InputError, TracingError
from jaxclassic._core.precision import compiled, full_precision
from jaxclassic._core.pytree import checksum, under_trace
from jaxclassic._core.rows import Rows, padded_size
from jaxclassic._core.sources import Streamed

T = TypeVar("T")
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
    """Calls `core(rows, shared, own)`, where `own` is what an earlier call left on each device.

    The rows go to the devices once, however many calls follow.
    """

    def __init__(self, rows: Rows, devices: tuple[Any, ...] | None) -> None:
        self._devices = devices
        if devices is not None:
            rows = _shares(rows, devices)
        elif not (hardware.on_cpu() or under_trace(rows)):  # a CPU reads the host's copy in place
            rows = jax.device_put(rows)
        self._rows = rows

    def hastily(self) -> "Launcher":
        """The same rows, for programs that leave out the rare fallbacks."""
        hasty = copy.copy(self)
        hasty._rows = dataclasses.replace(self._rows, hasty=True)
        return hasty

    def shared(self, tree: T) -> T:
        """`tree` on every device, where each process must have given the same."""
        if self._devices is None:
            return tree
        check_devices(self._devices, None, tree)
        if not processes.are_several(self._devices):
            return jax.device_put(tree, _sharding(self._devices))
        marks = checksum(tree, jax.tree.structure(tree))
        processes.require_same(self._devices, marks, "were given different settings.")
        return jax.device_get(tree)  # pmap joins the processes' arrays only from the host

    def __call__(self, core: Callable[..., Any], shared: Any, own: Any = None) -> Any:
        if self._devices is None:
            return _on_one_device(core)(self._rows, shared, own)
        processes.require_same(self._devices, core.__name__, "were given different settings.")
        return _on_devices(core, self._devices)(self._rows, shared, own)

    def run(self, core: Callable[[Rows, Any], Any], shared: Any) -> Any:
        """`core(rows, shared)`, compiled. `core` must be a plain function, to be cached."""
        return self.agreed(self(_stateless(core), self.shared(shared)))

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
        # By way of the host, so that the result is committed to no device.
        first = jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0))[0], result)
        return jax.device_put(first)


@functools.cache
def _stateless(core: Callable[[Rows, Any], Any]) -> Callable[..., Any]:
    @functools.wraps(core)
    def run(rows: Rows, shared: Any, _: None) -> Any:
        return batching.within_memory(rows, lambda: core(rows, shared))

    return run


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
        lambda leaf: hardware.in_place(leaf).reshape(count, size, *leaf.shape[1:]),
        {"X": None if streamed else rows.X, "y": rows.y, "weight": rows.weight},
    )
    if streamed:
        readers: Any = np.full(count, streamed.reader)
        columns["X"] = Streamed((size, rows.n_features), readers, cast(Any, starts))
    fault: Any = np.full(count, rows.fault)
    shares = dataclasses.replace(
        rows, **columns, first=rows.first + starts, fault=fault, axis=_AXIS
    )
    return jax.device_put(shares, _sharding(local, _AXIS))


def _sharding(devices: Sequence[Any], *axes: str) -> jax.NamedSharding:
    return jax.NamedSharding(jax.sharding.Mesh(np.array(devices), (_AXIS,)), jax.P(*axes))
