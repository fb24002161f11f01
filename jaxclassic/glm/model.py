"""The fitted model, and its objective."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._base.status import Status, flag
from jaxclassic._base.trainable import in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.boundary import Data
from jaxclassic._data.frames import Index, align_rows, index_of
from jaxclassic._data.origin import Origin, bias_from_zero
from jaxclassic._data.padding import pad_rows
from jaxclassic._data.rows import Block, padded_size
from jaxclassic._data.targets import read_numbers, read_targets
from jaxclassic._exec.model import Regressor
from jaxclassic._exec.prediction import deliver
from jaxclassic._linalg.costs import lasso_penalty, ridge_penalty
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm.families import BaseFamily, Robust


@stored_as("GLM")
@pytree
class GLM(Regressor):
    """A generalised linear model or a robust regression, as `fit` returns it.

    Its score is `x @ weights + bias + offset`. With the log link it predicts the exponential of
    that score, so `exp(weights)` are ratios of means.

    Attributes:
        weights: the coefficients in the columns' own units, of shape (features,).
        family: the family that it was fitted with. For "huber", `family.scale` is the fitted scale
            of the residuals.
        has_offset: whether the fit was given an offset.
        info: how the fit ended.
        columns: the names of the columns, if it was fitted on a frame, and otherwise None.
    """

    weights: Float[Array, " d"]
    intercept: Float[Array, ""]  # the score at the origin
    family: BaseFamily
    has_offset: bool = static(default=False)  # whether the fit had one

    _constants = ("family",)

    @property
    @in_own_precision
    def bias(self) -> Float[Array, ""]:
        """The score at x = 0."""
        return self._from_target_origin(bias_from_zero(self.intercept, self.weights, self.origin))

    @property
    def n_features(self) -> int:
        return self.weights.shape[-1]

    @in_own_precision
    def predict(self, X: Features, offset: ArrayLike | None = None) -> AnyArray:
        """Predict each row's mean, or its quantile.

        Args:
            X: the rows, with the columns that the model was fitted on. A frame's are matched by
                name.
            offset: a number to add to each row's score. Without it, a model that was fitted with
                the logarithm of an exposure predicts the rate for one unit of that exposure.

        Returns:
            A number for each row.

        Raises:
            InputError: if X holds a NaN or text, or lacks the model's columns.
        """
        if offset is None:
            return super().predict(X)
        robust = isinstance(self.family, Robust)
        scores = super().predict(X) if robust else self._per_row(GLM._scores, X)
        scores = scores + _read_offset(offset, len(scores), index_of(X))[:, 0]
        if robust:
            return scores
        padded = pad_rows(scores.astype(working_dtype()), padded_size(max(len(scores), 1)))
        return deliver(_means(self.family, padded), len(scores), X)

    def _scores(self, X: Array) -> Array:
        return X @ self.weights + self.intercept

    def _offsets(self, X: Array) -> Array:
        return self.family.mean(self._scores(X))

    def _costs(self, block: Block) -> Array:
        y, offset = block.y[
            jnp.where(block.weight > 0, jnp.arange(len(block.y)), block.weight.argmax())
        ].T
        scores = self._scores(block.X) + offset
        costs = self.family.costs(jnp.where(block.weight > 0, scores, self.intercept), y)
        return jnp.where(block.weight > 0, costs, 0)

    def _affine(self) -> Affine:
        return Affine(self.weights[None], self.intercept[None])

    def _reads_sparse(self) -> bool:
        return True

    def _width(self) -> int:
        return 1

    def _summary(self) -> dict[str, object]:
        return {"family": self.family}

    def _read_all(
        self, X: Features, y: ArrayLike, offset: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> Data:
        if self.has_offset and offset is None:
            raise InputError("The model was fitted with an offset. Pass these rows' offset= too.")
        data = self._read(X, sample_weight)
        return read_responses(y, offset, self.family, data, self.target_origin)[0]


@compiled()
def _means(family: BaseFamily, scores: Array) -> Array:
    return family.mean(scores)


@in_own_precision
def loss(
    model: GLM,
    X: Features,
    y: ArrayLike,
    l2: settings.Scalar = 0.0,
    *,
    l1: settings.Scalar = 0.0,
    offset: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Compute the objective of a generalised linear model on some rows.

    Args:
        model: a fitted `GLM`.
        X, y: the rows and their targets.
        l2, l1: the penalties, as in `fit`. Both are 0 by default.
        offset: each row's offset, which is needed if the fit had one.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        The family's mean cost, which for Poisson, gamma and Tweedie is half of the mean deviance,
        plus `l2 / 2m * sum(w²) + l1 / m * sum(abs(w))` for m rows.

    Raises:
        InputError: if `model` is not a `GLM`, a target is outside the family's range, or the offset
            is missing.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> young, years, claims = [[0], [0], [1], [1]], [10, 30, 10, 10], [1, 3, 2, 4]
        >>> model = jc.glm.fit(young, claims, offset=np.log(years))
        >>> print(f"{jc.glm.loss(model, young, claims, offset=np.log(years)):.3f}")
        0.085
    """
    settings.fitted(model, GLM)
    cost, m = model._mean_cost(GLM._costs, model._read_all(X, y, offset, sample_weight))
    return cost + penalty(model.weights, l1, l2, m)


def penalty(weights: Array, l1: settings.Scalar, l2: settings.Scalar, m: Array) -> Array:
    ridge = ridge_penalty(weights, settings.number("l2", l2), m)
    return ridge + lasso_penalty(weights, settings.number("l1", l1), m)


def read_responses(
    y: ArrayLike,
    offset: ArrayLike | None,
    family: BaseFamily,
    data: Data,
    origin: Origin | None = None,
) -> tuple[Data, Origin | None]:
    """`data` with each row's target and offset, and the origin of a robust family's targets."""
    y = align_rows(y, data.index, "y")
    values = read_numbers(y, data.n_rows, "y", data.live)
    if values.shape[1] != 1:
        raise InputError(f"y has {values.shape[1]} columns. Fit each target by itself.")
    if not is_traced(values):
        outside = ~family.allows(values[:, 0]) & (data.live is None or data.live)
        if outside.any():
            row = outside.argmax()
            raise InputError(
                f"y holds {values[row, 0]:g} in row {row}, and a target of the family {family!r} "
                f"must be {family.targets}."
            )
    offsets = _read_offset(0.0 if offset is None else offset, data.n_rows, data.index, data.live)
    shifts = isinstance(family, Robust)
    data, origin = read_targets(values, data, origin if shifts else Origin.near(np.zeros(1)))
    offsets = pad_rows(offsets.astype(working_dtype()), data.rows.size)
    if not is_traced(data.rows.y, offsets):
        return data.with_targets(
            np.concatenate([data.rows.y, offsets], 1)
        ), origin if shifts else None
    both, live = jnp.concatenate([data.rows.y, offsets], 1), data.rows.weight > 0
    fault = flag((live & ~family.allows(both[:, 0])).any(), Status.BAD_TARGETS)
    fault = flag((live & ~jnp.isfinite(both[:, 1])).any(), Status.NOT_FINITE, fault)
    return data.with_targets(jnp.where(live[:, None], both, 0), fault), origin if shifts else None


def _read_offset(
    offset: ArrayLike, n_rows: int, index: Index, live: NDArray[np.bool_] | None = None
) -> Any:
    if np.ndim(offset) == 0 and not isinstance(offset, str):
        one = settings.number("offset", offset, low=-np.inf)
        return (jnp if isinstance(one, jax.Array) else np).full((n_rows, 1), one)
    values = read_numbers(align_rows(offset, index, "offset"), n_rows, "offset", live)
    if values.shape[1] != 1:
        raise InputError(f"offset must hold one number for each row, not {values.shape[1]}.")
    return values
