"""The margins of consecutive rows.

Each `predict_*` fills `out`, of shape (rows, outputs), from row `start` on, and returns whether all of it is finite.
"""

import numpy as np

from fastml._inputs.kernels.features import Dense, Sparse
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, inline, kernel
from fastml._runtime.memory import get_span
from fastml._runtime.simd import fma, full, load_as, select, store_padded, zeros
from fastml.linear.kernels.gradient import PREFETCH_DISTANCE
from fastml.linear.kernels.margins import write_margins
from fastml.linear.kernels.rows import GROUP_SIZE


@kernel
def predict_rows(
    rows: Dense | Sparse, start: int, coefs: Array, intercepts: Array, row_indices: Array, planes: Array, out: Array
) -> bool:
    """The general kernel. `coefs` and `planes` are as for `write_margins`.

    `intercepts` has the shape (outputs,). `row_indices` is scratch of shape (2 * GROUP_SIZE,).
    """
    for group_start in range(0, len(out), GROUP_SIZE):
        row_count = min(GROUP_SIZE, len(out) - group_start)
        for lane in range(row_count):
            row_indices[lane] = start + group_start + lane
            row_indices[GROUP_SIZE + lane] = start + min(group_start + lane + PREFETCH_DISTANCE, len(out) - 1)
        group = get_span(row_indices, 0, row_count)
        upcoming = get_span(row_indices, GROUP_SIZE, row_count)
        write_margins(rows, None, group, upcoming, False, coefs, planes)
        for lane in range(row_count):
            for output in range(out.shape[1]):
                margin = planes[as_unsigned(output * GROUP_SIZE + lane)] + intercepts[output]
                out[as_unsigned(group_start + lane), output] = margin
    return _is_finite(get_span(out, 0, out.size))


@kernel
def predict_outputs(values: Array, start: int, transposed_coefs: Array, out: Array) -> bool:
    """With one output in each lane, for a dense matrix `values` in any memory order.

    `transposed_coefs` has the shape (features + 1, outputs padded to a multiple of `GROUP_SIZE`). Its last row holds
    the intercepts.
    """
    row_count, output_count = out.shape
    width = values.shape[1]
    stride = transposed_coefs.shape[1]
    zero = zeros(np.float64, GROUP_SIZE)
    for row_0 in range(0, row_count, 4):
        row_1 = min(row_0 + 1, row_count - 1)
        row_2 = min(row_0 + 2, row_count - 1)
        row_3 = min(row_0 + 3, row_count - 1)
        values_0 = values[start + row_0]
        values_1 = values[start + row_1]
        values_2 = values[start + row_2]
        values_3 = values[start + row_3]
        # Padding lanes overwrite the next row's first outputs, so those are written last.
        for output in range(stride - GROUP_SIZE, -1, -GROUP_SIZE):
            sums_0 = sums_1 = sums_2 = sums_3 = load_as(zero, transposed_coefs, width * stride + output)
            for feature in range(width):
                coef = load_as(zero, transposed_coefs, feature * stride + output)
                sums_0 = fma(full(zero, values_0[feature]), coef, sums_0)
                sums_1 = fma(full(zero, values_1[feature]), coef, sums_1)
                sums_2 = fma(full(zero, values_2[feature]), coef, sums_2)
                sums_3 = fma(full(zero, values_3[feature]), coef, sums_3)
            store_padded(out, row_0 * output_count + output, sums_0)
            store_padded(out, row_1 * output_count + output, sums_1)
            store_padded(out, row_2 * output_count + output, sums_2)
            store_padded(out, row_3 * output_count + output, sums_3)
    return _is_finite(get_span(out, 0, out.size))


@inline
def _is_finite(values: Array) -> bool:
    is_finite = True
    for index in range(values.size):
        is_finite &= abs(values[index]) < np.inf
    return is_finite


@kernel
def write_argmax(margins: Array, class_indices: Array) -> None:
    """Write the argmax of each row of `margins`, (rows, classes), to `class_indices`, (rows,).

    NumPy's `argmax` is five times as slow on short rows.
    """
    for row in range(len(margins)):
        row_margins = get_span(margins, row * margins.shape[1], margins.shape[1])
        best_column = 0
        max_margin = row_margins[0]
        for column in range(row_margins.size):
            is_higher = row_margins[column] > max_margin  # A branch on this would be unpredictable.
            best_column = select(is_higher, column, best_column)
            max_margin = select(is_higher, row_margins[column], max_margin)
        class_indices[row] = best_column
