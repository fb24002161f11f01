"""The words that were read: the choice among rival readings, and the reading order."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxclassic.ocr.records import NamedExtras
from jaxclassic.ocr.regions import Box, turned_box
from jaxclassic.ocr.windows import non_maximum_suppression, overlaps

STROKES = frozenset("Iil1")  # any railing reads as these, whichever way up
CONVINCING = 1.3  # the support of three clear letters, which text turned against its page needs
_PAGE_ADVANTAGE = 1.5  # of the page's own direction, since 6106 upside down is a clear 9019
_UPRIGHT_ADVANTAGE = {0: 1.15, 90: 1.05, 180: 1.0, 270: 1.0}
_ORDINARY = re.compile(r"""[("#$£€+-]*([A-Za-z][A-Za-z'./&@-]*|\d[\d.,:/-]*)[)".,:;!?%*]*""")
_ODD_WORD = 0.7
_PHRASE_GAP = 1.5  # heights


class _Fields(NamedTuple):
    text: str
    box: tuple[int, int, int, int]
    confidence: float


class Word(NamedExtras, _Fields):  # type: ignore[misc]
    """A word that was read. It unpacks as `(text, box, confidence)`.

    Args:
        text: what it says.
        box: (x0, y0, x1, y1) in the image, after any EXIF rotation.
        confidence: the probability that it is there and is read right, apart from case and
            punctuation.
        page: its page in a TIFF file, from 0.
        angle: how far it is turned anticlockwise: 0, 90, 180 or 270 degrees.

    Example:
        >>> import jaxclassic as jc
        >>> text, box, confidence = word = jc.ocr.Word("Exit", (10, 30, 60, 50), 0.9, page=2)
        >>> text, word.page
        ('Exit', 2)
    """

    page: int = 0
    angle: int = 0

    def __new__(
        cls,
        text: str,
        box: tuple[int, int, int, int],
        confidence: float,
        page: int = 0,
        angle: int = 0,
    ) -> "Word":
        word = super().__new__(cls, text, box, confidence)
        word.page, word.angle = page, angle
        return word


def chosen(words: Iterable[Word], min_confidence: float, size: tuple[int, int]) -> list[Word]:
    """The best of the confident readings of each place on one page, in reading order."""
    by_angle = defaultdict(list)
    for word in words:
        x0, y0, x1, y1 = (min(max(v, 0), most) for v, most in zip(word.box, size * 2, strict=True))
        if x1 > x0 and y1 > y0 and any(map(str.isalnum, word.text)):
            by_angle[word.angle].append(word._replace(box=(x0, y0, x1, y1)))
    best = {angle: _without_rivals(own, min_confidence) for angle, own in by_angle.items()}
    kept = _one_way_up(best) if set(best) - {0} else best.get(0, [])
    confident = [word for word in kept if word.confidence >= min_confidence]
    return [word for line in in_lines(confident) for word in line]


def support(words: Iterable[Word]) -> float:
    """How strongly these words show that their text is the right way up, in clear letters."""
    total = 0.0
    for word in words:
        letters = [symbol for symbol in word.text if symbol.isalnum()]
        others = sum(symbol not in STROKES for symbol in letters)
        count = max(min(len(letters), 2 * others + 0.5) - 1, 0.1)
        total += word.confidence**2 * count * (1 if is_ordinary(word) else _ODD_WORD)
    return total


def is_ordinary(word: Word) -> bool:
    """Whether it is spelt as a word or a number is. Upside down, 1968 reads clearly as 896T."""
    return _ORDINARY.fullmatch(word.text) is not None


def in_lines(words: Sequence[Word]) -> list[list[Word]]:
    """Group words into lines, which may slope.

    Args:
        words: those of one image.

    Returns:
        The lines of each page from the top down, each from left to right, as they are when the text
        is upright. Text that is turned against most of its page comes after the rest.

    Example:
        >>> import jaxclassic as jc
        >>> boxes = {"exit": (60, 0, 99, 20), "only": (0, 30, 50, 50), "Fire": (0, 0, 50, 20)}
        >>> words = [jc.ocr.Word(text, box, 0.9) for text, box in boxes.items()]
        >>> [[word.text for word in line] for line in jc.ocr.in_lines(words)]
        [['Fire', 'exit'], ['only']]
    """
    groups = defaultdict(list)
    for word in words:
        groups[word.page, word.angle].append(word)
    order = sorted(groups, key=lambda key: (key[0], -support(groups[key])))
    return [line for key in order for line in _lines(groups[key])]


def _without_rivals(words: Sequence[Word], min_confidence: float) -> list[Word]:
    """A high `min_confidence` is applied later, so that it cannot change which way is up."""
    words = [word for word in words if word.confidence >= min(min_confidence, 0.3)]
    # A part of a word reads as clearly as the whole, so length counts.
    priority = [word.confidence * len(word.text) ** 0.5 for word in words]
    kept = non_maximum_suppression([word.box for word in words], priority, 0.4, of_smaller=True)
    return [words[index] for index in kept]


def _one_way_up(by_angle: dict[int, list[Word]]) -> list[Word]:
    """The page votes on its direction. A phrase at another angle must outweigh what it covers."""
    page = max(by_angle, key=lambda angle: _UPRIGHT_ADVANTAGE[angle] * support(by_angle[angle]))
    kept = by_angle[page]
    others = [own for angle in by_angle if angle != page for own in _phrases(by_angle[angle])]
    for phrase in sorted(others, key=lambda own: -_UPRIGHT_ADVANTAGE[own[0].angle] * support(own)):
        is_level = phrase[0].angle == 0 and page != 180  # such as the ticks beside a long label
        if support(phrase) < CONVINCING and not is_level:
            continue
        boxes = np.array([word.box for word in phrase])
        around = (*boxes[:, :2].min(0), *boxes[:, 2:].max(0))
        shares = overlaps(around, [word.box for word in kept], of_smaller=True)[0]
        rivals = (shares > 0.2) & np.array([word.angle != phrase[0].angle for word in kept], bool)
        if support(phrase) > _PAGE_ADVANTAGE * support(itertools.compress(kept, rivals)):
            kept = [*itertools.compress(kept, ~rivals), *phrase]
    return kept


def _phrases(words: Sequence[Word]) -> list[list[Word]]:
    """Lines, cut at their wide gaps."""
    phrases = []
    for line in _lines(words):
        phrases.append([line[0]])
        for before, word in itertools.pairwise(line):
            x0, y0, _, y1 = _upright(word)
            if x0 - _upright(before)[2] > _PHRASE_GAP * (y1 - y0):
                phrases.append([])
            phrases[-1].append(word)
    return phrases


def _lines(words: Sequence[Word]) -> list[list[Word]]:
    lines: list[list[Word]] = []
    ends: list[Box] = []
    for word in sorted(words, key=_upright):
        box = _upright(word)
        shares = [_level_share(end, box) for end in ends]
        if shares and max(shares) > 0.4:
            best = shares.index(max(shares))
            lines[best].append(word)
            ends[best] = box
        else:
            lines.append([word])
            ends.append(box)
    return sorted(lines, key=lambda line: sum(_upright(line[0])[1::2]))


def _upright(word: Word) -> Box:
    return turned_box(word.box, -word.angle)


def _level_share(a: Box, b: Box) -> float:
    """How much of their mean height the two boxes have in common."""
    return (min(a[3], b[3]) - max(a[1], b[1])) / max((a[3] - a[1] + b[3] - b[1]) / 2, 1)
