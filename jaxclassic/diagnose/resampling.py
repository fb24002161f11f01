"""The bootstrap."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data import settings
from jaxclassic._data.labels import distinct, read_labels
from jaxclassic._data.tables import as_array
from jaxclassic.diagnose.dataset import Dataset, Indices, read_dataset, without_columns
from jaxclassic.diagnose.draws import Weights, choose_draw, completed
from jaxclassic.diagnose.fitting import Fit, checked_fit, checked_observer, require_function
from jaxclassic.diagnose.trials import Trial, run_trials
from jaxclassic.features.chaining import Chain
from jaxclassic.features.frames import OneHot, select


@stored_as("Bootstrap")
@pytree
class Bootstrap:
    """A statistic on the rows, and on each resampling of them along a leading axis."""

    estimate: Any
    samples: Any

    @property
    def standard_error(self) -> Any:
        """The standard deviation of the samples."""
        return jax.tree.map(lambda values: np.std(values, 0, ddof=1), self.samples)

    def interval(self, level: float = 0.95) -> Any:
        """Percentile intervals, with a last axis of (low, high)."""
        tail = (1 - float(settings.number("level", level, high=1, strict=True, dtype=float))) / 2
        return jax.tree.map(
            lambda v: np.moveaxis(np.quantile(v, [tail, 1 - tail], 0), 0, -1), self.samples
        )

    def __repr__(self) -> str:
        return f"Bootstrap({self.estimate} ± {self.standard_error})"


def bootstrap(
    fit: Fit,
    X: Any,
    y: Any = None,
    *,
    statistic: Callable[[Any], Any] | None = None,
    samples: int = 200,
    groups: ArrayLike | str | None = None,
    times: ArrayLike | str | None = None,
    block: int | None = None,
    sample_weight: ArrayLike | None = None,
    key: settings.Key = 0,
) -> Bootstrap:
    """Refit to rows drawn with replacement, to see how much `statistic(model)` depends on chance.

    A resample that lacks one of a classifier's classes, or a category of a chain's `one_hot`, is
    given one row of it, so that every model has the same parameters.

    Args:
        fit: any `fit(X, y, sample_weight=...)`, or `fit(X, sample_weight=...)` if there is no y.
        X, y: the rows and their targets.
        statistic: a function from a model to an array or a pytree of them. By default it is the
            weights of a linear model, or of a chain that ends in one.
        samples: the number of resamples.
        groups: a label for each row. Whole groups are drawn: the cluster bootstrap.
        times: a number or a date for each row. Runs of consecutive times are drawn: the circular
            block bootstrap. `groups` and `times` may name a column of X, which the fit then does
            not get.
        block: the distinct times in a run; by default, the square root of their number. It should
            be several times as long as the rows stay correlated.
        sample_weight: a weight of 2 is a repeated row, whose copies are drawn independently. A
            row whose weight is below 1 keeps it when it is drawn.
        key: the seed of the draws.

    Returns:
        The `estimate` on all the rows, and its `samples`, `standard_error` and `interval`.

    >>> import jaxclassic as jc
    >>> X, _ = jc.datasets.load_iris()
    >>> slope = jc.diagnose.bootstrap(jc.linear.fit, X[:, 2:3], X[:, 3])
    >>> print(f"{slope.estimate[0]:.2f} ± {slope.standard_error[0]:.2f}")
    0.42 ± 0.01
    """
    if not (statistic is None or callable(statistic)):
        raise InputError("statistic must be a function of the model, such as lambda m: m.bias.")
    require_function(fit)
    data = read_dataset(X, y, sample_weight, groups=groups, times=times)
    fit, X = checked_fit(fit, data.X, (groups, times)), without_columns(data.X, groups, times)
    seeds = settings.host_generator(key).integers(
        2**63, size=settings.count("samples", samples, low=2)
    )
    draw, labels = choose_draw(data, block), _needed_labels(fit, X, data)

    def resampled(seed: int) -> Weights:
        rng = np.random.default_rng(seed)
        return completed(draw(rng), data, labels, rng)

    trials = [Trial(lambda: data.weight, {})]
    trials += [Trial(functools.partial(resampled, seed), {}) for seed in seeds]
    found = dict(run_trials(fit, X, data.y, trials, _as_numbers(statistic or _weights)))
    estimate, *others = (found[number] for number in range(len(trials)))
    try:
        return Bootstrap(estimate, jax.tree.map(lambda *each: np.stack(each), *others))
    except ValueError as error:
        raise InputError(
            "The statistic's shape differs between resamples, as the number of support vectors or "
            "of components may. Pass a statistic= of one shape, such as predictions for some rows."
        ) from error


def _needed_labels(fit: Fit, X: Any, data: Dataset) -> list[Indices]:
    """Each row's class, and its category in each coded column, if the model has any."""
    labels: list[Indices] = []

    def look(weight: Any) -> None:
        model = fit(X, *([] if data.y is None else [data.y]), sample_weight=weight)
        if data.y is not None and (hasattr(model, "classes") or hasattr(model, "classes_")):
            labels.append(distinct(read_labels(data.y, None))[1])
        labels.extend(_categories(model, X))

    try:  # a trace shows the kind of model, and compiles nothing
        jax.eval_shape(look, jax.ShapeDtypeStruct(data.weight.shape, working_dtype()))
    except (TracingError, jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        look(data.weight)
    return labels


def _categories(model: object, X: Any) -> Iterator[Indices]:
    steps = (*model.transforms, model.model) if isinstance(model, Chain) else (model,)
    for place, step in enumerate(steps):
        if isinstance(step, Chain):
            yield from _categories(step, Chain(steps[:place], None).prepare(X))
        elif isinstance(step, OneHot):
            coded, start = Chain(steps[: place + 1], None).prepare(X), 0
            for categories in step.categories:
                columns = range(start, start := start + len(categories or [None]))
                if categories is not None:
                    yield as_array(select(coded, columns).transform(coded), "X").argmax(1)


def _as_numbers(statistic: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def checked(model: object) -> Any:
        value = checked_observer(statistic, "statistic(model)")(model)
        leaves = jax.tree.leaves(value)
        kinds = {np.asarray(x).dtype.kind for x in leaves if not isinstance(x, jax.Array)}
        if not leaves or not kinds <= set("biuf"):
            raise InputError(f"statistic must give numbers, not {value!r}.")
        return value

    return checked


def _weights(model: Any) -> Any:
    if isinstance(model, Chain):
        return _weights(model.model)
    if not hasattr(model, "weights"):
        raise InputError(
            f"A {type(model).__name__} has no weights. Pass statistic=, a function of it."
        )
    return model.weights
