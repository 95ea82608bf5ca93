"""Data generators and subprocess helpers for several test modules."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

ROOT = Path(__file__).parent.parent
# Row counts around the vector widths, the maximum size of a short segment, and the minimum size for scratch buffers.
LENGTHS = [2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65, 127, 128, 129, 255, 256, 257, 4096, 4097]
# Row counts around the minimum sizes for sorting only the positives, and for partitioning into buckets.
LARGE_LENGTHS = [8191, 8192, 2**16, 2**17 + 1, 2**18, 2**18 + 1, 2**19]
_SUBPROCESS_TIMEOUT_SECONDS = 1500

# Distributions of scores. Each function returns an array of shape (size,).
SCORE_DISTRIBUTIONS = {
    "probabilities": lambda rng, size: rng.beta(1, 8, size),
    "both signs": lambda rng, size: rng.normal(size=size),
    "negative": lambda rng, size: -rng.exponential(size=size),
    "few values": lambda rng, size: rng.integers(-2, 3, size) / 4,
    "constant": lambda rng, size: np.full(size, 0.5),
    "one frequent value": lambda rng, size: np.where(rng.random(size) < 0.4, 0.25, rng.random(size)),
    "signed zeros": lambda rng, size: rng.choice([0.0, -0.0, 1e-40, -1e-40, 1], size),
    "infinities": lambda rng, size: np.where(
        rng.random(size) < 0.3, rng.choice([np.inf, -np.inf], size), rng.random(size)
    ),
    "rising": lambda rng, size: np.sort(rng.normal(size=size)),
    "falling": lambda rng, size: -np.sort(rng.normal(size=size)),
    "crowded": lambda rng, size: 0.5 + rng.integers(0, size, size) * 2.0**-53,
    "crowded with outliers": lambda rng, size: np.where(
        rng.random(size) < 0.05, rng.normal(size=size) * 1e30, 1 + rng.integers(0, size, size) * 2.0**-52
    ),
    "rare other sign": lambda rng, size: np.where(np.arange(size) == size // 3, -1, rng.random(size)),
}


def generate_labels(rng, row_count, rate=0.3):
    """Boolean labels that include both classes, with a fraction of about `rate` positives."""
    return rng.permutation(np.r_[True, False, rng.random(row_count - 2) < rate])


@st.composite
def draw_weighted_rows(draw):
    """Labels, scores with many ties and extreme values, and integer weights. Both classes have nonzero weight."""
    score_strategy = st.sampled_from([-np.inf, -1, -0.0, 0, 0.5, 1, np.inf]) | st.floats(allow_nan=False)
    rows = draw(st.lists(st.tuples(st.booleans(), score_strategy, st.integers(0, 3)), max_size=40))
    rows.append((True, draw(score_strategy), 1))
    rows.append((False, draw(score_strategy), 2))
    y, scores, weights = zip(*draw(st.permutations(rows)), strict=True)
    return np.array(y), np.array(scores, float), np.array(weights)


def build_exporter(source, *method_names):
    """An object of an unknown class that has only the named methods of `source`."""
    methods = {name: staticmethod(getattr(source, name)) for name in method_names}
    return type("UnknownExporter", (), methods)()


def _export_arrow_stream(array):
    import pyarrow as pa

    if array.ndim == 1:
        source = pa.chunked_array([array])
    else:
        source = pa.table({str(index): column for index, column in enumerate(array.T)})
    return build_exporter(source, "__arrow_c_stream__")


def _export_arrow_array(array):
    import pyarrow as pa

    return build_exporter(pa.array(array), "__arrow_c_array__")


# Each function wraps a NumPy array in an object that supports only one interchange protocol.
EXPORTERS = {
    "__array__": lambda array: build_exporter(array, "__array__"),
    "DLPack": lambda array: build_exporter(array, "__dlpack__", "__dlpack_device__"),
    "Arrow array": _export_arrow_array,
    "Arrow stream": _export_arrow_stream,
}


def start_python(code, *, cwd=ROOT, **environment_overrides):
    """Start an interpreter that runs `code`, with its output captured."""
    environment = os.environ | {name: str(value) for name, value in environment_overrides.items()}
    command = [sys.executable, "-c", code]
    return subprocess.Popen(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def wait_for_output(process):
    """Wait for `process`, assert that it succeeded, and return its standard output."""
    try:
        stdout, stderr = process.communicate(timeout=_SUBPROCESS_TIMEOUT_SECONDS)
    finally:
        process.kill()
    assert process.returncode == 0, stderr
    return stdout.strip()


def run_python(code, **options):
    """Run `code` in a new interpreter, and return its standard output. `options` go to `start_python`."""
    return wait_for_output(start_python(code, **options))


def _generate_near_ties(rng, row_count, feature_count):
    """Twelve random points, followed by slightly perturbed midpoints of pairs of them."""
    endpoints = rng.normal(size=(12, feature_count))
    midpoints = (endpoints[rng.integers(0, 12, row_count)] + endpoints[rng.integers(0, 12, row_count)]) / 2
    noise = rng.normal(size=(row_count, feature_count)) * 10.0 ** rng.integers(-12, -2, (row_count, 1))
    return np.r_[endpoints, midpoints + noise][:row_count]


def _generate_outliers(rng, row_count, feature_count):
    row_scales = np.resize([1, 1e30, 1, 1e6, *[1] * 500], (row_count, 1))
    return rng.normal(size=(row_count, feature_count)) * row_scales


# Distributions of feature matrices. Each function returns an array of shape (rows, features).
FEATURE_DISTRIBUTIONS = {
    "noise": lambda rng, rows, features: rng.normal(size=(rows, features)),
    "whole numbers": lambda rng, rows, features: rng.integers(0, 4, (rows, features)).astype(float),
    "near ties": _generate_near_ties,
    "duplicates": lambda rng, rows, features: rng.normal(size=(30, features))[rng.integers(0, 30, rows)],
    "offset": lambda rng, rows, features: rng.normal(size=(rows, features)) * 1e3 + 1.7e9,
    "outliers": _generate_outliers,
    "tiny": lambda rng, rows, features: rng.normal(size=(rows, features)) * 1e-30,
    "mixed scales": lambda rng, rows, features: (
        rng.normal(size=(rows, features)) * 10.0 ** rng.integers(-6, 6, features)
    ),
    "tight and far apart": lambda rng, rows, features: (
        rng.normal(size=(rows, features)) + 1e5 * rng.integers(0, 3, (rows, 1))
    ),
    "sparse": lambda rng, rows, features: rng.exponential(size=(rows, features)) * (rng.random((rows, features)) < 0.1),
}
