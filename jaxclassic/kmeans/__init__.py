"""K-means: k centres that minimise the distortion, the mean squared distance to the nearest.

    J = mean(min over c of ‖x - c‖²)

Lloyd's algorithm alternates between assigning each row to its nearest centre and moving each
centre to the mean of its rows. It finds a local minimum, so the best of several starts is kept.
"""

from jaxclassic.kmeans.choosing_k import Elbow, elbow
from jaxclassic.kmeans.model import KMeans, from_params, loss
from jaxclassic.kmeans.training import fit

__all__ = ["Elbow", "KMeans", "elbow", "fit", "from_params", "loss"]
