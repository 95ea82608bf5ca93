"""`histogram`, against naive counts and NumPy."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml.information import histogram
from tests.reference import information as naive
from tests.samples import LENGTHS, SCORE_DISTRIBUTIONS


def with_outlier(values, outlier):
    """A copy with `outlier` in one row near the middle."""
    return np.where(np.arange(values.size) == values.size // 2 + 1, outlier, values)


LABEL_SHAPES = {
    "booleans": lambda rng, row_count: rng.random(row_count) < 0.3,
    "constant": lambda rng, row_count: np.full(row_count, 7),
    "few": lambda rng, row_count: rng.integers(-3, 4, row_count),
    "full int8 range": lambda rng, row_count: rng.integers(-128, 128, row_count).astype("i1"),
    "with gaps": lambda rng, row_count: rng.choice([0, 5, 40], row_count),
    "far apart": lambda rng, row_count: rng.choice([-(2**63), -9, 10**9, 2**63 - 1], row_count),
    "past int64": lambda rng, row_count: rng.integers(2**63 - 3, 2**63 + 3, row_count, np.uint64),
    "near outlier": lambda rng, row_count: with_outlier(rng.integers(0, 3, row_count), -2),
    "far outlier": lambda rng, row_count: with_outlier(rng.integers(0, 3, row_count), 2**32),
    "ids": lambda rng, row_count: rng.integers(0, row_count, row_count),
    "hashed ids": lambda rng, row_count: rng.zipf(1.2, row_count) * 6364136223846793005,
    "integral floats": lambda rng, row_count: rng.choice([-1, -0.0, 0, 2], row_count).astype("f4"),
    "huge floats": lambda rng, row_count: with_outlier(rng.choice([0.0, -0.0, 1e300], row_count), -(2.0**60)),
    "float32 past 2**24": lambda rng, row_count: (2**24 + rng.integers(0, 9, row_count)).astype("f4"),
    "strings": lambda rng, row_count: rng.choice(["b", "", "é", "ab"], row_count),
    "dates": lambda rng, row_count: rng.integers(0, 9, row_count).astype("M8[D]"),
}


def as_dict(table):
    cells, counts = table.nonzero()
    cell_labels = (labels[indices].tolist() for labels, indices in zip(table.labels, cells, strict=True))
    return dict(zip(zip(*cell_labels, strict=True), counts.tolist(), strict=True))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("shape", LABEL_SHAPES)
def test_labels_are_counted_and_sorted(rng, shape, is_weighted):
    for row_count in 1, 9, 4097, 40_000:
        columns = [LABEL_SHAPES[name](rng, row_count) for name in (shape, "few", shape)]
        weights = np.r_[1, rng.integers(0, 3, row_count - 1)] if is_weighted else None
        for column_count in 1, 2, 3:
            table = histogram(*columns[:column_count], sample_weight=weights)
            expected = naive.count_cells(*columns[:column_count], weights=weights)
            assert list(as_dict(table).items()) == sorted(expected.items())
            assert table.labels[0].tolist() == sorted({cell[0] for cell in expected})
            assert table.labels[0].dtype == columns[0].dtype


@pytest.mark.parametrize("multiplier", [1, 6364136223846793005])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_two_columns_of_a_million_ids(rng, multiplier, is_weighted):
    x = np.tile(rng.permutation(1_000_000) * multiplier, 2)
    y = np.tile(rng.permutation(1_000_000) * multiplier, 2)
    table = histogram(x, y, sample_weight=np.full(x.size, 0.5) if is_weighted else None)
    assert table.is_sparse
    assert table.shape == (1_000_000, 1_000_000)
    (rows, columns), counts = table.nonzero()
    assert (counts == (1 if is_weighted else 2)).all()
    assert_array_equal(table.labels[1][columns], y[np.argsort(x[:1_000_000])])
    assert_array_equal(rows, np.arange(1_000_000))
    with pytest.raises(ValueError, match="over the limit"):
        _ = table.counts


def test_more_cells_than_int64_can_index(rng):
    columns = [rng.integers(0, 3000, 2000).repeat(2) for _ in range(8)]
    assert list(as_dict(histogram(*columns)).items()) == sorted(naive.count_cells(*columns).items())


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pd.Series,
        lambda strings: pd.Categorical(strings, ["z", "unused", "b", "a"]),
        lambda strings: pd.Series(strings, dtype="category"),
        pl.Series,
        lambda strings: pl.Series(strings, dtype=pl.Categorical),
        lambda strings: pl.Series(strings, dtype=pl.Enum(["z", "unused", "b", "a"])),
        lambda strings: pa.array(strings).dictionary_encode(),
    ],
)
def test_text_in_any_container(convert):
    assert as_dict(histogram(convert(["z", "a", "z", "b"]))) == {("a",): 1, ("b",): 1, ("z",): 2}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("bins", [1, 2, 10, 333])
def test_uniform_bins_agree_with_numpy_on_and_beside_every_edge(rng, dtype, bins):
    for low, high in (0, 1), (-3.3, 0.7), (1e4, 1e4 + 1), (-1e-30, 1e30):
        edges = np.histogram_bin_edges(np.array([low, high], dtype), bins)
        values = np.r_[edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)]
        for options, column in ({"range": (low, high)}, values), ({}, values.clip(edges[0], edges[-1])):
            table = histogram(column, bins=bins, **options)
            expected_counts, expected_edges = np.histogram(column, bins, **options)
            assert_array_equal(table.edges[0], expected_edges, strict=True)
            assert_array_equal(table.counts, expected_counts, strict=True)
            assert table.outside == column.size - expected_counts.sum()


@pytest.mark.parametrize("row_count", [*LENGTHS, 300_000])
def test_two_columns_agree_with_numpy(rng, row_count):
    x = rng.normal(size=row_count)
    y = rng.integers(0, 50, row_count)
    weights = rng.random(row_count)
    edges = [-np.inf, -1, 0, 0, 0.1, 2]
    for bins in 7, [3, 5], [edges, 4], [[0, 1, np.inf], [0, 1, 30]]:
        expected = np.histogram2d(x, y, bins, weights=weights)[0]
        assert_allclose(histogram(x, y, bins=bins, sample_weight=weights).counts, expected, rtol=1e-12)


def test_bins_leave_text_and_unlisted_columns_as_labels():
    assert histogram(["a", "b"], [0.5, 1], [True, False], bins=3).shape == (2, 3, 2)
    assert histogram([10, 20], [0.5, 1], bins=[None, 3]).shape == (2, 3)
    assert histogram([5, 5], bins=2).edges[0].tolist() == [4.5, 5, 5.5]
    assert histogram([0, 1, 99], bins=1, sample_weight=[1, 1, 0]).edges[0].tolist() == [0, 1]


def test_many_bins_are_sparse(rng):
    x, y = rng.random((2, 5000))
    table = histogram(x, y, bins=2000, range=[(0, 0.5), None])
    assert table.is_sparse
    assert_array_equal(table.counts, np.histogram2d(x, y, 2000, [(0, 0.5), None])[0])
    assert table.outside == (x > 0.5).sum()


@pytest.mark.parametrize("shape", sorted(SCORE_DISTRIBUTIONS.keys() - {"infinities", "constant"}))
@pytest.mark.parametrize("row_count", [100, 150_000])
def test_quantile_edges_agree_with_numpy_and_weights_equal_repeated_rows(rng, shape, row_count):
    values = SCORE_DISTRIBUTIONS[shape](rng, row_count)
    weights = rng.integers(0, 4, row_count)
    repeated = histogram(values.repeat(weights), bins=7, strategy="quantile")
    expected, repeat_counts = np.unique(np.quantile(values.repeat(weights), np.arange(8) / 7), return_counts=True)
    distinct = np.unique(values.repeat(weights))
    expected = np.union1d(expected, np.nextafter(expected[:-1][repeat_counts[:-1] > 1], np.inf))
    assert_array_equal(np.unique(repeated.edges[0]), distinct if distinct.size <= 7 else expected)
    assert histogram(values, bins=7, strategy="quantile", sample_weight=weights) == repeated
    scaled = histogram(values, bins=7, strategy="quantile", sample_weight=weights / 1024)
    assert_array_equal(scaled.edges[0], repeated.edges[0])


def test_quantile_bins_separate_a_frequent_maximum():
    assert histogram([0, 1, 1, 1], bins=2, strategy="quantile").counts.tolist() == [1, 3]


@pytest.mark.parametrize("shape", ["few", "strings", "ids"])
def test_merged_partitions_equal_the_histogram_of_all_rows(rng, shape):
    x = LABEL_SHAPES[shape](rng, 5000)
    y = LABEL_SHAPES[shape](rng, 5000)
    z = rng.normal(size=5000)
    options = {"bins": [None, None, 3], "range": [None, None, (-1, 1)]}
    partitions = [histogram(x[rows], y[rows], z[rows], **options) for rows in np.split(np.argsort(x), [1, 7, 3000])]
    expected = histogram(x, y, z, **options)
    assert sum(partitions) == sum(partitions[::-1]) == expected == pickle.loads(pickle.dumps(expected))
    assert partitions[0] != expected
    assert_array_equal(expected.margin(-1), np.histogram(z, 3, (-1, 1))[0])


def test_merging_keeps_large_integers_distinct_and_rejects_mismatched_axes():
    assert as_dict(histogram([2**60, 2**60 + 1]) + histogram([1.0])) == {(1,): 1, (2**60,): 1, (2**60 + 1,): 1}
    for other, message in (histogram([1.5, 3], bins=2), "edges differ"), (histogram([1], [1]), "numbers of axes"):
        with pytest.raises(ValueError, match=message):
            histogram([1, 2], bins=2) + other
    with pytest.raises(ValueError, match="different types"):
        histogram([1]) + histogram(["1"])


def test_counts_are_bit_identical_for_any_thread_count(rng):
    x = rng.integers(0, 9, 700_000)
    weights = rng.random(700_000)
    results = set()
    for thread_count in 1, 2, 7:
        fastml.set_num_threads(thread_count)
        results.add(histogram(x, weights, bins=[None, 5], sample_weight=weights).counts.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ([1, 0.5], {}, "column 0 has a value that is not a class label, 0.5, at row 1; pass bins"),
        (with_outlier(np.zeros(9000), 0.5), {}, "0.5, at row 4501; pass bins"),
        (with_outlier(np.zeros(9000), np.nan), {}, "missing value .* at row 4501"),
        ([1, np.nan], {"bins": 2}, "missing value .* at row 1"),
        ([1, np.nan], {"bins": [0, 1, 5]}, "missing value .* at row 1"),
        ([1, np.inf], {"bins": 2}, "infinite value at row 1"),
        ([-1e308, 1e308], {"bins": 2}, "too wide"),
        (np.float32([1e8, 1e8 + 8]), {"bins": 100}, "cannot hold 100 bins"),
        ([1], {"bins": 0}, "bins must be"),
        ([1], {"bins": 10**12}, "bins must be"),
        ([1], {"bins": "auto"}, "bins must be"),
        ([1], {"bins": [2, 1]}, "rising order"),
        ([1], {"bins": 2, "range": (1, 0)}, "range must be"),
        ([1], {"range": (0, 1)}, "pass bins"),
        ([1], {"bins": [0, 1], "strategy": "quantile"}, "gives the edges"),
        (["a"], {"bins": [3]}, "not a number"),
    ],
)
def test_bad_arguments(column, options, message):
    with pytest.raises(ValueError, match=message):
        histogram(column, **options)


@pytest.mark.parametrize("range_size", [3, 3000, 2**40])
def test_strided_labels_with_far_outliers(rng, range_size):
    matrix = rng.integers(0, range_size, (20_000, 2))
    weights = rng.integers(1, 4, (20_000, 2))
    matrix[1:3, 0] = 99_999, -99_999
    labels, counts = np.unique(matrix[:, 0].repeat(weights[:, 0]), return_counts=True)
    table = histogram(matrix[:, 0], matrix[:, 1], sample_weight=weights.astype(float)[:, 0])
    assert table.labels[0].tolist() == labels.tolist()
    assert table.margin(0).tolist() == counts.tolist()


def test_float32_labels_whose_range_exceeds_its_exact_integers():
    labels = np.linspace(-9e6, 9e6, 4_600_000).round().astype("f4")
    assert np.array_equal(histogram(labels).labels[0], labels)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u1", "i4", "i8", "u8"])
@pytest.mark.parametrize("bound_type", [None, int, float, np.float32, np.float64, np.int16])
def test_uniform_edges_are_bit_identical_to_numpy(rng, dtype, bound_type):
    for range_size, bins in itertools.product((0, 7, 120), (1, 3, 49, 1000)):
        values = (rng.random(20) * range_size + 3.1).astype(dtype)
        bounds = None if bound_type is None else (bound_type(2.3), bound_type(2.3 + range_size))
        edges = histogram(values, bins=bins, range=bounds).edges[0]
        assert_array_equal(edges, np.histogram_bin_edges(values, bins, bounds), strict=True)


def test_a_float32_range_that_overflows_is_rejected():
    with pytest.raises(ValueError, match="float32 cannot hold 1 bins"):
        histogram(np.array([-3e38, 3e38], "f4"), bins=1)
