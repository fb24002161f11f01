"""What each network is taught: a batch made from a key, and the cost on it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxclassic.ocr import networks, synthesis
from jaxclassic.ocr.alphabet import NOTHING, SPACE
from jaxclassic.ocr.networks import STRIDE, TEXT_HEIGHT, Layer, Weights
from jaxclassic.ocr.synthesis import Crop, Materials, Scene

_PATCH = (96, 192)


class Lesson(NamedTuple):
    layers: tuple[Layer, ...]
    example: Callable[[Array, Materials], Any]
    cost: Callable[[Weights, Any], Array]
    batch_size: int
    steps: int


def _reading_example(key: Array, materials: Materials) -> Crop:
    """Some have no text, so that the reader's confidence can reject a false detection."""
    key, kind = jax.random.split(key)
    draw = jax.random.uniform(kind)
    few = jnp.maximum(40 * draw - 2, 1).astype(int)  # lone characters, and up to four
    most = jnp.where(draw < 0.05, 0, jnp.where(draw < 0.17, few, 1000))
    return synthesis.words(key, materials, 128, most)  # type: ignore[arg-type]


def _reading_cost(weights: Weights, crops: Crop) -> Array:
    n_windows, slots = crops.image.shape[2] // STRIDE, jnp.arange(crops.codes.shape[1] + 1)[None]
    used = STRIDE * jnp.arange(n_windows)[None] < crops.width[:, None]
    strips = networks.standardized(jnp, crops.image, crops.width)
    logits, split_logits = networks.reader_outputs(weights, strips, used, training=True)
    present = slots[:, :-1] < crops.length[:, None]
    sequence = optax.ctc_loss(logits, 1.0 - used, crops.codes, 1.0 - present, blank_id=NOTHING)

    # CTC alone may name a character anywhere near it. The search needs it between its splits.
    middles = (crops.splits[:, 1:] + crops.splits[:, :-1]) / 2
    x = STRIDE * (jnp.arange(n_windows) + 0.5)[None, :, None]
    distance = jnp.where(present[:, None], jnp.abs(x - middles[:, None]), 1e3)
    nearest = jnp.take_along_axis(crops.codes, distance.argmin(2), 1)
    closeness = jnp.clip(1.5 - distance.min(2) / (STRIDE / 2), 0, 1)
    log_p = jax.nn.log_softmax(logits)
    named, blank = (jax.nn.one_hot(nearest, NOTHING + 1) * log_p).sum(2), log_p[..., NOTHING]
    either = jnp.where(closeness == 1, named, jnp.logaddexp(named, blank))
    placed = -(jnp.where(closeness == 0, blank, either) * used).sum(1)

    x = (jnp.arange(2 * n_windows) + 0.5)[None, :, None] * STRIDE / 2
    real = (slots <= crops.length[:, None]) & (crops.length[:, None] > 0)
    distance = jnp.where(real[:, None], jnp.abs(x - crops.splits[:, None]), 1e3).min(2)
    split = optax.sigmoid_binary_cross_entropy(split_logits, jnp.clip(1.5 - distance / 2, 0, 1))
    split = (split * jnp.repeat(used, 2, 1)).sum(1)
    # A crop with more characters than windows has no alignment, and a cost without meaning.
    return (jnp.where(sequence < 1e3, sequence, 0) + 0.3 * placed + 0.3 * split).mean()


def _detection_targets(scene: Scene) -> tuple[Array, Array, Array]:
    """For each window: whether it is on a word's middle band, the way to that, and the height."""
    turn, shift = scene.to_image[:, :2], scene.to_image[:, 2]
    y, x = (STRIDE * (jnp.arange(side // STRIDE) + 0.5) for side in scene.image.shape)
    x, y = x[None, :, None] - shift[0], y[:, None, None] - shift[1]
    (a, b), (c, d) = turn
    u, v = (d * x - b * y) / (a * d - b * c), (a * y - c * x) / (a * d - b * c)
    x0, y0, x1, y1 = scene.word_boxes().reshape(1, 1, -1, 4).transpose(3, 0, 1, 2)
    height, way = jnp.maximum(y1 - y0, 12), (y0 + y1) / 2 - v
    on_word = (scene.codes != SPACE).reshape(1, 1, -1) & (u > x0) & (u < x1)
    on_band = on_word & (jnp.abs(way) < 0.26 * height)
    count = jnp.maximum(on_band.sum(2), 1)
    way, height = (d * jnp.where(on_band, part, 0).sum(2) / count for part in (way, height))
    return on_band.any(2), way, jnp.maximum(height, 1)


def _detection_cost(weights: Weights, scenes: Scene) -> Array:
    text, way, height = jax.vmap(_detection_targets)(scenes)
    out = networks.detector_outputs(weights, scenes.image, training=True)
    size = jnp.log(height / TEXT_HEIGHT)
    # Words of other sizes are for other levels of the pyramid, and need not be found here.
    wanted = text * jnp.clip((0.9 - jnp.abs(size)) / 0.3, 0, 1)
    found = optax.sigmoid_binary_cross_entropy(out[..., 0], 1.0 * text)
    errors = jnp.abs(out[..., 1] - way / 8) * 8 / jnp.maximum(height, 10) + jnp.abs(
        out[..., 2] - size
    )
    return 10 * (jnp.where(text, 1.5 * wanted, 1) * found + 2 * text * errors).mean()


_scene = functools.partial(synthesis.scene, shape=_PATCH, heights=(8, 42), whole=False)

LESSONS = {
    "reader": Lesson(networks.READER, _reading_example, _reading_cost, 64, 17_000),
    "detector": Lesson(networks.DETECTOR, _scene, _detection_cost, 16, 7000),
}
