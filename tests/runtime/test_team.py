import numpy as np
import pytest

import fastml
from fastml._runtime.jit import kernel
from fastml._runtime.team import claim_task, complete_task, run_team


@kernel
def increment_and_sum(counts, totals, task_counters):
    """Each round has a task that adds 1 to each count, and then one that sums the counts."""
    tasks_per_round = counts.size + 1
    for _ in range(50):
        task = claim_task(task_counters, counts.size, 1)
        if task < 0:
            break
        round_index = task // tasks_per_round
        index_in_round = task % tasks_per_round
        if index_in_round < counts.size:
            counts[index_in_round] += 1
        else:
            for count in counts:
                totals[round_index] += count
        complete_task(task_counters)


@pytest.mark.parametrize("thread_count", [1, 2, 7])
def test_each_task_runs_once_and_after_the_phases_before_it(thread_count):
    fastml.set_num_threads(thread_count)
    counts = np.zeros(5, np.int64)
    totals = np.zeros(3000, np.int64)
    run_team(lambda task_counters: increment_and_sum(counts, totals, task_counters), 6 * 3000, 8)
    assert totals.tolist() == list(range(5, 15_001, 5))


@kernel
def claim_one_task(task_counters):
    return claim_task(task_counters, 1, 1)


def test_a_task_that_fails_stops_the_threads_that_wait_for_it():
    def fail_first_task(task_counters):
        if claim_one_task(task_counters) == 0:
            raise ValueError("the first task")

    fastml.set_num_threads(4)
    with pytest.raises(ValueError, match="the first task"):
        run_team(fail_first_task, 10, 4)
