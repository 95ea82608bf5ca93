"""Run each contender in a separate process, so that its threads and its memory cannot slow another.

Peers run under the interpreter that FASTML_PEER_PYTHON names, which is Python 3.14 without fastml. The modules that
they load must therefore import fastml only on use.
"""

import multiprocessing
import os
import subprocess
import sys
import time
import traceback
from importlib import metadata
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks.workloads import TABLE

# In a worker process: the prepared call, and the globals of `execute_code`.
_worker_state = {}


class ContenderProcess:
    """Calls module-level functions in another interpreter. `multiprocessing` would propagate `sys.path`."""

    def __init__(self, is_peer=False):
        python = get_peer_python() if is_peer else sys.executable
        self._connection, child_connection = multiprocessing.Pipe()
        descriptor = child_connection.fileno()
        command = [python, "-c", f"from benchmarks.contender import serve_calls; serve_calls({descriptor})"]
        root = Path(__file__).parent.parent
        self._process = subprocess.Popen(command, cwd=root, env=build_environment(), pass_fds=[descriptor])
        child_connection.close()

    def call(self, function, *arguments):
        self._connection.send((function, arguments))
        result, error_text = self._connection.recv()
        if error_text:
            raise RuntimeError(error_text)
        return result

    def close(self):
        self._connection.close()
        self._process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def get_peer_python():
    if "FASTML_PEER_PYTHON" not in os.environ:
        raise RuntimeError("FASTML_PEER_PYTHON must name the peers' interpreter; `make bench` creates and sets it")
    return os.environ["FASTML_PEER_PYTHON"]


def build_environment():
    """Some machines pin OpenBLAS to an old CPU, and faiss's copy selects its own. Either would slow the peers."""
    from llvmlite.binding import get_host_cpu_features

    environment = dict(os.environ)
    environment.pop("OPENBLAS_L2_SIZE", None)
    features = get_host_cpu_features()
    if features.get("avx2"):
        has_avx512 = features.get("avx512f") and "NUMBA_CPU_NAME" not in environment
        environment["OPENBLAS_CORETYPE"] = "SkylakeX" if has_avx512 else "Haswell"
    return environment


def serve_calls(descriptor):
    connection = Connection(descriptor)
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((function(*arguments), None))
        except Exception:
            connection.send((None, traceback.format_exc()))


def is_installed(module_name):
    return find_spec(module_name) is not None


def get_versions(packages):
    return [metadata.version(package) for package in packages]


def prepare_call(workload_name, contender_name):
    """Make the data and run one warm-up call. Returns the answer as a flat array, and the call's seconds."""
    workload = TABLE[workload_name]
    data = workload.make_data()
    call = workload.contenders[contender_name](*data)
    _worker_state["call"] = call
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    answer = workload.extract_answer(data, result) if workload.extract_answer else result
    arrays = answer if isinstance(answer, tuple) else [answer]
    return np.hstack([np.ravel(array) for array in arrays]), seconds


def repeat_call(call_count):
    """Run the prepared call `call_count` times, and return the total seconds."""
    call = _worker_state["call"]
    start = time.perf_counter()
    for _ in range(call_count):
        call()
    return time.perf_counter() - start


def execute_code(code):
    exec(code, _worker_state)
