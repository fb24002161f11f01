"""Measures of ranked lists of items, for one user or as the mean over many. They run on the host.

For one user, `y_true` holds the relevant items, or gives each a gain in a dict or in pairs.
`y_pred` lists the recommended items, best first, or gives each a score in a dict or in pairs. For
many users, each is a list of those, or both are dicts or pandas Series by user, which are matched
by id. Both may also be tables of users by items, of gains and of scores, as in scikit-learn.
Users with no relevant item are left out.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jaxclassic._base.errors import InputError
from jaxclassic._data import settings
from jaxclassic.metrics.rankings import Items, Ranked, read_rankings


def precision_at_k(y_true: Items, y_pred: Items, k: int | None = 10) -> float:
    """Measure the share of the first k recommendations that are relevant.

    A list of fewer than k items is still divided by k.

    Args:
        y_true: a user's relevant items, or those of many users, in any form that `ndcg` takes.
        y_pred: the recommended items, best first, or their scores, in any form that `ndcg` takes.
        k: the number of recommendations that count, or None for all.

    Returns:
        The mean over the users who have a relevant item, from 0 to 1.

    Raises:
        InputError: if no user has a relevant item, a list repeats an item, or the form of the input
            is unclear.
        TracingError: if the input is traced.

    Example:
        >>> import jaxclassic as jc
        >>> jc.metrics.precision_at_k({"Alien", "Heat"}, ["Heat", "Up", "Big", "Alien"], k=2)
        0.5
    """
    return _mean(lambda user: user.hits.sum() / (k or len(user.hits) or 1), y_true, y_pred, k)


def recall_at_k(y_true: Items, y_pred: Items, k: int | None = 10) -> float:
    """Measure the share of the relevant items that are among the first k recommendations.

    Args:
        y_true: a user's relevant items, or those of many users, in any form that `ndcg` takes.
        y_pred: the recommended items, best first, or their scores, in any form that `ndcg` takes.
        k: the number of recommendations that count, or None for all.

    Returns:
        The mean over the users who have a relevant item, from 0 to 1.

    Raises:
        InputError: if no user has a relevant item, a list repeats an item, or the form of the input
            is unclear.
        TracingError: if the input is traced.

    Example:
        >>> import jaxclassic as jc
        >>> jc.metrics.recall_at_k({"Alien", "Heat"}, ["Heat", "Up", "Big", "Alien"], k=3)
        0.5
    """
    return _mean(lambda user: user.hits.sum() / len(user.best), y_true, y_pred, k)


def ndcg(y_true: Items, y_pred: Items, k: int | None = 10) -> float:
    """Measure the normalised discounted cumulative gain of the first k recommendations.

    Each item's gain is divided by log2(rank + 1), and the sum by that of the best possible order.

    Args:
        y_true: a user's relevant items, or their gains as a dict or as `(item, gain)` pairs.
        y_pred: the items, best first, or their scores as a dict, as `(item, score)` pairs or as the
            result of `recommend`. For many users, each argument is a list of these, or a dict or
            Series by user; `y_pred` may also be Surprise's list of predictions. Or both are tables
            of users by items, of gains and of scores, where tied items share their ranks.
        k: the number of ranks that count, or None for all.

    Returns:
        The mean over the users who have a relevant item, from 0 to 1.

    Raises:
        InputError: if no user has a relevant item, a list repeats an item, or the form of the input
            is unclear.
        TracingError: if the input is traced.

    Example:
        >>> import jaxclassic as jc
        >>> jc.metrics.ndcg([[3, 0, 1]], [[0.9, 0.1, 0.5]])
        1.0
    """
    return _mean(
        lambda user: _discounted(user.gains) / _discounted(user.best[:k]), y_true, y_pred, k
    )


def _discounted(gains: NDArray[np.float64]) -> float:
    return (gains / np.log2(np.arange(len(gains)) + 2)).sum()


def _mean(measure: Callable[[Ranked], float], y_true: Items, y_pred: Items, k: int | None) -> float:
    users = read_rankings(y_true, y_pred, None if k is None else settings.count("k", k))
    values = [measure(user) for user in users if len(user.best)]
    if not values:
        raise InputError("y_true holds no relevant item.")
    return float(np.mean(values))
