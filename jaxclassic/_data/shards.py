"""How the rows are divided between devices and processes."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax

from jaxclassic._backend import processes
from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.pytree import under_trace
from jaxclassic._data.rows import padded_size

Devices = Sequence[jax.Device] | None


def check_devices(
    devices: Devices, axis: Hashable | None, *inputs: object
) -> tuple[jax.Device, ...] | None:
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


class Shard(NamedTuple):
    """This process's part of the rows."""

    size: int  # with padding, so that every device of every process has as many
    first: int
    total: int


def shard_of(n_rows: int, columns: object, devices: Devices, width: int = 1) -> Shard:
    """Agree on the shards. `columns` is whatever describes them."""
    processes.require_same(devices, columns, "have different columns: {} and {}.")
    first, total = processes.count_before(devices, n_rows)
    if not total:
        raise InputError("There are no rows.")
    count = len(local_devices(devices)) if devices else 1
    longest = max(processes.gather(devices, -(-n_rows // count)))
    return Shard(count * padded_size(longest, width), first, total)


def local_devices(devices: Sequence[jax.Device]) -> list[jax.Device]:
    return [device for device in devices if device.process_index == jax.process_index()]
