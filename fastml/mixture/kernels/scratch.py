"""The scratch arrays of the mixture kernels, in the dtype that a pass computes in.

A strip is as many rows as a wide vector has lanes, stored as planes: one vector for each feature or component.
A tile is up to `TILE_ROWS` rows, stored as lines: `LINE_STRIDE` items for each feature or component.
"""

from typing import NamedTuple

from fastml._runtime.arrays import Array


class StripScratch(NamedTuple):
    """Flat arrays for the E-step on one strip."""

    terms: Array  # Up to 2 * features planes: the features, or the terms that `convert_to_terms` makes of them.
    deviations: Array  # The same size. The features minus a mean, and also the transpose's scratch.
    whitened: Array  # The same size. The deviations times a whitener.
    log_joints: Array  # A plane of log(weight · density) for each component, plus padding planes.
    origin: Array  # (features + LANES,), always float64. It is subtracted from each row by the transpose.


class TileScratch(NamedTuple):
    """Flat arrays for the M-step's sums over one tile."""

    terms: Array  # Up to 2 * features + 1 lines.
    gathered: Array  # The features of the rows that one component is responsible for. The last line has the weights.
    scaled_deviations: Array  # features + 1 lines: √r, then √r times each deviation, for responsibilities r.
    responsibilities: Array  # A line for each component, times the sample weights. Tied models add one per feature.
    row_indices: Array  # (TILE_ROWS,), uint32. The rows to gather.
    zero_bias: Array  # (features,) zeros if the deviations are to be whitened, and otherwise empty.
