"""Many fits of the same rows, each with its own weights and settings."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import Stage
from jaxclassic._base.errors import InputError
from jaxclassic._base.info import Info, check
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import take
from jaxclassic._base.trainable import release
from jaxclassic._data.shared_copy import SharedCopy
from jaxclassic._data.tables import is_sparse
from jaxclassic._exec.model import Classifier
from jaxclassic.diagnose.dataset import Weights
from jaxclassic.diagnose.fitting import NEEDS_CONCRETE, Fit
from jaxclassic.glm.warm_starts import WarmStart

_FEW_TRIALS, _MOST_COMPILING = 256, 3
# An eager fit reads the rows again, at about 3 ns a number. A `vmap` compiles for seconds longer.
_SEQUENTIAL_CELLS = 2**30
_CPU_GROUP_CELLS = 2**27
_MEMORY_PER_CELL = 40  # bytes: a batch takes a tenth of an accelerator, whose fits need the rest

T = TypeVar("T")
Options = dict[str, object]


class Trial(NamedTuple):
    weight: Callable[[], Weights]  # made when it is needed, so that all of them are never held
    options: Options
    fold: int | None = None  # of a learning curve, whose trials in one fold are nested


def run_trials(
    fit: Fit,
    X: Features,
    y: ArrayLike | None,
    trials: list[Trial],
    evaluate: Callable[[Any], T],
    targets: NDArray[Any] | None = None,
) -> Iterator[tuple[int, T]]:
    """Each trial's number with `evaluate(model)`. Float settings are traced; others set shapes.

    Given the `targets` as an array, it may fit a few trials eagerly.
    """

    def fitted(fixed: Options, weight: ArrayLike, traced: Options) -> object:
        return fit(X, *([] if y is None else [y]), sample_weight=weight, **fixed, **traced)

    def fit_one(fixed: Options, weight: ArrayLike, traced: Options) -> tuple[T, list[Info]]:
        model = fitted(fixed, weight, traced)
        return evaluate(model), _nodes(model, Info)

    @functools.lru_cache(1)
    def eager_model(number: int) -> object:
        weight, options, fold = trials[number]
        start = starts.get(weight if fold is None else fold)
        with start.in_use() if start else contextlib.nullcontext():
            return fitted(options, weight(), {})

    def eagerly(number: int) -> tuple[int, T]:
        return number, evaluate(eager_model(number))

    # Each fold's fit starts from its last one, which is of the neighbouring penalty or size.
    searched = {"l1", "l2"} & {name for trial in trials for name in trial.options}
    starts: dict[object, WarmStart] = {trial.weight: WarmStart() for trial in trials if searched}
    starts |= {trial.fold: WarmStart() for trial in trials if trial.fold is not None}
    if is_sparse(X) or "l1" in searched:  # a batch could share neither their work nor their starts
        yield from map(eagerly, range(len(trials)))
        return
    copy, sequential = SharedCopy(X), targets is not None and _are_few(trials, X)
    # An eager classifier would leave out a class that its trial lacks. Counts only look like them.
    if sequential and targets is not None and _may_lack_classes(trials, targets):
        try:
            sequential = not _nodes(eager_model(0), Classifier)
        except InputError:  # as for labels that hardly repeat in so few rows
            sequential = False
    for numbers in _batches(trials, X):
        if sequential:
            numbers, n_compiling = list(dict.fromkeys(numbers)), 0
            # A fit that closes over its data or settings compiles at every call.
            while numbers and n_compiling < _MOST_COMPILING:
                before = Stage.n_compiled
                yield eagerly(numbers.pop(0))
                n_compiling = n_compiling + 1 if Stage.n_compiled > before else 0
            if not numbers:
                continue
        fixed = _static_and_traced(trials[numbers[0]].options)[0]
        batch = [(trials[n].weight(), _static_and_traced(trials[n].options)[1]) for n in numbers]
        try:
            stacked = jax.tree.map(lambda *each: np.stack(each).astype(working_dtype()), *batch)
            with copy.in_use():
                results, infos = jax.device_get(
                    jax.vmap(functools.partial(fit_one, fixed))(*stacked)
                )
            succeeded = not any(info.failed.any() for info in infos)
        except NEEDS_CONCRETE:
            succeeded = False
        if succeeded:
            check(infos)
            yield from ((number, take(results, index)) for index, number in enumerate(numbers))
        else:  # a fit that cannot be traced then runs, and one that fails names its cause
            yield from map(eagerly, numbers)


def _nodes(model: object, kind: type[T]) -> list[T]:
    nodes = jax.tree.leaves(release(model), is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _are_few(trials: list[Trial], X: Any) -> bool:
    """Whether eager fits, which share their stages, end sooner than a `vmap` would compile."""
    small = len(trials) <= _FEW_TRIALS and len(trials) * math.prod(np.shape(X)) <= _SEQUENTIAL_CELLS
    return small and hardware.tuning().batch_in_turn


def _may_lack_classes(trials: list[Trial], y: NDArray[Any]) -> bool:
    if y.ndim > 1 or (y.dtype.kind == "f" and (y != np.round(y)).any()):
        return False
    n_values = _count_distinct(y)
    kept = (y[weight() > 0] for weight in {trial.weight for trial in trials})
    return not all(_count_distinct(own) == n_values <= max(20, len(own) / 4) for own in kept)


def _count_distinct(values: NDArray[Any]) -> int:
    """Objects of several types cannot be sorted."""
    return len(set(values.tolist()) if values.dtype == object else np.unique(values))


def _static_and_traced(options: Options) -> tuple[Options, Options]:
    traced: Options = {name: value for name, value in options.items() if isinstance(value, float)}
    return {name: value for name, value in options.items() if name not in traced}, traced


def _batches(trials: list[Trial], X: Any) -> Iterator[list[int]]:
    alike: dict[object, list[int]] = {}
    for number, trial in enumerate(trials):
        fixed = _static_and_traced(trial.options)[0]
        key = tuple((name, id(value)) for name, value in fixed.items())
        alike.setdefault(key, []).append(number)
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
            batch = numbers[start : start + size]
            yield batch + batch[-1:] * (size - len(batch))  # a shorter batch would compile again
