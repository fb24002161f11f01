"""Named tuples that have further fields by name only, as `os.stat_result` has."""

from collections.abc import Callable
from typing import Self, cast


class NamedExtras:
    """Listed before a named tuple's class, it treats the instance's attributes as fields too.

    They take no part in unpacking, so a record can gain one and still unpack as it did.
    """

    _fields: tuple[str, ...]

    def _asdict(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self._fields} | vars(self)

    def _replace(self, **changes: object) -> Self:
        return cast(Callable[..., Self], type(self))(**self._asdict() | changes)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        same_extras = not isinstance(other, NamedExtras) or vars(self) == vars(other)
        return super().__eq__(other) is True and same_extras

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()
