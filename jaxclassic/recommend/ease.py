"""EASE (Steck 2019): a ridge regression of each item's column on all the other items' columns.

With P = (ZᵀZ + I)⁻¹, the weight of item i in the regression of item j is -P[i, j] / P[j, j]. Where
users are fewer than items, P is reached through (ZZᵀ + I)⁻¹ by Woodbury's identity, so the one
square matrix has the side of whichever are fewer.
"""

import dataclasses
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import compiled
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import stored_as
from jaxclassic._linalg.cholesky import inverse_factor
from jaxclassic.recommend.ratings import Ratings
from jaxclassic.recommend.serving import Indices, Numbers

MAX_SIDE, _MAX_PRODUCTS = 4096, 5e11

# Chosen on splits of MovieLens and FilmTrust. The penalty has a part for each of an item's users,
# which acts as dropout (Steck 2020). Busy users and popular items count for a little less.
_L2_PER_ROOT, _L2_RANGE, _L2_PER_USER = 0.7, (80, 600), 0.5
_USER_DISCOUNT, _ITEM_DISCOUNT = 0.25, 0.15


@stored_as("Ease")
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Ease:
    inverse: Numbers  # items by items, or users by users
    entries: Numbers | None  # of Z, in the ratings' order, if `inverse` is the users'
    input_scale: Numbers
    output_scale: Numbers

    @staticmethod
    def affords(ratings: Ratings) -> bool:
        """Whether the square matrix is small enough to keep, and takes only seconds to form."""
        side, length = sorted(ratings.shape)
        return side <= MAX_SIDE and length * side**2 <= _MAX_PRODUCTS

    @staticmethod
    def of(ratings: Ratings, strengths: Numbers) -> "Ease":
        """Fitted to the table that has `strengths` in place of the ratings."""
        (n_users, n_items), dtype = ratings.shape, working_dtype()
        squares = np.bincount(ratings.item_index, strengths**2, n_items)
        l2 = np.clip(_L2_PER_ROOT * len(ratings) ** 0.5, *_L2_RANGE)
        scale = (l2 + _L2_PER_USER * squares) ** -0.5
        activity = np.diff(ratings.starts)[ratings.user_index] * n_users / len(ratings)
        entries = strengths * scale[ratings.item_index] * activity ** (-_USER_DISCOUNT / 2)
        Z, by_users = ratings.as_matrix(entries.astype(dtype)), n_users < n_items
        tall = Z.T.tocsr() if by_users else Z
        gram = jnp.asarray(np.eye(tall.shape[1], dtype=dtype))
        for block in _dense_blocks(tall):
            gram = _add_gram(gram, block)
        inverse = _invert(gram)
        if by_users:
            leverages = [np.asarray(_leverages(inverse, block)) for block in _dense_blocks(tall)]
            diagonal = 1 - np.concatenate(leverages)[:n_items]
        else:
            diagonal = np.diagonal(np.asarray(inverse))
        output_scale = (ratings.item_counts + 1) ** -_ITEM_DISCOUNT / (diagonal * scale)
        scales = scale.astype(dtype), output_scale.astype(dtype)
        return Ease(np.asarray(inverse), Z.data if by_users else None, *scales)

    def scores(self, ratings: Ratings, weights: scipy.sparse.csr_array) -> Numbers:
        """Users by items, from the weight of each user's own items. Those items' mean nothing."""
        scaled = weights.copy()
        scaled.data = (weights.data * self.input_scale[weights.indices]).astype(self.inverse.dtype)
        return self._similarities(ratings, scaled) * self.output_scale

    def contributions(
        self, ratings: Ratings, own: Indices, weights: Numbers, items: Indices
    ) -> Numbers:
        """What each of a user's own items, across, adds to the score of each of `items`."""
        shape, ones = (len(items), ratings.shape[1]), np.ones(len(items), self.inverse.dtype)
        picks = scipy.sparse.csr_array((ones, (np.arange(len(items)), items)), shape)
        similarities = self._similarities(ratings, picks)[:, own]
        return self.output_scale[items, None] * similarities * (self.input_scale[own] * weights)

    def _similarities(self, ratings: Ratings, rows: scipy.sparse.csr_array) -> Numbers:
        """`rows @ -P`, off P's diagonal."""
        if self.entries is None:
            return -(rows @ self.inverse)
        Z = ratings.as_matrix(self.entries)
        return ((Z @ rows.toarray().T).T @ self.inverse) @ Z


def _dense_blocks(matrix: scipy.sparse.csr_array) -> Iterator[Numbers]:
    """Of equal sizes, so that they compile once."""
    n_rows, width = matrix.shape
    n_blocks = -(-n_rows // max(hardware.block_rows(width), 1024))
    size = -(-n_rows // n_blocks)
    for first in range(0, n_rows, size):
        block = matrix[first : first + size]
        block.resize(size, width)
        yield block.toarray()


@compiled()
def _add_gram(gram: Float[Array, "d d"], block: Numbers) -> Float[Array, "d d"]:
    return gram + block.T @ block


@compiled()
def _invert(gram: Float[Array, "d d"]) -> Float[Array, "d d"]:
    factor = inverse_factor(gram)
    return factor @ factor.T


@compiled()
def _leverages(inverse: Float[Array, "d d"], block: Numbers) -> Float[Array, " n"]:
    return ((block @ inverse) * block).sum(1)
