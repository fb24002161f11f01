"""PCA of all the rows so far, from their running covariance."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic import pca
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import pytree, static, stored_as
from jaxclassic._data import settings
from jaxclassic.online import two_float
from jaxclassic.online.batch import Examples, FeatureSpec, read_features
from jaxclassic.online.running import MomentLearner, Moments
from jaxclassic.online.state import read_forgetting, require_kind


@stored_as("PCALearner")
@pytree
class PCALearner(MomentLearner):
    """The state that `init` and `update` give: the running mean and covariance.

    Attributes:
        columns: the names of the features, or None if they have none.
        k: the number of components that the model keeps.
    """

    k: int = static()
    standardize: bool = static()
    whiten: bool = static()

    @property
    def model(self) -> pca.PCA:
        """The `PCA` so far. Each use decomposes the covariance, so keep the result."""
        return self._decomposed(lambda state: (_model(state), True), 2, self.k, self.standardize)


def init(
    features: FeatureSpec,
    k: int | None = None,
    *,
    standardize: bool = False,
    whiten: bool = False,
    forgetting: settings.Scalar = 0.0,
) -> PCALearner:
    """Start a learner whose model is `pca.fit` of the rows so far, however they were batched.

    Args:
        features: the number of columns, a list of their names, or some rows to take those from.
        k: the number of components to keep. By default it keeps all.
        standardize: whether to divide each column by its standard deviation first.
        whiten: whether `transform` gives each component a variance of 1.
        forgetting: the share of its weight that a row loses as each later one arrives, up to 0.5.
            The model then rests on about the last `1 / forgetting` rows.

    Returns:
        A state for `update`. Its `model` is a `PCA`, once it has seen two rows.

    Raises:
        InputError: if k is more than the features, or a setting is out of range.
        SizeError: if the covariance would not fit in memory.

    Example:
        >>> import jaxclassic as jc
        >>> jc.online.pca.init(4, k=2, forgetting=0.001)
        PCALearner(n_seen=0)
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


def update(state: PCALearner, X: Examples, *, sample_weight: ArrayLike | None = None) -> PCALearner:
    """Merge some rows into the running mean and covariance.

    Args:
        state: the result of `init`, or of the last `update`.
        X: a batch of rows, or one example as a vector or as a dict by column name.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        The next state. The old one is unchanged.

    Raises:
        InputError: if the batch has a missing value or the wrong columns. Under a trace, a batch
            with bad values is skipped, and `jc.check` raises later.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> state = jc.online.pca.init(4, k=2)
        >>> for batch in np.split(X, 5):
        ...     state = jc.online.pca.update(state, batch)
        >>> state.model.transform(X).shape
        (150, 2)
    """
    require_kind(state, PCALearner)
    return state.after(X, sample_weight)


@compiled()
def _model(state: PCALearner) -> pca.PCA:
    model = pca.fit(
        state.moments.sigma_points(), state.k, standardize=state.standardize, whiten=state.whiten
    )
    origin = two_float.as_origin(state.moments.mean)
    return dataclasses.replace(model, centre=0 * model.centre, origin=origin, columns=state.columns)
