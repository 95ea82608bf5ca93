"""Lasso and elastic-net paths of 100 penalties. Each contender gets the same penalties, and fits no intercept."""

import warnings
from functools import partial

import numpy as np

from .real_tables import load_table
from .workload import Workload


def make_path_data(build_table, l1_ratio, eps):
    """`X`, the centred `y`, penalties from `max_alpha` down to `eps * max_alpha`, and `l1_ratio`."""
    X, y = build_table()
    y = y - y.mean()
    max_alpha = np.abs(X.T @ y).max() / len(y) / l1_ratio
    return X, y, max_alpha * np.geomspace(1, eps, 100), l1_ratio


def load_ames():
    X, y = load_table("modeldata", "ames", "Sale_Price")
    X = X[:, X.std(axis=0) > 0]
    return (X - X.mean(axis=0)) / X.std(axis=0), np.log(y)


def simulate_dense(row_count, column_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1)) / 2
    return X, X[:, :30] @ rng.normal(size=30) + rng.normal(size=row_count)


def simulate_sparse(row_count=20_000, column_count=20_000):
    from scipy import sparse

    rng = np.random.default_rng(0)
    X = sparse.random_array((row_count, column_count), density=0.002, format="csc", rng=rng)
    return X, X[:, :500] @ rng.normal(size=500) + rng.normal(size=row_count) / 10


def average_objectives(data, coefs):
    """The geometric mean of the objective over the path."""
    X, y, alphas, l1_ratio = data
    penalties = l1_ratio * np.abs(coefs).sum(axis=0) + (1 - l1_ratio) * (coefs**2).sum(axis=0) / 2
    losses = ((X @ coefs - y[:, np.newaxis]) ** 2).mean(axis=0) / 2
    return np.exp(np.log(losses + alphas * penalties).mean())


def prepare_fastml(X, y, alphas, l1_ratio):
    from fastml.linear import fit_regularization_path

    return lambda: fit_regularization_path(X, y, l1_ratio=l1_ratio, alphas=alphas, fit_intercept=False).coefs.T


def prepare_sklearn(X, y, alphas, l1_ratio):
    from sklearn.linear_model import enet_path

    warnings.filterwarnings("ignore", ".*converge")

    def fit_path():
        _, coefs, *_ = enet_path(X, y, l1_ratio=l1_ratio, alphas=alphas)
        return coefs

    return fit_path


def prepare_skglm(X, y, alphas, l1_ratio):
    from skglm import ElasticNet

    model = ElasticNet(l1_ratio=l1_ratio, fit_intercept=False)
    columns = np.asfortranarray(X) if isinstance(X, np.ndarray) else X

    def fit_path():
        _, coefs, *_ = model.path(columns, y, alphas)
        return coefs

    return fit_path


def build_path_workload(title, build_table, l1_ratio, eps):
    make_data = partial(make_path_data, build_table, l1_ratio, eps)
    peers = {"scikit-learn": prepare_sklearn, "skglm": prepare_skglm}
    name = f"{'Lasso' if l1_ratio == 1 else 'Elastic-net'} path, {title}"
    return Workload(
        name,
        make_data,
        prepare_fastml,
        peers,
        target=2,
        tolerance=1e-4,
        extract_answer=average_objectives,
        is_objective=True,
    )


PATH_WORKLOADS = [
    build_path_workload("Ames houses, 2,930 x 312", load_ames, l1_ratio=1, eps=1e-3),
    build_path_workload("50k x 200", partial(simulate_dense, 50_000, 200), l1_ratio=0.5, eps=1e-3),
    build_path_workload("500 x 5,000", partial(simulate_dense, 500, 5000), l1_ratio=1, eps=1e-2),
    build_path_workload("sparse, 20k x 20k", simulate_sparse, l1_ratio=0.5, eps=1e-2),
]
