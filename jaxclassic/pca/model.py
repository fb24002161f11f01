"""The fitted projection, and its objective."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._base.trainable import hold, in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.frames import by_names, names_across
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec.model import Model
from jaxclassic._linalg.distances import root
from jaxclassic._linalg.maxima import top_k
from jaxclassic._linalg.principal import left_out


@stored_as("PCA")
@pytree
class PCA(Model):
    """The principal components of `(x - mean) / scale`, as `fit` and `from_params` return them.

    Attributes:
        components: orthonormal directions, of shape (k, features). A fit orders them from the
            largest variance down, and makes each one's largest entry positive.
        variances: the variance along each component, of shape (k,). It is 0 along a direction that
            holds only rounding.
        total_variance: the variance in all directions, including those that are left out.
        scale: what each column is divided by, of shape (features,). It is 1 unless the fit
            standardised.
        whiten: whether `transform` scales each component to a variance of 1.
        info: how the fit ended, or None for a model from `from_params`.
        columns: the names of the columns, if it was fitted on a frame, and otherwise None.
    """

    components: Float[Array, "k d"]
    variances: Float[Array, " k"]  # 0 along a direction that holds only rounding
    total_variance: Float[Array, ""]
    centre: Float[Array, " d"]  # the mean, from the origin
    scale: Float[Array, " d"]
    whiten: bool = static(default=False)

    _constants = ("variances", "total_variance", "scale")

    @property
    @in_own_precision
    def mean(self) -> Float[Array, " d"]:
        """The mean of the training rows, of shape (features,), or 0 for `center=False`."""
        return self._absolute_point(self.centre)

    @property
    @in_own_precision
    def variance_ratio(self) -> Float[Array, " k"]:
        """Each component's share of the total variance."""
        return (
            self.variances / jnp.where(self.total_variance > 0, self.total_variance, 1)[..., None]
        )

    @property
    def n_features(self) -> int:
        return self.components.shape[-1]

    def transform(self, X: Features) -> AnyArray:
        """Project rows on the components.

        Args:
            X: the rows, with the columns that the model was fitted on. A frame's are matched by
                name.

        Returns:
            The coordinates, of shape (rows, k). With `whiten`, a component of no variance gives 0.

        Raises:
            InputError: if X holds a NaN or text, or lacks the model's columns.
        """
        return self._per_row(PCA._projected, X)

    def inverse_transform(self, Z: ArrayLike) -> AnyArray:
        """Reconstruct rows from their coordinates.

        Args:
            Z: coordinates of shape (rows, k), as `transform` gives them.

        Returns:
            The approximate rows in the columns' own units, of shape (rows, features).

        Raises:
            InputError: if Z holds a NaN, or does not have k columns.
        """
        return self._back(PCA._recovered, Z, len(self.components))

    def projection_error(self, X: Features) -> AnyArray:
        """Measure how much of each row the components leave out.

        Args:
            X: the rows, with the columns that the model was fitted on. A frame's are matched by
                name.

        Returns:
            Each row's squared distance from its reconstruction, after dividing by `scale`.

        Raises:
            InputError: if X holds a NaN or text, or lacks the model's columns.
        """
        return self._per_row(PCA._errors, X)

    def _summary(self) -> dict[str, object]:
        return {"k": len(self.components), "variance_kept": self.variance_ratio.sum()}

    def _scaled(self, X: Array) -> Array:
        return (X - self.centre[None]) / self.scale[None]

    def _projected(self, X: Array) -> Array:
        if len(X) == 1:
            Z = self._scaled(X) @ self.components.T
        else:  # scaling the components in place of the rows saves a copy of them
            weights = self.components.T / self.scale[:, None]
            Z = X @ weights - (self.centre @ weights)[None]
        real = self.variances > 0
        return (
            Z * (real * lax.rsqrt(jnp.where(real, self.variances, 1)))[None] if self.whiten else Z
        )

    def _recovered(self, Z: Array) -> Array:
        Z = Z * root(self.variances)[None] if self.whiten else Z
        return self._absolute(Z @ self.components * self.scale[None] + self.centre[None])

    def _errors(self, X: Array) -> Array:
        scaled = self._scaled(X)
        if isinstance(scaled, Sparse):
            return self._sparse_errors(scaled)
        return jnp.square(left_out(scaled, self.components)).sum(1)

    def _sparse_errors(self, X: Sparse) -> Array:
        """By the expansion of the square, except in the largest columns, where that cancels."""
        (k, d), Z = self.components.shape, X @ self.components.T
        sizes = self.variances @ jnp.square(self.components) + jnp.square(self.centre / self.scale)
        large = jax.nn.one_hot(top_k(sizes, min(k + 16, d))[1], d, dtype=sizes.dtype).T
        residuals = X @ large - Z @ (self.components @ large)
        others = 1 - large.sum(1)[None]
        X, axes = X * others, self.components * others
        rest = X.squared_lengths() + (Z * (Z @ (axes @ axes.T) - 2 * (X @ axes.T))).sum(1)
        return jnp.square(residuals).sum(1) + jnp.maximum(rest, 0)

    def _width_on(self, rows: Rows) -> int:
        return len(self.components) if isinstance(rows.X, Sparse) else self._width()

    def _reads_sparse(self) -> bool:
        return True

    def _costs(self, block: Block) -> Array:
        return self._errors(block.X)

    @staticmethod
    def from_params(
        components: ArrayLike,
        mean: ArrayLike = 0.0,
        *,
        scale: ArrayLike = 1.0,
        variances: ArrayLike | None = None,
        whiten: bool = False,
    ) -> "PCA":
        """Make a projection from given components, without fitting.

        Args:
            components: orthonormal directions, of shape (k, features).
            mean: what to subtract from a row, as one number or one for each column.
            scale: what to divide it by then, in the same form.
            variances: the variance along each component, which `whiten` needs.
            whiten: whether `transform` scales each component to a variance of 1.

        Returns:
            A `PCA` whose `info` is None.

        Raises:
            InputError: if the components are not orthonormal, the shapes disagree, or `whiten` has
                no `variances`.

        Example:
            >>> import jaxclassic as jc
            >>> model = jc.pca.from_params([[1, 0]], mean=[1, 1])
            >>> print(model.transform([[4, 3]]), model.inverse_transform([[3]]))
            [[3.]] [[4. 1.]]
        """
        vectors = settings.parameter("components", components)
        if vectors.ndim != 2 or (whiten and variances is None):
            raise InputError("components must be k by d, and whiten needs their variances.")
        k, d = vectors.shape
        if not is_traced(vectors) and np.abs(vectors @ vectors.T - np.eye(k)).max() > 1e-2:
            raise InputError("The rows of components must have length 1 and be at right angles.")
        columns = names_across(components) or names_across(mean)
        mean, scale = by_names(mean, columns, "mean"), by_names(scale, columns, "scale")
        origin, centre = settings.point("mean", mean, d)
        values = settings.vector("variances", 0.0 if variances is None else variances, k)
        model = PCA(
            jnp.asarray(vectors),
            values,
            values.sum(),
            centre,
            settings.vector("scale", scale, d),
            whiten,
            origin=origin,
            columns=columns,
        )
        return hold(model)


from_params = PCA.from_params


@in_own_precision
def loss(model: PCA, X: Features, *, sample_weight: ArrayLike | None = None) -> Array:
    """Compute the mean projection error of some rows. It is differentiable in the model and them.

    Args:
        model: a `PCA`.
        X: the rows, with the columns that the model was fitted on. A frame's are matched by name.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        The mean of `model.projection_error(X)`.

    Raises:
        InputError: if `model` is not a `PCA`, or the data do not suit it.

    Example:
        >>> import jaxclassic as jc
        >>> model = jc.pca.from_params([[1, 0]], mean=[1, 1])
        >>> print(jc.pca.loss(model, [[4, 3], [0, 1]]))  # the mean of 4 and 0
        2.0
    """
    settings.fitted(model, PCA)
    return model._mean_cost(PCA._costs, model._read(X, sample_weight))[0]
