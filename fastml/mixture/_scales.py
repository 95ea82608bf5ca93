"""Robust feature scales, which make a mixture's initialisation and default floors independent of the units."""

import functools
from typing import NamedTuple

import numpy as np

from fastml._inputs.design import as_design
from fastml._inputs.options import as_non_negative
from fastml._runtime.arrays import Array, as_readonly
from fastml._runtime.pool import BLOCK_VALUES, map_blocks
from fastml.linear._problem import Problem
from fastml.linear._sgd.preconditioner import compute_feature_moments, sample_rows

_RELATIVE_FLOOR = 1e-8
_CONSTANT_FLOOR = 1e-6
_SAMPLE_ROWS = 256
_WINDOW_COUNT = 32
# Outliers and distant clusters inflate a standard deviation, so it is capped at this multiple of the local one.
_MAX_LOCAL_DEVIATIONS = 10
# This keeps the farthest standardized value within float32's range.
_MIN_VARIANCE_FRACTION = 1e-60


class _RobustMoments(NamedTuple):
    """Of shape (features,). Neither is sensitive to outliers."""

    medians: Array
    variances: Array


class FeatureScales:
    """The location and scale of each feature. For a spherical covariance, all the features have the same scale."""

    def __init__(self, rows: Array, weights: Array | None, covariance_type: str) -> None:
        self._rows = rows
        self._weights = weights
        self._is_spherical = covariance_type == "spherical"

    @functools.cached_property
    def _moments(self) -> _RobustMoments:
        """Computed lazily, since a fit with a given start and `reg_covar` does not need this pass."""
        problem = Problem(as_design(self._rows), None, 1, self._rows[:, 0]).with_weights(self._weights)
        sorted_sample = np.sort(self._rows[sample_rows(problem, _SAMPLE_ROWS)].astype(np.float64), axis=0)
        variances = compute_feature_moments(problem)[0].variances
        max_variances = (_MAX_LOCAL_DEVIATIONS * _estimate_local_deviations(sorted_sample)) ** 2
        variances = np.clip(max_variances, _MIN_VARIANCE_FRACTION * variances, variances)
        if self._is_spherical:
            variances = np.full(variances.size, variances.mean())
        return _RobustMoments(sorted_sample[len(sorted_sample) // 2], variances)

    def _compute_deviations(self) -> Array:
        """The standard deviations, with 1 for a constant feature."""
        variances = self._moments.variances
        return np.asarray(np.sqrt(np.where(variances > 0, variances, 1)))

    def choose_floors(self, reg_covar: object) -> Array:
        """The value that is added to each feature's variance."""
        if reg_covar is not None:
            return np.full(self._rows.shape[1], as_non_negative(reg_covar, "reg_covar"))
        floors = _RELATIVE_FLOOR * self._moments.variances
        return np.where(floors > 0, floors, _CONSTANT_FLOOR)

    def standardize(self, points: Array) -> Array:
        """A centred and scaled copy of `points`, in the same dtype."""
        medians = self._moments.medians
        deviations = self._compute_deviations()
        standardized = np.empty(points.shape, points.dtype)

        def convert_block(row_slice: slice) -> None:
            standardized[row_slice] = (points[row_slice] - medians) / deviations

        map_blocks(convert_block, len(points), BLOCK_VALUES // points.shape[1])
        return as_readonly(standardized)

    def unstandardize(self, points: Array) -> Array:
        """The inverse of `standardize`, in float64."""
        return np.asarray(points * self._compute_deviations() + self._moments.medians)


def _estimate_local_deviations(sorted_sample: Array) -> Array:
    """A scale for each column, from the median nonzero range of short windows of its sorted values.

    For a normal column, it is near the standard deviation.
    """
    row_count, width = sorted_sample.shape
    window_size = max(row_count // _WINDOW_COUNT, 1)
    ranges = np.vstack([sorted_sample[window_size:] - sorted_sample[:-window_size], np.zeros(width)])
    ranges = np.sort(np.where(ranges > 0, ranges, np.inf), axis=0)
    medians = ranges[np.isfinite(ranges).sum(axis=0) // 2, np.arange(width)]
    return np.asarray(medians * row_count / window_size / 3)
