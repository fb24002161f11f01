"""ALS for clicks and purchases (Hu, Koren and Volinsky 2008).

Every cell of the table counts. Its preference p is 1 where there were events and 0 elsewhere, and

    J = sum over all cells of c * (θ·x - p)² / 2 + l2 / 2 * (sum(θ²) + sum(x²))

with the confidence c = 1 + confidence * log2(1 + count / median count). The empty cells enter
through one Gram matrix, so time and memory follow the events.
"""

import dataclasses
from collections.abc import Hashable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import pytree
from jaxclassic._base.status import RUNNING, flag
from jaxclassic._data.rows import Rows
from jaxclassic._exec.loop import OneStart
from jaxclassic.recommend.batches import Pieces
from jaxclassic.recommend.conjugate import Terms, diagonalised, improve_users, next_steps
from jaxclassic.recommend.factors import Factors, Lists, RatingArrays
from jaxclassic.recommend.penalty import noise_norm
from jaxclassic.recommend.ratings import Ratings

Counts = TypeVar("Counts", Array, NDArray[np.floating])

CONFIDENCE, FACTORS, TOL = 3.0, 64, 0.07
_THOROUGH_STEPS = 4
_RELAXATION = 1.3  # a single step overshoots, as in SOR, since the other side will follow it
_SAMPLE = 2**16  # counts from which the median is taken


class Confidence(NamedTuple):
    strength: float | Array
    typical: float | Array  # the median count

    @staticmethod
    def of(ratings: Ratings, strength: float) -> "Confidence":
        if ratings.scale[0] < 0 or ratings.scale[1] == 0:
            low, high = ratings.scale
            raise InputError(
                f"method='implicit' reads the values as counts of events, and these go from "
                f"{low:g} to {high:g}. None may be negative, and some must be positive."
            )
        counts = ratings.values if ratings.scale[0] else ratings.values[ratings.values > 0]
        return Confidence(strength, float(np.median(counts[:: len(counts) // _SAMPLE + 1])))

    def terms(self, counts: Counts) -> tuple[Counts, Counts]:
        """c - 1 and c * p. A count of 0 is an empty cell."""
        log2 = jnp.log2 if isinstance(counts, Array) else np.log2
        extra = self.strength * log2(1 + counts / self.typical)
        return extra, (counts > 0) * (1 + extra)


def extra_cost(extra: Array, target: Array, predicted: Array) -> Array:
    """c * (θ·x - p)², less the (θ·x)² that the cell would cost if it were empty."""
    return target + predicted * (extra * predicted - 2 * target)


def usual_l2(ratings: Ratings, confidence: float) -> float:
    """The rule was chosen on MovieLens and FilmTrust. Its cap leaves a small table some factors."""
    norm = noise_norm(ratings)
    return (1 + confidence) ** 0.85 * min(1.9 * norm**0.5, 0.45 * norm)


class ImplicitSweeps(NamedTuple):
    factors: Factors
    l2: Float[Array, ""]
    empty_cost: Float[Array, ""]  # with no factors at all
    steps: Int[Array, ""]
    objective: Float[Array, ""]
    status: Int[Array, ""]


@pytree
class Implicit(OneStart):
    arrays: RatingArrays
    l2: Float[Array, ""]
    confidence: Confidence
    tol: Float[Array, ""]

    def init(self, rows: Rows, start: Factors) -> ImplicitSweeps:
        # Each factor starts about as heavy as its penalty, whatever the counts' units are.
        users = start.users * jnp.sqrt((self.l2 + 1) / jnp.square(start.users).sum(0).mean())
        start = dataclasses.replace(start, users=users, items=0 * start.items)
        empty = self.confidence.terms(self.arrays.by_user.value)[1].sum() / 2
        cost = empty + self.l2 * start.size() / 2
        return ImplicitSweeps(start, self.l2, empty, jnp.int32(1), cost, flag(False, 0, RUNNING))

    def step(self, rows: Rows, state: ImplicitSweeps) -> ImplicitSweeps:
        by_user, by_item, *_ = self.arrays
        factors = self._update(state.factors.transposed(), by_item, 1, rows.axis)[0].transposed()
        factors, error = self._update(factors, by_user, state.steps, rows.axis)
        cost = (error + self.l2 * factors.size()) / 2
        # Factors explain little of a very sparse table, so progress is judged against that little.
        explained = jnp.maximum(state.empty_cost - cost, 1e-3 * cost)
        settled = jnp.abs(state.objective - cost) <= self.tol * explained
        steps, status = next_steps(state.steps, settled, _THOROUGH_STEPS)
        return state._replace(factors=factors, steps=steps, objective=cost, status=status)

    def _update(
        self, factors: Factors, lists: Lists, steps: Array | int, axis: Hashable | None
    ) -> tuple[Factors, Array]:
        def terms(pieces: Pieces) -> Terms:
            extra, target = self.confidence.terms(jnp.where(pieces.live, pieces.values, 0))
            return Terms(extra, target, lambda predicted: extra_cost(extra, target, predicted))

        # In this basis, the cost of all the cells as empty ones is a penalty on each factor.
        factors, gram = diagonalised(factors)
        l2, relaxation = gram + self.l2, jnp.where(steps == 1, _RELAXATION, 1)
        factors, error = improve_users(
            factors, lists, terms, l2, None, steps, relaxation=relaxation, axis=axis
        )
        return factors, error + (gram * jnp.square(factors.users).sum(0)).sum()
