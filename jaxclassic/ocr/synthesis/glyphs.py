"""Fonts as arrays. Each glyph is a signed distance field, which warps and emboldens cleanly."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.ndimage
from jaxtyping import Bool, Float, UInt8

from jaxclassic._base.errors import InputError, import_extra
from jaxclassic.ocr.alphabet import SYMBOLS

if TYPE_CHECKING:
    from PIL.ImageFont import FreeTypeFont

# A glyph's cell, in the pixels that pages are measured in.
CELL, BASELINE, CAP_HEIGHT = 48, 34, 22
# The field is `LEVELS * (REACH + distance)`, with the distance positive inside the ink.
REACH, LEVELS = 3, 16

_FINE = 2  # glyphs are drawn at this many times the size
_UNLIKE_SIGNS = re.compile(
    "symbol|dingbat|d050000l|keyboard|initials|math|icon|arrow|hairline|thin|smallcaps|lines", re.I
)
_EVERYDAY = re.compile(
    "nimbus|liberation|freesans|heros|dejavu|roadgeek|open sans|roboto|gillius|urw|din", re.I
)
_NAMED_ALIKE = [SYMBOLS.index(letter) for letter in "aer"]


class Glyphs(NamedTuple):
    field: UInt8[np.ndarray, "fonts symbols columns rows"]
    ink: Float[np.ndarray, "fonts symbols 4"]  # x0, y0, x1, y1 in the cell
    pen: Float[np.ndarray, "fonts symbols 2"]  # where the pen stands in the cell, and its advance
    capitals_only: Bool[np.ndarray, " fonts"]
    share: Float[np.ndarray, " fonts"]  # how often each is drawn


def read_fonts(places: Iterable[str | os.PathLike[str]]) -> Glyphs:
    """The Latin text faces among these TrueType and OpenType files, or under these folders."""
    places = [Path(place) for place in places]
    files = (
        f for p in places for f in (sorted(p.rglob("*.[oOtT][tT][fF]")) if p.is_dir() else [p])
    )
    fonts = {font.getname(): font for font in map(_at_cap_height, files)}
    drawn = {
        name: _draw_face(font)
        for name, font in fonts.items()
        if not _UNLIKE_SIGNS.search(str(name))
    }
    faces = {name: face for name, face in drawn.items() if face is not None}
    if not faces:
        raise InputError(f"There is no font with Latin letters in {list(map(str, places))}.")
    field, ink, pen, present = map(np.stack, zip(*faces.values(), strict=True))
    fullest = present.sum(1).argmax()  # lends its punctuation to the faces that lack some
    for part in (field, ink, pen):
        part[~present] = np.broadcast_to(part[fullest], part.shape)[~present]
    families = Counter(str(family).split()[0] for family, _ in faces)
    share = np.array([_share(str(family), str(style), families) for family, style in faces])
    capitals_only = np.array(list(map(_has_only_capitals, field, ink)))
    return Glyphs(field, ink, pen, capitals_only, (share / share.sum()).astype(np.float32))


def _share(family: str, style: str, families: Counter[str]) -> float:
    """Signs are mostly upright, often bold, and usually in one of a few faces."""
    name = f"{family} {style}".lower()
    slanted, light, bold = (
        bool(re.search(kind, name)) for kind in ("ital|obli", "light|mono", "bold|black|heavy")
    )
    everyday = bool(_EVERYDAY.search(family))
    usual = 0.3**slanted * 0.4**light * 1.4**bold * 3**everyday
    return usual / families[family.split()[0]] ** 0.5


def _at_cap_height(path: Path) -> "FreeTypeFont":
    try:
        font = import_extra("PIL.ImageFont", "ocr").truetype(path, 100)
    except OSError as error:
        raise InputError(f"{path} cannot be read as a font: {error}.") from None
    height = -font.getbbox("H", anchor="ls")[1]
    return font.font_variant(size=100 * _FINE * CAP_HEIGHT / max(height, 30))


def _draw_face(font: "FreeTypeFont") -> tuple[np.ndarray, ...] | None:
    missing = _draw(font, "\U0010fffd")[0]
    cells = [_draw(font, symbol) for symbol in SYMBOLS]
    present = np.array([(cover > 0.5).any() and (cover != missing).any() for cover, _ in cells])
    if not present[[symbol.isalnum() for symbol in SYMBOLS]].all():
        return None
    present[0] = True
    field, ink = map(np.stack, zip(*(_distance_field(cover) for cover, _ in cells), strict=True))
    return field, ink, np.array([pen for _, pen in cells], np.float32), present


def _draw(font: "FreeTypeFont", symbol: str) -> tuple[np.ndarray, tuple[float, float]]:
    """The symbol's coverage, centred in its cell, and its pen."""
    left, _, right, _ = font.getbbox(symbol, anchor="ls")
    start = (_FINE * CELL - left - right) // 2
    cell = import_extra("PIL.Image", "ocr").new("L", (_FINE * CELL, _FINE * CELL))
    pen = import_extra("PIL.ImageDraw", "ocr").Draw(cell)
    pen.text((start, _FINE * BASELINE), symbol, 255, font, anchor="ls")
    return np.asarray(cell) / np.float32(255), (start / _FINE, font.getlength(symbol) / _FINE)


def _distance_field(cover: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inside, distance = cover > 0.5, np.full(cover.shape, -_FINE * REACH, np.float32)
    box = np.array([CELL / 2, BASELINE, CELL / 2, BASELINE], np.float32)
    for rows, columns in scipy.ndimage.find_objects(inside.astype(np.int8)):
        box[:] = np.array([columns.start, rows.start, columns.stop, rows.stop]) / _FINE
        near = tuple(
            slice(max(0, side.start - _FINE * REACH), side.stop + _FINE * REACH)
            for side in (rows, columns)
        )
        inward, outward = map(scipy.ndimage.distance_transform_edt, (inside[near], ~inside[near]))
        distance[near] = np.where(inside[near], inward - 0.5, 0.5 - outward)
    distance = np.where((cover > 0) & (cover < 1), cover - 0.5, distance)
    coarse = distance.reshape(CELL, _FINE, CELL, _FINE).mean((1, 3)) / _FINE
    field = (LEVELS * (REACH + np.clip(coarse, -REACH, REACH))).round().astype(np.uint8)
    return np.pad(field[1:-1, 1:-1], 1).T, box


def _has_only_capitals(field: np.ndarray, ink: np.ndarray) -> bool:
    """Whether the small letters are capitals, perhaps of a smaller size."""

    def shape(code: int) -> np.ndarray:
        x0, y0, x1, y1 = ink[code]
        grid = np.meshgrid(np.linspace(x0, x1 - 1, 12), np.linspace(y0, y1 - 1, 12))
        return scipy.ndimage.map_coordinates(field[code].astype(float), grid, order=1).ravel()

    likeness = [np.corrcoef(shape(code), shape(code - 26))[0, 1] for code in _NAMED_ALIKE]
    return bool(np.mean(likeness) > 0.7)
