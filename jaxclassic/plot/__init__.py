"""Pictures. Each function draws on `ax`, or on a new figure, and returns the matplotlib Axes.

They need the `plot` extra, and raise an `ImportError` that says so if it is missing.
"""

from jaxclassic.plot.columns import components, histograms, retained_variance
from jaxclassic.plot.curves import (
    cost_history,
    elbow,
    learning_curve,
    monitor,
    precision_recall_curve,
    validation_curve,
)
from jaxclassic.plot.plane import clusters, decision_boundary, density_contours, projection
from jaxclassic.plot.regression import cost_contours, cost_surface, fitted_curve
from jaxclassic.plot.tables import ceiling, confusion_matrix

__all__ = [
    "ceiling",
    "clusters",
    "components",
    "confusion_matrix",
    "cost_contours",
    "cost_history",
    "cost_surface",
    "decision_boundary",
    "density_contours",
    "elbow",
    "fitted_curve",
    "histograms",
    "learning_curve",
    "monitor",
    "precision_recall_curve",
    "projection",
    "retained_variance",
    "validation_curve",
]
