"""A fitted model's predictions for some rows, in a form that fastml's metrics and scikit-learn's scorers both take."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastml._runtime.arrays import Array

METHODS = "predict", "predict_proba", "predict_log_proba", "decision_function"
# What a class that a model has never seen gets from each method that has a column for each class.
_UNSEEN_CLASS_VALUES = frozendict(
    predict_proba=0.0, predict_log_proba=-np.inf, decision_function=float(np.finfo(np.float32).min)
)


class Predictions:
    """It stands in for a model: its prediction methods ignore their argument, and compute each result once.

    `classes_` are those of all the rows, whichever a fold was trained on. `rows` are indices into `X`.
    """

    def __init__(self, model: Any, classes: Array | None, rows: Array, compute: Callable[[str], Array]) -> None:
        self.model = model
        self.classes_ = classes
        self.rows = rows
        self.results: dict[str, Array] = {}
        self._compute = compute
        self.methods = [method for method in METHODS if hasattr(model, method)]

    def get_result(self, method: str) -> Array:
        """The result of one of the model's methods."""
        if method not in self.results:
            self.results[method] = self._compute(method)
        return self.results[method]

    def detach(self, template: Any, methods: Sequence[str]) -> Predictions:
        """With the results of `methods`, and the unfitted `template` in place of the fitted model and its rows."""
        results = {method: self.get_result(method) for method in methods}
        detached = Predictions(template, self.classes_, self.rows, results.__getitem__)
        detached.methods = self.methods
        return detached

    def __getattr__(self, name: str) -> Any:
        if name == "__sklearn_tags__":
            return self.model.__sklearn_tags__
        if name not in METHODS or name not in self.methods:
            raise AttributeError(name)

        def predict(_: Any) -> Array:
            return self.get_result(name)

        predict.__name__ = name  # scikit-learn chooses a column by it.
        return predict


def pool_predictions(parts: Sequence[Predictions]) -> Predictions:
    """Those of all the parts' rows, in the parts' order."""

    def concatenate(method: str) -> Array:
        return np.concatenate([part.get_result(method) for part in parts])

    pooled = Predictions(parts[0].model, parts[0].classes_, np.concatenate([part.rows for part in parts]), concatenate)
    pooled.methods = parts[0].methods
    return pooled


def align_columns(result: Array, method: str, model_classes: Array, classes: Array) -> Array:
    """A method's result with a column for each of `classes`, which are sorted, and include `model_classes`."""
    if method not in _UNSEEN_CLASS_VALUES or np.array_equal(model_classes, classes):
        return result
    if result.ndim == 1 and len(model_classes) == 2:
        if len(classes) == 2:  # The model lists the larger label first.
            return -result
        result = np.column_stack([-result, result])
    if result.shape[1:] != (len(model_classes),):
        raise ValueError(f"{method} gave the shape {result.shape}, which has no column for each of the model's classes")
    aligned = np.full((len(result), len(classes)), _UNSEEN_CLASS_VALUES[method])
    aligned[:, np.searchsorted(classes, model_classes)] = result
    return aligned
