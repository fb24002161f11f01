"""An object that the calls inside a `with` block can find, without its being passed to them."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Self

_in_use: contextvars.ContextVar[tuple["Ambient", ...]] = contextvars.ContextVar("used", default=())


class Ambient:
    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = _in_use.set((self, *_in_use.get()))
        try:
            yield
        finally:
            _in_use.reset(token)

    @classmethod
    def current(cls) -> Self | None:
        """The innermost of this class that is in use on this thread."""
        return next((each for each in _in_use.get() if isinstance(each, cls)), None)
