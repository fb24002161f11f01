"""Backgrounds with what is mistaken for text: edges, railings, bricks, windows and leaves."""

from typing import TYPE_CHECKING

import numpy as np
import scipy.ndimage
from jaxtyping import Float, UInt8

from jaxclassic._base.errors import import_extra

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

SIDE = 256


def make_textures(count: int, seed: int = 0) -> UInt8[np.ndarray, "count side side"]:
    """Square grey pictures with no text in them."""
    rng = np.random.default_rng(seed)
    return np.stack([_texture(rng) for _ in range(count)])


def _texture(rng: np.random.Generator) -> UInt8[np.ndarray, "side side"]:
    images = import_extra("PIL.Image", "ocr")
    canvas = images.new("L", (2 * SIDE, 2 * SIDE), int(rng.integers(256)))
    pen = import_extra("PIL.ImageDraw", "ocr").Draw(canvas)
    for _ in range(rng.integers(1, 5)):
        (_leaves, _leaves, _lattice, _lattice, _bars, _twigs)[rng.integers(6)](rng, pen)
    turn = rng.normal(0, 4) if rng.random() < 0.7 else rng.uniform(0, 180)
    turned = canvas.rotate(turn, images.Resampling.BILINEAR)
    margin = SIDE // 3
    view = turned.resize((SIDE, SIDE), box=(margin, margin, 2 * SIDE - margin, 2 * SIDE - margin))
    picture = np.asarray(view, np.float32) * (rng.random() < 0.9)
    picture += rng.uniform(0, 7) ** 2 * _clouds(rng)
    picture = scipy.ndimage.gaussian_filter(picture, rng.exponential(0.5))
    return (255 * (picture - picture.min()) / (np.ptp(picture) + 1e-3)).astype(np.uint8)


def _clouds(rng: np.random.Generator) -> Float[np.ndarray, "side side"]:
    """Noise whose power falls with frequency, as stone's and wood's does."""
    across, down = np.fft.rfftfreq(SIDE)[None], np.fft.fftfreq(SIDE)[:, None]
    frequency = np.hypot(across * np.exp(rng.normal(0, 0.8)), down) + 0.01
    spectrum = np.fft.rfft2(rng.normal(size=(SIDE, SIDE))) * frequency ** -rng.uniform(0.5, 2)
    clouds = np.fft.irfft2(spectrum)
    return clouds / clouds.std()


def _leaves(rng: np.random.Generator, pen: "ImageDraw") -> None:
    """Shapes of all sizes that hide each other: the dead leaves model of natural images."""
    least, count, boxy = 2 ** rng.uniform(1, 4.5), int(2 ** rng.uniform(3, 11)), rng.random() < 0.4
    sizes = (
        least * rng.uniform(0.002, 1, (count, 1)) ** -0.5 * np.exp(rng.normal(0, 0.6, (count, 2)))
    )
    for place, size in zip(rng.uniform(0, 2 * SIDE, (count, 2)), sizes, strict=True):
        tone, kind = int(rng.integers(256)), rng.random()
        if boxy or kind < 0.4:
            (pen.rectangle if boxy else pen.ellipse)([*(place - size), *(place + size)], tone)
        else:
            pen.polygon((place + size * rng.normal(size=(4, 2))).ravel().tolist(), tone)


def _lattice(rng: np.random.Generator, pen: "ImageDraw") -> None:
    pitch = 2 ** rng.uniform(2.5, 6, 2)
    size, stagger = pitch * rng.uniform(0.2, 0.95, 2), rng.choice([0, 0.5])
    corner = rng.uniform(0, SIDE, 2)
    counts = (rng.uniform(0.1, 1.5, 2) * SIDE // pitch + 1).astype(int)
    tone, spread, line = rng.integers(256), rng.exponential(20), int(rng.integers(0, 4))
    shape, frame = pen.rectangle if rng.random() < 0.8 else pen.ellipse, int(rng.integers(256))
    for column, row in np.ndindex(*counts):
        place = corner + pitch * np.array([column + stagger * (row % 2), row])
        shade = int(np.clip(rng.normal(tone, spread), 0, 255))
        shape([*place, *(place + size)], shade, frame, line)


def _bars(rng: np.random.Generator, pen: "ImageDraw") -> None:
    top, x = rng.uniform(0, 1.5 * SIDE), rng.uniform(0, SIDE)
    bottom, pitch = top + 2 ** rng.uniform(4, 9), 2 ** rng.uniform(2, 5)
    uneven, lean, tone = rng.uniform(0, 0.6), rng.normal(0, 4), int(rng.integers(256))
    order = 1 if rng.random() < 0.65 else -1
    for _ in range(rng.integers(2, 60)):
        step = pitch * np.exp(rng.normal(0, uneven))
        ends = [(x, top)[::order], (x + lean, bottom)[::order]]
        pen.line(ends, tone, max(1, int(step * rng.uniform(0.3, 0.5))))
        x += step


def _twigs(rng: np.random.Generator, pen: "ImageDraw") -> None:
    tone, bend = int(rng.integers(256)), rng.uniform(0, 0.7)
    for _ in range(int(2 ** rng.uniform(1, 7))):
        heading = rng.uniform(0, 7) + np.cumsum(rng.normal(0, bend, rng.integers(2, 25)))
        steps = rng.uniform(4, 20) * np.c_[np.cos(heading), np.sin(heading)]
        points = rng.uniform(0, 2 * SIDE, 2) + np.cumsum(steps, 0)
        pen.line(points.ravel().tolist(), tone, int(1 + rng.exponential(2)))
