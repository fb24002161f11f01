"""Top-n lists: which items may be in one, their order, and what led to each."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxclassic._data import settings
from jaxclassic.recommend import serving
from jaxclassic.recommend.factors import Factors, Prior
from jaxclassic.recommend.ids import IdArray, Ids, look_up_all, read_id_list
from jaxclassic.recommend.implicit import Confidence
from jaxclassic.recommend.ranker import Ranker, Utilities, history_weights
from jaxclassic.recommend.ratings import Ratings
from jaxclassic.recommend.serving import Indices, Numbers
from jaxclassic.recommend.similarity import ChoiceVectors, FactorVectors, ItemVectors

Order = Literal["relevance", "rating"]


class _Pair(NamedTuple):
    items: Any
    scores: Any


class Ranking(_Pair):
    """A list of items, best first, which unpacks as `(items, scores)`.

    An item's score is what `predict` gives, lowered to the score above it if it would be higher, as
    it can be in a list by relevance. If the ratings are all equal, it is the `relevance` instead.

    Attributes:
        items: the items' ids, of shape (n,). For many users, this and each other field has an entry
            for each user.
        scores: their scores, of shape (n,).
        ratings: what `predict` gives for each item, whatever the order.
        relevance: each item's relevance as a share of the first's, or None for a list by rating.
        reasons: for each item, the user's own items that did most to raise it, if asked for.
        fallback: true if the user has no ratings, so that the list is the one for anyone.
    """

    ratings: Any = None
    relevance: Any = None
    reasons: Any = None
    fallback: Any = False

    @staticmethod
    def of_each(rankings: Sequence["Ranking"]) -> "Ranking":
        """Join the rankings of single users into one for all of them.

        Args:
            rankings: one for each user.

        Returns:
            A `Ranking` whose fields have an entry for each user.
        """
        joined = Ranking([each.items for each in rankings], [each.scores for each in rankings])
        for name in ("ratings", "relevance", "reasons"):
            values = [getattr(each, name) for each in rankings]
            setattr(joined, name, None if values and values[0] is None else values)
        joined.fallback = np.array([each.fallback for each in rankings], bool)
        return joined


class Request(NamedTuple):
    n: int
    by: Order
    allowed: NDArray[np.bool_]
    reasons: int

    @staticmethod
    def read(
        item_ids: IdArray,
        n: int,
        by: Order,
        among: Ids | None,
        exclude: Ids | None,
        reasons: int,
    ) -> "Request":
        allowed = np.full(len(item_ids), among is None)
        for name, ids, value in (("among", among, True), ("exclude", exclude, False)):
            if ids is not None:
                remedy = f" Drop it from {name}, or add it with Ratings.including before the fit."
                allowed[look_up_all(item_ids, read_id_list(ids, name), "items", remedy)] = value
        by = settings.choice("by", by, ("relevance", "rating"))
        return Request(
            settings.count("n", n), by, allowed, settings.count("reasons", reasons, low=0)
        )


@dataclasses.dataclass(frozen=True)
class ListBuilder:
    """The parts of a recommender that its lists need, as NumPy arrays."""

    draws: Factors
    prior: Prior
    item_means: Numbers
    biases: bool
    ratings: Ratings
    ranker: Ranker | None
    confidence: Confidence | None
    scale: tuple[float, float]

    def of_users(self, users: Indices, request: Request) -> Iterable[Ranking]:
        step = max(1, serving.BLOCK_CELLS // 4 // len(self.item_means))
        for first in range(0, len(users), step):
            block = users[first : first + step]
            histories = self.ratings.matrix[block]
            user_factors = self.draws.users[:, block], self.draws.user_bias[:, block]
            yield from self._rank(
                histories, serving.item_scores(self.draws, *user_factors), request
            )

    def of_new_user(self, items: Indices, values: Numbers, request: Request) -> Ranking:
        shape = 1, len(self.item_means)
        history = scipy.sparse.csr_array((values, items, [0, len(items)]), shape)
        if not len(items):
            estimates = self.item_means[None].copy()
        elif self.confidence is None:
            taste = serving.new_user(self.draws, self.prior, self.biases, items, values)
            estimates = serving.item_scores(self.draws, *taste)
        else:
            parts = self._implicit_contributions(self.confidence, items, values)
            estimates = parts.sum(1).astype(self.item_means.dtype)[None] @ self._items[0].T
        (ranking,) = self._rank(history, estimates, request)
        return ranking

    def _rank(
        self, histories: scipy.sparse.csr_array, estimates: Numbers, request: Request
    ) -> Iterable[Ranking]:
        estimates[np.diff(histories.indptr) == 0] = self.item_means
        utilities = None
        # Equal ratings would leave the order by rating to rounding errors.
        if self.ranker is not None and (request.by == "relevance" or not self.ratings.spread):
            utilities = self.ranker.utilities(self.ratings, histories, estimates)
        for user, predicted in enumerate(estimates):
            own = slice(*histories.indptr[user : user + 2])
            items, values = histories.indices[own], histories.data[own]
            allowed = request.allowed.copy()
            allowed[items] = False
            order = predicted if utilities is None else utilities.values[user]
            best = serving.top_indices(order, allowed, request.n)
            ranking = self._ranking(best, predicted, None if utilities is None else order)
            ranking.fallback = not len(items)
            if request.reasons:
                parts = self._contributions(items, values, best, utilities, user)
                ranking.reasons = [
                    self.ratings.item_ids[items[serving.top_indices(row, row > 0, request.reasons)]]
                    for row in parts
                ]
            yield ranking

    def _ranking(self, best: Indices, predicted: Numbers, utilities: Numbers | None) -> Ranking:
        ratings, relevance = np.clip(predicted[best], *self.scale), None
        scores = np.minimum.accumulate(ratings)
        if utilities is not None:
            relevance = np.exp(utilities[best] - utilities[best[:1]]).astype(ratings.dtype)
            scores = scores if self.ratings.spread else relevance
        ranking = Ranking(self.ratings.item_ids[best], scores)
        ranking.ratings, ranking.relevance = ratings, relevance
        return ranking

    def _contributions(
        self, own: Indices, values: Numbers, best: Indices, utilities: Utilities | None, user: int
    ) -> Numbers:
        """What each of the user's own items, across, adds to each entry. Every model is linear."""
        if not len(own) or not len(best):
            return np.zeros((len(best), len(own)))
        if self.confidence is not None:
            return self._items[0, best] @ self._implicit_contributions(self.confidence, own, values)
        # The user's bias is left out, since it raises every item alike.
        parts = serving.rating_contributions(self.draws, self.prior, self.biases, own, values)[
            :, :-1
        ]
        estimates = (self._items[:, best] @ parts).mean(0)
        if self.ranker is None or utilities is None:
            return estimates
        weights = history_weights(self.ratings, values, len(own))
        scores = self.ranker.item_model.contributions(self.ratings, own, weights, best)
        return utilities.per_score[user, best, None] * scores + utilities.per_rating * estimates

    def _implicit_contributions(
        self, confidence: Confidence, own: Indices, counts: Numbers
    ) -> Numbers:
        return serving.implicit_contributions(
            self._gram, self._items[0, own], *confidence.terms(counts)
        )

    @functools.cached_property
    def item_vectors(self) -> ItemVectors:
        if self.ranker is not None and not self.ratings.spread:
            return ChoiceVectors(self.ratings.as_matrix(np.ones(len(self.ratings))))
        return FactorVectors(self._items)

    @property
    def _items(self) -> Numbers:
        return np.asarray(self.draws.items)

    @functools.cached_property
    def _gram(self) -> Numbers:
        return serving.ridge_gram(self._items[0], float(self.prior.penalty[0, 0]))
