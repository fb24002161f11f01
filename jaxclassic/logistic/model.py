"""The fitted model, and its objective."""

import dataclasses
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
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
    """A linear classifier with probabilities. With two classes it scores the second."""

    weights: Float[Array, " d *k"]
    intercept: Float[Array, " *k"]  # the score at the origin
    threshold: Float[Array, ""]
    multiclass: str = static(default="softmax")

    _constants = ("threshold",)

    @property
    @in_own_precision
    def bias(self) -> Float[Array, " *k"]:
        """The score at x = 0."""
        return bias_from_zero(self.intercept, self.weights, self.origin)

    @property
    def n_features(self) -> int:
        return self.weights.shape[0]

    def decision_function(self, X: Features) -> Any:
        """The scores x·w + b: one for each row, or one for each row and class."""
        return self._per_row(Logistic._scores, X)

    def predict_proba(self, X: Features) -> Any:
        """Rows by `classes`. Each row sums to 1."""
        return self._per_row(Logistic._probabilities, X)

    def predict_index(self, X: Features) -> Any:
        return self._per_row(Logistic._index, X)

    @in_own_precision
    def with_threshold(self, threshold: settings.Scalar) -> Self:
        """Predict the second of two classes when its probability is over `threshold`.

        A higher threshold trades recall for precision.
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
        weights: Any,
        bias: Any = 0.0,
        *,
        classes: Any = None,
        multiclass: Literal["softmax", "one_vs_all"] = "softmax",
        threshold: settings.Scalar = 0.5,
    ) -> "Logistic":
        """A model with given `weights`: d of them for two classes, or d by K."""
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
    """The mean log loss, plus the penalties of `fit`. One-vs-all sums its classifiers' losses."""
    settings.fitted(model, Logistic)
    data = model._labels.encode(y, model._read(X, sample_weight))
    cost, m = model._mean_cost(Logistic._costs, data)
    return cost + penalty(model.weights, l1, l2, m)


def checked_threshold(threshold: Any, n_classes: int) -> Any:
    """`threshold` as a leaf."""
    cut = settings.number("threshold", threshold, high=1, strict=True)
    if n_classes > 2 and not (isinstance(cut, np.ndarray) and cut == 0.5):
        raise InputError(f"A threshold needs two classes, and there are {n_classes}.")
    return cut
