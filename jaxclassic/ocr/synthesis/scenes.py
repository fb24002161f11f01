"""Pictures of a sign among clutter, with the truth about every character."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._backend.stages import compiled
from jaxclassic._data import settings
from jaxclassic.ocr.alphabet import SPACE
from jaxclassic.ocr.synthesis import distortions, pages
from jaxclassic.ocr.synthesis.dice import Dice
from jaxclassic.ocr.synthesis.glyphs import CAP_HEIGHT
from jaxclassic.ocr.synthesis.materials import Materials

_LINES, _LENGTH, _PAGE_WIDTH = 5, 24, 512


class Scene(NamedTuple):
    """A generated picture of a sign, with the truth about each character. `scene` makes one.

    Attributes:
        image: the grey picture, of shape (height, width), with values from 0 to 1.
        codes: each character's index in `ocr.SYMBOLS`, of shape (lines, length). It is a space
            wherever nothing is shown.
        boxes: the box of each character's ink on the flat page, of shape (lines, length, 4).
        to_image: the affine map from (u, v, 1) on the page to (x, y), of shape (2, 3).
    """

    image: Float[Array, "height width"]
    codes: Int[Array, "lines length"]  # a space wherever nothing is shown
    boxes: Float[Array, "lines length 4"]  # of each character's ink, on the page
    to_image: Float[Array, "2 3"]  # from (u, v, 1) on the page to (x, y)

    def word_boxes(self) -> Float[Array, "lines length 4"]:
        """Compute, for each character, the box of its whole word on the page."""
        word, letter = jnp.cumsum(self.codes == SPACE, 1), self.codes != SPACE
        same = (word[:, :, None] == word[:, None]) & letter[:, None] & letter[:, :, None]
        return pages.enclosing(self.boxes[:, None], same)


@compiled("shape", "heights", "whole")
def scene(
    key: settings.Key,
    materials: Materials,
    shape: tuple[int, int] = (256, 512),
    heights: tuple[float, float] = (14, 40),
    whole: bool = True,
) -> Scene:
    """Render a sign of up to five lines among clutter.

    Args:
        key: an integer or a JAX key.
        materials: the fonts, text and backgrounds from `gather`.
        shape: the picture's height and width.
        heights: the least and the greatest height of a capital letter, in pixels.
        whole: whether to leave out the words that would cross the picture's edge.

    Returns:
        A `Scene`, whose words `ocr.truths_of` lists.

    Example:
        >>> import jaxclassic as jc
        >>> from matplotlib.font_manager import findfont
        >>> materials = jc.ocr.synthesis.gather(findfont("DejaVu Sans"), ["exit"], n_textures=1)
        >>> jc.ocr.synthesis.scene(0, materials).image.shape
        (256, 512)
    """
    keys = jax.random.split(settings.random_key(key), 3)
    dice, page = Dice(keys[0]), pages.typeset(keys[1], materials, _LINES, _LENGTH)
    scale, aspect = dice.factor(*heights) / CAP_HEIGHT, dice.factor(0.65, 1.35)
    angle, slant = dice.mostly_small(0.3), dice.mostly_small(0.3)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    turn = scale * jnp.array([[aspect * cos, slant - sin], [aspect * sin, cos]])

    word = page.words()
    complete = jnp.where(page.ink[..., 2] < _PAGE_WIDTH - 8, word, -1).max(1, keepdims=True)
    wanted = (1 + dice.index(4, (_LINES, 1))) * dice.chance(0.75, (_LINES, 1))
    shown = (word < jnp.minimum(wanted, complete)) & (page.codes != SPACE)
    block = pages.enclosing(page.ink.reshape(-1, 4), shown.ravel()).clip(-1e3, 1e3)
    size = jnp.array(shape[::-1])
    focus = block[:2] + (block[2:] - block[:2]) * dice.uniform(0.25, 0.75, (2,))
    shift = size * dice.uniform(0.3, 0.7, (2,)) - turn @ focus
    drawn = Scene(
        jnp.zeros(shape), jnp.where(shown, page.codes, SPACE), page.ink, jnp.c_[turn, shift]
    )
    shown &= _in_view(drawn, size) if whole else dice.chance(0.85)

    y, x = distortions.from_centre(shape)
    x, y = x + size[0] / 2 - shift[0], y + size[1] / 2 - shift[1]
    (a, b), (c, d) = turn
    u, v = (d * x - b * y) / (a * d - b * c), (a * y - c * x) / (a * d - b * c)
    block = pages.enclosing(page.ink.reshape(-1, 4), shown.ravel())
    edges = 3 + 90 * dice.uniform() ** 2 * dice.uniform(shape=(4,))
    inside = jnp.minimum(
        jnp.minimum(u - block[0] + edges[0], block[2] + edges[1] - u),
        jnp.minimum(v - block[1] + edges[2], block[3] + edges[3] - v),
    )
    rim = dice.chance(0.25) * dice.uniform(0.5, 2.5)  # a border in the ink's colour
    depth = pages.depth_in_ink(materials, page, shown, _PAGE_WIDTH, v, u)
    depth = jnp.where(rim > 0, jnp.maximum(depth, rim - jnp.abs(inside + rim)), depth)
    image = pages.paint(keys[2], materials, depth, scale, jnp.clip(inside * scale + 0.5, 0, 1), 1.5)
    return drawn._replace(image=image, codes=jnp.where(shown, page.codes, SPACE))


def _in_view(scene: Scene, size: Array) -> Bool[Array, "lines length"]:
    corners = scene.word_boxes()[..., jnp.array([[0, 1], [2, 1], [0, 3], [2, 3]])]
    points = corners @ scene.to_image[:, :2].T + scene.to_image[None, None, None, :, 2]
    return ((points > 2) & (points < size[None, None, None] - 2)).all((-1, -2))
