"""Cases for K-Means, Gaussian mixtures, linear models and validation."""

import warnings
from functools import cache, partial

import faiss
import numpy as np
from scipy import special
from sklearn import cluster as sklearn_cluster
from sklearn import linear_model, model_selection
from sklearn import mixture as sklearn_mixture
from sklearn.metrics import pairwise_distances_argmin_min

from benchmarks.sweep.cases.case import MATRIX_ROW_COUNT, Case, build_case, build_numpy_peers
from benchmarks.sweep.data import CLASS_COUNT, InputFormat, build_argument
from fastml import cluster, estimators, linear, mixture, validation

FEATURE_ROLES = ("features",)
CLASSIFIER_ROLES = ("features", "class")
REGRESSOR_ROLES = ("features", "number")
TRAINING_ROW_COUNT = 3000
CENTERS = build_argument("features", TRAINING_ROW_COUNT, InputFormat())[:CLASS_COUNT]
SKLEARN_MODULES = {
    "KMeans": sklearn_cluster,
    "GaussianMixture": sklearn_mixture,
    "SGDClassifier": linear_model,
    "SGDRegressor": linear_model,
}
MODEL_OPTIONS = {
    "KMeans": {"n_clusters": CLASS_COUNT, "init": CENTERS, "max_iter": 10, "tol": 0},
    "GaussianMixture": {"n_components": CLASS_COUNT, "max_iter": 3, "tol": 0, "random_state": 0},
    "SGDClassifier": {"loss": "log_loss", "max_iter": 3, "tol": None, "random_state": 0},
    "SGDRegressor": {"max_iter": 3, "tol": None, "random_state": 0},
}

_current_format = InputFormat()


def set_current_format(input_format):
    """Record the format of the next calls' data. Inferring it from a data frame would cost more than a small call."""
    global _current_format
    _current_format = input_format


def build_model(module, class_name):
    return getattr(module, class_name)(**MODEL_OPTIONS[class_name])


@cache
def get_fitted_model(module, class_name, input_format):
    """A model that was fitted on data in `input_format`, the format that it will predict from."""
    roles = REGRESSOR_ROLES if class_name == "SGDRegressor" else CLASSIFIER_ROLES
    X, y = [build_argument(role, TRAINING_ROW_COUNT, input_format) for role in roles]
    return build_model(module, class_name).fit(X, y)


def build_method_contender(module, class_name, method_name):
    def call_method(*data, **weights):
        if method_name.startswith("fit"):
            model = build_model(module, class_name)
        else:
            model = get_fitted_model(module, class_name, _current_format)
        return getattr(model, method_name)(*data, **weights)

    return call_method


def build_method_peers(class_name, method_name):
    return {"scikit-learn": build_method_contender(SKLEARN_MODULES[class_name], class_name, method_name)}


def build_method_case(class_name, method_name, roles=FEATURE_ROLES, supports_weights=False):
    return Case(
        f"{class_name}.{method_name}",
        roles,
        build_method_contender(estimators, class_name, method_name),
        build_method_peers(class_name, method_name),
        MATRIX_ROW_COUNT,
        supports_weights,
    )


def build_method_cases(class_name, method_names, **options):
    return [build_method_case(class_name, method_name, **options) for method_name in method_names]


def build_function_case(function, roles, peers=None, sklearn_module=None, **options):
    return build_case(function, roles, peers, sklearn_module=sklearn_module, row_count=MATRIX_ROW_COUNT, **options)


def build_validation_case(function_name, fastml_options, sklearn_options):
    def build_contender(function, module, options):
        return lambda X, y: function(build_model(module, "SGDClassifier"), X, y, cv=3, **options)

    return Case(
        f"{function_name}(features, class)",
        CLASSIFIER_ROLES,
        build_contender(getattr(validation, function_name), estimators, fastml_options),
        {"scikit-learn": build_contender(getattr(model_selection, function_name), linear_model, sklearn_options)},
        MATRIX_ROW_COUNT,
        supports_weights=False,
    )


def fit_sklearn_mini_batch(X, **weights):
    return sklearn_cluster.MiniBatchKMeans(CLASS_COUNT, init=CENTERS).partial_fit(X, **weights)


def compute_scipy_posterior(log_likelihoods):
    return special.softmax(np.asarray(log_likelihoods) + np.log(SKLEARN_MIXTURE.weights_), axis=1)


def append_noisy_copy(X, y):
    return np.r_[X, X + np.random.default_rng(0).standard_normal(X.shape) * X.std(0)], np.r_[y, y]


def compute_squared_loss_and_gradient(X, y):
    errors = X @ CENTERS[0] - y
    return errors @ errors, errors @ X


warnings.filterwarnings("ignore", ".*did not converge")
SKLEARN_MIXTURE = get_fitted_model(sklearn_mixture, "GaussianMixture", InputFormat())
NEAREST_CENTER_PEERS = {
    "faiss": lambda X: faiss.knn(X, CENTERS, 1),
    "scikit-learn": partial(pairwise_distances_argmin_min, Y=CENTERS),
}
LEARNING_CURVE_OPTIONS = {"train_sizes": [0.5, 1.0]}

CLUSTER_CASES = [
    *build_method_cases("KMeans", ["fit", "fit_predict", "fit_transform", "score"], supports_weights=True),
    *build_method_cases("KMeans", ["predict", "transform"]),
    build_method_case("KMeans", "partial_fit", supports_weights=True)._replace(
        peers={"scikit-learn": fit_sklearn_mini_batch}
    ),
    build_function_case(cluster.k_means, FEATURE_ROLES, sklearn_module=sklearn_cluster, **MODEL_OPTIONS["KMeans"]),
    build_function_case(cluster.kmeans_plusplus, FEATURE_ROLES, sklearn_module=sklearn_cluster, n_clusters=CLASS_COUNT),
    build_function_case(
        cluster.nearest_center, FEATURE_ROLES, NEAREST_CENTER_PEERS, supports_weights=False, centers=CENTERS
    ),
]
MIXTURE_CASES = [
    *build_method_cases("GaussianMixture", ["fit", "fit_predict", "predict", "predict_proba"]),
    *build_method_cases("GaussianMixture", ["score_samples", "score", "aic", "bic"]),
    build_method_case("GaussianMixture", "sample")._replace(
        call_fastml=lambda X: get_fitted_model(estimators, "GaussianMixture", InputFormat()).sample(len(X)),
        peers={"scikit-learn": lambda X: SKLEARN_MIXTURE.sample(len(X))},
    ),
    build_function_case(
        mixture.gaussian_mixture,
        FEATURE_ROLES,
        build_method_peers("GaussianMixture", "fit"),
        **MODEL_OPTIONS["GaussianMixture"],
    ),
    build_function_case(
        mixture.e_step,
        FEATURE_ROLES,
        build_method_peers("GaussianMixture", "predict_proba"),
        supports_weights=False,
        weights=SKLEARN_MIXTURE.weights_,
        means=SKLEARN_MIXTURE.means_,
        covariances=SKLEARN_MIXTURE.covariances_,
    ),
    build_function_case(
        mixture.posterior,
        ("class scores",),
        {"SciPy": compute_scipy_posterior},
        supports_weights=False,
        prior=SKLEARN_MIXTURE.weights_,
    ),
]
LINEAR_CASES = [
    *build_method_cases(
        "SGDClassifier", ["fit", "partial_fit", "score"], roles=CLASSIFIER_ROLES, supports_weights=True
    ),
    *build_method_cases("SGDClassifier", ["predict", "decision_function", "predict_proba", "predict_log_proba"]),
    *build_method_cases("SGDRegressor", ["fit", "partial_fit", "score"], roles=REGRESSOR_ROLES, supports_weights=True),
    build_method_case("SGDRegressor", "predict"),
    build_function_case(
        linear.gradient_descent,
        CLASSIFIER_ROLES,
        build_method_peers("SGDClassifier", "fit"),
        **MODEL_OPTIONS["SGDClassifier"],
    ),
    build_function_case(
        linear.loss_and_gradient,
        REGRESSOR_ROLES,
        build_numpy_peers(compute_squared_loss_and_gradient),
        coef=CENTERS[0],
        intercept=0,
        loss="squared",
    ),
]
VALIDATION_CASES = [
    build_function_case(
        validation.augment, CLASSIFIER_ROLES, build_numpy_peers(append_noisy_copy), columns="all", random_state=0
    ),
    build_validation_case("cross_validate", fastml_options={}, sklearn_options={"return_train_score": True}),
    build_validation_case("learning_curve", LEARNING_CURVE_OPTIONS, LEARNING_CURVE_OPTIONS),
]
CASES = CLUSTER_CASES + MIXTURE_CASES + LINEAR_CASES + VALIDATION_CASES
