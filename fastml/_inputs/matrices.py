"""Convert and validate feature matrices, and the arguments that must match them."""

from numbers import Integral
from typing import Any

import numpy as np

from fastml._inputs.containers import Container, as_array, as_contiguous, check_same_rows
from fastml._inputs.kernels.features import MAX_FEATURE_VALUE
from fastml._inputs.numbers import as_floats, as_weights, check_within, compute_value_range
from fastml._inputs.options import as_count
from fastml._runtime.arrays import Array

_MAX_ROW_WEIGHT = 1e50
# 137 GB of float64.
_MAX_SAMPLED_VALUES = 1 << 34


def as_matrix(value: Container, name: str = "X") -> Array:
    """A matrix of real numbers, in its original layout and dtype. Its values are not checked."""
    array = as_array(value, name)
    if array.ndim != 2:
        raise ValueError(f"{name} must be a matrix; for one feature, pass np.reshape({name}, (-1, 1))")
    return array if array.dtype.kind in "biuf" else as_floats(array, name)


def as_features(value: Container, name: str = "X") -> Array:
    """A contiguous, finite matrix. float32 stays float32, and other dtypes become float64."""
    matrix = as_floats(as_matrix(value, name), name)
    check_within(matrix, name, -MAX_FEATURE_VALUE, MAX_FEATURE_VALUE, "an infinite or too large value, {},")
    return matrix


class FeatureBlocks:
    """`X` for single-pass algorithms. Each slice of rows is converted and checked on access, while it is in cache."""

    def __init__(self, value: Container) -> None:
        self._matrix = as_matrix(value)
        self.shape = self._matrix.shape
        self.dtype = np.dtype("f4" if self._matrix.dtype == "f4" else "f8")
        self.itemsize = self.dtype.itemsize

    def __len__(self) -> int:
        return len(self._matrix)

    def read_unchecked(self, row_slice: slice) -> Array:
        """Converted rows, for a kernel that detects invalid values. Its caller then calls `check_block`."""
        return as_contiguous(self._matrix[row_slice], self.dtype)

    def check_block(self, block: Array) -> None:
        """Raise if `block`, a result of `read_unchecked`, contains an invalid value."""
        lowest, highest = compute_value_range(block)
        if not -MAX_FEATURE_VALUE <= lowest <= highest <= MAX_FEATURE_VALUE:
            as_features(self._matrix)  # This raises for the first invalid row of the entire matrix.

    def __getitem__(self, row_slice: slice) -> Array:
        block = self.read_unchecked(row_slice)
        self.check_block(block)
        return block


type Rows = Array | FeatureBlocks


def as_row_weights(value: Container | None, rows: Rows) -> Array | None:
    """One weight per row of a feature matrix, small enough that its product with a squared distance is finite."""
    weights = as_weights(value, _MAX_ROW_WEIGHT)
    check_same_rows(X=rows, sample_weight=weights)
    return weights


def as_points(value: Container, name: str, rows: Rows, point_count: int | None = None) -> Array:
    """A float64 copy of points in the feature space of `rows`, such as cluster centres."""
    points = as_features(value, name)
    expected_shape = (len(points) if point_count is None else point_count, rows.shape[1])
    if points.shape != expected_shape:
        raise ValueError(f"{name} must have shape {expected_shape}, not {points.shape}")
    return points.astype(np.float64)


def as_sample_count(value: object, name: str, values_per_sample: int) -> int:
    """The number of samples to generate, within the limit on their total size."""
    sample_count = as_count(value, name)
    if sample_count * values_per_sample > _MAX_SAMPLED_VALUES:
        raise ValueError(f"{name}={sample_count} is over the limit of 2**34 values; generate the samples in batches")
    return sample_count


type Random = np.random.Generator | np.random.RandomState


def as_random(random_state: object) -> Any:
    """A `Random`. For None it is the module `np.random`, which has the same functions, as in scikit-learn."""
    if random_state is None or random_state is np.random:
        return np.random
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return random_state
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return np.random.default_rng(int(random_state))
    raise ValueError(f"random_state must be None, an integer from 0 up or a NumPy generator, not {random_state!r}")
