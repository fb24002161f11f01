"""Transforms and a model as one pytree."""

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError
from jaxclassic._base.info import Info
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._base.trainable import first_leaf, hold, in_own_precision
from jaxclassic._data import frames
from jaxclassic._data.tables import Columns, NamedRows
from jaxclassic.features.columns import Matrix
from jaxclassic.features.encoding import OneHot
from jaxclassic.features.filling import Filler
from jaxclassic.features.polynomials import Polynomial
from jaxclassic.features.scaling import Scaler
from jaxclassic.features.selection import Selection
from jaxclassic.features.skew import OnSomeColumns


class Transform(Protocol):
    """A fitted step that another can follow."""

    def transform(self, X: Features, /) -> Any: ...


@stored_as("Chain")
@pytree
class Chain:
    """Fitted transforms followed by a model, as the fit that `chain` makes returns them.

    A chain has whichever of `predict`, `predict_index`, `predict_proba`, `decision_function`,
    `transform`, `log_density`, `score`, `explain` and `set_aside` its model has. They take raw
    rows, and apply the transforms first. Read the model's other attributes from `model`.

    Attributes:
        transforms: the fitted steps before the last, in order.
        model: the fitted last step.
    """

    transforms: tuple[Transform, ...]
    model: Any

    @property
    def info(self) -> Info:
        """The status and the history of the model's fit."""
        return self.model.info

    @property
    def classes(self) -> NDArray[Any]:
        """A classifier's labels, in the order of its scores' columns."""
        return self.model.classes

    @property
    def columns(self) -> Columns:
        """The names of the raw columns."""
        return getattr((*self.transforms, self.model)[0], "columns", None)

    @property
    def features(self) -> Columns:
        """The names of the columns that reach the model, as in `centers` and `explain`."""
        names = None
        for step in self.transforms:  # sparse rows carry no names through a step that keeps them
            names = _names_after(step) or (names if isinstance(step, Scaler) else None)
        return self.model.columns or names

    @property
    def centers(self) -> Matrix:
        """A clustering's centres, in the original units of the columns that reach the model."""
        return self._undo(self.model.centers)

    @in_own_precision
    def prepare(self, X: Features) -> Any:
        """Apply the transforms, and not the model.

        Args:
            X: raw rows with the columns that the fit saw.

        Returns:
            The rows as the model gets them.

        Raises:
            InputError: if a transform cannot read X.
        """
        return functools.reduce(lambda rows, step: step.transform(rows), self.transforms, X)

    def inverse_transform(self, Z: Features) -> Matrix:
        """Undo the model's transform, and then each step that changed the units.

        Args:
            Z: rows as `transform` gives them.

        Returns:
            Rows of the columns in `features`, in their original units.

        Raises:
            InputError: if a step has no inverse, as polynomial features do not.
        """
        return self._undo(self.model.inverse_transform(Z))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _ROW_METHODS:
            raise AttributeError(f"A Chain has no {name!r}. Its last step is in .model.")
        method = getattr(self.model, name)

        @functools.wraps(method)
        def on_raw_rows(X: Features, *args: object, **options: object) -> Any:
            if name == "predict" and (args or "offset" in options):
                offset = args[0] if args else options["offset"]
                return method(
                    self.prepare(X), frames.align_rows(offset, frames.index_of(X), "offset")
                )
            return method(self.prepare(X), *args, **options)

        return on_raw_rows

    def with_threshold(self, *args: object, **options: object) -> "Chain":
        """Give a detector at the end of the chain another threshold.

        Args:
            *args: the arguments of the model's own `with_threshold`.
            **options: its keywords.

        Returns:
            A new chain with the same transforms.
        """
        return Chain(self.transforms, self.model.with_threshold(*args, **options))

    def _first_leaf(self) -> Any:
        """Polynomial features have no arrays of their own, and take the model's precision."""
        return first_leaf(self.model)

    def _undo(self, Z: Matrix) -> Matrix:
        # Choosing, filling and coding change no units, so those at the start need no undoing.
        steps = itertools.dropwhile(
            lambda s: isinstance(s, Selection | Filler | OneHot), self.transforms
        )
        for step in reversed([step for step in steps if not isinstance(step, Filler)]):
            if not hasattr(step, "inverse_transform"):
                raise InputError(
                    f"The chain's {type(step).__name__} has no inverse. Use .model, or put select "
                    f"and one_hot before the steps that change units."
                )
            Z = step.inverse_transform(Z)
        return Z

    def __repr__(self) -> str:
        steps = [type(step).__name__ for step in self.transforms]
        return f"Chain({', '.join([*steps, repr(self.model)])})"


_ROW_METHODS = (
    "predict", "predict_index", "predict_proba", "decision_function", "transform", "log_density",
    "score", "explain", "set_aside",
)  # fmt: skip


def chain(*fits: Callable[..., Any]) -> Callable[..., Chain]:
    """Join several fits into one, in which each gets the rows that the last has transformed.

    In a cross-validation the whole chain is fitted to each fold, so no step sees the validation
    rows.

    Args:
        *fits: functions that fit, such as `features.standardize` and `logistic.fit`. All but the
            last must return something with a `transform`. Bind a step's own keywords with
            `functools.partial`.

    Returns:
        A function `fit(X, y=None, **options)` that returns a `Chain`. `y` goes to the last step,
        `sample_weight` and `axis_name` go to all, and any other keyword goes to the last step that
        names it.

    Raises:
        InputError: if there is no fit, or one is not a function.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> steps = jc.features.polynomial, jc.features.standardize, jc.logistic.fit
        >>> fit = jc.features.chain(*steps)
        >>> print(fit(X, y, degree=2, l2=0.1).predict(X[:1]))
        ['setosa']
    """
    if not fits or not all(map(callable, fits)):
        raise InputError(
            "chain takes the functions that fit, such as features.standardize, uncalled."
        )
    keywords = [inspect.signature(fit).parameters for fit in fits]

    def fit(X: Features, y: ArrayLike | None = None, **options: object) -> Chain:
        # The steps may turn X into an array, so its labels are used while it has them.
        y = frames.align_rows(y, row_labels := frames.index_of(X), "y")
        for name in options.keys() & {"sample_weight", "offset"}:
            options[name] = frames.align_rows(options[name], row_labels, name)
        own: list[dict[str, object]] = [{} for _ in fits]
        for name, value in options.items():
            named = [index for index, known in enumerate(keywords) if name in known]
            shared = name in ("sample_weight", "axis_name") and value is not None
            for index in range(len(fits)) if shared else named[-1:] or [-1]:
                own[index][name] = value
        for fit, known in zip(fits, keywords, strict=True):
            open_ended = any(word.kind == word.VAR_KEYWORD for word in known.values())
            if options.get("axis_name") is not None and not ("axis_name" in known or open_ended):
                raise InputError(f"{fit} reads all of the rows, so it cannot take axis_name.")
        steps = [functools.partial(step, **chosen) for step, chosen in zip(fits, own, strict=True)]
        transforms, X = _fit_transforms(steps[:-1], X)
        return Chain(hold(tuple(transforms)), steps[-1](X, *([] if y is None else [y])))

    return fit


def last_step(model: Any) -> Any:
    """The model at the end of a chain, or of chains within chains. Any other model is its own."""
    return last_step(model.model) if isinstance(model, Chain) else model


def _fit_transforms(
    steps: Sequence[functools.partial[Any]], X: Features
) -> tuple[list[Any], Features]:
    """The fitted steps, and the rows that the last one gives."""
    transforms: list[Any] = []
    filled, unfilled = None, X  # the index and the rows of a fill that only select has followed
    last_frame = None
    for index, step in enumerate(steps):
        fitted = step(X)
        if not hasattr(fitted, "transform"):
            raise InputError(f"A {type(fitted).__name__} has no transform, so it must come last.")
        if (frame := frames.as_frame(X)) is not None:
            last_frame = frame
        elif isinstance(fitted, OneHot) and not any(fitted.categories) and last_frame is not None:
            _refuse_lost_categories(last_frame)
        if isinstance(fitted, OneHot) and filled is not None:
            refitted = _without_coded_columns(transforms[filled], transforms[filled + 1 :], fitted)
            if refitted is not None:
                transforms[filled] = refitted
                X = functools.reduce(_transformed, transforms[filled:], unfilled)
                fitted = step(X)
        if isinstance(fitted, Filler) and isinstance(step.keywords.get("value", "median"), str):
            filled, unfilled = index, X
        elif not isinstance(fitted, Selection):
            filled = None
        transforms.append(fitted)
        X = _transformed(X, fitted)
    return transforms, X


def _without_coded_columns(
    filler: Filler, selections: Sequence[Selection], coder: OneHot
) -> Filler | None:
    """The filler without the numeric columns that are coded next: a median may be no category."""
    coded = [index for index, found in enumerate(coder.categories) if found is not None]
    for selection in reversed(selections):
        coded = [selection.indices[index] for index in coded]
    values = np.array(filler.values)
    if np.isnan(values[coded]).all():
        return None
    values[coded] = np.nan
    return Filler(filler.n_inputs, filler.columns, values)


def _refuse_lost_categories(frame: Any) -> None:
    for column in filter(frames.is_categorical, frame.iter_columns()):
        raise InputError(
            f"A step before one_hot turned the categories of column {column.name!r} into plain "
            f"numbers. Put one_hot before the steps that scale or combine columns."
        )


def _transformed(X: Features, step: Transform) -> Features:
    return _named(step.transform(X), _names_after(step))


def _names_after(step: object) -> Columns:
    """The column names of a transform's result, which may be a plain array."""
    if isinstance(step, Chain):
        return _names_after(step.model)
    if isinstance(step, Polynomial | Selection | OneHot) and step.columns:
        return tuple(step.names or ())
    return step.columns if isinstance(step, Scaler | OnSomeColumns | Filler) else None


def _named(X: Features, names: Columns) -> Features:
    """With the names that a later step's `only=` or `init=` may use."""
    if type(X) is not np.ndarray or names is None:
        return X
    named = X.view(NamedRows)
    named.names = names
    return named
