"""Entropy and divergences of distributions, which are given as unnormalised counts."""

from typing import NamedTuple

import numpy as np

from fastml._counting.kernels.cells import sum_margins
from fastml._losses.kernels.losses import multiply_ignoring_zero
from fastml._runtime.arrays import Array
from fastml._runtime.jit import implements, inline, kernel
from fastml._runtime.memory import get_span
from fastml._runtime.simd import (
    Lanes,
    absolute,
    count_true_lanes,
    full,
    load_padded_as,
    log,
    negate,
    select,
    sum_lanes,
    zeros,
)
from fastml._runtime.vector_math import SUM_LANES

# Dividing by a probability below this could overflow, so it is first multiplied by 2**_RESCALE_EXPONENT.
_MIN_SAFE_DIVISOR = 2.0**-1000
_RESCALE_EXPONENT = 100


class CrossEntropy(NamedTuple):
    """-Σ p log q. The entropy of p is its cross-entropy with itself."""


class KullbackLeibler(NamedTuple):
    """Σ p log(p / q)."""


class JensenShannon(NamedTuple):
    """The mean Kullback-Leibler divergence of p and of q from (p + q) / 2."""


type Measure = CrossEntropy | KullbackLeibler | JensenShannon


def compute_terms(measure: Measure, p: Lanes, q: Lanes) -> Lanes:
    """Each lane's term in the sum that defines `measure`. Only kernels can call this."""
    raise NotImplementedError


@implements(compute_terms, CrossEntropy)
def _compute_cross_entropy_terms(measure: CrossEntropy, p: Lanes, q: Lanes) -> Lanes:
    terms: Lanes = negate(multiply_ignoring_zero(p, log(q)))
    return terms


@implements(compute_terms, KullbackLeibler)
def _compute_kullback_leibler_terms(measure: KullbackLeibler, p: Lanes, q: Lanes) -> Lanes:
    needs_rescale = q < full(q, _MIN_SAFE_DIVISOR)
    ratio = p / select(needs_rescale, q * full(q, 2.0**_RESCALE_EXPONENT), q)
    log_ratio = log(ratio) + select(needs_rescale, full(q, _RESCALE_EXPONENT * np.log(2)), full(q, 0))
    terms: Lanes = multiply_ignoring_zero(p, log_ratio)
    return terms


@implements(compute_terms, JensenShannon)
def _compute_jensen_shannon_terms(measure: JensenShannon, p: Lanes, q: Lanes) -> Lanes:
    p_terms: Lanes = multiply_ignoring_zero(p, log((p + p) / (p + q)))
    q_terms: Lanes = multiply_ignoring_zero(q, log((q + q) / (p + q)))
    half: Lanes = full(p, 0.5)
    return (p_terms + q_terms) * half


@inline
def _sum_counts(counts: Array) -> float:
    zero = totals = zeros(np.float64, SUM_LANES)
    is_valid = zero == zero
    for start in range(0, counts.size, SUM_LANES):
        values = load_padded_as(zero, counts, start)
        totals = totals + values
        is_valid = is_valid & (zero <= values)
    return float(select(count_true_lanes(is_valid) == SUM_LANES, sum_lanes(totals), np.nan))


@inline
def _sum_terms(measure: Measure, p: Array, q: Array | None, p_total: float, q_total: float) -> float:
    zero = totals = zeros(np.float64, SUM_LANES)
    for start in range(0, p.size, SUM_LANES):
        p_lanes = load_padded_as(zero, p, start) / full(zero, p_total)
        # `absolute` turns -0.0 into 0.0, so that p / q is not -inf.
        q_lanes = p_lanes if q is None else absolute(load_padded_as(zero, q, start)) / full(zero, q_total)
        totals = totals + compute_terms(measure, p_lanes, q_lanes)
    return float(sum_lanes(totals))


@kernel
def sum_counts(counts: Array) -> float:
    """The sum of `counts`, of shape (cells,), or NaN if one is negative or NaN."""
    return _sum_counts(counts)


@kernel
def sum_terms(measure: Measure, p: Array, q: Array | None, p_total: float, q_total: float) -> float:
    """A partial sum of `measure`. `p` and `q`, of shape (cells,), are blocks of distributions with these totals."""
    return _sum_terms(measure, p, q, p_total, q_total)


@kernel
def measure_rows(measure: Measure, p: Array, q: Array | None, results: Array) -> bool:
    """Write `measure` of each row to `results`, (rows,). Return whether every row is a valid distribution.

    `p` and `q` are (rows, cells). If `q` is None, `p` is compared with itself.
    """
    width = p.size // results.size
    is_valid = True
    for row in range(results.size):
        p_row = get_span(p, row * width, width)
        p_total = q_total = _sum_counts(p_row)
        if q is None:
            value = _sum_terms(measure, p_row, None, p_total, q_total)
        else:
            q_total = _sum_counts(get_span(q, row * width, width))
            value = _sum_terms(measure, p_row, get_span(q, row * width, width), p_total, q_total)
        results[row] = select(value > 0, value, 0.0)
        is_valid &= (0 < p_total < np.inf) & (0 < q_total < np.inf)
    return is_valid


@inline
def compute_count_entropy(counts: Array, total: float, is_corrected: bool) -> float:
    """The entropy of valid `counts`, (cells,). The Miller-Madow correction adds (occupied cells - 1) / (2 * total)."""
    occupied_count = 0
    for i in range(counts.size * is_corrected):  # The product skips the loop without a branch.
        occupied_count += counts[i] > 0
    entropy = _sum_terms(CrossEntropy(), counts, None, total, total)
    return entropy + is_corrected * (occupied_count - 1) / (2 * total)


@kernel
def compute_table_entropies(table: Array, row_sums: Array, column_sums: Array) -> tuple[float, float, float]:
    """H(X), H(Y) and H(X, Y) of a `table` of valid counts, (rows, columns).

    `row_sums`, (rows,), and `column_sums`, (columns,), are scratch for its margins.
    """
    sum_margins(table, row_sums, column_sums)
    # Each margin is normalised by its separate total, so that a constant column's entropy is exactly 0.
    return (
        compute_count_entropy(row_sums, _sum_counts(row_sums), False),
        compute_count_entropy(column_sums, _sum_counts(column_sums), False),
        compute_count_entropy(get_span(table, 0, table.size), _sum_counts(row_sums), False),
    )
