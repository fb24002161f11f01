"""Stage 1, text detection: from a photograph to the regions that may hold a line of words.

It is a cascade. The window first slides over every second level of the pyramid, less the flat
parts. The levels between, and the picture on its side, are searched only where that found a hint.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.ndimage
import scipy.special
from jaxtyping import Bool, Float

from jaxclassic.ocr.contrast import colour_planes, has_contrast, pooled, resampled
from jaxclassic.ocr.images import ImageLike, open_image
from jaxclassic.ocr.networks import STRIDE, TEXT_HEIGHT, Weights
from jaxclassic.ocr.regions import Region
from jaxclassic.ocr.sheets import BLOCK, Blocks, Grey, outputs_in
from jaxclassic.ocr.trained import shipped
from jaxclassic.ocr.windows import non_maximum_suppression

if TYPE_CHECKING:
    from PIL.Image import Image

_PYRAMID_STEP = 2**0.5
_SMALL_PICTURE = 500_000  # pixels; it has an enlarged level too, since its text is small
_THRESHOLD = 0.4
_HEIGHTS = (11, 33)  # of the words that each level answers for
_LEAST_ASPECT = 0.35
_HINT = 0.25  # the probability at which a neighbouring level is worth a look
_SIDEWAYS_HINT = 0.03  # small letters on their side look only a little like text
_BEST_HEIGHTS = (16, 24)  # a word outside these is nearer the next level's best


class HeatMap(NamedTuple):
    """What the window says at each of its places on one level of the pyramid, in image pixels."""

    probability: Float[np.ndarray, "rows columns"]
    middle: Float[np.ndarray, "rows columns"]  # the y of the middle of the word there
    height: Float[np.ndarray, "rows columns"]
    spacing: Float[np.ndarray, " 2"]  # of the windows, along x and y


class _Pyramid:
    """A grey picture at each scale, made when it is needed. Level 0 is the picture itself."""

    def __init__(self, grey: "Image", within: Blocks | None = None) -> None:
        self._pictures, self._within, self.full_size = {0: grey}, within, grey.size
        first = -1 if grey.width * grey.height < _SMALL_PICTURE else 0
        self.levels = [n for n in range(first, 32) if min(self.size(n)) >= _HEIGHTS[0]]

    def size(self, level: int) -> tuple[int, int]:
        width, height = (round(side / _PYRAMID_STEP**level) for side in self.full_size)
        return width, height

    def blocks(self, level: int) -> tuple[int, int]:
        width, height = self.size(level)
        return -(-height // BLOCK), -(-width // BLOCK)

    def picture(self, level: int) -> "Image":
        if level not in self._pictures:
            source = self.picture(0 if level < 3 else 2 if level == 3 else level - 2)
            self._pictures[level] = source.resize(self.size(level))
        return self._pictures[level]

    def worth_a_look(self, level: int) -> Blocks:
        if self._within is None:
            return has_contrast(np.asarray(self.picture(level)))
        return _grown(resampled(self._within, _PYRAMID_STEP**level, self.blocks(level)))


class _Scan(NamedTuple):
    """Part of a level to slide the window over. `blocks` are in the picture as it is."""

    pyramid: _Pyramid
    level: int
    angle: int  # 0, or 90 for text that runs up or down
    blocks: Blocks

    def grey(self) -> Grey:
        return self.upright(np.asarray(self.pyramid.picture(self.level)))

    def upright(self, values: np.ndarray) -> np.ndarray:
        """Padding to whole blocks comes first, so that pixels and blocks stay aligned."""
        if not self.angle:
            return values
        spare = 0 if values.dtype == bool else -len(values) % BLOCK
        return np.rot90(np.pad(values, ((0, spare), (0, 0)), "edge"), -1)

    def blocks_of(self, windows: Bool[np.ndarray, "rows columns"]) -> Blocks:
        return np.rot90(pooled(windows, BLOCK // STRIDE, np.maximum), self.angle // 90)


_Scanned = list[tuple[_Scan, HeatMap]]


def detect(image: ImageLike, weights: Weights | None = None) -> list[Region]:
    """Find the regions that may hold text. Some are false, and some overlap: reading decides.

    Args:
        image: a path, a Pillow image or an array.
        weights: the detector's, in place of those that ship.

    Returns:
        The regions, the best first. Each has an `angle` of 0 or 90, since the window cannot tell
        text from the same text upside down.
    """
    found: dict[int, list[Region]] = {0: [], 90: []}
    for scan, heat in _cascade(open_image(image), weights or shipped().detector):
        for region in regions(heat):
            start = len(scan.blocks) * BLOCK / STRIDE * heat.spacing[0] if scan.angle else 0
            found[scan.angle].append(region._replace(x=region.x - start, angle=scan.angle))
    kept = [
        own[index]
        for own in found.values()
        for index in non_maximum_suppression([r.box for r in own], [r.score for r in own], 0.75)
    ]
    return sorted(kept, key=lambda region: -region.score)


def heat_maps(image: ImageLike, weights: Weights | None = None) -> Iterator[HeatMap]:
    """Slide the window over the brightness of the whole image, without `detect`'s shortcuts.

    Args:
        image: a path, a Pillow image or an array.
        weights: the detector's, in place of those that ship.

    Returns:
        A heat map for each level of the pyramid, from the finest.
    """
    pyramid = _Pyramid(open_image(image).convert("L"))
    scans = [_Scan(pyramid, n, 0, np.ones(pyramid.blocks(n), bool)) for n in pyramid.levels]
    return (heat for _, heat in _scanned(weights or shipped().detector, scans))


def expand(
    text: Bool[np.ndarray, "rows columns"], reach: int = 1
) -> Bool[np.ndarray, "rows columns"]:
    """The expansion operator: a place is text if one within `reach` along its row is."""
    text = np.asarray(text, bool)
    expanded = text.copy()
    for shift in range(1, reach + 1):
        expanded[:, shift:] |= text[:, :-shift]
        expanded[:, :-shift] |= text[:, shift:]
    return expanded


def regions(heat: HeatMap) -> Iterator[Region]:
    """The connected parts of the expanded heat map that have the size and shape of words."""
    text = heat.probability > _THRESHOLD
    if not text.any():
        return
    labels, _ = scipy.ndimage.label(expand(text))
    for label, window in enumerate(scipy.ndimage.find_objects(labels), 1):
        weight = heat.probability[window] * (text[window] & (labels[window] == label))
        knots = np.flatnonzero(totals := weight.sum(0))
        if len(knots) < 2:
            continue
        middle, height = (
            (weight * part[window]).sum(0)[knots] / totals[knots] for part in heat[1:3]
        )
        x = heat.spacing[0] * (window[1].start + knots + 0.5)
        x[0], x[-1] = x[0] - heat.spacing[0] / 2, x[-1] + heat.spacing[0] / 2
        usual = np.sort(height)[len(height) // 2]
        in_range = _HEIGHTS[0] <= usual * STRIDE / heat.spacing[1] <= _HEIGHTS[1]
        if in_range and x[-1] - x[0] >= _LEAST_ASPECT * usual:
            score = float(weight.max(0)[knots].mean())
            yield Region(x, middle - height / 2, middle + height / 2, score)


def _cascade(image: "Image", weights: Weights) -> _Scanned:
    pyramids = [_Pyramid(image.convert("L"))] + [_Pyramid(*own) for own in colour_planes(image)]
    scans = [
        _Scan(pyramid, level, 0, pyramid.worth_a_look(level))
        for pyramid in pyramids
        for level in pyramid.levels
        if level % 2 == 0 or level == pyramid.levels[-1]
    ]
    first = _scanned(weights, scans)
    second = _scanned(weights, [*_between(first), *_sideways(first)])
    third = _scanned(weights, _between([pair for pair in second if pair[0].angle], 0.9))
    return first + second + third


def _between(scanned: _Scanned, hint: float | None = None) -> list[_Scan]:
    """The odd levels, where an even one saw text that is rather small or large for it."""
    hints = []
    for scan, heat in scanned:
        if scan.level % 2 == 0:
            warm, height = heat.probability > (hint or _HINT), heat.height * (STRIDE / heat.spacing[1])
            for step, suited in ((-1, height < _BEST_HEIGHTS[0]), (1, height > _BEST_HEIGHTS[1])):
                hints.append((scan._replace(blocks=scan.blocks_of(warm & suited)), step))
    return _merged(hints)


def _sideways(scanned: _Scanned) -> list[_Scan]:
    """The even levels on their side. A letter on its side looks like a smaller upright one."""
    return _merged(
        [
            (scan._replace(angle=90, blocks=scan.blocks_of(heat.probability > hint)), step)
            for scan, heat in scanned
            if scan.level % 2 == 0
            for step, hint in ((0, _SIDEWAYS_HINT), (2, _THRESHOLD))
        ]
    )


def _merged(hints: Sequence[tuple[_Scan, int]]) -> list[_Scan]:
    """One scan for each level, of the blocks in and beside those that lie some steps from it."""
    wanted: dict[tuple[_Pyramid, int, int], Blocks] = {}
    for (pyramid, level, angle, blocks), step in hints:
        if level + step in pyramid.levels and blocks.any():
            moved = resampled(blocks, _PYRAMID_STEP**step, pyramid.blocks(level + step))
            key = (pyramid, level + step, angle)
            wanted[key] = moved | wanted.get(key, False)
    return [_Scan(*key, _grown(blocks)) for key, blocks in wanted.items()]


def _grown(blocks: Blocks) -> Blocks:
    return expand(expand(blocks).T).T


def _scanned(weights: Weights, scans: Sequence[_Scan]) -> _Scanned:
    scans = [scan for scan in scans if scan.blocks.any()]
    outputs = outputs_in(weights, [s.grey() for s in scans], [s.upright(s.blocks) for s in scans])
    scanned = []
    for scan, (logit, way, size) in zip(scans, outputs, strict=True):
        zoom = np.divide(scan.pyramid.full_size, scan.pyramid.size(scan.level), dtype=np.float32)
        zoom = zoom[::-1] if scan.angle else zoom
        y = STRIDE * (np.arange(len(logit), dtype=np.float32)[:, None] + 0.5)
        middle, height = zoom[1] * (y + 8 * way), zoom[1] * TEXT_HEIGHT * np.exp(size.clip(-3, 3))
        scanned.append((scan, HeatMap(scipy.special.expit(logit), middle, height, STRIDE * zoom)))
    return scanned
