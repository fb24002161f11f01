"""The fitted recommender: serving by id, and its objective."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.info import HISTORIES, Info, report
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as, take
from jaxclassic._base.trainable import Trainable, hold, in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.boundary import Data
from jaxclassic._data.frames import align_rows, index_of, labelled_values
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.shards import Devices
from jaxclassic._data.tables import as_array
from jaxclassic._data.targets import read_numbers
from jaxclassic._data.user_input import read_arrays
from jaxclassic.recommend import serving
from jaxclassic.recommend.factors import Factors, Prior
from jaxclassic.recommend.ids import look_up, look_up_all, read_ids
from jaxclassic.recommend.labelled import in_order_of
from jaxclassic.recommend.ratings import Ratings, require_ratings


class Predictions(NamedTuple):
    """`fallback` is true where the user has no ratings or the item is unknown, so means were used.

    `std` is of the true rating about the prediction, and None unless the method was "bayes".
    """

    ratings: Any
    fallback: Any
    std: Any


class _Pair(NamedTuple):
    items: Any
    scores: Any


class Ranking(_Pair):
    """`(items, scores)`, best first. For many users, each is a list with an array for each.

    Its `fallback` is true if the user has no ratings, so that the items' means were ranked.
    """

    fallback: Any = False


@stored_as("Recommender")
@pytree
class Recommender(Trainable):
    """Factors with the ids that they belong to. Serving runs on the host, and compiles nothing."""

    draws: Factors  # along a leading axis; there is one unless the method was "bayes"
    prior: Prior  # for each draw, what a new user is fitted under
    item_means: Float[Array, " items"]
    noise: Float[Array, " draws"] | None
    info: Info | None
    biases: bool = static()  # whether a new user gets one
    ratings: Any = static(default=None)

    _constants = ("prior", "item_means", "noise", "info")
    _records = HISTORIES

    @property
    @in_own_precision
    def factors(self) -> Factors:
        """The factors, or their last draw."""
        return jax.tree.map(lambda leaf: leaf.take(-1, self.item_means.ndim - 1), self.draws)

    def predict(self, users: Any, items: Any, *, clip: bool = True) -> Any:
        """The rating of each (user, item) pair, clipped to the scale. `predictions` says more."""
        return self.predictions(users, items, clip=clip).ratings

    def predictions(self, users: Any, items: Any, *, clip: bool = True) -> Predictions:
        """The same ratings, with which of them fell back to the means, and their uncertainty."""
        items = align_rows(items, index_of(users), "items", "users")
        shape, (user, item) = self._pairs(users, items)
        has_ratings = (user >= 0) & (self.ratings.starts[user + 1] > self.ratings.starts[user])
        xp: Any = jnp if is_traced(self.draws, self.item_means) else np
        draws, means = self._on_host()
        mean, variance = serving.mean_and_variance(draws, user, item, xp)
        for_anyone = xp.where(item >= 0, means[item], draws.offset[0])
        ratings, fallback = xp.where(has_ratings, mean, for_anyone), ~has_ratings | (item < 0)
        std = None
        if self.noise is not None:
            variance = variance + xp.square(xp.asarray(self.noise)).mean()
            std = xp.sqrt(
                xp.where(fallback, xp.maximum(variance, self.ratings.arrays.spread**2), variance)
            )
        found = Predictions(
            xp.clip(ratings, *self.ratings.scale) if clip else ratings, fallback, std
        )
        return jax.tree.map(lambda leaf: leaf.reshape(shape)[()], found)

    def recommend(self, user: Any, n: int = 10) -> Ranking:
        """The n best items that a user, or each of many, has not rated, or all that remain."""
        draws, means = self._serving()
        user = user if is_traced(user) else as_array(user, "user")[()]
        users = look_up_all(self.ratings.user_ids, user if np.ndim(user) else [user], "users")
        seen = [
            self.ratings.item_index[self.ratings.starts[u] : self.ratings.starts[u + 1]]
            for u in users
        ]
        step, found = max(1, serving.BLOCK_CELLS // len(means)), []
        for first in range(0, len(users), step):
            block = users[first : first + step]
            scores = serving.item_scores(draws, draws.users[:, block], draws.user_bias[:, block])
            found += [
                self._best(row if len(own) else means, own, n)
                for row, own in zip(scores, seen[first : first + step], strict=True)
            ]
        ranking = Ranking([pair.items for pair in found], [pair.scores for pair in found])
        ranking.fallback = np.array([pair.fallback for pair in found], bool)
        return ranking if np.ndim(user) else found[0]

    def recommend_for(self, ratings: Mapping[Any, float], n: int = 10) -> Ranking:
        """The n best items for a new user with these `{item: rating}`, without refitting.

        With a handful of ratings the list is mostly what everyone likes. It grows personal with
        more, low ones included. For "more like this one", use `similar`.
        """
        given = (
            dict(ratings) if isinstance(ratings, Mapping) else labelled_values(ratings, "ratings")
        )
        if given is None:
            raise InputError(f"recommend_for takes a dict from item to rating, not {ratings!r}.")
        draws, means = self._serving()
        items = look_up_all(self.ratings.item_ids, list(given), "items")
        if not given:
            return self._best(means, items, n)
        values = read_numbers(list(given.values()), len(items), "ratings")[:, 0]
        low, high = self.ratings.scale
        if high > low and (np.abs(values - values.clip(low, high)) > high - low).any():
            raise InputError(f"The model's ratings go from {low:g} to {high:g}, unlike {given}.")
        taste = serving.new_user(draws, self.prior, self.biases, items, values)
        return self._best(serving.item_scores(draws, *taste)[0], items, n)

    def similar(self, item: Any, n: int = 10, *, metric: str = "distance") -> Ranking:
        """The n items with the nearest factors, with their "distance" or their "cosine"."""
        table = self._serving()[0].items
        (place,) = look_up_all(self.ratings.item_ids, [item], "items")
        lengths = np.einsum("sik,sik->i", table, table)
        informed = (lengths > 0) & (
            self.noise is None or np.bincount(self.ratings.item_index, minlength=len(lengths)) > 0
        )
        if not informed[place]:
            raise InputError(f"Nothing is known of {item!r}: it has no ratings, or no factors.")
        if settings.choice("metric", metric, ("distance", "cosine")) == "cosine":
            products = np.einsum("sik,sk->i", table, table[:, place])
            scores = products / np.sqrt(np.where(informed, lengths * lengths[place], 1))
        else:
            scores = -np.sqrt(np.square(table - table[:, place, None]).sum(2).mean(0))
        best = serving.top_indices(scores, np.append(np.flatnonzero(~informed), place), n)
        return Ranking(
            self.ratings.item_ids[best], scores[best] * (1 if metric == "cosine" else -1)
        )

    @staticmethod
    def from_params(
        user_factors: Any,
        item_factors: Any,
        ratings: Ratings,
        *,
        item_means: Any = 0.0,
        l2: settings.Scalar = 0.0,
    ) -> "Recommender":
        """The course's model, θ·x + `item_means`, for the users and items of `ratings`.

        Rows go with the sorted ids, or by a pandas index that holds the ids. `l2` is the penalty
        under which `recommend_for` fits a new user.
        """
        counts = len(require_ratings(ratings).user_ids), len(ratings.item_ids)
        users, items = (
            jnp.asarray(settings.parameter("factors", in_order_of(factors, ids)))
            for factors, ids in ((user_factors, ratings.user_ids), (item_factors, ratings.item_ids))
        )
        item_means = in_order_of(item_means, ratings.item_ids)
        if users.ndim != 2 or (users.shape[0], *items.shape) != (*counts, users.shape[1]):
            raise InputError(
                f"For {ratings}, the factors cannot have shapes {users.shape} and {items.shape}."
            )
        means = jnp.broadcast_to(settings.parameter("item_means", item_means), counts[1:])
        factors = Factors(users, items, jnp.zeros(counts[0]), means - means.mean(), means.mean())
        draws, prior = take(
            (factors, Prior.plain(users.shape[1], settings.number("l2", l2), 0.0)), None
        )
        return hold(Recommender(draws, prior, means, None, None, False, ratings))

    def _pairs(self, users: Any, items: Any) -> tuple[tuple[int, ...], Any]:
        def indices(known: Any, ids: Any, name: str) -> Any:
            ids = ids if is_traced(ids) else as_array(ids, name)[()]
            found = look_up(known, read_ids(ids if np.ndim(ids) else [ids], name), name)
            return found.reshape(np.shape(ids)[:1])

        user = indices(self.ratings.user_ids, users, "users")
        item = indices(self.ratings.item_ids, items, "items")
        if user.ndim == item.ndim == 1 and len(user) != len(item):
            raise InputError(f"There are {len(user)} users and {len(item)} items. Give pairs.")
        user, item = np.broadcast_arrays(user, item)
        return user.shape, (user.ravel(), item.ravel())

    def _on_host(self) -> tuple[Any, Any]:
        if self.item_means.ndim > 1:
            raise InputError(
                "This is a batch of models. Pick one with jax.tree.map(lambda x: x[i], models)."
            )
        if self.info is not None and not is_traced(self.info) and self.info.failed:
            report(self.info)
        parts = self.draws, self.item_means
        return parts if is_traced(parts) else jax.tree.map(np.asarray, parts)

    def _serving(self) -> tuple[Any, Any]:
        if is_traced(self.draws, self.item_means):
            raise TracingError("Items are ranked on the host. Call this outside jit and vmap.")
        return self._on_host()

    def _best(self, scores: Any, seen: Any, n: int) -> Ranking:
        best = serving.top_indices(scores, seen, n)
        ranking = Ranking(self.ratings.item_ids[best], np.clip(scores[best], *self.ratings.scale))
        ranking.fallback = not len(seen)
        return ranking

    def __repr__(self) -> str:
        return f"Recommender({self.ratings}, {self.info})"


from_params = Recommender.from_params


@in_own_precision
def loss(model: Recommender, ratings: Ratings, l2: settings.Scalar = 0.0) -> Array:
    """Half the sum of the squared errors, unclipped, plus `l2 / 2 * (sum(θ²) + sum(x²))`."""
    settings.fitted(model, Recommender)
    users = look_up_all(model.ratings.user_ids, require_ratings(ratings).users, "users")
    items = look_up_all(model.ratings.item_ids, ratings.items, "items")
    return _loss(model.draws, triples(users, items, ratings.values).rows, settings.number("l2", l2))


def triples(users: Any, items: Any, values: Any, devices: Devices = None) -> Data:
    """Ratings as rows."""
    return read_arrays((users, items, values), devices=devices)


@compiled()
def _loss(draws: Factors, rows: Rows, l2: Array) -> Array:
    def of_block(block: Block) -> Array:
        users, items, values = block.X
        predicted = jax.vmap(Factors.predict, (0, None, None))(draws, users, items).mean(0)
        return (block.weight * jnp.square(predicted - values)).sum() / 2

    cost = rows.sum(of_block, width=2 * draws.users[:, 0].size)
    return cost + l2 / 2 * draws.size() / len(draws.offset)
