"""What a benchmark case is made of."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

OURS = "jaxclassic"


class Entry(NamedTuple):
    """A contestant. `run(module, data)` goes from NumPy input to a finished result."""

    module: str  # imported before the clock starts; the entry is skipped if it is missing
    run: Callable[[Any, Any], Any]
    warms_up: bool = False  # true for a peer whose first call does more, as ours always does


class SelfTimed(NamedTuple):
    """The result of an entry that must start processes, and so reads its own clock."""

    seconds: float
    result: Any


@dataclasses.dataclass(frozen=True)
class Case:
    title: str
    load: Callable[[], Any]
    entries: dict[str, Entry]
    quality: str
    judge: Callable[[Any, Any], float]  # of the data and a result, the same way for everyone
    target: float | None = None  # the ratio to the fastest peer
    # The operations and bytes of the plain algorithm, from the data and our result.
    work: Callable[[Any, Any], tuple[float, float]] | None = None


def torch_device(torch):
    """Where the PyTorch baselines run, in full float32 like ours."""
    torch.backends.cuda.matmul.allow_tf32 = False
    return "cuda" if torch.cuda.is_available() else "cpu"


def for_size(size, entries):
    """The peers of that size: the CPU specialists on a CPU, and PyTorch on a card."""
    left_out = {"cpu": ("PyTorch",), "card": ("intelex", "faiss"), "trial": ()}[size]
    return {name: entry for name, entry in entries.items() if not name.startswith(left_out)}
