"""`minimize`: a user's own loss, over any pytree of parameters."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxclassic._core import driver, implicit, settings
from jaxclassic._core.boundary import with_derivatives
from jaxclassic._core.devices import Devices, check_devices
from jaxclassic._core.errors import InputError
from jaxclassic._core.pytree import pytree, static, stored_as, take
from jaxclassic._core.rows import Block, Rows
from jaxclassic._core.status import Info
from jaxclassic._core.user_input import UserFunction, one_row, read_arrays
from jaxclassic.optimize.problem import Problem, Vector
from jaxclassic.optimize.solvers import MAX_ITER, Method, choose_method


@stored_as("Minimum")
class Minimum(NamedTuple):
    """The parameters that `minimize` found, and how it went."""

    params: Any
    info: Info


def minimize(
    loss: Callable[..., Any],
    params: Any,
    data: Any = None,
    *,
    penalty: Callable[[Any], Any] | None = None,
    solver: str = "lbfgs",
    learning_rate: settings.Scalar | None = None,
    sample_weight: Any = None,
    max_iter: int | None = None,
    tol: settings.Scalar | None = None,
    record: bool = False,
    progress: bool = False,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Minimum:
    """Minimise the mean of `loss(params, *row)` over the rows of `data`, plus `penalty(params)`.

    `data` is a tuple of arrays, or one array or pytree; without it, `loss(params)` is minimised.
    `solver` is "lbfgs", "newton" (for up to a few hundred parameters) or "gd", which needs a
    `learning_rate`: too small a rate crawls and too large a one diverges, so plot
    `info.history`. Columns of similar range converge fastest.

    The optimum is differentiable in the data and in whatever `loss` closes over.

    >>> import numpy as np, jaxclassic as jc
    >>> x = np.linspace(0, 1, 50)
    >>> def loss(params, x, y):
    ...     return (params["slope"] * x + params["bias"] - y) ** 2 / 2
    >>> found = jc.optimize.minimize(loss, {"slope": 0.0, "bias": 0.0}, (x, 3 * x + 1))
    >>> print(f"{found.params['slope']:.3f} {found.params['bias']:.3f}")
    3.000 1.000
    """
    settings.choice("solver", solver, MAX_ITER)
    if solver == "gd" and learning_rate is None:
        raise InputError("solver='gd' needs a learning_rate. Try 0.001, 0.003, 0.01, ... up to 1.")
    params = jax.tree.map_with_path(
        lambda path, leaf: settings.parameter(f"params{jax.tree_util.keystr(path)}", leaf), params
    )
    leaves, structure = jax.tree.flatten(params)
    if not leaves:
        raise InputError("params holds no arrays.")
    arrays = (np.zeros(1),) if data is None else data if type(data) is tuple else (data,)
    rows = read_arrays(arrays, sample_weight, devices=devices, axis_name=axis_name)
    cost = _scalar_function("loss", loss, params, *(() if data is None else one_row(rows)))
    extra = None if penalty is None else _scalar_function("penalty", penalty, params)
    captured = (cost.captured, extra and extra.captured)
    check_devices(rows.devices, None, captured)
    shapes = tuple(leaf.shape for leaf in leaves)
    plan = _Plan(
        leaves,
        choose_method(solver, sum(map(math.prod, shapes)), tol, learning_rate),
        _Loss(cost, extra, structure, shapes, data is not None),
        max_iter=settings.count("max_iter", MAX_ITER[solver] if max_iter is None else max_iter),
        record=record,
    )
    return driver.iterate(plan, with_derivatives(rows, captured), progress)


class _Loss(NamedTuple):
    cost: UserFunction
    penalty: UserFunction | None
    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    reads_rows: bool


@pytree
class _UserProblem(Problem):
    loss: _Loss = static()

    def params(self, theta: Vector) -> Any:
        ends = np.cumsum([math.prod(shape) for shape in self.loss.shapes])
        pieces = map(jnp.reshape, jnp.split(theta, ends[:-1]), self.loss.shapes)
        return jax.tree.unflatten(self.loss.structure, pieces)

    def costs(self, params: Any, block: Block) -> Array:
        def of_row(row: Any) -> Array:
            return jnp.reshape(self.loss.cost(params, *row[: len(row) * self.loss.reads_rows]), ())

        return jax.vmap(of_row)(block.X)

    def penalty(self, params: Any) -> Any:
        return 0.0 if self.loss.penalty is None else jnp.reshape(self.loss.penalty(params), ())

    def width(self) -> int:
        # A guess at the loss's temporaries: a layer's outputs for each array of weights.
        return sum(shape[-1] for shape in self.loss.shapes if shape)


@pytree
class _Plan(driver.Plan):
    start: list[Array]
    method: Method
    loss: _Loss = static()

    def prepare(self, rows: Rows) -> tuple[Method, Any]:
        theta = jnp.concatenate([leaf.ravel() for leaf in self.start])
        return self.method, take((_UserProblem(rows.total_weight(), self.loss), theta), None)

    def finish(self, rows: Rows, solver: Method, runs: driver.Run) -> Minimum:
        run = take(runs, 0)
        problem, theta = _UserProblem(rows.total_weight(), self.loss), run.state.theta
        if rows.traced:
            theta = implicit.optimum(rows, lambda t: problem.value_and_gradient(rows, t)[1], theta)
            run = run._replace(state=run.state._replace(objective=problem.value(rows, theta)))
        return Minimum(problem.params(theta), run.info(solver.detail))


def _scalar_function(name: str, function: Callable[..., Any], *example: Any) -> UserFunction:
    traced = UserFunction.of(function, *example)
    if getattr(traced.result, "size", None) != 1:
        raise InputError(
            f"{name} must return one number, but returns {traced.result}. "
            f"With data, it is given one row at a time."
        )
    return traced
