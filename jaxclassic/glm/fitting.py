"""`fit` and `path` for the families, and their plan."""

import dataclasses
from collections.abc import Hashable
from typing import Any, Literal, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import processes
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, pytree, static, take
from jaxclassic._data import settings
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.rows import Rows
from jaxclassic._data.shards import Devices
from jaxclassic._data.sparse_input import suits_sparse_solver
from jaxclassic._exec import driver, loop
from jaxclassic._exec.checkpoints import CheckpointPath
from jaxclassic._exec.model import Model
from jaxclassic._linalg import implicit
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm import warm_starts, wide
from jaxclassic.glm.choosing import Penalties, choose_exact_method, read_path, read_penalties
from jaxclassic.glm.families import (
    BaseFamily,
    Family,
    Huber,
    Quantile,
    Robust,
    Tweedie,
    read_family,
)
from jaxclassic.glm.family_problem import FamilyLoss
from jaxclassic.glm.model import GLM, read_responses
from jaxclassic.glm.problem import SharedFields
from jaxclassic.glm.proximal import ProximalNewton
from jaxclassic.glm.robust import HuberLoss, QuantileLoss
from jaxclassic.glm.training import GlmPlan

FamilyName = Literal["poisson", "gamma", "tweedie", "huber", "quantile"]


@processes.collective
def fit(
    X: Features,
    y: ArrayLike | None = None,
    *,
    family: FamilyName | Family = "poisson",
    offset: ArrayLike | None = None,
    l2: settings.Scalar = 0.0,
    l1: settings.Scalar = 0.0,
    fit_bias: bool = True,
    power: float | None = None,
    epsilon: settings.Scalar | None = None,
    quantile: settings.Scalar | None = None,
    sample_weight: ArrayLike | None = None,
    max_iter: int | None = None,
    tol: settings.Scalar | None = None,
    progress: bool = False,
    checkpoint: CheckpointPath = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> GLM:
    """Fit a generalised linear model, or a robust regression.

    The optimum is differentiable in the rows, the targets, the penalties and the weights, except
    that a quantile's has kinks.

    Args:
        X: the rows by features, as an array, a frame or a sparse matrix, or a function that yields
            them in batches.
        y: each row's target. Leave it out if the batches are pairs (X, y).
        family: "poisson" for counts, "gamma" for positive amounts such as prices, or "tweedie" for
            amounts that are often 0; these have the log link. "huber" is least squares that far
            targets hardly move, and "quantile" predicts a quantile. Or give a `Family` of your own.
        offset: a known part of each row's score, such as the logarithm of its exposure.
        l2: the penalty `l2 / 2m * sum(w²)` for m rows, which spares the bias.
        l1: the penalty `l1 / m * sum(abs(w))`, which sets some weights to exactly 0.
        fit_bias: whether the model has a bias.
        power: for "tweedie", the power of the mean that the variance grows as. It is 1 or more, and
            1.5 by default.
        epsilon: for "huber", 1.35 by default. A residual of more scales than this counts as an
            outlier. The scale is fitted too, and is `model.family.scale`.
        quantile: for "quantile", between 0 and 1. By default it is the median.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.
        max_iter: the most iterations. The default depends on the solver that the data need.
        tol: the relative size of the gradient, or of the gain, at which to stop.
        progress: whether to show a progress bar.
        checkpoint: a file in which to save the fit as it runs, and from which to resume it.
        devices: the devices to spread the rows over, such as `jax.devices()`.
        axis_name: the axis that the rows are spread over, inside your own `pmap` or `shard_map`.

    Returns:
        A `GLM`, with `weights`, `bias` and `predict`.

    Raises:
        InputError: if X holds a NaN or text, a target is outside the family's range, or a setting
            is out of range or belongs to another family.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> young, years, claims = [[0], [0], [1], [1]], [10, 30, 10, 10], [1, 3, 2, 4]
        >>> model = jc.glm.fit(young, claims, offset=np.log(years))
        >>> print(model.predict([[0], [1]]).round(3))  # claims a year
        [0.1 0.3]
    """
    return _fit(
        X, y, read_family(family, power, epsilon, quantile), offset, read_penalties(l1, l2),
        fit_bias, sample_weight, max_iter, tol, devices, axis_name, progress, checkpoint,
    )  # fmt: skip


@processes.collective
def path(
    X: Features,
    y: ArrayLike,
    l2: ArrayLike = 0.0,
    *,
    l1: ArrayLike = 0.0,
    family: FamilyName | Family = "poisson",
    offset: ArrayLike | None = None,
    fit_bias: bool = True,
    power: float | None = None,
    epsilon: settings.Scalar | None = None,
    quantile: settings.Scalar | None = None,
    sample_weight: ArrayLike | None = None,
    max_iter: int | None = None,
    tol: settings.Scalar | None = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> GLM:
    """Fit a generalised linear model for each of a list of penalties.

    Each fit starts from the optimum of the next heavier penalty.

    Args:
        X, y: the rows and their targets, as in `fit`.
        l2, l1: a list of penalties for one or both, in any order. Two lists must have one length,
            and a single number holds for every fit.
        family, offset, fit_bias, power, epsilon, quantile: as in `fit`.
        sample_weight, max_iter, tol, devices, axis_name: as in `fit`.

    Returns:
        A batch of models, as `jax.vmap` of `fit` would give. Each field has a first axis in the
        order of the penalties, and `jax.tree.map(lambda leaf: leaf[i], models)` picks one.

    Raises:
        InputError: if neither penalty is a list, or for the same data and settings as `fit`.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> young, years, claims = [[0], [0], [1], [1]], [10, 30, 10, 10], [1, 3, 2, 4]
        >>> models = jc.glm.path(young, claims, l1=[10, 0], offset=np.log(years))
        >>> print(np.exp(models.weights[:, 0]).round(2))  # the ratio of the two rates
        [1. 3.]
    """
    return _fit(
        X, y, read_family(family, power, epsilon, quantile), offset, read_path(l1, l2), fit_bias,
        sample_weight, max_iter, tol, devices, axis_name,
    )  # fmt: skip


def _fit(
    X: Features,
    y: ArrayLike | None,
    family: BaseFamily,
    offset: ArrayLike | None,
    penalties: Penalties,
    fit_bias: bool,
    weight: ArrayLike | None,
    max_iter: int | None,
    tol: settings.Scalar | None,
    devices: Devices,
    axis: Hashable | None,
    progress: bool = False,
    checkpoint: CheckpointPath = None,
) -> GLM:
    data = read_rows(
        X, weight, only_far=True, streams=True, sparse=suits_sparse_solver(X), by_columns=True,
        centred=settings.switch("fit_bias", fit_bias), devices=devices, axis_name=axis,
    )  # fmt: skip
    data, target_origin = read_responses(data.targets(y), offset, family, data)
    if not is_traced(data.rows.y, data.rows.weight) and not processes.are_several(data.devices):
        _require_a_start(family, data.rows)
    method, max_iter = choose_exact_method(
        data, 1, penalties, max_iter, tol, robust=isinstance(family, Robust)
    )
    plan = FamilyPlan(
        method, penalties.l2, None, family, offset is not None, l1=penalties.l1, max_iter=max_iter
    )
    plain = not (isinstance(method, ProximalNewton) or progress or checkpoint)
    if plain and (found := wide.fit_in_span(plan, data)):
        return driver.with_fields(found, target_origin=target_origin)
    plan = dataclasses.replace(plan, warm=warm_starts.offered(1, data, target_origin))
    model = driver.run(plan, data, progress, checkpoint)
    return warm_starts.remembered(driver.with_fields(model, target_origin=target_origin))


def _require_a_start(family: BaseFamily, rows: Rows) -> None:
    live = np.flatnonzero(rows.weight)
    y = np.asarray(rows.y)[live, 0]
    if isinstance(family, Tweedie) and not y.any():
        raise InputError("Every y is 0, and with the log link a prediction is always above 0.")
    if isinstance(family, Family) and not is_traced(getattr(family.loss, "captured", None)):
        score = family.first_score(np.mean, y, 0 * y)
        costs = family.costs(jnp.full(len(y), score), jnp.asarray(y))
        if not is_traced(costs) and not (finite := np.isfinite(costs)).all():
            raise InputError(
                f"y holds {y[finite.argmin()]:g} in row {live[finite.argmin()]}, and the family's "
                f"loss is not finite there, for a prediction of {family.mean(score[None])[0]:g}."
            )


@pytree
class FamilyPlan(GlmPlan):
    family: BaseFamily
    has_offset: bool = static()

    def intercepts(self, rows: Rows) -> Float[Array, "1 1"]:
        def average(values: Array) -> Array:
            terms = jnp.where(rows.weight > 0, rows.weight * values, 0)
            return rows.across_devices(terms.sum()) / rows.total_weight()

        return self.family.first_score(average, *rows.y.T).reshape(1, 1) * rows.centred

    def curvature(self, rows: Rows) -> Array:
        y, offset = rows.y.T
        if isinstance(self.family, Robust):  # a geometric mean, which a far target hardly moves
            weight = rows.weight * (y != offset)
            logs = jnp.log(jnp.abs(jnp.where(weight > 0, y - offset, 1)))
            total, mass = rows.across_devices(((weight * logs).sum(), weight.sum()))
            return jnp.exp(-total / jnp.where(mass > 0, mass, 1))
        scores = self.intercepts(rows)[0] + offset
        gradient = jax.grad(lambda scores: self.family.costs(scores, y).sum())
        second = jnp.abs(jax.jvp(gradient, (scores,), (jnp.ones_like(scores),))[1])
        total = rows.across_devices(jnp.where(rows.weight > 0, rows.weight * second, 0).sum())
        return jnp.where(total > 0, total / rows.total_weight(), 1)

    def problem(self, rows: Rows, number: Array, **shared: Unpack[SharedFields]) -> FamilyLoss:
        largest = jnp.where(rows.weight > 0, rows.y[:, 0], -jnp.inf).max()
        own: dict[str, Any] = {
            "curvature": self.curvature(rows),
            "padding_target": rows.merge_devices(largest, jnp.maximum),
        }
        if isinstance(self.family, Robust):
            kind: Any = HuberLoss if isinstance(self.family, Huber) else QuantileLoss
            return kind(family=self.family, spread=1 / own["curvature"], **own, **shared)
        return FamilyLoss(family=self.family, **own, **shared)

    def differentiable_fields(self) -> dict[str, object]:
        return {"family": self.family}

    def model(self, params: Affine) -> GLM:
        return GLM(*take(params, 0), self.family, self.has_offset)

    def completed(self, rows: Rows, model: Model, runs: loop.Run) -> Model:
        assert isinstance(model, GLM) and model.info is not None
        problem = dataclasses.replace(take(runs.state.problem, 0), weight=rows.total_weight())
        if isinstance(self.family, Huber):
            params = model._affine()
            scores = lax.stop_gradient(rows.map(lambda block: params.scores(block.X).T))
            plain = lax.stop_gradient(problem.with_best_scale(rows, scores).in_plain_coordinates())
            live = plain.having({"weight": problem.weight, "family": self.family})
            return dataclasses.replace(
                model, family=live.at_optimum_of_scale(rows, params.flat()).family
            )
        if isinstance(self.family, Quantile):
            return implicit.no_derivative(
                model, (rows, self), "A quantile's fit, whose optimum has kinks,"
            )
        return model
