"""PCA of all the rows so far, from their running covariance."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic import pca
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.pytree import pytree, static, stored_as
from jaxclassic._data import settings
from jaxclassic.online import wide
from jaxclassic.online.batch import read_features
from jaxclassic.online.running import MomentLearner, Moments
from jaxclassic.online.state import read_forgetting, require_kind


@stored_as("PCALearner")
@pytree
class PCALearner(MomentLearner):
    k: int = static()
    standardize: bool = static()
    whiten: bool = static()

    @property
    def model(self) -> pca.PCA:
        """Each use decomposes the covariance, so keep the result."""
        return self._decomposed(_model, 2, self.k, self.standardize)


def init(
    features: Any,
    k: int | None = None,
    *,
    standardize: bool = False,
    whiten: bool = False,
    forgetting: settings.Scalar = 0.0,
) -> PCALearner:
    """A learner whose model is `pca.fit` of the rows so far, however they were batched.

    Args:
        features: their number, their names, or some rows to take those from.
        forgetting: the share of its weight that a row loses as each later one arrives. The
            model then rests on about the last `1 / forgetting` rows.
    """
    d, columns = read_features(features)
    if k is not None and settings.count("k", k) > d:
        raise InputError(f"k is {k}, but there are only {d} features.")
    if np.ndim(standardize) or standardize not in (False, True):
        raise InputError(f"standardize must be True or False, not {standardize!r}.")
    return PCALearner(
        Moments.empty(d, full=True),
        read_forgetting(forgetting),
        int(k or d),
        standardize,
        whiten,
        columns=columns,
    )


def update(state: PCALearner, X: Features, *, sample_weight: ArrayLike | None = None) -> PCALearner:
    """Merge in some rows, or one example."""
    require_kind(state, PCALearner)
    return state.after(X, sample_weight)


@compiled()
def _model(state: PCALearner) -> pca.PCA:
    model = pca.fit(
        state.moments.stand_ins(), state.k, standardize=state.standardize, whiten=state.whiten
    )
    origin = wide.as_origin(state.moments.mean)
    return dataclasses.replace(model, centre=0 * model.centre, origin=origin, columns=state.columns)
