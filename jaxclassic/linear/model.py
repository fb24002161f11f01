"""The fitted model, and its objective."""

import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._base.trainable import in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.frames import names_down
from jaxclassic._data.origin import bias_from_zero
from jaxclassic._data.rows import Block
from jaxclassic._exec.model import Regressor
from jaxclassic._linalg.costs import squared_costs
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm.model import penalty


@stored_as("Linear")
@pytree
class Linear(Regressor):
    """A linear regression, which predicts `x @ weights + bias`.

    `fit` and `from_params` make one. It is a frozen pytree, so `jit`, `vmap` and `grad` accept it.

    Attributes:
        weights: the coefficients in the columns' own units, of shape (features,), or (features,
            targets) for several targets.
        info: how the fit ended, or None for a model from `from_params`.
        columns: the names of the columns, if it was fitted on a frame, and otherwise None.
    """

    weights: Float[Array, " d *t"]
    intercept: Float[Array, " *t"]  # the prediction at the origin, from the targets' origin

    @property
    @in_own_precision
    def bias(self) -> Float[Array, " *t"]:
        """The prediction at x = 0, for each target."""
        return self._from_target_origin(bias_from_zero(self.intercept, self.weights, self.origin))

    @property
    def n_features(self) -> int:
        return self.weights.shape[0]

    def _offsets(self, X: Array) -> Array:
        return X @ self.weights + self.intercept[None]

    def _costs(self, block: Block) -> Array:
        return squared_costs(self._affine().scores(block.X), block.y)

    def _reads_sparse(self) -> bool:
        return True

    def _width(self) -> int:
        return self.intercept.size

    def _n_targets(self) -> int:
        return self.intercept.size

    def _affine(self) -> Affine:
        return Affine(jnp.atleast_2d(self.weights.T), jnp.atleast_1d(self.intercept))

    @staticmethod
    def from_params(weights: ArrayLike, bias: ArrayLike = 0.0) -> "Linear":
        """Make a linear model from given parameters, without fitting.

        Args:
            weights: the coefficients, of shape (features,) or (features, targets). If they have a
                pandas index of names, the model reads a frame's columns by those names.
            bias: the prediction at x = 0, as one number or one for each target.

        Returns:
            A `Linear` whose `info` is None.

        Raises:
            InputError: if the shapes disagree, or a value is not finite.

        Example:
            >>> import jaxclassic as jc
            >>> print(jc.linear.from_params([2.0, -1.0], bias=0.5).predict([[3, 1]]))
            [5.5]
        """
        columns = names_down(weights)
        weights, bias = settings.parameter("weights", weights), settings.parameter("bias", bias)
        if weights.ndim not in (1, 2) or bias.shape not in ((), weights.shape[1:]):
            raise InputError(
                f"weights must have shape (d,) with one bias, or (d, t) with t biases; "
                f"these have shapes {weights.shape} and {bias.shape}."
            )
        return Linear(
            jnp.asarray(weights), jnp.broadcast_to(bias, weights.shape[1:]), columns=columns
        )


from_params = Linear.from_params


def as_model(params: Affine, single: bool) -> Linear:
    if single:
        return Linear(params.weights[..., 0, :], params.intercept[..., 0])
    return Linear(params.weights.mT, params.intercept)


@in_own_precision
def loss(
    model: Linear,
    X: Features,
    y: ArrayLike,
    l2: settings.Scalar = 0.0,
    *,
    l1: settings.Scalar = 0.0,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Compute the objective of a linear model on some rows.

    It is differentiable in the model, the data and the penalties.

    Args:
        model: a `Linear`.
        X, y: the rows and their targets.
        l2, l1: the penalties, as in `fit`. Both are 0 by default.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        Half of the mean squared error, plus `l2 / 2m * sum(w²) + l1 / m * sum(abs(w))` for m rows.

    Raises:
        InputError: if `model` is not a `Linear`, or the data do not suit it.

    Example:
        >>> import jaxclassic as jc
        >>> model = jc.linear.from_params([2.0, -1.0])
        >>> print(jc.linear.loss(model, [[1, 0], [0, 1]], [2, 1]))  # the errors are 0 and 2
        1.0
    """
    settings.fitted(model, Linear)
    cost, m = model._mean_cost(Linear._costs, model._read_with_targets(X, y, sample_weight))
    return cost + penalty(model.weights, l1, l2, m)
