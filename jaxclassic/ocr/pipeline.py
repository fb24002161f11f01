"""The stages joined: detection, segmentation, recognition, and the search that reads the words."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxclassic._data import settings
from jaxclassic.ocr import characters, detection
from jaxclassic.ocr.characters import Scores, Splits
from jaxclassic.ocr.detection import Region
from jaxclassic.ocr.images import open_image
from jaxclassic.ocr.language import LanguageModel
from jaxclassic.ocr.lines import Line, cut_out, whole
from jaxclassic.ocr.search import Character, Lexicon, search
from jaxclassic.ocr.trained import Trained, shipped
from jaxclassic.ocr.windows import non_maximum_suppression

MIN_CONFIDENCE = 0.5
_LINES_AT_ONCE = 64


class Word(NamedTuple):
    """`box` is (x0, y0, x1, y1) in the upright image. `confidence` is from 0 to 1."""

    text: str
    box: tuple[int, int, int, int]
    confidence: float


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """Each stage is a function, and `Pipeline(detect=my_own)` replaces one."""

    detect: Callable[[Any], Sequence[Region]] = detection.detect
    segment: Callable[[Sequence[Line]], Sequence[Splits]] = characters.segment
    recognize: Callable[[Sequence[Line], Sequence[Splits]], Sequence[Scores]] = characters.recognize
    language: LanguageModel | None = None

    @staticmethod
    def from_weights(path: str | os.PathLike[str]) -> "Pipeline":
        """The stages with the weights that `python -m jaxclassic.ocr.train` wrote."""
        trained = Trained.read(path)
        return Pipeline(
            functools.partial(detection.detect, weights=trained.detector),
            functools.partial(characters.segment, weights=trained.reader),
            functools.partial(characters.recognize, weights=trained.reader),
            trained.language,
        )

    def read(
        self,
        image: Any,
        *,
        lexicon: Iterable[str] | None = None,
        min_confidence: float = MIN_CONFIDENCE,
    ) -> list[Word]:
        """The words in a photograph, in reading order.

        Args:
            image: a path, a Pillow image or an array.
            lexicon: words to expect. One that is clearly not among them is still read as it is.
            min_confidence: lower finds more words, and more that are not there.
        """
        settings.number("min_confidence", min_confidence, high=1)
        image, listed = open_image(image), None if lexicon is None else Lexicon(lexicon)
        regions = list(self.detect(image))
        words: list[Word] = []
        for start in range(0, len(regions), _LINES_AT_ONCE):
            lines = [cut_out(image, region) for region in regions[start : start + _LINES_AT_ONCE]]
            words += self.words(lines, self.segment(lines), listed)
        return chosen(words, min_confidence, image.size)

    def read_word(self, image: Any, *, lexicon: Iterable[str] | None = None) -> Word:
        """The one word that fills an image. If there is none, its text is empty."""
        line, listed = whole(open_image(image)), None if lexicon is None else Lexicon(lexicon)
        (splits,) = self.segment([line])
        (scores,) = self.recognize([line], [splits])
        found = search(splits, scores, self.language or shipped().language, listed, spaces=False)
        box = (0, 0, round(line.right), round(line.region.bottom[0]))
        return Word("".join(c.symbol for c in found), box, _confidence(found))

    def words(
        self, lines: Sequence[Line], splits: Sequence[Splits], lexicon: Lexicon | None = None
    ) -> list[Word]:
        """Every word that is read in the lines, however doubtful."""
        model = self.language or shipped().language
        words: list[Word] = []
        for line, own, scores in zip(lines, splits, self.recognize(lines, splits), strict=True):
            words += _words_of(line, own, search(own, scores, model, lexicon))
        return words


def _words_of(line: Line, splits: Splits, found: list[Character]) -> Iterator[Word]:
    for is_space, group in itertools.groupby(found, lambda character: character.symbol == " "):
        word = list(group)
        if not is_space:
            ends = (line.in_image(splits.places[i]) for i in (word[0].start, word[-1].stop))
            x0, y0, x1, y1 = map(round, line.region.between(*ends))
            text = "".join(character.symbol for character in word)
            # Any two strokes look like a short word, so there the detector must be sure too.
            confidence = _confidence(word) * line.region.score ** (3 / len(word))
            yield Word(text, (x0, y0, x1, y1), confidence)


def _confidence(word: list[Character]) -> float:
    """Between the mean character's probability and the weakest one's."""
    logs = np.log([c.probability for c in word if c.symbol.isalnum()] or [1e-9])
    return float(np.exp(logs.sum() / len(logs) ** 0.5))


def chosen(words: Sequence[Word], min_confidence: float, size: tuple[int, int]) -> list[Word]:
    """The best of the confident readings of each place, in reading order."""
    inside = (
        word._replace(box=tuple(np.clip(word.box, 0, size * 2).tolist()))
        for word in words
        if word.confidence >= min_confidence and any(map(str.isalnum, word.text))
    )
    words = [word for word in inside if word.box[2] > word.box[0] and word.box[3] > word.box[1]]
    # A part of a word reads as clearly as the whole, so length counts.
    merit = [word.confidence * len(word.text) ** 0.5 for word in words]
    kept = non_maximum_suppression([word.box for word in words], merit, 0.4, of_smaller=True)
    return [word for line in in_lines([words[i] for i in kept]) for word in line]


def in_lines(words: Sequence[Word]) -> list[list[Word]]:
    """Lines from the top down, each from left to right. A line may slope."""
    lines: list[list[Word]] = []
    for word in sorted(words, key=lambda word: word.box):
        shares = [_level_share(line[-1].box, word.box) for line in lines]
        if shares and max(shares) > 0.4:
            lines[int(np.argmax(shares))].append(word)
        else:
            lines.append([word])
    return sorted(lines, key=lambda line: line[0].box[1] + line[0].box[3])


def _level_share(a: Any, b: Any) -> float:
    """How much of their mean height the two boxes have in common."""
    return (min(a[3], b[3]) - max(a[1], b[1])) / max((a[3] - a[1] + b[3] - b[1]) / 2, 1)
