"""Stage 1, text detection: from a photograph to the regions that may hold a line of words."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.ndimage
import scipy.special
from jaxtyping import Bool, Float

from jaxclassic._backend.stages import compiled
from jaxclassic.ocr import networks
from jaxclassic.ocr.images import open_image
from jaxclassic.ocr.networks import STRIDE, TEXT_HEIGHT, Weights
from jaxclassic.ocr.trained import shipped
from jaxclassic.ocr.windows import non_maximum_suppression, pyramid

# Every image is cut into tiles of one shape, so that nothing compiles for a new size.
_TILE, _HALO = np.array([256, 384]), np.array([16, 32])
_PYRAMID_STEP = 2**0.5
_SMALL_PICTURE = 500_000  # pixels; it is enlarged first, since its text is small too
_THRESHOLD = 0.4
_HEIGHTS = (11, 33)  # of the words that each level answers for
_LEAST_ASPECT = 0.35


class Region(NamedTuple):
    """A stretch of a line of text. At each of its knots from left to right, the top and bottom."""

    x: Float[np.ndarray, " knots"]
    top: Float[np.ndarray, " knots"]
    bottom: Float[np.ndarray, " knots"]
    score: float = 1.0

    @staticmethod
    def of_box(box: Any) -> "Region":
        """The region that fills (x0, y0, x1, y1)."""
        x0, y0, x1, y1 = map(float, box)
        return Region(np.array([x0, x1]), np.full(2, y0), np.full(2, y1))

    @property
    def box(self) -> tuple[float, float, float, float]:
        return self.x[0], self.top.min(), self.x[-1], self.bottom.max()

    def between(self, x0: float, x1: float) -> tuple[float, float, float, float]:
        """The box of the part from x0 to x1."""
        x = np.linspace(x0, x1, 7)[1:-1]
        middle = np.interp(x, self.x, (self.top + self.bottom) / 2)
        half = np.median(np.interp(x, self.x, self.bottom - self.top)) / 2
        return x0, middle.min() - half, x1, middle.max() + half


class HeatMap(NamedTuple):
    """What the window says at each of its places on one level of the pyramid, in image pixels."""

    probability: Float[np.ndarray, "rows columns"]
    middle: Float[np.ndarray, "rows columns"]  # the y of the middle of the word there
    height: Float[np.ndarray, "rows columns"]
    spacing: Float[np.ndarray, " 2"]  # of the windows, along x and y


def detect(image: Any, weights: Weights | None = None) -> list[Region]:
    """The likely regions, the best first. Some are false, and some overlap: reading decides."""
    found = [region for heat in heat_maps(image, weights) for region in regions(heat)]
    boxes, scores = [region.box for region in found], [region.score for region in found]
    return [found[i] for i in non_maximum_suppression(boxes, scores, 0.75)]


def heat_maps(image: Any, weights: Weights | None = None) -> Iterator[HeatMap]:
    """One for each level of the pyramid, from the finest."""
    grey, weights = open_image(image).convert("L"), weights or shipped().detector
    first = 1 / _PYRAMID_STEP if grey.width * grey.height < _SMALL_PICTURE else 1
    for level, zoom in pyramid(grey, _PYRAMID_STEP, (_HEIGHTS[0], _HEIGHTS[0]), first):
        logit, way, size = np.moveaxis(_in_tiles(weights, level), 2, 0)
        y = STRIDE * (np.arange(len(logit), dtype=np.float32)[:, None] + 0.5)
        height = TEXT_HEIGHT * np.exp(size.clip(-3, 3))
        yield HeatMap(
            scipy.special.expit(logit), zoom[1] * (y + 8 * way), zoom[1] * height, STRIDE * zoom
        )


def expand(
    text: Bool[np.ndarray, "rows columns"], reach: int = 1
) -> Bool[np.ndarray, "rows columns"]:
    """The expansion operator: a place is text if one within `reach` along its row is."""
    return scipy.ndimage.binary_dilation(text, np.ones((1, 2 * reach + 1), bool))


def regions(heat: HeatMap) -> Iterator[Region]:
    """The connected parts of the expanded heat map that have the size and shape of words."""
    text = heat.probability > _THRESHOLD
    labels, _ = scipy.ndimage.label(expand(text))
    for label, window in enumerate(scipy.ndimage.find_objects(labels), 1):
        weight = heat.probability[window] * (text[window] & (labels[window] == label))
        knots = np.flatnonzero(weight.any(0))
        middle, height = (
            (weight * part[window]).sum(0)[knots] / weight.sum(0)[knots] for part in heat[1:3]
        )
        x = heat.spacing[0] * (window[1].start + knots + 0.5)
        x[[0, -1]] += heat.spacing[0] * np.array([-0.5, 0.5])
        usual = np.median(height)
        in_range = _HEIGHTS[0] <= usual * STRIDE / heat.spacing[1] <= _HEIGHTS[1]
        if in_range and x[-1] - x[0] >= _LEAST_ASPECT * usual:
            score = float(weight.max(0)[knots].mean())
            yield Region(x, middle - height / 2, middle + height / 2, score)


def _in_tiles(weights: Weights, level: Any) -> Float[np.ndarray, "rows columns 3"]:
    shape, inner = np.array(level.shape), _TILE - 2 * _HALO
    counts = np.maximum(-(-(shape - _HALO) // inner), 1)
    padding = list(zip(_HALO, counts * inner + _HALO - shape, strict=True))
    padded = np.pad(level, padding, "edge")
    out = np.empty((*np.array(padded.shape) // STRIDE, 3), np.float32)
    halo = _HALO // STRIDE
    # Each tile writes over the far halo of the one before it.
    for y, x in itertools.product(
        *(step * np.arange(n) for step, n in zip(inner, counts, strict=True))
    ):
        tile = np.asarray(_on_tile(weights, padded[y : y + _TILE[0], x : x + _TILE[1]]))
        kept = tile[halo[0] :, halo[1] :]
        out[y // STRIDE :, x // STRIDE :][: len(kept), : kept.shape[1]] = kept
    return out[: -(-shape[0] // STRIDE), : -(-shape[1] // STRIDE)]


@compiled()
def _on_tile(weights: Weights, tile: Any) -> jax.Array:
    return networks.detector_outputs(weights, tile[None])[0]
