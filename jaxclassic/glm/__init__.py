"""Generalised linear models and robust regression: counts, prices, quantiles, or your own family.

With a score z = x·w + b + offset, and a family's cost of each row, the objective over m rows is

    J = mean(cost(y, z)) + l2 / 2m * sum(w²) + l1 / m * sum(abs(w))

Linear and logistic regression are fitted by the same core: a `GlmProblem` with a cost of each row's
scores, and a `GlmPlan` that names it.
"""

from jaxclassic.glm.families import Family
from jaxclassic.glm.fitting import fit, path
from jaxclassic.glm.model import GLM, loss

__all__ = ["GLM", "Family", "fit", "loss", "path"]
