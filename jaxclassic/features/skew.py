"""Transforms that make a skewed column more Gaussian. `only` picks columns, by name or number."""

import dataclasses
from collections.abc import Hashable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._data import settings
from jaxclassic._data.frames import reordered
from jaxclassic._data.tables import Columns, column_indices, column_name, read_header, read_table
from jaxclassic._exec.model import Model


@pytree
class OnSomeColumns(Model):
    chosen: tuple[bool, ...] = static()

    @property
    def n_features(self) -> int:
        return len(self.chosen)

    def transform(self, X: Features) -> Any:
        """The chosen columns transformed, and the others as they were."""
        Z = self._per_row(_on_chosen, X)
        if isinstance(Z, np.ndarray) and not all(self.chosen) and not callable(X):
            given = read_table(X, self.columns).take(slice(None))
            return np.where(np.array([self.chosen]), Z, given)  # a timestamp keeps its digits
        return Z

    def inverse_transform(self, Z: Any) -> Any:
        return self._back(_off_chosen, reordered(Z, self.columns), self.n_features)

    def _bare(self) -> Self:
        return dataclasses.replace(super()._bare(), origin=self.origin)

    def _forward(self, X: Array) -> Array:
        raise NotImplementedError

    def _inverse(self, Z: Array) -> Array:
        raise NotImplementedError


def _on_chosen(model: OnSomeColumns, X: Array) -> Array:
    chosen = np.array([model.chosen])
    return jnp.where(chosen, model._forward(jnp.where(chosen, X, 1)), model._absolute(X))


def _off_chosen(model: OnSomeColumns, Z: Array) -> Array:
    chosen = np.array([model.chosen])
    return jnp.where(chosen, model._absolute(model._inverse(jnp.where(chosen, Z, 0))), Z)


@stored_as("Log")
@pytree
class Log(OnSomeColumns):
    """log(x + c)."""

    c: Float[Array, ""]

    _constants = ("c",)

    def transform(self, X: Any) -> Any:
        if not (is_traced(X, self) or callable(X)):
            table = read_table(X, self.columns)
            if table.shape[1] == self.n_features:
                rows = X if hardware.is_on_accelerator(X) else table.take(slice(None))
                outside = (rows <= -float(self.c)) & np.array([self.chosen])
                if outside.any():
                    row, column = np.argwhere(outside)[0]
                    raise InputError(
                        f"log(x + {self.c:g}) is not defined in row {row}, "
                        f"{column_name(table.columns, column)}. Raise c, or use yeo_johnson."
                    )
        return super().transform(X)

    def _forward(self, X: Array) -> Array:
        # log1p keeps the digits of values that are small beside c.
        near_zero = jnp.log(self.c) + jnp.log1p(X / jnp.where(self.c > 0, self.c, 1))
        logarithm = jnp.where(self.c > 0, near_zero, jnp.log(X + self.c))
        return jnp.where(X + self.c > 0, logarithm, jnp.nan)

    def _inverse(self, Z: Array) -> Array:
        return jnp.where(self.c == 1, jnp.expm1(Z), jnp.exp(Z) - self.c)


@stored_as("Root")
@pytree
class Root(OnSomeColumns):
    """The root of |x|, with the sign of x."""

    degree: Float[Array, ""]

    _constants = ("degree",)

    def _forward(self, X: Array) -> Array:
        return jnp.sign(X) * jnp.abs(X) ** (1 / self.degree)

    def _inverse(self, Z: Array) -> Array:
        return jnp.sign(Z) * jnp.abs(Z) ** self.degree


def log(
    X: Features,
    c: settings.Scalar = 1.0,
    *,
    only: Any = None,
    sample_weight: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Log:
    """log(x + c), for a long right tail."""
    chosen, columns = choose_columns(X, only)
    return Log(chosen, jnp.asarray(settings.number("c", c, low=-np.inf)), columns=columns)


def root(
    X: Features,
    degree: settings.Scalar = 2.0,
    *,
    only: Any = None,
    sample_weight: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Root:
    """The square root, or another. It is milder than the logarithm."""
    chosen, columns = choose_columns(X, only)
    return Root(
        chosen, jnp.asarray(settings.number("degree", degree, strict=True)), columns=columns
    )


def choose_columns(X: Features, only: Any) -> tuple[tuple[bool, ...], Columns]:
    n_columns, columns = read_header(X)
    indices = column_indices(only, columns, n_columns)
    return tuple(place in indices for place in range(n_columns)), columns
