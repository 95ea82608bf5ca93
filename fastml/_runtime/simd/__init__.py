"""Explicit vectors for Numba kernels, as wide as the CPU's registers.

Only this package emits CPU-specific code. Vectors support the arithmetic and comparison operators; a
comparison gives a mask for `select`. Use them where LLVM does not vectorise a plain loop well.
"""

from fastml._runtime.cpu import REGISTERS, VECTOR_BYTES
from fastml._runtime.simd.access import (
    gather_as,
    load,
    load_as,
    load_padded,
    load_padded_as,
    store,
    store_padded,
    store_where,
)
from fastml._runtime.simd.across import (
    compute_prefix_sum,
    count_true_lanes,
    extract_lane,
    find_lowest_bit,
    find_min_lane,
    pack_mask_bits,
    sum_four_vectors,
    sum_lanes,
    transpose_square,
)
from fastml._runtime.simd.constructors import (
    create_wide_zeros,
    full,
    get_lane_count,
    get_lane_indices,
    with_dtype,
    zeros,
)
from fastml._runtime.simd.dots import (
    FAST_DOT_DTYPES,
    add_dots,
    convert_dots_to_floats,
    convert_floats_to_dots,
    flip_bits,
    pack_quantized,
)
from fastml._runtime.simd.elementary import exp, exp_in_range, log, log_in_range, log_of_sum, negate
from fastml._runtime.simd.lanewise import (
    absolute,
    add_in_any_order,
    cast_like,
    count_ones,
    floor,
    fma,
    is_not_greater,
    select,
    sqrt,
)
from fastml._runtime.simd.vectors import BITS_PER_CYCLE, LANES, WIDE, Lanes

__all__ = [
    "BITS_PER_CYCLE",
    "FAST_DOT_DTYPES",
    "LANES",
    "REGISTERS",
    "VECTOR_BYTES",
    "WIDE",
    "Lanes",
    "absolute",
    "add_dots",
    "add_in_any_order",
    "cast_like",
    "compute_prefix_sum",
    "convert_dots_to_floats",
    "convert_floats_to_dots",
    "count_ones",
    "count_true_lanes",
    "create_wide_zeros",
    "exp",
    "exp_in_range",
    "extract_lane",
    "find_lowest_bit",
    "find_min_lane",
    "flip_bits",
    "floor",
    "fma",
    "full",
    "gather_as",
    "get_lane_count",
    "get_lane_indices",
    "is_not_greater",
    "load",
    "load_as",
    "load_padded",
    "load_padded_as",
    "log",
    "log_in_range",
    "log_of_sum",
    "negate",
    "pack_mask_bits",
    "pack_quantized",
    "select",
    "sqrt",
    "store",
    "store_padded",
    "store_where",
    "sum_four_vectors",
    "sum_lanes",
    "transpose_square",
    "with_dtype",
    "zeros",
]
