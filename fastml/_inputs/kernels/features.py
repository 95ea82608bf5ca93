"""The types in which feature matrices are passed to kernels."""

from typing import NamedTuple

from fastml._runtime.arrays import Array

# Below this, sums of squared differences cannot overflow float64 for any matrix that fits in memory.
MAX_FEATURE_VALUE = 1e120


class Dense(NamedTuple):
    """A C-contiguous, finite matrix."""

    values: Array  # (rows, features)


class Sparse(NamedTuple):
    """A CSR matrix whose structure has been validated."""

    values: Array  # (entries,)
    columns: Array  # (entries,)
    offsets: Array  # (rows + 1,)
