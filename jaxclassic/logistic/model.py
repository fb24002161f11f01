"""The fitted model, and its objective."""

import dataclasses
from typing import Literal, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.pytree import pytree, static, stored_as
from jaxclassic._base.trainable import hold, in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.frames import names_down
from jaxclassic._data.labels import Labels
from jaxclassic._data.origin import bias_from_zero
from jaxclassic._data.rows import Block
from jaxclassic._exec.model import Classifier, best_index
from jaxclassic._linalg.costs import class_costs, probabilities
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm.model import penalty

MULTICLASS = ("softmax", "one_vs_all")


@stored_as("Logistic")
@pytree
class Logistic(Classifier):
    """A logistic regression: a linear classifier that gives probabilities.

    `fit` and `from_params` make one. With two classes it has one score, the log odds of the second.
    With more it has a score for each.

    Attributes:
        weights: the coefficients in the columns' own units, of shape (features,) for two classes,
            and otherwise (features, classes).
        threshold: the probability over which the second of two classes is predicted.
        multiclass: "softmax" or "one_vs_all".
        info: how the fit ended, or None for a model from `from_params`.
        columns: the names of the columns, if it was fitted on a frame, and otherwise None.
    """

    weights: Float[Array, " d *k"]
    intercept: Float[Array, " *k"]  # the score at the origin
    threshold: Float[Array, ""]
    multiclass: str = static(default="softmax")

    _constants = ("threshold",)

    @property
    @in_own_precision
    def bias(self) -> Float[Array, " *k"]:
        """The score at x = 0: one number for two classes, and otherwise one for each class."""
        return bias_from_zero(self.intercept, self.weights, self.origin)

    @property
    def n_features(self) -> int:
        return self.weights.shape[0]

    def decision_function(self, X: Features) -> AnyArray:
        """Compute each row's scores, `x @ weights + bias`.

        Args:
            X: the rows, with the columns that the model was fitted on. A frame's are matched by
                name.

        Returns:
            An array of shape (rows,) for two classes, and otherwise (rows, classes).

        Raises:
            InputError: if X holds a NaN or text, or lacks the model's columns.
        """
        return self._per_row(Logistic._scores, X)

    def predict_proba(self, X: Features) -> AnyArray:
        """Predict the probability of each class.

        Args:
            X: the rows, with the columns that the model was fitted on. A frame's are matched by
                name.

        Returns:
            An array of shape (rows, classes), in the order of `classes`. Each row sums to 1.

        Raises:
            InputError: if X holds a NaN or text, or lacks the model's columns.
        """
        return self._per_row(Logistic._probabilities, X)

    def predict_index(self, X: Features) -> AnyArray:
        return self._per_row(Logistic._index, X)

    @in_own_precision
    def with_threshold(self, threshold: settings.Scalar) -> Self:
        """Make a copy that predicts the second of two classes at another probability.

        Args:
            threshold: the probability to exceed, between 0 and 1. A higher one trades recall for
                precision.

        Returns:
            A model with the same weights and probabilities.

        Raises:
            InputError: if the threshold is out of range, or there are more than two classes.

        Example:
            >>> import jaxclassic as jc
            >>> model = jc.logistic.from_params([1.0], classes=["no", "yes"])
            >>> print(model.predict([[1]]), model.with_threshold(0.9).predict([[1]]))
            ['yes'] ['no']
        """
        cut = checked_threshold(threshold, len(self._labels))
        return dataclasses.replace(self, threshold=jnp.broadcast_to(cut, self.threshold.shape))

    def _scores(self, X: Array) -> Array:
        return X @ self.weights + self.intercept[None]

    def _costs(self, block: Block) -> Array:
        scores = self._scores(block.X).reshape(len(block.X), -1)
        return class_costs(scores, block.y, self.multiclass == "softmax")

    def _probabilities(self, X: Array) -> Array:
        return probabilities(self._scores(X).reshape(len(X), -1), self.multiclass == "softmax")

    def _index(self, X: Array) -> Array:
        scores = self._scores(X)
        if scores.shape[1:] == (2,):
            scores = jnp.diff(jnp.log(self._probabilities(X)))[:, 0]
        if scores.ndim == 1:
            cut = jnp.log(self.threshold / (1 - self.threshold))
            scores = jnp.stack([jnp.full_like(scores, cut), scores], 1)
        return best_index(scores)

    def _affine(self) -> Affine:
        return Affine(jnp.atleast_2d(self.weights.T), jnp.atleast_1d(self.intercept))

    def _reads_sparse(self) -> bool:
        return True

    def _width(self) -> int:
        return self.intercept.size

    @staticmethod
    def from_params(
        weights: ArrayLike,
        bias: ArrayLike = 0.0,
        *,
        classes: ArrayLike | None = None,
        multiclass: Literal["softmax", "one_vs_all"] = "softmax",
        threshold: settings.Scalar = 0.5,
    ) -> "Logistic":
        """Make a logistic model from given parameters, without fitting.

        Args:
            weights: the coefficients, of shape (features,) for two classes, or (features, classes).
                If they have a pandas index of names, the model reads a frame's columns by those
                names.
            bias: the score at x = 0, as one number or one for each class.
            classes: the labels, in order. By default they are 0, 1 and so on.
            multiclass: for more than two classes, "softmax", or "one_vs_all" for a binary
                classifier of each.
            threshold: the probability over which the second of two classes is predicted.

        Returns:
            A `Logistic` whose `info` is None.

        Raises:
            InputError: if the shapes disagree, a value is not finite, or a label is repeated.

        Example:
            >>> import jaxclassic as jc
            >>> print(jc.logistic.from_params([1.0], bias=-1.0).predict_proba([[1], [3]]).round(2))
            [[0.5  0.5 ]
             [0.12 0.88]]
        """
        columns = names_down(weights)
        weights, bias = settings.parameter("weights", weights), settings.parameter("bias", bias)
        if (
            weights.ndim not in (1, 2)
            or weights.shape[1:] == (1,)
            or bias.shape not in ((), weights.shape[1:])
        ):
            raise InputError(
                f"weights must have shape (d,) with one bias, or (d, K) with K biases; "
                f"these have shapes {weights.shape} and {bias.shape}."
            )
        labels = Labels.given(classes, 2 if weights.ndim == 1 else weights.shape[1])
        model = Logistic(
            jnp.asarray(weights),
            jnp.broadcast_to(bias, weights.shape[1:]),
            jnp.asarray(checked_threshold(threshold, len(labels))),
            settings.choice("multiclass", multiclass, MULTICLASS),
            labels=labels,
            columns=columns,
        )
        return hold(model)


from_params = Logistic.from_params


@in_own_precision
def loss(
    model: Logistic,
    X: Features,
    y: ArrayLike,
    l2: settings.Scalar = 0.0,
    *,
    l1: settings.Scalar = 0.0,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Compute the objective of a logistic model on some rows.

    It is differentiable in the model, the rows and the penalties.

    Args:
        model: a `Logistic`.
        X, y: the rows and their labels.
        l2, l1: the penalties, as in `fit`. Both are 0 by default.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        The mean log loss, plus `l2 / 2m * sum(w²) + l1 / m * sum(abs(w))` for m rows. One-vs-all
        sums the losses of its classifiers.

    Raises:
        InputError: if `model` is not a `Logistic`, a label is not among its classes, or the rows do
            not suit it.

    Example:
        >>> import jaxclassic as jc
        >>> coin = jc.logistic.from_params([0.0])
        >>> print(f"{jc.logistic.loss(coin, [[1], [2]], [0, 1]):.3f}")  # log(2)
        0.693
    """
    settings.fitted(model, Logistic)
    data = model._labels.encode(y, model._read(X, sample_weight))
    cost, m = model._mean_cost(Logistic._costs, data)
    return cost + penalty(model.weights, l1, l2, m)


def checked_threshold(threshold: settings.Scalar, n_classes: int) -> Array:
    """`threshold` as a leaf."""
    cut = settings.number("threshold", threshold, high=1, strict=True)
    if n_classes > 2 and not (isinstance(cut, np.ndarray) and cut == 0.5):
        raise InputError(f"A threshold needs two classes, and there are {n_classes}.")
    return cut
