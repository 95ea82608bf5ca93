"""Direct NumPy implementations of the linear models' objectives."""

import numpy as np
from scipy import special


def compute_losses(loss, y, scores, delta=1):
    """`y` holds floats or class codes, and `scores` a column for each output."""
    if scores.shape[1] > 1:
        is_true = y[:, np.newaxis] == np.arange(scores.shape[1])
        if loss == "hinge":
            return np.maximum(1 + np.where(is_true, -np.inf, scores).max(axis=1) - scores[is_true], 0)
        return special.logsumexp(scores, axis=1) - scores[is_true]
    residuals = scores[:, 0] - y
    margins = (2 * y - 1) * scores[:, 0]
    return {
        "logistic": np.logaddexp(0, -margins),
        "hinge": np.maximum(1 - margins, 0),
        "squared": residuals**2 / 2,
        "absolute": np.abs(residuals),
        "huber": special.huber(delta, residuals),
    }[loss]


def compute_objective(X, y, coef, intercept, loss, l1=0.0, l2=1e-4, weights=None, delta=1):
    mean = np.average(compute_losses(loss, y, X @ np.atleast_2d(coef).T + intercept, delta), weights=weights)
    return mean + l1 * np.abs(coef).sum() + l2 * np.square(coef).sum() / 2


def compute_numerical_gradient(function, point):
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    return np.reshape([(function(point + step) - function(point - step)) / 2e-6 for step in steps], point.shape)
