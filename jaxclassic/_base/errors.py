"""The errors and warnings that the library raises."""

import importlib
import sys
import warnings
from types import FrameType, ModuleType


class JaxClassicError(Exception):
    """The base class of every error that the library raises."""


class InputError(JaxClassicError, ValueError):
    """The data or a setting cannot be used as given. The message names the cause."""


class TracingError(JaxClassicError, TypeError):
    """The call needs a concrete value, but was made under `jit`, `vmap` or `grad`.

    It is also raised on differentiating a fit that has no derivative.
    """


class NumericalError(JaxClassicError, ArithmeticError):
    """The computation overflowed, or needs more digits than its floating-point type has."""


class DivergenceError(NumericalError):
    """A descent diverged, because its learning rate is too large."""


class SizeError(JaxClassicError, MemoryError):
    """The job needs more memory than there is. The message says how much, and what to do."""


class StorageError(JaxClassicError, ValueError):
    """A model cannot be saved, or a file cannot be loaded."""


class GradientError(JaxClassicError, AssertionError):
    """A gradient that was being checked disagrees with finite differences."""


class JaxClassicWarning(UserWarning):
    """The base class of every warning that the library issues."""


class ConvergenceWarning(JaxClassicWarning):
    """The model is usable, but may not be at an optimum. Its `info.status` says why."""


class DataWarning(JaxClassicWarning):
    """The call succeeded, but something in the data makes its result less useful than it looks."""


def warn(warning: JaxClassicWarning) -> None:
    """Issue `warning` from the caller's line: Python shows each line's warning only once."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("jaxclassic."):
        level, frame = level + 1, frame.f_back
    warnings.warn(warning, stacklevel=level)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This needs the "{extra}" extra ({error}). '
            f'In a checkout of jaxclassic, run: pip install ".[{extra}]"'
        ) from error
