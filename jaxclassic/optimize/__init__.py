"""The models' solvers, for a loss of your own, and a check on its gradient."""

from jaxclassic.optimize.gradient_check import GradientCheck, check_gradients
from jaxclassic.optimize.stochastic import batch_update, decaying_rate
from jaxclassic.optimize.uncertainty import StandardErrors
from jaxclassic.optimize.user_loss import Minimum, minimize

__all__ = [
    "GradientCheck",
    "Minimum",
    "StandardErrors",
    "batch_update",
    "check_gradients",
    "decaying_rate",
    "minimize",
]
