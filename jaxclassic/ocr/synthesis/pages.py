"""Typesetting: lines of random text on a flat page, and that page painted as a sign."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic.ocr.alphabet import SPACE, SYMBOLS
from jaxclassic.ocr.synthesis import distortions
from jaxclassic.ocr.synthesis.dice import Dice
from jaxclassic.ocr.synthesis.distortions import Image
from jaxclassic.ocr.synthesis.glyphs import CELL, LEVELS, REACH
from jaxclassic.ocr.synthesis.materials import Materials

MARGIN = 8
_CAPITALS = np.array([SYMBOLS.index(symbol.upper()) for symbol in SYMBOLS], np.int32)


class Page(NamedTuple):
    """Where each character of each line goes, in page pixels."""

    codes: Int[Array, "lines length"]
    fonts: Int[Array, " lines"]
    lefts: Int[Array, "lines length"]  # of the glyphs' cells
    tops: Int[Array, " lines"]
    ink: Float[Array, "lines length 4"]

    def words(self) -> Int[Array, "lines length"]:
        """Each character's word, counted along its line."""
        return jnp.cumsum(self.codes == SPACE, 1)


def typeset(key: Array, materials: Materials, lines: int, length: int) -> Page:
    """Lines that each begin with a word, mostly in one font."""
    dice, glyphs = Dice(key, 8 + lines * (length + 4)), materials.glyphs
    picks = dice.uniform(shape=(lines,))
    picks = jnp.where(dice.chance(0.4), picks, picks[0])
    fonts = (jnp.cumsum(glyphs.share)[None, :-1] < picks[:, None]).sum(1)
    starts = materials.starts[dice.index(len(materials.starts), (lines,))]
    codes = materials.text[(starts[:, None] + jnp.arange(length)[None]) % len(materials.text)]
    codes = jnp.where(glyphs.capitals_only[fonts, None], jnp.asarray(_CAPITALS)[codes], codes)
    pen, advance = jnp.moveaxis(glyphs.pen[fonts[:, None], codes], -1, 0)
    tracking = dice.uniform(-1.3, 1) + 11 * dice.uniform() ** 6
    space = jnp.clip(advance, 7, 12) * dice.uniform(0.9, 1.9) + jnp.maximum(tracking, 0)
    steps = jnp.where(codes == SPACE, space, advance) + tracking
    steps += dice.uniform(-0.6, 0.6, (lines, length))
    indents = MARGIN + 60 * dice.uniform(shape=(lines, 1)) ** 3
    lefts = (indents + jnp.cumsum(steps, 1) - steps - pen).round().astype(jnp.int32)
    tops = jnp.arange(lines) * (28 + dice.index(CELL - 27))
    corner = jnp.stack([lefts, jnp.broadcast_to(tops[:, None], lefts.shape)] * 2, -1)
    return Page(codes, fonts, lefts, tops, glyphs.ink[fonts[:, None], codes] + corner)


def enclosing(boxes: Float[Array, "... n 4"], chosen: Bool[Array, "... n"]) -> Array:
    """The box around the chosen boxes."""
    low = jnp.where(chosen[..., None], boxes[..., :2], 1e4).min(-2)
    return jnp.concatenate([low, jnp.where(chosen[..., None], boxes[..., 2:], -1e4).max(-2)], -1)


def depth_in_ink(
    materials: Materials,
    page: Page,
    shown: Bool[Array, "lines length"],
    width: int,
    v: Array,
    u: Array,
) -> Array:
    """How far inside a shown character each point (u, v) of the page is."""
    field, x = materials.glyphs.field, jnp.arange(width)
    columns = field.reshape(-1, CELL)

    def strip(font: Array, codes: Array, lefts: Array) -> Array:
        following = (lefts[None] + CELL // 2 <= x[:, None]).sum(1)
        near = jnp.clip(jnp.stack([following - 1, following]), 0, len(codes) - 1)
        cells = font * field.shape[1] + codes[near]
        return columns[cells * CELL + jnp.clip(x[None] - lefts[near], 0, CELL - 1)].max(0)

    strips = jax.vmap(strip)(page.fonts, jnp.where(shown, page.codes, SPACE), page.lefts)
    padded = jnp.pad(strips, ((0, 0), (0, 0), (0, 1)))
    rows = jnp.arange(len(strips) * CELL)[None] - page.tops[:, None]
    rows = jnp.where((rows >= 0) & (rows < CELL), rows, CELL)
    sheet = jnp.pad(
        jax.vmap(lambda strip, rows: strip.T[rows])(padded, rows).max(0)[:, :-1], ((0, 0), (0, 1))
    )
    return distortions.sample(lax.optimization_barrier(sheet), v, u) / LEVELS - REACH


def paint(
    key: Array, materials: Materials, depth: Array, scale: Array, on_board: Array, blur: float
) -> Image:
    """Ink on a board, in front of a texture, as a camera sees it. `scale` enlarges the page."""
    dice_key, *keys = jax.random.split(key, 5)
    dice = Dice(dice_key, 80)

    def texture() -> Array:
        return _texture(dice, materials.textures, depth.shape)

    def cover(depth: Array) -> Array:
        return jnp.clip(depth * scale + 0.5, 0, 1)

    contrast = dice.uniform(0.12, 0.9)
    board = dice.uniform(0.05, 0.95) * (1 - contrast)
    busy = contrast * (0.03 + 0.9 * dice.uniform() ** 4)
    image = board + busy * (texture() - 0.5)
    image += (1 - on_board) * (
        dice.uniform(0.2, 0.8) + dice.uniform(0.2, 1.3) * (texture() - 0.5) - image
    )
    depth += dice.uniform(-0.1, 0.3) + 1.2 * dice.uniform() ** 5
    ink = board + contrast * (1 + 0.9 * dice.uniform() ** 4 * (texture() - 0.5))

    offset = dice.index(7, (2,))
    shadow = lax.dynamic_slice(jnp.pad(cover(depth), 3), tuple(offset), depth.shape)
    image += dice.chance(0.13) * shadow * (board + contrast * dice.uniform(-0.8, 0.55) - image)
    outlined, hollow = dice.chance(0.14), dice.chance(0.2)
    rim = board + contrast * jnp.where(hollow, 1, dice.uniform(-0.9, 0.4))
    image += outlined * cover(depth + 0.7 + 2 * dice.uniform() ** 2) * (rim - image)
    embossed, face = dice.chance(0.07), cover(depth)
    ink += embossed * dice.uniform(0.4, 1) * (board - ink)
    image += face * (jnp.where(outlined & hollow, board, ink) - image)
    slopes = (jnp.roll(face, 1, axis) - jnp.roll(face, -1, axis) for axis in (0, 1))
    image += embossed * contrast * sum(dice.uniform(-0.8, 0.8) * slope for slope in slopes)

    image = jnp.clip(jnp.where(dice.chance(0.5), image, 1 - image), 0, 1)
    image = distortions.lighting(keys[0], image, 0.5)
    image = jnp.minimum(image + dice.chance(0.1) * _glare(dice, image.shape), 1)
    # Noise before the blur is the coarse grain of a small or compressed picture.
    image = distortions.noise(keys[1], image, 0.22 * contrast * dice.uniform())
    soft = distortions.blur(keys[2], image, blur * jnp.minimum(scale, 1) ** 0.5)
    sharpened = soft + dice.uniform() ** 3 * 1.5 * (soft - distortions.blur(keys[2], soft, 3.0))
    return distortions.noise(keys[3], sharpened, 0.06 * contrast * dice.uniform())


def _glare(dice: Dice, shape: tuple[int, ...]) -> Array:
    """A flash's reflection: a bright spot that washes out what is under its middle."""
    y, x = distortions.from_centre(shape)
    down, across = dice.uniform(-0.5, 0.5, (2,)) * jnp.array(shape)
    radius = shape[0] * dice.factor(0.15, 0.9)
    distance = jnp.square((y - down) / radius) + jnp.square((x - across) / radius)
    return dice.uniform(0.3, 1.1) / jnp.square(1 + distance)


def _texture(dice: Dice, textures: Array, shape: tuple[int, ...]) -> Array:
    """A random piece, mirrored where the picture is larger than the texture."""
    side, chosen = textures.shape[1], dice.index(len(textures))
    size = [min(length, side) for length in shape]
    corner = [dice.index(side - length + 1) for length in size]
    piece = lax.dynamic_slice(textures, (chosen, *corner), (1, *size))[0] / 255
    piece = jnp.pad(piece, [(0, a - b) for a, b in zip(shape, size, strict=True)], "symmetric")
    return jnp.where(dice.chance(0.5), piece, 1 - piece[::-1])
