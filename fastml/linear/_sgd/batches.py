"""The automatic batch size, and the number of partitions in which threads share a batch."""

from fastml.linear._problem import Problem

_TARGET_STEPS_PER_EPOCH = 64
_MIN_BATCH_SIZE = 32
_MAX_FULL_BATCH_ROWS = 128
_MAX_PARTITIONS = 64
# The least work that justifies a partition: about five microseconds.
_MIN_PARTITION_PRODUCTS = 1 << 13


def choose_partition_count(problem: Problem, batch_size: int) -> int:
    """A power of two, which divides evenly among threads. A partition's work far exceeds reducing its gradient."""
    limit_by_work = batch_size * problem.output_count * (problem.entries_per_row + 16) / _MIN_PARTITION_PRODUCTS
    entries_per_feature = batch_size * problem.entries_per_row / problem.design.shape[1]
    if min(limit_by_work, entries_per_feature) < 2:
        return 1
    limit = int(min(limit_by_work / 2, entries_per_feature / 64))
    power_of_two = (1 << limit.bit_length()) >> 1
    return min(max(power_of_two, 2), _MAX_PARTITIONS)


def choose_batch_size(problem: Problem) -> int:
    """Small enough for an epoch to converge. A sparse batch has enough entries to amortise updating every feature."""
    if problem.row_count <= _MAX_FULL_BATCH_ROWS:
        return problem.row_count
    batch_size = max(min(problem.row_count // _TARGET_STEPS_PER_EPOCH, 64 * problem.rows_per_task), _MIN_BATCH_SIZE)
    if problem.design.is_sparse:
        batch_size = max(batch_size, min(8 * problem.rows_per_task, problem.row_count // 8))
    return batch_size
