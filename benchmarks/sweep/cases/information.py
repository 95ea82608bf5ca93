"""Cases for histograms, entropy, divergences and mutual information (MI)."""

from functools import partial

import fast_histogram
import numpy as np
import polars as pl
from scipy import spatial, stats
from sklearn.feature_selection import mutual_info_classif
from sklearn.metrics import mutual_info_score

from benchmarks.sweep.cases.case import MATRIX_ROW_COUNT, PREDICTION_ROLES, Case, build_case, build_numpy_peers
from benchmarks.sweep.cases.classification import compute_confusion_matrix
from benchmarks.sweep.data import FEATURE_COUNT
from benchmarks.workloads.information import compute_mi_from_counts
from fastml import information, metrics


def compute_fast_histogram(x, sample_weight=None):
    x = np.asarray(x)
    return fast_histogram.histogram1d(x, 50, (x.min(), x.max() + 1e-6), sample_weight)


def count_classes(y, weights=None):
    return np.bincount(y.astype(int), weights)


def compute_sklearn_mi_matrix(X):
    X = np.asarray(X)
    return [[mutual_info_score(X[:, i], X[:, j]) for j in range(i + 1)] for i in range(FEATURE_COUNT)]


def compute_conditional_entropy(y, x, **weights):
    return information.conditional_entropy(y, given=x, **weights)


COUNT_ROLES = ("count", "other count")
ENTROPY_PEERS = {"SciPy": stats.entropy}
NUMPY_MI_PEERS = build_numpy_peers(lambda *columns: compute_mi_from_counts(compute_confusion_matrix(*columns)))
MI_PEERS = NUMPY_MI_PEERS | {"scikit-learn": mutual_info_score}
CLASS_HISTOGRAM_PEERS = build_numpy_peers(count_classes) | {"Polars": lambda y: pl.Series(y).value_counts()}
GAIN_PEERS = {"scikit-learn": partial(mutual_info_classif, discrete_features=True)}
CASES = [
    build_case(metrics.mutual_info_score, PREDICTION_ROLES, NUMPY_MI_PEERS),
    build_case(metrics.normalized_mutual_info_score, PREDICTION_ROLES, NUMPY_MI_PEERS),
    build_case(information.mutual_information, PREDICTION_ROLES, MI_PEERS),
    build_case(information.joint_entropy, PREDICTION_ROLES, MI_PEERS),
    Case("conditional_entropy(class, said class)", PREDICTION_ROLES, compute_conditional_entropy, MI_PEERS),
    build_case(information.histogram, ("score",), {"fast-histogram": compute_fast_histogram}, bins=50),
    build_case(information.histogram, ("class",), CLASS_HISTOGRAM_PEERS),
    build_case(information.entropy, ("count",), ENTROPY_PEERS, supports_weights=False),
    build_case(information.kl_divergence, COUNT_ROLES, ENTROPY_PEERS, supports_weights=False),
    build_case(information.cross_entropy, COUNT_ROLES, ENTROPY_PEERS, supports_weights=False),
    build_case(
        information.js_divergence, COUNT_ROLES, {"SciPy": spatial.distance.jensenshannon}, supports_weights=False
    ),
    build_case(information.information_gain, ("levels", "class"), GAIN_PEERS, row_count=MATRIX_ROW_COUNT),
    build_case(
        information.mutual_information_matrix,
        ("levels",),
        {"scikit-learn": compute_sklearn_mi_matrix},
        row_count=MATRIX_ROW_COUNT,
    ),
]
