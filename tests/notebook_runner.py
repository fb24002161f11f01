"""Runs notebooks. As a program, it writes their new outputs back."""

import base64
import io
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


def run(path):
    notebook = nbformat.read(path, 4)
    client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
    return client.execute(cwd=path.parent)


def shrunk(notebook):
    """With a palette for each picture, which takes a third of the room."""
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if "image/png" in output.get("data", {}):
            picture = Image.open(io.BytesIO(base64.b64decode(output.data["image/png"])))
            picture.convert("RGB").quantize(128).save(file := io.BytesIO(), "png", optimize=True)
            output.data["image/png"] = base64.b64encode(file.getvalue()).decode()
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        nbformat.write(shrunk(run(path)), path)
