"""The models' solvers, for a loss of your own, and a check on its gradient."""

from jaxclassic.optimize.gradient_check import GradientCheck, check_gradients
from jaxclassic.optimize.user_loss import Minimum, minimize

__all__ = ["GradientCheck", "Minimum", "check_gradients", "minimize"]
