"""What users choose to rate, which the default lists weigh together with the predicted rating.

An item's utility for a user is the logarithm of a product of three things: its popularity, its lift
from the user's own items, and a factor that grows with the predicted rating. Where the choices tie
or say nothing, the last decides. All of this runs on the host.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse

from jaxclassic._base.pytree import stored_as
from jaxclassic.recommend.ease import Ease
from jaxclassic.recommend.history import rating_scale
from jaxclassic.recommend.ratings import Ratings
from jaxclassic.recommend.serving import Indices, Numbers, implicit_contributions, ridge_gram

# These were chosen on splits of MovieLens and FilmTrust.
_RATING_WEIGHT, _RATING_WEIGHT_ALONE = 0.15, 1.5  # per standard deviation of the ratings
_STRENGTH_SLOPE = 0.6
_FLOOR = 0.02  # the share of a user's highest score below which popularity takes over
_SHORT_HISTORY, _LONG_HISTORY = 5, 500
_TIED_DEVIATIONS = 5
_CLEAR_CLUSTERING, _SAMPLED_USERS, _SAMPLED_ITEMS = 0.015, 256, 1024


@stored_as("LowRank")
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LowRank:
    """The items of an implicit fit. It stands in for `Ease` where users and items are both many."""

    items: Numbers
    l2: float
    confidence: float

    def scores(self, ratings: Ratings, weights: scipy.sparse.csr_array) -> Numbers:
        """As `Ease.scores`."""
        own = (np.split(part, weights.indptr[1:-1]) for part in (weights.indices, weights.data))
        user_factors = [
            implicit_contributions(self._gram, self.items[items], self.confidence, target).sum(1)
            for items, target in zip(*own, strict=True)
        ]
        return np.array(user_factors, self.items.dtype) @ self.items.T

    def contributions(
        self, ratings: Ratings, own: Indices, weights: Numbers, items: Indices
    ) -> Numbers:
        """As `Ease.contributions`."""
        parts = implicit_contributions(self._gram, self.items[own], self.confidence, weights)
        return self.items[items] @ parts

    @functools.cached_property
    def _gram(self) -> Numbers:
        return ridge_gram(self.items, self.l2)


class Utilities(NamedTuple):
    values: Numbers  # users by items
    per_score: Numbers  # their derivatives in the item model's scores
    per_rating: float  # and in the predicted ratings


@stored_as("Ranker")
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Ranker:
    item_model: Ease | LowRank
    trust: float  # from 0, if users' choices differ only by chance, to 1

    def utilities(
        self, ratings: Ratings, histories: scipy.sparse.csr_array, predicted: Numbers
    ) -> Utilities:
        """For users who gave the ratings in `histories`, and have these `predicted` ratings."""
        lengths, weights = np.diff(histories.indptr), histories.copy()
        weights.data = history_weights(ratings, histories.data, np.repeat(lengths, lengths))
        scores = self.item_model.scores(ratings, weights)
        scores[np.repeat(np.arange(len(lengths)), lengths), histories.indices] = 0
        # Dislikes say what to avoid, but not what to show, so they leave more to popularity.
        total = np.maximum(abs(weights).sum(1), 1e-9)
        floor = np.abs(scores).max(1) * (_FLOOR + ((1 - weights.sum(1) / total) / 2) ** 2)
        # If choices are made by chance, so are small differences in popularity, which then tie.
        counts = ratings.item_counts + 1
        slack = (1 - self.trust) * _TIED_DEVIATIONS * np.sqrt(counts)
        popularity = np.minimum((counts + slack) / counts.max(), 1)
        unit = 2 * np.where(floor > 0, floor, 1)[:, None] * popularity
        weight = _RATING_WEIGHT + (1 - self.trust) * _RATING_WEIGHT_ALONE
        per_rating = weight / ratings.spread if ratings.spread else 0.0
        # Like a logarithm for high scores, arcsinh goes on falling through the negative ones.
        values = (
            np.log(popularity) + self.trust * np.arcsinh(scores / unit) + per_rating * predicted
        )
        return Utilities(values, self.trust / np.hypot(scores, unit), per_rating)

    def __eq__(self, other: object) -> bool:
        """A ranker follows from its model's ratings, which JAX compares too.

        So two fits of the same ratings have one tree structure, and share compiled programs.
        """
        return isinstance(other, Ranker)

    def __hash__(self) -> int:
        return 0


def history_weights(ratings: Ratings, values: Numbers, lengths: Indices | int) -> Numbers:
    """How much each of a user's ratings asks for more of the same: 1 at the mean, below 0 if low.

    In a long history, even a poor rating shows what the user watches, so fewer count as low.
    """
    (low, high), mean = rating_scale(ratings), ratings.mean
    if low >= 0 and mean - low <= (high - low) / 4:  # counts or amounts, which hold no dislikes
        neutral = np.zeros(())
    else:
        brevity = _SHORT_HISTORY / (_SHORT_HISTORY + np.asarray(lengths))
        neutral = low + (mean - low) * (0.1 + 0.65 * brevity)
    if not (mean > neutral).all():
        return np.ones_like(values)
    return np.clip((values - neutral) / (mean - neutral), -1, 2.5)


def strengths(ratings: Ratings) -> Numbers:
    """What the item model is fitted to: about 1 for each choice, and more for a higher rating."""
    weights = history_weights(ratings, ratings.values, _LONG_HISTORY)
    return np.maximum(1 + _STRENGTH_SLOPE * (weights - 1), 0)


def trust_in_choices(ratings: Ratings) -> float:
    """From how much more pairs of users' overlaps vary than activity and popularity explain.

    It is measured on a sample, and one too sparse to tell gives the choices the benefit of doubt.
    """
    if not ratings.spread:
        return 1.0
    active = np.flatnonzero(np.diff(ratings.starts))
    users = np.random.default_rng(0).permutation(active)[:_SAMPLED_USERS]
    sample = ratings.as_matrix(np.ones(len(ratings), np.float32))[users]
    counts = sample.sum(0)
    items = np.argsort(-counts, kind="stable")[: min(_SAMPLED_ITEMS, np.count_nonzero(counts))]
    chosen = sample[:, items].toarray()
    expected = _independent_probabilities(chosen)
    pairs, residual = np.triu_indices(len(chosen), 1), chosen - expected
    overlap, excess, variance = (
        (x @ x.T)[pairs].astype(float) for x in (expected, residual, residual**2)
    )
    upper_bound = (excess**2 - variance).sum() + np.sqrt(2 * (variance**2).sum())
    clustering = upper_bound / max((overlap**2).sum(), 1e-30)
    return round(float(np.clip(clustering / _CLEAR_CLUSTERING, 0, 1)) ** 2, 2)


def _independent_probabilities(chosen: Numbers) -> Numbers:
    """Rasch's model: each cell's odds are a user's factor times an item's."""
    if chosen.all():
        return chosen
    by_user, by_item = chosen.sum(1, keepdims=True), chosen.sum(0, keepdims=True)
    odds = by_user * by_item / chosen.sum()
    for axis, wanted in 8 * [(1, by_user), (0, by_item)]:
        odds *= wanted / np.maximum((odds / (1 + odds)).sum(axis, keepdims=True), 1e-30)
    return odds / (1 + odds)
