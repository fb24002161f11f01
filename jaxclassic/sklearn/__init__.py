"""scikit-learn's estimators, fitted by jaxclassic. They need the "sklearn" extra.

Each is a subclass of the estimator of its name, with the same parameters and fitted attributes.
A parameter that only picks a route to the same answer is accepted. One that would change the
answer, and is not built, is an error. `model_` is the jaxclassic model that makes the predictions.
If you assign to an attribute that scikit-learn predicts from, such as `coef_`, it follows.

Example:
    >>> import jaxclassic as jc
    >>> from jaxclassic.sklearn import LogisticRegression
    >>> X, y = jc.datasets.load_iris()
    >>> print(f"{LogisticRegression(C=10).fit(X, y).score(X, y):.2f}")
    0.98
"""

from jaxclassic._base.errors import import_extra

import_extra("sklearn", "sklearn")

from jaxclassic.sklearn.clustering import KMeans, MiniBatchKMeans
from jaxclassic.sklearn.families import (
    GammaRegressor,
    HuberRegressor,
    PoissonRegressor,
    QuantileRegressor,
    TweedieRegressor,
)
from jaxclassic.sklearn.linear import ElasticNet, Lasso, LinearRegression, Ridge
from jaxclassic.sklearn.logistic import LogisticRegression
from jaxclassic.sklearn.networks import MLPClassifier, MLPRegressor
from jaxclassic.sklearn.searches import ElasticNetCV, LassoCV, LogisticRegressionCV, RidgeCV
from jaxclassic.sklearn.svm import SVC, LinearSVC
from jaxclassic.sklearn.unsupervised import PCA, FastICA, GaussianAnomalyDetector, TruncatedSVD

__all__ = [
    "PCA",
    "SVC",
    "ElasticNet",
    "ElasticNetCV",
    "FastICA",
    "GammaRegressor",
    "GaussianAnomalyDetector",
    "HuberRegressor",
    "KMeans",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MLPClassifier",
    "MLPRegressor",
    "MiniBatchKMeans",
    "PoissonRegressor",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "TruncatedSVD",
    "TweedieRegressor",
]
