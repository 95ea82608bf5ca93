"""A cheaper distance filter for float32 tiles of up to four features. It keeps only each row's two lowest scores.

One error bound covers all centres, and a row is resolved if its two scores differ by more than the bounds allow.
A tile with any ambiguous row goes through the general filter in `distance_filter`.
"""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import inline
from fastml._runtime.memory import get_span
from fastml._runtime.simd import LANES, Lanes, count_true_lanes, fma, full, load, select, store
from fastml._runtime.vector_math import maximum, minimum
from fastml.cluster.kernels.distance_filter import compute_rounding_margin
from fastml.cluster.kernels.tiles import (
    HALF_SQUARED_NORM,
    HEADER_PLANES,
    NEGATIVE_SCALE,
    NORM_PLANE,
    TILE_SIZE,
    PackedCenters,
    compute_scale,
)

MAX_TWO_BEST_FEATURES = 4
# A centre's score terms are its four negated features, half its squared norm, and its label.
_CONSTANT_TERM = 4
_LABEL_TERM = 5
TERM_COUNT = 6


@inline
def write_score_terms(centers: PackedCenters, terms: Array) -> float:
    """Fill `terms` (centres * TERM_COUNT,). Return the centres' largest scale, or NaN if one is too large to filter."""
    quantized = centers.quantized
    max_scale = 0.0
    for center in range(len(quantized)):
        center_terms = get_span(terms, center * TERM_COUNT, TERM_COUNT)
        scale = -np.float64(centers.statistics[center, NEGATIVE_SCALE])
        for feature in range(MAX_TWO_BEST_FEATURES):
            center_terms[feature] = -scale * quantized[center, feature] if feature < quantized.shape[1] else 0.0
        center_terms[_CONSTANT_TERM] = centers.statistics[center, HALF_SQUARED_NORM]
        center_terms[_LABEL_TERM] = center
        max_scale = select(scale == scale, maximum(max_scale, scale), scale)  # NaN propagates.
    return max_scale


@inline
def label_by_two_best(tile: Array, width: int, terms: Array, error_per_norm: float, labels: Array) -> bool:
    """Write each row's best centre to `labels` (TILE_SIZE,). Return whether all of them are certainly the nearest.

    A row's norm times `error_per_norm` bounds the error of its scores.
    """
    resolved_count = 0
    for offset in range(0, TILE_SIZE, LANES):  # One vector's features and scores fit in registers.
        norm = load(tile, NORM_PLANE * TILE_SIZE + offset)
        planes = get_span(tile, offset, tile.size - offset)
        scale = compute_scale(tile, norm)  # The tile is float32, so it serves as the dtype tag.
        best, second_best, best_labels = _find_two_best(planes, width, scale, terms)
        store(labels, offset, best_labels)
        error_bound = norm * full(norm, error_per_norm)
        # The margin is doubled because each product is rounded at the magnitude of the entire score.
        margin = compute_rounding_margin(norm, best + error_bound) * full(norm, 2)
        resolved_count += count_true_lanes(best + error_bound + margin < second_best - error_bound)
    return resolved_count == TILE_SIZE


@inline
def _find_two_best(planes: Array, width: int, scale: Lanes, terms: Array) -> tuple[Lanes, Lanes, Lanes]:
    """Return each lane's lowest score, its second lowest score, and the label of the lowest."""
    feature_0 = _load_feature(planes, 0, width) * scale
    feature_1 = _load_feature(planes, 1, width) * scale
    feature_2 = _load_feature(planes, 2, width) * scale
    feature_3 = _load_feature(planes, 3, width) * scale
    best = second_best = full(scale, np.inf)
    best_labels = full(scale, 0)
    for offset in range(0, terms.size, TERM_COUNT):
        center_terms = get_span(terms, offset, TERM_COUNT)
        score = fma(feature_0, full(scale, center_terms[0]), full(scale, center_terms[_CONSTANT_TERM]))
        score = fma(feature_1, full(scale, center_terms[1]), score)
        score = fma(feature_2, full(scale, center_terms[2]), score)
        if width == MAX_TWO_BEST_FEATURES:
            score = fma(feature_3, full(scale, center_terms[3]), score)
        best_labels = select(score < best, full(scale, center_terms[_LABEL_TERM]), best_labels)
        previous_best = best
        best = minimum(previous_best, score)
        second_best = minimum(second_best, maximum(previous_best, score))
    return best, second_best, best_labels


@inline
def _load_feature(planes: Array, feature: int, width: int) -> Lanes:
    """Load one vector of a feature's plane, or zeros if the rows have no such feature."""
    values: Lanes = load(planes, (HEADER_PLANES + feature) * TILE_SIZE) if feature < width else full(planes, 0)
    return values
