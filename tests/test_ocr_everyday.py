"""Ordinary images that are not dark, level text on one opaque page."""

import json
import pickle
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

import jaxclassic as jc
from jaxclassic import ocr
from jaxclassic.ocr.__main__ import main

RECEIPT = ["TOTAL 96.80", "Order 1968", "SUM 86.00 NO 6106"]


def written(lines, size=48, ink="black", board="white", mode="RGB", shape=(620, 300)):
    image = Image.new(mode, shape, board)
    for row, line in enumerate(lines):
        ImageDraw.Draw(image).text((30, 25 + 1.8 * size * row), line, ink, font_size=size)
    return image


def texts(image):
    return [word.text for word in ocr.read(image)]


@pytest.mark.parametrize("size", [20, 64])
@pytest.mark.parametrize(
    ("ink", "board"),
    [((220, 40, 40), (40, 130, 60)), ((60, 110, 255), (130, 120, 0)), ((128,) * 3, (190, 80, 215))],
)
def test_text_that_differs_only_in_colour_is_read(ink, board, size):
    sign = written(["Garden centre"], size, ink, board)
    assert np.ptp(np.asarray(sign.convert("L"))) <= 8
    ImageDraw.Draw(sign).text((30, 200), "Closed", "white", font_size=40)
    assert texts(sign) == ["Garden", "centre", "Closed"]


@pytest.mark.parametrize("shape", ["gold", "white", "black", "grey"])
@pytest.mark.parametrize("inks", [("black",) * 2, ("white",) * 2, ("black", "white")])
def test_text_on_transparency_is_read_beside_a_shape_of_any_shade(inks, shape):
    logo = Image.new("RGBA", (600, 260))
    pen = ImageDraw.Draw(logo)
    pen.ellipse((20, 20, 240, 240), shape)
    pen.text((300, 50), "Garden", inks[0], font_size=44)
    pen.text((300, 140), "centre", inks[1], font_size=44)
    assert texts(logo) == ["Garden", "centre"]


def test_masks_of_0_and_1_are_read(tmp_path):
    mask = np.uint8(np.asarray(written(["Gate B12 closed"]).convert("L")) > 128)
    Image.fromarray(mask).save(tmp_path / "mask.png")
    as_alpha = np.dstack([0 * mask] * 3 + [1 - mask])
    for image in (mask, 1 - mask, mask > 0, np.dstack([mask] * 3), as_alpha, tmp_path / "mask.png"):
        assert texts(image) == ["Gate", "B12", "closed"]


@pytest.mark.parametrize("size", [18, 52])
@pytest.mark.parametrize("angle", [90, 180, 270])
def test_a_turned_page_is_read_upright_with_boxes_in_the_image_as_given(angle, size):
    page = written(RECEIPT, size).rotate(angle, expand=True)
    words = ocr.read(page)
    assert [word.text for word in words] == " ".join(RECEIPT).split()
    assert {word.angle for word in words} == {angle}
    assert [len(line) for line in ocr.in_lines(words)] == [2, 2, 4]
    first = written(["TOTAL"], size, "white", "black").rotate(angle, expand=True).getbbox()
    assert ocr.overlaps(words[0].box, first)[0, 0] > 0.6


@pytest.mark.parametrize("size", [18, 40])
def test_vertical_labels_are_read_beside_level_text(size):
    chart = Image.new("RGB", (800, 500), "white")
    ImageDraw.Draw(chart).text((300, 430), "Time in days since opening", "black", font_size=size)
    ImageDraw.Draw(chart).line([(110, 20), (110, 410), (690, 410)], "black", 2)
    for text, angle, x in (("Total sales", 90, 0), ("Share of cost", 270, 700)):
        chart.paste(written([text], size, shape=(340, 100)).rotate(angle, expand=True), (x, 40))
    lines = ocr.in_lines(ocr.read(chart))
    assert {(" ".join(word.text for word in line), line[0].angle) for line in lines} == {
        ("Time in days since opening", 0),
        ("Total sales", 90),
        ("Share of cost", 270),
    }


def test_upright_text_that_also_reads_upside_down_stays_upright():
    lines = ["6106 NO 9889", "MOW pod 1961"]
    assert texts(written(lines)) == " ".join(lines).split()


def test_numbers_alone_are_turned_upright():
    assert texts(written(["96.80 1968", "417"]).rotate(180)) == ["96.80", "1968", "417"]


def test_short_level_words_are_kept_beside_a_longer_vertical_label():
    chart = written(["40", "25"], 30, shape=(300, 420))
    chart.paste(written(["Average price"], 36, shape=(400, 90)).rotate(90, expand=True), (200, 0))
    assert texts(chart) == ["Average", "price", "40", "25"]


@pytest.fixture
def scan(tmp_path):
    pages = [written(["Garden"]), written([]), written(["Monday"], shape=(300, 120)).rotate(180)]
    pages[0].save(tmp_path / "scan.tif", save_all=True, append_images=pages[1:])
    return tmp_path / "scan.tif"


def test_every_page_of_a_tiff_is_read(scan, tmp_path, capsys):
    words = ocr.read(scan)
    assert [(word.text, word.page) for word in words] == [("Garden", 0), ("Monday", 2)]
    assert ocr.draw(scan, words, page=2).size == ocr.open_image(scan, 2).size == (300, 120)
    with pytest.raises(jc.InputError, match="no page 3"):
        ocr.open_image(scan, 3)
    assert main([str(scan), "--json", "--draw", str(tmp_path / "out")]) == 0
    assert [word["page"] for word in json.loads(capsys.readouterr().out)["words"]] == [0, 2]
    assert len(list((tmp_path / "out").iterdir())) == 3


def test_a_pillow_image_is_read_at_its_frame_and_says_that_there_are_more(scan):
    with Image.open(scan) as image:
        with pytest.warns(jc.JaxClassicWarning, match="Only the first"):
            assert texts(image) == ["Garden"]
        image.seek(2)
        assert [(word.text, word.page) for word in ocr.read(image)] == [("Monday", 2)]


def test_a_word_unpacks_as_three_fields_and_keeps_its_page():
    word = ocr.Word("Exit", (0, 0, 9, 9), 0.5, page=2, angle=90)
    assert tuple(word) == ("Exit", (0, 0, 9, 9), 0.5)
    assert word._replace(text="In").page == 2
    assert pickle.loads(pickle.dumps(word)) == word != word._replace(page=1)
    assert len({word, word._replace(), word._replace(page=1)}) == 2


@pytest.mark.parametrize(
    ("header", "remedy"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC.*pillow-heif"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL.*pillow-jxl-plugin"),
        (b"%PDF-1.7\n", "PDF.*Render"),
        (b'<?xml version="1.0"?>\n<svg width="9">', "SVG.*Render"),
    ],
)
def test_a_format_that_needs_a_plug_in_is_named(header, remedy, tmp_path):
    (path := tmp_path / "photo").write_bytes(header + bytes(64))
    with pytest.raises(jc.InputError, match=remedy) as raised:
        ocr.read(path)
    assert "damaged" not in str(raised.value)


@pytest.mark.parametrize("kind", ["image", "symbolic link", "hard link", "lexicon"])
def test_the_command_never_overwrites_an_input(kind, tmp_path, capsys):
    image, target, other = (tmp_path / name for name in ("s.png", "s.png.words.png", "other.png"))
    for path in (image, target if kind == "image" else other):
        Image.new("L", (50, 50), 255).save(path)
    if kind == "lexicon":
        target.write_text("exit")
    elif kind != "image":
        (target.symlink_to if kind == "symbolic link" else target.hardlink_to)(other)
    inputs = {"image": [target], "lexicon": ["--lexicon", target]}.get(kind, [other])
    before = target.read_bytes()
    assert main(list(map(str, [image, *inputs, "--draw", tmp_path]))) == 1
    assert target.read_bytes() == before
    assert "is an input" in capsys.readouterr().err


@pytest.mark.parametrize("terminal", [False, True])
def test_the_command_batches_images_past_damaged_ones(
    terminal, scan, tmp_path, capsys, monkeypatch
):
    paths = [tmp_path / name for name in ("a.png", "text.png", "cut.tiff", "b.png")]
    written(["Gate 25"]).save(paths[0])
    paths[1].write_text("not an image")
    paths[2].write_bytes(scan.read_bytes()[:-100])
    written(["Gate 35"]).save(paths[3])
    batches, readings = [], ocr.Pipeline.readings
    monkeypatch.setattr(ocr.Pipeline, "readings", lambda *a: batches.append(a) or readings(*a))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    assert main(list(map(str, paths))) == 1
    out, err = capsys.readouterr()
    assert out.splitlines() == [f"==> {paths[0]} <==", "Gate 25", f"==> {paths[3]} <==", "Gate 35"]
    assert "text.png is damaged" in err and "cut.tiff is damaged" in err
    assert ("/4 [" in err) == terminal
    assert len(batches) == 1


def test_many_images_are_read_as_each_is_alone(scan, capsys):
    images = [scan, *(written([f"Gate {n}5"], shape=(240 + 9 * n, 99)) for n in range(2, 10))]
    found = ocr.read_many(images)
    assert "9/9" in capsys.readouterr().err
    assert [own[1].text for own in found] == ["Monday", *(f"{n}5" for n in range(2, 10))]
    for own, alone in zip(found, map(ocr.read, images), strict=True):
        assert [(w.text, w.box, w.page) for w in own] == [(w.text, w.box, w.page) for w in alone]
    assert ocr.read_many(iter([]), progress=False) == []
    assert not capsys.readouterr().err
    with pytest.raises(jc.InputError, match="For one image"):
        ocr.read_many(scan)
    with pytest.raises(jc.InputError, match="read_many"):
        ocr.read([scan, scan])


@pytest.mark.parametrize("size", [26, 40])
def test_the_narrow_spaces_of_print_part_its_words(size):
    lines = ["fox jumps over a lazy dog", "Time in days"]
    page = Image.new("L", (14 * size, 5 * size), "white")
    ImageDraw.Draw(page).text((10, 10), "\n".join(lines), "black", font_size=size, spacing=size)
    assert texts(page) == " ".join(lines).split()
