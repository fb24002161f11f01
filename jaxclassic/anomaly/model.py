"""The fitted Gaussian detector."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import full_precision
from jaxclassic._base.pytree import is_traced, pytree, stored_as
from jaxclassic._base.trainable import hold, in_own_precision
from jaxclassic._data import settings
from jaxclassic._data.frames import align_columns, by_names, names_across
from jaxclassic.anomaly.base import BaseDetector
from jaxclassic.anomaly.density import Density


@stored_as("Detector")
@pytree
class Detector(BaseDetector):
    """A Gaussian density, or a mixture, with a threshold. `fit` and `from_params` make one.

    Attributes:
        log_epsilon: the log density under which a row is an anomaly, a scalar.
        info: how the fit ended, or None for given parameters.
        columns: the names of the training columns, or None if they had none.
    """

    density: Density
    spreads: Float[Array, "c d *d"]  # the standardised covariances, or their diagonals
    ties: Float[Array, "d d"] | None  # a column for each exact relation, then zeros

    _constants = ("density.centre", "density.scale", "density.constant")
    _records = ("spreads", "ties")

    @property
    @in_own_precision
    def mean(self) -> Array:
        """The mean, of shape (d,), or (components, d) for a mixture."""
        density = self.density
        means = self._absolute(
            density.means * density.scale[..., None, :] + density.centre[..., None, :]
        )
        return means[..., 0, :] if means.shape[-2] == 1 else means

    @property
    @in_own_precision
    def covariance(self) -> Array:
        """The covariance after shrinkage, of shape (d, d), or (components, d, d) for a mixture."""
        scale, spreads = (
            (self.density.scale * (1 - self.density.constant))[..., None, :],
            self.spreads,
        )
        if self.ties is None:
            spreads = jnp.vectorize(jnp.diag, signature="(d)->(d,d)")(spreads)
        table = spreads * scale[..., None] * scale[..., None, :]
        return table[..., 0, :, :] if table.shape[-3] == 1 else table

    @property
    def relations(self) -> list[tuple[str | int, ...]]:
        """The columns in each exact relation of the training rows; a constant column is alone."""
        names = self.columns or range(self.n_features)
        groups = [[j] for j in np.flatnonzero(self.density.constant)]
        if self.ties is not None:
            groups += [
                list(np.flatnonzero(np.abs(tie) > 0.01))
                for tie in np.asarray(self.ties).T
                if tie.any()
            ]
        return [tuple(names[j] for j in group) for group in sorted(groups)]

    @property
    def n_features(self) -> int:
        """The number of columns that the detector reads."""
        return self.density.centre.shape[-1]

    def _width(self) -> int:
        return 2 * self.density.means.size

    def _summary(self) -> dict[str, object]:
        relations = self.relations
        named = (
            {"relations": relations if len(relations) <= 5 else len(relations)} if relations else {}
        )
        return {"log_epsilon": self.log_epsilon, **named, **super()._summary()}

    def _log_density(self, X: Array) -> Array:
        return self.density.log_density(X)

    def _contributions(self, X: Array) -> Array:
        return self.density.contributions(X)

    @staticmethod
    @full_precision
    def from_params(
        mean: ArrayLike, covariance: ArrayLike, *, false_alarm_rate: settings.Scalar = 0.001
    ) -> "Detector":
        """Build a Gaussian detector from a known mean and covariance.

        Args:
            mean: the mean of each of the d features. A Series gives the detector its column names.
            covariance: a d by d matrix, or d variances for independent features.
            false_alarm_rate: the share of this Gaussian's own rows that the threshold flags.

        Returns:
            A `Detector`.

        Raises:
            InputError: if the shapes disagree, or the covariance is not symmetric and positive
                definite.

        Example:
            >>> import jaxclassic as jc
            >>> detector = jc.anomaly.from_params([0.0], [1.0], false_alarm_rate=0.05)
            >>> detector.predict([[1.9], [2.0]]).tolist()
            [False, True]
        """
        columns = names_across(mean) or names_across(covariance)
        covariance = by_names(
            align_columns(covariance, columns, "covariance"), columns, "covariance"
        )
        table, d = settings.parameter("covariance", covariance, np.float64), np.size(mean)
        xp: ModuleType = jnp if is_traced(table) else np
        variances = xp.diag(table) if table.ndim == 2 else table
        if table.shape not in ((d,), (d, d)) or (xp is np and not (variances > 0).all()):
            raise InputError(f"covariance must be {d} by {d}, or {d} variances, and positive.")
        scale, (origin, centre) = xp.sqrt(variances), settings.point("mean", mean, d)
        spread = whitening = xp.ones(d)
        if table.ndim == 2:
            spread = table / xp.outer(scale, scale)
            if xp is np and (
                np.linalg.eigvalsh(spread)[0] <= 0 or not np.allclose(spread, spread.T)
            ):
                raise InputError("covariance must be symmetric and positive definite.")
            whitening = xp.linalg.inv(xp.linalg.cholesky(spread))
        height = xp.log(
            (xp.diag(whitening) if table.ndim == 2 else whitening) / (scale * (2 * np.pi) ** 0.5)
        ).sum()
        rate = float(settings.number("false_alarm_rate", false_alarm_rate, high=1, strict=True))
        parts = (centre, scale, 0 * scale, 0 * scale[None], whitening[None], height[None])
        ties = 0 * spread if table.ndim == 2 else None
        fields = (Density(*parts), spread[None], ties, height - scipy.special.chdtri(d, rate) / 2)
        fields = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), fields)
        return hold(Detector(*fields[:3], log_epsilon=fields[3], origin=origin, columns=columns))


from_params = Detector.from_params
