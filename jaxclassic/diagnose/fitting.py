"""Calling the user's functions, whose mistakes would otherwise surface as bare TypeErrors."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxclassic._base.errors import InputError, JaxClassicError, TracingError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced
from jaxclassic._data.subsets import take_rows
from jaxclassic._data.weights import LastFit
from jaxclassic._exec.model import Model
from jaxclassic.diagnose.dataset import without_columns
from jaxclassic.features.chaining import last_step

Fit = Callable[..., Any]

# What a function raises if it cannot be traced.
NEEDS_CONCRETE = (TracingError, jax.errors.JAXTypeError, jax.errors.JAXIndexError)
_BAD_CALL = re.compile(r"keyword argument|positional argument|multiple values for|missing \d+ req")


def require_function(fit: object) -> None:
    if not callable(fit) or isinstance(fit, type):
        raise InputError(
            f"The first argument must be a function that fits, such as jc.linear.fit, and not a "
            f"{getattr(fit, '__name__', type(fit).__name__)}. For a scikit-learn estimator, pass "
            f"lambda X, y, sample_weight: clone(estimator).fit(X, y, sample_weight=sample_weight)."
        )


def checked_fit(fit: Fit, X: Features, keywords: Sequence[object]) -> Fit:
    """`fit`, for X without the columns that `keywords` name. It gets those back if it asks."""
    return _without_held_out_rows(_with_clear_errors(fit, X, keywords))


def _with_clear_errors(fit: Fit, X: Features, keywords: Sequence[object]) -> Fit:
    named = [word for word in keywords if isinstance(word, str)]

    def call(*data: object, **options: object) -> Any:
        try:
            return fit(*data, **options)
        except InputError as error:
            # As when a chain begins by dropping that very column.
            others = [word for word in named if repr(word) not in str(error)]
            if len(others) == len(named):
                raise
            again = _with_clear_errors(fit, X, others)
            return again(without_columns(X, *others), *data[1:], **options)
        except TypeError as error:
            if isinstance(error, JaxClassicError) or not _BAD_CALL.search(str(error)):
                raise
            arguments = ["X", "y"][: len(data)] + [f"{name}=" for name in options]
            raise InputError(
                f"The fit is called as fit({', '.join(arguments)}), but {error}. A fold is a set "
                f"of weights. Bind the fit's other keywords with functools.partial."
            ) from error

    return call


def _without_held_out_rows(fit: Fit) -> Fit:
    """The steps of a scikit-learn pipeline may ignore weights, so it gets its own rows alone."""
    drops = False

    def call(X: Features, *y: object, sample_weight: Any, **options: object) -> Any:
        nonlocal drops
        if not drops:
            with (last := LastFit()).in_use():
                model = fit(X, *y, sample_weight=sample_weight, **options)
            step = last_step(model)
            ignored = isinstance(step, Model) and last.n_unweighted == len(sample_weight)
            if ignored and (is_traced(sample_weight) or not np.all(sample_weight)):
                kind = TracingError if is_traced(sample_weight) else InputError
                raise kind(
                    "The fit ignores its sample_weight, so it would learn from the held-out rows. "
                    "A fold is a set of weights, which the function must pass on."
                )
            tags = getattr(step, "__sklearn_tags__", None)
            drops = tags is not None and not tags().input_tags.pairwise
            if not drops:
                return model
        kept = np.flatnonzero(weight := np.asarray(sample_weight))
        own = (take_rows(part, kept) for part in (X, *y))
        return fit(*own, sample_weight=weight[kept], **options)

    return call


def checked_callback(function: Callable[..., Any], call: str) -> Callable[..., Any]:
    """The user's function of a model. What fails under a trace is tried again without one."""

    def call_back(model: object, *rows: object) -> Any:
        try:
            value = function(model, *rows)
        except (JaxClassicError, jax.errors.JAXTypeError):
            raise
        except (AttributeError, TypeError) as error:
            kind = TracingError if is_traced(model) else InputError
            raise kind(f"{call} failed on a {type(model).__name__}: {error}") from error
        arrays = (jax.Array, np.ndarray, np.generic, int, float)
        leaves = jax.tree.leaves(value)
        numeric = (isinstance(x, arrays) and np.result_type(x).kind not in "OSU" for x in leaves)
        if is_traced(model) and not all(numeric):
            raise TracingError(f"A trace cannot hold the result of {call}.")
        return value

    return call_back
