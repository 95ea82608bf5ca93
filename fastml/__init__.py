"""Fast, exact metrics and classical machine learning, on Numba.

Importing this package loads neither NumPy nor Numba; each submodule loads on first use.
"""

from fastml._moved_names import install_finder as _install_finder
from fastml._runtime.threads import get_num_threads, set_num_threads
from fastml._warnings import ConvergenceWarning, UndefinedMetricWarning
lazy from fastml import cluster as cluster
lazy from fastml import compiled as compiled
lazy from fastml import estimators as estimators
lazy from fastml import information as information
lazy from fastml import linear as linear
lazy from fastml import metrics as metrics
lazy from fastml import mixture as mixture
lazy from fastml import plot as plot
lazy from fastml import streaming as streaming
lazy from fastml import validation as validation
lazy from fastml.evaluation import Report as Report
lazy from fastml.evaluation import evaluate as evaluate
lazy from fastml.metrics._registry import register_metric as register_metric

__version__ = "0.1.0"
__all__ = [
    "ConvergenceWarning",
    "UndefinedMetricWarning",
    "get_num_threads",
    "set_num_threads",
]

_install_finder()
