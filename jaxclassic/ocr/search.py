"""The beam search: which splits to use, and what to call each piece between them.

A reading's score adds the recogniser's, the splits' odds and the language model's.
"""

import heapq
import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxclassic._base.errors import InputError
from jaxclassic.ocr import language
from jaxclassic.ocr.alphabet import NOTHING, SPACE, SYMBOLS
from jaxclassic.ocr.characters import Scores, Splits
from jaxclassic.ocr.language import LanguageModel

_BEAM = 8
_BEAM_DEPTH = 7.0  # a reading that is this far behind the best is dropped
_SPLIT_WEIGHT, _LANGUAGE_WEIGHT = 0.3, 0.75
_LETTER_CREDIT = 4.0  # over what the language model takes for a usual letter, so none is dropped
_DOUBTFUL = -5.5  # a piece is not tried as a class with a lower score
_PUNCTUATION_COST, _CASE_COST = 1.2, 1.5
# How much better a word must look, to be read as one that is not listed. It is well under the cost
# of passing over a clear character, so that none is dropped to fit the lexicon.
_OUTSIDE_LEXICON = 6.0
_NUMBER = "#"  # in place of a word with a digit, which no lexicon is expected to list
_LETTERS = [language.letter(symbol) if symbol.isalnum() else None for symbol in SYMBOLS]


class Character(NamedTuple):
    symbol: str
    start: int  # the indices of its two splits
    stop: int
    probability: float  # in either case


class Lexicon:
    """Words as a search matches them: without case or punctuation."""

    def __init__(self, words: Iterable[str]) -> None:
        entries = list(words)
        if isinstance(words, str) or not all(isinstance(word, str) for word in entries):
            raise InputError("lexicon must be a list of words.")
        self.words = {plain(word) for entry in entries for word in entry.split()} - {""}
        self.prefixes = {word[:n] for word in self.words for n in range(len(word) + 1)}


def plain(text: str) -> str:
    """Only the letters and digits, in lower case."""
    return "".join(filter(str.isalnum, text.lower()))


# A linked list: the steps before, and then a character's code, start and stop.
_Steps: TypeAlias = "tuple[_Steps, int, int, int] | None"


class _Reading(NamedTuple):
    score: float
    context: int
    case: str  # "" at a word's start, then "A" after one capital, "AA" after more, or "a"
    listed: str | None  # the word so far, while a word of the lexicon begins with it
    steps: _Steps


def search(
    splits: Splits,
    scores: Scores,
    model: LanguageModel,
    lexicon: Lexicon | None = None,
    spaces: bool = True,
) -> list[Character]:
    """The best reading of a line. Without `spaces`, it is one word."""
    last = len(splits.places) - 1
    beams: list[dict[object, _Reading]] = [{} for _ in range(last + 1)]
    beams[0][None] = _Reading(0, language.START, "", "" if lexicon else None, None)
    grammar, odds = _Grammar(model, lexicon), splits.odds.tolist()
    pieces = _pieces(scores, spaces, lexicon is not None)
    for start in range(last):
        best = heapq.nlargest(
            _BEAM * (1 if lexicon is None else 4), beams[start].values(), lambda r: r.score
        )
        depth = _BEAM_DEPTH + (0 if lexicon is None else 2 * _OUTSIDE_LEXICON)
        best = [reading for reading in best if reading.score > best[0].score - depth]
        for stop, code, seen in pieces[start]:
            gain = seen + _SPLIT_WEIGHT * odds[stop]
            for reading in best:
                score, *state = grammar.after(reading, code)
                rival = beams[stop].get(tuple(state))
                if rival is None or rival.score < score + gain:
                    steps = reading.steps if code == NOTHING else (reading.steps, code, start, stop)
                    beams[stop][tuple(state)] = _Reading(score + gain, *state, steps)  # type: ignore[call-arg,arg-type]
    steps = max(beams[last].values(), key=lambda reading: grammar.after(reading, SPACE)[0]).steps
    found: list[Character] = []
    while steps:
        steps, code, start, stop = steps
        cases = list({code, SYMBOLS.index(SYMBOLS[code].swapcase())})
        probability = min(1.0, float(np.exp(scores[start, stop - start - 1, cases]).sum()))
        # Ink that was passed over between characters counts against the one before it.
        passed = scores[stop : found[-1].start if found else stop, 0][:, [NOTHING, SPACE]]
        probability *= float(np.exp(passed).sum(1).clip(0, 1).prod())
        found.append(Character(SYMBOLS[code], start, stop, probability))
    return found[::-1]


def _pieces(scores: Scores, spaces: bool, wide: bool) -> list[list[tuple[int, int, float]]]:
    """Each (stop, class, score) worth trying from each split. One gap may always be passed over."""
    gaps = scores[:, 0, NOTHING]
    gaps = gaps if spaces else np.logaddexp(gaps, scores[:, 0, SPACE])
    pieces = [[(start + 1, NOTHING, gap)] for start, gap in enumerate(gaps.tolist())]
    floor = np.maximum(scores.max(2, keepdims=True) - (8 if wide else 5), _DOUBTFUL - wide)
    likely = np.nonzero(scores[..., :NOTHING] > floor)
    for start, parts, code, score in zip(
        *(x.tolist() for x in (*likely, scores[likely])), strict=True
    ):
        if start + parts < len(scores) and (spaces or code != SPACE):
            pieces[start].append((start + 1 + parts, code, score))
    return pieces


class _Grammar(NamedTuple):
    model: LanguageModel
    lexicon: Lexicon | None

    def after(self, reading: _Reading, code: int) -> tuple[float, int, str, str | None]:
        """The reading's score and state after one more class."""
        score, context, case, listed, _ = reading
        if code == NOTHING:
            return score, context, case, listed
        symbol, number = SYMBOLS[code], _LETTERS[code]
        if number is None:
            if context != language.START:
                score += self._expected(context, language.END)
            if code != SPACE:
                return score - _PUNCTUATION_COST, language.START, "", listed
            if self.lexicon and listed and listed.isalpha() and listed not in self.lexicon.words:
                score -= _OUTSIDE_LEXICON
            return score, language.START, "", "" if self.lexicon else None
        score += self._expected(context, number)
        if number == language.DIGIT:
            score -= _LANGUAGE_WEIGHT * math.log(10)
        elif symbol.isupper():
            score, case = score - _CASE_COST * (case == "a"), "AA" if case.isupper() else "A"
        else:
            score, case = score - _CASE_COST * (case == "AA"), "a"
        if self.lexicon and listed != _NUMBER:
            longer = None if listed is None else listed + symbol.lower()
            if longer not in self.lexicon.prefixes:
                longer = _NUMBER if symbol.isdigit() or not (listed or "a").isalpha() else None
            score, listed = score + _OUTSIDE_LEXICON * ((listed is None) - (longer is None)), longer
        return score, language.advance(context, number), case, listed

    def _expected(self, context: int, number: int) -> float:
        return _LANGUAGE_WEIGHT * (self.model.log_probabilities(context)[number] + _LETTER_CREDIT)
