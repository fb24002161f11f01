"""Recommenders. A rating is predicted as offset + b_user + b_item + θ·x, and the cost is

    J = sum over the ratings of (prediction - rating)² / 2 + l2 / 2 * (sum(θ²) + sum(x²))

Content-based filtering is given the items' features x. Collaborative filtering learns both. With
mean normalisation, a user with no ratings gets each item's mean.

The default lists also weigh what each user is likely to choose. Clicks and purchases have a cost of
their own, that of `method="implicit"`.
"""

from jaxclassic.recommend.als import initial_factors, sweep
from jaxclassic.recommend.content import fit_content
from jaxclassic.recommend.factors import Factors
from jaxclassic.recommend.lists import Ranking
from jaxclassic.recommend.model import Predictions, Recommender, from_params, loss
from jaxclassic.recommend.ratings import Ratings
from jaxclassic.recommend.training import fit

__all__ = [
    "Factors",
    "Predictions",
    "Ranking",
    "Ratings",
    "Recommender",
    "fit",
    "fit_content",
    "from_params",
    "initial_factors",
    "loss",
    "sweep",
]
