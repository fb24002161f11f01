"""How a fit ended, and the error or warning that goes with each ending."""

import enum
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxclassic._base import errors
from jaxclassic._base.inputs import AnyArray

T = TypeVar("T")


class Status(enum.IntEnum):
    """How a fit ended, as `model.info.status` reports it.

    Below 100 the model is usable, and an eager fit warns unless it converged. From 100 up the
    parameters are NaN, and an eager fit raises.

    Attributes:
        CONVERGED: the fit reached its optimum.
        MAX_ITER: it stopped at `max_iter`.
        STALLED: the objective stopped falling while its gradient was not yet small.
        SEPARABLE: without a penalty, these data have no finite optimum.
        FEW_DISTINCT_ROWS: K-means found fewer distinct rows than clusters.
        BADLY_SCALED: an SVM did not reach its tolerance.
        GAUSSIAN_SOURCES: ICA could not tell some sources apart, because they are nearly Gaussian.
        UNCONFIRMED: the solver stopped, but a check suggests that this is not the optimum.
        FAR_TARGETS: a few far values of y decide the squared error.
        OVERFLOW: the objective or the parameters left the range of the floating-point type.
        DIVERGED: the learning rate is too large.
        ONE_CLASS: the rows of positive weight are all of one class.
        ZERO_ROW: a row of zeros has no direction for the cosine distance.
        ILL_CONDITIONED: some columns are too nearly dependent for the floating-point type.
        FEW_SOURCES: ICA was asked for more sources than the columns mix.
        BAD_SETTING: a traced setting is NaN or out of range.
        BAD_LABELS: a traced y holds a value that is not a class.
        BAD_WEIGHTS: traced weights are negative, not finite, or all 0.
        NOT_FINITE: traced data hold a NaN or an infinity.
        BAD_TARGETS: a traced y holds a value outside the family's range.
    """

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    SEPARABLE = 3
    FEW_DISTINCT_ROWS = 4
    BADLY_SCALED = 5
    GAUSSIAN_SOURCES = 6
    UNCONFIRMED = 7
    FAR_TARGETS = 20

    OVERFLOW = 100
    DIVERGED = 101
    ONE_CLASS = 102
    ZERO_ROW = 103
    ILL_CONDITIONED = 104
    FEW_SOURCES = 105
    BAD_SETTING = 110
    BAD_LABELS = 111
    BAD_WEIGHTS = 112
    NOT_FINITE = 113
    BAD_TARGETS = 114


RUNNING = -1
FIRST_FAILURE = Status.OVERFLOW

_REPORTS: dict[Status, tuple[type[Exception], str]] = {
    Status.MAX_ITER: (
        errors.ConvergenceWarning,
        "The fit stopped at max_iter={n_iter} before it converged. Raise max_iter, or tol.",
    ),
    Status.STALLED: (
        errors.ConvergenceWarning,
        "The objective stopped falling after {n_iter} iterations, though its gradient is not "
        "small. Scale the data or the parameters, check that the loss is smooth, or enable "
        "float64.",
    ),
    Status.UNCONFIRMED: (
        errors.ConvergenceWarning,
        "The fit may be far from its optimum. Some values are far beyond the rest of their column "
        "(a code such as 99999999?), the columns are badly scaled or nearly dependent, or the "
        "classes are nearly separable. Replace such codes, scale the columns, use the default "
        "solver, or work in float64.",
    ),
    Status.SEPARABLE: (
        errors.ConvergenceWarning,
        "The classes are separable, wholly or in part, or a category's counts are all 0. So with "
        "l2=0 there is no finite optimum, and the size of the weights is arbitrary. Use l2 > 0.",
    ),
    Status.FEW_DISTINCT_ROWS: (
        errors.DataWarning,
        "X has only {detail:g} distinct points, so the other clusters are empty. "
        "Use k={detail:g} or less.",
    ),
    Status.BADLY_SCALED: (
        errors.ConvergenceWarning,
        "The SVM did not reach its tolerance, within max_iter rounds and the working dtype. "
        "Scale the columns (features.standardize), or lower C.",
    ),
    Status.GAUSSIAN_SOURCES: (
        errors.DataWarning,
        "Only {detail:g} of the sources are clearly not Gaussian. The others cannot be told apart, "
        "and are arbitrary mixtures. Ask for fewer, or get more rows.",
    ),
    Status.FAR_TARGETS: (
        errors.DataWarning,
        "A few far values of y decide the squared error, and the other rows are fitted poorly. If "
        "they are codes such as 99999999, drop those rows. For a heavy tail, fit log(y).",
    ),
    Status.FEW_SOURCES: (
        errors.InputError,
        "The columns are mixtures of only {detail:g} sources. Use k={detail:g}.",
    ),
    Status.OVERFLOW: (
        errors.NumericalError,
        "The objective is not finite, or the values are beyond the range of the working dtype. "
        "Rescale the data, check the starting parameters, or enable float64.",
    ),
    Status.DIVERGED: (
        errors.DivergenceError,
        "The descent diverged: the cost rose with learning_rate={detail:g}. "
        "Try a third of that rate, or scale the columns.",
    ),
    Status.ONE_CLASS: (
        errors.InputError,
        "The rows with a positive weight are all of one class. A classifier needs two.",
    ),
    Status.ZERO_ROW: (
        errors.InputError,
        "A row is all zeros, and has no direction for the cosine distance. "
        "Drop it, or give it sample_weight 0.",
    ),
    Status.ILL_CONDITIONED: (
        errors.NumericalError,
        "Some columns are so nearly dependent that the working dtype cannot tell them apart. "
        "A code such as 99999999 beside its indicator, or across a row, does that: replace it. "
        "Or work in float64 (`with jax.enable_x64(True): ...`), drop a column, or raise l2.",
    ),
    Status.BAD_SETTING: (
        errors.InputError,
        "A traced setting or starting point is NaN or out of range (a negative l2, say). "
        "Call the fit eagerly to have it named.",
    ),
    Status.BAD_LABELS: (
        errors.InputError,
        "y holds a value that is not a class. Traced labels must be 0 to n_classes - 1.",
    ),
    Status.BAD_TARGETS: (
        errors.InputError,
        "y holds a value outside the family's range. Call the fit eagerly to have its row named.",
    ),
    Status.BAD_WEIGHTS: (
        errors.InputError,
        "sample_weight must be finite and not negative, with at least one positive weight.",
    ),
    Status.NOT_FINITE: (
        errors.InputError,
        "The data hold a NaN or an infinity. Call the fit eagerly to have its row and column "
        "named, or give the row sample_weight 0.",
    ),
}


def flag(
    condition: AnyArray | np.bool_ | bool, status: int, otherwise: int | Array = Status.CONVERGED
) -> Array:
    """`status` where `condition` holds, in the one integer type that loops carry."""
    fallback = int(otherwise) if isinstance(otherwise, int) else otherwise
    return jnp.where(condition, int(status), fallback).astype(jnp.int32)


def nan_if(tree: T, failed: Array | bool) -> T:
    """NaN for every leaf if `failed`. A product, because `where` would leave a gradient of 0."""
    return jax.tree.map(lambda leaf: leaf * jnp.where(failed, jnp.nan, 1).astype(leaf.dtype), tree)


def report_status(code: int, detail: float, context: str = "", n_iter: int = 0) -> None:
    """Raise or warn as a status demands."""
    kind, template = _REPORTS[Status(code)]
    message = context + template.format(n_iter=n_iter, detail=detail)
    if not issubclass(kind, errors.JaxClassicWarning):
        raise kind(message)
    errors.warn(kind(message))
