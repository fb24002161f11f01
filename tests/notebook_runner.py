"""Runs notebooks. As a program, it writes their new outputs back."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


def run(path):
    notebook = nbformat.read(path, 4)
    client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
    return client.execute(cwd=path.parent)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        nbformat.write(run(path), path)
