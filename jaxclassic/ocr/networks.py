"""The two sliding-window classifiers. Run as convolutions, overlapping windows share their work."""

import itertools
import math
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._base.inputs import AnyArray
from jaxclassic.ocr.alphabet import NOTHING

STRIDE = 4  # pixels between windows, for both
LINE_HEIGHT = 32
TEXT_HEIGHT = 20  # the height of the words that the detector finds best

Weights = list[tuple[Float[Array, "inputs outputs"], Float[Array, " outputs"]]]


class Layer(NamedTuple):
    """Fold neighbouring cells into one, then convolve. One that keeps its shape is residual."""

    outputs: int
    kernel: tuple[int, int] = (3, 3)
    fold: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)


# Its outputs, for each of 2 x 2 windows: text or not, the offset to the word's middle, its height.
DETECTOR = (
    Layer(16, (2, 2), (2, 2)),
    Layer(32, (1, 1), (2, 2)),
    Layer(32),
    Layer(64, (1, 3), (2, 2)),
    Layer(64),
    Layer(64, dilation=(2, 2)),
    Layer(64, (1, 3), dilation=(1, 3)),
    Layer(64),
    Layer(12, (1, 1)),
)
# Its outputs: each symbol, nothing, and a split in each half of the stride.
READER = (
    Layer(32, (3, 3), (2, 2)),
    Layer(64, (1, 1), (2, 2)),
    Layer(64),
    Layer(96, (1, 3), (2, 1)),
    Layer(96),
    Layer(224, (1, 1), (4, 1)),
    Layer(224, (1, 3)),
    Layer(224, (1, 3), dilation=(1, 2)),
    Layer(224, (1, 3), dilation=(1, 4)),
    Layer(224, (1, 3)),
    Layer(NOTHING + 3, (1, 1)),
)


def random_weights(key: Array, layers: tuple[Layer, ...]) -> Weights:
    """He's scaling, and less for the layers that add to their input."""
    weights, channels = [], 1
    for layer, own in zip(layers, jax.random.split(key, len(layers)), strict=True):
        inputs = channels * math.prod(layer.kernel + layer.fold)
        gain = 0.3 if _is_residual(layer, channels) or layer is layers[-1] else 1
        matrix = gain * (2 / inputs) ** 0.5 * jax.random.normal(own, (inputs, layer.outputs))
        weights.append((matrix, jnp.zeros(layer.outputs)))
        channels = layer.outputs
    return weights


def detector_outputs(
    weights: Weights, images: Float[Array, "n h w"], training: bool = False
) -> Float[Array, "n h/4 w/4 3"]:
    """The logit of text, the offset down to the word's middle, and the log of its height."""
    out = _run(DETECTOR, weights, _local_contrast(images, _precision(training)), None, training)
    n, rows, columns, _ = out.shape
    unfolded = out.reshape(n, rows, columns, 2, 2, 3).swapaxes(2, 3)
    return unfolded.reshape(n, 2 * rows, 2 * columns, 3)


def reader_outputs(
    weights: Weights, strips: Float[Array, "n 32 w"], used: Array, training: bool = False
) -> tuple[Float[Array, "n w/4 classes"], Float[Array, "n w/2"]]:
    """The logits of each class and of a split. Windows that are not `used` are as a strip's end."""
    out = _run(READER, weights, strips, used, training)[:, 0]
    return out[..., :-2], out[..., -2:].reshape(len(out), -1)


def standardized(xp: ModuleType, strips: AnyArray, widths: AnyArray) -> Any:
    """Each strip's first columns at mean 0 and deviation about 1, and then zeros."""
    inside = (xp.arange(strips.shape[2])[None] < widths[:, None])[:, None]
    centred = xp.where(inside, strips - strips.mean((1, 2), where=inside, keepdims=True), 0)
    return centred / (xp.sqrt(xp.square(centred).mean((1, 2), where=inside, keepdims=True)) + 0.01)


def _local_contrast(images: Array, precision: str) -> Array:
    """Each pixel against its surroundings, so that dim text is as plain as bright."""

    def nearby(values: Array) -> Array:
        down, across = (_averaging(side) for side in values.shape[1:])
        coarse = jnp.einsum("ih,nhw,jw->nij", down[0], values, across[0], precision=precision)
        return jnp.einsum("hi,nij,wj->nhw", down[1], coarse, across[1], precision=precision)

    centred = images - nearby(images)
    return centred / (jnp.sqrt(nearby(jnp.square(centred))) + 0.02)


def _averaging(side: int) -> tuple[Array, Array]:
    """From the pixels to knots 16 apart, and back."""
    distance = jnp.arange(0, side + 1, 16)[:, None] - jnp.arange(side)[None] - 0.5
    tent = jnp.maximum(1 - jnp.abs(distance) / 24, 0)
    return tent / tent.sum(1, keepdims=True), (tent / tent.sum(0, keepdims=True)).T


def _precision(training: bool) -> str:
    """The noise of training's batches is far above that of TF32."""
    return "high" if training else "highest"


def _run(
    layers: tuple[Layer, ...], weights: Weights, images: Array, used: Array | None, training: bool
) -> Array:
    values, convolve = images[..., None], _by_patches if training else _by_convolution
    for layer, (matrix, bias) in zip(layers, weights, strict=True):
        out = convolve(values, matrix, layer, _precision(training)) + bias[None, None, None]
        if layer is layers[-1]:
            break
        values = jax.nn.relu(out + values if _is_residual(layer, values.shape[-1]) else out)
        if used is not None:
            values *= jnp.repeat(used, values.shape[2] // used.shape[1], 1)[:, None, :, None]
    return out


def _is_residual(layer: Layer, channels: int) -> bool:
    return layer.outputs == channels and layer.fold == (1, 1)


def _by_convolution(values: Array, matrix: Array, layer: Layer, precision: str) -> Array:
    """A fold and a convolution are one strided convolution. No layer both folds and dilates."""
    taps = matrix.reshape(*layer.kernel, *layer.fold, -1, layer.outputs).swapaxes(1, 2)
    kernel = taps.reshape(layer.kernel[0] * layer.fold[0], -1, *taps.shape[-2:])
    padding = [(n * a, n * b) for n, (a, b) in zip(layer.fold, _padding(layer), strict=True)]
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        values, kernel, layer.fold, padding, None, layer.dilation, layout, precision=precision
    )


def _by_patches(values: Array, matrix: Array, layer: Layer, precision: str) -> Array:
    """The same as one matrix product, which on a CPU runs slower, but has the faster gradient."""
    patches = _patches(_folded(values, *layer.fold), layer)
    flat = jnp.matmul(patches.reshape(-1, len(matrix)), matrix, precision=precision)
    return flat.reshape(*patches.shape[:3], -1)


def _padding(layer: Layer) -> list[tuple[int, int]]:
    spans = [(size - 1) * gap for size, gap in zip(layer.kernel, layer.dilation, strict=True)]
    return [(span // 2, span - span // 2) for span in spans]


def _folded(values: Array, down: int, across: int) -> Array:
    n, height, width, _ = values.shape
    cells = values.reshape(n, height // down, down, width // across, -1).swapaxes(2, 3)
    return cells.reshape(n, height // down, width // across, -1)


def _patches(values: Array, layer: Layer) -> Array:
    (_, height, width, _), (down, across) = values.shape, layer.dilation
    padded = jnp.pad(values, ((0, 0), *_padding(layer), (0, 0)))
    taps = itertools.product(*map(range, layer.kernel))
    shifted = [padded[:, down * y :, across * x :][:, :height, :width] for y, x in taps]
    return jnp.concatenate(shifted, -1)
