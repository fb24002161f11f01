"""Gathers the site's sources in the repository's layout, so that relative links work in both."""

from pathlib import Path

import gallery
import reference
from sphinx.application import Sphinx

ROOT = Path(__file__).parents[2]


def gather(app: Sphinx, config: object) -> None:
    """Write the sources that have changed, and remove those that are gone."""
    wanted = {Path(app.srcdir, name): content for name, content in _sources().items()}
    for path in Path(app.srcdir).rglob("*"):
        if path.is_file() and path not in wanted:
            path.unlink()
    for path, content in wanted.items():
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def _sources() -> dict[str, bytes]:
    notebooks = list(ROOT.glob("notebooks/*.ipynb"))
    copied = [ROOT / "CHANGELOG.md", *filter(Path.is_file, ROOT.glob("docs/*")), *notebooks]
    generated = {
        "index.md": _read("README.md") + "\n" + _read("docs/site/contents.md"),
        "docs/gallery.md": gallery.as_cards(_read("docs/gallery.md")),
        "docs/reference.md": _read("docs/reference.md") + reference.table_of_modules(),
        **{f"docs/reference/{name}.rst": page for name, page in reference.pages().items()},
    }
    return {
        **{path.relative_to(ROOT).as_posix(): path.read_bytes() for path in copied},
        **{name: text.encode() for name, text in generated.items()},
        **{f"docs/thumbnails/{path.stem}.png": gallery.thumbnail(path) for path in notebooks},
    }


def _read(name: str) -> str:
    return (ROOT / name).read_text("utf-8")
