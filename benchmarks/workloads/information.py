"""Workloads for entropy, divergences and mutual information (MI)."""

from functools import partial

import numpy as np

from .losses import (
    build_small_workload,
    compute_confusion_matrix,
    make_categorical_labels,
    make_labels,
    make_regression,
    make_string_labels,
)
from .workload import FirstCall, Workload, build_contender, build_numpy_peer, build_sklearn_workload

BIN_COUNT = 32


def make_distribution_pair(*shape):
    p, q = np.random.default_rng(0).random((2, *shape))
    return p / p.sum(-1, keepdims=True), q / q.sum(-1, keepdims=True)


def make_distribution(*shape):
    p, _ = make_distribution_pair(*shape)
    return (p,)


def make_discrete_features(category_count, row_count=100_000, column_count=200):
    """Each column copies a latent variable in a third of its rows."""
    rng = np.random.default_rng(0)
    latent = rng.integers(0, category_count, (row_count, 1))
    independent = rng.integers(0, category_count, (row_count, column_count))
    is_copied = rng.random((row_count, column_count)) < 0.33
    return (np.where(is_copied, latent, independent),)


def make_features_and_labels():
    (X,) = make_discrete_features(6, 300_000, 41)
    return np.ascontiguousarray(X[:, 1:]), X[:, 0].copy()


def compute_mi_from_counts(counts):
    joint = counts / counts.sum()
    ratios = joint / np.outer(joint.sum(1), joint.sum(0)).clip(1e-300)
    return joint[joint > 0] @ np.log(ratios[joint > 0])


def compute_mi_from_labels(y, predicted):
    return compute_mi_from_counts(compute_confusion_matrix(y, predicted))


def prepare_fast_histogram(x, y):
    from fast_histogram import histogram2d

    def compute_binned_mi():
        # fast-histogram excludes the upper edge of the last bin, so the range is widened.
        ranges = [(column.min(), column.max() + 1e-9) for column in (x, y)]
        return compute_mi_from_counts(histogram2d(x, y, BIN_COUNT, ranges))

    return compute_binned_mi


def prepare_fast_select(X):
    from fast_select.mutual_information import calculate_mi_matrices

    def compute_mi_matrix():
        _, matrix, *_ = calculate_mi_matrices(X, X[:, 0].copy(), backend="cpu", unit="nat")
        return matrix

    return compute_mi_matrix


def extract_upper_triangle(data, matrix):
    return matrix[np.triu_indices(len(matrix), 1)]


def build_information_contender(function_name, **options):
    return build_contender(f"fastml.information.{function_name}", **options)


def build_all_pairs_workload(title, make_data, target=None):
    return Workload(
        title,
        make_data,
        build_information_contender("mutual_information_matrix"),
        {"fast-select": prepare_fast_select},
        target=target,
        tolerance=1e-4,
        extract_answer=extract_upper_triangle,
    )


def build_scipy_workload(title, make_data, function_name, target, call_count=1, **options):
    return Workload(
        title,
        make_data,
        build_information_contender(function_name, **options),
        {"SciPy": build_contender("scipy.stats.entropy", **options)},
        target=target,
        call_count=call_count,
    )


WORKLOADS = [
    Workload(
        "MI, 10M",
        make_labels,
        build_information_contender("mutual_information"),
        {"NumPy": build_numpy_peer(compute_mi_from_labels)},
        target=3,
    ),
    build_sklearn_workload("MI, 1M strings", partial(make_string_labels, 1_000_000), "mutual_info_score", target=10),
    build_sklearn_workload(
        "MI, 1M categoricals", partial(make_categorical_labels, 1_000_000), "mutual_info_score", target=10
    ),
    build_sklearn_workload("MI, 3M, a million ids", partial(make_labels, 3_000_000, 1_000_000), "mutual_info_score"),
    Workload(
        "Binned MI, 10M",
        make_regression,
        build_information_contender("mutual_information", bins=BIN_COUNT),
        {"fast-histogram": prepare_fast_histogram},
        target=2.5,
    ),
    build_scipy_workload("Entropy, 100k x 100", partial(make_distribution, 100_000, 100), "entropy", target=5, axis=1),
    build_scipy_workload(
        "KL, 100k x 100", partial(make_distribution_pair, 100_000, 100), "kl_divergence", target=5, axis=1
    ),
    build_all_pairs_workload("All-pairs MI, 100k x 200, 4 levels", partial(make_discrete_features, 4), target=100),
    build_all_pairs_workload("All-pairs MI, 100k x 200, 32 levels", partial(make_discrete_features, 32), target=10),
    build_all_pairs_workload("All-pairs MI, 23k x 310, 7 levels", partial(make_discrete_features, 7, 23_000, 310)),
    Workload(
        "Information gain, 300k x 40",
        make_features_and_labels,
        build_information_contender("information_gain"),
        {"scikit-learn": build_contender("sklearn.feature_selection.mutual_info_classif", discrete_features=True)},
    ),
    build_small_workload("MI", make_labels, "mutual_info_score"),
    build_scipy_workload(
        "Entropy, 1,000 values", partial(make_distribution, 1000), "entropy", target=20, call_count=200
    ),
    build_scipy_workload(
        "KL, 1,000 values", partial(make_distribution_pair, 1000), "kl_divergence", target=20, call_count=200
    ),
]
FIRST_CALLS = {"Binned MI": FirstCall("information.mutual_information(scores, scores, bins=16)", max_seconds=3)}
