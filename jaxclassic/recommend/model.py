"""The fitted recommender: serving by id, and its objective."""

import functools
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.info import HISTORIES, Info, report
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as, take
from jaxclassic._base.trainable import Trainable, hold, in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.boundary import Data
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.shards import Devices
from jaxclassic._data.tables import as_array
from jaxclassic._data.user_input import read_arrays
from jaxclassic.recommend import serving
from jaxclassic.recommend.factors import Factors, Prior
from jaxclassic.recommend.history import read_history
from jaxclassic.recommend.ids import IdArray, Ids, look_up, look_up_all, read_ids
from jaxclassic.recommend.implicit import Confidence, extra_cost
from jaxclassic.recommend.labelled import in_order_of
from jaxclassic.recommend.lists import ListBuilder, Order, Ranking, Request
from jaxclassic.recommend.ranker import Ranker
from jaxclassic.recommend.ratings import Ratings, require_ratings
from jaxclassic.recommend.serving import Indices, Numbers


class Predictions(NamedTuple):
    """The result of `Recommender.predictions`. Each field has a value for each pair.

    Attributes:
        ratings: the predicted ratings.
        fallback: true where the user has no ratings or the item is unknown, so means were used.
        std: the standard deviation of the true rating about the prediction, or None unless the
            method was "bayes".
    """

    ratings: AnyArray
    fallback: NDArray[np.bool_]
    std: AnyArray | None


@stored_as("Recommender")
@pytree
class Recommender(Trainable):
    """Factors with the ids that they belong to. `fit`, `fit_content` and `from_params` make one.

    Its methods run on the host, and compile nothing.

    Attributes:
        draws: the `Factors`, with a leading axis of draws. There is one unless the method was
            "bayes".
        item_means: the prediction of each item for a user with no ratings, of shape (items,).
        ratings: the `Ratings` that it was fitted to.
        info: how the fit ended, or None for given parameters.
    """

    draws: Factors  # along a leading axis; there is one unless the method was "bayes"
    prior: Prior  # for each draw, what a new user is fitted under
    item_means: Float[Array, " items"]
    noise: Float[Array, " draws"] | None
    info: Info | None
    biases: bool = static()  # whether a new user gets one
    ratings: Any = static(default=None)
    ranker: Ranker | None = static(default=None)  # without one, every list is by rating
    confidence: float | None = static(default=None)  # None unless the method was "implicit"

    _constants = ("prior", "item_means", "noise", "info")
    _records = HISTORIES

    @property
    @in_own_precision
    def factors(self) -> Factors:
        """The factors, or their last draw."""
        return jax.tree.map(lambda leaf: leaf.take(-1, self.item_means.ndim - 1), self.draws)

    @property
    @in_own_precision
    def l2(self) -> Array | None:
        """The penalty that was given or chosen. None for "bayes", which has one for each factor."""
        return self.prior.penalty[..., 0, 0] if self.noise is None else None

    def predict(self, users: ArrayLike, items: ArrayLike, *, clip: bool = True) -> AnyArray:
        """Predict the rating of each (user, item) pair, from the means if either is unknown.

        Args:
            users: a user's id, or a list of them.
            items: an item's id, or one for each user. One id on either side is paired with all on
                the other.
            clip: whether to keep the ratings between the lowest and the highest of the training
                ones.

        Returns:
            A rating for each pair. An implicit fit predicts a preference from 0 to 1 instead.

        Raises:
            InputError: if the lists differ in length, or their ids are of another type than the
                model's.
        """
        return self.predictions(users, items, clip=clip).ratings

    def predictions(self, users: ArrayLike, items: ArrayLike, *, clip: bool = True) -> Predictions:
        """Predict ratings as `predict` does, and say how far each can be trusted.

        Args:
            users: a user's id, or a list of them.
            items: an item's id, or one for each user. One id on either side is paired with all on
                the other.
            clip: whether to keep the ratings between the lowest and the highest of the training
                ones.

        Returns:
            A `Predictions`: the ratings, which of them fell back to the means, and their
            uncertainty.

        Raises:
            InputError: if the lists differ in length, or their ids are of another type than the
                model's.
        """
        items = align_rows(items, index_of(users), "items", "users")
        shape, (user, item) = self._pairs(users, items)
        has_ratings = (user >= 0) & (self.ratings.starts[user + 1] > self.ratings.starts[user])
        xp: ModuleType = jnp if is_traced(self.draws, self.item_means) else np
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
        found = Predictions(xp.clip(ratings, *self._scale) if clip else ratings, fallback, std)
        return jax.tree.map(lambda leaf: leaf.reshape(shape)[()], found)

    def recommend(
        self,
        user: ArrayLike,
        n: int = 10,
        *,
        by: Order = "relevance",
        among: Ids | None = None,
        exclude: Ids | None = None,
        reasons: int = 0,
    ) -> Ranking:
        """List the n best items that a user, or each of many, has not rated, or all that remain.

        Args:
            user: an id, or a list of them.
            n: the length of a list.
            by: "relevance" ranks what the user is likely both to choose and to like. "rating" ranks
                by predicted rating, as the course does. So does a model that has nothing else: one
                fitted with `ranking=False`, built by `from_params`, or saved by 0.3.0.
            among: the only items that may be listed, such as those in stock.
            exclude: items that may not be listed.
            reasons: how many of the user's own items to name, at most, for each entry.

        Returns:
            A `Ranking`.

        Raises:
            InputError: if a user or an item is unknown to the model.

        Example:
            >>> import jaxclassic as jc
            >>> users = [1, 1, 2, 2, 3, 4, 4]
            >>> items = ["tea", "jam", "tea", "jam", "tea", "oil", "ink"]
            >>> model = jc.recommend.fit(jc.recommend.Ratings.from_events(users, items))
            >>> found = model.recommend(3, 1, exclude=["ink"], reasons=1)
            >>> found.items.tolist(), found.reasons[0].tolist()
            (['jam'], ['tea'])
        """
        builder = self._list_builder()
        request = Request.read(self.ratings.item_ids, n, by, among, exclude, reasons)
        ids: Any = user if is_traced(user) else as_array(user, "user")[()]
        users = look_up_all(self.ratings.user_ids, ids if np.ndim(ids) else [ids], "users")
        found = list(builder.of_users(users, request))
        return Ranking.of_each(found) if np.ndim(ids) else found[0]

    def recommend_for(
        self,
        ratings: Mapping[int, float] | Mapping[str, float] | Ids,
        n: int = 10,
        *,
        by: Order = "relevance",
        among: Ids | None = None,
        exclude: Ids | None = None,
        reasons: int = 0,
    ) -> Ranking:
        """List the n best items for a new user, without refitting.

        Args:
            ratings: `{item: rating}`, or a Series or a frame of the same. A model of events, or of
                ratings that are all equal, also takes a list of items, whose repeats are counted.
            n, by, among, exclude, reasons: as in `recommend`.

        Returns:
            A `Ranking`. With no ratings, it is the list for anyone.

        Raises:
            InputError: if an item is unknown to the model, or a rating is far off its scale.

        Example:
            >>> import jaxclassic as jc
            >>> users, items = [1, 1, 2, 2, 3, 3], ["tea", "jam", "tea", "jam", "oil", "ink"]
            >>> model = jc.recommend.fit(jc.recommend.Ratings.from_events(users, items))
            >>> model.recommend_for(["oil"], 1).items.tolist()
            ['ink']
        """
        builder = self._list_builder()
        request = Request.read(self.ratings.item_ids, n, by, among, exclude, reasons)
        history = read_history(ratings, self.ratings, self.confidence is not None)
        return builder.of_new_user(*history, request)

    def similar(
        self, item: int | str, n: int = 10, *, metric: Literal["distance", "cosine"] = "distance"
    ) -> Ranking:
        """List the n items whose factors are nearest to an item's.

        Equal ratings leave no factors, so their items are compared by who chose them.

        Args:
            item: an id.
            n: the length of the list.
            metric: "distance" or "cosine".

        Returns:
            A `Ranking`, whose scores are the distances or the cosines.

        Raises:
            InputError: if the item is unknown, or has no ratings.

        Example:
            >>> import jaxclassic as jc
            >>> users, items = [1, 1, 2, 2, 3, 3], ["tea", "jam", "tea", "jam", "oil", "ink"]
            >>> model = jc.recommend.fit(jc.recommend.Ratings.from_events(users, items))
            >>> model.similar("tea", 1).items.tolist()
            ['jam']
        """
        vectors, n = self._list_builder().item_vectors, settings.count("n", n)
        (index,) = look_up_all(self.ratings.item_ids, [item], "items")
        informed = (vectors.squares > 0) & (self.noise is None or self.ratings.item_counts > 0)
        if not informed[index]:
            raise InputError(f"Nothing is known of {item!r}: it has no ratings, or no factors.")
        informed[index] = False
        by_cosine = settings.choice("metric", metric, ("distance", "cosine")) == "cosine"
        best, scores = (vectors.cosines if by_cosine else vectors.nearest)(index, informed, n)
        return Ranking(self.ratings.item_ids[best], scores)

    @staticmethod
    def from_params(
        user_factors: ArrayLike,
        item_factors: ArrayLike,
        ratings: Ratings,
        *,
        item_means: ArrayLike = 0.0,
        l2: settings.Scalar = 0.0,
    ) -> "Recommender":
        """Build the course's model, θ·x + `item_means`, from known factors.

        Their rows go with the sorted ids, or by a pandas index that holds the ids.

        Args:
            user_factors: θ, as users by factors.
            item_factors: x, as items by factors.
            ratings: the `Ratings` that give the ids, and say what each user has seen.
            item_means: what is added to each item's predictions, as one number or one for each
                item.
            l2: the penalty under which `recommend_for` fits a new user.

        Returns:
            A `Recommender`, whose lists are by predicted rating.

        Raises:
            InputError: if the shapes do not fit the ratings, or a value is not finite.

        Example:
            >>> import jaxclassic as jc
            >>> ratings = jc.recommend.Ratings.from_triples(["ann", "bob"], ["Heat", "Up"], [5, 3])
            >>> model = jc.recommend.from_params([[2.0], [1.5]], [[2.5], [2.0]], ratings)
            >>> float(model.predict("ann", "Up"))
            4.0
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

    def _pairs(
        self, users: ArrayLike, items: ArrayLike
    ) -> tuple[tuple[int, ...], tuple[Indices, Indices]]:
        def indices(known: IdArray, ids: Any, name: str) -> Indices:
            ids = ids if is_traced(ids) else as_array(ids, name)[()]
            found = look_up(known, read_ids(ids if np.ndim(ids) else [ids], name), name)
            return found.reshape(np.shape(ids)[:1])

        user = indices(self.ratings.user_ids, users, "users")
        item = indices(self.ratings.item_ids, items, "items")
        if user.ndim == item.ndim == 1 and len(user) != len(item):
            raise InputError(f"There are {len(user)} users and {len(item)} items. Give pairs.")
        user, item = np.broadcast_arrays(user, item)
        return user.shape, (user.ravel(), item.ravel())

    def _on_host(self) -> tuple[Factors, Any]:
        if self.item_means.ndim > 1:
            raise InputError(
                "This is a batch of models. Pick one with jax.tree.map(lambda x: x[i], models)."
            )
        if self.info is not None and not is_traced(self.info) and self.info.failed:
            report(self.info)
        parts = self.draws, self.item_means
        return parts if is_traced(parts) else jax.tree.map(np.asarray, parts)

    def _list_builder(self) -> ListBuilder:
        if is_traced(self.draws, self.item_means):
            raise TracingError("Items are ranked on the host. Call this outside jit and vmap.")
        return self._kept_builder

    @functools.cached_property
    def _kept_builder(self) -> ListBuilder:
        draws, means = self._on_host()
        prior = jax.tree.map(np.asarray, self.prior)
        return ListBuilder(
            draws, prior, means, self.biases, self.ratings, self.ranker, self._confidence,
            self._scale,
        )  # fmt: skip

    @property
    def _confidence(self) -> Confidence | None:
        return None if self.confidence is None else Confidence.of(self.ratings, self.confidence)

    @property
    def _scale(self) -> tuple[float, float]:
        return self.ratings.scale if self.confidence is None else (0.0, 1.0)

    def __repr__(self) -> str:
        return f"Recommender({self.ratings}, {self.info})"


from_params = Recommender.from_params


@in_own_precision
def loss(model: Recommender, ratings: Ratings, l2: settings.Scalar = 0.0) -> Array:
    """Compute half the sum of squared errors, unclipped, plus `l2 / 2 * (sum(θ²) + sum(x²))`.

    For an implicit fit, the errors are those of every cell's preference, weighted by confidence.

    Args:
        model: a `Recommender`.
        ratings: a `Ratings` of users and items that the model knows.
        l2: the penalty.

    Returns:
        The cost, which can be differentiated in the model.

    Raises:
        InputError: if a user or an item is unknown to the model.

    Example:
        >>> import jaxclassic as jc
        >>> ratings = jc.recommend.Ratings.from_triples(["ann"], ["Heat"], [5])
        >>> float(jc.recommend.loss(jc.recommend.from_params([[1.0]], [[3.0]], ratings), ratings))
        2.0
    """
    settings.fitted(model, Recommender)
    users = look_up_all(model.ratings.user_ids, require_ratings(ratings).users, "users")
    items = look_up_all(model.ratings.item_ids, ratings.items, "items")
    rows = triples(users, items, ratings.values).rows
    return _loss(model.draws, rows, settings.number("l2", l2), model._confidence)


def triples(users: Indices, items: Indices, values: Numbers, devices: Devices = None) -> Data:
    """Ratings as rows."""
    return read_arrays((users, items, values), devices=devices)


@compiled()
def _loss(draws: Factors, rows: Rows, l2: Array, confidence: Confidence | None) -> Array:
    def of_block(block: Block) -> Array:
        users, items, values = block.X
        predicted = jax.vmap(Factors.predict, (0, None, None))(draws, users, items).mean(0)
        if confidence is None:
            return (block.weight * jnp.square(predicted - values)).sum() / 2
        return (block.weight * extra_cost(*confidence.terms(values), predicted)).sum() / 2

    cost = rows.sum(of_block, width=2 * draws.users[:, 0].size)
    if confidence is not None:
        cost += ((draws.users.mT @ draws.users) * (draws.items.mT @ draws.items)).sum() / 2
    return cost + l2 / 2 * draws.size() / len(draws.offset)
