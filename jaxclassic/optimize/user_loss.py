"""`minimize`: a user's own loss, over any pytree of parameters."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxclassic._core import driver, implicit, loop, processes, settings
from jaxclassic._core.boundary import with_derivatives
from jaxclassic._core.checkpoints import Place
from jaxclassic._core.devices import Devices, check_devices
from jaxclassic._core.errors import InputError
from jaxclassic._core.info import Info
from jaxclassic._core.pytree import pytree, static, stored_as, take
from jaxclassic._core.rows import Block, Rows
from jaxclassic._core.user_input import UserFunction, one_row, read_arrays
from jaxclassic.optimize.choosing import SOLVERS, Batching, choose_method
from jaxclassic.optimize.problem import Layout, TreeProblem, flatten
from jaxclassic.optimize.stochastic import Stochastic


@stored_as("Minimum")
class Minimum(NamedTuple):
    """The parameters that `minimize` found, and how it went."""

    params: Any
    info: Info


@processes.together
def minimize(
    loss: Callable[..., Any],
    params: Any,
    data: Any = None,
    *,
    penalty: Callable[[Any], Any] | None = None,
    solver: str = "lbfgs",
    learning_rate: Any = None,
    optimizer: Any = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    window: int = 1000,
    key: settings.Key = 0,
    sample_weight: Any = None,
    max_iter: int | None = None,
    tol: settings.Scalar | None = None,
    record: bool = False,
    progress: bool = False,
    checkpoint: Place = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Minimum:
    """Minimise the mean of `loss(params, *row)` over the rows of `data`, plus `penalty(params)`.

    `data` is a tuple of arrays, or one array or pytree; without it, `loss(params)` is minimised.
    Columns of similar range converge fastest.

    Args:
        solver: "lbfgs", "newton" (for up to a few hundred parameters), "gd" or "sgd".
        learning_rate: for "gd" and "sgd". Too small a rate crawls and too large a one diverges, so
            plot the cost. "sgd" also takes a schedule, such as `decaying_rate`.
        optimizer: for "sgd", a function from the rate to an optax optimiser; Adam by default.
        epochs: passes over the rows, each in a fresh order. By default, until the cost levels off.
        batch_size: rows for each update, down to 1.
        window: the examples that each point of `info.monitor` averages. Widen it if that is noisy.

    The optimum is differentiable in the data and in whatever `loss` closes over.

    >>> import numpy as np, jaxclassic as jc
    >>> x = np.linspace(0, 1, 50)
    >>> def loss(params, x, y):
    ...     return (params["slope"] * x + params["bias"] - y) ** 2 / 2
    >>> found = jc.optimize.minimize(loss, {"slope": 0.0, "bias": 0.0}, (x, 3 * x + 1))
    >>> print(f"{found.params['slope']:.3f} {found.params['bias']:.3f}")
    3.000 1.000
    """
    settings.choice("solver", solver, SOLVERS)
    params = jax.tree.map_with_path(
        lambda path, leaf: settings.parameter(f"params{jax.tree_util.keystr(path)}", leaf), params
    )
    leaves = jax.tree.leaves(params)
    if not leaves:
        raise InputError("params holds no arrays.")
    arrays = (np.zeros(1),) if data is None else data if type(data) is tuple else (data,)
    rows = read_arrays(arrays, sample_weight, devices=devices, axis_name=axis_name)
    cost = _scalar_function("loss", loss, params, *(() if data is None else one_row(rows)))
    extra = None if penalty is None else _scalar_function("penalty", penalty, params)
    captured = (cost.captured, extra and extra.captured)
    check_devices(rows.devices, None, captured)
    method, max_iter = choose_method(
        solver, rows, sum(leaf.size for leaf in leaves), max_iter, tol, learning_rate,
        Batching(optimizer, epochs, batch_size, window, key),
    )  # fmt: skip
    plan = _Plan(
        params, method, _Loss(cost, extra, data is not None), max_iter=max_iter, record=record
    )
    return driver.iterate(plan, with_derivatives(rows, captured), progress, checkpoint)


class _Loss(NamedTuple):
    cost: UserFunction
    penalty: UserFunction | None
    reads_rows: bool


@pytree
class _UserProblem(TreeProblem):
    loss: _Loss = static()

    def costs(self, params: Any, block: Block) -> Array:
        def of_row(row: Any) -> Array:
            return jnp.reshape(self.loss.cost(params, *row[: len(row) * self.loss.reads_rows]), ())

        return jax.vmap(of_row)(block.X)

    def penalty(self, params: Any) -> Any:
        return 0.0 if self.loss.penalty is None else jnp.reshape(self.loss.penalty(params), ())


@pytree
class _Plan(loop.Plan):
    start: Any
    method: Any
    loss: _Loss = static()

    def prepare(self, rows: Rows) -> tuple[Any, Any]:
        problem = _UserProblem(rows.total_weight(), Layout.of(self.start), self.loss)
        theta = self.start if isinstance(self.method, Stochastic) else flatten(self.start)
        return self.method, take((problem, theta), None)

    def finish(self, rows: Rows, solver: Any, runs: loop.Run) -> Minimum:
        run = take(runs, 0)
        problem = dataclasses.replace(run.state.problem, weight=rows.total_weight())
        theta = flatten(run.state.theta)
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
