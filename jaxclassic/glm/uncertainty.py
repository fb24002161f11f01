"""Standard errors of a linear model, from the autodiff Hessian at its optimum."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import is_traced, take
from jaxclassic._base.status import Status, nan_if, report_status
from jaxclassic._data import settings
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.origin import Origin
from jaxclassic._data.rows import Rows
from jaxclassic._data.sparse import densified
from jaxclassic._exec.model import Model
from jaxclassic._linalg import implicit
from jaxclassic._linalg.cholesky import inverse_factor
from jaxclassic._linalg.preconditioning import Affine, Conditioning, plain_coordinates
from jaxclassic.glm.problem import GlmProblem
from jaxclassic.optimize.uncertainty import StandardErrors

M = TypeVar("M", bound=Model)

NOT_AT_OPTIMUM = (
    "The model is not at the optimum for these rows. Pass the X, y and sample_weight that it was "
    "fitted with, and no other l2 than its own. A search's model has not seen the test rows, so "
    "fit again with the search's best settings."
)


class HessianErrors(NamedTuple):
    """What the Hessian says, for a cost that is minus the log likelihood."""

    errors: Affine  # its intercept is the bias's
    rank: Array
    distance: Array  # from the model to the optimum, in standard errors
    resolved: Array  # false if rounding hides a direction


def hessian_errors(
    rows: Rows, make_problem: Callable[..., GlmProblem], at: Affine, origin: Origin | None
) -> HessianErrors:
    """`make_problem(weight, preconditioner)` gives the model's problem."""
    problem, factor, gradient, found = inverse_hessian(densified(rows), make_problem, at)
    steps, weight = jax.vmap(problem.step, 1)(factor), problem.weight
    zero = jnp.zeros(rows.n_features) if origin is None else -origin.minus(None)
    weights, bias = (_length(x) for x in (steps.weights, steps.intercept + steps.weights @ zero))
    undetermined, bias_undetermined = jax.vmap(_undetermined, (0, None))(found, zero)
    errors = Affine(
        jnp.where(undetermined.any(0, keepdims=True), jnp.inf, weights),
        jnp.where(bias_undetermined.any(), jnp.inf, bias),
    )
    one = take(found, 0)
    rank = one.rank - (one.stats.constant & ~one.left_out).sum() - (not rows.centred)
    return HessianErrors(
        errors, rank, weight * jnp.abs(gradient @ factor).max(), found.resolved.all()
    )


def inverse_hessian(
    rows: Rows, make_problem: Callable[..., GlmProblem], at: Affine
) -> tuple[GlmProblem, Float[Array, "n n"], Float[Array, " n"], Conditioning]:
    """The problem whitened at `at`; F, whose F Fᵀ inverts the summed cost's Hessian there; the
    objective's gradient; and what whitening showed of the columns."""
    n_outputs, d = at.weights.shape
    hardware.require_memory(24 * (n_outputs * (d + 1)) ** 2, "The Hessian", "Use fewer features.")
    weight = rows.total_weight()
    plain = plain_coordinates(jnp.zeros(d), n_outputs).from_bias(rows, at.intercept)
    problem: GlmProblem = make_problem(weight, plain)
    preconditioner, found = problem.preconditioner_at(rows, at, epsilon(), most_whitened=d)
    problem = dataclasses.replace(problem, preconditioner=preconditioner)
    gradient, hessian = problem.gradient_and_hessian(rows, preconditioner.zero())
    # Steps that change no parameter have no curvature, and rounding must not make them count.
    slack = 30 * epsilon() * jnp.diag(hessian).max() * jnp.eye(len(hessian))
    return problem, inverse_factor(hessian + slack) / jnp.sqrt(weight), gradient, found


def as_in_fit(model: Model, rows: Rows) -> Rows:
    """Rows that are uncentred if the model has no bias."""
    info = model.info
    if info is not None and info.l1 is not None:
        raise InputError("A fit with l1 has no plain standard errors. jc.summary says what holds.")
    return dataclasses.replace(rows, centred=info is None or info.fit_bias)


def _undetermined(found: Conditioning, zero: Float[Array, " d"]) -> tuple[Array, Array]:
    """The weights that neither the rows nor the penalty settle, and whether the bias is one."""
    centre, relations = (found.stats.mean - zero) / found.stats.unit, found.relations
    shifts = jnp.abs(centre @ relations) > 1e-3 * (jnp.abs(centre) @ jnp.abs(relations))
    return found.undetermined, shifts.any() | (found.left_out & (centre != 0)).any()


def last_step(
    kind: type[M], model: Any, X: Features, y: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[M, Features, ArrayLike, ArrayLike | None]:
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
) -> Array:
    """`l2` if it is given, and otherwise the fit's own. `loss` is the mean cost of the rows."""
    if l2 is not None or model.info is None:
        return settings.number("l2", 0.0 if l2 is None else l2)
    if model.info.l2 is not None:
        return model.info.l2
    # A file of format 1 does not hold it, but its objective includes the penalty.
    penalty = model.info.objective - loss()
    real = penalty > 8 * epsilon() * model.info.objective
    return jnp.where(real, 2 * weight.sum() * penalty / jnp.square(model.weights).sum(), 0)


def at_optimum(errors: StandardErrors, off_optimum: Array, resolved: Array) -> StandardErrors:
    """`errors`, unless the model was not fitted to these rows with this penalty."""
    if not is_traced(resolved) and not resolved:
        report_status(Status.ILL_CONDITIONED, 0)
    if not is_traced(off_optimum) and off_optimum:
        raise InputError(NOT_AT_OPTIMUM)
    return implicit.no_derivative(
        nan_if(errors, off_optimum | ~resolved), errors, "A standard error"
    )


def _length(terms: Array) -> Array:
    """The root of the sum of squares down the first axis, in any units."""
    size = jnp.abs(terms).max(0)
    return size * jnp.linalg.norm(terms / jnp.where(size > 0, size, 1)[None], axis=0)
