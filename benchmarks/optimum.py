"""Measure the suboptimality of default fits on real tables, and rewrite the table in the docs.

Usage: make bench-optimum ARGS="[a pattern for the cases' names]"
"""

import itertools
import json
import re
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.conic_optimum import find_optimum
from benchmarks.contender import ContenderProcess
from benchmarks.report import format_table, rewrite_sections
from benchmarks.workloads.real_tables import CLASSIFICATIONS, REGRESSIONS, load_table
from fastml.linear import gradient_descent
from tests.reference.linear import compute_objective

ALPHA = 1e-4
# The strengths of the L1 and L2 terms.
PENALTIES = {"l2": (0, ALPHA), "l1": (ALPHA, 0), "elasticnet": (0.15 * ALPHA, 0.85 * ALPHA)}
CASES = [
    *itertools.product(REGRESSIONS, ["squared", "huber", "absolute"], PENALTIES),
    *itertools.product(CLASSIFICATIONS, ["logistic", "hinge"], PENALTIES),
]
# The optima are cached, because they take minutes to compute and do not depend on fastml.
OPTIMA_PATH = Path(".benchmarks/optima.json")


class FitResult(NamedTuple):
    """`excess` is the objective's relative excess over the optimum, or NaN if the reference solver failed."""

    excess: float
    converged: bool
    iteration_count: int
    seconds: float

    def __str__(self):
        return (
            f"{self.excess:+.1e}, converged={self.converged}, {self.iteration_count} iterations, {self.seconds:.1f} s"
        )


def measure_fit(X, y, loss, penalty, delta, optimum):
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        fit = gradient_descent(X, y, loss=loss, penalty=penalty, alpha=ALPHA, delta=delta)
    seconds = time.perf_counter() - start
    l1, l2 = PENALTIES[penalty]
    value = compute_objective(X, y, fit.coef, fit.intercept, loss, l1, l2, delta=delta)
    return FitResult(value / optimum - 1, fit.converged, fit.n_epochs, seconds)


def format_summary_row(loss, results):
    excesses = np.array([result.excess for result in results])
    return [
        loss,
        str(len(results)),
        str(np.isnan(excesses).sum()),
        str((excesses > 1e-3).sum()),
        str(sum(not result.converged for result in results)),
        f"{100 * np.nanmax(excesses):.4f}%",
        f"{np.median([result.iteration_count for result in results]):.0f}",
    ]


def measure_cases(pattern):
    """Fit each case whose name matches `pattern`, on dense and on sparse input. Returns the results by loss."""
    optima = json.loads(OPTIMA_PATH.read_text()) if OPTIMA_PATH.exists() else {}
    results = {}
    with ContenderProcess(is_peer=True) as peer:
        for table, loss, penalty in CASES:
            _, table_name, *_ = table
            name = f"{table_name} {loss} {penalty}"
            if not re.search(pattern, name):
                continue
            X, y = load_table(*table)
            delta = 0.1 * float(y.std())
            if name not in optima:
                optima[name] = float(peer.call(find_optimum, table, loss, *PENALTIES[penalty], delta))
                OPTIMA_PATH.write_text(json.dumps(optima))
            for matrix in X, sparse.csr_array(X):
                result = measure_fit(matrix, y, loss, penalty, delta, optima[name])
                results.setdefault(loss, []).append(result)
                if result.excess > 2e-4 or not result.converged or result.seconds > 2:
                    print(f"{name} {X.shape} {type(matrix).__name__}: {result}")
    return results


def main(pattern=""):
    header = ["Loss", "Fits", "No reference", "Over 0.1%", "Not converged", "Worst excess", "Median iterations"]
    rows = [format_summary_row(loss, results) for loss, results in measure_cases(pattern).items()]
    summary = format_table(header, rows)
    if pattern:
        print(summary)
    else:
        rewrite_sections({"optimum": summary})


if __name__ == "__main__":
    main(*sys.argv[1:])
