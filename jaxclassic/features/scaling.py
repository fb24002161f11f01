"""Feature scaling, (x - mean) / scale. Columns of similar range count alike."""

from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclassic._core import driver, moments, processes, settings
from jaxclassic._core.boundary import read_rows
from jaxclassic._core.devices import Devices
from jaxclassic._core.driver import solved
from jaxclassic._core.errors import InputError
from jaxclassic._core.model import Model
from jaxclassic._core.pytree import pytree, stored_as
from jaxclassic._core.rows import Rows
from jaxclassic._core.tables import column_places


@stored_as("Scaler")
@pytree
class Scaler(Model):
    """A constant column becomes 0."""

    centre: Float[Array, " d"]  # the mean, from the origin
    scale: Float[Array, " d"]

    @property
    def mean(self) -> Float[Array, " d"]:
        return self._absolute(self.centre[..., None, :])[..., 0, :]

    @property
    def n_features(self) -> int:
        return self.scale.shape[-1]

    def transform(self, X: Any) -> Any:
        return self._per_row(Scaler._scaled, X)

    def inverse_transform(self, Z: Any) -> Any:
        return self._back(Scaler._unscaled, Z, self.n_features)

    def _scaled(self, X: Array) -> Array:
        return (X - self.centre[None]) / self.scale[None]

    def _unscaled(self, Z: Array) -> Array:
        return self._absolute(Z * self.scale[None] + self.centre[None])


@processes.together
def standardize(
    X: Any,
    *,
    only: Any = None,
    ddof: int = 0,
    sample_weight: Any = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Scaler:
    """Scale by the standard deviation, which divides by `m - ddof`.

    `only` picks the columns to scale, by name or number, and the others are only centred. Leave
    out one-hot columns: scaled, a rare category outweighs every measurement.

    >>> import jaxclassic as jc
    >>> jc.features.standardize([[1, 7], [3, 7]]).transform([[4, 7]]).tolist()
    [[2.0, 0.0]]
    """
    data = read_rows(X, sample_weight, devices=devices, axis_name=axis_name)
    if data.rows.axis is None and data.total_rows <= settings.count("ddof", ddof, low=0):
        raise InputError(f"With ddof={ddof}, X needs more than {data.total_rows} rows.")
    d = data.rows.n_features
    chosen = np.isin(np.arange(d), column_places(only, data.columns, d))
    return driver.solve(_by_deviation, (settings.number("ddof", ddof), chosen), data)


@processes.together
def scale_by_range(
    X: Any, *, sample_weight: Any = None, devices: Devices = None, axis_name: Hashable | None = None
) -> Scaler:
    """Scale by the largest value less the smallest: the course's mean normalisation."""
    data = read_rows(X, sample_weight, devices=devices, axis_name=axis_name)
    return driver.solve(_by_range, None, data)


def _by_deviation(rows: Rows, options: tuple[Array, Array]) -> Scaler:
    frame, (ddof, chosen) = moments.frame(rows), options
    correction = jnp.where(frame.constant, 1, jnp.sqrt(frame.weight / (frame.weight - ddof)))
    return Scaler(
        frame.mean,
        jnp.where(chosen, moments.deviations(rows, frame) * correction, 1),
        info=solved(),
    )


def _by_range(rows: Rows, _: None) -> Scaler:
    frame = moments.frame(rows)
    return Scaler(frame.mean, jnp.where(frame.constant, 1, frame.high - frame.low), info=solved())
