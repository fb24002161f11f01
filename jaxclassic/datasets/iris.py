"""Fisher's iris, which ships in the package."""

from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray


def load_iris() -> tuple[NDArray[np.float64], NDArray[Any]]:
    """150 flowers: sepal length and width and petal length and width in cm, and their species.

    Measured by Edgar Anderson, and published in R. A. Fisher, "The use of multiple measurements
    in taxonomic problems" (1936). This is scikit-learn's copy (BSD 3-Clause), which follows the
    paper where the UCI copy has two errors.
    """
    with (resources.files(__package__) / "iris.csv").open() as file:
        table = np.loadtxt(file, str, delimiter=",", skiprows=1)
    return table[:, :4].astype(np.float64), table[:, 4]
