"""Pictures as users hold them, made upright and 8-bit."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxclassic._base.errors import InputError, SizeError, import_extra

MAX_PIXELS = 100_000_000


def open_image(image: Any) -> Any:
    """A Pillow image in mode L or RGB, from a path, a Pillow image or an array.

    An array is rows by columns, with 1 to 4 channels last: floats from 0 to 1, or integers.
    """
    images = import_extra("PIL.Image", "ocr")
    if isinstance(image, str | os.PathLike):
        with open(image, "rb") as file, _decoding(image):  # noqa: PTH123
            return _upright(images.open(file))
    if isinstance(image, images.Image):
        with _decoding("The image"):
            return _upright(image)
    return _flattened(images.fromarray(_eight_bits(np.asarray(image))))


@contextlib.contextmanager
def _decoding(name: Any) -> Iterator[None]:
    images = import_extra("PIL.Image", "ocr")
    try:
        with warnings.catch_warnings(action="ignore", category=images.DecompressionBombWarning):
            yield
    except images.DecompressionBombError:
        raise _too_large(name) from None
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"{name} is damaged, or is not an image: {error}") from None


def _too_large(name: Any) -> SizeError:
    return SizeError(f"{name} has over {MAX_PIXELS // 10**6} megapixels. Shrink it, or crop it.")


def _upright(image: Any) -> Any:
    _require_size(image.height, image.width)
    image = import_extra("PIL.ImageOps", "ocr").exif_transpose(image)
    if image.mode[0] in "IF":  # Pillow's own conversion would clip 16 bits to white
        values = np.asarray(image)
        image = import_extra("PIL.Image", "ocr").fromarray(_eight_bits(values))
    return _flattened(image)


def _require_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise _too_large(f"An image of {width:,} by {height:,}")
    if not height * width:
        raise InputError(f"The image is empty: {width} by {height} pixels.")


def _eight_bits(array: Any) -> Any:
    if (
        array.dtype.kind not in "biuf"
        or array.ndim < 2
        or array.shape[2:] not in [(), (1,), (2,), (3,), (4,)]
    ):
        raise InputError(
            f"An image must be a path, a Pillow image, or numbers in rows by columns with up to "
            f"4 channels last. This is {array.dtype} of shape {array.shape}."
        )
    _require_size(*array.shape[:2])
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype == np.uint8:
        return array
    if not np.isfinite(array).all():
        raise InputError("The image holds a NaN or an infinity.")
    # The range is the pixels' own, since 16 bits often hold 12 and floats go to 1 or to 255.
    scaled = array.astype(np.float32)
    has_alpha = array.shape[2:] in ((2,), (4,))
    for part in (scaled[..., :-1], scaled[..., -1:]) if has_alpha else (scaled,):
        part -= min(part.min(), 0)
        part *= 255 / (part.max() or 1)
    return scaled.round().astype(np.uint8)


def _flattened(image: Any) -> Any:
    """What is transparent becomes white behind dark ink, and black behind light."""
    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    image = image.convert("RGBA")
    grey, alpha = np.asarray(image.convert("L")), np.asarray(image.getchannel("A"))
    light = alpha.any() and grey[alpha > 0].mean() > 128
    backing = import_extra("PIL.Image", "ocr").new("RGB", image.size, "black" if light else "white")
    backing.paste(image, mask=image)
    return backing
