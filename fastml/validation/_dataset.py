"""The rows of a cross-validation, and a model's fit on some of them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastml._inputs.categories import as_categories
from fastml._inputs.containers import check_same_rows, get_library_name
from fastml._inputs.numbers import as_weights
from fastml._runtime.arrays import Array
from fastml._warnings import warn
from fastml.validation._folds import Split, encode_densely
from fastml.validation._models import clone_model, get_estimator_type, is_unsupervised, route_weights
from fastml.validation._predictions import Predictions, align_columns


def take_rows(data: Any, rows: Array) -> Any:
    """By position, keeping a data frame's type."""
    if data is None:
        return None
    return data.take(rows) if get_library_name(data) in ("pandas", "pyarrow") else data[rows]


class FittedFold(NamedTuple):
    """One model's predictions on both sides of a split."""

    train: Predictions
    validation: Predictions


class Dataset:
    """For a classifier of one column of labels, it has the sorted `classes`, and `class_indices` in any order."""

    def __init__(self, model: Any, X: Any, y: Any, groups: Any, sample_weight: Any) -> None:
        X, y, groups = (np.asarray(data) if isinstance(data, list | tuple) else data for data in (X, y, groups))
        if y is None and not is_unsupervised(model):
            raise ValueError(f"y is required for {type(model).__name__}")
        self.X = X.tocsr() if hasattr(X, "tocsr") else X
        self.y = y
        self.groups = groups
        self.weights = as_weights(sample_weight)
        self.row_count: int = X.shape[0]
        check_same_rows(X=range(self.row_count), y=y, groups=groups, sample_weight=self.weights)
        self.classes: Array | None = None
        self.class_indices: Array | None = None
        if get_estimator_type(model) == "classifier" and len(getattr(y, "shape", [0])) == 1:
            self.class_indices, self.classes = encode_densely(as_categories(y, "y"))
            order = self.classes.argsort()
            self.classes = self.classes[order]
            self._class_ranks = order.argsort()

    def fit_fold(self, template: Any, split: Split) -> FittedFold:
        """Fit a copy of `template` on the training rows."""
        model = clone_model(template)
        try:
            self._fit_rows(model, split.train)
        except ValueError as error:
            if missing := self._find_missing_classes(split.train):
                raise ValueError(
                    f"a fold's training rows lack the classes {missing}, so fit failed: {error}"
                ) from error
            raise
        model_classes = getattr(model, "classes_", None)
        needs_alignment = model_classes is not None and self.classes is not None
        if needs_alignment and len(model.classes_) < len(np.asarray(self.classes)):
            missing = np.setdiff1d(np.asarray(self.classes), model.classes_).tolist()
            warn(f"a fold's training rows lack the classes {missing}, which it never predicts", UserWarning)
        predict_all = functools.cache(lambda method: getattr(model, method)(self.X))

        def predict_rows(rows: Array, method: str) -> Array:
            result: Array
            if method == "score":
                weighting = {} if self.weights is None else {"sample_weight": self.weights[rows]}
                return np.array([model.score(take_rows(self.X, rows), take_rows(self.y, rows), **weighting)])
            if getattr(model, "fits_by_weight", False):
                result = predict_all(method).take(rows, axis=0)
            else:
                result = np.asarray(getattr(model, method)(take_rows(self.X, rows)))
            return (
                align_columns(result, method, model.classes_, np.asarray(self.classes)) if needs_alignment else result
            )

        classes = model_classes if self.classes is None else self.classes
        return FittedFold(*(Predictions(model, classes, rows, functools.partial(predict_rows, rows)) for rows in split))

    def _fit_rows(self, model: Any, rows: Array) -> None:
        """A model for which a weight of 0 is no row needs no copy of `X`."""
        if getattr(model, "fits_by_weight", False):
            copies = np.bincount(rows, minlength=self.row_count)
            model.fit(self.X, self.y, sample_weight=copies if self.weights is None else copies * self.weights)
        else:
            weighting = route_weights(model, take_rows(self.weights, rows))
            model.fit(take_rows(self.X, rows), take_rows(self.y, rows), **weighting)

    def _find_missing_classes(self, rows: Array) -> list[Any]:
        if self.classes is None or self.class_indices is None:
            return []
        is_missing = np.bincount(self.class_indices[rows], minlength=self.classes.size) == 0
        return list(self.classes[np.sort(self._class_ranks[is_missing])].tolist())

    def has_one_class(self, rows: Array) -> bool:
        """Whether some rows are all of one class."""
        return self.class_indices is not None and bool(np.ptp(self.class_indices[rows]) == 0)
