"""A set of ratings under the user's own ids. Its memory grows with the ratings alone."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import stored_as
from jaxclassic._data import settings
from jaxclassic._data.categories import are_missing, is_time, numpy_time
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.tables import as_array, as_numbers, as_vector, sparse_rows
from jaxclassic._data.targets import read_numbers
from jaxclassic.recommend.factors import RatingArrays
from jaxclassic.recommend.ids import joined, look_up, number_ids, read_distinct_ids, read_ids
from jaxclassic.recommend.labelled import read_matrix

_USERS = re.compile("user|customer", re.IGNORECASE)
_ITEMS = re.compile("item|movie|film|product", re.IGNORECASE)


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
        """Ratings from three columns. A repeated pair keeps its last rating, by `times` if given.

        Args:
            users: each rating's user id, an integer or a string.
            items: each rating's item id.
            values: the ratings.
            times: when each was given, as numbers or as dates in any unit.

        Returns:
            The ratings. pandas Series are matched by their index.

        >>> import jaxclassic as jc
        >>> jc.recommend.Ratings.from_triples(["ann", "ann"], [7, 7], [4, 5]).values.tolist()
        [5.0]
        """
        given = {"items": items, "values": values, "times": times}
        items, values, times = (
            align_rows(column, index_of(users), name, "users") for name, column in given.items()
        )
        user_ids, user_index = number_ids(read_ids(users, "users"))
        item_ids, item_index = number_ids(read_ids(items, "items"))
        as_vector(item_index, len(user_index), "items")
        values = as_vector(read_numbers(values, len(user_index), "values"), None, "values")
        return _tidy(
            user_ids, item_ids, user_index, item_index, values, _read_times(times, len(values))
        )

    @staticmethod
    def from_dense(
        Y: Any,
        R: Any = None,
        *,
        rows: str | None = None,
        user_ids: Any = None,
        item_ids: Any = None,
    ) -> "Ratings":
        """Ratings from a matrix, or from a pivot table, which keeps its ids.

        Args:
            Y: the matrix. In a frame, the header has the ids of the columns, and those of the rows
                are the index or else a column of ids, as polars' `pivot` leaves.
            R: true where there is a rating. Without it, the missing ratings must be NaN or null.
            rows: "items" or "users". The default is "items", as in the course, unless a frame's
                row ids are named for users or customers, or its header for items, movies, films
                or products.
            user_ids: the users' ids in order, in place of Y's own or of 0, 1, 2, ...
            item_ids: the same for the items.

        Returns:
            The ratings.
        """
        matrix = read_matrix(Y, "Y")
        table, down, across = matrix
        rated = ~np.isnan(table) if R is None else read_matrix(R, "R").ordered_as(matrix, "R")
        if table.ndim != 2 or rated.shape != table.shape or not np.isin(rated, (0, 1)).all():
            raise InputError(
                f"Y must be a matrix, and R one of 0 and 1; Y has shape {table.shape}."
            )
        if R is None and rated.all() and not table.all():
            raise InputError(
                "Y has zeros and no NaN. Say which are ratings: R=(Y != 0), or all ones."
            )
        if rows is None:
            named = _USERS.search(down.title) or (
                _ITEMS.search(across.title) and not _USERS.search(across.title)
            )
            rows = "users" if named else "items"
        by_user = settings.choice("rows", rows, ("users", "items")) == "users"
        users, items = (down, across) if by_user else (across, down)
        user_ids = users.ids if user_ids is None else user_ids
        item_ids = items.ids if item_ids is None else item_ids
        indices = np.nonzero(rated)
        return _from_cells(table.shape, indices, table[indices], rows, user_ids, item_ids)

    @staticmethod
    def from_sparse(
        M: Any, *, rows: str = "users", user_ids: Any = None, item_ids: Any = None
    ) -> "Ratings":
        """Ratings from a SciPy matrix. A stored 0 counts, and repeated entries add up, as in SciPy.

        Args:
            M: the sparse matrix.
            rows: what its rows are, "users" or "items".
            user_ids: the users' ids in order. By default they are 0, 1, 2, ...
            item_ids: the same for the items.

        Returns:
            The ratings. To keep the last of a repeated pair, use `from_triples`.
        """
        if not scipy.sparse.issparse(M) or M.ndim != 2:
            raise InputError(f"M must be a SciPy sparse matrix, not a {type(M).__name__}.")
        cells = sparse_rows(M).tocoo()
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
    if (missing := are_missing(array)).any():
        raise InputError(f"times has no value in row {missing.argmax()}.")
    if array.dtype == object and count and all(map(is_time, array)):
        array = np.array([numpy_time(time) for time in array])
    if array.dtype.kind in "mM":
        return array.astype(f"{array.dtype.kind}8[us]").view(np.int64)
    return as_numbers(array, "times")


def _from_cells(
    shape: Any, indices: Any, values: Any, rows: str, user_ids: Any, item_ids: Any
) -> Ratings:
    if settings.choice("rows", rows, ("users", "items")) == "items":
        shape, indices = shape[::-1], indices[::-1]
    user_ids, user_indices = number_ids(read_distinct_ids(user_ids, shape[0], "user_ids"))
    item_ids, item_indices = number_ids(read_distinct_ids(item_ids, shape[1], "item_ids"))
    users, items = user_indices[indices[0]], item_indices[indices[1]]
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
