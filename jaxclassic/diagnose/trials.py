"""Many fits of the same rows, each with its own weights and settings."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import Stage
from jaxclassic._base.errors import TracingError
from jaxclassic._base.info import Info, check
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import take
from jaxclassic._base.trainable import release
from jaxclassic._data.shared_copy import SharedCopy
from jaxclassic._data.tables import is_sparse
from jaxclassic.glm.warm_starts import WarmStart

_FEW_TRIALS, _MOST_COMPILING = 256, 3
_CPU_GROUP_CELLS = 2**27
_MEMORY_PER_CELL = 40  # bytes: a group takes a tenth of an accelerator, whose fits need the rest
_NEEDS_CONCRETE = (TracingError, jax.errors.JAXTypeError, jax.errors.JAXIndexError)

Options = dict[str, Any]


class Trial(NamedTuple):
    weight: Callable[[], Any]  # made when it is needed, so that all of them are never held
    options: dict[str, Any]


def run_trials(
    fit: Callable[..., Any],
    X: Features,
    y: ArrayLike,
    trials: list[Trial],
    observe: Callable[[Any], Any],
    eagerly: bool = False,
) -> Iterator[tuple[int, Any]]:
    """Each trial's number with `observe(model)`. Float settings are traced; others set shapes."""

    def one(fixed: Options, weight: Any, traced: Options) -> tuple[Any, list[Info]]:
        model = fit(X, *([] if y is None else [y]), sample_weight=weight, **fixed, **traced)
        nodes = jax.tree.leaves(release(model), is_leaf=lambda node: isinstance(node, Info))
        return observe(model), [node for node in nodes if isinstance(node, Info)]

    def plain(number: int) -> tuple[int, Any]:
        weight, options = trials[number]
        with starts[weight].in_use() if weight in starts else contextlib.nullcontext():
            return number, one(options, weight(), {})[0]

    # Each fold's fit starts from its last one, which is of the neighbouring penalty.
    searched = {"l1", "l2"} & {name for trial in trials for name in trial.options}
    starts = {trial.weight: WarmStart() for trial in trials if searched}
    if is_sparse(X) or "l1" in searched:  # a batch could share neither their work nor their starts
        yield from map(plain, range(len(trials)))
        return
    copy = SharedCopy(X)
    for numbers in _groups(trials, X):
        if eagerly:
            numbers, n_compiling = list(dict.fromkeys(numbers)), 0
            # A fit that closes over its data or settings compiles at every call.
            while numbers and n_compiling < _MOST_COMPILING:
                before = Stage.n_compiled
                yield plain(numbers.pop(0))
                n_compiling = n_compiling + 1 if Stage.n_compiled > before else 0
            if not numbers:
                continue
        fixed = _split(trials[numbers[0]].options)[0]
        batch = [(trials[n].weight(), _split(trials[n].options)[1]) for n in numbers]
        try:
            stacked = jax.tree.map(lambda *each: np.stack(each).astype(working_dtype()), *batch)
            with copy.in_use():
                seen, infos = jax.device_get(jax.vmap(functools.partial(one, fixed))(*stacked))
            sound = not any(info.failed.any() for info in infos)
        except _NEEDS_CONCRETE:
            sound = False
        if sound:
            check(infos)
            yield from ((number, take(seen, index)) for index, number in enumerate(numbers))
        else:  # a fit that cannot be traced then runs, and one that fails names its cause
            yield from map(plain, numbers)


def suit_plain_fits(trials: list[Trial], X: Any, y: NDArray[Any]) -> bool:
    """Whether plain fits, which share their stages, end sooner than a `vmap` would compile.

    They must give the same models, so no trial may lack a class: a plain fit would leave it out.
    """
    small = len(trials) <= _FEW_TRIALS and math.prod(np.shape(X)) <= 2 * hardware.block_cells()
    if not (small and hardware.tuning().batch_in_turn):
        return False
    if y.ndim > 1 or (y.dtype.kind == "f" and (y != np.round(y)).any()):
        return True
    n_values = len(set(y.tolist()))
    kept = (y[weight() > 0].tolist() for weight in {trial.weight for trial in trials})
    return all(len(set(own)) == n_values <= max(20, len(own) / 4) for own in kept)


def _split(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    traced = {name: value for name, value in options.items() if isinstance(value, float)}
    return {name: value for name, value in options.items() if name not in traced}, traced


def _groups(trials: list[Trial], X: Any) -> Iterator[list[int]]:
    alike: dict[str, list[int]] = {}
    for number, trial in enumerate(trials):
        fixed = _split(trial.options)[0]
        alike.setdefault(str([(name, id(value)) for name, value in fixed.items()]), []).append(
            number
        )
    m, d = (*np.shape(X), 1)[:2]
    # A fit may hold a transformed copy of the rows, and a few matrices of features by features.
    cells = (
        _CPU_GROUP_CELLS
        if hardware.tuning().reads_host_memory
        else hardware.memory_bytes() // _MEMORY_PER_CELL
    )
    most = max(1, int(cells // (4 * m * (d + 8) + 32 * min(d, 2048) ** 2)))
    for numbers in alike.values():
        size = -(-len(numbers) // -(-len(numbers) // most))
        for start in range(0, len(numbers), size):
            group = numbers[start : start + size]
            yield group + group[-1:] * (size - len(group))  # a shorter group would compile again
