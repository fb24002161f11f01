"""The cheapest stage of detection: which blocks of a picture have any contrast, and in what."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import scipy.ndimage
from jaxtyping import UInt8

from jaxclassic.ocr.sheets import BLOCK, Blocks, Grey

if TYPE_CHECKING:
    from PIL.Image import Image

_FLAT = 5  # grey levels; the detector sees nothing this faint
_LEAST_CHROMA = 20  # JPEG's errors of colour are smaller
_CHROMA_OVER_LUMA = 2
_LEAST_BLOCKS = 4


def has_contrast(grey: Grey) -> Blocks:
    """The blocks that are not flat, and their neighbours."""
    return _ranges(grey, BLOCK, 3) > _FLAT


def colour_planes(image: "Image") -> Iterator[tuple["Image", Blocks]]:
    """Each plane of chroma that has edges which brightness lacks, and the blocks where it does."""
    if image.mode == "L":
        return
    planes = image.reduce(2).convert("YCbCr").split()
    luma, *chroma = (_ranges(np.asarray(plane), BLOCK // 2, 2).astype(int) for plane in planes)
    strongest = np.argmax(chroma, 0)
    for index, name in enumerate(("Cb", "Cr")):
        blocks = (strongest == index) & (
            chroma[index] > np.maximum(_CHROMA_OVER_LUMA * luma, _LEAST_CHROMA)
        )
        if blocks.sum() >= _LEAST_BLOCKS:
            yield image.convert("YCbCr").getchannel(name), blocks


def resampled(blocks: Blocks, zoom: float, shape: tuple[int, ...]) -> Blocks:
    """The blocks of `shape` that touch any of `blocks`, when each is `zoom` times as large."""
    for axis, length in enumerate(shape):
        edges = zoom * np.arange(length + 1)
        starts, stops = np.floor(edges[:-1]).astype(int), np.ceil(edges[1:]).astype(int)
        counts = np.insert(blocks.cumsum(axis), 0, 0, axis)
        blocks = counts.take(stops, axis, mode="clip") > counts.take(starts, axis, mode="clip")
    return blocks


def pooled(values: np.ndarray, side: int, operation: np.ufunc) -> np.ndarray:
    """The maximum or minimum of each square. NumPy reduces whole rows faster than short runs."""
    for _ in range(2):
        if spare := -len(values) % side:
            values = np.concatenate([values, *[values[-1:]] * spare])
        values = operation.reduce(values.reshape(-1, side, values.shape[1]), 1).T.copy()
    return values


def _ranges(grey: Grey, side: int, span: int) -> UInt8[np.ndarray, "rows columns"]:
    """Over `span` blocks each way, since an edge may lie just between two."""
    high = scipy.ndimage.maximum_filter(pooled(grey, side, np.maximum), span)
    return high - scipy.ndimage.minimum_filter(pooled(grey, side, np.minimum), span)
