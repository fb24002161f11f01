"""scikit-learn's estimators, fitted by jaxclassic. It needs the "sklearn" extra.

Each is a subclass of the estimator of its name, with the same parameters and fitted attributes.
A parameter that is not supported is an error when it is not at its default. `model_` is the
jaxclassic model.

>>> import jaxclassic as jc
>>> from jaxclassic.sklearn import LogisticRegression
>>> X, y = jc.datasets.load_iris()
>>> print(f"{LogisticRegression(C=10).fit(X, y).score(X, y):.2f}")
0.98
"""

from jaxclassic._base.errors import import_extra

import_extra("sklearn", "sklearn")

from jaxclassic.sklearn.linear import LinearRegression, LogisticRegression, Ridge  # noqa: E402
from jaxclassic.sklearn.networks import MLPClassifier, MLPRegressor  # noqa: E402
from jaxclassic.sklearn.svm import SVC  # noqa: E402
from jaxclassic.sklearn.unsupervised import PCA, FastICA, GaussianAnomalyDetector, KMeans  # noqa: E402

__all__ = [
    "PCA",
    "SVC",
    "FastICA",
    "GaussianAnomalyDetector",
    "KMeans",
    "LinearRegression",
    "LogisticRegression",
    "MLPClassifier",
    "MLPRegressor",
    "Ridge",
]
