"""The features' moments, and from them a preconditioner and the curvature estimates that set the automatic rate.

The preconditioner standardises or whitens the features implicitly, so it changes the steps and not the objective.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
lazy from scipy import sparse

from fastml._inputs.kernels.features import MAX_FEATURE_VALUE
from fastml._linalg.gemm import compute_whitening_matrix, multiply_by_transpose
from fastml._runtime.arrays import Array
from fastml._runtime.pool import sum_blocks
from fastml._sorting.splitters import sample_indices
from fastml.linear._problem import Problem, allocate_coefficients
from fastml.linear.kernels.gradient import PADDING_ROWS
from fastml.linear.kernels.moments import add_dense_moments, add_sparse_moments, run_power_iteration

type Scaling = Literal["raw", "scaled", "whitened"]

# Up to this many features may be whitened. The sample's covariance then takes milliseconds.
MAX_WHITENED_FEATURES = 256
_POWER_ITERATIONS = 8


class FeatureMoments(NamedTuple):
    """Each feature's weighted mean and variance. Adding two merges them. Pickles store the fields by position."""

    total_weight: float
    means: Array
    variances: Array

    def __add__(self, other: FeatureMoments) -> FeatureMoments:  # type: ignore[override]
        total_weight = self.total_weight + other.total_weight
        fraction = other.total_weight / total_weight
        differences = other.means - self.means
        variances = (1 - fraction) * (self.variances + fraction * differences**2) + fraction * other.variances
        return FeatureMoments(total_weight, self.means + fraction * differences, variances)


class Preconditioner(NamedTuple):
    """A step is the gradient for the features less `centers`, times `scales` or `inverse_covariance`.

    In those units, a batch's curvature is about ``max_eigenvalue + squared_row_norm / batch_size``, times the loss's.
    """

    centers: Array | None  # (features,)
    scales: Array  # (features,)
    inverse_covariance: Array | None  # (features, features)
    max_eigenvalue: float
    squared_row_norm: float


def compute_feature_moments(problem: Problem) -> tuple[FeatureMoments, Array | None]:
    """The moments, and for sparse rows each feature's number of entries. The same pass checks the values."""
    design = problem.design
    width = design.shape[1]
    origin = np.zeros(width)
    if not design.is_sparse:
        # With a row as the origin, constant features have a variance of exactly 0. It is the row of largest weight,
        # because a distant row of little weight would cause cancellation.
        row = problem.list_rows(slice(0, 1))[0] if problem.weights is None else problem.weights.argmax()
        origin[:] = design.rows.values[row]

    def sum_block(positions: slice) -> Array:
        row_indices = problem.list_rows(positions)[:-PADDING_ROWS]
        sums = np.zeros((width, 3) if design.is_sparse else (2, width))
        if design.is_sparse:
            add_sparse_moments(design.rows, problem.weights, row_indices, sums)
            return sums.T
        add_dense_moments(design.rows, problem.weights, row_indices, origin, sums)
        return sums

    with np.errstate(all="ignore"):
        block_rows = int(max(2**21, 16 * width) / (problem.entries_per_row + 4)) + 1
        deviation_sums, square_sums, *entry_counts = sum_blocks(sum_block, problem.row_count, block_rows, 24 * width)
        mean_deviations = deviation_sums / problem.row_count
        mean_squares = square_sums / problem.row_count
        if not max(square_sums.max() ** 0.5, np.abs(origin).max()) < MAX_FEATURE_VALUE / 2:
            design.check_values()
    variances = np.maximum(mean_squares - mean_deviations**2, 0)
    moments = FeatureMoments(problem.row_count, origin + mean_deviations, variances)
    return moments, entry_counts[0].copy() if design.is_sparse else None


def sample_rows(problem: Problem, max_rows: int) -> Array:
    """The sorted indices of at most `max_rows` rows, spread evenly over the problem."""
    if max_rows < problem.row_count:
        positions = np.sort(sample_indices(max_rows, problem.row_count))
    else:
        positions = np.arange(problem.row_count)
    return problem.subset[positions] if problem.subset.size else positions


def build_dense_preconditioner(
    problem: Problem, moments: FeatureMoments, ridge: float, has_intercept: bool, scaling: Scaling
) -> Preconditioner:
    """`ridge` is the L2 penalty divided by the loss's curvature."""
    width = moments.means.size
    centers = moments.means if has_intercept and scaling != "raw" else None
    mean_squares = moments.variances + (moments.means**2 if centers is None else 0)
    scales = np.ones(width) if scaling == "raw" else _invert_where(mean_squares + ridge, mean_squares > 0)
    if scaling == "whitened":
        sample, weights = _sample_scaled_rows(problem, max(16 * width, 2048), centers, scales)
        is_subsample = len(sample) < problem.row_count
        whitener = _estimate_whitener(sample, mean_squares, scales, ridge, is_subsample)
        inverse_covariance = multiply_by_transpose(whitener.T, whitener.T) * np.sqrt(np.outer(scales, scales))
        norm_rows = slice(None, None, len(sample) // 512 + 1)
        whitened = multiply_by_transpose(sample[norm_rows], whitener)
        squared_row_norm = _estimate_squared_row_norm(whitened, weights[norm_rows], has_intercept)
        # Marchenko and Pastur's bound on how far a sample underestimates the variance in any direction.
        max_eigenvalue = (1 - math.sqrt(width / len(sample))) ** -2 if is_subsample else 1.0
        return Preconditioner(centers, np.ones(width), inverse_covariance, max_eigenvalue, squared_row_norm)

    sample_size = min(max(2**19 // width, 256), max(problem.row_count // 16, 4096))
    sample, weights = _sample_scaled_rows(problem, sample_size, centers, scales)
    # The exact moments bound both estimates from below, which covers rare features that the sample missed.
    max_eigenvalue = _estimate_dense_eigenvalue(sample) + ridge * scales.max()
    max_eigenvalue = max(max_eigenvalue, ((mean_squares + ridge) * scales).max())
    squared_row_norm = max(_estimate_squared_row_norm(sample, weights, has_intercept), (mean_squares * scales).sum())
    if has_intercept:  # Its constant feature has a curvature of 1, and is orthogonal only to centred features.
        max_eigenvalue = max_eigenvalue + 1 if scaling == "raw" else max(max_eigenvalue, 1.0)
    return Preconditioner(centers, scales, None, max_eigenvalue, squared_row_norm)


def _sample_scaled_rows(problem: Problem, max_rows: int, centers: Array | None, scales: Array) -> tuple[Array, Array]:
    """A sample of centred rows, times the roots of `scales` and of their weights; and those weights."""
    rows = sample_rows(problem, max_rows)
    weights = np.ones(rows.size) if problem.weights is None else problem.weights[rows]
    sample = problem.design.rows.values.take(rows, axis=0) - (np.zeros(scales.size) if centers is None else centers)
    sample *= np.sqrt(scales) if problem.weights is None else np.sqrt(np.outer(weights, scales))
    return sample, weights


def _estimate_whitener(sample: Array, mean_squares: Array, scales: Array, ridge: float, is_subsample: bool) -> Array:
    """The whitening matrix of the regularised covariance of `sample`, whose features are scaled."""
    covariance = multiply_by_transpose(sample.T, sample.T) / len(sample)
    # Variance that the sample missed is treated as uncorrelated. The jitter bounds the inverse for collinear features.
    missed_variances = np.maximum(0.8 * mean_squares * scales - covariance.diagonal(), 0)
    jitter = 1e-6 if is_subsample else 1e-9
    covariance[np.diag_indices(scales.size)] += missed_variances + ridge * scales + jitter
    return compute_whitening_matrix(covariance)


def _estimate_squared_row_norm(sample: Array, weights: Array, has_intercept: bool) -> float:
    squared_norms = np.einsum("ij,ij->i", sample, sample)
    return _compute_contraharmonic_mean(squared_norms + weights if has_intercept else squared_norms)


def build_sparse_preconditioner(
    problem: Problem,
    moments: FeatureMoments,
    entry_counts: Array,
    ridge: float,
    batch_variance: float,
    scaling: Scaling,
    is_centered: bool,
) -> Preconditioner:
    """`batch_variance` is the variance of a batch's mean, for rows of unit variance.

    In a batch that has a rare feature, its curvature is far above the mean, so its scale allows for one full entry.
    """
    means = np.zeros(entry_counts.size) if is_centered else moments.means
    mean_squares = moments.variances + means**2
    if scaling == "raw":
        scales = np.ones(mean_squares.size)
    else:
        entry_curvatures = (problem.entries_per_row * mean_squares + ridge) * (batch_variance * problem.row_count)
        scales = _invert_where(mean_squares + ridge + entry_curvatures / np.maximum(entry_counts, 1), entry_counts > 0)
    typical_weight = 1.0
    if problem.weights is not None:
        typical_weight = _compute_contraharmonic_mean(problem.weights[sample_rows(problem, 4096)])
    squared_row_norm = typical_weight * (1 + float(np.einsum("i,i->", mean_squares, scales)))
    max_feature_curvature = float(((mean_squares + ridge) * scales).max())
    if is_centered:
        eigenvalue = _estimate_sparse_eigenvalue(problem, moments.means, scales) + ridge * scales.max()
        max_eigenvalue = 1.5 * max(eigenvalue, max_feature_curvature, 1)
        return Preconditioner(moments.means, scales, None, max_eigenvalue, squared_row_norm)
    # Uncentred features have their largest curvature along their mean.
    curvature_along_mean = float(np.einsum("i,i,i->", means, means, scales))
    return Preconditioner(None, scales, None, 2 * (1 + curvature_along_mean + max_feature_curvature), squared_row_norm)


def _estimate_sparse_eigenvalue(problem: Problem, means: Array, scales: Array) -> float:
    """The largest eigenvalue of a sample's scaled covariance, by power iteration."""
    rows = sample_rows(problem, max(int(2**18 / (problem.entries_per_row + 1)), 256))
    sample = sparse.csr_array(tuple(problem.design.rows), problem.design.shape)[rows]
    weights = (np.ones(rows.size) if problem.weights is None else problem.weights[rows]) / rows.size
    margins = np.cos(np.arange(rows.size) ** 2.0)  # A deterministic, pseudo-random start.
    eigenvalue = 0.0
    for _ in range(_POWER_ITERATIONS):
        weighted_margins = weights * margins
        coef = scales * (weighted_margins @ sample - weighted_margins.sum() * means)
        products = sample @ coef - np.einsum("i,i->", means, coef)
        norm = math.sqrt(np.einsum("i,i,i->", products, products, weights))
        if not norm:
            break
        eigenvalue = norm / math.sqrt(np.einsum("i,i->", margins, weighted_margins))
        margins = products / norm
    return eigenvalue


def _estimate_dense_eigenvalue(sample: Array) -> float:
    """The largest eigenvalue of the rows' mean outer product, by power iteration."""
    width = sample.shape[1]
    vector, product = allocate_coefficients(2, width)
    vector[:width] = np.cos(np.arange(width) ** 2.0) + 0.5
    return run_power_iteration(sample, _POWER_ITERATIONS, vector, product)


def _invert_where(values: Array, is_used: Array) -> Array:
    """1 / values where `is_used` and the result cannot overflow, and 0 elsewhere."""
    return np.divide(1, values, out=np.zeros(values.size), where=is_used & (values > 1e-300))


def _compute_contraharmonic_mean(values: Array) -> float:
    """The mean with each value weighted by itself, because the large ones make steps unstable."""
    max_value = values.max()
    if not max_value:
        return 0.0
    ratios = values / max_value
    return float(max_value * np.sum(ratios**2) / np.sum(ratios))
