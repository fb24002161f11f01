"""A set of ratings under the user's own ids. Its memory grows with the ratings alone."""

import dataclasses
import functools
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxclassic._core import settings
from jaxclassic._core.errors import InputError
from jaxclassic._core.pytree import stored_as
from jaxclassic._core.tables import as_array, as_numbers, as_vector
from jaxclassic._core.targets import read_numbers
from jaxclassic.recommend.factors import RatingArrays
from jaxclassic.recommend.ids import joined, look_up, number_ids, read_distinct_ids, read_ids


@stored_as("Ratings")
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Ratings:
    """Build one with `from_triples`, `from_dense` or `from_sparse`. A rating of 0 is a rating."""

    user_ids: NDArray[Any]  # sorted
    item_ids: NDArray[Any]
    user_index: NDArray[np.int32]  # each rating's place in user_ids; sorted, and then by item
    item_index: NDArray[np.int32]
    values: NDArray[Any]
    times: NDArray[Any] | None = None

    @staticmethod
    def from_triples(users: Any, items: Any, values: Any, *, times: Any = None) -> "Ratings":
        """Ids are integers or strings. A repeated pair keeps its last rating, by `times` if given.

        >>> import jaxclassic as jc
        >>> jc.recommend.Ratings.from_triples(["ann", "ann"], [7, 7], [4, 5]).values.tolist()
        [5.0]
        """
        user_ids, user_index = number_ids(read_ids(users, "users"))
        item_ids, item_index = number_ids(read_ids(items, "items"))
        as_vector(item_index, len(user_index), "items")
        values = as_vector(read_numbers(values, len(user_index), "values"), None, "values")
        return _tidy(
            user_ids, item_ids, user_index, item_index, values, _read_times(times, len(values))
        )

    @staticmethod
    def from_dense(
        Y: Any, R: Any = None, *, rows: str = "items", user_ids: Any = None, item_ids: Any = None
    ) -> "Ratings":
        """Y is items by users, as in the course, unless `rows` is "users".

        R is true where there is a rating. Without it, the missing ratings must be NaN.
        """
        table = as_numbers(as_array(Y, "Y"), "Y")
        rated = ~np.isnan(table) if R is None else as_numbers(as_array(R, "R"), "R")
        if table.ndim != 2 or rated.shape != table.shape or not np.isin(rated, (0, 1)).all():
            raise InputError(
                f"Y must be a matrix, and R one of 0 and 1; Y has shape {table.shape}."
            )
        if R is None and rated.all() and not table.all():
            raise InputError(
                "Y has zeros and no NaN. Say which are ratings: R=(Y != 0), or all ones."
            )
        places = np.nonzero(rated)
        return _from_cells(table.shape, places, table[places], rows, user_ids, item_ids)

    @staticmethod
    def from_sparse(
        M: Any, *, rows: str = "users", user_ids: Any = None, item_ids: Any = None
    ) -> "Ratings":
        """A SciPy matrix of users by items, unless `rows` is "items". Each stored entry counts."""
        if not scipy.sparse.issparse(M) or M.ndim != 2:
            raise InputError(f"M must be a SciPy sparse matrix, not a {type(M).__name__}.")
        cells = M.tocoo()
        return _from_cells(M.shape, (cells.row, cells.col), cells.data, rows, user_ids, item_ids)

    @property
    def users(self) -> NDArray[Any]:
        """Each rating's user id."""
        return self.user_ids[self.user_index]

    @property
    def items(self) -> NDArray[Any]:
        """Each rating's item id."""
        return self.item_ids[self.item_index]

    @functools.cached_property
    def arrays(self) -> RatingArrays:
        """The ratings as a pytree without ids, to pass into `jit`."""
        shape = len(self.user_ids), len(self.item_ids)
        return RatingArrays.of(self.starts, self.item_index, self.values, shape)

    @functools.cached_property
    def starts(self) -> NDArray[Any]:
        """Where each user's ratings begin, and then where the last end."""
        return np.append(0, np.bincount(self.user_index, minlength=len(self.user_ids)).cumsum())

    @functools.cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest rating and the highest."""
        return float(self.values.min()), float(self.values.max())

    def add(self, users: Any, items: Any, values: Any, *, times: Any = None) -> "Ratings":
        """A new set with these ratings too. Of two for one pair, the later in time is kept."""
        new = Ratings.from_triples(users, items, values, times=times)
        old = self.including(new.user_ids, new.item_ids)
        new = new.including(old.user_ids, old.item_ids)
        both = [
            np.concatenate([getattr(part, name) for part in (old, new)])
            for name in ("user_index", "item_index", "values")
        ]
        if old.times is None and times is not None:
            raise InputError("These ratings have no times, so the new ones cannot either.")
        if old.times is None:
            return _tidy(old.user_ids, old.item_ids, *both, None)
        latest = np.full(len(new), old.times.max()) if new.times is None else new.times
        return _tidy(old.user_ids, old.item_ids, *both, np.concatenate([old.times, latest]))

    def including(self, user_ids: Any = (), item_ids: Any = ()) -> "Ratings":
        """The same ratings, in a set that also knows these users and items."""
        users = joined(self.user_ids, read_ids(user_ids, "users"), "users")
        items = joined(self.item_ids, read_ids(item_ids, "items"), "items")
        return dataclasses.replace(
            self,
            user_ids=users,
            item_ids=items,
            user_index=look_up(users, self.user_ids, "users").astype(np.int32)[self.user_index],
            item_index=look_up(items, self.item_ids, "items").astype(np.int32)[self.item_index],
        )

    def split(
        self, test: float = 0.2, *, by: str = "random", key: settings.Key = 0
    ) -> tuple["Ratings", "Ratings"]:
        """Training and test ratings, which both know every id.

        The share `test` is "random", or that share of each "user"'s (who keeps at least one), or
        the latest by "time".
        """
        share = float(settings.number("test", test, high=1, strict=True, dtype=float))
        rank = settings.host_generator(key).permutation(len(self))
        if settings.choice("by", by, ("random", "user", "time")) == "time":
            if self.times is None:
                raise InputError("These ratings have no times. Pass times= to from_triples.")
            rank[np.argsort(self.times, kind="stable")[::-1]] = np.arange(len(self))
        if by == "user":
            counts = np.bincount(self.user_index)
            rank[np.lexsort((rank, self.user_index))] = np.arange(len(self))
            quota = np.minimum(np.round(share * counts), counts - 1)
            held = rank < (counts.cumsum() - counts + quota)[self.user_index]
        else:
            held = rank < round(share * len(self))
        if held.all() or not held.any():
            raise InputError(f"{len(self)} ratings are too few to set {share:.0%} aside.")
        return self._some(~held), self._some(held)

    def _some(self, kept: Any) -> "Ratings":
        columns = (self.user_index[kept], self.item_index[kept], self.values[kept])
        return Ratings(
            self.user_ids, self.item_ids, *columns, None if self.times is None else self.times[kept]
        )

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        users, items = len(self.user_ids), len(self.item_ids)
        return f"Ratings({len(self):,} by {users:,} users of {items:,} items)"


def require_ratings(ratings: Any) -> Ratings:
    if not isinstance(ratings, Ratings):
        raise InputError(
            f"ratings is a {type(ratings).__name__}. Make it with recommend.Ratings.from_triples, "
            f"from_dense or from_sparse."
        )
    return ratings


def _read_times(times: Any, count: int) -> Any:
    if times is None:
        return None
    array = as_vector(as_array(times, "times"), count, "times")
    if (array != array).any():
        raise InputError(f"times has no value in row {(array != array).argmax()}.")
    return (
        array.astype("M8[us]").view(np.int64)
        if array.dtype.kind == "M"
        else as_numbers(array, "times")
    )


def _from_cells(
    shape: Any, places: Any, values: Any, rows: str, user_ids: Any, item_ids: Any
) -> Ratings:
    if settings.choice("rows", rows, ("users", "items")) == "items":
        shape, places = shape[::-1], places[::-1]
    user_ids, user_places = number_ids(read_distinct_ids(user_ids, shape[0], "user_ids"))
    item_ids, item_places = number_ids(read_distinct_ids(item_ids, shape[1], "item_ids"))
    users, items = user_places[places[0]], item_places[places[1]]
    values = as_numbers(values, "The matrix").astype(float)
    for bad in np.flatnonzero(~np.isfinite(values))[:1]:
        raise InputError(
            f"User {user_ids[users[bad]]} has a rating of {values[bad]} "
            f"for item {item_ids[items[bad]]}."
        )
    return _tidy(user_ids, item_ids, users, items, values, None)


def _tidy(user_ids: Any, item_ids: Any, *columns: Any) -> Ratings:
    """Sorted, and with only the last rating of each pair."""
    users, items, values, times = columns
    if not len(values):
        raise InputError("There are no ratings.")
    pairs = users.astype(np.int64) * len(item_ids) + items
    order = np.argsort(pairs, kind="stable") if times is None else np.lexsort((times, pairs))
    pairs = pairs[order]
    order = order[np.append(pairs[1:] != pairs[:-1], True)]
    return Ratings(
        user_ids,
        item_ids,
        users[order],
        items[order],
        values[order],
        None if times is None else times[order],
    )
