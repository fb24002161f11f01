from pathlib import Path

import jax
import matplotlib
import numpy as np
import pytest

import jaxclassic as jc
from benchmarks import photographs
from jaxclassic import ocr
from jaxclassic.ocr import synthesis
from jaxclassic.ocr.alphabet import decode
from jaxclassic.ocr.search import plain
from jaxclassic.ocr.train import course, lessons
from jaxclassic.ocr.train.__main__ import main
from jaxclassic.ocr.trained import SHIPPED
from tests.helpers import close, f32, rng

FONTS = [
    Path(matplotlib.get_data_path(), "fonts", "ttf", f"DejaVu{name}.ttf")
    for name in ("Sans", "Serif-Bold")
]
WORDS = [
    "open",
    "closed",
    "bakery",
    "station",
    "exit",
    "platform",
    "sale",
    "today",
    "library",
    "parking",
    "garden",
    "street",
]
KEYS = jax.random.split(jax.random.key(0), 24)


@pytest.fixture(scope="module")
def materials():
    return synthesis.gather(FONTS, WORDS, n_words=500, n_textures=6)


@pytest.mark.parametrize("name", ["affine", "elastic", "blur", "noise", "lighting"])
@pytest.mark.interface
def test_a_distortion_depends_on_its_key_and_does_nothing_at_strength_0(name):
    distort, image = getattr(synthesis, name), f32(np.kron(rng().random((4, 6)), np.ones((8, 8))))
    copies = np.asarray(jax.vmap(distort, (0, None))(KEYS, image))
    close(copies[3], distort(KEYS[3], image), atol=1e-5)
    assert 1e-3 < copies.std(0).mean() < 0.3
    close(distort(0, image, *[0.0] * (4 if name == "affine" else 1)), image, atol=1e-5)
    with pytest.raises(jc.InputError, match="grey"):
        distort(0, np.zeros((8, 8, 3)))


@pytest.mark.interface
def test_sounds_are_mixed_at_the_given_ratio():
    sound, crowd = np.int16(3000 * np.sin(np.arange(4000))), np.int16(rng().normal(0, 9000, 900))
    ratios = np.array([-5.0, 0, 30])
    mixed = jax.vmap(synthesis.add_background, (0, None, None, 0))(KEYS[:3], sound, crowd, ratios)
    added = np.asarray(mixed) - sound
    close(10 * np.log10(np.mean(sound**2.0) / np.mean(added**2, 1)), ratios, atol=1e-3)


@pytest.mark.interface
def test_rendered_text_says_what_its_label_does(materials):
    crops = jax.device_get(jax.vmap(synthesis.words, (0, None))(KEYS, materials))
    crops = [synthesis.Crop(*parts) for parts in zip(*crops, strict=True)]
    right = [plain(ocr.read_word(c.image[:, : c.width]).text) == plain(c.text) for c in crops]
    assert np.mean(right) > 0.6
    assert all((np.diff(crop.splits[: crop.length + 1]) > 0).all() for crop in crops)
    image, code = synthesis.character(1, materials)
    assert (image.shape, len(decode([code]))) == ((32, 32), 1)


def test_the_ceiling_of_generated_scenes_rises_to_1(materials):
    scenes = [synthesis.scene(key, materials, heights=(7, 20)) for key in KEYS[:10]]
    ceiling = ocr.ceiling_analysis([s.image for s in scenes], list(map(ocr.truths_of, scenes)))
    assert ceiling.stages == ("detection", "segmentation", "recognition")
    assert 0.4 < ceiling.scores[0] < ceiling.scores[2] < ceiling.scores[3] == 1


def test_confidence_is_the_share_of_generated_words_that_are_right(materials):
    scenes = [synthesis.scene(key, materials, heights=(7, 20)) for key in KEYS[:24]]
    table = photographs.reliability_on_photographs(
        [scene.image for scene in scenes], list(map(ocr.truths_of, scenes))
    )
    assert table[0, 2] < 0.3 < 0.9 < table[-1, 2]
    assert photographs.calibration_error(table) < 0.1


def test_the_command_fits_a_calibration_to_networks_that_it_keeps(tmp_path):
    (words := tmp_path / "words.txt").write_text("\n".join(WORDS))
    options = [tmp_path, "--words", words, "--effort", 0.03, "--calibrate", SHIPPED, "--fonts"]
    main(list(map(str, [*options, *FONTS])))
    found, before = (jc.load(path) for path in (tmp_path / "weights.safetensors", SHIPPED))
    (fitted, _), (other, _) = found.pop("calibration"), before.pop("calibration")
    jax.tree.map(np.testing.assert_array_equal, found, before)
    assert np.count_nonzero(fitted - other) == len(other)
    assert fitted[0] + fitted[1] > 0  # clearer characters are likelier to be right


def test_training_resumes_to_the_same_weights(tmp_path, monkeypatch, capsys):
    def train(folder, effort="1"):
        main(
            [
                str(tmp_path / folder),
                "--words",
                str(words),
                "--effort",
                effort,
                "--fonts",
                *map(str, FONTS),
            ]
        )

    def save(path, contents):
        jc.save(path, contents)
        if path.stem == "reader" and contents[1] == 2:
            raise KeyboardInterrupt

    (words := tmp_path / "words.txt").write_text("\n".join(WORDS))
    for name, lesson in lessons.LESSONS.items():
        monkeypatch.setitem(lessons.LESSONS, name, lesson._replace(batch_size=2, steps=400))
    monkeypatch.setattr(course, "_STEPS_PER_CHECKPOINT", 2)
    train("whole", "0.01")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(course, "save", save)
        train("cut", "0.01")
    train("cut", "0.01")
    found, expected = (
        jc.load(tmp_path / name / "weights.safetensors") for name in ("cut", "whole")
    )
    jax.tree.map(np.testing.assert_array_equal, found, expected)
    untrained = ocr.Pipeline.from_weights(tmp_path / "cut" / "weights.safetensors")
    assert untrained.read_word(rng().random((32, 99))).confidence < 0.1
    with pytest.raises(SystemExit):
        train("cut", "0.005")
    assert "other settings" in capsys.readouterr().err
