"""Photo OCR beside Tesseract and RapidOCR, ignoring case and punctuation, with no lexicon."""

import csv
import functools
import io
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.case import OURS, Case, Entry


def _tesseract(subprocess, images, mode):
    """The words of each image, from one run over them all."""
    from jaxclassic import ocr

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.bmp") for number in range(len(images))]
        for image, path in zip(images, paths, strict=True):
            ocr.open_image(image).save(path)
        Path(folder, "list.txt").write_text("\n".join(map(str, paths)))
        command = ["tesseract", Path(folder, "list.txt"), "-", "--psm", str(mode), "tsv"]
        # Its threads make it slower on few cores.
        environment = {**os.environ, "OMP_THREAD_LIMIT": "1"}
        table = subprocess.run(command, capture_output=True, check=True, env=environment).stdout
    words = [[] for _ in images]
    for row in csv.DictReader(io.StringIO(table.decode()), delimiter="\t", quoting=csv.QUOTE_NONE):
        x, y, width, height = (int(row[side]) for side in ("left", "top", "width", "height"))
        word = ocr.Word(row["text"], (x, y, x + width, y + height), float(row["conf"]) / 100)
        words[int(row["page_num"]) - 1] += [word] * bool(word.text.strip())
    return words


@functools.cache
def _engine(rapidocr):
    return rapidocr.RapidOCR(params={"Global.log_level": "error"})


def _rapid_crop(rapidocr, crop):
    stages = {"use_det": False, "use_cls": False, "use_rec": True}
    return "".join(_engine(rapidocr)(crop.convert("RGB"), **stages).txts or ())


def _rapid_words(rapidocr, image):
    from jaxclassic import ocr

    picture = ocr.open_image(image).convert("RGB")
    stages = {"use_det": True, "use_cls": True, "use_rec": True}
    lines = _engine(rapidocr)(picture, return_word_box=True, **stages).word_results
    return [
        ocr.Word(text, (*np.min(corners, 0), *np.max(corners, 0)), confidence)
        for line in lines
        if line and isinstance(line[0], tuple)  # an image without text gives a placeholder
        for text, confidence, corners in line
    ]


def _with_peers(ours, peers, rapid=None):
    found = peers if shutil.which("tesseract") else {}
    return {
        OURS: Entry("jaxclassic", ours),
        **{f"Tesseract, {name}": Entry("subprocess", run) for name, run in found.items()},
        **({"RapidOCR": Entry("rapidocr", rapid, warms_up=True)} if rapid else {}),
    }


def crops(name, title, size):
    if size != "cpu":
        return None
    from benchmarks import photographs

    def peer(subprocess, given, mode):
        return [
            "".join(word.text for word in words) for words in _tesseract(subprocess, given[0], mode)
        ]

    return Case(
        f"Reading the {title} crops",
        lambda: photographs.crops(data.outside("ocr", name)),
        _with_peers(
            lambda jc, given: [jc.ocr.read_word(crop).text for crop in given[0]],
            {f"psm {mode}": functools.partial(peer, mode=mode) for mode in (7, 8)},
            lambda rapidocr, given: [_rapid_crop(rapidocr, crop) for crop in given[0]],
        ),
        "words right",
        lambda given, texts: photographs.words_right(given[1], texts),
    )


def whole(size):
    from benchmarks import photographs
    from jaxclassic import ocr

    count = {"cpu": 63, "card": 8, "trial": 2}[size]

    def load():
        paths, truths = photographs.whole(data.outside("ocr", "icdar2003"))
        return paths[:: 63 // count][:count], truths[:: 63 // count][:count]

    def peer(subprocess, given):
        found = _tesseract(subprocess, given[0], 11)
        choices = (
            [[w for w in words if w.confidence >= cut / 20] for words in found] for cut in range(20)
        )
        return max(choices, key=lambda words: ocr.f_score(words, given[1]))

    def rapid(rapidocr, given):
        return [_rapid_words(rapidocr, path) for path in given[0]]

    return Case(
        f"Reading {count} ICDAR 2003 photographs",
        load,
        _with_peers(
            lambda jc, given: list(map(jc.ocr.read, given[0])),
            {"psm 11, its best confidence cut": peer} if size == "cpu" else {},
            rapid if size == "cpu" else None,
        ),
        "F-score",
        lambda given, words: ocr.f_score(words, given[1]),
    )


def one(width, size):
    if size != "cpu":
        return None
    from jaxclassic import ocr

    def load():
        path = data.outside("ocr", "icdar2003", "ryoungt_05.08.2002_aPICT0023.jpg")
        return ocr.open_image(path).resize((width, width * 3 // 4))

    entries = _with_peers(
        lambda jc, image: jc.ocr.read(image),
        {"psm 11": lambda subprocess, image: _tesseract(subprocess, [image], 11)[0]},
    )
    title = f"Reading one photograph of {width**2 * 3 / 4e6:.0f} megapixels"
    return Case(title, load, entries, "words", lambda _, words: len(words))


CASES = {
    "ocr-iiit5k": functools.partial(crops, "iiit5k", "IIIT5K"),
    "ocr-icdar-crops": functools.partial(crops, "icdar2003", "ICDAR 2003"),
    "ocr-photographs": whole,
    "ocr-1mp": functools.partial(one, 1156),
    "ocr-12mp": functools.partial(one, 4000),
}
