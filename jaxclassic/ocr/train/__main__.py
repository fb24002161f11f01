"""Train Photo OCR from fonts and a word list. Run it again to go on from where it stopped."""

import argparse
from pathlib import Path

from jaxclassic._base.errors import JaxClassicError
from jaxclassic.ocr.language import LanguageModel
from jaxclassic.ocr.synthesis import Materials
from jaxclassic.ocr.synthesis.corpus import read_words
from jaxclassic.ocr.train.calibration import calibrated
from jaxclassic.ocr.train.course import prepared, taught
from jaxclassic.ocr.train.lessons import LESSONS
from jaxclassic.ocr.trained import Trained

_TEXTURES = 500


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m jaxclassic.ocr.train", description=__doc__)
    parser.add_argument("folder", type=Path, help="for checkpoints, and weights.safetensors")
    parser.add_argument(
        "--fonts",
        type=Path,
        nargs="+",
        default=[Path("/usr/share/fonts")],
        help="font files, or folders of them",
    )
    parser.add_argument(
        "--words",
        type=Path,
        default=Path("/usr/share/dict/scowl"),
        help="a folder of SCOWL's lists, or a file of words",
    )
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the steps")
    parser.add_argument(
        "--calibrate",
        type=Path,
        metavar="WEIGHTS",
        help="keep this file's networks and language model, and fit only the confidence",
    )
    options = parser.parse_args(arguments)
    if not 0 < options.effort < 1e4:
        parser.error("--effort must be above 0 and below 10,000")
    try:
        words = read_words(options.words)
        options.folder.mkdir(parents=True, exist_ok=True)
        size = max(4, round(_TEXTURES * min(1, options.effort)))
        materials = prepared(options.folder, options.fonts, words, size)
        if options.calibrate:
            trained = Trained.read(options.calibrate)
        else:
            trained = _trained(options.folder, materials, words, options.effort)
        path = options.folder / "weights.safetensors"
        calibrated(trained, materials, min(1, options.effort)).write(path)
    except (JaxClassicError, OSError, ImportError) as error:
        parser.exit(1, f"{error}\n")
    print(f"Wrote {path}")


def _trained(folder: Path, materials: Materials, words: dict[str, float], effort: float) -> Trained:
    weights = {
        name: taught(
            lesson._replace(steps=max(1, round(effort * lesson.steps))),
            materials,
            folder / f"{name}.safetensors",
        )
        for name, lesson in LESSONS.items()
    }
    return Trained(weights["detector"], weights["reader"], LanguageModel.fit(words))


if __name__ == "__main__":
    main()
