"""Feature scaling, (x - mean) / scale. Columns of similar range count alike."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend import processes
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._data import settings
from jaxclassic._data.boundary import Data, read_rows, rows_on_host
from jaxclassic._data.frames import reordered
from jaxclassic._data.rows import Rows
from jaxclassic._data.shards import Devices
from jaxclassic._data.sources import InPlace, Mapped
from jaxclassic._data.sparse_input import checked_entries
from jaxclassic._data.tables import (
    column_indices,
    is_jax_sparse,
    is_sparse,
    read_table,
    sparse_rows,
)
from jaxclassic._exec import driver
from jaxclassic._exec.driver import solved
from jaxclassic._exec.model import Model
from jaxclassic._linalg import moments
from jaxclassic.features.columns import ColumnKeys

_SAMPLE = 128  # rows
_LEAST_GAP = 2**-14  # which leaves a gap three digits in float32


@stored_as("Scaler")
@pytree
class Scaler(Model):
    """A shift and a scale for each column, from `standardize` or `scale_by_range`.

    A constant column becomes 0. A far value, such as 99999999, can squeeze the others closer
    together than float32 tells apart. If the fit finds that, the scaler works in float64 on rows
    that are on the host.

    Attributes:
        scale: what each column is divided by, of shape (features,).
        centre: the means, measured from the model's origin. Read `mean` for the means themselves.
        centres: whether the mean is subtracted. If not, sparse rows stay sparse.
        in_float64: whether rows on the host are scaled in float64.
    """

    centre: Float[Array, " d"]
    scale: Float[Array, " d"]
    in_float64: bool = static(default=False)
    centres: bool = static(default=True)

    _constants = ("centre", "scale")

    @property
    def mean(self) -> Float[Array, " d"]:
        """Each column's mean, of shape (features,)."""
        return self._absolute_point(self.centre)

    @property
    def n_features(self) -> int:
        """The number of columns that it reads."""
        return self.scale.shape[-1]

    def transform(self, X: Features) -> Any:
        """Centre and scale the rows.

        Args:
            X: rows with the columns that the fit saw.

        Returns:
            An array of X's shape, or sparse rows if X is sparse and the scaler does not centre.

        Raises:
            InputError: if X lacks the fit's columns, or holds a NaN or text.
        """
        if is_sparse(X) and not self.centres:
            return self._times(X, 1 / self._scale_for(X))
        Z = self._per_row(Scaler._scaled, X)
        if not (self.in_float64 and isinstance(Z, np.ndarray)) or callable(X):
            return Z
        mean, scale = self._on_host()
        return (read_table(X, self.columns).take(slice(None)) - mean) / scale

    def inverse_transform(self, Z: Features) -> Any:
        """Take scaled rows back to the original units.

        Args:
            Z: rows as `transform` gives them.

        Returns:
            An array of Z's shape, or sparse rows if Z is sparse and the scaler does not centre.

        Raises:
            InputError: if Z has another number of columns, or holds a NaN.
        """
        if is_sparse(Z) and not self.centres:
            return self._times(Z, self._scale_for(Z))
        Z = reordered(Z, self.columns)
        X = self._back(Scaler._unscaled, Z, self.n_features)
        if not (self.in_float64 and isinstance(X, np.ndarray)):
            return X
        mean, scale = self._on_host()
        return read_table(Z).take(slice(None)) * scale + mean

    def _on_host(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        origin = 0 if self.origin is None else self.origin.on_host()
        mean = (np.asarray(self.centre, float) + origin) * self.centres
        return mean, np.asarray(self.scale, float)

    def _scaled(self, X: Array) -> Array:
        return (X - self.centre[None] * self.centres) / self.scale[None]

    def _unscaled(self, Z: Array) -> Array:
        return self._absolute(Z * self.scale[None] + self.centre[None] * self.centres)

    def _scale_for(self, X: Any) -> Array | NDArray[np.float64]:
        self._require_one_fit()
        if X.shape[1:] != (self.n_features,):
            raise InputError(f"X has shape {X.shape}, but the model has {self.n_features} columns.")
        return self.scale if is_jax_sparse(X) or is_traced(self) else np.asarray(self.scale, float)

    @staticmethod
    def _times(X: Any, factors: Array | NDArray[np.float64]) -> Any:
        if is_jax_sparse(X) or is_traced(factors):
            from jax.experimental.sparse import BCOO

            rows = X if is_jax_sparse(X) else BCOO.from_scipy_sparse(sparse_rows(X))
            rows = rows.to_bcoo() if hasattr(rows, "to_bcoo") else rows
            rows = rows.update_layout(n_batch=0, n_dense=0)
            values = rows.data * jnp.take(factors, rows.indices[:, 1], mode="fill", fill_value=0)
            return BCOO(
                (values, rows.indices), shape=rows.shape, unique_indices=rows.unique_indices
            )
        rows = checked_entries(sparse_rows(X), None)
        dtype = np.float32 if rows.dtype == np.float32 else np.float64
        values = (rows.data * factors[rows.indices]).astype(dtype)
        return type(X.tocsr())((values, rows.indices.copy(), rows.indptr.copy()), rows.shape)


@processes.collective
def standardize(
    X: Features,
    *,
    only: ColumnKeys | None = None,
    ddof: int = 0,
    center: bool | None = None,
    sample_weight: ArrayLike | None = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Scaler:
    """Find the shift and the scale that give each column a mean of 0 and a variance of 1.

    Args:
        X: rows by features.
        only: the names or numbers of the columns to scale; the others are only centred. Leave out
            one-hot columns: scaled, a rare category outweighs every measurement.
        ddof: the variance of m rows divides by `m - ddof`: 0 gives the rows' own, and 1 an estimate
            of the population's.
        center: whether to subtract the mean. By default it is, unless X is sparse, so that sparse
            rows stay sparse.
        sample_weight: how much each row counts.
        devices: devices to spread the rows over.
        axis_name: the axis of your own `pmap` or `shard_map`, over which the rows are spread.

    Returns:
        A `Scaler`, with the `mean` and `scale`, a `transform` and an `inverse_transform`.

    Raises:
        InputError: if X holds a NaN or text, has no column that `only` names, or has no more than
            `ddof` rows.

    Example:
        >>> import jaxclassic as jc
        >>> jc.features.standardize([[1, 7], [3, 7]]).transform([[4, 7]]).tolist()
        [[2.0, 0.0]]
    """
    data = read_rows(X, sample_weight, sparse=True, devices=devices, axis_name=axis_name)
    if data.rows.axis is None and data.total_rows <= settings.count("ddof", ddof, low=0):
        raise InputError(f"With ddof={ddof}, X needs more than {data.total_rows} rows.")
    d = data.rows.n_features
    chosen = np.isin(np.arange(d), column_indices(only, data.columns, d))
    scaler = driver.solve(_by_deviation, (settings.number("ddof", ddof), chosen), data)
    return _finished(scaler, data, X, center)


@processes.collective
def scale_by_range(
    X: Features,
    *,
    center: bool | None = None,
    sample_weight: ArrayLike | None = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Scaler:
    """Find the shift and the scale that give each column a mean of 0 and a range of 1.

    This is the course's mean normalisation. The scale is the largest value less the smallest.

    Args:
        X: rows by features.
        center: whether to subtract the mean. By default it is, unless X is sparse, so that sparse
            rows stay sparse.
        sample_weight: how much each row counts.
        devices: devices to spread the rows over.
        axis_name: the axis of your own `pmap` or `shard_map`, over which the rows are spread.

    Returns:
        A `Scaler`, with the `mean` and `scale`, a `transform` and an `inverse_transform`.

    Raises:
        InputError: if X holds a NaN or text.

    Example:
        >>> import jaxclassic as jc
        >>> jc.features.scale_by_range([[1, 7], [3, 7]]).transform([[4, 7]]).tolist()
        [[1.0, 0.0]]
    """
    data = read_rows(X, sample_weight, sparse=True, devices=devices, axis_name=axis_name)
    return _finished(driver.solve(_by_range, None, data), data, X, center)


def _finished(scaler: Scaler, data: Data, X: Features, center: bool | None) -> Scaler:
    if not is_sparse(X) if center is None else settings.switch("center", center):
        return _with_enough_digits(scaler, data)
    # A column far from zero keeps its digits only in float64.
    far = not is_traced(scaler) and data.origin is not None and bool(data.origin.on_host().any())
    return dataclasses.replace(
        scaler, centre=scaler.mean, origin=None, centres=False, in_float64=far
    )


def _with_enough_digits(scaler: Scaler, data: Data) -> Scaler:
    """In float64 if most gaps in a column are tiny beside the values' distance from the mean."""
    on_host = isinstance(data.rows.X, np.ndarray | InPlace | Mapped)
    if is_traced(scaler) or not on_host or working_dtype() == np.float64:
        return scaler
    live = np.arange(data.n_rows) if data.live is None else np.flatnonzero(data.live)
    sample = rows_on_host(data.rows, live[:: len(live) // _SAMPLE + 1])
    sample = np.sort(sample, 0) / 2  # halves cannot overflow
    gaps = np.diff(sample, axis=0)
    lost = gaps < _LEAST_GAP * np.abs(sample[1:] - np.asarray(scaler.centre) / 2)
    squeezed = 2 * (lost & (gaps > 0)).sum(0) > (gaps > 0).sum(0)
    # Every process must have the same scaler.
    anywhere = any(processes.gather(data.devices, bool(squeezed.any())))
    return dataclasses.replace(scaler, in_float64=True) if anywhere else scaler


def _by_deviation(rows: Rows, options: tuple[Array, Array]) -> Scaler:
    stats, (ddof, chosen) = moments.column_statistics(rows), options
    correction = jnp.where(stats.constant, 1, jnp.sqrt(stats.weight / (stats.weight - ddof)))
    return Scaler(
        stats.mean,
        jnp.where(chosen, moments.deviations(rows, stats) * correction, 1),
        info=solved(),
    )


def _by_range(rows: Rows, _: None) -> Scaler:
    stats = moments.column_statistics(rows)
    return Scaler(stats.mean, jnp.where(stats.constant, 1, stats.high - stats.low), info=solved())
