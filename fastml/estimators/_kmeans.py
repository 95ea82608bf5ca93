"""The K-Means estimator."""

from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags

from fastml._inputs.matrices import FeatureBlocks, Random, Rows, as_points, as_random, as_row_weights
from fastml._inputs.options import check_choice
from fastml._runtime.arrays import Array
from fastml.cluster._distance_filter import DistanceFilter
from fastml.cluster._kmeans import KMeansOptions, KMeansResult, fit_kmeans, warn_if_clusters_unused
from fastml.cluster._minibatch import sum_cluster_weights, update_from_batch
from fastml.cluster._search import compute_all_distances, find_labels_and_inertia, find_nearest
from fastml.cluster._starts import as_cluster_count, choose_initial_centers
from fastml.cluster._tiled_rows import TiledRows
from fastml.estimators._checks import ConvergenceWarning, as_checked_features, as_matching_features, record_features
from fastml.estimators._pickling import VersionedEstimator


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, VersionedEstimator):  # type: ignore[misc]
    """K-Means clustering, which lowers Σ w‖x - c‖² over each row x and its nearest centre c.

    Parameters
    ----------
    n_clusters, init, n_init, max_iter, tol, verbose, random_state, callback
        As in `fastml.cluster.k_means`.
    copy_x : bool
        Whether `X` must stay unchanged. It always does.
    algorithm : {"lloyd", "elkan"}
        Both name the same exact iteration. How it is sped up follows from the data and the CPU.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_
        As in `fastml.cluster.KMeansResult`. After `partial_fit`, labels and inertia are the last batch's.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> model = KMeans(2, init=[[0], [1]]).fit([[0], [1], [4], [5]])
    >>> model.cluster_centers_.tolist(), model.predict([[9]]).tolist()
    ([[0.5], [4.5]], [1])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Literal["k-means++", "random"] | ArrayLike | Callable[..., ArrayLike] = "k-means++",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | Random | None = None,
        copy_x: bool = True,
        algorithm: Literal["lloyd", "elkan"] = "lloyd",
        callback: Callable[[KMeansResult], bool | None] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.callback = callback

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of `X`. `y` is accepted for pipelines, and ignored."""
        check_choice(self.algorithm, "algorithm", ("lloyd", "elkan"))
        rows = as_checked_features(X)
        weights = as_row_weights(sample_weight, rows)
        options = KMeansOptions(**{name: getattr(self, name) for name in KMeansOptions.__annotations__})
        result = fit_kmeans(rows, weights, options)
        warn_if_clusters_unused(result, ConvergenceWarning)
        record_features(self, X, rows)
        cluster_weights = sum_cluster_weights(result.labels, weights, len(result.centers))
        self._store_result(result, result.centers.astype(np.float64), cluster_weights)
        return self

    def partial_fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Move each centre to the mean of all the rows that it has been nearest to, with this batch's.

        The first batch gives the starting centres, so it needs `n_clusters` rows unless `init` is an array. After ten
        rows for each cluster, a centre that gets no row of a batch and has at most 1% of the largest cluster's weight
        moves to the batch's farthest row.
        """
        is_first_batch = not hasattr(self, "cluster_centers_")
        rows = as_checked_features(X) if is_first_batch else as_matching_features(self, X)
        weights = as_row_weights(sample_weight, rows)
        if is_first_batch:
            centers = self._choose_initial_centers(rows, weights)
            cluster_weights = np.zeros(len(centers))
            dtype = rows.dtype
            n_iter = 1
        else:
            centers = self._get_centers(rows)
            cluster_weights = self._cluster_weights
            dtype = self.cluster_centers_.dtype
            n_iter = self.n_iter_ + 1
            # In float32, the small updates late in a stream would be lost to rounding. So continue from the float64
            # centres, unless the user has replaced `cluster_centers_`.
            if np.array_equal(self._exact_centers.astype(dtype), centers):
                centers = self._exact_centers
        centers, cluster_weights = update_from_batch(rows, weights, centers, cluster_weights)
        rounded_centers = centers.astype(dtype)
        labels, inertia = find_labels_and_inertia(rows, weights, rounded_centers.astype(np.float64))
        if is_first_batch:
            record_features(self, X, rows)
        self._store_result(KMeansResult(rounded_centers, labels, inertia, n_iter), centers, cluster_weights)
        return self

    def _choose_initial_centers(self, rows: Array, weights: Array | None) -> Array:
        is_init_array = not (isinstance(self.init, str) or callable(self.init))
        cluster_count = as_cluster_count(self.n_clusters, None if is_init_array else rows)
        tiled_rows = TiledRows(DistanceFilter(rows, cluster_count))
        return choose_initial_centers(self.init, tiled_rows, weights, cluster_count, as_random(self.random_state))

    def _store_result(self, result: KMeansResult, exact_centers: Array, cluster_weights: Array) -> None:
        self.cluster_centers_ = result.centers
        self.labels_ = result.labels
        self.inertia_ = result.inertia
        self.n_iter_ = result.n_iter
        self._n_features_out = len(result.centers)
        self._exact_centers = exact_centers
        self._cluster_weights = cluster_weights

    def _get_centers(self, rows: Rows) -> Array:
        """Return `cluster_centers_` as float64. They are validated, because the user may have replaced them."""
        return as_points(self.cluster_centers_, "cluster_centers_", rows)

    def predict(self, X: ArrayLike) -> Array:
        """The index of each row's nearest centre."""
        rows = as_matching_features(self, X, FeatureBlocks)
        return find_nearest(rows, self._get_centers(rows))

    def transform(self, X: ArrayLike) -> Array:
        """The distance from each row to every centre."""
        rows = as_matching_features(self, X, FeatureBlocks)
        return compute_all_distances(rows, self._get_centers(rows))

    def score(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of `X`, so that higher is better."""
        rows = as_matching_features(self, X, FeatureBlocks)
        weights = as_row_weights(sample_weight, rows)
        _, inertia = find_labels_and_inertia(rows, weights, self._get_centers(rows))
        return -inertia

    def _decode_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 0 and "_seen" in state:
            state["_cluster_weights"] = state.pop("_seen")
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
