"""A penalised fit of many features and not many more rows, tried first without whitening.

Whitening would take longer than all the iterations that it saves. The penalty's curvature bounds
what is left to gain, so the result is tested before it is used.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import compiled
from jaxclassic._base.info import Info
from jaxclassic._base.pytree import under_trace
from jaxclassic._data.boundary import Data, rows_on_host
from jaxclassic._data.rows import Rows
from jaxclassic._exec import driver
from jaxclassic._exec.runner import Runner
from jaxclassic._linalg.preconditioning import MAX_WHITENED_FEATURES, plain_coordinates
from jaxclassic.glm.training import GlmPlan
from jaxclassic.optimize.solvers import Lbfgs

_LEAST_FEATURES, _FEATURES_PER_OUTPUT, _ROWS_PER_FEATURE = 512, 256, 8
_MOST_CURVATURE = 1e4  # a column's mean sum of squares, as a multiple of the penalty
_SAMPLE_ROWS = 64
_MOST_ITERATIONS = 300


def fit(plan: GlmPlan, data: Data, n_outputs: int) -> Any:
    """The model of one fit with so many outputs, or None if these rows need the general route."""
    rows, least = data.rows, max(_LEAST_FEATURES, _FEATURES_PER_OUTPUT * n_outputs)
    suits = max(least, data.n_rows / _ROWS_PER_FEATURE) <= rows.n_features <= MAX_WHITENED_FEATURES
    if not (suits and isinstance(plan.method, Lbfgs) and plan.max_iter > _MOST_ITERATIONS):
        return None
    eager_on_cpu = hardware.tuning().calls_lapack and not under_trace(plan, rows)
    if not (eager_on_cpu and data.devices is None and _is_held_back(data, plan.l2)):
        return None
    trial = dataclasses.replace(plan, most_whitened=0, max_iter=_MOST_ITERATIONS)
    model = Runner(trial, data, False, None).run()
    if not model.info.converged:
        return None
    info, is_optimal = _tested(plan, rows, model)
    if not np.asarray(is_optimal):
        return None
    model = dataclasses.replace(model, info=info)
    return driver.with_fields(model, origin=data.origin, columns=data.columns)


def _is_held_back(data: Data, l2: Array) -> bool:
    """Whether a sample expects the penalty to be heavy enough for the test to pass."""
    weight = np.asarray(data.rows.weight)
    live = np.flatnonzero(weight)
    sample = rows_on_host(data.rows, live[:: -(-len(live) // _SAMPLE_ROWS)]).astype(float)
    squares = (sample.var(0) if data.rows.centred else np.square(sample)).mean()
    return bool(squares * weight.sum(dtype=float) < _MOST_CURVATURE * float(l2))


@compiled()
def _tested(plan: GlmPlan, rows: Rows, model: Any) -> tuple[Info, Bool[Array, ""]]:
    """The report as `plan` would give it, and whether the objective is within `tol` of its best."""
    rows, params = plan.reading(rows), model._affine()
    weight = rows.total_weight()
    mean = rows.sum(lambda block: block.weight @ block.X) / weight * rows.centred
    plain = plain_coordinates(mean, len(params.intercept))._replace(anchor=params)
    problem = plan.problem(
        rows, jnp.int32(0), weight=weight, preconditioner=plain, l2=plan.l2, measured=None
    )
    objective, gradient = problem.value_and_gradient(rows, plain.zero())
    of_weights = gradient.reshape(len(params.intercept), -1)[:, 1:]
    gain = jnp.square(of_weights).sum() * weight / (2 * plan.l2)
    history = jnp.pad(model.info.padded_history, (0, plan.max_iter - _MOST_ITERATIONS), "edge")
    info = dataclasses.replace(model.info, padded_history=history)
    return info, gain <= plan.method.tol * objective
