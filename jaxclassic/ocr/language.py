"""A character 5-gram model of words, blind to case, in which all digits are one symbol."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int, UInt8

ORDER = 5
END, DIGIT, SIZE = 0, 27, 28  # the letters are 1 to 26
START = 0  # the context before a word

_LEVELS_PER_NAT = 16
_LEAST_COUNT = 12  # a rarer context uses a shorter one
# The share of each prediction that is left for names, codes and other languages.
_ANYTHING = 0.04
_AFTER_DIGIT = {DIGIT: 0.6, END: 0.33}
_NUMBERS = 0.1


def letter(symbol: str) -> int:
    """The model's number for a letter or a digit."""
    return DIGIT if symbol.isdigit() else ord(symbol.lower()) - ord("a") + 1


def advance(context: int, number: int) -> int:
    """The last symbols, as the digits of one integer. A word's start is followed by zeros."""
    return DIGIT if number == DIGIT else (context * SIZE + number) % SIZE ** (ORDER - 1)


class LanguageModel:
    """A row of costs for each context, keyed by its length and its symbols."""

    def __init__(self, keys: Int[np.ndarray, " n"], costs: UInt8[np.ndarray, "n size"]) -> None:
        self.keys, self.costs = keys, costs
        self._rows = dict(zip(keys.tolist(), range(len(keys)), strict=True))
        self.log_probabilities = functools.lru_cache(2**14)(self._log_probabilities)

    def _log_probabilities(self, context: int) -> list[float]:
        keys = (_key(context, length) for length in reversed(range(ORDER)))
        row = next(self._rows[key] for key in keys if key in self._rows)
        return (self.costs[row] / -_LEVELS_PER_NAT).tolist()

    @staticmethod
    def fit(words: Mapping[str, float]) -> "LanguageModel":
        """From words' frequencies. Each context is smoothed towards the next shorter."""
        counts: dict[int, Float[np.ndarray, " size"]] = defaultdict(lambda: np.zeros(SIZE))
        for word, frequency in words.items():
            context = START
            for number in [*map(letter, word), END]:
                for length in range(ORDER):
                    counts[_key(context, length)][number] += frequency
                context = advance(context, number)
        table: dict[int, Float[np.ndarray, " size"]] = {}
        for key in sorted(counts):
            length, context = divmod(key, SIZE**ORDER)
            if not length or counts[key].sum() >= _LEAST_COUNT:
                shorter = table[_key(context, length - 1)] if length else 1 / SIZE
                prior_count = 6 * math.sqrt(np.count_nonzero(counts[key]))
                table[key] = (counts[key] + prior_count * shorter) / (
                    counts[key].sum() + prior_count
                )
        first = _key(START, ORDER - 1)
        table[first] = (1 - _NUMBERS) * table.get(first, table[0]) + _NUMBERS * np.eye(SIZE)[DIGIT]
        table[_key(DIGIT, 1)] = np.array([_AFTER_DIGIT.get(n, 0.003) for n in range(SIZE)])
        rows = (1 - _ANYTHING) * np.array(list(table.values())) + _ANYTHING / SIZE
        costs = np.round(-_LEVELS_PER_NAT * np.log(rows)).astype(np.uint8)
        return LanguageModel(np.array(list(table), np.int32), costs)


def _key(context: int, length: int) -> int:
    return length * SIZE**ORDER + context % SIZE**length
