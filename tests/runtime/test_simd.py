import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml._runtime import simd
from fastml._runtime.jit import kernel
from tests.samples import run_python


def test_vector_operations_match_numpy(rng):
    @kernel
    def apply_operations(values, start, sums, odd_values):
        vector = simd.load_padded(values, start)
        one = simd.full(values, 1)
        simd.store(sums, 0, simd.compute_prefix_sum(vector))
        return simd.store_where(odd_values, 0, vector, vector & one == one), simd.sum_lanes(vector)

    for dtype in np.uint32, np.uint64:
        lane_count = simd.VECTOR_BYTES // np.dtype(dtype).itemsize
        values = rng.integers(1, 99, 2 * lane_count, dtype)
        sums = np.empty(lane_count, dtype)
        odd_values = np.empty(lane_count, dtype)
        for start in range(2 * lane_count + 1):
            lanes = np.r_[values, np.zeros(lane_count, dtype)][start : start + lane_count]
            count, total = apply_operations(values, start, sums, odd_values)
            assert_array_equal(sums, lanes.cumsum())
            assert_array_equal(odd_values[:count], lanes[lanes % 2 == 1])
            assert total == lanes.sum()


@pytest.mark.parametrize("step", [1, 3])
def test_padded_access_stops_at_the_end_of_any_column(step):
    @kernel
    def copy_vector(source, start, target):
        simd.store_padded(target, 0, simd.load_padded(source, start))

    lane_count = simd.VECTOR_BYTES // 4
    values = np.arange(1, 200, dtype=np.float32)[::step][:40]
    for start in range(42):
        target = np.full(2 * lane_count, -1, np.float32)
        size = start % (lane_count + 2) + 1
        copy_vector(values, start, target[:size])
        stored_count = min(size, lane_count)
        assert_array_equal(target[:stored_count], np.r_[values, np.zeros(2 * lane_count)][start : start + stored_count])
        assert (target[stored_count:] == -1).all()


def test_a_kernel_that_would_ignore_a_stride_does_not_compile():
    with pytest.raises(TypeError, match="are not contiguous"):
        kernel(lambda array: simd.store(array, 0, simd.full(array, 1)))(np.zeros(64)[::2])


def test_bounds_checks_cover_vectors():
    code = """
import numpy as np
from fastml._runtime import simd
from fastml._runtime.jit import kernel
fill_vector = kernel(lambda array, index: simd.store(array, index, simd.full(array, 1)))
array = np.zeros(simd.VECTOR_BYTES // 4, np.uint32)
fill_vector(array, 0)
try:
    fill_vector(array, 1)
except IndexError:
    print("caught")
"""
    assert run_python(code, NUMBA_BOUNDSCHECK=1) == "caught"
