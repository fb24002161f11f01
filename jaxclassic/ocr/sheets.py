"""The detector run on chosen parts of many pictures, packed onto sheets of one shape.

So nothing compiles for a new size, and neither a small picture nor a skipped part wastes a sheet.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
import scipy.ndimage
from jaxtyping import Array, Bool, Float, UInt8

from jaxclassic._backend.stages import Stage
from jaxclassic.ocr import networks
from jaxclassic.ocr.dispatch import in_batches
from jaxclassic.ocr.networks import STRIDE, Weights

BLOCK = 16  # pixels a side. Every length below is in blocks.
_SHEET = (16, 32)
_HALO = (1, 1)  # the surroundings that go with a piece, whose own outputs are dropped
_WINDOWS = BLOCK // STRIDE
_NO_TEXT = -20.0  # the logit where the detector did not look

Grey = UInt8[np.ndarray, "height width"]
Blocks = Bool[np.ndarray, "block_rows block_columns"]


class _Rectangle(NamedTuple):
    owner: int  # the index of the picture or the sheet that it is on
    top: int
    left: int
    height: int
    width: int

    def slices(self, unit: int) -> tuple[slice, slice]:
        rows = slice(unit * self.top, unit * (self.top + self.height))
        return rows, slice(unit * self.left, unit * (self.left + self.width))

    def grown(self, halos: int) -> "_Rectangle":
        down, across = halos * _HALO[0], halos * _HALO[1]
        corner = (self.top - down, self.left - across)
        return _Rectangle(self.owner, *corner, self.height + 2 * down, self.width + 2 * across)


def outputs_in(
    weights: Weights, pictures: Sequence[Grey], wanted: Sequence[Blocks]
) -> list[Float[np.ndarray, "3 rows columns"]]:
    """The detector's outputs for each picture, in at least its wanted blocks."""
    outputs = [np.zeros((3, *np.multiply(own.shape, _WINDOWS)), np.float32) for own in wanted]
    for output in outputs:
        output[0] = _NO_TEXT
    pieces = [piece for index, own in enumerate(wanted) for piece in _pieces(index, own)]
    pieces.sort(key=lambda piece: (-piece.height, -piece.width))
    if slots := _packed([piece.grown(1) for piece in pieces]):
        n_sheets = 1 + max(slot.owner for slot in slots)
        sheets = np.full((n_sheets, *np.multiply(_SHEET, BLOCK)), 128, np.uint8)
        for piece, slot in zip(pieces, slots, strict=True):
            sheets[slot.owner, *slot.slices(BLOCK)] = _cut(pictures[piece.owner], piece.grown(1))
        found = in_batches(_on_sheets, weights, sheets)
        for piece, slot in zip(pieces, slots, strict=True):
            inner = found[slot.owner, :, *slot.grown(-1).slices(_WINDOWS)]
            outputs[piece.owner][:, *piece.slices(_WINDOWS)] = inner
    return [
        output[:, : -(-picture.shape[0] // STRIDE), : -(-picture.shape[1] // STRIDE)]
        for output, picture in zip(outputs, pictures, strict=True)
    ]


def _pieces(owner: int, wanted: Blocks) -> Iterator[_Rectangle]:
    """Rectangles that cover the wanted blocks, each of which fits on a sheet with its halo."""
    labels, _ = scipy.ndimage.label(wanted, np.ones((3, 3)))
    for label, (rows, columns) in enumerate(scipy.ndimage.find_objects(labels), 1):
        part = labels[rows, columns] == label
        for top, bottom in _runs(part.any(1), 0):
            for left, right in _runs(part[top:bottom].any(0), 1):
                for start, stop in _runs(part[top:bottom, left:right].any(1), 0):
                    corner = (rows.start + top + start, columns.start + left)
                    yield _Rectangle(owner, *corner, stop - start, right - left)


def _runs(flags: Bool[np.ndarray, " n"], axis: int) -> list[list[int]]:
    """The start and stop of each run. A gap is bridged if a cut there would cost more in halos."""
    runs: list[list[int]] = []
    halos = 2 * _HALO[axis]
    for index in np.flatnonzero(flags).tolist():
        if runs and index - runs[-1][1] <= halos and index - runs[-1][0] < _SHEET[axis] - halos:
            runs[-1][1] = index + 1
        else:
            runs.append([index, index + 1])
    return runs


def _packed(pieces: Sequence[_Rectangle]) -> list[_Rectangle]:
    """A slot for each piece, by guillotine packing into the first space that fits."""
    spaces: list[_Rectangle] = []
    slots, n_sheets = [], 0
    for *_, height, width in pieces:
        space = next((s for s in spaces if s.height >= height and s.width >= width), None)
        if space is None:
            space, n_sheets = _Rectangle(n_sheets, 0, 0, *_SHEET), n_sheets + 1
        else:
            spaces.remove(space)
        slots.append(space._replace(height=height, width=width))
        beside = space._replace(left=space.left + width, height=height, width=space.width - width)
        below = space._replace(top=space.top + height, height=space.height - height)
        spaces += [rest for rest in (beside, below) if rest.height and rest.width]
    return slots


def _cut(picture: Grey, piece: _Rectangle) -> Grey:
    """Beyond the picture its edge goes on."""
    sides = piece.slices(BLOCK)
    inside = picture[tuple(slice(max(side.start, 0), side.stop) for side in sides)]
    padding = [
        (max(-side.start, 0), max(side.stop - length, 0))
        for side, length in zip(sides, picture.shape, strict=True)
    ]
    return np.pad(inside, padding, "edge") if np.any(padding) else inside


def _detect(weights: Weights, sheets: UInt8[Array, "n h w"]) -> jax.Array:
    return networks.detector_outputs(weights, sheets / np.float32(255)).transpose(0, 3, 1, 2)


_on_sheets = Stage(_detect, ())
