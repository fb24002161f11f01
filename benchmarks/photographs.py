"""Labelled photographs: a folder of images, with a truth.csv of file,x0,y0,x1,y1,text.

As a program, it prints the ceiling analysis of the pipeline on them and on generated scenes,
and how well `confidence` is calibrated on them.
"""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks import data
from jaxclassic import ocr
from jaxclassic.ocr.evaluation import matched
from jaxclassic.ocr.search import plain
from jaxclassic.ocr.synthesis.corpus import read_words


def whole(folder, labels="truth.csv"):
    """The images' paths, and the truths of each."""
    truths = defaultdict(list)
    with (folder / labels).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            box = [int(row[side]) for side in ("x0", "y0", "x1", "y1")]
            truths[row["file"]].append(ocr.Truth(row["text"], ocr.Region.of_box(box)))
    paths = sorted(path for path in folder.iterdir() if path.suffix != ".csv")
    return paths, [truths[path.name] for path in paths]


def crops(folder):
    """A picture of each word that has a letter or a digit, and its text."""
    pairs = [
        (image.crop(truth.box), truth.text)
        for path, truths in zip(*whole(folder), strict=True)
        for image in [ocr.open_image(path)]
        for truth in truths
        if plain(truth.text)
    ]
    return tuple(zip(*pairs, strict=True))


def words_right(truths, texts):
    return np.mean([plain(a) == plain(b) for a, b in zip(truths, texts, strict=True)])


def reliability(confidences, right):
    """In each band of confidence: how many words, their mean confidence, and the share right."""
    confidences, right = np.asarray(confidences), np.asarray(right)
    bands = np.digitize(confidences, [0.25, 0.5, 0.75, 0.9])
    inside = (bands == band for band in np.unique(bands))
    return np.array([(own.sum(), confidences[own].mean(), right[own].mean()) for own in inside])


def calibration_error(table):
    """The expected calibration error: the mean gap between confidence and accuracy."""
    return np.average(np.abs(table[:, 1] - table[:, 2]), weights=table[:, 0])


def reliability_on_photographs(paths, truths):
    found = ocr.read_many(paths, min_confidence=0, progress=False)
    right = [own for pair in zip(found, truths, strict=True) for own in matched(*pair)]
    return reliability([word.confidence for words in found for word in words], right)


def reliability_on_crops(pictures, texts):
    words = list(map(ocr.read_word, pictures))
    right = [plain(word.text) == plain(text) for word, text in zip(words, texts, strict=True)]
    return reliability([word.confidence for word in words], right)


def _with_splits(word, characters):
    boxes = np.array([character.box for character in characters])
    return [
        word._replace(splits=np.r_[boxes[0, 0], (boxes[1:, 0] + boxes[:-1, 2]) / 2, boxes[-1, 2]])
    ]


def main():
    import matplotlib

    fonts = Path(matplotlib.get_data_path(), "fonts", "ttf")
    words = read_words(Path("/usr/share/dict/scowl"))
    materials = ocr.synthesis.gather(
        [*fonts.glob("STIXGeneral*"), *fonts.glob("DejaVu*")], words, seed=1
    )
    scenes = [ocr.synthesis.scene(key, materials) for key in range(100)]
    print(
        "Generated scenes",
        ocr.ceiling_analysis([s.image for s in scenes], list(map(ocr.truths_of, scenes))),
    )
    print("ICDAR 2003", ocr.ceiling_analysis(*whole(data.outside("ocr", "icdar2003"))))
    folder = data.outside("ocr", "iiit5k")
    (paths, words), (_, characters) = whole(folder), whole(folder, "chars.csv")
    truths = [_with_splits(word, own) for (word,), own in zip(words, characters, strict=True)]
    cropped = ocr.Pipeline(detect=lambda image: [ocr.Region.of_box((0, 0, *image.size))])
    print("IIIT5K", ocr.ceiling_analysis(paths, truths, cropped, min_confidence=0))
    icdar = data.outside("ocr", "icdar2003")
    for name, table in {
        "ICDAR 2003 photographs": reliability_on_photographs(*whole(icdar)),
        "ICDAR 2003 crops": reliability_on_crops(*crops(icdar)),
        "IIIT5K crops": reliability_on_crops(*crops(folder)),
    }.items():
        print(f"{name}: calibration error {calibration_error(table):.3f}")
        for count, confidence, share in table:
            print(f"  {count:4.0f} words at confidence {confidence:.2f}: {share:.2f} right")


if __name__ == "__main__":
    main()
