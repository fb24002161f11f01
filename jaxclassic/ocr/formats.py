"""Formats that Pillow opens only with a plug-in, or not at all, known by their first bytes."""

import re
from typing import NamedTuple

from jaxclassic._base.errors import import_extra

HEADER_BYTES = 512


class _Format(NamedTuple):
    name: str
    signature: bytes  # a regular expression
    remedy: str
    feature: str | None = None  # Pillow's name for its own support
    plug_in: str | None = None  # the name that a plug-in registers


_RAW = "Develop it first, with the package rawpy for example."
_FORMATS = (
    _Format(
        "AVIF",
        rb"....ftyp(avi[fs]|m[is]f1.{4,20}avi[fs])",
        "Upgrade to Pillow 11.3, or install pillow-avif-plugin and `import pillow_avif`.",
        feature="avif",
    ),
    _Format(
        "HEIC or HEIF",
        rb"....ftyp(he[iv][cxms]|m[is]f1)",
        "Install the plug-in pillow-heif, and call `pillow_heif.register_heif_opener()` first.",
        plug_in="HEIF",
    ),
    _Format(
        "JPEG XL",
        rb"\xff\x0a|\0\0\0\x0cJXL ",
        "Install the plug-in pillow-jxl-plugin, and `import pillow_jxl` first.",
        plug_in="JXL",
    ),
    _Format("WebP", rb"RIFF....WEBP", "Install a Pillow that was built with libwebp.", "webp"),
    _Format("PDF", rb"%PDF-", "Render its pages first, with the package pypdfium2 for example."),
    _Format("SVG", rb".*<svg[\s>]", "Render it first, with the package CairoSVG for example."),
    _Format("DjVu", rb"AT&TFORM", "Render its pages first, with DjVuLibre's ddjvu for example."),
    _Format("DICOM", rb".{128}DICM", "Read its pixels with the package pydicom, and pass those."),
    _Format("OpenEXR", rb"v/1\x01", "Read its pixels with the package OpenEXR, and pass those."),
    _Format("camera raw", rb"....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0", _RAW),
)


def missing_support(header: bytes) -> str | None:
    """What a file that Pillow did not recognise is, and the remedy. None if it may be damaged."""
    known = next((own for own in _FORMATS if re.match(own.signature, header, re.DOTALL)), None)
    if (
        known is None
        or known.plug_in in import_extra("PIL.Image", "ocr").OPEN
        or known.feature in import_extra("PIL.features", "ocr").get_supported_modules()
    ):
        return None
    return f"is in the {known.name} format, which Pillow cannot open as it is. {known.remedy}"
