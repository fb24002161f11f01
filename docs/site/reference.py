"""The reference: a page for each public module, which autodoc fills from the docstrings."""

import inspect
from types import ModuleType

import public
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.nodes import make_refnode


def pages() -> dict[str, str]:
    """The reStructuredText of each page, by its module's name."""
    return {module.__name__: _page(module) for module in public.modules()}


def table_of_modules() -> str:
    """The Markdown that ends the reference's first page."""
    rows = [
        f"| [`{_title(module)}`](reference/{module.__name__}.rst) | {_summary(module)} |"
        for module in public.modules()
    ]
    contents = ["```{toctree}", ":hidden:", *(f"reference/{name}" for name in pages()), "```"]
    return "\n".join(["", "| Module | What it holds |", "| --- | --- |", *rows, "", *contents, ""])


def hide_constructors(app, what, name, value, options, signature, annotation):
    """The fields of a fitted model or a result are not arguments that users pass."""
    if signature and inspect.isclass(value) and not public.is_constructed_by_users(value):
        return "", None
    return None


def link_names(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """Link code such as `linear.fit` to its entry, so that the Markdown needs no Sphinx roles."""
    objects = app.env.domains["py"].objects
    module = page.removeprefix("docs/reference/")
    for literal in list(doctree.findall(nodes.literal)):
        if isinstance(literal.parent, nodes.reference | nodes.title):
            continue
        name = literal.astext().partition("(")[0].removeprefix("jc.").removeprefix("jaxclassic.")
        entry = objects.get(f"jaxclassic.{name}") or objects.get(f"{module}.{name}")
        # A bare word such as `features` is as often an argument as it is the module.
        if entry and ("." in literal.astext() or name[0].isupper()):
            link = make_refnode(app.builder, page, entry.docname, entry.node_id, literal.deepcopy())
            literal.replace_self(link)


def _page(module: ModuleType) -> str:
    title = _title(module)
    functions, classes = public.functions(module), public.classes(module)
    parts = [f"{title}\n{'=' * len(title)}", f".. automodule:: {module.__name__}"]
    if functions or classes:
        parts += [".. autosummary::\n   :nosignatures:", _indented([*functions, *classes])]
    if functions:
        parts += ["Functions\n---------", *(_function(*item) for item in functions.items())]
    if classes:
        parts += ["Classes\n-------", *(_class(name, kind) for name, kind in classes.items())]
    return "\n\n".join(parts) + "\n"


def _function(name: str, function: object) -> str:
    if not inspect.ismethod(function):
        return f".. autofunction:: {name}"
    # autodoc finds no parameters for a bound method, such as `ocr.read`.
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f".. autofunction:: {name}{bare}"


def _class(name: str, kind: type) -> str:
    members = [
        f".. auto{'method' if callable(value) else 'property'}:: {member}"
        for member, value in public.members(kind).items()
    ]
    directive = "autoexception" if issubclass(kind, Exception) else "autoclass"
    return f".. {directive}:: {name}\n\n{_indented(members)}"


def _indented(lines: list[str]) -> str:
    return "\n".join(f"   {line}" for line in lines)


def _title(module: ModuleType) -> str:
    return module.__name__.removeprefix("jaxclassic.")


def _summary(module: ModuleType) -> str:
    """The first sentence of a module's docstring."""
    paragraph = " ".join(inspect.getdoc(module).split("\n\n")[0].split())
    return paragraph.split(". ")[0].rstrip(".,:") + "."
