"""Choose the initial centres: by k-means++, at random, or from the user's array or function."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.matrices import Random, as_features, as_points, as_random, as_row_weights
from fastml._inputs.options import as_count
from fastml._runtime.arrays import Array
from fastml.cluster._distance_filter import DistanceFilter
from fastml.cluster._seeding import choose_seed_rows
from fastml.cluster._tiled_rows import TiledRows
from fastml.cluster.kernels.assign import MAX_CENTERS

# The name of a method, the centres, or a function that returns them.
type Init = str | ArrayLike | Callable[..., ArrayLike]


def kmeans_plusplus(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    random_state: int | Random | None = None,
    n_local_trials: int | None = None,
) -> tuple[Array, Array]:
    """Choose starting centres among the rows, by greedy k-means++.

    Each step draws rows in proportion to w·D², where D is the distance to the nearest centre so far, and
    keeps the one that lowers Σ w·D² most.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
    n_clusters : int
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.
    random_state : int, Generator or RandomState, optional
    n_local_trials : int, optional
        The draws in each step: 2 + ln(n_clusters) by default. 1 gives plain k-means++.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
        With fewer distinct rows than clusters, the first centre is repeated.
    indices : ndarray of shape (n_clusters,)
        Their row indices in `X`.

    Examples
    --------
    >>> centers, indices = kmeans_plusplus([[0], [0], [9], [9]], 2, random_state=0)
    >>> sorted(centers.tolist())
    [[0.0], [9.0]]
    """
    rows = as_features(X)
    center_count = as_cluster_count(n_clusters, rows)
    weights = as_row_weights(sample_weight, rows)
    if n_local_trials is None:
        trial_count = _get_default_trial_count(center_count)
    else:
        trial_count = as_count(n_local_trials, "n_local_trials", highest=1000)
    tiled_rows = TiledRows(DistanceFilter(rows, center_count))
    indices = choose_seed_rows(tiled_rows, weights, center_count, trial_count, as_random(random_state))
    return rows[indices], indices


def as_cluster_count(value: object, rows: Array | None, name: str = "n_clusters") -> int:
    """Validate a number of clusters. If `rows` is given, it must have at least that many rows."""
    cluster_count = as_count(value, name, highest=MAX_CENTERS)
    if rows is not None and cluster_count > len(rows):
        raise ValueError(f"{name}={cluster_count} is more than the number of rows, n_samples={len(rows)}")
    return cluster_count


def choose_initial_centers(
    init: Init, tiled_rows: TiledRows, weights: Array | None, center_count: int, random: Random
) -> Array:
    """Return float64 centres for one run, for any `init` that `k_means` accepts."""
    rows = tiled_rows.filter.rows
    if callable(init):
        random_state = np.random.RandomState(int(random.random() * 2**32))  # The type that scikit-learn passes.
        return as_points(init(rows, center_count, random_state=random_state), "init's result", rows, center_count)
    if not isinstance(init, str):
        return as_points(init, "init", rows, center_count)
    if init == "k-means++":
        indices = choose_seed_rows(tiled_rows, weights, center_count, _get_default_trial_count(center_count), random)
    elif init == "random":
        indices = _draw_distinct_rows(len(rows), weights, center_count, random)
    else:
        raise ValueError(f"init must be 'k-means++', 'random', an array or a function, not {init!r}")
    return np.asarray(rows[indices], np.float64)


def _get_default_trial_count(center_count: int) -> int:
    """Return scikit-learn's default for the number of candidates in each step of k-means++."""
    return 2 + int(math.log(center_count))


def _draw_distinct_rows(row_count: int, weights: Array | None, draw_count: int, random: Random) -> Array:
    """Draw row indices in proportion to `weights`. They repeat only if too few weights are positive."""
    # Unlike a RandomState, a Generator can sample without shuffling all the rows.
    generator = np.random.default_rng(int(random.random() * 2**53))
    if weights is None:
        return generator.choice(row_count, draw_count, replace=False)
    probabilities = np.divide(weights, weights.sum(dtype=np.float64), dtype=np.float64)
    distinct_count = min(draw_count, int(np.count_nonzero(probabilities)))
    indices = generator.choice(row_count, distinct_count, replace=False, p=probabilities)
    return np.resize(indices, draw_count)
