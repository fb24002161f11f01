"""A new user's ratings or events, read and checked against those that a model was fitted to."""

from collections.abc import Mapping

import numpy as np

from jaxclassic._base.errors import InputError
from jaxclassic._data.frames import index_of, labelled_values
from jaxclassic._data.tables import as_array
from jaxclassic._data.targets import read_numbers
from jaxclassic.recommend.ids import Ids, look_up_all, read_id_list
from jaxclassic.recommend.ratings import Ratings
from jaxclassic.recommend.serving import Indices, Numbers


def read_history(
    given: Mapping[int, float] | Mapping[str, float] | Ids, known: Ratings, implicit: bool
) -> tuple[Indices, Numbers]:
    """The indices of the user's items, in order, and their ratings or counts."""
    counted = implicit or known.events
    takes_items = counted or not known.spread
    if takes_items and _is_series_of_items(given, known):
        pairs = None
    else:
        pairs = dict(given) if isinstance(given, Mapping) else labelled_values(given, "ratings")
    if pairs is None:
        if not takes_items:
            raise InputError(f"recommend_for takes a dict from item to rating, not {given!r}.")
        indices = look_up_all(known.item_ids, read_id_list(given, "ratings"), "items")
        items, counts = np.unique(indices, return_counts=True)
        return items, counts.astype(float) if counted else np.full(len(items), known.mean)
    items = look_up_all(known.item_ids, list(pairs), "items")
    if not pairs:
        return items, np.zeros(0)
    values = read_numbers(list(pairs.values()), len(items), "ratings")[:, 0]
    low, high = rating_scale(known)
    if counted and (values.min() < 0 or values.max() == 0):
        raise InputError(f"Counts of events cannot be negative, or all 0, as they are in {pairs}.")
    if not takes_items and (np.abs(values - values.clip(low, high)) > high - low).any():
        raise InputError(f"The model's ratings go from {low:g} to {high:g}, unlike {pairs}.")
    return np.sort(items), values[np.argsort(items)]


def rating_scale(ratings: Ratings) -> tuple[float, float]:
    """The lowest rating and the highest. Stars that are all high are taken to start at 1."""
    low, high = ratings.scale
    return (1.0 if max(high / 2, 1) < low <= high <= 10 else low), high


def _is_series_of_items(given: object, known: Ratings) -> bool:
    """Whether a pandas Series is a column of a log, and not counts with the items as its index."""
    index = index_of(given)
    if index is None or np.ndim(given) != 1:  # type: ignore[arg-type]
        return False
    ids = set(known.item_ids.tolist())
    as_items, as_counts = (set(as_array(x, "ratings").tolist()) <= ids for x in (given, index))
    if as_items and as_counts and len(index) and getattr(given, "name", None) != "count":
        raise InputError(
            "Both the index and the values of this Series could be items. Pass .tolist() for a "
            "list of items, or .to_dict() for counts by item."
        )
    return as_items and not as_counts
