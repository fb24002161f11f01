"""Pictures of a character or of a few words, cropped as a text detector would crop them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxclassic._backend.stages import compiled
from jaxclassic._data import settings
from jaxclassic.ocr.alphabet import SPACE, decode
from jaxclassic.ocr.synthesis import distortions, pages
from jaxclassic.ocr.synthesis.dice import Dice
from jaxclassic.ocr.synthesis.glyphs import BASELINE, CAP_HEIGHT
from jaxclassic.ocr.synthesis.materials import Materials

HEIGHT = 32


class Crop(NamedTuple):
    """A generated picture of a few words, with its text. `words` makes one.

    Attributes:
        image: the grey picture, of shape (32, columns), with values from 0 to 1.
        width: the number of columns that the text's crop fills, from the left.
        codes: each character's index in `ocr.SYMBOLS`, and then padding.
        length: the number of characters.
        splits: the x at which each character begins, and then that at which the last ends.
    """

    image: Float[Array, "32 columns"]
    width: Int[Array, ""]
    codes: Int[Array, " most"]
    length: Int[Array, ""]
    splits: Float[Array, " most+1"]  # the x at which each character begins, and the last one ends

    @property
    def text(self) -> str:
        """The characters as a string, for one crop outside a trace."""
        return decode(self.codes[: self.length])


@compiled("width")
def words(key: settings.Key, materials: Materials, width: int = 128, most: int = 1000) -> Crop:
    """Render a few distorted words, cropped as a text detector would crop them.

    Args:
        key: an integer or a JAX key.
        materials: the fonts, text and backgrounds from `gather`.
        width: the picture's width in pixels. It holds as many characters as fit.
        most: the most characters to show. With 0 the picture is only background.

    Returns:
        A `Crop`: the picture, its characters, and where they divide.

    Example:
        >>> import jaxclassic as jc
        >>> from matplotlib.font_manager import findfont
        >>> materials = jc.ocr.synthesis.gather(findfont("DejaVu Sans"), ["exit"], n_textures=1)
        >>> crop = jc.ocr.synthesis.words(0, materials, most=2)
        >>> crop.image.shape, len(crop.text) <= 2
        ((32, 128), True)
    """
    keys = jax.random.split(settings.random_key(key), 5)
    dice, slots = Dice(keys[0]), width // 8 + 2
    page = pages.typeset(keys[1], materials, 3, slots + 2)
    codes, ink, number = page.codes[1], page.ink[1], jnp.arange(slots + 2)
    stretch = dice.factor(0.75, 1.4) * dice.factor(0.73, 1.35)

    first = jnp.where(dice.chance(0.3) & (codes[1] != SPACE), 1, 0)
    before, after = dice.uniform(-1.5, 3, (2,)) + 12 * dice.uniform(shape=(2,)) ** 4
    left = ink[first, 0] - before
    fits = ((ink[:, 2] + after - left) * stretch <= width) & (
        number < first + jnp.where(most > 0, jnp.minimum(most, slots), slots)
    )
    last = jnp.maximum(jnp.where(fits & (codes != SPACE), number, 0).max(), first)
    kept = (number >= first) & (number <= last)
    _, top, right, bottom = pages.enclosing(ink, kept & (codes != SPACE))
    baseline = page.tops[1] + BASELINE
    top, bottom = jnp.minimum(top, baseline - 0.7 * CAP_HEIGHT), jnp.maximum(bottom, baseline)
    span = jnp.minimum(right + after - left, width / stretch)

    y, x = distortions.from_centre((HEIGHT, width))
    u = left + (x + width / 2) / stretch
    along = jnp.clip(2 * (u - left) / span - 1, -1, 1)
    crooked = dice.chance(0.4) * jnp.minimum(span / 80, 1.2)
    rise = dice.uniform(-1.5, 1.5) + crooked * dice.mostly_small(20)
    bend = crooked * dice.mostly_small(20)
    above, below = dice.uniform(-1, 3.5, (2,)) + 10 * dice.uniform(shape=(2,)) ** 4
    height = bottom - top + above + below + 2 * jnp.abs(rise) + jnp.abs(bend)
    drop = y * height / HEIGHT + (below - above) / 2 - rise * along - bend * (along**2 - 0.5)
    drop *= 1 + dice.mostly_small(0.25) * along
    slant = dice.mostly_small(0.4) + (2 * rise + 4 * bend * along) / span * dice.chance(0.6)
    wobble = 1.6 * dice.uniform() ** 2
    du, dv = (wobble * distortions.smooth_field(k, (HEIGHT, width), 12) for k in keys[2:4])
    u, v = u + slant * drop + du, (top + bottom) / 2 + drop + dv

    # In names and logos, the letters after the first are often smaller.
    smaller = dice.chance(0.07) * dice.uniform(0.15, 0.6)
    v += smaller * (u > ink[first, 2]) * (v - baseline)

    # A neighbour may show at the edge, but only if too little of it does to be read.
    middles = (ink[:, 0] + ink[:, 2]) / 2
    glimpsed = dice.chance(0.4) & ((middles < left - 2) | (middles > left + span + 2))
    others = dice.chance(0.3, (2, 1)) & jnp.ones((1, slots + 2), bool)
    shown = jnp.stack([others[0], kept | glimpsed, others[1]]) & (most > 0)
    depth = pages.depth_in_ink(materials, page, shown, 2 * width + 96, v, u)
    edges = 1 + 30 * dice.uniform(shape=(4,))
    inside = jnp.minimum(
        jnp.minimum(v - top + edges[0], bottom + edges[1] - v),
        jnp.minimum(u - ink[first, 0] + edges[2], right + edges[3] - u),
    )
    on_board = jnp.clip(inside + 0.5, 0, 1) * (most > 0)
    image = pages.paint(
        keys[4], materials, depth, (stretch * HEIGHT / height) ** 0.5, on_board, 2.1
    )

    letter = kept & (codes != SPACE)
    ends, begins = jnp.roll(ink[:, 2], 1), ink[:, 0]
    splits = jnp.where(jnp.roll(letter, 1), jnp.where(letter, (ends + begins) / 2, ends), begins)
    length = jnp.where(most > 0, last + 1 - first, 0)
    return Crop(
        image,
        jnp.ceil(span * stretch).astype(jnp.int32).clip(1, width),
        jnp.roll(codes, -first)[:slots],
        length,
        (jnp.roll(splits, -first)[: slots + 1] - left) * stretch,
    )


@compiled()
def character(key: settings.Key, materials: Materials) -> tuple[Float[Array, "32 32"], Array]:
    """Render a square picture with one distorted character across its middle.

    Args:
        key: an integer or a JAX key.
        materials: the fonts, text and backgrounds from `gather`.

    Returns:
        The grey picture, of shape (32, 32), and the character's index in `ocr.SYMBOLS`.

    Example:
        >>> import jaxclassic as jc
        >>> from matplotlib.font_manager import findfont
        >>> materials = jc.ocr.synthesis.gather(findfont("DejaVu Sans"), ["exit"], n_textures=1)
        >>> image, code = jc.ocr.synthesis.character(0, materials)
        >>> image.shape, code.shape
        ((32, 32), ())
    """
    crop = words(key, materials, 64, 1)
    y, x = distortions.from_centre((HEIGHT, HEIGHT))
    middle = (crop.splits[0] + crop.splits[1]) / 2
    return distortions.sample(
        crop.image, y + HEIGHT / 2, jnp.minimum(x + middle, crop.width)
    ), crop.codes[0]
