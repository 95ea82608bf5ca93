"""Time fastml and its peers, and check that their answers agree. `make bench` runs this."""

import functools

import numpy as np
import pytest

from benchmarks import contender
from benchmarks.workloads import FIRST_CALL_SETUP, FIRST_CALLS, TABLE

BUDGET_SECONDS = 3
MIN_ROUNDS = 3
MAX_ROUNDS = 41


@functools.lru_cache(1)
def compute_fastml_answer(workload_name):
    with contender.ContenderProcess() as worker:
        answer, _ = worker.call(contender.prepare_call, workload_name, "fastml")
    return answer


def check_answer(workload, contender_name, answer):
    expected = compute_fastml_answer(workload.name)
    if contender_name == "fastml":
        tolerance = 0  # Two runs of fastml must be bit-identical.
    elif workload.is_objective and expected <= answer:
        return
    elif contender_name in workload.self_initialized_peers:
        tolerance = 0.1
    else:
        tolerance = workload.tolerance
    np.testing.assert_allclose(answer, expected, rtol=tolerance)


# The parameters' names are keys in pytest-benchmark's JSON, which `report.py` reads. `who` is the contender's name.
@pytest.mark.parametrize(("name", "who"), [(name, who) for name in TABLE for who in TABLE[name].contenders])
def test_speed(benchmark, name, who):
    workload = TABLE[name]
    with contender.ContenderProcess(is_peer=who != "fastml") as worker:
        if who == "SuperKMeans" and not worker.call(contender.is_installed, "superkmeans"):
            pytest.skip("SuperKMeans has no wheel for Python 3.14; build it in the peers' environment to include it")
        answer, warm_up_seconds = worker.call(contender.prepare_call, name, who)
        check_answer(workload, who, answer)

        def run_round():
            return worker.call(contender.repeat_call, workload.call_count)

        round_count = 1
        if who == "fastml" or warm_up_seconds < BUDGET_SECONDS or workload.call_count > 1:
            round_seconds = run_round()
            round_count = int(np.clip(BUDGET_SECONDS / round_seconds, MIN_ROUNDS, MAX_ROUNDS))
        benchmark.group = name
        benchmark.pedantic(run_round, rounds=round_count)


@pytest.mark.parametrize("name", FIRST_CALLS)
def test_first_call(benchmark, name):
    def start_worker():
        worker = contender.ContenderProcess()
        worker.call(contender.execute_code, FIRST_CALL_SETUP)
        return (worker,), {}

    def run_first_call(worker):
        worker.call(contender.execute_code, FIRST_CALLS[name].statement)

    benchmark.group = "first call"
    benchmark.pedantic(run_first_call, setup=start_worker, teardown=lambda worker: worker.close(), rounds=3)
