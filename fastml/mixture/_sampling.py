"""Draw random rows from a mixture."""

import numpy as np

from fastml._inputs.matrices import Random
from fastml._linalg.cholesky import apply_cholesky_factor
from fastml._linalg.normal_draws import draw_normals
from fastml._runtime.arrays import Array
from fastml.mixture._components import Components


def draw_rows(mixture: Components, row_count: int, random: Random) -> tuple[Array, Array]:
    """Returns the rows, of shape (row_count, features), and the component of each. They are sorted by component."""
    weights, means, covariances = mixture
    factors = covariances.cholesky_factors
    counts = random.multinomial(row_count, weights / weights.sum())
    ends = counts.cumsum()
    rows = np.empty((row_count, means.shape[1]))

    def transform_block(row_slice: slice) -> None:
        first_component = ends.searchsorted(row_slice.start, "right")
        last_component = ends.searchsorted(row_slice.stop)
        for component in range(first_component, last_component + 1):
            start = max(ends[component] - counts[component], row_slice.start)
            stop = min(ends[component], row_slice.stop)
            factor = factors[component % len(factors)]  # A tied mixture has only one.
            apply_cholesky_factor(rows[start:stop], factor, means[component])

    draw_normals(rows, random, transform_block)
    return rows, np.repeat(np.arange(len(means)), counts)
