"""A set of ratings under the user's own ids. Its memory grows with the ratings alone."""

import dataclasses
import functools
import re
from typing import Any, Literal

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import stored_as
from jaxclassic._data import settings
from jaxclassic._data.categories import are_missing, is_time, numpy_time
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.tables import as_array, as_numbers, as_vector, sparse_rows
from jaxclassic._data.targets import read_numbers
from jaxclassic.recommend.factors import RatingArrays
from jaxclassic.recommend.ids import (
    IdArray,
    Ids,
    joined,
    look_up,
    number_ids,
    read_distinct_ids,
    read_ids,
    read_numbered_ids,
)
from jaxclassic.recommend.labelled import read_matrix

_USERS = re.compile("user|customer", re.IGNORECASE)
_ITEMS = re.compile("item|movie|film|product", re.IGNORECASE)


@stored_as("Ratings")
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Ratings:
    """A set of ratings under your own ids, whose memory grows with the ratings alone.

    Build one with `from_triples`, `from_dense`, `from_sparse` or `from_events`. A rating of 0 is a
    rating. The n ratings are sorted by user, and then by item.

    Attributes:
        user_ids: the sorted ids of the users, of shape (users,).
        item_ids: the sorted ids of the items, of shape (items,).
        user_index: each rating's index in `user_ids`, of shape (n,).
        item_index: each rating's index in `item_ids`, of shape (n,).
        values: the ratings, of shape (n,).
        times: when each was given, of shape (n,), or None. Dates are in microseconds.
        events: whether the values are counts of clicks or purchases.

    Example:
        >>> import jaxclassic as jc
        >>> ratings = jc.recommend.Ratings.from_triples(["ann", "bob"], ["Heat", "Up"], [5, 3])
        >>> ratings.add(["ann"], ["Up"], [4])
        Ratings(3 by 2 users of 2 items)
    """

    user_ids: IdArray  # sorted
    item_ids: IdArray
    user_index: NDArray[np.int32]  # each rating's index in user_ids; sorted, and then by item
    item_index: NDArray[np.int32]
    values: NDArray[np.floating]
    times: NDArray[np.number] | None = None
    events: bool = False

    @staticmethod
    def from_triples(
        users: ArrayLike, items: ArrayLike, values: ArrayLike, *, times: ArrayLike | None = None
    ) -> "Ratings":
        """Read ratings from three columns. A repeated pair keeps its last, by `times` if given.

        Args:
            users: each rating's user id, an integer or a string.
            items: each rating's item id.
            values: the ratings.
            times: when each was given, as numbers or as dates in any unit.

        Returns:
            The ratings. pandas Series are matched by their index.

        Raises:
            InputError: if an id, a rating or a time is missing, or the lengths differ.

        Example:
            >>> import jaxclassic as jc
            >>> jc.recommend.Ratings.from_triples(["ann", "ann"], [7, 7], [4, 5]).values.tolist()
            [5.0]
        """
        return _from_columns(users, items, values, times, events=False)

    @staticmethod
    def from_events(
        users: ArrayLike,
        items: ArrayLike,
        counts: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
    ) -> "Ratings":
        """Read clicks, plays or purchases. Repeats are counted, and `fit` then uses "implicit".

        Args:
            users: each event's user id, an integer or a string.
            items: each event's item id.
            counts: how much each row counts, such as a quantity or minutes watched. By default 1.
            times: when each happened, as numbers or as dates. A pair keeps its latest time.

        Returns:
            The events, whose `values` are each pair's total. pandas Series are matched by index.

        Raises:
            InputError: if a count is not positive, an id is missing, or the lengths differ.

        Example:
            >>> import jaxclassic as jc
            >>> jc.recommend.Ratings.from_events(["ann"] * 3, ["tea", "jam", "tea"]).values.tolist()
            [1.0, 2.0]
        """
        return _from_columns(users, items, counts, times, events=True)

    @staticmethod
    def from_dense(
        Y: ArrayLike,
        R: ArrayLike | None = None,
        *,
        rows: Literal["users", "items"] | None = None,
        user_ids: ArrayLike | None = None,
        item_ids: ArrayLike | None = None,
    ) -> "Ratings":
        """Read ratings from a matrix, or from a pivot table, which keeps its ids.

        Args:
            Y: the matrix. In a frame, the header has the ids of the columns, and those of the rows
                are the index or else a column of ids, as polars' `pivot` leaves.
            R: true where there is a rating. Without it, the missing ratings must be NaN or null.
            rows: "items" or "users". The default is "items", as in the course, unless a frame's row
                ids are named for users or customers, or its header for items, movies, films or
                products.
            user_ids: the users' ids in order, in place of Y's own or of 0, 1, 2, ...
            item_ids: the same for the items.

        Returns:
            The ratings.

        Raises:
            InputError: if the shapes or the ids do not match, or Y has zeros and nothing says
                whether they are ratings.

        Example:
            >>> import numpy as np, jaxclassic as jc
            >>> jc.recommend.Ratings.from_dense([[5, np.nan, 4], [np.nan, 2, 1]])
            Ratings(4 by 3 users of 2 items)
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
        M: Any,
        *,
        rows: Literal["users", "items"] = "users",
        user_ids: ArrayLike | None = None,
        item_ids: ArrayLike | None = None,
    ) -> "Ratings":
        """Read ratings from a SciPy matrix. A stored 0 counts, and repeated entries add up.

        Args:
            M: the sparse matrix.
            rows: what its rows are, "users" or "items".
            user_ids: the users' ids in order. By default they are 0, 1, 2, ...
            item_ids: the same for the items.

        Returns:
            The ratings. To keep the last of a repeated pair, use `from_triples`.

        Raises:
            InputError: if M is not sparse or holds a NaN, or the ids do not match its shape.

        Example:
            >>> import scipy.sparse, jaxclassic as jc
            >>> jc.recommend.Ratings.from_sparse(scipy.sparse.csr_array([[5, 0, 4], [0, 2, 1]]))
            Ratings(4 by 2 users of 3 items)
        """
        if not scipy.sparse.issparse(M) or M.ndim != 2:
            raise InputError(f"M must be a SciPy sparse matrix, not a {type(M).__name__}.")
        cells = sparse_rows(M).tocoo()
        return _from_cells(M.shape, (cells.row, cells.col), cells.data, rows, user_ids, item_ids)

    @property
    def users(self) -> IdArray:
        """Each rating's user id."""
        return self.user_ids[self.user_index]

    @property
    def items(self) -> IdArray:
        """Each rating's item id."""
        return self.item_ids[self.item_index]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of items."""
        return len(self.user_ids), len(self.item_ids)

    @functools.cached_property
    def matrix(self) -> scipy.sparse.csr_array:
        """The ratings as a SciPy array of users by items, in the order of their ids."""
        return self.as_matrix(self.values)

    def as_matrix(self, values: NDArray[np.floating]) -> scipy.sparse.csr_array:
        """Lay out other values as `matrix` lays out the ratings.

        Args:
            values: a number for each rating, in the order of the `values` field.

        Returns:
            A SciPy array of users by items, which shares the memory of `values`.
        """
        starts = self.starts.astype(np.int32)
        return scipy.sparse.csr_array((values, self.item_index, starts), self.shape)

    @functools.cached_property
    def arrays(self) -> RatingArrays:
        """The ratings as a pytree without ids, to pass into `jit`."""
        by_user = self.as_matrix(self.values.astype(working_dtype()))
        return RatingArrays.of(by_user, self.mean, self.spread or 1)

    @functools.cached_property
    def starts(self) -> NDArray[np.intp]:
        """The index at which each user's ratings begin, and then the number of ratings."""
        return np.searchsorted(self.user_index, np.arange(len(self.user_ids) + 1, dtype=np.int32))

    @functools.cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest rating and the highest."""
        return float(self.values.min()), float(self.values.max())

    @functools.cached_property
    def mean(self) -> float:
        """The mean rating."""
        return float(self.values.mean())

    @functools.cached_property
    def spread(self) -> float:
        """The ratings' standard deviation, which is exactly 0 if they are all equal."""
        return float(self.values.std()) if self.scale[0] < self.scale[1] else 0.0

    @functools.cached_property
    def item_counts(self) -> NDArray[np.intp]:
        """How many users have rated each item."""
        return np.bincount(self.item_index, minlength=len(self.item_ids))

    def add(
        self,
        users: ArrayLike,
        items: ArrayLike,
        values: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
    ) -> "Ratings":
        """Make a new set with more ratings. Of two for one pair, the later in time is kept.

        Args:
            users: each new rating's user id, which need not be known yet.
            items: each new rating's item id.
            values: the ratings. Events need none, and add to their pairs' counts.
            times: when each was given. By default they count as the latest.

        Returns:
            The old ratings and the new, as a `Ratings`.

        Raises:
            InputError: if a value is missing, the lengths or the ids' types differ, or only the new
                ratings have times.
        """
        new = _from_columns(users, items, values, times, self.events)
        old = self.including(new.user_ids, new.item_ids)
        new = new.including(old.user_ids, old.item_ids)
        both = (
            np.concatenate([old.user_index, new.user_index]),
            np.concatenate([old.item_index, new.item_index]),
            np.concatenate([old.values, new.values]),
        )
        if old.times is None and times is not None:
            raise InputError("These ratings have no times, so the new ones cannot either.")
        if old.times is None:
            return _tidy(old.user_ids, old.item_ids, *both, None, events=self.events)
        latest = np.full(len(new), old.times.max()) if new.times is None else new.times
        times = np.concatenate([old.times, latest])
        return _tidy(old.user_ids, old.item_ids, *both, times, events=self.events)

    def including(self, user_ids: Ids = (), item_ids: Ids = ()) -> "Ratings":
        """Make a set of the same ratings that also knows some users and items without any.

        Args:
            user_ids: the users to add.
            item_ids: the items to add.

        Returns:
            A `Ratings`.

        Raises:
            InputError: if the ids are of another type than those of the set.
        """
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
        self,
        test: float = 0.2,
        *,
        by: Literal["random", "user", "time"] = "random",
        key: settings.Key = 0,
    ) -> tuple["Ratings", "Ratings"]:
        """Split the ratings into a training set and a test set, which both know every id.

        Args:
            test: the share of the ratings to hold out.
            by: "random" draws them from all the ratings, "user" draws that share of each user's and
                leaves each at least one, and "time" takes the latest.
            key: an integer or a JAX key, for the draw.

        Returns:
            The training ratings and the test ratings.

        Raises:
            InputError: if either set would be empty, or `by` is "time" and there are no times.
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

    def _some(self, kept: NDArray[np.bool_]) -> "Ratings":
        columns = (self.user_index[kept], self.item_index[kept], self.values[kept])
        times = None if self.times is None else self.times[kept]
        return Ratings(self.user_ids, self.item_ids, *columns, times, self.events)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        users, items = len(self.user_ids), len(self.item_ids)
        kind = " pairs with events," * self.events
        return f"Ratings({len(self):,}{kind} by {users:,} users of {items:,} items)"


def require_ratings(ratings: object) -> Ratings:
    if not isinstance(ratings, Ratings):
        raise InputError(
            f"ratings is a {type(ratings).__name__}. Make it with recommend.Ratings.from_triples, "
            f"from_dense, from_sparse or from_events."
        )
    return ratings


def _from_columns(
    users: ArrayLike,
    items: ArrayLike,
    values: ArrayLike | None,
    times: ArrayLike | None,
    events: bool,
) -> Ratings:
    name = "counts" if events else "values"
    given = {"items": items, name: values, "times": times}
    items, values, times = (
        align_rows(column, index_of(users), title, "users") for title, column in given.items()
    )
    user_ids, user_index = read_numbered_ids(users, "users")
    item_ids, item_index = read_numbered_ids(items, "items")
    n = len(as_vector(item_index, len(user_index), "items"))
    if values is None and not events:
        raise InputError("Ratings need values. For clicks or purchases, use Ratings.from_events.")
    column = np.ones(n) if values is None else as_vector(read_numbers(values, n, name), None, name)
    if events and (column <= 0).any():
        row = (column <= 0).argmax()
        raise InputError(f"counts must be positive, and row {row} has {column[row]:g}. Drop it.")
    columns = user_index, item_index, column, _read_times(times, n)
    return _tidy(user_ids, item_ids, *columns, events=events)


def _read_times(times: ArrayLike | None, count: int) -> NDArray[np.number] | None:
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
    shape: tuple[int, ...],
    indices: tuple[NDArray[np.intp], ...],
    values: NDArray[np.number],
    rows: str,
    user_ids: ArrayLike | None,
    item_ids: ArrayLike | None,
) -> Ratings:
    if settings.choice("rows", rows, ("users", "items")) == "items":
        shape, indices = shape[::-1], indices[::-1]
    user_ids, user_indices = number_ids(read_distinct_ids(user_ids, shape[0], "user_ids"))
    item_ids, item_indices = number_ids(read_distinct_ids(item_ids, shape[1], "item_ids"))
    users, items = user_indices[indices[0]], item_indices[indices[1]]
    cells = as_numbers(values, "The matrix").astype(float)
    for bad in np.flatnonzero(~np.isfinite(cells))[:1]:
        raise InputError(
            f"User {user_ids[users[bad]]} has a rating of {cells[bad]} "
            f"for item {item_ids[items[bad]]}."
        )
    return _tidy(user_ids, item_ids, users, items, cells, None)


def _tidy(
    user_ids: IdArray, item_ids: IdArray, users: NDArray[np.int32], items: NDArray[np.int32],
    values: NDArray[np.floating], times: NDArray[np.number] | None, events: bool = False,
) -> Ratings:  # fmt: skip
    """Sorted, and with the last rating of each pair, or the total of its events."""
    if not len(values):
        raise InputError(f"There are no {'events' if events else 'ratings'}.")
    pairs = users.astype(np.int64) * len(item_ids) + items
    order = _stable_order(pairs) if times is None else np.lexsort((times, pairs))
    pairs = pairs[order]
    is_last = np.append(pairs[1:] != pairs[:-1], True)
    last = order[is_last]
    if events and len(last) < len(order):
        values = np.add.reduceat(values[order], np.flatnonzero(np.roll(is_last, 1)), dtype=float)
    else:
        values = values[last]
    times = None if times is None else times[last]
    return Ratings(user_ids, item_ids, users[last], items[last], values, times, events)


def _stable_order(keys: NDArray[np.int64]) -> NDArray[np.intp]:
    """Sorting the keys with their indices in the low bits is several times quicker than argsort."""
    bits = len(keys).bit_length()
    if int(keys.max()) >> (63 - bits) or (keys[1:] >= keys[:-1]).all():
        return np.argsort(keys, kind="stable")
    return np.sort(keys << bits | np.arange(len(keys))) & (2**bits - 1)
