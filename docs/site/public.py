"""The library's public names, which the reference lists and the docstring test checks."""

import functools
import inspect
from collections.abc import Iterator
from types import ModuleType

import jaxclassic as jc


def names(module: ModuleType) -> dict[str, object]:
    """What a module exports: its `__all__`, or else the public names that it defines."""
    defined = [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", "") == module.__name__ and not name.startswith("_")
    ]
    return {name: getattr(module, name) for name in getattr(module, "__all__", defined)}


def modules() -> list[ModuleType]:
    """The package and all its public modules, in alphabetical order."""
    # `sklearn` needs an extra, so it is not in `__all__`.
    return sorted([*_with_submodules(jc), jc.sklearn], key=lambda module: module.__name__)


def functions(module: ModuleType) -> dict[str, object]:
    return {
        name: value
        for name, value in sorted(names(module).items())
        if callable(value) and not inspect.isclass(value)
    }


def classes(module: ModuleType) -> dict[str, type]:
    return {name: value for name, value in sorted(names(module).items()) if inspect.isclass(value)}


def members(kind: type) -> dict[str, object]:
    """A class's public methods and properties, less those that another library defines."""
    found = {}
    for name in dir(kind):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        if name.startswith("_") or not owner.__module__.startswith("jaxclassic"):
            continue
        value = vars(owner)[name]
        if isinstance(value, property | functools.cached_property):
            found[name] = value
        elif isinstance(value, staticmethod | classmethod) or inspect.isfunction(value):
            found[name] = getattr(kind, name)
    if is_estimator(kind):
        # A method without a docstring of its own is as scikit-learn documents it.
        return {name: value for name, value in found.items() if value.__doc__}
    return found


def is_constructed_by_users(kind: type) -> bool:
    """Most classes are results, whose constructors only the library calls."""
    return is_estimator(kind) or "\nArgs:\n" in inspect.cleandoc(kind.__doc__ or "")


def is_estimator(kind: type) -> bool:
    return kind.__module__.startswith("jaxclassic.sklearn")


def _with_submodules(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    for value in names(module).values():
        if inspect.ismodule(value):
            yield from _with_submodules(value)
