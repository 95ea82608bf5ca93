"""Metrics for ranked lists, compared with their definitions and with scikit-learn."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics as sk

import fastml
from fastml.metrics import (
    dcg_score,
    mean_average_precision,
    mean_reciprocal_rank,
    ndcg_score,
    precision_at_k,
    recall_at_k,
)
from tests.reference import ranking as naive

REFERENCE_METRICS = {
    dcg_score: naive.compute_dcg,
    ndcg_score: naive.compute_ndcg,
    mean_reciprocal_rank: naive.compute_reciprocal_rank,
    mean_average_precision: naive.compute_list_average_precision,
    precision_at_k: naive.compute_precision,
    recall_at_k: naive.compute_recall,
}
# An item is a relevance and a score.
ITEM_STRATEGY = st.tuples(st.sampled_from([0, 0, 1, 3, 0.5]), st.sampled_from([-np.inf, -0.0, 0.0, 1.0, 2.0]))


@pytest.mark.parametrize("relevance", [[2, 0, 0], [0, 0, 2]])
def test_tied_scores_do_not_depend_on_row_order(relevance):
    assert ndcg_score([relevance], [[1, 1, 1]]) == approx(0.7103099179)


def test_unsigned_scores_do_not_overflow():
    assert ndcg_score([[0, 1, 3]], np.uint8([[0, 5, 9]])) == 1


@pytest.mark.parametrize("metric", REFERENCE_METRICS)
@given(
    st.lists(st.lists(ITEM_STRATEGY, min_size=1, max_size=6), min_size=1, max_size=3), st.integers(1, 7), st.randoms()
)
def test_ties_give_the_mean_over_their_orders(metric, lists, k, random):
    reference_metric = partial(REFERENCE_METRICS[metric], k=k)
    expected = np.mean([naive.average_over_tie_orders(reference_metric, *zip(*items, strict=True)) for items in lists])
    rows = [(key, *item) for key, items in enumerate(lists) for item in items]
    random.shuffle(rows)
    groups, relevance, scores = zip(*rows, strict=True)
    assert metric(relevance, scores, groups=groups, k=k) == approx(expected, abs=1e-13)


@pytest.mark.parametrize("metric", REFERENCE_METRICS)
@pytest.mark.parametrize("shape", [(50, 60), (5, 700), (2, 9000), (1, 400_000)])
@pytest.mark.parametrize("k", [3, 40, 10**6])
def test_long_lists_match_the_definition(rng, metric, shape, k):
    relevance = rng.choice(3, shape, p=[0.9, 0.06, 0.04])
    scores = rng.normal(size=shape)
    ranked_lists = np.take_along_axis(relevance, np.argsort(-scores), axis=1).tolist()
    expected = np.mean([REFERENCE_METRICS[metric](ranked_relevance, k) for ranked_relevance in ranked_lists])
    assert metric(relevance, scores, k=k) == approx(expected, rel=1e-11)


def test_a_long_list_whose_items_all_tie():
    item_count = 400_000
    relevance = np.arange(item_count)[np.newaxis] == 5
    scores = np.ones((1, item_count))
    harmonic_sum = (1 / np.arange(1, item_count + 1)).sum()
    assert mean_reciprocal_rank(relevance, scores) == approx(harmonic_sum / item_count, rel=1e-10)
    assert mean_average_precision(relevance, scores) == approx(harmonic_sum / item_count, rel=1e-10)
    assert recall_at_k(relevance, scores, k=10) == approx(10 / item_count)


@pytest.mark.parametrize("k", [None, 1, 10])
@pytest.mark.parametrize("list_length", [2, 17, 100, 400])
@pytest.mark.parametrize("has_integer_grades", [True, False])
def test_matrices_match_scikit_learn(rng, k, list_length, has_integer_grades):
    shape = (200, list_length)
    relevance = rng.integers(0, 5, shape) if has_integer_grades else rng.exponential(size=shape)
    scores = rng.normal(size=shape).round(1)
    options = {"k": k, "sample_weight": rng.random(200)}
    expected = sk.ndcg_score(relevance, scores, **options)
    assert ndcg_score(relevance, scores, **options) == approx(expected, rel=1e-12)
    expected = sk.ndcg_score(2.0**relevance - 1, scores, **options)
    assert ndcg_score(relevance, scores, gain="exponential", **options) == approx(expected, rel=1e-12)
    options["log_base"] = 10
    expected = sk.dcg_score(relevance - 1, scores, **options)
    assert dcg_score(relevance - 1, scores, **options) == approx(expected, abs=1e-11)


@pytest.mark.parametrize("metric", REFERENCE_METRICS)
def test_lists_without_relevant_items(metric):
    relevance = [[0, 1, 0], [0, 0, 0]]
    scores = [[3, 2, 1], [3, 2, 1]]
    first_list_value = metric(relevance[:1], scores[:1], k=2)
    values = [metric(relevance, scores, k=2, empty=empty) for empty in ("zero", "one", "skip")]
    assert values == approx([first_list_value / 2, (first_list_value + 1) / 2, first_list_value])
    with pytest.warns(fastml.UndefinedMetricWarning, match="no list"):
        assert np.isnan(metric(relevance[1:], scores[1:], k=2, empty="skip"))


def test_ideal_supplies_the_items_that_were_not_retrieved():
    arguments = {"y_true": [1, 0, 0], "y_score": [2, 1, 1], "groups": ["a", "a", "b"], "k": 2, "empty": "skip"}
    ideal = [3, 1, 2, 1], ["a", "a", "b", "not queried"]
    assert ndcg_score(**arguments, ideal=ideal) == approx(1 / naive.compute_dcg([3, 1], 2) / 2)
    assert recall_at_k(**arguments, ideal=ideal) == 1 / 4
    assert mean_average_precision(**arguments, ideal=ideal) == 1 / 4
    assert recall_at_k([[1, 0]], [[2, 1]], k=1, ideal=([1, 1], [0, 0])) == 1 / 2
    with pytest.raises(ValueError, match=r"ideal lacks .* 'a'"):
        ndcg_score(**arguments, ideal=([1], [7]))


def test_weights_apply_per_list(rng):
    relevance = rng.integers(0, 3, (30, 5))
    scores = rng.random((30, 5))
    weights = rng.integers(0, 3, 30)
    columns = {"y_true": relevance.ravel(), "y_score": scores.ravel(), "groups": np.arange(150) // 5}
    expected = ndcg_score(relevance.repeat(weights, axis=0), scores.repeat(weights, axis=0))
    assert ndcg_score(relevance, scores, sample_weight=weights) == approx(expected)
    assert ndcg_score(**columns, sample_weight=weights.repeat(5)) == approx(expected)
    assert ndcg_score([0, 1], [2, 1], groups=[0, 0], sample_weight=[0, 3]) == 1
    with pytest.raises(ValueError, match="varies within the group 0"):
        ndcg_score([0, 1], [2, 1], groups=[0, 0], sample_weight=[1, 3])


@pytest.mark.parametrize(
    ("relevance", "options", "message"),
    [
        ([[1, -1]], {}, "negative.* -1, at row 0, column 1"),
        ([[1, np.inf]], {}, "infinite"),
        ([[1, 2000]], {"gain": "exponential"}, "too large"),
        ([["a", "b"]], {}, "not a number"),
        ([[1, 0, 1]], {}, "has shape"),
        ([1, 0], {}, "pass groups"),
        ([[1, 0]], {"k": 0}, "k must be an integer"),
        ([[1, 0]], {"k": 2.5}, "k must be an integer"),
        ([[1, 0]], {"gain": "log"}, "gain must be one of"),
        ([[1, 0]], {"empty": 0}, "empty must be one of"),
        ([[1, 0]], {"ideal": [1]}, "must be a pair"),
    ],
)
def test_invalid_arguments_are_rejected(relevance, options, message):
    with pytest.raises(ValueError, match=message):
        ndcg_score(relevance, [[1, 2]], **options)
