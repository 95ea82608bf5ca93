"""Measures of distributions that are given as probabilities, counts or histograms."""

import contextlib
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.entropies import ENTROPY, FloatOrArray, compute_miller_madow, measure_distributions
from fastml._counting.histogram import Histogram, align_histograms
from fastml._counting.kernels.entropies import JensenShannon, KullbackLeibler, Measure
from fastml._inputs.counts import as_counts, check_counts
from fastml._runtime.arrays import Array
from fastml.information._units import Correction, compute_nats_per_unit, is_bias_corrected

_KULLBACK_LEIBLER = KullbackLeibler()
_JENSEN_SHANNON = JensenShannon()


def entropy(
    p: ArrayLike | Histogram, *, axis: int | None = None, base: float | None = None, correction: Correction = None
) -> FloatOrArray:
    """H(p) = -Σ p log p, where 0 log 0 = 0.

    Parameters
    ----------
    p : array-like or Histogram
        Probabilities or counts, which are scaled to sum to 1. For a column of labels, pass its `histogram`.
    axis : int, optional
        The axis along which each distribution lies. By default, all of `p` is one distribution.
    base : float, optional
        The logarithm's base: 2 gives bits. By default, nats.
    correction : {"miller-madow"}, optional
        For counts of N rows in K occupied cells, add (K - 1) / 2N, which removes most of a small sample's bias.

    Returns
    -------
    float, or ndarray without `axis` among its axes

    Examples
    --------
    >>> entropy([3, 3], base=2)
    1.0
    >>> entropy([[1, 0], [0.5, 0.5]], axis=1, base=2).tolist()
    [0.0, 1.0]
    """
    if isinstance(p, Histogram):
        p = p.values if axis is None else p.counts
    counts = as_counts(p, "p")
    is_corrected = correction is not None and is_bias_corrected(correction)
    return _compute_measure(ENTROPY, counts, None, axis, base, is_corrected)


def cross_entropy(
    p: ArrayLike | Histogram, q: ArrayLike | Histogram, *, axis: int | None = None, base: float | None = None
) -> FloatOrArray:
    """H(p, q) = -Σ p log q, where `p` is the truth. It is infinite where q = 0 < p.

    The arguments are as for `kl_divergence`.

    Examples
    --------
    >>> cross_entropy([1, 0], [0.25, 0.75], base=2)
    2.0
    """
    p_counts, q_counts = _align_counts(p, q, axis)
    return _compute_measure(ENTROPY, p_counts, q_counts, axis, base)


def kl_divergence(
    p: ArrayLike | Histogram, q: ArrayLike | Histogram, *, axis: int | None = None, base: float | None = None
) -> FloatOrArray:
    """KL(p‖q) = Σ p log(p / q), where `p` is the truth. It is never negative, and is infinite where q = 0 < p.

    Parameters
    ----------
    p, q : array-like or Histogram
        Probabilities or counts, which are scaled to sum to 1. Two histograms are matched by their labels.
        With `axis`, arrays broadcast, so one distribution can be compared with many.
    axis : int, optional
        The axis along which each distribution lies. By default, each argument is one distribution.
    base : float, optional
        The logarithm's base: 2 gives bits. By default, nats.

    Examples
    --------
    >>> kl_divergence([1, 0], [0.5, 0.5], base=2)
    1.0
    """
    p_counts, q_counts = _align_counts(p, q, axis)
    return _compute_measure(_KULLBACK_LEIBLER, p_counts, q_counts, axis, base)


def js_divergence(
    p: ArrayLike | Histogram, q: ArrayLike | Histogram, *, axis: int | None = None, base: float | None = None
) -> FloatOrArray:
    """(KL(p‖m) + KL(q‖m)) / 2 with m = (p + q) / 2. SciPy's `jensenshannon` is its square root.

    The arguments are as for `kl_divergence`.

    Examples
    --------
    >>> js_divergence([1, 0], [0, 1], base=2)
    1.0
    """
    p_counts, q_counts = _align_counts(p, q, axis)
    return _compute_measure(_JENSEN_SHANNON, p_counts, q_counts, axis, base)


def _align_counts(p: ArrayLike | Histogram, q: ArrayLike | Histogram, axis: int | None) -> tuple[Array, Array]:
    """Two arrays of counts with the same shape. Histograms are matched by label, and arrays are broadcast."""
    if isinstance(p, Histogram) or isinstance(q, Histogram):
        if not (isinstance(p, Histogram) and isinstance(q, Histogram) and axis is None):
            raise ValueError("a Histogram compares with another Histogram, without axis; otherwise pass its counts")
        p, q = _align_with_outer_bins(p, q)
    p_counts = as_counts(p, "p")
    q_counts = as_counts(q, "q")
    if p_counts.shape == q_counts.shape:
        return p_counts, q_counts
    if axis is not None:
        with contextlib.suppress(ValueError, IndexError):
            p_broadcast, q_broadcast = np.broadcast_arrays(p_counts, q_counts)
            # Broadcasting along `axis` itself would fabricate a uniform distribution.
            if p_broadcast.strides[axis] and q_broadcast.strides[axis]:
                return p_broadcast, q_broadcast
    raise ValueError(f"p has shape {p_counts.shape} but q has shape {q_counts.shape}")


def _align_with_outer_bins(p: Histogram, q: Histogram) -> tuple[Array, Array]:
    """Rows outside the bins count in one bin below and one above, or in one bin if their side is unknown."""
    p_counts, q_counts = align_histograms(p, q)
    if not (p.outside or q.outside):
        return p_counts, q_counts
    outside = np.array([p.outside, q.outside])
    below = np.where(outside > 0, [p.below, q.below], 0)
    below = np.zeros(2) if np.isnan(below).any() else below
    p_outer, q_outer = np.column_stack([below, np.maximum(outside - below, 0)])
    return np.append(p_counts, p_outer), np.append(q_counts, q_outer)


def _compute_measure(
    measure: Measure, p: Array, q: Array | None, axis: int | None, base: float | None, is_corrected: bool = False
) -> FloatOrArray:
    """`measure` of each distribution along `axis`: a float if there is only one, and otherwise an array."""
    nats_per_unit = compute_nats_per_unit(base)
    p_rows = _as_rows(p, axis)
    nats = measure_distributions(measure, p_rows, None if q is None else _as_rows(q, axis))
    if nats is None:
        _raise_for_invalid_counts(p, q, axis)
    if is_corrected:
        nats += compute_miller_madow(p_rows)
    if axis is None or p.ndim == 1:
        return nats.item() / nats_per_unit
    return (nats / nats_per_unit).reshape(np.moveaxis(p, axis, -1).shape[:-1])


def _as_rows(counts: Array, axis: int | None) -> Array:
    """A matrix with one distribution per row."""
    if axis is None:
        return counts.reshape(1, -1)
    axis_last = counts if axis in (-1, counts.ndim - 1) else np.moveaxis(counts, axis, -1)
    return axis_last.reshape(-1, counts.shape[axis])


def _raise_for_invalid_counts(p: Array, q: Array | None, axis: int | None) -> NoReturn:
    """Locate and report the invalid distribution that the kernel detected."""
    check_counts(p, "p", axis)
    assert q is not None
    check_counts(q, "q", axis)
    raise AssertionError("the kernel rejected counts that check_counts accepts")
