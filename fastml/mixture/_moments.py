"""The pass over all the rows that computes the sufficient statistics of one EM iteration."""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._linalg.gemm import round_up_to_block
from fastml._linalg.transpose import NO_ORDER
from fastml._runtime.arrays import Array
from fastml._runtime.pool import sum_blocks
from fastml._runtime.simd import VECTOR_BYTES
from fastml.mixture._blocks import (
    NORMALIZATION_PRODUCTS,
    allocate_strip_scratch,
    allocate_tile_scratch,
    choose_block_rows,
)
from fastml.mixture.kernels.densities import KernelModel, TriangularModel
from fastml.mixture.kernels.expanded import ExpandedModel
from fastml.mixture.kernels.passes import sum_moments
from fastml.mixture.kernels.scratch import StripScratch, TileScratch

NO_LABELS = np.empty(0, np.int32)
# By item size, the log of a responsibility that a fit ignores: a billion such rows change no digit of a component.
_MIN_LOG_RATIO = {4: -35.0, 8: -58.0}
# Gathering one feature of a row takes about as long as this many vectors of products.
_GATHER_COST = 3


class Moments(NamedTuple):
    """The sufficient statistics of one iteration. Those of disjoint rows merge by addition."""

    sums: Array  # As `add_tile` writes them.
    log_likelihood: float  # Σ weight · log density.

    def __add__(self, other: Any) -> Moments:
        return Moments(self.sums + other.sums, self.log_likelihood + other.log_likelihood)


# A `MomentPass`, or a function with the same arguments that merges the results of several.
type MomentSummer = Callable[[KernelModel, Array, bool, Array], Moments]


class MomentPass:
    """Computes `Moments` over fixed rows. All calls must have the same component count, as they reuse the scratch."""

    def __init__(self, rows: Array, weights: Array | None) -> None:
        self._rows = rows
        self._weights = weights
        self._thread_local = threading.local()

    def __call__(self, model: KernelModel, centers: Array, should_whiten: bool, labels: Array = NO_LABELS) -> Moments:
        """Sum about `centers`, which are in the model's dtype. An `ExpandedModel` uses only their shape."""
        sums_shape = _get_sums_shape(model, *centers.shape)
        min_log_ratio = _MIN_LOG_RATIO[centers.itemsize]
        max_gather_fraction = _compute_max_gather_fraction(model, centers.shape[1], centers.itemsize)

        def sum_block(row_slice: slice) -> Moments:
            block = self._rows[row_slice], NO_ORDER, 0, row_slice.stop - row_slice.start
            weights = None if self._weights is None else self._weights[row_slice]
            block_labels = labels[row_slice]
            strips, tiles = self._get_scratch(centers, should_whiten)
            sums = np.zeros(sums_shape)
            log_likelihood = sum_moments(
                model, block, weights, block_labels, centers, min_log_ratio, max_gather_fraction, strips, tiles, sums
            )
            return Moments(sums, log_likelihood)

        sums_size = math.prod(sums_shape)
        block_rows = choose_block_rows(sums_size + NORMALIZATION_PRODUCTS * len(centers))
        return sum_blocks(sum_block, len(self._rows), block_rows, 8 * sums_size)

    def _get_scratch(self, centers: Array, should_whiten: bool) -> tuple[StripScratch, TileScratch]:
        """The calling thread's scratch, allocated on first use."""
        cache: dict[Any, tuple[StripScratch, TileScratch]] = vars(self._thread_local)
        key = centers.dtype, should_whiten
        if key not in cache:
            component_count, width = centers.shape
            strips = allocate_strip_scratch(component_count, width, centers.dtype)
            tiles = allocate_tile_scratch(component_count, width, centers.dtype, should_whiten)
            cache[key] = strips, tiles
        return cache[key]


def _get_sums_shape(model: KernelModel, component_count: int, width: int) -> tuple[int, ...]:
    if isinstance(model, ExpandedModel):
        row_count = component_count + width if len(model.whiteners) else component_count
        return round_up_to_block(row_count), round_up_to_block(model.coefficients.shape[1] + 1)
    if isinstance(model, TriangularModel):
        side = round_up_to_block(width + 1)
        return component_count, side, side
    return component_count, width + 2, 2


def _compute_max_gather_fraction(model: KernelModel, width: int, itemsize: int) -> float:
    """The fraction of a tile's rows up to which gathering and summing them is faster than summing all the rows."""
    products_per_feature = 2 + width / 2 if isinstance(model, TriangularModel) else 2
    return products_per_feature / (products_per_feature + _GATHER_COST * VECTOR_BYTES / itemsize)
