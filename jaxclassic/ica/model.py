"""The fitted unmixing, and its objective."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import full_precision
from jaxclassic._base.pytree import is_traced, pytree, static, stored_as
from jaxclassic._base.status import poison
from jaxclassic._base.trainable import hold, in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.rows import Block, Rows
from jaxclassic._exec.model import Model
from jaxclassic.ica.contrasts import CONTRASTS, gaussian_level


@stored_as("ICA")
@pytree
class ICA(Model):
    """Sources of variance 1, the loudest first. Each one's largest mixing entry is positive."""

    mixing: Float[Array, "d k"]
    unmixing: Float[Array, "k d"]
    centre: Float[Array, " d"]  # the mean, from the origin
    contrast: str = static(default="smooth_abs")

    _records = ("mixing",)

    @property
    @in_own_precision
    def mean(self) -> Float[Array, " d"]:
        return self._absolute_point(self.centre)

    @property
    def n_features(self) -> int:
        return self.unmixing.shape[-1]

    def transform(self, X: Features) -> Any:
        """The sources."""
        return self._per_row(ICA._sources, X)

    def inverse_transform(self, S: Any) -> Any:
        """Their mixtures."""
        return self._back(ICA._mixtures, S, len(self.unmixing))

    def _summary(self) -> dict[str, Any]:
        return {"k": len(self.unmixing)}

    def _sources(self, X: Array) -> Array:
        return (X - self.centre[None]) @ self.unmixing.T

    def _mixtures(self, S: Array) -> Array:
        return self._absolute(S @ self.mixing.T + self.centre[None])

    @staticmethod
    def from_params(mixing: Any, mean: Any = 0.0) -> "ICA":
        """A model with a given `mixing`, features by sources."""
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
    """Minus the sources' summed negentropy, as the contrast approximates it."""
    settings.fitted(model, ICA)
    return _loss(model._bare(), model._read(X, sample_weight).rows)


@compiled()
def _loss(model: ICA, rows: Rows) -> Array:
    def of_block(block: Block) -> Array:
        return (block.weight[:, None] * CONTRASTS[model.contrast](model._sources(block.X))).sum(0)

    levels = rows.sum(of_block) / rows.total_weight()
    return poison(-jnp.square(levels - gaussian_level(model.contrast)).sum(), rows.fault > 0)
