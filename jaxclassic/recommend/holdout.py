"""Ratings that are set aside while the penalty is chosen, with no second copy of the rest."""

from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from jaxclassic._base.precision import working_dtype
from jaxclassic._data.padding import pad_rows
from jaxclassic._data.rows import padded_size
from jaxclassic.recommend.ratings import Ratings

HostOrDevice = TypeVar("HostOrDevice", Array, NDArray[np.int32])

_FEWEST_RATINGS, _MOST_RATINGS = 2**11, 2**14  # if a tenth to a fifth of the ratings allows


class Holdout(NamedTuple):
    share: Float[Array | np.ndarray, ""]
    users: Int[Array, " n"]
    items: Int[Array, " n"]
    values: Float[Array, " n"]
    weight: Float[Array, " n"]  # 0 for padding

    @staticmethod
    def of(ratings: Ratings, needed: bool) -> "Holdout":
        """If it is not needed it is all padding, so that a given penalty compiles nothing new."""
        n = len(ratings)
        share = np.asarray(
            min(np.clip(_FEWEST_RATINGS / n, 0.1, 0.2), _MOST_RATINGS / n), working_dtype()
        )
        pairs = ratings.user_index[: n * needed], ratings.item_index[: n * needed]
        held = np.flatnonzero(is_held_out(*pairs, share))
        values = ratings.values[held].astype(share.dtype)
        columns = ratings.user_index[held], ratings.item_index[held], values, np.ones_like(values)
        size = min(padded_size(n) // 4, _MOST_RATINGS)  # from the shapes that are compiled anyway
        return Holdout(share, *(pad_rows(column[:size], size) for column in columns))


def is_held_out(users: HostOrDevice, items: HostOrDevice, share: HostOrDevice) -> HostOrDevice:
    """A hash of each pair, which is the same with users and items exchanged, and on the host."""
    first, second = (
        side.astype(np.uint32) * np.uint32(0x3C6EF372) + np.uint32(0x85EBCA6B)
        for side in (users, items)
    )
    return (first * second) >> 8 < (share * 2**24).astype(np.uint32)
