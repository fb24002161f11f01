"""How a fit ended, and the error or warning that goes with each ending."""

import enum
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclassic._core import errors
from jaxclassic._core.pytree import is_traced, pytree, stored_as

T = TypeVar("T")


class Status(enum.IntEnum):
    """How a fit ended. Below 100 the model is usable; from 100 up its parameters are NaN."""

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    SEPARABLE = 3
    FEW_DISTINCT_ROWS = 4
    BADLY_SCALED = 5
    GAUSSIAN_SOURCES = 6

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
    Status.SEPARABLE: (
        errors.ConvergenceWarning,
        "The classes are separable, wholly or in part, so with l2=0 there is no finite optimum: "
        "the size of the weights, and so the probabilities, are arbitrary. Use l2 > 0.",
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
        "Work in float64 (`with jax.enable_x64(True): ...`), drop one of them, or raise l2.",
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


def as_integer(leaf: Array) -> Any:
    """A float leaf as the count or code that it holds."""
    if is_traced(leaf):
        return leaf.astype(jnp.int32)
    values = np.asarray(leaf).astype(int)
    return values if values.ndim else int(values)


@stored_as("Info")
@pytree
class Info:
    """How a fit went. Its leaves are floats, so that `jax.grad` accepts a model."""

    objective: Float[Array, ""]
    code: Float[Array, ""]
    steps: Float[Array, ""]
    detail: Float[Array, ""]  # the number that the status's message quotes
    padded_history: Float[Array, " slots"]  # the last value repeats to fill max_iter + 1 slots
    padded_path: Any = None
    windows: Any = None  # of a stochastic fit: the summed cost, and the weight, of each

    @property
    def status(self) -> Any:
        """A `Status`; an integer array under a trace or for a batch of fits."""
        code = as_integer(self.code)
        return Status(code) if isinstance(code, int) else code

    @property
    def converged(self) -> Any:
        """Whether the status is `CONVERGED`."""
        return as_integer(self.code) == 0

    @property
    def failed(self) -> Any:
        """Whether the fit gave no model."""
        return as_integer(self.code) >= FIRST_FAILURE

    @property
    def n_iter(self) -> Any:
        """The number of updates made."""
        return as_integer(self.steps)

    @property
    def history(self) -> Array:
        """The objective at the start and after each update; padded if traced or batched."""
        return self._trim(self.padded_history)

    @property
    def path(self) -> Any:
        """The parameters that go with `history`, for a fit with `record=True`."""
        if self.padded_path is None:
            raise errors.InputError("The path was not kept. Fit with record=True.")
        return jax.tree.map(self._trim, self.padded_path)

    @property
    def monitor(self) -> Array:
        """A stochastic fit's cost on each example just before learning from it, by windows."""
        if self.windows is None:
            raise errors.InputError("Only a stochastic fit has a monitor. Use solver='sgd'.")
        costs, weights = self.windows[..., 0], self.windows[..., 1]
        return (costs / weights)[weights > 0] if isinstance(self.n_iter, int) else costs / weights

    def _trim(self, padded: Array) -> Array:
        n_iter = self.n_iter
        return padded[: n_iter + 1] if isinstance(n_iter, int) else padded

    def __repr__(self) -> str:
        if not isinstance(self.code, jax.Array | np.ndarray) or is_traced(self):
            return "Info(traced)"
        if self.code.ndim:
            return f"Info({np.sum(self.converged)} of {self.code.size} fits converged)"
        return f"Info({self.status.name}, n_iter={self.n_iter}, objective={self.objective:.6g})"


@stored_as("Rejections")
@pytree
class Rejections:
    """The updates that a learner skipped under a trace: how many, and how the last one failed."""

    record: Float[Array, " 3"]  # the count, the status, and the number that its message quotes

    def noting(self, fault: Array, detail: Any) -> "Rejections":
        noted = jnp.array([self.record[0] + 1, fault, detail], self.record.dtype)
        return Rejections(jnp.where(fault > 0, noted, self.record))


def flag(condition: Any, status: int, otherwise: Any = Status.CONVERGED) -> Array:
    """`status` where `condition` holds, in the one integer type that loops carry."""
    fallback = int(otherwise) if isinstance(otherwise, int) else otherwise
    return jnp.where(condition, int(status), fallback).astype(jnp.int32)


def poison(tree: T, failed: Any) -> T:
    """NaN for every leaf if `failed`. A product, because `where` would leave a gradient of 0."""
    return jax.tree.map(lambda leaf: leaf * jnp.where(failed, jnp.nan, 1).astype(leaf.dtype), tree)


def check(model: T) -> T:
    """Raise or warn as the eager fit would have, for a model fitted under `jit` or `vmap`.

    It takes any pytree of models, names the lanes of a batch, and returns its argument.

    >>> import jax, jaxclassic as jc
    >>> X, y = jc.datasets.load_iris()
    >>> models = jax.vmap(lambda l2: jc.logistic.fit(X, y, l2=l2))(jax.numpy.array([1.0, -1.0]))
    >>> jc.check(models)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    jaxclassic._core.errors.InputError: In 1 of 2 fits (lanes 1): A traced setting ...
    """
    if is_traced(model):
        raise errors.TracingError(
            "jc.check needs a concrete model: call it on the result of jit or vmap. "
            "Under a trace, read model.info.status."
        )
    for node in jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, Info | Rejections)):
        if isinstance(node, Info):
            report(node)
        elif isinstance(node, Rejections) and (record := np.asarray(node.record)).any():
            context = f"{record[..., 0].sum():.0f} of the updates were skipped. "
            _, code, detail = max(record.reshape(-1, 3).tolist())
            report_status(int(code), detail, context)
    return model


def report_status(code: int, detail: float, context: str = "", n_iter: int = 0) -> None:
    """Raise or warn as a status demands."""
    kind, template = _REPORTS[Status(code)]
    message = context + template.format(n_iter=n_iter, detail=detail)
    if not issubclass(kind, errors.JaxClassicWarning):
        raise kind(message)
    errors.warn(kind(message))


def report(info: Info) -> None:
    """Raise or warn about a concrete `info`, the gravest status first."""
    if is_traced(info):
        return
    codes = np.asarray(info.code).astype(int)
    for code in np.unique(codes[codes != Status.CONVERGED])[::-1]:
        lanes = np.argwhere(np.atleast_1d(codes) == code)
        first = tuple(lanes[0]) if codes.ndim else ()
        context = ""
        if codes.ndim:
            names = [str(lane[0] if codes.ndim == 1 else tuple(lane)) for lane in lanes.tolist()]
            listed = ", ".join(names[:10] + ["..."] * (len(names) > 10))
            context = f"In {len(lanes)} of {codes.size} fits (lanes {listed}): "
        detail, n_iter = (np.asarray(part)[first] for part in (info.detail, info.steps))
        report_status(code, detail, context, int(n_iter))
