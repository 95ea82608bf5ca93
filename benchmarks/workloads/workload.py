"""The records that define a workload, and builders of common contenders.

A contender is a function that takes a workload's data, does the untimed set-up, and returns the callable to time.
Contenders import their library on use, because fastml and its peers are installed in different environments.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import NamedTuple


@dataclass(frozen=True)
class Workload:
    """One benchmark: its data, its contenders and its performance target.

    Attributes
    ----------
    name
        The title in the docs, and the parameter in asv's history.
    make_data
        Returns the tuple of arguments that each contender takes.
    prepare_fastml
        The contender for fastml.
    peers
        The contenders for other libraries, by name.
    target
        The minimum speed-up over the fastest peer. With `relative_to`, the maximum ratio of times.
    relative_to
        The name of the workload that is the baseline for `target`.
    target_peer
        The peer that is the baseline for `target`, instead of the fastest.
    call_count
        The calls per timed round, for calls that are too short to time individually.
    tolerance
        The relative tolerance between a peer's answer and fastml's. Some peers accumulate in float32.
    extract_answer
        Maps the data and a call's result to the answer to compare. It is not timed.
    is_objective
        Whether the answer is a minimized objective, so that fastml also passes if its value is no higher.
    self_initialized_peers
        Peers that cannot take the shared initialization. They are reported, but excluded from the speed-up.
    """

    name: str
    make_data: Callable[[], tuple]
    prepare_fastml: Callable
    peers: dict[str, Callable] = field(default_factory=dict)
    target: float | None = None
    relative_to: str | None = None
    target_peer: str | None = None
    call_count: int = 1
    tolerance: float = 1e-6
    extract_answer: Callable | None = None
    is_objective: bool = False
    self_initialized_peers: dict[str, Callable] = field(default_factory=dict)

    @property
    def contenders(self):
        return {"fastml": self.prepare_fastml, **self.peers, **self.self_initialized_peers}


class FirstCall(NamedTuple):
    """A statement that is timed after `FIRST_CALL_SETUP`, in a new process with an empty kernel cache."""

    statement: str
    max_seconds: float


# The untimed set-up of a first call: a private kernel cache, the imports and the data.
FIRST_CALL_SETUP = """
import os, tempfile
cache = tempfile.TemporaryDirectory()
os.environ["FASTML_CACHE_DIR"] = cache.name
import numpy as np
from fastml import cluster, information, linear, metrics, mixture
rng = np.random.default_rng(0)
y, scores, groups = rng.integers(0, 2, 500_000), rng.random(500_000, "f4"), rng.integers(0, 9000, 500_000)
"""


def import_object(path):
    """Import the function or class at the dotted `path`."""
    module_name, _, name = path.rpartition(".")
    return getattr(import_module(module_name), name)


def build_contender(path, keywords=(), **options):
    """A contender that calls the function at `path`. The last items of the data are passed as `keywords`."""

    def prepare(*data):
        positional_count = len(data) - len(keywords)
        keyword_data = dict(zip(keywords, data[positional_count:], strict=True))
        return partial(import_object(path), *data[:positional_count], **keyword_data, **options)

    return prepare


def build_numpy_peer(compute):
    """A contender that calls `compute` on the data."""
    return lambda *data: partial(compute, *data)


def build_sklearn_workload(title, make_data, metric, target=None, call_count=1, module="metrics", **options):
    """Compare a function of `fastml.metrics` with the function of the same name in scikit-learn's `module`."""
    return Workload(
        title,
        make_data,
        build_contender(f"fastml.metrics.{metric}", **options),
        {"scikit-learn": build_contender(f"sklearn.{module}.{metric}", **options)},
        target=target,
        call_count=call_count,
        tolerance=1e-5,
    )
