"""Logistic regression: binary, softmax and one-vs-all.

With scores z = x·w + b, a row's cost is -log p(y | z), and the objective over m rows is

    J = mean(cost) + l2 / 2m * sum(w²) + l1 / m * sum(abs(w))

Do not classify with least squares instead: one far point moves that boundary.
"""

from jaxclassic.logistic.model import Logistic, from_params, loss
from jaxclassic.logistic.training import fit, path
from jaxclassic.logistic.uncertainty import standard_errors

__all__ = ["Logistic", "fit", "from_params", "loss", "path", "standard_errors"]
