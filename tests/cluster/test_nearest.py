import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from fastml._runtime.arrays import as_readonly
from fastml.cluster import nearest_center
from fastml.cluster._distance_filter import DistanceFilter
from fastml.cluster.kernels.distances import label_exactly
from tests.reference import cluster as naive
from tests.samples import FEATURE_DISTRIBUTIONS

FILTER_DTYPES = ["int8", "int16", "float32"]


def run_filter(X, centers, filter_dtype):
    """Return the labels and the number of exact distances per row, with the filter forced to `filter_dtype`."""
    distance_filter = DistanceFilter(as_readonly(X), len(centers), [filter_dtype])
    packed_centers = distance_filter.pack_centers(centers.astype(float))
    labels = np.zeros(len(X), np.int32)
    distance_count = distance_filter.label_rows(distance_filter.rows, packed_centers, labels)
    return labels, distance_count / len(X)


def assert_filter_matches_naive(X, centers, filter_dtype):
    labels, _ = run_filter(X, centers, filter_dtype)
    assert_array_equal(labels, naive.find_nearest(X, centers))


@pytest.mark.parametrize("filter_dtype", FILTER_DTYPES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", FEATURE_DISTRIBUTIONS)
def test_every_filter_dtype_gives_the_naive_labels(rng, shape, dtype, filter_dtype):
    for row_count, width, center_count in (
        (1, 1, 1),
        (15, 2, 3),
        (63, 3, 4),
        (64, 4, 5),
        (65, 7, 12),
        (1000, 17, 65),
        (700, 128, 9),
    ):
        X = FEATURE_DISTRIBUTIONS[shape](rng, row_count, width).astype(dtype)
        assert_filter_matches_naive(X, X[:center_count], filter_dtype)


@pytest.mark.parametrize("filter_dtype", FILTER_DTYPES)
@given(st.integers(1, 9).flatmap(lambda width: arrays(float, (25, width), elements=st.floats(-1e100, 1e100))))
def test_any_values_give_the_naive_labels(filter_dtype, X):
    X[np.abs(X) < 1e-100] = 0  # Their squares would underflow in the naive version.
    assert_filter_matches_naive(X, X[:5], filter_dtype)


@pytest.mark.parametrize(("filter_dtype", "max_distances_per_row"), [("int8", 2), ("int16", 0.05), ("float32", 0.01)])
def test_the_filter_needs_few_exact_distances(rng, filter_dtype, max_distances_per_row):
    X = rng.normal(size=(3000, 64)) + 1e6
    X[-1] *= 1e6
    _, distances_per_row = run_filter(X, X[-50:], filter_dtype)
    assert distances_per_row < max_distances_per_row


@pytest.mark.parametrize("shape", ["noise", "tight and far apart"])
@pytest.mark.parametrize(("row_count", "width", "center_count"), [(70_001, 3, 7), (5000, 200, 130), (2100, 1030, 300)])
def test_nearest_center_over_many_blocks(rng, shape, row_count, width, center_count):
    X = FEATURE_DISTRIBUTIONS[shape](rng, row_count, width).astype("f4")
    centers = X[:center_count] + rng.normal(size=(center_count, width)) / 3
    labels, distances = nearest_center(X, centers)
    expected = naive.compute_squared_distances(X, centers)
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_allclose(distances, expected.min(axis=1), rtol=1e-14)


def test_centres_must_match_the_rows():
    with pytest.raises(ValueError, match=r"centers must have shape \(1, 2\), not \(1, 3\)"):
        nearest_center([[1, 2]], [[1, 2, 3]])


@pytest.mark.parametrize("shape", FEATURE_DISTRIBUTIONS)
def test_exhaustive_search_of_small_inputs(rng, shape):
    X = FEATURE_DISTRIBUTIONS[shape](rng, 99, 11)
    labels, _ = nearest_center(X, X[:12])
    assert_array_equal(labels, naive.find_nearest(X, X[:12]))


@pytest.mark.parametrize("shape", FEATURE_DISTRIBUTIONS)
@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17])
@pytest.mark.parametrize("center_count", [5, 40])
def test_narrow_rows_are_bit_identical_to_exhaustive_search(rng, shape, width, center_count):
    X = FEATURE_DISTRIBUTIONS[shape](rng, 4099, width)
    expected_labels = np.empty(len(X), np.int32)
    expected_distances = np.empty(len(X))
    label_exactly(X, X[:center_count], expected_labels, expected_distances)
    assert_array_equal(nearest_center(X, X[:center_count]), (expected_labels, expected_distances))


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_rows_near_the_boundary_between_two_centres(rng, width):
    centers = rng.normal(size=(2, width))
    X = centers.mean(axis=0) + rng.normal(size=(3200, width)) * np.logspace(-10, -3, 3200)[:, np.newaxis]
    X = np.r_[rng.normal(size=(6400, width)), X]
    assert_filter_matches_naive(X, centers, "float32")


@pytest.mark.parametrize("scale", [1, 1e110])
@pytest.mark.parametrize("invalid_value", [np.nan, -np.inf, 2e120])
@pytest.mark.parametrize("width", [3, 40])
def test_the_filter_detects_any_invalid_value(rng, width, invalid_value, scale):
    X = rng.normal(size=(30_011, width)) * scale
    for row in 12_345, len(X) - 1:
        invalid_X = X.copy()
        invalid_X[row, -1] = invalid_value
        with pytest.raises(ValueError, match=f"at row {row}, column {width - 1}"):
            nearest_center(invalid_X, X[:50])
