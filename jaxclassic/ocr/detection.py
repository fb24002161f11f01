"""Stage 1, text detection: from a photograph to the regions that may hold a line of words.

It is a cascade. The window first slides over every second level of the pyramid, less the flat
parts. The levels between, and the picture on its side, are searched only where that found a hint.
Where edges show only in colour, the planes of chroma are searched as the brightness is.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.ndimage
import scipy.special
from jaxtyping import Bool, Float

from jaxclassic._base.errors import import_extra
from jaxclassic.ocr.contrast import colour_planes, has_contrast, pooled, resampled
from jaxclassic.ocr.images import ImageLike, open_image
from jaxclassic.ocr.networks import STRIDE, TEXT_HEIGHT, Weights
from jaxclassic.ocr.regions import Box, Region
from jaxclassic.ocr.sheets import BLOCK, Blocks, Grey, outputs_in
from jaxclassic.ocr.trained import shipped
from jaxclassic.ocr.windows import non_maximum_suppression

if TYPE_CHECKING:
    from PIL.Image import Image

_PYRAMID_STEP = 2**0.5
# A picture of fewer pixels gets an enlarged level too, since its text is small. A chart or a
# screenshot has smaller text for its size than a photograph has.
_SMALL_PHOTOGRAPH, _SMALL_PICTURE = 250_000, 500_000
_THRESHOLD = 0.4
_HEIGHTS = (11, 33)  # of the words that each level answers for
_LEAST_HEIGHT = 8  # on the finest level, which has none to leave small words to
_LEAST_ASPECT = 0.35
_SHORT, _LEAST_SCORE, _LEAST_SCORE_IF_SHORT = 1.5, 0.6, 0.8  # weaker regions seldom hold a word
# The probabilities at which a place is worth a look on the next level, on the finest, and sideways.
_HINT, _FINEST_HINT, _SIDEWAYS_HINT = 0.5, 0.1, 0.03
_SURE = 0.9
_BEST_HEIGHTS = (16, 24)  # a word outside these is nearer the next level's best
_LONG = 2.5  # the aspect of a region that cannot be one letter on its side
_SPARSE = 0.75  # a picture with contrast in fewer of its blocks than this needs no hints
_REACH = 2  # blocks along the line from a hint, since it may mark only part of a word


class HeatMap(NamedTuple):
    """The detector's outputs at each window of one level of the pyramid, in the image's pixels.

    Attributes:
        probability: the probability of text in each window, of shape (rows, columns).
        middle: the y of the middle of the word there, in the same shape.
        height: the height of that word, in the same shape.
        spacing: the distance between windows along x and along y, of shape (2,).
    """

    probability: Float[np.ndarray, "rows columns"]
    middle: Float[np.ndarray, "rows columns"]  # the y of the middle of the word there
    height: Float[np.ndarray, "rows columns"]
    spacing: Float[np.ndarray, " 2"]  # of the windows, along x and y


class _Pyramid:
    """A grey picture at each scale, made when it is needed. Level 0 is the picture itself."""

    def __init__(self, grey: "Image", enlarged: bool, within: Blocks | None = None) -> None:
        self._pictures, self._within, self.full_size = {0: grey}, within, grey.size
        self.levels = [n for n in range(-enlarged, 32) if min(self.size(n)) >= _HEIGHTS[0]]
        self.main_levels = self.levels[1::2] or self.levels

    def size(self, level: int) -> tuple[int, int]:
        width, height = (round(side / _PYRAMID_STEP**level) for side in self.full_size)
        return width, height

    def blocks(self, level: int) -> tuple[int, int]:
        width, height = self.size(level)
        return -(-height // BLOCK), -(-width // BLOCK)

    def picture(self, level: int) -> "Image":
        if level not in self._pictures:
            source = self.picture(level - 2 if level > 1 else 0)
            filters = import_extra("PIL.Image", "ocr").Resampling
            # Hamming's filter shrinks as sharply as a cubic, in half the time.
            suited = filters.HAMMING if level > 0 else filters.BICUBIC
            self._pictures[level] = source.resize(self.size(level), suited)
        return self._pictures[level]

    def candidate_blocks(self, level: int) -> Blocks:
        if self._within is None:
            return has_contrast(np.asarray(self.picture(level)))
        within = resampled(self._within, _PYRAMID_STEP**level, self.blocks(level))
        return expand(expand(within).T).T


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

    def is_sparse(self) -> bool:
        """A chart or a page has flat parts, and small labels that give the weakest of hints."""
        return self.level == self.pyramid.main_levels[0] and bool(self.blocks.mean() < _SPARSE)

    def blocks_of(self, windows: Bool[np.ndarray, "rows columns"]) -> Blocks:
        return np.rot90(pooled(windows, BLOCK // STRIDE, np.maximum), self.angle // 90)


_Scanned = list[tuple[_Scan, HeatMap]]
_Hint = tuple[_Scan, int]  # blocks on one level, and how many levels up from it to look at them


def detect(image: ImageLike, weights: Weights | None = None) -> list[Region]:
    """Find the regions that may hold text. Some are false, and some overlap: reading decides.

    Args:
        image: a path, a Pillow image or an array.
        weights: the detector's, in place of those that ship.

    Returns:
        The regions, the best first. Each has an `angle` of 0 or 90, since the window cannot tell
        text from the same text upside down.

    Raises:
        InputError: if the image is damaged, is not an image, or needs a plug-in.
        SizeError: if it has over 100 megapixels.

    Example:
        >>> import jaxclassic as jc
        >>> from PIL import Image, ImageDraw
        >>> sign = Image.new("RGB", (400, 100), "navy")
        >>> ImageDraw.Draw(sign).text((30, 25), "Platform 9", "white", font_size=48)
        >>> best = jc.ocr.detect(sign)[0]
        >>> best.angle, best.score > 0.9
        (0, True)
    """
    found: dict[int, list[Region]] = {0: [], 90: []}
    for region in _cascade(open_image(image), weights or shipped().detector):
        if region.score > (_LEAST_SCORE if region.aspect > _SHORT else _LEAST_SCORE_IF_SHORT):
            found[region.angle].append(region)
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

    Raises:
        InputError: if the image is damaged, is not an image, or needs a plug-in.
        SizeError: if it has over 100 megapixels.

    Example:
        >>> import jaxclassic as jc
        >>> from PIL import Image, ImageDraw
        >>> sign = Image.new("RGB", (400, 100), "navy")
        >>> ImageDraw.Draw(sign).text((30, 25), "Platform 9", "white", font_size=48)
        >>> any(heat.probability.max() > 0.9 for heat in jc.ocr.heat_maps(sign))
        True
    """
    grey = open_image(image).convert("L")
    pyramid = _Pyramid(grey, grey.width * grey.height < _SMALL_PICTURE)
    scans = [_Scan(pyramid, n, 0, np.ones(pyramid.blocks(n), bool)) for n in pyramid.levels]
    return (heat for _, heat in _scanned(weights or shipped().detector, scans))


def expand(
    text: Bool[np.ndarray, "rows columns"], reach: int = 1
) -> Bool[np.ndarray, "rows columns"]:
    """Apply the course's expansion operator, which joins the letters of a word.

    Args:
        text: a matrix that is true for each window with text.
        reach: how many windows to spread to the left and to the right.

    Returns:
        A matrix that is true wherever there is text within `reach` along the row.

    Example:
        >>> import jaxclassic as jc
        >>> jc.ocr.expand([[0, 1, 0, 0, 0]]).astype(int).tolist()
        [[1, 1, 1, 0, 0]]
    """
    text = np.asarray(text, bool)
    expanded = text.copy()
    for shift in range(1, reach + 1):
        expanded[:, shift:] |= text[:, :-shift]
        expanded[:, :-shift] |= text[:, shift:]
    return expanded


def regions(heat: HeatMap, least: float = _HEIGHTS[0]) -> Iterator[Region]:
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
        in_range = least <= usual * STRIDE / heat.spacing[1] <= _HEIGHTS[1]
        if in_range and x[-1] - x[0] >= _LEAST_ASPECT * usual:
            score = float(weight.max(0)[knots].mean())
            yield Region(x, middle - height / 2, middle + height / 2, score)


def _cascade(image: "Image", weights: Weights) -> list[Region]:
    grey, pixels = image.convert("L"), image.width * image.height
    enlarged = pixels < _SMALL_PHOTOGRAPH or (
        pixels < _SMALL_PICTURE and bool(has_contrast(np.asarray(grey)).mean() < _SPARSE)
    )
    planes = [(grey, None), *colour_planes(image)]
    pyramids = [_Pyramid(plane, enlarged, within) for plane, within in planes]
    scans = [_Scan(own, n, 0, own.candidate_blocks(n)) for own in pyramids for n in own.main_levels]
    first = _scanned(weights, scans)
    found = _regions_in(first)
    lines = [region.box for region in found if _is_plain_line(region)]
    second = _scanned(weights, _merged([*_between(first), *_sideways(first, lines)]))
    partial = (own for scan, heat in second if scan.angle for own in regions(heat, least=0))
    if any(map(_is_plain_line, partial)):  # then the hints may have shown only some of it
        turned = _scanned(weights, [scan._replace(angle=90) for scan in scans])
        turned += _scanned(weights, _merged(_between(turned)))
        second = [(scan, heat) for scan, heat in second if not scan.angle] + turned
    return found + _regions_in(second)


def _is_plain_line(region: Region) -> bool:
    return region.score > _SURE and region.aspect > _LONG


def _between(scanned: _Scanned) -> Iterator[_Hint]:
    """The next levels, where a main one saw text that is rather small or large for it."""
    for scan, heat in scanned:
        height = heat.height * (STRIDE / heat.spacing[1])
        for step, suited in ((-1, height < _BEST_HEIGHTS[0]), (1, height > _BEST_HEIGHTS[1])):
            # No main level lies beyond the finest, to catch what this one misses.
            is_finest = scan.level + step == scan.pyramid.levels[0]
            hinted = suited & (heat.probability > (_FINEST_HINT if is_finest else _HINT))
            everywhere = is_finest and scan.is_sparse()
            yield scan if everywhere else scan._replace(blocks=scan.blocks_of(hinted)), step


def _sideways(scanned: _Scanned, lines: Sequence[Box]) -> Iterator[_Hint]:
    """A letter on its side looks like a small upright one, and is not part of a level line."""
    sparse = {scan.pyramid for scan, _ in scanned if scan.is_sparse()}
    for scan, heat in scanned:
        free = np.ones(heat.probability.shape, bool)
        for x0, y0, x1, y1 in np.reshape(lines, (-1, 4)) / np.tile(heat.spacing, 2):
            free[max(round(y0) - 1, 0) : round(y1) + 1, max(round(x0) - 1, 0) : round(x1) + 1] = 0
        turned = scan._replace(angle=90)
        for step, least in ((0, _SIDEWAYS_HINT), (2, _HINT)):
            yield turned._replace(blocks=scan.blocks_of(free & (heat.probability > least))), step
        if scan.pyramid in sparse:
            yield turned._replace(blocks=scan.blocks & ~scan.blocks_of(~free)), 0


def _merged(hints: Iterable[_Hint]) -> list[_Scan]:
    """One scan for each level and angle."""
    wanted: dict[tuple[_Pyramid, int, int], Blocks] = {}
    for (pyramid, level, angle, blocks), step in hints:
        if level + step in pyramid.levels and blocks.any():
            moved = resampled(blocks, _PYRAMID_STEP**step, pyramid.blocks(level + step))
            moved = expand(moved.T, _REACH).T if angle else expand(moved, _REACH)
            key = (pyramid, level + step, angle)
            wanted[key] = moved | wanted.get(key, False)
    return [_Scan(*key, blocks) for key, blocks in wanted.items()]


def _regions_in(scanned: _Scanned) -> list[Region]:
    """A picture on its side starts at its foot, where a `Region` measures from its origin."""
    found = []
    for scan, heat in scanned:
        foot = len(scan.blocks) * BLOCK / STRIDE * heat.spacing[0] if scan.angle else 0
        least = _LEAST_HEIGHT if scan.level == scan.pyramid.levels[0] else _HEIGHTS[0]
        found += [own._replace(x=own.x - foot, angle=scan.angle) for own in regions(heat, least)]
    return found


def _scanned(weights: Weights, scans: Sequence[_Scan]) -> _Scanned:
    scans = [scan for scan in scans if scan.blocks.any()]
    outputs = outputs_in(weights, [s.grey() for s in scans], [s.upright(s.blocks) for s in scans])
    scanned = []
    for scan, (logit, offset, size) in zip(scans, outputs, strict=True):
        zoom = np.divide(scan.pyramid.full_size, scan.pyramid.size(scan.level), dtype=np.float32)
        zoom = zoom[::-1] if scan.angle else zoom
        y = STRIDE * (np.arange(len(logit), dtype=np.float32)[:, None] + 0.5)
        middle, height = (
            zoom[1] * (y + 8 * offset),
            zoom[1] * TEXT_HEIGHT * np.exp(size.clip(-3, 3)),
        )
        scanned.append((scan, HeatMap(scipy.special.expit(logit), middle, height, STRIDE * zoom)))
    return scanned
