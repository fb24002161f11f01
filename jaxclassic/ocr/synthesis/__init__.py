"""Artificial data: text rendered from fonts, distortions of images, and noise mixed into sound.

Each takes a key first, and works under `jit` and `vmap`. Make sure that a model has low bias
before making more data for it.
"""

from jaxclassic.ocr.synthesis.crops import Crop, character, words
from jaxclassic.ocr.synthesis.distortions import (
    add_background,
    affine,
    blur,
    elastic,
    lighting,
    noise,
)
from jaxclassic.ocr.synthesis.materials import Materials, gather
from jaxclassic.ocr.synthesis.scenes import Scene, scene

__all__ = [
    "Crop",
    "Materials",
    "Scene",
    "add_background",
    "affine",
    "blur",
    "character",
    "elastic",
    "gather",
    "lighting",
    "noise",
    "scene",
    "words",
]
