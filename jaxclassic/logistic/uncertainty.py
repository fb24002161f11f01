"""How well the data determine the weights."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxclassic._core import settings
from jaxclassic._core.chart import Affine
from jaxclassic._core.origin import Origin
from jaxclassic._core.precision import compiled
from jaxclassic._core.pytree import take
from jaxclassic._core.rows import Rows
from jaxclassic.logistic.model import Logistic
from jaxclassic.logistic.problem import LogLoss
from jaxclassic.optimize.uncertainty import Spread, StandardErrors, at_optimum, spread_of


def standard_errors(
    model: Logistic, X: Any, y: Any, l2: settings.Scalar = 0.0, *, sample_weight: Any = None
) -> StandardErrors:
    """Wald's standard errors, from the rows and the `l2` of the fit. Weights count as repeats.

    With a penalty they are the posterior's, under the Gaussian prior that it stands for.

    >>> import jaxclassic as jc
    >>> X, y = jc.datasets.load_iris()
    >>> model = jc.logistic.fit(X[50:], y[50:], l2=0)
    >>> print(f"{jc.logistic.standard_errors(model, X[50:], y[50:]).weights[3]:.1f}")
    9.7
    """
    rows = model._labels.encode(y, model._read(X, sample_weight)).rows
    errors, _, distance = _spread(model._bare(), rows, settings.number("l2", l2), model.origin)
    weights, bias = (errors.weights.T, errors.level) if model.level.ndim else take(errors, 0)
    found = StandardErrors(weights, bias, (model.weights, model.bias), jnp.asarray(jnp.inf))
    return at_optimum(found, ~(distance.max() < 0.5) | (rows.fault > 0))


@compiled()
def _spread(model: Logistic, rows: Rows, l2: Array, origin: Origin | None) -> Spread:
    def of_classifier(at: Affine, positive: Array) -> Spread:
        return spread_of(rows, functools.partial(LogLoss, l2=l2, positive=positive), at, l2, origin)

    at = Affine(jnp.atleast_2d(model.weights.T), jnp.atleast_1d(model.level))
    if model.multiclass == "softmax" or model.level.ndim == 0:
        return of_classifier(at, jnp.int32(1))
    each = jax.vmap(of_classifier)(take(at, (slice(None), None)), jnp.arange(len(at.level)))
    return each._replace(errors=take(each.errors, (slice(None), 0)))
