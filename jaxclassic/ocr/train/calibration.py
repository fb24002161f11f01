"""Fitting the model of confidence: read generated text, and learn which readings were right."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
from tqdm import tqdm

from jaxclassic import logistic
from jaxclassic.ocr import synthesis
from jaxclassic.ocr.confidence import Calibration, Coefficients, Cues
from jaxclassic.ocr.evaluation import matched, truths_of
from jaxclassic.ocr.images import open_image
from jaxclassic.ocr.pipeline import Pipeline, pipeline_of
from jaxclassic.ocr.search import plain
from jaxclassic.ocr.synthesis import Materials
from jaxclassic.ocr.trained import Trained
from jaxclassic.ocr.words import chosen

_SCENES, _SCENES_FOR_CROPS, _CROPS_PER_SCENE = 400, 200, 6
_SHAPE = (256, 512)
_HEIGHTS = (7, 60)  # down to text that is too small to read
_L2 = 3.0
# The choice among rival readings needs some confidence before any is fitted: the recogniser's own.
_UNFITTED = np.eye(len(Cues._fields) + 1, dtype=np.float32)[Cues._fields.index("characters")]

_Example = tuple[Cues, bool]
_Reader = Callable[[Pipeline, jax.Array, Materials], Iterator[_Example]]


def calibrated(trained: Trained, materials: Materials, effort: float) -> Trained:
    """`trained` with a calibration, from pictures whose keys no lesson uses."""

    def fitted(read: _Reader, count: int, seed: int, so_far: Coefficients) -> Coefficients:
        pipeline = pipeline_of(trained._replace(calibration=Calibration(so_far, so_far)))
        keys = jax.random.split(jax.random.key(seed), max(1, round(effort * count)))
        with tqdm(keys, "calibration", mininterval=10) as bar:
            return _fitted([example for key in bar for example in read(pipeline, key, materials)])

    photographs = fitted(_in_scene, _SCENES, 2, _UNFITTED)
    crops = fitted(
        _in_crops, _SCENES_FOR_CROPS, 3, photographs
    )  # a crop's views vote by the first model
    return trained._replace(calibration=Calibration(photographs, crops))


def _in_scene(pipeline: Pipeline, key: jax.Array, materials: Materials) -> Iterator[_Example]:
    scene = synthesis.scene(key, materials, _SHAPE, _HEIGHTS)
    picture = open_image(scene.image)
    (readings,) = pipeline.readings([picture], [pipeline.detect(picture)])
    cues = {
        (word.text, word.confidence): own
        for reading in readings
        for word, own in zip(reading.words, reading.cues, strict=True)
    }
    words = chosen([word for reading in readings for word in reading.words], 0, picture.size)
    for word, right in zip(words, matched(words, truths_of(scene)), strict=True):
        yield cues[word.text, word.confidence], right


def _in_crops(pipeline: Pipeline, key: jax.Array, materials: Materials) -> Iterator[_Example]:
    """Single words, cut out by their boxes as a user would cut them."""
    scene = synthesis.scene(key, materials, _SHAPE, _HEIGHTS)
    picture = open_image(scene.image)
    for truth in truths_of(scene)[:_CROPS_PER_SCENE]:
        x0, y0, x1, y1 = truth.box
        word, cues = pipeline.crop_reading(picture.crop((x0 - 2, y0 - 2, x1 + 2, y1 + 2)))
        if cues:
            yield cues, plain(word.text) == plain(truth.text)


def _fitted(examples: list[_Example]) -> Coefficients:
    """Networks that are barely trained read nothing right, which leaves nothing to fit."""
    if len({right for _, right in examples}) < 2:
        return _UNFITTED
    cues, right = map(np.array, zip(*examples, strict=True))
    model = logistic.fit(cues, right, l2=_L2)
    return np.append(model.weights, model.bias).astype(np.float32)
