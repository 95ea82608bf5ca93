"""Measures of two columns, or of their joint table."""

from numpy.typing import ArrayLike

from fastml._counting.entropies import Entropies, compute_entropies
from fastml._counting.histogram import Histogram
from fastml._counting.joint_tables import as_joint_table
from fastml.information._bins import BinsArgument, RangeArgument, Strategy
from fastml.information._histogram import check_has_weight, compute_histogram
from fastml.information._units import Correction, compute_nats_per_unit, is_bias_corrected


def mutual_information(
    x: ArrayLike | Histogram,
    y: ArrayLike | None = None,
    *,
    bins: BinsArgument = None,
    range: RangeArgument = None,
    strategy: Strategy = "uniform",
    sample_weight: ArrayLike | None = None,
    base: float | None = None,
    correction: Correction = None,
) -> float:
    """I(X; Y) = H(Y) - H(Y | X), the divergence of the joint distribution from the product of its margins.

    Parameters
    ----------
    x, y : array-like of shape (n_rows,)
        Labels, or numbers to put in bins. Or `x` alone: a `Histogram` or a table of counts, with X on its rows.
    bins, range, strategy, sample_weight
        As for `histogram`.
    base : float, optional
        The logarithm's base: 2 gives bits. By default, nats.
    correction : {"miller-madow"}, optional
        Correct each entropy for a small sample's bias, as `entropy` does. The result still is never negative.

    Examples
    --------
    >>> mutual_information([0, 1, 0, 1], ["a", "b", "a", "b"], base=2)
    1.0
    >>> round(mutual_information([[4, 1], [1, 4]]), 4)
    0.1927
    """
    entropies = _compute_pair_entropies({"x": x, "y": y}, bins, range, strategy, sample_weight, correction)
    return float(entropies.mutual_information / compute_nats_per_unit(base))


def joint_entropy(
    x: ArrayLike | Histogram,
    y: ArrayLike | None = None,
    *,
    bins: BinsArgument = None,
    range: RangeArgument = None,
    strategy: Strategy = "uniform",
    sample_weight: ArrayLike | None = None,
    base: float | None = None,
    correction: Correction = None,
) -> float:
    """H(X, Y) = -Σ p(x, y) log p(x, y). The arguments are as for `mutual_information`.

    Examples
    --------
    >>> joint_entropy([0, 0, 1, 1], [0, 1, 0, 1], base=2)
    2.0
    """
    entropies = _compute_pair_entropies({"x": x, "y": y}, bins, range, strategy, sample_weight, correction)
    return float(entropies.joint / compute_nats_per_unit(base))


def conditional_entropy(
    y: ArrayLike | Histogram,
    *,
    given: ArrayLike | None = None,
    bins: BinsArgument = None,
    range: RangeArgument = None,
    strategy: Strategy = "uniform",
    sample_weight: ArrayLike | None = None,
    base: float | None = None,
    correction: Correction = None,
) -> float:
    """H(Y | X) = H(X, Y) - H(X), where X is `given`.

    Without `given`, `y` is a joint table with X on its rows. Lists of `bins` and `range` are in the order X, Y.
    The other arguments are as for `mutual_information`.

    Examples
    --------
    >>> round(conditional_entropy([0, 1, 2, 2], given=["a", "a", "b", "b"], base=2), 4)
    0.5
    """
    entropies = _compute_pair_entropies({"given": given, "y": y}, bins, range, strategy, sample_weight, correction)
    return entropies.conditional / compute_nats_per_unit(base)


def _compute_pair_entropies(
    arguments: dict[str, ArrayLike | Histogram | None],
    bins: BinsArgument,
    ranges: RangeArgument,
    strategy: Strategy,
    sample_weight: ArrayLike | None,
    correction: Correction,
) -> Entropies:
    """`arguments` has X and then Y, keyed by name. If exactly one is None, the other is their joint table."""
    is_corrected = is_bias_corrected(correction)
    passed_names = [name for name, value in arguments.items() if value is not None]
    if len(passed_names) != 1:
        joint = compute_histogram(arguments, bins, ranges, strategy, sample_weight)
    elif bins is not None or ranges is not None or strategy != "uniform" or sample_weight is not None:
        raise ValueError("bins, range, strategy and sample_weight apply to two columns, not to a joint table")
    else:
        [name] = passed_names
        joint = as_joint_table(arguments[name], name)
    return compute_entropies(check_has_weight(joint), is_corrected)
