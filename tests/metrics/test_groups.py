"""Grouped AUC and NDCG, over many group sizes and distributions of keys and scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import fastml
from fastml.metrics import group_auc_score, ndcg_score
from tests.reference import ranking as naive
from tests.samples import LENGTHS, SCORE_DISTRIBUTIONS, draw_weighted_rows, generate_labels

WEIGHTINGS = ["rows", "uniform", "positives", "pairs"]
GROUPS = [0, 0, 0, 0, 1, 1, 2, 2]
Y = [0, 1, 0, 1, 1, 0, 1, 1]
SCORES = [0.1, 0.4, 0.5, 0.8, 0.2, 0.7, 0.3, 0.6]

KEY_DISTRIBUTIONS = {
    "skewed": lambda rng, size: rng.zipf(1.5, size) % 3000,
    "sorted": lambda rng, size: np.sort(rng.zipf(1.5, size) % 3000),
    "sorted prefix": lambda rng, size: np.r_[np.arange(size - 1) // 100, 0],
    "hashes": lambda rng, size: rng.choice(rng.integers(-(2**63), 2**63 - 1, 500), size),
    "one dominant key": lambda rng, size: np.where(rng.random(size) < 0.95, -7, rng.integers(0, 1000, size)),
    "floats": lambda rng, size: rng.integers(-50, 50, size) * rng.choice([0.5, -0.5], size),
    "strings": lambda rng, size: rng.integers(0, 2000, size).astype("U5"),
}


@pytest.mark.parametrize(
    ("weighting", "expected"), [("rows", 1 / 2), ("uniform", 3 / 8), ("positives", 1 / 2), ("pairs", 3 / 5)]
)
def test_known_values(weighting, expected):
    assert group_auc_score(Y, SCORES, GROUPS, weighting=weighting) == approx(expected, rel=1e-15)


def test_per_group_results_list_every_group():
    result = group_auc_score(Y, SCORES, ["m"] * 4 + ["z", "z", "a", "a"], per_group=True)
    assert result.groups.tolist() == ["a", "m", "z"]
    assert_array_equal([result.auc, result.positives, result.negatives], [[np.nan, 0.75, 0], [2, 2, 1], [0, 2, 1]])
    assert_allclose(result.share, [0, 2 / 3, 1 / 3])
    assert result.skipped.tolist() == [True, False, False]
    assert result.value == 0.5


def test_a_group_without_weight_is_omitted():
    result = group_auc_score(Y, SCORES, GROUPS, sample_weight=[1, 1, 1, 1, 0, 0, 1, 1], per_group=True)
    assert result.groups.tolist() == [0, 2]


def test_no_group_with_both_classes():
    with pytest.warns(fastml.UndefinedMetricWarning, match="no group"):
        result = group_auc_score([0, 1], [1, 2], [1, 2], weighting="pairs", per_group=True)
    assert np.isnan(result.value)
    assert result.skipped.all()


@pytest.mark.filterwarnings("ignore::fastml.UndefinedMetricWarning")
@given(draw_weighted_rows(), st.sampled_from(WEIGHTINGS), st.randoms())
def test_weights_and_repeated_rows_match_the_definition(rows, weighting, random):
    y, scores, weights = rows
    groups = np.array([random.randrange(3) for _ in y])
    expected = approx(naive.compute_group_auc(y, scores, groups, weighting, weights), abs=1e-14, nan_ok=True)
    assert group_auc_score(y, scores, groups, weighting=weighting, sample_weight=weights) == expected
    repeated_columns = [column.repeat(weights) for column in (y, scores, groups)]
    assert group_auc_score(*repeated_columns, weighting=weighting) == expected


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_group_auc_is_invariant_to_the_scale_of_weights(weighting, scale):
    scaled_auc = group_auc_score(Y, SCORES, GROUPS, weighting=weighting, sample_weight=np.full(8, scale))
    assert scaled_auc == approx(group_auc_score(Y, SCORES, GROUPS, weighting=weighting))


def assert_matches_per_group_reference(rng, groups, scores):
    """Compare grouped AUC and NDCG with the reference implementations, applied to each group separately."""
    y = generate_labels(rng, scores.size, 0.5)
    weights = rng.exponential(size=scores.size)
    relevance = rng.integers(0, 4, scores.size)

    unweighted_columns = naive.split_by_group(groups, y, scores)
    unweighted_result = group_auc_score(y, scores, groups, per_group=True)
    assert unweighted_result.groups.tolist() == list(unweighted_columns)
    expected_aucs = [naive.compute_auc(*columns) for columns in unweighted_columns.values()]
    assert_allclose(unweighted_result.auc, expected_aucs, atol=1e-12)

    weighted_result = group_auc_score(y, scores, groups, sample_weight=weights, per_group=True)
    expected_aucs = [
        naive.compute_auc(*columns) for columns in naive.split_by_group(groups, y, scores, weights).values()
    ]
    assert_allclose(weighted_result.auc, expected_aucs, atol=1e-12)

    list_columns = naive.split_by_group(groups, relevance, scores)
    for k in 1, 10, 300, None:
        expected = np.mean([naive.compute_tie_averaged_ndcg(*columns, k) for columns in list_columns.values()])
        assert ndcg_score(relevance, scores, groups=groups, k=k) == approx(expected, abs=1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("distribution", SCORE_DISTRIBUTIONS)
def test_every_group_size_and_score_distribution(rng, distribution, dtype):
    group_sizes = [1, *LENGTHS, 52, 53, 9000]
    groups = rng.permutation(np.repeat(np.arange(len(group_sizes)), group_sizes))
    scores = SCORE_DISTRIBUTIONS[distribution](rng, groups.size).astype(dtype)
    assert_matches_per_group_reference(rng, groups, scores)


@pytest.mark.parametrize("distribution", KEY_DISTRIBUTIONS)
def test_every_key_distribution(rng, distribution):
    row_count = 600_000 if distribution == "one dominant key" else 2**17 + 1
    groups = KEY_DISTRIBUTIONS[distribution](rng, row_count)
    scores = rng.normal(size=row_count).astype("f4")
    assert_matches_per_group_reference(rng, groups, scores)


def test_invalid_arguments_are_rejected():
    with pytest.raises(ValueError, match="weighting must be one of"):
        group_auc_score(Y, SCORES, GROUPS, weighting="clicks")
    with pytest.raises(ValueError, match="more than two classes"):
        group_auc_score(GROUPS, SCORES, GROUPS)
