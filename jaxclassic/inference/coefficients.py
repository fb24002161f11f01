"""`summary`: from a model and its rows to the table."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import take, under_trace
from jaxclassic._base.status import Status, report_status
from jaxclassic._base.trainable import in_own_precision
from jaxclassic._data import frames, settings
from jaxclassic._data.rows import Rows
from jaxclassic._data.sparse import Sparse, densified
from jaxclassic._linalg.preconditioning import Affine, Conditioning
from jaxclassic.diagnose.dataset import row_codes
from jaxclassic.features import Chain
from jaxclassic.glm import GLM
from jaxclassic.glm.families import Robust, Tweedie
from jaxclassic.glm.uncertainty import NOT_AT_OPTIMUM
from jaxclassic.inference.contrasts import Contrasts, contrasts_of, read_design
from jaxclassic.inference.likelihoods import Likelihood, likelihoods
from jaxclassic.inference.sandwich import Kind, Sandwich, conditioning_of, sandwich_of
from jaxclassic.inference.table import Summary
from jaxclassic.linear import Linear
from jaxclassic.logistic import Logistic

Host = NDArray[np.float64]

_NOTABLE_SHIFT = 0.25  # standard errors, which takes a 95% interval's coverage to 94%
_OVERDISPERSED = 1.5


@in_own_precision
def summary(
    model: Linear | Logistic | GLM | Chain,
    X: Features,
    y: ArrayLike,
    *,
    errors: Literal["classical", "robust"] = "classical",
    groups: ArrayLike | str | None = None,
    offset: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Summary:
    """A table of a fit's coefficients, with standard errors, intervals and p-values.

    Each category of a one-hot column is measured against that column's first, and each class of a
    softmax against the first class. Scaling at the end of a chain is undone, so the coefficients
    are in the columns' own units. The inference is for a fit without a penalty, and
    `logistic.fit` has one unless it is given `l2=0`; the notes say when one matters.

    Args:
        model: a fitted `Linear`, `Logistic` or `GLM`, or a chain that ends in one.
        X, y: the rows that it was fitted to. A chain takes them raw.
        errors: "classical" trusts the model's own account of the noise. "robust" is the HC3
            sandwich, which holds when the noise's size differs between rows.
        groups: a label for each row, or the name of a column of X. The errors are then clustered:
            they hold when the rows of one group are not independent.
        offset: each row's offset, if the fit had one.
        sample_weight: the weights of the fit, which count as repeats.

    Returns:
        A `Summary`, which prints as a table and has a `to_frame`.

    Raises:
        InputError: if the model was not fitted to these rows.

    >>> import jaxclassic as jc
    >>> X, _ = jc.datasets.load_iris()
    >>> jc.summary(jc.linear.fit(X[:, 2:3], X[:, 3]), X[:, 2:3], X[:, 3])
    Linear regression of 150 rows, with classical standard errors
    <BLANKLINE>
          estimate  std. error      t        p     2.5%    97.5%
    bias   -0.3631      0.0398  -9.13  4.7e-16  -0.4417  -0.2845
    x0      0.4158     0.00958  43.39   <1e-16   0.3968   0.4347
    """
    if under_trace(model, X, y):
        raise TracingError("summary makes a table on the host. Call it outside jit and vmap.")
    errors, last = settings.choice("errors", errors, ("classical", "robust")), _last_step(model)
    index, design = frames.index_of(X), read_design(model, X)
    y, weight = (
        frames.align_rows(y, index, "y"),
        frames.align_rows(sample_weight, index, "sample_weight"),
    )
    rows, n_rows = _read(last, design.prepared, y, offset, weight, index)
    weight = np.asarray(rows.weight[:n_rows], float)
    clusters = None if groups is None else _read_groups(groups, X, weight)
    contrasts = contrasts_of(design, X, weight > 0, rows.centred)
    kind: Kind = errors if clusters is None else "clustered"
    parts = [
        _Fit.of(last, each, kind).table(contrasts, clusters)
        for each in likelihoods(last, densified(rows), kind == "classical")
    ]
    described = {"robust": "robust (HC3)"}.get(kind, kind)
    notes = [*_notes_on_model(last, contrasts), *(note for part in parts for note in part.notes)]
    return Summary(
        tuple(name for part in parts for name in part.names),
        *(np.concatenate(column) for column in zip(*(part[1:4] for part in parts), strict=True)),
        f"{_name_of(last)} of {weight.sum():,.10g} rows, with {described} standard errors",
        tuple(dict.fromkeys(notes)), _ratio_name(last),
    )  # fmt: skip


def _last_step(model: Any) -> Any:
    while isinstance(model, Chain):
        model = model.model
    settings.fitted(model, Linear, Logistic, GLM)
    model._require_one_fit()
    return model


def _read(model: Any, X: Any, y: Any, offset: Any, weight: Any, index: Any) -> tuple[Rows, int]:
    if isinstance(model, GLM):
        offset = frames.align_rows(offset, index, "offset") if np.ndim(offset) else offset
        data = model._read_all(X, y, offset, weight)
    elif offset is not None:
        raise InputError(f"A {type(model).__name__} model has no offset.")
    elif isinstance(model, Linear):
        data = model._read_with_targets(X, y, weight)
    else:
        data = model._labels.encode(y, model._read(X, weight))
    centred = model.info is None or model.info.fit_bias
    return dataclasses.replace(jax.device_get(data.rows), centred=centred), data.n_rows


def _read_groups(groups: Any, X: Any, weight: Host) -> Any:
    """A sparse matrix that adds up each group's rows."""
    codes = row_codes(groups, X, weight, "groups")
    if codes.max() < 1:
        raise InputError("groups has one value, and clustered errors need two groups or more.")
    return scipy.sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))


class _Part(NamedTuple):
    names: list[str]
    estimates: Host
    standard_errors: Host
    degrees_of_freedom: Host
    notes: list[str]


@dataclasses.dataclass(frozen=True)
class _Fit:
    """One likelihood's covariance, on the columns that an L1 penalty has kept."""

    likelihood: Likelihood
    kept: NDArray[np.intp]
    sandwich: Sandwich
    flat: Host  # a row for each direction that the data leave open, as a bias and weights
    rank: int
    point: Host  # what the model measures its columns from
    target: Host  # and its scores
    has_l1: bool
    uses_t: bool

    @staticmethod
    def of(model: Any, likelihood: Likelihood, kind: Kind) -> "_Fit":
        info, rows, at = model.info, likelihood.rows, likelihood.at
        l1, l2 = (
            np.asarray(getattr(info, name, None) or 0, working_dtype()) for name in ("l1", "l2")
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
        flat = [_flat_directions(plain)]
        flat += [_flat_directions(take(curved, j)) for j in range(len(curved.resolved))]
        point = np.zeros(model.n_features) if model.origin is None else model.origin.on_host()
        origin, target = getattr(model, "target_origin", None), np.zeros(1)
        if origin is not None:
            names = [
                f"{name}: " for name in origin.names or (f"y{j}" for j in range(len(origin.fine)))
            ]
            target = origin.on_host()[[names.index(likelihood.labels[0]) if len(names) > 1 else 0]]
        rank = len(kept) + rows.centred - len(flat[0])
        uses_t = isinstance(model, Linear) or isinstance(getattr(model, "family", None), Robust)
        return _Fit(likelihood, kept, sandwich, np.concatenate(flat), rank, point.astype(float),
                    target.astype(float), bool(l1 > 0), uses_t)  # fmt: skip

    def table(self, contrasts: Contrasts, clusters: Any) -> _Part:
        likelihood, sandwich, notes = self.likelihood, self.sandwich, []
        labels, at = likelihood.labels, likelihood.at
        m = float(np.sum(likelihood.rows.weight, dtype=float))
        n_params = self.rank * max(len(labels) - 1, 1)
        freedom = m - n_params
        if freedom <= 0 and (likelihood.dispersion or sandwich.meat is not None):
            raise InputError(
                "Standard errors need more rows than parameters, to measure the noise."
            )
        noise = likelihood.dispersion(freedom) if likelihood.dispersion else 1.0
        excess = likelihood.overdispersion(max(freedom, 1)) if likelihood.overdispersion else 1.0
        farthest = 0.5 * np.sqrt(noise * max(excess, 1)) + likelihood.slack
        if (
            not (self.has_l1 and len(labels) > 1)
            and not np.abs(sandwich.gradient).max() <= farthest
        ):
            raise InputError(NOT_AT_OPTIMUM)
        matrix = contrasts.matrix[:, np.append(0, self.kept + 1)]
        estimates = self._reported(
            contrasts.matrix, at._replace(intercept=at.intercept + self.target), self.point
        )
        steps = self._reported(matrix, sandwich.steps, self.point[self.kept])
        variances, df = noise * np.square(steps).sum(0), freedom if self.uses_t else np.inf
        if clusters is not None:
            assert sandwich.meat is not None
            n_groups, sums = (
                clusters.shape[0],
                clusters @ sandwich.meat[: clusters.shape[1]].astype(float),
            )
            correction, df = n_groups / (n_groups - 1) * (m - 1) / freedom, n_groups - 1
            variances = correction * np.square(np.linalg.qr(sums, "r") @ steps).sum(0)
            notes += [f"With only {n_groups} groups, clustered errors are often too small."] * (
                n_groups < 30
            )
        elif sandwich.meat is not None:
            variances = np.maximum((sandwich.meat @ steps * steps).sum(0), 0)
            unseen = (sandwich.unmeasured @ steps * steps).sum(0) > 1e-3 * np.square(steps).sum(0)
            variances[unseen] = np.nan
            notes += [_ONE_ROW] * bool(unseen.any())
        elif excess > _OVERDISPERSED:
            notes.append(_OVERDISPERSION.format(excess))
        # A direction in which no row's score changes must not change the coefficient either.
        flat, size = self._from_zero(self.flat, self.point[self.kept]), abs(matrix)
        changes = np.abs(matrix @ flat.T) > 1e-3 * (size @ self._sizes().T)
        open_ended = np.tile(changes.any(1), max(len(labels) - 1, 1))
        removed = self.has_l1 & (estimates == 0)
        errors = np.where(open_ended | removed, np.nan, np.sqrt(variances))
        shifts = np.abs(sandwich.pull @ steps) / np.where(errors > 0, errors, np.inf)
        names = [
            f"{label}{name}" for label in labels[len(labels) > 1 :] for name in contrasts.names
        ]
        if open_ended.any():
            notes.append(
                _UNIDENTIFIED.format(
                    _listed([n for n, o in zip(names, open_ended, strict=True) if o])
                )
            )
        if shifts.max() > _NOTABLE_SHIFT and not self.has_l1:
            notes.append(_SHRUNK.format(names[shifts.argmax()], shifts.max()))
        return _Part(
            names,
            np.where(open_ended, np.nan, estimates),
            errors,
            np.full(len(names), float(df)),
            notes,
        )

    def _reported(self, matrix: Any, params: Affine, point: Host) -> Host:
        """The table's coefficients along the last axis, for parameters with any leading ones."""
        table = np.concatenate([params.intercept[..., None], params.weights], -1, dtype=float)
        table = self._from_zero(table, point)
        table = table[..., 1:, :] - table[..., :1, :] if table.shape[-2] > 1 else table
        return (matrix @ table.reshape(-1, table.shape[-1]).T).T.reshape(*table.shape[:-2], -1)

    def _sizes(self) -> Host:
        """Of the terms in `flat` from zero, which its rounding is a share of."""
        return self._from_zero(np.abs(self.flat), -np.abs(self.point[self.kept]))

    @staticmethod
    def _from_zero(table: Host, point: Host) -> Host:
        return np.concatenate(
            [table[..., :1] - table[..., 1:] @ point[:, None], table[..., 1:]], -1
        )


def _on_columns(rows: Rows, kept: NDArray[np.intp]) -> Rows:
    X = rows.X
    if isinstance(X, np.ndarray):
        return dataclasses.replace(rows, X=X[:, kept])
    sparse: Sparse = X.sparse
    return densified(dataclasses.replace(rows, X=sparse.on_columns(kept)))


def _flat_directions(found: Conditioning) -> Host:
    stats, left_out = found.stats, np.flatnonzero(found.left_out)
    relations = (found.relations / stats.unit[:, None]).astype(float)[:, found.relations.any(0)]
    weights = np.concatenate([relations.T, left_out[:, None] == np.arange(len(stats.unit))[None]])
    bias = -weights @ stats.mean
    real = np.abs(bias) > 1e-4 * (np.abs(weights) @ (np.abs(stats.mean) + stats.unit))
    return np.column_stack([np.where(real, bias, 0), weights])


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8:,} more" * (len(names) > 8)


def _name_of(model: Any) -> str:
    if isinstance(model, GLM):
        return f"A fit by {model.family!r}".replace("()", "")
    return f"{type(model).__name__} regression"


def _ratio_name(model: Any) -> str | None:
    family = getattr(model, "family", None)
    if isinstance(model, Logistic) or getattr(family, "link", None) == "logit":
        return "odds ratio"
    return (
        "ratio" if isinstance(family, Tweedie) or getattr(family, "link", None) == "log" else None
    )


def _notes_on_model(model: Any, contrasts: Contrasts) -> list[str]:
    notes, info = [], model.info
    if contrasts.references:
        notes.append(f"The categories are measured against {_listed(contrasts.references)}.")
    if isinstance(model, Logistic) and (len(model.classes) == 2 or model.multiclass == "softmax"):
        first, *others = model.classes.tolist()
        notes.append(
            f"The odds are of {others[0] if len(others) == 1 else 'each class'} against {first}."
        )
    if info is None:
        return notes
    if info.l1 is not None and info.l1 > 0:
        notes.append(_SELECTED)
    if info.class_totals is not None:
        notes.append(_CLASS_WEIGHTS)
    if not info.converged:
        notes.append(f"The fit ended as {info.status.name}, so the inference is doubtful.")
    return notes


_ONE_ROW = (
    "A coefficient that rests on one row has no robust error, since that row has no residual."
)
_OVERDISPERSION = (
    "The counts vary {:.1f} times as much as Poisson counts would, so these errors are too small. "
    "Use errors='robust'."
)
_UNIDENTIFIED = (
    "The data do not identify {}: their columns are constant, or depend on each other. Drop some."
)
_SHRUNK = (
    "The l2 penalty makes this inference doubtful: it moves {} by about {:.2g} standard errors. "
    "Fit with l2=0 for intervals and p-values that hold."
)
_SELECTED = (
    "The l1 penalty makes this inference doubtful: it shrinks the estimates, and chose their "
    "columns on these same rows. Fit those columns on other rows, with no penalty."
)
_CLASS_WEIGHTS = (
    "The fit's class_weight counts as repeated rows, which makes this inference doubtful."
)
