"""Compare every function that has the name of one in scikit-learn or SciPy with it, on random input and arguments.

Wherever the reference returns a result, fastml's must match. The differences in docs/scikit-learn.md are not generated.
"""

import os
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import calibration, linear_model
from sklearn import cluster as sklearn_cluster
from sklearn import metrics as sklearn_metrics
from sklearn import mixture as sklearn_mixture

from fastml import cluster, estimators, information, metrics

ROUNDS = int(os.environ.get("FASTML_TEST_ROUNDS", "60"))
CLASS_SETS = [
    np.arange(9),
    np.arange(9) * 2 - 1,
    np.arange(9.0),
    np.array(list("abcdefghi")),
    np.arange(9) * 1000 + 7,
]
AVERAGES = ("micro", "macro", "weighted", None)
# scikit-learn loops over rows in Python for average="samples" and for ranked lists.
MAX_LOOPED_ROWS = 130


class RandomProblem:
    """Generates the inputs of one problem, in which every class has a row with a nonzero weight."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.row_count = self.choose(9, 16, 33, 130, 700, 9000)
        self.class_count = self.choose(2, 2, 3, 5)
        self.classes = self.choose(*CLASS_SETS)[: self.class_count]
        integer_weights = self.rng.integers(0, 4, self.row_count)
        float_weights = self.rng.exponential(size=self.row_count)
        self.weights = self.choose(None, None, integer_weights, float_weights)
        if self.weights is not None:
            self.weights[: self.class_count] = 1

    def choose(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def draw_labels(self, class_count=None):
        class_count = class_count or self.class_count
        leading_codes = self.rng.permutation(class_count)
        max_code = self.rng.integers(class_count)
        other_codes = self.rng.integers(0, max_code + 1, self.row_count - class_count)
        return self.classes[np.r_[leading_codes, other_codes]]

    def draw_indicators(self):
        other_rows = self.rng.integers(0, 2, (self.row_count - self.class_count, self.class_count))
        return np.r_[np.eye(self.class_count, dtype=int), other_rows]

    def draw_values(self, *row_shape):
        values = self.rng.normal(size=(self.row_count, *row_shape)) * 3
        return self.choose(values, values.round(), values.astype("f4"), values.astype(int))

    def draw_probabilities(self, *row_shape):
        values = self.rng.random((self.row_count, *row_shape)) + 0.01
        if row_shape:
            return values / values.sum(1, keepdims=True)
        return self.choose(values, values.round(1)).clip(0, 1)

    def draw_options(self, **choices):
        """The weights, and one of the candidate values of each keyword argument."""
        options = {name: self.choose(*candidates) for name, candidates in choices.items()}
        return {"sample_weight": self.weights} | options


# Each `draw_*_arguments` function returns the positional and the keyword arguments for the function `name`.
def draw_area_arguments(problem, name):
    is_roc = name == "roc_auc_score"
    match problem.choose("binary", "multiclass", "multilabel"):
        case "binary":
            choices = {"max_fpr": (None, 0.2, 1)} if is_roc else {"pos_label": problem.classes[:2].tolist()}
            return (problem.draw_labels(2), problem.draw_values()), problem.draw_options(**choices)
        case "multiclass":
            choices = {"multi_class": ("ovr", "ovo")} if is_roc else {}
            arrays = (problem.draw_labels(), problem.draw_probabilities(problem.class_count))
            return arrays, problem.draw_options(average=AVERAGES, **choices)
    averages = (*AVERAGES, "samples") if problem.row_count <= MAX_LOOPED_ROWS else AVERAGES
    arrays = (problem.draw_indicators(), problem.draw_values(problem.class_count))
    return arrays, problem.draw_options(average=averages)


def draw_curve_arguments(problem, name):
    has_integer_weights = problem.weights is None or problem.weights.dtype == int
    choices = {"drop_intermediate": (False, has_integer_weights)} if "curve" in name else {}
    arrays = (problem.draw_labels(), problem.draw_values())
    return arrays, problem.draw_options(pos_label=problem.classes.tolist(), **choices)


def draw_ranked_list_arguments(problem, name):
    choices = {"log_base": (2, 10)} if name == "dcg_score" else {}
    options = problem.draw_options(k=(None, 1, 3, 50), **choices)
    rows = slice(5 * MAX_LOOPED_ROWS)
    if problem.weights is not None:
        options["sample_weight"] = problem.weights[rows]
    relevance = np.abs(problem.draw_values(6))[rows]
    scores = problem.draw_values(6)[rows]
    return (relevance, scores), options


def draw_classification_arguments(problem, name):
    is_multilabel = name != "confusion_matrix" and problem.choose(False, False, True)
    classes = np.arange(problem.class_count) if is_multilabel else problem.classes
    label_choices = (None, problem.rng.permutation(classes)[: problem.choose(2, 9)])
    if name in ("accuracy_score", "zero_one_loss"):
        choices = {"normalize": (True, False)}
    elif name == "confusion_matrix":
        choices = {"labels": label_choices, "normalize": (None, "true", "pred", "all")}
    elif name == "classification_report":
        choices = {"labels": label_choices, "zero_division": (0, 1), "output_dict": [True]}
    else:
        choices = {
            "labels": label_choices,
            "zero_division": (0, 1, np.nan),
            "average": (*AVERAGES, "samples", "binary"),
            "pos_label": classes[:2].tolist(),
        }
        if name in ("fbeta_score", "precision_recall_fscore_support"):
            choices["beta"] = (0.5, 1, 3)
    draw_targets = problem.draw_indicators if is_multilabel else problem.draw_labels
    return (draw_targets(), draw_targets()), problem.draw_options(**choices)


def draw_class_loss_arguments(problem, name):
    is_matrix = problem.class_count > 2 or (name != "hinge_loss" and problem.choose(False, True))
    row_shape = (problem.class_count,) if is_matrix else ()
    choices = {"labels": (None, problem.classes)}
    if name == "log_loss":
        choices["normalize"] = (True, False)
    elif name == "brier_score_loss":
        choices["scale_by_half"] = (True, False, "auto")
    draw_predictions = problem.draw_values if name == "hinge_loss" else problem.draw_probabilities
    predictions = draw_predictions(*row_shape)
    return (problem.draw_labels(), predictions), problem.draw_options(**choices)


def draw_regression_arguments(problem, _):
    row_shape = problem.choose((), (1,), (3,))
    multioutput_choices = ["uniform_average", "raw_values"]
    if row_shape == (3,):
        multioutput_choices.append([1, 0, 2.5])
    arrays = (problem.draw_values(*row_shape), problem.draw_values(*row_shape))
    return arrays, problem.draw_options(multioutput=multioutput_choices)


def draw_agreement_arguments(problem, name):
    options = problem.draw_options() if name == "matthews_corrcoef" else {}
    if name == "normalized_mutual_info_score":
        options["average_method"] = problem.choose("min", "geometric", "arithmetic", "max")
    return (problem.draw_labels(), problem.draw_values().astype(int)), options


def draw_calibration_arguments(problem, _):
    options = problem.draw_options(
        n_bins=(1, 5, 10, 37, "cube_root"), strategy=("uniform", "quantile"), pos_label=problem.classes[:2].tolist()
    )
    del options["sample_weight"]
    return (problem.draw_labels(2), problem.draw_probabilities()), options


def draw_trapezoid_arguments(problem, _):
    sorted_x = np.sort(problem.draw_values())
    direction = problem.choose(1, -1)
    return (sorted_x[::direction], problem.draw_values()), {}


NAMES_BY_GENERATOR = {
    draw_area_arguments: ["roc_auc_score", "average_precision_score"],
    draw_curve_arguments: ["roc_curve", "precision_recall_curve", "confusion_matrix_at_thresholds"],
    draw_ranked_list_arguments: ["dcg_score", "ndcg_score"],
    draw_classification_arguments: [
        "confusion_matrix",
        "accuracy_score",
        "zero_one_loss",
        "precision_score",
        "recall_score",
        "f1_score",
        "fbeta_score",
        "precision_recall_fscore_support",
        "classification_report",
    ],
    draw_class_loss_arguments: ["log_loss", "hinge_loss", "brier_score_loss"],
    draw_regression_arguments: ["mean_squared_error", "root_mean_squared_error", "mean_absolute_error"],
    draw_agreement_arguments: ["matthews_corrcoef", "mutual_info_score", "normalized_mutual_info_score"],
    draw_calibration_arguments: ["calibration_curve"],
    draw_trapezoid_arguments: ["auc"],
}
GENERATOR_BY_NAME = {name: generator for generator, names in NAMES_BY_GENERATOR.items() for name in names}


def flatten_result(result):
    if isinstance(result, dict):
        return flatten_result([result[key] for key in sorted(result)])
    if isinstance(result, tuple | list):
        return np.concatenate([flatten_result(item) for item in result if item is not None])
    return np.ravel(result).astype(float)


def test_every_function_in_common_has_a_generator():
    common_names = {name for name in metrics.__all__ if hasattr(sklearn_metrics, name) or hasattr(calibration, name)}
    assert common_names == set(GENERATOR_BY_NAME)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", GENERATOR_BY_NAME)
def test_metrics(name):
    reference_function = getattr(sklearn_metrics, name, None) or getattr(calibration, name)
    compared_rounds = 0
    for seed in range(ROUNDS):
        arrays, options = GENERATOR_BY_NAME[name](RandomProblem(seed), name)
        float64_arrays = [array.astype(float) if array.dtype == "f4" else array for array in arrays]
        try:
            expected = flatten_result(reference_function(*float64_arrays, **options))
        except ValueError, NotImplementedError:
            continue
        actual = flatten_result(getattr(metrics, name)(*arrays, **options))
        assert_allclose(actual, expected, rtol=1e-9, atol=1e-11, err_msg=f"seed {seed}")
        compared_rounds += 1
    assert compared_rounds > ROUNDS / 3


def test_entropy():
    for problem in map(RandomProblem, range(ROUNDS)):
        class_count = problem.class_count
        p = np.abs(problem.draw_values(class_count)).astype(float) + np.eye(problem.row_count, class_count)
        q = problem.draw_probabilities(class_count)
        p[:, 0] += 1
        options = {"axis": problem.choose(0, 1, -1), "base": problem.choose(None, 2, 10)}
        assert_allclose(information.entropy(p, **options), stats.entropy(p, **options), atol=1e-13)
        assert_allclose(information.kl_divergence(p, q, **options), stats.entropy(p, q, **options), atol=1e-13)


def assert_kmeans_matches(X, weights, cluster_count, max_iter):
    options = {"init": X[:cluster_count], "max_iter": max_iter, "tol": 0, "sample_weight": weights}
    actual = list(cluster.k_means(X, cluster_count, **options))
    expected = sklearn_cluster.k_means(X, cluster_count, **options)
    assert_allclose(flatten_result(actual), flatten_result(expected), atol=1e-9)


def assert_mixture_matches(problem, X, max_iter):
    component_count = problem.class_count
    feature_count = X.shape[1]
    covariance_type = problem.choose("full", "tied", "diag", "spherical")
    unit_precisions = {
        "full": [np.eye(feature_count)] * component_count,
        "tied": np.eye(feature_count),
        "diag": np.ones((component_count, feature_count)),
        "spherical": np.ones(component_count),
    }
    options = {
        "weights_init": np.full(component_count, 1 / component_count),
        "means_init": X[:component_count] / feature_count,
        "precisions_init": unit_precisions[covariance_type],
        "covariance_type": covariance_type,
        "max_iter": max_iter,
        "reg_covar": problem.choose(1e-3, 0.1),
    }
    model = estimators.GaussianMixture(component_count, **options).fit(X)
    reference = sklearn_mixture.GaussianMixture(component_count, **options).fit(X)
    for method in "predict", "predict_proba", "score_samples", "score", "aic", "bic":
        assert_allclose(getattr(model, method)(X), getattr(reference, method)(X), rtol=1e-8, atol=1e-10)


@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_models():
    for problem in map(RandomProblem, range(ROUNDS)):
        feature_count = problem.choose(1, 2, 7, 20)
        max_iter = problem.choose(1, 4)
        row_count = max(problem.row_count, 200)
        X = problem.rng.normal(size=(row_count, feature_count))
        weights = problem.choose(None, problem.rng.random(row_count))
        assert_kmeans_matches(X, weights, problem.class_count, max_iter)
        assert_mixture_matches(problem, X, max_iter)


def test_linear_predictions_from_the_same_coefficients():
    for problem in map(RandomProblem, range(ROUNDS)):
        feature_count = problem.choose(1, 5, 24, 70)
        X = problem.draw_values(feature_count).astype(float, order=problem.choose("C", "F"))
        name = problem.choose("SGDClassifier", "SGDRegressor")
        if name == "SGDClassifier":
            y = problem.draw_labels()
        else:
            y = problem.choose(problem.draw_values().astype(float), np.zeros(problem.row_count))
        with warnings.catch_warnings(action="ignore"):
            model = getattr(estimators, name)(max_iter=2, random_state=0).fit(X, y)
            reference = getattr(linear_model, name)(max_iter=2, random_state=0).fit(X, y)
        reference.coef_ = model.coef_.copy()
        reference.intercept_ = model.intercept_.copy()
        if hasattr(reference, "decision_function"):
            assert_allclose(model.decision_function(X), reference.decision_function(X), atol=1e-9)
        assert_allclose(model.score(X, y, problem.weights), reference.score(X, y, problem.weights), atol=1e-9)
