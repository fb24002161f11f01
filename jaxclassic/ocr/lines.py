"""A region of a photograph cut out as a level grey strip."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxclassic._base.errors import import_extra
from jaxclassic.ocr.networks import LINE_HEIGHT, STRIDE
from jaxclassic.ocr.regions import Region, turned, turned_box

if TYPE_CHECKING:
    from PIL.Image import Image

_FINE = 2  # a line keeps this many times the reader's pixels, for its views to be resized from
_MARGINS = (0.25, 0.12)  # of the height: at each end, and above and below


class Line(NamedTuple):
    """A region of a photograph as a level, upright strip. `cut_out` makes one.

    Attributes:
        picture: the strip, as a grey Pillow image.
        region: the region that it was cut from.
        left: the x of the strip's left end, in the region's frame.
        right: the x of its right end.
    """

    picture: "Image"
    region: Region
    left: float
    right: float

    @property
    def width(self) -> float:
        """The strip's width once it is scaled to the recogniser's height of 32 pixels."""
        return self.picture.width * LINE_HEIGHT / self.picture.height

    def view(self, stretch: float = 1.0, trim: float = 0.0) -> Float[np.ndarray, "32 w"]:
        """Resize the strip for the recogniser.

        Args:
            stretch: a factor on its width.
            trim: the share of its height to cut from the top, and from the bottom.

        Returns:
            An array of 32 rows, with values from 0 to 1.
        """
        (width, height), columns = self.picture.size, max(2, round(self.width * stretch / STRIDE))
        box = (0, trim * height, width, (1 - trim) * height)
        resized = self.picture.resize((STRIDE * columns, LINE_HEIGHT), box=box)
        return np.asarray(resized) / np.float32(255)

    def in_image(self, share: float) -> float:
        """Convert a position along the strip to an x in the region's frame.

        Args:
            share: the position, from 0 at the left end to 1 at the right.

        Returns:
            The x in pixels.
        """
        return self.left + share * (self.right - self.left)


def cut_out(image: "Image", region: Region) -> Line:
    """Cut a region out with a margin, and turn it level and upright.

    Args:
        image: a Pillow image, as `open_image` gives.
        region: the part to cut out.

    Returns:
        The line, in the grey that has the most contrast.

    Example:
        >>> import jaxclassic as jc
        >>> from PIL import Image
        >>> region = jc.ocr.Region.of_box((30, 30, 230, 70))
        >>> line = jc.ocr.cut_out(Image.new("RGB", (400, 100)), region)
        >>> float(line.left), float(line.right), line.view().shape
        (20.0, 240.0, (32, 144))
    """
    images, middle = import_extra("PIL.Image", "ocr"), (region.top + region.bottom) / 2
    height, length = quantile(region.bottom - region.top, 0.75), region.x[-1] - region.x[0]
    along = region.x - region.x.mean()
    # Tall and short letters tilt a short word's middle, so its slope counts for less.
    slope = (along @ middle) / (along @ along) * length**2 / (length**2 + 2 * height**2)
    level = slope * region.x.mean()
    low, high = (
        quantile(region.top - slope * along, 0.15),
        quantile(region.bottom - slope * along, 0.85),
    )
    first, _, last, _ = turned_box((0, 0, *image.size), -region.angle)
    left = max(region.x[0] - _MARGINS[0] * height, first)
    right = min(region.x[-1] + _MARGINS[0] * height, last)
    half, centre = (high - low) * (0.5 + _MARGINS[1]), (low + high) / 2 - level
    normal = half * np.array([-slope, 1]) / (1 + slope**2)
    ends = np.array([[x, centre + slope * x] for x in (left, right)])
    corners = np.array([ends[0] - normal, ends[0] + normal, ends[1] + normal, ends[1] - normal])
    corners = turned(corners, region.angle)
    start, stop = np.floor(corners.min(0)).astype(int), np.ceil(corners.max(0)).astype(int) + 1
    shrink = max(1, int(2 * half / (_FINE * LINE_HEIGHT)))
    piece = _most_contrast(_padded_crop(image, start, stop, shrink), region.angle)
    aspect = np.linalg.norm(ends[1] - ends[0]) / (2 * np.linalg.norm(normal))
    size = (max(1, round(aspect * _FINE * LINE_HEIGHT)), _FINE * LINE_HEIGHT)
    quad = ((corners - start) / shrink).ravel().tolist()
    picture = piece.transform(size, images.Transform.QUAD, quad, images.Resampling.BICUBIC)
    return Line(picture, region, left, right)


def quantile(values: Float[np.ndarray, " n"], share: float) -> float:
    """As `np.quantile`, which takes twenty times as long on so few values."""
    return float(np.interp(share * (len(values) - 1), np.arange(len(values)), np.sort(values)))


def whole(image: "Image") -> Line:
    """An image that is one line already."""
    height = min(image.height, _FINE * LINE_HEIGHT)
    picture = image.resize((max(1, round(image.width * height / image.height)), height))
    return Line(_most_contrast(picture), Region.of_box((0, 0, *image.size)), 0, image.width)


def _padded_crop(image: "Image", start: np.ndarray, stop: np.ndarray, shrink: int) -> "Image":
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


def _most_contrast(picture: "Image", angle: int = 0) -> "Image":
    """Grey along the colours' first principal axis: red on green may have no contrast in light."""
    if picture.mode == "L":
        return picture
    colours = np.asarray(picture, np.float32)
    # Edges, unlike areas, belong mostly to the letters.
    rows = (colours.swapaxes(0, 1) if angle % 180 else colours)[::2]
    changes = (rows[:, 2:] - rows[:, :-2]).reshape(-1, 3)
    axis = np.linalg.eigh(changes.T @ changes + 1)[1][:, -1]
    grey = colours @ (axis / np.abs(axis).sum() * (1 if axis.sum() >= 0 else -1))
    return import_extra("PIL.Image", "ocr").fromarray(
        (grey - min(grey.min(), 0)).round().clip(0, 255).astype(np.uint8)
    )
