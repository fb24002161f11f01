"""Print the words in photographs."""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path

from jaxclassic import ocr
from jaxclassic._base.errors import InputError, JaxClassicError
from jaxclassic.ocr.images import pages_of
from jaxclassic.ocr.pipeline import MIN_CONFIDENCE


def main(arguments: list[str] | None = None) -> int:
    """An image that cannot be read is reported, the others are read, and the status is 1."""
    parser = argparse.ArgumentParser("python -m jaxclassic.ocr", description=__doc__)
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    parser.add_argument("--json", action="store_true", help="a line for each image, with boxes")
    parser.add_argument("--draw", type=Path, metavar="FOLDER", help="write NAME.words.png there")
    parser.add_argument("--lexicon", type=Path, metavar="FILE", help="words to expect, in UTF-8")
    parser.add_argument("--min-confidence", type=float, default=MIN_CONFIDENCE, metavar="P")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="from jaxclassic.ocr.train")
    options, status = parser.parse_args(arguments), 0
    if options.draw and len({path.name for path in options.images}) < len(set(options.images)):
        parser.error("with --draw, the images' file names must differ")
    try:
        lexicon = options.lexicon and options.lexicon.read_text("utf-8-sig").split()
        pipeline = ocr.Pipeline.from_weights(options.weights) if options.weights else ocr.Pipeline()
    except UnicodeError:
        parser.error(f"{options.lexicon} is not in UTF-8")
    except (JaxClassicError, OSError) as error:
        parser.error(str(error))
    inputs = [path for path in (*options.images, options.lexicon, options.weights) if path]
    protected = {mark for path in inputs for mark in _identities(path)}
    for path in options.images:
        try:
            words = pipeline.read(path, lexicon=lexicon, min_confidence=options.min_confidence)
            titled = len(options.images) > 1
            print(_as_json(path, words) if options.json else _as_text(path, words, titled), end="")
            if options.draw:
                _draw(path, words, options.draw, protected)
        except (JaxClassicError, OSError, ImportError) as error:
            print(error, file=sys.stderr)
            status = 1
    return status


def _draw(path: Path, words: list[ocr.Word], folder: Path, protected: set[object]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for page, picture in pages_of(path):
        target = folder / f"{path.name}.words{f'.{page}' if page else ''}.png"
        if protected & _identities(target):
            raise InputError(f"{target} is an input, so {path} is not drawn. Use another folder.")
        ocr.draw(picture, words, page).save(target)


def _identities(path: Path) -> set[object]:
    """What a file has in common with itself under another name, or through a link."""
    identities: set[object] = {os.path.realpath(path)}
    with contextlib.suppress(OSError):
        found = path.stat()
        identities |= {(found.st_dev, found.st_ino)} if found.st_ino else set()
    return identities


def _as_json(path: Path, words: list[ocr.Word]) -> str:
    return json.dumps({"image": str(path), "words": [word._asdict() for word in words]}) + "\n"


def _as_text(path: Path, words: list[ocr.Word], titled: bool) -> str:
    lines = [" ".join(word.text for word in line) for line in ocr.in_lines(words)]
    return "".join(f"{line}\n" for line in [f"==> {path} <=="] * titled + lines)


if __name__ == "__main__":
    sys.exit(main())
