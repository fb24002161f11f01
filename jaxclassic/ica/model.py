"""The fitted unmixing, and its objective."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.precision import full_precision
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._base.status import nan_if
from jaxclassic._base.trainable import hold, in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.rows import Block, Rows
from jaxclassic._exec.model import Model
from jaxclassic.ica.contrasts import CONTRASTS, asymmetry, distances


@stored_as("ICA")
@pytree
class ICA(Model):
    """A linear map between mixtures and independent sources. `fit` and `from_params` make one.

    A fit's sources have variance 1, and the loudest comes first. Each one's largest entry in
    `mixing` is positive.

    Attributes:
        mixing: the matrix from sources to centred mixtures, of shape (d, k).
        unmixing: the matrix from centred mixtures to sources, of shape (k, d).
        contrast: the name of the contrast that `loss` uses.
        info: how the fit ended, or None for given parameters.
    """

    mixing: Float[Array, "d k"]
    unmixing: Float[Array, "k d"]
    centre: Float[Array, " d"]  # the mean, from the origin
    contrast: str = static(default="smooth_abs")

    _records = ("mixing",)

    @property
    @in_own_precision
    def mean(self) -> Float[Array, " d"]:
        """The mean of the mixtures, of shape (d,)."""
        return self._absolute_point(self.centre)

    @property
    def n_features(self) -> int:
        """The number of mixtures that the model reads."""
        return self.unmixing.shape[-1]

    def transform(self, X: Features) -> AnyArray:
        """Separate mixtures into their sources.

        Args:
            X: rows with the columns that the model was fitted to.

        Returns:
            An array of rows by sources.

        Raises:
            InputError: if X has a missing value or the wrong columns.
        """
        return self._per_row(ICA._sources, X)

    def inverse_transform(self, S: ArrayLike) -> AnyArray:
        """Mix sources again. Set one to 0 first to remove it from the mixtures.

        Args:
            S: rows by sources, as `transform` gives.

        Returns:
            An array of rows by features, in the units of the training rows.

        Raises:
            InputError: if S has a missing value, or not one column for each source.
        """
        return self._back(ICA._mixtures, S, len(self.unmixing))

    def _summary(self) -> dict[str, object]:
        return {"k": len(self.unmixing)}

    def _sources(self, X: Array) -> Array:
        return (X - self.centre[None]) @ self.unmixing.T

    def _mixtures(self, S: Array) -> Array:
        return self._absolute(S @ self.mixing.T + self.centre[None])

    @staticmethod
    def from_params(mixing: ArrayLike, mean: ArrayLike = 0.0) -> "ICA":
        """Build a model from a known mixing matrix.

        Args:
            mixing: the matrix of features by sources.
            mean: the mixtures' mean, as one number or one for each feature.

        Returns:
            An `ICA`, whose `unmixing` is the pseudo-inverse of `mixing`.

        Raises:
            InputError: if `mixing` is not a matrix with independent columns.

        Example:
            >>> import jaxclassic as jc
            >>> jc.ica.from_params([[1, 1], [0, 2]]).transform([[3, 4]]).round(3).tolist()
            [[1.0, 2.0]]
        """
        matrix = settings.parameter("mixing", mixing)
        if matrix.ndim != 2 or (
            not is_traced(matrix) and np.linalg.matrix_rank(matrix) < matrix.shape[1]
        ):
            raise InputError("mixing must be features by sources, with independent columns.")
        origin, centre = settings.point("mean", mean, len(matrix))
        unmixing = full_precision(jnp.linalg.pinv)(matrix)
        return hold(ICA(jnp.asarray(matrix), unmixing, centre, origin=origin))


from_params = ICA.from_params


@in_own_precision
def loss(model: ICA, X: Features, *, sample_weight: ArrayLike | None = None) -> Array:
    """Compute minus the sources' summed negentropy, as the model's contrast approximates it.

    Args:
        model: an `ICA`.
        X: rows of mixtures.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        A scalar, which is near 0 for Gaussian sources and lower for any others.

    Raises:
        InputError: if the model is not an `ICA`, or X has a missing value or the wrong columns.

    Example:
        >>> import jaxclassic as jc
        >>> round(float(jc.ica.loss(jc.ica.from_params([[1.0]]), [[-1.0], [1.0]])), 4)
        -0.0036
    """
    settings.fitted(model, ICA)
    return _loss(model._bare(), model._read(X, sample_weight).rows)


@compiled()
def _loss(model: ICA, rows: Rows) -> Array:
    def of_block(block: Block) -> Array:
        S, terms = model._sources(block.X), (CONTRASTS[model.contrast], asymmetry)
        return jnp.stack([(block.weight[:, None] * term(S)).sum(0) for term in terms])

    distance = distances(model.contrast, rows.sum(of_block) / rows.total_weight())
    return nan_if(-jnp.square(distance).sum(), rows.fault > 0)
