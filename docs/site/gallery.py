"""The gallery: the list of notebooks becomes a grid of cards, each with one of its pictures."""

import base64
import io
import json
import re
from pathlib import Path

from PIL import Image, ImageOps

_ENTRY = re.compile(r"^- \[(.+?)\]\(\.\./notebooks/(\w+)\.ipynb\): (.+(?:\n  .+)*)\n", re.M)
_THUMBNAIL_SIZE = (560, 320)


def as_cards(page: str) -> str:
    """The gallery's Markdown, with a card in place of each entry of its list."""
    entries = _ENTRY.findall(page)
    cards = [
        f":::{{grid-item-card}} {title}\n:img-top: thumbnails/{name}.png\n"
        f":link: ../notebooks/{name}\n:link-type: doc\n\n{text[0].upper()}{text[1:]}\n:::"
        for title, name, text in entries
    ]
    grid = ["::::{grid} 1 2 2 3", ":gutter: 3", "", *cards, "::::"]
    contents = ["```{toctree}", ":hidden:", *(f"../notebooks/{e[1]}" for e in entries), "```"]
    return "\n".join([_ENTRY.sub("", page), *grid, "", *contents, ""])


def thumbnail(notebook: Path) -> bytes:
    """The stored picture whose shape is nearest to a card's, as a PNG."""
    pictures = [
        Image.open(io.BytesIO(base64.b64decode("".join(output["data"]["image/png"]))))
        for cell in json.loads(notebook.read_text("utf-8"))["cells"]
        for output in cell.get("outputs", [])
        if "image/png" in output.get("data", {})
    ]
    width, height = _THUMBNAIL_SIZE
    picture = min(
        pictures, key=lambda picture: abs(picture.width / picture.height - width / height)
    )
    file = io.BytesIO()
    ImageOps.pad(picture.convert("RGB"), _THUMBNAIL_SIZE, color="white").save(file, "png")
    return file.getvalue()
