"""Each vector operation against NumPy, for each dtype, on one register and on a wide vector.

`make test-slow` repeats this module at the other vector widths. `test_elementary` covers `exp` and `log`.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy.testing import assert_allclose, assert_array_equal

from fastml._runtime import simd
from fastml._runtime.jit import inline, kernel

INTEGER_DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOAT_DTYPES = ["float32", "float64"]
DTYPES = INTEGER_DTYPES + FLOAT_DTYPES


def get_lane_counts(dtype):
    register_lanes = simd.VECTOR_BYTES // np.dtype(dtype).itemsize
    return register_lanes, simd.WIDE * register_lanes


def draw_values(rng, dtype, shape):
    """Integers span the dtype's range. Floats are multiples of 1/4, so that their sums are exact."""
    if dtype in FLOAT_DTYPES:
        return (rng.integers(-999, 999, shape) / 4).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def run_on_both_vectors(apply, inputs, output_count):
    """Yields the inputs and outputs of one register, and then of a wide vector."""
    outputs = np.zeros((2, output_count, inputs.shape[1]), inputs.dtype)
    scalars = apply(inputs, outputs)
    for index, lane_count in enumerate(get_lane_counts(inputs.dtype)):
        yield inputs[:, :lane_count], outputs[index, :, :lane_count], scalars[index]


@inline
def apply_common_operations(like, inputs, outputs):
    left = simd.load_as(like, inputs[0], 0)
    right = simd.load_as(like, inputs[1], 0)
    simd.store(outputs[0], 0, (left + right) * right - left)
    simd.store(outputs[1], 0, simd.select(left < right, left, simd.full(like, 7)))
    selected_count = simd.store_where(outputs[2], 0, left, left <= right)
    counts = (
        simd.get_lane_count(like),
        simd.count_true_lanes(left == left),
        simd.count_true_lanes(left < right),
        selected_count,
    )
    return counts, simd.sum_lanes(left), simd.extract_lane(left, simd.get_lane_count(like) - 1)


@kernel
def apply_common(inputs, outputs):
    register_scalars = apply_common_operations(simd.load(inputs, 0), inputs, outputs[0])
    return register_scalars, apply_common_operations(simd.create_wide_zeros(inputs), inputs, outputs[1])


@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic_masks_and_reductions(rng, dtype):
    inputs = draw_values(rng, dtype, (2, get_lane_counts(dtype)[1]))
    inputs[1, ::5] = inputs[0, ::5]
    for (left, right), outputs, (counts, total, last) in run_on_both_vectors(apply_common, inputs, 3):
        selected = left[left <= right]
        assert_array_equal(outputs[0], (left + right) * right - left)
        assert_array_equal(outputs[1], np.where(left < right, left, 7))
        assert_array_equal(outputs[2, : selected.size], selected)
        assert counts == (left.size, left.size, np.sum(left < right), selected.size)
        assert total == left.sum(dtype=dtype)
        assert last == left[-1]


@inline
def copy_padded_vector(like, source, start, loaded, stored):
    vector = simd.load_padded_as(like, source, start)
    simd.store(loaded, 0, vector)
    simd.store_padded(stored, 0, vector)


@kernel
def copy_padded(source, start, loaded, register_target, wide_target):
    copy_padded_vector(simd.load_padded(source, start), source, start, loaded[0], register_target)
    copy_padded_vector(simd.create_wide_zeros(source), source, start, loaded[1], wide_target)
    simd.store(loaded[2], 0, simd.load_padded(source, start))


@pytest.mark.parametrize(("dtype", "step"), [*((dtype, 1) for dtype in DTYPES), ("int16", 3), ("float32", 3)])
def test_padded_access_stops_at_the_end_of_the_array(dtype, step):
    register_lanes, wide_lanes = get_lane_counts(dtype)
    source = (np.arange(step * (wide_lanes + 2)) % 100 + 1).astype(dtype)[::step]
    for start in range(source.size + 2):
        expected = np.append(source, np.zeros(2 * wide_lanes, dtype))[start : start + wide_lanes]
        loaded = np.empty((3, wide_lanes), dtype)
        targets = np.full((2, wide_lanes + 4), 127, dtype)
        target_size = start + 1
        copy_padded(source, start, loaded, targets[0, :target_size], targets[1, :target_size])
        assert_array_equal(loaded[2, :register_lanes], expected[:register_lanes])
        for index, lane_count in enumerate((register_lanes, wide_lanes)):
            stored_count = min(target_size, lane_count)
            assert_array_equal(loaded[index, :lane_count], expected[:lane_count])
            assert_array_equal(targets[index, :stored_count], expected[:stored_count])
            assert (targets[index, stored_count:] == 127).all()


@inline
def apply_integer_operations(like, inputs, outputs):
    left = simd.load_as(like, inputs[0], 0)
    right = simd.load_as(like, inputs[1], 0)
    simd.store(outputs[0], 0, (left & right) ^ (left | simd.full(like, 5)))
    simd.store(outputs[1], 0, left >> simd.full(like, 3))
    simd.store(outputs[2], 0, simd.compute_prefix_sum(left))
    simd.store(outputs[3], 0, simd.count_ones(left))
    return 0


@kernel
def apply_integer(inputs, outputs):
    register_scalars = apply_integer_operations(simd.load(inputs, 0), inputs, outputs[0])
    return register_scalars, apply_integer_operations(simd.create_wide_zeros(inputs), inputs, outputs[1])


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_integer_operations(rng, dtype):
    inputs = draw_values(rng, dtype, (2, get_lane_counts(dtype)[1]))
    for (left, right), outputs, _ in run_on_both_vectors(apply_integer, inputs, 4):
        bits = left.view(f"u{left.itemsize}")
        assert_array_equal(outputs[0], (left & right) ^ (left | 5))
        assert_array_equal(outputs[1], bits >> 3)
        assert_array_equal(outputs[2], left.cumsum(dtype=dtype))
        assert_array_equal(outputs[3], np.bitwise_count(bits))


@inline
def apply_float_operations(like, inputs, outputs):
    left = simd.load_as(like, inputs[0], 0)
    right = simd.load_as(like, inputs[1], 0)
    maybe_nan = simd.load_as(like, inputs[2], 0)
    simd.store(outputs[0], 0, simd.fma(left, right, simd.negate(left)))
    simd.store(outputs[1], 0, simd.sqrt(simd.absolute(left)) / simd.full(like, 3))
    simd.store(outputs[2], 0, simd.select(simd.is_not_greater(maybe_nan, right), simd.floor(left), right))
    sums = simd.sum_four_vectors(left, right, left + left, left - right)
    four_sums = (
        simd.extract_lane(sums, 0),
        simd.extract_lane(sums, 1),
        simd.extract_lane(sums, 2),
        simd.extract_lane(sums, 3),
    )
    return four_sums, simd.find_min_lane(left)


@kernel
def apply_float(inputs, outputs):
    register_scalars = apply_float_operations(simd.load(inputs, 0), inputs, outputs[0])
    return register_scalars, apply_float_operations(simd.create_wide_zeros(inputs), inputs, outputs[1])


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_float_operations(rng, dtype):
    inputs = draw_values(rng, dtype, (3, get_lane_counts(dtype)[1]))
    inputs[2, ::3] = np.nan
    for (left, right, maybe_nan), outputs, (sums, min_value) in run_on_both_vectors(apply_float, inputs, 3):
        assert_array_equal(outputs[0], left * right - left)
        assert_array_equal(outputs[1], np.sqrt(np.abs(left)) / 3)
        assert_array_equal(outputs[2], np.where(maybe_nan > right, right, np.floor(left)))
        assert sums == (left.sum(), right.sum(), 2 * left.sum(), (left - right).sum())
        assert min_value == left.min()


@kernel
def apply_register_operations(square, indices, outputs, widened):
    vector = simd.load(square, 0)
    index_vector = simd.load_as(simd.with_dtype(vector, np.int32), indices, 0)
    simd.store(outputs[0], 0, simd.get_lane_indices(vector))
    simd.store(outputs[1], 0, simd.gather_as(vector, square, index_vector))
    simd.store(outputs[2], 0, index_vector & simd.full(index_vector, 63))
    simd.store(widened, 0, simd.cast_like(simd.with_dtype(vector, np.float64), vector))
    bits = simd.pack_mask_bits(simd.load(square, simd.get_lane_count(vector)) <= vector)
    simd.transpose_square(square, 0)
    return bits, simd.find_lowest_bit(bits)


@pytest.mark.parametrize("dtype", DTYPES)
def test_operations_on_one_register(rng, dtype):
    lane_count = get_lane_counts(dtype)[0]
    square = draw_values(rng, dtype, (lane_count, lane_count))
    square[1, -1] = square[0, -1]
    indices = rng.integers(0, square.size, lane_count, np.int32)
    outputs = np.empty((3, lane_count), dtype)
    widened = np.empty(lane_count)
    transposed = square.copy()
    bits, lowest = apply_register_operations(transposed, indices, outputs, widened)
    set_lanes = np.flatnonzero(square[1] <= square[0]).tolist()
    assert_array_equal(outputs, [np.arange(lane_count), square.ravel()[indices], indices & 63])
    assert_array_equal(widened, square[0].astype(float))
    assert (bits, lowest) == (sum(1 << lane for lane in set_lanes), set_lanes[0])
    assert_array_equal(transposed, square.T)


@inline
def apply_dot_operations(like, unit, elements, packed_right, outputs):
    packed_left = like
    for position in range(len(elements)):
        packed_left, _ = simd.pack_quantized(unit, packed_left, position, simd.load_as(like, elements[position], 0))
    right = simd.flip_bits(simd.load_as(like, packed_right, 0), np.uint32(0x00010001))
    simd.store(outputs[0], 0, simd.convert_dots_to_floats(unit, simd.add_dots(unit, like, packed_left, right)))
    simd.store(outputs[1], 0, simd.convert_floats_to_dots(simd.load_as(like, elements, 0), np.int32(-3)))


@kernel
def apply_dots(unit, elements, packed_right, outputs):
    apply_dot_operations(simd.full(elements, 0), unit, elements, packed_right, outputs[0])
    apply_dot_operations(simd.create_wide_zeros(elements), unit, elements, packed_right, outputs[1])


@pytest.mark.parametrize(("unit", "right_dtype"), [("int8", "uint8"), ("int16", "int16"), ("float32", "float32")])
def test_dot_products_of_packed_lanes(rng, unit, right_dtype):
    wide_lanes = get_lane_counts("float32")[1]
    element_count = 4 // np.dtype(unit).itemsize
    elements = rng.integers(-127, 128, (element_count, wide_lanes)).astype(np.float32)
    right = rng.integers(1, 256, (wide_lanes, element_count)).astype(right_dtype)
    packed_right = (right.view(np.uint32) ^ 0x00010001).view(np.float32).ravel()
    outputs = np.zeros((2, 2, wide_lanes), np.float32)
    apply_dots(np.empty(0, unit), elements, packed_right, outputs)
    for (dots, scaled), lane_count in zip(outputs, get_lane_counts("float32"), strict=True):
        assert_allclose(dots[:lane_count], (elements * right.T).sum(axis=0)[:lane_count], rtol=0)
        assert_array_equal(scaled.view(np.int32)[:lane_count], -3 * elements[0, :lane_count])


@kernel
def count_nonzero_bytes(values, start):
    """A wide vector of bytes has 256 lanes at the 64-byte width. This has as many at every width."""
    like = simd.zeros(np.uint8, 256)
    return simd.count_true_lanes(like < simd.load_padded_as(like, values, start))


def test_256_lanes_are_loaded_and_counted():
    values = np.ones(300, np.uint8)
    assert [count_nonzero_bytes(values, start) for start in range(301)] == [min(256, 300 - i) for i in range(301)]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda: simd.pack_mask_bits(simd.zeros(np.int8, 128) == simd.zeros(np.int8, 128)),
            "128 lanes do not fit 64 bits",
        ),
        (
            lambda: simd.extract_lane(simd.get_lane_indices(simd.zeros(np.int8, 256)), 0),
            "the indices of 256 lanes do not fit int8",
        ),
    ],
)
def test_an_operation_that_would_lose_lanes_does_not_compile(function, message):
    with pytest.raises(TypingError, match=message):
        kernel(function)()


def test_every_vector_operation_has_a_test():
    paths = Path(__file__), Path(__file__).with_name("test_elementary.py")
    tested = set(re.findall(r"simd\.(\w+)\(", "".join(path.read_text(encoding="utf-8") for path in paths)))
    lane_count_independent = {"add_in_any_order", "log_of_sum"}
    assert {name for name in simd.__all__ if name.islower()} - tested == lane_count_independent
