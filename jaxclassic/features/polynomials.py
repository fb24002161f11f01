"""Polynomial features in several variables."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Hashable
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware
from jaxclassic._base.errors import SizeError
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._data import settings
from jaxclassic._data.subsets import count_rows
from jaxclassic._data.tables import read_header, read_table
from jaxclassic._exec.model import Model
from jaxclassic.features.columns import Matrix
from jaxclassic.features.offsets import lies_far

MAX_TERMS = 100_000


@stored_as("PolynomialFeatures")
@pytree
class Polynomial(Model):
    """Every product of 1 to `degree` columns, as `polynomial` makes them.

    The order is a, b, a², ab, b² and so on. There is no column of ones.

    Attributes:
        n_inputs: the number of columns that it reads.
        degree: the most factors in a product.
        in_float64: whether rows on the host are multiplied in float64. They are if a column lies so
            far from zero that float32 would round the curvature of its powers away.
    """

    n_inputs: int = static()
    degree: int = static()
    in_float64: bool = static(default=False)

    @property
    def n_features(self) -> int:
        """The number of columns that it reads."""
        return self.n_inputs

    @property
    def names(self) -> list[str]:
        """The name of each product, such as "a^2 b"."""
        inputs = self.columns or [f"x{j}" for j in range(self.n_inputs)]
        return [
            " ".join(inputs[j] + f"^{power}" * (power > 1) for j, power in Counter(term).items())
            for term in self._terms()
        ]

    def transform(self, X: Features) -> Matrix:
        """Compute the products.

        Args:
            X: rows with the columns that the fit saw.

        Returns:
            An array with a column for each of `names`.

        Raises:
            InputError: if X lacks the fit's columns, or holds a NaN or text.
            NumericalError: if a product overflows.
            SizeError: if the result would not fit in memory.
        """
        n_rows = 0
        if not callable(X):
            n_rows = len(jnp.atleast_1d(jnp.asarray(X))) if is_traced(X) else count_rows(X, None)
        what = f"{n_rows:,} rows of {self._width():,} polynomial features"
        hardware.require_memory(8 * n_rows * self._width(), what, "Lower the degree.")
        Z = self._per_row(Polynomial._products, X)
        if not (self.in_float64 and isinstance(Z, np.ndarray)) or callable(X):
            return Z
        return self._multiplied(np, read_table(X, self.columns).take(slice(None)).astype(float))

    def _terms(self) -> list[tuple[int, ...]]:
        of_degree = functools.partial(itertools.combinations_with_replacement, range(self.n_inputs))
        return [term for degree in range(1, self.degree + 1) for term in of_degree(degree)]

    def _width(self) -> int:
        return math.comb(self.n_inputs + self.degree, self.degree) - 1

    def _summary(self) -> dict[str, object]:
        return {"degree": self.degree, "n_outputs": self._width()}

    def _products(self, X: Array) -> Array:
        products = self._multiplied(jnp, X)
        return jnp.where(jnp.isinf(products), jnp.nan, products)

    def _multiplied(self, xp: ModuleType, X: AnyArray) -> Matrix:
        ones_last = xp.pad(X, ((0, 0), (0, 1)), constant_values=1)
        factors = np.array([term + (-1,) * (self.degree - len(term)) for term in self._terms()])
        return functools.reduce(xp.multiply, (ones_last[:, column] for column in factors.T))


def polynomial(
    X: Features,
    degree: int = 2,
    *,
    sample_weight: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Polynomial:
    """Make polynomial features: every product of up to `degree` columns.

    High powers differ hugely in range, so standardise them next. In float32, standardising first as
    well keeps them apart up to a higher degree.

    Args:
        X: rows by features. Beside their names, the fit reads only where the columns lie.
        degree: the most factors in a product.
        sample_weight: rows of weight 0 are not read.
        axis_name: ignored. It is accepted so that the step fits in a chain.

    Returns:
        A `Polynomial`, whose `transform` computes the products and whose `names` lists them.

    Raises:
        InputError: if `degree` is not a positive integer.
        SizeError: if there would be more than 100,000 products.

    Example:
        >>> import jaxclassic as jc
        >>> squares = jc.features.polynomial([[2, 3]], 2)
        >>> squares.names, squares.transform([[2, 3]]).tolist()
        (['x0', 'x1', 'x0^2', 'x0 x1', 'x1^2'], [[2.0, 3.0, 4.0, 6.0, 9.0]])
    """
    n_inputs, columns = read_header(X)
    degree = settings.count("degree", degree)
    # The highest power's curvature must be worth a thousand roundings.
    far = lies_far(X, sample_weight, (1e3 * epsilon()) ** (1 / degree))
    model = Polynomial(n_inputs, degree, far, columns=columns)
    if model._width() > MAX_TERMS:
        raise SizeError(
            f"Degree {degree} in {n_inputs} columns makes {model._width():,} features; the limit "
            f"is {MAX_TERMS:,}. Lower the degree, or use a network or a kernel."
        )
    return model
