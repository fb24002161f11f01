"""The probability that a word is right: logistic regression on cues from each stage."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float

from jaxclassic.ocr import language
from jaxclassic.ocr.language import LanguageModel
from jaxclassic.ocr.words import STROKES

if TYPE_CHECKING:  # their modules load the trained parts, of which this defines one
    from jaxclassic.ocr.characters import Splits
    from jaxclassic.ocr.search import Character


class Cues(NamedTuple):
    """What is known of a word. Any two strokes look like a short one, so length is a cue too."""

    characters: float  # the log odds that all are right, by the recogniser
    usual_character: float  # the log odds of their geometric mean
    splits: float  # the log odds that the splits which were used, and no others, are real
    language: float  # the language model's log probability for each character
    shortness: float  # 1 over the number of characters
    strokes: float  # the share of them that are a plain stroke
    region: float = 0.0  # the log odds of the detector's score, or in a crop, of the views' vote
    region_if_short: float = 0.0


# A weight for each cue, and then the bias.
Coefficients = Float[np.ndarray, " cues+1"]


class Calibration(NamedTuple):
    """A word in a photograph may not be there at all, so it has a model apart from a crop's."""

    photographs: Coefficients
    crops: Coefficients


def cues_of(
    word: Sequence["Character"], splits: "Splits", score: float, model: LanguageModel
) -> Cues:
    """Those of a word with a letter or a digit, in a region that the detector gave `score`."""
    letters = [character for character in word if character.symbol.isalnum()]
    n, seen = len(letters), sum(math.log(max(c.probability, 1e-9)) for c in letters)
    used = {place for character in word for place in (character.start, character.stop)}
    inner = range(word[0].start + 1, word[-1].stop)
    odds = np.array([splits.odds[i] if i in used else -splits.odds[i] for i in inner])
    context, expected = language.START, 0.0
    for number in [*(language.letter(c.symbol) for c in letters), language.END]:
        expected += model.log_probabilities(context)[number]
        context = language.advance(context, number)
    cues = Cues(
        _log_odds(seen),
        _log_odds(seen / n),
        _log_odds(-np.logaddexp(0, -odds).sum() / n),
        expected / (n + 1),
        1 / n,
        sum(character.symbol in STROKES for character in letters) / n,
    )
    return with_score(cues, score)


def with_score(cues: Cues, score: float) -> Cues:
    """The cues of the same word, with another score for its region."""
    odds = _log_odds(math.log(max(score, 1e-9)))
    return cues._replace(region=odds, region_if_short=odds * cues.shortness)


def probability(coefficients: Coefficients, cues: Cues) -> float:
    """That a word with these cues is right."""
    return float(scipy.special.expit(coefficients[:-1] @ cues + coefficients[-1]))


def _log_odds(log_probability: float) -> float:
    """Capped, since the stages' own near-certainties mean little."""
    capped = min(log_probability, -0.005)
    return capped - math.log(-math.expm1(capped))
