"""The bootstrap."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data import settings
from jaxclassic._data.labels import distinct, read_labels
from jaxclassic._data.tables import as_array
from jaxclassic.diagnose.dataset import Dataset, Indices, Weights, read_dataset, without_columns
from jaxclassic.diagnose.draws import choose_draw, with_every_label
from jaxclassic.diagnose.fitting import (
    NEEDS_CONCRETE,
    Fit,
    checked_callback,
    checked_fit,
    require_function,
)
from jaxclassic.diagnose.trials import Trial, run_trials
from jaxclassic.features.chaining import Chain, last_step
from jaxclassic.features.encoding import OneHot
from jaxclassic.features.selection import select


@stored_as("Bootstrap")
@pytree
class Bootstrap:
    """The result of `bootstrap`.

    Attributes:
        estimate: the statistic of the model fitted to all the rows.
        samples: the statistic of each resample, with the resamples along a new first axis.
    """

    estimate: PyTree[np.ndarray]
    samples: PyTree[np.ndarray]

    @property
    def standard_error(self) -> PyTree[np.ndarray]:
        """The standard deviation of the samples, in the shape of the statistic."""
        return jax.tree.map(lambda values: np.std(values, 0, ddof=1), self.samples)

    def interval(self, level: float = 0.95) -> PyTree[np.ndarray]:
        """Compute percentile confidence intervals.

        Args:
            level: the share of the samples that an interval holds.

        Returns:
            The statistic's shape with a last axis of (low, high).

        Raises:
            InputError: if `level` is not between 0 and 1.
        """
        tail = (1 - float(settings.number("level", level, high=1, strict=True, dtype=float))) / 2
        return jax.tree.map(
            lambda v: np.moveaxis(np.quantile(v, [tail, 1 - tail], 0), 0, -1), self.samples
        )

    def __repr__(self) -> str:
        return f"Bootstrap({self.estimate} ± {self.standard_error})"


def bootstrap(
    fit: Fit,
    X: Features,
    y: ArrayLike | None = None,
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
        X: rows by features.
        y: each row's target, if the fit takes targets.
        statistic: a function from a model to an array or a pytree of them. By default it is the
            weights of a linear model, or of a chain that ends in one.
        samples: the number of resamples.
        groups: a label for each row. Whole groups are drawn, which is the cluster bootstrap. One
            fewer is drawn than there are, so that few groups do not make the variance too small.
        times: a number or a date for each row. Runs of consecutive times are drawn: the circular
            block bootstrap. `groups` and `times` may name a column of X, which the fit then does
            not get.
        block: the distinct times in a run; by default, the square root of their number. It should
            be several times as long as the rows stay correlated.
        sample_weight: a weight of 2 is a repeated row, whose copies are drawn independently. A row
            whose weight is below 1 keeps it when it is drawn.
        key: the seed of the draws.

    Returns:
        A `Bootstrap`, with the `estimate` on all the rows, and its `samples`, `standard_error` and
        `interval`.

    Raises:
        InputError: if the statistic does not give numbers of one shape, the default finds no
            weights, or there are too few groups or times to draw from.

    Example:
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
        return with_every_label(draw(rng), data, labels, rng)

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


def _needed_labels(fit: Fit, X: Features, data: Dataset) -> list[Indices]:
    """Each row's class, and its category in each coded column, if the model has any."""
    labels: list[Indices] = []

    def inspect_model(weight: ArrayLike) -> None:
        model = fit(X, *([] if data.y is None else [data.y]), sample_weight=weight)
        if data.y is not None and (hasattr(model, "classes") or hasattr(model, "classes_")):
            labels.append(distinct(read_labels(data.y, None))[1])
        labels.extend(_categories(model, X))

    try:  # a trace shows the kind of model, and compiles nothing
        jax.eval_shape(inspect_model, jax.ShapeDtypeStruct(data.weight.shape, working_dtype()))
    except NEEDS_CONCRETE:
        inspect_model(data.weight)
    return labels


def _categories(model: Any, X: Features) -> Iterator[Indices]:
    steps = (*model.transforms, model.model) if isinstance(model, Chain) else (model,)
    for position, step in enumerate(steps):
        if isinstance(step, Chain):
            yield from _categories(step, Chain(steps[:position], None).prepare(X))
        elif isinstance(step, OneHot):
            coded, start = Chain(steps[: position + 1], None).prepare(X), 0
            for categories in step.categories:
                columns = range(start, start := start + len(categories or [None]))
                if categories is not None:
                    yield as_array(select(coded, columns).transform(coded), "X").argmax(1)


def _as_numbers(statistic: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def checked(model: object) -> Any:
        value = checked_callback(statistic, "statistic(model)")(model)
        leaves = jax.tree.leaves(value)
        kinds = {np.asarray(x).dtype.kind for x in leaves if not isinstance(x, jax.Array)}
        if not leaves or not kinds <= set("biuf"):
            raise InputError(f"statistic must give numbers, not {value!r}.")
        return value

    return checked


def _weights(model: object) -> jax.Array:
    if not hasattr(model := last_step(model), "weights"):
        raise InputError(
            f"A {type(model).__name__} has no weights. Pass statistic=, a function of it."
        )
    return model.weights
