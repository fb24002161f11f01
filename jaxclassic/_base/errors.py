"""The errors and warnings that the library raises."""

import importlib
import sys
import warnings
from types import FrameType
from typing import Any


class JaxClassicError(Exception):
    """Base of every error raised by the library."""


class InputError(JaxClassicError, ValueError):
    """The data or a setting cannot be used as given."""


class TracingError(JaxClassicError, TypeError):
    """The call needs a concrete value, and is under `jit`, `vmap` or `grad`."""


class NumericalError(JaxClassicError, ArithmeticError):
    """The computation left the range of its floating-point type."""


class DivergenceError(NumericalError):
    """The learning rate is too large."""


class SizeError(JaxClassicError, MemoryError):
    """The job needs more memory than there is."""


class StorageError(JaxClassicError, ValueError):
    """A model cannot be saved, or a file cannot be loaded."""


class GradientError(JaxClassicError, AssertionError):
    """A gradient disagrees with finite differences."""


class JaxClassicWarning(UserWarning):
    """Base of every warning issued by the library."""


class ConvergenceWarning(JaxClassicWarning):
    """The model is usable, but is not at an optimum."""


class DataWarning(JaxClassicWarning):
    """The fit is solved, but the data make it less useful than it looks."""


def warn(warning: JaxClassicWarning) -> None:
    """Issue `warning` from the caller's line: Python shows each line's warning only once."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("jaxclassic."):
        level, frame = level + 1, frame.f_back
    warnings.warn(warning, stacklevel=level)


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This needs the "{extra}" extra ({error}). '
            f'In a checkout of jaxclassic, run: pip install ".[{extra}]"'
        ) from error
