"""Words drawn on their photograph."""

from collections.abc import Iterable
from typing import Any

from jaxclassic._base.errors import import_extra
from jaxclassic.ocr.images import open_image
from jaxclassic.ocr.pipeline import Word


def draw(image: Any, words: Iterable[Word]) -> Any:
    """An upright copy of the image, as a Pillow image, with each word's box and text."""
    picture = open_image(image).convert("RGB")
    pen, size = import_extra("PIL.ImageDraw", "ocr").Draw(picture), max(12, max(picture.size) // 45)
    for word in words:
        corner = (word.box[0], max(0, word.box[1] - 1.2 * size))
        pen.rectangle(word.box, outline="lime", width=max(1, size // 8))
        pen.rectangle(pen.textbbox(corner, word.text, font_size=size), "black")
        pen.text(corner, word.text, "lime", font_size=size)
    return picture
