"""Users' own ids, which stay on the host: 64-bit integers or strings."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.pytree import is_traced
from jaxclassic._data import frames
from jaxclassic._data.labels import distinct, read_labels
from jaxclassic._data.tables import as_array

Ids = ArrayLike | Iterable[int] | Iterable[str]
IdArray = NDArray[np.int64 | np.uint64 | np.object_]


def read_ids(ids: object, name: str) -> IdArray:
    """A vector of integers or of strings."""
    if is_traced(ids):
        raise TracingError(f"{name} are ids, which stay on the host. Use model.factors.predict.")
    array = read_labels(ids, None, name)
    if array.dtype.kind == "U":
        return array.astype(object)
    if array.dtype.kind == "f":
        exact = (array == array.round()) & (np.abs(array) <= 2 ** (np.finfo(array.dtype).nmant + 1))
        if not exact.all():
            raise InputError(
                f"{name} holds {array[exact.argmin()]}, a float that cannot be an exact id. "
                f"Keep ids as integers or strings."
            )
    wide = array.dtype.kind == "u" and array.max(initial=0) >= 2**63
    return array if wide or array.dtype.kind == "O" else array.astype(np.int64, copy=False)


def read_id_list(ids: Ids, name: str) -> IdArray:
    """The same from one id, or from any collection of them, such as a set."""
    loose = isinstance(ids, Iterable) and not isinstance(ids, str) and not hasattr(ids, "shape")
    given: Any = ids
    given = list(given) if loose else given
    array = given if is_traced(given) else np.atleast_1d(as_array(given, name))
    if getattr(array, "dtype", None) == np.bool_:
        raise InputError(f"{name} takes ids, not a mask. Pass ratings.item_ids[mask].")
    return read_ids(array, name)


def read_distinct_ids(ids: Ids | None, count: int, name: str) -> IdArray:
    """An id for each row or column of a matrix: 0, 1, ... unless they are given."""
    array = np.arange(count) if ids is None else read_ids(ids, name)
    if len(array) != count or len(set(array.tolist())) != count:
        raise InputError(f"{name} must be {count} distinct ids, one for each row or column.")
    return array


def number_ids(ids: IdArray) -> tuple[IdArray, NDArray[np.int32]]:
    """The sorted distinct ids, and each entry's index among them."""
    if ids.dtype.kind == "i" and len(ids) and ids.min() >= 0 and ids.max() < 4 * len(ids):
        used = np.bincount(ids) > 0  # a count is many times quicker than a sort
        return np.flatnonzero(used), (np.cumsum(used, dtype=np.int32) - 1)[np.asarray(ids, int)]
    found, indices = distinct(ids)
    return found, indices.astype(np.int32)


def read_numbered_ids(ids: object, name: str) -> tuple[IdArray, NDArray[np.int32]]:
    """The same for a column of a log. Of a long one of text, only the distinct ids are read."""
    series = frames.as_series(ids)
    if series is None or series.null_count() or not (coded := frames.factorized(series)):
        return number_ids(read_ids(ids, name))
    found, indices = number_ids(read_ids(coded[0], name))
    return found, indices[coded[1]]


def look_up(known: IdArray, ids: IdArray, name: str) -> NDArray[np.intp]:
    """Each id's index among the sorted `known` ones, or -1."""
    if not len(ids):
        return np.zeros(0, int)
    _require_same_kind(known, ids, name)
    cast = ids.astype(known.dtype)
    indices = np.minimum(np.searchsorted(known, cast), len(known) - 1)
    return np.where(known[indices] == ids, indices, -1)


def look_up_all(known: IdArray, ids: object, name: str, remedy: str = "") -> NDArray[np.intp]:
    """The same, where an unknown id is an error."""
    array = read_ids(ids, name)
    indices = look_up(known, array, name)
    if (indices < 0).any():
        remedy += " For a new user, call recommend_for." * (name == "users")
        raise InputError(f"{array.tolist()[indices.argmin()]!r} is not one of the {name}.{remedy}")
    return indices


def joined(known: IdArray, ids: IdArray, name: str) -> IdArray:
    """The sorted ids of both."""
    _require_same_kind(known, ids, name)
    return np.array(sorted({*known.tolist(), *ids.tolist()}), max(known.dtype, ids.dtype, key=str))


def _require_same_kind(known: IdArray, ids: IdArray, name: str) -> None:
    if len(ids) and (known.dtype.kind == "O") != (ids.dtype.kind == "O"):
        raise InputError(
            f"The {name} have ids such as {known[:1].tolist()[0]!r}, and {ids[:1].tolist()[0]!r} "
            f"is of another type."
        )
