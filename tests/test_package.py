import doctest
import importlib
import operator
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxclassic as jc
from docs import make_reference
from jaxclassic.__main__ import main

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if ">>>" in page.read_text()
]


def test_importing_loads_no_extra_starts_no_backend_and_changes_no_setting():
    script = """
import sys, jax, optax
before = dict(jax.config.values)
import jaxclassic
assert "jaxclassic.linear" not in sys.modules and "linear" in dir(jaxclassic)
from jaxclassic import *
assert jax.config.values == before
assert not {"matplotlib", "sklearn", "PIL", "pandas"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


@pytest.mark.parametrize(
    ("extra", "module", "use"),
    [
        ("plot", "matplotlib.pyplot", lambda: jc.plot.cost_history({})),
        ("ocr", "PIL.Image", lambda: jc.ocr.read("sign.png")),
        ("sklearn", "sklearn", lambda: importlib.reload(sys.modules["jaxclassic.sklearn"])),
    ],
)
def test_a_missing_extra_is_named(extra, module, use, monkeypatch):
    assert jc.sklearn.Ridge
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=re.escape(f'".[{extra}]"')):
        use()


def test_the_demo_prints_results(capsys):
    main()
    assert "sizes [62, 50, 38]" in capsys.readouterr().out


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text().replace("```", "\n")
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples).failed == 0


def test_the_reference_is_that_of_the_docstrings():
    written = {page.name: page.read_text("utf-8") for page in make_reference.FOLDER.iterdir()}
    assert written == make_reference.pages(), "Run `make reference`."


def test_the_manual_links_to_files_and_the_course_table_names_functions():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        links = re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8"))
        assert [link for link in links if not (page.parent / link).exists()] == []
    names = re.findall(r"`([\w.]+)`", (ROOT / "docs" / "course.md").read_text("utf-8"))
    assert len(names) > 40
    assert all(callable(operator.attrgetter(name)(jc)) for name in names)
