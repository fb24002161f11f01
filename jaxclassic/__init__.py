"""Classical machine learning as pure, jitted JAX functions over pytrees."""

import importlib
from typing import Any

from jaxclassic import (
    anomaly,
    datasets,
    diagnose,
    features,
    ica,
    kernels,
    kmeans,
    linear,
    logistic,
    metrics,
    mlp,
    ocr,
    online,
    optimize,
    parallel,
    pca,
    plot,
    recommend,
    svm,
)
from jaxclassic._core.errors import (
    ConvergenceWarning,
    DataWarning,
    DivergenceError,
    GradientError,
    InputError,
    JaxClassicError,
    JaxClassicWarning,
    NumericalError,
    SizeError,
    StorageError,
    TracingError,
)
from jaxclassic._core.hardware import tuned_for
from jaxclassic._core.info import Info, check
from jaxclassic._core.status import Status
from jaxclassic._core.storage import load, save

__version__ = "0.3.0"

__all__ = [
    "ConvergenceWarning",
    "DataWarning",
    "DivergenceError",
    "GradientError",
    "Info",
    "InputError",
    "JaxClassicError",
    "JaxClassicWarning",
    "NumericalError",
    "SizeError",
    "Status",
    "StorageError",
    "TracingError",
    "anomaly",
    "check",
    "datasets",
    "diagnose",
    "features",
    "ica",
    "kernels",
    "kmeans",
    "linear",
    "load",
    "logistic",
    "metrics",
    "mlp",
    "ocr",
    "online",
    "optimize",
    "parallel",
    "pca",
    "plot",
    "recommend",
    "save",
    "svm",
    "tuned_for",
]


def __getattr__(name: str) -> Any:
    if name != "sklearn":  # it subclasses scikit-learn's estimators, so it is loaded on first use
        raise AttributeError(f"module 'jaxclassic' has no attribute {name!r}")
    return importlib.import_module("jaxclassic.sklearn")
