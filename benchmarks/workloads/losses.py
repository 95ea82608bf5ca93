"""Workloads for losses, calibration curves and metrics of the confusion matrix."""

from functools import partial

import numpy as np

from .ranking import ROW_COUNT, make_binary_scores, make_class_probabilities
from .workload import FirstCall, Workload, build_contender, build_numpy_peer, build_sklearn_workload


def make_probabilities(row_count=ROW_COUNT, dtype="f8"):
    y, probabilities = make_binary_scores(row_count, dtype=dtype)
    return y.astype(int), probabilities


def make_regression(row_count=ROW_COUNT, dtype="f8"):
    rng = np.random.default_rng(0)
    y = rng.standard_normal(row_count, dtype)
    return y, y + rng.standard_normal(row_count, dtype)


def make_margins(row_count=ROW_COUNT):
    y, predicted = make_regression(row_count)
    return np.where(y > 0, 1, -1), predicted


def make_labels(row_count=ROW_COUNT, class_count=10):
    """True classes, and predictions that copy them in 70% of the rows and are uniform in the rest."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, class_count, row_count)
    is_copied = rng.random(row_count) < 0.7
    return y, np.where(is_copied, y, rng.integers(0, class_count, row_count))


def make_string_labels(row_count=ROW_COUNT):
    class_names = np.char.add("class ", np.arange(10).astype("U1"))
    return tuple(class_names[codes] for codes in make_labels(row_count))


def make_categorical_labels(row_count=ROW_COUNT):
    import pandas as pd

    return tuple(pd.Series(pd.Categorical.from_codes(codes, list("abcdefghij"))) for codes in make_labels(row_count))


def make_arrow_labels(row_count=1_000_000):
    import pandas as pd

    return tuple(pd.Series(column, dtype="string[pyarrow]") for column in make_string_labels(row_count))


def build_polars_ds_peer(query_name, *arguments):
    def prepare(y, predicted):
        import polars as pl
        import polars_ds

        frame = pl.DataFrame({"y": y, "predicted": predicted})
        query = getattr(polars_ds, query_name)
        return lambda: frame.select(query(pl.col("y"), pl.col("predicted"), *arguments)).item()

    return prepare


def compute_log_loss(y, probabilities):
    return -np.log(np.where(y, probabilities, 1 - probabilities)).mean()


def compute_mse(y, predicted):
    errors = y - predicted
    return errors @ errors / errors.size


def compute_mae(y, predicted):
    errors = y - predicted
    return np.abs(errors, out=errors).mean()


def compute_huber_loss(y, predicted):
    errors = np.abs(y - predicted)
    clipped = np.minimum(errors, 1)
    return (clipped @ errors - clipped @ clipped / 2) / errors.size


def compute_hinge_loss(y, predicted):
    margins = y * predicted
    return 1 - np.minimum(margins, 1, out=margins).mean()


def compute_confusion_matrix(y, predicted, class_count=10):
    counts = np.bincount(y * class_count + predicted, minlength=class_count * class_count)
    return counts.reshape(class_count, class_count)


def compute_macro_f1(y, predicted):
    counts = compute_confusion_matrix(y, predicted)
    return np.mean(2 * counts.diagonal() / (counts.sum(0) + counts.sum(1)))


def build_metric_contender(metric, **options):
    return build_contender(f"fastml.metrics.{metric}", **options)


def build_small_workload(title, make_data, metric, **options):
    """A comparison with scikit-learn on 1,000 rows, where the overhead per call dominates."""
    return build_sklearn_workload(
        f"{title}, 1,000 rows", partial(make_data, 1000), metric, target=20, call_count=200, **options
    )


LOG_LOSS_PEERS = {"polars-ds": build_polars_ds_peer("query_log_loss"), "NumPy": build_numpy_peer(compute_log_loss)}
MSE_PEERS = {
    "rapidstats": build_contender("rapidstats.metrics.mean_squared_error"),
    "polars-ds": build_polars_ds_peer("query_l2"),
    "NumPy": build_numpy_peer(compute_mse),
}
MAE_PEERS = {"polars-ds": build_polars_ds_peer("query_l1"), "NumPy": build_numpy_peer(compute_mae)}
HUBER_PEERS = {
    "polars-ds": build_polars_ds_peer("query_hubor_loss", 1.0),
    "NumPy": build_numpy_peer(compute_huber_loss),
}
WORKLOADS = [
    Workload("Log loss, 10M", make_probabilities, build_metric_contender("log_loss"), LOG_LOSS_PEERS, target=5),
    Workload(
        "Log loss, 2.7M float32, boolean labels",
        partial(make_binary_scores, 2_700_000),
        build_metric_contender("log_loss"),
        LOG_LOSS_PEERS,
        tolerance=1e-4,
    ),
    build_sklearn_workload("10-class log loss, 1M", make_class_probabilities, "log_loss"),
    Workload("MSE, 10M", make_regression, build_metric_contender("mean_squared_error"), MSE_PEERS, target=3),
    Workload("MAE, 10M", make_regression, build_metric_contender("mean_absolute_error"), MAE_PEERS, target=3),
    Workload("Huber, 10M", make_regression, build_metric_contender("huber_loss"), HUBER_PEERS, target=3),
    Workload(
        "Hinge, 10M",
        make_margins,
        build_metric_contender("hinge_loss"),
        {"NumPy": build_numpy_peer(compute_hinge_loss)},
        target=3,
    ),
    build_sklearn_workload(
        "Quantile calibration curve, 10M",
        make_probabilities,
        "calibration_curve",
        module="calibration",
        strategy="quantile",
    ),
    Workload(
        "Confusion matrix, 10M",
        make_labels,
        build_metric_contender("confusion_matrix"),
        {"NumPy": build_numpy_peer(compute_confusion_matrix)},
        target=3,
    ),
    Workload(
        "Macro F1, 10M",
        make_labels,
        build_metric_contender("f1_score", average="macro"),
        {"NumPy": build_numpy_peer(compute_macro_f1)},
        target=3,
    ),
    Workload(
        "Confusion matrix, 3M, 700 classes",
        partial(make_labels, 3_000_000, 700),
        build_metric_contender("confusion_matrix"),
        {"NumPy": build_numpy_peer(partial(compute_confusion_matrix, class_count=700))},
    ),
    build_sklearn_workload("Confusion matrix, 10M strings", make_string_labels, "confusion_matrix", target=10),
    build_sklearn_workload(
        "Macro F1, 1M strings", partial(make_string_labels, 1_000_000), "f1_score", target=10, average="macro"
    ),
    build_sklearn_workload("Accuracy, 1M strings", partial(make_string_labels, 1_000_000), "accuracy_score", target=10),
    build_sklearn_workload("Macro F1, 1M Arrow strings", make_arrow_labels, "f1_score", target=10, average="macro"),
    build_sklearn_workload(
        "Confusion matrix, 1M categoricals", partial(make_categorical_labels, 1_000_000), "confusion_matrix", target=10
    ),
    build_small_workload("Log loss", make_probabilities, "log_loss"),
    build_small_workload("MSE", make_regression, "mean_squared_error"),
    build_small_workload("Hinge", make_margins, "hinge_loss"),
    build_small_workload("Brier", make_probabilities, "brier_score_loss"),
    build_small_workload("Confusion matrix", make_labels, "confusion_matrix"),
    build_small_workload("Macro F1", make_labels, "f1_score", average="macro"),
]
FIRST_CALLS = {
    "Log loss": FirstCall("metrics.log_loss(y, scores)", max_seconds=3),
    "Confusion matrix": FirstCall("metrics.confusion_matrix(y, y)", max_seconds=3),
}
