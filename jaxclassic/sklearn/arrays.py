"""The arrays that the estimators take and give, and the host's sums over them."""

from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.sparsefuncs import mean_variance_axis

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import SparseMatrix
from jaxclassic._data.weights import read_weights
from jaxclassic._exec.model import Model
from jaxclassic.glm import GLM
from jaxclassic.linear import Linear
from jaxclassic.logistic import Logistic

Floats: TypeAlias = NDArray[np.floating]
Indices: TypeAlias = NDArray[np.integer]
Labels: TypeAlias = NDArray[np.generic]
# Rows as users pass them, and as scikit-learn's checks give them back.
Input: TypeAlias = ArrayLike | SparseMatrix
Matrix: TypeAlias = Floats | scipy.sparse.csr_array
Weights: TypeAlias = ArrayLike | None

_FAR = 100  # deviations from zero


class Examples(NamedTuple):
    """Checked rows, with their targets and any weights."""

    X: Matrix
    y: Floats | Indices
    weight: Floats | None

    def take(self, rows: Indices) -> "Examples":
        weight = None if self.weight is None else self.weight[rows]
        return Examples(self.X[rows], self.y[rows], weight)


def dense(values: ArrayLike | scipy.sparse.sparray) -> Floats:
    """A float64 array, also of the coefficients that `sparsify` has made sparse."""
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values, float)


def far_offset(y: Floats | Indices) -> Floats:
    """Each target's mean if float32 would lose digits of the target to it, and otherwise 0."""
    mean = np.mean(y, 0, dtype=float)
    return np.where(np.abs(mean) > _FAR * np.std(y, 0, dtype=float), mean, 0)


def origin_of(model: Model) -> Floats:
    """In float64, so that the attributes that are measured from zero keep their digits."""
    if model.origin is None:
        return np.zeros(model.n_features)
    return model.origin.on_host().astype(float)


def coefficients(model: Linear | Logistic | GLM) -> tuple[Floats, Floats]:
    """A fitted linear model's weights, outputs by features, and its biases. It may be a batch."""
    assert model.info is not None
    weights, bias = np.array(model.weights, float), np.asarray(model.intercept, float)
    if bias.ndim == np.ndim(model.info.code):
        weights, bias = weights[..., None], bias[..., None]
    bias = bias - (origin_of(model)[..., None, :] @ weights)[..., 0, :]
    target = getattr(model, "target_origin", None)
    return weights.mT, bias if target is None else bias + target.on_host()


def n_iter_of(model: Model) -> int:
    assert model.info is not None
    return model.info.n_iter


def weights_of(X: Matrix, sample_weight: Weights) -> Floats | None:
    """One for each row, or None."""
    if sample_weight is None:
        return None
    if not np.any(weight := np.asarray(sample_weight)):
        raise InputError("Every sample_weight is zero, which leaves no rows.")
    return read_weights(
        weight if weight.ndim else np.full(X.shape[0], weight), X.shape[0], dtype=float
    )


def total_weight(X: Matrix, weight: Floats | None) -> float:
    return X.shape[0] if weight is None else float(weight.sum())


def with_constant(X: Matrix, value: float) -> Matrix:
    """X and a column whose weight is a bias that the penalty does not spare."""
    column = np.full((X.shape[0], 1), value, np.result_type(X.dtype, np.float32))
    return scipy.sparse.hstack([X, column], "csr") if scipy.sparse.issparse(X) else np.c_[X, column]


def means_and_variances(X: Matrix) -> tuple[Floats, Floats]:
    """Of each column, in float64."""
    if scipy.sparse.issparse(X):
        return mean_variance_axis(X.astype(float), 0)
    return np.asarray(X.mean(0, dtype=float)), np.asarray(X.var(0, dtype=float))
