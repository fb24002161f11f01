"""What depends on the machine: the size of a block, and the memory that there is."""

import os

import jax

from jaxclassic._core.errors import SizeError

# A CPU wants a block in its last-level cache. An accelerator wants few, large kernels.
_CPU_BLOCK_CELLS, _CPU_BLOCK_ROWS = 2**21, 8192
_ACCELERATOR_BLOCK_CELLS, _ACCELERATOR_BLOCK_ROWS = 2**27, 2**22


def on_cpu() -> bool:
    """Whether to shape programs for a CPU. Either shape is correct on every platform."""
    return jax.default_backend() == "cpu"


def block_cells() -> int:
    """How many numbers a block's temporaries may hold."""
    return _CPU_BLOCK_CELLS if on_cpu() else _ACCELERATOR_BLOCK_CELLS


def block_rows(width: int) -> int:
    """The most rows for a block that works on `width` numbers a row."""
    most = _CPU_BLOCK_ROWS if on_cpu() else _ACCELERATOR_BLOCK_ROWS
    return max(1, min(most, block_cells() // max(width, 1)))


def lanes_at_once(lanes: int, cells_per_lane: int, budget: int | None = None) -> int:
    """The largest equal groups of `vmap` lanes within the budget; a remainder would compile too."""
    most = max(1, (budget or block_cells()) // max(cells_per_lane, 1))
    return next(size for size in range(min(lanes, most), 0, -1) if lanes % size == 0)


def memory_bytes() -> int | None:
    """What one device has, where that can be known."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if limit is None and hasattr(os, "sysconf"):
        limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return limit


def require_memory(n_bytes: int, what: str, remedy: str) -> None:
    """Refuse a job before the system kills it."""
    limit = memory_bytes()
    if limit is not None and n_bytes > limit:
        raise SizeError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, and the device has {limit / 1e9:,.1f} GB. "
            f"{remedy}"
        )
