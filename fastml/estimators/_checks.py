"""Input validation and warnings that follow scikit-learn's estimator contract."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from fastml import _warnings
from fastml._inputs.matrices import FeatureBlocks, as_features
from fastml._runtime.arrays import Array


class ConvergenceWarning(_warnings.ConvergenceWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """Matches a filter for either library's warning."""


class _HasShape(Protocol):
    """A dense, sparse or lazily converted matrix of shape (rows, features)."""

    @property
    def shape(self) -> tuple[int, ...]: ...


def as_checked_features(X: object, convert: Callable[[Any], Any] = as_features) -> Any:
    """Return ``convert(X)``, a feature matrix. For a wrong shape or type, the error includes scikit-learn's message."""
    try:
        return convert(X)
    except ValueError as error:
        accept_sparse = convert not in (as_features, FeatureBlocks)
        try:
            check_array(X, dtype=np.float64, ensure_all_finite=False, accept_sparse=accept_sparse)
        except (TypeError, ValueError) as sklearn_error:  # Its type and message are part of the contract.
            raise type(sklearn_error)(f"{error}. {sklearn_error}") from None
        raise


def record_features(estimator: BaseEstimator, X: object, rows: _HasShape) -> None:
    """Set `n_features_in_` and `feature_names_in_`. Call it after a fit, so that a failed fit changes nothing."""
    if _has_no_feature_names(estimator, X):
        estimator.n_features_in_ = rows.shape[1]
    else:
        validate_data(estimator, X if hasattr(X, "columns") else _create_placeholder(rows), skip_check_array=True)


def as_matching_features(estimator: BaseEstimator, X: object, convert: Callable[[Any], Any] = as_features) -> Any:
    """As `as_checked_features`, and check that the feature count and names match those of the estimator's fit."""
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)
    if hasattr(X, "columns"):  # Names are checked first, since wrong ones can be the cause of missing values.
        if list(X.columns) != list(getattr(estimator, "feature_names_in_", ())):
            validate_data(estimator, X, reset=False, skip_check_array=True)
        return as_checked_features(X, convert)
    rows = as_checked_features(X, convert)
    if not _has_no_feature_names(estimator, X) or rows.shape[1] != estimator.n_features_in_:
        validate_data(estimator, _create_placeholder(rows), reset=False, skip_check_array=True)
    return rows


def _create_placeholder(rows: _HasShape) -> Array:
    """An array with the same feature count and no rows."""
    return np.empty((0, rows.shape[1]))


def _has_no_feature_names(estimator: BaseEstimator, X: object) -> bool:
    """If so, `validate_data` can be skipped. It would double the time of a small call."""
    return type(X) is np.ndarray and not hasattr(estimator, "feature_names_in_")
