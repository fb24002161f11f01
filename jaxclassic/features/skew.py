"""Transforms that make a skewed column more Gaussian. `only` picks columns, by name or number."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core import driver, moments, processes, settings
from jaxclassic._core.boundary import read_rows
from jaxclassic._core.devices import Devices
from jaxclassic._core.driver import solved
from jaxclassic._core.errors import InputError
from jaxclassic._core.model import Model
from jaxclassic._core.origin import Origin
from jaxclassic._core.pytree import is_traced, pytree, static, stored_as
from jaxclassic._core.rows import Rows
from jaxclassic._core.tables import Columns, column_name, column_places, read_header, read_table

_GOLDEN = (5**0.5 - 1) / 2
_POWERS = (-5.0, 7.0)  # symmetric about 1, which changes nothing


@pytree
class _OnSomeColumns(Model):
    chosen: tuple[bool, ...] = static()

    @property
    def n_features(self) -> int:
        return len(self.chosen)

    def transform(self, X: Any) -> Any:
        """The chosen columns transformed, and the others as they were."""
        return self._per_row(_on_chosen, X)

    def inverse_transform(self, Z: Any) -> Any:
        return self._back(_off_chosen, Z, self.n_features)

    def _bare(self) -> Self:
        return dataclasses.replace(super()._bare(), origin=self.origin)

    def _forward(self, X: Array) -> Array:
        raise NotImplementedError

    def _inverse(self, Z: Array) -> Array:
        raise NotImplementedError


def _on_chosen(model: _OnSomeColumns, X: Array) -> Array:
    chosen = np.array([model.chosen])
    return jnp.where(chosen, model._forward(jnp.where(chosen, X, 1)), model._absolute(X))


def _off_chosen(model: _OnSomeColumns, Z: Array) -> Array:
    chosen = np.array([model.chosen])
    return jnp.where(chosen, model._absolute(model._inverse(jnp.where(chosen, Z, 0))), Z)


@stored_as("Log")
@pytree
class Log(_OnSomeColumns):
    """log(x + c)."""

    c: Float[Array, ""]

    def transform(self, X: Any) -> Any:
        if not is_traced(X, self):
            table = read_table(X, self.columns)
            if table.shape[1] == self.n_features:
                outside = (table.take(slice(None)) <= -float(self.c)) & np.array(self.chosen)
                for row, column in np.argwhere(outside)[:1]:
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
class Root(_OnSomeColumns):
    """The root of |x|, with the sign of x."""

    degree: Float[Array, ""]

    def _forward(self, X: Array) -> Array:
        return jnp.sign(X) * jnp.abs(X) ** (1 / self.degree)

    def _inverse(self, Z: Array) -> Array:
        return jnp.sign(Z) * jnp.abs(Z) ** self.degree


def log(
    X: Any,
    c: settings.Scalar = 1.0,
    *,
    only: Any = None,
    sample_weight: Any = None,
    axis_name: Hashable | None = None,
) -> Log:
    """log(x + c), for a long right tail."""
    chosen, columns = _choose(X, only)
    return Log(chosen, jnp.asarray(settings.number("c", c, low=-np.inf)), columns=columns)


def root(
    X: Any,
    degree: settings.Scalar = 2.0,
    *,
    only: Any = None,
    sample_weight: Any = None,
    axis_name: Hashable | None = None,
) -> Root:
    """The square root, or another. It is milder than the logarithm."""
    chosen, columns = _choose(X, only)
    return Root(
        chosen, jnp.asarray(settings.number("degree", degree, strict=True)), columns=columns
    )


class _Power(NamedTuple):
    """ψ(x) = expm1(p u) / p, where u = sign(x) log1p|x|, and p is λ, or λ - 2 for negative x.

    It is taken from its value at the origin, over its slope in u there, so that it cannot overflow
    or cancel.
    """

    power: Float[Array, "1 d"]
    origin: Float[Array, "1 d"]

    def stretch(self, X: Array) -> Array:
        """u(x) - u(origin), for rows measured from the origin."""
        x, side = X + self.origin, self._side(self.origin)
        same_side = side * jnp.log1p(
            jnp.maximum(side * X, -jnp.abs(self.origin)) / (1 + jnp.abs(self.origin))
        )
        return jnp.where(
            self._side(x) == side, same_side, _signed_log(x) - _signed_log(self.origin)
        )

    def forward(self, X: Array) -> Array:
        x, p, u = X + self.origin, self._exponent(self.origin), _signed_log(self.origin)
        across = _bent(_signed_log(x), self._exponent(x)) * jnp.exp(-p * u) + _bent(-u, p)
        return jnp.where(
            self._side(x) == self._side(self.origin), _bent(self.stretch(X), p), across
        )

    def inverse(self, values: Array) -> Array:
        side, p, u = self._side(self.origin), self._exponent(self.origin), _signed_log(self.origin)
        same_side = side * (1 + jnp.abs(self.origin)) * jnp.expm1(side * _unbent(values, p))
        beyond = (values - _bent(-u, p)) * jnp.exp(p * u)
        across = -side * jnp.expm1(-side * _unbent(beyond, self._exponent(-side)))
        return jnp.where(side * beyond >= 0, same_side, across - self.origin)

    def _exponent(self, x: Array) -> Array:
        return self.power + self._side(x) - 1

    @staticmethod
    def _side(x: Array) -> Array:
        return jnp.where(x >= 0, 1.0, -1.0)


@stored_as("YeoJohnson")
@pytree
class YeoJohnson(_OnSomeColumns):
    """The power transform of Yeo and Johnson (2000), then standardising."""

    powers: Float[Array, " d"]  # λ
    centre: Float[Array, " d"]
    scale: Float[Array, " d"]

    def _power(self) -> _Power:
        assert self.origin is not None
        return _Power(self.powers[None], self.origin.minus(None)[None])

    def _forward(self, X: Array) -> Array:
        return (self._power().forward(X) - self.centre[None]) / self.scale[None]

    def _inverse(self, Z: Array) -> Array:
        return self._power().inverse(Z * self.scale[None] + self.centre[None])


@processes.together
def yeo_johnson(
    X: Any,
    *,
    only: Any = None,
    sample_weight: Any = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> YeoJohnson:
    """Find each column's most Gaussian power. It takes values of either sign.

    >>> import numpy as np, jaxclassic as jc
    >>> incomes = np.random.default_rng(0).lognormal(10, 1, (5000, 1))
    >>> print(f"{abs(jc.features.yeo_johnson(incomes).powers[0]):.1f}")  # 0 is the logarithm
    0.0
    """
    data = read_rows(X, sample_weight, devices=devices, axis_name=axis_name)
    model = driver.solve(_fit_powers, data.origin, data)
    return dataclasses.replace(model, chosen=_choose(X, only)[0])


def _fit_powers(rows: Rows, origin: Origin) -> YeoJohnson:
    point, fixed = origin.minus(None)[None], lax.stop_gradient(rows)
    stretch = moments.frame(fixed.through(_Power(0 * point, point).stretch))

    def spread(rows: Rows, powers: Array) -> tuple[Array, Array]:
        transformed = rows.through(_Power(powers[None], point).forward)
        frame = moments.frame(transformed)
        return frame.mean, moments.deviations(transformed, frame)

    def narrow(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        inner = jnp.stack([high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)])
        costs = lax.map(lambda p: jnp.log(spread(fixed, p)[1]) - (p - 1) * stretch.mean, inner)
        # A power that overflows is too far from 1.
        costs = jnp.where(jnp.isfinite(costs), costs, 1e30 * (1 + jnp.abs(inner - 1)))
        left = costs[0] < costs[1]
        return jnp.where(left, low, inner[0]), jnp.where(left, inner[1], high)

    low, high = lax.fori_loop(0, 24, narrow, tuple(0 * stretch.mean + end for end in _POWERS))
    powers = jnp.where(stretch.constant, 1, (low + high) / 2)
    return YeoJohnson((), powers, *spread(rows, powers), info=solved())


def _signed_log(x: Array) -> Array:
    return jnp.sign(x) * jnp.log1p(jnp.abs(x))


def _bent(u: Array, p: Array) -> Array:
    return jnp.where(p == 0, u, jnp.expm1(p * u) / jnp.where(p == 0, 1, p))


def _unbent(value: Array, p: Array) -> Array:
    return jnp.where(p == 0, value, jnp.log1p(p * value) / jnp.where(p == 0, 1, p))


def _choose(X: Any, only: Any) -> tuple[tuple[bool, ...], Columns]:
    n_columns, columns = read_header(X)
    places = column_places(only, columns, n_columns)
    return tuple(place in places for place in range(n_columns)), columns
