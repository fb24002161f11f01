"""The bootstrap."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxclassic._core import settings
from jaxclassic._core.boundary import read_weights
from jaxclassic._core.errors import InputError
from jaxclassic._core.pytree import pytree, stored_as
from jaxclassic._core.subsets import count_rows
from jaxclassic.diagnose.trials import Trial, run_trials


@stored_as("Bootstrap")
@pytree
class Bootstrap:
    """A statistic on the rows, and on each resampling of them along a leading axis."""

    estimate: Any
    samples: Any

    @property
    def standard_error(self) -> Any:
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
    fit: Callable[..., Any],
    X: Any,
    y: Any = None,
    *,
    statistic: Callable[[Any], Any] | None = None,
    samples: int = 200,
    sample_weight: Any = None,
    key: settings.Key = 0,
) -> Bootstrap:
    """Refit to rows drawn with replacement, to see how much `statistic(model)` depends on chance.

    By default the statistic is a linear model's weights. A row keeps its weight when it is drawn.

    >>> import jaxclassic as jc
    >>> X, _ = jc.datasets.load_iris()
    >>> slope = jc.diagnose.bootstrap(jc.linear.fit, X[:, 2:3], X[:, 3])
    >>> print(f"{slope.estimate[0]:.2f} ± {slope.standard_error[0]:.2f}")
    0.42 ± 0.01
    """
    weight = read_weights(sample_weight, count_rows(X, y))
    weight = np.ones(count_rows(X, y)) if weight is None else weight
    live = np.flatnonzero(weight)
    seeds = settings.host_generator(key).integers(
        2**63, size=settings.count("samples", samples, low=2)
    )

    def resampled(seed: int) -> Any:
        drawn = np.random.default_rng(seed).choice(live, len(live))
        return weight * np.bincount(drawn, minlength=len(weight))

    trials = [Trial(lambda: weight, {})] + [
        Trial(functools.partial(resampled, s), {}) for s in seeds
    ]
    found = dict(run_trials(fit, X, y, trials, statistic or _weights))
    estimate, *others = (found[number] for number in range(len(trials)))
    return Bootstrap(estimate, jax.tree.map(lambda *each: np.stack(each), *others))


def _weights(model: Any) -> Any:
    if not hasattr(model, "weights"):
        raise InputError(
            f"A {type(model).__name__} has no weights. Pass statistic=, a function of it."
        )
    return model.weights
