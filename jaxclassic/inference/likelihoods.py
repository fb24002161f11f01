"""Each model's cost near its fit, as the standard errors need it."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array
from numpy.typing import NDArray

from jaxclassic._backend.stages import compiled
from jaxclassic._base.precision import epsilon, working_dtype
from jaxclassic._base.pytree import pytree, take
from jaxclassic._data.origin import Origin
from jaxclassic._data.rows import Rows
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm import GLM
from jaxclassic.glm.families import BaseFamily, Quantile, Tweedie
from jaxclassic.glm.problem import GlmProblem, Scores
from jaxclassic.linear import Linear
from jaxclassic.logistic import Logistic
from jaxclassic.logistic.problem import LogLoss
from jaxclassic.logistic.uncertainty import as_weighted_in_fit

Floats: TypeAlias = NDArray[np.float64]
Regression: TypeAlias = Linear | Logistic | GLM


@pytree
class Linearised(GlmProblem):
    """Each row's y holds its score at the fit, and its cost's first two derivatives there."""

    def row_costs(self, scores: Scores, y: Array) -> Array:
        change = scores[0] - y[:, 0]
        return change * (y[:, 1] + y[:, 2] * change / 2)


class Likelihood(NamedTuple):
    """One fit: a model's only one, or that of one target, or of one class against the rest."""

    labels: list[str]  # what its outputs' names begin with. A softmax has one for its first too
    rows: Rows
    make_problem: Callable[..., GlmProblem]  # a pytree; it takes the fields that all problems have
    at: Affine
    noise: float | None = 1.0  # its variance, or None if the residuals must tell
    squares: float | None = None  # the sum that tells it, for each degree of freedom
    tolerance: float = 0.0  # the distance from the optimum that rounding, or a kink, may leave
    zero: float = 0.0  # what the scores are measured from


def likelihoods(model: Regression, rows: Rows, classical: bool) -> Iterator[Likelihood]:
    at = jax.device_get(model._affine())
    if isinstance(model, Logistic):
        yield from _of_classes(model, as_weighted_in_fit(model, rows), at)
        return
    scores, sizes = (np.asarray(part, float) for part in _scores(rows, at))
    weight, y = np.asarray(rows.weight, float), np.asarray(rows.y, float)
    origin = model.target_origin or Origin.near(np.zeros(len(at.intercept)))
    zeros = origin.on_host().astype(float)
    if isinstance(model, GLM):
        yield _of_family(model.family, rows, at, scores[:, 0], classical)._replace(zero=zeros[0])
        return
    for j, name in enumerate(origin.names or (f"y{j}" for j in range(len(zeros)))):
        residuals = scores[:, j] - y[:, j]
        yield Likelihood(
            [f"{name}: " * (len(zeros) > 1)], _linearised(rows, scores[:, j], residuals, 1.0),
            _LINEARISED, take(at, slice(j, j + 1)), None, weight @ residuals**2,
            100 * epsilon() * np.sqrt(weight @ sizes[:, j] ** 2), zeros[j],
        )  # fmt: skip


_LINEARISED = jax.tree_util.Partial(Linearised)


def _of_classes(model: Logistic, rows: Rows, at: Affine) -> Iterator[Likelihood]:
    labels = [f"{label}: " for label in model.classes.tolist()]
    if len(labels) == 2 or model.multiclass == "softmax":
        yield Likelihood([""] if len(labels) == 2 else labels, rows, _classifier(1), at)
        return
    for j, label in enumerate(labels):
        yield Likelihood([label], rows, _classifier(j), take(at, slice(j, j + 1)))


def _classifier(positive: int) -> Callable[..., GlmProblem]:
    return jax.tree_util.Partial(LogLoss, positive=np.int32(positive))


def _of_family(
    family: BaseFamily, rows: Rows, at: Affine, scores: Floats, classical: bool
) -> Likelihood:
    weight, (y, offset) = np.asarray(rows.weight, float), np.asarray(rows.y, float).T
    if isinstance(family, Quantile):
        share, residuals = float(family.quantile), y - scores - offset
        density = _kernel_density(residuals, weight, share)
        mean = np.average(density, weights=weight)
        gradients = (residuals < 0) - share
        rows = _linearised(rows, scores, gradients, mean if classical else density)
        # A row on the fitted plane may have any subgradient between the two.
        tolerance = 3 * np.sqrt(len(at.weights.T) / mean)
        return Likelihood([""], rows, _LINEARISED, at, share * (1 - share) / mean, None, tolerance)
    gradients, curvatures = (
        np.where(weight > 0, part, 0).astype(float)
        for part in _derivatives(family, scores + offset, y)
    )
    squares = weight @ gradients**2 / (weight @ curvatures) * weight.sum()
    if isinstance(family, Tweedie):  # Fisher's information, and Pearson's statistic
        expected = np.exp((2 - family.power) * np.where(weight > 0, scores + offset, 0))
        squares, curvatures = (
            weight @ (gradients**2 / expected),
            expected if classical else curvatures,
        )
    tolerance = 1000 * epsilon() * np.sqrt(weight @ (curvatures * (1 + scores**2)))
    rows = _linearised(rows, scores, gradients, curvatures)
    counts = isinstance(family, Tweedie) and family.power == 1
    return Likelihood([""], rows, _LINEARISED, at, 1.0 if counts else None, squares, tolerance)


def _kernel_density(residuals: Floats, weight: Floats, share: float) -> Floats:
    """Each row's term in the residuals' density at 0.

    It is Epanechnikov's kernel, at Hall and Sheather's bandwidth (Koenker 2005).
    """
    normal, order = scipy.special.ndtri, np.argsort(residuals)
    z, below = normal(share), np.cumsum(weight[order]) - weight[order] / 2
    bandwidth = (
        normal(0.975) ** 2 * 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / weight.sum()
    ) ** (1 / 3)
    bandwidth = min(bandwidth, 0.99 * share, 0.99 * (1 - share))
    low, high = np.interp(weight.sum() * np.array([0.25, 0.75]), below, residuals[order])
    spread = (high - low) / 1.34 or np.average(np.abs(residuals), weights=weight) or 1.0
    width = spread * (normal(share + bandwidth) - normal(share - bandwidth))
    return 0.75 / width * np.maximum(1 - (residuals / width) ** 2, 0)


def _linearised(rows: Rows, scores: Floats, gradients: Floats, curvatures: Floats | float) -> Rows:
    y = np.stack(np.broadcast_arrays(scores, gradients, curvatures), 1)
    return dataclasses.replace(rows, y=y.astype(working_dtype()))


@compiled()
def _scores(rows: Rows, at: Affine) -> tuple[Array, Array]:
    """Each row's scores, and the sum of the sizes of their terms."""
    sizes = jax.tree.map(jnp.abs, at)
    return rows.map(lambda block: (at.scores(block.X).T, sizes.scores(jnp.abs(block.X)).T))


@compiled()
def _derivatives(family: BaseFamily, scores: Array, y: Array) -> tuple[Array, Array]:
    gradients = jax.grad(lambda scores: family.costs(scores, y).sum())
    return jax.jvp(gradients, (scores,), (jnp.ones_like(scores),))
