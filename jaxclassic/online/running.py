"""Running means and covariances, merged exactly (Chan, Golub and LeVeque 1979)."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend import hardware
from jaxclassic._base.errors import DataWarning, warn
from jaxclassic._base.pytree import is_traced, pytree, stored_as
from jaxclassic._data.padding import pad_rows
from jaxclassic._data.rows import Rows
from jaxclassic._data.sparse import rows_at
from jaxclassic._data.tables import column_name
from jaxclassic._linalg import factorisations, implicit, moments
from jaxclassic._linalg.rank import RESOLVED, least_nonzero
from jaxclassic.anomaly.sampling import rows_of
from jaxclassic.online import two_float
from jaxclassic.online.batch import Batch, Examples, SparseRows, read_batch
from jaxclassic.online.state import State, advance, decayed

M = TypeVar("M")

_FAR_DEVIATIONS = 5
# A variance of fewer roundings of the largest than this is known to no better than a percent.
_ROUGH_ROUNDINGS = 100


@stored_as("RunningMoments")
class Moments(NamedTuple):
    weight: Float[Array, " 2"]
    mean: Float[Array, "2 d"]
    unit: Float[Array, " d"]  # a power of two near the largest deviation, so that squares are safe
    spread: Float[Array, "2 d *d"]  # the covariance or the variances, in those units

    @staticmethod
    def empty(d: int, full: bool = False) -> "Moments":
        hardware.require_memory(full * 60 * d**2, "The covariance", "Use fewer features.")
        shape = (2, d, d) if full else (2, d)
        return Moments(jnp.zeros(2), jnp.zeros((2, d)), jnp.zeros(d), jnp.zeros(shape))

    @staticmethod
    def known(weight: float, mean: ArrayLike, variances: NDArray[np.floating]) -> "Moments":
        """Those of rows that were measured on the host."""
        parts = (weight, mean, 1.0 * (variances > 0))
        total, middle, spread = (
            jnp.asarray(two_float.of(np.asarray(x, np.longdouble))) for x in parts
        )
        unit = np.maximum(np.sqrt(variances), np.finfo(total.dtype).tiny)
        return Moments(total, middle, jnp.asarray(unit, total.dtype), spread)

    def merged(self, X: Array | SparseRows, weight: Array, lost: Array | float = 0.0) -> "Moments":
        """With a batch of rows, after the earlier ones have `lost` a share of their weight."""
        own, old = weight.sum(), self.weight[0] * (1 - lost)
        share = own / (old + own)
        # Where the batch outweighs the past, its own row is the better point to measure from.
        start = jnp.where(share > 0.5, _row(X, weight.argmax()), self.mean)
        rows, stats, shift = _measured_from(start, X, weight / own)
        middle = stats.mean + shift
        past = jnp.where(old > 0, two_float.minus(self.mean[:, None], start)[0], middle)
        extent = jnp.maximum(jnp.abs(stats.low + shift), jnp.abs(stats.high + shift))
        unit = jnp.maximum(self.unit, moments.power_of_two_below(jnp.maximum(extent, abs(past))))
        stats = stats._replace(unit=unit)
        gap, ratio, rest = (middle - past) / unit, self.unit / unit, old / (old + own)
        if self.spread.ndim == 3:
            before = self.spread * jnp.outer(ratio, ratio)[None]
            batch_spread = _gram_in_pieces(stats.standard(rows.X), rows.weight) + rest * jnp.outer(
                gap, gap
            )
        else:
            before = self.spread * jnp.square(ratio)[None]
            batch_spread = moments.variances(rows, stats) + rest * jnp.square(gap)
        outweighed = jnp.stack([rest * before[0] + share * batch_spread, rest * before[1]])
        return Moments(
            two_float.plus(self.weight, own - lost * self.weight[0]),
            two_float.plus(start, share * middle + rest * past),
            unit,
            jnp.where(
                share > 0.5, outweighed, two_float.plus(before, share * (batch_spread - before[0]))
            ),
        )

    def deviations(self) -> Float[Array, " d"]:
        variances = jnp.diag(self.spread[0]) if self.spread.ndim == 3 else self.spread[0]
        return jnp.sqrt(jnp.maximum(variances, 0)) * self.unit

    def dominated_columns(self) -> list[int]:
        """The columns that share rows so far out that rounding hides the others' covariance."""
        spread, weight = np.asarray(self.spread[0], float), float(self.weight[0])
        variances = np.diag(spread)  # in units that are near the largest deviation
        spiked = (variances > 0) & (variances < min(_FAR_DEVIATIONS**-2, 100 / weight))
        far, sizes = np.flatnonzero(spiked), np.sqrt(np.abs(variances)) * self.unit
        correlation = spread[np.ix_(far, far)] / np.sqrt(np.outer(variances[far], variances[far]))
        values, vectors = np.linalg.eigh(correlation)
        # Rare flags and counts may share a row too, but they are small or mostly do not.
        if len(far) < 2 or values[-1] < len(far) / 2 or sizes[far].max() < np.median(sizes):
            return []
        lost = values < RESOLVED * np.finfo(self.spread.dtype).eps
        return [int(column) for column in far[(np.abs(vectors[:, lost]) > 1e-3).any(1)]]

    def unresolved_columns(self, k: int | None, standardize: bool) -> list[int]:
        """The columns of a near relation that rounding obscures, if it is in the first k axes."""
        spread = np.asarray(self.spread[0], float)
        varying = np.flatnonzero(np.diag(spread) > 0)
        if len(varying) < 2:
            return []
        sizes = np.sqrt(np.diag(spread)[varying])
        correlation = spread[np.ix_(varying, varying)] / np.outer(sizes, sizes)
        values, vectors = np.linalg.eigh(correlation)
        roundings = values / values[-1] / np.finfo(self.spread.dtype).eps
        # An exact relation leaves a little rounding too.
        unresolved = (roundings > 0.8 * len(values) ** 0.5) & (roundings < _ROUGH_ROUNDINGS)
        if unresolved.any() and k is not None and k < len(values):
            scale = np.ones_like(sizes) if standardize else sizes * self.unit[varying]
            least_kept = np.linalg.eigvalsh(correlation * np.outer(scale, scale))[-k]
            unresolved &= 2 * values >= least_kept * np.square(vectors / scale[:, None]).sum(0)
        loads = np.abs(vectors[:, unresolved]).max(1, initial=0)
        return (
            [int(column) for column in varying[np.argsort(-loads)][:2]] if unresolved.any() else []
        )

    def sigma_points(self) -> Float[Array, "rows d"]:
        """A few rows with this covariance and a mean of 0, for a batch fit to read."""
        deviations = self.deviations()
        half = deviations[None]
        if self.spread.ndim == 3:
            ratio = jnp.where(deviations > 0, self.unit / deviations, 0)
            variances, vectors = factorisations.eigh(self.spread[0] * jnp.outer(ratio, ratio))
            real = variances > least_nonzero(variances[-1])
            half = half * (vectors * jnp.sqrt(len(ratio) * jnp.where(real, variances, 0))[None]).T
        return jnp.concatenate([half, -half])


def _row(X: Array | SparseRows, index: Array) -> two_float.TwoFloat:
    if isinstance(X, SparseRows):
        return two_float.plus(X.origin, rows_at(X.rows, index))
    return two_float.row(X, index)


def _measured_from(
    point: two_float.TwoFloat, X: Array | SparseRows, shares: Array
) -> tuple[Rows, moments.ColumnStatistics, Array | float]:
    """The batch's rows and statistics, and what to add to them to measure from `point`."""
    if isinstance(X, SparseRows):
        rows = rows_of(X.rows, shares)
        return rows, moments.column_statistics(rows), -X.step_to(point)
    Z = jnp.where(shares[:, None] > 0, two_float.minus(X, point), 0)
    # A bound is enough for the unit, and takes one reduction where the range takes two.
    mean, bound = (shares[:, None] * Z).sum(0), jnp.abs(Z).max(0)
    return (
        dataclasses.replace(rows_of(Z, shares), unsliced=True),  # blocks would need Z in memory
        moments.ColumnStatistics(jnp.ones(()), mean, bound, -bound, bound),
        0.0,
    )


def _gram_in_pieces(Z: Float[Array, "n d"], weight: Array) -> Float[Array, "d d"]:
    """A long product adds in order, and its rounding would hide an exact relation."""
    size = max(32, 2 * Z.shape[1])  # so that the pieces' products take less memory than the rows
    if len(Z) <= size:
        return moments.gram(Z, weight)
    count = -(-len(Z) // size)
    Z, weight = (pad_rows(part, count * size) for part in (Z, weight))
    return jax.vmap(moments.gram)(Z.reshape(count, size, -1), weight.reshape(count, size)).sum(0)


@pytree
class MomentLearner(State):
    """A learner whose model follows from the moments of the rows."""

    moments: Moments
    log_kept: Float[Array, ""]

    def after(self, X: Examples, sample_weight: ArrayLike | None) -> Self:
        """Learn from some rows, as the module's `update` does.

        Args:
            X: a batch of rows, or one example.
            sample_weight: a weight for each row, or None.

        Returns:
            The next state.

        Raises:
            InputError: if the batch has a missing value or the wrong columns.
        """
        d = self.moments.unit.shape[-1]
        return advance(self, read_batch(X, sample_weight, d, self.columns))

    def _decomposed(
        self,
        make: Callable[[Self], tuple[M, Array | bool]],
        least_rows: int,
        k: int | None = None,
        standardize: bool = True,
    ) -> M:
        """The model from `make`, which also says whether it rests on the moments' first k axes."""
        self._require_rows(least_rows)
        model, from_moments = self._for_each_element(make)
        if is_traced(self):
            return implicit.no_derivative(model, self, "An online model")
        is_one_covariance = self.moments.spread.ndim == 3 and self.seen.ndim == 1
        if is_one_covariance and (is_traced(from_moments) or from_moments):
            self._warn_of_rounding(k, standardize)
        return model

    def _warn_of_rounding(self, k: int | None, standardize: bool) -> None:
        known = jax.device_get(self.moments)
        if dominated := known.dominated_columns():
            first, second = (column_name(self.columns, column) for column in dominated[:2])
            warn(
                DataWarning(
                    f"A few far rows make up nearly all of the variance of {first} and {second}, "
                    f"so a running covariance cannot tell how the other rows vary. Drop those rows "
                    f"if they stand for missing values, or enable float64."
                )
            )
        elif unresolved := known.unresolved_columns(k, standardize):
            first, second = (column_name(self.columns, column) for column in sorted(unresolved))
            warn(
                DataWarning(
                    f"Some columns, such as {first} and {second}, are so nearly dependent that a "
                    f"running covariance measures their difference only roughly. Drop one, replace "
                    f"any code for missing values, or enable float64."
                )
            )

    def _learn(self, batch: Batch, weight: Array) -> tuple[Self, int]:
        merged = self.moments.merged(batch.X, *decayed(weight, self.log_kept))
        return dataclasses.replace(self, moments=merged), 0
