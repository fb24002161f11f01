"""`summary`: from a model and its rows to the table."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import under_trace
from jaxclassic._base.trainable import in_own_precision
from jaxclassic._data import frames, settings
from jaxclassic._data.rows import Rows
from jaxclassic._data.sparse import densified
from jaxclassic.diagnose.dataset import row_codes
from jaxclassic.features import Chain
from jaxclassic.features.chaining import last_step
from jaxclassic.glm import GLM
from jaxclassic.inference import notes
from jaxclassic.inference.contrasts import Contrasts, contrasts_of, read_design
from jaxclassic.inference.covariance import Covariance
from jaxclassic.inference.likelihoods import Floats, Regression, likelihoods
from jaxclassic.inference.sandwich import Kind
from jaxclassic.inference.table import Summary
from jaxclassic.linear import Linear
from jaxclassic.logistic import Logistic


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
    """Tabulate a fit's coefficients, with standard errors, intervals and p-values.

    Each category of a one-hot column is measured against that column's first, and each class of a
    softmax against the first class. Scaling at the end of a chain is undone, so the coefficients
    are in the columns' own units. The inference is for a fit without a penalty, and `logistic.fit`
    has one unless it is given `l2=0`; the notes say when one matters.

    Args:
        model: a fitted `Linear`, `Logistic` or `GLM`, or a chain that ends in one.
        X: the rows that it was fitted to. A chain takes them raw.
        y: their targets.
        errors: "classical" trusts the model's own account of the noise. "robust" is the HC3
            sandwich, which holds when the noise's size differs between rows. The table says so if
            counts vary more than a Poisson fit assumes.
        groups: a label for each row, or the name of a column of X. The errors are then clustered:
            they hold when the rows of one group are not independent.
        offset: each row's offset, if the fit had one.
        sample_weight: the weights of the fit, which count as repeats.

    Returns:
        A `Summary`, which prints as a table and has a `to_frame`.

    Raises:
        InputError: if the model is of another kind or was not fitted to these rows, or there are
            too few rows or groups to measure the noise.
        SizeError: if the covariance would not fit in memory.
        TracingError: if it is called under `jit`, `vmap` or `grad`.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> jc.summary(jc.linear.fit(X[:, 2:3], X[:, 3]), X[:, 2:3], X[:, 3])
        Linear regression of 150 rows, with classical standard errors
        <BLANKLINE>
              estimate  std. error      t        p     2.5%    97.5%
        bias   -0.3631      0.0398  -9.13  4.7e-16  -0.4416  -0.2845
        x0      0.4158     0.00958  43.39   <1e-16   0.3968   0.4347
    """
    if under_trace(model, X, y):
        raise TracingError("summary makes a table on the host. Call it outside jit and vmap.")
    settings.choice("errors", errors, ("classical", "robust"))
    settings.fitted(last := last_step(model), Linear, Logistic, GLM)
    last._require_one_fit()
    index, design = frames.index_of(X), read_design(model, X)
    y = frames.align_rows(y, index, "y")
    weight = frames.align_rows(sample_weight, index, "sample_weight")
    rows, n_rows = _read(last, design.prepared, y, offset, weight, index)
    weight = np.asarray(rows.weight[:n_rows], float)
    clusters = None if groups is None else _read_groups(groups, X, weight)
    contrasts = contrasts_of(design, X, weight > 0, rows.centred)
    kind: Kind = errors if clusters is None else "clustered"
    each = likelihoods(last, densified(rows), kind == "classical")
    fits = [Covariance.of(last, likelihood, kind) for likelihood in each]
    parts = [_part(fit, contrasts, clusters) for fit in fits]
    estimates, found, df = (np.concatenate([part[j] for part in parts]) for j in (1, 2, 3))
    remarks = [*notes.on_model(last, contrasts), *notes.on_weights(weight)]
    remarks += [note for part in parts for note in part.notes]
    return Summary(
        tuple(name for part in parts for name in part.names), estimates, found, df,
        notes.title(last, weight.sum(), kind), tuple(dict.fromkeys(remarks)),
        notes.ratio_name(last), tuple(label for part in parts for label in part.labels),
    )  # fmt: skip


class _Part(NamedTuple):
    """The table's rows for one likelihood."""

    names: list[str]
    estimates: Floats
    standard_errors: Floats
    degrees_of_freedom: Floats
    notes: list[str]
    labels: list[str]


def _part(fit: Covariance, contrasts: Contrasts, clusters: scipy.sparse.csr_array | None) -> _Part:
    outputs, estimates = fit.likelihood.labels, fit.estimates(contrasts)
    names, labels = (
        [output + name for output in outputs[len(outputs) > 1 :] for name in own]
        for own in (contrasts.names, contrasts.labels)
    )
    variances, unidentified = fit.variances(contrasts, clusters), fit.unidentified(contrasts)
    errors = np.where(unidentified | (fit.has_l1 & (estimates == 0)), np.nan, np.sqrt(variances))
    shifts = np.abs(fit.shifts(contrasts)) / np.where(errors > 0, errors, np.inf)
    remarks = [
        *notes.on_noise(fit, variances, clusters),
        *notes.on_coefficients(labels, unidentified, shifts * (not fit.has_l1)),
    ]
    df = fit.residual_df if fit.uses_t else np.inf
    each = np.full(len(names), df if clusters is None else clusters.shape[0] - 1.0)
    return _Part(names, np.where(unidentified, np.nan, estimates), errors, each, remarks, labels)


def _read(
    model: Regression,
    X: Features,
    y: ArrayLike,
    offset: ArrayLike | None,
    weight: ArrayLike | None,
    index: frames.Index,
) -> tuple[Rows, int]:
    if isinstance(model, GLM):
        data = model._read_all(X, y, frames.align_rows(offset, index, "offset"), weight)
    elif offset is not None:
        raise InputError(f"A {type(model).__name__} model has no offset.")
    elif isinstance(model, Linear):
        data = model._read_with_targets(X, y, weight)
    else:
        data = model._labels.encode(y, model._read(X, weight))
    centred = model.info is None or model.info.fit_bias
    return dataclasses.replace(jax.device_get(data.rows), centred=centred), data.n_rows


def _read_groups(groups: ArrayLike | str, X: Features, weight: Floats) -> scipy.sparse.csr_array:
    """A sparse matrix that adds up each group's rows."""
    codes = row_codes(groups, X, weight, "groups")
    if codes.max() < 1:
        raise InputError("groups has one value, and clustered errors need two groups or more.")
    return scipy.sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
