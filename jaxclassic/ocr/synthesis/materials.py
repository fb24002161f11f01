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
    """A pytree of arrays. Pass it to a jitted function as an argument, since it is large."""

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
    """Materials from font files or folders, and from words or a mapping to their frequencies."""
    frequencies = words if isinstance(words, Mapping) else dict.fromkeys(words, 1.0)
    if isinstance(words, str) or not frequencies:
        raise InputError("words must be a list of one or more words.")
    encode("".join(frequencies))
    text = encode(f" {make_text(frequencies, n_words, seed)}")
    starts = np.flatnonzero(text == SPACE).astype(np.int32) + 1
    glyphs = read_fonts([fonts] if isinstance(fonts, str | os.PathLike) else fonts)
    return jax.device_put(Materials(glyphs, text, starts, make_textures(n_textures, seed)))  # type: ignore[arg-type]
