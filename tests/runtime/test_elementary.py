import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml._runtime import simd
from fastml._runtime.jit import kernel


@kernel
def apply_full_range(values, exps, logs):
    for start in range(0, values.size, simd.get_lane_count(values)):
        simd.store(exps, start, simd.exp(simd.load(values, start)))
        simd.store(logs, start, simd.log(simd.load(values, start)))


@kernel
def apply_in_range(values, exps, logs):
    for start in range(0, values.size, simd.get_lane_count(values)):
        simd.store(exps, start, simd.exp_in_range(simd.load(values, start)))
        simd.store(logs, start, simd.log_in_range(simd.load(values, start)))


def compute_exp_and_log(function, values):
    exps = np.empty_like(values)
    logs = np.empty_like(values)
    function(values, exps, logs)
    return exps, logs


@pytest.mark.parametrize(("dtype", "limit"), [("f4", 87), ("f8", 708)])
def test_the_in_range_variants_are_bitwise_equal_in_their_ranges(dtype, limit):
    values = np.append(np.linspace(-limit, limit, 2**16 - 1), np.nan).astype(dtype)
    expected_exps, _ = compute_exp_and_log(apply_full_range, values)
    actual_exps, _ = compute_exp_and_log(apply_in_range, values)
    assert_array_equal(actual_exps, expected_exps)
    powers = expected_exps[:-1].repeat(16)
    _, expected_logs = compute_exp_and_log(apply_full_range, powers)
    _, actual_logs = compute_exp_and_log(apply_in_range, powers)
    assert_array_equal(actual_logs, expected_logs)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_exp_and_log_are_within_4_ulp_everywhere(rng, dtype):
    limits = np.finfo(dtype)
    count = 1 << 18
    max_exponent = 1.1 * -np.log(float(limits.smallest_subnormal))
    edge_cases = np.array(
        [0, np.inf, np.nan, 1, limits.max, limits.tiny, limits.smallest_subnormal, np.log(limits.max)], dtype
    )
    with np.errstate(all="ignore"):
        edge_cases = np.concatenate([edge_cases, np.nextafter(edge_cases, 9999), np.nextafter(edge_cases, 0)])
        samples = [
            edge_cases,
            -edge_cases,
            np.frombuffer(rng.bytes(count * limits.bits // 8), dtype),
            rng.uniform(-max_exponent, max_exponent, count),
            rng.uniform(0.5, 2, count),
            1 + rng.normal(size=count) * 10.0 ** rng.integers(-16, -1, count),
            rng.random(count) ** 8 * limits.tiny,
        ]
        values = np.concatenate(samples, dtype=dtype)
        for actual, reference in zip(compute_exp_and_log(apply_full_range, values), (np.exp, np.log), strict=True):
            exact = reference(values.astype(np.longdouble))
            rounded = exact.astype(dtype)
            is_finite = np.isfinite(rounded)
            assert_array_equal(actual[~is_finite], rounded[~is_finite])
            ulp_errors = np.abs(actual - exact) / np.spacing(np.abs(rounded))
            assert ulp_errors[is_finite].max() <= 4
