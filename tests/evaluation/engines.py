"""Forces `evaluate` to shuffle small tables."""

from fastml._tables.shuffle.local import LocalEngine
from fastml.evaluation._budget import Budget


def use_small_partitions(monkeypatch, spills_to_disk, keeps_batches):
    engine = LocalEngine(partition_rows=2000, worker_count=2, spills_to_disk=spills_to_disk, max_pending_results=8)
    monkeypatch.setattr(Budget, "build_engine", lambda *_: (engine, keeps_batches))
