"""The items nearest to one item, by their factors or by who chose them."""

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxclassic.recommend.serving import Indices, Numbers, top_indices

_ROUNDINGS = 64  # of two squared lengths, by which a distance from their product may be off


class ItemVectors:
    """A vector for each item, with its squared length."""

    squares: Numbers

    def cosines(self, index: int, allowed: NDArray[np.bool_], n: int) -> tuple[Indices, Numbers]:
        """The n `allowed` items of the highest cosine with this one, and their cosines."""
        lengths = np.sqrt(np.where(self.squares > 0, self.squares, 1))
        cosines = self._products(index) / lengths / lengths[index]
        return (best := top_indices(cosines, allowed, n)), cosines[best]

    def nearest(self, index: int, allowed: NDArray[np.bool_], n: int) -> tuple[Indices, Numbers]:
        """The same by distance. Only those that may be among them are measured exactly."""
        sizes = self.squares + self.squares[index]
        rough, error = sizes - 2 * self._products(index), _ROUNDINGS * np.spacing(sizes)
        limit = (rough + error)[top_indices(-rough, allowed, n)].max(initial=0)
        near = np.flatnonzero(allowed & (rough - error <= limit))
        distances = np.sqrt(self._squared_distances(index, near, rough))
        order = np.argsort(distances, kind="stable")[:n]
        return near[order], distances[order]

    def _products(self, index: int) -> Numbers:
        raise NotImplementedError

    def _squared_distances(self, index: int, others: Indices, rough: Numbers) -> Numbers:
        return rough[others]


class FactorVectors(ItemVectors):
    """The items' factors. Each measure is a mean over the draws."""

    def __init__(self, table: Numbers) -> None:
        self._table, self.squares = table, np.einsum("sik,sik->i", table, table) / len(table)

    def _products(self, index: int) -> Numbers:
        return (self._table @ self._table[:, index, :, None])[..., 0].mean(0)

    def _squared_distances(self, index: int, others: Indices, rough: Numbers) -> Numbers:
        return np.square(self._table[:, others] - self._table[:, index, None]).sum(2).mean(0)


class ChoiceVectors(ItemVectors):
    """The columns of a table of users by items, which holds ones. Its counts are exact."""

    def __init__(self, chosen: scipy.sparse.csr_array) -> None:
        self._by_user, self._by_item, self.squares = chosen, chosen.tocsc(), chosen.sum(0)

    def _products(self, index: int) -> Numbers:
        users = self._by_item.indices[slice(*self._by_item.indptr[index : index + 2])]
        return np.ones(len(users)) @ self._by_user[users]
