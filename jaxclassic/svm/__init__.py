"""Support vector machines. With labels of ±1 and scores f(x) = w·φ(x) + b, the objective is

    C * sum(max(0, 1 - y f(x))) + ‖w‖² / 2

A large C or a small σ overfits. Use the linear kernel for many features and few rows, the Gaussian
for the reverse, and `features.landmarks` with the linear kernel for very many rows.
"""

from jaxclassic.svm.model import SVM, from_params, loss
from jaxclassic.svm.training import fit

__all__ = ["SVM", "fit", "from_params", "loss"]
