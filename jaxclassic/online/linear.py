"""Linear regression, an example or a batch at a time."""

import optax
from numpy.typing import ArrayLike

from jaxclassic._backend.stages import compiled
from jaxclassic._base.pytree import pytree, stored_as
from jaxclassic._data import settings
from jaxclassic.linear import Linear
from jaxclassic.online import two_float
from jaxclassic.online.batch import Examples, FeatureSpec, read_features
from jaxclassic.online.descent import Descent, scale, zero_layer
from jaxclassic.online.state import require_kind


@stored_as("LinearLearner")
@pytree
class LinearLearner(Descent):
    """The state that `init` and `update` give.

    Attributes:
        cost: the cost of the last batch, measured before learning from it.
    """

    @property
    def model(self) -> Linear:
        """The `Linear` model so far, in the columns' own units."""
        return self._for_each_element(_model)


def init(
    features: FeatureSpec,
    *,
    targets: int = 1,
    l2: settings.Scalar = 0.0,
    optimizer: settings.Optimizer = optax.adam,
    learning_rate: settings.Rate | None = None,
) -> LinearLearner:
    """Start a linear regression that has seen no rows.

    Columns and targets are standardised as they arrive. A lone far value, such as 99999999, is
    clipped towards the others, so that it sets no scale.

    Args:
        features: the number of columns, a list of their names, or some rows to take those from.
        targets: the number of values to predict for each row.
        l2: the penalty of the batch fit, on all the rows seen so far.
        optimizer: a function from the rate to an optax optimiser, such as `optax.sgd`.
        learning_rate: a number or a schedule. By default it starts high and levels off, so that the
            model follows a change within a few hundred updates. `optimize.decaying_rate` settles
            for good. Any optimiser but Adam needs one.

    Returns:
        The state to pass to `update`. Its `model` is a `Linear`.

    Raises:
        InputError: if a setting is out of range, or the optimiser needs a learning rate.

    Example:
        >>> import jaxclassic as jc
        >>> jc.online.linear.init(["area", "rooms"], l2=1.0)
        LinearLearner(n_seen=0)
    """
    d, columns = read_features(features)
    layers = zero_layer(d, settings.count("targets", targets))
    return LinearLearner._start(layers, None, columns, l2, optimizer, learning_rate)


def update(
    state: LinearLearner, X: Examples, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> LinearLearner:
    """Take a gradient step, or several for a large batch, on the squared error of some rows.

    Args:
        state: the result of `init`, or of the last `update`.
        X: a batch of rows, or one example as a vector or as a dict by column name.
        y: their targets.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.

    Returns:
        The next state. The old one is unchanged. Its `cost` is that of these rows just before the
        step.

    Raises:
        InputError: if the batch has a missing value or the wrong columns. Under a trace, a batch
            with bad values is skipped, and `jc.check` raises later.
        DivergenceError: if the learning rate is too large.

    Example:
        >>> import jaxclassic as jc
        >>> state = jc.online.linear.init(1)
        >>> for x in [1.0, 2.0, 3.0] * 200:
        ...     state = jc.online.linear.update(state, [x], 2 * x + 1)
        >>> print(state.model.predict([[4.0]]).round())
        [9.]
    """
    require_kind(state, LinearLearner)
    return state.after(X, y, sample_weight)


@compiled()
def _model(state: LinearLearner) -> Linear:
    assert state.targets is not None
    return Linear(
        *state._affine(scale(state.targets)),
        origin=two_float.as_origin(state.inputs.mean),
        target_origin=two_float.as_origin(state.targets.mean),
        columns=state.columns,
    )
