"""Logistic and softmax regression, an example or a batch at a time."""

import jax.numpy as jnp
import optax
from numpy.typing import ArrayLike

from jaxclassic._backend.stages import compiled
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data import settings
from jaxclassic.logistic import Logistic
from jaxclassic.online import two_float
from jaxclassic.online.batch import Examples, FeatureSpec, read_features
from jaxclassic.online.descent import Classes, Descent, read_classes, zero_layer
from jaxclassic.online.state import require_kind


@stored_as("LogisticLearner")
@pytree
class LogisticLearner(Descent):
    """The state that `init` and `update` give.

    Attributes:
        cost: the cost of the last batch, measured before learning from it.
    """

    @property
    def model(self) -> Logistic:
        """The `Logistic` model so far, in the columns' own units."""
        return self._for_each_element(_model)


def init(
    features: FeatureSpec,
    classes: Classes = 2,
    *,
    l2: settings.Scalar = 0.0,
    optimizer: settings.Optimizer = optax.adam,
    learning_rate: settings.Rate | None = None,
) -> LogisticLearner:
    """Start a logistic or softmax regression that has seen no rows.

    Columns are standardised as they arrive, as in `online.linear`.

    Args:
        features: the number of columns, a list of their names, or some rows to take those from.
        classes: every label that will be seen, or their number if they are 0, 1, ...
        l2: the penalty of the batch fit, on all the rows seen so far.
        optimizer: a function from the rate to an optax optimiser, such as `optax.sgd`.
        learning_rate: a number or a schedule. By default it starts high and levels off, so that the
            model follows a change within a few hundred updates. `optimize.decaying_rate` settles
            for good. Any optimiser but Adam needs one.

    Returns:
        A state for `update`. Its `model` is a `Logistic`.

    Raises:
        InputError: if there are under two classes, a setting is out of range, or the optimiser
            needs a learning rate.

    Example:
        >>> import jaxclassic as jc
        >>> jc.online.logistic.init(["price"], ["left", "bought"])
        LogisticLearner(n_seen=0)
    """
    (d, columns), (labels, outputs) = read_features(features), read_classes(classes)
    return LogisticLearner._start(
        zero_layer(d, outputs), labels, columns, l2, optimizer, learning_rate
    )


def update(
    state: LogisticLearner, X: Examples, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> LogisticLearner:
    """Take a gradient step, or several for a large batch, on the log loss of some rows.

    Args:
        state: the result of `init`, or of the last `update`.
        X: a batch of rows, or one example as a vector or as a dict by column name.
        y: their labels.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        The next state. The old one is unchanged. Its `cost` is that of these rows just before the
        step.

    Raises:
        InputError: if the batch has a missing value or the wrong columns, or a label is unknown.
            Under a trace, a batch with bad values is skipped, and `jc.check` raises later.
        DivergenceError: if the learning rate is too large.

    Example:
        >>> import jaxclassic as jc
        >>> state = jc.online.logistic.init(["price"], ["left", "bought"])
        >>> for price, outcome in [(10, "bought"), (30, "left")] * 20:
        ...     state = jc.online.logistic.update(state, {"price": price}, outcome)
        >>> state.model.predict([[12], [28]]).tolist()
        ['bought', 'left']
    """
    require_kind(state, LogisticLearner)
    return state.after(X, y, sample_weight)


@compiled()
def _model(state: LogisticLearner) -> Logistic:
    weights, intercept = state._affine(jnp.ones(1))
    origin, threshold = two_float.as_origin(state.inputs.mean), jnp.asarray(0.5, float)
    return Logistic(
        weights, intercept, threshold, origin=origin, labels=state.labels, columns=state.columns
    )
