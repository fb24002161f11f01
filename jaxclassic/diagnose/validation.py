"""Cross-validation, and choosing settings by it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any, Unpack

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError, NumericalError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, static, stored_as
from jaxclassic.diagnose.evaluator import Evaluator, Examples, ValidationOptions
from jaxclassic.diagnose.fitting import Fit
from jaxclassic.diagnose.trials import Options, Trial


@stored_as("Scores")
@pytree
class Scores:
    """The result of `cross_validate`: the metric on each fold.

    A score is NaN where the rows leave the metric undefined, as one row does R², or no positive row
    does F1.

    Attributes:
        train: the metric on each fold's training rows, of shape (folds,).
        validation: the metric on each fold's validation rows, of the same shape.
        metric: the metric's name.
        pooled: None, unless a fold leaves the metric undefined. It then holds the metric of all the
            validation rows together.
    """

    train: Float[np.ndarray, " *settings folds"]
    validation: Float[np.ndarray, " *settings folds"]
    metric: str = static()
    _: dataclasses.KW_ONLY
    pooled: Float[np.ndarray, " *settings"] | None = None

    @property
    def mean(self) -> Float[np.ndarray, " *settings"]:
        """The mean of the folds' validation scores, or the pooled score if one is undefined."""
        return self.validation.mean(-1) if self.pooled is None else self.pooled[()]

    @property
    def std(self) -> Float[np.ndarray, " *settings"]:
        """The standard deviation of the folds' validation scores. It is NaN if they were pooled."""
        return self.validation.std(-1)

    def __repr__(self) -> str:
        size = np.abs(self.mean).max()  # a small error must not print as 0
        decimals = 2 - math.floor(math.log10(size)) if 0 < size < 0.01 else 4
        mean, std = (np.round(value, decimals) for value in (self.mean, self.std))
        spread = f" ± {std}" if self.pooled is None else ", pooled over the folds"
        return f"Scores({self.metric} {mean}{spread})"


@stored_as("ValidationCurve")
@pytree
class ValidationCurve(Scores):
    """The result of `validation_curve`: scores for each value of one setting.

    Attributes:
        name: the fit's keyword that was varied.
        values: the values that were tried.
        best: the value with the best mean validation score.
        train: the metric on each fold's training rows, of shape (values, folds).
        validation: the metric on each fold's validation rows, of the same shape.
        metric: the metric's name.
        pooled: None, unless a fold leaves the metric undefined. It then holds the metric of all the
            validation rows together.
    """

    name: str = static()
    values: tuple[Any, ...] = static()
    best: Any = static()

    def __repr__(self) -> str:
        score = self.mean[self.values.index(self.best)]
        return f"ValidationCurve(best {self.name}={self.best!r}, {self.metric} {score:.4g})"


@stored_as("GridSearch")
@pytree
class GridSearch(Scores):
    """The result of `grid_search`: scores for each combination, and the best one's model.

    Attributes:
        model: the fit with the best settings, on all but the test rows.
        test: its score on the test rows, or None if there were none.
        chosen: the best settings as (keyword, value) pairs, which `best` gives as a dict.
        train: the metric on each fold's training rows, with an axis for each keyword of the grid
            and a last one for the folds.
        validation: the metric on each fold's validation rows, of the same shape.
        metric: the metric's name.
        pooled: None, unless a fold leaves the metric undefined. It then holds the metric of all the
            validation rows together.
    """

    model: Any
    test: float | None
    chosen: tuple[tuple[str, Any], ...] = static()

    @property
    def best(self) -> dict[str, Any]:
        """The settings with the best mean validation score, by keyword."""
        return dict(self.chosen)

    def __repr__(self) -> str:
        tested = "" if self.test is None else f", {self.metric} on the test rows {self.test:.4g}"
        return f"GridSearch(best {self.best}{tested})"


def cross_validate(
    fit: Fit, X: Features, y: ArrayLike, **options: Unpack[ValidationOptions]
) -> Scores:
    """Estimate how well a fit predicts new rows: fit without each fold, and measure on it.

    Args:
        fit: any `fit(X, y, sample_weight=...)` that returns a model.
        X: rows by features.
        y: each row's target.
        **options: any of the keywords below.

    Keyword Args:
        metric: a function of `(y_true, y_pred)`, a scikit-learn scorer, or the name of either. By
            default it is the share of labels that are wrong, or the course's squared error, or a
            quantile's pinball loss. Name a class with `partial(metrics.f1, positive=...)`.
        predict: what the metric is given: a method's name, or a function of `(model, X)`. The
            metrics of this library and of scikit-learn get what they need unasked.
        ideal: the metric's value for a perfect model. A search asks for it if it cannot tell.
        folds: how many, 5 by default; or each row's fold; or pairs of training and validation
            indices; or a scikit-learn splitter, which is given `groups`.
        validation: `(X_val, y_val)`, in place of folds.
        groups: a label for each row. No group is on both sides of a fold.
        times: a number or a date for each row. Each fold trains only on earlier rows.
            `groups`, `times` and `folds` may name a column of X, which the fit then does not get.
        stratify: whether each fold gets its share of each class, or the labels to stratify by.
            By default it does if y has few values.
        sample_weight: a weight for each row, in the fits and in the metric.
        key: the seed of the shuffle.

    Returns:
        `Scores` for each fold, whose `mean` is pooled if a fold leaves the metric undefined.

    Raises:
        InputError: if the rows cannot be split as asked, the folds break `groups` or `times`, the
            fit takes no `sample_weight`, or the metric cannot measure the model's predictions.
        TracingError: if the rows or the key are traced.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> scores = jc.diagnose.cross_validate(jc.logistic.fit, X, y, metric="accuracy")
        >>> print(scores.validation.shape, scores.mean > 0.95)
        (5,) True
    """
    return _over_grid(Evaluator(fit, X, y, options), {})


def validation_curve(
    fit: Fit,
    X: Features,
    y: ArrayLike,
    name: str = "l2",
    values: Collection[object] | None = None,
    **options: Unpack[ValidationOptions],
) -> ValidationCurve:
    """Cross-validate each value of one of the fit's settings.

    Where the training and the validation errors are both high the model underfits, and where they
    part it overfits.

    Args:
        fit: any `fit(X, y, sample_weight=...)` that returns a model.
        X: rows by features.
        y: each row's target.
        name: the fit's keyword to vary, such as "l2" or "degree".
        values: the values to try. For "l2" the default is eleven from 0.001 to 100.
        **options: the keywords of `cross_validate`, such as `metric`, `folds`, `groups` and
            `times`.

    Returns:
        A `ValidationCurve`, with the scores of each value and the `best` one.

    Raises:
        InputError: if a setting has no list of values, it is unknown which way the metric is
            better, or `cross_validate` would raise.
        NumericalError: if the metric is NaN for some setting.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> jc.diagnose.validation_curve(jc.logistic.fit, X, y, "l2", [0.1, 1e3]).best
        0.1
    """
    if not isinstance(name, str):
        raise InputError("name must be one of the fit's keywords, such as 'l2', before the values.")
    grid = _read_grid({name: _USUAL_PENALTIES if values is None and name == "l2" else values})
    evaluator = Evaluator(fit, X, y, options)
    scores = _over_grid(evaluator, grid)
    best = _best(evaluator, scores, grid)[name]
    return ValidationCurve(**vars(scores), name=name, values=tuple(grid[name]), best=best)


def grid_search(
    fit: Fit,
    X: Features,
    y: ArrayLike,
    grid: Mapping[str, Collection[object]],
    *,
    test: float | Examples | None = 0.2,
    **options: Unpack[ValidationOptions],
) -> GridSearch:
    """Choose the best combination of settings by cross-validation, refit it, and test it.

    The best validation score is too optimistic, since it was chosen for being the best. Report the
    test score.

    Args:
        fit: any `fit(X, y, sample_weight=...)` that returns a model.
        X: rows by features.
        y: each row's target.
        grid: a list of values for each of some keywords of the fit.
        test: a share of the rows to set aside first, or `(X_test, y_test)`, or None to report
            nothing. A share is of whole groups, and of the latest times. If you give the folds, it
            is of whole folds, as near to that share as they allow.
        **options: the keywords of `cross_validate`, such as `metric`, `folds`, `groups` and
            `times`.

    Returns:
        A `GridSearch`, with the scores of each combination, the `best` settings, their `model`
        fitted to all but the test rows, and its `test` score.

    Raises:
        InputError: if a setting has no list of values, it is unknown which way the metric is
            better, or `cross_validate` would raise.
        NumericalError: if the metric is NaN for some setting.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> search = jc.diagnose.grid_search(jc.logistic.fit, X, y, {"l2": [0.1, 1e3]})
        >>> search.best
        {'l2': 0.1}
    """
    values, evaluator = _read_grid(grid), Evaluator(fit, X, y, options, test)
    scores = _over_grid(evaluator, values)
    best = _best(evaluator, scores, values)
    model, score = evaluator.refit(best)
    return GridSearch(**vars(scores), model=model, test=score, chosen=tuple(best.items()))


_USUAL_PENALTIES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)


def _read_grid(grid: Mapping[str, object]) -> dict[str, list[object]]:
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
        raise InputError(
            f"The settings to try must be names of the fit's keywords, each with a list of values, "
            f"as in {{'l2': [0.1, 1]}}; not {grid!r}."
        )
    if "sample_weight" in grid:
        raise InputError("sample_weight makes the folds, so it cannot be one of the settings.")
    lists = {}
    for name, values in grid.items():
        single = isinstance(values, str) or getattr(values, "shape", None) == ()
        if single or not isinstance(values, Collection) or not len(values):
            raise InputError(f"{name} needs a list of values to try, not {values!r}.")
        scalars = (np.generic, jax.Array)
        plain = [v.item() if isinstance(v, scalars) and not v.ndim else v for v in values]
        kinds = set(map(type, plain))
        lists[name] = list(map(float, plain)) if kinds == {int, float} else plain
    return lists


def _over_grid(evaluator: Evaluator, grid: dict[str, list[object]]) -> Scores:
    weights = [functools.partial(fold.training_weight, evaluator.data) for fold in evaluator.folds]
    results = evaluator.run(
        [
            Trial(weight, dict(zip(grid, values, strict=True)))
            for values in itertools.product(*grid.values())
            for weight in weights
        ]
    )
    shape = tuple(map(len, grid.values()))
    train, validation = (scores.reshape(*shape, -1) for scores in results[:2])
    pooled = None if results.pooled is None else results.pooled.reshape(shape)
    return Scores(train, validation, evaluator.title, pooled=pooled)


def _best(evaluator: Evaluator, scores: Scores, grid: dict[str, list[object]]) -> Options:
    mean = np.asarray(scores.mean)
    if np.isnan(mean).any():
        raise NumericalError(
            f"The {scores.metric} is NaN for some settings, so none can be chosen."
        )
    ideal = evaluator.ideal()
    shortfall = abs(mean - ideal) if np.isfinite(ideal) else -np.sign(ideal) * mean
    indices = np.unravel_index(shortfall.argmin(), mean.shape)
    return {
        name: values[index] for (name, values), index in zip(grid.items(), indices, strict=True)
    }
