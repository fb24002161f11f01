"""Cross-validation, and choosing settings by it."""

import functools
import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any, Unpack

import jax
import numpy as np
from jaxtyping import Float

from jaxclassic._core import settings
from jaxclassic._core.boundary import read_weights
from jaxclassic._core.errors import InputError, NumericalError
from jaxclassic._core.pytree import pytree, static, stored_as
from jaxclassic._core.subsets import count_rows
from jaxclassic.diagnose.scoring import Bench, Choices
from jaxclassic.diagnose.splits import dealing_order
from jaxclassic.diagnose.trials import Trial


@stored_as("Scores")
@pytree
class Scores:
    """The metric on each fold's training rows and on its validation rows."""

    train: Float[np.ndarray, " *settings folds"]
    validation: Float[np.ndarray, " *settings folds"]
    metric: str = static()

    @property
    def mean(self) -> Any:
        """Of the validation scores, over the folds."""
        return self.validation.mean(-1)

    @property
    def std(self) -> Any:
        return self.validation.std(-1)

    def __repr__(self) -> str:
        return f"Scores({self.metric} {np.round(self.mean, 4)} ± {np.round(self.std, 4)})"


@stored_as("ValidationCurve")
@pytree
class ValidationCurve(Scores):
    """Scores for each of the `values` of one setting."""

    name: str = static()
    values: tuple[Any, ...] = static()
    best: Any = static()

    def __repr__(self) -> str:
        score = self.mean[self.values.index(self.best)]
        return f"ValidationCurve(best {self.name}={self.best!r}, {self.metric} {score:.4g})"


@stored_as("GridSearch")
@pytree
class GridSearch(Scores):
    """Scores with an axis for each setting, and the best settings' model with its test score."""

    model: Any
    test: float | None
    chosen: tuple[tuple[str, Any], ...] = static()

    @property
    def best(self) -> dict[str, Any]:
        return dict(self.chosen)

    def __repr__(self) -> str:
        tested = "" if self.test is None else f", {self.metric} on the test rows {self.test:.4g}"
        return f"GridSearch(best {self.best}{tested})"


def cross_validate(fit: Callable[..., Any], X: Any, y: Any, **choices: Unpack[Choices]) -> Scores:
    """Fit without each of the shuffled folds, and measure on it.

    Args:
        metric: a function of `(y_true, y_pred)`. By default, the share of labels that are wrong,
            or the course's squared error. Name a class with `partial(metrics.f1, positive=...)`.
        predict: what the metric is given: a method's name, or a function of `(model, X)`.
            `roc_auc`, `average_precision` and `log_loss` get the scores that they need unasked.
        ideal: the metric's value for a perfect model; needed only if it is given scores.
        folds: how many, 5 by default, or each row's fold, to keep related rows together.
        validation: `(X_val, y_val)`, in place of folds.
        stratify: whether each fold gets its share of each class; by default, if y has few values.
        sample_weight, key: as for a fit.

    >>> import jaxclassic as jc
    >>> X, y = jc.datasets.load_iris()
    >>> scores = jc.diagnose.cross_validate(jc.logistic.fit, X, y, metric=jc.metrics.accuracy)
    >>> print(scores.validation.shape, scores.mean > 0.95)
    (5,) True
    """
    return _over_grid(Bench(fit, X, y, choices), {})


def validation_curve(
    fit: Callable[..., Any],
    X: Any,
    y: Any,
    name: str = "l2",
    values: Any = None,
    **choices: Unpack[Choices],
) -> ValidationCurve:
    """Cross-validate each of the `values` of the fit's keyword `name`, such as l2 or degree.

    Where both errors are high the model underfits, and where they part it overfits. The other
    keywords are those of `cross_validate`.
    """
    grid = _read_grid({name: _USUAL_PENALTIES if values is None and name == "l2" else values})
    bench = Bench(fit, X, y, choices)
    scores = _over_grid(bench, grid)
    best = _best(bench, scores, grid)[name]
    return ValidationCurve(
        scores.train, scores.validation, scores.metric, name, tuple(grid[name]), best
    )


def grid_search(
    fit: Callable[..., Any],
    X: Any,
    y: Any,
    grid: Mapping[str, Any],
    *,
    test: float | tuple[Any, Any] | None = 0.2,
    **choices: Unpack[Choices],
) -> GridSearch:
    """Choose among all combinations in `grid` on validation rows, refit, and report on test rows.

    The winner's validation score flatters it, since it was chosen for that. `test` is a share of
    the rows to set aside first, or `(X_test, y_test)`, or None to report nothing. The other
    keywords are those of `cross_validate`.

    >>> import jaxclassic as jc
    >>> X, y = jc.datasets.load_iris()
    >>> search = jc.diagnose.grid_search(jc.logistic.fit, X, y, {"l2": [0.1, 1e3]})
    >>> search.best
    {'l2': 0.1}
    """
    values, held_out = _read_grid(grid), None
    if test is not None and not isinstance(test, tuple | list):
        share = float(settings.number("test", test, high=1, strict=True))
        n_rows, rng = count_rows(X, y), settings.host_generator(choices.get("key", 0))
        order = dealing_order(n_rows, y, choices.get("stratify"), rng)
        weight = read_weights(choices.get("sample_weight"), n_rows)
        held_out = np.zeros(n_rows)
        rows = order[-max(1, round(share * n_rows)) :]
        held_out[rows] = 1 if weight is None else weight[rows]
        test = X, y
    bench = Bench(fit, X, y, choices, held_out)
    scores = _over_grid(bench, values)
    best = _best(bench, scores, values)
    model = fit(X, y, sample_weight=bench.weight, **best)
    score = (
        None if test is None else bench.measure(test[1], bench.predict(model, test[0]), held_out)
    )
    return GridSearch(
        scores.train, scores.validation, scores.metric, model, score, tuple(best.items())
    )


_USUAL_PENALTIES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)


def _read_grid(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    lists = {}
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Collection) or not len(values):
            raise InputError(f"{name} needs a list of values to try, not {values!r}.")
        plain = [v.item() if isinstance(v, np.generic | jax.Array) else v for v in values]
        kinds = set(map(type, plain))
        lists[name] = list(map(float, plain)) if kinds == {int, float} else plain
    return lists


def _over_grid(bench: Bench, grid: dict[str, list[Any]]) -> Scores:
    trials = [
        Trial(functools.partial(bench.training, fold), dict(zip(grid, values, strict=True)))
        for values in itertools.product(*grid.values())
        for fold in range(bench.n_folds)
    ]
    shape = (*map(len, grid.values()), bench.n_folds)
    train, validation, _ = bench.run(trials)
    return Scores(train.reshape(shape), validation.reshape(shape), bench.metric_name)


def _best(bench: Bench, scores: Scores, grid: dict[str, list[Any]]) -> dict[str, Any]:
    if np.isnan(scores.mean).any():
        raise NumericalError(
            f"The {scores.metric} is NaN for some settings, so none can be chosen."
        )
    places = np.unravel_index(np.abs(scores.mean - bench.ideal()).argmin(), scores.mean.shape)
    return {name: values[place] for (name, values), place in zip(grid.items(), places, strict=True)}
