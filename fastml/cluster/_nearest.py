"""Nearest-centre search."""

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.matrices import FeatureBlocks, as_points
from fastml._runtime.arrays import Array
from fastml.cluster._search import find_nearest
from fastml.cluster._starts import as_cluster_count


def nearest_center(X: ArrayLike, centers: ArrayLike) -> tuple[Array, Array]:
    """For each row x, find the centre c that minimises Σ (x - c)² in float64. A tie goes to the lowest index.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
    centers : array-like of shape (n_centers, n_features)

    Returns
    -------
    labels : ndarray of int32
        The index of each row's centre.
    squared_distances : ndarray of float64

    Examples
    --------
    >>> nearest_center([[0, 1], [4, 4]], [[0, 0], [4, 6]])
    (array([0, 1], dtype=int32), array([1., 4.]))
    """
    rows = FeatureBlocks(X)
    points = as_points(centers, "centers", rows)
    as_cluster_count(len(points), None, "the number of centers")  # Only the upper limit is checked.
    squared_distances = np.empty(len(rows))
    labels = find_nearest(rows, points, squared_distances)
    return labels, squared_distances
