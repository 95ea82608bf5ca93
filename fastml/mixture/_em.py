"""One iteration of EM, in the cheapest arithmetic that keeps it accurate.

Sums are computed in the rows' dtype: about one centre if all the means are near it, and otherwise about each mean. If
the result shows a loss of precision, the pass is repeated: about the new means if they moved far, and in float64 if
features are collinear. If even float64 cannot hold a covariance's smallest eigenvalue, the rows are whitened first.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastml._runtime.arrays import Array
from fastml.mixture._components import Components, factorize_covariances
from fastml.mixture._expansion import (
    build_expanded_model,
    center_expanded_sums,
    choose_expansion_center,
    measure_cancellation,
)
from fastml.mixture._kernel_models import build_kernel_model
from fastml.mixture._m_step import MAX_INFLATION, compute_mixing_weights, run_m_step
from fastml.mixture._moments import NO_LABELS, Moments, MomentSummer
from fastml.mixture._passes import create_overflow_error

# By item size, the maximum squared shift of a mean from the centre of its sums, in variances.
_MAX_SQUARED_SHIFT = {4: 64, 8: 2**16}
# Each pass about the new means gains over 40 bits, and features are under 2**400.
_MAX_PASSES = 12
# Twice the limit for choosing the expansion, so that a mixture that just crosses that limit needs no second pass.
_MAX_CANCELLATION = 2


class Iteration(NamedTuple):
    """The result of an E-step and an M-step."""

    mixture: Components
    log_likelihood: float  # The weighted mean, under the mixture before the update.
    empty_components: tuple[int, ...]


class EmSolver:
    """Updates mixtures of one covariance type. `dtype` is that of the rows, and `floors` is (features,)."""

    def __init__(self, sum_rows: MomentSummer, dtype: DTypeLike, covariance_type: str, floors: Array) -> None:
        self._sum_rows = sum_rows
        self._dtype = dtype
        self._covariance_type = covariance_type
        self._floors = floors

    def estimate_from_labels(self, labels: Array, centers: Array) -> Components:
        """The M-step for a label in each row. `centers`, of shape (components, features), are near the means."""
        component_count, width = centers.shape
        matrix_count = 1 if self._covariance_type == "tied" else component_count
        column_count = width if self._covariance_type in ("full", "tied") else 1
        variances = np.where(self._floors, self._floors, 1)
        covariances = factorize_covariances(np.zeros((matrix_count, width, column_count)), variances)
        placeholder = Components(np.ones(component_count), centers, covariances)
        return self.run_iteration(placeholder, labels).mixture

    def run_iteration(self, mixture: Components, labels: Array = NO_LABELS) -> Iteration:
        """Update `mixture`. If there are `labels`, they replace the E-step."""
        should_whiten = mixture.covariances.max_inflation > MAX_INFLATION
        use_float32 = self._dtype == np.float32 and mixture.covariances.suits_float32
        if not should_whiten:
            iteration = self._iterate_expanded(mixture, labels, use_float32)
            if iteration is not None:
                return iteration
        return self._iterate_centered(mixture, labels, use_float32, should_whiten)

    def _iterate_expanded(self, mixture: Components, labels: Array, use_float32: bool) -> Iteration | None:
        """Sum about one centre. Returns None if that is inapplicable or inaccurate, or if a component is empty."""
        dtype = np.float32 if use_float32 else np.float64
        parameters = mixture.density_parameters
        center = choose_expansion_center(parameters, dtype, is_start=bool(labels.size))
        if center is None:
            return None
        with np.errstate(all="ignore"):
            model = build_expanded_model(parameters, center, self._covariance_type == "spherical")
            moments = self._sum_rows(model, mixture.means.astype(dtype), False, labels)
            total_weights, shifts, matrices = center_expanded_sums(model, moments.sums, len(mixture.means))
        if not (math.isfinite(moments.log_likelihood) and np.isfinite(matrices).all() and total_weights.all()):
            return None
        means = center + shifts
        covariances = factorize_covariances(matrices, self._floors)
        is_precise = covariances.suits_float32 if use_float32 else covariances.max_inflation <= MAX_INFLATION
        if not (is_precise and measure_cancellation(means, covariances.whiteners, center) <= _MAX_CANCELLATION):
            return None
        updated = Components(compute_mixing_weights(total_weights), means, covariances)
        return Iteration(updated, moments.log_likelihood / float(total_weights.sum()), ())

    def _iterate_centered(
        self, mixture: Components, labels: Array, use_float32: bool, should_whiten: bool
    ) -> Iteration:
        """Sum about each component's mean, and repeat the pass until the result is accurate."""
        updated_means: Array | None = None
        for _ in range(_MAX_PASSES):
            model = build_kernel_model(mixture.density_parameters, np.float32 if use_float32 else np.float64)
            centers = model.means if updated_means is None else updated_means.astype(model.means.dtype)
            moments = self._sum_rows(model, centers, should_whiten, labels)
            if _has_overflowed(moments, centers.shape[1], use_float32):
                if not use_float32:
                    raise create_overflow_error()
                use_float32 = False
                continue
            updated, max_squared_shift, empty_components = run_m_step(
                mixture.covariances, moments.sums, centers, should_whiten, self._covariance_type, self._floors
            )
            if use_float32 and not updated.covariances.suits_float32:
                use_float32 = False
            elif max_squared_shift <= _MAX_SQUARED_SHIFT[centers.itemsize]:
                break
            updated_means = updated.means
        if math.isinf(updated.covariances.max_inflation):
            raise ValueError("a component has no variance left in a feature; raise reg_covar or lower n_components")
        total_weight = float(moments.sums[:, 0, 0].sum())
        return Iteration(updated, moments.log_likelihood / total_weight, empty_components)


def _has_overflowed(moments: Moments, width: int, is_float32: bool) -> bool:
    """The rows of `moments.sums` past ``width + 1`` are padding. The sums are only checked in float32."""
    if not math.isfinite(moments.log_likelihood):
        return True
    return is_float32 and not np.isfinite(moments.sums[:, : width + 1]).all()
