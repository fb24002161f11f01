"""Transforms that make a skewed column more Gaussian. `only` picks columns, by name or number."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._data import settings
from jaxclassic._data.frames import reordered
from jaxclassic._data.tables import Columns, column_indices, column_name, read_header, read_table
from jaxclassic._exec.model import Model
from jaxclassic.features.columns import ColumnKeys, Matrix
from jaxclassic.features.offsets import lies_far

_OnHost = Callable[[NDArray[np.float64]], NDArray[np.float64]]

_LEAST_ROUNDINGS = 1e5  # in a column's spread. Its logarithm keeps about a twentieth of them


@pytree
class OnSomeColumns(Model):
    """The base of the transforms that change the `chosen` columns, each on its own."""

    chosen: tuple[bool, ...] = static()

    @property
    def n_features(self) -> int:
        """The number of columns that it reads."""
        return len(self.chosen)

    def transform(self, X: Features) -> Matrix:
        """Transform the chosen columns, and leave the others as they are.

        Args:
            X: rows with the columns that the fit saw.

        Returns:
            An array of X's shape.

        Raises:
            InputError: if X lacks the fit's columns, or holds a NaN or text.
        """
        Z = self._per_row(_forward_chosen, X)
        if not isinstance(Z, np.ndarray) or callable(X):
            return Z
        exact = self._exact_forward()
        if exact is None and all(self.chosen):
            return Z
        given, chosen = read_table(X, self.columns).take(slice(None)), np.array([self.chosen])
        if exact is not None:
            with np.errstate(divide="ignore", invalid="ignore"):  # in the other columns
                Z = exact(given.astype(float))
        return np.where(chosen, Z, given)  # a timestamp keeps its digits

    def inverse_transform(self, Z: Features) -> Matrix:
        """Take transformed rows back to the original units.

        Args:
            Z: rows as `transform` gives them.

        Returns:
            An array of Z's shape.

        Raises:
            InputError: if Z has another number of columns, or holds a NaN.
        """
        return self._back(_inverse_chosen, reordered(Z, self.columns), self.n_features)

    def _bare(self) -> Self:
        return dataclasses.replace(super()._bare(), origin=self.origin)

    def _forward(self, X: Array) -> Array:
        raise NotImplementedError

    def _inverse(self, Z: Array) -> Array:
        raise NotImplementedError

    def _exact_forward(self) -> _OnHost | None:
        """`_forward` in float64, if float32 would round a column's values together."""
        return None


def _forward_chosen(model: OnSomeColumns, X: Array) -> Array:
    chosen = np.array([model.chosen])
    return jnp.where(chosen, model._forward(jnp.where(chosen, X, 1)), model._absolute(X))


def _inverse_chosen(model: OnSomeColumns, Z: Array) -> Array:
    chosen = np.array([model.chosen])
    return jnp.where(chosen, model._absolute(model._inverse(jnp.where(chosen, Z, 0))), Z)


@stored_as("Log")
@pytree
class Log(OnSomeColumns):
    """The transform log(x + c), as `log` makes it.

    Attributes:
        c: the number that is added first.
        chosen: whether each column is transformed.
        in_float64: whether rows on the host are transformed in float64. They are if a column lies
            far from zero, as a timestamp does.
    """

    c: Float[Array, ""]
    in_float64: bool = static(default=False)

    _constants = ("c",)

    def transform(self, X: Features) -> Matrix:
        """Take the logarithm of the chosen columns, and leave the others as they are.

        Args:
            X: rows with the columns that the fit saw.

        Returns:
            An array of X's shape.

        Raises:
            InputError: if x + c is not positive somewhere, or X lacks the fit's columns.
        """
        if not (is_traced(X, self) or callable(X)):
            table = read_table(X, self.columns)
            if table.shape[1] == self.n_features:
                rows: Any = X if hardware.is_on_accelerator(X) else table.take(slice(None))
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

    def _exact_forward(self) -> _OnHost | None:
        return (lambda X: np.log(X + float(self.c))) if self.in_float64 else None


@stored_as("Root")
@pytree
class Root(OnSomeColumns):
    """A root of each value's magnitude, with its sign, as `root` makes it.

    Attributes:
        degree: 2 for the square root, 3 for the cube root, and so on.
        chosen: whether each column is transformed.
        in_float64: whether rows on the host are transformed in float64. They are if a column lies
            far from zero, as a timestamp does.
    """

    degree: Float[Array, ""]
    in_float64: bool = static(default=False)

    _constants = ("degree",)

    def _forward(self, X: Array) -> Array:
        return jnp.sign(X) * jnp.abs(X) ** (1 / self.degree)

    def _inverse(self, Z: Array) -> Array:
        return jnp.sign(Z) * jnp.abs(Z) ** self.degree

    def _exact_forward(self) -> _OnHost | None:
        power = 1 / float(self.degree)
        return (lambda X: np.sign(X) * np.abs(X) ** power) if self.in_float64 else None


def log(
    X: Features,
    c: settings.Scalar = 1.0,
    *,
    only: ColumnKeys | None = None,
    sample_weight: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Log:
    """Make the transform log(x + c), which shortens a long right tail.

    Args:
        X: rows by features. Beside their names, the fit reads only where the columns lie.
        c: the number to add first. The default of 1 keeps 0 at 0.
        only: the names or numbers of the columns to transform. By default, all of them.
        sample_weight: rows of weight 0 are not read.
        axis_name: ignored. It is accepted so that the step fits in a chain.

    Returns:
        A `Log`, with a `transform` and an `inverse_transform`.

    Raises:
        InputError: if `c` is not finite, or X has no column that `only` names.

    Example:
        >>> import jaxclassic as jc
        >>> X = [[0.0, 5.0], [99.0, 6.0]]
        >>> jc.features.log(X, only=0).transform(X).astype(float).round(1).tolist()
        [[0.0, 5.0], [4.6, 6.0]]
    """
    chosen, columns = choose_columns(X, only)
    far = lies_far(X, sample_weight, _LEAST_ROUNDINGS * epsilon(), chosen)
    return Log(chosen, jnp.asarray(settings.number("c", c, low=-np.inf)), far, columns=columns)


def root(
    X: Features,
    degree: settings.Scalar = 2.0,
    *,
    only: ColumnKeys | None = None,
    sample_weight: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Root:
    """Make a root transform, which is milder than the logarithm and keeps each value's sign.

    Args:
        X: rows by features. Beside their names, the fit reads only where the columns lie.
        degree: 2 for the square root, 3 for the cube root, and so on.
        only: the names or numbers of the columns to transform. By default, all of them.
        sample_weight: rows of weight 0 are not read.
        axis_name: ignored. It is accepted so that the step fits in a chain.

    Returns:
        A `Root`, with a `transform` and an `inverse_transform`.

    Raises:
        InputError: if `degree` is not positive, or X has no column that `only` names.

    Example:
        >>> import jaxclassic as jc
        >>> X = [[4.0, -9.0], [0.0, 16.0]]
        >>> jc.features.root(X).transform(X).round().tolist()
        [[2.0, -3.0], [0.0, 4.0]]
    """
    chosen, columns = choose_columns(X, only)
    far = lies_far(X, sample_weight, _LEAST_ROUNDINGS * epsilon(), chosen)
    return Root(
        chosen, jnp.asarray(settings.number("degree", degree, strict=True)), far, columns=columns
    )


def choose_columns(X: Features, only: ColumnKeys | None) -> tuple[tuple[bool, ...], Columns]:
    n_columns, columns = read_header(X)
    indices = column_indices(only, columns, n_columns)
    return tuple(index in indices for index in range(n_columns)), columns
