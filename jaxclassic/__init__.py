"""Classical machine learning as pure, jitted JAX functions over pytrees."""

from jaxclassic import (
    datasets,
    diagnose,
    features,
    kmeans,
    linear,
    logistic,
    metrics,
    mlp,
    optimize,
    parallel,
    plot,
    recommend,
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
from jaxclassic._core.status import Info, Status, check
from jaxclassic._core.storage import load, save

__version__ = "0.1.0"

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
    "check",
    "datasets",
    "diagnose",
    "features",
    "kmeans",
    "linear",
    "load",
    "logistic",
    "metrics",
    "mlp",
    "optimize",
    "parallel",
    "plot",
    "recommend",
    "save",
]
