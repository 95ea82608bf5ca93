import os
import signal
import threading
import time

import pytest

import fastml
from fastml._runtime.pool import map_tasks
from tests.samples import run_python

LARGE_AUC = """
import numpy as np, fastml
fastml.set_num_threads(2)
scores = np.arange(600_000, dtype="f4")
compute_auc = lambda: fastml.metrics.roc_auc_score(scores > 1000, scores)
"""


def test_tasks_run_concurrently_and_return_in_order():
    fastml.set_num_threads(3)
    barrier = threading.Barrier(3, timeout=60)

    def wait_and_return(task):
        barrier.wait()
        return task

    assert map_tasks(wait_and_return, range(6)) == list(range(6))


def test_nested_tasks_run_on_the_parent_thread():
    fastml.set_num_threads(3)

    def collect_thread_ids(_):
        return set(map_tasks(lambda _: threading.get_ident(), range(50)))

    assert [len(thread_ids) for thread_ids in map_tasks(collect_thread_ids, range(3))] == [1, 1, 1]


def test_an_error_on_a_pool_thread_reaches_the_caller():
    fastml.set_num_threads(2)
    barrier = threading.Barrier(2, timeout=60)
    caller_id = threading.get_ident()

    def run_task(_):
        barrier.wait()
        if threading.get_ident() != caller_id:
            raise KeyError("from the pool")

    with pytest.raises(KeyError, match="from the pool"):
        map_tasks(run_task, range(2))


def test_no_task_outlives_a_call_that_fails():
    fastml.set_num_threads(2)
    barrier = threading.Barrier(2, timeout=60)
    caller_id = threading.get_ident()
    completed = []

    def run_task(_):
        barrier.wait()
        if threading.get_ident() == caller_id:
            raise KeyError("from the caller")
        time.sleep(0.05)
        completed.append(True)

    with pytest.raises(KeyError, match="from the caller"):
        map_tasks(run_task, range(2))
    assert completed


def test_ctrl_c_cancels_the_remaining_tasks():
    fastml.set_num_threads(2)
    started = []

    def run_task(task):
        started.append(task)
        if task == 5:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.01)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            map_tasks(run_task, range(2000))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert len(started) < 1000
    assert map_tasks(abs, [-1, -2]) == [1, 2]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_compiles_can_compute():
    code = """
import os, threading, time
from numba.core.compiler_lock import global_compiler_lock
compute_auc()
lock_acquired = threading.Event()
def compile_slowly():
    with global_compiler_lock:
        lock_acquired.set()
        time.sleep(0.3)
threading.Thread(target=compile_slowly).start()
lock_acquired.wait()
if os.fork() == 0:
    print(compute_auc(), fastml.metrics.roc_auc_score([0, 1], [0.1, 0.2]), threading.active_count(), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(LARGE_AUC + code) == "1.0 1.0 2"


def test_the_precedence_of_thread_settings(monkeypatch):
    monkeypatch.delenv("FASTML_NUM_THREADS", raising=False)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "")
    for name, value, expected in ("OMP", "5,2", 5), ("NUMBA", "6", 6), ("FASTML", "7", 7):
        monkeypatch.setenv(f"{name}_NUM_THREADS", value)
        assert fastml.get_num_threads() == expected
    fastml.set_num_threads(3)
    assert fastml.get_num_threads() == 3
    with pytest.raises(ValueError, match="at least 1"):
        fastml.set_num_threads(0)


def test_python_cpu_count_limits_the_threads():
    unset_variables = dict.fromkeys(["FASTML_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"], "")
    assert run_python("import fastml; print(fastml.get_num_threads())", PYTHON_CPU_COUNT=1, **unset_variables) == "1"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_a_call_does_not_warn_and_the_pool_restarts():
    code = """
import os, threading, warnings
with warnings.catch_warnings(record=True, action="always") as caught:
    for _ in range(20):
        compute_auc()
        assert threading.active_count() == 2
        if os.fork() == 0:
            os._exit(0)
        os.wait()
print([str(warning.message) for warning in caught])
"""
    assert run_python(LARGE_AUC + code) == "[]"
