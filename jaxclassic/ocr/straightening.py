"""A second opinion on a doubtful crop: its word may slope or curve, so guess how, and vote."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import scipy.ndimage

from jaxclassic._base.errors import import_extra
from jaxclassic.ocr.lines import Line
from jaxclassic.ocr.search import plain

DOUBTFUL = 0.9  # a reading that is less likely than this is worth the guesses
_HEIGHT = 48
_GUESS_SCORE = 0.99  # a guess may miss the text, so it is read as a detection is
# The share of the height that the word fills, and how it moves in the rest: as a slope, as an arch.
_GUESSES = (
    *((fill, *path) for fill in (0.7, 0.5) for path in ((1, 0), (-1, 0), (0, 1), (0, -1))),
    (0.75, 0, 0),
    (1.25, 0, 0),
)


def straightened(line: Line) -> list[Line]:
    """The line as it would be if each guess were right and undone."""
    size = (max(2, round(line.picture.width * _HEIGHT / line.picture.height)), _HEIGHT)
    grey, region = np.asarray(line.picture.resize(size)), line.region._replace(score=_GUESS_SCORE)
    pictures = (import_extra("PIL.Image", "ocr").fromarray(_along(grey, *own)) for own in _GUESSES)
    return [line._replace(picture=picture, region=region) for picture in pictures]


def majority_vote(texts: Sequence[str], probabilities: Sequence[float]) -> tuple[int, float]:
    """The index of the best reading of the text that wins, and that text's share of the votes.

    The first is the crop as it is. A wrong guess cuts letters off and reads the rest clearly, so a
    text that is shorter than the first has less say.
    """
    names = list(map(plain, texts))
    votes: dict[str, float] = defaultdict(float)
    for name, probability in zip(names, probabilities, strict=True):
        votes[name] += (probability * min(1, len(name) / max(len(names[0]), 1))) ** 2
    winner = max(votes, key=votes.__getitem__)
    best = max(range(len(names)), key=lambda index: (names[index] == winner, probabilities[index]))
    return best, votes[winner] / (sum(votes.values()) or 1)


def _along(grey: np.ndarray, fill: float, slope: float, arch: float) -> np.ndarray:
    """Sampled on the normals of the word's path, since its letters turn with it."""
    (height, width), room = grey.shape, (1 - fill) / 2
    u = np.linspace(-1, 1, max(2, round(width / fill**0.7)))[None]
    v = fill * np.linspace(-0.5, 0.5, height)[:, None]
    middle = 0.5 + room * (slope * u + arch * (2 * u**2 - 1))
    gradient = room * (slope + 4 * arch * u) * 2 * height / width
    x = (u + 1) / 2 * (width - 1) - v * height * gradient / (1 + gradient**2)
    y = (middle + v) * (height - 1)
    return scipy.ndimage.map_coordinates(grey, [y, x], order=1, mode="nearest")
