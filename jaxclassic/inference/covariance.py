"""One fit's covariance, as that of the coefficients in its table. This part is in float64."""

import dataclasses

import jax
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import take
from jaxclassic._base.status import Status, report_status
from jaxclassic._data.rows import Rows
from jaxclassic._data.sparse import Sparse, densified
from jaxclassic._linalg.preconditioning import Conditioning
from jaxclassic.glm.families import Robust
from jaxclassic.glm.uncertainty import NOT_AT_OPTIMUM
from jaxclassic.inference.contrasts import Contrasts
from jaxclassic.inference.likelihoods import Floats, Likelihood, Regression
from jaxclassic.inference.sandwich import Kind, Sandwich, conditioning_of, sandwich_of
from jaxclassic.linear import Linear

# A dispersion below the first takes under 2 points off a 95% interval's coverage. One above the
# second takes 6 or more, which is too many to put down to chance even with few rows.
_OVERDISPERSED = 1.1, 1.5


@dataclasses.dataclass(frozen=True)
class Covariance:
    """The covariance of the bias, and of the weights that an L1 penalty has kept."""

    likelihood: Likelihood
    kept: NDArray[np.intp]
    sandwich: Sandwich
    null_space: Floats  # a row for each direction that is not identified, as bias and weights
    residual_df: float  # the rows, less the parameters that they identify
    point: Floats  # what the model measures its columns from
    has_l1: bool
    uses_t: bool

    @staticmethod
    def of(model: Regression, likelihood: Likelihood, kind: Kind) -> "Covariance":
        """The covariance at the fit. It refuses rows that the model was not fitted to."""
        rows, at = likelihood.rows, likelihood.at
        l1, l2 = (
            working_dtype().type(getattr(model.info, name, None) or 0) for name in ("l1", "l2")
        )
        kept = np.flatnonzero((at.weights != 0).any(0) | (l1 == 0))
        if len(kept) < rows.n_features:
            kept = kept if len(kept) else np.arange(1)
            rows, at = _on_columns(rows, kept), at._replace(weights=at.weights[:, kept])
        cells = rows.size * at.weights.size * (kind == "clustered") + 12 * at.weights.size**2
        remedy = "Use fewer features, or an l1 penalty that keeps fewer."
        hardware.require_memory(12 * cells, f"A summary of {at.weights.size:,} weights", remedy)
        sandwich, curved = jax.device_get(
            sandwich_of(rows, likelihood.make_problem, at, l1, l2, kind)
        )
        if not sandwich.resolved:
            report_status(Status.ILL_CONDITIONED, 0)
        plain = jax.device_get(conditioning_of(dataclasses.replace(rows, y=None)))
        each = (plain, *(take(curved, j) for j in range(len(curved.resolved))))
        null_space = [_null_directions(found) for found in each]
        n_params = (len(kept) + rows.centred - len(null_space[0])) * max(len(at.intercept) - 1, 1)
        residual_df = float(np.sum(rows.weight, dtype=float)) - n_params
        if residual_df <= 0 and (likelihood.squares is not None or kind != "classical"):
            raise InputError(
                "Standard errors need more rows than parameters, to measure the noise."
            )
        point = np.zeros(model.n_features) if model.origin is None else model.origin.on_host()
        uses_t = isinstance(model, Linear) or isinstance(getattr(model, "family", None), Robust)
        found = Covariance(
            likelihood, kept, sandwich, np.concatenate(null_space), residual_df,
            point.astype(float), bool(l1 > 0), uses_t,
        )  # fmt: skip
        # A softmax's columns are kept for every class, though some of their weights are held at 0.
        testable = not (found.has_l1 and len(at.intercept) > 1)
        farthest = 0.5 * np.sqrt(max(found.dispersion, found.noise)) + likelihood.tolerance
        if testable and not np.abs(sandwich.gradient).max() <= farthest:
            raise InputError(NOT_AT_OPTIMUM)
        return found

    @property
    def dispersion(self) -> float:
        """The noise's variance as the residuals show it."""
        squares = self.likelihood.squares
        return self.noise if squares is None else squares / max(self.residual_df, 1e-30)

    @property
    def noise(self) -> float:
        """The noise's variance as the model has it."""
        known = self.likelihood.noise
        return self.dispersion if known is None else known

    @property
    def overdispersed(self) -> bool:
        """Whether counts vary more than a Poisson's would, by over three standard errors."""
        chance = 3 * np.sqrt(2 / max(self.residual_df, 1))
        return self.dispersion > np.clip(1 + chance, *_OVERDISPERSED) * self.noise

    def estimates(self, contrasts: Contrasts) -> Floats:
        at = self.likelihood.at
        return _reported(
            contrasts.matrix, at.intercept + self.likelihood.zero, at.weights, self.point
        )

    def variances(self, contrasts: Contrasts, clusters: scipy.sparse.csr_array | None) -> Floats:
        """NaN for a coefficient that rests on a row whose noise cannot be seen."""
        steps, (meat, exact_fits) = self._steps(contrasts), self.sandwich[3:5]
        if meat is None:
            return self.noise * np.square(steps).sum(0)
        if clusters is not None:
            n_groups, m = clusters.shape[0], np.sum(self.likelihood.rows.weight, dtype=float)
            sums = np.linalg.qr(clusters @ np.asarray(meat[: clusters.shape[1]], float), "r")
            return (
                n_groups
                / (n_groups - 1)
                * (m - 1)
                / self.residual_df
                * np.square(sums @ steps).sum(0)
            )
        unseen = (np.asarray(exact_fits) @ steps * steps).sum(0) > 1e-3 * np.square(steps).sum(0)
        return np.where(unseen, np.nan, np.maximum((meat @ steps * steps).sum(0), 0))

    def unidentified(self, contrasts: Contrasts) -> NDArray[np.bool_]:
        """Whether each coefficient changes along a direction in which no row's score does."""
        matrix, point = self._matrix(contrasts), self.point[self.kept]
        changes = np.abs(matrix @ _from_zero(self.null_space, point).T)
        sizes = abs(matrix) @ _from_zero(np.abs(self.null_space), -np.abs(point)).T
        return np.tile((changes > 1e-3 * sizes).any(1), max(len(self.likelihood.labels) - 1, 1))

    def shifts(self, contrasts: Contrasts) -> Floats:
        """About how far each coefficient would move without the penalties."""
        return np.asarray(self.sandwich.penalty_gradient) @ self._steps(contrasts)

    def _steps(self, contrasts: Contrasts) -> Floats:
        weights, intercept = self.sandwich.steps
        return _reported(self._matrix(contrasts), intercept, weights, self.point[self.kept])

    def _matrix(self, contrasts: Contrasts) -> scipy.sparse.csr_array:
        return contrasts.matrix[:, np.append(0, self.kept + 1)]


def _reported(
    matrix: scipy.sparse.csr_array,
    intercept: jax.Array | Floats,
    weights: jax.Array | Floats,
    point: Floats,
) -> Floats:
    """The table's coefficients along the last axis, for parameters with any leading ones."""
    table = _from_zero(np.concatenate([intercept[..., None], weights], -1, dtype=float), point)
    table = table[..., 1:, :] - table[..., :1, :] if table.shape[-2] > 1 else table
    return (matrix @ table.reshape(-1, table.shape[-1]).T).T.reshape(*table.shape[:-2], -1)


def _from_zero(table: Floats, point: Floats) -> Floats:
    return np.concatenate([table[..., :1] - table[..., 1:] @ point[:, None], table[..., 1:]], -1)


def _on_columns(rows: Rows, kept: NDArray[np.intp]) -> Rows:
    X = rows.X
    if isinstance(X, np.ndarray):
        return dataclasses.replace(rows, X=X[:, kept])
    sparse: Sparse = X.sparse
    return densified(dataclasses.replace(rows, X=sparse.on_columns(kept)))


def _null_directions(found: Conditioning) -> Floats:
    stats, left_out = found.stats, np.flatnonzero(found.left_out)
    relations = (found.relations / stats.unit[:, None]).astype(float)[:, found.relations.any(0)]
    weights = np.concatenate([relations.T, left_out[:, None] == np.arange(len(stats.unit))[None]])
    bias = -weights @ stats.mean
    real = np.abs(bias) > 1e-4 * (np.abs(weights) @ (np.abs(stats.mean) + stats.unit))
    return np.column_stack([np.where(real, bias, 0), weights])
