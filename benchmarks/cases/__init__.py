"""One file for each family of cases. Its `CASES` maps a name to a function from a size to a Case.

The sizes are "cpu", "card" (which fills an 80 GB accelerator) and "trial" (the card's cases, at a
size that a CPU runs in moments). A case returns None for a size that it does not have.
"""

import importlib
import pkgutil


def all_cases():
    modules = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return {
        name: build
        for module in modules
        for name, build in importlib.import_module(module).CASES.items()
    }
