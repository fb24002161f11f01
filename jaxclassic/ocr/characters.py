"""Stages 2 and 3: where a line may split into characters, and what each piece may be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float

from jaxclassic.ocr.alphabet import NOTHING
from jaxclassic.ocr.lines import Line, slide_along
from jaxclassic.ocr.networks import Weights
from jaxclassic.ocr.trained import shipped

MOST_PARTS = 4  # a character spans at most this many of the gaps between splits

# A split that is missed cannot be made later, and one too many is only passed over.
_LEAST_SPLIT = 0.02
# Faces differ threefold in width, and the reader knows only the middle of that range.
_SPLITTING_STRETCHES = (0.7, 1.05, 1.55)
_BEST_PITCH = 17.0  # pixels from one character to the next
# The views that vote: a stretch about that, a trim, and whether light and dark change places.
_VIEWS = ((0.85, 0.0, False), (1.0, 0.04, True), (1.2, 0.0, False))
_UNHEARD = 1e-3  # the least that a view can give to a class, so that it has no veto


class Splits(NamedTuple):
    """Places along a line, as shares of its length from 0 to 1, and the log odds of each."""

    places: Float[np.ndarray, " n"]
    odds: Float[np.ndarray, " n"]

    @staticmethod
    def certain(places: Any) -> "Splits":
        """Known splits, with the line's two ends."""
        inside = np.unique(np.clip(places, 1e-3, 1 - 1e-3))
        return Splits(np.r_[0, inside, 1], np.r_[0, np.full(len(inside), 20.0), 0])


# The log probability of each class, for the piece from split i to split i + 1 + j.
Scores = Float[np.ndarray, "n-1 parts classes"]


def segment(lines: Sequence[Line], weights: Weights | None = None) -> list[Splits]:
    """More splits than there are, each with its odds, for the search to choose among."""
    views = [line.view(stretch) for line in lines for stretch in _SPLITTING_STRETCHES]
    windows = iter(slide_along(weights or shipped().reader, views))
    return [_best_splits([next(windows)[1] for _ in _SPLITTING_STRETCHES]) for _ in lines]


def recognize(
    lines: Sequence[Line], splits: Sequence[Splits], weights: Weights | None = None
) -> list[Scores]:
    """The scores of every piece that the splits allow."""
    views = [
        (-1 if inverted else 1) * line.view(stretch * _suited_stretch(line, own), trim)
        for line, own in zip(lines, splits, strict=True)
        for stretch, trim, inverted in _VIEWS
    ]
    windows = iter(slide_along(weights or shipped().reader, views))
    return [
        np.mean([_log_scores(next(windows)[0], own.places) for _ in _VIEWS], 0) for own in splits
    ]


def _best_splits(views: list[Any]) -> Splits:
    """Those of the view in which the most are plain, and as doubtful ones, any that it missed."""
    best, *others = map(_peaks, sorted(views, key=lambda p: -np.square(p).sum()))
    places, odds = best
    for other in others:
        apart = np.abs(other.places[:, None] - places[None]).min(1) > 1.5 / len(views[1])
        missed = apart & (other.odds > -1)
        places, odds = np.r_[places, other.places[missed]], np.r_[odds, np.full(missed.sum(), -1.0)]
    order = np.argsort(places)
    return Splits(places[order], odds[order])


def _suited_stretch(line: Line, splits: Splits) -> float:
    likely = splits.places[splits.odds > 0]
    gaps = np.diff(likely) if len(likely) > 1 else np.ones(1)
    return float(np.clip(_BEST_PITCH / (line.width * np.quantile(gaps, 0.6)), 0.6, 1.7))


def _peaks(probability: Any) -> Splits:
    padded = np.pad(probability, 1)
    before, after = padded[:-2], padded[2:]
    (peak,) = np.nonzero(
        (probability > before) & (probability >= after) & (probability > _LEAST_SPLIT)
    )
    mass = (before + probability + after)[peak]
    places = (peak + 0.5 + (after - before)[peak] / mass) / len(probability)
    odds = scipy.special.logit(np.clip(mass / 2, 0.01, 0.99))  # a split is two outputs wide
    return Splits(np.r_[0, places, 1], np.r_[0, odds, 0])


def _log_scores(probability: Float[np.ndarray, "windows classes"], places: Any) -> Scores:
    """A piece is a class if its windows name that class in one run, and otherwise nothing."""
    edges = np.round(places * len(probability)).astype(int)
    starts = edges[:-1]
    stops = edges[
        np.minimum(np.arange(len(starts))[:, None] + 1 + np.arange(MOST_PARTS)[None], len(starts))
    ]
    lengths = stops - starts[:, None]
    silent = np.ones((len(starts), 1), np.float32)
    running, done = np.zeros((2, len(starts), NOTHING), np.float32)
    found = np.zeros((*lengths.shape, NOTHING + 1), np.float32)
    found[..., NOTHING] = lengths == 0
    for step in range(lengths.max()):
        window = probability[np.minimum(starts + step, len(probability) - 1)]
        named, blank = window[:, :NOTHING], window[:, NOTHING:]
        silent, running, done = silent * blank, (silent + running) * named, (running + done) * blank
        piece, parts = np.nonzero(lengths == step + 1)
        found[piece, parts] = np.c_[running[piece] + done[piece], silent[piece]]
    return np.log(found + _UNHEARD)
