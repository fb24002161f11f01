"""Print the words in photographs."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from jaxclassic import ocr
from jaxclassic._base.errors import InputError, JaxClassicError
from jaxclassic.ocr.images import pages_of
from jaxclassic.ocr.pipeline import MIN_CONFIDENCE, Page, read_pages

_FAILURES = (JaxClassicError, OSError, ImportError)


def main(arguments: list[str] | None = None) -> int:
    """An image that cannot be read is reported, the others are read, and the status is 1."""
    parser = argparse.ArgumentParser("python -m jaxclassic.ocr", description=__doc__)
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    parser.add_argument("--json", action="store_true", help="a line for each image, with boxes")
    parser.add_argument("--draw", type=Path, metavar="FOLDER", help="write NAME.words.png there")
    parser.add_argument("--lexicon", type=Path, metavar="FILE", help="words to expect, in UTF-8")
    parser.add_argument("--min-confidence", type=float, default=MIN_CONFIDENCE, metavar="P")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="from jaxclassic.ocr.train")
    options = parser.parse_args(arguments)
    if options.draw and len({path.name for path in options.images}) < len(set(options.images)):
        parser.error("with --draw, the images' file names must differ")
    try:
        lexicon = options.lexicon and options.lexicon.read_text("utf-8-sig").split()
        pipeline = ocr.Pipeline.from_weights(options.weights) if options.weights else ocr.Pipeline()
    except UnicodeError:
        parser.error(f"{options.lexicon} is not in UTF-8")
    except (JaxClassicError, OSError) as error:
        parser.error(str(error))
    return _read_all(pipeline, lexicon, options)


def _read_all(
    pipeline: ocr.Pipeline, lexicon: list[str] | None, options: argparse.Namespace
) -> int:
    paths: list[Path] = options.images
    inputs = [path for path in (*paths, options.lexicon, options.weights) if path]
    protected, many = {mark for path in inputs for mark in _identities(path)}, len(paths) > 1
    failed: set[int | None] = set()
    # With disable=None, tqdm draws only on a terminal.
    bar = tqdm(total=len(paths), unit="image", leave=False, disable=None if many else True)

    @contextlib.contextmanager
    def reporting(index: int | None) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            bar.write(str(error), sys.stderr)
            failed.add(index)

    def pages() -> Iterator[Page]:
        for index, path in enumerate(paths):
            with reporting(index):
                yield from (Page(index, *page) for page in pages_of(path))

    with bar, reporting(None):
        for index, words in read_pages(pipeline, pages(), lexicon, options.min_confidence):
            bar.update(index + 1 - bar.n)
            if index in failed:  # after some of its pages were read
                continue
            with reporting(index):
                path = paths[index]
                text = _as_json(path, words) if options.json else _as_text(path, words, many)
                bar.write(text, sys.stdout, end="")
                if options.draw:
                    _draw(path, words, options.draw, protected)
    return 1 if failed else 0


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
