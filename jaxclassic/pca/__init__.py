"""Principal component analysis: the k directions that minimise the projection error,

    J = mean(‖x - x_approx‖²)

Keep 95% to 99% of the variance, and fit on training rows only. Use it to compress, to speed up or
to draw, never against overfitting; and try the raw data first.
"""

from jaxclassic.pca.model import PCA, from_params, loss
from jaxclassic.pca.training import fit

__all__ = ["PCA", "fit", "from_params", "loss"]
