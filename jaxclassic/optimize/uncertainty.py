"""Standard errors of a linear model, from the autodiff Hessian at its optimum."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float

from jaxclassic._core import hardware, implicit, settings
from jaxclassic._core.chart import Affine, Conditioning, plain_chart
from jaxclassic._core.cholesky import inverse_factor
from jaxclassic._core.errors import InputError
from jaxclassic._core.frames import align_rows, index_of
from jaxclassic._core.model import Model
from jaxclassic._core.origin import Origin
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import is_traced, pytree, stored_as, take
from jaxclassic._core.rows import Rows
from jaxclassic._core.status import Status, poison, report_status
from jaxclassic.optimize.linear_problem import LinearProblem

M = TypeVar("M", bound=Model)


@stored_as("StandardErrors")
@pytree
class StandardErrors:
    """The errors of a model's `weights` and `bias`. One that the data leave open is infinite."""

    weights: Float[Array, " d *k"]
    bias: Float[Array, " *k"]
    estimates: tuple[Array, Array]
    degrees_of_freedom: Float[Array, ""]  # infinite where the noise is not estimated

    def intervals(self, level: float = 0.95) -> tuple[Any, Any]:
        """Confidence intervals for the weights and the bias, with a last axis of (low, high)."""
        level = settings.number("level", level, high=1, strict=True, dtype=np.float64)
        reach = scipy.special.stdtrit(np.asarray(self.degrees_of_freedom, float), (1 + level) / 2)
        weights, bias = (
            np.stack(
                [np.asarray(estimate) + sign * reach * np.asarray(error) for sign in (-1, 1)], -1
            )
            for estimate, error in zip(self.estimates, (self.weights, self.bias), strict=True)
        )
        return weights, bias

    def __repr__(self) -> str:
        return f"StandardErrors(weights={self.weights}, bias={self.bias})"


class Spread(NamedTuple):
    """What the Hessian says, for a cost that is minus the log likelihood."""

    errors: Affine  # its level is the bias's
    rank: Array
    distance: Array  # from the model to the optimum, in standard errors
    resolved: Array  # false if rounding hides a direction


def spread_of(
    rows: Rows, make_problem: Callable[..., LinearProblem], at: Affine, origin: Origin | None
) -> Spread:
    """`make_problem(weight, chart)` gives the model's problem."""
    n_outputs, d = at.weights.shape
    hardware.require_memory(24 * (n_outputs * (d + 1)) ** 2, "The Hessian", "Use fewer features.")
    weight = rows.total_weight()
    problem: LinearProblem = make_problem(weight, plain_chart(jnp.zeros(d), n_outputs))
    chart, found = problem.chart_at(rows, at, epsilon(), most_whitened=d)
    problem = dataclasses.replace(problem, chart=chart)
    gradient, hessian = problem.gradient_and_hessian(rows, chart.zero())
    # Steps that change no parameter have no curvature, and rounding must not make them count.
    slack = 30 * epsilon() * jnp.diag(hessian).max() * jnp.eye(len(hessian))
    factor = inverse_factor(hessian + slack) / jnp.sqrt(weight)
    steps = jax.vmap(problem.step, 1)(factor)
    zero = jnp.zeros(d) if origin is None else -origin.minus(None)
    weights, bias = (_length(x) for x in (steps.weights, steps.level + steps.weights @ zero))
    open_weights, open_bias = jax.vmap(_left_open, (0, None))(found, zero)
    errors = Affine(
        jnp.where(open_weights.any(0, keepdims=True), jnp.inf, weights),
        jnp.where(open_bias.any(), jnp.inf, bias),
    )
    one = take(found, 0)
    rank = one.rank - (one.frame.constant & ~one.left_out).sum()
    return Spread(errors, rank, weight * jnp.abs(gradient @ factor).max(), found.resolved.all())


def _left_open(found: Conditioning, zero: Float[Array, " d"]) -> tuple[Array, Array]:
    """The weights that neither the rows nor the penalty settle, and whether the bias is one."""
    centre, relations = (found.frame.mean - zero) / found.frame.unit, found.relations
    shifts = jnp.abs(centre @ relations) > 1e-3 * (jnp.abs(centre) @ jnp.abs(relations))
    return found.undetermined, shifts.any() | (found.left_out & (centre != 0)).any()


def last_step(
    kind: type[M], model: Any, X: Any, y: Any, sample_weight: Any
) -> tuple[M, Any, Any, Any]:
    """The model that ends a chain, and the data as it gets them. A plain model is its own end."""
    while hasattr(type(model), "prepare"):
        y = align_rows(y, index_of(X), "y")
        sample_weight = align_rows(sample_weight, index_of(X), "sample_weight")
        model, X = model.model, model.prepare(X)
    if not isinstance(model, kind):
        raise InputError(
            f"These standard errors are for a {kind.__name__} model, or a chain that ends in one, "
            f"and not for a {type(model).__name__}."
        )
    return model, X, y, sample_weight


def penalty_of(
    model: Any, l2: settings.Scalar | None, loss: Callable[[], Array], weight: Array
) -> Any:
    """`l2` if it is given, and otherwise the fit's own. `loss` is the mean cost of the rows."""
    if l2 is not None or model.info is None:
        return settings.number("l2", 0.0 if l2 is None else l2)
    if model.info.l2 is not None:
        return model.info.l2
    # A file of format 1 does not hold it, but its objective includes the penalty.
    penalty = model.info.objective - loss()
    real = penalty > 8 * epsilon() * model.info.objective
    return jnp.where(real, 2 * weight.sum() * penalty / jnp.square(model.weights).sum(), 0)


def at_optimum(errors: StandardErrors, elsewhere: Array, resolved: Array) -> StandardErrors:
    """`errors`, unless the model was not fitted to these rows with this penalty."""
    if not is_traced(resolved) and not resolved:
        report_status(Status.ILL_CONDITIONED, 0)
    if not is_traced(elsewhere) and elsewhere:
        raise InputError(
            "The model is not at the optimum for these rows. Pass the X, y and sample_weight that "
            "it was fitted with, and no other l2 than its own."
        )
    return implicit.no_derivative(poison(errors, elsewhere | ~resolved), errors, "A standard error")


def _length(terms: Array) -> Array:
    """The root of the sum of squares down the first axis, in any units."""
    size = jnp.abs(terms).max(0)
    return size * jnp.linalg.norm(terms / jnp.where(size > 0, size, 1)[None], axis=0)
