"""Timing of one call, in this process or the peers'. That process has no fastml, so this module must not import it."""

import time
from typing import NamedTuple

import numpy as np

from benchmarks.sweep.data import build_arguments, get_positive_label


class RustPeer(NamedTuple):
    """A function of rapidstats or scors, which are installed only in the peers' environment."""

    package: str
    function_name: str

    def __call__(self, y, score, sample_weight=None):
        if self.package == "rapidstats":
            import rapidstats.metrics

            options = {} if sample_weight is None else {"sample_weight": sample_weight}
            return getattr(rapidstats.metrics, self.function_name)(y, score, **options)
        import scors

        is_positive = np.asarray(y) == get_positive_label(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        return getattr(scors, self.function_name)(is_positive, np.asarray(score), weights=weights)


def measure_best_time(call, budget_seconds):
    """The minimum time of `call` within `budget_seconds`. A short call runs three times or more, to skip stalls."""
    times = []
    deadline = time.perf_counter() + budget_seconds
    while time.perf_counter() < deadline or (len(times) < 3 and sum(times) < 0.1) or not times:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def time_rust_peer(peer, roles, row_count, input_format, budget_seconds):
    data, weights = build_arguments(roles, row_count, input_format)
    return measure_best_time(lambda: peer(*data, **weights), budget_seconds)
