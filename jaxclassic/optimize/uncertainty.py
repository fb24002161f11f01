"""Standard errors of a linear model, from the autodiff Hessian at its optimum."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float

from jaxclassic._core import hardware, implicit, moments, settings
from jaxclassic._core.chart import Affine, Chart, penalised_frame
from jaxclassic._core.cholesky import inverse_factor
from jaxclassic._core.errors import InputError
from jaxclassic._core.origin import Origin
from jaxclassic._core.precision import epsilon
from jaxclassic._core.pytree import is_traced, pytree, stored_as
from jaxclassic._core.rows import Rows
from jaxclassic._core.status import poison
from jaxclassic._core.whitening import whiten
from jaxclassic.optimize.linear_problem import LinearProblem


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


def spread_of(
    rows: Rows, make_problem: Any, at: Affine, l2: Array, origin: Origin | None
) -> Spread:
    """`make_problem(weight, chart)` gives the model's problem."""
    frame = moments.frame(rows)
    frame, ridge = penalised_frame(frame, l2 / frame.weight)
    white = whiten(rows, frame, moments.covariance(rows, frame), ridge)
    chart = Chart(at, frame.mean[None], jnp.ones(1), (white.basis / frame.unit[:, None])[None])
    problem: LinearProblem = make_problem(frame.weight, chart)
    hardware.require_memory(24 * chart.zero().size ** 2, "The Hessian", "Use fewer features.")
    gradient, hessian = problem.gradient_and_hessian(rows, chart.zero())
    # Steps that change no parameter have no curvature, and rounding must not make them count.
    slack = 30 * epsilon() * jnp.diag(hessian).max() * jnp.eye(len(hessian))
    factor = inverse_factor(hessian + slack) / jnp.sqrt(frame.weight)
    steps = jax.vmap(problem.step, 1)(factor)
    zero = 0 * frame.mean if origin is None else -origin.minus(None)
    weights, bias = (_length(x) for x in (steps.weights, steps.level + steps.weights @ zero))
    related = jnp.abs(white.relations).sum(1) > 0
    centre = (frame.mean - zero) / frame.unit
    shifts = jnp.abs(centre @ white.relations) > 1e-3 * (jnp.abs(centre) @ jnp.abs(white.relations))
    open_bias = shifts.any() | (frame.constant & (centre != 0)).any()
    errors = Affine(
        jnp.where(((related | frame.constant) & (l2 == 0))[None], jnp.inf, weights),
        jnp.where(open_bias & (l2 == 0), jnp.inf, bias),
    )
    rank = (~frame.constant).sum() - (jnp.abs(white.relations).sum(0) > 0).sum() + 1
    return Spread(errors, rank, frame.weight * jnp.abs(gradient @ factor).max())


def at_optimum(errors: StandardErrors, elsewhere: Array) -> StandardErrors:
    """`errors`, unless the model was not fitted to these rows with this penalty."""
    if not is_traced(elsewhere) and elsewhere:
        raise InputError(
            "The model is not at the optimum for these rows. Pass the X, y, l2 and sample_weight "
            "that it was fitted with."
        )
    return implicit.no_derivative(poison(errors, elsewhere), errors, "A standard error")


def _length(terms: Array) -> Array:
    """The root of the sum of squares down the first axis, in any units."""
    size = jnp.abs(terms).max(0)
    return size * jnp.linalg.norm(terms / jnp.where(size > 0, size, 1)[None], axis=0)
