"""Exact K-Means. `fastml.estimators.KMeans` wraps it for scikit-learn."""

# To read the source, start at the docstring of `_lloyd.py`, which traces one iteration through the files.

from fastml.cluster._kmeans import KMeansResult, k_means
from fastml.cluster._nearest import nearest_center
from fastml.cluster._starts import kmeans_plusplus

__all__ = ["KMeansResult", "k_means", "kmeans_plusplus", "nearest_center"]
