"""Optional sample weights. Numba compiles the unweighted case separately, so it has no overhead."""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, inline

# Totals up to this can be added and doubled without overflow.
MAX_TOTAL_WEIGHT = 1e307


@inline
def get_weight(weights: Array | None, row: int) -> float:
    """``weights[row]`` as float64, or 1 if `weights` is None."""
    if weights is None:
        return 1.0
    return np.float64(weights[as_unsigned(row)])
