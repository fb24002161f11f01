"""Text as it is on signs: words and names in each case, numbers, codes and punctuation."""

import random
import re
import string
from collections.abc import Callable, Mapping
from pathlib import Path

from jaxclassic._base.errors import InputError
from jaxclassic.ocr.alphabet import PUNCTUATION

# SCOWL files each word under the size of the smallest dictionary that has it.
_FREQUENCY_BY_SIZE = {"10": 40.0, "20": 10.0, "35": 1.5, "40": 1.0, "50": 0.5}
_NUMBERS = (
    "#", "##", "##", "###", "####", "19##", "20##", "#####", "######", "###-####", "(###)", "$#.##",
    "£##.##", "€##", "##%", "##:##", "##/##/##", "#.#", "##,###", "+##", "##@", "@#", "@@##", "#@@",
    "@##@", "##p", "#th", "##kg", "#am", "#pm",
)  # fmt: skip
_CASES: list[Callable[[str], str]] = [str.upper, string.capwords, str]
_DRESSINGS = (
    "{}.", "{}.", "{},", "{},", "{}:", "{};", "{}!", "{}?", "{}'s", "({})", '"{}"', "{} &", "{} -",
    "{}-{}", "{}/{}", "{}*", "#{}", "www.{}.com", "{}@{}", "{}+",
)  # fmt: skip


def read_words(place: Path) -> dict[str, float]:
    """How common each word is, from a folder of SCOWL's lists or a file of words."""
    lists = {place: 1.0}
    if place.is_dir():
        lists = {
            file: _FREQUENCY_BY_SIZE[file.suffix[1:]] * (1 if "words" in file.stem else 3)
            for file in sorted(place.iterdir(), reverse=True)
            if re.fullmatch(r"(english|american|british)-(words|upper|proper-names)", file.stem)
            and file.suffix[1:] in _FREQUENCY_BY_SIZE
        }
    words = {}
    for file, frequency in lists.items():
        for word in file.read_bytes().lower().split():
            if word.isalpha():  # of bytes, so only the letters a to z
                # Short words are used far more than a dictionary suggests.
                words[word.decode()] = frequency * min(3, (6 / len(word)) ** 2)
    if not words:
        raise InputError(f"There are no words in {place}.")
    return words


def make_text(words: Mapping[str, float], n_words: int, seed: int = 0) -> str:
    """Phrases of these words. Random strings among them keep a reader from learning to guess."""
    dice = random.Random(seed)
    picks = iter(dice.choices(list(words), list(words.values()), k=3 * n_words))

    def token() -> str:
        kind = dice.random()
        if kind < 0.1:
            fillers = {"#": string.digits, "@": string.ascii_uppercase}
            return "".join(dice.choice(fillers.get(c, c)) for c in dice.choice(_NUMBERS))
        if kind < 0.24:
            symbols = string.ascii_lowercase * 3 + (string.digits + PUNCTUATION) * (kind < 0.14)
            return "".join(dice.choices(symbols, k=dice.randint(1, 8)))
        return (dice.choice(_DRESSINGS) if kind < 0.34 else "{}").format(next(picks), next(picks))

    def phrase() -> str:
        case = dice.choices(_CASES, [45, 30, 25])[0]
        return case(" ".join(token() for _ in range(4)))

    return " ".join(phrase() for _ in range(-(-n_words // 4)))
