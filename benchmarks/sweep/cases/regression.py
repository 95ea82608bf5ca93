"""Cases for regression losses."""

import numpy as np
from scipy import special

from benchmarks.sweep.cases.case import build_case, build_mean_peers, build_numpy_peers
from benchmarks.sweep.timing import RustPeer
from benchmarks.workloads.losses import compute_mse
from fastml import metrics

ROLES = ("number", "score")
MSE_PEERS = build_numpy_peers(compute_mse) | {"rapidstats": RustPeer("rapidstats", "mean_squared_error")}
CASES = [
    build_case(metrics.mean_squared_error, ROLES, MSE_PEERS),
    build_case(metrics.root_mean_squared_error, ROLES, build_mean_peers(lambda y, predicted: np.square(y - predicted))),
    build_case(metrics.mean_absolute_error, ROLES, build_mean_peers(lambda y, predicted: np.abs(y - predicted))),
    build_case(metrics.huber_loss, ROLES, build_mean_peers(lambda y, predicted: special.huber(1, y - predicted))),
]
