"""Metrics for your own Numba code to call. They run the same kernels, on the calling thread.

They take NumPy arrays of real numbers, by position or by name, and raise `ValueError` for bad values. In code that is
compiled with ``parallel=True``, where Numba would lose the error, they give NaN.
"""

from fastml.compiled._information import cross_entropy, entropy, js_divergence, kl_divergence, mutual_information
from fastml.compiled._losses import (
    brier_score_loss,
    hinge_loss,
    huber_loss,
    log_loss,
    mean_absolute_error,
    mean_squared_error,
)
from fastml.compiled._nearest import nearest_center
from fastml.compiled._ranking import average_precision_score, roc_auc_score

__all__ = [
    "average_precision_score",
    "brier_score_loss",
    "cross_entropy",
    "entropy",
    "hinge_loss",
    "huber_loss",
    "js_divergence",
    "kl_divergence",
    "log_loss",
    "mean_absolute_error",
    "mean_squared_error",
    "mutual_information",
    "nearest_center",
    "roc_auc_score",
]
