"""What every detector has: a score, a threshold and an explanation. And the objective."""

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.info import as_integer
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.pytree import is_traced, pytree
from jaxclassic._base.trainable import in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.rows import Block
from jaxclassic._exec.model import Model
from jaxclassic.anomaly.screening import Screen
from jaxclassic.anomaly.valley import NO_CUT


@pytree
class BaseDetector(Model):
    """A log density, and the threshold `log_epsilon` under which a row is an anomaly."""

    _: dataclasses.KW_ONLY
    log_epsilon: Float[Array, ""]
    screen: Screen | None = None  # None if no training row could be set aside

    _constants: ClassVar[tuple[str, ...]] = ("log_epsilon", "screen")
    _records: ClassVar[tuple[str, ...]] = ("screen.factor",)

    @property
    @in_own_precision
    def threshold(self) -> Array:
        """The score above which a row is an anomaly. It is minus `log_epsilon`."""
        return -self.log_epsilon

    @property
    def n_set_aside(self) -> Any:
        """The number of training rows that the fit left out as outliers."""
        return 0 if self.screen is None else as_integer(self.screen.n_set_aside)

    def log_density(self, X: Features) -> AnyArray:
        """Compute the logarithm of each row's density, which is lower for a stranger row.

        Args:
            X: rows with the columns that the model was fitted to.

        Returns:
            A number for each row.

        Raises:
            InputError: if X has a missing value or the wrong columns.
        """
        return self._per_row(type(self)._log_density, X)

    def score(self, X: Features) -> AnyArray:
        """Score each row by minus its log density, which is higher for a stranger row.

        Args:
            X: rows with the columns that the model was fitted to.

        Returns:
            A number for each row, to compare with `threshold`.

        Raises:
            InputError: if X has a missing value or the wrong columns.
        """
        return -self.log_density(X)

    def predict(self, X: Features) -> AnyArray:
        """Flag the rows whose score is above the threshold.

        Args:
            X: rows with the columns that the model was fitted to.

        Returns:
            True for each row that is an anomaly. Under a trace, a row with a NaN is one.

        Raises:
            InputError: if X has a missing value or the wrong columns.
        """
        return self._per_row(BaseDetector._flagged, X)

    def explain(self, X: Features) -> AnyArray:
        """Divide each row's distance from the normal rows among its columns.

        Args:
            X: rows with the columns that the model was fitted to.

        Returns:
            An array of rows by features. Each row adds up to 1, and its largest entry is the column
            that is most to blame.

        Raises:
            InputError: if X has a missing value or the wrong columns.
        """
        return self._per_row(type(self)._contributions, X)

    def set_aside(self, X: Features) -> AnyArray:
        """Find which of the training rows the fit left out as outliers.

        Args:
            X: the training rows, or any of them. The detector keeps the rule that it applied and
                not a list, so its size does not depend on how many there were.

        Returns:
            True for each row that was set aside.

        Raises:
            InputError: if X has a missing value or the wrong columns.

        Example:
            >>> import numpy as np, jaxclassic as jc
            >>> X = np.random.default_rng(0).normal(size=(500, 2))
            >>> X[[7, 300]] = 99
            >>> detector = jc.anomaly.fit(X)
            >>> detector.n_set_aside, np.flatnonzero(detector.set_aside(X)).tolist()
            (2, [7, 300])
        """
        return self._per_row(BaseDetector._set_aside, X)

    @in_own_precision
    def with_threshold(
        self,
        epsilon: settings.Scalar | None = None,
        *,
        log_epsilon: settings.Scalar | None = None,
        score: settings.Scalar | None = None,
    ) -> Self:
        """Copy the detector with another threshold, which is given in one of three ways.

        Args:
            epsilon: flag the rows with a density below this.
            log_epsilon: its logarithm, which cannot underflow.
            score: flag the rows that score above this.

        Returns:
            A new detector.

        Raises:
            InputError: unless exactly one of them is given.

        Example:
            >>> import jaxclassic as jc
            >>> detector = jc.anomaly.from_params([0.0], [1.0]).with_threshold(0.05)
            >>> detector.predict([[2.0], [2.1]]).tolist()
            [False, True]
        """
        if sum(value is not None for value in (epsilon, log_epsilon, score)) != 1:
            raise InputError("Pass one of epsilon and log_epsilon, or else score.")
        if epsilon is not None:
            epsilon = settings.number(
                "epsilon (or pass log_epsilon=)", epsilon, strict=True, dtype=float
            )
            log_epsilon = (jnp if is_traced(epsilon) else np).log(epsilon)
        if score is not None:
            log_epsilon = -settings.number("score", score, low=-np.inf)
        cut = settings.number("log_epsilon", log_epsilon, low=-np.inf)
        return dataclasses.replace(self, log_epsilon=jnp.asarray(cut))

    def _summary(self) -> dict[str, object]:
        return {"n_set_aside": self.n_set_aside} if self.n_set_aside else {}

    def _log_density(self, X: Array) -> Array:
        raise NotImplementedError

    def _contributions(self, X: Array) -> Array:
        raise NotImplementedError

    def _flagged(self, X: Array) -> Array:
        return ~(self._log_density(X) >= self.log_epsilon)

    def _set_aside(self, X: Array) -> Array:
        screen = self.screen
        if screen is None:
            return jnp.zeros(len(X), bool)
        far = (screen.squared_distances(X) > screen.cut) & (screen.cut < NO_CUT)
        return far | (jnp.minimum(-self._log_density(X), NO_CUT) > screen.score_cut)

    def _costs(self, block: Block) -> Array:
        return -jnp.where(block.weight > 0, self._log_density(block.X), 0)


@in_own_precision
def loss(model: BaseDetector, X: Features, *, sample_weight: ArrayLike | None = None) -> Array:
    """Compute the mean score of some rows, which is minus their mean log density.

    Args:
        model: a detector of either kind.
        X: the rows.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        A scalar, which is differentiable in the model and in X.

    Raises:
        InputError: if the model is not a detector, or X has a missing value or the wrong columns.

    Example:
        >>> import jaxclassic as jc
        >>> round(float(jc.anomaly.loss(jc.anomaly.from_params([0.0], [1.0]), [[0.0]])), 3)
        0.919
    """
    settings.fitted(model, *BaseDetector.__subclasses__())
    return model._mean_cost(BaseDetector._costs, model._read(X, sample_weight))[0]
