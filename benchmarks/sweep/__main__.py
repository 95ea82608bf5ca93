"""Run the sweep, print the cells that miss the target, and rewrite the sweep's tables in the docs.

A cell is one case in one input format.

Usage: make bench-sweep ARGS="[a pattern for the cases' names [a pattern for the input formats]]"
"""

import contextlib
import functools
import re
import statistics
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np

from benchmarks.contender import ContenderProcess
from benchmarks.report import format_duration, format_table, rewrite_sections
from benchmarks.sweep.cases import CASES
from benchmarks.sweep.cases.models import set_current_format
from benchmarks.sweep.data import INPUT_FORMATS, InputFormat, build_arguments, estimate_bytes
from benchmarks.sweep.timing import RustPeer, measure_best_time, time_rust_peer
from fastml._runtime.pool import map_blocks

# The peers are first timed on this many rows, to exclude the slow ones.
PILOT_ROW_COUNT = 100_000
# A shorter call is dominated by Python's overhead, and is not reported.
MIN_SECONDS = 1e-3
# If the fastest peer would take longer than this, the peers are timed on a tenth of the rows and extrapolated.
MAX_PEER_SECONDS = 0.5
LABEL_ROLES = {"binary", "class", "group", "levels"}


class Cell(NamedTuple):
    """The times of one case in one format. `read_seconds` is the time to read its input from memory once."""

    name: str
    row_count: int
    input_format: InputFormat
    seconds: float
    peer_seconds: dict[str, float]
    read_seconds: float

    def compute_speedup(self, include_numpy=True):
        """The speed-up over the fastest peer, with or without the NumPy expressions."""
        times = [seconds for name, seconds in self.peer_seconds.items() if include_numpy or name != "NumPy"]
        return min(times, default=np.inf) / self.seconds

    def is_on_target(self, include_numpy=True):
        """Whether fastml is twice as fast as every peer, or is limited by memory bandwidth."""
        return self.compute_speedup(include_numpy) >= 2 or self.seconds <= 1.3 * self.read_seconds

    def describe_input(self):
        return f"{self.row_count:,} rows, {self.input_format}"

    def __str__(self):
        peers = ", ".join(f"{name} {format_duration(seconds)}" for name, seconds in self.peer_seconds.items())
        times = f"{format_duration(self.seconds)}; {peers}"
        return f"{self.compute_speedup():5.2f}x {self.name}, {self.describe_input()}: {times}"


def bind_arguments(contender, data, weights):
    return lambda: contender(*data, **weights)


@functools.cache
def start_peer_process():
    return ContenderProcess(is_peer=True)


def time_fastml(case, input_format):
    data, weights = build_arguments(case.roles, case.row_count, input_format)
    set_current_format(input_format)
    call = bind_arguments(case.call_fastml, data, weights)
    call()  # Compile, or load from the cache.
    return measure_best_time(call, budget_seconds=0.15)


def time_peers(peers, case, row_count, input_format, budget_seconds):
    data, weights = build_arguments(case.roles, row_count, input_format)
    set_current_format(input_format)
    peer_process = start_peer_process()
    times = {}
    for name, peer in peers.items():
        with contextlib.suppress(Exception):  # The peer does not support `input_format`.
            if isinstance(peer, RustPeer):
                times[name] = peer_process.call(
                    time_rust_peer, peer, case.roles, row_count, input_format, budget_seconds
                )
            else:
                times[name] = measure_best_time(bind_arguments(peer, data, weights), budget_seconds)
    return times


def time_fastest_peers(case, input_format):
    pilot_seconds = time_peers(case.peers, case, PILOT_ROW_COUNT, input_format, budget_seconds=0.02)
    fastest_seconds = min(pilot_seconds.values(), default=0)
    peers = {name: case.peers[name] for name, seconds in pilot_seconds.items() if seconds < 3 * fastest_seconds}
    scale = 10 if fastest_seconds * case.row_count / PILOT_ROW_COUNT > MAX_PEER_SECONDS else 1
    peer_seconds = time_peers(peers, case, case.row_count // scale, input_format, budget_seconds=0.15)
    return {name: scale * seconds for name, seconds in peer_seconds.items()}


def measure_cells(case, input_formats, seconds_per_byte):
    """All of fastml's calls run first, because a peer's threads busy-wait after it returns."""
    time.sleep(0.15)
    fastml_seconds = {input_format: time_fastml(case, input_format) for input_format in input_formats}
    for input_format, seconds in fastml_seconds.items():
        if seconds < MIN_SECONDS:
            continue
        roles = (*case.roles, "weight") if input_format.is_weighted else case.roles
        byte_count = sum(estimate_bytes(role, case.row_count, input_format) for role in roles)
        peer_seconds = time_fastest_peers(case, input_format)
        yield Cell(case.name, case.row_count, input_format, seconds, peer_seconds, byte_count * seconds_per_byte)


def measure_seconds_per_byte():
    """The inverse of the memory bandwidth on fastml's threads."""
    buffer = np.ones(1 << 25, np.int64)
    seconds = measure_best_time(lambda: map_blocks(lambda block: buffer[block].max(), buffer.size), budget_seconds=1)
    return seconds / buffer.nbytes


def supports_format(case, input_format):
    if input_format.is_weighted and not case.supports_weights:
        return False
    return input_format.dtype != "string" or not LABEL_ROLES.isdisjoint(case.roles)


def select_formats(case, pattern):
    return [
        input_format
        for input_format in INPUT_FORMATS
        if supports_format(case, input_format) and re.search(pattern, str(input_format))
    ]


def format_summary(cells):
    compared = [cell for cell in cells if cell.peer_seconds]
    median_speedup = statistics.median(cell.compute_speedup() for cell in compared)
    library_miss_count = sum(not cell.is_on_target(include_numpy=False) for cell in compared)
    miss_count = sum(not cell.is_on_target() for cell in compared)
    row = [str(len(compared)), f"{median_speedup:.1f}x", str(library_miss_count), str(miss_count)]
    return format_table(["Cells", "Median speed-up", "Short of a library", "Short of a library or bare NumPy"], [row])


def format_misses(cells):
    misses = sorted((cell for cell in cells if not cell.is_on_target()), key=Cell.compute_speedup)
    rows = [[f"`{cell.name}`", cell.describe_input(), f"{cell.compute_speedup():.1f}x"] for cell in misses]
    return format_table(["Work", "Input", "Speed-up"], rows)


def main(name_pattern="", format_pattern=""):
    warnings.simplefilter("ignore")
    seconds_per_byte = measure_seconds_per_byte()
    cells = []
    for case in CASES:
        if not re.search(name_pattern, case.name):
            continue
        for cell in measure_cells(case, select_formats(case, format_pattern), seconds_per_byte):
            cells.append(cell)
            if not cell.is_on_target():
                print(cell)
        print(f"done {case.name}")
    if not (name_pattern or format_pattern):
        rewrite_sections({"sweep": format_summary(cells) + "\n" + format_misses(cells)})


if __name__ == "__main__":
    main(*sys.argv[1:])
