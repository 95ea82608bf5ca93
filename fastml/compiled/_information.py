"""Entropy, divergences and mutual information, in nats."""

import numpy as np

from fastml._counting.kernels.cells import bincount_cells, combine_indices, index_integers
from fastml._counting.kernels.entropies import (
    CrossEntropy,
    JensenShannon,
    KullbackLeibler,
    compute_table_entropies,
    measure_rows,
)
from fastml._inputs.kernels.checks import find_min_max
from fastml._inputs.kernels.labels import has_fraction
from fastml._runtime.arrays import Array
from fastml._runtime.jit import allocating_kernel, always_inline, as_signed
from fastml.compiled._columns import as_numeric_column, as_weights, compute_ranks
from fastml.compiled._errors import call_kernel

type _Measure = CrossEntropy | JensenShannon | KullbackLeibler

# Integer labels within a range of this size are encoded by subtracting their minimum, which needs no sort.
_MAX_DIRECT_RANGE = 64
_MAX_CELLS = 1 << 28


@allocating_kernel
def _compute_measure(measure: _Measure, p: Array, q: Array | None) -> float:
    """`p` and `q` are (outcomes,). `q` must be a numeric column, or None to use `p` for both."""
    out = np.empty(1)
    if not measure_rows(measure, as_numeric_column(p, len(p)), q, out):
        raise ValueError("a distribution has a negative, infinite or missing value, or only zeros")
    return float(out[0])


@allocating_kernel
def _compute_divergence(measure: _Measure, p: Array, q: Array) -> float:
    return _compute_measure(measure, p, as_numeric_column(q, len(p)))


@always_inline
def entropy(p: Array) -> float:
    """-Σ p log p, for probabilities or counts.

    Examples
    --------
    >>> round(entropy(np.array([5, 5])), 4)
    0.6931
    """
    return call_kernel(_compute_measure, (CrossEntropy(), p, None))


@always_inline
def cross_entropy(p: Array, q: Array) -> float:
    """-Σ p log q, where `p` is the true distribution."""
    return call_kernel(_compute_divergence, (CrossEntropy(), p, q))


@always_inline
def kl_divergence(p: Array, q: Array) -> float:
    """Σ p log(p / q), where `p` is the true distribution."""
    return call_kernel(_compute_divergence, (KullbackLeibler(), p, q))


@always_inline
def js_divergence(p: Array, q: Array) -> float:
    """The mean divergence of `p` and `q` from their mean."""
    return call_kernel(_compute_divergence, (JensenShannon(), p, q))


@allocating_kernel
def _encode_labels(labels: Array) -> tuple[Array, int]:
    """Returns a uint32 code for each of `labels`, of shape (rows,), and the maximum code plus 1."""
    if isinstance(labels.flat[0], (float, np.float32)):
        if has_fraction(labels):
            raise ValueError("a label is a fraction, infinite or missing")
    else:
        codes = np.empty(labels.size, np.uint32)
        min_label = find_min_max(labels)[0]
        if index_integers(labels, min_label, _MAX_DIRECT_RANGE, codes):
            max_code = find_min_max(codes)[1]
            return codes, as_signed(max_code) + 1
    ranks = compute_ranks(labels)
    is_rank_used = np.zeros(labels.size, np.int64)
    is_rank_used[ranks] = 1
    dense_ranks = is_rank_used.cumsum()
    return (dense_ranks[ranks] - 1).astype(np.uint32), dense_ranks[-1]


@always_inline
def mutual_information(x: Array, y: Array, sample_weight: Array | None = None) -> float:
    """H(X) + H(Y) - H(X, Y), for two columns of integer values. Their contingency table may have up to 2²⁸ cells."""
    return call_kernel(_compute_mutual_information, (x, y, sample_weight))


@allocating_kernel
def _compute_mutual_information(x: Array, y: Array, sample_weight: Array | None) -> float:
    cell_indices, height = _encode_labels(as_numeric_column(x, len(x)))
    y_codes, width = _encode_labels(as_numeric_column(y, len(x)))
    if height > _MAX_CELLS // width:
        raise ValueError("the contingency table of x and y is over the limit of 2**28 cells")
    table = np.zeros((1, height * width))
    combine_indices(cell_indices, width, y_codes)  # Until here, `cell_indices` holds the codes of `x`.
    bincount_cells(cell_indices, as_weights(sample_weight, len(x)), table)
    x_entropy, y_entropy, joint_entropy = compute_table_entropies(
        table.reshape(height, width), np.empty(height), np.empty(width)
    )
    return max(min(x_entropy + y_entropy - joint_entropy, x_entropy, y_entropy), 0.0)
