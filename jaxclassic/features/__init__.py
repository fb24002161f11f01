"""Transforms of the columns. Each function fits one, and gives a pytree with `transform`.

Fit them on training rows only. `chain` does that for you, inside each fold too. So that they all
fit in a chain, those that learn nothing from the rows accept `sample_weight` and ignore it.
"""

from jaxclassic.features.chaining import Chain, chain
from jaxclassic.features.encoding import OneHot, one_hot
from jaxclassic.features.filling import Filler, fill
from jaxclassic.features.polynomials import Polynomial, polynomial
from jaxclassic.features.power import YeoJohnson, yeo_johnson
from jaxclassic.features.scaling import Scaler, scale_by_range, standardize
from jaxclassic.features.selection import Selection, select
from jaxclassic.features.similarity import Landmarks, landmarks
from jaxclassic.features.skew import Log, Root, log, root

__all__ = [
    "Chain",
    "Filler",
    "Landmarks",
    "Log",
    "OneHot",
    "Polynomial",
    "Root",
    "Scaler",
    "Selection",
    "YeoJohnson",
    "chain",
    "fill",
    "landmarks",
    "log",
    "one_hot",
    "polynomial",
    "root",
    "scale_by_range",
    "select",
    "standardize",
    "yeo_johnson",
]
