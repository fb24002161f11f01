"""Fisher's iris, which ships in the package."""

from importlib import resources

import numpy as np
from numpy.typing import NDArray


def load_iris() -> tuple[NDArray[np.float64], NDArray[np.str_]]:
    """Load the measurements of 150 iris flowers of three species.

    Measured by Edgar Anderson, and published in R. A. Fisher, "The use of multiple measurements in
    taxonomic problems" (1936). This is scikit-learn's copy (BSD 3-Clause), which follows the paper
    where the UCI copy has two errors.

    Returns:
        `(X, y)`. X, of shape (150, 4), holds the sepal length and width and the petal length and
        width in cm. y holds each flower's species as text.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> X.shape, sorted(set(y.tolist()))
        ((150, 4), ['setosa', 'versicolor', 'virginica'])
    """
    with (resources.files(__package__) / "iris.csv").open() as file:
        table = np.loadtxt(file, str, delimiter=",", skiprows=1)
    return table[:, :4].astype(np.float64), table[:, 4]
