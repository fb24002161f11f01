"""Anomaly detection: fit a density p(x) to normal rows, and flag those with p(x) < ε.

Prefer it to a classifier when there are 0 to 20 known anomalies, or ones of many kinds. Draw
histograms, and transform skewed columns with `features.chain`. Study the misses and add a feature
for them, such as CPU load over network traffic. Full covariance catches unusual combinations by
itself, and wants about ten rows for each feature. Everything is done in logarithms.
"""

from jaxclassic.anomaly.labelled import select_threshold, split
from jaxclassic.anomaly.model import Detector, from_params, loss
from jaxclassic.anomaly.training import fit

__all__ = ["Detector", "fit", "from_params", "loss", "select_threshold", "split"]
