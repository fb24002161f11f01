"""What a benchmark case is made of."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

OURS, TORCH = "jaxclassic", "PyTorch"
PLACED = ", on the device"  # ends the name of an entry whose rows are there already


class Entry(NamedTuple):
    """A contestant. `run(module, data)` goes from NumPy input to a finished result."""

    module: str  # imported before the clock starts; the entry is skipped if it is missing
    run: Callable[[Any, Any], Any]
    warms_up: bool = False  # true for a peer whose first call does more, as ours always does
    prepare: Callable[[Any, Any], Any] = lambda module, data: data  # before the clock starts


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
    # scikit-learn gets this share of the rows, and its time is scaled up. All are judged on them.
    share: float = 1


def first_rows(data, share):
    """That share of the rows."""
    return data if share == 1 else _on_rows(lambda rows: rows[: int(share * len(rows))], data)


def _on_rows(f, data, length=None):
    """`data`, a nest of tuples, with `f` of its longest arrays, which are X and y."""
    length = length or _length(data)
    if isinstance(data, tuple):
        return tuple(_on_rows(f, part, length) for part in data)
    return f(data) if _length(data) == length else data


def _length(data):
    if isinstance(data, tuple):
        return max(map(_length, data))
    return len(data) if isinstance(data, np.ndarray) else 0


def torch_device(torch):
    """Where the PyTorch baselines run, in full float32 like ours."""
    torch.backends.cuda.matmul.allow_tf32 = False
    return "cuda" if torch.cuda.is_available() else "cpu"


def for_size(size, entries, to_jax=None, to_torch=None):
    """The entries of that size. A card has PyTorch, and each fit again on rows that are there."""
    if size == "cpu":
        return {name: entry for name, entry in entries.items() if name != TORCH}
    chosen = {}
    for name, prepare in [(OURS, to_jax or _to_jax), (TORCH, to_torch or _to_torch)]:
        if name in entries:
            chosen[name] = entries[name]._replace(warms_up=True)
            chosen[name + PLACED] = chosen[name]._replace(prepare=prepare)
    # The CPU's slowest comes last, so that a time-out loses nothing else.
    peer = next((name for name in entries if name.startswith("scikit-learn")), None)
    return chosen | ({peer: entries[peer]} if peer else {})


def share_for(size, on_a_card):
    """The share of the rows that scikit-learn has time for."""
    return {"cpu": 1, "card": on_a_card, "trial": 0.5}[size]


def _to_jax(_, data):
    import jax

    return jax.block_until_ready(_on_rows(jax.device_put, data))


def _to_torch(torch, data):
    return _on_rows(lambda rows: torch.as_tensor(rows, device=torch_device(torch)), data)
