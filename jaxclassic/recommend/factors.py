"""The numerical side of a recommender, in which users and items are numbered from 0."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Int

from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import pytree, static, stored_as
from jaxclassic._data.padding import pad_rows
from jaxclassic._data.rows import padded_size


@stored_as("Factors")
@pytree
class Factors:
    """The numbers that predict ratings, in the order of the ratings' `user_ids` and `item_ids`.

    Attributes:
        users: each user's factors θ, of shape (users, k).
        items: each item's factors x, of shape (items, k).
        user_bias: what each user adds to every rating, of shape (users,).
        item_bias: what each item adds, of shape (items,).
        offset: the scalar that is added to all of them.
    """

    users: Float[Array, "users k"]
    items: Float[Array, "items k"]
    user_bias: Float[Array, " users"]
    item_bias: Float[Array, " items"]
    offset: Float[Array, ""]

    def predict(self, users: Int[Array, " n"], items: Int[Array, " n"]) -> Float[Array, " n"]:
        """Predict unclipped ratings by index and not by id, which works under `jit` and `grad`.

        Args:
            users: each pair's index in `user_ids`.
            items: each pair's index in `item_ids`.

        Returns:
            A rating for each pair, which is NaN if an index is out of range.
        """

        def rows(table: Array, indices: Array) -> Array:
            return jnp.asarray(table).at[indices].get(mode="fill", wrap_negative_indices=False)

        interaction = (rows(self.users, users) * rows(self.items, items)).sum(-1)
        return self.offset + rows(self.user_bias, users) + rows(self.item_bias, items) + interaction

    def size(self) -> Array:
        """Compute sum(θ²) + sum(x²), which the penalty multiplies."""
        return jnp.square(self.users).sum() + jnp.square(self.items).sum()

    def transposed(self) -> "Factors":
        """Return the same factors with the roles of users and items exchanged."""
        return Factors(self.items, self.users, self.item_bias, self.user_bias, self.offset)

    def __repr__(self) -> str:
        return f"Factors(users {np.shape(self.users)}, items {np.shape(self.items)})"


@stored_as("Prior")
class Prior(NamedTuple):
    """A user's factors and then their bias cost `penalty / 2 * (value - mean)²` each."""

    mean: Float[Array, " k+1"]
    penalty: Float[Array, " k+1"]

    @staticmethod
    def plain(k: int, l2: Array | float, bias_l2: Array | float) -> "Prior":
        return Prior(jnp.zeros(k + 1), jnp.append(jnp.full(k, l2), bias_l2))


@pytree
class Lists:
    """Each user's ratings, end to end. For the items, exchange the words."""

    start: Int[Array, " users"]
    count: Int[Array, " users"]
    by_length: Int[Array, " users"]  # the users, from the one with most ratings down
    other: Int[Array, " n"]  # each rating's item
    value: Float[Array, " n"]
    longest: int = static()  # rounded up to a power of two


class RatingArrays(NamedTuple):
    by_user: Lists
    by_item: Lists
    mean: Float[Array, ""]
    spread: Float[Array, ""]  # the ratings' standard deviation, or 1 if they are all alike

    @staticmethod
    def of(by_user: scipy.sparse.csr_array, mean: float, spread: float) -> "RatingArrays":
        size = padded_size(len(by_user.data))

        def lists(matrix: scipy.sparse.sparray) -> Lists:
            start, count = (
                matrix.indptr[:-1].astype(np.int32),
                np.diff(matrix.indptr).astype(np.int32),
            )
            order = np.argsort(-count, kind="stable").astype(np.int32)
            other = pad_rows(matrix.indices.astype(np.int32, copy=False), size)
            longest = 2 ** int(count.max() - 1).bit_length()
            return Lists(start, count, order, other, pad_rows(matrix.data, size), longest)  # type: ignore[arg-type]

        moments = np.array([mean, spread], working_dtype())
        with jax.ensure_compile_time_eval():  # it is cached, and must hold no tracer
            return jax.device_put(RatingArrays(lists(by_user), lists(by_user.tocsc()), *moments))
