"""Content-based filtering: one side's features are given, and the other's are regressed on them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.info import check
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import take
from jaxclassic._base.status import Status, flag
from jaxclassic._base.trainable import hold
from jaxclassic._data import settings
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.tables import read_table
from jaxclassic._data.targets import read_numbers
from jaxclassic._exec.driver import direct_info
from jaxclassic.recommend.als import BIAS_L2
from jaxclassic.recommend.factors import Factors, Prior, RatingArrays
from jaxclassic.recommend.ids import look_up_all, number_ids, read_distinct_ids
from jaxclassic.recommend.labelled import split_row_ids
from jaxclassic.recommend.model import Recommender
from jaxclassic.recommend.ratings import Ratings, require_ratings
from jaxclassic.recommend.regressions import update_users
from jaxclassic.recommend.serving import Numbers
from jaxclassic.recommend.training import fit_ranker, item_means

# Rows of numbers, or a row for each id.
FeatureTable = Mapping[int, ArrayLike] | Mapping[str, ArrayLike] | ArrayLike

# The default penalty expects features to explain about a tenth as much as is left unexplained.
_NOISE_OVER_SIGNAL = 10


def fit_content(
    ratings: Ratings,
    item_features: FeatureTable | None = None,
    *,
    user_features: FeatureTable | None = None,
    ids: ArrayLike | None = None,
    l2: settings.Scalar | None = None,
    normalize: bool = True,
    shrinkage: float = BIAS_L2,
    ranking: bool = False,
) -> Recommender:
    """Regress each user's ratings on the items' features, with an unpenalised intercept.

    Given `user_features`, it fits each item's features to those known preferences instead; an
    item's intercept is then shrunk as its mean would be.

    Args:
        ratings: a `Ratings`.
        item_features: a dict by id, or rows of numbers. The rows go with `ids`, with a frame's
            index or its column of ids, or else with the ratings' sorted ids. They may cover items
            that nobody has rated yet.
        user_features: the same for users, in place of `item_features`.
        ids: the id of each row of features, or the name of the column that holds them.
        l2: the penalty on what is fitted. By default it follows the features' variance.
        normalize: whether to fit what is left after each item's mean.
        shrinkage: how many ratings at the overall mean are added to each item's.
        ranking: whether the lists should also weigh what users choose to rate, as those of `fit`
            do. That buries the items that nobody has rated yet.

    Returns:
        A `Recommender`.

    Raises:
        InputError: unless exactly one kind of features is given, or if they hold a missing value or
            lack an id that has ratings.

    Example:
        >>> import jaxclassic as jc
        >>> ratings = jc.recommend.Ratings.from_triples(["ann"] * 2, ["Amour", "Commando"], [5, 1])
        >>> romance = {"Amour": [1], "Brief Encounter": [1], "Commando": [0], "Die Hard": [0]}
        >>> jc.recommend.fit_content(ratings, romance).recommend("ann", 1).items.tolist()
        ['Brief Encounter']
    """
    if (item_features is None) == (user_features is None):
        raise InputError("Pass one of item_features and user_features.")
    name = "items" if user_features is None else "users"
    ratings, features = _aligned(
        require_ratings(ratings),
        item_features if user_features is None else user_features,
        ids,
        name,
    )
    features = features - features.mean(0) * (name == "items" or shrinkage == 0)
    usual = _NOISE_OVER_SIGNAL * (features.var(0).sum() or 1)
    means = item_means(ratings, shrinkage, normalize)
    numbers = (features, means, normalize * ratings.mean)
    table, centres, offset = jax.device_put([np.asarray(x, working_dtype()) for x in numbers])
    penalties = (
        settings.number("l2", usual if l2 is None else l2),
        settings.number("shrinkage", shrinkage),
    )
    model = _regress(ratings.arrays, table, centres, offset, *penalties, given=name)
    check(model)
    return hold(dataclasses.replace(model, ratings=ratings, ranker=fit_ranker(ratings, ranking)))


def _aligned(ratings: Ratings, features: Any, ids: Any, name: str) -> tuple[Ratings, Numbers]:
    """The ratings, knowing every id that has features, and the features in their order."""
    own = f"{name[:-1]}_ids"
    if isinstance(features, Mapping):
        ids, features = list(features), list(features.values())
    elif ids is None or isinstance(ids, str):
        features, axis = split_row_ids(features, f"{name[:-1]}_features", ids)
        ids = ids if axis.ids is None else axis.ids
    else:
        ids = align_rows(ids, index_of(features), "ids", f"{name[:-1]}_features")
    table = read_table(features, name=f"{name[:-1]}_features")
    rows = read_numbers(table.take(slice(None)), table.shape[0], f"{name[:-1]}_features")
    if ids is None:
        if len(rows) != len(getattr(ratings, own)):
            raise InputError(
                f"There are {len(rows)} rows of features for {len(getattr(ratings, own))} "
                f"{name}. Pass ids=."
            )
        return ratings, rows
    given, indices = number_ids(read_distinct_ids(ids, len(rows), "ids"))
    look_up_all(given, getattr(ratings, own), f"{name} with features")
    return ratings.including(**{own: given}), rows[np.argsort(indices)]


@compiled("given")
def _regress(
    arrays: RatingArrays, features: Array, means: Array, offset: Array, l2: Array, shrinkage: Array,
    given: str,
) -> Recommender:  # fmt: skip
    n_users, k = len(arrays.by_user.count), features.shape[1]
    start = Factors(
        jnp.zeros((n_users, k)),
        jnp.zeros((len(means), k)),
        jnp.zeros(n_users),
        means - offset,
        offset,
    )
    prior = Prior.plain(k, l2, 0.0)
    if given == "items":
        factors, error = update_users(
            dataclasses.replace(start, items=features), arrays.by_user, prior
        )
    else:
        start, shrunk = dataclasses.replace(start, users=features), Prior.plain(k, l2, shrinkage)
        factors, error = update_users(start.transposed(), arrays.by_item, shrunk)
        factors = factors.transposed()
    cost = (jnp.maximum(error, 0) + l2 * (factors.size() - jnp.square(features).sum())) / 2
    status = flag(~jnp.isfinite(l2), Status.BAD_SETTING, flag(~jnp.isfinite(cost), Status.OVERFLOW))
    return Recommender(
        *take((factors, prior), None), means, None, direct_info(cost, status), given == "items"
    )
