"""The values that a category, a label or a key may be, as parts that a file can hold."""

import datetime as dt
import decimal
import fractions
import importlib
import uuid
import zoneinfo
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxclassic._base.errors import StorageError
from jaxclassic._base.status import Status


class Form(NamedTuple):
    parts: Callable[[Any], list[object]]
    rebuild: Callable[..., object]  # from the parts


def form_name(value: object) -> str:
    """The key of `value` in `FORMS`. It goes by name, so that pandas need not be imported."""
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def _pandas() -> ModuleType:
    try:
        return importlib.import_module("pandas")
    except ImportError:
        raise StorageError("The file holds values of pandas' own types. Install pandas.") from None


def _zone(value: dt.datetime | dt.time) -> str | dt.timedelta | None:
    """The time zone's name or, where it has none, its offset at that time."""
    name: str | None = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
    return name or value.utcoffset()


def _time_zone(zone: str | dt.timedelta | None) -> dt.tzinfo | None:
    if isinstance(zone, str):
        return zoneinfo.ZoneInfo(zone)
    return None if zone is None else dt.timezone(zone)


def _datetime_parts(value: dt.datetime) -> list[object]:
    zone = _zone(value)
    # pytz tells the two sides of a change of clocks apart by their offsets, and not by `fold`.
    fold = int(value.replace(tzinfo=_time_zone(zone), fold=0).utcoffset() != value.utcoffset())
    return [value.replace(tzinfo=None).isoformat(), zone, fold]


def _timestamp(instant: np.datetime64, zone: str | dt.timedelta | None) -> object:
    stamp = _pandas().Timestamp(instant)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(_time_zone(zone))


# The names and the parts belong to the file format.
FORMS = {
    "builtins.bytes": Form(lambda x: [x.hex()], bytes.fromhex),
    "builtins.complex": Form(lambda x: [x.real, x.imag], complex),
    "builtins.range": Form(lambda x: [x.start, x.stop, x.step], range),
    "datetime.date": Form(lambda x: [x.isoformat()], dt.date.fromisoformat),
    "datetime.datetime": Form(
        _datetime_parts,
        lambda text, zone, fold: dt.datetime.fromisoformat(text).replace(
            tzinfo=_time_zone(zone), fold=fold
        ),
    ),
    "datetime.time": Form(
        lambda x: [x.replace(tzinfo=None).isoformat(), _zone(x)],
        lambda text, zone: dt.time.fromisoformat(text).replace(tzinfo=_time_zone(zone)),
    ),
    "datetime.timedelta": Form(lambda x: [x.days, x.seconds, x.microseconds], dt.timedelta),
    "decimal.Decimal": Form(lambda x: [str(x)], decimal.Decimal),
    "fractions.Fraction": Form(lambda x: [x.numerator, x.denominator], fractions.Fraction),
    "uuid.UUID": Form(lambda x: [x.hex], uuid.UUID),
    "jaxclassic.Status": Form(lambda x: [int(x)], Status),
    "numpy.str_": Form(lambda x: [str.__str__(x)], np.str_),
    "numpy.bytes_": Form(lambda x: [x.hex()], lambda text: np.bytes_(bytes.fromhex(text))),
    "pandas.Interval": Form(
        lambda x: [x.left, x.right, x.closed], lambda *parts: _pandas().Interval(*parts)
    ),
    "pandas.NAType": Form(lambda _: [], lambda: _pandas().NA),
    "pandas.NaTType": Form(lambda _: [], lambda: _pandas().NaT),
    "pandas.Period": Form(
        lambda x: [x.ordinal, x.freqstr],
        lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    ),
    "pandas.Timedelta": Form(lambda x: [x.to_timedelta64()], lambda x: _pandas().Timedelta(x)),
    "pandas.Timestamp": Form(lambda x: [x.to_datetime64(), _zone(x)], _timestamp),
}
