"""Curves and diagnostics. Each function draws on a matplotlib Axes, by default the current one, and returns it.

Other keyword arguments, such as `color`, go to matplotlib.
"""

from collections.abc import Mapping
from typing import Any, Literal, Protocol, TypeIs

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.transforms import TransformedPatchPath

from fastml import metrics
from fastml._counting.histogram import unite_labels
from fastml._counting.thinned_curves import ThinnedCurves, choose_thresholds, sum_curve_bins
from fastml._extras import require_module
from fastml._inputs.categories import as_categories
from fastml._inputs.containers import as_column, check_same_rows
from fastml._inputs.labels import as_class_list, build_default_one_rule
from fastml._inputs.matrices import as_features, as_points
from fastml._inputs.numbers import as_scores, as_weights
from fastml._inputs.targets import as_checked_targets
from fastml._runtime.arrays import Array
from fastml._sorting.splitters import sample_indices
from fastml.metrics._confusion import finalize_matrix
from fastml.metrics._outcomes import count_pairs

# Keyword arguments for matplotlib.
type Style = dict[str, Any]

_THRESHOLD_COUNT = 500
_MAX_THRESHOLD_SAMPLE_ROWS = 200_000
_MAX_SCATTER_POINTS = 20_000
_MAX_ANNOTATED_CLASSES = 20
# This bounds the time of the SVD that finds the principal components.
_MAX_SVD_VALUES = 2**22
_PALETTE_SIZE = 10  # The colours of "tab10".


def _get_axes(ax: Axes | None) -> Axes:
    require_module("matplotlib", "fastml.plot")
    return pyplot.gca() if ax is None else ax


def _sample_rows(row_count: int, max_rows: int) -> slice | Array:
    return slice(None) if row_count <= max_rows else sample_indices(max_rows, row_count)


def _compute_curves(
    y_true: ArrayLike, y_score: ArrayLike, pos_label: object, sample_weight: ArrayLike | None
) -> ThinnedCurves:
    """Exact points at several hundred thresholds, in one pass with no sort."""
    labels = as_categories(y_true, "y_true")
    scores = as_scores(as_column(y_score, "y_score"), "y_score")
    weights = as_weights(sample_weight)
    check_same_rows(y_true=labels.codes, y_score=scores, sample_weight=weights)
    targets = as_checked_targets(labels, build_default_one_rule(pos_label), weights)
    sampled_rows = _sample_rows(scores.size, _MAX_THRESHOLD_SAMPLE_ROWS)
    sampled_scores = scores[sampled_rows]
    positive_scores = sampled_scores[targets[sampled_rows] > 0]  # Positives may be rare, so they add thresholds.
    thresholds = np.union1d(
        choose_thresholds(sampled_scores, _THRESHOLD_COUNT), choose_thresholds(positive_scores, _THRESHOLD_COUNT)
    )
    bin_sums = sum_curve_bins(targets, scores, weights, thresholds)
    total_weight = bin_sums[:, 0].sum()
    positive_weight = bin_sums[:, 1].sum()
    if not 0 < positive_weight < total_weight:
        raise ValueError("y_true has only one class, so there is no curve")
    return ThinnedCurves(bin_sums)


def _draw_curve(
    ax: Axes | None, points: tuple[Array, Array], style: Style, *, xlabel: str, ylabel: str, has_diagonal: bool
) -> Axes:
    ax = _get_axes(ax)
    ax.plot(*points, **style)
    if has_diagonal:
        ax.axline((0, 0), slope=1, color="0.7", linestyle="--", linewidth=1, zorder=0)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    if "label" in style:
        ax.legend()
    return ax


def roc(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: object = None,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The ROC curve, thinned to about a thousand exact points. The arguments are as for `metrics.roc_curve`."""
    points = _compute_curves(y_true, y_score, pos_label, sample_weight).compute_roc()
    return _draw_curve(ax, points, style, xlabel="False positive rate", ylabel="True positive rate", has_diagonal=True)


def precision_recall(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: object = None,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The precision-recall curve, thinned as for `roc`, and interpolated as for `metrics.pr_auc_score`."""
    points = _compute_curves(y_true, y_score, pos_label, sample_weight).compute_precision_recall()
    return _draw_curve(ax, points, style, xlabel="Recall", ylabel="Precision", has_diagonal=False)


def calibration(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    pos_label: object = None,
    n_bins: int | Literal["cube_root"] = 10,
    strategy: Literal["uniform", "quantile"] = "quantile",
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """`metrics.calibration_curve`, against the diagonal."""
    positive_rates, mean_probabilities = metrics.calibration_curve(
        y_true, y_prob, pos_label=pos_label, n_bins=n_bins, strategy=strategy, sample_weight=sample_weight
    )
    points = (mean_probabilities, positive_rates)
    style = {"marker": "o", **style}
    return _draw_curve(ax, points, style, xlabel="Mean probability", ylabel="Rate of positives", has_diagonal=True)


def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    normalize: Literal["true", "pred", "all"] | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """`metrics.confusion_matrix` as a heat map. For up to 20 classes, it shows their names and each cell's value."""
    histogram = count_pairs(y_true, y_pred, sample_weight)
    ax = _get_axes(ax)
    matrix = finalize_matrix(histogram, labels, normalize)
    style = {"cmap": "Blues", "vmin": 0, **style}
    ax.imshow(matrix, **style)
    ax.set(xlabel="Predicted", ylabel="True")
    if len(matrix) <= _MAX_ANNOTATED_CLASSES:
        if labels is None:
            united_labels, _ = unite_labels(list(histogram.labels))
            classes = united_labels.tolist()
        else:
            classes = as_class_list(labels)
        for axis in ax.xaxis, ax.yaxis:
            axis.set_ticks(range(len(classes)), list(map(str, classes)), parse_math=False)
        _annotate_cells(ax, matrix)
    return ax


def _annotate_cells(ax: Axes, matrix: Array) -> None:
    clip_path = TransformedPatchPath(ax.patch)  # Computing it for each text would take a third of the time.
    dark_threshold = matrix.max() / 2
    for (row, column), value in np.ndenumerate(matrix):
        text = f"{value:,}" if matrix.dtype.kind == "i" else f"{value:.3g}"
        color = "white" if value > dark_threshold else "black"
        ax.text(column, row, text, color=color, ha="center", va="center", clip_path=clip_path)


class _Fit(Protocol):
    """A result with the objective after each iteration. It may also have a `validation_history`."""

    @property
    def history(self) -> Array: ...


class _Scores(Protocol):
    """The statistics of `validation.Scores` over the folds, each of shape (sizes,)."""

    @property
    def mean(self) -> Array: ...
    @property
    def std(self) -> Array: ...


class _LearningCurve(Protocol):
    """A result of `validation.learning_curve`. This module may not import that package."""

    @property
    def sizes(self) -> Array: ...
    @property
    def train(self) -> Mapping[str, _Scores]: ...
    @property
    def validation(self) -> Mapping[str, _Scores]: ...


def learning_curve(
    curve: _LearningCurve | _Fit, *, metric: str | None = None, ax: Axes | None = None, **style: Any
) -> Axes:
    """A result of `validation.learning_curve`, with a band of one standard deviation; or the history of a fit."""
    ax = _get_axes(ax)
    if _has_history(curve):
        _draw_history(ax, curve, style)
    else:
        _draw_fold_scores(ax, curve, metric, style)
    ax.legend()
    return ax


def _has_history(curve: object) -> TypeIs[_Fit]:
    return hasattr(curve, "history")


def _draw_history(ax: Axes, fit: _Fit, style: Style) -> None:
    ax.plot(fit.history, label="Training objective", **style)
    validation_losses = getattr(fit, "validation_history", ())
    if len(validation_losses):
        epochs = np.arange(len(validation_losses)) + 1
        ax.plot(epochs, validation_losses, label="Held-out loss", **style)
    ax.set(xlabel="Epochs")


def _draw_fold_scores(ax: Axes, curve: _LearningCurve, metric: str | None, style: Style) -> None:
    metric_name = next(iter(curve.train)) if metric is None else metric
    style = {"marker": "o", **style}
    for label, scores in ("Training", curve.train[metric_name]), ("Validation", curve.validation[metric_name]):
        (line,) = ax.plot(curve.sizes, scores.mean, label=label, **style)
        lower_edge = scores.mean - scores.std
        upper_edge = scores.mean + scores.std
        ax.fill_between(curve.sizes, lower_edge, upper_edge, color=line.get_color(), alpha=0.15)
    ax.set(xlabel="Training rows", ylabel=metric_name)


def clusters(
    X: ArrayLike, labels: ArrayLike, centers: ArrayLike | None = None, *, ax: Axes | None = None, **style: Any
) -> Axes:
    """Up to 20,000 rows coloured by label. More than two features are shown by their first principal components."""
    rows = as_features(X)
    codes = as_categories(labels, "labels").codes
    ax = _get_axes(ax)
    check_same_rows(X=rows, labels=codes)
    sampled_rows = _sample_rows(len(rows), _MAX_SCATTER_POINTS)
    points = rows[sampled_rows].astype(np.float64)
    origin, basis = _choose_projection(points)
    if rows.shape[1] > 2:
        ax.set(xlabel="First principal component", ylabel="Second principal component")
    color_indices = np.unique_inverse(codes[sampled_rows]).inverse_indices % _PALETTE_SIZE
    style = {"c": color_indices, "cmap": "tab10", "vmin": 0, "vmax": _PALETTE_SIZE, "s": 4, **style}
    x, y = basis @ (points - origin).T
    ax.scatter(x, y, **style)
    if centers is not None:
        x, y = basis @ (as_points(centers, "centers", rows) - origin).T
        ax.scatter(x, y, c="black", marker="x")
    return ax


def _choose_projection(points: Array) -> tuple[Array, Array]:
    """The origin, of shape (features,), and the basis, of shape (2, features), of the plane to draw."""
    feature_count = points.shape[1]
    basis = np.eye(2, feature_count)
    if feature_count <= 2:
        return np.zeros(feature_count), basis
    origin = points.mean(axis=0)
    svd_row_count = max(_MAX_SVD_VALUES // feature_count, 2)
    components = np.linalg.svd(points[:svd_row_count] - origin, full_matrices=False).Vh[:2]
    basis[: len(components)] = components
    return origin, basis
