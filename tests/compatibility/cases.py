"""The objects that each release stores as fixtures, built through the public API alone.

With a release installed, ``python tests/compatibility/cases.py DIRECTORY`` writes its fixtures: a pickle of each
object, a JSON report, and the results that the release itself computed from them. The data is Fisher's iris table,
as scikit-learn ships it.
"""

import pickle
import sys
from dataclasses import astuple, is_dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_iris

import fastml
from fastml import estimators, streaming

IRIS = load_iris(as_frame=True)
ROW_ORDER = np.arange(150) * 77 % 150
FRAME = IRIS.data.iloc[ROW_ORDER]
X = FRAME.to_numpy()
CLASSES = IRIS.target.to_numpy()[ROW_ORDER]
SPECIES = IRIS.target_names[CLASSES].astype(object)
IS_VIRGINICA = CLASSES == 2
PETAL_WIDTH = X[:, 3]
PROBABILITY = X[:, 0] / 8
CLASS_PROBABILITIES = X[:, :3] / X[:, :3].sum(axis=1, keepdims=True)
WEIGHTS = np.arange(150) % 3 + 0.5
GROUPS = np.char.add("plot ", (np.arange(150) % 11).astype(str))
FIRST_BATCH = slice(0, 90)
SECOND_BATCH = slice(90, 150)

Classifier = partial(estimators.SGDClassifier, random_state=0)
Regressor = partial(estimators.SGDRegressor, random_state=0)
Mixture = partial(estimators.GaussianMixture, 3, random_state=0)
KMeans = partial(estimators.KMeans, 3, random_state=0)

# Each case is a constructor and the columns that it is trained on.
FITTED = {
    "kmeans": (KMeans, (X,)),
    "kmeans_frame": (KMeans, (FRAME,)),
    "mixture_full": (Mixture, (X,)),
    "mixture_tied": (partial(Mixture, covariance_type="tied"), (X,)),
    "mixture_diag": (partial(Mixture, covariance_type="diag"), (X,)),
    "mixture_spherical": (partial(Mixture, covariance_type="spherical"), (X,)),
    "classifier_hinge": (Classifier, (X, CLASSES)),
    "classifier_frame": (partial(Classifier, "log_loss"), (FRAME, SPECIES)),
    "regressor": (Regressor, (X[:, :3], PETAL_WIDTH)),
    "regressor_huber": (partial(Regressor, "huber"), (X[:, :3], PETAL_WIDTH)),
}
STREAMED = {
    "kmeans_stream": (KMeans, (X,)),
    "kmeans_stream_float32": (KMeans, (X.astype(np.float32),)),
    "classifier_stream": (partial(Classifier, "log_loss"), (X, CLASSES)),
    "classifier_stream_sparse": (Classifier, (sparse.csr_matrix(X), CLASSES)),
    **{
        f"regressor_stream_{optimizer}": (partial(Regressor, optimizer=optimizer), (X[:, :3], PETAL_WIDTH))
        for optimizer in ("plain", "momentum", "adagrad", "adam")
    },
}
ACCUMULATORS = {
    "ranking": (streaming.Ranking, (IS_VIRGINICA, PROBABILITY)),
    "bounded_auc": (streaming.BoundedAuc, (IS_VIRGINICA, PROBABILITY)),
    "confusion": (streaming.Confusion, (SPECIES, SPECIES[::-1])),
    "information": (partial(streaming.Information, [None, 4], [None, (0.5, 0.9)]), (SPECIES, PROBABILITY)),
    "calibration": (streaming.Calibration, (IS_VIRGINICA, PROBABILITY)),
    "grouped": (streaming.Grouped, (IS_VIRGINICA, PROBABILITY, GROUPS)),
    "log_loss": (streaming.Loss, (CLASSES, CLASS_PROBABILITIES)),
    "normalized_entropy": (partial(streaming.Loss, "normalized_entropy"), (IS_VIRGINICA, PROBABILITY)),
    "huber_loss": (partial(streaming.Loss, "huber_loss", delta=0.2), (PETAL_WIDTH, PROBABILITY)),
}
CASES = FITTED | STREAMED | ACCUMULATORS


def train_on_batch(name, stored, batch):
    columns = [column[batch] for column in CASES[name][1]]
    if name in ACCUMULATORS:
        return stored.update(*columns, sample_weight=WEIGHTS[batch])
    if isinstance(stored, estimators.SGDClassifier):
        return stored.partial_fit(*columns, classes=[0, 1, 2])
    return stored.partial_fit(*columns)


def compute_result(name, stored):
    """One float vector that depends on all of the stored state."""
    if name in ACCUMULATORS:
        return flatten_result(stored.compute())
    method_names = "decision_function", "transform", "score_samples", "predict"
    method_name = next(method_name for method_name in method_names if hasattr(stored, method_name))
    features = CASES[name][1][0]
    return np.ravel(getattr(stored, method_name)(features))


def flatten_result(result):
    if hasattr(result, "outside"):
        return np.append(result.counts, result.outside)
    return np.ravel(astuple(result) if is_dataclass(result) else result)


def build_report(**options):
    table = {
        "virginica": IS_VIRGINICA,
        "sepal": PROBABILITY,
        "petal": X[:, 2] / 8,
        "plot": GROUPS,
        "wide": X[:, 1] > 3,
        "weight": WEIGHTS,
    }
    return fastml.evaluate(
        table,
        label="virginica",
        scores="petal",
        baseline="sepal",
        metrics=["auc", "log_loss", "group_auc"],
        group="plot",
        by="wide",
        weight="weight",
        **options,
    )


def write_fixtures(directory):
    directory.mkdir(parents=True)
    results = {}
    for name, (construct, columns) in CASES.items():
        stored = construct().fit(*columns) if name in FITTED else train_on_batch(name, construct(), FIRST_BATCH)
        (directory / f"{name}.pickle").write_bytes(pickle.dumps(stored))
        results[name] = compute_result(name, stored)
        if name not in FITTED:
            results[f"{name} continued"] = compute_result(name, train_on_batch(name, stored, SECOND_BATCH))
    np.savez_compressed(directory / "results.npz", **results)
    (directory / "report.json").write_text(build_report().to_json() + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
