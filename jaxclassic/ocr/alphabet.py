"""The symbols that are rendered and read. A symbol's code is its index in `SYMBOLS`."""

import string

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError

PUNCTUATION = ".,:;!?'\"-/()&@#%$£€+*"
SYMBOLS = " " + string.digits + string.ascii_uppercase + string.ascii_lowercase + PUNCTUATION
SPACE = 0
NOTHING = len(SYMBOLS)  # the class of a stretch with no symbol in it, and CTC's blank

_CODES = {symbol: code for code, symbol in enumerate(SYMBOLS)}


def encode(text: str) -> NDArray[np.int32]:
    """The code of each character."""
    if strays := sorted(set(text) - set(SYMBOLS)):
        raise InputError(f"The text holds {strays[0]!r}, which is not one of {SYMBOLS!r}.")
    return np.array([_CODES[symbol] for symbol in text], np.int32)


def decode(codes: ArrayLike) -> str:
    """The text of some codes."""
    return "".join(SYMBOLS[code] for code in np.asarray(codes).tolist())
