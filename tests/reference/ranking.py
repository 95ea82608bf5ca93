"""Naive reference implementations of the ranking metrics, written from their definitions."""

import itertools
import math
from collections import defaultdict

import numpy as np


def count_at_thresholds(positive, scores, weights=None):
    """The distinct scores with nonzero weight, in descending order, and the true and false positives at each."""
    positive = np.asarray(positive, bool)
    scores = np.asarray(scores)
    weights = np.ones(len(scores)) if weights is None else np.asarray(weights, float)
    has_weight = weights > 0
    thresholds, threshold_indices = np.unique(scores[has_weight], return_inverse=True)
    true_positives = np.bincount(threshold_indices, (weights * positive)[has_weight])[::-1].cumsum()
    false_positives = np.bincount(threshold_indices, (weights * ~positive)[has_weight])[::-1].cumsum()
    return thresholds[::-1], true_positives, false_positives


def compute_auc_by_pairs(positive, scores, weights=None):
    """The weighted fraction of positive-negative pairs in the correct order. A tie counts as half."""
    if weights is None:
        weights = np.ones(len(scores))
    rows = list(zip(positive, scores, weights, strict=True))
    positives = [(score, weight) for is_positive, score, weight in rows if is_positive]
    negatives = [(score, weight) for is_positive, score, weight in rows if not is_positive]
    correct_weight = total_weight = 0
    for positive_score, positive_weight in positives:
        for negative_score, negative_weight in negatives:
            pair_weight = positive_weight * negative_weight
            total_weight += pair_weight
            if positive_score > negative_score:
                correct_weight += pair_weight
            elif positive_score == negative_score:
                correct_weight += pair_weight / 2
    return correct_weight / total_weight if total_weight else math.nan


def compute_auc(positive, scores, weights=None):
    """The area under the ROC curve, by the trapezoidal rule."""
    _, true_positives, false_positives = count_at_thresholds(positive, scores, weights)
    if not (true_positives.size and true_positives[-1] and false_positives[-1]):
        return math.nan
    true_positive_rates = np.r_[0, true_positives] / true_positives[-1]
    false_positive_rates = np.r_[0, false_positives] / false_positives[-1]
    return np.trapezoid(true_positive_rates, false_positive_rates)


def compute_average_precision(positive, scores, weights=None):
    _, true_positives, false_positives = count_at_thresholds(positive, scores, weights)
    added_positives = np.diff(true_positives, prepend=0)
    return np.sum(added_positives * true_positives / (true_positives + false_positives)) / true_positives[-1]


def integrate_pr_auc(positive, scores, weights=None):
    """The area under the precision-recall curve, by quadrature between each pair of adjacent thresholds."""
    from scipy.integrate import quad

    _, true_positives, false_positives = count_at_thresholds(positive, scores, weights)
    true_positives = np.r_[0, true_positives]
    false_positives = np.r_[0, false_positives]
    added_true_positives = np.diff(true_positives)
    added_false_positives = np.diff(false_positives)

    def interpolate_precision(fraction, index):
        true_count = true_positives[index] + fraction * added_true_positives[index]
        return true_count / (true_count + false_positives[index] + fraction * added_false_positives[index])

    area = 0
    for index, width in enumerate(added_true_positives):
        mean_precision, _ = quad(interpolate_precision, 0, 1, args=(index,), epsabs=1e-13)
        area += width * mean_precision
    return area / true_positives[-1]


def split_by_group(groups, *columns):
    """A dictionary from each group's key, in sorted order, to the group's rows of each column."""
    group_rows = defaultdict(list)
    for row, key in enumerate(np.asarray(groups).tolist()):
        group_rows[key].append(row)
    return {key: [np.asarray(column)[group_rows[key]] for column in columns] for key in sorted(group_rows)}


def compute_group_auc(positive, scores, groups, weighting="rows", weights=None):
    """The weighted mean AUC of the groups that have both classes."""
    if weights is None:
        weights = np.ones(len(scores))
    weighted_sum = total_importance = 0
    columns_by_group = split_by_group(groups, np.asarray(positive, bool), scores, weights)
    for group_positive, group_scores, group_weights in columns_by_group.values():
        positives = group_weights[group_positive].sum()
        negatives = group_weights[~group_positive].sum()
        if positives and negatives:
            importance = {
                "rows": positives + negatives,
                "uniform": 1,
                "positives": positives,
                "pairs": positives * negatives,
            }[weighting]
            weighted_sum += importance * compute_auc(group_positive, group_scores, group_weights)
            total_importance += importance
    return weighted_sum / total_importance if total_importance else math.nan


def average_over_tie_orders(metric, relevance, scores):
    """The mean of ``metric(ranked_relevance)`` over every order that is consistent with `scores`."""
    ties = [
        [grade for grade, score in zip(relevance, scores, strict=True) if score == threshold]
        for threshold in sorted(set(scores), reverse=True)
    ]
    orders = itertools.product(*map(itertools.permutations, ties))
    return np.mean([metric(list(itertools.chain(*order))) for order in orders])


def compute_dcg(ranked_relevance, k):
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(ranked_relevance[:k], 1))


def compute_ndcg(ranked_relevance, k):
    if not any(ranked_relevance):
        return 0
    return compute_dcg(ranked_relevance, k) / compute_dcg(sorted(ranked_relevance, reverse=True), k)


def compute_reciprocal_rank(ranked_relevance, k):
    return next((1 / rank for rank, grade in enumerate(ranked_relevance[:k], 1) if grade > 0), 0)


def compute_list_average_precision(ranked_relevance, k):
    relevant_ranks = [rank for rank, grade in enumerate(ranked_relevance, 1) if grade > 0]
    precisions = [hit_count / rank for hit_count, rank in enumerate(relevant_ranks, 1) if k is None or rank <= k]
    return sum(precisions) / max(len(relevant_ranks), 1)


def compute_precision(ranked_relevance, k):
    return _count_relevant(ranked_relevance[:k]) / k


def compute_recall(ranked_relevance, k):
    return _count_relevant(ranked_relevance[:k]) / max(_count_relevant(ranked_relevance), 1)


def _count_relevant(relevance):
    return sum(grade > 0 for grade in relevance)


def compute_tie_averaged_ndcg(relevance, scores, k):
    """NDCG for lists that are too long to enumerate orders: each tied item gets the mean gain of its tie."""
    _, tie_indices, tie_sizes = np.unique(scores, return_inverse=True, return_counts=True)
    ranked_gains = np.repeat(np.bincount(tie_indices, relevance) / tie_sizes, tie_sizes)[::-1]
    discounts = 1 / np.log2(np.arange(len(ranked_gains)) + 2)[:k]
    ideal_dcg = np.sort(relevance)[::-1][:k] @ discounts
    return ranked_gains[:k] @ discounts / ideal_dcg if ideal_dcg else 0
