"""Run phases of tasks that are too short to amortise waking a thread for each.

Every thread runs the same kernel, which claims task indices from the shared `task_counters` with atomic operations. A
task can only be claimed once all tasks of earlier phases are complete, so a waiting thread holds no task and may
return at any time.
"""

import time
from collections.abc import Callable

import numpy as np
from numba import types

from fastml._runtime.arrays import Array
from fastml._runtime.emitters import Builder, Context, Definition, TypingContext, Value, bind_emitter, emit_item_pointer
from fastml._runtime.jit import inline, intrinsic
from fastml._runtime.pool import map_tasks
from fastml._runtime.threads import get_num_threads

# Indices into `task_counters`, an int64 array of shape (3,).
_CLAIMED = 0
_COMPLETED = 1
_TOTAL = 2
# About 0.1 ms of spinning. The thread then yields, in case another one needs its core.
_MAX_SPINS = 1 << 16


def run_team(work: Callable[[Array], None], task_count: int, max_threads: int) -> None:
    """Call ``work(task_counters)`` on several threads, and again on any that returns early, until no task is left."""
    task_counters = np.array([0, 0, task_count])

    def run_worker(_: int) -> None:
        try:
            work(task_counters)
            while task_counters[_CLAIMED] < task_counters[_TOTAL]:
                time.sleep(0)
                work(task_counters)
        except BaseException:
            task_counters[_TOTAL] = 0  # Otherwise the other threads would wait indefinitely for this thread's task.
            raise

    map_tasks(run_worker, range(min(max_threads, get_num_threads())))


@inline
def claim_task(task_counters: Array, first_phase_size: int, second_phase_size: int) -> int:
    """The index of a task to run, or -1 if the kernel should return. Phases of the two sizes alternate."""
    for _ in range(_MAX_SPINS):
        task = _load_atomically(task_counters, _CLAIMED)
        if task >= _load_atomically(task_counters, _TOTAL):
            break
        index_in_round = task % (first_phase_size + second_phase_size)
        # Multiplying by the comparison avoids a branch.
        phase_start = task - index_in_round + first_phase_size * (index_in_round >= first_phase_size)
        is_ready = _load_atomically(task_counters, _COMPLETED) >= phase_start
        if is_ready and _compare_and_swap(task_counters, _CLAIMED, task, task + 1):
            return int(task)
    return -1


@inline
def complete_task(task_counters: Array) -> None:
    """Count a claimed task as complete, which makes its writes visible to the next phase."""
    _increment_atomically(task_counters, _COMPLETED)


@intrinsic
def _load_atomically(_: TypingContext, counters: types.Array, index: types.Integer) -> Definition:
    def emit(context: Context, builder: Builder, counters_value: Value, index_value: Value) -> Value:
        pointer = emit_item_pointer(context, builder, counters, counters_value, index_value)
        return builder.load_atomic(pointer, "acquire", align=8)

    return bind_emitter(types.int64(counters, types.intp), emit)


@intrinsic
def _compare_and_swap(
    _: TypingContext, counters: types.Array, index: types.Integer, expected: types.Integer, desired: types.Integer
) -> Definition:
    """Set ``counters[index]`` to `desired` if it equals `expected`, and return whether it did."""

    def emit(context: Context, builder: Builder, *values: Value) -> Value:
        counters_value, index_value, expected_value, desired_value = values
        pointer = emit_item_pointer(context, builder, counters, counters_value, index_value)
        previous_and_success = builder.cmpxchg(pointer, expected_value, desired_value, "acq_rel", "acquire")
        return builder.extract_value(previous_and_success, 1)

    return bind_emitter(types.boolean(counters, types.intp, types.int64, types.int64), emit)


@intrinsic
def _increment_atomically(_: TypingContext, counters: types.Array, index: types.Integer) -> Definition:
    def emit(context: Context, builder: Builder, counters_value: Value, index_value: Value) -> None:
        pointer = emit_item_pointer(context, builder, counters, counters_value, index_value)
        builder.atomic_rmw("add", pointer, index_value.type(1), "acq_rel")

    return bind_emitter(types.void(counters, types.intp), emit)
