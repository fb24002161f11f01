"""The forms that relevant items and recommendations come in, read as the gain at each rank."""

import numbers
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._data import frames
from jaxclassic._data.tables import as_array, as_numbers, is_sparse
from jaxclassic.metrics.pairs import matched

# Items, or their gains or scores, of one user or of many. `top_k` describes the forms.
Items: TypeAlias = ArrayLike | Iterable[object]

_FORMS = (
    "Pass each user's relevant items as a set, or as a dict of gains, beside a list of items, best "
    "first; or two tables of users by items and of one shape, of gains and of float scores."
)


class Ranked(NamedTuple):
    """One user's first k ranks, and all of their positive gains from the highest down."""

    gains: NDArray[np.float64]
    hits: NDArray[np.float64]  # 1 for a relevant item, or the share of them among tied items
    best: NDArray[np.float64]


def read_rankings(y_true: Items, y_pred: Items, k: int | None) -> Iterator[Ranked]:
    """Each user's ranking, from any of the forms that `top_k` describes."""
    if isinstance(y_true, jax.core.Tracer) or isinstance(y_pred, jax.core.Tracer):
        raise TracingError("The ranking metrics run on the host. Call them outside jit and vmap.")
    if (tables := _as_tables(y_true, y_pred)) is not None:
        return (_from_scores(gains, scores, k) for gains, scores in zip(*tables, strict=True))
    if is_sparse(y_true):
        rows = scipy.sparse.lil_array(y_true)
        y_true = [dict(zip(*row, strict=True)) for row in zip(rows.rows, rows.data, strict=True)]
    users = _users(_as_collection(y_true, "y_true"), _without_scores(y_pred))
    return (_from_items(_gains(relevant), _items(ranked)[:k]) for relevant, ranked in users)


def _as_tables(y_true: Any, y_pred: Any) -> tuple[Iterable[NDArray[Any]], NDArray[Any]] | None:
    """Rows of gains and of scores, if these are not two rectangular lists of item ids."""
    scores = _as_table(y_pred)
    if scores is None:
        return None
    by_item = (index := frames.index_of(y_pred)) is not None and not frames.is_default_index(index)
    if by_item and frames.index_of(y_true) is None and y_pred.ndim == 1:
        return None
    if is_sparse(y_true):
        if y_true.shape != scores.shape or scores.dtype.kind != "f":
            return None
        return (row.toarray()[0] for row in scipy.sparse.csr_matrix(y_true)), scores
    gains = _as_table(y_true)
    if gains is None:
        return None
    # Ids are whole numbers, and nobody's list has one twice.
    steps = np.diff(np.sort(gains.astype(float))) == 0
    repeats, zeros = steps.any(), ((gains == 0).sum(1) > 1).any()
    fractions = any(side.dtype.kind == "f" and (side % 1 > 0).any() for side in (gains, scores))
    labelled = all(frames.as_frame(side) is not None for side in (y_true, y_pred))
    floats = scores.dtype.kind == "f"
    if gains.shape == scores.shape or labelled:
        indices = (np.sort(scores) == np.arange(scores.shape[1])).all()  # as argsort gives
        counts = (repeats and (gains == 0).any()) or gains.dtype == bool
        if (
            fractions
            or (floats and (repeats or gains.dtype.kind != "f"))
            or (counts and not indices)
        ):
            scores = _as_table(matched(y_true, y_pred))
            if scores is not None and scores.shape == gains.shape:
                return gains, scores
        elif not (repeats or floats):
            return None
    elif not (fractions or zeros or gains.dtype == bool):
        return None
    raise InputError(f"It is not clear whether y_true and y_pred hold items or numbers. {_FORMS}")


def _as_table(values: object) -> NDArray[Any] | None:
    """A matrix of numbers, of one row for a vector. An item with its score is not a row."""
    if isinstance(values, list | tuple):
        pairs = (row for row in values if isinstance(row, tuple))
        if hasattr(values, "_fields") or any(map(_is_scored, pairs)):
            return None
        if any(isinstance(row, Mapping | AbstractSet) for row in values):
            return None
    elif not hasattr(values, "__array__"):
        return None
    try:
        table = as_array(values, "the table")
    except InputError:
        return None
    numeric = table.dtype.kind in "biuf" and table.ndim in (1, 2) and table.size
    return np.atleast_2d(table) if numeric else None


def _from_scores(gains: NDArray[Any], scores: NDArray[Any], k: int | None) -> Ranked:
    """Tied items share their ranks equally, as in scikit-learn (McSherry and Najork, 2008)."""
    gains = _checked(gains)
    if np.isnan(scores).any():
        raise InputError("y_pred holds a NaN. Give an item that is not ranked a score of -inf.")
    _, tie, sizes = np.unique(-scores.astype(float), return_inverse=True, return_counts=True)
    shared = (np.repeat(np.bincount(tie, each) / sizes, sizes)[:k] for each in (gains, gains > 0))
    return Ranked(next(shared), next(shared), -np.sort(-gains[gains > 0]))


def _from_items(relevant: Mapping[Hashable, float], ranked: list[Hashable]) -> Ranked:
    if len(set(ranked)) < len(ranked):
        raise InputError(f"A ranked list repeats an item: {ranked}.")
    if len({isinstance(item, str) for item in (*ranked, *relevant)}) > 1:
        raise InputError("Some item ids are text and others are numbers, so they cannot match.")
    if any(isinstance(item, float) and item % 1 for item in (*ranked, *relevant)):
        raise InputError(f"Some items are fractions, which are scores and not ids. {_FORMS}")
    gains = _checked(as_array(list(relevant.values()), "y_true"))
    found = np.array([relevant.get(item, 0) for item in ranked], float)
    return Ranked(found, (found > 0).astype(float), -np.sort(-gains[gains > 0]))


def _checked(gains: NDArray[Any]) -> NDArray[np.float64]:
    gains = as_numbers(gains, "y_true").astype(float)
    if gains.ndim != 1 or not ((gains >= 0) & np.isfinite(gains)).all():
        raise InputError("Gains must be finite numbers of at least 0. Fill the blanks with 0.")
    return gains


def _users(y_true: Any, y_pred: Any) -> Iterable[tuple[object, object]]:
    """Each user's relevant items beside their ranked ones."""
    lists = _values(y_pred)
    one_list = not any(map(_is_list, lists)) or all(map(_is_scored, lists))
    if one_list or (isinstance(y_true, AbstractSet) and all(map(_is_pair, lists))):
        return [(y_true, y_pred)]
    if _is_keyed(y_true) and _is_keyed(y_pred):
        ranked = dict(y_pred.items())
        if missing := [user for user, _ in y_true.items() if user not in ranked]:
            raise InputError(f"y_pred has no list for user {missing[0]!r} of y_true.")
        return [(relevant, ranked[user]) for user, relevant in y_true.items()]
    if len(y_true) != len(y_pred) or isinstance(y_true, AbstractSet):
        raise InputError(
            f"y_pred has {len(y_pred)} users; y_true needs an entry for each. {_FORMS}"
        )
    # The rows of two Series are users too, whose ids may be any integers.
    y_pred = frames.align_rows(y_pred, frames.index_of(y_true), "y_pred", "y_true")
    return zip(_values(y_true), _values(y_pred), strict=True)


def _without_scores(y_pred: Any) -> Any:
    """The items of `recommend`'s result, and Surprise's predictions as scores by user."""
    if getattr(y_pred, "_fields", None) == ("items", "scores"):
        return y_pred.items
    y_pred = _as_collection(y_pred, "y_pred")
    if not (isinstance(y_pred, list) and y_pred and all(hasattr(each, "est") for each in y_pred)):
        return y_pred
    by_user: dict[Hashable, dict[Hashable, float]] = {}
    for prediction in y_pred:
        by_user.setdefault(prediction.uid, {})[prediction.iid] = prediction.est
    return by_user


def _gains(relevant: object) -> Mapping[Hashable, float]:
    """From a dict, from pairs, from items, or from the one item that was held out."""
    if isinstance(relevant, Mapping):
        return relevant
    alone = isinstance(relevant, str | numbers.Integral)
    entries = [relevant] if alone else _entries(relevant, "y_true")
    return _by_item(entries) if any(map(_is_list, entries)) else dict.fromkeys(entries, 1.0)


def _items(ranked: object) -> list[Hashable]:
    """Best first. Items whose scores tie stay in the order given."""
    if not isinstance(ranked, Mapping):
        if isinstance(ranked, AbstractSet) and len(ranked) > 1:
            raise InputError("A set of recommendations has no order. Pass a list, best first.")
        entries = _entries(_without_scores(ranked), "y_pred")
        if not any(map(_is_list, entries)):
            return entries
        ranked = _by_item(entries)
    scores = as_numbers(as_array(list(ranked.values()), "y_pred"), "y_pred").astype(float)
    if scores.ndim != 1 or np.isnan(scores).any():
        raise InputError("Each item in y_pred needs one score, which is not NaN.")
    items = list(ranked)
    return [items[position] for position in np.argsort(-scores, kind="stable")]


def _by_item(pairs: list[Any]) -> dict[Hashable, float]:
    if not all(map(_is_pair, pairs)):
        raise InputError(f"A user's list must hold items, or (item, number) pairs. {_FORMS}")
    by_item = dict(zip(_entries([item for item, _ in pairs], "A list"), pairs, strict=True))
    if len(by_item) < len(pairs):
        raise InputError(f"A list repeats an item: {pairs}.")
    return {item: value for item, (_, value) in by_item.items()}


def _entries(values: Any, name: str) -> list[Any]:
    """One user's list, of plain Python values."""
    if frames.index_of(values) is not None and (_is_keyed(values) or values.dtype.kind == "f"):
        raise InputError(
            "This Series could have the items as its values or as its index. Pass its .tolist(), "
            "its .index.tolist(), or for gains and scores its .to_dict()."
        )
    return [
        each.item() if getattr(each, "shape", None) == () else each
        for each in _as_collection(values, name)
    ]


def _as_collection(values: Any, name: str) -> Any:
    """A dict, a set, a pandas Series, or a list."""
    if frames.as_frame(values, name) is not None:
        raise InputError(f"{name} is a frame, whose columns could mean anything. {_FORMS}")
    if isinstance(values, Mapping | AbstractSet) or frames.index_of(values) is not None:
        return values
    if (series := frames.as_series(values)) is not None:
        return series.to_list()
    if not _is_list(values):
        raise InputError(f"{name} must hold lists, sets or dicts of items, not {values!r}.")
    return np.asarray(values).tolist() if isinstance(values, np.ndarray | jax.Array) else [*values]


def _values(collection: Any) -> Any:
    return collection.values() if isinstance(collection, Mapping) else collection


def _is_keyed(collection: object) -> bool:
    """Whether it is a dict, or a pandas Series whose index holds ids and not row numbers."""
    if (index := frames.index_of(collection)) is None:
        return isinstance(collection, Mapping)
    return index.is_unique and (index.name is not None or index.dtype.kind not in "iu")


def _is_list(value: object) -> bool:
    text = isinstance(value, str | bytes)
    return (
        isinstance(value, Collection | Iterator)
        and not text
        and getattr(value, "shape", None) != ()
    )


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and not any(map(_is_list, value))


def _is_scored(value: Any) -> bool:
    """Whether it can only be an item with its score."""
    if not _is_pair(value):
        return False
    first, second = (np.asarray(part).dtype.kind for part in value)
    return (second == "f" and first != "f") or (first in "UO" and second in "iu")
