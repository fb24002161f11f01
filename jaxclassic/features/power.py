"""The Yeo-Johnson transform, which finds the power that makes each column most Gaussian."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._core import driver, moments, processes
from jaxclassic._core.boundary import read_rows
from jaxclassic._core.devices import Devices
from jaxclassic._core.driver import solved
from jaxclassic._core.origin import Origin
from jaxclassic._core.pytree import pytree, stored_as
from jaxclassic._core.rows import Rows
from jaxclassic.features.skew import OnSomeColumns, choose_columns

_GOLDEN = (5**0.5 - 1) / 2
_POWERS = (-5.0, 7.0)  # symmetric about 1, which changes nothing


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
class YeoJohnson(OnSomeColumns):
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
    return dataclasses.replace(model, chosen=choose_columns(X, only)[0])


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
