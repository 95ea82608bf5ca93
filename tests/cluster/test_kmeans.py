import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import sparse
from sklearn import cluster as sklearn_cluster

import fastml
from fastml.cluster import k_means, nearest_center
from fastml.cluster._assignment import LabelAssigner
from tests.reference import cluster as naive
from tests.samples import FEATURE_DISTRIBUTIONS, run_python


def as_column(values, dtype=float):
    return np.array(values, dtype)[:, np.newaxis]


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("X", "center_count"), [(as_column([0, 1, 4, 5]) + 1.7e9, 2), (as_column([0, 1, 4, 5, 1e6], "f4"), 3)]
)
def test_far_from_the_origin(X, center_count, init, seed):
    assert k_means(X, center_count, init=init, random_state=seed).inertia == 1


@pytest.mark.parametrize("init", ["k-means++", "random", [[0], [1], [100]]])
@pytest.mark.parametrize("values", [[1, 1, 1, 6, 6], [0.1] * 7 + [0.7] * 3, [5] * 4])
def test_too_few_distinct_rows(values, init):
    with pytest.warns(fastml.ConvergenceWarning, match="of the 3 clusters have rows"):
        result = k_means(as_column(values), 3, init=init, tol=0, random_state=0)
    assert result.inertia == 0
    assert result.n_iter < 6


@pytest.mark.filterwarnings("ignore::fastml.ConvergenceWarning")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", FEATURE_DISTRIBUTIONS)
def test_each_iteration_matches_the_naive_implementation(rng, shape, dtype, weighted):
    for row_count, width, center_count in (300, 2, 5), (70_000, 3, 6), (3000, 70, 20):
        X = FEATURE_DISTRIBUTIONS[shape](rng, row_count, width).astype(dtype)
        weights = rng.lognormal(0, 4, row_count) if weighted else None
        centers = np.unique(X[:40], axis=0)[:center_count]
        steps = []
        # A callback gets centres in the dtype of X. The next iteration uses unrounded ones, so record it in float64.
        k_means(
            X.astype(float), len(centers), sample_weight=weights, init=centers, max_iter=6, tol=0, callback=steps.append
        )
        result = k_means(X, len(centers), sample_weight=weights, init=centers, max_iter=6, tol=0)
        for step in steps:
            expected = naive.find_nearest(X, centers)
            is_refilled = ~np.isin(step.labels, expected)
            assert_array_equal(step.labels[~is_refilled], expected[~is_refilled])
            centers = step.centers
            if len(set(step.labels)) == len(centers):
                means = naive.compute_means(X, step.labels, weights, len(centers))
                variances = naive.compute_means((X - means[step.labels]) ** 2, step.labels, weights, len(centers))
                radii = np.sqrt(variances.sum(axis=1))
                assert (np.abs(centers - means) <= 1e-9 * radii[:, np.newaxis] + 1e-15 * np.abs(means)).all()
        assert_array_equal(result.centers, centers.astype(dtype), strict=True)
        distances = naive.compute_squared_distances(X, result.centers)
        assert_array_equal(result.labels, distances.argmin(axis=1))
        assert result.inertia == approx(np.sum(distances.min(axis=1) * (weights if weighted else 1)), rel=1e-12)


@pytest.mark.filterwarnings("ignore::fastml.ConvergenceWarning")
@pytest.mark.parametrize("shape", FEATURE_DISTRIBUTIONS)
@pytest.mark.parametrize(("row_count", "width", "center_count"), [(17_001, 2, 40), (16_500, 12, 30), (16_400, 40, 24)])
def test_yinyang_bounds_change_no_label(rng, monkeypatch, shape, row_count, width, center_count):
    X = FEATURE_DISTRIBUTIONS[shape](rng, row_count, width)
    # The last centre starts empty, and others become empty on the shapes with few distinct rows.
    initial_centers = np.r_[X[: center_count - 1], X[:1]]
    for sort_pass in -1, 0, 2:
        monkeypatch.setattr(LabelAssigner, "_choose_sort_pass", lambda _, sort_pass=sort_pass: sort_pass)
        steps = []
        result = k_means(X, center_count, init=initial_centers, max_iter=12, tol=0, callback=steps.append)
        assert_array_equal(result.labels, naive.find_nearest(X, result.centers))
        for previous, current in itertools.pairwise(steps):
            expected, _ = nearest_center(X, previous.centers)
            # Only a row that refills an empty cluster may differ.
            assert not np.isin(current.labels[current.labels != expected], expected).any()


def test_a_run_reuses_rows_that_an_earlier_run_sorted(rng):
    X = rng.normal(size=(20_000, 2))
    result = k_means(X, 100, n_init=3, max_iter=40, random_state=0)
    assert_array_equal(result.labels, naive.find_nearest(X, result.centers))
    assert result.inertia <= k_means(X, 100, max_iter=40, random_state=0).inertia


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
@pytest.mark.parametrize(("row_count", "width", "center_count"), [(500, 4, 5), (30_000, 5, 8), (4000, 300, 500)])
def test_results_match_scikit_learn(rng, row_count, width, center_count, tol):
    X = rng.normal(size=(row_count, width)) + rng.integers(0, 3, (row_count, 1))
    result = k_means(X, center_count, init=X[:center_count], tol=tol)
    expected = sklearn_cluster.KMeans(center_count, init=X[:center_count], tol=tol).fit(X)
    assert result.n_iter == expected.n_iter_
    assert_array_equal(result.labels, expected.labels_)
    assert_allclose(result.centers, expected.cluster_centers_, atol=1e-12)


def test_one_outlier_does_not_loosen_the_tolerance(rng):
    X = rng.normal(size=(2000, 2))
    outlier = [[1e9, 1e9]]
    without_outlier = k_means(X, 5, init=X[:5])
    with_outlier = k_means(np.r_[X, outlier], 6, init=np.r_[X[:5], outlier])
    assert without_outlier.n_iter == with_outlier.n_iter > 5
    assert_array_equal(without_outlier.labels, with_outlier.labels[:-1])


def test_an_empty_cluster_takes_the_farthest_row_with_weight():
    result = k_means(as_column([0, 1, 7, 50]), 2, init=[[0], [-1000]], sample_weight=[1, 1, 1, 0], max_iter=1)
    assert_allclose(result.centers, [[0.5], [7]], rtol=1e-14)
    assert result.labels.tolist() == [0, 0, 1, 1]


def test_integer_weights_equal_repeated_rows(rng):
    X = rng.normal(size=(200, 3))
    weights = rng.integers(0, 4, 200)
    weighted = k_means(X, 6, sample_weight=weights, random_state=1)
    repeated = k_means(X.repeat(weights, 0), 6, random_state=1)
    assert_allclose(weighted.centers, repeated.centers, atol=1e-13)
    assert (weighted.inertia, weighted.n_iter) == approx((repeated.inertia, repeated.n_iter))


def test_the_best_of_several_starts_is_kept(rng):
    X = rng.normal(size=(300, 2))
    starts = []

    def choose_centers(rows, center_count, random_state):
        starts.append(rows[random_state.choice(len(rows), center_count, replace=False)])
        return starts[-1]

    best = k_means(X, 9, init=choose_centers, random_state=0)
    assert len(starts) == 10
    assert best.inertia == min(k_means(X, 9, init=start).inertia for start in starts)
    with pytest.warns(RuntimeWarning, match="one start"):
        k_means(X, 9, init=X[:9], n_init=2)


def test_a_callback_receives_decreasing_inertia_and_can_stop(rng):
    X = rng.normal(size=(1000, 2))
    steps = []

    def record_and_stop(step):
        steps.append(step)
        return step.n_iter == 3

    result = k_means(X, 8, random_state=0, callback=record_and_stop)
    centers, labels, inertia = result
    assert result.n_iter == 3
    assert steps[0].inertia > steps[1].inertia > steps[2].inertia >= inertia
    assert steps[2].inertia == approx(((X - centers[steps[2].labels]) ** 2).sum())
    expected_labels, _ = nearest_center(X, centers)
    assert_array_equal(labels, expected_labels)


def test_the_progress_bar_is_for_terminals_only():
    code = """
import io, sys, fastml
for is_terminal in False, True:
    sys.stderr = type("Stream", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    fastml.cluster.k_means([[0], [1], [5]], 2, verbose=1)
    print("inertia" in sys.stderr.getvalue())
"""
    assert run_python(code).split() == ["False", "True"]


@pytest.mark.parametrize(("row_count", "width", "center_count"), [(200_000, 4, 9), (6000, 400, 400)])
def test_results_are_bit_identical_on_any_thread_count(rng, row_count, width, center_count):
    X = rng.normal(size=(row_count, width))
    weights = rng.random(row_count)
    results = set()
    for thread_count in 1, 2, 7:
        fastml.set_num_threads(thread_count)
        results.add(pickle.dumps(k_means(X, center_count, sample_weight=weights, max_iter=4, random_state=0)))
    assert len(results) == 1


def test_every_container_gives_the_same_centers(rng, tmp_path):
    X = rng.integers(0, 200, (100, 3))
    np.save(tmp_path / "X", X.astype(float))
    frame = pd.DataFrame(X, columns=list("abc"))
    expected = k_means(X, 4, random_state=0).centers
    arrays = (
        X.tolist(),
        X.astype("u1"),
        np.asfortranarray(X),
        X.astype(">f8"),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
    )
    for container in *arrays, frame, frame.convert_dtypes(), pl.from_pandas(frame), pa.table(frame):
        assert_array_equal(k_means(container, 4, random_state=0).centers, expected, strict=True)


def test_extra_memory_is_about_one_copy_of_the_rows(rng):
    fastml.set_num_threads(2)
    X = rng.standard_normal((400_000, 32), "f4")
    k_means(X[:20_000], 200, max_iter=2)
    tracemalloc.start()
    try:
        k_means(X, 200, max_iter=2)
        _, peak_bytes = tracemalloc.get_traced_memory()
        assert peak_bytes < 1.2 * X.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[0], [np.nan]], {}, "X has a missing value .* at row 1, column 0"),
        ([[0], [np.inf]], {}, "X has an infinite"),
        ([[0], [1e200]], {}, "too large"),
        ([0, 1], {}, "must be a matrix"),
        (sparse.eye_array(2), {}, "sparse"),
        ([[0]], {}, "more than the number of rows"),
        ([[0], [1]], {"init": [[0]]}, r"init must have shape \(2, 1\)"),
        ([[0], [1]], {"init": "best"}, "init must be"),
        ([[0], [1]], {"sample_weight": [1]}, "sample_weight has 1"),
        ([[0], [1]], {"sample_weight": [1, -1]}, "negative"),
        ([[0], [1]], {"n_init": 0}, "n_init must be"),
        ([[0], [1]], {"max_iter": 0}, "max_iter must be"),
        ([[0], [1]], {"tol": -1}, "tol must be"),
        ([[0], [1]], {"random_state": "a"}, "random_state must be"),
    ],
)
def test_bad_arguments(X, options, message):
    with pytest.raises(ValueError, match=message):
        k_means(X, 2, **options)
