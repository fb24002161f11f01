"""Words drawn on their photograph."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from jaxclassic._base.errors import import_extra
from jaxclassic.ocr.images import ImageLike, open_image
from jaxclassic.ocr.words import Word

if TYPE_CHECKING:
    from PIL.Image import Image


def draw(image: ImageLike, words: Iterable[Word], page: int | None = None) -> "Image":
    """Draw each word's box and text on a copy of the image.

    Args:
        image: a path, a Pillow image or an array.
        words: what `read` found in it.
        page: the page to draw, with only its own words. By default it is the earliest with a word.

    Returns:
        A Pillow image, upright by its EXIF tag.

    Raises:
        InputError: if the image cannot be opened, or has no such page.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> word = jc.ocr.Word("Exit", (10, 30, 60, 50), confidence=0.9)
        >>> jc.ocr.draw(np.zeros((80, 120)), [word]).getpixel((10, 40))
        (0, 255, 0)
    """
    words = list(words)
    page = min((word.page for word in words), default=0) if page is None else page
    picture = open_image(image, page).convert("RGB")
    pen, size = import_extra("PIL.ImageDraw", "ocr").Draw(picture), max(12, max(picture.size) // 45)
    for word in (word for word in words if word.page == page):
        corner = (word.box[0], max(0, word.box[1] - 1.2 * size))
        pen.rectangle(word.box, outline="lime", width=max(1, size // 8))
        pen.rectangle(pen.textbbox(corner, word.text, font_size=size), "black")
        pen.text(corner, word.text, "lime", font_size=size)
    return picture
