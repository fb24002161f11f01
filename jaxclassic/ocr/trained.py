"""The trained parts of the pipeline, and their file."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxclassic._base.errors import StorageError
from jaxclassic._base.storage import load, save
from jaxclassic.ocr.confidence import Calibration
from jaxclassic.ocr.language import LanguageModel
from jaxclassic.ocr.networks import DETECTOR, READER, Weights

SHIPPED = Path(__file__).with_name("weights.safetensors")


class Trained(NamedTuple):
    detector: Weights
    reader: Weights
    language: LanguageModel
    calibration: Calibration | None = None  # a file from version 0.3.0 has none

    def write(self, path: str | os.PathLike[str]) -> None:
        """The weights are stored in half precision, which changes no score that matters."""
        halved = jax.tree.map(lambda leaf: np.asarray(leaf, np.float16), self[:2])
        table = (self.language.keys, self.language.costs)
        parts = {"detector": halved[0], "reader": halved[1], "language": table}
        save(path, parts | ({"calibration": tuple(self.calibration)} if self.calibration else {}))

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "Trained":
        parts = load(path)
        calibration = parts.pop("calibration", None) if isinstance(parts, dict) else None
        sizes = {"detector": len(DETECTOR), "reader": len(READER), "language": 2}
        if not isinstance(parts, dict) or {k: len(v) for k, v in parts.items()} != sizes:
            raise StorageError(f"{path} was not written by `python -m jaxclassic.ocr.train`.")
        networks = jax.tree.map(
            lambda leaf: leaf.astype(np.float32), (parts["detector"], parts["reader"])
        )
        detector, reader = jax.device_put(networks)
        language = LanguageModel(*parts["language"])
        return Trained(detector, reader, language, calibration and Calibration(*calibration))


@functools.cache
def shipped() -> Trained:
    return Trained.read(SHIPPED)
