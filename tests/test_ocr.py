import json
import struct
import zlib

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

import jaxclassic as jc
from benchmarks import photographs
from jaxclassic import ocr
from jaxclassic.ocr import networks
from jaxclassic.ocr.__main__ import main
from jaxclassic.ocr.trained import SHIPPED, shipped
from tests.helpers import close, compilations, outside, rng

# Pillow's own face, which is not among those that the weights were trained on.
LINES = {(40, 30): "Fresh BREAD $3.50", (70, 110): "Zyxt Kowalczyk 40172"}
WORDS = " ".join(LINES.values()).split()


def sign(ink="black", board="white", mode="RGB"):
    image = Image.new(mode, (560, 200), board)
    for corner, text in LINES.items():
        ImageDraw.Draw(image).text(corner, text, ink, font_size=40)
    return image


def texts(image, **options):
    return [word.text for word in ocr.read(image, **options)]


def test_words_numbers_and_names_are_read_in_order_with_their_boxes():
    words = ocr.read(sign())
    assert [word.text for word in words] == WORDS
    box = ImageDraw.Draw(sign()).textbbox((40, 30), "Fresh", font_size=40)
    assert ocr.overlaps(words[0].box, box)[0, 0] > 0.75
    assert all(0.5 <= word.confidence <= 1 for word in words)
    assert ocr.read_word(sign().crop(box)).text == "Fresh"
    assert texts(sign().rotate(8, Image.Resampling.BICUBIC, True, fillcolor="white")) == WORDS
    assert SHIPPED.stat().st_size <= 5_000_000


KINDS = {
    "light on dark": lambda: sign("white", "darkgreen"),
    "grey": lambda: sign(mode="L"),
    "palette": lambda: sign("red", "yellow").quantize(16),
    "black on transparent": lambda: sign("black", (0, 0, 0, 0), "RGBA"),
    "white on transparent": lambda: sign("white", (255, 255, 255, 0), "RGBA"),
    "16 bits": lambda: Image.fromarray(np.asarray(sign(mode="L")).astype(np.uint16) * 200 + 900),
    "CMYK": lambda: sign().convert("CMYK"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_picture_is_read_from_a_file(kind, tmp_path):
    KINDS[kind]().save(path := tmp_path / ("sign.tiff" if kind == "CMYK" else "sign.png"))
    assert texts(path) == WORDS


def test_arrays_of_any_range_are_read_and_not_changed():
    pixels = np.array(sign())
    for array in (pixels, pixels / 255, 1.0 * pixels, pixels[..., :1] * np.uint16(16)):
        before = array.copy()
        assert texts(array) == WORDS
        assert (array == before).all()


def test_exif_rotation_is_honoured_with_boxes_in_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    sign().rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    assert ocr.read(tmp_path / "turned.png") == ocr.read(sign())


def test_no_text_gives_no_words_and_new_sizes_compile_nothing():
    ocr.read(sign())
    with compilations() as seen:
        for shape in [(1, 1), (3, 900), (700, 15), (333, 517)]:
            assert ocr.read(np.full(shape, 0.5)) == ocr.read(rng().random(shape)) == []
        assert ocr.read_word(np.ones((30, 90))).text == ""
        assert texts(sign().resize((1900, 700))) == WORDS
    assert not seen


def test_a_lexicon_settles_a_doubtful_word_and_leaves_a_clear_one():
    assert texts(sign(), lexicon=["bread", "fresh", "Zest"]) == WORDS
    for text, listed in [("CHAIR", "hair"), ("CARS", "car"), ("1250", "125"), ("B12", "12")]:
        image = Image.new("L", (130, 44), "white")
        ImageDraw.Draw(image).text((5, 0), text, font_size=36)
        assert ocr.read_word(image, lexicon=[listed]).text == text
    image = Image.new("L", (100, 44), "white")
    ImageDraw.Draw(image).text((5, 0), "Iona", font_size=36)  # in this face, I is like l
    for listed in ("iona", "lona"):
        assert ocr.read_word(image, lexicon=[listed, "exit"]).text.lower() == listed


def test_a_stage_can_be_replaced_and_the_splits_enter_the_search():
    second_line = ocr.Pipeline(detect=lambda image: [ocr.Region.of_box((70, 117, 480, 157))])
    assert [word.text for word in second_line.read(sign())] == WORDS[3:]
    unsplit = ocr.Pipeline(segment=lambda lines: [ocr.Splits.certain([]) for _ in lines])
    assert unsplit.read(sign()) == []


def test_splits_are_scored_on_the_line_that_is_given():
    line, other = (
        ocr.cut_out(sign(), ocr.Region.of_box(box)._replace(score=0.99))
        for box in ((40, 37, 140, 70), (70, 117, 150, 157))
    )
    (splits,) = ocr.segment([line])
    found, expected = (ocr.recognize([other], [own])[0] for own in (splits, ocr.Splits(*splits)))
    close(found, expected)


def test_the_networks_give_in_use_what_they_gave_in_training():
    pixels = rng().random((2, 32, 64), np.float32)
    both = jax.jit(
        lambda detector, reader, training: (
            networks.detector_outputs(detector, pixels, training),
            *networks.reader_outputs(reader, pixels, np.ones((2, 16)), training),
        ),
        static_argnums=2,
    )
    for found, expected in zip(*(both(*shipped()[:2], own) for own in (False, True)), strict=True):
        close(found, expected, atol=1e-3)


def test_an_accelerators_batches_give_the_same_words():
    with jc.tuned_for("gpu"):
        found = ocr.read(sign())
    assert [word[:2] for word in found] == [word[:2] for word in ocr.read(sign())]


@pytest.mark.parametrize("angle", [-25, 25])
def test_a_steep_word_is_straightened(angle):
    word = Image.new("L", (260, 60))
    ImageDraw.Draw(word).text((5, 5), "MARKETS", "white", font_size=44)
    word = word.rotate(angle, Image.Resampling.BICUBIC, expand=True)
    assert ocr.read_word(ImageOps.expand(word.crop(word.getbbox()), 3)).text == "MARKETS"


def test_weights_without_a_calibration_still_load(tmp_path):
    shipped()._replace(calibration=None).write(tmp_path / "old.safetensors")
    assert ocr.Pipeline.from_weights(tmp_path / "old.safetensors").read(sign()) == ocr.read(sign())


def test_damaged_and_huge_files_are_refused_at_once(tmp_path):
    sign().save(path := tmp_path / "sign.png")
    whole = path.read_bytes()
    for contents in (b"", whole[: len(whole) // 2], b"not a picture"):
        path.write_bytes(contents)
        with pytest.raises(jc.InputError, match="sign.png is damaged"):
            ocr.read(path)
    for side in (10_500, 60_000):
        header = b"IHDR" + struct.pack(">II", side, side) + whole[24:29]
        path.write_bytes(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
        with pytest.raises(jc.SizeError, match="100 megapixels"):
            ocr.read(path)
    with pytest.raises(jc.InputError, match="channels last"):
        ocr.read(np.zeros((3, 50, 50)))


def test_the_command_prints_draws_and_goes_on_past_a_bad_file(tmp_path, capsys):
    sign().save(path := tmp_path / "sign.jpg")
    assert main([str(path)]) == 0
    assert capsys.readouterr().out.splitlines() == list(LINES.values())
    assert main([str(tmp_path / "missing.jpg"), str(path), "--json", "--draw", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert [word["text"] for word in json.loads(printed.out)["words"]] == WORDS
    assert "missing.jpg" in printed.err
    assert ocr.open_image(tmp_path / "sign.jpg.words.png").size == sign().size


def test_the_sliding_window_finds_figures_of_several_sizes():
    figure = np.zeros((82, 36), np.float32)
    figure[4:18, 12:24] = figure[20:50, 5:31] = figure[50:80, 8:15] = figure[50:80, 21:28] = 1
    scene, truth = Image.new("L", (320, 220)), [(30, 40, 66, 122), (180, 50, 242, 192)]
    for x0, y0, x1, y1 in truth:
        scene.paste(Image.fromarray(255 * figure).resize((x1 - x0, y1 - y0)).convert("L"), (x0, y0))
    found = ocr.sliding_window(
        scene, lambda patches: -np.square(patches - figure).mean((1, 2)), threshold=-0.17
    )
    assert len(found.boxes) == 2
    assert (ocr.overlaps(truth, found.boxes).max(1) > 0.75).all()


@given(st.integers(0, 1000), st.floats(0, 0.9))
def test_suppression_keeps_the_best_of_each_crowd(seed, most):
    corners, scores = rng(seed).uniform(0, 30, (25, 2)), rng(seed).random(25)
    boxes = np.c_[corners, corners + rng(seed + 1).uniform(5, 20, (25, 2))]
    kept = ocr.non_maximum_suppression(boxes, scores, most)
    beaten = (ocr.overlaps(boxes, boxes[kept]) > most) & (scores[:, None] < scores[kept])
    assert set(np.flatnonzero(~beaten.any(1))) == set(kept)


@pytest.mark.parametrize(("name", "target"), [("iiit5k", 0.89), ("icdar2003", 0.89)])
def test_real_crops_are_read(name, target):
    crops, truths = photographs.crops(outside("ocr", name))
    table = photographs.reliability_on_crops(crops, truths)
    assert np.average(table[:, 2], weights=table[:, 0]) >= target
    assert photographs.calibration_error(table) < 0.07


def test_real_photographs_are_read():
    paths, truths = photographs.whole(outside("ocr", "icdar2003"))
    assert ocr.f_score([ocr.read(path) for path in paths[::3]], truths[::3]) >= 0.75
