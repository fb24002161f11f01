"""Write the API reference from the docstrings: `make reference`."""

import dataclasses
import inspect
import re
from pathlib import Path

import jaxclassic as jc

FOLDER = Path(__file__).with_name("api")


def pages():
    """The text of each page, by its file name."""
    modules = sorted([*_submodules(jc), jc.sklearn], key=lambda module: module.__name__)
    rows = [
        f"| [`{_short(m)}`]({_short(m)}.md) | {inspect.getdoc(m).splitlines()[0]} |"
        for m in modules
    ]
    table = "\n".join(["| Module | |", "| --- | --- |", *rows])
    index = f"# API reference\n\nBuilt from the docstrings by `make reference`.\n\n{table}\n\n"
    written = {
        f"{_short(m)}.md": f"# `{_short(m)}`\n\n{_prose(m)}\n\n{_members(m)}" for m in modules
    }
    return {"README.md": index + _members(jc), **written}


def _short(module):
    return module.__name__.removeprefix("jaxclassic.")


def _public(module):
    own = [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", "") == module.__name__
    ]
    return {
        name: getattr(module, name) for name in getattr(module, "__all__", own) if name[0] != "_"
    }


def _submodules(module):
    for value in filter(inspect.ismodule, _public(module).values()):
        yield value
        yield from _submodules(value)


def _members(module):
    named = sorted(_public(module).items(), key=lambda item: (inspect.isclass(item[1]), item[0]))
    parts = [
        _of_class(name, value)
        if inspect.isclass(value)
        else f"## `{name}`\n\n```python\n{_signature(name, value)}\n```\n\n{_prose(value)}"
        for name, value in named
        if callable(value)
    ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _of_class(name, kind):
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("jaxclassic")]
    fields = (
        [f.name for f in dataclasses.fields(kind)]
        if dataclasses.is_dataclass(kind)
        else getattr(kind, "_fields", ())
    )
    members = (
        {}
        if "sklearn" in kind.__module__
        else {key: value for base in ours for key, value in vars(base).items()}
    )
    lines = [
        f"- `{key if isinstance(value, property) else _signature(key, getattr(kind, key))}`"
        + (f": {_summary(getattr(kind, key))}" if _summary(getattr(kind, key)) else "")
        for key, value in members.items()
        if key[0] != "_"
        and key not in fields
        and (isinstance(value, property | staticmethod) or inspect.isfunction(value))
    ]
    listed = f"Fields: {', '.join(f'`{field}`' for field in fields)}." if fields else ""
    generated = (kind.__doc__ or "").startswith(f"{kind.__name__}(")
    return "\n\n".join(
        filter(None, [f"## `{name}`", "" if generated else _prose(kind), listed, "\n".join(lines)])
    )


def _summary(member):
    return " ".join((inspect.getdoc(member) or "").split(">>>")[0].split())


def _signature(name, function):
    """Without annotations, which are mostly `Any` at the boundary."""
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    text = str(inspect.Signature(bare))
    return name + re.sub(r"<function (\w+) at \w+>", r"\1", text)


def _prose(thing):
    text = inspect.getdoc(thing) or ""
    text = re.sub(r"^Args:\n((?:    .*\n?)+)", _as_list, text, flags=re.M)
    return re.sub(r"^>>>.*(?:\n.+)*", r"```python\n\g<0>\n```", text, flags=re.M)


def _as_list(arguments):
    return re.sub(r"^    (\w[\w, ]*):", r"- `\1`:", arguments[1], flags=re.M).replace(
        "\n        ", "\n  "
    )


if __name__ == "__main__":
    for file_name, text in pages().items():
        (FOLDER / file_name).write_text(text, "utf-8")
