"""The parallel driver: it runs serial tasks on a thread pool, and returns their results in task order.

Callers derive tasks from the shape of the data and never from the thread count, so results do not depend on it.
Tasks are kept short, because Ctrl-C is only handled between them.
"""

import contextlib
import functools
import itertools
import operator
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fastml._runtime.threads import get_num_threads
from fastml._runtime.workers import run_with_helpers

# A streaming pass takes about 100 microseconds over this many values, which amortises waking a thread.
BLOCK_VALUES = 1 << 19
# The memory for results that `sum_blocks` has not yet added, and an estimate of each result's Python overhead.
_MAX_PENDING_RESULT_BYTES = 4 << 20
_RESULT_OVERHEAD_BYTES = 1024
_MIN_BLOCKS_PER_THREAD = 4
# With more blocks than this, an uneven last one is a negligible fraction of the time.
_MAX_BALANCED_BLOCKS = 16
_thread_state = threading.local()


def map_tasks[Task, Result](
    work: Callable[[Task], Result], tasks: Sequence[Task], max_threads: int = sys.maxsize
) -> list[Result]:
    """``[work(task) for task in tasks]``, on the calling thread and the pool."""
    if len(tasks) == 1:
        return [work(tasks[0])]
    # Nested tasks run on their parent's thread, because the other threads are already busy.
    is_nested = getattr(_thread_state, "is_in_task", False)
    thread_count = 1 if is_nested else min(len(tasks), get_num_threads(), max_threads)
    if thread_count <= 1:
        return [work(task) for task in tasks]

    results: list[Any] = [None] * len(tasks)
    pending = deque(enumerate(tasks))

    def run_pending_tasks() -> None:
        try:
            _thread_state.is_in_task = True
            while True:
                try:
                    index, task = pending.popleft()
                except IndexError:
                    return
                results[index] = work(task)
        finally:
            _thread_state.is_in_task = False
            pending.clear()  # After an error or Ctrl-C, this stops the other threads too.

    run_with_helpers(run_pending_tasks, thread_count - 1)
    return results


@contextlib.contextmanager
def run_serially() -> Iterator[None]:
    """Run all tasks on this thread, for a caller that already occupies the other cores."""
    was_in_task = getattr(_thread_state, "is_in_task", False)
    _thread_state.is_in_task = True
    try:
        yield
    finally:
        _thread_state.is_in_task = was_in_task


def split_blocks(row_count: int, block_rows: int = BLOCK_VALUES) -> list[slice]:
    """Consecutive slices of up to `block_rows` rows that cover `row_count` rows."""
    step = max(block_rows, 1)
    return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]


def choose_block_size(row_count: int, max_rows: int, multiple: int = 1) -> int:
    """A block size up to about `max_rows`. A few blocks are made equal and even in number, to balance the threads."""
    block_count = -(-row_count // max(max_rows, 1))
    if block_count <= 1 or block_count > _MAX_BALANCED_BLOCKS:
        return max_rows
    even_count = block_count + block_count % 2
    return -(-row_count // even_count // multiple) * multiple


def map_blocks[Result](work: Callable[[slice], Result], row_count: int, block_rows: int = BLOCK_VALUES) -> list[Result]:
    """Run `work` on each block of rows, and return the results in block order."""
    if row_count <= block_rows:
        return [work(slice(0, row_count))]
    return map_tasks(work, split_blocks(row_count, block_rows))


def sum_blocks[Result](work: Callable[[slice], Result], row_count: int, block_rows: int, result_bytes: int) -> Result:
    """Sum the results of `map_blocks` in block order. Blocks run in batches, to bound the memory for results."""
    if row_count <= block_rows:
        return work(slice(0, row_count))
    blocks = split_blocks(row_count, block_rows)
    max_pending_results = _MAX_PENDING_RESULT_BYTES // (result_bytes + _RESULT_OVERHEAD_BYTES)
    batch_size = max(_MIN_BLOCKS_PER_THREAD * get_num_threads(), max_pending_results)
    batch_results = (map_tasks(work, blocks[batch]) for batch in split_blocks(len(blocks), batch_size))
    return functools.reduce(operator.add, itertools.chain.from_iterable(batch_results))
