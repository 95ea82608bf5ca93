"""scikit-learn estimators over fastml's functions."""

from fastml._extras import require_module

require_module("sklearn", "fastml.estimators", "scikit-learn")

from fastml.estimators._kmeans import KMeans
from fastml.estimators._linear import SGDClassifier, SGDRegressor
from fastml.estimators._mixture import GaussianMixture
from fastml.estimators._penalized import ElasticNet, Lasso, LogisticRegression, Ridge

__all__ = [
    "ElasticNet",
    "GaussianMixture",
    "KMeans",
    "Lasso",
    "LogisticRegression",
    "Ridge",
    "SGDClassifier",
    "SGDRegressor",
]
