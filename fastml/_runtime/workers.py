"""The pool of worker threads, and its handling of forks and of interpreter exit."""

import contextlib
import contextvars
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from fastml._runtime.threads import get_num_threads

_THREAD_NAME_PREFIX = "fastml"
# An idle worker exits at once. One that is busy with another thread's call is not waited for.
_EXIT_TIMEOUT_SECONDS = 0.2
# The current executor, keyed by its worker count.
_executors: dict[int, ThreadPoolExecutor] = {}


def _stop_workers() -> None:
    """Forking with other threads alive is unsafe, and Python warns of it. The next call starts new workers."""
    while _executors:
        _, executor = _executors.popitem()
        executor.shutdown(wait=False)
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    for thread in threading.enumerate():
        if thread.name.startswith(f"{_THREAD_NAME_PREFIX}_") and thread is not threading.current_thread():
            thread.join(deadline - time.monotonic())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_workers, after_in_child=_executors.clear)  # The child inherits no threads.


def _get_executor(worker_count: int) -> ThreadPoolExecutor:
    executor = _executors.get(worker_count)
    if executor is None:
        _executors.clear()  # The workers of an executor exit once it is collected.
        executor = _executors.setdefault(worker_count, ThreadPoolExecutor(worker_count, _THREAD_NAME_PREFIX))
    return executor


def _run_unless_cancelled(job: Callable[[], None], future: Future[None]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            job()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)


def run_with_helpers(job: Callable[[], None], helper_count: int) -> None:
    """Run `job` on this thread, and on up to `helper_count` workers that become idle meanwhile. Wait for them all."""
    executor = _get_executor(max(get_num_threads() - 1, helper_count))
    # These are not `submit`'s own futures: if it cannot start a thread, it queues the job and returns none.
    futures: list[Future[None]] = [Future() for _ in range(helper_count)]
    try:
        # At interpreter exit, or at the system's thread limit, no worker starts, and this thread does the work.
        with contextlib.suppress(RuntimeError):
            for future in futures:
                # The context holds NumPy's error settings.
                executor.submit(contextvars.copy_context().run, _run_unless_cancelled, job, future)
        job()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
