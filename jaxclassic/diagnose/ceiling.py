"""Ceiling analysis: which stage of a pipeline is worth working on?"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import pytree, static, stored_as


@stored_as("Ceiling")
@pytree
class Ceiling:
    """The score as it is, and then with each stage, and all before it, made perfect."""

    scores: Float[np.ndarray, " stages+1"]
    stages: tuple[str, ...] = static()

    @property
    def gains(self) -> dict[str, float]:
        return dict(zip(self.stages, np.diff(self.scores).tolist(), strict=True))

    @property
    def best(self) -> str:
        """The stage whose perfection gains most."""
        return max(self.gains, key=self.gains.__getitem__)

    def __repr__(self) -> str:
        gains = ", ".join(f"{name} {gain:+.3g}" for name, gain in self.gains.items())
        return f"Ceiling({self.scores[0]:.3g} as it is; {gains})"


def ceiling_analysis(
    stages: Mapping[str, Callable[[Any], Any]],
    inputs: Any,
    truths: Mapping[str, Any],
    score: Callable[[Any], Any],
) -> Ceiling:
    """Replace each stage's output by its truth in turn, and run the stages after it.

    `stages` are in order, each taking the last one's output. `truths` holds the right output of
    those for which it is known. `score` measures the final output, and higher is better.

    >>> import jaxclassic as jc
    >>> stages = {"split": str.split, "read": lambda words: [w.upper() for w in words]}
    >>> truths = {"split": ["a", "b", "c"], "read": ["A", "B", "C"]}
    >>> found = lambda words: len(set(words) & set("ABC")) / 3
    >>> jc.diagnose.ceiling_analysis(stages, "a b,c", truths, found)
    Ceiling(0.333 as it is; split +0.667, read +0)
    """
    if not (isinstance(stages, Mapping) and isinstance(truths, Mapping)):
        raise InputError("stages and truths must be dicts by the stages' names.")
    if not all(map(callable, [*stages.values(), score])):
        raise InputError("Each stage, and score, must be a function of the last stage's output.")
    names = list(stages)
    if not truths or not set(truths) <= set(names):
        raise InputError(f"truths must be for some of the stages {names}, not for {list(truths)}.")

    def from_stage(place: int, value: Any) -> float:
        result = score(functools.reduce(lambda v, name: stages[name](v), names[place:], value))
        try:
            return float(result)
        except (TypeError, ValueError):
            raise InputError(f"score must give one number, not {result!r}.") from None

    known = [name for name in names if name in truths]
    perfected = (from_stage(names.index(name) + 1, truths[name]) for name in known)
    return Ceiling(np.array([from_stage(0, inputs), *perfected]), tuple(known))
