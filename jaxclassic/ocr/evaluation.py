"""Measuring the pipeline against the truth, as a whole and stage by stage."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxclassic import diagnose
from jaxclassic.ocr.alphabet import SPACE, decode
from jaxclassic.ocr.characters import Splits
from jaxclassic.ocr.images import ImageLike, open_image
from jaxclassic.ocr.lines import Line, cut_out
from jaxclassic.ocr.pipeline import MIN_CONFIDENCE, Pipeline
from jaxclassic.ocr.regions import Region
from jaxclassic.ocr.search import plain
from jaxclassic.ocr.synthesis import Scene
from jaxclassic.ocr.windows import overlaps
from jaxclassic.ocr.words import Word, chosen

if TYPE_CHECKING:
    from PIL.Image import Image


class Truth(NamedTuple):
    """A word that is known to be in an image.

    Attributes:
        text: what it says.
        region: where it is.
        splits: the x of each character's edges, of shape (characters + 1,), or None if unknown.

    Example:
        >>> import jaxclassic as jc
        >>> truth = jc.ocr.Truth("Exit", jc.ocr.Region.of_box((10, 30, 60, 50)))
        >>> [int(edge) for edge in truth.box]
        [10, 30, 60, 50]
    """

    text: str
    region: Region
    splits: Sequence[float] | None = None

    @property
    def box(self) -> tuple[float, float, float, float]:
        """The word's box in the image, as (x0, y0, x1, y1)."""
        return self.region.box


def truths_of(scene: Scene) -> list[Truth]:
    """List the words of a generated scene, to measure a reading against.

    Args:
        scene: the result of `synthesis.scene`.

    Returns:
        A `Truth` for each word, with its splits.

    Example:
        >>> import jaxclassic as jc
        >>> from matplotlib.font_manager import findfont
        >>> materials = jc.ocr.synthesis.gather(findfont("DejaVu Sans"), ["exit"], n_textures=1)
        >>> truths = jc.ocr.truths_of(jc.ocr.synthesis.scene(0, materials))
        >>> {len(truth.splits) - len(truth.text) for truth in truths}
        {1}
    """
    codes, boxes, to_image = jax.device_get(scene[1:])
    truths = []
    for line, inks in zip(codes, boxes, strict=True):
        for is_space, group in itertools.groupby(enumerate(line), lambda pair: pair[1] == SPACE):
            indices = [index for index, _ in group]
            if not is_space:
                ink = inks[indices]
                top, bottom = ink[:, 1].min(), ink[:, 3].max()
                u = np.r_[ink[0, 0], (ink[1:, 0] + ink[:-1, 2]) / 2, ink[-1, 2]]
                x, y = to_image @ np.stack([u, 0 * u + (top + bottom) / 2, 0 * u + 1])
                half = to_image[1, 1] * (bottom - top) / 2
                truths.append(Truth(decode(line[indices]), Region(x, y - half, y + half), x))
    return truths


def f_score(
    found: Sequence[Sequence[Word | Truth]], truths: Sequence[Sequence[Word | Truth]]
) -> float:
    """Score the words of several images. A match overlaps by half, and reads the same.

    Case and punctuation are ignored, and so are words that have nothing else.

    Args:
        found: the words that were read in each image.
        truths: the words that are in each.

    Returns:
        The harmonic mean of precision and recall, or 1 if there are no words at all.

    Example:
        >>> import jaxclassic as jc
        >>> truths = [jc.ocr.Truth("Exit", jc.ocr.Region.of_box((10, 30, 60, 50)))]
        >>> found = [jc.ocr.Word("EXIT", (11, 30, 60, 51), 1), jc.ocr.Word("7", (0, 0, 9, 9), 1)]
        >>> round(jc.ocr.f_score([found], [truths]), 2)
        0.67
    """
    matches = total = 0
    for pair in zip(found, truths, strict=True):
        words, real = ([word for word in own if plain(word.text)] for own in pair)
        total += len(words) + len(real)
        matches += sum(matched(words, real))
    return 2 * matches / total if total else 1.0


def matched(words: Sequence[Word | Truth], truths: Sequence[Word | Truth]) -> list[bool]:
    """Whether each word matches a truth that no earlier one does."""
    waiting, right = list(truths), []
    for word in words:
        same = (i for i, truth in enumerate(waiting) if plain(truth.text) == plain(word.text))
        match = next((i for i in same if overlaps(word.box, waiting[i].box)[0, 0] >= 0.5), None)
        right.append(match is not None)
        if match is not None:
            del waiting[match]
    return right


def ceiling_analysis(
    images: Sequence[ImageLike],
    truths: Sequence[Sequence[Truth]],
    pipeline: Pipeline | None = None,
    min_confidence: float = MIN_CONFIDENCE,
) -> diagnose.Ceiling:
    """Find the F-score with each stage in turn made perfect, as far as the truth goes.

    Args:
        images: paths, Pillow images or arrays.
        truths: the words in each. Segmentation is measured only if all have their `splits`.
        pipeline: the one to measure, in place of the one that ships.
        min_confidence: as for `read`.

    Returns:
        The score as it is, and after each stage is replaced by the truth.

    Raises:
        InputError: if an image is damaged, is not an image, or needs a plug-in.
        SizeError: if one has over 100 megapixels.

    Example:
        >>> import jaxclassic as jc
        >>> from PIL import Image, ImageDraw
        >>> sign = Image.new("RGB", (400, 100), "navy")
        >>> ImageDraw.Draw(sign).text((30, 25), "Platform 9", "white", font_size=48)
        >>> boxes = {"Platform": (30, 35, 215, 72), "9": (225, 35, 255, 72)}
        >>> truths = [jc.ocr.Truth(text, jc.ocr.Region.of_box(box)) for text, box in boxes.items()]
        >>> ceiling = jc.ocr.ceiling_analysis([sign], [truths])
        >>> list(ceiling.gains), float(ceiling.scores[-1])
        (['detection', 'recognition'], 1.0)
    """
    pictures, own = list(map(open_image, images)), pipeline or Pipeline()

    def cut(regions: Sequence[Sequence[Region]]) -> list[list[Line]]:
        pairs = zip(pictures, regions, strict=True)
        return [[cut_out(picture, region) for region in each] for picture, each in pairs]

    def detect(pictures: Sequence["Image"]) -> list[list[Line]]:
        """The regions that `read` would read, each the way up that it would try."""
        readings = own.readings(pictures, list(map(own.detect, pictures)))
        return cut([[reading.region for reading in each] for each in readings])

    def read(split: Sequence[tuple[list[Line], list[Splits]]]) -> list[list[Word]]:
        pairs = zip(pictures, split, strict=True)
        return [chosen(own.words(*lines), min_confidence, image.size) for image, lines in pairs]

    stages = {
        "detection": detect,
        "segmentation": lambda found: [(lines, own.segment(lines)) for lines in found],
        "recognition": read,
    }
    lines = cut([[truth.region for truth in words] for words in truths])
    perfect: dict[str, object] = {"detection": lines, "recognition": truths}
    if all(truth.splits is not None for words in truths for truth in words):
        perfect["segmentation"] = [
            (each, list(map(_true_splits, each, words)))
            for each, words in zip(lines, truths, strict=True)
        ]
    return diagnose.ceiling_analysis(
        stages, pictures, perfect, lambda words: f_score(words, truths)
    )


def _true_splits(line: Line, truth: Truth) -> Splits:
    return Splits.certain((np.asarray(truth.splits) - line.left) / (line.right - line.left))
