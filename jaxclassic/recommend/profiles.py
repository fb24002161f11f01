"""A few numbers for each item, from who chose it and not from how they rated it.

Items that the same people choose tend to be rated alike, and rarely chosen ones lower. So these
numbers tell "bayes" what to expect of an item with few ratings.
"""

import numpy as np
from numpy.typing import NDArray

from jaxclassic._base.precision import working_dtype
from jaxclassic.recommend.ratings import Ratings
from jaxclassic.recommend.serving import Numbers

_MOST_COLUMNS, _ITEMS_PER_COLUMN, _POWER_ITERATIONS = 24, 20, 3


def item_profiles(ratings: Ratings) -> Numbers:
    """Popularity, and singular vectors of the table of choices. Rated items have them whitened."""
    counts, rated = ratings.item_counts, ratings.item_counts > 0
    n_columns = min(_MOST_COLUMNS, min(ratings.shape) // _ITEMS_PER_COLUMN)
    if n_columns < 2:
        return np.zeros((len(counts), 0), working_dtype())
    degrees = np.diff(ratings.starts)[ratings.user_index] * (counts[ratings.item_index] + 10)
    chosen = ratings.as_matrix(degrees**-0.5)
    vectors: Numbers = np.random.default_rng(0).normal(size=(len(counts), 2 * n_columns))
    for _ in range(_POWER_ITERATIONS):
        vectors = _whitened(chosen.T @ (chosen @ vectors), slice(None))
    vectors = vectors[:, : n_columns - 1] / np.sqrt(counts + 1)[:, None]
    columns = np.column_stack([np.log1p(counts), vectors / (vectors.std() or 1)])
    return _whitened(columns - columns[rated].mean(0), rated).astype(working_dtype())


def _whitened(columns: Numbers, rows: slice | NDArray[np.bool_]) -> Numbers:
    """Principal components, from the largest, with a mean square of 1 over those rows, or zeros."""
    squares, axes = np.linalg.eigh(columns[rows].T @ columns[rows] / len(columns[rows]))
    real = squares > 1e-10 * squares.max()
    return columns @ (axes * real / np.sqrt(np.where(real, squares, 1)))[:, ::-1]
