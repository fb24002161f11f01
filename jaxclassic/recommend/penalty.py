"""The choice of the default penalty, on held-out ratings, during the first sweeps of ALS.

The penalty lowers each singular value of the fitted table, so it starts at a share of the largest
that noise would have. Then the held-out errors are regressed on the products θ·x. A slope of -1
says that those are noise, and a large one that they are shrunk too far. Unlike the held-out error
itself, the slope says which way to go after a few sweeps of a single fit.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import repair
from jaxclassic.recommend.factors import Factors
from jaxclassic.recommend.holdout import Holdout
from jaxclassic.recommend.ratings import Ratings

# These were chosen on splits of MovieLens and FilmTrust, and on generated ratings of known rank.
_FIRST_SHARE, _LEAST_SHARE, _BEST_SLOPE = 0.52, 0.004, 0.2
_FIRST_SWEEPS, _SWEEPS_BETWEEN, _MOST_SWEEPS = 4, 2, 40
_FEWEST_RATINGS = 100


class PenaltySearch(NamedTuple):
    l2: Float[Array, ""]
    running: Bool[Array, ""]
    ceiling: Float[Array, ""]  # the penalty that leaves nothing of pure noise
    sweeps: Int[Array, ""]
    most_sweeps: Int[Array, ""]
    move: Float[Array, ""]  # the last change in log(l2)
    best_l2: Float[Array, ""]
    best_error: Float[Array, ""]

    @staticmethod
    def of(ratings: Ratings, l2: Array | None, max_iter: int) -> "PenaltySearch":
        """The start of a search, or one that has ended at the given penalty."""
        dtype = working_dtype()
        ceiling = np.asarray((ratings.spread or 1) * noise_norm(ratings), dtype)
        first = _FIRST_SHARE * ceiling if l2 is None else l2
        most = min(_MOST_SWEEPS, 2 * max_iter // 3)  # the rest are for all the ratings
        possible = len(ratings) >= _FEWEST_RATINGS and ratings.spread > 0 and most >= _FIRST_SWEEPS
        running, zero = np.bool_(l2 is None and possible), np.zeros((), dtype)
        fields = first, running, ceiling, np.int32(0), np.int32(most), zero, first, zero
        return PenaltySearch(*fields)  # type: ignore[arg-type]

    def after_sweep(self, factors: Factors, holdout: Holdout) -> "PenaltySearch":
        """With a new penalty, if the factors have had time to follow the last."""
        sweeps = self.sweeps + 1
        due = self.running & (sweeps >= _FIRST_SWEEPS) & (sweeps % _SWEEPS_BETWEEN == 0)
        return repair(due, lambda old: old._updated(factors, holdout), self._replace(sweeps=sweeps))

    def _updated(self, factors: Factors, holdout: Holdout) -> "PenaltySearch":
        """After a Newton step towards the best slope."""
        _, users, items, values, weight = holdout
        interaction = weight * (factors.users[users] * factors.items[items]).sum(1)
        baseline = factors.offset + factors.user_bias[users] + factors.item_bias[items]
        errors = weight * (values - baseline) - interaction
        error, size = (jnp.square(x).sum() + jnp.finfo(x.dtype).tiny for x in (errors, interaction))
        slope, unexplained = (interaction * errors).sum() / size, error / (error + size)
        standard_error = jnp.sqrt(jnp.square(interaction * errors).sum()) / size
        # Shrinking the signal a little is the price of removing noise.
        best_slope = _BEST_SLOPE * jnp.sqrt(unexplained)
        shrunk, wanted = (1 - 1 / jnp.maximum(1 + s, 0.5) for s in (slope, best_slope))
        move = jnp.maximum((wanted - shrunk) / (jnp.maximum(shrunk, wanted) + unexplained), -0.7)
        move = jnp.where(move * self.move < 0, jnp.clip(move, *_either_way(self.move / 2)), move)
        settled = jnp.abs(slope - best_slope) < 0.6 * best_slope + standard_error
        # Below a slope of -1/2 the biases alone predict better, and they get the benefit of doubt.
        harmful = (
            (slope < standard_error - 0.5) & (self.best_l2 <= self.l2) & (self.l2 < self.ceiling)
        )
        move = jnp.where(harmful, 0.7, jnp.where(settled, 0, jnp.minimum(move, 0.4)))
        l2 = jnp.clip(self.l2 * jnp.exp(move), _LEAST_SHARE * self.ceiling, self.ceiling)
        improved = (self.sweeps == _FIRST_SWEEPS) | (error < self.best_error)
        overshot = ~improved & (self.l2 < self.best_l2) & (error > 1.01 * self.best_error)
        moved = jnp.abs(l2 - self.l2) > 0.02 * self.l2
        return self._replace(
            l2=jnp.where(overshot, self.best_l2, l2),
            running=moved & ~overshot & (self.sweeps + _SWEEPS_BETWEEN <= self.most_sweeps),
            move=move,
            best_l2=jnp.where(improved, self.l2, self.best_l2),
            best_error=jnp.where(improved, error, self.best_error),
        )


def noise_norm(ratings: Ratings) -> float:
    """About the largest singular value of a table with noise of variance 1 for each rating.

    Each user and item counts as often as it has ratings, since the busy ones decide that value.
    """
    sides = np.diff(ratings.starts), ratings.item_counts
    return sum(
        float(np.sqrt(np.square(counts, dtype=float).sum() / len(ratings))) for counts in sides
    )


def _either_way(step: Array) -> tuple[Array, Array]:
    return -jnp.abs(step), jnp.abs(step)
