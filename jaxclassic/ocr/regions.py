"""A stretch of a line of text, and the frame in which that text is upright."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxclassic._base.errors import InputError
from jaxclassic.ocr.records import NamedExtras

Box = tuple[float, float, float, float]
Knots = Float[np.ndarray, " knots"]
ANGLES = (0, 90, 180, 270)


class _Outline(NamedTuple):
    x: Knots
    top: Knots
    bottom: Knots
    score: float = 1.0


class Region(NamedExtras, _Outline):  # type: ignore[misc]
    """A stretch of a line of text, outlined at knots from left to right.

    The knots are in the image turned back by `angle` about its origin, so that the text is upright.
    `box` and `between` are in the image as it is.

    Args:
        x: the x of each knot, of shape (knots,).
        top: the y of the top of the text at each knot.
        bottom: the y of its bottom.
        score: the detector's probability that it is text.
        angle: how far the text is turned anticlockwise: 0, 90, 180 or 270 degrees. It is read by
            name, and a region unpacks as its other four fields.

    Raises:
        InputError: if the angle is none of those.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> region = jc.ocr.Region(np.array([0, 80]), np.array([10, 14]), np.array([30, 34]))
        >>> [int(edge) for edge in region.box], region.aspect
        ([0, 10, 80, 34], 4.0)
    """

    angle: int = 0

    def __new__(
        cls, x: Knots, top: Knots, bottom: Knots, score: float = 1.0, angle: int = 0
    ) -> "Region":
        if angle not in ANGLES:
            raise InputError(f"angle must be 0, 90, 180 or 270, not {angle!r}.")
        region = super().__new__(cls, x, top, bottom, score)
        region.angle = int(angle)
        return region

    @staticmethod
    def of_box(box: Sequence[float], angle: int = 0) -> "Region":
        """Make the region that fills a box.

        Args:
            box: (x0, y0, x1, y1) in the image.
            angle: how far its text is turned anticlockwise: 0, 90, 180 or 270 degrees.

        Returns:
            A `Region` with two knots and a score of 1.

        Raises:
            InputError: if the angle is none of those.
        """
        x0, y0, x1, y1 = turned_box(tuple(map(float, box)), -angle)
        return Region(np.array([x0, x1]), np.full(2, y0), np.full(2, y1), angle=angle)

    @property
    def box(self) -> Box:
        """The box around the region, as (x0, y0, x1, y1) in the image."""
        # Pillow crops by Python's own numbers, and refuses a float32.
        x0, y0, x1, y1 = map(float, (self.x[0], self.top.min(), self.x[-1], self.bottom.max()))
        return turned_box((x0, y0, x1, y1), self.angle)

    @property
    def aspect(self) -> float:
        """The region's length over its mean height."""
        return float((self.x[-1] - self.x[0]) / (self.bottom - self.top).mean())

    def between(self, x0: float, x1: float) -> Box:
        """Find the box around a part of the region, such as one word.

        Args:
            x0, x1: the part's ends, in the frame of the knots.

        Returns:
            The box, as (x0, y0, x1, y1) in the image.
        """
        x = x0 + (x1 - x0) * np.arange(1, 6) / 6
        middle = np.interp(x, self.x, (self.top + self.bottom) / 2)
        half = np.sort(np.interp(x, self.x, self.bottom - self.top))[2] / 2
        return turned_box((x0, middle.min() - half, x1, middle.max() + half), self.angle)

    def flipped(self) -> "Region":
        """Return the same region turned by 180 degrees, to be read from its other end."""
        knots = (-self.x[::-1], -self.bottom[::-1], -self.top[::-1])
        return Region(*knots, self.score, (self.angle + 180) % 360)


def turned(points: Float[np.ndarray, "n 2"], angle: int) -> Float[np.ndarray, "n 2"]:
    """Points (x, y) turned anticlockwise about the origin, with y pointing down."""
    for _ in range(angle // 90 % 4):
        points = np.stack([points[:, 1], -points[:, 0]], 1)
    return points


def turned_box(box: Sequence[float], angle: int) -> Box:
    """The same for a box."""
    x0, y0, x1, y1 = box
    for _ in range(angle // 90 % 4):
        x0, y0, x1, y1 = y0, -x1, y1, -x0
    return x0, y0, x1, y1
