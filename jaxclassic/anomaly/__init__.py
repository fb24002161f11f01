"""Anomaly detection: fit a density p(x) to normal rows, and flag those with p(x) < ε.

Prefer it to a classifier when there are 0 to 20 known anomalies, or ones of many kinds. Draw
histograms, and transform skewed columns with `features.chain`. Study the misses and add a feature
for them, such as CPU load over network traffic. Full covariance catches unusual combinations by
itself, and wants about ten rows for each feature. Everything is done in logarithms.

Where normal rows form curves or several clusters, `fit_neighbors` scores a row by its distance from
them. Both fits set aside the incidents that are left in their training rows.
"""

from jaxclassic.anomaly.base import loss
from jaxclassic.anomaly.labelled import select_threshold, split
from jaxclassic.anomaly.model import Detector, from_params
from jaxclassic.anomaly.neighbors import NeighborDetector, fit_neighbors
from jaxclassic.anomaly.training import fit

__all__ = [
    "Detector",
    "NeighborDetector",
    "fit",
    "fit_neighbors",
    "from_params",
    "loss",
    "select_threshold",
    "split",
]
