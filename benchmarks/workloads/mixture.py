"""Workloads for Gaussian mixtures. The data is `(X, initial_means)`."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .cluster import load_patches
from .workload import FirstCall, Workload, import_object

ITERATION_COUNT = 10
FASTML_MIXTURE = "fastml.estimators.GaussianMixture"
SKLEARN_MIXTURE = "sklearn.mixture.GaussianMixture"


class Problem(NamedTuple):
    """A data set and a model. `target` is the speed-up of EM over scikit-learn."""

    name: str
    make_data: Callable[[], tuple]
    covariance_type: str
    target: float | None = None


def make_gaussians(row_count, column_count, component_count, dtype="f8"):
    """Correlated Gaussians, about four standard deviations apart for any `column_count`, so that they overlap."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(component_count, column_count)) * 3 / np.sqrt(column_count)
    components = rng.integers(0, component_count, row_count)
    X = means[components] + rng.normal(size=(row_count, column_count))
    mixing_matrix = np.eye(column_count) + 0.3 * rng.normal(size=(column_count, column_count)) / np.sqrt(column_count)
    X = X @ mixing_matrix
    return X.astype(dtype), X[:component_count]


def load_float64_patches():
    X, initial_means = load_patches(120_000, 3, 10)
    return X.astype(float), initial_means.astype(float)


def build_model(class_path, X, initial_means, covariance_type, iteration_count):
    """An unfitted estimator with uniform initial weights and isotropic initial precisions."""
    component_count, column_count = initial_means.shape
    precision = 1 / X[:1000].var(dtype=float)
    identities = {
        "full": np.eye(column_count) * np.ones((component_count, 1, 1)),
        "tied": np.eye(column_count),
        "diag": np.ones((component_count, column_count)),
        "spherical": np.ones(component_count),
    }
    warnings.filterwarnings("ignore", ".*did not converge")
    return import_object(class_path)(
        component_count,
        covariance_type=covariance_type,
        max_iter=iteration_count,
        tol=0,
        weights_init=np.full(component_count, 1 / component_count),
        means_init=initial_means,
        precisions_init=identities[covariance_type] * precision,
    )


def prepare_estimator_fit(class_path, covariance_type, X, initial_means):
    model = build_model(class_path, X, initial_means, covariance_type, ITERATION_COUNT)
    return lambda: model.fit(X).score


def prepare_pomegranate_fit(X, initial_means):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    component_count, column_count = initial_means.shape
    tensor = torch.from_numpy(X)
    covariance = np.eye(column_count) * X[:1000].var(dtype=float)

    def fit_model():
        components = [
            Normal(torch.tensor(mean, dtype=tensor.dtype), torch.tensor(covariance, dtype=tensor.dtype))
            for mean in initial_means
        ]
        priors = torch.full([component_count], 1 / component_count, dtype=tensor.dtype)
        model = GeneralMixtureModel(components, priors, max_iter=ITERATION_COUNT, tol=1e-30)
        model.fit(tensor)
        return lambda rows: model.log_probability(torch.from_numpy(rows)).mean().item()

    return fit_model


def prepare_mlpack_fit(X, initial_means):
    import mlpack

    # mlpack takes no initial means, so it runs its cheapest initialization, which it counts as an iteration.
    options = {"kmeans_max_iterations": 1, "max_iterations": ITERATION_COUNT + 1, "tolerance": 0.0, "seed": 1}

    def fit_model():
        model = mlpack.gmm_train(input_=X.copy(), gaussians=len(initial_means), **options)["output_model"]
        return lambda rows: np.log(mlpack.gmm_probability(input_=rows.copy(), input_model=model)["output"]).mean()

    return fit_model


def prepare_default_fit(class_path, X, initial_means):
    make_model = partial(import_object(class_path), len(initial_means), random_state=0)
    return lambda: make_model().fit(X).lower_bound_


def compute_log_likelihood(data, score_rows):
    """Each EM contender returns `score_rows`, which maps rows to their mean log-likelihood."""
    X, _ = data
    return score_rows(X[:5000])


def build_fit_workload(problem):
    peers = {"scikit-learn": partial(prepare_estimator_fit, SKLEARN_MIXTURE, problem.covariance_type)}
    self_initialized_peers = {}
    # For the other covariance types, pomegranate and mlpack are slower than scikit-learn.
    if problem.target and problem.covariance_type == "full":
        peers["pomegranate"] = prepare_pomegranate_fit
        self_initialized_peers["mlpack"] = prepare_mlpack_fit
    return Workload(
        f"EM, {problem.name}",
        problem.make_data,
        partial(prepare_estimator_fit, FASTML_MIXTURE, problem.covariance_type),
        peers,
        target=problem.target,
        target_peer="scikit-learn",
        tolerance=1e-4 if "float32" in problem.name else 1e-6,  # pomegranate does not regularize the variances.
        extract_answer=compute_log_likelihood,
        self_initialized_peers=self_initialized_peers,
    )


def build_method_workload(method_name, problem):
    def prepare(class_path, X, initial_means):
        model = build_model(class_path, X, initial_means, problem.covariance_type, iteration_count=1).fit(X[:20_000])
        return partial(getattr(model, method_name), X)

    return Workload(
        f"{method_name}, {problem.name}",
        problem.make_data,
        partial(prepare, FASTML_MIXTURE),
        {"scikit-learn": partial(prepare, SKLEARN_MIXTURE)},
        target=5,
        extract_answer=lambda data, result: result.mean(axis=0),
    )


PROBLEMS = [
    Problem("full, 1M x 2, k=4", partial(make_gaussians, 1_000_000, 2, 4), "full", target=40),
    Problem("full, 200k x 16, k=16", partial(make_gaussians, 200_000, 16, 16), "full", target=20),
    Problem("full, 50k x 64, k=16", partial(make_gaussians, 50_000, 64, 16), "full", target=8),
    Problem("diagonal, 200k x 32, k=64", partial(make_gaussians, 200_000, 32, 64), "diag", target=15),
    Problem("spherical, 200k x 32, k=64", partial(make_gaussians, 200_000, 32, 64), "spherical", target=15),
    Problem("full, 200k x 16 float32, k=16", partial(make_gaussians, 200_000, 16, 16, "f4"), "full"),
    Problem("tied, 100k x 24, k=10", partial(make_gaussians, 100_000, 24, 10), "tied"),
    Problem("full, 20k x 256, k=4", partial(make_gaussians, 20_000, 256, 4), "full"),
    Problem("full, photo patches, 120k x 27, k=10", load_float64_patches, "full"),
]
WORKLOADS = [
    *map(build_fit_workload, PROBLEMS),
    *(build_method_workload("predict_proba", problem) for problem in PROBLEMS[:4]),
    *(build_method_workload("score_samples", problem) for problem in PROBLEMS[:4]),
    Workload(
        "Default mixture, 1,000 x 4, k=3",
        partial(make_gaussians, 1000, 4, 3),
        partial(prepare_default_fit, FASTML_MIXTURE),
        {"scikit-learn": partial(prepare_default_fit, SKLEARN_MIXTURE)},
        target=10,
        call_count=50,
        tolerance=0.01,
    ),
]
FIRST_CALLS = {"Gaussian mixture": FirstCall("mixture.gaussian_mixture(scores.reshape(-1, 10), 4)", max_seconds=15)}
