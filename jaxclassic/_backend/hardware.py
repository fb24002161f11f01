"""What depends on the machine: the platform in use, the size of a block, and the memory."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np

from jaxclassic._base.errors import InputError, SizeError
from jaxclassic._base.inputs import AnyArray

Platform = Literal["cpu", "gpu", "tpu"]


class Tuning(NamedTuple):
    """The choices that differ between platforms. Any of them is correct on every platform."""

    block_cells: int  # a CPU wants a block in its last-level cache, an accelerator large kernels
    block_rows: int
    narrow_block_cells: int  # a block of short rows gets more rows, to repay its kernels' launches
    reads_host_memory: bool  # whether a program reads NumPy's arrays in place
    batch_in_turn: bool  # whether a batch gains by running each element only as long as it needs
    scalar_loops: bool  # whether scatters, gathers and loops over single rows are cheap
    calls_lapack: bool
    gram_tiles: int  # a side, at most, of a Gram matrix whose lower tiles are skipped
    sgd_batch: int  # rows, at most, by default
    smo_working_set: int
    kernel_rows: int  # that an SVM computes at once
    als_batch: int  # users at once, as a multiple of the least


_CPU = Tuning(
    block_cells=2**21, block_rows=8192, narrow_block_cells=2**19, reads_host_memory=True,
    batch_in_turn=True, scalar_loops=True, calls_lapack=True, gram_tiles=7, sgd_batch=256,
    smo_working_set=512, kernel_rows=32, als_batch=3,
)  # fmt: skip
_ACCELERATOR = Tuning(
    block_cells=2**27, block_rows=2**22, narrow_block_cells=0, reads_host_memory=False,
    batch_in_turn=False, scalar_loops=False, calls_lapack=False, gram_tiles=1, sgd_batch=4096,
    smo_working_set=1024, kernel_rows=512, als_batch=16,
)  # fmt: skip
_ABSENT_CARD_BYTES = 80 * 10**9

# JAX puts this context's value in the key of every cache that it keeps of traced programs.
_platform = jax.make_user_context(None)
_devices: contextvars.ContextVar[Sequence[jax.Device]] = contextvars.ContextVar(
    "devices", default=()
)


def tuned_for(platform: Platform) -> contextlib.AbstractContextManager[None]:
    """Trace programs in the shape that suits `platform`, whatever the default backend is.

    Use it to export a program, to compile one ahead of time, or to test an accelerator's code on a
    CPU. It changes the sizes of blocks and the choice of algorithm, and not where a program runs.
    Without it, the platform is that of the devices in use. Each shape is compiled and cached apart,
    so a jitted function must be called inside the block.

    Args:
        platform: "cpu", "gpu" or "tpu". If the machine has no such device, a job's memory is judged
            as if for a card of 80 GB.

    Returns:
        A context manager, which holds for the current thread.

    Raises:
        InputError: if `platform` is none of those.

    Example:
        >>> import jax, jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> centers = jax.jit(lambda X: jc.kmeans.fit(X, 3).centers)
        >>> with jc.tuned_for("gpu"):
        ...     jax.export.export(centers, platforms=["cuda"])(X).platforms
        ('cuda',)
    """
    if platform not in get_args(Platform):
        raise InputError(f"platform must be 'cpu', 'gpu' or 'tpu', not {platform!r}.")
    return _platform(platform)


def using(devices: Sequence[jax.Device]) -> contextlib.AbstractContextManager[None]:
    """Judge the platform and the memory by these devices, unless `tuned_for` names a platform."""
    return _using(devices) if devices else contextlib.nullcontext()


@contextlib.contextmanager
def _using(devices: Sequence[jax.Device]) -> Iterator[None]:
    differs = _platform.value is None and devices[0].platform != platform()
    token = _devices.set(devices)
    try:
        with _platform(devices[0].platform if differs else _platform.value):
            yield
    finally:
        _devices.reset(token)


def devices_of(*values: object) -> Sequence[jax.Device]:
    """Where the first array that is committed to its devices lies, since JAX computes there."""
    for leaf in jax.tree.leaves(values, is_leaf=lambda node: type(node) is not tuple):
        if _is_concrete(leaf) and leaf.committed:
            return list(leaf.sharding.addressable_devices)
    return ()


def platform() -> str:
    """The platform that programs are shaped for."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    return _platform.value or getattr(default, "platform", default) or jax.default_backend()


def tuning() -> Tuning:
    """The choices that suit that platform."""
    return _CPU if _on_cpu() else _ACCELERATOR


def emulates_float64() -> bool:
    """A TPU holds a float64 as the sum of two float32s, and cannot make one from its bits."""
    return platform() == "tpu"


def _on_cpu() -> bool:
    return platform() == "cpu"


def is_on_accelerator(value: Any) -> bool:
    """Whether `value` is a concrete array that the host can read only by a transfer."""
    if not _is_concrete(value):
        return False
    return _platform.value not in (None, "cpu") or next(iter(value.devices())).platform != "cpu"


def in_place(array: AnyArray) -> Any:
    """`array` without a transfer. On a CPU that is NumPy's view, whose work compiles nothing."""
    return array if is_on_accelerator(array) else np.asarray(array)


def _is_concrete(value: Any) -> bool:
    return isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)


def block_cells() -> int:
    """How many numbers a block's temporaries may hold."""
    return tuning().block_cells


def block_rows(width: int) -> int:
    """The most rows for a block that works on `width` numbers a row."""
    return max(1, min(tuning().block_rows, block_cells() // max(width, 1)))


def dense_block_rows(width: int) -> int:
    """The same for a block of a dense table, which may be several times as long if it is narrow."""
    longest = min(4 * tuning().block_rows, tuning().narrow_block_cells // max(width, 1))
    return max(block_rows(width), longest)


def halved(size: int, most: int) -> int:
    """`size`, halved until it is `most` or less, or odd."""
    return halved(size // 2, most) if size > most and size % 2 == 0 else size


def group_size(count: int, cells_each: int, budget: int | None = None) -> int:
    """The largest equal groups for `vmap` within the budget; a remainder would compile too."""
    most = max(1, (budget or block_cells()) // max(cells_each, 1))
    return next(size for size in range(min(count, most), 0, -1) if count % size == 0)


@functools.cache
def host_bytes() -> float:
    """The machine's own memory, or infinity where that cannot be known."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def memory_bytes() -> float:
    """What the smallest of the devices in use has."""
    if _on_cpu():
        return host_bytes()
    candidates = _devices.get() or jax.local_devices()
    stats = [device.memory_stats() or {} for device in candidates if device.platform == platform()]
    return min((s["bytes_limit"] for s in stats if "bytes_limit" in s), default=_ABSENT_CARD_BYTES)


def memory_for_rows() -> float:
    """What the devices in use have together, since each holds a shard of the rows."""
    return memory_bytes() * (1 if _on_cpu() else max(1, len(_devices.get())))


def require_memory(n_bytes: float, what: str, remedy: str, limit: float | None = None) -> None:
    """Refuse a job before the system kills it. By default it must fit on each device."""
    limit = memory_bytes() if limit is None else limit
    if n_bytes > limit:
        raise SizeError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, and there is room for {limit / 1e9:,.1f} GB. "
            f"{remedy}"
        )
