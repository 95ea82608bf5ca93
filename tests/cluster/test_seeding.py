import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastml._runtime.arrays import as_readonly
from fastml.cluster import kmeans_plusplus
from fastml.cluster._distance_filter import DistanceFilter
from fastml.cluster._seeding import Seeder
from fastml.cluster._tiled_rows import TiledRows
from tests.reference import cluster as naive
from tests.samples import FEATURE_DISTRIBUTIONS


def compute_potential(X, center_rows):
    return naive.compute_squared_distances(X, X[center_rows]).min(axis=1).sum()


@pytest.mark.parametrize("filter_dtype", ["int8", "int16", "float32"])
@pytest.mark.parametrize("shape", FEATURE_DISTRIBUTIONS)
@pytest.mark.parametrize(("row_count", "width"), [(333, 2), (5000, 21)])
def test_each_step_of_a_batch_chooses_the_largest_exact_gain(rng, shape, filter_dtype, row_count, width):
    X = FEATURE_DISTRIBUTIONS[shape](rng, row_count, width)
    weights = rng.integers(0, 3, row_count) / 2
    seeder = Seeder(TiledRows(DistanceFilter(as_readonly(X), 32, [filter_dtype])), weights)
    seeder.set_first_center(0)
    min_distances = naive.compute_squared_distances(X, X[:1])[:, 0]
    pending_rows = []
    for batch_size in 32, 31, 31, 32:
        if not seeder.has_potential():
            break
        drawn_rows = seeder.draw_rows(rng.random(batch_size - len(pending_rows)))
        assert (weights * min_distances)[drawn_rows].all()
        pending_rows += drawn_rows.tolist()
        for chosen_row in seeder.choose_centers(drawn_rows, np.zeros(drawn_rows.size), trial_count=4, max_steps=8):
            trial_distances = naive.compute_squared_distances(X, X[pending_rows[:4]])
            gains = weights @ np.maximum(min_distances[:, np.newaxis] - trial_distances, 0)
            assert gains[pending_rows.index(chosen_row)] >= gains.max() * (1 - 1e-11)
            min_distances = np.minimum(min_distances, naive.compute_squared_distances(X, X[[chosen_row]])[:, 0])
            pending_rows = [row for row in pending_rows[4:] if min_distances[row] > 0]
        assert len(seeder.pending) == len(pending_rows) < 4
        assert_allclose(seeder.min_distances[:row_count], min_distances, rtol=1e-14)


def test_draws_are_proportional_to_weight_times_squared_distance(rng):
    X = rng.normal(size=(3000, 1))
    weights = rng.integers(0, 3, 3000)
    seeder = Seeder(TiledRows(DistanceFilter(as_readonly(X), 2)), weights)
    seeder.set_first_center(0)
    potentials = np.bincount(np.arange(3000) // 100, weights * (X[:, 0] - X[0, 0]) ** 2)
    observed_counts = np.bincount(seeder.draw_rows(rng.random(50_000)) // 100)
    expected_counts = potentials / potentials.sum() * 50_000
    assert stats.chisquare(observed_counts, expected_counts).pvalue > 0.001


@pytest.mark.parametrize("trial_count", [1, 3, 40])
def test_the_potential_is_distributed_as_in_the_naive_implementation(rng, trial_count):
    X = rng.normal(size=(40, 2))[rng.integers(0, 40, 400)] * 10 + rng.normal(size=(400, 2))
    results = [kmeans_plusplus(X, 20, random_state=rng, n_local_trials=trial_count) for _ in range(200)]
    potentials = [compute_potential(X, indices) for _, indices in results]
    expected_potentials = [compute_potential(X, naive.choose_greedy_seeds(X, 20, trial_count, rng)) for _ in range(200)]
    assert stats.ks_2samp(potentials, expected_potentials).pvalue > 0.001


def test_every_distinct_row_with_weight_is_chosen_before_any_repeats(rng):
    X = np.arange(5000.0)[:, np.newaxis] % 50 + 1e9
    weights = np.arange(5000) % 50 < 40
    centers, indices = kmeans_plusplus(X, 45, sample_weight=weights, random_state=0)
    assert_array_equal(centers, X[indices])
    assert_array_equal(np.sort(centers[:40, 0]), X[:40, 0])
    assert weights[indices].all()
