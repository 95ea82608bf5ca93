"""The base classes of the linear estimators: their predictions and scores."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import column_or_1d

from fastml._inputs.containers import as_column
from fastml._inputs.design import as_design_in_blocks
from fastml._inputs.numbers import as_floats, as_weights
from fastml._runtime.arrays import Array, as_readonly
from fastml.estimators._checks import as_matching_features
from fastml.estimators._pickling import VersionedEstimator
from fastml.information import histogram
from fastml.linear._predictions import map_margins
from fastml.linear.kernels.predictions import write_argmax
from fastml.metrics import accuracy_score, mean_squared_error
from fastml.metrics._averaging import compute_weighted_mean
from fastml.mixture._passes import compute_posteriors


def _has_probabilities(estimator: LinearClassifier) -> bool:
    if estimator.loss == "hinge":
        raise AttributeError("loss='hinge' gives no probabilities; use loss='log_loss'")
    return True


def _to_decision_scores(margins: Array) -> Array:
    """Two classes have one score, that of the larger label."""
    output_count = margins.shape[1]
    if output_count == 1:
        return margins[:, 0]
    return margins[:, 1] - margins[:, 0] if output_count == 2 else margins


def _find_best_classes(margins: Array) -> Array:
    """Each row's class index, which is a boolean for one output."""
    if margins.shape[1] == 1:
        return margins[:, 0] > 0
    class_indices = np.empty(len(margins), np.intp)
    write_argmax(margins, class_indices)
    return class_indices


def _compute_softmax(margins: Array) -> tuple[Array, Array, Array]:
    """The logits of all the classes, their probabilities, and each row's log-sum-exp."""
    logits = np.hstack([np.zeros(margins.shape), margins]) if margins.shape[1] == 1 else margins
    posteriors = compute_posteriors(as_readonly(logits), np.zeros(logits.shape[1]))
    assert posteriors is not None
    probabilities, log_sums = posteriors
    return logits, probabilities, log_sums


def _compute_probabilities(margins: Array) -> Array:
    _, probabilities, _ = _compute_softmax(margins)
    return probabilities


def _compute_log_probabilities(margins: Array) -> Array:
    logits, _, log_sums = _compute_softmax(margins)
    return np.asarray(logits - log_sums[:, np.newaxis])


def check_same_classes(fitted_classes: Array, y: ArrayLike, sample_weight: ArrayLike | None) -> None:
    """A warm start's coefficients belong to the classes that they were fitted to."""
    classes = np.asarray(histogram(y, sample_weight=sample_weight).labels[0]).tolist()
    if classes != fitted_classes.tolist():
        raise ValueError(
            f"warm_start needs the classes of the last fit, {fitted_classes.tolist()}, but y has {classes};"
            " set warm_start=False to fit them afresh"
        )


class LinearModel(VersionedEstimator):
    """Predicts from the attributes that a subclass fits."""

    coef_: Array
    intercept_: Array
    classes_: Array

    def _store_parameters(self, arguments: dict[str, object]) -> None:
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _check_targets(self, y: ArrayLike | None) -> ArrayLike:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        return column_or_1d(y, warn=True) if len(getattr(y, "shape", ())) == 2 else y

    def _map_margins(self, X: ArrayLike, finalize: Callable[[Array], Array] | None = None) -> Array:
        """The margins, with a column for each row of `coef_`, and `finalize` applied to each block of rows."""
        design = as_matching_features(self, X, as_design_in_blocks)
        coef = np.atleast_2d(np.asarray(self.coef_, np.float64))  # Users may have replaced them.
        if coef.shape[1:] != design.shape[1:]:
            raise ValueError(f"coef_ has shape {coef.shape}, but X has {design.shape[1]} features")
        is_classifier = hasattr(self, "classes_")
        output_count = len(self.classes_) if is_classifier else np.size(self.intercept_)
        is_binary = is_classifier and len(coef) == 1 and output_count == 2
        if len(coef) != output_count and not is_binary:
            raise ValueError(f"coef_ has {len(coef)} rows, which is not one for each class or target")
        return map_margins(design, coef, np.full(len(coef), self.intercept_, np.float64), finalize)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearClassifier(ClassifierMixin, LinearModel):  # type: ignore[misc]
    """A linear classifier, which has probabilities unless its `loss` is the hinge."""

    def decision_function(self, X: ArrayLike) -> Array:
        """Each class's score for each row, or for two classes the score of the larger."""
        return _to_decision_scores(self._map_margins(X))

    def predict(self, X: ArrayLike) -> Array:
        """Each row's highest-scoring class."""
        return self._map_margins(X, lambda margins: self.classes_.take(_find_best_classes(margins)))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: ArrayLike) -> Array:
        """Each class's probability for each row."""
        return self._map_margins(X, _compute_probabilities)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithms of `predict_proba`."""
        return self._map_margins(X, _compute_log_probabilities)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of `predict`."""
        return accuracy_score(y, self.predict(X), sample_weight=sample_weight)


class LinearRegressor(RegressorMixin, LinearModel):  # type: ignore[misc]
    """A linear regressor, with a target for each row of `coef_`."""

    def predict(self, X: ArrayLike) -> Array:
        """``X @ coef_.T + intercept_``, in float64."""
        margins = self._map_margins(X)
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R², which is 1 less the squared error over the variance of `y`. For a constant `y`, it is 1 or 0."""
        if np.size(self.intercept_) > 1:
            return float(super().score(X, y, sample_weight))
        targets = as_floats(as_column(y, "y"), "y")
        weights = as_weights(sample_weight)
        if targets.size < 2:
            return float(super().score(X, y, sample_weight))  # NaN, with scikit-learn's warning.
        error = mean_squared_error(targets, self.predict(X), sample_weight=weights)
        mean = np.full(targets.size, compute_weighted_mean(targets.astype(np.float64, copy=False), weights))
        variance = mean_squared_error(targets, mean, sample_weight=weights)
        return float(1 - error / variance if variance else error == 0)
