"""Polynomial features in several variables."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware
from jaxclassic._base.errors import SizeError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._data import settings
from jaxclassic._data.subsets import count_rows
from jaxclassic._data.tables import read_header
from jaxclassic._exec.model import Model

MAX_TERMS = 100_000


@stored_as("PolynomialFeatures")
@pytree
class Polynomial(Model):
    """Every product of 1 to `degree` columns: a, b, a², ab, b², ... There is no column of ones."""

    n_inputs: int = static()
    degree: int = static()

    @property
    def n_features(self) -> int:
        return self.n_inputs

    @property
    def names(self) -> list[str]:
        """What each output is, such as "a^2 b"."""
        inputs = self.columns or [f"x{j}" for j in range(self.n_inputs)]
        return [
            " ".join(inputs[j] + f"^{power}" * (power > 1) for j, power in Counter(term).items())
            for term in self._terms()
        ]

    def transform(self, X: Any) -> Any:
        n_rows = (
            0 if callable(X) else len(jnp.atleast_1d(X)) if is_traced(X) else count_rows(X, None)
        )
        what = f"{n_rows:,} rows of {self._width():,} polynomial features"
        hardware.require_memory(8 * n_rows * self._width(), what, "Lower the degree.")
        return self._per_row(Polynomial._products, X)

    def _terms(self) -> list[tuple[int, ...]]:
        of_degree = functools.partial(itertools.combinations_with_replacement, range(self.n_inputs))
        return [term for degree in range(1, self.degree + 1) for term in of_degree(degree)]

    def _width(self) -> int:
        return math.comb(self.n_inputs + self.degree, self.degree) - 1

    def _summary(self) -> dict[str, Any]:
        return {"degree": self.degree, "n_outputs": self._width()}

    def _products(self, X: Array) -> Array:
        ones_last = jnp.pad(X, ((0, 0), (0, 1)), constant_values=1)
        factors = np.array([term + (-1,) * (self.degree - len(term)) for term in self._terms()])
        products = functools.reduce(jnp.multiply, (ones_last[:, column] for column in factors.T))
        return jnp.where(jnp.isinf(products), jnp.nan, products)


def polynomial(
    X: Features,
    degree: int = 2,
    *,
    sample_weight: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Polynomial:
    """Polynomial features, which depend on X's columns and not on its rows.

    High powers differ hugely in range, so standardise them next. In float32, standardising first
    as well keeps them apart up to a higher degree.

    >>> import jaxclassic as jc
    >>> squares = jc.features.polynomial([[2, 3]], 2)
    >>> squares.names, squares.transform([[2, 3]]).tolist()
    (['x0', 'x1', 'x0^2', 'x0 x1', 'x1^2'], [[2.0, 3.0, 4.0, 6.0, 9.0]])
    """
    n_inputs, columns = read_header(X)
    model = Polynomial(n_inputs, settings.count("degree", degree), columns=columns)
    if model._width() > MAX_TERMS:
        raise SizeError(
            f"Degree {degree} in {n_inputs} columns makes {model._width():,} features; the limit "
            f"is {MAX_TERMS:,}. Lower the degree, or use a network or a kernel."
        )
    return model
