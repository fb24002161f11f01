"""Scores and new users from a recommender's factors, on the host and by index."""

from types import ModuleType

import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from jaxclassic.recommend.factors import Factors, Prior

Numbers = NDArray[np.floating]
Indices = NDArray[np.integer]

BLOCK_CELLS = 2**22


def mean_and_variance(
    draws: Factors, users: Indices, items: Indices, xp: ModuleType
) -> tuple[Numbers, Numbers]:
    """Of each pair's predictions, over the draws. An unknown item adds nothing."""

    def of_block(user: Indices, item: Indices) -> Numbers:
        own = (draws.users[:, user] * draws.items[:, item]).sum(2) + draws.item_bias[:, item]
        each = draws.offset[:, None] + draws.user_bias[:, user] + xp.where(item[None] >= 0, own, 0)
        return xp.stack([each.mean(0), each.var(0)])

    step = max(1, BLOCK_CELLS // draws.users[:, 0].size)
    starts = range(0, max(len(users), 1), step)
    blocks = [of_block(users[i : i + step], items[i : i + step]) for i in starts]
    return tuple(xp.concatenate(blocks, 1))


def item_scores(draws: Factors, user_factors: Numbers | Array, biases: Numbers | Array) -> Numbers:
    """Users by items, from their factors and biases in each draw."""
    products = sum(users @ items.T for users, items in zip(user_factors, draws.items, strict=True))
    for_anyone = draws.item_bias.mean(0) + draws.offset.mean()
    return np.asarray(products / len(user_factors) + biases.mean(0)[:, None] + for_anyone)


def new_user(
    draws: Factors, prior: Prior, biases: bool, items: Indices, values: Numbers
) -> tuple[Numbers, Numbers]:
    """The factors and the bias, in each draw, of one user who gave these ratings."""
    shift = rating_contributions(draws, prior, biases, items, values).sum(2)
    found = (np.asarray(prior.mean, float) + shift).astype(draws.items.dtype)[:, None]
    return found[..., :-1], found[..., -1] * biases


def rating_contributions(
    draws: Factors, prior: Prior, biases: bool, items: Indices, values: Numbers
) -> Numbers:
    """How far each rating, on the last axis, moves a user's factors and bias in each draw."""
    mean, penalty = (np.asarray(part, float) for part in prior)
    n = mean.shape[1]
    Z = np.insert(np.asarray(draws.items[:, items], float), n - 1, biases, axis=2)
    expected = draws.offset[:, None] + draws.item_bias[:, items] + (Z @ mean[..., None])[..., 0]
    ridge = penalty + np.append(np.full(n - 1, _least_ridge(Z)), not biases)
    targets = Z.mT * (values - np.asarray(expected))[:, None]
    return np.linalg.solve(Z.mT @ Z + ridge[:, None] * np.eye(n), targets)


def implicit_contributions(
    gram: Numbers, own: Numbers, extra: Numbers | float, target: Numbers
) -> Numbers:
    """What each of a user's items, across, adds to their factors in an implicit model.

    `own` has those items' factors, and `extra` and `target` are as in `Confidence.terms`.
    """
    return np.linalg.inv(gram + (own.T * extra) @ own) @ (own.T * target)


def ridge_gram(items: Numbers, l2: float) -> Numbers:
    """The part of an implicit model's normal equation that all users share."""
    gram = np.asarray(items.T @ items, float)
    return gram + (l2 + 1e-6 * gram.max() + 1e-30) * np.eye(len(gram))


def _least_ridge(Z: Numbers) -> float:
    """A trace of ridge picks the smallest factors where there is no penalty."""
    return 1e-9 * float(np.square(Z).mean()) + 1e-30


def top_indices(scores: Numbers, allowed: NDArray[np.bool_], n: int) -> Indices:
    """The indices of the n highest of those allowed. A tie goes to the lower index."""
    indices = np.flatnonzero(allowed)
    if n < len(indices):
        candidates = scores[indices]
        indices = indices[candidates >= np.partition(candidates, -n)[-n]]
    return indices[np.argsort(-scores[indices], kind="stable")[:n]]
