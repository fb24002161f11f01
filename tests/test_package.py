import doctest
import importlib
import inspect
import operator
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxclassic as jc
from docs.site import public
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
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(optionflags=flags).run(examples).failed == 0


def _section(docstring, title):
    found = re.search(rf"^{title}:\n((?:(?: .*)?\n)*)", docstring + "\n", re.M)
    return found[1] if found else ""


def _gaps_in_arguments(docstring, function):
    entries = re.findall(r"^    ([\w*][\w*,\s]*):", _section(docstring, "Args"), re.M)
    documented = set(re.findall(r"\w+", " ".join(entries)))
    parameters = inspect.signature(function).parameters
    names = set(parameters) - {"self"}
    yield from (f"does not document {name}" for name in sorted(names - documented))
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        yield from (f"documents {name}, which it lacks" for name in sorted(documented - names))


def _gaps(thing, *, is_member):
    """What a docstring lacks. A property, or a method without arguments, may be one sentence."""
    # A method may inherit its docstring, but a class may not.
    docstring = inspect.getdoc(thing) if is_member or thing.__doc__ else None
    if not docstring or re.match(r"\w+\(\w+[:,)]", docstring):  # a dataclass writes its signature
        yield "has no docstring"
        return
    if inspect.isclass(thing):
        needs_example = public.is_constructed_by_users(thing)
        if needs_example and not public.is_estimator(thing):  # whose parameters are scikit-learn's
            yield from _gaps_in_arguments(docstring, thing)
    else:
        needs_example = not is_member
        signature = inspect.signature(thing) if callable(thing) else inspect.Signature()
        if needs_example or set(signature.parameters) - {"self"}:
            yield from _gaps_in_arguments(docstring, thing)
            has_result = signature.return_annotation not in (None, "None")
            if has_result and not _section(docstring, "(?:Returns|Yields)"):
                yield "does not say what it returns"
    if needs_example and ">>>" not in _section(docstring, "Example"):
        yield "has no example"


@pytest.mark.parametrize("module", public.modules(), ids=lambda module: module.__name__)
def test_public_docstrings_give_every_parameter_the_result_and_an_example(module):
    classes = public.classes(module)
    members = {
        f"{name}.{member}": value
        for name, kind in classes.items()
        for member, value in public.members(kind).items()
    }
    gaps = [
        f"{name} {gap}"
        for name, thing in (public.functions(module) | classes | members).items()
        for gap in _gaps(thing, is_member=name in members)
    ]
    assert module.__doc__
    assert not gaps, "\n".join(gaps)


def test_every_page_is_in_the_readme_and_every_notebook_in_the_gallery():
    readme, gallery = (
        (ROOT / name).read_text("utf-8") for name in ("README.md", "docs/gallery.md")
    )
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
    assert [file.name for file in ROOT.glob("notebooks/*.ipynb") if file.name not in gallery] == []


def test_the_manual_links_to_files_and_the_course_table_names_functions():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        links = re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8"))
        assert [link for link in links if not (page.parent / link).exists()] == []
    names = re.findall(r"`([\w.]+)`", (ROOT / "docs" / "course.md").read_text("utf-8"))
    assert len(names) > 40
    assert all(callable(operator.attrgetter(name)(jc)) for name in names)
