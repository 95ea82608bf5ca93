"""Passes over all the rows that only evaluate: a mixture's E-step, its mean log density, and Bayes' rule."""

import functools
from collections.abc import Callable, Collection
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from fastml._inputs.matrices import Rows
from fastml._linalg.transpose import NO_ORDER
from fastml._runtime.arrays import Array
from fastml._runtime.pool import map_blocks, split_blocks
from fastml.mixture._blocks import NORMALIZATION_PRODUCTS, allocate_strip_scratch, choose_block_rows
from fastml.mixture._components import DensityParameters, from_whiteners
from fastml.mixture._expansion import build_expanded_model, choose_expansion_center
from fastml.mixture._kernel_models import build_kernel_model
from fastml.mixture.kernels.densities import KernelModel
from fastml.mixture.kernels.passes import RowOutputs, write_posteriors, write_responsibilities

type OutputName = Literal["probabilities", "log_densities", "labels"]
type _ModelFactory = Callable[[], KernelModel]

# By item size, the log of the smallest probability that is written, which is near the smallest normal number.
_MIN_LOG_PROBABILITY = {4: -87.0, 8: -708.0}
# A mean log density is computed in chunks of this many rows, which bounds its memory.
_CHUNK_ROWS = 1 << 19


def evaluate_rows(rows: Rows, parameters: DensityParameters, required: Collection[OutputName]) -> RowOutputs:
    """Run the E-step. The outputs that are not `required` have no rows."""
    component_count, width = parameters.means.shape
    min_log_ratio = _MIN_LOG_PROBABILITY[rows.itemsize]
    outputs = _allocate_outputs(len(rows), component_count, rows.dtype, required)
    model_factories = _list_model_factories(rows, parameters)

    def write_block(row_slice: slice) -> bool:
        block = rows[row_slice], NO_ORDER, 0, row_slice.stop - row_slice.start
        block_outputs = _slice_outputs(outputs, row_slice)
        for build_model in model_factories:
            model = build_model()
            strips = allocate_strip_scratch(component_count, width, model.log_constants.dtype)
            if write_responsibilities(model, block, min_log_ratio, strips, block_outputs):
                return True
        return False

    products_per_row = component_count * (width * parameters.whiteners.shape[2] + NORMALIZATION_PRODUCTS)
    if not all(map_blocks(write_block, len(rows), choose_block_rows(products_per_row))):
        raise create_overflow_error()
    return outputs


def _list_model_factories(rows: Rows, parameters: DensityParameters) -> list[_ModelFactory]:
    """A factory for each kernel model that is precise enough, from the fastest to the one with the widest range."""
    factories: list[_ModelFactory] = [functools.partial(build_kernel_model, parameters, np.float64)]
    if len(rows) < 1024 + 4 * parameters.means.shape[1]:  # With few rows, the checks below cost more than they save.
        return factories
    whiteners = parameters.whiteners
    use_float32 = rows.itemsize == 4 and from_whiteners(whiteners).suits_float32
    if use_float32:
        factories.insert(0, functools.partial(build_kernel_model, parameters, np.float32))
    center = choose_expansion_center(parameters, np.float32 if use_float32 else np.float64)
    if center is not None:
        is_spherical = bool((whiteners == whiteners[:, :1]).all())
        factories.insert(0, functools.partial(build_expanded_model, parameters, center, is_spherical))
    return [functools.cache(factory) for factory in factories]


def create_overflow_error() -> ValueError:
    """The error for a log density that is not finite."""
    return ValueError("X has a row so many standard deviations from every component that its log density overflows")


def compute_mean_log_density(rows: Rows, row_weights: Array | None, parameters: DensityParameters) -> float:
    """The weighted mean of the rows' log densities."""
    total = 0.0
    for row_slice in split_blocks(len(rows), _CHUNK_ROWS):
        outputs = evaluate_rows(rows[row_slice], parameters, ["log_densities"])
        log_densities = outputs.log_densities.astype(np.float64, copy=False)
        if row_weights is None:
            total += log_densities.sum()
        else:
            weights = row_weights[row_slice]
            total += np.sum(log_densities * weights, where=weights > 0)
    total_weight = len(rows) if row_weights is None else row_weights.sum(dtype=np.float64)
    return float(total / total_weight)


def compute_posteriors(log_likelihoods: Array, log_prior: Array) -> tuple[Array, Array] | None:
    """Each row's posterior probabilities and log evidence, or None if any log evidence is not finite.

    `log_likelihoods` is (rows, hypotheses), and `log_prior` is (hypotheses,).
    """
    row_count, hypothesis_count = log_likelihoods.shape
    outputs = _allocate_outputs(row_count, hypothesis_count, log_likelihoods.dtype, ["probabilities", "log_densities"])

    def write_block(row_slice: slice) -> bool:
        block = log_likelihoods[row_slice], NO_ORDER, 0, row_slice.stop - row_slice.start
        strips = allocate_strip_scratch(hypothesis_count, hypothesis_count, np.float64)
        strips.origin[:hypothesis_count] = -log_prior
        return write_posteriors(block, _MIN_LOG_PROBABILITY[8], strips, _slice_outputs(outputs, row_slice))

    if not all(map_blocks(write_block, row_count, 2**17 // hypothesis_count + 64)):
        return None
    return outputs.probabilities, outputs.log_densities


def _allocate_outputs(
    row_count: int, component_count: int, dtype: DTypeLike, required: Collection[OutputName]
) -> RowOutputs:
    probabilities = np.empty((row_count if "probabilities" in required else 0, component_count), dtype)
    log_densities = np.empty(row_count if "log_densities" in required else 0, dtype)
    labels = np.empty(row_count if "labels" in required else 0, np.intp)
    return RowOutputs(probabilities, log_densities, labels)


def _slice_outputs(outputs: RowOutputs, row_slice: slice) -> RowOutputs:
    return RowOutputs(outputs.probabilities[row_slice], outputs.log_densities[row_slice], outputs.labels[row_slice])
