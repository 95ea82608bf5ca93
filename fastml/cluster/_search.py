"""Single passes over rows with fixed centres: labels, distances and inertia."""

import math

import numpy as np

from fastml._inputs.matrices import FeatureBlocks, Rows
from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._runtime.pool import map_blocks, map_tasks
from fastml.cluster._distance_filter import DistanceFilter, split_filter_blocks
from fastml.cluster.kernels.distances import CENTER_BLOCK, label_exactly, write_all_distances, write_assigned_distances

# A block is processed in chunks of about this many values, which stay in cache from packing to the exact distances.
_CHUNK_VALUES = 1 << 18
# Up to this many multiplications, an exhaustive search is faster than setting up a distance filter.
_MAX_EXHAUSTIVE_PRODUCTS = 1 << 17
_DISTANCES_BUFFER = ScratchBuffer()
_ROW_PAIR_BUFFER = ScratchBuffer()


def find_nearest(rows: Rows, centers: Array, distances: Array | None = None) -> Array:
    """Return each row's label. If `distances` is given, also write each row's squared distance to it."""
    labels = np.empty(len(rows), np.int32)
    center_count, width = centers.shape
    if len(rows) * center_count * (width + 8) <= _MAX_EXHAUSTIVE_PRODUCTS:
        label_exactly(rows[:], centers, labels, np.empty(labels.size) if distances is None else distances)
    else:
        _label_with_filter(rows, centers, labels, distances)
    return labels


def _label_with_filter(rows: Rows, centers: Array, labels: Array, distances: Array | None) -> None:
    distance_filter = DistanceFilter(rows, len(centers))
    distance_filter.calibrate(centers)
    packed_centers = distance_filter.pack_centers(centers)
    chunk_size = max(_CHUNK_VALUES // centers.shape[1] // 256, 1) * 256

    def label_chunk(row_slice: slice) -> None:
        if isinstance(rows, FeatureBlocks):  # Packing detects invalid values, so they need no separate pass.
            chunk = rows.read_unchecked(row_slice)
            distance_filter.label_rows(chunk, packed_centers, labels[row_slice], rows.check_block)
        else:
            chunk = rows[row_slice]
            distance_filter.label_rows(chunk, packed_centers, labels[row_slice])
        if distances is not None:
            write_assigned_distances(chunk, centers, labels[row_slice], distances[row_slice])

    def label_block(block: slice) -> None:
        for start in range(block.start, block.stop, chunk_size):
            label_chunk(slice(start, min(start + chunk_size, block.stop)))

    map_tasks(label_block, split_filter_blocks(rows, len(centers)))


def find_labels_and_inertia(rows: Rows, weights: Array | None, centers: Array) -> tuple[Array, float]:
    """Return each row's label, and the inertia, from one pass."""
    distances = np.empty(len(rows))
    labels = find_nearest(rows, centers, distances)
    if weights is not None:
        distances *= weights
    return labels, float(distances.sum())


def compute_assigned_distances(rows: Array, centers: Array, labels: Array) -> Array:
    """Return each row's squared distance to ``centers[labels[row]]``."""
    distances = np.empty(len(rows))

    def measure_block(row_slice: slice) -> None:
        write_assigned_distances(rows[row_slice], centers, labels[row_slice], distances[row_slice])

    map_blocks(measure_block, len(rows), _choose_rows_per_block(rows))
    return distances


def compute_inertia(rows: Array, weights: Array | None, centers: Array, labels: Array) -> float:
    """Return the weighted sum of `compute_assigned_distances`, without storing all the distances."""

    def sum_block(row_slice: slice) -> float:
        distances = _DISTANCES_BUFFER.get_array(row_slice.stop - row_slice.start, np.float64)
        write_assigned_distances(rows[row_slice], centers, labels[row_slice], distances)
        if weights is not None:
            distances *= weights[row_slice]
        return float(distances.sum())

    return math.fsum(map_blocks(sum_block, len(rows), _choose_rows_per_block(rows)))


def compute_all_distances(rows: Rows, centers: Array) -> Array:
    """Return the matrix of distances (not squared), with shape (rows, centres) and the rows' dtype."""
    width = rows.shape[1]
    distances = np.empty((len(rows), len(centers)), rows.dtype)
    padded_centers = np.pad(centers, ((0, -len(centers) % CENTER_BLOCK), (0, 0)))
    center_blocks = padded_centers.reshape(-1, CENTER_BLOCK, width).transpose(0, 2, 1).copy()

    def measure_block(row_slice: slice) -> None:
        scratch = _ROW_PAIR_BUFFER.get_array(2 * len(padded_centers), rows.dtype)
        write_all_distances(rows[row_slice], center_blocks, scratch, distances[row_slice])

    map_blocks(measure_block, len(rows), 2**24 // (len(padded_centers) * (width + 16)))
    return distances


def _choose_rows_per_block(rows: Array) -> int:
    """The block size for a pass that computes one distance per row."""
    return 2**20 // int(rows.shape[1] + 16)
