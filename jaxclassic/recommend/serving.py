"""Scores from a recommender's draws of its factors, on the host and by place."""

from typing import Any

import numpy as np

from jaxclassic._data import settings
from jaxclassic.recommend.factors import Factors, Prior

BLOCK_CELLS = 2**22


def mean_and_variance(draws: Factors, users: Any, items: Any, xp: Any) -> tuple[Any, Any]:
    """Of each pair's predictions, over the draws. An unknown item adds nothing."""

    def of_block(user: Any, item: Any) -> Any:
        own = (draws.users[:, user] * draws.items[:, item]).sum(2) + draws.item_bias[:, item]
        each = draws.offset[:, None] + draws.user_bias[:, user] + xp.where(item[None] >= 0, own, 0)
        return xp.stack([each.mean(0), each.var(0)])

    step = max(1, BLOCK_CELLS // draws.users[:, 0].size)
    starts = range(0, max(len(users), 1), step)
    blocks = [of_block(users[i : i + step], items[i : i + step]) for i in starts]
    return tuple(xp.concatenate(blocks, 1))


def item_scores(draws: Factors, tastes: Any, biases: Any) -> Any:
    """Users by items, from their factors and biases in each draw."""
    products = sum(taste @ items.T for taste, items in zip(tastes, draws.items, strict=True))
    for_anyone = draws.item_bias.mean(0) + draws.offset.mean()
    return products / len(tastes) + biases.mean(0)[:, None] + for_anyone


def new_user(draws: Factors, prior: Prior, biases: bool, items: Any, values: Any) -> Any:
    """The factors and the bias, in each draw, of one user who gave these ratings."""
    mean, penalty = (np.asarray(part, float) for part in prior)
    n = mean.shape[1]
    Z = np.insert(np.asarray(draws.items[:, items], float), n - 1, biases, axis=2)
    expected = draws.offset[:, None] + draws.item_bias[:, items] + (Z @ mean[..., None])[..., 0]
    # A trace of ridge picks the smallest factors where there is no penalty.
    ridge = penalty + np.append(np.full(n - 1, 1e-9 * np.square(Z).mean() + 1e-30), not biases)
    matrix, pull = Z.mT @ Z + ridge[:, None] * np.eye(n), Z.mT @ (values - expected)[..., None]
    found = (mean + np.linalg.solve(matrix, pull)[..., 0]).astype(draws.items.dtype)[:, None]
    return found[..., :-1], found[..., -1] * biases


def top_indices(scores: Any, left_out: Any, n: int) -> Any:
    """The places of the n highest, without those left out. A tie goes to the lower place."""
    open_indices = np.delete(np.arange(len(scores)), left_out)
    if settings.count("n", n) < len(open_indices):
        candidates = scores[open_indices]
        open_indices = open_indices[candidates >= np.partition(candidates, -n)[-n]]
    return open_indices[np.argsort(-scores[open_indices], kind="stable")[:n]]
