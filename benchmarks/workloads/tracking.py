"""The benchmarks that asv tracks from commit to commit."""

import functools

from . import FIRST_CALL_SETUP, FIRST_CALLS, TABLE


@functools.lru_cache(1)
def prepare_call(name):
    """It is cached: asv calls `setup` before each sample, and making the data takes longer than most calls."""
    call = TABLE[name].prepare_fastml(*TABLE[name].make_data())
    call()  # Compile, or load from the cache.
    return call


class Workloads:
    params = (list(TABLE),)
    param_names = ("workload",)
    timeout = 300

    def setup(self, name):
        self.call = prepare_call(name)

    def time_call(self, name):
        self.call()

    def track_peak_memory(self, name):
        # asv's `peakmem` measures the process, whose peak would come from making the data.
        import tracemalloc

        tracemalloc.start()
        self.call()
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    track_peak_memory.unit = "bytes"


class StartUp:
    params = (["fastml", "fastml.metrics"],)
    param_names = ("module",)

    def timeraw_import(self, module):
        return f"import {module}"


class ColdCompile:
    params = (list(FIRST_CALLS),)
    param_names = ("call",)
    repeat = 3
    rounds = 1
    timeout = 300

    def timeraw_first_call(self, name):
        return FIRST_CALLS[name].statement, FIRST_CALL_SETUP
