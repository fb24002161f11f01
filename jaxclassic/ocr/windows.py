"""The sliding window over an image pyramid, for any classifier of patches."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError, import_extra
from jaxclassic._data import settings
from jaxclassic.ocr.images import ImageLike, open_image

if TYPE_CHECKING:
    from PIL.Image import Image

PatchClassifier = Callable[[Float[np.ndarray, "n height width"]], ArrayLike]

_BATCH_CELLS = 2**21


class Detections(NamedTuple):
    """The result of `sliding_window`, with the best window first.

    Attributes:
        boxes: each window as (x0, y0, x1, y1) in the image, of shape (n, 4).
        scores: the classifier's score for each, of shape (n,).
    """

    boxes: Float[np.ndarray, "n 4"]
    scores: Float[np.ndarray, " n"]


def sliding_window(
    image: ImageLike,
    classifier: PatchClassifier,
    window: tuple[int, int] = (82, 36),
    *,
    stride: int = 4,
    scale_step: float = 1.2,
    threshold: float = 0.5,
    max_overlap: float = 0.3,
) -> Detections:
    """Find objects of any size by sliding a classifier over an image pyramid.

    Args:
        image: a path, a Pillow image or an array.
        classifier: a function from a batch of grey patches, with values from 0 to 1, to a score for
            each. Every batch has the same shape, so a jitted one compiles once.
        window: a patch's height and width, which is the size of the smallest object found.
        stride: the pixels between neighbouring windows.
        scale_step: the factor by which each level of the pyramid is smaller than the last.
        threshold: the score that a window must exceed.
        max_overlap: a window is dropped if its intersection over union with a better one is
            greater.

    Returns:
        The `Detections`: boxes in the image's own pixels, and their scores.

    Raises:
        InputError: if the image cannot be opened, a setting is out of range, or the classifier does
            not give one number for each patch.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> scene = np.zeros((120, 200))
        >>> scene[20:102, 60:96] = 1
        >>> jc.ocr.sliding_window(scene, lambda patches: patches.mean((1, 2)), threshold=0.95).boxes
        array([[ 60.,  20.,  96., 102.]])
    """
    height, width = (settings.count("window", side) for side in window)
    stride, grey = settings.count("stride", stride), open_image(image).convert("L")
    settings.number("scale_step", scale_step, low=1, strict=True)
    settings.number("threshold", threshold, low=-np.inf)
    boxes, scores = [np.zeros((0, 4))], [np.zeros(0)]
    for level, zoom in _pyramid(grey, scale_step, (height, width)):
        patches = np.lib.stride_tricks.sliding_window_view(level, (height, width))
        found = _classify(patches[::stride, ::stride], classifier)
        rows, columns = np.nonzero(found > threshold)
        corners = stride * np.c_[columns, rows]
        boxes.append(np.c_[corners, corners + np.array([width, height])] * np.tile(zoom, 2))
        scores.append(found[rows, columns])
    every = Detections(np.concatenate(boxes), np.concatenate(scores))
    kept = non_maximum_suppression(*every, max_overlap)
    return Detections(every.boxes[kept], every.scores[kept])


def _classify(
    patches: Float[np.ndarray, "rows columns height width"], classifier: PatchClassifier
) -> Float[np.ndarray, "rows columns"]:
    rows, columns, height, width = patches.shape
    size, scores = max(1, _BATCH_CELLS // (height * width)), []
    for start in range(0, rows * columns, size):
        indices = np.divmod(np.minimum(start + np.arange(size), rows * columns - 1), columns)
        found = np.asarray(classifier(patches[indices]), float)
        if found.shape != (size,) or np.isnan(found).any():
            raise InputError(
                f"classifier must give one number, and no NaN, for each of {size} patches. "
                f"Its result has shape {found.shape}, and {np.isnan(found).sum()} NaNs."
            )
        scores.append(found)
    return np.concatenate(scores)[: rows * columns].reshape(rows, columns)


def _pyramid(
    grey: "Image", step: float, smallest: tuple[int, int]
) -> Iterator[tuple[Float[np.ndarray, "h w"], Float[np.ndarray, " 2"]]]:
    """Ever smaller copies, each with the original's pixels for one of its own, along x and y."""
    resampling, shrink = import_extra("PIL.Image", "ocr").Resampling, 1.0
    while True:
        width, height = (round(side / shrink) for side in grey.size)
        if height < smallest[0] or width < smallest[1]:
            return
        level = grey.resize((width, height), resampling.BICUBIC, reducing_gap=2)
        yield np.asarray(level) / np.float32(255), np.divide(grey.size, level.size)
        shrink *= step


def overlaps(a: ArrayLike, b: ArrayLike, of_smaller: bool = False) -> Float[np.ndarray, "n m"]:
    """Measure how much each box of one set overlaps each box of another.

    Args:
        a, b: one box or several, each as (x0, y0, x1, y1).
        of_smaller: whether to divide the intersection by the smaller box's area, and not by the
            union's.

    Returns:
        A matrix of shares from 0 to 1, with a row for each box of `a` and a column for each of `b`.

    Example:
        >>> import jaxclassic as jc
        >>> jc.ocr.overlaps((0, 0, 4, 4), [(0, 0, 4, 2), (5, 5, 6, 6)]).tolist()
        [[0.5, 0.0]]
    """
    a, b = np.asarray(a, float).reshape(-1, 1, 4), np.asarray(b, float).reshape(1, -1, 4)
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(2)
    first, second = ((box[..., 2:] - box[..., :2]).prod(2) for box in (a, b))
    whole = np.minimum(first, second) if of_smaller else first + second - shared
    return shared / np.maximum(whole, 1e-12)


def non_maximum_suppression(
    boxes: ArrayLike, scores: ArrayLike, max_overlap: float = 0.3, of_smaller: bool = False
) -> Int[np.ndarray, " kept"]:
    """Keep the best box of each group of overlapping ones.

    Args:
        boxes: the boxes, each as (x0, y0, x1, y1).
        scores: a score for each.
        max_overlap: a box is dropped if it overlaps a better one that is kept by more than this.
        of_smaller: how overlap is measured, as in `overlaps`.

    Returns:
        The indices of the boxes that are kept, the best first.

    Raises:
        InputError: if there is not one score for each box.

    Example:
        >>> import jaxclassic as jc
        >>> boxes = [(0, 0, 4, 4), (0, 0, 4, 5), (9, 9, 12, 12)]
        >>> jc.ocr.non_maximum_suppression(boxes, [0.7, 0.9, 0.6]).tolist()
        [1, 2]
    """
    boxes = np.asarray(boxes, float).reshape(-1, 4)
    if np.shape(scores) != (len(boxes),):
        raise InputError(f"There are {len(boxes)} boxes, but scores has shape {np.shape(scores)}.")
    waiting, kept = np.argsort(-np.asarray(scores, float), kind="stable"), []
    while len(waiting):
        kept.append(waiting[0])
        rest = waiting[1:]
        waiting = rest[overlaps(boxes[kept[-1]], boxes[rest], of_smaller)[0] <= max_overlap]
    return np.array(kept, int)
