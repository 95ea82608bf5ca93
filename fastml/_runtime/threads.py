"""The number of threads that a call may use."""

import operator
import os

lazy from fastml._runtime.cgroups import get_cpu_quotas

_configured_count: int | None = None


def set_num_threads(n: int | None) -> None:
    """Set the number of threads for every later call in this process.

    Results are the same, bit for bit, on any number of threads.

    Parameters
    ----------
    n : int or None
        At least 1. None restores the default that `get_num_threads` describes.

    Examples
    --------
    >>> import fastml
    >>> fastml.set_num_threads(1)
    >>> fastml.get_num_threads()
    1
    >>> fastml.set_num_threads(None)
    """
    global _configured_count
    if n is not None and operator.index(n) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {n}")
    _configured_count = None if n is None else operator.index(n)


def get_num_threads() -> int:
    """Return the number of threads that a call may use.

    In order of precedence: `set_num_threads`, then the environment variables ``FASTML_NUM_THREADS``,
    ``NUMBA_NUM_THREADS`` and ``OMP_NUM_THREADS``, then `os.process_cpu_count`, which follows the affinity mask and
    ``PYTHON_CPU_COUNT``, capped by the container's quota.

    Examples
    --------
    >>> import fastml
    >>> fastml.get_num_threads() >= 1
    True
    """
    return _configured_count or _read_environment_count() or _count_usable_cpus()


def _read_environment_count() -> int | None:
    for name in "FASTML_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        # OpenMP allows a list, with one entry for each level of nesting.
        outermost_count = os.environ.get(name, "").partition(",")[0].strip()
        if outermost_count.isdecimal() and int(outermost_count) > 0:
            return int(outermost_count)
    return None


def _count_usable_cpus() -> int:
    return min([os.process_cpu_count() or 1, *get_cpu_quotas()])
