"""Ceiling analysis: which stage of a pipeline is worth working on?"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

import numpy as np
from jaxtyping import Float

from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import pytree, static, stored_as


@stored_as("Ceiling")
@pytree
class Ceiling:
    """The result of `ceiling_analysis`.

    Attributes:
        scores: the score as it is, and then with each stage and all before it made perfect, of
            shape (stages + 1,).
        stages: the names of the stages whose truth is known, in order.
    """

    scores: Float[np.ndarray, " stages+1"]
    stages: tuple[str, ...] = static()

    @property
    def gains(self) -> dict[str, float]:
        """What making each stage perfect adds to the score, by the stage's name."""
        return dict(zip(self.stages, np.diff(self.scores).tolist(), strict=True))

    @property
    def best(self) -> str:
        """The name of the stage with the largest gain."""
        return max(self.gains, key=self.gains.__getitem__)

    def __repr__(self) -> str:
        gains = ", ".join(f"{name} {gain:+.3g}" for name, gain in self.gains.items())
        return f"Ceiling({self.scores[0]:.3g} as it is; {gains})"


def ceiling_analysis(
    stages: Mapping[str, Callable[[Any], Any]],
    inputs: object,
    truths: Mapping[str, object],
    score: Callable[[Any], SupportsFloat],
) -> Ceiling:
    """Find which stage of a pipeline would gain most from being perfect.

    Each stage's output is replaced by its truth in turn, and the stages after it are run.

    Args:
        stages: functions by name, in order. Each takes the output of the one before.
        inputs: what the first stage takes.
        truths: the right output of each stage for which it is known, by name.
        score: a function that measures the last stage's output. Higher is better.

    Returns:
        A `Ceiling`, with the `scores`, each stage's `gains` and the `best` stage.

    Raises:
        InputError: if `truths` names no stage or an unknown one, or `score` does not give one
            number.

    Example:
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

    def from_stage(start: int, value: object) -> float:
        result = score(functools.reduce(lambda v, name: stages[name](v), names[start:], value))
        try:
            return float(result)
        except (TypeError, ValueError):
            raise InputError(f"score must give one number, not {result!r}.") from None

    known = [name for name in names if name in truths]
    perfected = (from_stage(names.index(name) + 1, truths[name]) for name in known)
    return Ceiling(np.array([from_stage(0, inputs), *perfected]), tuple(known))
