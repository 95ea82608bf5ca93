"""Passes over a block of rows, one strip at a time: the sums of an EM iteration, the E-step alone, and Bayes' rule."""

from typing import NamedTuple

import numpy as np

from fastml._linalg.gemm_kernels import LINE_STRIDE, TILE_ROWS
from fastml._linalg.planes import (
    exponentiate_planes,
    find_plane_index,
    find_plane_max,
    load_plane,
    scale_planes,
    write_planes_as_rows,
)
from fastml._linalg.transpose import Block, transpose_to_strip
from fastml._losses.kernels.class_losses import write_one_hot_targets
from fastml._losses.kernels.losses import multiply_ignoring_zero
from fastml._runtime.arrays import Array
from fastml._runtime.jit import inline, kernel
from fastml._runtime.memory import get_span
from fastml._runtime.simd import (
    Lanes,
    absolute,
    cast_like,
    count_true_lanes,
    create_wide_zeros,
    full,
    get_lane_count,
    load_padded_as,
    store,
    sum_lanes,
    with_dtype,
)
from fastml._runtime.vector_math import load_weights
from fastml.mixture.kernels.densities import KernelModel, convert_to_terms, write_log_joints
from fastml.mixture.kernels.moments import add_tile
from fastml.mixture.kernels.scratch import StripScratch, TileScratch


class RowOutputs(NamedTuple):
    """The results of an E-step. An array with no rows is not computed."""

    probabilities: Array  # (rows, components)
    log_densities: Array  # (rows,)
    labels: Array  # (rows,). The most probable component.


@kernel
def sum_moments(
    model: KernelModel,
    block: Block,
    weights: Array | None,
    labels: Array,
    centers: Array,
    min_log_ratio: float,
    max_gather_fraction: float,
    strips: StripScratch,
    tiles: TileScratch,
    sums: Array,
) -> float:
    """Add the rows to each component's `sums`, as `add_tile` does, and return Σ weight · log density.

    `weights` is (rows,), and `centers` is (components, features). `labels` is empty, or is (rows,) and replaces the
    E-step. A responsibility is set to zero if the log of its ratio to the row's largest is below `min_log_ratio`.
    """
    _, _, _, row_count = block
    log_joints = strips.log_joints
    component_count = len(centers)
    like = create_wide_zeros(strips.terms)
    log_likelihood = with_dtype(like, np.float64)
    for start in range(0, row_count, TILE_ROWS):
        tile_size = 0
        for row in range(start, min(start + TILE_ROWS, row_count), get_lane_count(like)):
            transpose_to_strip(block, row, strips.origin, 1.0, strips.deviations, strips.terms)
            term_count = convert_to_terms(model, like, strips.terms)
            row_weights = load_weights(weights, log_likelihood, row, row_count)
            scale = full(like, 1)
            if labels.size:
                write_one_hot_targets(load_padded_as(like, labels, row), log_joints, component_count)
            else:
                write_log_joints(model, like, strips.terms, strips.deviations, log_joints)
                max_log_joint = find_plane_max(like, log_joints, component_count)
                scale, log_sum = exponentiate_planes(max_log_joint, log_joints, component_count, min_log_ratio)
                log_density = cast_like(log_likelihood, max_log_joint) + cast_like(log_likelihood, log_sum)
                log_likelihood = log_likelihood + multiply_ignoring_zero(row_weights, log_density)
            scale = scale * cast_like(like, row_weights)
            for term in range(term_count):
                store(tiles.terms, term * LINE_STRIDE + tile_size, load_plane(like, strips.terms, term))
            for component in range(component_count):
                responsibility = multiply_ignoring_zero(scale, load_plane(like, log_joints, component))
                store(tiles.responsibilities, component * LINE_STRIDE + tile_size, responsibility)
            tile_size += get_lane_count(like)
        add_tile(model, tile_size, centers, max_gather_fraction, strips, tiles, sums)
    return float(sum_lanes(log_likelihood))


@kernel
def write_responsibilities(
    model: KernelModel, block: Block, min_log_ratio: float, strips: StripScratch, out: RowOutputs
) -> bool:
    """Run the E-step on a block of shape (rows, features). Returns whether every log density is finite."""
    _, _, _, row_count = block
    like = create_wide_zeros(strips.terms)
    component_count = out.probabilities.shape[1]
    failure_count = 0
    for row in range(0, row_count, get_lane_count(like)):
        transpose_to_strip(block, row, strips.origin, 1.0, strips.deviations, strips.terms)
        convert_to_terms(model, like, strips.terms)
        write_log_joints(model, like, strips.terms, strips.deviations, strips.log_joints)
        failure_count += _write_strip(like, strips.log_joints, component_count, row, row_count, min_log_ratio, out)
    return not failure_count


@kernel
def write_posteriors(block: Block, min_log_ratio: float, strips: StripScratch, out: RowOutputs) -> bool:
    """As `write_responsibilities`, for log-likelihoods of shape (rows, hypotheses).

    `strips.origin` holds the negated log prior, so that the transpose yields the log joint probabilities.
    """
    log_likelihoods, _, _, row_count = block
    like = create_wide_zeros(strips.log_joints)
    hypothesis_count = log_likelihoods.shape[1]
    failure_count = 0
    for row in range(0, row_count, get_lane_count(like)):
        transpose_to_strip(block, row, strips.origin, 1.0, strips.deviations, strips.log_joints)
        failure_count += _write_strip(like, strips.log_joints, hypothesis_count, row, row_count, min_log_ratio, out)
    return not failure_count


@inline
def _write_strip(
    like: Lanes, log_joints: Array, plane_count: int, row: int, row_count: int, min_log_ratio: float, out: RowOutputs
) -> int:
    """Write the outputs for the strip that starts at `row`. Returns the count of lanes that are not finite."""
    strip_rows = min(get_lane_count(like), row_count - row)
    log_density = find_plane_max(like, log_joints, plane_count)  # Only its largest term, until `log_sum` is added.
    scratch_plane = get_span(log_joints, plane_count * get_lane_count(like), get_lane_count(like))
    if out.labels.size:
        store(scratch_plane, 0, find_plane_index(log_density, log_joints, plane_count))
        write_planes_as_rows(scratch_plane, 1, strip_rows, get_span(out.labels, row, strip_rows))
    if out.probabilities.size or out.log_densities.size:
        scale, log_sum = exponentiate_planes(log_density, log_joints, plane_count, min_log_ratio)
        log_density = log_density + log_sum
        if out.log_densities.size:
            store(scratch_plane, 0, log_density)
            write_planes_as_rows(scratch_plane, 1, strip_rows, get_span(out.log_densities, row, strip_rows))
        if out.probabilities.size:
            scale_planes(log_joints, plane_count, scale)
            probabilities = get_span(out.probabilities, row * plane_count, strip_rows * plane_count)
            write_planes_as_rows(log_joints, plane_count, strip_rows, probabilities)
    return int(get_lane_count(like) - count_true_lanes(absolute(log_density) < full(like, np.inf)))
