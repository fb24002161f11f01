"""Stages 2 and 3: where a line may split into characters, and what each piece may be.

One view settles most lines, as clear or as holding no text. Only the others get more views.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxclassic.ocr.alphabet import NOTHING, SPACE, SYMBOLS
from jaxclassic.ocr.lines import Line, quantile
from jaxclassic.ocr.networks import Weights
from jaxclassic.ocr.strips import Windows, slide_along
from jaxclassic.ocr.trained import shipped

MOST_PARTS = 4  # a character spans at most this many of the gaps between splits

# A split that is missed cannot be made later, and one too many is only passed over.
_LEAST_SPLIT, _LEAST_SPACE = 0.02, 0.1
# Faces differ threefold in width, and the reader knows only the middle of that range.
_FIRST_STRETCH, _OTHER_STRETCHES = 1.05, (0.7, 1.55)
_WIDEST_HALF_SPACE = 1.7  # windows. A split that is further may be beyond the next character
_BEST_PITCH = 15.0  # pixels from one character to the next
# The views that vote: a stretch about that, a trim, and whether light and dark change places.
_VIEWS = ((0.85, 0.0, False), (1.0, 0.04, True), (1.2, 0.0, False))
_LEAST_PROBABILITY = 1e-3  # the least that a view can give to a class, so that it has no veto
_CLEAR = 0.9  # the probability of every character of a line that needs no more views
# A line holds no text if its usual character's probability times the detector's is lower.
_NO_TEXT, _NO_TEXT_IF_TURNED = 0.5, 0.7
_OTHER_CASE = np.array([SYMBOLS.index(symbol.swapcase()) for symbol in SYMBOLS])


class Splits(NamedTuple):
    """The points at which a line may divide into characters, with its two ends.

    Attributes:
        places: their positions as shares of the line's length, from 0 to 1, of shape (n,).
        odds: the log odds that each is a real split, of shape (n,).
    """

    places: Float[np.ndarray, " n"]
    odds: Float[np.ndarray, " n"]

    @staticmethod
    def certain(places: ArrayLike) -> "Splits":
        """Make splits that are known to be right, to replace those of `segment`.

        Args:
            places: the positions between characters, as shares of the line's length.

        Returns:
            Those splits, with the line's two ends.
        """
        inside = np.unique(np.clip(np.asarray(places), 1e-3, 1 - 1e-3))
        return Splits(np.r_[0, inside, 1], np.r_[0, np.full(len(inside), 20.0), 0])


# The log probability of each class, for the piece from split i to split i + 1 + j.
Scores = Float[np.ndarray, "n-1 parts classes"]


class _Settled(Splits):
    """Splits from one view that was enough, with that view, so that `recognize` need not look."""

    source: tuple[Line, Weights] | None = None
    windows: Windows


def segment(lines: Sequence[Line], weights: Weights | None = None) -> list[Splits]:
    """Propose more splits than there are, for the search to choose among.

    Args:
        lines: from `cut_out`.
        weights: the reader's, in place of those that ship.

    Returns:
        The splits of each line, with their odds.

    Example:
        >>> import jaxclassic as jc
        >>> from PIL import Image, ImageDraw
        >>> sign = Image.new("RGB", (400, 100), "navy")
        >>> ImageDraw.Draw(sign).text((30, 25), "Platform 9", "white", font_size=48)
        >>> line = jc.ocr.cut_out(sign, jc.ocr.Region.of_box((30, 35, 225, 72)))
        >>> (splits,) = jc.ocr.segment([line])
        >>> float(splits.places[0]), float(splits.places[-1]), len(splits.places) > len("Platform")
        (0.0, 1.0, True)
    """
    weights = weights or shipped().reader
    first = slide_along(weights, [line.view(_FIRST_STRETCH) for line in lines])
    settled = [_settled(line, weights, own) for line, own in zip(lines, first, strict=True)]
    doubtful = [line for line, own in zip(lines, settled, strict=True) if own is None]
    more = iter(slide_along(weights, [line.view(s) for line in doubtful for s in _OTHER_STRETCHES]))
    return [
        own or _best_splits([windows, *(next(more) for _ in _OTHER_STRETCHES)])
        for own, windows in zip(settled, first, strict=True)
    ]


def recognize(
    lines: Sequence[Line], splits: Sequence[Splits], weights: Weights | None = None
) -> list[Scores]:
    """Score every piece that the splits allow as each character, a space or nothing.

    Args:
        lines: from `cut_out`.
        splits: those of each line.
        weights: the reader's, in place of those that ship.

    Returns:
        For each line, the log probability of each class for the piece from split `i` to split
        `i + 1 + j`, at `[i, j]`. The classes are `SYMBOLS`, and then nothing.

    Example:
        >>> import jaxclassic as jc
        >>> from PIL import Image, ImageDraw
        >>> sign = Image.new("RGB", (400, 100), "navy")
        >>> ImageDraw.Draw(sign).text((30, 25), "Platform 9", "white", font_size=48)
        >>> line = jc.ocr.cut_out(sign, jc.ocr.Region.of_box((30, 35, 225, 72)))
        >>> (scores,) = jc.ocr.recognize([line], [jc.ocr.Splits.certain([0.19])])
        >>> jc.ocr.SYMBOLS[scores[0, 0].argmax()]
        'P'
    """
    weights = weights or shipped().reader
    known = [_known(line, weights, own) for line, own in zip(lines, splits, strict=True)]
    views = [
        (-1 if inverted else 1) * line.view(stretch * _suited_stretch(line, own), trim)
        for line, own, windows in zip(lines, splits, known, strict=True)
        if not windows
        for stretch, trim, inverted in _VIEWS
    ]
    more = iter(slide_along(weights, views))
    voters = [windows or [next(more) for _ in _VIEWS] for windows in known]
    return [_log_scores(each, own.places) for each, own in zip(voters, splits, strict=True)]


def _settled(line: Line, weights: Weights, windows: Windows) -> Splits | None:
    """The line's splits, if this view shows plainly what it says, or that it says nothing."""
    if line.region.score >= 1:  # a line that is known to be text is worth every view
        return None
    named, peaks = windows.classes[:, :NOTHING], _peaks(windows.splits)
    # A narrow space and its neighbour may have no blank between them, so each has its own peaks.
    peaked = (_peak_indices(p, 0.1) for p in (named.sum(1) - named[:, SPACE], named[:, SPACE]))
    marks = named[np.concatenate(list(peaked))]
    either_case = marks + marks[:, _OTHER_CASE] * (np.arange(NOTHING) != _OTHER_CASE)[None]
    clarity = either_case.max(1) if len(marks) else np.zeros(1)
    least_score = _NO_TEXT_IF_TURNED if line.region.angle else _NO_TEXT
    # A split too many may belong to a character that this view missed.
    if clarity.min() >= _CLEAR and (peaks.odds > 0).sum() <= len(marks) + 1:
        splits = _Settled(*_around_spaces(peaks, windows))
    elif clarity.mean() * line.region.score < least_score:
        splits = _Settled(*Splits.certain([]))
    else:
        return None
    splits.source, splits.windows = (line, weights), windows
    return splits


def _known(line: Line, weights: Weights, splits: Splits) -> list[Windows]:
    if isinstance(splits, _Settled) and splits.source:
        return [splits.windows] * (splits.source[0] is line and splits.source[1] is weights)
    return []


def _best_splits(looks: list[Windows]) -> Splits:
    """Those of the view in which the most are plain, and as doubtful ones, any that it missed."""
    views = [windows.splits for windows in looks]
    best, *others = map(_peaks, sorted(views, key=lambda p: -np.square(p).sum()))
    places, odds = best
    for other in others:
        apart = np.abs(other.places[:, None] - places[None]).min(1) > 1.5 / len(views[0])
        missed = apart & (other.odds > -1)
        places, odds = np.r_[places, other.places[missed]], np.r_[odds, np.full(missed.sum(), -1.0)]
    order = np.argsort(places)
    return _around_spaces(Splits(places[order], odds[order]), looks[0])


def _around_spaces(splits: Splits, windows: Windows) -> Splits:
    """With a split on each side of a space so narrow that its two edges were seen as one."""
    count = len(windows.classes)
    places = splits.places * count
    middles = _peak_indices(windows.classes[:, SPACE], _LEAST_SPACE) + 0.5
    after = np.searchsorted(places, middles)
    wanted = np.r_[
        middles[middles - places[after - 1] > _WIDEST_HALF_SPACE] - 0.9,
        middles[places[after] - middles > _WIDEST_HALF_SPACE] + 0.9,
    ]
    places = np.r_[splits.places, wanted / count]
    order = np.argsort(places)
    return Splits(places[order], np.r_[splits.odds, np.zeros(len(wanted))][order])


def _suited_stretch(line: Line, splits: Splits) -> float:
    likely = splits.places[splits.odds > 0]
    gaps = np.diff(likely) if len(likely) > 1 else np.ones(1)
    return float(np.clip(_BEST_PITCH / (line.width * quantile(gaps, 0.6)), 0.6, 1.7))


def _peak_indices(probability: Float[np.ndarray, " n"], least: float) -> np.ndarray:
    padded = np.concatenate([[0], probability, [0]])
    is_peak = (probability > padded[:-2]) & (probability >= padded[2:])
    return np.flatnonzero(is_peak & (probability > least))


def _peaks(probability: Float[np.ndarray, " n"]) -> Splits:
    padded, peak = np.concatenate([[0], probability, [0]]), _peak_indices(probability, _LEAST_SPLIT)
    before, after = padded[:-2], padded[2:]
    mass = (before + probability + after)[peak]
    places = (peak + 0.5 + (after - before)[peak] / mass) / len(probability)
    odds = scipy.special.logit(np.clip(mass / 2, 0.01, 0.99))  # a split is two outputs wide
    return Splits(np.concatenate([[0], places, [1]]), np.concatenate([[0], odds, [0]]))


def _log_scores(views: Sequence[Windows], places: Float[np.ndarray, " n"]) -> Scores:
    """The views' mean. A piece is a class if its windows name that in one run, or else nothing."""
    probability = np.concatenate([view.classes for view in views])
    counts = np.array([[len(view.classes)] for view in views])
    edges = _window_edges(places[None] * counts + counts.cumsum(0) - counts, probability)
    n = len(places) - 1
    stops = edges[:, np.minimum(np.arange(n)[:, None] + 1 + np.arange(MOST_PARTS)[None], n)]
    starts = edges[:, :-1].ravel()
    lengths = stops.reshape(-1, MOST_PARTS) - starts[:, None]
    windows = probability.take(np.arange(lengths.max())[:, None] + starts[None], 0, mode="clip")
    # After each number of windows: that a class's run goes on, and that it has ended.
    running, done = np.zeros((2, len(windows) + 1, len(starts), NOTHING + 1), np.float32)
    blank = windows[..., NOTHING:]
    all_blank = np.concatenate([np.ones((1, len(starts), 1), np.float32), blank.cumprod(0)])
    for step, window in enumerate(windows):
        running[step + 1] = (all_blank[step] + running[step]) * window
        done[step + 1] = (running[step] + done[step]) * blank[step]
    pieces = (lengths, np.arange(len(starts))[:, None])
    found = running[pieces] + done[pieces]
    found[..., NOTHING:] = all_blank[pieces]
    # A geometric mean would lose a narrow piece that one view's windows happen to straddle.
    roots = np.cbrt(found + _LEAST_PROBABILITY).reshape(len(views), n, MOST_PARTS, -1)
    return 3 * np.log(roots.mean(0))


def _window_edges(splits: Float[np.ndarray, "views n"], probability: np.ndarray) -> np.ndarray:
    """The nearest edge of a window to each split.

    A split may cut the one window of a narrow space. It then goes to the side of the nearer letter,
    so that the letter does not take the space in.
    """
    edges, cut = np.round(splits).astype(int), splits.astype(int)
    space = probability[:, SPACE]
    letter = 1 - space - probability[:, NOTHING]
    cuts_space = (space.take(cut, mode="clip") > 0.5) & (np.abs(splits - edges) > 0.2)
    lead = letter.take(cut + 1, mode="clip") - letter.take(cut - 1, mode="clip")
    ends_gap = np.diff(splits, prepend=-np.inf) < np.diff(splits, append=np.inf)
    letter_follows = np.where(np.abs(lead) > 0.5, lead > 0, ends_gap)
    return np.maximum.accumulate(np.where(cuts_space, cut + letter_follows, edges), 1)
