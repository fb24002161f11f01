"""Scores and new users from a recommender's factors, on the host and by place."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxclassic.recommend.factors import Factors, Prior

Numbers = NDArray[np.floating]
Places = NDArray[np.integer]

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


def item_scores(draws: Factors, tastes: Any, biases: Any) -> Numbers:
    """Users by items, from their factors and biases in each draw."""
    products = sum(taste @ items.T for taste, items in zip(tastes, draws.items, strict=True))
    for_anyone = draws.item_bias.mean(0) + draws.offset.mean()
    return products / len(tastes) + biases.mean(0)[:, None] + for_anyone


def new_user(
    draws: Factors, prior: Prior, biases: bool, items: Places, values: Numbers
) -> tuple[Numbers, Numbers]:
    """The factors and the bias, in each draw, of one user who gave these ratings."""
    shift = rating_shares(draws, prior, biases, items, values).sum(2)
    found = (np.asarray(prior.mean, float) + shift).astype(draws.items.dtype)[:, None]
    return found[..., :-1], found[..., -1] * biases


def rating_shares(
    draws: Factors, prior: Prior, biases: bool, items: Places, values: Numbers
) -> Numbers:
    """How far each rating, on the last axis, moves a user's factors and bias in each draw."""
    mean, penalty = (np.asarray(part, float) for part in prior)
    n = mean.shape[1]
    Z = np.insert(np.asarray(draws.items[:, items], float), n - 1, biases, axis=2)
    expected = draws.offset[:, None] + draws.item_bias[:, items] + (Z @ mean[..., None])[..., 0]
    ridge = penalty + np.append(np.full(n - 1, _least_ridge(Z)), not biases)
    pulls = Z.mT * (values - np.asarray(expected))[:, None]
    return np.linalg.solve(Z.mT @ Z + ridge[:, None] * np.eye(n), pulls)


def implicit_shares(gram: Numbers, own: Numbers, extra: Numbers | float, pull: Numbers) -> Numbers:
    """What each of a user's items, across, adds to their factors in an implicit model.

    `own` has those items' factors, and `extra` and `pull` are as in `Confidence.terms`.
    """
    return np.linalg.inv(gram + (own.T * extra) @ own) @ (own.T * pull)


def ridge_gram(items: Numbers, l2: float) -> Numbers:
    """The part of an implicit model's normal equation that all users share."""
    gram = np.asarray(items.T @ items, float)
    return gram + (l2 + 1e-6 * gram.max() + 1e-30) * np.eye(len(gram))


def _least_ridge(Z: Numbers) -> float:
    """A trace of ridge picks the smallest factors where there is no penalty."""
    return 1e-9 * float(np.square(Z).mean()) + 1e-30


class Nearness(NamedTuple):
    """Of each item's vector to one item's."""

    squares: Numbers  # of their own lengths
    products: Numbers
    distances: Numbers


def nearness(table: Any, place: int) -> Nearness:
    """By the items' factors, over the draws."""
    squares, products = (
        np.einsum("sik,sik->i", table, table),
        np.einsum("sik,sk->i", table, table[:, place]),
    )
    return Nearness(
        squares, products, np.sqrt(np.square(table - table[:, place, None]).sum(2).mean(0))
    )


def overlaps(chosen: scipy.sparse.csr_array, place: int) -> Nearness:
    """By their columns in a table of ones."""
    squares, products = chosen.sum(0), chosen[:, [place]].toarray()[:, 0] @ chosen
    return Nearness(squares, products, np.sqrt(squares + squares[place] - 2 * products))


def top_indices(scores: Numbers, allowed: NDArray[np.bool_], n: int) -> Places:
    """The places of the n highest of those allowed. A tie goes to the lower place."""
    places = np.flatnonzero(allowed)
    if n < len(places):
        candidates = scores[places]
        places = places[candidates >= np.partition(candidates, -n)[-n]]
    return places[np.argsort(-scores[places], kind="stable")[:n]]
