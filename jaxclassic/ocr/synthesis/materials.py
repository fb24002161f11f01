"""What pictures of text are made from."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, UInt8

from jaxclassic._base.errors import InputError
from jaxclassic.ocr.alphabet import SPACE, encode
from jaxclassic.ocr.synthesis.corpus import make_text
from jaxclassic.ocr.synthesis.glyphs import Glyphs, read_fonts
from jaxclassic.ocr.synthesis.textures import make_textures


class Materials(NamedTuple):
    """What pictures of text are made from. `gather` makes it.

    It is a large pytree of arrays, so pass it to a jitted function as an argument.

    Attributes:
        glyphs: each font's symbols, as signed distance fields.
        text: a random text, as indices in `ocr.SYMBOLS`, of shape (characters,).
        starts: the index in `text` at which each word begins, of shape (words,).
        textures: grey backgrounds, of shape (count, 256, 256).
    """

    glyphs: Glyphs
    text: Int[Array, " characters"]
    starts: Int[Array, " words"]
    textures: UInt8[Array, "count side side"]


def gather(
    fonts: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    words: Iterable[str] | Mapping[str, float],
    *,
    n_words: int = 20_000,
    n_textures: int = 32,
    seed: int = 0,
) -> Materials:
    """Prepare the fonts, the text and the backgrounds from which pictures are rendered.

    Args:
        fonts: a font file or a folder of them, or a list of either.
        words: a list of words, or a mapping from each to its frequency.
        n_words: the length of the random text that is drawn from them, with numbers and
            punctuation.
        n_textures: the number of backgrounds to generate.
        seed: the seed of the text and the backgrounds.

    Returns:
        The `Materials` for `words`, `character` and `scene`.

    Raises:
        InputError: if there are no words or no usable fonts, or a word has a symbol that is not in
            `ocr.SYMBOLS`.

    Example:
        >>> import jaxclassic as jc
        >>> from matplotlib.font_manager import findfont
        >>> materials = jc.ocr.synthesis.gather(findfont("DejaVu Sans"), ["exit"], n_textures=1)
        >>> materials.textures.shape
        (1, 256, 256)
    """
    frequencies = words if isinstance(words, Mapping) else dict.fromkeys(words, 1.0)
    if isinstance(words, str) or not frequencies:
        raise InputError("words must be a list of one or more words.")
    encode("".join(frequencies))
    text = encode(f" {make_text(frequencies, n_words, seed)}")
    starts = np.flatnonzero(text == SPACE).astype(np.int32) + 1
    glyphs = read_fonts([fonts] if isinstance(fonts, str | os.PathLike) else fonts)
    return jax.device_put(Materials(glyphs, text, starts, make_textures(n_textures, seed)))  # type: ignore[arg-type]
