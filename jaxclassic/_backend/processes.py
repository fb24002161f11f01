"""Several processes in one fit: what they tell each other on the host, and failing together.

A process that fails sends its error in place of its next message. The others are waiting for that
message, so they all raise it and none is left in a collective.
"""

import contextvars
import functools
import json
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxclassic._backend import hardware
from jaxclassic._base import errors
from jaxclassic._base.modes import in_any_mode

P = ParamSpec("P")
R = TypeVar("R")

_USUAL_BYTES = 2**14  # a message's room grows from here by powers of two, so that few sizes compile
_joined = contextvars.ContextVar("joined", default=False)


def are_several(devices: object) -> bool:
    """Whether some of `devices` belong to another process."""
    return isinstance(devices, list | tuple) and any(
        isinstance(device, jax.Device) and device.process_index != jax.process_index()
        for device in devices
    )


def collective(fit: Callable[P, R]) -> Callable[P, R]:
    """Shape `fit` for the devices that it uses, which may be those of several processes.

    An error in one process is raised in all.
    """

    @functools.wraps(fit)
    def placed(*args: P.args, **kwargs: P.kwargs) -> R:
        with hardware.using(_own(kwargs.get("devices")) or hardware.devices_of(args)):
            return joint(*args, **kwargs)

    def joint(*args: P.args, **kwargs: P.kwargs) -> R:
        if _joined.get() or not are_several(kwargs.get("devices")):
            return fit(*args, **kwargs)
        token = _joined.set(True)
        try:
            result = fit(*args, **kwargs)
            gather(kwargs["devices"], None)
        except Exception as error:
            if _joined.get():
                _all_gather({"error": type(error).__name__, "text": str(error)})
            raise
        finally:
            _joined.reset(token)
        return result

    return in_any_mode(placed)


def _own(devices: object) -> list[jax.Device]:
    """This process's devices among `devices`, which are not yet checked."""
    listed = devices if isinstance(devices, list | tuple) else []
    real = [device for device in listed if isinstance(device, jax.Device)]
    return [device for device in real if device.process_index == jax.process_index()]


def require_joined(devices: tuple[jax.Device, ...]) -> None:
    if not _joined.get():
        raise errors.InputError("This runs in one process. Pass devices=jax.local_devices().")
    if len({device.process_index for device in devices}) < jax.process_count():
        raise errors.InputError("devices must include some of every process: pass jax.devices().")


def gather(devices: object, message: object) -> list[Any]:
    """Each process's message, in order. It must be made of what JSON holds."""
    if not are_several(devices):
        return [message]
    messages = _all_gather({"message": message})
    for process, found in enumerate(messages):
        if "error" in found:
            _joined.set(False)  # the others know already, and wait for nothing more
            kind = getattr(errors, found["error"], None)
            text = found["text"] if kind else f"{found['error']}: {found['text']}"
            raise (kind or errors.JaxClassicError)(f"In process {process}: {text}")
    return [found["message"] for found in messages]


def count_before(devices: object, count: int) -> tuple[int, int]:
    """The sum of `count` over the processes before this one, and over them all."""
    counts = gather(devices, int(count))
    return sum(counts[: jax.process_index() if len(counts) > 1 else 0]), sum(counts)


def require_same(devices: object, value: object, problem: str) -> None:
    """Raise `problem`, with `{}` for the first value and `{}` for the one that differs from it."""
    values = gather(devices, value)
    for process, other in enumerate(values):
        if other != values[0]:
            raise errors.InputError(f"Processes 0 and {process} {problem.format(values[0], other)}")


def _all_gather(message: object) -> list[Any]:
    text, room = json.dumps(message).encode(), _USUAL_BYTES
    while True:
        packet = (len(text).to_bytes(8) + text)[:room].ljust(room)
        packets = multihost_utils.process_allgather(np.frombuffer(packet, np.uint8))
        longest = 8 + max(int.from_bytes(packet[:8].tobytes()) for packet in packets)
        if longest <= room:
            return [json.loads(packet[8:].tobytes()) for packet in packets]
        room = 2 ** longest.bit_length()
