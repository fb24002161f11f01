"""Neural networks with any hidden layers, for classes or for numbers. Over m rows,

    J = mean(cost) + l2 / 2m * sum(w²)

where the cost is the log loss or half the squared error, and the biases are spared. A fit
standardises its inputs and numeric targets, and J is taken in those units, so that no column's
units matter. Backpropagation is `jax.grad`.
"""

from jaxclassic.mlp.model import MLPClassifier, MLPRegressor, from_params, loss
from jaxclassic.mlp.training import fit_classifier, fit_regressor

__all__ = [
    "MLPClassifier",
    "MLPRegressor",
    "fit_classifier",
    "fit_regressor",
    "from_params",
    "loss",
]
