"""Pictures as users hold them, made upright and 8-bit."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Union

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError, JaxClassicWarning, SizeError, import_extra
from jaxclassic._data import settings
from jaxclassic.ocr.formats import HEADER_BYTES, missing_support

if TYPE_CHECKING:
    from PIL.Image import Image

ImageLike = Union[str, os.PathLike[str], "Image", ArrayLike]

MAX_PIXELS = 100_000_000
_DIM = 32  # 8 bits that stay under this hold a mask or labels, and not shades
_SUBFILE_TYPE, _THUMBNAIL_OR_MASK = 254, 0b101  # a TIFF tag, and its bits for what is not a page


def open_image(image: ImageLike, page: int = 0) -> "Image":
    """Open an image as the pipeline sees it: upright by its EXIF tag, opaque and in 8 bits.

    Args:
        image: a path, a Pillow image or an array. An array is rows by columns, with 1 to 4 channels
            last: floats from 0 to 1, integers or booleans.
        page: which page of a TIFF file, from 0. A Pillow image is taken at its current frame.

    Returns:
        A Pillow image in mode L or RGB.

    Raises:
        InputError: if the image is damaged, is not an image, needs a plug-in, or has no such page.
        SizeError: if it has over 100 megapixels.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> picture = jc.ocr.open_image(np.ones((20, 30)))
        >>> picture.mode, picture.size, picture.getpixel((0, 0))
        ('L', (30, 20), 255)
    """
    settings.number("page", page)
    if not isinstance(image, str | os.PathLike):
        return _in_memory(image)
    with _opened(image) as file:
        for number in _seek_pages(file):
            if number == page:
                return _upright(file)
    raise InputError(f"{image} has no page {page}. Pages are counted from 0.")


def pages_of(image: ImageLike) -> Iterator[tuple[int, "Image"]]:
    """Each page's number and picture. It warns of frames that are left out."""
    if isinstance(image, str | os.PathLike):
        with _opened(image) as file:
            if file.format != "TIFF":
                _warn_of_frames(file)
            for number in _seek_pages(file):
                yield number, _upright(file)
    elif isinstance(image, import_extra("PIL.Image", "ocr").Image):
        picture = _in_memory(image)
        _warn_of_frames(image)
        yield image.tell(), picture
    else:
        yield 0, _in_memory(image)


def is_one_image(value: object) -> bool:
    """Whether it is an image, and not several. A stack of arrays has too many columns for one."""
    if isinstance(value, str | os.PathLike | import_extra("PIL.Image", "ocr").Image):
        return True
    shape: tuple[int, ...] = getattr(value, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)


def _in_memory(image: ImageLike) -> "Image":
    images = import_extra("PIL.Image", "ocr")
    if isinstance(image, images.Image):
        with _decoding("The image"):
            return _upright(image)
    if isinstance(image, list | tuple) and any(
        isinstance(item, str | os.PathLike | images.Image) for item in image
    ):
        raise InputError("This is a list of images, where one is needed. Use read_many.")
    return _flattened(images.fromarray(_eight_bits(np.asarray(image))))


@contextlib.contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator["Image"]:
    images = import_extra("PIL.Image", "ocr")
    with open(path, "rb") as file, _decoding(path):  # noqa: PTH123
        header = file.peek(HEADER_BYTES)[:HEADER_BYTES]
        try:
            with _any_size():
                opened = images.open(file)
        except images.UnidentifiedImageError:
            if reason := missing_support(header):
                raise InputError(f"{path} {reason}") from None
            raise
        yield opened


def _seek_pages(file: "Image") -> Iterator[int]:
    """Move the file to each page in turn. Only a TIFF's frames are pages."""
    frames = range(getattr(file, "n_frames", 1) if file.format == "TIFF" else 1)
    pages = []
    for frame in frames if len(frames) > 1 else ():
        file.seek(frame)
        if not file.getexif().get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
            pages.append(frame)
    for number, frame in enumerate(pages or [file.tell()]):
        file.seek(frame)
        yield number


def _warn_of_frames(image: "Image") -> None:
    """A caller who has moved to a later frame knows of them. A JPEG's are only previews."""
    if getattr(image, "is_animated", False) and image.tell() == 0 and image.format != "MPO":
        remedy = "the file's path" if image.format == "TIFF" else "copies of them to read_many"
        message = f"Only the first of this image's frames is read. To read them all, pass {remedy}."
        warnings.warn(message, JaxClassicWarning, stacklevel=2)


def _any_size() -> contextlib.AbstractContextManager[object]:
    """Pillow warns below the limit that holds here."""
    category = import_extra("PIL.Image", "ocr").DecompressionBombWarning
    return warnings.catch_warnings(action="ignore", category=category)


@contextlib.contextmanager
def _decoding(name: object) -> Iterator[None]:
    try:
        yield
    except import_extra("PIL.Image", "ocr").DecompressionBombError:
        raise _too_large(name) from None
    except InputError:
        raise
    # Pillow raises the last two for a TIFF that is cut off after its first page.
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, KeyError) as error:
        raise InputError(f"{name} is damaged, or is not an image: {error}") from None


def _too_large(name: object) -> SizeError:
    return SizeError(f"{name} has over {MAX_PIXELS // 10**6} megapixels. Shrink it, or crop it.")


def _upright(image: "Image") -> "Image":
    _require_size(image.height, image.width)
    if getattr(image, "tile", None):  # a file that is not decoded yet
        with _any_size():
            image.load()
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


def _eight_bits(array: np.ndarray) -> np.ndarray:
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


def _flattened(image: "Image") -> "Image":
    """Opaque, on the grey that stands out most against whatever borders the transparent part."""
    if not image.has_transparency_data:
        return _brightened(image if image.mode in ("L", "RGB") else image.convert("RGB"))
    image = image.convert("RGBA")
    colours, alpha = _brightened(image.convert("RGB")), _brightened(image.getchannel("A"))
    shade = _backing(np.asarray(colours.convert("L")), np.asarray(alpha))
    backing = import_extra("PIL.Image", "ocr").new("RGB", image.size, (shade,) * 3)
    backing.paste(colours, mask=alpha)
    return backing


def _backing(grey: np.ndarray, alpha: np.ndarray) -> int:
    """The square root lets a small word count beside the long outline of a shape."""
    left, right = alpha[:, :-1], alpha[:, 1:]
    outline = np.concatenate([grey[:, :-1][left > right], grey[:, 1:][right > left]])
    counts = np.bincount(outline if len(outline) else grey[alpha > 0], minlength=256)
    shades = np.arange(256)
    clashes = np.exp(-np.abs(shades[:, None] - shades[None]) / 16) @ np.sqrt(counts)
    return 255 - int(clashes[::-1].argmin())


def _brightened(image: "Image") -> "Image":
    """A mask of 0 and 1 becomes one of 0 and 255."""
    top_row = image.crop((0, 0, image.width, 1))  # which settles it for nearly every image
    if np.max(top_row.getextrema()) >= _DIM or not 0 < (top := np.max(image.getextrema())) < _DIM:
        return image
    return image.point([min(255, 255 * n // int(top)) for n in range(256)] * len(image.mode))
