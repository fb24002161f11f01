"""The fitted projection, and its objective."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._base.trainable import hold, in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.frames import by_names, names_across
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec.model import Model
from jaxclassic._linalg.distances import root
from jaxclassic._linalg.principal import left_out


@stored_as("PCA")
@pytree
class PCA(Model):
    """Components of `(x - mean) / scale`. Each one's largest entry is positive."""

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

    def transform(self, X: Features) -> Any:
        """Each row along each component. Whitened, one with no variance gives 0."""
        return self._per_row(PCA._projected, X)

    def inverse_transform(self, Z: Any) -> Any:
        """The approximate rows, in the original units."""
        return self._back(PCA._recovered, Z, len(self.components))

    def projection_error(self, X: Features) -> Any:
        """Each row's squared distance from its approximation, in the scaled units."""
        return self._per_row(PCA._errors, X)

    def _summary(self) -> dict[str, Any]:
        return {"k": len(self.components), "variance_kept": self.variance_ratio.sum()}

    def _scaled(self, X: Array) -> Array:
        return (X - self.centre[None]) / self.scale[None]

    def _projected(self, X: Array) -> Array:
        # Scaling the components in place of the rows saves a copy of them.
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
            kept = jnp.square(scaled @ self.components.T).sum(1)
            return jnp.maximum(scaled.squared_lengths() - kept, 0)
        return jnp.square(left_out(scaled, self.components)).sum(1)

    def _width_on(self, rows: Rows) -> int:
        return len(self.components) if isinstance(rows.X, Sparse) else self._width()

    def _reads_sparse(self) -> bool:
        return True

    def _costs(self, block: Block) -> Array:
        return self._errors(block.X)

    @staticmethod
    def from_params(
        components: Any,
        mean: Any = 0.0,
        *,
        scale: Any = 1.0,
        variances: Any = None,
        whiten: bool = False,
    ) -> "PCA":
        """A projection on orthonormal `components`, k by d. Whitening needs their `variances`."""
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
    """The mean projection error."""
    settings.fitted(model, PCA)
    return model._mean_cost(PCA._costs, model._read(X, sample_weight))[0]
