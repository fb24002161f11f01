"""Measures of ranked lists of items, for one user or as the mean over many. They run on the host.

For one user, `y_true` holds the relevant items, or maps each to its gain, and `y_pred` lists the
recommended items, best first. For many, each is a list of those, or both are dicts or pandas
Series by user, which are matched by id. Users with no relevant item are left out.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from jaxclassic._core import settings
from jaxclassic._core.errors import InputError


def precision_at_k(y_true: Any, y_pred: Any, k: int = 10) -> float:
    """The share of the k places that hold a relevant item.

    >>> import jaxclassic as jc
    >>> jc.metrics.precision_at_k({"Alien", "Heat"}, ["Heat", "Up", "Big", "Alien"], k=2)
    0.5
    """
    return _mean(lambda found, best: np.count_nonzero(found) / k, y_true, y_pred, k)


def recall_at_k(y_true: Any, y_pred: Any, k: int = 10) -> float:
    """The share of the relevant items that are in the first k places."""
    return _mean(lambda found, best: np.count_nonzero(found) / len(best), y_true, y_pred, k)


def ndcg(y_true: Any, y_pred: Any, k: int = 10) -> float:
    """The gains in the first k places, each over log2(place + 1), as a share of the best."""

    def discounted(gains: Any) -> Any:
        return (gains / np.log2(np.arange(len(gains)) + 2)).sum()

    return _mean(lambda found, best: discounted(found) / discounted(best[:k]), y_true, y_pred, k)


def _mean(measure: Callable[[Any, Any], Any], y_true: Any, y_pred: Any, k: int) -> float:
    k = settings.count("k", k)
    users = [_gains(_unambiguous(a), _unambiguous(b), k) for a, b in _users(y_true, y_pred)]
    values = [measure(found, best) for found, best in users if len(best)]
    if not values:
        raise InputError("y_true holds no relevant item.")
    return float(np.mean(values))


def _users(y_true: Any, y_pred: Any) -> list[tuple[Any, Any]]:
    """Each user's relevant items beside their ranked ones."""
    lists = _values(y_pred)
    if not any(isinstance(entry, Collection) and not isinstance(entry, str) for entry in lists):
        return [(y_true, y_pred)]
    if _is_keyed(y_true) and _is_keyed(y_pred):
        ranked = dict(y_pred.items())
        if missing := [user for user, _ in y_true.items() if user not in ranked]:
            raise InputError(f"y_pred has no list for user {missing[0]!r} of y_true.")
        return [(relevant, ranked[user]) for user, relevant in y_true.items()]
    if len(y_true) != len(y_pred):
        raise InputError(f"y_true has {len(y_true)} users, and y_pred has {len(y_pred)}.")
    return list(zip(_values(y_true), lists, strict=True))


def _values(collection: Any) -> Any:
    return collection.values() if isinstance(collection, Mapping) else collection


def _is_keyed(collection: Any) -> bool:
    """Whether it is a dict, or a pandas Series whose index holds ids and not row numbers."""
    if not hasattr(collection, "iloc"):
        return isinstance(collection, Mapping)
    index = collection.index
    return index.is_unique and (index.name is not None or index.dtype.kind not in "iu")


def _unambiguous(items: Any) -> Any:
    if hasattr(items, "iloc") and (_is_keyed(items) or np.asarray(items).dtype.kind == "f"):
        raise InputError(
            "This Series could have the items as its values or as its index. Pass its .tolist(), "
            "its .index.tolist(), or for gains its .to_dict()."
        )
    return items


def _gains(relevant: Any, ranked: Any, k: int) -> tuple[Any, Any]:
    """The gain at each place, and all the positive gains from the highest down."""
    if isinstance(relevant, str) or not isinstance(relevant, Collection):
        raise InputError(f"A user's relevant items must be a set, list or dict, not {relevant!r}.")
    ranked = np.array(list(ranked)[:k]).tolist()
    if not isinstance(relevant, Mapping):
        relevant = dict.fromkeys(np.array(list(relevant)).tolist(), 1.0)
    if len(set(ranked)) < len(ranked):
        raise InputError(f"A ranked list repeats an item: {ranked}.")
    if len({isinstance(item, str) for item in (*ranked, *relevant)}) > 1:
        raise InputError("Some item ids are text and others are numbers, so they cannot match.")
    gains = np.array(list(relevant.values()), float)
    if not (gains >= 0).all():
        raise InputError("Gains must be numbers of at least 0.")
    found = np.array([relevant.get(item, 0) for item in ranked], float)
    return found, -np.sort(-gains[gains > 0])
