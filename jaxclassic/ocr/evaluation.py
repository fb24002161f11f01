"""Measuring the pipeline against the truth, as a whole and stage by stage."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclassic import diagnose
from jaxclassic.ocr.alphabet import SPACE, decode
from jaxclassic.ocr.characters import Splits
from jaxclassic.ocr.detection import Region
from jaxclassic.ocr.images import open_image
from jaxclassic.ocr.lines import Line, cut_out
from jaxclassic.ocr.pipeline import MIN_CONFIDENCE, Pipeline, chosen
from jaxclassic.ocr.search import plain
from jaxclassic.ocr.synthesis import Scene
from jaxclassic.ocr.windows import overlaps


class Truth(NamedTuple):
    """A word that is in an image. `splits`, if known, is the x of each character's edges."""

    text: str
    region: Region
    splits: Sequence[float] | None = None

    @property
    def box(self) -> tuple[float, float, float, float]:
        return self.region.box


def truths_of(scene: Scene) -> list[Truth]:
    """The words of a generated scene."""
    codes, boxes, to_image = jax.device_get(scene[1:])
    truths = []
    for line, inks in zip(codes, boxes, strict=True):
        for is_space, group in itertools.groupby(enumerate(line), lambda pair: pair[1] == SPACE):
            places = [place for place, _ in group]
            if not is_space:
                ink = inks[places]
                top, bottom = ink[:, 1].min(), ink[:, 3].max()
                u = np.r_[ink[0, 0], (ink[1:, 0] + ink[:-1, 2]) / 2, ink[-1, 2]]
                x, y = to_image @ np.stack([u, 0 * u + (top + bottom) / 2, 0 * u + 1])
                half = to_image[1, 1] * (bottom - top) / 2
                truths.append(Truth(decode(line[places]), Region(x, y - half, y + half), x))
    return truths


def f_score(found: Sequence[Sequence[Any]], truths: Sequence[Sequence[Any]]) -> float:
    """Over several images' words. A match overlaps by half, and reads the same.

    Case and punctuation are ignored, and so are words that have nothing else.
    """
    matches = total = 0
    for pair in zip(found, truths, strict=True):
        words, waiting = ([word for word in own if plain(word.text)] for own in pair)
        total += len(words) + len(waiting)
        for word in words:
            same = (i for i, truth in enumerate(waiting) if plain(truth.text) == plain(word.text))
            match = next((i for i in same if overlaps(word.box, waiting[i].box)[0, 0] >= 0.5), None)
            if match is not None:
                matches += 1
                del waiting[match]
    return 2 * matches / total if total else 1.0


def ceiling_analysis(
    images: Sequence[Any],
    truths: Sequence[Sequence[Truth]],
    pipeline: Pipeline | None = None,
    min_confidence: float = MIN_CONFIDENCE,
) -> diagnose.Ceiling:
    """The F-score with each stage in turn made perfect, as far as the truth goes."""
    images, own = list(map(open_image, images)), pipeline or Pipeline()

    def cut(regions: Any) -> list[list[Line]]:
        return [
            [cut_out(image, r) for r in each] for image, each in zip(images, regions, strict=True)
        ]

    def read(split: Any) -> Any:
        pairs = zip(images, split, strict=True)
        return [chosen(own.words(*lines), min_confidence, image.size) for image, lines in pairs]

    stages = {
        "detection": lambda images: cut(map(own.detect, images)),
        "segmentation": lambda found: [(lines, own.segment(lines)) for lines in found],
        "recognition": read,
    }
    lines = cut([[truth.region for truth in words] for words in truths])
    perfect: dict[str, Any] = {"detection": lines, "recognition": truths}
    if all(truth.splits is not None for words in truths for truth in words):
        perfect["segmentation"] = [
            (each, list(map(_true_splits, each, words)))
            for each, words in zip(lines, truths, strict=True)
        ]
    return diagnose.ceiling_analysis(stages, images, perfect, lambda words: f_score(words, truths))


def _true_splits(line: Line, truth: Truth) -> Splits:
    return Splits.certain((np.asarray(truth.splits) - line.left) / (line.right - line.left))
