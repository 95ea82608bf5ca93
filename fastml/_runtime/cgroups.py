"""The limits that Linux control groups, of version 1 or 2, put on this process."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

_ROOT = Path("/")
_MOUNT = "sys/fs/cgroup"
# An absent memory limit is written as "max" in version 2, and as nearly 2**63 in version 1.
_UNLIMITED_BYTES = 1 << 62
_UNIFIED_CONTROLLER = ""  # Version 2 has one hierarchy for all controllers.


class _MemoryInterface(NamedTuple):
    """The names under which one version reports memory."""

    controller: str
    limit_file: str
    usage_file: str
    statistic_prefix: str


_MEMORY_INTERFACES = (
    _MemoryInterface(_UNIFIED_CONTROLLER, "memory.max", "memory.current", ""),
    _MemoryInterface("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


@functools.cache
def get_cpu_quotas(root: Path = _ROOT) -> list[int]:
    """The CPU quotas, rounded up, of this process's control group and of its ancestors."""
    settings = [_read_tokens(directory / "cpu.max") for directory in _find_directories(root, _UNIFIED_CONTROLLER)]
    for directory in _find_directories(root, "cpu"):
        settings.append(_read_tokens(directory / "cpu.cfs_quota_us") + _read_tokens(directory / "cpu.cfs_period_us"))
    cpu_counts = []
    for tokens in settings:
        # An absent quota is written as "max" in version 2, and as "-1" in version 1.
        if tokens and tokens[0].isdecimal():
            quota, period = tokens
            cpu_counts.append(math.ceil(int(quota) / int(period)))
    return cpu_counts


def get_available_memory(root: Path = _ROOT) -> list[int]:
    """The available bytes under the memory limit of this process's control group, and of each of its ancestors."""
    byte_counts = [
        _get_available_bytes(directory, interface)
        for interface in _MEMORY_INTERFACES
        for directory in _find_directories(root, interface.controller)
    ]
    return [byte_count for byte_count in byte_counts if byte_count is not None]


def _get_available_bytes(directory: Path, interface: _MemoryInterface) -> int | None:
    limit_tokens = _read_tokens(directory / interface.limit_file)
    if not (limit_tokens and limit_tokens[0].isdecimal()):
        return None
    limit_bytes = int(limit_tokens[0])
    if limit_bytes >= _UNLIMITED_BYTES:
        return None
    usage_bytes = sum(map(int, _read_tokens(directory / interface.usage_file)))
    tokens = _read_tokens(directory / "memory.stat")
    statistics = dict(zip(tokens[::2], tokens[1::2], strict=True))
    # Usage includes the page cache, which the kernel reclaims before it enforces the limit.
    cache_keys = [interface.statistic_prefix + name for name in ("active_file", "inactive_file")]
    cache_bytes = sum(int(statistics.get(key, 0)) for key in cache_keys)
    return max(limit_bytes - usage_bytes + cache_bytes, 0)


@functools.cache
def _find_directories(root: Path, controller: str) -> list[Path]:
    """The existing directories of this process's control group and of its ancestors, under `controller`."""
    groups = {Path()}
    for line in _read_tokens(root / "proc/self/cgroup"):
        _, _, entry = line.partition(":")  # The line is "hierarchy:controllers:/path".
        controllers, _, path = entry.partition(":/")
        if controller in controllers.split(","):
            groups |= {Path(path), *Path(path).parents}
    directories = (root / _MOUNT / controller / group for group in sorted(groups))
    return [directory for directory in directories if directory.is_dir()]


def _read_tokens(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
