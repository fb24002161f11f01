"""Linear regression, with one target or many. Over m rows, the objective is convex:

    J = sum((x·w + b - y)²) / 2m + l2 / 2m * sum(w²) + l1 / m * sum(abs(w))

The normal equation needs no rate and no iterations, but its cost grows with the square of the
features. Descent costs less when there are very many.
"""

from jaxclassic.linear.model import Linear, from_params, loss
from jaxclassic.linear.training import fit, path
from jaxclassic.linear.uncertainty import standard_errors

__all__ = ["Linear", "fit", "from_params", "loss", "path", "standard_errors"]
