"""Categories as plain values, which can be saved and are the same whatever dtype held them."""

import datetime
import sys
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

Category = bool | int | float | str | None

_FEW_VALUES = 2**12
_TIMES = (np.datetime64, np.timedelta64, datetime.date, datetime.timedelta)


def is_missing(value: object) -> bool:
    """None, NaN, or pandas' NA and NaT."""
    if isinstance(value, str | int):
        return False
    if value is None or isinstance(value, float | np.number | np.datetime64 | Decimal):
        return value is None or bool(value != value)
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def are_missing(values: NDArray[Any]) -> NDArray[np.bool_]:
    """`is_missing` for each entry of a vector."""
    if values.dtype.kind != "O":
        return values != values
    return np.fromiter(map(is_missing, values.tolist()), bool, len(values))


def plain_category(cell: object) -> Category:
    """A number, a boolean or a string, and None for a blank. Times and intervals become text."""
    if is_missing(cell):
        return None
    if isinstance(cell, _TIMES):
        time = numpy_time(cell)
        if isinstance(time, np.datetime64):
            return str(np.datetime_as_string(time, "auto"))
        seconds, rest = divmod(abs(time), np.timedelta64(1, "s"))
        digits = f"{seconds}.{rest // np.timedelta64(1, 'ns'):09}".rstrip("0").rstrip(".")
        return f"{'-' * int(time < np.timedelta64(0, 's'))}{digits}s"
    if isinstance(cell, Decimal):
        return int(cell) if cell == cell.to_integral_value() else float(cell)
    if is_interval(cell):
        left, right = (spelling(plain_category(end)) for end in (cell.left, cell.right))  # type: ignore[attr-defined]
        return f"{str(cell)[0]}{left}, {right}{str(cell)[-1]}"
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return cell if type(cell) in (bool, int, float, str) else str(cell)  # type: ignore[return-value]


def find_categories(column: NDArray[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """The distinct cells of a column, and each row's index among them."""
    if column.dtype.kind not in "OT" and column.ndim == 1:
        found, indices = unique(column)
        return list(found) if column.dtype.kind in "mM" else found.tolist(), indices
    cells = column.tolist()
    try:
        distinct = dict.fromkeys(cells)
    except TypeError:  # lists
        distinct = dict.fromkeys(cells := [plain_category(cell) for cell in cells])
    numbers = {cell: number for number, cell in enumerate(distinct)}
    return list(numbers), np.fromiter(map(numbers.__getitem__, cells), np.intp, len(cells))


def unique(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The sorted distinct values, and each entry's index among them. Small codes need no sort."""
    if values.dtype.kind in "biu" and len(values) > _FEW_VALUES:
        low, high = int(values.min()), int(values.max())
        if low > -_FEW_VALUES and high < _FEW_VALUES:
            offsets, present = values.astype(np.int32) - low, np.zeros(high - low + 1, bool)
            present[offsets if high - low > 1 else slice(None)] = True
            indices = offsets if present.all() else (present.cumsum(dtype=np.int32) - 1)[offsets]
            return (np.flatnonzero(present) + low).astype(values.dtype), indices
    return np.unique(values, return_inverse=True)


def sorted_categories(cells: list[Any], order: Sequence[object] = ()) -> tuple[Category, ...]:
    """As plain values, in the given `order` or else by value: numbers, text, then the blank."""
    present = [cell for cell in cells if not is_missing(cell)]
    try:
        present.sort(key=lambda cell: (isinstance(cell, str), cell))
    except TypeError:
        present.sort(key=str)
    ranks = {plain_category(cell): rank for rank, cell in enumerate(order)}
    plain = sorted(dict.fromkeys(map(plain_category, present)), key=lambda c: ranks.get(c, 0))
    return (*plain, *[None] * (len(present) < len(cells)))


def number_cells(cells: Sequence[object], categories: Sequence[Category]) -> NDArray[np.intp]:
    """Each cell's index among the categories, or -1."""
    numbers = {category: number for number, category in enumerate(categories)}
    # A reader may take one file's "1" for text, and the next file's for a number.
    spelt = {spelling(category): number for category, number in numbers.items()}

    def number(cell: object) -> int:
        category = plain_category(cell)
        found = numbers.get(category, spelt.get(spelling(category), -1))
        if found < 0 and category is not None and is_time(cell):  # 0.3.0 saved nanoseconds
            time = numpy_time(cell)
            return numbers.get(time.astype(f"{time.dtype.kind}8[ns]").item(), -1)
        return found

    return np.array([number(cell) for cell in cells], np.intp)


def is_interval(cell: object) -> bool:
    """Whether it is a bin of `pandas.cut`."""
    return isinstance(cell, getattr(sys.modules.get("pandas"), "Interval", ()))


def spelling(category: object) -> str | None:
    """What a category has in common with itself read as text, or as another kind of number."""
    if isinstance(category, float) and category.is_integer():
        return str(int(category))
    if isinstance(category, float) and float(np.float32(category)) == category:
        return repr(float(str(np.float32(category))))  # 0.1, and not 0.10000000149
    return None if category is None else str(category)


def is_time(cell: object) -> bool:
    """Whether it is a date, a moment or a duration, of Python, NumPy or pandas."""
    return isinstance(cell, _TIMES)


def numpy_time(cell: object) -> np.datetime64 | np.timedelta64:
    """A time as NumPy holds it, in UTC if it has a zone."""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return cell
    if (exact := getattr(cell, "asm8", None)) is not None:  # pandas' times have nanoseconds
        return exact
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.timedelta64(cell) if isinstance(cell, datetime.timedelta) else np.datetime64(cell)  # type: ignore[call-overload]
