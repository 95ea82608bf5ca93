"""Choose the initial mixture of a fit."""

import math
from typing import Any

import numpy as np

from fastml._inputs.matrices import Random, as_points
from fastml._inputs.options import check_choice
from fastml._runtime.arrays import Array
from fastml.cluster._distance_filter import DistanceFilter
from fastml.cluster._kmeans import KMeansOptions, fit_kmeans
from fastml.cluster._search import find_nearest
from fastml.cluster._starts import as_cluster_count, choose_initial_centers
from fastml.cluster._tiled_rows import TiledRows
from fastml.mixture._components import Components
from fastml.mixture._em import EmSolver
from fastml.mixture._options import MixtureOptions
from fastml.mixture._parameters import as_mixing_weights, get_public_shape, invert_precisions
from fastml.mixture._scales import FeatureScales

# 1 GB for each copy of the covariances.
_MAX_COVARIANCE_ENTRIES = 1 << 27
_INIT_METHODS = "kmeans", "kmeans_unscaled", "k-means++", "random", "random_from_data"


def as_component_count(value: object, rows: Array, covariance_type: str) -> int:
    """Validate `n_components` against the row count and the size limit of the covariances."""
    component_count = as_cluster_count(value, rows, "n_components")
    width = rows.shape[1]
    entry_count = math.prod(get_public_shape(covariance_type, component_count, width))
    if covariance_type == "tied":  # The M-step still sums a matrix for each component.
        entry_count *= component_count
    if entry_count > _MAX_COVARIANCE_ENTRIES:
        raise ValueError(
            f"{component_count} components of {width} features are over the limit of 2**27 covariance entries"
        )
    return component_count


class Initializer:
    """Creates initial mixtures. Parameters that the options do not give are estimated from a label for each row."""

    def __init__(
        self, rows: Array, weights: Array | None, component_count: int, options: MixtureOptions, scales: FeatureScales
    ) -> None:
        check_choice(options.init_params, "init_params", _INIT_METHODS)
        self._rows = rows
        self._weights = weights
        self._component_count = component_count
        self._method = options.init_params
        self._scales = scales
        self._given_fields: dict[str, Any] = {}  # By the field names of `Components`.
        if options.weights_init is not None:
            self._given_fields["weights"] = as_mixing_weights(options.weights_init, "weights_init", component_count)
        if options.means_init is not None:
            self._given_fields["means"] = as_points(options.means_init, "means_init", rows, component_count)
        if options.precisions_init is not None:
            self._given_fields["covariances"] = invert_precisions(
                options.precisions_init, "precisions_init", options.covariance_type, component_count, rows.shape[1]
            )

    def create_mixture(self, solver: EmSolver, random: Random) -> Components:
        """One initial mixture. `solver` must sum over this object's rows."""
        if len(self._given_fields) == len(Components._fields):
            return Components(**self._given_fields)
        if self._method == "kmeans_unscaled" and "means" not in self._given_fields:
            labels, centers = self._run_kmeans(self._rows, random)
        else:
            labels, standardized_centers = self._label_standardized_rows(random)
            centers = self._scales.unstandardize(standardized_centers)
        return solver.estimate_from_labels(labels, centers)._replace(**self._given_fields)

    def _run_kmeans(self, rows: Array, random: Random) -> tuple[Array, Array]:
        """Returns the labels and the float64 centres."""
        clusters = fit_kmeans(rows, self._weights, KMeansOptions(self._component_count, random_state=random))
        return clusters.labels, clusters.centers.astype(np.float64)

    def _label_standardized_rows(self, random: Random) -> tuple[Array, Array]:
        """Returns the labels and the standardised centres."""
        rows = self._scales.standardize(self._rows)  # Caching this between starts would double the memory of EM.
        component_count = self._component_count
        if "means" in self._given_fields:
            centers = self._scales.standardize(self._given_fields["means"])
        elif self._method == "kmeans":
            return self._run_kmeans(rows, random)
        elif self._method == "random":
            labels = np.resize(np.arange(component_count, dtype=np.int32), len(rows))
            random.shuffle(labels)
            return labels, rows[:component_count].astype(np.float64)
        else:
            centers = self._choose_seed_rows(rows, random)
        return find_nearest(rows, centers), centers

    def _choose_seed_rows(self, rows: Array, random: Random) -> Array:
        init = "random" if self._method == "random_from_data" else "k-means++"
        tiled_rows = TiledRows(DistanceFilter(rows, self._component_count))
        return choose_initial_centers(init, tiled_rows, self._weights, self._component_count, random)
