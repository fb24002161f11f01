"""Distortions as functions of a key, for `jit` and `vmap`. Distort only as real data is distorted.

Images are grey, from 0 to 1.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclassic._backend.stages import compiled
from jaxclassic._base import random
from jaxclassic._base.errors import InputError
from jaxclassic._data import settings
from jaxclassic.ocr.synthesis.dice import Dice

Image = Float[Array, "height width"]


@compiled()
def affine(
    key: settings.Key,
    image: Image,
    rotation: settings.Scalar = 0.2,
    shear: settings.Scalar = 0.3,
    zoom: settings.Scalar = 0.15,
    shift: settings.Scalar = 2.0,
) -> Image:
    """Rotate, shear, zoom and shift an image, each by a random amount up to a limit.

    Args:
        key: an integer or a JAX key.
        image: a grey image, with floats from 0 to 1.
        rotation: the largest rotation, in radians.
        shear: the largest slant, as a slope.
        zoom: the largest logarithm of the change in size.
        shift: the largest shift along each axis, in pixels.

    Returns:
        A new image of the same shape.

    Raises:
        InputError: if the image is not a matrix of floats.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> bar = np.pad(np.ones((4, 16)), ((14, 14), (8, 8)))
        >>> moved = jc.ocr.synthesis.affine(0, bar, rotation=0.0, shear=0.0, zoom=0.0)
        >>> round(float(moved.sum())), np.allclose(moved, bar)
        (64, False)
    """
    dice, (y, x) = Dice(settings.random_key(key), 5), from_centre(_grey(image).shape)
    angle, slant, gain = (limit * dice.uniform(-1, 1) for limit in (rotation, shear, zoom))
    cos, sin = jnp.exp(gain) * jnp.cos(angle), jnp.exp(gain) * jnp.sin(angle)
    down, across = shift * dice.uniform(-1, 1, (2,)) + jnp.array(image.shape) / 2
    return sample(image, sin * x + cos * y + down, cos * x + (slant - sin) * y + across)


@compiled("spacing")
def elastic(
    key: settings.Key, image: Image, strength: settings.Scalar = 1.5, spacing: int = 10
) -> Image:
    """Warp an image by moving the points of a grid at random, and the rest smoothly with them.

    Args:
        key: an integer or a JAX key.
        image: a grey image, with floats from 0 to 1.
        strength: the furthest that a point moves, in pixels.
        spacing: the pixels between the grid's points.

    Returns:
        A new image of the same shape.

    Raises:
        InputError: if the image is not a matrix of floats.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> bar = np.pad(np.ones((4, 16)), ((14, 14), (8, 8)))
        >>> jc.ocr.synthesis.elastic(0, bar, strength=2.0).shape
        (32, 32)
    """
    (height, width), keys = _grey(image).shape, jax.random.split(settings.random_key(key))
    down, across = (strength * smooth_field(k, (height, width), spacing) for k in keys)
    y, x = from_centre((height, width))
    return sample(image, y + height / 2 + down, x + width / 2 + across)


@compiled()
def blur(key: settings.Key, image: Image, sigma: settings.Scalar = 1.5) -> Image:
    """Blur an image with a Gaussian of random width, which differs along the two axes.

    Args:
        key: an integer or a JAX key.
        image: a grey image, with floats from 0 to 1.
        sigma: the largest standard deviation, in pixels.

    Returns:
        A new image of the same shape.

    Raises:
        InputError: if the image is not a matrix of floats.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> bar = np.pad(np.ones((4, 16)), ((14, 14), (8, 8)))
        >>> round(float(jc.ocr.synthesis.blur(0, bar).sum()))
        64
    """
    dice = Dice(settings.random_key(key), 3)
    down, across = sigma * dice.uniform() * dice.uniform(0.6, 1, (2,))
    height, width = _grey(image).shape
    return _gaussian(height, height, 1, down) @ image @ _gaussian(width, width, 1, across).T


@compiled()
def noise(key: settings.Key, image: Image, sigma: settings.Scalar = 0.1) -> Image:
    """Add independent noise to each pixel, and clip the result to the range from 0 to 1.

    Args:
        key: an integer or a JAX key.
        image: a grey image, with floats from 0 to 1.
        sigma: the largest standard deviation. Each call draws its own below it.

    Returns:
        A new image of the same shape.

    Raises:
        InputError: if the image is not a matrix of floats.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> noisy = jc.ocr.synthesis.noise(0, np.full((32, 32), 0.5), sigma=0.1)
        >>> 0 < float(noisy.std()) < 0.1
        True
    """
    draws = random.uniform(settings.random_key(key), jnp.arange(2 * _grey(image).size + 1))
    deviates = (draws[1 : image.size + 1] - draws[image.size + 1 :]).reshape(image.shape)
    return jnp.clip(image + sigma * draws[0] * 6**0.5 * deviates, 0, 1)


@compiled()
def lighting(key: settings.Key, image: Image, strength: settings.Scalar = 0.5) -> Image:
    """Darken an image by uneven light, and by the soft edge of a shadow.

    Args:
        key: an integer or a JAX key.
        image: a grey image, with floats from 0 to 1.
        strength: the largest share by which each of the two darkens a pixel.

    Returns:
        A new image of the same shape.

    Raises:
        InputError: if the image is not a matrix of floats.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> lit = jc.ocr.synthesis.lighting(0, np.ones((32, 32)), strength=0.5)
        >>> 0.25 <= float(lit.min()) < 1
        True
    """
    first, second = jax.random.split(settings.random_key(key))
    dice, (y, x) = Dice(first, 5), from_centre(_grey(image).shape)
    glow = (1 + smooth_field(second, image.shape, max(image.shape) // 3 + 1)) / 2
    angle, offset = dice.uniform(0, 2 * jnp.pi), max(image.shape) * dice.uniform(-0.5, 0.5)
    shadow = jnp.clip((jnp.cos(angle) * x + jnp.sin(angle) * y - offset) / dice.factor(1, 40), 0, 1)
    return (
        image
        * (1 - strength * dice.uniform() * glow)
        * (1 - strength * dice.uniform() ** 4 * shadow)
    )


@compiled()
def add_background(
    key: settings.Key,
    sound: Float[Array, " n"],
    background: Float[Array, " m"],
    snr_db: settings.Scalar,
) -> Float[Array, " n"]:
    """Mix a random stretch of background noise into a sound.

    Args:
        key: an integer or a JAX key.
        sound: the samples of one channel.
        background: the samples of the noise, which is looped if it is too short.
        snr_db: the signal-to-noise ratio, in decibels.

    Returns:
        The mixed samples. A silent stretch cannot be scaled to any ratio, and gives NaN.

    Raises:
        InputError: if either sound is empty, or is not a vector.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> tone, crowd = np.sin(np.arange(8000.0)), np.random.default_rng(0).normal(size=3000)
        >>> mixed = jc.ocr.synthesis.add_background(0, tone, crowd, 20.0)
        >>> print(f"{np.mean(tone**2) / np.mean((mixed - tone) ** 2):.0f}")
        100
    """
    if sound.ndim != 1 or background.ndim != 1 or not (sound.size and background.size):
        raise InputError(
            f"Each sound must be one channel of samples; these have shapes {sound.shape} and "
            f"{background.shape}. Use jax.vmap for several."
        )
    start = jax.random.randint(settings.random_key(key), (), 0, len(background))
    stretch = background[(start + jnp.arange(len(sound))) % len(background)].astype(float)
    gain = jnp.linalg.norm(sound.astype(float)) / jnp.linalg.norm(stretch) * 10 ** (-snr_db / 20)
    return sound + gain * stretch


def from_centre(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Each pixel's y, as a column, and x, as a row."""
    y, x = (jnp.arange(side) + 0.5 - side / 2 for side in shape)
    return y[:, None], x[None]


def sample(image: Array, y: Array, x: Array) -> Array:
    """The image between its pixels, whose centres are at 0.5, 1.5, ... Its edges go on for ever."""
    height, width = image.shape
    y, x = jnp.clip(y - 0.5, 0, height - 1), jnp.clip(x - 0.5, 0, width - 1)
    top, left = (
        jnp.clip(v.astype(jnp.int32), 0, max(n - 2, 0)) for v, n in ((y, height), (x, width))
    )
    flat, down, across = image.ravel(), y - top, x - left

    def along(row: Array) -> Array:
        a, b = (flat.at[row * width + left + i].get(mode="clip").astype(float) for i in (0, 1))
        return a + across * (b - a)

    upper = along(top)
    return upper + down * (along(top + 1) - upper)


def smooth_field(key: Array, shape: tuple[int, ...], spacing: int) -> Array:
    """Random values between -1 and 1 that change over about `spacing` pixels."""
    rows, columns = (-(-side // spacing) + 1 for side in shape)
    knots = 2 * random.uniform(key, jnp.arange(rows * columns)).reshape(rows, columns) - 1
    down, across = (
        _gaussian(n, k, spacing, spacing / 2) for n, k in zip(shape, knots.shape, strict=True)
    )
    return down @ knots @ across.T


def _gaussian(outputs: int, inputs: int, spacing: int, sigma: settings.Scalar) -> Array:
    distance = jnp.arange(outputs)[:, None] - spacing * jnp.arange(inputs)[None]
    exponent = jnp.square(distance / jnp.maximum(sigma, 1e-3)) / 2
    weights = jnp.where(exponent < 20, jnp.exp(-exponent), 0)  # denormal numbers are slow
    return weights / weights.sum(1, keepdims=True)


def _grey(image: Image) -> Image:
    if image.ndim != 2 or not jnp.issubdtype(image.dtype, jnp.floating):
        raise InputError(
            f"The image must be grey, with floats from 0 to 1, but is {image.dtype} of shape "
            f"{image.shape}. Use jax.vmap for a batch, or for colours."
        )
    return image
