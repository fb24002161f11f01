"""A region of a photograph cut out as a level grey strip, and the reader's window run along it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import import_extra
from jaxclassic.ocr import networks
from jaxclassic.ocr.detection import Region
from jaxclassic.ocr.networks import LINE_HEIGHT, STRIDE, Weights

_FINE = 2  # a line keeps this many times the reader's pixels, for its views to be resized from
_MARGINS = (0.25, 0.12)  # of the height: at each end, and above and below
# Strips are laid end to end and read in pieces of one width, so that they compile once.
_PIECE, _HALO, _GAP = 1024, 48, 16


class Line(NamedTuple):
    """`picture` is a grey Pillow image of the part of the photograph from `left` to `right`."""

    picture: Any
    region: Region
    left: float
    right: float

    @property
    def width(self) -> float:
        """In the reader's pixels."""
        return self.picture.width * LINE_HEIGHT / self.picture.height

    def view(self, stretch: float = 1.0, trim: float = 0.0) -> Float[np.ndarray, "32 w"]:
        """As the reader sees it, less the share `trim` at the top and the bottom."""
        (width, height), columns = self.picture.size, max(2, round(self.width * stretch / STRIDE))
        box = (0, trim * height, width, (1 - trim) * height)
        return np.asarray(self.picture.resize((STRIDE * columns, LINE_HEIGHT), box=box)) / 255

    def in_image(self, share: float) -> float:
        """The photograph's x at this share of the way along."""
        return self.left + share * (self.right - self.left)


def cut_out(image: Any, region: Region) -> Line:
    """The region with a margin, turned level."""
    images, middle = import_extra("PIL.Image", "ocr"), (region.top + region.bottom) / 2
    height, length = np.percentile(region.bottom - region.top, 75), region.x[-1] - region.x[0]
    # Tall and short letters tilt a short word's middle, so its slope counts for less.
    slope = np.polyfit(region.x, middle, 1)[0] * length**2 / (length**2 + 2 * height**2)
    level = slope * region.x.mean()
    low, high = (
        np.percentile(side - slope * region.x + level, q)
        for side, q in ((region.top, 15), (region.bottom, 85))
    )
    left = max(region.x[0] - _MARGINS[0] * height, 0)
    right = min(region.x[-1] + _MARGINS[0] * height, image.width)
    half, centre = (high - low) * (0.5 + _MARGINS[1]), (low + high) / 2 - level
    normal = half * np.array([-slope, 1]) / (1 + slope**2)
    ends = np.array([[x, centre + slope * x] for x in (left, right)])
    corners = np.array([ends[0] - normal, ends[0] + normal, ends[1] + normal, ends[1] - normal])
    start, stop = np.floor(corners.min(0)).astype(int), np.ceil(corners.max(0)).astype(int) + 1
    shrink = max(1, int(2 * half / (_FINE * LINE_HEIGHT)))
    piece = _padded_crop(image, start, stop, shrink)
    aspect = np.linalg.norm(ends[1] - ends[0]) / (2 * np.linalg.norm(normal))
    size = (max(1, round(aspect * _FINE * LINE_HEIGHT)), _FINE * LINE_HEIGHT)
    quad = ((corners - start) / shrink).ravel().tolist()
    picture = piece.transform(size, images.Transform.QUAD, quad, images.Resampling.BICUBIC)
    return Line(_most_contrast(picture), region, left, right)


def whole(image: Any) -> Line:
    """An image that is one line already."""
    height = min(image.height, _FINE * LINE_HEIGHT)
    picture = image.resize((max(1, round(image.width * height / image.height)), height))
    return Line(_most_contrast(picture), Region.of_box((0, 0, *image.size)), 0, image.width)


def _padded_crop(image: Any, start: Any, stop: Any, shrink: int) -> Any:
    """Beyond the photograph its edge goes on, where black would look like ink."""
    size = np.array(image.size)
    before = -(-np.maximum(-start, 0) // shrink)
    low = np.minimum(start + before * shrink, size - 1)
    high = np.clip(stop, low + 1, size)
    inside = np.asarray(image.reduce(shrink, (*low.tolist(), *high.tolist())))
    padding = [
        *zip(before[::-1], (np.maximum(stop - high, 0) // shrink + 1)[::-1], strict=True),
        (0, 0),
    ]
    return import_extra("PIL.Image", "ocr").fromarray(
        np.pad(inside, padding[: inside.ndim], "edge")
    )


def _most_contrast(picture: Any) -> Any:
    """Grey along the colours' first principal axis: red on green may have no contrast in light."""
    if picture.mode == "L":
        return picture
    colours = np.asarray(picture, np.float32)
    # Edges, unlike areas, belong mostly to the letters.
    changes = (colours[:, 2:] - colours[:, :-2]).reshape(-1, 3)
    axis = np.linalg.eigh(changes.T @ changes + 1)[1][:, -1]
    grey = colours @ (axis / np.abs(axis).sum() * (1 if axis.sum() >= 0 else -1))
    return import_extra("PIL.Image", "ocr").fromarray(
        (grey - min(grey.min(), 0)).round().clip(0, 255).astype(np.uint8)
    )


def slide_along(weights: Weights, views: Sequence[Any]) -> list[tuple[Any, Any]]:
    """For each view, each window's probability of each class, and each half stride's of a split."""
    widths = np.array([view.shape[1] for view in views], int)
    starts = np.cumsum(widths + _GAP) - widths - _GAP
    inner = _PIECE - 2 * _HALO
    total = -(-int((widths + _GAP).sum()) // inner) * inner
    strip = np.zeros((LINE_HEIGHT, total + 2 * _HALO), np.float32)
    used = np.zeros(strip.shape[1], bool)
    for view, start in zip(views, starts + _HALO, strict=True):
        columns = slice(start, start + view.shape[1])
        strip[:, columns], used[columns] = (
            networks.standardized(np, view[None], np.array([view.shape[1]]))[0],
            True,
        )
    pieces = [
        _on_piece(weights, strip[:, x : x + _PIECE], used[x : x + _PIECE : STRIDE])
        for x in range(0, total, inner)
    ]
    if not pieces:
        return []
    classes, splits = (np.concatenate(part) for part in zip(*jax.device_get(pieces), strict=True))
    windows = map(slice, starts // STRIDE, (starts + widths) // STRIDE)
    return [(classes[own], splits[own].ravel()) for own in windows]


@compiled()
def _on_piece(weights: Weights, strip: Any, used: Any) -> tuple[jax.Array, jax.Array]:
    classes, splits = networks.reader_outputs(weights, strip[None], used[None])
    kept = slice(_HALO // STRIDE, -_HALO // STRIDE)
    return jax.nn.softmax(classes[0, kept]), jax.nn.sigmoid(splits[0].reshape(-1, 2)[kept])
