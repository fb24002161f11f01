"""Pictures. Each function draws on `ax`, or on a new figure, and returns the matplotlib Axes."""

from jaxclassic.plot.curves import cost_history, elbow
from jaxclassic.plot.plane import clusters, decision_boundary

__all__ = ["clusters", "cost_history", "decision_boundary", "elbow"]
